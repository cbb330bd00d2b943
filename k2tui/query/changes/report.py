"""From each stream's counts to the account's changes: detected, merged, worded, grouped and ranked."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from k2tui.filters import Field
from k2tui.model import Window
from k2tui.query.base import unsearched_note
from k2tui.query.changes.axis import Axis, Coverage, cell_width
from k2tui.query.changes.counting import MOST_FIELDS, StreamCounts
from k2tui.query.changes.detections import ChangeKind
from k2tui.query.changes.history import History
from k2tui.query.changes.merging import Event, merge_detections
from k2tui.query.changes.numbers import number_detections
from k2tui.query.changes.repeats import repeat_detections
from k2tui.query.changes.routines import bursts_and_jobs
from k2tui.query.changes.values import value_detections
from k2tui.query.changes.volume import volume_detections
from k2tui.query.changes.wording import conditions, summary
from k2tui.units import plural

FEWEST_RECORDS = 100  # a stream with fewer is too sparse to judge

_FEWEST_CELLS = 12
_SLIGHT_SCORE = 60
_OTHER_UNIT = 50  # a number that moves so many times over has likely changed its unit, which corrupts data


class Change(Struct, frozen=True):
    stream: str
    at_ms: int
    until_ms: int | None  # None if it goes on
    kind: ChangeKind
    summary: str
    conditions: str  # the terms that select its records, without the stream and the times
    window: Window  # their time. Those of something that stopped came before the change
    number: Field | None  # the field, if it is a number that moved
    before: float
    after: float
    chart: Sequence[float]
    is_release: bool  # a new version or shape, which is the likely cause of what began with it
    score: float
    tolerance_ms: int  # changes that begin within this of each other began together
    group: int = 0


class Baseline(NamedTuple):
    """The same stream `earlier_by_ms` before, which is taken for normal."""

    counts: StreamCounts
    coverage: Coverage
    earlier_by_ms: int


class StreamReport(Struct, frozen=True):
    stream: str
    records: int
    changes: tuple[Change, ...] = ()
    is_sparse: bool = False  # there was too little to judge, so that no change is no all-clear
    caveats: tuple[str, ...] = ()
    counted_share: float = 1  # of the records, whose values were compared


def judge_stream(
    stream: str, counts: StreamCounts, coverage: Coverage, baseline: Baseline | None = None, share: float = 1
) -> StreamReport:
    """Finds one stream's changes. With `share`, the counts are of an even sample of that much of it.

    It takes some tenths of a second, so the app calls it in a worker.
    """
    history = _history(counts, coverage, baseline, share)
    records = counts.records.total()
    if len(history.axis) < _FEWEST_CELLS:
        return StreamReport(stream, records, is_sparse=True, caveats=_caveats(counts))
    bursts, jobs = bursts_and_jobs(history)
    with_jobs = history.without(bursts)
    steady = with_jobs.without(jobs)
    for_volumes = steady
    if counts.has_dead_letters:
        for_volumes = history
    detections = [
        *volume_detections(for_volumes),
        *value_detections(steady, with_jobs),
        *number_detections(steady),
        *repeat_detections(steady),
    ]
    changes = tuple(_change(stream, history.axis, event) for event in merge_detections(with_jobs, detections))
    compared = records
    counted = counts.counted.total()
    if baseline:
        compared += baseline.counts.records.total()
        counted += baseline.counts.counted.total()
    is_sparse = compared < FEWEST_RECORDS and not changes
    counted_share = 1.0
    if counted < compared:
        counted_share = counted / compared
    return StreamReport(stream, records, changes, is_sparse, _caveats(counts), counted_share)


def _history(counts: StreamCounts, coverage: Coverage, baseline: Baseline | None, share: float) -> History:
    width_ms = max(cell_width(coverage.until_ms - coverage.since_ms), counts.width_ms)
    if baseline is None:
        return History(counts, Axis(coverage, width_ms), share=share)
    axis = Axis(coverage, max(width_ms, baseline.counts.width_ms))
    earlier = History(baseline.counts, axis, coverage=baseline.coverage, earlier_by_ms=baseline.earlier_by_ms)
    return History(counts, axis, earlier, share=share)


def _caveats(counts: StreamCounts) -> tuple[str, ...]:
    caveats = []
    if counts.is_crowded:
        caveats.append(
            f"It has too many fields to compare them all, so at most {MOST_FIELDS} common ones were."
        )
    if counts.untimed:
        caveats.append(f"{plural(counts.untimed, 'record')} had no time, and could not be compared.")
    if counts.unsearched:
        caveats.append(unsearched_note(counts.unsearched))
    return tuple(caveats)


def _change(stream: str, axis: Axis, event: Event) -> Change:
    detection = event.headline
    window = Window(detection.at_ms, detection.until_ms)
    if detection.has_ceased:
        window = Window(None, detection.until_ms)
    number = None
    if detection.facet and detection.statistic and not detection.facet.slot:
        number = detection.facet.field
    return Change(
        stream,
        detection.at_ms,
        detection.until_ms,
        detection.kind,
        summary(event, axis.since_ms(0)),
        conditions(detection),
        window,
        number,
        detection.before,
        detection.after,
        _without_holes(detection.chart),
        event.is_release,
        detection.score,
        tolerance_ms=max(axis.lasting // 2, 2) * axis.width_ms,
    )


def _without_holes(chart: Sequence[float]) -> list[float]:
    """Repeats the last value in parts with none, which must not look like a fall. None is below zero."""
    known = [value for value in chart if math.isfinite(value)] or [0.0]
    lowest = min(*known, 0)
    last = known[0]
    filled = []
    for value in chart:
        if math.isfinite(value):
            last = value
        filled.append(last - lowest)
    return filled


def ranked_changes(reports: Iterable[StreamReport]) -> list[Change]:
    """Groups the changes that began together. The most harmful group is first, and in it the likely cause."""
    groups: list[list[Change]] = []
    changes = [change for report in reports for change in report.changes]
    for change in sorted(changes, key=lambda change: change.at_ms):
        if groups and change.at_ms - groups[-1][0].at_ms <= change.tolerance_ms:
            groups[-1].append(change)
        else:
            groups.append([change])
    groups.sort(key=lambda group: min(map(_importance, group)))
    return [
        replace(change, group=number)
        for number, group in enumerate(groups, 1)
        for change in sorted(group, key=lambda change: (not change.is_release, _importance(change)))
    ]


def _importance(change: Change) -> tuple[int, float, str]:
    """Orders by harm. What is over comes a few places later, and so does what is slight."""
    is_over, is_slight = change.until_ms is not None, change.score < _SLIGHT_SCORE
    rank = change.kind.rank
    low, high = sorted([abs(change.before), abs(change.after)])
    if change.kind is ChangeKind.SHIFT and high >= _OTHER_UNIT * low > 0:
        rank = ChangeKind.TYPE.rank
    return rank + 4 * is_over + 8 * is_slight, -change.score, change.stream
