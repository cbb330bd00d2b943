"""Groups of messages."""

import json
from random import Random

import pytest

from k2tui.capture import Block
from k2tui.filters import Field, compile_filter, parse
from k2tui.model import Decoding, Record
from k2tui.query import MatchedBlock, patterns
from k2tui.query.patterns import Patterns


def listing(records, name):
    query = Patterns(Field.parse(name))
    total = query.answer(())
    for start in Random(0).sample(range(0, len(records), 100), -(-len(records) // 100)):
        block = Block(records[start : start + 100])
        total = query.merge(total, query.answer([MatchedBlock(block, range(len(block)))]))
    return total.listing(query.field)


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
    monkeypatch.setattr(patterns, "MOST_PATTERNS", 50)
    rng = Random(2)
    texts = ["job 7 done" if row % 2 else "".join(rng.choices("ghijklmnop", k=9)) for row in range(1000)]
    found = listing([Record(1, text.encode()) for text in texts] + [Record(1, b"\0")], ".")
    assert (found.patterns[0].count, found.without) == (500, 1)
    assert sum(each.count for each in found.patterns) + found.ungrouped == 1000
    assert found.ungrouped > 400
    assert "Left out" in found.caveats[0]
