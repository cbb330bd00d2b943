"""Runs a query as if the captures held only the records of one window."""

from collections.abc import Iterable, Iterator

from k2tui.capture.block import BlockSubset
from k2tui.filters import Filter, rows_within
from k2tui.model import Window
from k2tui.query.base import A, MatchedBlock, Query, Reach, answer_part


class WithinWindow(Query[tuple[A, int]]):
    """Its answer is that of `query`, and the number of records in the window.

    A filter's window is not enough for this, since some queries compare the matches with all other records.
    The driver must run `wanted` narrowed to `window`.
    """

    def __init__(self, query: Query[A], window: Window, wanted: Filter) -> None:
        self._query = query
        self._window = window
        if wanted.window & window == window:
            self._reach = Reach.WINDOW
        else:
            self._reach = Reach.ALL

    @property
    def reach(self) -> Reach:  # type: ignore[override]
        return self._reach

    @property
    def reads_fields(self) -> bool:
        return self._query.reads_fields

    def answer(self, blocks: Iterable[MatchedBlock]) -> tuple[A, int]:
        part = answer_part(self._query, self._narrowed(blocks))
        return part.answer, part.searched

    def merge(self, total: tuple[A, int], part: tuple[A, int]) -> tuple[A, int]:
        return self._query.merge(total[0], part[0]), total[1] + part[1]

    def _narrowed(self, blocks: Iterable[MatchedBlock]) -> Iterator[MatchedBlock]:
        for matched in blocks:
            matched = matched._replace(span=matched.span & self._window)
            if all(time in self._window for time in matched.block.span):
                yield matched
            elif inside := rows_within(self._window, matched.block):
                places = {row: place for place, row in enumerate(inside)}
                rows = [places[row] for row in matched.rows]
                yield matched._replace(block=BlockSubset(matched.block, inside), rows=rows)
