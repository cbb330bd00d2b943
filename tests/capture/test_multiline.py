"""Records that take several lines of a text log, wherever the file is cut into chunks."""

import gzip
import subprocess
from random import Random

import pytest

from k2tui.capture import RecordFile, record_file
from k2tui.errors import FileError
from tests.support.captures import records_in

TRACE = (
    b"2026-09-23 12:00:00 ERROR job failed\n"
    b"java.lang.IllegalStateException: at 10:15\n"
    b"\tat Job.run(Job.java:10)\n"
    b"Caused by: connect 10.0.0.1:5432"
)
CRI = b"2026-09-23T12:00:00.000000001Z "
# The lines in the file, and the records that they are.
GROUPS = [
    (TRACE, [TRACE]),
    (TRACE.replace(b"\n", b"\r\n\r\n"), [TRACE]),
    (b'level=error time=2026-09-23T12:00:00Z\n{\n  "a": 1\n}', None),
    (b'2026-09-23 12:00:00 up\n{"a":1}\ntext', [b"2026-09-23 12:00:00 up", b'{"a":1}', b"text"]),
    (b'{"ts":1790164800}\npanic', [b'{"ts":1790164800}', b"panic"]),
    (
        b"2026-09-23 12:00:00 up\nSep 23 12:00:01 a\nb",
        [b"2026-09-23 12:00:00 up", b"Sep 23 12:00:01 a", b"b"],
    ),
    (b"2026-09-23 12:00:00 up\nI0923 12:00:01 glog", [b"2026-09-23 12:00:00 up", b"I0923 12:00:01 glog"]),
    (
        b"2026-09-23 12:00:00 up\n[main] 2026-09-23 12:00:01 a",
        [b"2026-09-23 12:00:00 up", b"[main] 2026-09-23 12:00:01 a"],
    ),
    (b"2026-09-23 12:00:00 a stray\0", None),
    (b"web | 2026-09-23 12:00:00 a\nweb | b\ndb  | c", [b"web | 2026-09-23 12:00:00 a\nweb | b", b"db  | c"]),
    (
        b"\n".join(CRI + line for line in (b"stdout P a ", b"stderr F x", b"stdout P b", b"stdout F c")),
        [CRI + b"stdout P a bc", CRI + b"stderr F x"],
    ),
    (b"\n".join([CRI + b"stdout F d"] * 5), [CRI + b"stdout F d"] * 5),
]


def contents_in(path):
    return [record.content for record in records_in(path)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("chunk_bytes", [1, 37, 200, 1 << 20])
def test_records_are_the_same_wherever_chunks_end(tmp_path, monkeypatch, chunk_bytes, compress):
    monkeypatch.setattr(record_file, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("k2tui.capture.file_bytes._INFLATED_BYTES", chunk_bytes)
    groups = Random(chunk_bytes).choices(GROUPS, k=200)
    (tmp_path / "app.log").write_bytes(compress(b"\n".join(lines for lines, _ in groups)))
    expected = [record for lines, records in groups for record in records or [lines]]
    assert contents_in(tmp_path / "app.log") == expected


@pytest.mark.parametrize("chunk_bytes", [100, 1 << 20])
def test_at_most_a_thousand_lines_are_joined(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(record_file, "_CHUNK_BYTES", chunk_bytes)
    (tmp_path / "app.log").write_bytes(b"2026-09-23 12:00:00 dump\n" + b"row\n" * 1002)
    assert contents_in(tmp_path / "app.log") == [
        b"2026-09-23 12:00:00 dump" + b"\nrow" * 1000,
        b"row",
        b"row",
    ]


def test_a_pipe_that_goes_quiet_does_not_hold_back_its_last_record(spawn):
    command = spawn("replay", "--file", "-", "--json", stdin=subprocess.PIPE)
    command.process.stdin.write(TRACE + b"\n")
    command.process.stdin.flush()
    assert [line["content"] for line in command.wait_until(lambda: command.objects)] == [TRACE.decode()]


def test_a_file_that_is_truncated_under_its_ranges_is_not_misread(tmp_path, monkeypatch):
    monkeypatch.setattr(record_file, "_CHUNK_BYTES", 100)
    (path := tmp_path / "app.log").write_bytes(b'{"n":1}\n' * 100)
    chunks = list(RecordFile(path).chunks())
    path.write_bytes(b'{"n":2}\n')
    with pytest.raises(FileError, match="replaced or truncated"):
        chunks[1].parse()
