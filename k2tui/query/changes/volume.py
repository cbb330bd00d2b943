"""Finds changes in how many records a stream takes: silence, a surge, a drop, and dead letters."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from k2tui.query.changes.detections import ChangeKind, Detection
from k2tui.query.changes.history import History
from k2tui.query.changes.routines import runs
from k2tui.query.changes.shifts import SURE_SCORE, ShareSeries, Shift, find_shifts
from k2tui.query.changes.spells import each_alone, silent_spells
from k2tui.query.histogram import HOUR

_LEAST_RATIO = 3
_LULL_REACH = 9  # times as long as a change must last
_FEWEST_RECORDS, _FEWEST_LETTERS = 30, 8
# As a share of so many chances in a cell, a count is in effect Poisson.
_CHANCES = 10**10


def volume_detections(history: History) -> list[Detection]:
    """Returns each of a stream's repeated silences, and then what differs over the whole window."""
    silences = []
    for alone in each_alone(history, silent_spells(history)):
        for found in _detections(alone):
            if found.kind is ChangeKind.SILENCE:
                silences.append(replace(found, chart=_hourly_chart(history)))
    return [*silences, *_detections(history)]


def _detections(history: History) -> Iterator[Detection]:
    series = _rates(history)
    earlier = None
    if history.earlier:
        earlier = _rates(history.earlier)
    has_letters = history.counts.has_dead_letters
    if not has_letters and (silence := _silence(history, series, earlier)):
        yield silence
    for shift in find_shifts(series, history.axis.lasting, earlier):
        if kind := _judge(history, shift, has_letters=has_letters):
            yield _detection(history, kind, shift.start, shift.stop, (shift.before, shift.after), shift.score)


def _rates(history: History) -> ShareSeries:
    return ShareSeries(history.volumes, [fraction * _CHANCES for fraction in history.fractions_read])


def _hourly(history: History, share: float) -> float:
    return share * _CHANCES * HOUR / history.axis.width_ms / history.share


def _hourly_chart(history: History) -> list[float]:
    return [_hourly(history, share) for share in history.chart(_rates(history))]


def _detection(
    history: History, kind: ChangeKind, start: int, stop: int, shares: Sequence[float], score: float
) -> Detection:
    axis = history.axis
    before, after = (_hourly(history, share) for share in shares)
    chart = _hourly_chart(history)
    return Detection(kind, axis.since_ms(start), axis.until_ms(stop), before, after, score, chart)


def _judge(history: History, shift: Shift, *, has_letters: bool) -> ChangeKind | None:
    if has_letters:
        is_harm = shift.is_rise and shift.excess >= _FEWEST_LETTERS and shift.odds >= _LEAST_RATIO
        if is_harm and shift.rivals < 2:
            return ChangeKind.DEAD_LETTERS
        return None
    is_large = shift.odds >= _LEAST_RATIO and shift.edge_odds >= 0.8 * _LEAST_RATIO
    lasts = history.lasts(shift, history.axis.lasting)
    if not (is_large and lasts) or shift.rivals or shift.excess < _FEWEST_RECORDS:
        return None
    if shift.after and shift.score < SURE_SCORE:  # real traffic swings more than its past shows
        return None
    if shift.is_rise:
        return ChangeKind.SURGE
    if shift.after:
        return ChangeKind.DROP
    return ChangeKind.SILENCE


def _silence(history: History, series: ShareSeries, earlier: ShareSeries | None) -> Detection | None:
    """Returns a run of empty cells that is far longer than any other, where the stream is seldom so quiet."""
    empty = sorted(runs(total == 0 for total in history.volumes), key=len)
    if not empty or empty[-1].start == 0:
        return None
    run = empty.pop()
    longest_other = 0
    if empty:
        longest_other = len(empty[-1])
    if len(run) < max(history.axis.brief, 3 * longest_other + 1):
        return None
    # The time just before is the measure, since the night may be far quieter than the day.
    recent = range(max(run.start - max(2 * len(run), 3 * history.axis.lasting), 0), run.start)
    usual = series.share(recent.start, recent.stop)
    expected = usual * series.inside(run.start, run.stop)[1]
    length = min(len(run), max(len(recent) // 2, 1))
    fewest = min(
        series.inside(first, first + length)[0] for first in range(recent.start, recent.stop - length + 1)
    )
    if expected < _FEWEST_RECORDS or fewest * len(run) / length < 8:
        return None
    if len(run) < history.axis.lasting and _has_other_lulls(history, run, expected):
        return None
    if earlier:
        then, chances = earlier.inside(run.start, run.stop)
        if chances and then < expected / 10:
            return None
    return _detection(history, ChangeKind.SILENCE, run.start, run.stop, (usual, 0), expected)


def _has_other_lulls(history: History, run: range, expected: float) -> bool:
    """Whether the stream was nearly silent for as long at another time nearby, as bursty traffic is."""
    reach = _LULL_REACH * history.axis.lasting
    earlier_starts = range(max(run.start - reach, 0), run.start - len(run))
    later_starts = range(run.stop + 1, min(run.stop + reach, len(history.axis) - len(run)))
    sums = (sum(history.volumes[start : start + len(run)]) for start in (*earlier_starts, *later_starts))
    return any(records < expected / 8 for records in sums)
