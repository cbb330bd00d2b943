"""The headers and fields seen in a capture, from which to count, filter or make a column."""

from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar

from rich.segment import Segment
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from k2tui.errors import FilterError
from k2tui.filters import Field, term
from k2tui.search import Search, SeenField, Survey
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.screens.top_values import TopValuesDialog, hints, percent
from k2tui.tui.text import fit, safe
from k2tui.tui.themes import palette
from k2tui.tui.widgets.live_list import LiveList, widest
from k2tui.units import plural


class FieldsDialog(Dialog[str | Field]):
    """Gives a filter term, or a field whose column is to be added or removed."""

    DEFAULT_CSS = "FieldsDialog #about { margin: 1 1 0 1; } FieldsDialog Input { margin: 0 1 1 1; }"
    AUTO_FOCUS = "LiveList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,number_sign", "choose", "Show the top values of this header or field"),
        Binding("equals_sign", "term(False)", "Keep records that have it"),
        Binding("minus", "term(True)", "Drop records that have it"),
        Binding("plus", "column", "Make it a column, or stop"),
        Binding("y,full_stop", "copy", "Copy its path"),
        Binding("slash", "find", "Find one by its name"),
        Binding("down", "browse", "Go back to the list"),
    ]

    def __init__(self, search: Search, columns: Collection[Field]) -> None:
        super().__init__("Headers and fields", None, classes="-full")
        self._search = search
        self._columns = columns
        self._list = LiveList(self._line)
        self._box = Input(placeholder="/ find by name, or type any path", compact=True)
        self._shown: tuple[Survey, str] | None = None
        self._longest = 0

    def compose_body(self) -> ComposeResult:
        yield Static(id="about")
        yield self._box
        yield self._list

    def compose_buttons(self) -> ComposeResult:
        yield hints(
            ("enter", "top values"), ("+", "column"), ("=", "has it"), ("-", "lacks it"), ("y", "copy")
        )
        yield from super().compose_buttons()

    def on_mount(self) -> None:
        self._show()
        self.set_interval(0.25, self._show)

    @on(Input.Submitted)
    def action_choose(self) -> None:
        if seen := self._list.chosen:
            self.app.push_screen(TopValuesDialog(self._search, seen.field), self._pass_on)

    def action_term(self, drop: bool) -> None:
        if seen := self._list.chosen:
            self.dismiss(term(seen.field, None, negate=drop))

    def action_column(self) -> None:
        if seen := self._list.chosen:
            self.dismiss(seen.field)

    def action_copy(self) -> None:
        if seen := self._list.chosen:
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
        survey, typed = self._search.survey(), self._box.value.strip()
        if (survey, typed) == self._shown:
            return
        self._shown = survey, typed
        rows = [seen for seen in survey.fields if typed.lower() in str(seen.field).lower()]
        if not rows:
            with suppress(FilterError):  # the sample may have missed it, and its values can still be counted
                rows = [SeenField(Field.parse(typed), None, 0, (), False)]
        self._longest = widest(str(seen.field) for seen in rows)
        self._list.show({seen.field: seen for seen in rows})
        self.query_one("#about", Static).update(safe(_about(survey)))

    def _line(self, seen: SeenField | None, width: int) -> list[Segment]:
        colours = palette(self.app)
        if seen is None:
            texts, inks = ("NAME", "IN", "VALUES", "FOR EXAMPLE"), [colours.muted] * 4
        else:
            name = str(seen.field) + " ✓" * (seen.field in self._columns)
            count = "many" if seen.varied else str(len(seen.values) or "")
            examples = ", ".join(value or '""' for value in seen.values[:12])
            share = percent(seen.share) if seen.share else "rare" if count else ""
            texts = (name, share, count, examples if count else "not seen in the sample")
            ink = colours.secondary if seen.header is None else colours.accent
            inks = [ink, colours.text, colours.text, colours.muted]
        name_cells = min(max(self._longest + 2, 12), width // 2)
        cells = (
            fit(texts[0], name_cells),
            texts[1].rjust(6),
            texts[2].rjust(8) + "  ",
            fit(texts[3], width - name_cells - 16),
        )
        return list(map(Segment, cells, inks))


def _about(survey: Survey) -> str:
    if not survey.sampled:
        return "No records have been looked at yet."
    headers = sum(seen.header is not None for seen in survey.fields)
    found = f"{plural(headers, 'header')} and {plural(len(survey.fields) - headers, 'field')}"
    more = " There are more." if survey.crowded else ""
    return f"{found} in a sample of {plural(survey.sampled, 'record')}.{more}"
