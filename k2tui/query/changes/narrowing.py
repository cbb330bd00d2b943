"""Narrows a detection to where it happened, such as one region or one version, from the sample of records."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from k2tui.query.changes.detections import ChangeKind, Detection, Place, is_harmful
from k2tui.query.changes.facets import LONGEST_VALUE, Aspect, Facet, is_a_time
from k2tui.query.changes.history import History
from k2tui.query.changes.sampling import ABSENT, code_of
from k2tui.query.changes.shifts import evidence_of_more

_MOST_PLACES = 2
_LEAST_SHARE = 0.85  # of the change, that a place must have
_LEAST_MESSAGE_SHARE = 0.6
_MOST_USUAL_SHARE = 0.7  # of the other records
_LEAST_G = 15
_UNNARROWED = (ChangeKind.SILENCE, ChangeKind.SHIFT, ChangeKind.CREEP, ChangeKind.REPEATS)


class _Sides(NamedTuple):
    """Rows of the sample. The change is `more`, less `scale` times `fewer`."""

    more: Sequence[int]
    fewer: Sequence[int]
    scale: float
    others: Sequence[int]  # with which `more` is contrasted


def narrowed(history: History, detection: Detection) -> Detection:
    """Returns the detection with up to two values that its records share, and with their message."""
    if detection.kind in _UNNARROWED or detection.has_ceased:
        return detection
    sides = _sides(history, detection)
    if sides is None:
        return detection
    start, _ = history.cells_of(detection.at_ms, detection.until_ms)
    places: list[Place] = []
    message = _best_place(history, sides, [detection.facet], start, is_message=True)
    if message and detection.facet and detection.facet.is_label and not is_harmful(message.value):
        message = None  # it is only the line that the label stands in
    while len(places) < _MOST_PLACES:
        place = _best_place(history, sides, [detection.facet, *(known.facet for known in places)], start)
        if place is None:
            break
        places.append(place)
        codes, code = history.counts.sample.codes[place.facet], code_of(place.value)
        more, fewer, others = (
            [row for row in rows if codes[row] == code] for rows in (sides.more, sides.fewer, sides.others)
        )
        sides = _Sides(more, fewer, sides.scale, others)
    return replace(detection, places=tuple(places), message=message)


def concerned_rows(history: History, detection: Detection) -> set[int]:
    """Returns the sampled rows, at any time, that have what a detection is about."""
    if detection.facet is None:
        return set(history.sampled.rows)
    codes = history.counts.sample.codes.get(detection.facet, ())
    if detection.value is None:
        return {row for row, code in enumerate(codes) if (code == ABSENT) == detection.is_a_lack}
    wanted = code_of(detection.value)
    return {row for row, code in enumerate(codes) if code == wanted}


def _sides(history: History, detection: Detection) -> _Sides | None:
    start, stop = history.cells_of(detection.at_ms, detection.until_ms)
    inside, outside = history.sampled.within(start, stop), history.sampled.beyond(start, stop)
    if not inside:
        return None
    if detection.kind is ChangeKind.DROP:
        return _Sides(
            outside, inside, len(outside) / len(inside) * detection.after / detection.before, inside
        )
    if detection.facet is None:
        scale = len(inside) / (len(outside) or 1) * detection.before / detection.after
        return _Sides(inside, outside, scale, outside)
    if detection.kind is ChangeKind.FELL:
        return None
    rows = concerned_rows(history, detection)
    more = [row for row in inside if row in rows]
    fewer = [row for row in outside if row in rows]
    return _Sides(more, fewer, len(inside) / (len(outside) or 1), [row for row in inside if row not in rows])


def _best_place(
    history: History, sides: _Sides, known: Sequence[Facet | None], start: int, *, is_message: bool = False
) -> Place | None:
    fields = {facet.field for facet in known if facet and not facet.slot}
    candidates = [
        candidate
        for facet in history.counts.sample.codes
        if facet.is_label or facet.field not in fields
        if facet not in known and history.is_message(facet) == is_message
        for candidate in _candidates(history, sides, facet, start)
    ]
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    return None


def _candidates(history: History, sides: _Sides, facet: Facet, start: int) -> Iterator[tuple[float, Place]]:
    """Yields the facet's value that has most of the change, if there is one, with how much it tells."""
    change = len(sides.more) - sides.scale * len(sides.fewer)
    if facet.aspect is Aspect.TYPE or facet.is_number_in_text or change <= 0:
        return
    codes = history.counts.sample.codes[facet]
    more, fewer = (Counter(map(codes.__getitem__, rows)) for rows in (sides.more, sides.fewer))
    code = max(more, key=lambda code: more[code] - sides.scale * fewer[code])
    share = (more[code] - sides.scale * fewer[code]) / change
    is_message = history.is_message(facet)
    least_share = _LEAST_SHARE
    if is_message:
        least_share = _LEAST_MESSAGE_SHARE
    if share < least_share:
        return
    values = history.values(facet)
    value = next((value for value in values if code_of(value) == code), None)
    if value is None or is_a_time(value) or len(str(value)) > LONGEST_VALUE:
        return
    if not is_message and (is_harmful(value) or history.rotates(facet)):  # a symptom, or only a time
        return
    others = sum(codes[row] == code for row in sides.others)
    g = evidence_of_more(more[code], len(sides.more), others, len(sides.others))
    tells_apart = g >= _LEAST_G and others <= _MOST_USUAL_SHARE * len(sides.others)
    # Dead letters may have nothing to be contrasted with.
    if tells_apart or (is_message and len(sides.others) < 30):
        earlier_cells = history.value_hits(facet, value)[: max(start - history.axis.lasting, 0)]
        is_new = sum(history.totals[: len(earlier_cells)]) >= 100 and not any(earlier_cells)
        is_new = is_new and not history.is_many_valued(facet)
        # It has all of the change if what is left elsewhere may be chance.
        usual_elsewhere = sides.scale * (len(sides.fewer) - fewer[code])
        is_all = (1 - share) * change <= max(3 * math.sqrt(usual_elsewhere), 0.02 * change)
        place = Place(facet, value, is_all=is_all, is_new=is_new)
        # Of messages, the whole pattern of an error tells most.
        bonus = 0
        if is_message:
            bonus = 10 * is_harmful(value) + (facet.aspect is Aspect.PATTERN)
        yield bonus + share + g / (2 * len(sides.more) + g), place
