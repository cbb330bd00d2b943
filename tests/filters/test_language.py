"""Each row of the two tables that define the language, and the inputs that broke other tools."""

import gzip
import json
from base64 import b64encode
from zoneinfo import ZoneInfo

import msgspec
import pytest

from k2tui.filters import EVERYTHING, combine, parse
from k2tui.model import Decoding, Format, Window
from k2tui.units import iso, parse_time
from tests.filters.matching import NOW, check, record, search

HOUR = 3_600_000
GZIP = gzip.compress(b'{"err":"stock gone","n":5}', mtime=0)
BINARY = bytes.fromhex("6f6bfffe0080")


def x(*values):
    return [f'{{"x":{value}}}' for value in values]


def header(name, value):
    return record("", {name: value})


# A filter, records that it matches, and records that it does not.
TERMS = [
    ("timeout", ["a timeout!", header("why", "timeout"), header("x-timeout", "1")], ["time out", ""]),
    ('"card declined"', ["the card declined"], ["declined card", record("card", {"h": " declined"})]),
    (r'"say \"hi\" \\o"', [r'say "hi" \o', r'{"m":"say \"hi\" \\o"}'], ["say hi o"]),
    ("order_id=1001", ['{"order_id":1001}', header("order_id", "1001")], ['{"order_id":10011}', "1001"]),
    ("h:type=order.*", [header("type", "order.paid")], ['{"type":"order.paid"}', header("type", "orders")]),
    (".c.city=Lisbon", ['{"c":{"city":"Lisbon"}}'], ['{"city":"Lisbon"}', header("c.city", "Lisbon")]),
    ("c.city=Lisbon", ['{"c":{"city":"Lisbon"}}', '{"c.city":"Lisbon"}', header("c.city", "Lisbon")], ["{}"]),
    (".x[].qty>=10", x('[{"qty":1},{"qty":10}]'), x('[{"qty":9}]', "[]", '{"qty":10}')),
    (".x[0]=1", x("[1,2]"), x("[2,1]", "1")),
    (".x[-1]=1", x("[2,1]"), x("[1,2]", "[]")),
    ('."a.b"=1', ['{"a.b":1}'], ['{"a":{"b":1}}']),
    ("x=*", [*x("null", '""', "{}"), header("x", "")], ['{"y":"x"}', "x"]),
    ("x~time.?out", x('"a Time out"', '"timeout"'), [*x('"time  out"'), '{"y":"timeout"}']),
    ("x!~^a", x('"ba"'), [*x('"ab"'), "{}"]),
    (r"/5\d\d/", ["HTTP 503", header("status", "500")], ["50x"]),
    *((f"{sign}heartbeat", ["order", ""], ["a heartbeat"]) for sign in ("-", "!", "not ", "NOT ")),
    *((f"a{word}b", ["b a"], ["a", "b"]) for word in (" ", " and ", " AND ", " && ", "&&")),
    *((f"a{word}b", ["a", "b"], ["c"]) for word in (" or ", " OR ", " || ", "||")),
    ("not a b or c", ["b", "a c"], ["a b", ""]),
    ("not (a b) (c or d)", ["a c", "d"], ["a b c", "a"]),
    ("since:2h", [record(at=NOW - 2 * HOUR)], [record(at=NOW - 2 * HOUR - 1)]),
    ("until:03:15", [record(at=NOW - 405 * 60_000 - 1)], [record(at=NOW - 405 * 60_000)]),
    ("a or b since:2h", ["a", "b"], [record("a", at=0), record("b", at=0)]),
    ("size:>100k", ["a" * 100_001], ["a" * 100_000, gzip.compress(bytes(200_000), mtime=0)]),
    ("is:json", ["{}", "7", GZIP], ["{", "a", ""]),
    ("is:text", ["a", "[INFO] up"], ["{}", BINARY]),
    ("is:binary", [BINARY], ["a", GZIP]),
    ("is:empty", [""], [" ", '""', "null"]),
    ("is:compressed", [GZIP, GZIP[:-9]], ["{}", BINARY]),
    ("is:badjson", ['{"a":', "{'a':1}"], ["{}", "a"]),
]
ANSWERS = [
    ("paid", ["paid", "PAID"], ["pain"]),
    ("Paid", ["Paid"], ["paid", "PAID"]),
    ("são", ["SÃO", "São"], ["sao"]),
    (r"/pa\Dd/", ["PAID"], ["pa1d"]),
    ("/Pa.d/", ["Paid"], ["paid"]),
    ("x=paid", x('"paid"'), x('"Paid"', '"unpaid"')),
    ("Trace=1", [header("TRACE", "1"), '{"Trace":1}'], ['{"trace":1}']),
    (
        "stock n=5",
        [GZIP, record(msgspec.msgpack.encode({"stock": 0, "n": 5}), {"Content-Type": "a/msgpack"})],
        [],
    ),
    ("ok", [BINARY], []),
    (r"/\xff\xfe/", [BINARY], ["ff fe"]),
    (b64encode(BINARY).decode(), [], [BINARY]),
    ("not*", ["not*"], ["note"]),
    ('"not"', [r"C:\nothing"], x(r'"\nothing"')),
    ("x=1001", x("1001", "1001.0", '"1001"', "1.001e3", r'"\u0031001"'), x("10010", '"01001"', "[[1001]]")),
    ('x="1001"', x('"1001"'), x("1001", '"1001.0"')),
    ("x=007", x('"007"'), x("7", '"7"')),
    ("x=true", x("true"), x("1")),
    ("x=1", x("1"), x("true")),
    (f"x>{'9' * 400}", x("1e400"), x("9" * 400, "1e399")),
    ("x>=0", x("-0", "-0.0", "0"), x("-0.1", "-1")),
    ("x<0.1", x("0.09999999999999999999"), x("0.1", "0.10000000000000000001")),
    ("x>9", [*x("10", '"10"'), header("x", "10")], x("9", '"abc"', "true", "null", "[9]")),
    ('x>"9"', x('"abc"'), x('"10"', "99")),
    ("x<2026-10-11", x('"2026-10-10T23:59"'), x('"2026-10-11"', "1")),
    *((f"x{sign}200", [], ["{}", "", "200"]) for sign in ("=", "!=", ">", ">=", "<", "<=", "~", "!~")),
    ("x!=200", x("404", "null"), x("200")),
    ("-x=200", ["{}", *x("404")], x("200")),
    ("x=null", x("null"), ["{}", *x('"null"', "0")]),
    ("user=bob", ["a=1 user=bob b=2", 'user="bob"'], ["user=bobby", "xuser=bob", 'm="by user=bob x"']),
    ("ms>100", ["ms=250 ok"], ["ms=25 ok", *x('" ms=250 "')]),
    *(
        (text, [f"see {text} here"], ["see here", text[:-1]])
        for text in (
            "/api/v1/orders",
            "https://x/y?a=b",
            "12:30",
            "YQ==",
            "-5",
            "status:500",
            "--force",
            "<b>",
        )
    ),
]
AWKWARD = [
    ("id=9007199254740993", ['{"id":9007199254740993}'], ['{"id":9007199254740992}']),
    ("fx=0.1234567890123456789012", ['{"fx":0.1234567890123456789012}'], ['{"fx":0.1234567890123456789013}']),
    ("is:badjson temp=NaN unit=C", ['{"temp":NaN,"unit":"C"}'], ['{"temp":1,"unit":"C"}']),
    ("paid=true", ['{"paid":false,"paid":true}'], ['{"paid":true,"paid":false}']),
    ("x=1", [b'{"m":"caf\xe9","x":1}', b'\xef\xbb\xbf{"x":1}'], []),
    ("is:binary", [b"\x007"], ["paid"]),
    (".=7", ["7"], [b"\x007"]),
    (
        "id=7",
        ['{"id":7,"items":['],
        ["[" * 20_000 + "]" * 20_000, "9" * 5000, r'{"n":"cut \ud83d"}', '{"id":7'],
    ),
    ("id=7", ['{"deep":' + "[" * 20_000 + "]" * 20_000 + ',"id":7}'], []),
    ("cut n=cut*", [r'{"n":"cut \ud83d"}'], []),
    (".>1e4999", ["9" * 5000], ["9" * 4999]),
    ("[/srv/app]", ['{"path":"[/srv/app]"}', header("h", "[/srv/app]")], ["s"]),
    ("[red] alert", ["[red] alert"], ["r alert"]),
    ("range [b +", ["range [b +"], ["range b"]),
    (r'"\u{1b}[2J"', ["ok\x1b[2J", r'{"m":"\u001b[2J \u202e"}'], ["[2J"]),
    ("the-end", [json.dumps("a" * 989_990 + "the-end")], [json.dumps([0] * 400_000)]),
    ("確認", ['{"s":"注文確認 👩‍🚒 12µs"}'], ["確 認"]),
    ('h:""=*', [header("", "v")], [header("v", "")]),
    ("malmö a/b city=Malmö", [r'{"city":"Malm\u00f6","url":"a\/b"}'], []),
    ("u00f6", [r"Malm\u00f6"], [r'{"city":"Malm\u00f6"}']),
    ("abcd", [], ["ab", "cd"]),
]


@pytest.mark.parametrize(
    ("text", "matching", "others"),
    [pytest.param(*row, id=row[0][:40]) for row in (*TERMS, *ANSWERS, *AWKWARD)],
)
def test_a_filter_matches_these_and_not_those(text, matching, others):
    check(text, matching, others)


@pytest.mark.parametrize("sign", ["=", "!=", ">", ">=", "<", "<=", "~", "!~"])
def test_an_operator_may_have_spaces_and_equals_may_be_doubled(sign):
    spellings = [f"amt{sign}5", f"amt {sign} 5", f"amt{sign} 5", f"amt {sign}5"] + ["amt == 5"] * (
        sign == "="
    )
    (comparison,) = {only for text in spellings for only in parse(text, now_ms=NOW).conditions}
    assert (comparison.field.name, comparison.operator, comparison.value) == ("amt", sign, "5")


def test_damaged_and_oversized_records_are_searched_in_part_and_counted():
    bomb = gzip.compress(b"stock " + bytes(21_000_000) + b"beyond", 1)
    records = [record(GZIP), record(GZIP[:-9]), record(bomb), record("beyond")]
    assert search("stock or beyond", records) == ([0, 1, 2, 3], 2)
    assert search("beyond", records).rows == [3]


def test_the_chosen_decoding_is_what_is_searched():
    wrapped = json.dumps({"x": b64encode(b'{"y":"hidden"}').decode()})
    check("hidden or .x.y=*", [], [wrapped])
    check("hidden .x.y=hidden", [wrapped], [], Decoding(unwrap=(("x",),)))
    check("stock or x=1", [], [GZIP, *x(1)], Decoding(Format.BINARY))
    check("x=1", ["{ x=1 }"], x(1), Decoding(Format.TEXT))


def test_grep_and_header_are_exact_and_all_must_match():
    wanted = combine(parse("n>1", now_ms=NOW), grep="paid", headers=[("Type", "a")])
    others = [("n=2 PAID", "Type"), ("n=2 paid", "type"), ("n=1 paid", "Type"), (b"n=2 paid \xff", "Type")]
    check(wanted, [record("n=2 paid", {"Type": "a"})], [record(text, {name: "a"}) for text, name in others])
    check(combine(EVERYTHING, grep="paid"), ["paid"], [header("h", "paid")])


@pytest.mark.parametrize(
    ("clock", "now", "zone", "meant"),
    [
        ("03:15", "2026-10-11T10:00:00Z", "UTC", "2026-10-11T03:15:00Z"),
        ("10:00:00.001", "2026-10-11T10:00:00Z", "UTC", "2026-10-10T10:00:00.001Z"),
        ("3:15", "2026-10-11T10:00:00Z", "Asia/Tokyo", "2026-10-10T18:15:00Z"),
        ("03:15Z", "2026-10-11T10:00:00Z", "Asia/Tokyo", "2026-10-11T03:15:00Z"),
        ("02:30", "2026-10-25T01:00:00Z", "Europe/Berlin", "2026-10-25T00:30:00Z"),
        ("02:30", "2026-10-25T02:00:00Z", "Europe/Berlin", "2026-10-25T01:30:00Z"),
        ("02:30", "2026-03-29T12:00:00Z", "Europe/Berlin", "2026-03-28T01:30:00Z"),
    ],
)
def test_a_time_of_day_is_its_latest_past_occurrence(clock, now, zone, meant):
    wanted = parse(f"since:{clock}", now_ms=parse_time(now, 0), zone=ZoneInfo(zone))
    assert wanted.window == Window(parse_time(meant, 0))


@pytest.mark.parametrize("stamp", [1792888200123, 1792891800123])
def test_a_time_copied_from_a_row_includes_that_row_in_the_hour_that_comes_twice(stamp):
    berlin = ZoneInfo("Europe/Berlin")
    shown = iso(stamp, berlin)
    for copied in (shown, shown.replace("T", " "), shown[11:], iso(stamp)):
        assert parse(f"since:{copied}", now_ms=stamp + 2 * HOUR, zone=berlin).window == Window(stamp)
