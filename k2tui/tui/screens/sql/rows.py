"""A query's rows, at any length: only the pages in view are fetched, and only the lines in view are drawn."""

from datetime import UTC, tzinfo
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

from k2tui.printable import printable
from k2tui.query.sql.answer import SqlAnswer
from k2tui.query.sql.results import Cells
from k2tui.tui.text import fit
from k2tui.tui.themes import palette
from k2tui.tui.widgets.row_list import MOVES

LONGEST_CELL = 400
_PAGE_ROWS = 200
_KEPT_PAGES = 20
_WIDEST_COLUMN = 48  # unless all fit, or it is the last
_SHORTEST_HEADING = 12
_GAP = 2


class SqlRows(ScrollView, can_focus=True, inherit_bindings=False):
    """Line 0 is the heading, and does not scroll."""

    DEFAULT_CSS = "SqlRows { height: 1fr; overflow: hidden auto; background: $background; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        *MOVES,
        Binding("h,left", "sideways(-1)", "Move a column to the left"),
        Binding("l,right", "sideways(1)", "Move a column to the right"),
        Binding("enter", "screen.open_row", "Go to the row's records"),
        Binding("equals_sign", "screen.show_values", "Show the records with a column's values"),
        Binding("space", "screen.show_row", "Show the whole row"),
        Binding("y", "screen.copy_row", "Copy the row as JSON"),
        Binding("c", "screen.toggle_chart", "Hide or show the chart"),
        Binding("e", "screen.export", "Export the rows"),
        Binding("r", "screen.run", "Run the query again, with the records that have come since"),
    ]

    class Moved(Message):
        """The cursor is on another row, or its row has arrived."""

    def __init__(self) -> None:
        super().__init__()
        self.cursor = 0
        self._answer: SqlAnswer | None = None
        self._zone: tzinfo | None = UTC
        self._pages: dict[int, list[Cells]] = {}
        self._needed: list[int] = []  # the width of each column's widest cell so far
        self._widths: list[int] = []
        self._is_fetching = False

    @staticmethod
    async def first_page(answer: SqlAnswer, zone: tzinfo | None) -> list[Cells]:
        return await answer.cells(0, _PAGE_ROWS, zone, LONGEST_CELL)

    def show(self, answer: SqlAnswer, zone: tzinfo | None, first_page: list[Cells]) -> None:
        self.workers.cancel_node(self)
        self._answer = answer
        self._zone = zone
        self._pages = {}
        self._is_fetching = False
        self._needed = [1] * len(answer.columns)
        self._keep(0, first_page)
        self.scroll_to(0, 0, animate=False, immediate=True, force=True)
        self._go(0)

    @property
    def current(self) -> Cells | None:
        return self._row(self.cursor)

    @property
    def is_cut(self) -> bool:
        return self.max_scroll_x > 0

    def on_resize(self) -> None:
        self._lay_out()

    def on_click(self, event: Click) -> None:
        if event.y > 0:
            self._go(self.scroll_offset.y + event.y - 1)
            if event.chain == 2:
                self.call_later(self.run_action, "screen.open_row")

    def action_move(self, rows: int) -> None:
        self._go(self.cursor + rows)

    def action_page(self, pages: float) -> None:
        self.action_move(int(pages * max(self.scrollable_content_region.height - 1, 2)))

    def action_first(self) -> None:
        self._go(0)

    def action_last(self) -> None:
        self._go(self.virtual_size.height)

    def action_sideways(self, step: int) -> None:
        """Goes to the next column's start, or half a screen if that is nearer."""
        starts = [sum(self._widths[:index]) + _GAP * index for index in range(len(self._widths))]
        distances = [step * (start - self.scroll_offset.x) for start in starts]
        distance = min([self.size.width // 2, *(cells for cells in distances if cells > 0)])
        self.scroll_to(x=self.scroll_offset.x + step * distance, animate=False, immediate=True, force=True)

    def render_line(self, y: int) -> Strip:
        width, colours, answer = self.scrollable_content_region.width, palette(self.app), self._answer
        index = self.scroll_offset.y + y - 1
        if answer is None or (y and index >= answer.count):
            return Strip.blank(width, self.rich_style)
        cells = self._cells(answer, index) if y else self._headings(answer)
        left, right, x = self.scroll_offset.x, self.scroll_offset.x + width - 1, 0
        segments: list[Segment] = []
        for (text, style), column, room in zip(cells, answer.columns, self._widths, strict=True):
            if x + room + _GAP > left and x < right:
                cell = Strip([Segment(fit(text, room, right=column.is_number) + " " * _GAP, style)])
                segments += _cropped(cell, left - x, right - x, colours.muted)
            x += room + _GAP
        is_current = y > 0 and index == self.cursor
        sign = Strip([Segment("▸" if is_current else " ", colours.primary)])
        line = Strip.join([sign, Strip(segments)]).adjust_cell_length(width)
        if is_current:
            line = line.apply_style(colours.cursor if self.has_focus else colours.resting_cursor)
        return line.apply_style(self.rich_style)

    def _headings(self, answer: SqlAnswer) -> list[tuple[str, Style]]:
        style = palette(self.app).muted + Style(bold=True)
        return [(column.name, style) for column in answer.columns]

    def _cells(self, answer: SqlAnswer, index: int) -> list[tuple[str, Style]]:
        """The text and the style of each cell of a row. A row that has not arrived is fetched."""
        colours = palette(self.app)
        row = self._row(index)
        if row is None:
            self._fetch_soon()
            return [("…", colours.faint)] * len(answer.columns)
        cells = []
        for cell, column in zip(row, answer.columns, strict=True):
            if cell is None:
                cells.append(("NULL", colours.faint))
            elif column.is_number:
                cells.append((cell, colours.primary))
            else:
                cells.append((cell, colours.secondary if column.is_time else colours.text))
        return cells

    def _row(self, index: int) -> Cells | None:
        page, place = divmod(index, _PAGE_ROWS)
        rows = self._pages.get(page, [])
        if place < len(rows):
            return rows[place]
        return None

    def _go(self, row: int) -> None:
        self.cursor = max(0, min(row, self._answer.count - 1 if self._answer else 0))
        rows = Region(self.scroll_offset.x, self.cursor, 1, 2)
        # Without `force`, Textual does not scroll until the next layout has given a new answer its scrollbar.
        self.scroll_to_region(rows, animate=False, immediate=True, force=True)
        self.refresh()
        self.post_message(self.Moved())

    def _fetch_soon(self) -> None:
        if self._answer and not self._is_fetching:
            self._is_fetching = True
            self.run_worker(self._fetch(self._answer))

    async def _fetch(self, answer: SqlAnswer) -> None:
        """Fetches the pages in view. After a failure `_is_fetching` stays set, so that it is not retried."""
        while True:
            top = self.scroll_offset.y
            last = min(top + self.size.height, answer.count - 1)
            pages = range(top // _PAGE_ROWS, last // _PAGE_ROWS + 1)
            missing = [page for page in pages if page not in self._pages]
            if not missing:
                break
            page = missing[0]
            start = page * _PAGE_ROWS
            self._keep(page, await answer.cells(start, start + _PAGE_ROWS, self._zone, LONGEST_CELL))
            self.post_message(self.Moved())
        self._is_fetching = False

    def _keep(self, page: int, rows: list[Cells]) -> None:
        self._pages[page] = rows
        if len(self._pages) > _KEPT_PAGES:
            del self._pages[max(self._pages, key=lambda kept: abs(kept - page))]
        for index, cells in enumerate(zip(*rows, strict=True)):
            widest = max(cell_len(printable("NULL" if cell is None else cell)) for cell in set(cells))
            self._needed[index] = max(self._needed[index], widest)
        self._lay_out()

    def _lay_out(self) -> None:
        """Where room is short, headings are cut first, and then long values."""
        columns = self._answer.columns if self._answer else []
        headings = [cell_len(printable(column.name)) for column in columns]
        pairs = list(zip(self._needed, headings, strict=True))
        room = self.size.width - _GAP * len(headings)
        for longest in (LONGEST_CELL, *range(_WIDEST_COLUMN, _SHORTEST_HEADING - 1, -4)):
            widths = [max(cells, min(heading, longest)) for cells, heading in pairs]
            if sum(widths) <= room:
                break
        else:  # they cannot fit, so the rows scroll sideways
            widths = [min(max(pair), _WIDEST_COLUMN) for pair in pairs]
            if widths:
                widths[-1] = max(widths[-1], self._needed[-1])
        self._widths = widths
        width = sum(self._widths) + _GAP * (len(self._widths) - 1) + 1
        self.virtual_size = Size(width, self._answer.count + 1 if self._answer else 0)
        self.refresh()


def _cropped(cell: Strip, start: int, end: int, style: Style) -> Strip:
    """The part of a cell in view. An edge that hides text is marked, or 60.25 would read as 60."""
    start, end = max(start, 0), min(end, cell.cell_length)
    mark = Strip([Segment("…", style)])
    is_cut_at_start = cell.crop(0, start).text.strip() and cell.crop(start).text.strip()
    is_cut_at_end = cell.crop(end).text.strip()
    before = [mark] if is_cut_at_start else []
    after = [mark] if is_cut_at_end else []
    return Strip.join([*before, cell.crop(start + len(before), end - len(after)), *after])
