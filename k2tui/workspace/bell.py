"""Watches a tab's streams for new records that match a filter, so that the user can look away."""

from time import monotonic

from k2tui.filters import Filter
from k2tui.model import Masking
from k2tui.query import Search
from k2tui.reading import Phase
from k2tui.workspace.feed import Feed
from k2tui.workspace.view import View

QUIET_S = 10.0  # after a ring; matches in this time are counted in the next one


class Bell:
    """It has a search of its own, so the user can go on filtering the tab."""

    def __init__(self, view: View, now_ms: int) -> None:
        self.view = view
        self.asked_filter = view.filter
        self.search = Search([], view.search.workers)
        self._since_ms: dict[Feed, int] = {}  # in a replay, a record is new if it is this late
        self._next_rows: dict[Feed, int] = {}  # once a feed is live, its first row that is not yet counted
        self._searched_with: object = None
        self._was_masked = view.feeds[0].decoding.masking is not None
        self._count = 0
        self._quiet_until = 0.0
        for feed in view.feeds:
            if feed.snapshot().phase is Phase.LIVE:
                self._next_rows[feed] = feed.capture.end_row
        self.follow(view.filter, now_ms)

    def follow(self, wanted: Filter, now_ms: int) -> None:
        """Takes in a new read or stream of the tab, and a change of decoding or masking."""
        feeds = self.view.feeds
        self._since_ms = {feed: self._since_ms.get(feed, now_ms) for feed in feeds}
        self._next_rows = {feed: row for feed, row in self._next_rows.items() if feed in feeds}
        for feed in feeds:
            if feed not in self._next_rows:
                self._start_if_caught_up(feed)
        inputs = wanted, [(feed, feed.decoding) for feed in feeds]
        if inputs != self._searched_with:
            self._searched_with = inputs
            self.search.set_streams(self.view.streams)
            self.search.set_filter(wanted, {feed.stream: row for feed, row in self._next_rows.items()})

    def take_matches(self) -> int:
        """Returns the number of new matches since the last ring, or 0 if it is too soon for another."""
        for feed, next_row in self._next_rows.items():
            rows = self.search.rows(feed.stream)
            if new := len(rows) - rows.index_of(next_row):
                self._count += new
                self._next_rows[feed] = rows.row_at(len(rows) - 1) + 1
        if not self._count or monotonic() < self._quiet_until:
            return 0
        self._quiet_until = monotonic() + QUIET_S
        count, self._count = self._count, 0
        return count

    def why_it_cannot_ring(self, wanted: Filter, masking: Masking | None) -> str:
        """Returns the reason why no later record can ring it, or an empty string if one can."""
        from k2tui.masking.pseudonyms import PSEUDONYM

        status = self.search.snapshot()
        if status.error:
            return "its search failed"
        phases = [feed.snapshot().phase for feed in self.view.feeds]
        if status.done and not self._count and all(phase.has_ended for phase in phases):
            return "the read has ended or failed"
        if (
            self._was_masked
            and masking is None
            and PSEUDONYM.search(wanted.expanded.encode(errors="replace"))
        ):
            return "its filter matches only while masking is on"
        return ""

    def _start_if_caught_up(self, feed: Feed) -> None:
        if feed.snapshot().phase not in (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING):
            self._next_rows[feed] = feed.capture.first_row_from(self._since_ms[feed])
