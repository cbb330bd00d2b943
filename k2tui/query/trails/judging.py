"""Tells an id that belongs to the trail from one that other trails share, such as a user's or a host's.

An id is shared if it goes with other values in the places where the trail's own ids stand: the user of one
request also has other requests. A job that made several files goes with other files too. It is told from
a user by having a record of its own before them, and by being over soon.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from k2tui.filters.holding import whole_value
from k2tui.query.trails.habits import BRIEF_MS, Habits
from k2tui.query.trails.sightings import MOST_RECORDS, TrailEvent
from k2tui.query.trails.tokens import IdToken

_SHARED = "other trails share it"
_COMMON_IN_SAMPLE = 50  # records of the sample


class IdCandidate(NamedTuple):
    token: IdToken
    event: TrailEvent  # where it was found
    via: str  # the id of the trail that led to that event


class Judge:
    """Judges one hop's candidates. `sightings` has the events of the trail's ids, and later theirs."""

    def __init__(
        self, habits: Habits, trail: Collection[str], sightings: Mapping[str, Sequence[TrailEvent]]
    ) -> None:
        self._habits = habits
        self._trail = set(trail)
        self._sightings = sightings
        self._linking_places = set[str]()
        for value in trail:
            if _links_records(sightings[value]):
                self._linking_places |= self._places_of(value)

    def why_plainly_shared(self, candidate: IdCandidate) -> str:
        """Returns why the id is left alone if the sample is enough to say so, which spares a search."""
        stream, token = candidate.event.stream, candidate.token
        if self._habits.count(stream, token) > _COMMON_IN_SAMPLE + self._trail_size():
            return _SHARED
        if self._usually_has_several(candidate) and self._habits.is_long_lived(stream, token.place):
            return _SHARED
        return ""

    def why_shared(self, candidate: IdCandidate, fellows: Collection[str]) -> str:
        """Returns why the id is left alone, or "" if it is the trail's own. `fellows` were found with it."""
        value = candidate.token.text
        events = self._sightings[value]
        if not events:  # its records have been dropped since, or it does not stand whole in them
            return "a search did not find it"
        if len(events) > MOST_RECORDS:
            return f"in over {MOST_RECORDS:,} records"
        if value.isdigit() and not all(self._is_id_in(event, value) for event in events):
            return "the same number is also a measure or a time"

        if self._groups_other_trails(value, fellows):
            return _SHARED

        own_places = self._places_of(value)
        is_sibling = bool(own_places & self._linking_places)  # such as a second job of the same request
        other_places = self._linking_places - own_places
        if is_sibling:  # it may well have files of its own, but not another request
            other_places &= self._places_of(candidate.via)
        rivals = {token.text for event in events for token in event.tokens if token.place in other_places}
        rivals = {text for text in rivals if text not in fellows and not self._is_of_trail(text)}
        if rivals or (not is_sibling and self._usually_has_several(candidate)):
            if self._is_parent(candidate, events):
                return ""
            return _SHARED
        if not self._linking_places and not self._is_brief(candidate, events):
            return "other trails may share it"
        return ""

    def _groups_other_trails(self, value: str, fellows: Collection[str]) -> bool:
        """Whether the id stands above several ids of one kind from its first record on, as a user's does.

        Seen from a job, that kind may be the request, which is found in the same hop as the user.
        """
        events = self._sightings[value]
        first = min(events, key=_time)
        if any(self._is_of_trail(token.text) for token in first.tokens):
            return False
        own_places = self._places_of(value)
        for other in {*self._trail, *fellows} - {value}:
            other_events = self._sightings.get(other, ())
            if not _links_records(other_events):
                continue
            places = self._places_of(other) - own_places
            is_below = len(_values_in(other_events, own_places, like=value)) <= 1
            has_several = len(_values_in(events, places, like=other)) > 1
            if is_below and has_several and _values_in([first], places, like=other):
                return True
        return False

    def _is_of_trail(self, text: str) -> bool:
        """Whether a token is one of the trail's ids, or is made from one, as `1001-2` is from `1001`."""
        return any(whole_value(value).search(text) for value in self._trail)

    def _usually_has_several(self, candidate: IdCandidate) -> bool:
        own_place = candidate.token.place
        places = {token.place for token in candidate.event.tokens} & self._linking_places
        stream = candidate.event.stream
        return any(self._habits.has_several(stream, own_place, place) for place in places - {own_place})

    def _is_parent(self, candidate: IdCandidate, events: Sequence[TrailEvent]) -> bool:
        """Whether the id began before the one that led to it, in a record that has none of its kind."""
        first = min(events, key=_time)
        child_places = self._places_of(candidate.via)
        if any(token.place in child_places for token in first.tokens):
            return False
        child_began_ms = min(map(_time, self._sightings[candidate.via]))
        return first.timestamp_ms <= child_began_ms and self._is_brief(candidate, events)

    def _is_brief(self, candidate: IdCandidate, events: Sequence[TrailEvent]) -> bool:
        if len(events) == 1:
            return True
        life_ms = max(map(_time, events)) - min(map(_time, events))
        return life_ms <= BRIEF_MS and not self._habits.is_long_lived(
            candidate.event.stream, candidate.token.place
        )

    def _is_id_in(self, event: TrailEvent, number: str) -> bool:
        same = [token for token in event.tokens if token.text == number]
        return not same or any(self._habits.is_id(token, event) for token in same)

    def _places_of(self, value: str) -> set[str]:
        events = self._sightings[value]
        return {
            token.place for event in events for token in event.tokens if whole_value(value).search(token.text)
        }

    def _trail_size(self) -> int:
        return sum(len(self._sightings[value]) for value in self._trail)


def _links_records(events: Sequence[TrailEvent]) -> bool:
    """Whether an id is in different records, and not just in one and its copies, such as a dead letter.

    Each record may have such an id of its own, so a different one does not show a different trail.
    """
    contents = set()
    for event in events:
        contents.add(frozenset(token for token in event.tokens if not token.place.startswith("h:")))
    return len(contents) > 1


def _values_in(events: Sequence[TrailEvent], places: Collection[str], *, like: str) -> set[str]:
    """Returns the tokens that stand in these places. All that are made from `like` count as that one."""
    texts = {token.text for event in events for token in event.tokens if token.place in places}
    return {like if whole_value(like).search(text) else text for text in texts}


def _time(event: TrailEvent) -> int:
    return event.timestamp_ms
