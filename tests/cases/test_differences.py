"""What `--explain` and `--top` say of records with a known cause, through the real command."""

import json
from pathlib import Path
from random import Random

import pytest

from k2tui.capture import encode_lines
from k2tui.model import Record
from k2tui.units import iso
from tests.cli.conftest import call  # noqa: F401
from tests.query.test_explain import START

COUNT = 3000
PLATFORMS = ["ios"] * 8 + ["android"] * 8 + ["web"] * 7 + ["roku"] * 2
FAILED = "status>=500"


@pytest.fixture
def replay(call):  # noqa: F811
    """`replay(make, *options)` runs the command on records whose fields are `make(rng, row)`."""

    def run(make, *options, count=COUNT, seed=1):
        rng = Random(seed)
        records = []
        for row in range(count):
            usual = {"region": rng.choice(["eu", "us", "ap"]), "at": iso(START + row * 1000), "seq": row}
            records.append(Record(START + row * 1000, json.dumps(usual | make(rng, row)).encode()))
        Path("in.ndjson").write_bytes(encode_lines(records))
        return call("replay", "--file", "in.ndjson", *options)

    return run


def leading(done):
    return [finding for finding in done.objects if not finding["goes_with"]]


def status(fails):
    return {"status": 500 if fails else 200}


@pytest.mark.parametrize("text", ["late=true", f"since:{START + 2_000_000}"])
def test_a_platform_that_has_stopped_is_a_finding_and_a_top_value(replay, text):
    def make(rng, row):
        late = {"late": row >= 2000} if text == "late=true" else {}
        return late | {"platform": rng.choice(PLATFORMS[:-2] if row >= 2000 else PLATFORMS)}

    (finding,) = replay(make, "-f", text, "--explain", "--json").objects
    assert (finding["filter"], finding["matches"]) == ("platform=roku", 0)
    assert finding["rest"] == pytest.approx(0.08, abs=0.015)
    last = replay(make, "-f", text, "--top", "platform", "--json").objects[-1]
    assert (last["value"], last["matches"], last["total"]) == ("roku", 0, round(finding["rest"] * 2000))


@pytest.mark.parametrize(
    ("name", "healthy", "bad", "expected"),
    [
        ("api_version", ["2026-03-01", "2026-06-15"], "2026-09-30", "api_version=2026-09-30"),
        ("build", [2026100901, 2026101001], 2026101101, "build=2026101101"),
        ("released_at", ["2026-03-01T00:00Z"], "2026-09-30T00:00Z", 'released_at="2026-09-30T00:00Z"'),
        ("version", ["2.1", "2.9"], "2.10", 'version="2.10"'),
        ("version", ["1.8", "1.9"], "1.10", 'version="1.10"'),
    ],
)
@pytest.mark.parametrize("is_deployed_late", [False, True])
def test_a_field_is_judged_by_its_values(replay, name, healthy, bad, expected, is_deployed_late):
    def make(rng, row):
        fails = row >= 2700 if is_deployed_late else rng.random() < 0.1
        return status(fails) | {name: bad if fails else rng.choice(healthy)}

    done = replay(make, "-f", FAILED, "--explain", "--json")
    assert [(found["filter"], found["matches"], found["rest"]) for found in done.objects] == [
        (expected, 1, 0)
    ]
    assert "Not compared: status (in the filter); at, seq (changing with time alone)." in done.err


@pytest.mark.parametrize("customers", [200, 10**6])
@pytest.mark.parametrize("spell", [int, "cus_{}".format])
def test_six_customers_are_one_finding(replay, customers, spell):
    six = [17, 42, 77, 101, 150, 188]

    def make(rng, _row):
        customer = rng.choice(six) if rng.random() < 0.05 else rng.randrange(customers)
        return status(customer in six) | {"customer_id": spell(customer)}

    (finding,) = leading(replay(make, "-f", FAILED, "--explain", "--json"))
    assert finding["filter"] == f"customer_id in ({', '.join(str(spell(one)) for one in six)})"
    assert (finding["matches"], finding["rest"]) == (1, 0)


def test_versions_are_not_ranged_as_numbers_and_top_values_keep_their_spelling(replay):
    def make(rng, _row):
        version = rng.choice(["1.1", "1.8", "1.9", "1.10", "1.11"])
        return status(version in ("1.10", "1.11")) | {"version": version}

    assert (
        leading(replay(make, "-f", FAILED, "--explain", "--json"))[0]["filter"]
        == 'version in ("1.10", "1.11")'
    )
    top = replay(make, "--top", "version", "--json").objects
    assert {value["filter"] for value in top} == {f'version="1.{minor}"' for minor in (1, 8, 9, 10, 11)}


def test_sessions_counters_and_hours_are_not_what_changed_at_a_time(replay):
    def make(rng, row):
        return {
            "who": f"s{row // 100 + rng.randrange(3)}",
            "place": rng.randrange(3) * 10**6 + row,
            "h": 12 + row // 3600,
            "sent": START + row * 1000 - rng.randrange(300_000),
        }

    done = replay(make, "-f", f"since:{START + 3_600_000}", "--explain", "--json", count=4000)
    assert done.objects == []
    assert "Not compared: at, seq, who, place, h, sent (changing with time alone)." in done.err


@pytest.mark.parametrize(("slow", "fail_rate"), [("WallTimeMs", 1), ("WallTimeMs", 0.5), ("w", 0.95)])
@pytest.mark.parametrize("seed", range(3))
def test_the_cause_comes_before_the_slowness_that_it_brings(replay, slow, fail_rate, seed):
    def make(rng, _row):
        url, version = rng.choice(["/cart", "/pay", "/home"]), rng.choice(["a1", "b2", "c3"])
        fails = (url, version) == ("/pay", "b2") and rng.random() < fail_rate
        return status(fails) | {"url": url, "v": version, slow: rng.randrange(200) + 1800 * fails}

    first = replay(make, "-f", FAILED, "--explain", "--json", count=1000, seed=seed).objects[0]
    assert set(first["filter"].split()) == {'url="/pay"', "v=b2"}


@pytest.mark.parametrize("effect", ["Logs", "Steps"])
def test_the_cause_is_not_lost_behind_an_effect_that_every_failure_has(replay, effect):
    def make(rng, _row):
        url, version = rng.choice(["/cart", "/pay", "/home"]), rng.choice(["a1", "b2"])
        fails = (url, version) == ("/pay", "b2") and rng.random() < 0.8
        return status(fails) | {"url": url, "v": version, effect: [] if fails else [{"Name": "db"}]}

    found = replay(make, "-f", FAILED, "--explain", "--json", count=1000).objects
    place = {"Logs": 0, "Steps": 1}[effect]  # only logs are known by their name to be an effect
    assert set(found[place]["filter"].split()) == {'url="/pay"', "v=b2"}


def test_a_duration_is_one_range_and_not_each_of_its_values(replay):
    def make(rng, _row):
        fails = rng.random() < 0.1
        zone = "a" if fails and rng.random() < 0.9 else rng.choice("bc")
        times = {"latency": rng.random() + 3 * fails, "connect": f"{rng.randrange(30) + 900 * fails}ms"}
        return status(fails) | {"zone": zone} | times

    found = replay(make, "-f", FAILED, "--explain", "--json").objects
    assert [finding["filter"] for finding in found if "connect" in finding["filter"]] == ["connect>=900ms"]


def test_a_nested_record_has_a_few_findings_with_the_rest_folded_under_them(replay):
    def make(rng, row):
        fails = rng.random() < 0.1
        log = {"Level": "log", "Message": ["ok"], "TimestampMs": START + row * 1000, "Span": {"Name": "db"}}
        thrown = {"Name": "TypeError", "Stack": {"File": "pay.js", "Line": 12}}
        return status(fails) | {"Logs": [] if fails else [log], "Thrown": [thrown] if fails else []}

    done = replay(make, "-f", FAILED, "--explain", "--json")
    assert len(leading(done)) == 1
    assert {"not .Logs[]=*", ".Thrown[]=*"} <= {finding["filter"] for finding in done.objects}
    assert not [finding for finding in done.objects if finding["filter"].startswith("not .Logs.")]


def test_one_platform_that_has_stopped_in_one_region_is_found(replay):
    def make(rng, row):
        platform, zone = rng.choice(["ios", "android", "web", "roku", "tv"]), rng.choice("abcde")
        is_stopped = row >= 2000 and (platform, zone) == ("roku", "a")
        return make(rng, row) if is_stopped else {"platform": platform, "zone": zone}

    (finding,) = leading(replay(make, "-f", f"since:{START + 2_000_000}", "--explain", "--json", count=4000))
    assert (set(finding["filter"].split()), finding["matches"]) == ({"platform=roku", "zone=a"}, 0)


def test_an_all_clear_says_what_it_rests_on(replay):
    def said(make, count=COUNT):
        done = replay(make, "-f", FAILED, "--explain", "--json", count=count)
        assert done.objects == []
        return done.err

    assert "Nothing stands out in 1 field" in said(lambda rng, _: status(rng.random() < 0.3))
    assert "a missing value shows only if it is in" in said(lambda _, row: status(row % 150 == 0))

    def slightly(_rng, row):
        return status(row % 2) | {"cached": row // 2 % 100 < (54 if row % 2 else 46)}

    assert "The largest is where cached is true: 54.0% of the matches, and 46.0%" in said(slightly, 8000)


def test_a_share_is_never_all_or_none_unless_it_is(replay):
    done = replay(lambda _, row: {"kind": "rare" if row == 7 else "usual"}, "--top", "kind", count=2500)
    assert (">99.9%" in done.out, "<0.1%" in done.out, "0.0%" in done.out) == (True, True, False)


def test_a_typed_number_that_finds_several_spellings_says_so(replay):
    def make(_rng, row):
        return {"version": "2.10" if row == COUNT - 1 else "2.1", "amount": 2.1}

    done = replay(make, "-f", "version=2.1", "--count")
    assert done.out == f"{COUNT}\n"
    assert 'equals each of "2.1", "2.10" in version. For one, write version="2.1".' in done.err
    assert 'write version!="2.1"' in replay(make, "-f", "version!=2.1 or region=eu", "--count").err
    assert replay(make, "-f", 'version="2.1" amount=2.10', "--count")[1:] == (f"{COUNT - 1}\n", "")


def change(_rng, row):
    titles = {"before": {"title": "a"}, "after": {"title": "b" if row % 100 == 0 else "a"}}
    return titles | {"level": "info", "error": None, "used": row, "quota": 10, "order": {"to": 5}}


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("before.title!=after.title", 30),
        ("before.title=.after.title", 2970),
        ("used>quota", 2989),
        ("used<order.to", 5),
    ],
)
def test_comparing_two_fields_says_so_and_gives_sql_that_does_it(replay, call, text, count):  # noqa: F811
    said = replay(change, "-f", text, "--count").err
    assert "a filter cannot compare two fields" in said
    query = said.partition("Ask in SQL: ")[2].strip()
    assert len(call("sql", query, "--file", "in.ndjson", "--json").objects) == count


def test_a_value_that_is_also_a_name_is_not_taken_for_a_field(replay):
    assert replay(change, "-f", "level!=error", "--count")[1:] == (f"{COUNT}\n", "")
