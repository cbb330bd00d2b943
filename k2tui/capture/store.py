"""The capture: every record of one stream that was read, compressed on disk and found again by its row."""

import errno
import os
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from itertools import accumulate
from pathlib import Path

from msgspec import Struct

from k2tui.capture.block import NO_TIME, Block, LazyBlock, within_limits
from k2tui.capture.chunk import BlockPlace
from k2tui.capture.visible import visible
from k2tui.errors import CaptureFull, FileError
from k2tui.files import folder_advice
from k2tui.model import Decoding, Gap, Masking, Record, Window
from k2tui.units import format_size

_SEGMENTS = 16  # a rolling capture drops at most one of these parts of the cap at a time
_FIRST_SEGMENT_BYTES = 1_000_000
_CACHED_BLOCKS = 8
_CACHED_MERGE_KEYS = 64  # blocks; a search of the merged list visits about twenty


class PackedBlock(Struct, frozen=True, gc=False):
    data: bytes
    count: int
    oldest_ms: int
    newest_ms: int
    span: tuple[int, int] | None  # the same two, of the records that have a time
    place: BlockPlace | None = None  # if its records were left in their file


def pack_blocks(blocks: Iterable[Block]) -> list[PackedBlock]:
    """Returns blocks as `Capture.append` takes them. This is the slow part, and can run in a worker."""
    return [packed for block in blocks for packed in pack_rows(block, range(len(block)))]


def pack_rows(block: Block, rows: Sequence[int]) -> list[PackedBlock]:
    return [_packed(part.pack(), len(part), part.timestamps) for part in within_limits(block, rows)]


def left_in_file(place: BlockPlace, extreme_times: list[int]) -> PackedBlock:
    """Returns a block's place, for a capture that no filter will search. It may be over BLOCK_RECORDS."""
    placeholder = b"\0"  # a capture tells its blocks apart by their offsets
    return _packed(placeholder, place.count, extreme_times, place)


def _packed(data: bytes, count: int, times: list[int], place: BlockPlace | None = None) -> PackedBlock:
    oldest, newest = min(times), max(times)
    known = {oldest, newest}
    if NO_TIME in known:
        known = set(times) - {NO_TIME}
    span = None
    if known:
        span = min(known), max(known)
    return PackedBlock(data, count, oldest, newest, span, place)


class Extent(Struct, frozen=True, array_like=True, gc=False):
    """Where some bytes lie, in a form that another process can read from."""

    path: str
    offset: int
    size: int

    def read(self) -> bytes:
        try:
            with FileIO(self.path) as file:
                file.seek(self.offset)
                return file.read(self.size)
        except FileNotFoundError:
            raise _deleted(Path(self.path).parent) from None
        except OSError as error:
            raise FileError(
                f"The capture cannot be read: {error.strerror}.", "Read the stream again."
            ) from None


def _deleted(folder: Path) -> FileError:
    return FileError(
        f"The capture in {folder} was deleted.",
        "Read the stream again. " + folder_advice("Stop whatever cleans that place", "XDG_CACHE_HOME"),
    )


class StoredBlock(Struct, frozen=True, array_like=True, gc=False):
    """A block's place in a capture, which is all that a worker needs to read it."""

    extent: Extent
    first_row: int
    count: int
    oldest_ms: int
    newest_ms: int
    decoding: Decoding = Decoding()
    masked: Extent | None = None  # its masked form, if that has been kept
    place: BlockPlace | None = None  # if its records are in their file, and not at `extent`

    @property
    def end_row(self) -> int:
        return self.first_row + self.count

    def overlaps(self, window: Window) -> bool:
        return (window.since_ms is None or self.newest_ms >= window.since_ms) and (
            window.until_ms is None or self.oldest_ms < window.until_ms
        )

    def load(self) -> Block:
        """Returns the block as the user sees it. The first use of a column may raise FileError."""
        block: Block
        if self.place:
            block = self.place.read()
        else:
            block = LazyBlock(self.extent.read, self.count)
        block.span = self.oldest_ms, self.newest_ms
        return visible(block, self.decoding, self._read_masked)

    def _read_masked(self) -> bytes:
        if self.masked and self.masked.size:
            with suppress(FileError):  # it may have been deleted to make room for records
                return self.masked.read()
        return b""


class Segments:
    """An append-only run of bytes kept in several files, so that the oldest can be dropped.

    Offsets count from the first byte ever appended, and never change.
    """

    def __init__(self, folder: Path, suffix: str, segment_bytes: int) -> None:
        self._folder = folder
        self._suffix = suffix
        self._segment_bytes = segment_bytes
        self._starts: list[int] = []
        self._paths: list[str] = []
        self._file: FileIO | None = None
        self.end = 0

    @property
    def start(self) -> int:
        if self._starts:
            return self._starts[0]
        return self.end

    @property
    def has_lost_oldest(self) -> bool:
        return bool(self._paths) and not os.path.exists(self._paths[0])  # noqa: PTH110 - this never raises

    def __len__(self) -> int:
        return self.end - self.start

    def append(self, data: bytes) -> None:
        """After an OSError, what was stored before is intact and nothing has been added."""
        # Files start small, so that dropping one for a full disk never loses most of what is stored.
        enough = min(self._segment_bytes, max(len(self) // 8, _FIRST_SEGMENT_BYTES))
        if not self._file or self.end - self._starts[-1] >= enough:
            self._close_file()
            path = str(self._folder / f"{self.end:016x}{self._suffix}")
            self._file = FileIO(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600))
            self._starts.append(self.end)
            self._paths.append(path)
        elif not os.fstat(self._file.fileno()).st_nlink:
            raise FileNotFoundError  # or the bytes would go to a file that nobody can read
        self._file.seek(self.end - self._starts[-1])
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        self.end += len(data)

    def extent(self, start: int, end: int) -> Extent:
        """Returns the place of bytes that were appended in one call."""
        segment = bisect_right(self._starts, start) - 1
        return Extent(self._paths[segment], start - self._starts[segment], end - start)

    def drop_oldest(self) -> None:
        if len(self._paths) == 1:
            self._close_file()
        del self._starts[0]
        with suppress(OSError):  # Windows keeps a file that a worker has open; it goes with the folder
            Path(self._paths.pop(0)).unlink()

    def clear(self) -> None:
        while self._paths:
            self.drop_oldest()

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


class DiskCap:
    """One limit on the disk that several captures use together."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.captures: list[Capture] = []

    def has_room(self, size: int) -> bool:
        return sum(capture.disk_bytes for capture in self.captures) + size <= self.limit_bytes

    def free_some(self, asker: "Capture") -> bool:
        """Frees some disk for `asker`, and returns False if there is none to free.

        Caches go first, as they can be made again. Then the largest rolling capture drops its oldest rows,
        but never for a replay that is larger still.
        """
        caches = [cache for capture in self.captures for cache in (capture.decoded, capture.masked)]
        if any(cache.disk_bytes for cache in caches):
            max(caches, key=lambda cache: cache.disk_bytes).clear()
            return True
        least = max(asker.disk_bytes, 1)
        rolling = [capture for capture in self.captures if capture.rolling and capture.disk_bytes >= least]
        if rolling:
            max(rolling, key=lambda capture: capture.disk_bytes).drop_oldest()
        return bool(rolling)


class DecodedCache:
    """The decoded or masked form of a capture's blocks under one decoding, while the cap has room for it."""

    def __init__(self, folder: Path, suffix: str, cap: DiskCap) -> None:
        self._cap = cap
        self._segments = Segments(folder, suffix, cap.limit_bytes)
        self._decoding = Decoding()
        self._extents: dict[int, Extent] = {}  # by the block's first row
        self._is_full = False

    @property
    def disk_bytes(self) -> int:
        return len(self._segments)

    def get(self, first_row: int, decoding: Decoding) -> Extent | None:
        """Returns None if the block's decoded form is wanted, and an empty extent if none is to be kept."""
        if decoding != self._decoding:
            return None
        if self._is_full:
            return self._extents.get(first_row, _NOTHING)
        return self._extents.get(first_row)

    def put(self, first_row: int, decoding: Decoding, data: bytes) -> None:
        if decoding != self._decoding:
            self.clear()
            self._decoding, self._is_full = decoding, False
        if self._is_full or first_row in self._extents:
            return
        if not data:
            self._extents[first_row] = _NOTHING
        elif self._cap.has_room(len(data)):
            with suppress(OSError):  # on a full disk the block is simply decoded again
                self._segments.append(data)
                end = self._segments.end
                self._extents[first_row] = self._segments.extent(end - len(data), end)
        self._is_full = first_row not in self._extents

    def clear(self) -> None:
        """Deletes the files, and keeps nothing more under this decoding."""
        self._segments.clear()
        self._extents.clear()
        self._is_full = True


_NOTHING = Extent("", 0, 0)


class Capture:
    """Rows count from 0 and never change. Memory grows by 40 bytes a block, whatever is in it.

    At its cap, or on a full disk, a `rolling` capture drops its oldest rows and `first_row` rises;
    any other refuses more. `rolling` may be changed at any time.
    """

    def __init__(self, folder: Path, cap: DiskCap | int, *, rolling: bool = False) -> None:
        if isinstance(cap, int):
            cap = DiskCap(cap)
        self.cap = cap
        self.rolling = rolling
        self._decoding = Decoding()
        self.gaps: dict[int, Gap] = {}  # by the row that follows the gap
        self.span: tuple[int, int] | None = None  # the oldest time and the newest, if any record has one
        self.listeners: list[Callable[[], None]] = []  # called after rows are added or dropped
        self.decoded = DecodedCache(folder, ".decoded", self.cap)
        self.masked = DecodedCache(folder, ".masked", self.cap)
        self._places: dict[int, BlockPlace] = {}  # by first row, of the blocks that were left in a file
        self._was_deleted = False
        self._folder = folder
        self._segments = Segments(folder, ".blocks", max(self.cap.limit_bytes // _SEGMENTS, 1))
        # One entry a block; the first two have one more, for where the next block will start.
        self._rows, self._offsets = array("q", [0]), array("q", [0])
        self._oldest, self._newest = array("q"), array("q")
        self._newest_before = array("q", [-(2**63)])  # in all the blocks before; this too has one more
        self._load = lru_cache(_CACHED_BLOCKS)(StoredBlock.load)
        self._merge_keys = lru_cache(_CACHED_MERGE_KEYS)(self._read_merge_keys)
        self.cap.captures.append(self)

    @property
    def decoding(self) -> Decoding:
        """How its blocks and records are shown."""
        return self._decoding

    @decoding.setter
    def decoding(self, decoding: Decoding) -> None:
        """Only `set_masking` ends masking, so that a decoding from a file or the preferences cannot."""
        self._decoding = decoding.with_masking(decoding.masking or self._decoding.masking)

    def set_masking(self, masking: Masking | None) -> None:
        self._decoding = self._decoding.with_masking(masking)

    @property
    def first_row(self) -> int:
        """The oldest row that is kept, which is also the number of rows that were dropped."""
        return self._rows[0]

    @property
    def end_row(self) -> int:
        return self._rows[-1]

    @property
    def disk_bytes(self) -> int:
        return len(self._segments) + self.decoded.disk_bytes + self.masked.disk_bytes

    @property
    def loss(self) -> str:
        """A sentence on the rows that were dropped, or "" if there are none."""
        if self._was_deleted:
            return " ".join(str(_deleted(self._folder)).splitlines())
        if not self.first_row:
            return ""
        full = f"The capture is at its limit of {format_size(self.cap.limit_bytes)}, or the disk is full"
        return f"{full}: the oldest records are dropped."

    def __len__(self) -> int:
        return self.end_row - self.first_row

    def append(self, blocks: Iterable[PackedBlock]) -> None:
        """On CaptureFull, the blocks before the one that did not fit are kept."""
        try:
            for block in blocks:
                self._store(block.data)
                if block.place:
                    self._places[self.end_row] = block.place
                self._rows.append(self.end_row + block.count)
                self._offsets.append(self._segments.end)
                self._oldest.append(block.oldest_ms)
                self._newest.append(block.newest_ms)
                self._newest_before.append(max(self._newest_before[-1], block.newest_ms))
                if times := (*(self.span or ()), *(block.span or ())):
                    self.span = min(times), max(times)
        finally:
            self._tell_listeners()

    def mark(self, gap: Gap, row: int | None = None) -> None:
        """Notes that records may be missing or repeated before `row`, by default the next to come."""
        if row is None:
            row = self.end_row
        if (earlier := self.gaps.get(row)) is not None:
            reason = earlier.reason
            if gap.reason not in reason:
                reason += f"; {gap.reason}"
            gap = Gap(reason, earlier.after_ms, gap.before_ms)
        self.gaps[row] = gap

    def block_bounds(self, row: int) -> Sequence[int]:
        """Returns the first row of the block that holds `row` and of each later one, and then `end_row`."""
        return self._rows[max(bisect_right(self._rows, row) - 1, 0) :]

    def block_at(self, row: int, decoding: Decoding | None = None) -> StoredBlock:
        """Returns the block that holds `row`, to be shown under `decoding` or else the capture's own."""
        if not self.first_row <= row < self.end_row:
            raise IndexError(f"row {row} is not in the capture")
        index = bisect_right(self._rows, row) - 1
        decoding = decoding or self._decoding
        masked = None
        if decoding.masking:
            masked = self.masked.get(self._rows[index], decoding)
        return StoredBlock(
            self._segments.extent(self._offsets[index], self._offsets[index + 1]),
            self._rows[index],
            self._rows[index + 1] - self._rows[index],
            self._oldest[index],
            self._newest[index],
            decoding,
            masked,
            self._places.get(self._rows[index]),
        )

    def record(self, row: int) -> Record:
        """Returns the record as the user sees it."""
        stored = self.block_at(row)
        return self._load(stored).record(row - stored.first_row)

    def record_as_sent(self, row: int) -> Record:
        stored = self.block_at(row)
        return self._load(stored).as_sent.record(row - stored.first_row)

    def merge_key(self, row: int) -> int:
        """Returns the newest timestamp up to `row`. It never falls, so streams can be merged by it."""
        stored = self.block_at(row)
        return self._merge_keys(stored)[row - stored.first_row]

    def first_row_from(self, key: int) -> int:
        """Returns the first row whose merge key is `key` or more, or `end_row` if there is none."""
        index = bisect_left(self._newest_before, key, 1) - 1
        if index == len(self._newest):
            return self.end_row
        stored = self.block_at(self._rows[index])
        return stored.first_row + bisect_left(self._merge_keys(stored), key)

    def drop_oldest(self) -> None:
        self._segments.drop_oldest()
        self._forget_dropped()
        self._tell_listeners()

    def forget_deleted(self) -> None:
        """Drops the oldest rows if something else has deleted their files, so that nothing reads them."""
        while self._segments.has_lost_oldest:
            self._was_deleted = True
            self.drop_oldest()

    def close(self) -> None:
        """Deletes the files. The capture is empty from then on."""
        self._segments.clear()
        self.decoded.clear()
        self.masked.clear()
        self._forget_dropped()
        self._load.cache_clear()
        if self in self.cap.captures:
            self.cap.captures.remove(self)

    def _read_merge_keys(self, stored: StoredBlock) -> Sequence[int]:
        floor = self._newest_before[bisect_left(self._rows, stored.first_row)]
        stamps = stored.load().timestamps
        if stamps[0] < floor or stamps != sorted(stamps):
            stamps = list(accumulate(stamps, max, initial=floor))[1:]
        return array("q", stamps)

    def _store(self, data: bytes) -> None:
        while True:
            if not self.cap.has_room(len(data)):
                full = CaptureFull(
                    f"The capture has reached its limit of {format_size(self.cap.limit_bytes)} on disk.",
                    "Replay a shorter window, or raise capture_limit in the profile.",
                )
            else:
                try:
                    return self._segments.append(data)
                except FileNotFoundError:
                    raise _deleted(self._folder) from None
                except OSError as error:
                    full = CaptureFull(
                        f"The capture in {self._folder} cannot be written: {error.strerror}.",
                        "Free some disk space, or replay a shorter window.",
                    )
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                        raise full from None  # dropping rows would not help
            if not self.cap.free_some(self):
                raise full

    def _forget_dropped(self) -> None:
        dropped = bisect_left(self._offsets, self._segments.start)
        for column in (self._rows, self._offsets, self._oldest, self._newest, self._newest_before):
            del column[:dropped]
        self.gaps = {row: gap for row, gap in self.gaps.items() if row >= self.first_row}
        self.span = None
        if self._oldest:
            self.span = min(self._oldest), max(self._newest)

    def _tell_listeners(self) -> None:
        for listener in self.listeners:
            listener()
