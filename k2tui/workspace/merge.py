"""One list of the rows of several captures, in order of time, with no index of every row."""

from collections.abc import Mapping
from typing import Protocol

from k2tui.capture import Capture
from k2tui.workspace.feed import Feed, RecordRef


class ListedRows(Protocol):
    """Some of a capture's rows, in log order."""

    def __len__(self) -> int: ...

    def __contains__(self, row: int, /) -> bool: ...

    def row_at(self, index: int, /) -> int: ...

    def index_of(self, row: int, /) -> int:
        """The number of listed rows before `row`."""


class AllRows:
    """Every row of a capture."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def __len__(self) -> int:
        return len(self._capture)

    def __contains__(self, row: int) -> bool:
        return self._capture.first_row <= row < self._capture.end_row

    def row_at(self, index: int) -> int:
        return self._capture.first_row + index

    def index_of(self, row: int) -> int:
        return min(max(row - self._capture.first_row, 0), len(self))


class MergedRows:
    def __init__(self, parts: Mapping[Feed, ListedRows]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts.values()))

    def __contains__(self, ref: RecordRef) -> bool:
        return ref.row in self._parts.get(ref.feed, ())

    def order(self, ref: RecordRef) -> tuple[int, int, int]:
        return 0, 0, ref.row

    def index_of(self, ref: RecordRef) -> int:
        """The number of listed records before `ref`, which need not be listed itself."""
        return self._parts[ref.feed].index_of(ref.row)

    def between(self, start: int, stop: int) -> list[RecordRef]:
        """The listed records from index `start` up to `stop`, as far as there are any."""
        indexes = range(max(start, 0), min(stop, len(self)))
        return [RecordRef(feed, rows.row_at(i)) for feed, rows in self._parts.items() for i in indexes]
