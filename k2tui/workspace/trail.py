"""The trail that a tab is following, and the user's changes to it."""

from collections.abc import AsyncGenerator

from k2tui.filters import Filter
from k2tui.query import Search
from k2tui.query.trails.follower import Follower, Trail, TrailId


class LiveTrail:
    def __init__(self, value: str) -> None:
        self.given = [value]  # the first value, and the ids that the user added
        self.dropped: set[str] = set()
        self.latest = Trail((TrailId(value),))
        self._follower: Follower | None = None
        self._followed_over: object = None

    def is_in(self, wanted: Filter) -> bool:
        """Whether the filter still has the trail's term, which the user may have edited or removed."""
        return self.latest.filter in wanted.text

    def toggle(self, value: str) -> None:
        """Drops an id that is followed, or adds one that is not. The last given one stays."""
        if all(found.value != value for found in self.latest.followed):
            self.dropped.discard(value)
            self.given.append(value)
        elif self.given != [value]:
            self.dropped.add(value)
            self.given = [given for given in self.given if given != value]

    def trails(self, search: Search) -> AsyncGenerator[Trail]:
        """Yields the trail after each hop. Earlier scans are used again unless the records have changed."""
        window = search.filter.window
        records = window, [(stream, stream.capture.end_row, stream.decoding) for stream in search.streams]
        if self._follower is None or records != self._followed_over:
            self._follower = Follower(search.streams, search.workers, window)
            self._followed_over = records
        return self._follower.trails(list(self.given), set(self.dropped))
