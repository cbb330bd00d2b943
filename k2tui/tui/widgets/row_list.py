"""A short table with a cursor, whose columns come and go with its width, and a note under it."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.events import Click
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Static

from k2tui.tui.text import fit
from k2tui.tui.themes import Palette, palette

Item = TypeVar("Item")
Cell = tuple[str, Style]

STEPS: list[BindingType] = [
    Binding("j,down", "move(1)", "Move down", show=False),
    Binding("k,up", "move(-1)", "Move up", show=False),
    Binding("ctrl+d", "page(0.5)", "Move half a page down", show=False),
    Binding("ctrl+u", "page(-0.5)", "Move half a page up", show=False),
    Binding("pagedown", "page(1)", "Move a page down", show=False),
    Binding("pageup", "page(-1)", "Move a page up", show=False),
]
MOVES: list[BindingType] = [
    *STEPS,
    Binding("g,home", "first", "Go to the first", show=False),
    Binding("G,end", "last", "Go to the last", show=False),
]


class ListColumn(NamedTuple):
    title: str
    width: int = 0  # 0 is an equal share of what the others leave
    right: bool = False


class _Lines(ScrollView, can_focus=False, inherit_bindings=False):
    """Draws rows by their number. A heading is row -1, and does not scroll."""

    def __init__(self, draw: Callable[[int, int], list[Segment]], has_heading: bool) -> None:
        super().__init__()
        self.heading_lines = int(has_heading)
        self._draw = draw

    def row_at(self, y: int) -> int:
        if y < self.heading_lines:
            return -1
        return y + self.scroll_offset.y - self.heading_lines

    def render_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        line = Strip(self._draw(self.row_at(y), width))
        return line.adjust_cell_length(width, self.rich_style).apply_style(self.rich_style)


class RowList(Vertical, Generic[Item], can_focus=True):
    """A table with a cursor. Subclasses give `key`, `columns` and `cells`, and perhaps `note` or `sign`."""

    DEFAULT_CSS = """
    RowList {
        & > _Lines { height: 1fr; overflow: hidden auto; }
        & > .note { max-height: 60%; padding: 0 1; }
        &.-empty > _Lines { display: none; }
        &.-empty > .note { max-height: 100%; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = MOVES
    HAS_HEADING: ClassVar[bool] = True

    def __init__(self, *, classes: str = "") -> None:
        super().__init__(classes=f"{classes} -empty")
        self.items: Sequence[Item] = ()
        self._cursor = 0
        self._lines = _Lines(self._draw, self.HAS_HEADING)
        self._note = Static(classes="note")

    def key(self, item: Item) -> str:
        """Returns what identifies the item, so that the cursor can keep it when the list changes."""
        raise NotImplementedError

    def columns(self, width: int) -> list[ListColumn]:
        raise NotImplementedError

    def cells(self, item: Item, width: int, colours: Palette) -> dict[str, Cell] | Cell:
        """Returns a cell for each column's title, or one for the whole line."""
        raise NotImplementedError

    def sign(self, item: Item) -> str:
        """Returns a character to put before the line. On the cursor's line, any sign is drawn as ▶."""
        return ""

    def note(self) -> Content:
        return Content()

    def action_open(self) -> None:
        """Answers Enter or a double click. By default it runs the dialog's `choose` action."""
        self.call_later(self.run_action, "screen.choose")

    @property
    def current(self) -> Item | None:
        if not self.items:
            return None
        return self.items[self._cursor]

    def compose(self) -> ComposeResult:
        yield self._lines
        yield self._note

    def on_mount(self) -> None:
        self.redraw()

    def set_items(self, items: Sequence[Item], *, stay_on_top: bool = False) -> None:
        """Replaces the rows. The cursor keeps its item or, with `stay_on_top`, its place on the first row."""
        place = self._cursor
        current_key = None
        if self.current is not None and not (stay_on_top and place == 0):
            current_key = self.key(self.current)
        keys = [self.key(item) for item in items]
        self.items = items
        if current_key in keys:
            self._cursor = keys.index(current_key)
        else:
            self._cursor = max(0, min(place, len(keys) - 1))
        self._lines.virtual_size = Size(0, len(items) + self._lines.heading_lines)
        self.set_class(not items, "-empty")
        self.redraw()
        if self._cursor != place:
            self.call_after_refresh(self._reveal)

    def select(self, key: str) -> None:
        rows = (row for row, item in enumerate(self.items) if self.key(item) == key)
        self._go(next(rows, self._cursor))

    def redraw(self) -> None:
        note = self.note()
        self._note.display = bool(note)
        self._note.update(note)
        self._lines.refresh()

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self.redraw()

    def action_move(self, rows: int) -> None:
        self._go(self._cursor + rows)

    def action_page(self, pages: float) -> None:
        self.action_move(int(pages * max(self._lines.size.height - 1, 2)))

    def action_first(self) -> None:
        self._go(0)

    def action_last(self) -> None:
        self._go(len(self.items))

    def on_click(self, event: Click) -> None:
        # One click only moves: opening a stream creates a subscription.
        if self._lines.region.contains_point(event.screen_offset):
            row = self._lines.row_at(event.screen_y - self._lines.region.y)
            if 0 <= row < len(self.items):
                self._go(row)
                if event.chain == 2:
                    self.action_open()

    def _go(self, row: int) -> None:
        row = max(0, min(row, len(self.items) - 1))
        if row != self._cursor:
            self._cursor = row
            self.redraw()
            self.call_after_refresh(self._reveal)  # the note may change the room that is left

    def _reveal(self) -> None:
        rows = Region(0, self._cursor, 1, 1 + self._lines.heading_lines)
        self._lines.scroll_to_region(rows, animate=False, immediate=True)

    def _draw(self, row: int, width: int) -> list[Segment]:
        if row >= len(self.items):
            return []
        colours = palette(self.app)
        columns = self.columns(width)
        if row < 0:
            titles = {column.title: (column.title, colours.muted) for column in columns}
            return [Segment(" "), *_laid_out(titles, columns, width - 1)]
        item = self.items[row]
        sign = self.sign(item)
        cells = _laid_out(self.cells(item, width, colours), columns, width - 1)
        if row != self._cursor:
            return [Segment(sign or " ", colours.primary), *cells]
        arrow = "▶" if sign else "▸"
        fill = colours.cursor
        if self.can_focus and not self.has_focus:
            fill = colours.resting_cursor
        return list(Segment.apply_style([Segment(arrow, colours.primary), *cells], fill))


def _laid_out(cells: dict[str, Cell] | Cell, columns: Sequence[ListColumn], width: int) -> list[Segment]:
    if not isinstance(cells, dict):
        return [Segment(fit(cells[0], width), cells[1])]
    widths = [column.width for column in columns]
    spare = width - sum(widths) - len(columns)
    while 0 in widths and spare > 0:
        share = -(-spare // widths.count(0))
        widths[widths.index(0)] = share
        spare -= share
    segments = []
    for column, room in zip(columns, widths, strict=True):
        text, style = cells[column.title]
        segments.append(Segment(fit(text, room, right=column.right) + " ", style))
    return segments
