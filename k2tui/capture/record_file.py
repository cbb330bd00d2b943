"""Reads a file in chunks: saved records, NDJSON, a JSON array or a text log, any of them compressed."""

import codecs
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedReader, BytesIO
from itertools import chain, compress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.capture.block import ColumnBlock, pick
from k2tui.capture.plain import element_lines, time_of_line
from k2tui.capture.saved import Manifest, SavedLine, decode_line
from k2tui.decoding.compression import DamagedData, codec_of, decompressed
from k2tui.decoding.documents import REFUSALS
from k2tui.errors import FileError
from k2tui.files import LineTooLong, split_lines
from k2tui.model import Window
from k2tui.printable import printable
from k2tui.units import format_size

MAX_LINE_BYTES = 16_000_000  # K2's largest record takes under 7 MB with every byte escaped

_CHUNK_BYTES = 1 << 20
_BULK_BYTES = 1_900_000  # from 2 MB, a command maps fresh pages for each chunk
_TELLING_LINES = 5
_FORMAT_ADVICE = "Each line must be one record, as `k2tui replay --json` prints it."

_ENDINGS = re.compile(r"(?:\.(?:ndjson|jsonl?|log|txt|gz|zst|lz4|sz|br))+\Z", re.IGNORECASE)
_BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)++")
_NOTE_BEFORE_JSON = re.compile(rb'(?:```|//)[^\n]*\n\s*(?:\[\s*)?\{\s*"')
_INDENTED_OBJECT = re.compile(rb'\{\s*\n\s*"')
# Unlike `[2026-10-11 10:00] INFO` or `[1] started`, with which a text log may begin.
_ARRAY = re.compile(rb'\[\s*(?:[{["]|(?:-?[0-9][0-9.eE+-]*+|true|false|null)\s*(?:,|\]\s*\Z)|\]\s*\Z)')


class FileBlock(ColumnBlock):
    """The records of one stream from a chunk of a file."""

    line_numbers: list[int]
    is_named = False  # its lines name their stream

    def part(self, rows: Sequence[int]) -> "FileBlock":
        if len(rows) == len(self):
            return self
        part = FileBlock(pick(self.timestamps, rows), pick(self.contents, rows), pick(self.headers, rows))
        part.line_numbers = pick(self.line_numbers, rows)
        part.set_marks(self.notes_among(rows))
        part.masked = self.masked_among(rows)
        return part


class ParsedChunk(Struct):
    blocks: list[FileBlock] = field(default_factory=list)
    count: int = 0  # with the records outside the window
    span: tuple[int, int] | None = None  # likewise; of those that have a time
    untimed: int = 0  # records that a window left out because they have no time
    manifests: list[Manifest] = field(default_factory=list)  # files may have been joined
    damage: FileError | None = None  # what is wrong with the line at which parsing stopped


class _OtherStream(Exception):
    pass


class Chunk(Struct, frozen=True):
    """Whole lines of a file, not yet parsed, so that a worker process can do that."""

    source: str
    name: str  # of the stream of the lines that name none
    first_line: int
    data: bytes
    is_plain: bool = False
    unit: str = "line"  # or "element", of an array
    one_stream: bool = False  # every line must name `first_stream`, as the file's first does
    first_stream: str | None = None

    def parse(self, window: Window = Window()) -> ParsedChunk:  # noqa: B008
        """Returns the records in `window` that come before the first damaged line."""
        parsed = ParsedChunk()
        whole, streams = self._read(parsed)
        stamps = whole.timestamps
        times = list(filter(None, stamps))
        parsed.count, parsed.span = len(stamps), (min(times), max(times)) if times else None
        rows: Sequence[int] = range(len(stamps))
        if window != Window():
            parsed.untimed = len(stamps) - len(times)
            inside = {time for time in set(times) if time in window}
            rows = list(compress(rows, map(inside.__contains__, stamps)))
        by_stream: dict[str | None, Sequence[int]] = {streams[0]: rows} if rows else {}
        if len(set(streams)) > 1:
            by_stream = groups = defaultdict[str | None, Any](list)
            for row in rows:
                groups[streams[row] or self.name].append(row)
        for stream, its_rows in by_stream.items():
            parsed.blocks.append(block := whole.part(its_rows))
            block.stream, block.is_named = stream or "", stream is not None
        return parsed

    def _read(self, parsed: ParsedChunk) -> tuple[FileBlock, list[str | None]]:
        """Returns the records and the stream that each names. Notes any manifests and damage in `parsed`."""
        data = self.data.replace(b"\r\n", b"\n").removesuffix(b"\r") if b"\r" in self.data else self.data
        texts = BytesIO(data).readlines()  # with their ends; `split` takes three times as long
        numbers = list(range(self.first_line, self.first_line + len(texts)))
        if codecs.BOM_UTF8[0] in data or any(map(bytes.isspace, texts)):
            texts = [text.removeprefix(codecs.BOM_UTF8) for text in texts]  # any line, since files get joined
            filled = list(map(bytes.strip, texts))
            numbers, texts = list(compress(numbers, filled)), list(compress(texts, filled))
        streams: list[str | None] = [None] * len(texts)
        if self.is_plain:
            texts = [text.removesuffix(b"\n") for text in texts]
            block = FileBlock(list(map(time_of_line, texts)), texts, [{} for _ in texts])
        else:
            try:
                block, streams, parsed.manifests = self._read_saved(texts)
            except (*REFUSALS, _OtherStream):
                good, parsed.damage = self._find_damage(texts, numbers)
                block, streams, parsed.manifests = self._read_saved(texts[:good])
        block.line_numbers = numbers[: len(block)]
        return block, streams

    def _read_saved(self, texts: list[bytes]) -> tuple[FileBlock, list[str | None], list[Manifest]]:
        """Works a column at a time, which is twice as quick as a line at a time."""
        lines = list(map(decode_line, texts))
        block = FileBlock(
            [line.timestamp_ms for line in lines],
            [line.content.encode() if line.encoding == "utf8" else line.stored for line in lines],
            [line.headers or {} for line in lines],
        )
        streams = [line.stream if isinstance(line.stream, str) else None for line in lines]
        if self.one_stream and streams.count(self.first_stream) < len(streams):
            raise _OtherStream
        marked = [(row, line.note) for row, line in enumerate(lines) if line.marked or line.note]
        block.set_marks({row: note if isinstance(note, str) else "" for row, note in marked})
        block.masked = frozenset([row for row, line in enumerate(lines) if line.masked is True])
        manifests = [_manifest_of(line, self.name) for line in lines if line.k2tui]
        return block, streams, list(filter(None, manifests))

    def _find_damage(self, texts: list[bytes], numbers: list[int]) -> tuple[int, FileError | None]:
        """Returns how many lines are good, and what is wrong with the next."""
        for place, (number, text) in enumerate(zip(numbers, texts, strict=True)):
            try:
                self._read_saved([text.removesuffix(b"\n")])
            except REFUSALS as error:
                return place, self._damaged(number, text, error)
            except _OtherStream:
                return place, FileError(
                    f"{self.source} holds records of several streams: line {number} is from another.",
                    "Take one out with `k2tui replay --file FILE -f stream:NAME --json`.",
                )
        return len(texts), None

    def _damaged(self, number: int, line: bytes, error: Exception) -> FileError:
        where = f"{self.source}, {self.unit} {number},"
        if line.strip() == b"{" or line.startswith(b"["):
            return FileError(
                f"{where} starts an array or a record of several lines.",
                "Each line must be one record. Convert it with `jq -c '.[]'` (an array) or `jq -c .`.",
            )
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else printable(str(error)[:200])
        return FileError(f"{where} is not a saved record: {cause}.", _FORMAT_ADVICE)


def _manifest_of(line: SavedLine, name: str) -> Manifest | None:
    """The manifest of a file of one stream whose lines do not name it describes the stream called `name`."""
    manifest = line.manifest
    if manifest and len(manifest.streams) == 1 and not isinstance(line.stream, str):
        return replace(manifest, streams=(replace(manifest.streams[0], name=name),))
    return manifest


class RecordFile:
    """A file, or stdin for `-`. Opening it reads as far as its first record, to tell what kind it is.

    With `saved_only` it must hold saved records of one stream. `copy` is read in place of `path`.
    `in_bulk` gives larger chunks, and waits on a pipe to fill each, since each costs a trip to a worker.
    """

    def __init__(
        self, path: Path | str, *, saved_only: bool = False, copy: Path | None = None, in_bulk: bool = False
    ) -> None:
        is_stdin = str(path) == "-"
        self.source = "The input" if is_stdin else printable(str(path))
        self.name = "stdin" if is_stdin else _ENDINGS.sub("", Path(path).name) or Path(path).name
        head, pieces = _peek(_read(copy or path, self.source, in_bulk))
        _refuse_unreadable(head, self.source)
        self._unit = "line"
        if not saved_only and _is_one_document(head):
            self._unit = "element"
            head, pieces = _peek(element_lines(pieces, MAX_LINE_BYTES, self.source))
        first_line = head.partition(b"\n")[0]
        self._pieces = pieces
        self._saved_only = saved_only
        self._first: SavedLine | None = None
        with suppress(*REFUSALS):  # `chunks` reports that
            self._first = decode_line(first_line)
            if (manifest := self._first.manifest) and len(manifest.streams) == 1:
                self.name = manifest.streams[0].name or self.name
        first_lines = head.split(b"\n", _TELLING_LINES)[:_TELLING_LINES]
        self._is_plain = not (saved_only or self._first or any(map(_is_meant_as_saved, first_lines)))

    @property
    def manifest(self) -> Manifest | None:
        with suppress(*REFUSALS):  # `chunks` reports that
            return _manifest_of(self._first, self.name) if self._first else None
        return None

    @property
    def names_streams(self) -> bool:
        return self._first is not None and isinstance(self._first.stream, str)

    def chunks(self) -> Iterator[Chunk]:
        """Yields the file's lines, about a megabyte at a time. It can be read once."""
        stream = str(self._first.stream) if self._first and self.names_streams else None
        try:
            for number, data in split_lines(self._pieces, MAX_LINE_BYTES):
                yield Chunk(
                    self.source, self.name, number, data, self._is_plain, self._unit, self._saved_only, stream
                )
        except LineTooLong as error:
            raise FileError(
                f"{self.source}, line {error.number}, is longer than {format_size(MAX_LINE_BYTES)}.",
                "Each line must be one record.",
            ) from None


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Returns the input's start, from its first line that is not blank, and then the whole input again."""
    seen, head = [], bytearray()
    try:
        for piece in pieces:
            seen.append(piece)
            head += piece
            if blank := _BLANK.match(head):
                del head[: blank.end()]
            line_end = head.find(b"\n")
            may_go_on = head.startswith((b"[", b"{\n", b"{\r")) and not head[line_end:].strip()
            if (line_end >= 0 and not may_go_on) or len(head) > MAX_LINE_BYTES:
                break
    except FileError as error:
        if not head:
            raise
        pieces = _raising(error)  # once the records before it have been read
    return bytes(head), chain(seen, pieces)


def _raising(error: FileError) -> Iterator[bytes]:
    yield from ()
    raise error


def _refuse_unreadable(head: bytes, source: str) -> None:
    first = head.partition(b"\n")[0]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or re.match(rb"\0?(?:[^\0]\0){2}", head):
        raise FileError(f"{source} is UTF-16 text.", "Save it as UTF-8.")
    if b"\0" in head[:1000]:
        raise FileError(f"{source} is not text.", "Give saved records, NDJSON, a JSON array or a text log.")
    if b"\r" in first.rstrip() and (first == head or b"}\r{" in first):
        raise FileError(f"{source} ends its lines with CR alone.", "Save it with LF or CRLF.")
    if _NOTE_BEFORE_JSON.match(head):
        raise FileError(f"{source} has a comment or a code fence before its JSON.", "Delete that line.")
    if first.startswith(b'"time",'):
        raise FileError(f"{source} is CSV, which does not hold whole records.", "Export as NDJSON.")


def _is_one_document(head: bytes) -> bool:
    """Tells an array or indented JSON from lines, which may each be an array."""
    if not _ARRAY.match(head):
        return bool(_INDENTED_OBJECT.match(head))
    first, _, more = head.partition(b"\n")
    if not more.strip():
        return True
    # An array that goes on has a first line that ends after a bracket, a comma or an element.
    start = first.rstrip(b", \t\r")
    return not _is_json(first) and any(_is_json(start + end) for end in (b"]", b"}]", b"]]"))


def _is_json(data: bytes) -> bool:
    with suppress(*REFUSALS):
        return bool(msgspec.json.decode(data, type=msgspec.Raw))
    return False


def _is_meant_as_saved(line: bytes) -> bool:
    """A damaged or stray first line must not turn a file of saved records into a plain log."""
    if _is_json(line):
        return all(key in line for key in (b'"timestamp_ms"', b'"content"', b'"encoding"'))
    return line.startswith(b'{"timestamp_ms"') and b'"headers"' in line


def open_input(path: Path | str) -> BufferedReader:
    """Opens a file, or stdin for `-`. That is opened anew: Python aborts at exit if a thread waits on it."""
    is_stdin = str(path) == "-"
    return (
        open(sys.stdin.fileno() if sys.stdin else 0, "rb", closefd=False)
        if is_stdin
        else Path(path).open("rb")
    )


def _read(path: Path | str, source: str, in_bulk: bool) -> Iterator[bytes]:
    """Yields the file's bytes, decompressed, as they come."""
    try:
        with open_input(path) as file:
            read = partial(file.read, _BULK_BYTES) if in_bulk else partial(file.read1, _CHUNK_BYTES)
            start = file.read(4) + read()
            pieces = chain([start], iter(read, b""))
            codec = codec_of(start)
            yield from _inflated(pieces, codec, source) if codec else pieces
    except OSError as error:
        raise FileError(f"{source} cannot be read: {error.strerror}.", "Check the path.") from None


def _inflated(pieces: Iterable[bytes], codec: str, source: str) -> Iterator[bytes]:
    """Gathers the decompressor's small pieces into chunks."""
    output = bytearray()
    try:
        for piece in decompressed(pieces, codec):
            output += piece
            while len(output) >= _CHUNK_BYTES:
                yield bytes(output[:_CHUNK_BYTES])
                del output[:_CHUNK_BYTES]
    except DamagedData as damage:
        yield bytes(output)
        raise FileError(
            f"{source} is damaged, or not readable as {codec}: {damage}.", "Copy or decompress it again."
        ) from None
    yield bytes(output)
