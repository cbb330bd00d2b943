"""Reads an LZ4 frame a block at a time. cramjam takes only whole frames, and a file may be one huge frame."""

import cramjam

_MAGIC = b"\x04\x22\x4d\x18"
_SHORTEST_HEADER = 7
# The bits of the header's flag byte.
_HAS_DICTIONARY_ID, _HAS_CHECKSUM, _HAS_SIZE, _HAS_BLOCK_CHECKSUMS, _INDEPENDENT_BLOCKS = 1, 4, 8, 16, 32
_UNCOMPRESSED = 1 << 31  # a bit of a block's size
_LARGEST_BLOCK = 4 << 20
_HISTORY_BYTES = 1 << 16  # how far back a block may refer
_LINKED_HEADER = _MAGIC + b"\x40\x70\xdf"  # linked blocks of up to 4 MB, with no checksums
_END_MARK = bytes(4)
_LARGEST_CHECKED = 20_000_000


class Lz4Frame:
    """Has the interface of zlib's decompressor. Checksums are verified in a frame that holds up to 20 MB."""

    def __init__(self) -> None:
        self.eof = False
        self.unused_data = b""
        self._flags: int | None = None
        self._pending = bytearray()
        self._history = b""
        self._frame = bytearray()  # all that has been read, while the frame is small enough to check
        self._output_bytes = 0

    def decompress(self, data: bytes, /) -> bytes:
        self._pending += data
        if self._flags is None:
            self._flags = self._read_header()
        output = bytearray()
        while self._flags is not None and not self.eof and len(self._pending) >= 4:
            block = self._read_block(self._flags)
            if block is None:
                break
            output += block
        return bytes(output)

    def _read_header(self) -> int | None:
        """Returns the flags, or None if the header has not all arrived."""
        if not _MAGIC.startswith(self._pending[:4]):
            raise ValueError("it does not start as a frame does")
        if len(self._pending) < _SHORTEST_HEADER:
            return None
        flags = self._pending[4]
        size = _SHORTEST_HEADER + 8 * bool(flags & _HAS_SIZE) + 4 * bool(flags & _HAS_DICTIONARY_ID)
        if self._take(size):
            return flags
        return None

    def _read_block(self, flags: int) -> bytes | None:
        """Returns the next block's data, or None if it has not all arrived."""
        if self._pending.startswith(_END_MARK):
            if self._take(4 + 4 * bool(flags & _HAS_CHECKSUM)):
                self._finish()
            return None
        size = int.from_bytes(self._pending[:4], "little") & ~_UNCOMPRESSED
        if size > _LARGEST_BLOCK:
            raise ValueError("a block is too large")
        block = self._take(4 + size + 4 * bool(flags & _HAS_BLOCK_CHECKSUMS))
        if not block:
            return None
        # The block goes into a frame of its own, after the data that it may refer to.
        history = self._history
        history_block = b""
        if history:
            history_block = (len(history) | _UNCOMPRESSED).to_bytes(4, "little") + history
        frame = _LINKED_HEADER + history_block + block[: 4 + size] + _END_MARK
        output = bytes(cramjam.lz4.decompress(frame))
        if not flags & _INDEPENDENT_BLOCKS:
            self._history = output[-_HISTORY_BYTES:]
        self._output_bytes += len(output) - len(history)
        return output[len(history) :]

    def _take(self, size: int) -> bytes:
        """Removes and returns `size` pending bytes, or b"" if there are fewer."""
        if len(self._pending) < size:
            return b""
        taken = bytes(self._pending[:size])
        del self._pending[:size]
        if self._output_bytes <= _LARGEST_CHECKED:
            self._frame += taken
        return taken

    def _finish(self) -> None:
        if self._output_bytes <= _LARGEST_CHECKED:
            cramjam.lz4.decompress(self._frame)  # raises if a checksum is wrong
        self.eof = True
        self.unused_data = bytes(self._pending)
