"""Every filter that k2tui writes finds exactly the records that it stood for, on seeded awkward records."""

import json
from random import Random

import pytest

from k2tui.capture import Block
from k2tui.decoding import Outline
from k2tui.filters import Field, compile_filter, negated, parse, read_field, with_term
from k2tui.model import Decoding, Record
from k2tui.query import MatchedBlock, TopValues
from k2tui.query.explain import contrast, explain
from k2tui.query.patterns import Patterns, list_patterns
from k2tui.tui.widgets.detail.subject import Header, Member

START = 1_790_164_800_000
COUNT = 240
# Each group holds values that a careless filter would confuse.
STRINGS = [
    ["2.1", "2.10", "2.9", "2.100", "21e-1"],
    ["7", "7.0", "007", "-0", "0"],
    ["1s", "1000ms", "PT1S", "1.5s", "90min"],
    ["2026-10-11T10:00:00Z", "2026-10-11T12:00:00+02:00", "1791712800", "2026-10-11"],
    ["true", "True", "null", "false", ""],
    ["a*", "ab", "*", "a b", "a+b", "a%20b"],
    ["not", "or", "(x", "x)", 'say "hi"', "C:\\new", "a,b", "/re/", "é", "\x1b[0m", "=1", "@me"],
    ["took 5ms", "took 71ms", "user 7 left", "user 8 left", "<*>", "took <*>"],
]
LITERALS = [
    ["19.9", "19.90", "1.99e1", "1.99E1", "20"],
    ["7", "7.0", "0", "-0.0", "9007199254740992", "9007199254740993"],
    ["true", "false", "null", "1"],
    ["[]", "{}", '["7",7]', '["ab","a*"]', '{"in":"2.10"}', '[{"in":2.1},{"in":"2.1"}]'],
]
KEYS = ["v", "5xx", "odd key", "a.b", "not", "type", "since", "Ünï"]


def awkward(seed):
    """Returns records, their fields, and the rows that failed, which goes with some of the values."""
    rng = Random(seed)
    keys = rng.sample(KEYS, 3)
    pools = {}
    for key in keys:
        strings, literals = list(map(json.dumps, rng.choice(STRINGS))), rng.choice(LITERALS)
        pools[key] = rng.choice([strings, strings, literals, strings + literals])
    header_pool = rng.choice(STRINGS)
    causes = rng.sample(pools[keys[0]], rng.choice([1, 2]))
    plain_share = rng.choice([0, 0, 0.5, 1])
    records, failed = [], []
    for row in range(COUNT):
        members = {key: rng.choice(pool) for key, pool in pools.items() if rng.random() < 0.9}
        headers = {"X-Tag": rng.choice(header_pool)} if rng.random() < 0.8 else {}
        if rng.random() < plain_share:
            pairs = (f"{key}={value}" for key, value in members.items() if value[0] not in "[{")
            content = f"job {' '.join(pairs)}"
        else:
            content = "{" + ",".join(f"{json.dumps(key)}:{value}" for key, value in members.items()) + "}"
        records.append(Record(START + row, content.encode(), headers))
        if members.get(keys[0]) in causes or headers.get("X-Tag") == header_pool[0]:
            failed.append(row)
    return records, [Field.header("x-tag"), *(Field.json([key]) for key in keys)], failed


def found_by(text, block):
    """Also checks the filter's opposite, and that it means the same once it is added to another."""

    def rows(text):
        return set(compile_filter(parse(text, now_ms=START), Decoding())(block).rows)

    found = rows(text)
    assert rows(negated(text)) == set(range(len(block))) - found, text
    assert rows(with_term("size:>=0 or /x", text)) == found, text
    return found


@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_top_values_and_patterns(first_seed):
    for seed in range(first_seed, first_seed + 20):
        records, fields, _ = awkward(seed)
        block = Block(records)
        everything = [MatchedBlock(block, range(COUNT))]
        for field in fields:
            shown = read_field(field, block, range(COUNT), Decoding()).values
            ranking = TopValues(field).answer(everything).ranking()
            for value in ranking.values:
                holders = {row for row in range(COUNT) if value.value in shown[row]}
                assert found_by(value.filter, block) == holders, (seed, value)
            assert len(found_by(ranking.without_filter, block)) == ranking.matches_without
            for pattern in list_patterns(Patterns(field).answer(everything), field).patterns:
                assert len(found_by(pattern.filter, block)) == pattern.count, (seed, pattern)


@pytest.mark.parametrize("first_seed", range(0, 90, 30))
def test_findings(first_seed):
    checked = 0
    for seed in range(first_seed, first_seed + 30):
        records, _, failed = awkward(seed)
        block, wanted = Block(records), parse("is:marked", now_ms=START)
        for finding in explain(contrast(wanted).answer([MatchedBlock(block, failed)]), wanted).all_findings:
            rows = found_by(finding.filter, block)
            shares = len(rows & {*failed}) / len(failed), len(rows - {*failed}) / (COUNT - len(failed))
            assert shares == (finding.matches, finding.rest), (seed, finding)
            checked += 1
    assert checked >= 30


def first_member(text):
    outline = Outline(text)
    outline.grow(10)
    return Member(outline, 1)


def test_the_key_that_keeps_a_value():
    """A string stands for that string alone, and a number for every value that equals it."""
    strings = [text for group in STRINGS for text in group]
    contents = [f'{{"v":{json.dumps(text)}}}' for text in strings]
    block = Block(
        [Record(0, content.encode(), {"v": text}) for content, text in zip(contents, strings, strict=True)]
    )
    for row, content in enumerate(contents):
        assert found_by(first_member(content).term(negate=False), block) == {row}
        assert found_by(Header("v", strings[row]).term(negate=False), block) == {row}
    block = Block([Record(0, b'{"v":%s}' % text.encode()) for text in ("19.9", "19.90", "19.91")])
    assert found_by(first_member('{"v":19.90}').term(negate=False), block) == {0, 1}
