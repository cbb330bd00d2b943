"""Writes files atomically, splits input into lines, and knows the system's limits on files."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

DRAFT_PREFIX, DRAFT_SUFFIX = ".k2tui-", ".part"
WANTED_OPEN_FILES = 8192  # a fast replay opens over a hundred connections for each stream

_FILES_BESIDES_CONNECTIONS = 128  # captures, workers' pipes and the like


def connection_limit() -> int:
    """Returns how many connections may be in use at once. As many again may be kept idle."""
    limit = WANTED_OPEN_FILES
    if sys.platform != "win32":
        import resource

        soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft_limit != resource.RLIM_INFINITY:
            limit = soft_limit
    return max(limit - _FILES_BESIDES_CONNECTIONS, limit // 4) // 2


def folder_advice(advice: str, variable: str) -> str:
    """Adds to `advice` how to choose another folder. Windows takes its folders from no such variable."""
    if sys.platform == "win32":
        return f"{advice}."
    return f"{advice}, or set {variable} to another folder that you can write to."


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` if the block ends normally, and is deleted if it does not.

    Only its owner can read the file. A symbolic link at `path` stays a link. Raises OSError.
    """
    target = Path(os.path.realpath(path))
    descriptor, draft = tempfile.mkstemp(DRAFT_SUFFIX, DRAFT_PREFIX, target.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)


class LineTooLong(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class LineChunk(NamedTuple):
    """Whole lines with their line ends, which only the input's last line may lack."""

    first_line: int  # counted from 1
    data: bytes


def split_lines(pieces: Iterable[bytes], max_bytes: int, first_line: int = 1) -> Iterator[LineChunk]:
    """Regroups `pieces` so that no line is divided. Yields each line as soon as its LF has come.

    Raises LineTooLong rather than hold more than `max_bytes` of an unfinished line.
    """
    number = first_line
    unfinished = bytearray()
    for piece in pieces:
        if end := piece.rfind(b"\n") + 1:
            if len(unfinished) + piece.find(b"\n") > max_bytes:
                raise LineTooLong(number)
            yield LineChunk(number, b"".join((unfinished, memoryview(piece)[:end])))
            number += len(piece) - len(piece.replace(b"\n", b""))  # in half the time of `count`
            unfinished.clear()
        unfinished += memoryview(piece)[end:]
        if len(unfinished) > max_bytes:
            raise LineTooLong(number)
    if unfinished:
        yield LineChunk(number, bytes(unfinished))
