"""Records on disk: the private capture of a read, and the files that users keep."""

from k2tui.capture.block import NO_TIME, Block
from k2tui.capture.chunk import Chunk
from k2tui.capture.record_file import RecordFile
from k2tui.capture.saved import encode_lines
from k2tui.capture.store import Capture, DiskCap, PackedBlock, StoredBlock, pack_blocks

__all__ = [
    "NO_TIME",
    "Block",
    "Capture",
    "Chunk",
    "DiskCap",
    "PackedBlock",
    "RecordFile",
    "StoredBlock",
    "encode_lines",
    "pack_blocks",
]
