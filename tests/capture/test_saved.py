import codecs
import gzip
import json
import re

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture import RecordFile, encode_lines
from k2tui.capture.cutting import MAX_LINE_BYTES
from k2tui.errors import FileError
from k2tui.model import Record
from tests.support.captures import any_records, each_record, payments

RECORDS = [
    Record(1, '{"amt":19.90,"city":"Malmö"}'.encode(), {"Event-Type": "paid", "": " "}),
    Record(2, b"ok\xff\xfe\x00\x80"),
    Record(3, "a\r\nb\u2028c\x85".encode()),
    Record(4, b""),
]
CLEAN = encode_lines(RECORDS)
COMPRESSORS = [gzip.compress, zstandard.compress]


@pytest.fixture
def read(tmp_path):
    """The records in a file of these bytes, and the message that ended them, if any."""

    def read(data):
        (tmp_path / "saved").write_bytes(data)
        records = []
        try:
            records.extend(each_record(RecordFile(tmp_path / "saved", saved_only=True)))
        except FileError as error:
            return records, str(error)
        return records, None

    return read


@given(any_records)
def test_any_records_come_back_the_same_from_lines_that_a_terminal_ignores(read, records):
    data = encode_lines(records)
    assert read(data) == (records, None)
    assert len([json.loads(line) for line in data.decode().splitlines()]) == len(records)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", data.decode())


def test_the_lines_are_k2kits(read):
    theirs = (
        b'{"timestamp_ms": 1790164800000, "headers": {"a": "b"}, "content": "\\u00e9", "encoding": "utf8"}\n'
        b'{"timestamp_ms": 1790164800001, "headers": {}, "content": "/wA=", "encoding": "base64"}\n'
    )
    records = [Record(1790164800000, "é".encode(), {"a": "b"}), Record(1790164800001, b"\xff\x00")]
    assert read(theirs) == (records, None)
    assert [*map(json.loads, encode_lines(records).splitlines())] == [*map(json.loads, theirs.splitlines())]


def test_headers_and_encoding_may_be_left_out_and_new_keys_are_ignored(read):
    data = b'{"content":"a","timestamp_ms":1,"offset":9}\n{"timestamp_ms":2,"content":"b","headers":null}'
    assert read(data) == ([Record(1, b"a"), Record(2, b"b")], None)


@pytest.mark.parametrize("time", [b"1790164800123.0", b"1.790164800123e12", b'"1790164800123"'])
def test_a_time_that_another_tool_has_respelled_is_the_same_time(read, time):
    assert read(b'{"timestamp_ms":%s,"content":""}' % time) == ([Record(1790164800123, b"")], None)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(codecs.BOM_UTF8 + CLEAN, id="BOM"),
        pytest.param(CLEAN.replace(b"\n", b"\n" + codecs.BOM_UTF8), id="joined files with BOMs"),
        pytest.param(b"\n" + CLEAN.replace(b"\n", b"\n\r\n \t\n"), id="blank lines"),
        pytest.param(CLEAN.rstrip(), id="no last line end"),
        pytest.param(gzip.compress(codecs.BOM_UTF8 + CLEAN.replace(b"\n", b"\r\n")), id="gzip of those"),
        *(pytest.param(each(CLEAN[:50]) + each(CLEAN[50:]), id="two frames") for each in COMPRESSORS),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, data):
    assert read(data) == (RECORDS, None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"timestamp_ms":5,"content":"cut', "truncated"),
        (b'{"timestamp_ms":5}', "missing required field `content`"),
        (b'{"timestamp_ms":5.5,"content":""}', "timestamp_ms"),
        (b'{"timestamp_ms":99999999999999999999,"content":""}', "timestamp_ms"),
        (b'{"timestamp_ms":5,"content":{"a":1}}', "content"),
        (b'{"timestamp_ms":5,"content":"","headers":{"a":1}}', "headers"),
        (b'{"timestamp_ms":5,"content":"a b","encoding":"base64"}', "not base64"),
        (b'{"timestamp_ms":5,"content":"","encoding":"\\u001b[2J"}', "encoding"),
        (b'{"timestamp_ms":5,"content":"caf\xe9"}', "UTF-8"),
        (b'{"timestamp_ms":5,"content":""}{"timestamp_ms":6,"content":""}', "trailing"),
        pytest.param(b'{"x":' + b"[" * 100_000, "not a saved record", id="deep"),
        (b"{", "jq -c"),
        (b'[{"timestamp_ms":5,"content":""}]', "jq -c"),
    ],
)
def test_a_damaged_line_is_named_by_its_number(read, line, cause):
    records, message = read(b"\n" + CLEAN + line + b"\n" + CLEAN)
    assert records == RECORDS
    assert re.search(f"saved, line 6,.*{cause}", message, re.DOTALL)
    assert "\x1b" not in message


@pytest.mark.parametrize("compress", [bytes, zstandard.compress])
def test_lines_are_counted_across_a_large_file(read, compress):
    many = payments(20_000)
    records, message = read(compress(encode_lines(many) + b"oops\n"))
    assert records == many
    assert "line 20001," in message


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_named(read, encoding):
    assert "is UTF-16" in read(CLEAN.decode().encode(encoding))[1]


def test_lines_that_end_in_cr_alone_are_named(read):
    assert "CR alone" in read(CLEAN.replace(b"\n", b"\r"))[1]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_a_compressed_file_that_is_cut_short_never_passes_for_whole(read, compress):
    whole = compress(CLEAN)
    for size in range(4, len(whole)):
        records, message = read(whole[:size])
        assert records == RECORDS[: len(records)]
        assert "cut short" in message


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_records_before_damaged_compression_are_kept(read, compress):
    records, message = read(compress(CLEAN) + b"not a frame")
    assert records == RECORDS
    assert "is damaged" in message


@pytest.mark.parametrize("compress", [bytes, zstandard.compress])
def test_an_endless_line_is_refused(read, compress):
    records, message = read(compress(CLEAN + b"0" * (MAX_LINE_BYTES + 1)))
    assert records == RECORDS
    assert "line 5, is longer than 16 MB" in message


def test_the_largest_record_fits_a_line(read):
    largest = [Record(1, b"\x00" * 1_000_000)]
    assert read(encode_lines(largest)) == (largest, None)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileError, match="nothing cannot be read: No such file"):
        list(RecordFile(tmp_path / "nothing").chunks())


@given(st.sampled_from([bytes, *COMPRESSORS]), st.integers(0, 300), st.integers(0, 3), st.binary(max_size=4))
def test_damage_anywhere_gives_records_or_a_printable_message(read, compress, at, removed, added):
    data = compress(CLEAN)
    records, message = read(data[:at] + added + data[at + removed :])
    assert message.replace("\n", "").isprintable() if message else len(records) == len(RECORDS)
