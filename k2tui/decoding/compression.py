"""Decompresses records and files in bounded memory, keeping whatever comes before any damage."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from k2tui.units import format_size

MAX_DECODED = 20_000_000

_SNAPPY_START = b"\xff\x06\x00\x00sNaPpY"
# One for each size of window and each level, with the bits that make it a multiple of 31.
_ZLIB_HEADERS = [
    bytes([first, level + 31 - (first * 256 + level) % 31])
    for first in range(0x08, 0x79, 0x10)
    for level in range(0, 256, 64)
]
_MAGICS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zlib": b"|".join(map(re.escape, _ZLIB_HEADERS)),
    "lz4": rb"\x04\x22\x4d\x18",
    "snappy": re.escape(_SNAPPY_START),
    # These are only recognised, so that the user can be told that they were not searched.
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "xerial": rb"\x82SNAPPY\x00",
}
MAGIC = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), magic) for name, magic in _MAGICS.items()))
MAGIC_FIRST_BYTES = b"\x1f\x28\x78\x04\xffB\xfd\x82"
SMALL_ZLIB_FIRST_BYTES = b"\x08\x188HXh"  # these count only in data that is not all ASCII
# zlib's other headers also begin text (`x^`, `HK`) and Protobuf, so the bytes after them must decompress.
_SURE_ZLIB = (b"\x78\x01", b"\x78\x9c", b"\x78\xda")


class DamagedData(Exception):
    """Compressed data cannot be read to its end. The message is the reason, as a phrase."""


class Decompressed(NamedTuple):
    data: bytes
    problem: str | None = None  # a sentence on why `data` is not all of it
    damaged: bool = False


class _Frame(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes | None: ...
    def decompress(self, data: bytes, /) -> bytes: ...


def codec_of(start: bytes) -> str | None:
    """Returns the codec whose magic bytes begin `start`, which should be 64 bytes or all that there is."""
    found = MAGIC.match(start)
    if found and found["zlib"] and not start.startswith(_SURE_ZLIB):
        try:
            zlib.decompressobj().decompress(start[:64])
        except zlib.error:
            return None
        if start[:64].isascii():
            return None
        return "zlib"
    return found and found.lastgroup


def decompress(content: bytes, codec: str, limit: int) -> Decompressed:
    """Returns up to `limit` bytes of what `content` holds. Never raises."""
    if codec not in _FRAMES and codec != "brotli":
        return Decompressed(b"", f"k2tui cannot undo the encoding {codec[:40]}.")
    is_framed = codec != "brotli" and (codec != "snappy" or content.startswith(_SNAPPY_START))
    pieces, size = [], 0
    try:
        outputs: Iterable[bytes]
        if is_framed:
            outputs = decompressed([content], codec)
        else:
            outputs = [_at_once(content, codec, limit)]
        for output in outputs:
            pieces.append(output)
            size += len(output)
            if size > limit:
                problem = f"Decompression stopped at {format_size(limit)}."
                return Decompressed(b"".join(pieces)[:limit], problem)
    except DamagedData as damage:
        return Decompressed(b"".join(pieces), f"Damaged {codec}: {damage}.", damaged=True)
    return Decompressed(b"".join(pieces))


def decompressed(pieces: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """Yields the data of any number of frames, a few megabytes at a time at most. Raises DamagedData."""
    if codec not in _FRAMES:
        raise DamagedData(f"k2tui cannot undo {codec}")
    new_frame, step = _FRAMES[codec]
    frame = new_frame()
    for piece in pieces:
        position = 0
        while position < len(piece):
            if frame.eof:
                frame = new_frame()
            portion = piece[position : position + step]
            try:
                output = frame.decompress(portion)
            except Exception as error:  # each library has errors of its own
                raise _damage(error) from error
            position += len(portion) - len(frame.unused_data or b"")
            if output:
                yield output
    if not frame.eof:
        raise DamagedData("it is cut short")


def _at_once(content: bytes, codec: str, limit: int) -> bytes:
    """Decompresses brotli or bare snappy, which cramjam cannot stream. Over `limit` bytes means too large."""
    import cramjam

    read = cramjam.brotli.decompress if codec == "brotli" else cramjam.snappy.decompress_raw
    try:
        return bytes(read(content, max_output_size=limit))
    except cramjam.OutputLimitExceededError:
        if codec != "brotli":
            raise DamagedData(f"it claims to hold over {format_size(limit)}") from None
        start = bytearray(limit + 1)
        with suppress(cramjam.DecompressionError):
            cramjam.brotli.decompress_into(content, start)
        return bytes(start)
    except cramjam.DecompressionError as error:
        raise _damage(error) from error


def _damage(error: Exception) -> DamagedData:
    return DamagedData(str(error).rpartition(": ")[2].lower())


class _SnappyChunks:
    """Reads snappy's framing, in which each chunk holds at most 64 kB and can be read alone."""

    unused_data = b""

    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def eof(self) -> bool:
        return not self._pending

    def decompress(self, data: bytes, /) -> bytes:
        import cramjam

        self._pending += data
        pending, end = self._pending, 0
        while (size := 4 + int.from_bytes(pending[end + 1 : end + 4], "little")) <= len(pending) - end:
            end += size
        whole = _SNAPPY_START + self._pending[:end]
        del self._pending[:end]
        return bytes(cramjam.snappy.decompress(whole))


def _zstd_frame() -> _Frame:
    import zstandard

    return zstandard.ZstdDecompressor().decompressobj()


def _lz4_frame() -> _Frame:
    from k2tui.decoding.lz4_frame import Lz4Frame

    return Lz4Frame()


# Each codec is fed in steps so small that, at its greatest ratio, none grows past a few megabytes.
_FRAMES: dict[str, tuple[Callable[[], _Frame], int]] = {
    "gzip": (lambda: zlib.decompressobj(wbits=31), 4096),
    "zlib": (zlib.decompressobj, 4096),
    "deflate": (lambda: zlib.decompressobj(wbits=-15), 4096),
    "zstd": (_zstd_frame, 256),
    "lz4": (_lz4_frame, 16_384),
    "snappy": (_SnappyChunks, 131_072),
}
