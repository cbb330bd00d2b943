"""The field in which the user names the stream that records are sent to."""

from collections.abc import Sequence

from textual.suggester import SuggestFromList
from textual.widgets import Input

from k2tui.account.catalogue import Catalogue, Target
from k2tui.errors import UsageError
from k2tui.printable import printable


class DestinationInput(Input):
    """Free text, since a token without Config Read has no list to choose from."""

    def __init__(self, value: str, names: Sequence[str]) -> None:
        suggester = SuggestFromList(map(printable, names), case_sensitive=False)
        super().__init__(printable(value), "a stream's name or id", suggester=suggester, compact=True)

    async def resolve(self, catalogue: Catalogue) -> Target:
        if not self.value.strip():
            raise UsageError("No stream is chosen.", "Type the name or id of the one to send to.")
        return await catalogue.resolve(self.value)
