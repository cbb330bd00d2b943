"""The SQL screen: runs what is typed, shows its rows and chart, and leads from a row to its records."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import ClassVar

import msgspec
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static, TextArea

from k2tui.capture.visible import visible_text
from k2tui.errors import K2tuiError, SqlError, UsageError
from k2tui.filters import with_term
from k2tui.query.sql.answer import SqlAnswer
from k2tui.query.sql.completion import SqlCompletion, complete_sql
from k2tui.query.sql.pattern_columns import span_as_typed
from k2tui.query.sql.schema import SqlColumn
from k2tui.query.sql.statement import SqlStatement
from k2tui.query.sql.tables import MATCHES, SqlTable, sql_tables, streams_of
from k2tui.query.sql.templates import sql_templates
from k2tui.tui import help_pages, times
from k2tui.tui.clipboard import copy
from k2tui.tui.context import ScreenContext
from k2tui.tui.screens.help import HelpDialog
from k2tui.tui.screens.sql.chart import SqlChartView
from k2tui.tui.screens.sql.dialogs import RowDialog, SqlExportDialog, ValuesChoice, values_dialog
from k2tui.tui.screens.sql.editor import SqlEditor
from k2tui.tui.screens.sql.guides import TableListing, TemplateList
from k2tui.tui.screens.sql.rows import LONGEST_CELL, SqlRows
from k2tui.tui.text import KEY, MUTED, Hints, explain, key_hints, progress_bar, safe
from k2tui.tui.widgets.status_line import KeysLine, StatusLine
from k2tui.units import plural, to_ms
from k2tui.workspace.feed import RecordRef

_NARROW_BELOW, _SHORT_BELOW = 120, 32


class SqlScreen(Screen[None], inherit_bindings=False):
    """The app keeps one of these, so its query and rows are still there when the user returns to it."""

    DEFAULT_CSS = """
    SqlScreen {
        #query { padding: 0 1; }
        SqlEditor { max-height: 35vh; }
        &.-short SqlEditor:blur { max-height: 2; }
        #message { padding: 0 2; max-height: 5; }
        #answer { height: 1fr; }
        #tables { width: 25%; min-width: 32; max-width: 46; padding: 0 1; }
        &.-narrow #tables { display: none; }
    }
    """
    AUTO_FOCUS = "SqlEditor"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Cancel the query, or go back"),
        Binding("q", "leave", "Return to the records"),
        Binding("colon", "edit(True)", "Type a new query"),
        Binding("i,tab,shift+tab", "edit(False)", "Edit the query"),
        Binding("ctrl+o", "templates", "Show the templates"),
        Binding("f1,question_mark", "help", "Show the help"),
    ]

    def __init__(self, context: ScreenContext) -> None:
        super().__init__()
        self._main = context
        self._workspace = context.workspace
        self._editor = SqlEditor(self._history, self._completion)
        self._message = Static(id="message")
        self._rows = SqlRows()
        self._chart = SqlChartView()
        self._templates = TemplateList(self.ask)
        self._pane = Vertical(self._templates, self._chart, self._rows, id="answer", classes="pane")
        self._listing = TableListing()
        self._header, self._footer = StatusLine(id="header"), KeysLine(id="footer")
        self._columns: dict[str, list[SqlColumn]] = {}
        self._answer: SqlAnswer | None = None
        self._is_opening = False
        self._failed_text: str | None = None  # the query whose error is on show
        self._shows_chart = True
        self._loading: asyncio.Task[None] | None = None
        self._query: asyncio.Task[None] | None = None
        self._started = self._seconds = 0.0
        self._preloaded = 0  # the records that were captured when loading last began
        self._loaded = (0, 0)  # the records loaded so far, and the total to load

    def open(self) -> None:
        if self not in self.app.screen_stack:
            self._is_opening = True
            self.app.push_screen(self)

    def compose(self) -> ComposeResult:
        yield self._header
        with Horizontal():
            with Vertical():
                with VerticalGroup(self._editor, self._editor.suggestions, id="query", classes="pane") as box:
                    box.border_title = "Query"
                yield self._message
                yield self._pane
            with VerticalScroll(self._listing, id="tables", classes="pane", can_focus=False) as listing:
                listing.border_title = "Tables"
        yield self._footer

    def on_mount(self) -> None:
        self._say(Content())
        self._show_pane(templates=True)
        self.set_interval(0.1, self._show_status)
        self.set_interval(1, self._load_new_records)

    def on_resize(self) -> None:
        width, height = self.app.size
        self.update_classes({"-narrow": width < _NARROW_BELOW, "-short": height < _SHORT_BELOW})

    def on_unmount(self) -> None:
        for task in filter(None, (self._loading, self._query)):
            task.cancel()

    def on_screen_resume(self) -> None:
        if self._is_opening:  # and not just back from a dialog
            self._is_opening = False
            self._show_tables()
            self.action_edit(True)
            self._load_ahead()

    def ask(self, query: str) -> None:
        self._editor.write(query)
        self.set_focus(self._editor)
        self.action_run()

    def action_run(self) -> None:
        if not self._editor.text.strip():
            self.action_templates()
            return
        if self._query:
            self._query.cancel()
        self._started = time.monotonic()
        self._say(_describe(self._answer))
        self._query = asyncio.create_task(self._run(self._editor.text))
        self.run_worker(self._report_end(self._query))
        self._show_status()

    def action_back(self) -> None:
        if self._query and self._query.cancel():
            self._say(safe("Cancelled.", "$text-warning"))
        elif self._answer and self._templates.display:
            self._show_pane(templates=False)
            self._rows.focus()
        else:
            self.action_leave()

    def action_leave(self) -> None:
        self.on_unmount()
        if self.is_active:
            self.app.pop_screen()

    def action_edit(self, anew: bool) -> None:
        self.set_focus(self._editor)
        if anew:
            self._editor.select_all()

    def action_templates(self) -> None:
        self._show_pane(templates=True)
        self.set_focus(self._templates)

    def action_help(self) -> None:
        self.app.push_screen(HelpDialog(help_pages.SQL, self))

    def action_toggle_chart(self) -> None:
        if not (self._answer and self._answer.can_chart):
            raise UsageError(
                "A chart needs a time in the first column, and numbers.",
                "Start with: select time_bucket(interval 1 minute, _time), count(*)",
            )
        self._shows_chart = not self._shows_chart
        self._show_pane(templates=False)

    def action_export(self) -> None:
        if self._answer and not self._is_running:  # or the next answer would close this one
            self.app.push_screen(SqlExportDialog(self._answer, is_masked=bool(self._workspace.masking)))

    def action_show_row(self) -> None:
        self._with_row(lambda line: self.app.push_screen(RowDialog(msgspec.json.format(line))))

    def action_copy_row(self) -> None:
        self._with_row(lambda line: copy(self.app, line, "the row"))

    def action_open_row(self) -> None:
        if answer := self._answer_with_rows:
            self.run_worker(self._open_row(answer, self._rows.cursor), group="row", exclusive=True)

    def action_show_values(self) -> None:
        if answer := self._answer_with_rows:
            self.run_worker(self._show_values(answer, row_first=False), group="row", exclusive=True)

    @on(SqlEditor.Left)
    def _focus_answer(self) -> None:
        self.set_focus(self._templates if self._templates.display else self._rows)

    @on(SqlRows.Moved)
    def _mark_time(self) -> None:
        moment = None
        with suppress(ValueError, TypeError):  # it is no time, or has not arrived
            text = (self._rows.current or [""])[0] or ""
            parsed = datetime.fromisoformat(text)
            moment = to_ms(parsed.replace(tzinfo=parsed.tzinfo or UTC))
        self._chart.mark(moment)
        self._show_status()

    @on(TextArea.Changed)
    def _drop_old_error(self) -> None:
        if self._failed_text not in (None, self._editor.text):
            self._say(_describe(self._answer))

    @on(TextArea.Changed)
    def on_descendant_focus(self) -> None:
        self._show_status()

    @property
    def _is_running(self) -> bool:
        return self._query is not None and not self._query.done()

    @property
    def _answer_with_rows(self) -> SqlAnswer | None:
        """The answer, unless it is empty or is about to be replaced."""
        if self._answer and self._answer.count and not self._is_running:
            return self._answer
        return None

    @property
    def _captured(self) -> int:
        return sum(feed.capture.end_row for feed in self._workspace.feeds)

    @property
    def _tables(self) -> dict[str, SqlTable]:
        view, streams = self._workspace.view, [feed.stream for feed in self._workspace.feeds]
        return sql_tables(streams, SqlTable(view.streams, view.filter) if view else None)

    @property
    def _usual_table(self) -> str:
        """The table of what the main screen shows."""
        view = self._workspace.view
        if view and view.filter.is_empty:
            for name, table in self._tables.items():
                if list(table.streams) == view.streams:
                    return name
        return MATCHES

    def _completion(self, text: str, cursor: int) -> SqlCompletion:
        return complete_sql(text, cursor, self._columns, self._usual_table)

    def _history(self) -> list[str]:
        """An earlier query may hold a real value, which must not come up on a masked screen."""
        return [visible_text(query, self._workspace.masking) for query in self._workspace.preferences.queries]

    def _note_progress(self, done: int, total: int) -> None:
        if not done:  # the first parts have been loaded, and have most of the columns
            self._show_tables()
        self._loaded = (done, total) if done < total else (0, 0)

    def _load_ahead(self) -> None:
        """Loads the tables while the user types or reads."""
        if self._loading is None or self._loading.done():
            self._preloaded = self._captured
            self._loading = asyncio.create_task(self._load())

    def _load_new_records(self) -> None:
        """A replay that is still running brings new records, and with them perhaps the first columns."""
        if self.is_current and self._captured > 1.1 * self._preloaded:
            self._load_ahead()

    async def _load(self) -> None:
        try:
            await self._workspace.sql.load(self._tables, self._note_progress)
        except K2tuiError as error:
            self._say(explain(error))
        finally:
            self._loaded = (0, 0)
        self._show_tables()

    async def _run(self, text: str) -> None:
        workspace = self._workspace
        span = partial(times.span, zone=self._main.zone, now=workspace.now_ms())
        workspace.preferences.add_query(text.strip())
        statement = await workspace.sql.read(text)
        self._refuse_unopened(statement)
        workspace.sql.clock = workspace.now_ms
        answer = await workspace.sql.run(
            statement, self._tables, self._note_progress, with_origins=True, span=span
        )
        previous = self._answer
        try:
            await self._present(answer)
        except BaseException:
            answer.close()
            raise
        self._seconds = time.monotonic() - self._started
        if previous:
            previous.close()
        self._show_tables()

    def _refuse_unopened(self, statement: SqlStatement) -> None:
        """A query never starts a download, so a stream of the account is a table only once it is open."""
        listed = self._main.sidebar.streams.items if self._main.sidebar else ()
        unopened = {stream.name.lower() for stream in listed} - set(map(str.lower, self._tables))
        for name, span in statement.tables.items():
            if name.lower() in unopened:
                raise SqlError(
                    f"{name} is not open.", "Press Esc, then 1, and open it from the streams.", span=span
                )

    async def _report_end(self, query: asyncio.Task[None]) -> None:
        text = self._editor.text
        await asyncio.wait([query])
        if not self._is_running:
            self._loaded = (0, 0)
        try:
            if not query.cancelled():
                query.result()
        except K2tuiError as error:
            self._say(explain(error))
            self._failed_text = text
            self.set_focus(self._editor)
            if isinstance(error, SqlError) and error.span:
                self._editor.show_fault(text, span_as_typed(text, error.span))

    async def _present(self, answer: SqlAnswer) -> None:
        zone = self._main.zone
        first_page = await SqlRows.first_page(answer, zone)
        if answer.can_chart:
            self._chart.show(await answer.chart(), zone, has_zone=answer.columns[0].has_zone)
        self._answer = answer
        self._shows_chart = not answer.lists_records or len(answer.columns) <= 3  # not for `select *`
        self._show_pane(templates=False)
        self._rows.show(answer, zone, first_page)
        self._say(_describe(answer))
        if self._editor.text == answer.text:  # or the user has gone on typing
            self.set_focus(self._rows)

    def _with_row(self, use: Callable[[str], object]) -> None:
        async def fetch(answer: SqlAnswer, index: int) -> None:
            line = (await answer.json(index, index + 1)).decode().strip()
            if self.is_active:
                use(line)

        if answer := self._answer_with_rows:
            self.run_worker(fetch(answer, self._rows.cursor), group="row", exclusive=True)

    async def _open_row(self, answer: SqlAnswer, index: int) -> None:
        origin = await answer.origin(index)
        if not self.is_active or answer is not self._answer:
            return
        if origin is None:
            await self._show_values(answer, row_first=True)
            return
        name, row = origin
        feeds = [
            feed
            for feed in self._workspace.feeds
            if feed.stream in streams_of(answer.basis.tables) and name in (None, feed.stream.name)
        ]
        if len(feeds) > 1:
            raise UsageError("This row does not say which stream it is from.", "Select _stream too.")
        if not (feeds and feeds[0].capture.first_row <= row < feeds[0].capture.end_row):
            raise UsageError("That record is no longer captured.", "Press r to run the query again.")
        self.action_leave()
        self._main.reveal(RecordRef(feeds[0], row))

    async def _show_values(self, answer: SqlAnswer, *, row_first: bool) -> None:
        """Asks for a column, and filters the records to those that have its values."""
        columns = answer.field_columns()
        if not columns:
            raise UsageError(
                "No column of this answer is a field of the records.",
                "Select a field such as an id, or _stream and _row.",
            )
        row = self._rows.cursor
        [cells] = await answer.cells(row, row + 1, longest=LONGEST_CELL)
        choice: ValuesChoice | None = await self.app.push_screen_wait(
            values_dialog(columns, cells, answer.count, row_first=row_first)
        )
        if choice is None:
            return
        table = answer.basis.tables[choice.column.table]
        views = [view for view in self._workspace.views if view.streams == list(table.streams)]
        if not views:
            raise UsageError("Those records are no longer open.", "Press r to run the query again.")
        term = await answer.values_term(choice.column, None if choice.all_rows else row)
        self.action_leave()
        self._main.show(views[0])
        self._main.set_filter(with_term(table.filter.expanded, term))

    def _say(self, message: Content) -> None:
        self._failed_text = None
        self._message.display = bool(message)
        self._message.update(message)

    def _show_pane(self, *, templates: bool) -> None:
        has_chart = self._shows_chart and self._answer is not None and self._answer.can_chart
        self._templates.display = templates
        self._rows.display = not templates
        self._chart.display = has_chart and not templates

    def _show_tables(self) -> None:
        """Brings the listing, the completions and the templates up to date with what is loaded."""
        tables, usual = self._tables, self._usual_table
        self._columns = {name: self._workspace.sql.columns(table) for name, table in tables.items()}
        stream_names = list(tables)[: len(self._workspace.feeds)]  # `records` and `matches` come after them
        streams = {name: self._columns[name] for name in stream_names}
        self._templates.set_items(sql_templates(usual, self._columns[usual], streams))
        self._editor.placeholder = safe(f"select count(*) from {usual}")
        self._editor.suggest()
        listed = sorted(streams, key=lambda name: name != usual)
        self._listing.show([(name, len(tables[name].streams[0].capture), streams[name]) for name in listed])

    def _show_status(self) -> None:
        if not self.is_current:
            return
        names = safe(", ".join(self._columns), MUTED)
        self._header.show([Content.assemble(("k2tui", KEY), "  ", ("SQL", "bold"), "  ", names)])
        self._footer.show([self._activity()], [key_hints(hint) for hint in self._hints()])
        title, place = "Templates", ""
        if self._answer and not self._templates.display:
            title = f"{plural(self._answer.count, 'row')} in {self._seconds:.2f} s"
            if self._rows.cursor:
                place = f"{self._rows.cursor + 1:,} of {self._answer.count:,}"
        if (title, place) != (self._pane.border_title, self._pane.border_subtitle or ""):
            self._pane.border_title, self._pane.border_subtitle = title, place

    def _activity(self) -> Content:
        done, total = self._loaded
        if total:
            what = plural(total, "record") if self._is_running else "the fields"
            return progress_bar(done / total) + f" Loading {what}"
        if self._is_running:
            return safe(f"Running, {time.monotonic() - self._started:.1f} s", "$text-primary")
        return Content()

    def _hints(self) -> Hints:
        """The keys that the footer offers. The first is shown last, and the most useful come next."""
        if self._is_running:
            return (("esc", "cancel"),)
        if self._editor.has_focus:
            below = "templates" if self._templates.display else "rows"
            return (
                ("esc", "back"),
                ("enter", "run"),
                ("↓", below),
                ("↑", "history"),
                ("^j", "new line"),
                ("f1", "help"),
            )
        if self._templates.display:
            return ("esc", "back"), ("enter", "run"), ("i", "type"), ("?", "help")
        hints = [("esc", "back"), ("enter", "records"), ("i", "edit")]
        if self._rows.is_cut:
            hints.append(("→", "more columns"))
        hints += [("=", "these values"), ("e", "export")]
        if self._answer and self._answer.can_chart:
            hints.append(("c", "chart"))
        return [*hints, ("space", "whole row"), ("^o", "templates"), ("?", "help")]


def _describe(answer: SqlAnswer | None) -> Content:
    """What an answer lacks, what it covers, and notes on its columns."""
    if answer is None:
        return Content()
    lines = [safe(caveat, "$text-warning") for caveat in answer.basis.caveats]
    lines.append(safe(answer.basis.coverage, MUTED))
    lines += [safe(note, "$text-secondary") for note in answer.basis.notes]
    return Content("\n").join(filter(None, lines))
