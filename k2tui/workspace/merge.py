"""One list of the rows of several captures, in order of time, with no index of every row.

Each stream is ordered by the running maximum of its timestamps, its merge key. That never falls, so a
stream keeps its log order however its timestamps jump, and a place in the list is a sum of binary searches.
"""

import heapq
from collections.abc import Iterator, Mapping
from itertools import islice

from k2tui.query.search import MatchingRows
from k2tui.workspace.feed import Feed, RecordRef

_STEP_GROWTH = 8
_MOST_KNOWN = 1000


class MergedRows:
    """The listed rows of several feeds as one list. A tie in time goes to the earlier feed."""

    def __init__(self, parts: Mapping[Feed, MatchingRows]) -> None:
        self._parts = parts
        self._feeds = list(parts)
        self._near_ms = 0  # where the last search ended, since the next is most often close by
        self._known: dict[int, RecordRef] = {}  # the records lately listed, by index
        self._known_for: list[tuple[int, int]] = []  # each part's first row and length at the time

    def __len__(self) -> int:
        return sum(map(len, self._parts.values()))

    def __contains__(self, ref: RecordRef) -> bool:
        return ref.row in self._parts.get(ref.feed, ())

    def order(self, ref: RecordRef) -> tuple[int, int, int]:
        """Returns a key that sorts records as the list does. A row out of range goes with the nearest."""
        capture, time_ms = ref.feed.capture, 0
        if capture and len(self._feeds) > 1:
            time_ms = capture.merge_key(min(max(ref.row, capture.first_row), capture.end_row - 1))
        return time_ms, self._feeds.index(ref.feed), ref.row

    def rows_at(self, ref: RecordRef) -> list[int]:
        """Returns each feed's first row that is not before `ref`."""
        time_ms, own_place, _ = self.order(ref)
        rows = []
        for place, feed in enumerate(self._feeds):
            if feed is ref.feed:
                rows.append(ref.row)
            elif place < own_place:  # an earlier feed's records of the same millisecond come first
                rows.append(feed.capture.first_row_from(time_ms + 1))
            else:
                rows.append(feed.capture.first_row_from(time_ms))
        return rows

    def index_of(self, ref: RecordRef) -> int:
        """Returns the number of listed records before `ref`, which need not be listed itself."""
        return sum(self._split_at(ref))

    def between(self, start: int, stop: int) -> list[RecordRef]:
        """Returns the listed records from index `start` up to `stop`, as far as there are any."""
        state = [(feed.capture.first_row, len(rows)) for feed, rows in self._parts.items()]
        if state != self._known_for or len(self._known) > _MOST_KNOWN:
            self._known, self._known_for = {}, state
        indexes = range(max(start, 0), min(stop, sum(length for _, length in state)))
        if not all(index in self._known for index in indexes):
            # One more than was asked for, from which the next page can start without a search.
            merged = heapq.merge(*map(self._from, self._feeds, self._split(indexes.start)), key=self.order)
            self._known.update(enumerate(islice(merged, len(indexes) + 1), indexes.start))
        return [self._known[index] for index in indexes]

    def forget(self) -> None:
        """Call it when the parts list other rows. Rows that are only added or dropped are noticed."""
        self._known.clear()

    def _from(self, feed: Feed, start: int) -> Iterator[RecordRef]:
        rows = self._parts[feed]
        return (RecordRef(feed, rows.row_at(index)) for index in range(start, len(rows)))

    def _split_at(self, ref: RecordRef) -> list[int]:
        return [rows.index_of(row) for rows, row in zip(self._parts.values(), self.rows_at(ref), strict=True)]

    def _split(self, index: int) -> list[int]:
        """Returns how many of the first `index` records of the list are each feed's."""
        if len(self._feeds) == 1 or index == 0:
            return [index] * len(self._feeds)
        if ref := self._known.get(index):
            return self._split_at(ref)
        time_ms = self._time_at(index)
        split, through = self._before(time_ms), self._before(time_ms + 1)
        for place, most in enumerate(through):  # records with exactly that key are listed feed by feed
            split[place] = min(split[place] + index - sum(split), most)
        return split

    def _time_at(self, index: int) -> int:
        """Returns the merge key of the record at `index`, by exponential search from the last result."""
        low, high, step = self._near_ms, self._near_ms + 1, 1
        while sum(self._before(low)) > index:
            low, high, step = low - step, low, step * _STEP_GROWTH
        while sum(self._before(high)) <= index:
            low, high, step = high, high + step, step * _STEP_GROWTH
        while high - low > 1:
            middle = (low + high) // 2
            if sum(self._before(middle)) <= index:
                low = middle
            else:
                high = middle
        self._near_ms = low
        return low

    def _before(self, time_ms: int) -> list[int]:
        """Returns how many listed records of each feed have a merge key below `time_ms`."""
        counts = [0] * len(self._feeds)
        for place, (feed, rows) in enumerate(self._parts.items()):
            if rows:
                counts[place] = rows.index_of(feed.capture.first_row_from(time_ms))
        return counts
