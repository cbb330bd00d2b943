"""The keys that ask a question of the captured records."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.query.chart import ChartSpec
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.widgets.records_pane import record_title

if TYPE_CHECKING:
    from k2tui.tui.screens.top_values import FieldChoice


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
        from k2tui.tui.screens.fields import FieldsDialog

        view = self.view_with_records
        self._act_on(
            await self.app.push_screen_wait(FieldsDialog(view.search, view.columns, self.context.zone))
        )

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
        self.app.push_screen(DiffDialog(left, right, ordered[0].feed.decoding))

    async def top_values(self, field: Field) -> None:
        from k2tui.tui.screens.top_values import TopValuesDialog

        self._act_on(await self.app.push_screen_wait(TopValuesDialog(self.view.search, field)))

    def _act_on(self, chosen: "FieldChoice | None") -> None:
        histogram = self.context.records.histogram
        if isinstance(chosen, Field):
            self.context.toggle_column(chosen)
        elif isinstance(chosen, ChartSpec):  # a new measure keeps the split, and a new split the measure
            kept = histogram.spec
            histogram.spec = replace(chosen if chosen.field else kept, split=chosen.split or kept.split)
            self.context.screen.set_focus(histogram)
        elif chosen:
            self.context.narrow(chosen)
