"""A choice of records from a capture (all, those that match, or those marked), read in log order."""

from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from functools import partial

from msgspec import Struct

from k2tui.capture import Block, Capture, StoredBlock
from k2tui.filters import EVERYTHING, Filter, Matches, compile_filter
from k2tui.model import Decoding, Record
from k2tui.query.sweep import Answer, Sweep
from k2tui.query.workers import Workers

Chosen = Iterator[tuple[Block, Matches]]  # each block with the rows chosen from it


class Selection(Struct, frozen=True):
    filter: Filter = EVERYTHING
    decoding: Decoding = Decoding()
    rows: Sequence[int] | frozenset[int] | None = None  # marked rows, which take the place of the filter


def _choose(blocks: list[StoredBlock], selection: Selection) -> Chosen:
    match = compile_filter(selection.filter, selection.decoding)
    for stored in blocks:
        if selection.rows is not None:
            marked = [
                row - stored.first_row for row in selection.rows if stored.first_row <= row < stored.end_row
            ]
            if marked:
                yield stored.load(), Matches(marked)
        elif stored.overlaps(selection.filter.window):
            block = stored.load()
            yield block, match(block)


def _convert(blocks: list[StoredBlock], selection: Selection, convert: Callable[[Chosen], Answer]) -> Answer:
    return convert(_choose(blocks, selection))


def sweep_selection(
    capture: Capture, workers: Workers, selection: Selection, convert: Callable[[Chosen], Answer]
) -> Sweep[Answer]:
    """Has the workers `convert` what is chosen from the rows that are in the capture now."""
    marks = sorted(selection.rows or ())

    def job(blocks: list[StoredBlock]) -> Callable[[], Answer]:
        part = selection
        if selection.rows is not None:
            start, stop = bisect_left(marks, blocks[0].first_row), bisect_left(marks, blocks[-1].end_row)
            part = Selection(decoding=selection.decoding, rows=marks[start:stop])
        return partial(_convert, blocks, part, convert)

    return Sweep(capture, workers, job, stop=capture.end_row, most_blocks=8)


def _as_records(chosen: Chosen) -> list[Record]:
    return [record for block, found in chosen for record in block.records_at(found.rows)]


async def selected_records(
    capture: Capture, workers: Workers, selection: Selection
) -> AsyncGenerator[list[Record]]:
    async with aclosing(sweep_selection(capture, workers, selection, _as_records).answers()) as answers:
        async for records in answers:
            if records:
                yield records
