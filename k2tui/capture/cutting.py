"""Cuts a file into runs of lines, between its records."""

from collections.abc import Iterable, Iterator
from concurrent.futures import wait
from functools import partial
from io import BufferedReader, BytesIO

from msgspec import Struct
from msgspec.structs import replace

from k2tui.background import in_thread
from k2tui.capture.chunk import line_text
from k2tui.capture.file_bytes import FileRange
from k2tui.capture.multiline import RecordBoundary, may_be_continued
from k2tui.capture.time_fields import TimeRules
from k2tui.errors import FileError
from k2tui.files import LineChunk, LineTooLong, split_lines
from k2tui.units import format_size

MAX_LINE_BYTES = 16_000_000  # K2's largest record takes under 7 MB with every byte escaped

_PAUSE_SECONDS = 1  # after a pipe has been quiet for this long, its last record is taken to be whole
_PAUSE = LineChunk(0, b"")


class Cutter(Struct, frozen=True):
    source: str
    range_bytes: int
    log_times: TimeRules | None  # given for a plain log, in which a record may take several lines
    is_live: bool  # it is a pipe that may go quiet

    def cut_ranges(self, whole: FileRange) -> Iterator[FileRange | LineChunk]:
        """Reads only a few lines at the end of each range."""
        with whole.opened() as file:
            start = 0
            while start < whole.end:
                end = min(self._next_boundary(file, start + self.range_bytes), whole.end)
                part = replace(whole, start=start, end=end)
                if len(part) > MAX_LINE_BYTES:  # so one of its lines may be too long
                    file.seek(start)
                    pieces = iter(partial(file.read, self.range_bytes), b"")
                    yield from self.cut_pieces(pieces, 1 + part.count_lines_before())
                    return
                yield part
                start = end

    def cut_pieces(self, pieces: Iterable[bytes], first_line: int = 1) -> Iterator[LineChunk]:
        """Regroups bytes as they come."""
        chunks = split_lines(pieces, MAX_LINE_BYTES, first_line)
        if self.log_times is not None:
            if self.is_live:
                chunks = _with_pauses(chunks)
            chunks = _whole_records(chunks, self.log_times)
        try:
            yield from chunks
        except LineTooLong as error:
            raise FileError(
                f"{self.source}, line {error.number}, is longer than {format_size(MAX_LINE_BYTES)}.",
                "Each line must be one record.",
            ) from None

    def _next_boundary(self, file: BufferedReader, offset: int) -> int:
        """Returns the offset of a record that starts soon after `offset`, or one past the file's end."""
        file.seek(offset)
        lines = iter(partial(file.readline, MAX_LINE_BYTES), b"")
        offset += len(next(lines, b""))
        if self.log_times is not None:
            offset += _bytes_to_boundary(lines, RecordBoundary(self.log_times))
        return offset


def _bytes_to_boundary(lines: Iterable[bytes], boundary: RecordBoundary) -> int:
    """Returns the size of the lines before the boundary, or of all of them if it is not among them."""
    size = 0
    for line in lines:
        text = line_text(line)
        if size > MAX_LINE_BYTES or (text and boundary.is_before(text)):
            break
        size += len(line)
    return size


def _whole_records(chunks: Iterable[LineChunk], times: TimeRules) -> Iterator[LineChunk]:
    """Holds each chunk back until the next shows where its last record ends."""
    held, first_line = bytearray(), 0
    boundary = RecordBoundary(times)

    def release() -> Iterator[LineChunk]:
        nonlocal boundary
        if held:
            yield LineChunk(first_line, bytes(held))
        held.clear()
        boundary = RecordBoundary(times)

    try:
        for number, data in chunks:
            size = 0  # of the start of `data` that belongs to the held record
            if held:
                size = _bytes_to_boundary(BytesIO(data), boundary)
            held += data[:size]
            if size < len(data) or not data or len(held) > MAX_LINE_BYTES:
                yield from release()
                first_line = number + data.count(b"\n", 0, size)
                held += data[size:]
            if not may_be_continued(_texts_backwards(held), times):
                yield from release()
    except (FileError, LineTooLong):
        yield from release()
        raise
    yield from release()


def _texts_backwards(data: bytearray) -> Iterator[bytes]:
    """Yields the lines that are not blank, from the last."""
    end = len(data)
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        if text := line_text(bytes(data[start:end])):
            yield text
        end = start


def _with_pauses(chunks: Iterator[LineChunk]) -> Iterator[LineChunk]:
    """Adds an empty chunk whenever the next one is slow to come."""
    while True:
        coming = in_thread(partial(next, chunks, None))
        if not wait([coming], _PAUSE_SECONDS).done:
            yield _PAUSE
        if (chunk := coming.result()) is None:
            return
        yield chunk
