"""Undoes gzip and zstd, up to a limit, keeping whatever comes before any damage."""

import zlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

import zstandard

from k2tui.units import format_size

MAX_DECODED = 20_000_000

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAGICS = (_GZIP_MAGIC, _ZSTD_MAGIC)


class _Frame(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /) -> bytes: ...


class Decompressed(NamedTuple):
    data: bytes
    codec: str
    problem: str | None
    damaged: bool = False


def decompress(content: bytes, limit: int) -> Decompressed:
    """`content` starts with one of MAGICS."""
    # Each is fed in pieces so small that none can grow to more than a few megabytes.
    if content.startswith(_GZIP_MAGIC):
        return _read_frames(content, limit, "gzip", lambda: zlib.decompressobj(wbits=31), 2048)
    return _read_frames(content, limit, "zstd", zstandard.ZstdDecompressor().decompressobj, 128)


def _read_frames(
    content: bytes, limit: int, codec: str, new_frame: Callable[[], _Frame], piece_size: int
) -> Decompressed:
    output = bytearray()
    frame = new_frame()
    position = 0
    while position < len(content):
        if frame.eof:
            frame = new_frame()
        piece = content[position : position + piece_size]
        try:
            output += frame.decompress(piece)
        except (zlib.error, zstandard.ZstdError) as error:
            reason = str(error).rpartition(": ")[2].lower()
            return Decompressed(bytes(output), codec, f"Damaged {codec}: {reason}.", damaged=True)
        if len(output) > limit:
            del output[limit:]
            return Decompressed(bytes(output), codec, f"Decompression stopped at {format_size(limit)}.")
        position += len(piece) - len(frame.unused_data)
    if frame.eof:
        return Decompressed(bytes(output), codec, None)
    return Decompressed(bytes(output), codec, f"Damaged {codec}: it is cut short.", damaged=True)
