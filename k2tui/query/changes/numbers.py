"""Finds numbers that shifted or are creeping, in the whole stream or for one value of another field.

A number becomes a share: that of its records above one of its own quantiles. So its scale does not matter.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import compress, islice, pairwise
from operator import gt
from statistics import fmean, linear_regression, median
from typing import NamedTuple

from msgspec.structs import replace

from k2tui.query.changes.detections import ChangeKind, Detection, Place
from k2tui.query.changes.facets import Facet
from k2tui.query.changes.history import History, SampledRows
from k2tui.query.changes.shifts import SURE_SCORE, ShareSeries, Shift, clump_size, find_shifts

_FEWEST_READINGS, _MOST_READINGS = 60, 4000
_FEWEST_SIZES = 8  # a number with fewer different values is a code, and values.py judges it
_MOST_NUMBERS, _MOST_SEGMENT_SEARCHES = 60, 800
_LEAST_RATIO, _LEAST_TAIL_RATIO = 1.7, 3.0
_CHUNKS = 30  # of time, to whose medians a step and a ramp are fitted


class _Probe(NamedTuple):
    threshold: float  # the quantile that records are counted against
    quantile: float  # the one that is then compared
    name: str


_MEDIAN = _Probe(0.5, 0.5, "median")
_SEGMENT_PROBES = (_MEDIAN, _Probe(0.9, 0.5, "median"), _Probe(0.1, 0.5, "median"))
_PROBES = (*_SEGMENT_PROBES, _Probe(0.9, 0.95, "p95"), _Probe(0.98, 0.99, "p99"))


class _Readings(NamedTuple):
    """A number's values in the order of their times, and the cell of each."""

    values: Sequence[float]
    cells: Sequence[int]
    clump_size: float = 1

    @classmethod
    def of(cls, history: History, facet: Facet, rows: SampledRows) -> "_Readings":
        column = history.counts.sample.numbers.get(facet)
        if column is None:
            return cls([], [])
        values = list(map(column.__getitem__, rows.rows))
        are_known = list(map(math.isfinite, values))
        return cls(list(compress(values, are_known)), list(compress(rows.cells, are_known)))

    def thinned(self, most: int) -> "_Readings":
        step = len(self.values) // most + 1
        return _Readings(self.values[::step], self.cells[::step])

    def above(self, threshold: float, cell_count: int) -> ShareSeries:
        are_above = map(threshold.__lt__, self.values)
        return SampledRows((), self.cells).series(are_above, cell_count, self.clump_size)

    def within(self, start: int, stop: int) -> Sequence[float]:
        return self.values[bisect_left(self.cells, start) : bisect_left(self.cells, stop)]

    def beyond(self, start: int, stop: int) -> Sequence[float]:
        return [*self.within(0, start), *self.values[bisect_left(self.cells, stop) :]]


class _Move(NamedTuple):
    """A change in a number, in cells."""

    kind: ChangeKind
    start: int
    stop: int
    before: float
    after: float
    score: float
    probe: _Probe


def number_detections(history: History) -> Iterator[Detection]:
    facets = list(islice(filter(lambda facet: _is_measure(history, facet), history.facets), _MOST_NUMBERS))
    searches = _MOST_SEGMENT_SEARCHES // (len(facets) or 1)
    for facet in facets:
        if detection := _number_detection(history, facet, searches):
            yield detection


def may_be_an_id(history: History, facet: Facet) -> bool:
    """Whether a number is one sequence, or is drawn from a wide range. Several counters meet by chance."""
    readings = _Readings.of(history, facet, history.sampled)
    early = readings.values[: len(readings.values) // 5]
    if not readings.values or _mostly_rises(early, lag=len(early) // 200 + 1):
        return True
    return max(readings.values) - min(readings.values) >= 20 * history.counts.records.total()


def _is_measure(history: History, facet: Facet) -> bool:
    column = history.counts.sample.numbers.get(facet, ())
    known = list(filter(math.isfinite, column))
    return len(known) >= _FEWEST_READINGS and len(set(known)) >= _FEWEST_SIZES


def _number_detection(history: History, facet: Facet, most_searches: int) -> Detection | None:
    whole = _Readings.of(history, facet, history.sampled)
    earlier = history.earlier
    whole_earlier = None
    if earlier:
        whole_earlier = _Readings.of(earlier, facet, earlier.sampled)
    segments = [
        (place, _Readings.of(history, facet, rows).thinned(_MOST_READINGS))
        for place, rows in islice(_segments(history, facet), most_searches)
    ]
    # Of many small segments, one may rise at first by chance. A counter for each host rises at every step.
    if _counts_up(whole) or any(_mostly_rises(readings.values, lag=1) for _, readings in segments):
        return None
    clump = _clump_size(history, whole)
    overall = _find_move(history, whole._replace(clump_size=clump), whole_earlier, _PROBES)
    local: list[tuple[float, Detection]] = []
    for place, readings in segments:
        then = None
        if earlier and (earlier_rows := earlier.segments(place.facet).get(place.value)):
            then = _Readings.of(earlier, facet, earlier_rows)
        move = _find_move(history, readings._replace(clump_size=clump), then, _SEGMENT_PROBES)
        if move and move.score >= SURE_SCORE and _is_only_here(history, facet, place, move):
            rows = history.segments(place.facet)[place.value]
            weight = len(rows.within(move.start, move.stop)) * _size(move.before, move.after) ** 2
            local.append((weight, replace(_detection(history, facet, readings, move), places=(place,))))
    if local:
        return max(local, key=lambda pair: pair[0])[1]
    return overall and _detection(history, facet, whole, overall)


def _clump_size(history: History, readings: _Readings) -> float:
    """Returns how many readings are as good as one, as when a session repeats its user's number."""
    if not readings.values:
        return 1
    ordered = sorted(readings.values)
    sides = (readings.above(_quantile(ordered, fraction), len(history.axis)) for fraction in (0.1, 0.9))
    return max(clump_size(series, history.axis.lasting // 2) for series in sides)


def _segments(history: History, facet: Facet) -> Iterator[tuple[Place, SampledRows]]:
    for dimension in history.dimensions:
        if dimension.field != facet.field or (facet.slot and not dimension.is_number_in_text):
            for value, rows in history.segments(dimension).items():
                yield Place(dimension, value), rows


def _size(before: float, after: float) -> float:
    """Returns the size of a change: the logarithm of its ratio, where it has one."""
    if before * after > 0:
        return abs(math.log(after / before))
    return 1.0


def _is_only_here(history: History, facet: Facet, place: Place, move: _Move) -> bool:
    """Whether the number stayed much as it was in the records outside `place`."""

    def elsewhere(history: History) -> _Readings:
        return _Readings.of(history, facet, history.sampled.where(history.lacking(place.facet, place.value)))

    others = elsewhere(history)
    if move.kind is ChangeKind.CREEP:
        start = (move.start + move.stop) // 2
    else:
        start = move.start
    inside = others.within(start, move.stop)
    outside = others.beyond(move.start, move.stop)
    if not outside and history.earlier:
        outside = elsewhere(history.earlier).values
    if min(len(inside), len(outside)) < 10:
        return False
    before, after = median(outside), median(inside)
    if min(before, after, move.before, move.after) <= 0:
        return abs(after - before) < 0.35 * abs(move.after - move.before)
    return _size(before, after) < 0.35 * _size(move.before, move.after)


def _counts_up(readings: _Readings) -> bool:
    """Whether it was already rising at the start, as a counter, a sequence number or a time does."""
    early = readings.values[: max(len(readings.values) // 5, 20)]
    return _mostly_rises(early, lag=len(early) // 4 + 1)


def _mostly_rises(values: Sequence[float], lag: int) -> bool:
    rises, falls = sum(map(gt, values[lag:], values)), sum(map(gt, values, values[lag:]))
    return len(values) >= 20 and rises >= 9 * falls and rises >= (len(values) - lag) / 4


def _quantile(ordered: Sequence[float], fraction: float) -> float:
    return ordered[int(fraction * (len(ordered) - 1))]


def _find_move(
    history: History, readings: _Readings, earlier: _Readings | None, probes: Sequence[_Probe]
) -> _Move | None:
    # Readings from a few moments, such as a job's, are not independent of each other.
    if len(readings.values) < _FEWEST_READINGS or len(set(readings.cells)) < len(history.axis) / 6:
        return None
    ordered = sorted(readings.values)
    moves = []
    for probe in probes:
        threshold = _quantile(ordered, probe.threshold)
        series = readings.above(threshold, len(history.axis))
        for shift in find_shifts(series, history.axis.lasting):
            if move := _judge(history, readings, shift, probe):
                moves.append(move)
    best = max(moves, key=lambda move: (move.probe.quantile == 0.5, move.score), default=None)
    if best and best.kind is ChangeKind.SHIFT:
        best = _sharpened(history, readings, best)
    if earlier is None or len(earlier.values) < _FEWEST_READINGS:
        return best
    if best is None:
        return _move_throughout(history, readings, earlier)
    now, then = (sorted(side.within(best.start, best.stop)) for side in (readings, earlier))
    if not then:
        return best
    difference = _quantile(now, best.probe.quantile) - _quantile(then, best.probe.quantile)
    if difference / (_quantile(now, best.probe.quantile) - best.before or 1) > 0.5:
        return best
    return None


def _sharpened(history: History, readings: _Readings, move: _Move) -> _Move:
    """Searches again with a threshold between the two levels, which shows best when the number moved."""
    threshold = (move.before + move.after) / 2
    if move.before > 0 and move.after > 0:
        threshold = math.sqrt(move.before * move.after)
    series = readings.above(threshold, len(history.axis))
    for shift in find_shifts(series, history.axis.lasting):
        again = _judge(history, readings, shift, move.probe)
        if again and again.kind is move.kind and again.score > move.score:
            move = again
    return move


def _move_throughout(history: History, readings: _Readings, earlier: _Readings) -> _Move | None:
    """Returns the change from the whole of `earlier` to the whole of `readings`."""
    cell_count = len(history.axis)
    threshold = median([*readings.values, *earlier.values])
    now, then = readings.above(threshold, cell_count), earlier.above(threshold, cell_count)
    normal = sorted(earlier.values)
    before, after = median(normal), median(readings.values)
    for shift in find_shifts(now, history.axis.lasting, then):
        is_whole = shift.stop - shift.start == cell_count and shift.steadiness >= 0.75
        if is_whole and _is_large(normal, before, after, _LEAST_RATIO):
            return _Move(ChangeKind.SHIFT, 0, cell_count, before, after, shift.score, _MEDIAN)
    return None


def _is_large(normal: Sequence[float], before: float, after: float, least_ratio: float) -> bool:
    """Whether a number was multiplied, or is far outside its usual range, as a temperature may be."""
    if before > 0 and after > 0 and _size(before, after) >= math.log(least_ratio):
        return True
    usual_range = _quantile(normal, 0.95) - _quantile(normal, 0.05)
    return abs(after - before) > max(1.5 * usual_range, 0.05 * abs(before))


def _judge(history: History, readings: _Readings, shift: Shift, probe: _Probe) -> _Move | None:
    axis = history.axis
    inside = sorted(readings.within(shift.start, shift.stop))
    normal = sorted(readings.beyond(shift.start, shift.stop))
    if min(len(inside), len(normal)) < 15 or shift.rivals or shift.odds < 3:
        return None
    is_tail = probe.quantile > 0.5
    if not is_tail and shift.stop == len(axis) and (creep := _creep(history, readings, shift)):
        return creep
    before, after = _quantile(normal, probe.quantile), _quantile(inside, probe.quantile)
    if is_tail:
        least_ratio = _LEAST_TAIL_RATIO
    else:
        least_ratio = _LEAST_RATIO
    least_cells = axis.lasting
    length = shift.stop - shift.start
    is_a_burst = len(inside) / length > 2 * len(normal) / (len(axis) - length)
    if shift.is_rise and not (is_tail or is_a_burst) and _is_large(normal, before, after, 4):
        least_cells = axis.brief + 1
    lasts = history.lasts(shift, least_cells)
    is_steep = shift.is_abrupt or _size(before, after) >= math.log(2 * least_ratio)
    if not (lasts and is_steep and _is_large(normal, before, after, least_ratio)):
        return None
    if (after > before) != shift.is_rise or (is_tail and not shift.is_rise):
        return None
    return _Move(ChangeKind.SHIFT, shift.start, shift.stop, before, after, shift.score, probe)


def _chunk_medians(readings: _Readings) -> tuple[list[float], list[float]]:
    """Returns the middle cell and the median of equal runs of the readings."""
    count = max(min(_CHUNKS, len(readings.values) // 10), 1)
    edges = [len(readings.values) * chunk // count for chunk in range(count + 1)]
    cells = [fmean(readings.cells[start:stop]) for start, stop in pairwise(edges)]
    return cells, [median(readings.values[start:stop]) for start, stop in pairwise(edges)]


def _fit(shape: Sequence[float], medians: Sequence[float]) -> tuple[float, float, float]:
    """Fits the medians to `level + slope * shape`, and returns the squared error, the level and the slope."""
    if len(set(shape)) < 2:
        return math.inf, 0, 0
    slope, level = linear_regression(shape, medians)
    error = sum((value - level - slope * x) ** 2 for x, value in zip(shape, medians, strict=True))
    return error, level, slope


def _creep(history: History, readings: _Readings, shift: Shift) -> _Move | None:
    """Returns a ramp that follows a level start, if that fits far better than a step."""
    cells, medians = _chunk_medians(readings)
    if not _is_large(sorted(readings.within(0, shift.start)), median(medians[:3]), medians[-1], _LEAST_RATIO):
        return None
    cell_count = len(history.axis)
    fits = {
        start: _fit([max(cell - start, 0) for cell in cells], medians)
        for start in range(0, cell_count - history.axis.lasting, max(cell_count // 60, 1))
    }
    start = min(fits, key=fits.__getitem__)
    error, level, slope = fits[start]
    step_error = min(_fit([cell >= edge for cell in cells], medians)[0] for edge in cells)
    normal = sorted(readings.within(0, start))
    if start < cell_count / 10 or len(normal) < 15 or error > 0.7 * step_error:
        return None
    after = level + slope * (cell_count - start)
    noise = math.sqrt(error / len(medians))
    if abs(after - level) < 5 * noise or not _is_large(normal, level, after, 2):
        return None
    return _Move(ChangeKind.CREEP, start, cell_count, median(normal), medians[-1], shift.score, _MEDIAN)


def _detection(history: History, facet: Facet, readings: _Readings, move: _Move) -> Detection:
    chart = []
    for start, stop in history.chart_parts():
        values = sorted(readings.within(start, stop))
        if values:
            chart.append(_quantile(values, move.probe.quantile))
        else:
            chart.append(math.nan)
    at_ms, until_ms = history.axis.since_ms(move.start), history.axis.until_ms(move.stop)
    return Detection(
        move.kind,
        at_ms,
        until_ms,
        move.before,
        move.after,
        move.score,
        chart,
        facet,
        statistic=move.probe.name,
    )
