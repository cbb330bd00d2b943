"""Finds a read's place again on a new subscription, although K2 has no offsets."""

from collections import Counter, deque
from collections.abc import Sequence

from k2tui.reading.plan import MARGIN_MS


class Bookmark:
    """Marks the last record delivered by three numbers, and then counts the records that come again.

    The numbers are the newest timestamp delivered, how many records had that timestamp, and how many older
    records followed the last of those. They are right only if batches were delivered in log order. A batch
    that was ordered by its timestamps, and stamped very late, may have been delivered too early. So the
    bookmark also notices when a record of such a batch comes again after the mark.
    """

    def __init__(self) -> None:
        self.newest_ms: int | None = None
        self.was_lost = False  # the records that it counts did not all come again, so the mark is a guess
        self._with_newest = 0
        self._after_newest = 0

        # After a rewind: how many of those two kinds have yet to come again.
        self._with_newest_to_drop = 0
        self._after_newest_to_drop = 0

        self._ordered_by_time: deque[Sequence[int]] = deque()  # the timestamps of recent such batches
        self._not_seen_again = Counter[int]()  # those timestamps, less the ones seen since the rewind

    @property
    def is_catching_up(self) -> bool:
        """Whether records that were delivered before the rewind are still to come."""
        return bool(self._with_newest_to_drop or self._after_newest_to_drop)

    def advance(self, stamps: Sequence[int], *, is_ordered_by_time: bool = False) -> None:
        """Moves the mark past a batch that was delivered."""
        newest_ms = max(stamps)
        if self.newest_ms is None or newest_ms > self.newest_ms:
            self.newest_ms = newest_ms
            self._with_newest = 0
        if newest_ms == self.newest_ms:
            self._with_newest += stamps.count(newest_ms)
            self._after_newest = stamps[::-1].index(newest_ms)
        else:
            self._after_newest += len(stamps)

        if is_ordered_by_time:
            self._ordered_by_time.append(stamps)
        forget_before_ms = self.newest_ms - 2 * MARGIN_MS
        while self._ordered_by_time and self._ordered_by_time[0][-1] < forget_before_ms:
            self._ordered_by_time.popleft()

    def rewind(self) -> None:
        """Notes that records will come again, from somewhere before the first with the newest timestamp."""
        self._with_newest_to_drop = self._with_newest
        self._after_newest_to_drop = self._after_newest
        since_ms = (self.newest_ms or 0) - MARGIN_MS  # older records may be skipped, and never seen again
        self._not_seen_again.clear()
        for stamps in self._ordered_by_time:
            self._not_seen_again.update(stamp for stamp in stamps if stamp >= since_ms)

    def stop_catching_up(self) -> None:
        if self.is_catching_up:
            self.was_lost = True
        self._with_newest_to_drop = 0
        self._after_newest_to_drop = 0

    def count_repeats(self, stamps: Sequence[int]) -> int:
        """Takes the next records, and returns how many of the first were delivered before the rewind."""
        for repeats, stamp in enumerate(stamps):
            if self.newest_ms is None or stamp > self.newest_ms or not self.is_catching_up:
                self.stop_catching_up()
                return repeats
            self._not_seen_again[stamp] -= 1
            if self._not_seen_again[stamp] <= 0:
                del self._not_seen_again[stamp]
            if not self._with_newest_to_drop:
                self._after_newest_to_drop -= 1
            elif stamp == self.newest_ms:
                self._with_newest_to_drop -= 1
        return len(stamps)

    def may_repeat(self, stamps: Sequence[int]) -> bool:
        """Returns whether records after the mark seem to have been delivered before. It is true only once."""
        if not self._not_seen_again or self._not_seen_again.keys().isdisjoint(stamps):
            return False
        self._not_seen_again.clear()
        return True
