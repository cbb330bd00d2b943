"""Each kind of change is found once, in words and with a filter for its records. Routine is not."""

import json
import math
import pickle
from random import Random

import pytest

from k2tui.capture import Block
from k2tui.filters import compile_filter, parse
from k2tui.model import Decoding, Gap, Record, Window
from k2tui.query.base import MatchedBlock
from k2tui.questions.base import Scope, StreamCoverage
from k2tui.questions.changes import ChangesQuestion

MINUTE = 60_000
START = 1_791_712_800_000 + 7 * MINUTE
WINDOW = Window(START, START + 180 * MINUTE)
AT = 120  # minutes into the window


def request(random):
    return {
        "id": f"{random.getrandbits(48):012x}",
        "user": f"u{random.randrange(3000)}",
        "colo": random.choice(["osaka", "lyon", "tulsa", "perth"]),
        "os": random.choice(["ios", "ios", "web", "web", "web", "roku"]),
        "version": "2.9",
        "status": 500 if random.random() < 0.003 else 200,
        "ms": round(random.lognormvariate(4, 0.3), 1),
        "cents": random.randrange(100, 9000),
    }


def traffic(alter=lambda event, minute, random: None, rate=lambda minute: 25, start=START, seed=0):
    """`alter` may change an event, or return the events, or lines of text, to send in its place."""
    random, records = Random(seed), []
    for minute in range(180):
        for offset in sorted(random.randrange(MINUTE) for _ in range(round(rate(minute)))):
            event = request(random)
            sent = alter(event, minute, random)
            for item in [event] if sent is None else sent:
                content = item if isinstance(item, str) else json.dumps(item)
                records.append(Record(start + minute * MINUTE + offset, content.encode()))
    return records


def between(alter, first=AT, last=180):
    return lambda event, minute, random: alter(event, random) if first <= minute < last else None


def counted(question, streams, order=list, span=Window()):  # noqa: B008
    query = question.query(Scope())
    blocks = []
    for name, records in streams.items():
        for start in range(0, len(records), 700):
            blocks.append(block := Block(records[start : start + 700]))
            block.stream = name
    total = query.answer(())
    for block in order(blocks):
        total = query.merge(total, query.answer([MatchedBlock(block, range(len(block)), span=span)]))
    return total


def ask(streams, covered=WINDOW, gaps=(), order=list, **parameters):
    question = ChangesQuestion(**parameters)
    scope = Scope(streams=[StreamCoverage(name, covered, gaps) for name in streams])
    return question.answer(counted(question, streams, order), scope)


def selected(records, row):
    block = Block(records)
    block.stream = row["stream"]
    return [records[n] for n in compile_filter(parse(row["filter"], now_ms=0), Decoding())(block, None).rows]


def fail_in_osaka(event, random):
    if event["colo"] == "osaka" and random.random() < 0.4:
        event["status"] = 500


def move_cents(event, random):
    event["amount"] = {"value": event.pop("cents")}


def slow_in_lyon(event, random):
    event["ms"] *= 4 if event["colo"] == "lyon" else 1


def flood(event, random):
    return [event, request(random) | {"user": "u7"}]


CHANGES = {
    "silence": (lambda event, random: [], "went silent: 1,500/h → 0/h", ""),
    "surge": (
        lambda event, random: [request(random) for _ in range(5)],
        "traffic surged: 1,500/h → 7,500/h",
        "",
    ),
    "errors": (fail_in_osaka, "with colo osaka", ".status=500 .colo=osaka"),
    "new": (lambda event, random: event.update(version="2.10"), "version 2.10 is new", '.version="2.10"'),
    "stopped": (lambda event, random: [event][event["os"] == "roku" :], "os roku stopped", ".os=roku"),
    "renamed": (move_cents, "cents is gone, and amount.value is new", "not .cents=*"),
    "type": (
        lambda event, random: event.update(cents=str(event["cents"])),
        "became a string",
        "type(.cents)",
    ),
    "nulls": (lambda event, random: event.update(user=None), "user is null: 0% → 100%", "type(.user)=null"),
    "shift": (slow_in_lyon, "only with colo lyon", ".ms=* .colo=lyon"),
    "repeats": (lambda event, random: [event] * random.choice((1, 1, 2)), "id repeats", ""),
    "surge of one user": (flood, "user u7 surged", ".user=u7"),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_an_event_is_one_line_with_its_time_and_its_records(kind):
    alter, words, terms = CHANGES[kind]
    records = traffic(between(alter))
    [row] = ask({"edge": records}).rows
    assert (row["kind"], row["until_ms"]) == (kind.split()[0], None)
    assert abs(row["at_ms"] - START - AT * MINUTE) <= 3 * MINUTE
    assert words in row["summary"]
    assert row["filter"].startswith(f"stream:edge {terms}")
    assert bool(selected(records, row)) == (kind != "silence")


@pytest.mark.parametrize(
    ("shipped", "with_carrier", "words"),
    [(0.1, 1, "event shipped fell: "), (0.4, 0.2, "carrier ")],
)
def test_a_field_that_follows_the_mix_of_events_is_not_blamed(shipped, with_carrier, words):
    def orders(event, minute, random):
        is_late = minute >= AT
        if random.random() >= (shipped if is_late else 0.4):
            event.update(event=random.choice(["created", "paid"]), currency="EUR")
        else:
            event.update(event="shipped")
            if not is_late or random.random() < with_carrier:
                event.update(carrier=random.choice(["dhl", "ups"]))

    [row] = ask({"orders": traffic(orders)}).rows
    assert row["summary"].startswith(words)


def test_a_rare_field_that_becomes_common_has_not_changed_its_type():
    def report_firmware(event, minute, random):
        if minute >= AT and random.random() < 0.2:
            event["firmware"] = "2.1.0"
        elif random.random() < 0.005:
            event["firmware"] = 2.0

    rows = ask({"edge": traffic(report_firmware)}).rows
    assert rows
    assert "type" not in [row["kind"] for row in rows]


def test_a_number_in_another_unit_comes_before_a_value_that_stopped():
    in_euros = traffic(between(lambda event, random: event.update(cents=event["cents"] / 100), 60))
    without_roku = traffic(between(CHANGES["stopped"][0]), seed=1)
    rows = ask({"billing": in_euros, "edge": without_roku}).rows
    assert [(row["stream"], row["kind"]) for row in rows] == [("billing", "shift"), ("edge", "stopped")]


def test_a_creep_is_dated_from_its_start():
    def creep(event, minute, random):
        event["ms"] *= 1 + max(minute - 70, 0) / 40

    [row] = ask({"edge": traffic(creep)}).rows
    assert row["kind"] == "creep"
    assert abs(row["at_ms"] - START - 70 * MINUTE) <= 15 * MINUTE


def test_a_short_outage_is_found_when_it_is_over():
    records = traffic(between(lambda event, random: event.update(status=503), 60, 65))
    [row] = ask({"edge": records}).rows
    assert (row["at_ms"], row["until_ms"]) == (START + 60 * MINUTE, START + 65 * MINUTE)
    assert row["summary"] == "status 503: 0% → 100%, for 5m"
    assert selected(records, row) == [record for record in records if b": 503," in record.content]


@pytest.mark.parametrize("first", [60, 174])
def test_a_common_event_that_stops_for_a_few_minutes_is_named_and_not_what_is_left(first):
    def orders(event, minute, random):
        if random.random() >= 0.35:
            return [event | {"event": random.choice(["created", "paid"]), "currency": "EUR"}]
        if first <= minute < first + 6:
            return []
        return [event | {"event": "shipped", "carrier": random.choice(["dhl", "ups", "gls"])}]

    [row] = ask({"orders": traffic(orders, rate=lambda minute: 60)}).rows
    assert row["summary"].startswith("event shipped stopped: ")
    assert row["at_ms"] == START + first * MINUTE


def test_a_value_that_takes_over_for_a_few_minutes_is_named_and_not_what_it_replaced():
    def serve(event, minute, random):
        event["page"] = "maintenance" if 60 <= minute < 65 else "shop"

    [row] = ask({"edge": traffic(serve)}).rows
    assert row["summary"].startswith("page maintenance ")


@pytest.mark.parametrize("kind", ["silence", "errors"])
@pytest.mark.parametrize("starts", [(60, 130), (60, 160), (30, 90, 150)])
def test_an_outage_that_comes_again_is_found_each_time(kind, starts):
    def in_spells(event, minute, random):
        if not any(start <= minute < start + 20 for start in starts):
            return None
        if kind == "silence":
            return []
        return [event | {"status": random.choice([200, 503])}]

    rows = sorted(ask({"edge": traffic(in_spells)}).rows, key=lambda row: row["at_ms"])
    assert [row["kind"] for row in rows] == [kind] * len(starts)
    assert [(row["at_ms"] - START) / MINUTE for row in rows] == pytest.approx(starts, abs=3)


@pytest.mark.parametrize("line", ["{text}", "{text} colo={colo} os={os}"])
def test_a_new_message_in_plain_text(line):
    def log(event, minute, random):
        text = f"served {event['id']} in {event['ms']}ms"
        if minute >= AT and random.random() < 0.1:
            text = f"replica {random.randrange(9)} is behind (lag +{random.randrange(900)})"
        return [line.format(text=text, **event)]

    records = traffic(log)
    [row] = ask({"app": records}).rows
    assert "replica <*> is behind" in row["summary"]
    assert selected(records, row) == [record for record in records if b"replica" in record.content]


def test_a_host_and_a_version_in_a_line_with_no_fields():
    def log(event, minute, random):
        host = f"web-{random.randrange(5)}"
        version = "v2.10" if minute >= AT else "v2.9"
        ms = event["ms"] * (5 if host == "web-3" and minute >= 60 else 1)
        return [f"{host} shop {version} answered in {ms:.0f} ms"]

    records = traffic(log)
    slowness, release = ask({"app": records}).rows
    assert slowness["summary"].endswith('only with "web-3"')
    assert selected(records, slowness) == [
        record for record in records[60 * 25 :] if b"web-3" in record.content
    ]
    assert release["summary"] == '"v2.10" is new: 0% → 100%'


def test_a_flood_is_found_among_sessions_which_are_no_change():
    def sessions(event, minute, random):
        event |= {"user": random.randrange(10**6), "tenant": f"t{int(40 * random.random() ** 2)}"}
        if minute >= AT and random.random() < 0.5:
            event["tenant"] = "t30"
        length = 1 + int(random.expovariate(1 / 7))
        return [event | {"id": request(random)["id"], "ms": request(random)["ms"]} for _ in range(length)]

    [row] = ask({"edge": traffic(sessions, rate=lambda minute: 6)}).rows
    assert row["summary"].startswith("tenant t30 ")


def test_a_status_and_a_time_in_an_access_log():
    def log(event, minute, random):
        status = 502 if minute >= AT and random.random() < 0.1 else 200
        seconds = event["ms"] / (200 if 40 <= minute < 70 else 1000)
        return [f'10.0.0.{event["cents"] % 250} "GET /{event["os"]}/502 HTTP/1.1" {status} {seconds:.3f}']

    records = traffic(log)
    errors, slowness = ask({"nginx": records}).rows
    assert selected(records, errors) == [record for record in records if b'" 502 ' in record.content]
    assert (slowness["kind"], round(slowness["after"] / slowness["before"])) == ("shift", 5)


def test_changes_that_began_together_are_grouped_with_the_likely_cause_first():
    def letter(minute):
        return Record(START + minute * MINUTE, b"{}", {"k2kit-dlq-error": f"no cents in order {minute}"})

    streams = {
        "beacons": traffic(between(CHANGES["stopped"][0], 60), seed=1),
        "dlq": [letter(minute) for minute in range(AT, 180) for _ in range(5)],
        "billing": traffic(between(move_cents)),
    }
    answer = ask(streams)
    assert [(row["stream"], row["group"]) for row in answer.rows] == [
        ("billing", 1),
        ("dlq", 1),
        ("beacons", 2),
    ]
    assert answer.rows[1]["summary"] == 'dead letters: 0/h → 300/h, saying "no cents in order <*>"'
    assert ask(streams, order=reversed).rows == answer.rows


def job(event, minute, random):
    if minute % 15 < 2:
        return [event, *(request(random) | {"os": "cron", "ms": 900} for _ in range(3))]
    return None


def rare_message(event, minute, random):
    if random.random() < 0.003:
        event["note"] = random.choice(["reloaded the keys", "failed to send a metric"])


def rotation(event, minute, random):
    event.update(
        batch=f"b{minute // 45}x", count=minute * 100 + random.randrange(100), hour=(minute + 7) // 60
    )
    event["totals"] = {f"k{minute // 30}": 1}


ROUTINES = {
    "time of day": {"rate": lambda minute: 8 * math.exp(minute / 90)},
    "bursty traffic": {"rate": lambda minute: 15 * Random(minute // 3).lognormvariate(0, 1)},
    "a job": {"alter": job},
    "a user's burst": {
        "alter": between(lambda event, random: [event, *[event | {"user": "u7", "status": 429}] * 3], 90, 94)
    },
    "rare messages": {"alter": rare_message},
    "rotation": {"alter": rotation},
}


@pytest.mark.parametrize("name", ROUTINES)
def test_routine_is_no_change(name):
    answer = ask({"edge": traffic(**ROUTINES[name])})
    assert answer.rows == []
    assert answer.why_empty.startswith("No change was found in 1 stream, over 3h and ")


def test_what_was_not_read_is_named_and_is_no_change():
    records = traffic()
    lost = Window(START + 60 * MINUTE, START + 100 * MINUTE)
    streams = {
        "gapped": [record for record in records if record.timestamp_ms not in lost],
        "expired": [record for record in records if record.timestamp_ms >= lost.until_ms],
        "thin": records[::100],
    }
    coverage = [
        StreamCoverage("gapped", WINDOW, (Gap("lost", lost.since_ms, lost.until_ms),)),
        StreamCoverage("expired", Window(lost.until_ms, WINDOW.until_ms)),
        StreamCoverage("thin", WINDOW),
        StreamCoverage("refused", None, (), "The read failed."),
    ]
    question = ChangesQuestion()
    answer = question.answer(counted(question, streams), Scope(streams=coverage))
    assert answer.rows == []
    assert answer.caveats == [
        "Not read, so not compared: refused.",
        "Too sparse or too brief to judge: thin (45 records).",
        "Compared over less time, as no more was retained or read: expired (1h20m).",
        "The time of a gap in the read was left out: gapped.",
    ]


def test_a_files_stray_time_is_no_silence_but_a_stream_that_ends_early_is():
    records = traffic()
    streams = {"long": [Record(1000, b"{}"), *records], "short": records[: AT * 25]}
    [row] = ask(streams, covered=None).rows
    assert (row["stream"], row["kind"]) == ("short", "silence")


def test_an_earlier_window_is_taken_for_normal():
    day = 1440 * MINUTE
    nightly = between(slow_in_lyon)
    yesterday = traffic(nightly, start=START - day, seed=1)

    def changes(alter):
        streams = {"edge": yesterday + traffic(alter)}
        return ask(streams, Window(START - day, WINDOW.until_ms), window=WINDOW, vs_ms=day).rows

    assert changes(nightly) == []
    [row] = changes(lambda *given: nightly(*given) or fail_in_osaka(given[0], given[2]))
    assert row["summary"].endswith("with colo osaka, throughout")


def test_a_busy_stream_is_sampled_and_keeps_its_volumes_its_rare_errors_and_its_repeats():
    def trouble(event, minute, random):
        event["status"] = 200
        if 30 <= minute < 60 and random.random() < 0.005:
            event["status"] = 503
        if minute >= 150 and random.random() < 0.05:
            return [event, event | {"ms": request(random)["ms"]}]
        return None

    records = traffic(trouble, rate=lambda minute: 600 * (not 100 <= minute < 110))
    question, scope = ChangesQuestion(), Scope(streams=[StreamCoverage("edge", WINDOW)])
    answer = question.answer(counted(question, {"edge": records}, span=WINDOW), scope)
    silence, errors, repeats = answer.rows
    assert (silence["kind"], round(silence["before"])) == ("silence", 36_000)
    assert errors["summary"].startswith("status 503: 0% → 0.")
    assert (repeats["kind"], round(repeats["after"], 2)) == ("repeats", 0.05)
    assert answer.caveats == ["Volumes are exact, but values are from an even sample: edge (50%)."]


def test_counts_are_bounded_with_many_fields_and_many_values():
    def wide(event, minute, random):
        event["extra"] = {f"f{random.randrange(5000)}": random.getrandbits(40) for _ in range(10)}
        return between(fail_in_osaka)(event, minute, random)

    streams = {"edge": traffic(wide)}
    assert len(pickle.dumps(counted(ChangesQuestion(), streams))) < 3_000_000
    answer = ask(streams)
    assert [row["kind"] for row in answer.rows] == ["errors"]
    assert "too many fields" in answer.caveats[0]
