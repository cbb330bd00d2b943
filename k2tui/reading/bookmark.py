"""Finds a read's place again on a new subscription, although K2 has no offsets."""

from collections.abc import Sequence


class Bookmark:
    """The newest timestamp delivered, how many records had it, and how many followed the last of those."""

    def __init__(self) -> None:
        self.newest_ms: int | None = None
        self.was_lost = False  # the records that it counts on have expired, so the place is a guess
        self._with_newest = self._after = 0
        self._to_drop = 0, 0

    @property
    def is_catching_up(self) -> bool:
        return self._to_drop != (0, 0)

    def advance(self, stamps: Sequence[int]) -> None:
        newest = max(stamps)
        if self.newest_ms is None or newest > self.newest_ms:
            self.newest_ms, self._with_newest = newest, 0
        if newest == self.newest_ms:
            self._with_newest += stamps.count(newest)
            self._after = stamps[::-1].index(newest)
        else:
            self._after += len(stamps)

    def rewind(self) -> None:
        """The records will now come again, from somewhere before the first with the newest timestamp."""
        self._to_drop = self._with_newest, self._after

    def already_delivered(self, stamps: Sequence[int]) -> int:
        """How many of the records that come next were delivered before the rewind."""
        with_newest, after = self._to_drop
        count = 0
        for stamp in stamps:
            if self.newest_ms is None or stamp > self.newest_ms or not (with_newest or after):
                self.was_lost |= bool(with_newest or after)
                with_newest = after = 0
                break
            if with_newest:
                with_newest -= stamp == self.newest_ms
            else:
                after -= 1
            count += 1
        self._to_drop = with_newest, after
        return count
