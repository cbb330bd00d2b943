"""Chooses an even sample of captured records, for an answer that is wanted before a scan can finish.

Whole blocks would not do. A block is one stream at one time, so a few of them leave out whole streams and
minutes, which then look like outages. So each stream is cut into short slices of time, and the same share of
rows is taken from every slice. Reading a block costs more than its rows do, so a slice's rows come from as
few of its blocks as will hold them.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

from k2tui.capture import Capture, StoredBlock
from k2tui.model import Window

_SLICES_IN_ALL = 2000
_FEWEST_SLICES, _MOST_SLICES = 100, 400  # of one stream


class EvenSample(NamedTuple):
    share: float
    rows_by_block: list[dict[int, int]]  # for each capture: how many rows to take, by a block's first row


def even_sample(captures: Sequence[Capture], window: Window, size: int) -> EvenSample:
    """Chooses about `size` of the records in the blocks that overlap `window`."""
    streams = [_blocks_within(capture, window) for capture in captures]
    records = sum(block.count for blocks in streams for block in blocks)
    share = min(size / max(records, 1), 1)
    slices = min(max(_SLICES_IN_ALL // max(len(streams), 1), _FEWEST_SLICES), _MOST_SLICES)
    return EvenSample(share, [_rows_by_block(blocks, share, slices) for blocks in streams])


def _blocks_within(capture: Capture, window: Window) -> list[StoredBlock]:
    blocks = map(capture.block_at, capture.block_bounds(0)[:-1])
    return [block for block in blocks if block.overlaps(window)]


def _rows_by_block(blocks: list[StoredBlock], share: float, slices: int) -> dict[int, int]:
    rng = Random(len(blocks))
    taken: dict[int, int] = {}
    owed = 0.5  # the fraction of a row that is carried from one slice to the next
    for members in _slices(blocks, slices):
        ends = list(accumulate(block.count for block in members))
        whole, owed = divmod(owed + share * ends[-1], 1)
        wanted = int(whole)
        [first] = rng.choices(range(len(members)), cum_weights=ends)
        for block in members[first:] + members[:first]:
            if not wanted:
                break
            taken[block.first_row] = min(wanted, block.count)
            wanted -= taken[block.first_row]
    return taken


def _slices(blocks: list[StoredBlock], count: int) -> Iterator[list[StoredBlock]]:
    """Yields runs of blocks that each hold little of the time, and little of the records."""
    if not blocks:
        return
    span_ms = max(block.newest_ms for block in blocks) - min(block.oldest_ms for block in blocks)
    most_blocks = 2 * len(blocks) / count
    members = blocks[:1]
    for block in blocks[1:]:
        if block.newest_ms - members[0].oldest_ms > span_ms / count or len(members) >= most_blocks:
            yield members
            members = []
        members.append(block)
    yield members
