"""Seeded comparisons of the matcher with a plain evaluator, and of the parser with any text at all."""

import json
from decimal import Decimal
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k2tui.capture import Block
from k2tui.decoding import decode
from k2tui.errors import FilterError
from k2tui.filters import (
    Field,
    complete,
    contents_of,
    field_values,
    highlights,
    narrowing,
    pack_contents,
    parse,
    syntax,
    term,
    with_term,
    with_window,
)
from k2tui.filters.hints import Evidence, suggestions
from k2tui.model import Decoding, Window
from tests.filters.matching import NOW, record, search
from tests.filters.plain import ORDERS, random_field, random_filter, random_record

MIXES = [["json"], ["text"], ["json"] * 6 + ["text", "binary", "empty"]]
NAMED = {"a": "x or y", "loop": "@loop", "recent": "since:1h", "bad": "("}
SEEN = {Field.header("a"): ["1", "x y"], Field.json(["a", None, "b"]): ['"', "\x1b"]}
PIECES = [
    *"()[]{}\"'\\/.*+?|&!-=<>~@:,^$#  \t\nab019é\0\ud83d\udce9",
    *(
        "or ",
        "and ",
        "not ",
        "since:",
        "until:",
        "size:",
        "is:",
        "h:",
        "json",
        "2h",
        "03:15",
        "24:00",
        "1e9",
        "Z",
    ),
    *(
        "2026-10-11",
        "T",
        "0001-01-01",
        "+23:59",
        "9" * 12 + "w",
        "@a",
        "@loop",
        "@recent",
        "@bad",
        "a=1",
        "a in (",
        ".a[](",
        "stream:",
        "1.5s",
        "YQ==",
    ),
    *("(?", "(?i)", "P<", r"\u{", r"\p{", r"\N{", "[:", ":]", "{9}", "{e}", "k", "a~", " /", "/ "),
]


def some_records(rng):
    facts = rng.choice(MIXES)
    return [random_record(rng, facts) for _ in range(rng.choice([1, 5, 40, 150]))]


@pytest.mark.parametrize("seed", range(24))
def test_the_matcher_agrees_with_a_plain_evaluator(seed):
    rng = Random(seed)
    known = some_records(rng)
    for _ in range(60):
        text, passes = random_filter(rng)
        found = search(text, [each.record for each in known]).rows
        assert list(found) == [row for row, each in enumerate(known) if passes(each)], text


@pytest.mark.parametrize("seed", range(10))
def test_a_blocks_documents_are_valid_json_and_the_same_as_each_records(seed):
    rng = Random(seed)
    records = [*damaged_records(rng), *(each.record for each in some_records(rng))]
    expected = [decode(each.content, each.headers).document for each in records]
    block = Block(records)
    for kept in (b"", pack_contents(block, Decoding())):
        block.decoded = kept
        found = {}
        for contents in contents_of(block, range(len(block)), Decoding()):
            found.update(zip(contents.rows, contents.documents(contents.rows), strict=True))
        assert [found[row].strip() for row in range(len(block))] == [each.strip() for each in expected]
    for document in filter(None, expected):
        json.loads(document.decode(), parse_constant=pytest.fail)


@pytest.mark.parametrize("seed", range(10))
def test_a_narrower_filter_finds_the_same_among_the_wider_ones_matches(seed):
    rng = Random(seed)
    records = [random_record(rng, MIXES[2]).record for _ in range(40)]
    pool = [*(random_filter(rng)[0] for _ in range(3)), "b", "bo", "Bo", "bob", "(a or b)", "a", "since:1h"]
    narrowed = 0
    for _ in range(60):
        old, new = (parse(" ".join(rng.sample(pool, count)), now_ms=NOW) for count in (1, 3))
        if rest := narrowing(new, old):
            narrowed += 1
            candidates = set(search(old, records).rows)
            assert [row for row in search(rest, records).rows if row in candidates] == list(
                search(new, records).rows
            )
    assert narrowed > 5


def damaged_records(rng):
    records = []
    for _ in range(25):
        content = random_record(rng, MIXES[2]).record.content
        cut = rng.randint(0, len(content))
        junk = rng.choice([b"", b"NaN", b"\xe9", b'"', b"\\", b"}", b"[", b",", b"\\ud83d", b"\0"])
        records.append(record(content[:cut] + junk + rng.choice([b"", content[cut:]])))
    return records


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_record_is_judged_the_same_alone_and_in_a_block(seed):
    rng = Random(seed)
    records = damaged_records(rng)
    for _ in range(15):
        text, _ = random_filter(rng)
        alone = [row for row, each in enumerate(records) if search(text, [each]).rows]
        assert list(search(text, records).rows) == alone, text


@pytest.mark.parametrize("seed", range(10))
def test_keeping_a_shown_value_keeps_its_record_and_dropping_it_drops_it(seed):
    rng = Random(seed)
    records = [random_record(rng, MIXES[2]).record for _ in range(20)]
    for _ in range(15):
        field = Field.parse(random_field(rng)[0])
        for row, values in enumerate(field_values(field, Block(records), range(20), Decoding())):
            for value in values:
                assert row in search(term(field, value), records).rows, (field, value)
                assert row not in search(term(field, value, negate=True), records).rows


@pytest.mark.parametrize("seed", range(5))
def test_a_threshold_rules_out_no_number_that_passes(seed):
    rng = Random(seed)
    for _ in range(40):
        bound = rng.choice([0, 9, 10, 990, rng.randrange(10**5)]) + rng.choice([0, Decimal("0.5")])
        offsets = [rng.choice([0, 1, 10, 100, 10**6]) * Decimal(rng.randint(-20, 20)) / 10 for _ in range(12)]
        numbers = [bound + offset for offset in offsets]
        forms = [
            '{"n":%s}',
            '{"n": %s,"m":{"n":1}}',
            '{"n":"%s"}',
            '{"n":%se0}',
            '{"\\u006e":%s}',
            '{"n":%s,',
        ]
        records = [record(rng.choice(forms) % f"{number:f}") for number in numbers]
        for sign, holds in ORDERS.items():
            expected = [row for row, number in enumerate(numbers) if holds(number, bound)]
            assert list(search(f"n{sign}{bound}", records).rows) == expected


def exercise(text):
    """All that the app does with what is typed."""
    for cursor in {0, len(text) // 2, len(text)}:
        start, end, _ = complete(text, cursor, SEEN, NAMED)
        assert 0 <= start <= cursor <= end <= len(text)
    syntax(text)
    try:
        wanted = parse(text, now_ms=NOW, named=NAMED)
    except FilterError as error:
        position = error.position
    else:
        position = 0
        exercise_valid(wanted)
    assert 0 <= position <= len(text)


def exercise_valid(wanted):
    records = [record('{"a":[{"b":1}],"b":"\\u00e9"}', {"a": "1"}), record("a=1 b"), record(b"\xff\0")]
    search(wanted, records)
    suggestions(wanted, Evidence(SEEN, lambda guess: len(search(guess, records).rows)))
    highlights(wanted, '{"a":"b \udce9"} a=1')
    tomorrow = parse(wanted.expanded, now_ms=NOW + 86_400_000)
    assert (tomorrow.conditions, tomorrow.window) == (wanted.conditions, wanted.window)
    narrowed = parse(with_window(wanted.text, Window(5, 6), NAMED), now_ms=NOW, named=NAMED)
    assert (narrowed.conditions, narrowed.window) == (wanted.conditions, Window(5, 6))
    added = parse(with_term(wanted.text, 'z="/ y"'), now_ms=NOW, named=NAMED)
    assert set(added.conditions) == {*wanted.conditions, *parse('z="/ y"', now_ms=NOW).conditions}


@pytest.mark.parametrize("seed", range(8))
def test_no_jumble_of_syntax_raises_anything_but_a_filter_error(seed):
    rng = Random(seed)
    for _ in range(500):
        exercise("".join(rng.choices(PIECES, k=rng.randint(1, 9))))


@settings(max_examples=200)
@given(st.text(st.characters()))
def test_no_text_raises_anything_but_a_filter_error(text):
    exercise(text)


@settings(max_examples=100)
@given(st.text(st.characters()), st.lists(st.text() | st.none() | st.integers(-9, 9), max_size=4))
def test_any_name_or_path_is_read_back_as_it_was_written(name, path):
    for field in (Field.header(name), Field.json(path)):
        assert Field.parse(str(field)) == field
        assert parse(term(field, name), now_ms=NOW).conditions[0].field == field
