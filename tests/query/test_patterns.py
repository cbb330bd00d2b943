"""Groups of messages."""

import json
from random import Random

import pytest

from k2tui.capture import Block
from k2tui.filters import Field, compile_filter, parse
from k2tui.model import Decoding, Record
from k2tui.query import MatchedBlock, pattern_counts
from k2tui.query.patterns import Patterns, list_patterns
from tests.benchmarks.grouping import groups_of


def listing(records, name, size=100):
    query = Patterns(Field.parse(name))
    total = query.answer(())
    for start in Random(0).sample(range(0, len(records), size), -(-len(records) // size)):
        block = Block(records[start : start + size])
        total = query.merge(total, query.answer([MatchedBlock(block, range(len(block)))]))
    return list_patterns(total, query.field)


def message(rng, row):
    name = "".join(rng.choices("ghijklmnop", k=5))
    return rng.choice(
        [
            *[f"GET /orders/{rng.randrange(10**6)} took {rng.random() * 900:.1f}ms"] * 4,
            *[f"login failed for {name} from 10.0.{rng.randrange(256)}.7"] * 2,
            f'disk "{rng.getrandbits(32):08x}" is full\n  at Disk.write(Disk.java:{row})'
            if row >= 700
            else "ok",
        ]
    )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (".", str),
        ("msg", lambda text: json.dumps({"msg": text})),
        ("msg", lambda text: f"level=info msg={json.dumps(text)}"),
        (".log.lines", lambda text: json.dumps({"log": {"lines": [text, text]}})),
    ],
)
def test_messages_are_grouped_and_each_filter_finds_exactly_its_group(name, write):
    rng = Random(1)
    records = [Record(1 + row * 1000, write(message(rng, row)).encode()) for row in range(1000)]
    found = listing(records, name).patterns
    assert [each.pattern for each in found] == [
        "GET /orders/<*> took <*>",
        "login failed for <word> from <*>",
        "ok",
        'disk "<*>" is full',
    ]
    for each in found:
        rows = compile_filter(parse(each.filter, now_ms=0), Decoding())(Block(records)).rows
        assert (each.count, sum(each.history)) == (len(rows), len(rows))
        assert each.first_ms == records[rows[0]].timestamp_ms
        assert write(each.example).encode() == records[rows[0]].content
    late = found[-1].history
    assert not any(late[: len(late) * 2 // 3])


def test_patterns_past_the_limit_are_counted_as_left_out(monkeypatch):
    monkeypatch.setattr(pattern_counts, "MOST_PATTERNS", 50)
    rng = Random(2)
    texts = ["job 7 done" if row % 2 else "".join(rng.choices("ghijklmnop", k=9)) for row in range(1000)]
    found = listing([Record(1, text.encode()) for text in texts] + [Record(1, b"\0")], ".")
    assert (found.patterns[0].count, found.without) == (500, 1)
    assert sum(each.count for each in found.patterns) + found.ungrouped == 1000
    assert found.ungrouped > 400
    assert "Left out" in found.caveats[0]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("session closed for user {}", "ann news root"),
        ("Failed password for {} from 10.0.0.7 port 22", "root git ftp mysql backup"),
        ("Block {} stored in memory", "rdd_2_1 broadcast_9"),
        ("could not resolve {} in time", "a.example.com 10.0.0.7 gateway"),
        ("{}: told to run this job", "com.acme.sync.daily com.acme.backup org.kde.index"),
        ("opened {} twice", "/etc/hosts /var/lib/app/7.db /home/ann/notes"),
    ],
)
def test_messages_that_differ_in_a_name_are_one_pattern(template, words):
    assert len(groups_of([template.format(word) for word in words.split()])) == 1


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("payment of order 7 was {}", "declined approved refunded captured void late"),
        ("the user {} a new team", "created joined left"),
        ("task 7 went from {} to DONE", "NEW RUNNING KILLED PENDING PAUSED"),
        ("the amount of the order is {}", "7 undefined"),
        ("found {} errors in the file", "7 no"),
        ("sent the event {} to the queue", "order.paid order.created order.shipped"),
        ("sent the event {} to the queue", "s3_put_failed s3_put_ok"),
        ("job 7 was stopped by {}", "KeyError IOError OSError TypeError NameError"),
        ("request was GET /api/{} from 10.0.0.7", "users orders carts items 7"),
        ("the screen is now locked={}", "true false"),
        ("{} service has started", "mail cron print"),
    ],
)
def test_messages_that_differ_in_what_happened_stay_apart(template, words):
    assert len(groups_of([template.format(word) for word in words.split()])) == len(words.split())


def test_families_that_overlap_never_count_a_record_twice():
    rng = Random(1)
    words = ["ann", "bob", "cy", "7", "id_7", "ms", "a.com", "()", "failed", "<word>", "/tmp/a"]
    for _ in range(20):
        messages = ["user {} sent mail by {} {}".format(*rng.choices(words, k=3)) for _ in range(60)]
        assert sum(map(len, groups_of(messages).values())) == len(messages)


@pytest.mark.parametrize("records_a_part", [100, 1000])
def test_more_names_than_the_limit_are_still_counted_exactly(monkeypatch, records_a_part):
    monkeypatch.setattr(pattern_counts, "MOST_PATTERNS", 150)
    rng = Random(3)
    records = []
    for row in range(3000):
        name = "".join(rng.choices("ghijklmnop", k=8))
        text = rng.choice([f"login by {name} failed", f"{name} has left", "login by 7 failed", "idle"])
        records.append(Record(1 + row, text.encode()))
    found = listing(records, ".", records_a_part)
    assert (found.distinct, found.ungrouped) == (3, 0)
    for pattern in found.patterns:
        rows = compile_filter(parse(pattern.filter, now_ms=0), Decoding())(Block(records)).rows
        assert (pattern.count, sum(pattern.history), pattern.first_ms) == (len(rows), len(rows), 1 + rows[0])
