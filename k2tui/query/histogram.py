"""Arranges counts over time as bars with round bounds, and knows which of that time was never read."""

from collections.abc import Iterable

from msgspec import Struct

from k2tui.model import Gap, Window
from k2tui.query.timeline import DAY, HOUR, MINUTE, SECOND, Timeline

_BARS_MS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 250, 500),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12)),
    *(DAY << doublings for doublings in range(42)),
)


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
    totals: Timeline,
    matches: Timeline | None,
    most_bars: int,
    *,
    axis: range,
    read: range,
    gaps: Iterable[Gap],
    counted: Window,
) -> Histogram:
    """Bars that cover `axis`. The first and the last are cut to it. Both ranges are in milliseconds."""
    if not axis:
        return Histogram()
    slice_ms = max(totals.slice_ms, matches.slice_ms if matches else 1)
    size = next(
        size
        for size in _BARS_MS
        if size % slice_ms == 0 and axis[-1] // size - axis[0] // size < max(most_bars, 2)
    )
    places = range(axis[0] // size, axis[-1] // size + 1)
    all_counts = _by_bar(totals, size, places)
    match_counts = _by_bar(matches, size, places) if matches else all_counts
    holes = [(gap.after_ms, gap.before_ms) for gap in gaps]
    bars = []
    for place, total, matched in zip(places, all_counts, match_counts, strict=True):
        since, until = max(place * size, axis.start), min((place + 1) * size, axis.stop)
        whole = since in read and until - 1 in read and not any(_cuts(*hole, since, until) for hole in holes)
        settled = since in counted and until - 1 in counted
        bars.append(Bar(since, until, max(total, matched), matched, whole, settled))  # either may be ahead
    return Histogram(tuple(bars), size, matches is not None)


def _by_bar(timeline: Timeline, size: int, places: range) -> list[int]:
    counts = [0] * len(places)
    for start_ms, count in timeline.counts.items():
        if start_ms // size in places:
            counts[start_ms // size - places.start] += count
    return counts


def _cuts(after_ms: int | None, before_ms: int | None, since_ms: int, until_ms: int) -> bool:
    ends = [end for end in (after_ms, before_ms) if end is not None]
    return bool(ends) and min(ends) < until_ms and max(ends) >= since_ms
