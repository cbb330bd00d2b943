"""The key that opens the SQL screen."""

from k2tui.tui.actions.base import ActionGroup, command


class SqlActions(ActionGroup):
    TITLE = "Search"

    @command("colon", "Ask in SQL")
    def sql(self) -> None:
        histogram = self.context.records.histogram
        if histogram.has_focus and histogram.bar_ms:  # its chart is the starting point
            self.context.open_sql(histogram.spec.as_sql(self.view.search.fields(), histogram.bar_ms))
        else:
            self.context.open_sql()
