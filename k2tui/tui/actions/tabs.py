"""The keys that move between tabs and close them."""

from k2tui.errors import UsageError
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.actions.reading import ReadActions
from k2tui.tui.actions.sharing import ShareActions


class TabActions(ActionGroup):
    TITLE = "Tabs"

    @command("greater_than_sign", "Go to the next tab")
    def next_tab(self) -> None:
        self._step(1)

    @command("less_than_sign", "Go to the tab before")
    def previous_tab(self) -> None:
        self._step(-1)

    @command("ctrl+w", "Close the tab, and delete its subscription and capture")
    async def close_tab(self) -> None:
        feeds = self.view.feeds
        if len(feeds) > 1:
            raise UsageError("This tab is there while two streams are open.", "Close their own tabs.")
        if not await ShareActions(self.context).may_drop(feeds, f"Close {self.view.title}?"):
            return
        self.workspace.close(feeds)
        if self.workspace.view is None:
            ReadActions(self.context).choose_a_stream()

    def _step(self, direction: int) -> None:
        views = self.workspace.views
        if len(views) < 2:
            raise UsageError(
                "There is no other tab.", "Each stream that you open gets one. Press 1 to choose."
            )
        self.context.show(views[(views.index(self.view) + direction) % len(views)])
