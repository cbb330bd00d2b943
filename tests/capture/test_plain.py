"""Files that are not saved records: NDJSON, JSON arrays and text logs."""

import bz2
import codecs
import gzip
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture import RecordFile, encode_lines
from k2tui.capture.plain import element_lines
from k2tui.capture.time_fields import TimeRules
from k2tui.errors import FileError
from k2tui.model import Record
from tests.support.captures import START_MS, payments, records_in

LINES = [
    b'{"time":"2026-09-23T12:00:00.5Z","amt":19.90,"city":"Malm\xc3\xb6"}',
    b'{"id":9007199254740993,"t":[]}',
]
RECORDS = [Record(START_MS + 500, LINES[0]), Record(0, LINES[1])]
INDENTED = (
    b'{\n  "time": "2026-09-23T12:00:00.5Z",\n  "amt": 19.90,\n  "city": "Malm\xc3\xb6"\n}',
    b'{\n  "id": 9007199254740993,\n  "t": [\n  ]\n}',
)
AS_PEOPLE_SAVE = {
    "clean": lambda data: data,
    "CRLF and BOM": lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\n"),
    "no last line end": bytes.rstrip,
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "two bzip2 streams": lambda data: bz2.compress(data[:9]) + bz2.compress(data[9:]),
    "leading NULs": lambda data: bytes(2_000_000) + data,
}


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "in").write_bytes(data)
        return records_in(tmp_path / "in")

    return read


@pytest.mark.parametrize("save", AS_PEOPLE_SAVE.values(), ids=AS_PEOPLE_SAVE)
@pytest.mark.parametrize(
    "data",
    [
        b"%s\n%s\n" % (*LINES,),
        b"[%s,%s]\n" % (*LINES,),
        b"[%s,\n %s]\n" % (*LINES,),
        b"[\n%s,\n%s\n]\n" % INDENTED,
        b"[%s, %s]\n" % INDENTED,
        b"%s\n%s\n" % INDENTED,
    ],
)
def test_each_line_or_element_is_a_record_as_it_was_written(read, data, save):
    assert read(save(data)) == RECORDS


@pytest.mark.parametrize("save", AS_PEOPLE_SAVE.values(), ids=AS_PEOPLE_SAVE)
@pytest.mark.parametrize(
    "first", [b"[1] started", b"[INFO] up", b'["a"] b', b"[1,2]", b"{oops", b"caf\xe9 \t"]
)
def test_a_log_whose_first_line_looks_like_json_is_still_lines(read, first, save):
    assert read(save(first + b"\n  at b\n")) == [Record(0, first), Record(0, b"  at b")]


@pytest.mark.parametrize(
    ("line", "after_ms"),
    [
        ('{"ts":1790164800.25}', 250),
        ('{"timestamp":1790164800250}', 250),
        ('{"EdgeStartTimestamp":1790164800250999999}', 250),
        ('{"@timestamp":"2026-09-23T17:30:00.250+05:30"}', 250),
        ('{"time":0.35,"created_at":"2026-09-23 12:00:01"}', 1000),
        ('{"n":NaN,"time":"1790164801"}', 1000),
        ("[2026-09-23 12:00:00,123] INFO up", 123),
        ("WARN 2026/09/23 12:00:01 slow", 1000),
        ('level=warn time="2026-09-23T14:00:01+02:00"', 1000),
        ('::1 - - [23/Sep/2026:05:00:01 -0700] "GET /"', 1000),
        ("2026-09-23 14:00:01+02 LOG: checkpoint", 1000),
        ("2026-09-23 09:00:01.5 -03 [12] LOG: checkpoint", 1500),
        ("2026-09-23 14:00:01 CEST [12] LOG: checkpoint", 1000),
        ("2026-09-23 12:00:01 ESTABLISHED", 1000),
        ("2026-09-23 12:00:01 -1234 ms", 1000),
        ('{"time":"2026-09-23 05:00:01 PDT"}', 1000),
        ('{"time":"2026-09-23 05:00:01 -0700 PDT"}', 1000),
        ("<34>1 2026-09-23T12:00:01Z host app - - up", 1000),
        ("web-1  | 2026-09-23T12:00:01Z up", 1000),
        ("[pod/web-5d/app] 2026-09-23T12:00:01Z up", 1000),
        ("\x1b[2m2026-09-23T12:00:01Z\x1b[0m \x1b[32mINFO\x1b[0m up", 1000),
        ('{"time":"2026-09-23T12:00:01Z","msg":"cut sho', 1000),
        ('{"ts":1790164801,"msg":"a stray comma",}', 1000),
        ("2026-09-23 01:00:01 PM +01:00 up", 1000),
        ("2026-09-23 12:00:01 pm up", 1000),
        ("2026-09-23 12:00:01 AM -1200 [main] up", 1000),
        ("2026-09-23 5:00:01 a.m. PDT up", 1000),
        ("2026-09-23 12:00:01 AMQP is up", 1000),
        ("2026-09-23 12:00:01 GET /", 1000),
        ("2026-09-23 14:00:01 GMT+2 up", 1000),
        ("2026-09-23 17:30:01 UTC+05:30 up", 1000),
        ("2026-09-23 14:00:01 GMT +0200 up", 1000),
        ("2026-09-23 14:00:01:250 SAST up", 1250),
        ("2026-09-23 14:00:01 Europe/Berlin up", 1000),
        ("2026-09-23T14:00:01[Europe/Berlin] up", 1000),
        ("2026-09-23 09:00:01 -03 started", 1000),
        ("2026-09-23 22:00:01 +10 INFO up", 1000),
        ("2026-09-23 12:00:01 -12.5 degrees", 1000),
        ('{"time":"2026-09-23T14:00:01+02:00[Europe/Berlin]"}', 1000),
        ('{"time":"2026-09-23 02:00:01 PM CEST"}', 1000),
        ('{"When":"2026-09-23T12:00:01Z"}', 1000),
        ('{"CreatedAt":1790164801}', 1000),
        ('{"metadata":{"eventTimestamp":"2026-09-23T12:00:01Z"}}', 1000),
        ('{"__REALTIME_TIMESTAMP":"1790164801000999"}', 1000),
        ('{"time_local":"23/Sep/2026:05:00:01 -0700"}', 1000),
        ('{"timeUnixNano":"0","observedTimeUnixNano":"1790164801000000000"}', 1000),
        ('{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"timeUnixNano":"1790164801000000000"}]}]}]}', 1000),
        ('{"resourceSpans":[{"scopeSpans":[{"spans":[{"startTimeUnixNano":1790164801000000000}]}]}]}', 1000),
    ],
)
def test_a_time_comes_from_a_usual_field(line, after_ms):
    assert TimeRules().times_of([line.encode()] * 2) == [START_MS + after_ms] * 2


@pytest.mark.parametrize(
    "line",
    [
        '{"time":12,"ts":true,"date":"soon"}',
        '{"time":1e400}',
        '{"expires":"2026-09-23T12:00:00Z"}',
        '{"time":"2026-13-45T12:00:00Z"}',
        "Sep 23 12:00:00 host sshd: no year",
        "2026-09-23 12:00:00 CST, which is Chicago's or Shanghai's",
        "2026-09-23 12:00:00 ALMT, whose offset changed in 2024",
        '{"msg":"cut","time":"2026-09-23T12:00',
        "retry at 2026-09-23T12:00:00Z",
        "2026-09-23 12:00:00 -12 items",
        "2026-09-23 12:00:00 +1000 USD",
        "2026-09-23 12:00:00 Pacific Standard Time up",
        "2026-09-23 12:00:00 Europe/Atlantis up",
        '{"time":"2026-09-23 12:00:00 Romance Standard Time"}',
        '{"date":"2026-09-23"}',
        '{"resourceLogs":[],"metadata":7}',
    ],
)
def test_no_time_is_invented(line):
    assert TimeRules().times_of([line.encode()] * 2) == [0, 0]


_MOMENTS = [
    "2026-09-23T12:00:00.250999999Z",
    "2026-09-23 14:00:00+02:00",
    "2026-09-23T12:00:00",
    "2026-13-01T00:00:00Z",
]
_TIME_VALUES = st.sampled_from([*_MOMENTS, START_MS, START_MS // 1000, 1790164800.5, 7, "soon", None, []])


@given(st.lists(st.dictionaries(st.sampled_from(["timestamp", "ts", "When", "n"]), _TIME_VALUES), max_size=4))
def test_lines_that_are_read_together_have_the_times_that_they_have_alone(objects):
    lines = [json.dumps(fields).encode() for fields in objects]
    assert TimeRules().times_of(lines) == list(map(TimeRules().time_of, lines))


def test_saved_records_that_jq_has_indented_or_gathered_are_still_saved_records(read):
    lines = [json.loads(line) for line in encode_lines(payments(3)).splitlines()]
    assert read(json.dumps(lines).encode()) == payments(3)
    assert read("\n".join(json.dumps(each, indent=2) for each in lines).encode()) == payments(3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Following orders.\n" + encode_lines(payments(2)), "line 1, is not a saved record"),
        (encode_lines(payments(2))[20:], "line 1, is not a saved record"),
        (b'```json\n[\n{"a":1}]\n```', "code fence"),
        (b'[{"a":1},\n{"a":2', "element 2, is not valid JSON"),
        (b'[{"a":1},\n{"a":2}', "element 3, is missing"),
        (b"one\rtwo\r", "CR alone"),
        ("one\ntwo".encode("utf-16-le"), "UTF-16"),
        (b"PAR1\x15\x04\x00\x00", "is not text"),
        (b"PK\x03\x04\x14\x00", "is a zip archive"),
        (bytes(100), "only NUL bytes"),
        (lzma.compress(b"one\n")[:-4], "xz: it is cut short"),
        (bz2.compress(b"one\n") + b"two", "not readable as bzip2"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(read, data, cause):
    with pytest.raises(FileError, match=cause):
        read(data)


def test_what_is_to_be_sent_must_be_saved_records_of_one_stream(tmp_path):
    path = tmp_path / "in"
    for data, cause in [
        (LINES[0], "is not a saved record"),
        (encode_lines(payments(1), "a") + encode_lines(payments(1), "b"), "several streams: line 2"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FileError, match=cause):
            records_in(path, saved_only=True)


@pytest.mark.parametrize(
    ("name", "stream"), [("a.b.ndjson.zst", "a.b"), ("app.log", "app"), (".json", ".json")]
)
def test_a_files_stream_is_named_after_it(tmp_path, name, stream):
    (tmp_path / name).write_text("x\n")
    file = RecordFile(tmp_path / name)
    assert (file.name, len(list(file.chunks()))) == (stream, 1)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner), max_leaves=5
)


@given(st.lists(values, max_size=5), st.sampled_from([None, 1]), st.integers(1, 9))
def test_an_array_gives_its_elements_however_it_is_cut(elements, indent, size):
    data = json.dumps(elements, indent=indent, ensure_ascii=False).encode()
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    assert [
        json.loads(line) for line in b"".join(element_lines(pieces, 10_000, "input")).split(b"\n")[:-1]
    ] == elements
