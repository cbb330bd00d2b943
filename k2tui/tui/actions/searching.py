"""The keys that ask a question of the captured records."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from k2tui.account.catalogue import Target
from k2tui.errors import K2tuiError, UsageError
from k2tui.filters import Field, with_window
from k2tui.filters.ast import Comparison, Text
from k2tui.filters.fields import quote
from k2tui.model import Window
from k2tui.query import FieldList
from k2tui.query.chart import ChartSpec
from k2tui.questions import QUESTIONS
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.widgets.records_pane import record_title

if TYPE_CHECKING:
    from k2tui.tui.screens.answer import AnswerChoice

_LONGEST_VALUE = 2000
_MESSAGE_NAMES = ("message", "msg", "log", "k2kit-dlq-error", "error", "text", "path", "url")


class SearchActions(ActionGroup):
    TITLE = "Search"

    @command("slash", "Filter the records")
    def edit_filter(self) -> None:
        self.context.records.box.edit()

    @command("ctrl+l", "Clear the filter")
    def clear_filter(self) -> None:
        self.context.set_filter("")

    @command("i", "Open the histogram")
    def histogram(self) -> None:
        records = self.context.records
        if any(feed.capture for feed in self.view.feeds):
            self.context.screen.set_focus(records.table if records.histogram.has_focus else records.histogram)

    @command("number_sign,F", "List the headers and fields, for top values and columns")
    async def fields(self) -> None:
        await self.ask("describe")

    @command("colon", "Ask in SQL")
    def sql(self) -> None:
        self.require_valid_filter()
        view, histogram = self.view, self.context.records.histogram
        is_on_chart = histogram.has_focus and histogram.bar_ms  # which is then the starting point
        self.open_sql(view.chart.spec.as_sql(view.search.fields(), histogram.bar_ms) if is_on_chart else "")

    @command("asterisk", "Find the selected value, or the filter's, in every stream")
    async def find_everywhere(self) -> None:
        from k2tui.tui.screens.replay import FindDialog

        self.require_valid_filter()
        workspace, view, value = self.workspace, self.view, self._value()
        origin, bounds = view.selected, view.filter.window
        window = self.feed.window & bounds
        targets = await self._every_stream()
        if unread := [target for target in targets if not workspace.holds(target, window)]:
            dialog = FindDialog(workspace.catalogue, unread, window, self.context.zone, value)
            if not (plan := await self.app.push_screen_wait(dialog)):
                return
            for target in [target for target in targets if not workspace.holds(target, plan.window)]:
                workspace.read(target, plan)
            bounds = bounds if plan.window == window else Window()
        self.context.show(workspace.views[0])
        if origin and origin.feed in self.view.feeds:
            self.view.viewport.rest_on(origin)
        self.context.set_filter(with_window(_anywhere(value), bounds, {}))

    @command("d", "Compare a marked record with another")
    def compare(self) -> None:
        from k2tui.tui.screens.diff import DiffDialog

        view = self.view_with_records
        refs = set(view.marked)
        if len(refs) == 1 and view.selected:
            refs.add(view.selected)
        if len(refs) != 2:
            raise UsageError(
                "Comparing takes two records.", "Mark one with Space, then select or mark another."
            )
        ordered = sorted(refs, key=view.viewport.captured.order)
        left, right = ((record_title(view, ref), ref.record) for ref in ordered)
        self.app.push_screen(DiffDialog(left, right, *(ref.feed.decoding for ref in ordered)))

    @command("W", "What is different about the matches? With no filter, what changed?")
    async def explain(self) -> None:
        self.require_valid_filter()
        view = self.workspace.view
        await self.ask("changes" if view is None or view.filter.is_empty else "explain")

    @command("M", "Group the messages by pattern")
    async def message_patterns(self) -> None:
        await self.ask("patterns", _message_field(self.view_to_query.search.fields()))

    async def ask(self, name: str, field: Field | None = None) -> None:
        """Shows the answer to a registered question, and acts on what the user chooses there."""
        from k2tui.tui.screens.answer import AnswerDialog

        if name == "changes":  # which may first have to read streams
            from k2tui.tui.actions.changes import ChangeActions

            await ChangeActions(self.context).show(lambda: self.ask("explain"))
            return
        search = self.view_to_query.search
        registration = QUESTIONS[name]
        if registration.takes_field and field is None:
            field = await self._pick_field(search.fields())
            if field is None:
                return
        question = registration.create(field)
        question.check(search.filter)
        dialog = AnswerDialog(question, search, self.context.zone, self.workspace.now_ms())
        self._act_on(await self.app.push_screen_wait(dialog))

    async def _pick_field(self, listing: FieldList) -> Field | None:
        from k2tui.tui.screens.search import PickDialog, PickOption

        options = [
            PickOption(str(seen.field), seen.field, ", ".join(seen.values[:3])) for seen in listing.fields
        ]
        options.append(PickOption("the whole content", Field.json(())))
        return await self.app.push_screen_wait(PickDialog[Field]("Of which field?", options))

    def open_sql(self, query: str = "") -> None:
        """Opens the SQL screen as it was left, and runs `query` if there is one."""
        from k2tui.tui.screens.sql.screen import SqlScreen

        if not self.app.is_screen_installed("sql"):
            self.app.install_screen(SqlScreen(self.context), "sql")
        self.app.get_screen("sql", SqlScreen).open(query)

    def _act_on(self, chosen: "AnswerChoice | None") -> None:
        if isinstance(chosen, Field):
            self.context.toggle_column(chosen)
        elif isinstance(chosen, ChartSpec):  # a new measure keeps the split, and a new split the measure
            kept = self.view.chart.spec
            self.view.chart.spec = replace(chosen if chosen.field else kept, split=chosen.split or kept.split)
            self.context.screen.set_focus(self.context.records.histogram)
        elif isinstance(chosen, str):
            self.context.narrow(chosen)

    def _value(self) -> str:
        conditions, value = self.view.filter.conditions, ""
        if subject := self.context.detail.subject:
            value = subject.text
        elif len(conditions) == 1 and isinstance(term := conditions[0], Text):
            value = term.text
        elif len(conditions) == 1 and isinstance(term := conditions[0], Comparison) and term.operator == "=":
            value = term.value if term.quoted or "*" not in term.value else ""
        if not value.strip():
            raise UsageError("There is no value to find.", "Open a record, and move to a header or a field.")
        if len(value) > _LONGEST_VALUE:
            raise UsageError("This value is too long for a filter.", "Filter on a part of it, then press *.")
        return value

    async def _every_stream(self) -> Sequence[Target]:
        if (sidebar := self.context.sidebar) is None:
            return []
        try:
            return sidebar.streams.listed or await self.workspace.catalogue.all_targets()
        except K2tuiError as error:
            self.app.notify(f"Only the open streams are searched. {error.message}", severity="warning")
            return []


def _message_field(listing: FieldList) -> Field:
    """Returns the field that most records' message is in, or else the whole content."""
    common = [each.field for each in listing.fields if each.share >= 0.5 and "string" in each.types]
    named = (field for name in _MESSAGE_NAMES for field in common if field.last_key.lower() == name)
    return next(named, Field.json(())).shortest()


def _anywhere(value: str) -> str:
    """Returns a term for `value` in any header, field or text. A number must not be part of a longer one."""
    if not (re.fullmatch(r"[\w.:@+-]+", value) and (value[0].isdigit() or value[-1].isdigit())):
        return quote(value)
    literal = re.sub(r"[.+]", r"\\\g<0>", value)
    before, after = r"(?<!\d)" * value[0].isdigit(), r"(?!\d)" * value[-1].isdigit()
    return f"/{before}{literal}{after}/"
