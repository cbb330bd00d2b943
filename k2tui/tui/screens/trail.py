"""Lists a trail's ids, so that the user can drop one or add one that was left alone."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from k2tui.query.trails.follower import Trail
from k2tui.questions.follow import trail_ids
from k2tui.tui import help_pages
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import safe
from k2tui.tui.widgets.answer_table import AnswerTable


class TrailDialog(Dialog[str]):
    """Gives the id that is to be dropped or added."""

    DEFAULT_CSS = "TrailDialog #about { margin: 0 1 1 1; }"
    AUTO_FOCUS = "AnswerTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "choose", "Drop this id, or add it"),
        Binding("minus", "choose_if(False)", "Drop this id"),
        Binding("plus,equals_sign", "choose_if(True)", "Add this id"),
        Binding("y", "copy", "Copy this id"),
    ]
    HINTS = ("enter", "drop or add"), ("y", "copy")

    help_page = help_pages.TRAIL

    def __init__(self, trail: Trail) -> None:
        super().__init__("The trail's ids", None, classes="-full")
        self._ids = trail_ids(trail)
        self._table = AnswerTable(None, 0)

    def compose_body(self) -> ComposeResult:
        caveats = safe(" ".join(self._ids.caveats), "$text-warning")
        yield Static(safe(f"{self._ids.summary}. ") + caveats, id="about")
        yield self._table

    def on_mount(self) -> None:
        self._table.show(self._ids, self._ids.table)

    def action_choose(self) -> None:
        if row := self._table.current:
            self.dismiss(row.key)

    def action_choose_if(self, is_left_alone: bool) -> None:
        if self._table.current and self._table.current.is_minor == is_left_alone:
            self.action_choose()

    def action_copy(self) -> None:
        if row := self._table.current:
            copy(self.app, row.key, "the id")
