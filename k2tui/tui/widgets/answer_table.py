"""An answer's rows, laid out to fit the screen."""

from collections.abc import Sequence
from datetime import tzinfo

from rich.cells import cell_len
from rich.style import Style
from textual.content import Content

from k2tui.printable import printable
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.text import cell_text
from k2tui.tui.text import MUTED, safe, share_bar
from k2tui.tui.themes import Palette
from k2tui.tui.times import brief, needs_date
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList

_LONGEST_MEASURED = 200  # characters of a cell that count towards its column's width
_FILLER = ""  # the title of a last column that takes whatever room is left
_NARROWEST_TEXT = 12
_NARROWEST_BAR, _WIDEST_BAR = 4, 30
_LOWER_BARS = str.maketrans("▄▅▆▇█", "▃▄▄▅▆")  # or the sparklines of neighbouring rows would run together


class AnswerTable(RowList[AnswerRow]):
    """Text gets the room that it needs before bars and optional columns get any."""

    DEFAULT_CSS = "AnswerTable > .note { max-height: 5; padding: 1 1 0 1; }"

    def __init__(self, zone: tzinfo | None, now_ms: int) -> None:
        super().__init__()
        self._zone = zone
        self._now_ms = now_ms
        self._answer = Answer()
        self._is_dated = False
        self._has_seconds = True
        self._wanted_cells: list[int] = []  # for each column, the width that cuts nothing
        self._layouts: dict[int, list[ListColumn]] = {}  # by the table's width

    def show(self, answer: Answer, rows: Sequence[AnswerRow]) -> None:
        """Shows `rows`, which are the answer's own after any search or sorting."""
        self._answer = answer
        times: list[int] = []
        for index, column in enumerate(answer.columns):
            if column.kind is CellKind.TIME:
                times += [row.cells[index] for row in rows if row.cells[index] is not None]
        self._is_dated = any(needs_date(time, self._now_ms) for time in times)
        self._has_seconds = any(time % 60_000 for time in times)
        self._wanted_cells = [self._measure(index, rows) for index in range(len(answer.columns))]
        self._layouts.clear()
        self.set_items(rows, stay_on_top=True)

    def key(self, item: AnswerRow) -> str:
        return item.key

    def note(self) -> Content:
        if self.current:
            return safe(self.current.note, MUTED)
        if self._answer.share_read == 1:
            return safe(self._answer.why_empty)
        return safe("Nothing so far.")

    def columns(self, width: int) -> list[ListColumn]:
        if width not in self._layouts:
            self._layouts[width] = self._lay_out(width - 1)
        return self._layouts[width]

    def cells(self, item: AnswerRow, width: int, colours: Palette) -> dict[str, Cell]:
        widths = {column.title: column.width for column in self.columns(width)}
        cells: dict[str, Cell] = {_FILLER: ("", colours.text)}
        bar_colour = colours.primary
        for index, (column, value) in enumerate(zip(self._answer.columns, item.cells, strict=True)):
            style = colours.text
            if column.title in item.notable:
                style = colours.warning + Style(bold=True)
            elif item.is_minor or column.is_optional or column.kind is CellKind.TIME or value == "":
                style = colours.muted
            elif column.kind is CellKind.HISTORY:
                style = colours.secondary
            cells[column.title] = self._text(column, value, widths.get(column.title, 0)), style
            if column.has_bar:
                bar = share_bar(value or 0, widths.get(_bar_title(index), 0))
                bar_style = colours.muted if item.is_minor else bar_colour
                cells[_bar_title(index)] = bar, bar_style
                bar_colour = colours.secondary
        return cells

    def _text(self, column: AnswerColumn, value: object, width: int) -> str:
        if column.kind is CellKind.COUNT and value is not None:
            return f"{value:,}"
        if value == "" and not column.is_optional:
            return "(empty)"
        text = cell_text(column.kind, value, time=self._time, history_cells=width)
        if column.kind is CellKind.HISTORY:
            return text.translate(_LOWER_BARS)
        return text

    def _time(self, timestamp_ms: int) -> str:
        text = brief(timestamp_ms, self._zone, self._now_ms, dated=self._is_dated)
        if self._is_dated or self._has_seconds:
            return text
        return text.removesuffix(":00")

    def _measure(self, index: int, rows: Sequence[AnswerRow]) -> int:
        column = self._answer.columns[index]
        if column.kind is CellKind.HISTORY:
            return len(column.title)
        texts = [self._text(column, row.cells[index], 0)[:_LONGEST_MEASURED] for row in rows]
        return max(cell_len(printable(text)) for text in [column.title, *texts])

    def _widths(self, room: int) -> dict[int, int]:
        """Returns the width of each column that fits, by its index."""
        columns = self._answer.columns
        widths = dict(enumerate(self._wanted_cells))

        def spare() -> int:
            return room - sum(width + 1 for width in widths.values())

        for index, column in enumerate(columns):
            if column.kind is CellKind.HISTORY:
                widths[index] = max(min(room // 8, 24), widths[index])
        for index in reversed(range(len(columns))):
            if columns[index].is_optional and spare() < 0:
                widths[index] += spare()
                if widths[index] < _NARROWEST_TEXT:
                    del widths[index]
        texts = [index for index in widths if columns[index].kind is CellKind.TEXT]
        while spare() < 0 and texts:
            widest = max(texts, key=lambda index: widths[index])
            if widths[widest] <= _NARROWEST_BAR:
                break
            widths[widest] -= 1
        return widths

    def _lay_out(self, room: int) -> list[ListColumn]:
        columns = self._answer.columns
        widths = self._widths(room)
        spare = room - sum(width + 1 for width in widths.values())
        bars = sum(columns[index].has_bar for index in widths)
        bar_cells = min(spare // (bars or 1) - 1, _WIDEST_BAR)
        layout = []
        for index, width in widths.items():
            column = columns[index]
            is_figure = column.kind in (CellKind.COUNT, CellKind.SHARE, CellKind.RATIO)
            layout.append(ListColumn(column.title, width, right=is_figure))
            if column.has_bar and bar_cells >= _NARROWEST_BAR:
                layout.append(ListColumn(_bar_title(index), bar_cells))
        if layout:  # the cursor's line runs across the whole table
            layout.append(ListColumn(_FILLER))
        return layout


def _bar_title(index: int) -> str:
    """Returns a blank title that no other column has, since columns are looked up by title."""
    return " " * (index + 1)
