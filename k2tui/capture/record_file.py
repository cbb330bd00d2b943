"""Reads a file in chunks: saved records, NDJSON, a JSON array or a text log, any of them compressed."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.capture.block import Block
from k2tui.capture.plain import BadElement, element_lines, plain_record
from k2tui.capture.saved import Manifest, SavedLine, decode_line
from k2tui.decoding.compression import DamagedData, codec_of, decompressed
from k2tui.errors import FileError
from k2tui.files import LineTooLong, split_lines
from k2tui.model import Record, Window
from k2tui.printable import printable
from k2tui.units import format_size

MAX_LINE_BYTES = 16_000_000  # K2's largest record takes under 7 MB with every byte escaped

_CHUNK_BYTES = 1 << 20
_TELLING_LINES = 5
_FORMAT_ADVICE = "Each line must be one record, as `k2tui replay --json` prints it."
_BAD_JSON = (ValueError, msgspec.DecodeError, RecursionError)
_ENDINGS = re.compile(r"(?:\.(?:ndjson|jsonl?|log|txt|gz|zst|lz4|sz|br))+\Z", re.IGNORECASE)
_BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)++")
_NOTE_BEFORE_JSON = re.compile(rb'(?:```|//)[^\n]*\n\s*(?:\[\s*)?\{\s*"')
_INDENTED_OBJECT = re.compile(rb'\{\s*\n\s*"')
# Unlike `[2026-10-11 10:00] INFO` or `[1] started`, with which a text log may begin.
_ARRAY = re.compile(rb'\[\s*(?:[{["]|(?:-?[0-9][0-9.eE+-]*+|true|false|null)\s*(?:,|\]\s*\Z)|\]\s*\Z)')


class FileBlock(Block):
    """The records of one stream from a chunk of a file."""

    def __init__(self, stream: str | None) -> None:
        self.records: list[Record] = []
        self.line_numbers: list[int] = []
        self.is_named = stream is not None  # its lines name their stream
        self.stream = stream or ""
        self.notes: dict[int, str] = {}


class ParsedChunk(Struct):
    blocks: list[FileBlock] = field(default_factory=list)
    count: int = 0  # with the records outside the window
    span: tuple[int, int] | None = None  # likewise; of those that have a time
    untimed: int = 0  # records that a window left out because they have no time
    manifests: list[Manifest] = field(default_factory=list)  # files may have been joined
    damage: FileError | None = None  # what is wrong with the line at which parsing stopped


class Chunk(Struct, frozen=True):
    """Whole lines of a file, not yet parsed, so that a worker process can do that."""

    source: str
    name: str  # of the stream of the lines that name none
    first_line: int
    data: bytes
    is_plain: bool = False
    unit: str = "line"  # or "element", of an array
    one_stream: bool = False  # every line must name `first_stream`, as the file's first does
    first_stream: object = None

    def parse(self, window: Window = Window()) -> ParsedChunk:  # noqa: B008
        """Returns the records in `window` that come before the first damaged line."""
        parsed, stamps = ParsedChunk(), []
        by_stream: dict[str | None, list[tuple[int, Record, SavedLine | None]]] = defaultdict(list)
        try:
            for entry in self._entries(parsed.manifests):
                _, record, line = entry
                stamps.append(record.timestamp_ms)
                by_stream[line.stream if line and isinstance(line.stream, str) else None].append(entry)
        except FileError as damage:
            parsed.damage = damage
        for stream, entries in by_stream.items():
            if window != Window():
                entries = [entry for entry in entries if (time := entry[1].timestamp_ms) and time in window]
            if entries:
                parsed.blocks.append(_block(stream, entries))
        times = list(filter(None, stamps))
        parsed.count, parsed.span = len(stamps), (min(times), max(times)) if times else None
        parsed.untimed = 0 if window == Window() else len(stamps) - len(times)
        return parsed

    def numbered(self) -> Iterator[tuple[int, Record]]:
        """Yields each record with the number of its line."""
        return ((number, record) for number, record, _ in self._entries([]))

    def _entries(self, manifests: list[Manifest]) -> Iterator[tuple[int, Record, SavedLine | None]]:
        for number, text in enumerate(self.data.split(b"\n"), self.first_line):
            text = text.removeprefix(codecs.BOM_UTF8)  # on any line, since files get joined
            if not text or text.isspace():
                continue
            if self.is_plain:
                yield number, plain_record(text), None
                continue
            try:
                line = decode_line(text)
                if line.k2tui and (manifest := _manifest_of(line, self.name)):
                    manifests.append(manifest)
                record = line.record
            except _BAD_JSON as error:
                raise self._damaged(number, text, error) from None
            if self.one_stream and line.stream != self.first_stream:
                raise FileError(
                    f"{self.source} holds records of several streams: line {number} is from another.",
                    "Take one out with `k2tui replay --file FILE -f stream:NAME --json`.",
                )
            yield number, record, line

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


def _block(stream: str | None, entries: list[tuple[int, Record, SavedLine | None]]) -> FileBlock:
    block = FileBlock(stream)
    block.line_numbers, block.records, lines = map(list, zip(*entries, strict=True))
    marked = [(row, line) for row, line in enumerate(lines) if line and (line.marked or line.note)]
    block.set_marks({row: line.note if isinstance(line.note, str) else "" for row, line in marked})
    return block


class RecordFile:
    """A file, or stdin for `-`. Opening it reads as far as its first record, to tell what kind it is.

    With `saved_only` it must hold saved records of one stream. `copy` is read in place of `path`.
    """

    def __init__(self, path: Path | str, *, saved_only: bool = False, copy: Path | None = None) -> None:
        is_stdin = str(path) == "-"
        self.source = "The input" if is_stdin else printable(str(path))
        self.name = "stdin" if is_stdin else _ENDINGS.sub("", Path(path).name) or Path(path).name
        head, pieces = _peek(_read(copy or path, self.source))
        _refuse_unreadable(head, self.source)
        self._unit = "line"
        if not saved_only and _is_one_document(head):
            self._unit = "element"
            head, pieces = _peek(_elements(pieces, self.source))
        first_line = head.partition(b"\n")[0]
        self._pieces = pieces
        self._saved_only = saved_only
        self._first: SavedLine | None = None
        with suppress(*_BAD_JSON):  # `chunks` reports that
            self._first = decode_line(first_line)
            if (manifest := self._first.manifest) and len(manifest.streams) == 1:
                self.name = manifest.streams[0].name or self.name
        first_lines = head.split(b"\n", _TELLING_LINES)[:_TELLING_LINES]
        self._is_plain = not (saved_only or self._first or any(map(_is_meant_as_saved, first_lines)))

    @property
    def manifest(self) -> Manifest | None:
        with suppress(*_BAD_JSON):  # `chunks` reports that
            return _manifest_of(self._first, self.name) if self._first else None
        return None

    @property
    def names_streams(self) -> bool:
        return self._first is not None and isinstance(self._first.stream, str)

    def chunks(self) -> Iterator[Chunk]:
        """Yields the file's lines, about a megabyte at a time. It can be read once."""
        stream = self._first.stream if self._first else None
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


def read_chunks(path: Path | str) -> Iterator[Chunk]:
    """Yields the chunks of a file that must be saved records, as one that is to be sent must."""
    yield from RecordFile(path, saved_only=True).chunks()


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
    with suppress(*_BAD_JSON):
        return bool(msgspec.json.decode(data, type=msgspec.Raw))
    return False


def _is_meant_as_saved(line: bytes) -> bool:
    """A damaged or stray first line must not turn a file of saved records into a plain log."""
    if _is_json(line):
        return all(key in line for key in (b'"timestamp_ms"', b'"content"', b'"encoding"'))
    return line.startswith(b'{"timestamp_ms"') and b'"headers"' in line


def _elements(pieces: Iterable[bytes], source: str) -> Iterator[bytes]:
    try:
        yield from element_lines(pieces, MAX_LINE_BYTES)
    except BadElement as error:
        raise FileError(
            f"{source}, element {error.number}, {error.cause}.", "Mend or copy it again."
        ) from None


def _read(path: Path | str, source: str) -> Iterator[bytes]:
    """Yields the file's bytes, decompressed, as they come: a pipe is not waited on for a full chunk."""
    try:
        # Not sys.stdin: Python aborts at exit if a daemon thread is waiting on that.
        with open(0, "rb", closefd=False) if str(path) == "-" else Path(path).open("rb") as file:
            start = file.read(4) + file.read1(_CHUNK_BYTES)
            pieces = chain([start], iter(partial(file.read1, _CHUNK_BYTES), b""))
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
