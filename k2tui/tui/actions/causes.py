"""The keys that look for a cause."""

from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.query import FieldList
from k2tui.tui.actions.base import ActionGroup, command

_MESSAGE_NAMES = ("message", "msg", "log", "k2kit-dlq-error", "error", "text", "path", "url")


class CauseActions(ActionGroup):
    TITLE = "Search"

    @command("W", "What is different about the matches?")
    async def explain(self) -> None:
        from k2tui.tui.screens.causes import ExplainDialog

        search = self.view_with_records.search
        if search.filter.is_empty:
            raise UsageError(
                "W compares the matches with the rest, so it needs a filter.",
                "Press / and filter on what went wrong, or on a time to see what changed then.",
            )
        if term := await self.app.push_screen_wait(ExplainDialog(search)):
            self.context.narrow(term)

    @command("M", "Group the messages by pattern")
    async def message_patterns(self) -> None:
        await self.patterns(_message_field(self.view_with_records.search.fields()))

    async def patterns(self, field: Field) -> None:
        from k2tui.tui.screens.causes import PatternsDialog

        dialog = PatternsDialog(self.view.search, field, self.context.zone, self.workspace.now_ms())
        if term := await self.app.push_screen_wait(dialog):
            self.context.narrow(term)


def _message_field(listing: FieldList) -> Field:
    """Returns the field that most records' message is in, or else the whole content."""
    common = [each.field for each in listing.fields if each.share >= 0.5 and "string" in each.types]
    named = (field for name in _MESSAGE_NAMES for field in common if field.last_key.lower() == name)
    return next(named, Field.json(())).shortest()
