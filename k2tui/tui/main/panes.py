"""The commands that move the focus from pane to pane."""

from k2tui.tui.main.commands import Group, command


class Panes(Group):
    TITLE = "Panes"

    @command("tab", "Go to the next pane")
    def next_pane(self) -> None:
        self._step(1)

    @command("shift+tab", "Go to the previous pane")
    def previous_pane(self) -> None:
        self._step(-1)

    @command("1", "Go to the streams")
    def streams(self) -> None:
        self.focus_sidebar(self.sidebar.streams)

    @command("2", "Go to the subscriptions, to see where a consumer is")
    def subscriptions(self) -> None:
        self.focus_sidebar(self.sidebar.subscriptions)

    @command("escape", "Go back to the records, and put notices away")
    def back(self) -> None:
        screen, table = self.desk.screen, self.desk.records.table
        self.app.clear_notifications()
        if not table.has_focus:
            screen.set_focus(table)
        elif screen.has_class("-zoomed"):
            screen.remove_class("-zoomed")
        elif (view := table.viewport) is not None:
            if view.shows_neighbours:
                view.toggle_neighbours()
            else:
                view.place = None
            table.moved()

    @command("x", "Give the pane the whole screen, or give it back")
    def zoom(self) -> None:
        self.desk.screen.toggle_class("-zoomed")

    def _step(self, direction: int) -> None:
        """Textual's own ring would pass over a pane that is hidden until it has the focus."""
        desk = self.desk
        panes = [desk.records, *([desk.detail] if desk.detail.record else [])]
        panes += [desk.sidebar.streams, desk.sidebar.subscriptions] if desk.sidebar else []
        now = next((place for place, pane in enumerate(panes) if pane.has_focus_within), 0)
        pane = panes[(now + direction) % len(panes)]
        if pane is desk.detail:
            desk.detail.focus_content()
        elif pane is desk.records:
            desk.screen.set_focus(desk.records.table)
        else:
            self.focus_sidebar(pane)
