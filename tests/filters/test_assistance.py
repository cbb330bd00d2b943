"""What helps the user to write a filter and to read its result: completion, edits, highlights and values."""

import pytest

from k2tui.capture import Block
from k2tui.filters import (
    Field,
    complete,
    field_values,
    highlights,
    inlined,
    parse,
    syntax,
    term,
    with_term,
    with_window,
)
from k2tui.model import Decoding, Window
from tests.filters.matching import NOW, record

NAMED = {"slow": "ms>100 or late", "recent": "@slow since:1h"}
SEEN = {
    Field.header("event-type"): ["order.paid", "payment.failed"],
    Field.json(["status"]): ["paid", "on hold"],
    Field.json(["customer", "city"]): ["Lisbon"],
    Field.json(["items", None, "sku"]): ["A1"],
}


@pytest.mark.parametrize(
    ("typed", "results"),
    [
        ("a -Ev▲", ["a -event-type="]),
        ("h:▲", ["h:event-type="]),
        ("(city▲ or b)", ["(.customer.city= or b)"]),
        ("sta▲tu b", ["status= b"]),
        (".s▲", [".status="]),
        ("s▲", ["status=", "since:", "size:", "stream:"]),
        ("Event-Type != ▲", ["Event-Type != order.paid", "Event-Type != payment.failed"]),
        ("event-type=fail▲", ["event-type=payment.failed"]),
        ('status="on ▲', ['status="on hold"']),
        (".items[0].sku=▲", [".items[0].sku=A1"]),
        ("is:b▲", ["is:binary", "is:badjson"]),
        ("@s▲", ["@slow"]),
        ("nothing=▲", []),
        ("status in (paid, o▲", ['status in (paid, "on hold"']),
        ("status in (paid) ev▲", ["status in (paid) event-type="]),
        (".items[](s▲", [".items[](sku="]),
        (".items[](sku=▲)", [".items[](sku=A1)"]),
        ("stream:o▲", ["stream:orders"]),
        ("is:m▲", ["is:marked"]),
        ("type(status)=s▲", ["type(status)=string"]),
    ],
)
def test_completions(typed, results):
    text = typed.replace("▲", "")
    start, end, options = complete(text, typed.index("▲"), SEEN, NAMED, ["orders", "emails"])
    assert [text[:start] + option + text[end:] for option in options] == results


@pytest.mark.parametrize(
    ("text", "line", "marked"),
    [
        ("paid -order", "Order PAID, unpaid", "Order «PAID», un«paid»"),
        ("確認", "注文確認 👩‍🚒", "注文«確認» 👩‍🚒"),
        ("são", "İ SÃO", "İ «SÃO»"),
        ("ab bc", "abcd", "«abc»d"),
        (r"/5\d\d/", "503 404", "«503» 404"),
        (".a.n>5", '{"n":7,"m":8,"n": 3}', '{"n":«7»,"m":8,"n": 3}'),
        ("e~time.?out", '{"e":"a timeout","f":"timeout"}', '{"e":"a «timeout»","f":"timeout"}'),
        ("user=bob", "user=bob by=bob", "user=«bob» by=bob"),
        ("tags=b", '{"tags":["a","b"],"c":"b"}', '{"tags":["a",«"b"»],"c":"b"}'),
        ("n in (1, 3)", "n=1, n=2 /?n=3&m=1", "n=«1», n=2 /?n=«3»&m=1"),
        (".a[](n>5 -m=8)", '{"n":7,"m":8}', '{"n":«7»,"m":8}'),
        ("took>1s", "took=2s took=2ms", "took=«2s» took=2ms"),
        ("h:type=order.*", "order.paid", "«order.paid»"),
    ],
)
def test_highlights(text, line, marked):
    for start, end in reversed(highlights(parse(text, now_ms=NOW), line)):
        line = f"{line[:start]}«{line[start:end]}»{line[end:]}"
    assert line == marked


def test_the_names_and_keywords_of_a_filter_get_their_colours():
    text = "a in (1, 2) .b[](c=3) stream:x word"
    spans = [(text[start:end].strip(), is_name) for start, end, is_name in syntax(text)]
    assert [span for span, is_name in spans if is_name] == ["a", ".b[]", "c="]
    assert [span for span, is_name in spans if not is_name] == ["in (", ")", "(", ")", "stream:x"]


def test_a_term_is_added_without_changing_what_was_there():
    assert with_term("", "x=1") == "x=1"
    assert with_term("a or b", "x=1") == "(a or b) x=1"
    assert with_term("a or f(", "x=1") == "(a or f( ) x=1"
    assert with_term("a since:1h", "x=1") == "a x=1 since:1h"
    assert term(Field.json(["a b", 0]), "*", negate=True) == '-."a b"[0]="*"'
    assert term(Field.parse("5xx"), None, negate=True) == "not 5xx=*"


def test_a_window_takes_the_place_of_every_bound():
    assert with_window("(since:1h) a and until:1m", Window(NOW), NAMED) == "a since:2026-10-11T10:00:00Z"
    assert with_window("@slow", Window(), NAMED) == "@slow"
    assert with_window("@recent", Window(), NAMED) == "(ms>100 or late)"


def test_a_filter_is_written_out_for_a_colleague_or_for_saving():
    assert inlined("a @recent", NAMED) == "a ((ms>100 or late) since:1h)"
    expanded = parse("a @recent", now_ms=NOW, named=NAMED).expanded
    assert expanded == "a ((ms>100 or late) since:2026-10-11T09:00:00.000Z)"


def test_values_are_given_as_they_were_written():
    contents = ['{"x":19.90}', r'{"x":"Malm\u00f6"}', '{"x":"null"}', '{"x":null}', "x=1 x=2", "{}"]
    block = Block([*map(record, contents), record('{"x":[1, 2]}', {"X": "h"})])
    values = field_values(Field.parse("x"), block, range(7), Decoding())
    assert values == [("19.90",), ("Malmö",), ('"null"',), ("null",), ("1", "2"), (), ("h", "[1, 2]")]
    assert field_values(Field.parse(".x[]"), block, [0, 6], Decoding()) == [(), ("1", "2")]
