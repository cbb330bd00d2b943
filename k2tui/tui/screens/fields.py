"""The headers and fields seen in a capture, from which to count, filter or make a column."""

from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar

from rich.cells import cell_len
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from k2tui.errors import FilterError
from k2tui.filters import Field, term
from k2tui.printable import printable
from k2tui.query import FieldList, Search, SeenField
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.screens.top_values import TopValuesDialog
from k2tui.tui.text import percent, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import plural


class _Fields(RowList[SeenField]):
    def __init__(self, columns: Collection[Field]) -> None:
        super().__init__()
        self._columns = columns
        self._name_cells = 0

    def show(self, rows: list[SeenField]) -> None:
        self._name_cells = max((cell_len(printable(self.key(seen))) for seen in rows), default=0)
        self.set_items(rows)

    def key(self, item: SeenField) -> str:
        return str(item.field)

    def columns(self, width: int) -> list[ListColumn]:
        name = ListColumn("NAME", min(max(self._name_cells + 2, 12), width // 2))
        return [
            name,
            ListColumn("IN", 5, right=True),
            ListColumn("VALUES", 7, right=True),
            ListColumn(" FOR EXAMPLE"),
        ]

    def cells(self, item: SeenField, width: int, colours: Palette) -> dict[str, Cell]:
        count = "many" if item.varied else str(len(item.values) or "")
        examples = ", ".join(value or '""' for value in item.values[:12])
        ink = colours.secondary if item.header is None else colours.accent
        return {
            "NAME": (self.key(item) + " ✓" * (item.field in self._columns), ink),
            "IN": (percent(item.share) if item.share else "rare" if count else "", colours.text),
            "VALUES": (count, colours.text),
            " FOR EXAMPLE": (f" {examples if count else 'not seen in the sample'}", colours.muted),
        }

    def action_open(self) -> None:
        self.call_later(self.run_action, "screen.choose")


class FieldsDialog(Dialog[str | Field]):
    """Gives a filter term, or a field whose column is to be added or removed."""

    DEFAULT_CSS = "FieldsDialog #about { margin: 1 1 0 1; } FieldsDialog Input { margin: 0 1 1 1; }"
    AUTO_FOCUS = "RowList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,number_sign", "choose", "Show the top values of this header or field"),
        Binding("equals_sign", "term(False)", "Keep records that have it"),
        Binding("minus", "term(True)", "Drop records that have it"),
        Binding("plus", "column", "Make it a column, or stop"),
        Binding("y,full_stop", "copy", "Copy its path"),
        Binding("slash", "find", "Find one by its name"),
        Binding("down", "browse", "Go back to the list"),
    ]
    HINTS = ("enter", "top values"), ("+", "column"), ("=", "has it"), ("-", "lacks it"), ("y", "copy")

    def __init__(self, search: Search, columns: Collection[Field]) -> None:
        super().__init__("Headers and fields", None, classes="-full")
        self._search = search
        self._list = _Fields(columns)
        self._box = Input(placeholder="/ find by name, or type any path", compact=True)
        self._shown: tuple[FieldList, str] | None = None

    def compose_body(self) -> ComposeResult:
        yield Static(id="about")
        yield self._box
        yield self._list

    def on_mount(self) -> None:
        self._show()
        self.set_interval(0.25, self._show)

    @on(Input.Submitted)
    def action_choose(self) -> None:
        if seen := self._list.current:
            self.set_focus(self._list)  # so that on the way back the keys are commands, not text
            self.app.push_screen(TopValuesDialog(self._search, seen.field), self._pass_on)

    def action_term(self, drop: bool) -> None:
        if seen := self._list.current:
            self.dismiss(term(seen.field, None, negate=drop))

    def action_column(self) -> None:
        if seen := self._list.current:
            self.dismiss(seen.field)

    def action_copy(self) -> None:
        if seen := self._list.current:
            copy(self.app, str(seen.field), "the path")

    def action_find(self) -> None:
        self._box.focus()

    def action_browse(self) -> None:
        self._list.focus()

    def _pass_on(self, chosen: str | None) -> None:
        if chosen:
            self.dismiss(chosen)

    @on(Input.Changed)
    def _show(self) -> None:
        survey, typed = self._search.fields(), self._box.value.strip()
        if (survey, typed) == self._shown:
            return
        self._shown = survey, typed
        rows = [seen for seen in survey.fields if typed.lower() in str(seen.field).lower()]
        if survey.sampled and not rows:
            with suppress(FilterError):  # the sample may have missed it, and its values can still be counted
                rows = [SeenField(Field.parse(typed), None, 0, (), False)]
        self._list.show(rows)
        self.query_one("#about", Static).update(safe(_about(survey)))


def _about(survey: FieldList) -> str:
    if not survey.sampled:
        return "No records have been looked at yet."
    headers = sum(seen.header is not None for seen in survey.fields)
    found = f"{plural(headers, 'header')} and {plural(len(survey.fields) - headers, 'field')}"
    more = " There are more." if survey.crowded else ""
    return f"{found} in a sample of {plural(survey.sampled, 'record')}.{more}"
