"""What is different about the matches, on seeded request logs with a cause planted in them."""

import gzip
import json
from random import Random

import pytest

from k2tui.capture import Block
from k2tui.filters import compile_filter, parse
from k2tui.model import Decoding, Record
from k2tui.query import MatchedBlock
from k2tui.query.explain import contrast, explain
from k2tui.query.sample import Sample, sampled_records
from k2tui.units import iso

START = 1_790_164_800_000
CHOICES = {
    "region": ["eu-west", "us-east", "ap-south", "sa-east"],
    "version": ["4.11", "4.12", "4.13"],
    "plan": ["free", "pro"],
    "method": ["GET", "POST", "PUT"],
    "shard": [1, 2, 3, 4, 5],
}


def request(rng, number):
    """`host` goes with `region`, and the ids and times go with nothing but the time."""
    fields = {name: rng.choice(values) for name, values in CHOICES.items()}
    return fields | {
        "host": f"{fields['region'][:2]}-{rng.randrange(3)}",
        "request_id": f"{rng.getrandbits(64):016x}",
        "order": 5000 + number,
        "at": iso(START + number * 1000),
        "amount": round(rng.uniform(1, 1000), 2),
        "path": f"/{rng.choice(['orders', 'users', 'carts'])}/{rng.randrange(10**6)}",
        **({"coupon": {"code": f"c{rng.randrange(999)}"}} if rng.random() < 0.25 else {}),
    }


def logs(seed, is_cause, count=500, write=json.dumps):
    """Those with the cause fail 70% of the time, and the others 4%."""
    rng = Random(seed)
    requests = [request(rng, number) for number in range(count)]
    for each in requests:
        each["status"] = 503 if rng.random() < (0.7 if is_cause(each) else 0.04) else 200
    return as_records(requests, write)


def as_records(requests, write=json.dumps):
    written = (write(each) for each in requests)
    return [
        Record(START + row * 1000, each if isinstance(each, bytes) else each.encode())
        for row, each in enumerate(written)
    ]


def matching(text, records):
    return compile_filter(parse(text, now_ms=START), Decoding())(Block(records)).rows


def findings(records, text="status>=500"):
    wanted = parse(text, now_ms=START)
    sides = contrast(wanted).answer([MatchedBlock(Block(records), matching(text, records))])
    return explain(sides, wanted).all_findings


def filters(records, text="status>=500"):
    return [each.filter for each in findings(records, text)]


@pytest.mark.parametrize("fields", [1, 2])
def test_a_planted_cause_comes_first_in_95_of_100(fields):
    right = 0
    for seed in range(100):
        rng = Random(-seed)
        cause = {name: rng.choice(CHOICES[name]) for name in rng.sample(sorted(CHOICES), fields)}
        found = filters(logs(seed, lambda each, cause=cause: cause.items() <= each.items(), 300 * fields))
        terms = {f"{name}={value}" for name, value in cause.items()}
        right += bool(found) and set(found[0].replace('"', "").split()) == terms
    assert right >= 95


def test_pure_noise_has_no_finding_in_95_of_100():
    records = logs(0, lambda _: False, 600)
    quiet = 0
    for seed in range(100):
        rng = Random(seed)
        rows = sorted(rng.sample(range(600), rng.choice([5, 20, 60, 300])))
        wanted = parse("status>=500", now_ms=START)
        quiet += not explain(contrast(wanted).answer([MatchedBlock(Block(records), rows)]), wanted).findings
    assert quiet >= 95


def logfmt(fields):
    return " ".join(f"{name}={value}" for name, value in fields.items() if name != "coupon")


@pytest.mark.parametrize(
    ("is_cause", "expected", "write"),
    [
        (lambda each: each["amount"] >= 800, "amount>=800", json.dumps),
        (lambda each: 200 <= each["amount"] < 400, "amount>=200 amount<400", logfmt),
        (lambda each: "coupon" in each, "coupon=*", lambda each: gzip.compress(json.dumps(each).encode())),
        (lambda each: each["path"].startswith("/carts"), 'pattern(path)="/carts/<*>"', json.dumps),
        (
            lambda each: each["amount"] >= 700,
            "took>=700ms",
            lambda e: f"status={e['status']} took={e['amount']}ms",
        ),
        (
            lambda each: each["plan"] == "pro",
            ".who.tags=pro",
            lambda e: json.dumps([{"status": e["status"], "who": [{"tags": [e["plan"], "x"]}]}]),
        ),
    ],
)
def test_each_form_of_cause_is_found_and_its_filter_has_the_shares_that_it_claims(is_cause, expected, write):
    records = logs(1, is_cause, 1500, write)
    found, failed = findings(records), set(matching("status>=500", records))
    assert found[0].filter == expected
    for each in found:
        rows = set(matching(each.filter, records))
        assert each.matches == len(rows & failed) / len(failed)
        assert each.rest == len(rows - failed) / (len(records) - len(failed))


def test_in_plain_text_a_word_is_found_that_is_not_the_one_searched_for():
    def access_log(each):
        return f'{each["host"]} - "{each["method"]} {each["path"]} HTTP/1.1" {each["status"]} served'

    records = logs(7, lambda each: each["path"].startswith("/carts"), 600, access_log)
    assert filters(records, '" 503 served"') == [".~carts"]


def test_a_range_is_found_in_a_combination():
    value, bound = filters(logs(1, lambda each: each["amount"] >= 500 and each["plan"] == "pro", 1500))[
        0
    ].split()
    assert (value, float(bound.removeprefix("amount>="))) == ("plan=pro", pytest.approx(500, abs=20))


def test_a_field_that_goes_with_the_cause_and_a_symptom_come_after_it():
    def with_level(each):
        return json.dumps(each | {"level": "error" if each["status"] > 200 else "info"})

    first, *others, last = findings(logs(2, lambda each: each["region"] == "eu-west", 1500, with_level))
    assert (first.filter, first.goes_with) == ("region=eu-west", "")
    assert {(each.filter[:8], each.goes_with) for each in others} == {("host=eu-", "region=eu-west")}
    assert (last.filter, last.is_symptom) == ("level=error", True)


@pytest.mark.parametrize(
    "text", ["region=eu-west", "eu-west", "/eu-w.st/", ".[](region=eu-west)", "not -region=eu*"]
)
def test_what_the_filter_says_is_left_out(text):
    assert {found[:4] for found in filters(logs(3, lambda _: False), text)} == {"host"}


def test_a_time_alone_finds_how_the_payload_changed_and_not_its_ids_or_times():
    rng = Random(4)
    requests = [request(rng, number) for number in range(600)]
    for each in requests[400:]:
        each |= {"amount": str(each["amount"]), "buyer": {"plan": each.pop("plan")}}
    found = filters(as_records(requests), f"since:{iso(START + 400_000)}")
    assert sorted(found) == ["buyer=*", "not plan=*", "type(amount)=string"]


def test_terms_with_times_are_compared_within_those_times():
    rng = Random(5)
    requests = [request(rng, number) | {"status": 200} for number in range(900)]
    for each in requests[600:]:
        each |= {"version": "5.0", "status": 503 if each["plan"] == "pro" else 200}
    assert filters(as_records(requests), f"status=503 since:{iso(START + 600_000)}") == ["plan=pro"]


def test_a_large_record_is_compared_by_its_start():
    records = logs(
        6, lambda each: each["plan"] == "pro", 60, lambda e: json.dumps(e | {"blob": "x" * 40_000})
    )
    wanted = parse("status>=500", now_ms=START)
    sides = contrast(wanted).answer([MatchedBlock(Block(records), matching("status>=500", records))])
    assert sides.matches.size + sides.rest.size < 100_000
    assert "60 large records" in explain(sides, wanted).caveats[0]


def test_a_sample_made_in_parts_is_bounded_and_even():
    query = Sample(400, parse("", now_ms=0).window)
    total = query.answer(())
    for start in range(0, 40_000, 1000):
        block = Block([Record(start + row, b"{}") for row in range(1000)])
        total = query.merge(total, query.answer([MatchedBlock(block, range(0, 1000, 10))]))
    for side, seen in ((total.matches, 4000), (total.rest, 36_000)):
        times = [each.timestamp_ms for each in sampled_records(side)]
        assert (side.seen, 400 <= len(times) <= 480) == (seen, True)
        assert all(70 < sum(time // 10_000 == quarter for time in times) < 150 for quarter in range(4))


def test_the_slowness_of_failures_is_a_symptom_and_not_their_cause():
    def write(each):
        return json.dumps(each | {"latency_ms": each["amount"] + 2000 * (each["status"] == 503)})

    found = findings(logs(1, lambda each: each["version"] == "4.12", write=write))
    assert found[0].filter == 'version="4.12"'
    assert [each.is_symptom for each in found if "latency_ms" in each.filter] == [True]


def test_a_finding_is_in_words_with_what_goes_with_it_folded_under_it():
    def explained(records, text):
        wanted = parse(text, now_ms=START)
        return explain(
            contrast(wanted).answer([MatchedBlock(Block(records), matching(text, records))]), wanted
        )

    records = logs(2, lambda fields: fields["region"] == "eu-west", 1500)
    (finding,) = explained(records, "status>=500").findings
    assert finding.words == "region is eu-west"
    assert {folded.words for folded in finding.folded} == {f"host is eu-{number}" for number in range(3)}

    records = as_records([{"os": "roku" if row < 500 and row % 12 == 0 else "ios"} for row in range(1000)])
    (finding,) = explained(records, f"since:{START + 500_000}").findings
    assert (finding.words, finding.is_missing) == ("records where os is roku are missing", True)
