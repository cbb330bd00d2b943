"""Up and Down through what was typed before, for the filter box and the SQL editor."""

from collections.abc import Callable, Sequence


class HistoryCursor:
    """A place among the earlier texts, after which comes the one that the user was typing."""

    def __init__(self, history: Callable[[], Sequence[str]]) -> None:
        self._history = history
        self._texts: list[str] = []
        self._place = 0

    def is_on(self, text: str) -> bool:
        """Whether `text` is still as the last step left it."""
        return bool(self._texts) and self._texts[self._place] == text

    def step(self, text: str, by: int) -> str | None:
        """Returns the text before or after `text`, or None past either end. An edit starts it afresh."""
        if not self.is_on(text):
            self._texts = [*(old for old in self._history() if old != text.strip()), text]
            self._place = len(self._texts) - 1
        if not 0 <= self._place + by < len(self._texts):
            return None
        self._place += by
        return self._texts[self._place]

    def reset(self) -> None:
        self._texts = []
