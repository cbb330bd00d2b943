"""Finds the span in which a share differs most from the rest of the time, and measures how sure that is.

The likelihood ratio of the span is divided by the series' own overdispersion, since real traffic is far
noisier than a binomial. Everything here is in cells of time; axis.py turns those into times.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import sub
from typing import NamedTuple

from k2tui.query.significance import Contrast

LEAST_SCORE = 30
SURE_SCORE = 45  # where there are so many candidates that chance would reach the least
LEAST_ODDS = 1.5

_SEARCH_STEPS = 4
_PARTS = 8  # of a span, in which its steadiness is measured
_FEWEST_GROUPS = 6  # from which a dispersion is estimated
_ENOUGH_HITS = 10
_LARGEST_CLUMP = 30


class ShareSeries:
    """In each cell, `hits` of `totals` records had some property.

    `clump_size` is how many records count as one observation, since they come together, as a session's do.
    """

    def __init__(self, hits: Sequence[float], totals: Sequence[float], clump_size: float = 1) -> None:
        self.clump_size = clump_size
        self.hits = hits
        self.totals = totals
        self._hit_sums = [0, *accumulate(hits)]
        self._total_sums = [0, *accumulate(totals)]

    def __len__(self) -> int:
        return len(self.hits)

    def complement(self) -> "ShareSeries":
        return ShareSeries(list(map(sub, self.totals, self.hits)), self.totals, self.clump_size)

    def inside(self, start: int, stop: int) -> tuple[float, float]:
        """Returns the hits and the total of these cells."""
        start, stop = max(start, 0), min(stop, len(self))
        hits = self._hit_sums[stop] - self._hit_sums[start]
        return hits, self._total_sums[stop] - self._total_sums[start]

    def outside(self, start: int, stop: int) -> tuple[float, float]:
        hits, total = self.inside(start, stop)
        return self._hit_sums[-1] - hits, self._total_sums[-1] - total

    def share(self, start: int, stop: int) -> float:
        hits, total = self.inside(start, stop)
        if total:
            return hits / total
        return 0.0


class Shift(NamedTuple):
    """The cells from `start` up to `stop`, in which the share was `after`. Otherwise it was `before`."""

    start: int
    stop: int
    before: float
    after: float
    odds: float  # the larger odds over the smaller
    edge_odds: float  # the same, just before and just after `start`
    excess: float  # records more, or fewer, than `before` predicts
    score: float
    steadiness: float  # the fraction of the span in which the change shows
    busy_cells: int  # the fewest cells that hold most of the excess
    rivals: int  # other spans in which much the same happened

    @property
    def is_rise(self) -> bool:
        return self.after > self.before

    @property
    def is_abrupt(self) -> bool:
        """Whether much of the change came at once, which the time of day does not do."""
        return self.edge_odds >= max(2, min(math.sqrt(self.odds), 5))

    def mirrored(self) -> "Shift":
        """Returns the same shift in the complement of the series."""
        return self._replace(before=1 - self.before, after=1 - self.after)


def find_shifts(series: ShareSeries, edge_cells: int, earlier: ShareSeries | None = None) -> list[Shift]:
    """Returns the best rise and the best fall, if they are significant.

    `earlier` has the same cells at another time, which is taken for normal.
    """
    rise = _find_rise(series, edge_cells, earlier)
    fall = _find_rise(series.complement(), edge_cells, earlier and earlier.complement())
    shifts = []
    if rise:
        shifts.append(rise)
    if fall:
        shifts.append(fall.mirrored())
    return shifts


def _find_rise(series: ShareSeries, edge_cells: int, earlier: ShareSeries | None) -> Shift | None:
    rise = _rise_within(series, edge_cells)
    if earlier is None:
        return rise
    if rise:
        inside = series.inside(rise.start, rise.stop)
        normal = earlier.inside(rise.start, rise.stop)
        is_usual = normal[1] > 0 and _odds_ratio(inside, normal) < min(math.sqrt(rise.odds), 3)
        if is_usual:
            return None
        return rise
    return _rise_throughout(series, earlier) or _missing_dip(series, earlier, edge_cells)


def _rise_within(series: ShareSeries, edge_cells: int) -> Shift | None:
    span = _best_span(series)
    if span is None:
        return None
    start, stop = span
    normal_cells = len(series) - (stop - start)
    # A rise at the very start is a fall where it ends, and the search of the complement finds that.
    if start < edge_cells / 3 or normal_cells < max(edge_cells, len(series) // 8):
        return None
    if _odds_ratio(series.inside(start, stop), series.outside(start, stop)) < LEAST_ODDS:
        return None
    rise = _measure(series, start, stop, edge_cells)
    if rise.score >= LEAST_SCORE:
        return rise
    return None


def _rise_throughout(series: ShareSeries, earlier: ShareSeries) -> Shift | None:
    """Returns the rise from the whole of `earlier` to the whole of `series`."""
    joined = ShareSeries([*earlier.hits, *series.hits], [*earlier.totals, *series.totals], series.clump_size)
    if _g(joined, len(earlier), len(joined)) < LEAST_SCORE:
        return None
    rise = _measure(joined, len(earlier), len(joined), len(series))
    if rise.score >= LEAST_SCORE:
        return rise._replace(start=0, stop=len(series))
    return None


def _missing_dip(series: ShareSeries, earlier: ShareSeries, edge_cells: int) -> Shift | None:
    """Returns the span in which `earlier` dipped and `series` did not, as a rise."""
    dip = _rise_within(earlier.complement(), edge_cells)
    if dip is None:
        return None
    inside = series.inside(dip.start, dip.stop)
    odds = _odds_ratio(inside, earlier.inside(dip.start, dip.stop))
    if not inside[1] or odds < dip.odds / 2:
        return None
    return dip._replace(before=1 - dip.after, after=inside[0] / inside[1], odds=odds)


def evidence_of_more(hits: float, total: float, other_hits: float, other_total: float) -> float:
    """Returns the G statistic if the first share is the larger, and otherwise 0."""
    contrast = Contrast(round(hits), round(total), round(other_hits), round(other_total))
    if contrast.is_rarer:
        return 0.0
    return contrast.score


def _g(series: ShareSeries, start: int, stop: int) -> float:
    return evidence_of_more(*series.inside(start, stop), *series.outside(start, stop))


def _odds_ratio(inside: tuple[float, float], outside: tuple[float, float]) -> float:
    """Takes two pairs of hits and total. Half a record is added to each count, so that none is zero."""
    inside_odds, outside_odds = ((hits + 0.5) / (total - hits + 0.5) for hits, total in (inside, outside))
    return inside_odds / outside_odds


def _gains(series: ShareSeries, low: float, high: float) -> list[float]:
    """Returns each cell's log-likelihood under the share `high`, less that under `low`."""
    per_miss = math.log((1 - high) / (1 - low))
    per_hit = math.log(high / low) - per_miss
    return [hits * per_hit + total * per_miss for hits, total in zip(series.hits, series.totals, strict=True)]


def _smoothed_shares(series: ShareSeries, start: int, stop: int) -> tuple[float, float]:
    """Returns the share outside the span and inside it. Neither is 0 or 1."""
    (other_hits, other_total), (hits, total) = series.outside(start, stop), series.inside(start, stop)
    return (other_hits + 0.5) / (other_total + 1), (hits + 0.5) / (total + 1)


def _best_span(series: ShareSeries) -> tuple[int, int] | None:
    """Alternates between the best span for two shares, and the two shares of that span."""
    hits, total = series.inside(0, len(series))
    if not 0 < hits < total:
        return None
    low = hits / total
    high = 1.5 * low / (1 + 0.5 * low)  # one and a half times the odds
    span = None
    for _ in range(_SEARCH_STEPS):
        found = _largest_sum(_gains(series, low, high))
        if found == span or _g(series, *found) < LEAST_SCORE / 2:
            break
        span = found
        low, high = _smoothed_shares(series, *span)
        if high <= low:
            return None
    return span and _extended(series, *span)


def _largest_sum(gains: Sequence[float]) -> tuple[int, int]:
    """Returns the span with the largest sum, by Kadane's algorithm."""
    best, best_span = 0.0, (0, 0)
    running, start = 0.0, 0
    for stop, gain in enumerate(gains, 1):
        running += gain
        if running <= 0:
            running, start = 0.0, stop
        elif running > best:
            best, best_span = running, (start, stop)
    return best_span


def _extended(series: ShareSeries, start: int, stop: int) -> tuple[int, int]:
    """Adds the foot of a ramp to the span, and the last cells unless they show that it is over."""
    low, high = _smoothed_shares(series, start, stop)
    foot = max(4 * low, high / 10)
    if foot < high / 2:
        sums = [0, *accumulate(reversed(_gains(series, low, foot)[:start]))]
        if max(sums) > 3 * (series.clump_size - 1):
            start -= sums.index(max(sums))
    hits, total = series.inside(stop, len(series))
    evidence = evidence_of_more(*series.inside(start, stop), hits, total) / series.clump_size
    is_over = evidence > 12 and hits / total < (low + high) / 2
    if is_over and len(series) - stop > 1:
        return start, stop
    return start, len(series)


def _measure(series: ShareSeries, start: int, stop: int, edge_cells: int) -> Shift:
    inside, outside = series.inside(start, stop), series.outside(start, stop)
    before, after = _levels(series, start, stop)
    excess = inside[0] - before * inside[1]
    length = stop - start
    # In a sparse series, an edge needs more cells to show.
    reach = max(edge_cells, math.ceil(_ENOUGH_HITS * length / max(excess, 1)))
    first_cells = series.inside(start, min(start + reach, stop))
    return Shift(
        start,
        stop,
        before,
        after,
        odds=_odds_ratio(inside, outside),
        edge_odds=_odds_ratio(first_cells, series.inside(start - reach, start)),
        excess=excess,
        score=_g(series, start, stop) / _dispersion(series, start, stop),
        steadiness=_steadiness(series, start, stop, before + (after - before) / 4),
        busy_cells=_count_busy_cells(series, start, stop, before),
        rivals=_count_rivals(series, start, stop, (before + after) / 2),
    )


def _levels(series: ShareSeries, start: int, stop: int) -> tuple[float, float]:
    """Returns the share outside the span and inside it, without the cells that a change began or ended in."""
    inside, outside = series.inside(start, stop), series.outside(start, stop)
    if stop == len(series):
        last = stop
    else:
        last = stop - 1
    inner, outer = series.inside(start + 1, last), series.outside(start - 1, stop + 1)
    # Those cells lie between the two shares. If they do not, they hold much of the change, and must count.
    after = inside[0] / (inside[1] or 1)
    if stop - start > 4 and inner[1]:
        after = max(after, inner[0] / inner[1])
    before = outside[0] / (outside[1] or 1)
    if outer[1]:
        before = min(before, outer[0] / outer[1])
    return before, after


def _normal_groups(series: ShareSeries, start: int, stop: int, size: int) -> list[tuple[float, float]]:
    """Returns the hits and total of each run of `size` cells outside the span."""
    firsts = [*range(start - size, -1, -size), *range(stop, len(series) - size + 1, size)]
    groups = [series.inside(first, first + size) for first in firsts]
    return [(hits, total) for hits, total in groups if total]


def _dispersion(series: ShareSeries, start: int, stop: int) -> float:
    """Returns how many times the binomial variance the series has, over spans about as long as this one."""
    longest = max(min(stop - start, (len(series) - (stop - start)) // _FEWEST_GROUPS), 1)
    dispersion = series.clump_size
    for size in {longest, max(longest // 2, 1), max(longest // 4, 1)}:
        groups = _normal_groups(series, start, stop, size)
        if len(groups) > _FEWEST_GROUPS + 2:  # one odd moment must not hide a change
            residuals = _squared_residuals(groups)
            del groups[residuals.index(max(residuals))]
        if len(groups) > 1:
            dispersion = max(dispersion, sum(_squared_residuals(groups)) / (len(groups) - 1))
    return dispersion


def clump_size(series: ShareSeries, cells: int) -> float:
    """Returns the dispersion between neighbouring runs of so many cells, to which a drift adds little."""
    groups = _normal_groups(series, 0, 0, cells)
    differences = sorted(sum(_squared_residuals(pair)) for pair in pairwise(groups))
    del differences[-2:]  # the two edges of a change
    return min(max(sum(differences) / (len(differences) or 1), 1), _LARGEST_CLUMP)


def _squared_residuals(groups: Sequence[tuple[float, float]]) -> list[float]:
    share = sum(hits for hits, _ in groups) / sum(total for _, total in groups)
    if not 0 < share < 1:
        return [0.0] * len(groups)
    return [(hits - share * total) ** 2 / (total * share * (1 - share)) for hits, total in groups]


def _steadiness(series: ShareSeries, start: int, stop: int, least_share: float) -> float:
    count = min(_PARTS, stop - start)
    edges = [start + (stop - start) * part // count for part in range(count + 1)]
    parts = [series.inside(first, end) for first, end in pairwise(edges)]
    are_raised = [hits >= least_share * total for hits, total in parts if total]
    return sum(are_raised) / (len(are_raised) or 1)


def _count_busy_cells(series: ShareSeries, start: int, stop: int, usual_share: float) -> int:
    cells = zip(series.hits[start:stop], series.totals[start:stop], strict=True)
    excesses = sorted((hits - usual_share * total for hits, total in cells), reverse=True)
    most = 0.8 * sum(excesses)
    return next((count for count, held in enumerate(accumulate(excesses), 1) if held >= most), stop - start)


def _count_rivals(series: ShareSeries, start: int, stop: int, least_share: float) -> int:
    length = max(min(stop - start, (len(series) - (stop - start)) // 3), 1)
    least_total = series.inside(start, stop)[1] * length / (stop - start) / 4
    rivals = 0
    for first, end in ((0, start - length // 2), (stop + length // 2, len(series))):
        while first + length <= end:
            hits, total = series.inside(first, first + length)
            if total >= least_total and hits > least_share * total:
                rivals += 1
                first += 2 * length
            else:
                first += 1
    return rivals
