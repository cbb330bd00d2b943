"""Makes one event of the detections in a stream that say the same thing, or that began together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from k2tui.query.changes.detections import ChangeKind, Detection
from k2tui.query.changes.facets import WHOLE_TEXT, Aspect, Facet
from k2tui.query.changes.history import History
from k2tui.query.changes.mix import traced_to_mix
from k2tui.query.changes.narrowing import concerned_rows, narrowed
from k2tui.query.changes.routines import names_a_user
from k2tui.query.changes.shifts import SURE_SCORE

_MOST_ASIDES = 2
_MOST_NARROWED = 10  # detections that stand only if they have a place
_SHAPE_KINDS = (
    ChangeKind.FIELD_GONE,
    ChangeKind.FIELD_NEW,
    ChangeKind.RENAMED,
    ChangeKind.TYPE,
    ChangeKind.NULLS,
)
_ECHO_KINDS = (ChangeKind.ROSE, ChangeKind.FELL, ChangeKind.DROP)  # these mostly follow from something else
_RECOVERY_KINDS = (*_ECHO_KINDS, ChangeKind.SURGE, ChangeKind.REPEATS, ChangeKind.STOPPED)


class Event(NamedTuple):
    headline: Detection
    asides: tuple[Detection, ...]  # what else began then, and says something different
    is_release: bool  # a new version or shape came with it


def merge_detections(history: History, detections: Sequence[Detection]) -> list[Event]:
    detections = [found for found in detections if not _is_slight_and_over(found)]
    doubtful = sorted((found for found in detections if found.needs_place), key=lambda found: -found.score)
    placed = [found for found in doubtful[:_MOST_NARROWED] if narrowed(history, found).places]
    sure = [
        found for found in detections if not found.needs_place and not _is_an_echo(history, found, detections)
    ]
    clusters: list[list[Detection]] = []
    for detection in sorted([*sure, *placed], key=_order):
        cluster = next((cluster for cluster in clusters if _belongs(history, detection, cluster)), None)
        if cluster is None:
            clusters.append([detection])
        else:
            cluster.append(detection)
    events = [_event(history, cluster) for cluster in clusters]
    return [event for event in events if not _is_a_users_burst(history, event.headline)]


def _is_a_users_burst(history: History, detection: Detection) -> bool:
    start, stop = history.cells_of(detection.at_ms, detection.until_ms)
    if detection.kind is not ChangeKind.ROSE or stop - start >= history.axis.lasting:
        return False
    return any(names_a_user(history, place.facet) for place in detection.places)


def _is_slight_and_over(detection: Detection) -> bool:
    """Spans with two ends are many, so chance makes more of them. One that did no harm must be surer."""
    if detection.until_ms is None:
        return False
    return detection.kind.rank >= ChangeKind.STOPPED.rank and detection.score < 2 * SURE_SCORE


def _order(detection: Detection) -> tuple[float, ...]:
    """Puts harm first, and then the plainest way to say it: a value, a short path, a large change."""
    facet = detection.facet
    if facet is None:
        return detection.kind.rank, 0
    depth = 0
    if facet.aspect is Aspect.TYPE:
        depth = len(facet.field.path or ())
    if detection.statistic:
        size = 0
    else:
        size = round(math.log(abs(detection.after - detection.before), 3))
    return (
        detection.kind.rank,
        detection.needs_place,
        -size,
        facet.slot is not None,
        facet.aspect,
        depth,
        -detection.score,
    )


def _are_close(history: History, first_ms: int | None, second_ms: int | None) -> bool:
    if first_ms is None or second_ms is None:
        return False
    # Cells, and not times, since a gap or a silence may lie between two sightings of one moment.
    first, second = (history.cells_of(time_ms, None)[0] for time_ms in (first_ms, second_ms))
    busy_cells = sum(map(bool, history.totals[min(first, second) : max(first, second)]))
    return busy_cells <= history.axis.lasting


def _is_within(inner: Facet | None, outer: Facet | None) -> bool:
    if inner is None or outer is None:
        return False
    path = outer.field.path
    if outer.field == WHOLE_TEXT and outer.aspect is Aspect.TYPE:
        return False  # that there is plain text says nothing of its messages
    return inner.field == outer.field or bool(path and (inner.field.path or ())[: len(path)] == path)


def _is_an_echo(history: History, detection: Detection, detections: Sequence[Detection]) -> bool:
    """Whether it only follows from another detection, as an old version stops because a new one came."""
    facet = detection.facet
    if facet is None or facet.aspect is Aspect.TYPE or detection.kind is ChangeKind.ERRORS:
        return False
    for other in detections:
        if other is detection or not detection.overlaps(other):
            continue
        has_new_shape = other.kind in _SHAPE_KINDS and _is_within(facet, other.facet)
        if has_new_shape and _are_close(history, detection.at_ms, other.at_ms):
            return True
        has_rival = other.facet == facet and _takes_over(other)
        is_replaced = has_rival and other.after - other.before >= detection.before / 2
        is_diluted = detection.after > 0 and other.kind in (ChangeKind.SURGE, ChangeKind.DEAD_LETTERS)
        if (is_replaced or is_diluted) and detection.kind is ChangeKind.STOPPED:
            return True
    return False


def _takes_over(detection: Detection) -> bool:
    """Whether it is a value that was all but absent, or a failure, and is now common."""
    if detection.kind is ChangeKind.ROSE:
        return detection.before < detection.after / 10
    return detection.kind in (ChangeKind.NEW, ChangeKind.ERRORS)


def _belongs(history: History, detection: Detection, cluster: Sequence[Detection]) -> bool:
    first = cluster[0]
    if _are_close(history, detection.at_ms, first.at_ms):
        return True
    may_be_recovery = detection.kind in _RECOVERY_KINDS or detection.facet == first.facet
    if may_be_recovery and _are_close(history, detection.at_ms, first.until_ms):
        return True
    if not detection.overlaps(first):
        return False
    if detection.kind in _ECHO_KINDS:
        for known in cluster:
            if detection.facet == known.facet or _are_close(history, detection.at_ms, known.at_ms):
                return True
    return _is_part_of(history, detection, first)


def _is_part_of(history: History, part: Detection, whole: Detection) -> bool:
    """Whether `part` is about records that `whole` already tells of, and tells nothing more of them."""
    if part.facet is None or whole.facet is None:
        return part.facet is whole.facet
    if part.statistic or whole.statistic:
        is_alike = part.kind is whole.kind or bool(part.statistic and whole.statistic and part.places)
        return is_alike and part.places == whole.places and part.until_ms == whole.until_ms
    ours, theirs = concerned_rows(history, part), concerned_rows(history, whole)
    if not part.has_ceased:
        ours.intersection_update(history.sampled.within(*history.cells_of(part.at_ms, part.until_ms)))
    return len(ours & theirs) >= 0.8 * max(len(ours), 1)


def _event(history: History, cluster: list[Detection]) -> Event:
    cluster = _with_rename(cluster)
    if cluster[0].kind in (ChangeKind.ROSE, ChangeKind.FELL):
        cluster.sort(key=_ratio, reverse=True)  # when one value falls, the shares of the others rise a little
    headline = traced_to_mix(history, cluster[0])
    if not headline.places:
        headline = narrowed(history, headline)
    said = [place.facet for place in (*headline.places, headline.message) if place]
    asides: list[Detection] = []
    for detection in cluster[1:]:
        if len(asides) == _MOST_ASIDES or detection.kind in _ECHO_KINDS:
            continue
        if not _is_said(history, detection, [headline, *asides], said):
            asides.append(detection)
    is_release = any(place.is_new for place in headline.places) or any(map(_is_release, cluster))
    return Event(headline, tuple(asides), is_release)


def _ratio(detection: Detection) -> int:
    """Returns how many times a share doubled or halved. A share under a hundredth counts as that much."""
    low, high = sorted([detection.before, detection.after])
    return round(math.log2(max(high, 0.01) / max(low, 0.01)))


def _is_release(detection: Detection) -> bool:
    if detection.kind is ChangeKind.NEW and detection.facet:
        return detection.facet.aspect is Aspect.VALUE and " " not in str(detection.value)
    return detection.kind in _SHAPE_KINDS and detection.kind is not ChangeKind.NULLS


def _is_said(
    history: History, detection: Detection, told: Sequence[Detection], said: Sequence[Facet]
) -> bool:
    facets = [*said, *(known.facet for known in told), *(known.successor for known in told)]
    if detection.kind is ChangeKind.REPEATS and any(known.kind is ChangeKind.REPEATS for known in told):
        return True
    if any(_is_a_twin(detection, known) for known in told):
        return True
    if not detection.statistic and any(_is_within(detection.facet, facet) for facet in facets):
        return True
    return any(_is_part_of(history, detection, known) for known in told if not known.statistic)


def _is_a_twin(first: Detection, second: Detection) -> bool:
    """Whether two fields say one thing, as a name and its code do."""
    pairs = (first.before, second.before), (first.after, second.after)
    return first.kind is second.kind and all(math.isclose(*pair, rel_tol=0.01) for pair in pairs)


def _with_rename(cluster: list[Detection]) -> list[Detection]:
    """Joins a field that went to one that came in as many records."""
    arrivals = [detection for detection in cluster if detection.kind is ChangeKind.FIELD_NEW]
    for gone in cluster:
        if gone.kind is not ChangeKind.FIELD_GONE:
            continue
        lost = gone.before - gone.after
        heirs = [new for new in arrivals if abs(new.after - new.before - lost) <= 0.25 * lost]
        if heirs:
            # Of `amount` and `amount.value`, the field that holds the value is the new name.
            leaves = [
                new
                for new in heirs
                if not any(_is_within(other.facet, new.facet) for other in heirs if other is not new)
            ]
            renamed = replace(gone, kind=ChangeKind.RENAMED, successor=(leaves or heirs)[0].facet)
            rest = [detection for detection in cluster if detection is not gone and detection not in heirs]
            return sorted([renamed, *rest], key=_order)
    return cluster
