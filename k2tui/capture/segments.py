"""An append-only run of bytes kept in several files, so that the oldest can be dropped."""

import os
from bisect import bisect_right
from contextlib import suppress
from io import FileIO
from pathlib import Path

from msgspec import Struct

_FIRST_SEGMENT_BYTES = 1_000_000


class Extent(Struct, frozen=True, array_like=True, gc=False):
    """Where some bytes lie, in a form that another process can read from."""

    path: str
    offset: int
    size: int

    def read(self) -> bytes:
        with FileIO(self.path) as file:
            file.seek(self.offset)
            return file.read(self.size)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Segments:
    """Offsets count from the first byte ever appended, and never change."""

    def __init__(self, folder: Path, segment_bytes: int) -> None:
        self._folder = folder
        self._segment_bytes = segment_bytes
        self._starts: list[int] = []
        self._paths: list[str] = []
        self._file: FileIO | None = None
        self.end = 0

    @property
    def start(self) -> int:
        return self._starts[0] if self._starts else self.end

    def append(self, data: bytes) -> None:
        """After an OSError, what was stored before is intact and nothing has been added."""
        # Files start small, so that dropping one for a full disk never loses most of what is stored.
        enough = min(self._segment_bytes, max((self.end - self.start) // 8, _FIRST_SEGMENT_BYTES))
        if not self._file or self.end - self._starts[-1] >= enough:
            self._close_file()
            path = str(self._folder / f"{self.end:016x}.blocks")
            self._file = FileIO(path, "w", opener=_private)
            self._starts.append(self.end)
            self._paths.append(path)
        self._file.seek(self.end - self._starts[-1])
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        self.end += len(data)

    def extent(self, start: int, end: int) -> Extent:
        """Of bytes that were appended in one call."""
        segment = bisect_right(self._starts, start) - 1
        return Extent(self._paths[segment], start - self._starts[segment], end - start)

    def drop_oldest(self) -> None:
        if len(self._paths) == 1:
            self._close_file()
        del self._starts[0]
        with suppress(OSError):  # Windows keeps a file that a worker has open; it goes with the folder
            Path(self._paths.pop(0)).unlink()

    def close(self) -> None:
        while self._paths:
            self.drop_oldest()

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
