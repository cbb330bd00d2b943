"""`tail` and `replay`: several inputs, the forms of output, and the answers in place of records."""

import csv
import gzip
import io
import json
from base64 import b64encode

import pytest

from k2tui.capture import encode_lines
from k2tui.model import Record
from tests.support.captures import START_MS, payments

TIME = "2026-09-23T12:00:00.000Z"
MIXED = [
    Record(
        START_MS,
        gzip.compress(b'{\n "n": 19.90,\n "id": 9007199254740993, "s": "=\xe2\x80\xae"}'),
        {"a": "b"},
    ),
    Record(START_MS, b'{"o":"ok"}\n{"o":"exception"}\n{"o":"ok"}\n'),
    Record(START_MS, b"level=warn\n\x1b[2J"),
    Record(START_MS, b"\x00\xff"),
    Record(START_MS, b""),
]


@pytest.fixture
def replay(call):
    """Replays the given records, from stdin."""
    return lambda records, *options: call("replay", "--file", "-", *options, stdin=encode_lines(records))


@pytest.fixture
def streams(k2):
    """Two streams of the last minute. One record of `orders` is stamped before the one ahead of it."""
    start = k2.now_ms() - 60_000
    for name, stamps in {"orders": (10, 30, 20, 40), "emails": (25, 30, 50)}.items():
        k2.add_stream(name, [(start + stamp, b"%s%d" % (name[:1].encode(), stamp), {}) for stamp in stamps])
    k2.switches.batch_records = 2


def test_several_streams_are_merged_by_time_and_named(call, streams):
    lines = call("replay", "-s", "orders", "-s", "emails").out.splitlines()
    assert [line.split("  ")[2] for line in lines] == ["o10", "e25", "o30", "o20", "e30", "o40", "e50"]
    assert [line.split("  ")[1] for line in lines[:2]] == ["orders", "emails"]


def test_top_stream_counts_by_stream_where_there_are_several(call, k2, streams):
    k2.add_stream("logs", [(k2.now_ms() - 60_000, b'{"stream":"stderr"}', {})])

    def top(*options):
        found = call("replay", *options, "--json").objects
        return [(each["value"], each["matches"], each["total"]) for each in found]

    assert top("--all-streams", "--top", "stream", "-f", "/^.[23]0/") == [("orders", 2, 4), ("emails", 1, 3)]
    assert top("--all-streams", "--top", ".stream") == [("stderr", 1, 1)]
    assert top("-s", "logs", "--top", "stream") == [("stderr", 1, 1)]


def test_a_limit_counts_the_merged_lines(call, streams):
    found = call("replay", "--all-streams", "--json", "--limit", 3).objects
    assert [(each["stream"], each["content"]) for each in found] == [
        ("orders", "o10"),
        ("emails", "e25"),
        ("emails", "e30"),
    ]


def test_a_stream_that_fails_is_named_and_does_not_stop_the_rest(call, k2, streams):
    for number in range(100):
        k2.streams["emails"].subscribe(f"s{number}")
    result = call("replay", "-s", "emails", "-s", "orders", "-o", "content")
    assert (result.status, result.out.split()) == (1, ["o10", "o30", "o20", "o40"])
    assert "emails: The read failed" in result.err
    assert "100" in result.err


@pytest.mark.parametrize("question", [["--count"], ["--top", "n"], []])
def test_there_is_no_answer_when_every_stream_fails(call, k2, streams, question):
    for name in ("emails", "orders"):
        for number in range(100):
            k2.streams[name].subscribe(f"s{number}")
    result = call("replay", "-s", "emails", "-s", "orders", *question)
    assert (result.status, result.out) == (1, "")
    assert all(words in result.err for words in ("emails: ", "orders: ", "None of them could be read"))


def test_a_live_merge_prints_a_record_although_the_other_stream_stays_quiet(spawn, k2, streams):
    command = spawn("tail", "-s", "orders", "-s", "emails", "--since", "5m", "-o", "content", "--limit", 8)
    command.wait_until(lambda: len(command.lines) == 7)
    k2.streams["emails"].append([(k2.now_ms(), b"new", {})])
    assert command.finish().lines == ["o10", "e25", "o30", "o20", "e30", "o40", "e50", "new"]


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--limit", 1, "--fail-if-empty"], 1)])
def test_a_timeout_ends_a_tail(call, orders, options, status):
    result = call("tail", "-s", "orders", "--timeout", "1s", *options)
    assert (result.status, result.out) == (status, "")


def test_a_replay_that_a_timeout_cuts_short_fails(call, k2, streams):
    k2.script("consume", *["html"] * 1000)
    result = call("replay", "-s", "orders", "--timeout", "1s", "--count")
    assert result.status == 1
    assert "--timeout" in result.err


@pytest.mark.parametrize(("text", "status"), [("Lisbon", 0), ("Madrid", 1)])
def test_fail_if_empty(replay, text, status):
    assert replay(payments(3), "-f", text, "--fail-if-empty").status == status


def test_decoded_lines_hold_values_as_they_were_written(replay):
    lines = replay(MIXED, "-o", "decoded").out.splitlines()
    content = r'{"n":19.90,"id":9007199254740993,"s":"=\u202e"}'
    assert lines[0] == f'{{"time":"{TIME}","stream":"stdin","headers":{{"a":"b"}},"content":{content}}}'
    assert [(each["content"], each.get("encoding")) for each in map(json.loads, lines[1:])] == [
        ([{"o": "ok"}, {"o": "exception"}, {"o": "ok"}], None),
        ("level=warn\n\x1b[2J", None),
        ("AP8=", "base64"),
        ("", None),
    ]


def test_content_lines_are_one_a_record(replay):
    assert replay(MIXED, "-o", "content").out.splitlines() == [
        r'{"n":19.90,"id":9007199254740993,"s":"=\u202e"}',
        '[{"o":"ok"},{"o":"exception"},{"o":"ok"}]',
        r"level=warn\n\x1b[2J",
        "base64:AP8=",
        "",
    ]


def test_columns_shape_csv_and_text(replay):
    table = replay(MIXED, "-o", "csv", "--columns", "a,n", "--columns", '."x,y",s', "--limit", 1).out
    rows = list(csv.reader(io.StringIO(table.removeprefix("\ufeff"))))
    assert rows == [["time", "a", "n", '"x,y"', "s"], [TIME, "b", "19.90", "", r"'=\u202e"]]
    assert replay(MIXED[:2], "--columns", "n,o").out == f"{TIME}  19.90  -\n{TIME}  -  ok, exception, ok\n"


def test_a_field_is_decoded_for_the_filter_and_the_output(replay):
    content = json.dumps({"to": [{"b": b64encode(b'{"n":%d}' % n).decode()} for n in (1, 2)]}).encode()
    options = "--decode-field", ".to[].b", "-f", ".to[].b.n=2", "-o", "content"
    assert replay([Record(1, content)], *options).objects == [{"to": [{"b": {"n": 1}}, {"b": {"n": 2}}]}]


@pytest.mark.parametrize(
    "options",
    [
        ["--json", "-o", "csv"],
        ["--json", "--columns", "a"],
        ["--count", "-o", "csv"],
        ["-s", "orders"],
        ["--decode-field", "h:a"],
    ],
)
def test_options_that_contradict_each_other_are_refused(replay, options):
    result = replay(payments(1), *options)
    assert (result.status, result.out) == (2, "")


def test_a_count_as_json(replay):
    assert replay(payments(8), "-f", "Lisbon", "--count", "--json").objects == [
        {"count": 2, "records": 8, "unsearched": 0}
    ]


def test_every_top_is_answered(replay):
    found = replay(
        payments(100), "-f", "failed", "--top", "version", "--top", "customer.city", "--json"
    ).objects
    assert [(each["field"], each["value"], each["matches"], each["total"]) for each in found] == [
        ("version", "4.12", 6, 8),
        ("version", "4.11", 2, 92),
        ("customer.city", "Porto", 6, 75),
        ("customer.city", "Lisbon", 2, 25),
    ]


def test_top_counts_each_event_and_says_so(replay):
    result = replay([MIXED[1], Record(1, gzip.compress(MIXED[1].content))], "--top", "o")
    rows = [line.split() for line in result.out.splitlines()]
    assert [row[:2] for row in rows[1:]] == [["ok", "4"], ["exception", "2"]]
    assert "ELEMENTS" in rows[0]
    assert "counts of elements" in result.err


def test_top_does_not_say_that_a_record_it_cannot_decode_lacks_the_field(replay, tmp_path):
    (tmp_path / "s.avsc").write_text(
        '{"type":"record","name":"R","fields":[{"name":"city","type":"string"}]}'
    )
    result = replay(
        [Record(1, b"\x0aPorto"), Record(2, b"\x7fx")],
        "--decode",
        "avro",
        "--schema",
        "s.avsc",
        "--top",
        "city",
    )
    assert result.out.splitlines()[1].split() == ["Porto", "1", "100.0%"]
    assert "1 record could not be fully searched" in result.err
    assert "had no" not in result.err


def test_describe_gives_the_fields_of_the_matches(replay):
    records = [*payments(6), Record(START_MS + 6000, b'{"id":"x","new":[1.50]}'), Record(1, b"other")]
    found = {each.pop("field"): each for each in replay(records, "-f=-other", "--describe", "--json").objects}
    assert list(found) == ["h:version", "h:event-type", ".id", ".customer.city", ".new[]"]
    assert found[".id"]["types"] == ["number", "string"]
    last = START_MS + 6000
    assert found[".new[]"] == {
        "types": ["number"],
        "share": 1 / 7,
        "first_ms": last,
        "last_ms": last,
        "examples": ["1.50"],
    }


def test_files_are_merged_by_time_and_a_line_with_no_time_stays_under_its_own(call, tmp_path):
    (tmp_path / "app.log").write_text("2026-09-23T12:00:00.500Z boom\n  at b\n2026-09-23T12:00:02Z up\n")
    (tmp_path / "pay.ndjson.gz").write_bytes(gzip.compress(encode_lines(payments(2))))
    both = "replay", "--file", "app.log", "--file", "pay.ndjson.gz"
    saved = call(*both, "--json")
    assert [(each["stream"], each["timestamp_ms"]) for each in saved.objects] == [
        ("pay", START_MS),
        ("app", START_MS + 500),
        ("pay", START_MS + 1000),
        ("app", START_MS + 2000),
    ]
    assert saved.objects[1]["content"].endswith("boom\n  at b")
    assert call("replay", "--file", "-", "--json", stdin=saved.out).out == saved.out
    assert call("replay", "--file", "-", "-f", "stream:app", "--count", stdin=saved.out).out == "2\n"


@pytest.mark.parametrize(
    "window", [["--since", "12:01", "--until", "12:03"], ["-f", "since:12:01 until:12:03"]]
)
def test_a_time_of_day_is_the_last_that_the_file_holds(replay, window):
    assert replay(payments(300), *window, "--count").out == "120\n"


@pytest.mark.parametrize("question", [[], ["--count"], ["--top", "a"], ["--describe"]])
def test_every_answer_from_a_file_of_matches_says_so_and_uses_its_decoding(call, question):
    stream = {
        "name": "orders",
        "caveats": ["The file holds only the matches of “a=1”."],
        "decoding": {"format": "msgpack"},
    }
    line = {
        "timestamp_ms": 1,
        "content": "gaFhAQ==",
        "encoding": "base64",
        "k2tui": {"version": 1, "streams": [stream]},
    }
    result = call("replay", "--file", "-", "-f", "a=1", "--fail-if-empty", *question, stdin=json.dumps(line))
    notes = result.err.partition("\nOF ")[0]  # a number's distribution follows them
    assert (result.status, notes) == (0, "The file holds only the matches of “a=1”.\n")


def test_a_count_stops_at_the_limit(replay):
    assert replay(payments(9), "--count", "--limit", 4).out == "4\n"


def test_a_window_holds_its_start_and_not_its_end(replay):
    found = replay(
        payments(4), "--since", "2026-09-23T12:00:01Z", "--until", "2026-09-23T12:00:03Z", "-o", "content"
    )
    assert [each["id"] for each in found.objects] == [1, 2]


def test_a_window_says_that_it_leaves_out_lines_with_no_time(call):
    result = call("replay", "--file", "-", "--until", "2027-01-01", "--count", stdin=f"b\nc\n{TIME} a\n")
    assert result.out == "1\n"
    assert "leaves out 2 records with no time" in result.err
