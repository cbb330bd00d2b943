"""Finds fields, types, values and patterns that appeared, stopped, rose or fell.

Each is judged by its share of its stream, so that the time of day cancels.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import add

from msgspec.structs import replace

from k2tui.filters.fields import FieldPath
from k2tui.query.changes.detections import ChangeKind, Detection, is_blank, is_harmful
from k2tui.query.changes.facets import LONGEST_VALUE, Aspect, Facet, FacetValue, is_a_time
from k2tui.query.changes.history import History
from k2tui.query.changes.rotation import rotates
from k2tui.query.changes.routines import names_a_user
from k2tui.query.changes.shifts import SURE_SCORE, ShareSeries, Shift, find_shifts
from k2tui.query.changes.spells import each_alone, raised_spells
from k2tui.query.histogram import DAY, HOUR

_FEWEST_RECORDS = 15
_LEAST_ODDS = 3
_ALL_BUT_NONE = 50  # a share that is so many times smaller than another counts as none
_RARE_SHARE = 0.25
# The least change in a share: of harm, of what is new or has stopped, of the rest, and of one user of many.
_HARM_STEP, _NOVEL_STEP, _USUAL_STEP, _USER_STEP = 0.001, 0.005, 0.03, 0.08


def value_detections(history: History, with_jobs: History) -> Iterator[Detection]:
    """`history` lacks the cells of scheduled jobs. Harm is sought in `with_jobs`, since it may be brief."""
    facets = history.facets
    passing = _passing_fields(history)
    for facet in facets:
        path = facet.field.path or ()
        if any(path[:length] in passing for length in range(1, len(path) + 1)):
            continue
        if facet.aspect is Aspect.TYPE:
            yield from _shape_detections(history, facet)
        else:
            yield from _facet_detections(history, with_jobs, facet)


def _presence(history: History, facet: Facet) -> list[int]:
    present = [0] * len(history.axis)
    for hits in history.values(facet).values():
        present = list(map(add, present, hits))
    return present


def _passing_fields(history: History) -> set[FieldPath]:
    """Returns the keys that come and go among their siblings, as they do when ids or dates are keys."""
    siblings: dict[FieldPath, dict[FieldPath, list[int]]] = defaultdict(dict)
    for facet in history.facets:
        if facet.aspect is Aspect.TYPE and (path := facet.field.path):
            siblings[path[:-1]][path] = _presence(history, facet)
    passing: set[FieldPath] = set()
    for presences in siblings.values():
        if rotates(map(history.shares, presences.values()), history.axis.lasting):
            passing.update(path for path, hits in presences.items() if hits.count(0) * 4 > len(hits))
    return passing


def _shape_detections(history: History, facet: Facet) -> Iterator[Detection]:
    least_step = 0.0
    if history.counts.is_crowded:
        least_step = _USER_STEP
    yield from _presence_detections(history, facet, least_step)
    yield from _type_detections(history, facet, least_step)


def _presence_detections(history: History, facet: Facet, least_step: float) -> Iterator[Detection]:
    earlier = None
    if history.earlier:
        earlier = history.earlier.shares(_presence(history.earlier, facet))
    series = history.shares(_presence(history, facet))
    for shift in find_shifts(series, history.axis.lasting, earlier):
        kind = _judge(history, shift, least_step)
        if kind and not shift.is_rise and (kind is ChangeKind.STOPPED or shift.before > 0.98):
            kind = ChangeKind.FIELD_GONE
        elif kind is ChangeKind.NEW:
            kind = ChangeKind.FIELD_NEW
        if kind:
            yield _detection(history, kind, shift, series, facet)


def _type_detections(history: History, facet: Facet, least_step: float) -> Iterator[Detection]:
    types = history.seen_values(facet)
    if len(types) < 2:
        return
    for name in types:
        series, shifts = _shifts(history, facet, name)
        for shift in shifts:
            if not shift.is_rise:
                continue
            kind = _judge(history, shift, least_step)
            if kind and name == "null":
                yield _detection(history, ChangeKind.NULLS, shift, series, facet, name)
            elif kind is ChangeKind.NEW and _was_there_before(history, facet, shift):
                yield _detection(history, ChangeKind.TYPE, shift, series, facet, name)


def _was_there_before(history: History, facet: Facet, shift: Shift) -> bool:
    """Whether the field had another type in about as many records. If not, it only became commoner."""
    records_before = sum(history.totals[: shift.start])
    with_field_before = sum(_presence(history, facet)[: shift.start])
    return with_field_before >= records_before * (shift.after - shift.before) / 3


def _facet_detections(history: History, with_jobs: History, facet: Facet) -> Iterator[Detection]:
    sizes = history.seen_values(facet)
    is_many_valued = facet.aspect is Aspect.VALUE and history.is_many_valued(facet)
    is_measure = is_many_valued and facet in history.counts.sample.numbers
    least_step = 0.0
    if is_many_valued or history.counts.is_crowded:
        least_step = _USER_STEP
    least_size = least_step * sum(sorted(history.totals)[: history.axis.lasting])
    passing = _passing_values(history, facet)
    for value, size in sizes.items():
        if size < _FEWEST_RECORDS or len(str(value)) > LONGEST_VALUE or is_a_time(value):
            continue
        if is_harmful(value) and not is_measure and (found := _harm_detections(with_jobs, facet, value)):
            yield from found
        elif size >= least_size and value not in passing:
            series, shifts = _shifts(history, facet, value)
            for shift in shifts:
                kind = _judge_value(history, facet, value, shift, least_step, is_many_valued=is_many_valued)
                if kind:
                    yield _detection(history, kind, shift, series, facet, value)


def _passing_values(history: History, facet: Facet) -> set[FacetValue]:
    """Returns the values of a facet that rotates, but for one that dwarfs the others."""
    if not history.rotates(facet):
        return set()
    # Shares are added up, and not records, or the value that was current during a surge would stand out.
    weights = {
        value: sum(count / total for count, total in zip(hits, history.totals, strict=True) if total)
        for value, hits in history.values(facet).items()
    }
    least_weight = 5 * sum(sorted(weights.values())[-2:-1])
    return {value for value in history.seen_values(facet) if weights.get(value, 0) < least_weight}


def _judge_value(
    history: History,
    facet: Facet,
    value: FacetValue,
    shift: Shift,
    least_step: float,
    *,
    is_many_valued: bool,
) -> ChangeKind | None:
    kind = _judge(history, shift, least_step)
    if kind and shift.is_rise and is_blank(value):
        return ChangeKind.NULLS
    if is_many_valued and facet in history.counts.sample.numbers:
        # One size among many, such as an amount of 0, or else one id. It must take a good part of the stream.
        if kind and shift.after >= 3 * _USER_STEP and shift.is_rise:
            return ChangeKind.ROSE
        return None
    if kind is None:
        return _judge_outage(history, facet, shift)
    if _may_follow_the_clock(history, shift):
        return None
    if is_many_valued and shift.is_rise and not history.is_message(facet):
        return ChangeKind.SURGE
    return kind


def _may_follow_the_clock(history: History, shift: Shift) -> bool:
    """Whether a value was wholly replaced at midnight, or on the hour with no other hour to compare."""
    starts = history.axis.starts
    at_ms = starts[shift.start]
    if abs(shift.after - shift.before) < 0.95 or at_ms % HOUR or not shift.start:
        return False
    hours = [start_ms for start_ms in starts[2:-2] if start_ms % HOUR == 0]
    return at_ms % DAY == 0 or hours == [at_ms]


def _shifts(history: History, facet: Facet, value: FacetValue) -> tuple[ShareSeries, list[Shift]]:
    series = history.value_shares(facet, value)
    earlier = None
    if history.earlier:
        earlier = history.earlier.value_shares(facet, value)
    return series, find_shifts(series, history.axis.lasting, earlier)


def _harm_detections(history: History, facet: Facet, value: FacetValue) -> list[Detection]:
    """Returns each long spell of a failure that repeated, and its other shifts over the whole window."""
    series = history.value_shares(facet, value)
    spells = []
    for alone in each_alone(history, raised_spells(history, series)):
        for found in _harm_shifts(alone, facet, value):
            start, stop = history.cells_of(found.at_ms, found.until_ms)
            if found.after > found.before and stop - start >= history.axis.lasting:
                spells.append(replace(found, chart=history.chart(series)))
    others = [found for found in _harm_shifts(history, facet, value) if not any(map(found.overlaps, spells))]
    return [*spells, *others]


def _harm_shifts(history: History, facet: Facet, value: FacetValue) -> Iterator[Detection]:
    series, shifts = _shifts(history, facet, value)
    for shift in shifts:
        lasts = history.axis.cells_spanned(shift.start, shift.stop) >= history.axis.brief
        is_large = shift.excess >= _FEWEST_RECORDS and shift.after - shift.before >= _HARM_STEP
        is_unusual = shift.rivals < 2 and shift.steadiness >= 0.5
        if lasts and is_large and is_unusual:
            needs_place = shift.odds < _LEAST_ODDS
            yield _detection(history, ChangeKind.ERRORS, shift, series, facet, value, needs_place=needs_place)


def _judge(history: History, shift: Shift, least_step: float) -> ChangeKind | None:
    """Returns what a shift that is not known to be harmful amounts to, if anything."""
    is_large = shift.odds >= _LEAST_ODDS and shift.excess >= _FEWEST_RECORDS
    if not (is_large and history.lasts(shift, history.axis.lasting)) or shift.rivals:
        return None
    low, high = sorted([shift.before, shift.after])
    step = high - low
    if low * _ALL_BUT_NONE <= high:
        if step < max(_NOVEL_STEP, least_step):
            return None
        if shift.is_rise:
            return ChangeKind.NEW
        return ChangeKind.STOPPED
    is_steep = shift.is_abrupt or shift.odds >= 4 * _LEAST_ODDS
    if shift.score < SURE_SCORE:
        return None
    needed_step = _USUAL_STEP
    if shift.odds >= 10:
        needed_step = 2 * _NOVEL_STEP
    if not is_steep or step < max(needed_step, least_step):
        return None
    if shift.is_rise:
        return ChangeKind.ROSE
    return ChangeKind.FELL


def _judge_outage(history: History, facet: Facet, shift: Shift) -> ChangeKind | None:
    """Judges a shift of only a few minutes, in which a common value stopped or a rare one took over."""
    is_large = abs(shift.after - shift.before) >= 0.15 and shift.odds >= 10
    if not is_large or shift.rivals or shift.excess < 2 * _FEWEST_RECORDS:
        return None
    if not history.lasts(shift, history.axis.brief) or names_a_user(history, facet):
        return None
    if shift.after * _ALL_BUT_NONE <= shift.before:
        return ChangeKind.STOPPED
    if shift.is_rise and shift.before < _RARE_SHARE and _replaces_records(history, shift):
        return ChangeKind.ROSE
    return None


def _replaces_records(history: History, shift: Shift) -> bool:
    """Whether the other records became fewer. A burst or a job only adds its own."""
    length = shift.stop - shift.start
    reach = history.axis.lasting
    nearby = [
        *history.volumes[max(shift.start - reach, 0) : shift.start],
        *history.volumes[shift.stop :][:reach],
    ]
    others = (1 - shift.after) * sum(history.volumes[shift.start : shift.stop]) / length
    return others <= (1 - shift.after / 3) * _mean(nearby)


def _mean(numbers: Sequence[int]) -> float:
    return sum(numbers) / (len(numbers) or 1)


def _detection(
    history: History,
    kind: ChangeKind,
    shift: Shift,
    series: ShareSeries,
    facet: Facet,
    value: FacetValue | None = None,
    *,
    needs_place: bool = False,
) -> Detection:
    at_ms, until_ms = history.axis.since_ms(shift.start), history.axis.until_ms(shift.stop)
    chart = history.chart(series)
    return Detection(
        kind,
        at_ms,
        until_ms,
        shift.before,
        shift.after,
        shift.score,
        chart,
        facet,
        value,
        needs_place=needs_place,
    )
