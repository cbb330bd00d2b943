"""Records on disk: the private capture of a read, and the saved files that users keep."""

from k2tui.capture.block import Block, SentBlock
from k2tui.capture.saved import Chunk, encode_lines, read_chunks, read_saved
from k2tui.capture.store import Capture, PackedBlock, StoredBlock, pack, pack_blocks, pack_chunk
from k2tui.errors import CaptureFull

__all__ = [
    "Block",
    "Capture",
    "CaptureFull",
    "Chunk",
    "PackedBlock",
    "SentBlock",
    "StoredBlock",
    "encode_lines",
    "pack",
    "pack_blocks",
    "pack_chunk",
    "read_chunks",
    "read_saved",
]
