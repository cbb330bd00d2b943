"""Saved records: the lines that `--json` prints and that exports hold, which are k2kit's too.

{"timestamp_ms":1790164800000,"headers":{},"content":"...","encoding":"utf8"}

Content that is not UTF-8 is base64, and `encoding` says so. A file may be gzip or zstd.
"""

import binascii
import codecs
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from k2tui.errors import FileError
from k2tui.files import LineTooLong, split_lines
from k2tui.model import Record
from k2tui.printable import printable, printable_json
from k2tui.units import format_size

MAX_LINE_BYTES = 16_000_000  # K2's largest record takes under 7 MB with every byte escaped

_CHUNK_BYTES = 1 << 20
_SIP_BYTES = 256  # zstd can expand 32,000 times, and its decompressor takes no limit on output
_FORMAT_ADVICE = "Each line must be one record, as `k2tui replay --json` prints it."


class _Line(Struct, gc=False):
    timestamp_ms: int
    headers: dict[str, str]
    content: str
    encoding: str = "utf8"


class _LineRead(Struct, gc=False):
    """What is asked of a line that a person or another tool may have written."""

    timestamp_ms: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    content: str
    headers: dict[str, str] | None = None
    encoding: Literal["utf8", "base64"] = "utf8"


_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(_LineRead, strict=False).decode  # other tools write a time as 5.0 or "5"


def encode_lines(records: Iterable[Record]) -> bytes:
    """One line for each record, with nothing in it that a terminal would obey."""
    lines = []
    for record in records:
        try:
            lines.append(_Line(record.timestamp_ms, record.headers, record.content.decode()))
        except UnicodeDecodeError:
            content = binascii.b2a_base64(record.content, newline=False).decode()
            lines.append(_Line(record.timestamp_ms, record.headers, content, "base64"))
    return printable_json(_encode(lines))


def _parse(data: bytes) -> Record:
    line = _decode(data)
    if line.encoding == "utf8":
        return Record(line.timestamp_ms, line.content.encode(), line.headers or {})
    try:
        return Record(
            line.timestamp_ms, binascii.a2b_base64(line.content, strict_mode=True), line.headers or {}
        )
    except ValueError:
        raise ValueError("its `content` is not base64") from None


class Chunk(Struct, frozen=True):
    """Whole lines of a saved file, not yet parsed, so that a worker process can do that."""

    source: str
    first_line: int
    data: bytes

    def numbered(self) -> Iterator[tuple[int, Record]]:
        """Each record with the number of its line."""
        for number, line in enumerate(self.data.split(b"\n"), self.first_line):
            line = line.removeprefix(codecs.BOM_UTF8)  # on any line, since files get joined
            if not line or line.isspace():
                continue
            try:
                yield number, _parse(line)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise self._damaged(number, line, error) from None

    def parse(self) -> tuple[list[Record], FileError | None]:
        """The records before the first damaged line, and what is wrong with that line."""
        records = []
        try:
            for _, record in self.numbered():
                records.append(record)
        except FileError as damage:
            return records, damage
        return records, None

    def _damaged(self, number: int, line: bytes, error: Exception) -> FileError:
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"\0{")):
            return FileError(f"{self.source} is UTF-16 text.", "Save it as UTF-8.")
        if line.strip() == b"{" or line.startswith(b"["):
            return FileError(
                f"{self.source}, line {number}, starts an array or a record of several lines.",
                "Each line must be one record. Convert it with `jq -c '.[]'` (an array) or `jq -c .`.",
            )
        if b"}\r{" in line:
            return FileError(f"{self.source} ends its lines with CR alone.", "Save it with LF or CRLF.")
        if line.startswith(b'"time",'):
            return FileError(f"{self.source} is CSV, which does not hold whole records.", "Export as NDJSON.")
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else printable(str(error)[:200])
        return FileError(f"{self.source}, line {number}, is not a saved record: {cause}.", _FORMAT_ADVICE)


def read_saved(path: Path | str) -> Iterator[list[Record]]:
    """The records in a file, or on stdin for `-`, a few thousand at a time."""
    for records, damage in map(Chunk.parse, read_chunks(path)):
        if records:
            yield records
        if damage:
            raise damage


def read_chunks(path: Path | str) -> Iterator[Chunk]:
    source = "The input" if str(path) == "-" else printable(str(path))
    try:
        for first_line, data in split_lines(_read(path, source), MAX_LINE_BYTES):
            yield Chunk(source, first_line, data)
    except LineTooLong as error:
        raise FileError(
            f"{source}, line {error.number}, is longer than {format_size(MAX_LINE_BYTES)}.", _FORMAT_ADVICE
        ) from None


def _read(path: Path | str, source: str) -> Iterator[bytes]:
    """The file's bytes, decompressed, as they come: a pipe is not waited on for a full chunk."""
    try:
        # Not sys.stdin: Python aborts at exit if a daemon thread is waiting on that.
        with open(0, "rb", closefd=False) if str(path) == "-" else Path(path).open("rb") as file:
            magic = file.read(4)
            pieces = chain([magic], iter(partial(file.read1, _CHUNK_BYTES), b""))
            if magic.startswith(b"\x1f\x8b"):
                yield from _inflate(pieces, partial(zlib.decompressobj, wbits=31), zlib.error, source)
            elif magic == b"\x28\xb5\x2f\xfd":
                import zstandard

                start = zstandard.ZstdDecompressor().decompressobj
                yield from _inflate(pieces, start, zstandard.ZstdError, source)
            else:
                yield from pieces
    except OSError as error:
        raise FileError(f"{source} cannot be read: {error.strerror}.", "Check the path.") from None


def _inflate(
    pieces: Iterable[bytes], start_frame: Callable[[], Any], failure: type[Exception], source: str
) -> Iterator[bytes]:
    """Frame after frame. zstandard's own reader takes a file that was cut short for a whole one."""
    advice = "Copy or export it again."
    frame, output = None, bytearray()
    for piece in pieces:
        for offset in range(0, len(piece), _SIP_BYTES):
            sip = piece[offset : offset + _SIP_BYTES]
            while sip:
                frame = frame or start_frame()
                try:
                    output += frame.decompress(sip)
                except failure as error:
                    yield bytes(output)
                    raise FileError(f"{source} is damaged: {error}.", advice) from None
                sip, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
            while len(output) >= _CHUNK_BYTES:
                yield bytes(output[:_CHUNK_BYTES])
                del output[:_CHUNK_BYTES]
    yield bytes(output)
    if frame:
        raise FileError(f"{source} is cut short: its compressed data does not end.", advice)
