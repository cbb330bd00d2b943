"""The keys that ask a question of the captured records."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.query import FieldList
from k2tui.query.chart import ChartSpec
from k2tui.questions import QUESTIONS
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.widgets.records_pane import record_title

if TYPE_CHECKING:
    from k2tui.tui.screens.answer import AnswerChoice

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
        if not any(feed.capture for feed in self.view.feeds):
            return
        if records.histogram.has_focus:
            self.context.screen.set_focus(records.table)
        else:
            self.context.screen.set_focus(records.histogram)

    @command("number_sign,F", "List the headers and fields, for top values and columns")
    async def fields(self) -> None:
        await self.ask("describe")

    @command("colon", "Ask in SQL")
    def sql(self) -> None:
        """Opens the SQL screen as it was left."""
        from k2tui.tui.screens.sql.screen import SqlScreen

        self.require_valid_filter()
        if not self.app.is_screen_installed("sql"):
            self.app.install_screen(SqlScreen(self.context), "sql")
        self.app.get_screen("sql", SqlScreen).open()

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
        if view is None or view.filter.is_empty:
            await self.ask("changes")
        else:
            await self.ask("explain")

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

    def _act_on(self, chosen: "AnswerChoice | None") -> None:
        if isinstance(chosen, Field):
            self.context.toggle_column(chosen)
        elif isinstance(chosen, ChartSpec):  # a new measure keeps the split, and a new split the measure
            kept = self.view.chart.spec
            measure = chosen if chosen.field else kept
            self.view.chart.spec = replace(measure, split=chosen.split or kept.split)
            self.context.screen.set_focus(self.context.records.histogram)
        elif isinstance(chosen, str):
            self.context.narrow(chosen)


def _message_field(listing: FieldList) -> Field:
    """Returns the field that most records' message is in, or else the whole content."""
    common = [seen.field for seen in listing.fields if seen.share >= 0.5 and "string" in seen.types]
    named = (field for name in _MESSAGE_NAMES for field in common if field.last_key.lower() == name)
    return next(named, Field.json(())).shortest()
