"""The bytes of a file or a pipe: decompressed as they come, or as a range that any process can read."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct

from k2tui.decoding.compression import DamagedData, codec_of, decompressed
from k2tui.errors import FileError

_INFLATED_BYTES = 1 << 20
_MAGIC_BYTES = 64


def open_input(path: Path | str) -> BufferedReader:
    """Opens a file, or stdin for `-`. That is opened anew: Python aborts at exit if a thread waits on it."""
    if str(path) == "-":
        return open(sys.stdin.fileno() if sys.stdin else 0, "rb", closefd=False)
    return Path(path).open("rb")


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"{source} cannot be read: {error.strerror}.", "Check the path.") from None


def read_pieces(path: Path | str, source: str, size: int, *, fills: bool) -> Iterator[bytes]:
    """Yields the file's bytes, decompressed. With `fills` it waits on a pipe until it has `size` of them."""
    with _reading(source), open_input(path) as file:
        read = partial(file.read if fills else file.read1, size)
        start = file.read(4) + read()
        pieces: Iterator[bytes] = chain([start], iter(read, b""))
        if codec := codec_of(start):
            pieces = _inflated(pieces, codec, source)
        yield from _without_leading_nuls(pieces, source)


def _without_leading_nuls(pieces: Iterator[bytes], source: str) -> Iterator[bytes]:
    """A log that was truncated while its writer had it open starts with as many NULs as it had bytes."""
    has_nuls = False
    for piece in pieces:
        if text := piece.lstrip(b"\0"):
            yield text
            yield from pieces
            return
        has_nuls = has_nuls or bool(piece)
    if has_nuls:
        raise FileError(f"{source} holds only NUL bytes.", "Copy it again.")


def _inflated(pieces: Iterable[bytes], codec: str, source: str) -> Iterator[bytes]:
    """Gathers the decompressor's small pieces into larger ones."""
    if codec in ("xz", "bzip2"):
        small_pieces = _unarchived(pieces, codec)
    else:
        small_pieces = decompressed(pieces, codec)
    output = bytearray()
    try:
        for piece in small_pieces:
            output += piece
            while len(output) >= _INFLATED_BYTES:
                yield bytes(output[:_INFLATED_BYTES])
                del output[:_INFLATED_BYTES]
    except DamagedData as damage:
        yield bytes(output)
        raise FileError(
            f"{source} is damaged, or not readable as {codec}: {damage}.", "Copy or decompress it again."
        ) from None
    yield bytes(output)


def _unarchived(pieces: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """Decompresses xz or bzip2, which rotated logs use. They are too slow to be undone in records."""
    import bz2
    import lzma

    new_frame: Callable[[], Any] = lzma.LZMADecompressor if codec == "xz" else bz2.BZ2Decompressor
    frame = new_frame()
    for piece in pieces:
        unread = piece
        while unread or not (frame.eof or frame.needs_input):
            if frame.eof:
                frame = new_frame()
            try:
                yield frame.decompress(unread, _INFLATED_BYTES)
            except (OSError, lzma.LZMAError) as error:
                raise DamagedData(str(error).lower()) from None
            unread = frame.unused_data
    if not frame.eof:
        raise DamagedData("it is cut short")


class FileRange(Struct, frozen=True):
    """Some bytes of an uncompressed file. A worker reads them itself, so that they cross no pipe."""

    path: str
    source: str
    inode: int
    start: int
    end: int

    @classmethod
    def whole(cls, path: Path | str, source: str) -> "FileRange | None":
        """Returns all of the file, or None if `read_pieces` alone can read it."""
        real_path = os.path.realpath(path)
        if str(path) == "-" or real_path.startswith("/dev/fd/") or not os.path.isfile(real_path):  # noqa: PTH113
            return None
        with _reading(source), open_input(real_path) as file:
            start, status = file.read(_MAGIC_BYTES), os.fstat(file.fileno())
        if codec_of(start) or start.startswith(b"\0"):
            return None
        return cls(real_path, source, status.st_ino, 0, status.st_size)

    def __len__(self) -> int:
        return self.end - self.start

    @contextmanager
    def opened(self) -> Iterator[BufferedReader]:
        """Yields the file, at the range's start. Raises FileError if it is no longer the same file."""
        with _reading(self.source), open_input(self.path) as file:
            status = os.fstat(file.fileno())
            if status.st_ino != self.inode or status.st_size < self.end:
                raise FileError(
                    f"{self.source} was replaced or truncated while it was being read.", "Read a copy of it."
                )
            file.seek(self.start)
            yield file

    def read(self) -> bytes:
        with self.opened() as file:
            return file.read(len(self))

    def count_lines_before(self) -> int:
        """Reads the file from its start, so it is only for a message about damage."""
        count = 0
        with self.opened() as file:
            file.seek(0)
            for offset in range(0, self.start, _INFLATED_BYTES):
                count += file.read(min(_INFLATED_BYTES, self.start - offset)).count(b"\n")
        return count
