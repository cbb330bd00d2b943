"""Which rows of a capture are in view, and which is selected, while rows come and go at both ends."""

from collections.abc import Iterator
from typing import NamedTuple

from k2tui.capture import Capture
from k2tui.model import Gap
from k2tui.query import Search


class Place(NamedTuple):
    """Where a consumer is: just before `row`."""

    row: int
    label: str
    explanation: str


Line = int | Gap | Place


class _AllRows:
    """A whole capture, with the methods that a search has for its matches."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def __len__(self) -> int:
        return len(self._capture)

    def row_at(self, index: int) -> int:
        return self._capture.first_row + index

    def index_of(self, row: int) -> int:
        return min(max(row - self._capture.first_row, 0), len(self))


class Viewport:
    """It holds on to a row and the line that it is on, since a row's index changes as a scan spreads."""

    def __init__(self, search: Search, *, live: bool) -> None:
        """A file is not `live`: it opens at its first row, and nothing in it counts as new."""
        self.search = search
        self.live = live
        self.height = 1
        self.following = live
        self.shows_neighbours = False
        self.marks: set[int] = set()
        self.place: Place | None = None
        self._anchor = 0  # if the filter hides this row, the next one that it shows is selected
        self._line = 0
        self._seen_until = search.capture.end_row

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def index(self) -> int:
        """That of the selected row, or -1 if there is no row."""
        rows = self._rows
        index = max(rows.index_of(self._seen_until) - 1, 0) if self.following else rows.index_of(self._anchor)
        return min(index, len(rows) - 1)

    @property
    def row(self) -> int | None:
        return self._rows.row_at(self.index) if len(self) else None

    @property
    def resting_row(self) -> int | None:
        """Where the user left the selection, whether or not the filter shows it. None while following."""
        return None if self.following else self._anchor

    @property
    def top(self) -> int:
        """The index of the first row in view."""
        line = self.height - 1 if self.following else min(self._line, self.height - 1)
        return self._clamped_top(self.index - line)

    @property
    def new(self) -> int:
        """The rows that have come since it stopped following, and are still below the view."""
        if self.following or not self.live:
            return 0
        return max(len(self) - max(self._rows.index_of(self._seen_until), self.top + self.height), 0)

    def lines(self) -> list[Line]:
        """The rows in view, with each gap and a consumer's place where they lie among them."""
        top = self.top
        lines = list(self._with_markers(range(top, min(top + self.height, len(self)))))
        if len(lines) <= self.height:
            return lines
        needed = len(lines) if self.index == len(self) - 1 else lines.index(self._rows.row_at(self.index)) + 1
        return lines[max(needed - self.height, 0) :][: self.height]

    def page_beyond(self, *, below: bool) -> list[int]:
        """The rows that a page down, or up, would bring into view."""
        start = self.top + (self.height if below else -self.height)
        return list(map(self._rows.row_at, range(max(start, 0), min(start + self.height, len(self)))))

    def follow(self) -> None:
        self.following = True
        self.catch_up()

    def hold(self) -> None:
        """Stays on the selected row, whatever arrives."""
        self.select(self.index)

    def select(self, index: int, top: int | None = None) -> None:
        """Scrolls from `top`, which by default is where it is, as little as shows that row."""
        if not len(self):
            return
        index = min(max(index, 0), len(self) - 1)
        line = index - self._clamped_top(self.top if top is None else top)
        self.following = False
        self._anchor, self._line = self._rows.row_at(index), min(max(line, 0), self.height - 1)

    def move(self, rows: int) -> None:
        if rows < 0 or not self.following:
            self.select(self.index + rows)

    def page(self, rows: int) -> None:
        """Moves the view and the selection together."""
        if rows < 0 or not self.following:
            self.select(self.index + rows, self.top + rows)

    def scroll(self, rows: int) -> None:
        """Moves the view, and the selection only if it would leave the view."""
        if rows < 0 or not self.following:
            top = self._clamped_top(self.top + rows)
            self.select(min(max(self.index, top), top + self.height - 1), top)

    def go_to(self, row: int) -> None:
        """Selects that row, or the next one shown. If it is out of view, it is put in the middle."""
        index = self._rows.index_of(row)
        in_view = self.top <= index < self.top + self.height
        self.select(index, None if in_view else index - self.height // 2)

    def toggle_neighbours(self) -> None:
        self.hold()
        self.shows_neighbours = not self.shows_neighbours
        if self.shows_neighbours:
            self.select(self.index, self.index - self.height // 2)

    def toggle_mark(self) -> None:
        if (row := self.row) is not None:
            self.marks ^= {row}
            self.select(self.index + 1)

    def catch_up(self) -> None:
        """Only this moves a view that follows, so that a key acts on the row that the user can see."""
        capture = self.search.capture
        if self.following:
            self._seen_until = capture.end_row
        if capture.first_row:
            self.marks = {mark for mark in self.marks if mark >= capture.first_row}

    @property
    def _rows(self) -> Search | _AllRows:
        return _AllRows(self.search.capture) if self.shows_neighbours else self.search

    def _clamped_top(self, top: int) -> int:
        return max(min(top, len(self) - self.height), 0)

    def _with_markers(self, indexes: range) -> Iterator[Line]:
        """Of several gaps between two rows that are shown, the last stands for all."""
        gaps = {self._rows.index_of(row): gap for row, gap in self.search.capture.gaps.items()}
        places = {self._rows.index_of(self.place.row): self.place} if self.place else {}
        for index in indexes:
            yield from (markers[index] for markers in (gaps, places) if index in markers)
            yield self._rows.row_at(index)
        if indexes and indexes.stop == len(self):
            yield from (markers[indexes.stop] for markers in (gaps, places) if indexes.stop in markers)
