"""A list whose rows come, go and change places, while the cursor stays on the row that the user chose."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import ClassVar, Generic, TypeVar

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from k2tui.printable import printable
from k2tui.tui.themes import palette

Item = TypeVar("Item")

_MARGIN = 1  # for the cursor's mark
_FAR = 1_000_000


def widest(texts: Iterable[str]) -> int:
    """The cells that a column needs for these, up to more than any screen has."""
    return max((cell_len(printable(text[:200])) for text in texts), default=0)


class LiveList(ScrollView, Generic[Item], can_focus=True):
    """`draw` gives an item's line, or the heading for None, in so many cells. Enter is the screen's."""

    DEFAULT_CSS = "LiveList { height: 1fr; overflow-x: hidden; scrollbar-gutter: stable; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "Go to the next row"),
        Binding("up,k", "move(-1)", "Go to the row before"),
        Binding("pagedown,ctrl+d", "turn(1)", "Go down a page"),
        Binding("pageup,ctrl+u", "turn(-1)", "Go up a page"),
        Binding("home,g", f"move(-{_FAR})", "Go to the first row"),
        Binding("end,G", f"move({_FAR})", "Go to the last row"),
    ]

    def __init__(self, draw: Callable[[Item | None, int], list[Segment]]) -> None:
        super().__init__()
        self._draw = draw
        self._keys: list[Hashable] = []
        self._items: list[Item] = []
        self._cursor = 0
        self._moved = False  # until then the cursor is on the first row, whichever that is

    @property
    def chosen(self) -> Item | None:
        return self._items[self._cursor] if self._items else None

    def show(self, items: Mapping[Hashable, Item]) -> None:
        held = self._keys[self._cursor : self._cursor + 1] if self._moved else []
        self._keys, self._items = list(items), list(items.values())
        self.virtual_size = Size(0, len(items) + 1)
        cursor = self._keys.index(held[0]) if held and held[0] in items else 0
        if cursor != self._cursor:
            self._go_to(cursor)
        self.refresh()

    def action_move(self, steps: int) -> None:
        self._moved = True
        self._go_to(max(min(self._cursor + steps, len(self._items) - 1), 0))

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * (self.size.height - 1))

    async def on_click(self, event: events.Click) -> None:
        place = self.scroll_offset.y + event.y - 1
        if event.y and place < len(self._items):
            self.action_move(place - self._cursor)
            if event.chain == 2:
                await self.run_action("screen.choose")

    def _go_to(self, cursor: int) -> None:
        self._cursor = cursor
        top = min(max(self.scroll_offset.y, cursor - self.size.height + 2), cursor)
        self.scroll_to(y=top, animate=False, immediate=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        colours, width = palette(self.app), self.scrollable_content_region.width
        place = self.scroll_offset.y + y - 1
        if y and place >= len(self._items):
            return Strip.blank(width, self.rich_style)
        here = y > 0 and place == self._cursor
        cells = self._draw(self._items[place] if y else None, width - _MARGIN)
        line = Strip([Segment("▸" if here else " ", colours.primary), *cells]).adjust_cell_length(width)
        return line.apply_style(self.rich_style + colours.cursor if here else self.rich_style)
