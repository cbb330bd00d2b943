"""Loads a query's columns from a file's ranges as they are parsed, for a command that asks only one query.

The capture then holds only the ranges' places. Whatever else needs their records parses them again: a part
that turns out to lack a wide object, or the advice for a wrong name.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from k2tui.capture.chunk import BlockPlace, FileBlock
from k2tui.capture.store import left_in_file, pack_blocks
from k2tui.model import Decoding
from k2tui.query.arrivals import Pack, PackedRecords
from k2tui.query.base import MatchedBlock
from k2tui.query.sql.loading import BATCH_BYTES, TablePart, write_part
from k2tui.query.sql.uses import Uses


class PreloadedPart(NamedTuple):
    part: TablePart  # its rows count from 0, since a worker does not know how many records come before
    decoding: Decoding


class PackAndLoad(Pack):
    """It takes no filter. With `keeps_records` they are packed too, so that one can search them later."""

    def __init__(self, uses: Uses, folder: Path, *, keeps_records: bool) -> None:
        self._uses = uses
        self._folder = folder
        self._keeps_records = keeps_records

    def answer(self, blocks: Iterable[MatchedBlock]) -> list[PackedRecords]:
        packed = []
        for matched in blocks:
            block = matched.block
            if isinstance(block, FileBlock) and block.place:  # a masked block is not a FileBlock
                packed.append(self._loaded(block, block.place, matched.decoding))
            else:
                packed += super().answer([matched])
        return packed

    def _loaded(self, block: FileBlock, place: BlockPlace, decoding: Decoding) -> PackedRecords:
        rows = range(len(block))
        step = len(rows) * BATCH_BYTES // sum(block.content_column.sizes, start=1) + 1
        pieces = {row: block.copy_of(rows[row : row + step]) for row in rows[::step]}
        prefix = str(self._folder / uuid4().hex)
        part = write_part(pieces.items, rows, decoding, self._uses, frozenset(), prefix)
        if self._keeps_records:
            stored = pack_blocks(pieces.values())
        else:
            times = [time for piece in pieces.values() for time in piece.extreme_times()]
            stored = [left_in_file(place, times)]
        return PackedRecords(block.stream, stored, dict(block.notes), PreloadedPart(part, decoding))
