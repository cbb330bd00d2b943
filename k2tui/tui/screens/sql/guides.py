"""What the SQL screen offers before anything is typed: templates, and the tables' columns."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from k2tui.query.sql.completion import short_type
from k2tui.query.sql.schema import OWN_COLUMNS, SqlColumn, walk_columns
from k2tui.query.sql.tables import ALL_RECORDS, MATCHES
from k2tui.query.sql.templates import SqlTemplate
from k2tui.tui.text import MUTED, safe, safe_lines
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList

_MOST_LISTED_COLUMNS = 200


class TemplateList(RowList[SqlTemplate]):
    DEFAULT_CSS = "TemplateList { height: 1fr; & > .note { border-top: solid $border-blurred; } }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open", "Run the template")]

    def __init__(self, ask: Callable[[str], None]) -> None:
        super().__init__()
        self._ask = ask

    def key(self, item: SqlTemplate) -> str:
        return item.title

    def columns(self, width: int) -> list[ListColumn]:
        return [ListColumn("Start from one of these, or type your own")]

    def cells(self, item: SqlTemplate, width: int, colours: Palette) -> Cell:
        return item.title, colours.text

    def note(self) -> Content:
        if self.current and self.has_focus:
            return safe_lines(self.current.sql, MUTED)
        return Content()

    def action_open(self) -> None:
        if self.current:
            self._ask(self.current.sql)


class TableListing(Static):
    DEFAULT_CSS = "TableListing { text-wrap: nowrap; text-overflow: ellipsis; }"

    def show(self, tables: Sequence[tuple[str, int, Sequence[SqlColumn]]]) -> None:
        """Lists each stream's table, given as its name, its number of records and its columns."""
        lines = []
        for name, records, columns in tables:
            fields = [
                (spelled, column)
                for spelled, column in walk_columns(columns)
                if column.name and spelled not in OWN_COLUMNS and not column.members
            ]
            lines.append(_line(name, "bold", f"{records:,}"))
            for spelled, column in fields[:_MOST_LISTED_COLUMNS]:
                lines.append(_line(f" {spelled}", "$text-secondary", short_type(column)))
            if fields[_MOST_LISTED_COLUMNS:]:
                lines.append(safe(f" and {len(fields) - _MOST_LISTED_COLUMNS:,} more", MUTED))
            lines.append(Content())
        lines += [
            _line(ALL_RECORDS, "bold", "every open stream"),
            _line(MATCHES, "bold", "what the filter shows"),
        ]
        own = safe_lines("\nIn every table:\n _time _stream _row _size\n _headers _content", MUTED)
        self.update(Content("\n").join([*lines, own]))


def _line(name: str, style: str, detail: str) -> Content:
    return Content.assemble(safe(name, style), " ", safe(detail, MUTED))
