"""Counts records by time, and arranges the counts as bars. A bar says whether all its time was read."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from k2tui.capture.block import pick
from k2tui.model import Window
from k2tui.query.base import MatchedBlock, Query

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000

_MOST_SLICES = 1500
# Each divides the next, so narrow slices add up exactly to wider ones.
_SLICES_MS = (
    *(1, 5, 10, 50, 100, 500),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 5, 10, 30)),
    *(HOUR, 3 * HOUR, 12 * HOUR),
    *(DAY << doublings for doublings in range(40)),
)
_BARS_MS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 250, 500),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12)),
    *(DAY << doublings for doublings in range(42)),
)


class Timeline:
    """Counts by time, in slices that widen as the span grows, so that there are never many."""

    def __init__(self) -> None:
        self.slice_ms = 1
        self.counts: Counter[int] = Counter()  # by the start of the slice

    def add(self, matched: MatchedBlock) -> None:
        block, rows, span = matched.block, matched.rows, matched.span
        oldest, newest = block.span
        until_ms = newest if span.until_ms is None else span.until_ms
        length = until_ms - (span.since_ms or oldest)
        self._widen(next(size for size in _SLICES_MS if length <= size * _MOST_SLICES))
        size = self.slice_ms
        if oldest // size == newest // size:  # so its timestamps need not be read
            self.counts[oldest - oldest % size] += len(rows)
            return
        stamps = sorted(pick(block.timestamps, rows))
        start = 0
        while start < len(stamps):
            slice_start = stamps[start] - stamps[start] % size
            end = bisect_left(stamps, slice_start + size, start)
            self.counts[slice_start] += end - start
            start = end

    def merge(self, other: "Timeline") -> None:
        self._widen(other.slice_ms)
        self._include(other.counts)

    def forget_before(self, timestamp_ms: int) -> None:
        """Drops older slices, so that an endless tail does not pile them up."""
        for start in [start for start in self.counts if start + self.slice_ms <= timestamp_ms]:
            del self.counts[start]

    def _widen(self, slice_ms: int) -> None:
        if slice_ms > self.slice_ms:
            narrow = self.counts
            self.counts = Counter()
            self.slice_ms = slice_ms
            self._include(narrow)

    def _include(self, counts: Counter[int]) -> None:
        for start, count in counts.items():
            self.counts[start - start % self.slice_ms] += count


class CountByTime(Query[Timeline]):
    def answer(self, blocks: Iterable[MatchedBlock]) -> Timeline:
        timeline = Timeline()
        for matched in blocks:
            if matched.rows:
                timeline.add(matched)
        return timeline

    def merge(self, total: Timeline, part: Timeline) -> Timeline:
        total.merge(part)
        return total


class Bar(Struct, frozen=True):
    since_ms: int
    until_ms: int
    total: int
    matches: int
    read: bool  # if not, some or all of its time was not read, and its counts may be too low
    counted: bool = True  # if not, its counts may still rise

    @property
    def window(self) -> Window:
        return Window(self.since_ms, self.until_ms)


class Histogram(Struct, frozen=True):
    bars: tuple[Bar, ...] = ()
    bar_ms: int = 0
    filtered: bool = False


def arrange(
    totals: Sequence[Timeline],
    matches: Sequence[Timeline],
    most_bars: int,
    *,
    axis: range,
    unread: Sequence[Window],
    counted: Window,
) -> Histogram:
    """Returns bars with round bounds that cover `axis`, in milliseconds. The first and last are cut to it."""
    if not axis:
        return Histogram()
    slice_ms = max(timeline.slice_ms for timeline in (*totals, *matches))
    size = next(
        size
        for size in _BARS_MS
        if size % slice_ms == 0 and axis[-1] // size - axis[0] // size < max(most_bars, 2)
    )
    numbers = range(axis[0] // size, axis[-1] // size + 1)
    all_counts = _by_bar(totals, size, numbers)
    match_counts = _by_bar(matches, size, numbers) if matches else all_counts
    holes = [_bounds(window) for window in unread]
    bars = []
    for number, total, matched in zip(numbers, all_counts, match_counts, strict=True):
        since, until = max(number * size, axis.start), min((number + 1) * size, axis.stop)
        is_read = not any(start < until and stop > since for start, stop in holes)
        is_counted = since in counted and until - 1 in counted
        # The scan for matches may be ahead of the one for totals.
        bars.append(Bar(since, until, max(total, matched), matched, is_read, is_counted))
    return Histogram(tuple(bars), size, bool(matches))


def _by_bar(timelines: Iterable[Timeline], size: int, numbers: range) -> list[int]:
    counts = [0] * len(numbers)
    for timeline in timelines:
        for start_ms, count in timeline.counts.items():
            if start_ms // size in numbers:
                counts[start_ms // size - numbers.start] += count
    return counts


def _bounds(window: Window) -> tuple[float, float]:
    since, until = window.since_ms, window.until_ms
    start = -math.inf if since is None else since
    stop = math.inf if until is None else until
    return start, stop
