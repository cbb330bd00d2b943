"""Parses what a user types while masking is on: its real values become pseudonyms first.

This is a step of its own. A front end whose user must not see real values leaves it out, since with it
that user could test guesses.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from k2tui.filters.ast import Filter
from k2tui.model import Masking


class TypedFilters:
    """With no `masking`, it changes nothing and does not load the masking package."""

    def __init__(self, masking: Masking | None) -> None:
        self.masking = masking
        self._numbers: dict[str, str] = {}  # the typed numbers that look like cards, by their pseudonyms

    def masked(self, text: str) -> str:
        """Returns the text that may be shown, copied and saved."""
        if self.masking is None:
            return text
        from k2tui.filters.pseudonyms import card_like_numbers, with_pseudonyms

        self._numbers |= card_like_numbers(text, self.masking)
        return with_pseudonyms(text, self.masking)

    def named(self, filters: Mapping[str, str]) -> Mapping[str, str]:
        return {name: self.masked(text) for name, text in filters.items()}

    def parse(self, text: str, parse: Callable[[str], Filter]) -> Filter:
        """A number that looks like a card may be an id that records show as it is, so both are sought."""
        masked = self.masked(text)
        wanted = parse(masked)
        if not self._numbers:
            return wanted
        from k2tui.filters.pseudonyms import with_numbers_too

        return replace(wanted, conditions=parse(with_numbers_too(masked, self._numbers)).conditions)
