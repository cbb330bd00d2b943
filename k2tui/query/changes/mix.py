"""Traces a change in how many records have a field to the mix of their kinds, such as their event types."""

from msgspec.structs import replace

from k2tui.query.changes.detections import ChangeKind, Detection
from k2tui.query.changes.facets import Aspect, Facet
from k2tui.query.changes.history import History
from k2tui.query.changes.narrowing import concerned_rows

_LEAST_COVERED = 0.9  # of the records, that must have one of the facet's common values
_MOST_UNEXPLAINED = 0.2  # of the change


def traced_to_mix(history: History, detection: Detection) -> Detection:
    """Returns the change in a value from which a field's presence follows, or else `detection` itself."""
    facet = detection.facet
    is_of_presence = facet is not None and facet.aspect is Aspect.TYPE and detection.value is None
    if not is_of_presence or detection.kind not in (ChangeKind.ROSE, ChangeKind.FELL):
        return detection
    holders = concerned_rows(history, detection)
    causes = [
        _largest_move(history, detection, dimension)
        for dimension in history.dimensions
        if _explains(history, detection, dimension, holders)
    ]
    return max(causes, key=_step, default=detection)


def _explains(history: History, detection: Detection, dimension: Facet, holders: set[int]) -> bool:
    """Whether the new mix of values gives the field's new share, if each value has it as often as before."""
    start, stop = history.cells_of(detection.at_ms, detection.until_ms)
    rows_inside = rows_outside = 0
    expected = 0.0
    for segment in history.segments(dimension).values():
        inside, outside = segment.within(start, stop), segment.beyond(start, stop)
        if outside:
            rows_inside += len(inside)
            rows_outside += len(outside)
            expected += len(inside) * len(holders.intersection(outside)) / len(outside)
    all_inside = len(history.sampled.within(start, stop))
    all_outside = len(history.sampled.rows) - all_inside
    if rows_inside <= _LEAST_COVERED * all_inside or rows_outside <= _LEAST_COVERED * all_outside:
        return False
    return abs(expected / rows_inside - detection.after) <= _MOST_UNEXPLAINED * _step(detection)


def _largest_move(history: History, detection: Detection, dimension: Facet) -> Detection:
    start, stop = history.cells_of(detection.at_ms, detection.until_ms)
    moves = []
    for value in history.common_values(dimension):
        series = history.value_shares(dimension, value)
        hits, total = series.outside(start, stop)
        before, after = hits / total, series.share(start, stop)
        kind = ChangeKind.FELL
        if after > before:
            kind = ChangeKind.ROSE
        chart = history.chart(series)
        moves.append(
            replace(
                detection, kind=kind, before=before, after=after, chart=chart, facet=dimension, value=value
            )
        )
    return max(moves, key=_step)


def _step(detection: Detection) -> float:
    return abs(detection.after - detection.before)
