"""Scrolls through rows with a cursor, laying out only as many as are needed, between frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from time import perf_counter
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from k2tui.decoding import Role
from k2tui.filters import EVERYTHING, Filter
from k2tui.tui.themes import palette
from k2tui.tui.widgets.detail.rows import HexRows, Place, Rows
from k2tui.tui.widgets.painting import paint, role_styles
from k2tui.tui.widgets.row_list import MOVES

_SLICE_S = 0.006
_ROWS_AHEAD = 500

# Work that may take longer than a frame. It yields whenever it can be set aside.
Job = Iterator[None]


class RowsView(ScrollView, can_focus=True, inherit_bindings=False):
    DEFAULT_CSS = (
        "RowsView { overflow: hidden auto; scrollbar-gutter: stable; scrollbar-size-horizontal: 0; }"
    )
    BINDINGS: ClassVar[list[BindingType]] = [
        *MOVES,
        Binding("h,left", "left", "Fold, or scroll left"),
        Binding("l,right", "right", "Unfold, or scroll right"),
        Binding("n", "find(1)", "Go to the next match in the record"),
        Binding("N", "find(-1)", "Go to the previous match in the record"),
    ]

    @dataclass
    class RanOff(Message):
        """The cursor was asked to go above the first row (-1) or below the last (1)."""

        view: "RowsView"
        direction: int

    class CursorMoved(Message):
        def can_replace(self, message: Message) -> bool:
            return isinstance(message, RowsView.CursorMoved)

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.rows: Rows = HexRows(b"")
        self.cursor = 0
        self.left = 0  # the characters of each value that are scrolled out of view
        self.wrap = True
        self.filter = EVERYTHING
        self._width = 0
        self._page = Style()
        self._job: Job | None = None
        self._sought: Place | None = None
        self._resuming = False

    @property
    def place(self) -> Place | None:
        """Where the cursor is, or is on its way back to."""
        return self._sought or (self.rows.place(self.cursor) if self.cursor < len(self.rows) else None)

    def show(self, rows: Rows, place: Place | None = None) -> None:
        """Lays `rows` out afresh, with the cursor at `place` or the top."""
        self.rows = rows
        rows.reset(self._width or 80, self.wrap)
        self.left = 0
        self.seek(place or Place(0, 0))

    def seek(self, place: Place) -> None:
        height_on_screen = self.cursor - self.scroll_offset.y
        self._start(self._seeking(place, height_on_screen), place)
        self.refresh()

    def highlight(self, filter: Filter) -> None:
        self.filter = filter
        self.refresh()

    def action_move(self, by: int) -> None:
        if self.cursor + by == -1 or (by == 1 and self.rows.done and self.cursor + 1 >= len(self.rows)):
            self.post_message(self.RanOff(self, by))
        self._start(self._moving(self.cursor + by))

    def action_page(self, pages: float) -> None:
        self.action_move(round(pages * max(self.size.height, 2)))

    def action_first(self) -> None:
        self._start(self._moving(0))

    def action_last(self) -> None:
        self._start(self._moving_to_end())

    def action_left(self) -> None:
        self.left = max(self.left - self._width // 4, 0)
        self.refresh()

    def action_right(self) -> None:
        self.left = min(self.left + self._width // 4, self.rows.overhang)
        self.refresh()

    def action_find(self, step: int) -> None:
        """Lines are wrapped first, so that no match lies out of sight."""
        if self.filter.is_empty:
            self.notify("There is no filter to find matches of.", timeout=2)
            return
        if not self.wrap:
            self.wrap = True
            self.show(self.rows, self.place)
        self._start(chain(self._job if self._job and self._sought else (), self._finding(step)), self._sought)

    def on_click(self, click: Click) -> None:
        self._start(self._moving(self.scroll_offset.y + click.y))

    def on_resize(self) -> None:
        width = self.scrollable_content_region.width - 1
        if width > 0 and width != self._width:
            self._width = width
            self.show(self.rows, self.place)
        elif not self._job:
            self._start(self._moving(self.cursor))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._job and not self.rows.done:
            self._start(self._growing(int(new_value) + _ROWS_AHEAD))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._page = self.rich_style  # slow enough to matter if asked for on each line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        colours, row = palette(self.app), self.scroll_offset.y + y
        if row >= len(self.rows):
            return Strip.blank(self.size.width, self._page)
        phrase = self.rows.draw(row, self.left, self.filter)
        at_cursor = row == self.cursor and self.has_focus
        gutter = Segment("▌" if at_cursor else " ", colours.primary)
        strip = Strip([gutter, *paint(phrase, self._width, role_styles(colours))], self._width + 1)
        return strip.apply_style(self._page + colours.cursor if at_cursor else self._page)

    def _start(self, job: Job, sought: Place | None = None) -> None:
        """Sets aside any other job: the user's last key is what counts."""
        self._job, self._sought = job, sought
        self._work()

    def _work(self) -> None:
        job, deadline = self._job, perf_counter() + _SLICE_S
        for _ in job or ():
            if perf_counter() > deadline:
                if not self._resuming:
                    self._resuming = True
                    self.set_timer(0.001, self._resume)
                break
        else:
            self._job = None
            self._measure()  # not after each slice: a new size costs a frame

    def _resume(self) -> None:
        self._resuming = False
        self._work()

    def _measure(self) -> None:
        """A new size makes Textual lay the screen out again, so records that fit all claim the same."""
        fills_pane = not self.styles.is_auto_height
        size = Size(self._width + 1, max(len(self.rows), self.size.height if fills_pane else 0))
        if size != self.virtual_size:
            self.virtual_size = size
            self.refresh()

    def _put_cursor(self, row: int, top: int | None = None) -> None:
        self.cursor = max(min(row, len(self.rows) - 1), 0)
        self._measure()
        top = self.scroll_offset.y if top is None else top
        top = min(max(top, self.cursor - max(self.size.height, 1) + 1), self.cursor)
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        if self.has_focus:
            self.post_message(self.CursorMoved())
        self.refresh()

    def _growing(self, count: float) -> Job:
        while len(self.rows) <= count and not self.rows.done:
            self.rows.grow()
            yield

    def _moving(self, row: int) -> Job:
        yield from self._growing(row + self.size.height)
        self._put_cursor(row)
        yield from self._growing(row + _ROWS_AHEAD)

    def _moving_to_end(self) -> Job:
        for step, _ in enumerate(self._growing(float("inf"))):
            if step % 500 == 499:  # shows the way going by, without drawing every row of it
                self._put_cursor(len(self.rows))
            yield
        self._put_cursor(len(self.rows))

    def _seeking(self, place: Place, height_on_screen: int) -> Job:
        rows = self.rows
        while not rows.done and (not rows or rows.place(len(rows) - 1) < place):
            rows.grow()
            yield
        row = rows.row_at(place)
        yield from self._growing(row + self.size.height)
        self._sought = None
        self._put_cursor(row, top=row - height_on_screen)
        yield from self._growing(row + _ROWS_AHEAD)

    def _finding(self, step: int) -> Job:
        row = self.cursor + step
        while row >= 0:
            yield from self._growing(row + self.size.height)
            if row >= len(self.rows):
                break
            if Role.MATCH in self.rows.draw(row, self.left, self.filter).roles:
                self._put_cursor(row)
                return
            row += step
            yield
        self.notify(f"No match {'below' if step > 0 else 'above'} the cursor.", timeout=2)
