"""Marks and notes, and how a record is known again when its stream is read a second time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from k2tui.capture import Capture
from k2tui.model import Record


class Mark(Struct):
    """A mark keeps a copy of its record, so that a note outlives a capture that drops the row."""

    record: Record
    note: str = ""
    is_saved: bool = False


class Fingerprint(NamedTuple):
    """What tells a record from all others in its stream. K2 gives records no id or offset."""

    timestamp_ms: int
    content: bytes
    headers: frozenset[tuple[str, str]]
    copy: int = 0  # the number of identical records before it

    @classmethod
    def of(cls, record: Record) -> "Fingerprint":
        return cls(record.timestamp_ms, record.content, frozenset(record.headers.items()))


def fingerprints(
    capture: Capture, start: int, timestamps: Sequence[int], copies: Counter[Fingerprint]
) -> Iterator[tuple[int, Fingerprint]]:
    """Yields each row from `start` on that has one of the sorted `timestamps`, with its fingerprint.

    `copies` counts the records seen so far, and is carried from one call to the next.
    """
    row = max(start, capture.first_row)
    while timestamps and row < capture.end_row:
        stored = capture.block_at(row)
        wanted = set(
            timestamps[
                bisect_left(timestamps, stored.oldest_ms) : bisect_left(timestamps, stored.newest_ms + 1)
            ]
        )
        if wanted:
            block = stored.load()
            for offset, timestamp_ms in enumerate(block.timestamps):
                if timestamp_ms in wanted:
                    first = Fingerprint.of(block.record(offset))
                    yield stored.first_row + offset, first._replace(copy=copies[first])
                    copies[first] += 1
        row = stored.end_row
