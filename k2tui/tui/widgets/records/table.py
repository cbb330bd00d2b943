"""The list of records: its keys, its mouse and its scroll bar, at a cost that no number of rows changes."""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from k2tui.filters import Field
from k2tui.tui.themes import palette
from k2tui.tui.widgets.records.columns import Widths
from k2tui.tui.widgets.records.lines import Look, Painter
from k2tui.tui.widgets.records.viewport import Line, Viewport

_GUTTER = 2
_SCROLL_BAR = 1
_WHEEL_ROWS = 3


class _Drawn(NamedTuple):
    """Enough to tell whether a line must be drawn again."""

    item: Line
    selected: bool
    marked: bool
    is_neighbour: bool
    bar: str


# Not a ScrollView: that holds an offset, which a scan would shift, and lays the screen out as it grows.
class RecordsTable(Widget, can_focus=True):
    DEFAULT_CSS = """
    RecordsTable {
        height: 1fr;
        &.-empty { content-align: center middle; text-align: center; padding: 0 2; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j,down", "move(1)", "Move down"),
        Binding("k,up", "move(-1)", "Move up, and stop following"),
        Binding("ctrl+d", "page(0.5)", "Move half a page down"),
        Binding("ctrl+u", "page(-0.5)", "Move half a page up"),
        Binding("pagedown", "page(1)", "Move a page down"),
        Binding("pageup", "page(-1)", "Move a page up"),
        Binding("g,home", "first", "Go to the first record"),
        Binding("G,end", "last", "Go to the last record, and follow"),
        Binding("enter", "open", "Open the record"),
        Binding("space", "mark", "Mark the record, or unmark it"),
    ]

    class Moved(Message):
        """The user has changed what is selected or marked."""

    class Opened(Message):
        pass

    def __init__(self) -> None:
        super().__init__(classes="-empty")
        self.viewport: Viewport | None = None
        self.columns: Sequence[Field] = ()
        self.zone: tzinfo | None = UTC
        self._widths = Widths()
        self._painter: Painter | None = None
        self._lines: list[_Drawn] = []
        self._note = Content()

    def attach(self, viewport: Viewport | None) -> None:
        self.viewport, self._painter, self._widths = viewport, None, Widths()
        self.update()

    def say(self, note: Content) -> None:
        """What stands in the list's place while it has no rows."""
        if note != self._note:
            self._note = note
            self.refresh()

    def update(self) -> None:
        """Draws the lines that have changed."""
        before, self._lines = self._lines, self._lines_in_view()
        if bool(before) != bool(self._lines):
            self.set_class(not self._lines, "-empty")
        if self._prepare_painter() or len(before) != len(self._lines):
            self.refresh()
        elif changed := [y for y, line in enumerate(self._lines) if line != before[y]]:
            self.refresh(*(Region(0, y + 1, self.size.width, 1) for y in changed))

    def render(self) -> Content:
        return self._note

    def render_line(self, y: int) -> Strip:
        if not (self._lines and self._painter):
            return super().render_line(y)
        page, width = self.rich_style, self.size.width
        if y == 0:
            heading = [Segment(" " * _GUTTER), *self._painter.heading()]
            return Strip(heading).adjust_cell_length(width).apply_style(page)
        if y > len(self._lines):
            return Strip.blank(width, page)
        line, colours = self._lines[y - 1], self._painter.look.palette
        if line.is_neighbour and isinstance(line.item, int):
            body = self._painter.neighbour(line.item)
        else:
            body = self._painter.line(line.item)
        gutter = Segment(("▸" if line.selected else " ") + ("●" if line.marked else " "), colours.primary)
        fill = (
            page + (colours.cursor if self.has_focus else colours.resting_cursor) if line.selected else page
        )
        segments = Segment.adjust_line_length([gutter, *body], width - _SCROLL_BAR)
        bar = Segment(line.bar, page + colours.muted)
        return Strip([*Segment.apply_style(segments, fill), bar], width)

    def action_move(self, rows: int) -> None:
        if self.viewport:
            self.viewport.move(rows)
            self.moved()

    def action_page(self, pages: float) -> None:
        if self.viewport:
            self.viewport.page(round(pages * self.viewport.height))
            self.moved()

    def action_first(self) -> None:
        if self.viewport:
            self.viewport.select(0)
            self.moved()

    def action_last(self) -> None:
        if self.viewport:
            self.viewport.follow()
            self.moved()

    def action_open(self) -> None:
        if self.viewport:
            self.post_message(self.Opened())

    def action_mark(self) -> None:
        if self.viewport:
            self.viewport.toggle_mark()
            self.moved()

    def moved(self) -> None:
        self.update()
        self.post_message(self.Moved())

    def on_resize(self) -> None:
        self.update()

    def on_mouse_scroll_down(self) -> None:
        self._scroll(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-_WHEEL_ROWS)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.x >= self.size.width - _SCROLL_BAR:
            self.capture_mouse()
            self.on_mouse_move(event)
            return
        row = self._lines[event.y - 1].item if 0 < event.y <= len(self._lines) else None
        if self.viewport and isinstance(row, int):
            self.viewport.go_to(row)
            self.moved()

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self.viewport and self.app.mouse_captured is self:
            share = (event.y - 1) / max(self.viewport.height - 1, 1)
            self._scroll(round(share * (len(self.viewport) - self.viewport.height)) - self.viewport.top)

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            self.action_open()

    def _scroll(self, rows: int) -> None:
        if self.viewport:
            self.viewport.scroll(rows)
            self.moved()

    def _lines_in_view(self) -> list[_Drawn]:
        view = self.viewport
        if view is None:
            return []
        view.height = max(self.size.height - 1, 1)
        selected, thumb = view.row, _thumb(view)
        return [
            _Drawn(
                item,
                item == selected,
                item in view.marks,
                view.shows_neighbours and isinstance(item, int) and item not in view.search,
                "▐" if y in thumb else " ",
            )
            for y, item in enumerate(view.lines())
        ]

    def _prepare_painter(self) -> bool:
        """True if every line will look different."""
        if self.viewport is None:
            return False
        search, width = self.viewport.search, self.size.width - _GUTTER - _SCROLL_BAR
        look = Look(width, tuple(self.columns), search.filter, search.decoding, self.zone, palette(self.app))
        if not (self._painter and self._painter.look == look):
            self._painter = Painter(search.capture, look, self._widths)
        return self._painter.prepare([line.item for line in self._lines if isinstance(line.item, int)])


def _thumb(view: Viewport) -> range:
    """The lines that the scroll bar's thumb covers."""
    hidden = len(view) - view.height
    if hidden <= 0:
        return range(0)
    length = max(view.height * view.height // len(view), 1)
    start = round(view.top / hidden * (view.height - length))
    return range(start, start + length)
