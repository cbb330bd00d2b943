"""The scrolling views of a record's headers and content, which lay out only the rows that they need."""

import asyncio
from base64 import b64encode
from collections.abc import Container, Generator, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, count
from time import perf_counter
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from k2tui.decoding import GLANCE_BYTES, Decoded, Kind, Role, unwrap_string
from k2tui.errors import UsageError
from k2tui.filters import EVERYTHING, Filter, highlights
from k2tui.model import DEAD_LETTER_PREFIX
from k2tui.printable import printable
from k2tui.tui.text import fit
from k2tui.tui.themes import palette
from k2tui.tui.widgets.detail.layout import (
    ContentPosition,
    Excerpt,
    HexRows,
    LineRows,
    Lines,
    PlainLines,
    RowLayout,
    TreeLines,
)
from k2tui.tui.widgets.detail.subject import Header, Member
from k2tui.tui.widgets.painting import Phrase, paint, role_styles
from k2tui.tui.widgets.row_list import MOVES

_SLICE_S = 0.006  # how long a layout job runs before it lets the app handle events
_ROWS_AHEAD = 500
_ROWS_LOOKED_AT = 200  # rows searched for a match before checking that the text has one at all
_SURE_STEPS = 2 * _ROWS_LOOKED_AT  # steps that run without a pause: enough to search those rows
_PIECE = 20_000  # characters searched in one step
_TOP = ContentPosition(0, 0)
_EMPTY = "‹empty›"
_WIDEST_ALIGNED_NAME = 20  # a longer one squeezes only its own value
_WHY_DEAD = f"{DEAD_LETTER_PREFIX}error"

# Work that may take longer than a frame. It yields wherever it can be paused.
LayoutJob = Iterator[None]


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
        self.rows: RowLayout = HexRows(b"")
        self.cursor = 0
        self.left = 0  # the characters of each value that are scrolled out of view
        self.wrap = True
        self.filter = EVERYTHING
        self._width = 0
        self._page = Style()
        self._job: LayoutJob | None = None
        self._sought: ContentPosition | None = None
        self._resuming = False
        self._is_unmoved = True  # the cursor belongs on the first match until the user puts it elsewhere

    @property
    def place(self) -> ContentPosition | None:
        """Where the cursor is or, while the rows are being laid out, where it will be."""
        if self._sought:
            return self._sought
        if self.cursor < len(self.rows):
            return self.rows.place(self.cursor)
        return None

    def show(self, rows: RowLayout, place: ContentPosition | None = None) -> None:
        """Lays `rows` out afresh, with the cursor at `place`, or else on the first match."""
        self.rows = rows
        rows.reset(self._width or 80, self.wrap)
        self.left = 0
        if place:
            self.seek(place)
        else:
            self._start_on_match()

    def seek(self, place: ContentPosition) -> None:
        height_on_screen = self.cursor - self.scroll_offset.y
        self._start(self._seeking(place, height_on_screen), place)
        self.refresh()

    def highlight(self, filter: Filter) -> None:
        self.filter = filter
        self.refresh()
        if not self.has_focus or (self._is_unmoved and not filter.is_empty):
            self._start_on_match()

    def _start_on_match(self) -> None:
        self._job = chain(self._seeking(_TOP, 0, ahead=0), self._to_first_match(), self._growing(_ROWS_AHEAD))
        self._sought = _TOP
        self._is_unmoved = True
        self._work()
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
        """Goes to the next match or the one before. It wraps lines first, so that none is hidden."""
        if self.filter.is_empty:
            self.notify("There is no filter to find matches of.", timeout=2)
            return
        if not self.wrap:
            self.wrap = True
            self.show(self.rows, self.place)
        job = self._finding(step)
        if self._job and self._sought:  # the cursor must reach its place before the search starts
            job = chain(self._job, job)
        self._start(job, self._sought)

    def on_click(self, click: Click) -> None:
        self._start(self._moving(self.scroll_offset.y + click.y))

    def on_resize(self) -> None:
        width = self.scrollable_content_region.width - 1
        if width > 0 and width != self._width:
            self._width = width
            place = None if self._is_unmoved else self.place
            self.show(self.rows, place)
        elif not self._job:
            self._job = self._moving(self.cursor)
            self._work()

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        if self._job:
            self._work()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._job and not self.rows.done:
            self._job = self._growing(int(new_value) + _ROWS_AHEAD)
            self._work()

    def render_lines(self, crop: Region) -> list[Strip]:
        self._page = self.rich_style  # slow enough to matter if asked for on each line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        colours = palette(self.app)
        row = self.scroll_offset.y + y
        if row >= len(self.rows):
            return Strip.blank(self.size.width, self._page)
        phrase = self.rows.draw(row, self.left, self.filter)
        at_cursor = row == self.cursor and self.has_focus
        sign = " "
        background = self._page
        if at_cursor:
            sign = "▌"
            background += colours.cursor
        gutter = Segment(sign, colours.primary)
        strip = Strip([gutter, *paint(phrase, self._width, role_styles(colours))], self._width + 1)
        return strip.apply_style(background)

    def _start(self, job: LayoutJob, sought: ContentPosition | None = None) -> None:
        """Starts `job` in place of any other, since the user's last key is what counts."""
        self._job = job
        self._sought = sought
        self._is_unmoved = False
        self._work()

    def _work(self) -> None:
        """Runs the job for a slice of time, and sets a timer for the rest."""
        # The next key acts on what is under the cursor, which must not depend on how busy the machine is.
        sure_steps = _SURE_STEPS if self.has_focus and self._is_unmoved else 0
        deadline = perf_counter() + _SLICE_S
        for step, _ in enumerate(self._job or ()):
            if step >= sure_steps and perf_counter() > deadline:
                if not self._resuming:
                    self._resuming = True
                    # Not `set_timer`, which never fires if the process is held up for longer than its delay.
                    asyncio.get_running_loop().call_later(0.001, self.call_later, self._resume)
                break
        else:
            self._job = None
            self._measure()  # not after each slice: a new size costs a frame

    def _resume(self) -> None:
        self._resuming = False
        self._work()

    def _measure(self) -> None:
        """Sets the height to scroll through. It is at least the pane's, so short records need no layout."""
        height = len(self.rows)
        if not self.styles.is_auto_height:
            height = max(height, self.size.height)
        size = Size(self._width + 1, height)
        if size != self.virtual_size:
            self.virtual_size = size
            self.refresh()

    def _put_cursor(self, row: int, top: int | None = None) -> None:
        self.cursor = max(min(row, len(self.rows) - 1), 0)
        self._measure()
        if top is None:
            top = self.scroll_offset.y
        top = min(max(top, self.cursor - max(self.size.height, 1) + 1), self.cursor)
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        if self.has_focus:
            self.post_message(self.CursorMoved())
        self.refresh()

    def _growing(self, rows: float) -> LayoutJob:
        while len(self.rows) <= rows and not self.rows.done:
            self.rows.grow()
            yield

    def _moving(self, row: int) -> LayoutJob:
        yield from self._growing(row + self.size.height)
        self._put_cursor(row)
        yield from self._growing(row + _ROWS_AHEAD)

    def _moving_to_end(self) -> LayoutJob:
        for step, _ in enumerate(self._growing(float("inf"))):
            if step % 500 == 499:  # scrolls now and then, to show progress
                self._put_cursor(len(self.rows))
            yield
        self._put_cursor(len(self.rows))

    def _seeking(self, place: ContentPosition, height_on_screen: int, ahead: int = _ROWS_AHEAD) -> LayoutJob:
        rows = self.rows
        while not rows.done and (not rows or rows.place(len(rows) - 1) < place):
            rows.grow()
            yield
        row = rows.row_at(place)
        yield from self._growing(row + self.size.height)
        self._sought = None
        self._put_cursor(row, top=row - height_on_screen)
        yield from self._growing(row + ahead)

    def _to_first_match(self) -> LayoutJob:
        if self.filter.is_empty:
            return
        for row in count():
            yield from self._growing(row + self.size.height)
            if row >= len(self.rows):
                return
            if row == _ROWS_LOOKED_AT:
                has_match = yield from self._has_match()
                if not has_match:
                    return
            if self._matches_at(row):
                top = 0
                if row >= self.size.height:
                    top = row - self.size.height // 3
                self._put_cursor(row, top)
                return
            yield

    def _has_match(self) -> Generator[None, None, bool]:
        """Whether the whole text has a match, which is far quicker to find out than by drawing its rows."""
        text = self.rows.source
        for start in range(0, len(text), _PIECE):
            if highlights(self.filter, text[max(start - 1000, 0) : start + _PIECE]):
                return True
            yield
        return False

    def _matches_at(self, row: int) -> bool:
        return Role.MATCH in self.rows.draw(row, self.left, self.filter).roles

    def _finding(self, step: int) -> LayoutJob:
        row = self.cursor + step
        while row >= 0:
            yield from self._growing(row + self.size.height)
            if row >= len(self.rows):
                break
            if self._matches_at(row):
                self._put_cursor(row)
                return
            row += step
            yield
        side = "below" if step > 0 else "above"
        self.notify(f"No match {side} the cursor.", timeout=2)


class ContentMode(StrEnum):
    """Pretty and raw show the decoded content. Hex and base64 show the stored bytes."""

    PRETTY = "pretty"
    RAW = "raw"
    HEX = "hex"
    BASE64 = "base64"


def content_rows(stored: bytes, decoded: Decoded, mode: ContentMode) -> RowLayout:
    if not (stored or decoded.data):
        return LineRows(PlainLines("This record has no content.", Role.NOTE))
    if mode is ContentMode.HEX:
        return HexRows(stored)
    if mode is ContentMode.BASE64:
        return LineRows(PlainLines(b64encode(stored).decode()))
    if mode is ContentMode.PRETTY and decoded.kind is Kind.BINARY:
        return HexRows(decoded.data)
    if mode is ContentMode.PRETTY and (decoded.has_fields or decoded.events):
        return LineRows(TreeLines(decoded.document.decode()))
    text = decoded.data.decode(errors="surrogateescape")
    if decoded.kind in (Kind.JSON, Kind.BAD_JSON):
        return LineRows(PlainLines(text, Role.JSON))
    return LineRows(PlainLines(text))


class ContentView(RowsView):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "fold", "Fold or unfold the field"),
        Binding("o", "fold_all", "Fold or unfold everything"),
    ]

    @property
    def subject(self) -> Member | None:
        """The JSON value under the cursor."""
        tree = self._tree
        place = self.place
        if tree and place and place.line < len(tree.outline):
            return Member(tree.outline, place.line)
        return None

    @property
    def _tree(self) -> TreeLines | None:
        if isinstance(self.rows, LineRows) and isinstance(self.rows.lines, TreeLines):
            return self.rows.lines
        return None

    def action_fold(self) -> None:
        if (tree := self._tree) and (place := self.place) and tree.outline.node(place.line).is_branch:
            self._set_folded(place.line, not tree.is_folded(place.line))

    def action_fold_all(self) -> None:
        if (tree := self._tree) and (place := self.place):
            line = place.line
            while tree.outline.parent(line) > 0:
                line = tree.outline.parent(line)
            tree.fold_all(not tree.all_folded)
            self.show(self.rows, ContentPosition(line, 0))

    def action_find(self, step: int) -> None:
        if (tree := self._tree) and tree.has_folds and not self.filter.is_empty:
            tree.fold_all(False)
            self.show(self.rows, self.place)
        super().action_find(step)

    def action_left(self) -> None:
        tree = self._tree
        place = self.place
        if self.left or not tree or not place:
            super().action_left()
        elif tree.outline.node(place.line).is_branch and not tree.is_folded(place.line):
            self._set_folded(place.line, folded=True)
        elif (parent := tree.outline.parent(place.line)) > 0:
            self.action_move(self.rows.row_at(ContentPosition(parent, 0)) - self.cursor)

    def action_right(self) -> None:
        if (tree := self._tree) and (place := self.place) and tree.is_folded(place.line):
            self._set_folded(place.line, folded=False)
        else:
            super().action_right()

    def on_click(self, click: Click) -> None:
        click.prevent_default()
        row = self.scroll_offset.y + click.y
        if row < len(self.rows):
            self.action_move(row - self.cursor)
            self.action_fold()

    def _set_folded(self, line: int, folded: bool) -> None:
        assert isinstance(self.rows, LineRows)
        assert self._tree
        self._tree.set_folded(line, folded)
        self.rows.redo_from(line)
        self.seek(ContentPosition(line, 0))


class HeaderLines(Lines):
    def __init__(self, headers: list[Header], unwrapped: Container[str]) -> None:
        self._headers = headers
        self._values = [_value(header, header.name in unwrapped) for header in headers]
        self._names = [printable(header.name[:256]) or _EMPTY for header in headers]
        widths = map(cell_len, self._names)
        self._name_width = max((width for width in widths if width <= _WIDEST_ALIGNED_NAME), default=0)

    def walk(self, start: int) -> Iterator[int | None]:
        return iter(range(start, len(self._headers)))

    def value(self, line: int) -> Excerpt:
        return self._values[line]

    def indent(self, line: int, width: int) -> int:
        return min(max(self._name_width, cell_len(self._names[line])) + 2, width * 2 // 3)

    def label(self, line: int, width: int, filter: Filter) -> Phrase:
        name = fit(self._names[line], self.indent(line, width) - 2) + "  "
        role = Role.KEYWORD if self._headers[line].name else Role.NOTE
        return Phrase.of(name, role).matched(filter)


def _value(header: Header, unwrap: bool) -> Excerpt:
    if unwrap and (inner := unwrap_string(header.text, GLANCE_BYTES)):
        if inner.kind is Kind.BINARY:
            text = inner.data.hex(" ")
        else:
            text = inner.data.decode(errors="surrogateescape")
        tag = "‹decoded›" if inner.complete else "‹decoded in part›"
        return Excerpt.of(f"{tag} {text}", Role.STRING)
    if not header.text:
        return Excerpt.of(_EMPTY, Role.NOTE)
    return Excerpt.of(header.text)


class HeadersView(RowsView):
    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self._headers: list[Header] = []
        self._unwrapped: set[str] = set()

    @property
    def subject(self) -> Header | None:
        if self._headers and (place := self.place):
            return self._headers[place.line]
        return None

    def show_headers(self, headers: dict[str, str]) -> None:
        """Shows the headers in the order sent, except that the reason for a dead letter comes first."""
        names = sorted(headers, key=lambda name: name != _WHY_DEAD)
        self._headers = [Header(name, headers[name]) for name in names]
        self.display = bool(headers)
        self.show(LineRows(HeaderLines(self._headers, self._unwrapped)))

    def toggle_unwrap(self, header: Header) -> None:
        """Shows the header decoded, or stops. Filters still see it as it was sent."""
        if header.name not in self._unwrapped and not unwrap_string(header.text, limit=1):
            raise UsageError("This header holds neither base64 nor JSON.")
        self._unwrapped ^= {header.name}
        self.show(LineRows(HeaderLines(self._headers, self._unwrapped)), self.place)
