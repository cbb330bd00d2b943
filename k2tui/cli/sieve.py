"""Filters blocks and prepares their matches for output, in whichever process it is sent to."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from k2tui.capture import Block
from k2tui.filters import Filter, compile_filter
from k2tui.model import Decoding, Record


class Found(NamedTuple):
    block: Block
    rows: Sequence[int]


class Piece(NamedTuple):
    matches: int
    unsearched: int
    prepared: Any
    stamps: Sequence[int]  # of the matches, if they were asked for


class FromRecords(Struct, frozen=True):
    """Prepares what a function makes of the matching records."""

    function: Callable[[Sequence[Record]], Any]

    def __call__(self, found: Found) -> Any:
        return self.function(found.block.records_at(found.rows))


class Sieve(Struct, frozen=True):
    filter: Filter
    decoding: Decoding
    prepare: Callable[[Found], Any] | None
    with_stamps: bool

    def __call__(self, blocks: Iterable[Block]) -> list[Piece]:
        return list(map(self._piece, blocks))

    def _piece(self, block: Block) -> Piece:
        rows, unsearched = compile_filter(self.filter, self.decoding)(block)
        prepared = self.prepare(Found(block, rows)) if self.prepare else None
        stamps = [block.timestamps[row] for row in rows] if self.with_stamps else ()
        return Piece(len(rows), unsearched, prepared, stamps)
