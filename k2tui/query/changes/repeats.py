"""Finds ids that began to repeat: fields whose values were all different, and then were not."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from k2tui.query.changes.detections import ChangeKind, Detection
from k2tui.query.changes.facets import WHOLE_TEXT, Facet
from k2tui.query.changes.history import History
from k2tui.query.changes.numbers import may_be_an_id
from k2tui.query.changes.shifts import ShareSeries, find_shifts

_FEWEST_REPEATS = 15
_MOST_USUAL_SHARE = 0.02
_LEAST_SHARE = 0.01
_LEAST_ODDS = 5
_LEAST_SCORE = 60  # a few busy users on a thin stream reach less
_MOST_COPIES = 5  # a value that comes more often is one busy user, and not a record that was sent again


def repeat_detections(history: History) -> Iterator[Detection]:
    for facet in history.counts.ids.entries:
        is_prose = history.is_message(facet) and facet.field != WHOLE_TEXT
        if is_prose or not may_be_an_id(history, facet):
            continue
        series = _repeats(history, facet)
        earlier = None
        if history.earlier:
            earlier = _repeats(history.earlier, facet)
        for shift in find_shifts(series, history.axis.lasting, earlier):
            # Values from a limited set, such as users, repeat more and more. That has no edge.
            is_sudden = shift.edge_odds >= _LEAST_ODDS and shift.before <= _MOST_USUAL_SHARE
            is_large = shift.is_rise and shift.after >= _LEAST_SHARE and shift.excess >= _FEWEST_REPEATS
            is_sure = shift.odds >= _LEAST_ODDS and shift.score >= _LEAST_SCORE and shift.rivals < 2
            if is_sudden and is_large and is_sure:
                at_ms, until_ms = history.axis.since_ms(shift.start), history.axis.until_ms(shift.stop)
                chart = history.chart(series)
                yield Detection(
                    ChangeKind.REPEATS, at_ms, until_ms, shift.before, shift.after, shift.score, chart, facet
                )


def _repeats(history: History, facet: Facet) -> ShareSeries:
    """Returns the share of the sampled ids in each cell that had been seen before."""
    seen: list[tuple[int, int]] = []
    repeated: list[tuple[int, int]] = []
    for _, sightings in groupby(history.counts.ids.sightings(facet), itemgetter(0)):
        times = [(time_ms, 1) for _, time_ms in sightings]
        seen += times
        if len(times) <= _MOST_COPIES:
            repeated += times[1:]
    return ShareSeries(history.by_cell(repeated), history.by_cell(seen))
