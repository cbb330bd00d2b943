"""The one screen for a question's answer, which improves while the user looks at it."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import tzinfo
from pathlib import Path
from typing import Any, ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Button, Input, Static
from textual.worker import Worker

from k2tui.errors import K2tuiError, UsageError
from k2tui.filters import Field, bracketed
from k2tui.filters.lexer import tokenize
from k2tui.printable import json_line
from k2tui.query import Exported, Search
from k2tui.query.chart import ChartSpec
from k2tui.query.distribution import Distribution
from k2tui.questions import QUESTIONS
from k2tui.questions.answer import Answer, AnswerRow, CellKind
from k2tui.questions.base import Question
from k2tui.questions.export import save_answer
from k2tui.tui import help_pages
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog, Row
from k2tui.tui.screens.export import FormatDialog
from k2tui.tui.screens.mask_choice import may_save_unmasked
from k2tui.tui.screens.search import SearchBox
from k2tui.tui.text import MUTED, Hints, clipped, key_hints, safe
from k2tui.tui.widgets.answer_table import AnswerTable
from k2tui.tui.widgets.distribution import DistributionView
from k2tui.units import plural

# What the user chose: a term for the filter, a field whose column is to be added or removed, or a chart.
AnswerChoice = str | Field | ChartSpec

_EXPORT_FORMS = {".csv": "CSV, for a spreadsheet", ".ndjson": "NDJSON: an object a row"}


class AnswerDialog(Dialog[AnswerChoice]):
    """Closing it ends the question's scan."""

    DEFAULT_CSS = """
    AnswerDialog #about { margin: 0 1 1 1; max-height: 6; }
    AnswerDialog #search { margin: 0 1 1 1; }
    """
    AUTO_FOCUS = "#search, AnswerTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "Keep these records, or list this field's top values"),
        Binding("equals_sign", "keep", "Keep these records"),
        Binding("minus", "drop", "Drop these records"),
        Binding("y,ctrl+y", "copy", "Copy this value, path or filter"),
        Binding("e,ctrl+o", "export", "Export the rows"),
        Binding("number_sign", "ask('top')", "List the field's top values"),
        Binding("p", "ask('patterns')", "Group the field's values by pattern"),
        Binding("i", "chart", "Chart the field over time"),
        Binding("b", "split", "Split the histogram by the field"),
        Binding("plus", "column", "Make the field a column, or stop"),
        Binding("o", "order", "Put the newest first, or stop"),
        Binding("slash", "clear", "Start the search again"),
        Binding("down", "move(1)", "Move down"),
        Binding("up", "move(-1)", "Move up"),
        Binding("pagedown", "page(1)", "Move a page down"),
        Binding("pageup", "page(-1)", "Move a page up"),
    ]

    def __init__(self, question: Question[Any], search: Search, zone: tzinfo | None, now_ms: int) -> None:
        super().__init__(question.title, None, classes="-full")
        self.question = question.for_screen()
        self.help_page = help_pages.OF_QUESTIONS.get(question.name, help_pages.ANSWER)
        self.answer: Answer | None = None
        self.table = AnswerTable(zone, now_ms)
        self._search = search
        self._zone = zone
        self._now_ms = now_ms
        self._about = Static(safe("Reading a sample…", MUTED), id="about")
        self._distribution = DistributionView()
        self._box = SearchBox("type a name, or any path", self._find, self._is_command)
        self._is_newest_first = False
        self._following: Worker[None] | None = None

    def compose_body(self) -> ComposeResult:
        yield self._about
        yield self._distribution
        if self.question.is_searchable:
            self.table.can_focus = False  # so that typing always searches
            yield self._box
        yield self.table

    def compose_buttons(self) -> ComposeResult:
        close = Button("Close", id="cancel", compact=True)
        close.can_focus = False
        yield close

    def on_mount(self) -> None:
        self._show_hints()
        self._follow()

    def hints(self) -> Hints:
        if self.question.is_searchable:
            return (
                ("enter", "top values"),
                ("+", "column"),
                ("=", "has it"),
                ("-", "lacks it"),
            )
        hints = [("enter", "keep"), ("-", "drop"), ("y", "copy"), ("e", "export")]
        if self._time_column is not None:
            hints.append(("o", "newest first"))
        elif self.question.subject:
            hints += [("i", "chart"), ("b", "split")]
        return hints

    # The keys

    @on(Input.Submitted)
    def action_choose(self) -> None:
        if self.table.current and self.table.current.field:
            self.action_ask("top")
        else:
            self.action_keep()

    def action_keep(self) -> None:
        if term := self._current_filter():
            self.dismiss(term)

    def action_drop(self) -> None:
        if term := self._current_filter():
            self.dismiss(_negated(term))

    def action_copy(self) -> None:
        row = self.table.current
        if row and row.text is not None:
            what = "the path" if row.field else "the value"
            copy(self.app, row.text, what)
        elif term := self._current_filter():
            copy(self.app, term, "the filter")

    def action_export(self) -> None:
        if self.answer and self.answer.share_read == 1:
            is_masked = all(stream.decoding.masking for stream in self._search.streams)
            self.app.push_screen(AnswerExportDialog(self.answer, self.question, is_masked=is_masked))
        else:
            self.show_problem(UsageError("This answer is still from a sample.", "Wait for the whole of it."))

    def action_ask(self, name: str) -> None:
        """Asks another question about the field, over this one."""

        def come_back(choice: AnswerChoice | None) -> None:
            if choice:
                self.dismiss(choice)
            else:
                self._follow()

        if self._field is None:
            return
        question = QUESTIONS[name].create(self._field)
        if type(question) is not type(self.question) and self._following:
            self._following.cancel()  # which leaves the workers to the new question
            self.app.push_screen(AnswerDialog(question, self._search, self._zone, self._now_ms), come_back)

    def action_chart(self) -> None:
        if not (field := self._field):
            return
        if self.answer and self.answer.table:
            is_numeric = bool(self.answer.distributions)
        else:  # the key came before the first counts, so the stream's sample of values decides
            is_numeric = Distribution.of(self._search.fields().seen.get(field, ())).is_numeric
        if is_numeric:
            self.dismiss(ChartSpec("p95", field))
        else:
            self.dismiss(ChartSpec(split=field))

    def action_split(self) -> None:
        if self._field:
            self.dismiss(ChartSpec(split=self._field))

    def action_column(self) -> None:
        if self._field:
            self.dismiss(self._field)

    def action_order(self) -> None:
        self._is_newest_first = not self._is_newest_first
        self._fill()
        self.table.action_first()

    def action_clear(self) -> None:
        self._box.clear()

    def action_move(self, rows: int) -> None:
        self.table.action_move(rows)

    def action_page(self, pages: int) -> None:
        self.table.action_page(pages)

    @property
    def _field(self) -> Field | None:
        """The field of the row under the cursor, or else the one that the question is about."""
        row = self.table.current
        if row and row.field:
            return row.field
        return self.question.subject

    def _current_filter(self) -> str | None:
        row = self.table.current
        if not row:
            return None
        if row.filter is None and row.note:
            self.show_problem(UsageError(row.note))
        return row.filter

    # Searching the rows

    def _find(self, _: str) -> None:
        self._fill()
        self.table.action_first()

    def _is_command(self, character: str) -> bool:
        """A sign is text only where it continues a name, as `-` does in `event-type`."""
        if character not in ("#", "=", "-", "+", "/", "?"):
            return False
        typed = self._box.value.strip().lower()
        rows = self.answer.table if self.answer else ()
        return not (typed and any(typed + character in row.key.lower() for row in rows))

    def _found_rows(self, answer: Answer) -> list[AnswerRow]:
        typed = self._box.value.strip()
        if not typed:
            return list(answer.table)

        def distance(row: AnswerRow) -> tuple[bool, bool]:
            return _distance(row.field.label if row.field else row.key, typed)

        rows = sorted((row for row in answer.table if typed.lower() in row.key.lower()), key=distance)
        if not rows and (typed_row := self.question.row_for(self._completed(typed), answer)):
            return [typed_row]
        return rows

    def _completed(self, typed: str) -> str:
        """Until the answer is whole, returns the known field that `typed` is a part of, if there is one."""
        if self.answer and self.answer.share_read == 1:
            return typed
        known = [seen.field for seen in self._search.fields().fields]
        found = [field for field in known if typed.lower() in str(field).lower()]
        if not found:
            return typed
        return str(min(found, key=lambda field: _distance(field.label, typed)))

    # Showing the answer

    def _follow(self) -> None:
        async def show_each() -> None:
            try:
                async with aclosing(self.question.answers(self._search)) as answers:
                    async for answer in answers:
                        self.show(answer)
            except K2tuiError as error:
                self.show_problem(error)

        self._following = self.run_worker(show_each)

    def show(self, answer: Answer) -> None:
        self.answer = answer
        self._about.update(self._about_text(answer))
        self._distribution.show(answer.distributions)
        self._fill()
        self._show_hints()

    def _fill(self) -> None:
        answer = self.answer or Answer()
        rows = self._found_rows(answer)
        if self._is_newest_first and (column := self._time_column) is not None:
            rows.sort(key=lambda row: row.cells[column] or 0, reverse=True)
        self.table.show(answer, rows)

    @property
    def _time_column(self) -> int | None:
        if self.answer:
            for index, column in enumerate(self.answer.columns):
                if column.kind is CellKind.TIME:
                    return index
        return None

    def _show_hints(self) -> None:
        self.query_one("#hints", Static).update(key_hints(*self.hints(), ("?", "help")))

    def _about_text(self, answer: Answer) -> Content:
        summary = safe(answer.summary)
        if answer.share_read < 1:
            summary += safe(f" · from a sample so far, {int(answer.share_read * 100)}% read", "$text-primary")
        lines = [summary]
        if not self._search.filter.is_empty:
            lines.append(safe(clipped(f"/ {self._search.filter.text}", 72), MUTED))
        if answer.caveats:
            lines.append(safe(" ".join(answer.caveats), "$text-warning"))
        if answer.suggests_patterns:
            lines.append(Content("Nearly all differ: ") + key_hints(("p", "group them by pattern")))
        return Content("\n").join(lines)


def _distance(name: str, typed: str) -> tuple[bool, bool]:
    """Sorts the very name first, and then those that end with it."""
    return name != typed, not name.endswith(typed)


def _negated(term: str) -> str:
    tokens = tokenize(term)
    if len(tokens) == 1 and not term[0].isdigit():
        return f"-{term}"
    if term.startswith("-") and len(tokenize(term[1:])) == 1:
        return term[1:]
    if len(tokens) == 1:
        return f"not {term}"
    return f"not {bracketed(term)}"


class AnswerExportDialog(FormatDialog):
    UNIT = "row"

    def __init__(self, answer: Answer, question: Question[Any], *, is_masked: bool) -> None:
        self._answer = answer
        self._subject = question.subject
        self._is_masked = is_masked
        name = "-".join(question.title.lower().replace("?", "").replace(".", " ").split())
        super().__init__(f"Export {plural(len(answer.rows), 'row')}", name, _EXPORT_FORMS)

    def compose_body(self) -> ComposeResult:
        yield Row("Form", self.form_choice)
        yield self.name_row()

    async def write(self, path: Path, overwrite: bool) -> Exported | None:
        if self.form not in _EXPORT_FORMS:
            raise UsageError("Rows cannot be saved in that form.", "End the name with .csv or .ndjson.")
        if not self._is_masked and not await self._may_save_unmasked():
            return None
        return save_answer(self._answer, path, as_csv=self.form == ".csv", overwrite=overwrite)

    async def _may_save_unmasked(self) -> bool:
        values = self._values_by_field()

        async def in_one_piece() -> AsyncIterator[list[bytes]]:
            yield values

        return await may_save_unmasked(self.app, in_one_piece(), len(values))

    def _values_by_field(self) -> list[bytes]:
        """Returns each row's texts under its field's name, by which a password is recognised."""
        objects = []
        for row in (self._answer.unfolded or self._answer).table:
            field = row.field or self._subject
            cells = [cell for cell in row.cells if isinstance(cell, str)]
            if row.field:
                cells = (row.data or {}).get("examples", [])
            objects += [json_line({field.last_key if field else "": cell}).strip() for cell in cells]
        return objects
