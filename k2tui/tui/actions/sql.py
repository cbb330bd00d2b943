"""The key that opens the SQL screen."""

from k2tui.tui.actions.base import ActionGroup, command


class SqlActions(ActionGroup):
    TITLE = "Search"

    @command("colon", "Ask in SQL")
    def sql(self) -> None:
        self.context.open_sql()
