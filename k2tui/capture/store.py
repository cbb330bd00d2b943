"""The capture: every record of one read, compressed on disk and found again by its row."""

import errno
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from k2tui.capture.block import Block, split_blocks, within_size
from k2tui.capture.saved import Chunk
from k2tui.capture.segments import Extent, Segments
from k2tui.errors import CaptureFull, FileError
from k2tui.model import Gap, Record, Window
from k2tui.units import format_size

_SEGMENTS = 16  # a rolling capture drops at most one of these parts of its cap at a time
_CACHED_BLOCKS = 8


class PackedBlock(Struct, frozen=True, gc=False):
    data: bytes
    count: int
    oldest_ms: int
    newest_ms: int


def pack(records: Sequence[Record]) -> list[PackedBlock]:
    """Records as `Capture.append` takes them. This is the slow part, and can run in a worker."""
    return pack_blocks(split_blocks(records))


def pack_blocks(blocks: Iterable[Block]) -> list[PackedBlock]:
    return [
        PackedBlock(part.pack(), len(part), min(part.timestamps), max(part.timestamps))
        for block in blocks
        for part in within_size(block)
    ]


def pack_chunk(chunk: Chunk) -> tuple[list[PackedBlock], FileError | None]:
    """The records of a saved file's chunk up to its first damaged line, and what is wrong with that."""
    records, damage = chunk.parse()
    return pack(records), damage


class StoredBlock(Struct, frozen=True, array_like=True, gc=False):
    """A block's place in a capture, which is all that a worker needs to read it."""

    extent: Extent
    first_row: int
    count: int
    oldest_ms: int
    newest_ms: int

    @property
    def end_row(self) -> int:
        return self.first_row + self.count

    def overlaps(self, window: Window) -> bool:
        return (window.since_ms is None or self.newest_ms >= window.since_ms) and (
            window.until_ms is None or self.oldest_ms < window.until_ms
        )

    def load(self) -> Block:
        try:
            return Block.unpack(self.extent.read())
        except OSError as error:
            raise FileError(
                f"The capture cannot be read: {error.strerror}.", "Read the stream again."
            ) from None


class Capture:
    """Rows count from 0 and never change. Memory grows by 32 bytes a block, whatever is in it.

    At its cap, or on a full disk, a `rolling` capture drops its oldest rows and `first_row` rises;
    any other refuses more. `rolling` may be changed at any time.
    """

    def __init__(self, folder: Path, cap_bytes: int, *, rolling: bool = False) -> None:
        self.cap_bytes = cap_bytes
        self.rolling = rolling
        self.gaps: dict[int, Gap] = {}  # by the row that follows the gap
        self.span: tuple[int, int] | None = None  # the oldest timestamp and the newest
        self.listeners: list[Callable[[], None]] = []  # called after rows are added or dropped
        self._folder = folder
        self._segments = Segments(folder, max(cap_bytes // _SEGMENTS, 1))
        # One entry a block; the first two have one more, for where the next block will start.
        self._rows, self._offsets = array("q", [0]), array("q", [0])
        self._oldest, self._newest = array("q"), array("q")
        self._load = lru_cache(_CACHED_BLOCKS)(StoredBlock.load)

    @property
    def first_row(self) -> int:
        """Also the number of rows that were dropped."""
        return self._rows[0]

    @property
    def end_row(self) -> int:
        return self._rows[-1]

    @property
    def disk_bytes(self) -> int:
        return self._segments.end - self._segments.start

    def __len__(self) -> int:
        return self.end_row - self.first_row

    def append(self, blocks: Iterable[PackedBlock]) -> None:
        """On CaptureFull, the blocks before the one that did not fit are kept."""
        try:
            for block in blocks:
                self._store(block.data)
                self._rows.append(self.end_row + block.count)
                self._offsets.append(self._segments.end)
                self._oldest.append(block.oldest_ms)
                self._newest.append(block.newest_ms)
                oldest, newest = self.span or (block.oldest_ms, block.newest_ms)
                self.span = min(oldest, block.oldest_ms), max(newest, block.newest_ms)
        finally:
            for listener in self.listeners:
                listener()

    def mark(self, gap: Gap) -> None:
        """Notes that records may be missing or repeated before the next row to come."""
        if (earlier := self.gaps.get(self.end_row)) is not None:
            reason = earlier.reason if gap.reason in earlier.reason else f"{earlier.reason}; {gap.reason}"
            gap = Gap(reason, earlier.after_ms, gap.before_ms)
        self.gaps[self.end_row] = gap

    def block_at(self, row: int) -> StoredBlock:
        if not self.first_row <= row < self.end_row:
            raise IndexError(f"row {row} is not in the capture")
        index = bisect_right(self._rows, row) - 1
        return StoredBlock(
            self._segments.extent(self._offsets[index], self._offsets[index + 1]),
            self._rows[index],
            self._rows[index + 1] - self._rows[index],
            self._oldest[index],
            self._newest[index],
        )

    def record(self, row: int) -> Record:
        stored = self.block_at(row)
        return self._load(stored).record(row - stored.first_row)

    def records(self, start: int, stop: int) -> list[Record]:
        """Those of the rows from `start` up to `stop` that are in the capture."""
        return [self.record(row) for row in range(max(start, self.first_row), min(stop, self.end_row))]

    def close(self) -> None:
        """Deletes the files. The capture is empty from then on."""
        self._segments.close()
        self._forget_dropped()
        self._load.cache_clear()

    def _store(self, data: bytes) -> None:
        while True:
            if self.disk_bytes + len(data) > self.cap_bytes:
                full = CaptureFull(
                    f"The capture has reached its limit of {format_size(self.cap_bytes)} on disk.",
                    "Replay a shorter window, or raise capture_limit in the profile.",
                )
            else:
                try:
                    return self._segments.append(data)
                except OSError as error:
                    full = CaptureFull(
                        f"The capture in {self._folder} cannot be written: {error.strerror}.",
                        "Free some disk space, or replay a shorter window.",
                    )
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                        raise full from None  # dropping rows would not help
            if not (self.rolling and self.disk_bytes):
                raise full
            self._segments.drop_oldest()
            self._forget_dropped()

    def _forget_dropped(self) -> None:
        dropped = bisect_left(self._offsets, self._segments.start)
        for column in (self._rows, self._offsets, self._oldest, self._newest):
            del column[:dropped]
        self.gaps = {row: gap for row, gap in self.gaps.items() if row >= self.first_row}
        self.span = (min(self._oldest), max(self._newest)) if self._oldest else None
