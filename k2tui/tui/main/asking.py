"""The commands that ask a question of the captured records."""

from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.tui.main.commands import Group, command
from k2tui.tui.widgets.records.pane import record_title


class Asking(Group):
    TITLE = "Search"

    @command("slash", "Filter the records")
    def edit_filter(self) -> None:
        self.desk.records.box.edit()

    @command("ctrl+l", "Clear the filter")
    def clear_filter(self) -> None:
        self.desk.records.box.apply("")

    @command("i", "Open the histogram")
    def histogram(self) -> None:
        records = self.desk.records
        if self.feed.capture:
            self.desk.screen.set_focus(records.table if records.histogram.has_focus else records.histogram)

    @command("number_sign,F", "List the headers and fields, for top values and columns")
    async def fields(self) -> None:
        from k2tui.tui.screens.fields import FieldsDialog

        records = self.desk.records
        chosen = await self.app.push_screen_wait(FieldsDialog(self.viewport.search, records.table.columns))
        if isinstance(chosen, Field):
            records.toggle_column(chosen)
        elif chosen:
            records.box.add_term(chosen)

    @command("d", "Compare a marked record with another")
    def compare(self) -> None:
        from k2tui.tui.screens.diff import DiffDialog

        marks, row, search = self.viewport.marks, self.viewport.row, self.viewport.search
        rows = sorted(marks | {row} if len(marks) == 1 and row is not None else marks)
        if len(rows) != 2:
            raise UsageError(
                "Comparing takes two records.", "Mark one with Space, then select or mark another."
            )
        left, right = ((record_title(each), search.capture.record(each)) for each in rows)
        self.app.push_screen(DiffDialog(left, right, search.decoding))

    async def top_values(self, field: Field) -> None:
        from k2tui.tui.screens.top_values import TopValuesDialog

        if term := await self.app.push_screen_wait(TopValuesDialog(self.feed.search, field)):
            self.desk.records.box.add_term(term)
            self.desk.screen.set_focus(self.desk.records.table)
