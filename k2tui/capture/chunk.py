"""A chunk of a file, and how it becomes blocks of records. Any process can parse any chunk."""

import codecs
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from io import BytesIO
from itertools import compress
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

from msgspec import Struct, field

from k2tui.capture.block import NO_TIME, Block, ColumnBlock, pick
from k2tui.capture.column import Column
from k2tui.capture.file_bytes import FileRange
from k2tui.capture.multiline import join_lines
from k2tui.capture.saved import Manifest, SavedLine, decode_line, lone_manifest
from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.capture.times import in_milliseconds
from k2tui.decoding.documents import REFUSALS
from k2tui.errors import FileError
from k2tui.files import LineChunk
from k2tui.model import Window
from k2tui.printable import printable

_SAMPLED_TIMES = 16
_FORMAT_ADVICE = "Each line must be one record, as `k2tui replay --json` prints it."


class FileBlock(ColumnBlock):
    """The records of one stream from a chunk of a file."""

    line_numbers: Sequence[int]  # in a FileRange, they count from its own first line
    is_named = False  # its lines name their stream
    place: "BlockPlace | None" = None  # if it is the one block of a FileRange

    def part(self, rows: Sequence[int]) -> "FileBlock":
        if len(rows) == len(self):
            return self
        part = FileBlock(pick(self.timestamps, rows), pick(self.contents, rows), pick(self.headers, rows))
        part.line_numbers = [self.line_numbers[row] for row in rows]
        part.set_marks(self.notes_among(rows))
        part.masked = self.masked_among(rows)
        return part

    def time_at(self, row: int) -> int:
        return self.timestamps[row]


class _PlainBlock(FileBlock):
    """The records of a plain log. They have no headers, and their times are found only when asked for."""

    def __init__(self, contents: list[bytes], rules: TimeRules) -> None:
        self.content_column = Column(contents)
        self.header_names = []
        self._rules = rules

    def __len__(self) -> int:
        return len(self.content_column)

    def headers_at(self, row: int) -> dict[str, str]:
        return {}

    def copy_of(self, rows: Sequence[int]) -> Block:
        """Makes no empty headers for each record."""
        if len(rows) == len(self):
            return self
        copy = _PlainBlock(pick(self.contents, rows), self._rules)
        if self._has_timestamps:
            copy.timestamps = pick(self.timestamps, rows)
        if isinstance(rows, range):
            copy.first_bytes = self.first_bytes[rows.start : rows.stop]
        return copy

    def time_at(self, row: int) -> int:
        return self._rules.time_of(self.content_column[row])

    def extreme_times(self) -> list[int]:
        if self._has_timestamps:
            return self.timestamps
        return self._rules.extreme_times_of(self.contents)

    @property
    def _has_timestamps(self) -> bool:
        return "timestamps" in vars(self)

    @cached_property
    def timestamps(self) -> list[int]:
        return self._rules.times_of(self.contents)

    @cached_property
    def headers(self) -> list[dict[str, str]]:
        return [{} for _ in range(len(self))]

    @cached_property
    def header_column(self) -> Column:
        return Column([b"{}"] * len(self))


class ParsedChunk(Struct):
    blocks: list[FileBlock] = field(default_factory=list)
    count: int = 0  # with the records outside the window
    span: tuple[int, int] | None = None  # of those that have a time; found only if there is a window
    untimed: int = 0  # records that a window left out because they have no time
    sampled_times: list[int] = field(default_factory=list)  # of a few records, in the file's order
    manifests: list[Manifest] = field(default_factory=list)  # files may have been joined
    manifest_rows: list[int] = field(default_factory=list)  # how many of the records come before each
    damage: FileError | None = None  # what is wrong with the line at which parsing stopped


class FileKind(Struct, frozen=True, kw_only=True):
    """What is the same for all of a file's chunks."""

    source: str  # how messages name the file
    name: str  # of the stream of the lines that name none
    is_plain: bool = False
    unit: str = "line"  # or "element", of an array
    times: TimeRules = USUAL_TIMES
    one_stream: bool = False  # every line must name `first_stream`, as the file's first does
    first_stream: str | None = None


class _Lines(NamedTuple):
    """The lines that are not blank, without their ends."""

    texts: list[bytes]
    numbers: Sequence[int]
    first_bytes: bytes


class _OtherStream(Exception):
    pass


class Chunk(Struct, frozen=True):
    """Whole records of a file, not yet parsed."""

    kind: FileKind
    lines: LineChunk | FileRange

    def __len__(self) -> int:
        if isinstance(self.lines, FileRange):
            return len(self.lines)
        return len(self.lines.data)

    def parse(self, window: Window = Window()) -> ParsedChunk:  # noqa: B008
        """Returns the records in `window` that come before the first damaged line."""
        if isinstance(self.lines, FileRange):
            lines = _split(self.lines.read(), 1)
        else:
            lines = _split(self.lines.data, self.lines.first_line)
        parsed = ParsedChunk()
        streams: list[str | None] = [None]
        if self.kind.is_plain:
            whole = self._read_plain(lines)
        else:
            whole, streams = self._read_saved(lines, parsed)
        parsed.count = len(whole)
        step = len(whole) // _SAMPLED_TIMES + 1
        parsed.sampled_times = [whole.time_at(row) for row in range(0, len(whole), step)]
        rows: Sequence[int] = range(len(whole))
        if window != Window():
            rows = _rows_within(window, whole, parsed)
        for stream, its_rows in self._rows_by_stream(rows, streams).items():
            block = whole.part(its_rows)
            block.stream = stream or ""
            block.is_named = stream is not None
            parsed.blocks.append(block)
        if isinstance(self.lines, FileRange) and len(parsed.blocks) == 1:
            parsed.blocks[0].place = BlockPlace(self, window, len(parsed.blocks[0]))
        return parsed

    def _rows_by_stream(
        self, rows: Sequence[int], streams: list[str | None]
    ) -> dict[str | None, Sequence[int]]:
        if not rows:
            return {}
        if len(set(streams)) == 1:
            return {streams[0]: rows}
        groups = defaultdict[str | None, list[int]](list)
        for row in rows:
            groups[streams[row] or self.kind.name].append(row)
        return dict(groups)

    def _read_plain(self, lines: _Lines) -> FileBlock:
        texts, numbers = lines.texts, lines.numbers
        if self.kind.unit == "line" and lines.first_bytes.count(b"{") < len(texts):
            texts, starts = join_lines(texts, self.kind.times)
            numbers = [numbers[start] for start in starts]
        block = _PlainBlock(texts, self.kind.times)
        block.line_numbers = numbers
        if len(texts) == len(lines.texts):
            block.first_bytes = lines.first_bytes
        return block

    def _read_saved(self, lines: _Lines, parsed: ParsedChunk) -> tuple[FileBlock, list[str | None]]:
        """Returns the records and the stream that each names. Notes any manifests and damage in `parsed`."""
        try:
            saved = list(map(decode_line, lines.texts))
            numbers = lines.numbers
            block, streams = self._saved_block(saved)
            rows = [row for row, line in enumerate(saved) if line.k2tui]
            parsed.manifests = [saved[row].manifest_for(self.kind.name) for row in rows]
            parsed.manifest_rows = rows
        except (*REFUSALS, _OtherStream):
            saved, numbers = self._read_until_damage(lines, parsed)
            block, streams = self._saved_block(saved)
        block.line_numbers = numbers
        return block, streams

    def _saved_block(self, saved: list[SavedLine]) -> tuple[FileBlock, list[str | None]]:
        """Works a column at a time, which is twice as quick as a line at a time."""
        block = FileBlock(
            in_milliseconds([line.timestamp_ms for line in saved]),
            [line.content.encode() if line.encoding == "utf8" else line.stored for line in saved],
            [line.headers or {} for line in saved],
        )
        streams: list[Any] = [line.stream for line in saved]
        if not set(map(type, streams)) <= {str, NoneType}:
            streams = [stream if isinstance(stream, str) else None for stream in streams]
        if self.kind.one_stream and streams.count(self.kind.first_stream) < len(streams):
            raise _OtherStream
        flagged = [(row, line) for row, line in enumerate(saved) if line.marked or line.note or line.masked]
        marked = [(row, line.note) for row, line in flagged if line.marked or line.note]
        block.set_marks({row: note if isinstance(note, str) else "" for row, note in marked})
        block.masked = frozenset([row for row, line in flagged if line.masked is True])
        return block, streams

    def _read_until_damage(self, lines: _Lines, parsed: ParsedChunk) -> tuple[list[SavedLine], list[int]]:
        """Reads a line at a time. Returns the good lines and their numbers."""
        saved: list[SavedLine] = []
        numbers: list[int] = []
        for number, text in zip(lines.numbers, lines.texts, strict=True):
            try:
                line, manifest = self._read_line(text)
            except (*REFUSALS, _OtherStream) as error:
                parsed.damage = self._damage(number, text, error)
                break
            if manifest:
                parsed.manifests.append(manifest)
                parsed.manifest_rows.append(len(saved))
            if line:
                saved.append(line)
                numbers.append(number)
        return saved, numbers

    def _read_line(self, text: bytes) -> tuple[SavedLine | None, Manifest | None]:
        if manifest := lone_manifest(text):
            return None, manifest
        line = decode_line(text)
        self._saved_block([line])  # which checks its content and its stream
        if line.k2tui:
            return line, line.manifest_for(self.kind.name)
        return line, None

    def _damage(self, number: int, line: bytes, error: Exception) -> FileError:
        if isinstance(self.lines, FileRange):
            number += self.lines.count_lines_before()
        if isinstance(error, _OtherStream):
            return FileError(
                f"{self.kind.source} holds records of several streams: line {number} is from another.",
                "Take one out with `k2tui replay --file FILE -f stream:NAME --json`.",
            )
        where = f"{self.kind.source}, {self.kind.unit} {number},"
        if line.strip() == b"{" or line.startswith(b"["):
            return FileError(
                f"{where} starts an array or a record of several lines.",
                "Each line must be one record. Convert it with `jq -c '.[]'` (an array) or `jq -c .`.",
            )
        cause = printable(str(error)[:200])
        if isinstance(error, UnicodeError):
            cause = "it is not UTF-8"
        return FileError(f"{where} is not a saved record: {cause}.", _FORMAT_ADVICE)


class BlockPlace(Struct, frozen=True):
    """Where a block is in its file, so that it can be parsed again and need not be stored."""

    chunk: Chunk
    window: Window
    count: int

    def read(self) -> FileBlock:
        blocks = self.chunk.parse(self.window).blocks
        if list(map(len, blocks)) != [self.count]:
            source = self.chunk.kind.source
            raise FileError(f"{source} was changed while it was being read.", "Read a copy of it.")
        return blocks[0]


def line_text(line: bytes) -> bytes:
    """Returns a line without its end, or b"" if it is blank.

    Any line may start with a byte order mark, since files get joined, or with the NULs that a crash leaves.
    """
    text = line.removesuffix(b"\n").removesuffix(b"\r").lstrip(b"\0").removeprefix(codecs.BOM_UTF8)
    if text.isspace():
        return b""
    return text


def _split(data: bytes, first_line: int) -> _Lines:
    texts = BytesIO(data).readlines()  # `split` takes three times as long
    numbers: Sequence[int] = range(first_line, first_line + len(texts))
    first_bytes = bytes(map(itemgetter(0), texts))
    if min(first_bytes, default=0) > ord(" ") and codecs.BOM_UTF8[0] not in first_bytes and b"\r" not in data:
        return _Lines([text.removesuffix(b"\n") for text in texts], numbers, first_bytes)
    texts = list(map(line_text, texts))
    numbers, texts = list(compress(numbers, texts)), list(filter(None, texts))
    return _Lines(texts, numbers, bytes(map(itemgetter(0), texts)))


def _rows_within(window: Window, block: FileBlock, parsed: ParsedChunk) -> list[int]:
    """Returns the rows whose time is in the window. Notes in `parsed` what it leaves out."""
    stamps = block.timestamps
    times = set(stamps) - {NO_TIME}
    if times:
        parsed.span = min(times), max(times)
    parsed.untimed = stamps.count(NO_TIME)
    inside = {time for time in times if time in window}
    return list(compress(range(len(stamps)), map(inside.__contains__, stamps)))
