"""The commands that move about the screen and change how records are shown."""

from datetime import UTC

from k2tui.errors import UsageError
from k2tui.tui.main.commands import Group, command


class Viewing(Group):
    TITLE = "View"

    @command("f", "Follow the newest record")
    def follow(self) -> None:
        self.desk.records.table.action_last()

    @command("z", "Show or hide the neighbours of a match")
    def neighbours(self) -> None:
        if self.feed.search.filter.is_empty:
            raise UsageError("There is no filter, so every record's neighbours are in view.")
        self.viewport.toggle_neighbours()
        self.desk.records.table.moved()

    @command("n", "Go to the next match")
    def next_match(self) -> None:
        row = self.viewport.row
        self._go(None if row is None else self.feed.search.next_match(row), "There is no later match.")

    @command("N", "Go to the previous match")
    def previous_match(self) -> None:
        row = self.viewport.row
        self._go(None if row is None else self.feed.search.previous_match(row), "There is no earlier match.")

    @command("right_square_bracket", "Go to the next marked record")
    def next_mark(self) -> None:
        row = self.viewport.row or 0
        self._go(min((mark for mark in self.viewport.marks if mark > row), default=None), _NO_MARK)

    @command("left_square_bracket", "Go to the previous marked record")
    def previous_mark(self) -> None:
        row = self.viewport.row or 0
        self._go(max((mark for mark in self.viewport.marks if mark < row), default=None), _NO_MARK)

    @command("U", "Unmark all records")
    def unmark(self) -> None:
        self.viewport.marks.clear()
        self.desk.records.table.moved()

    @command("A", "Reset the columns to the automatic ones")
    def reset_columns(self) -> None:
        self.desk.records.reset_columns()

    @command("v", "Show the content as pretty, raw, hex or base64")
    def cycle_view(self) -> None:
        self.desk.detail.cycle_view()

    @command("w", "Wrap long lines, or stop")
    def wrap(self) -> None:
        self.desk.detail.toggle_wrap()

    @command("T", "Show times in UTC or in local time")
    def switch_zone(self) -> None:
        self.desk.records.set_zone(None if self.desk.records.table.zone else UTC)

    @command("V", "Choose how this stream's content is decoded")
    async def choose_decoding(self) -> None:
        from k2tui.tui.screens.decoding import DecodingDialog

        dialog = DecodingDialog(self.feed.title, self.feed.search.decoding, self.desk.detail.record)
        if decoding := await self.app.push_screen_wait(dialog):
            self.desk.records.set_decoding(decoding)

    def _go(self, row: int | None, otherwise: str) -> None:
        if row is None:
            self.app.notify(otherwise, timeout=2)
        else:
            self.desk.records.reveal(row)


_NO_MARK = "No record is marked in that direction. Space marks one."
