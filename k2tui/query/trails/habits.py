"""How the tokens in each place behave, learnt from a sample of the records and not from the places' names."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from k2tui.capture import NO_TIME
from k2tui.query.trails.sightings import TrailEvent
from k2tui.query.trails.tokens import IdToken, has_digit

BRIEF_MS = 300_000  # an id that is gone within this time may belong to one piece of work

_FEWEST_VALUES = 5  # to say anything of a place
_FEWEST_RECURRING = 3
_CONSTANT_RECORDS = 100
_SHORTEST_NUMBER = 4
_SHORTEST_UNSAMPLED_NUMBER = 6
_SHORTEST_WORD_ID = 6
_NEAR_MS = 400 * 86_400_000


class Habits:
    def __init__(self, sample: Sequence[TrailEvent]) -> None:
        # For each stream's place, the events that have each token there.
        self._events: dict[tuple[str, str], dict[str, list[TrailEvent]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for event in sample:
            for token in event.tokens:
                self._events[event.stream, token.place][token.text].append(event)
        times = [event.timestamp_ms for event in sample if event.timestamp_ms != NO_TIME]
        self._long_ms = min(BRIEF_MS, (max(times, default=0) - min(times, default=0)) / 10)

    def is_id(self, token: IdToken, event: TrailEvent) -> bool:
        """Whether the token names something, and is not a word, a measure or a time."""
        values = list(self._events[event.stream, token.place])
        if values == [token.text] and self.count(event.stream, token) >= _CONSTANT_RECORDS:
            return False  # such as the s3 of a URL
        if token.text.lstrip("-").isdigit():
            return _is_numbered_id(token.text, values, event.timestamp_ms)
        if has_digit(token.text) or "@" in token.text:
            return True
        if len(values) < _FEWEST_VALUES:
            return False
        if sum(map(has_digit, values)) * 2 > len(values):  # a random id that happens to have no digit
            return True
        return len(token.text) >= _SHORTEST_WORD_ID and _has_usual_length(token.text, values)

    def has_several(self, stream: str, place: str, other_place: str) -> bool:
        """Whether a value in `place` usually goes with several values in `other_place`, as a user's does."""
        verdicts = []
        for events in self._events[stream, place].values():
            # Among the events of a batch, it is not known which values go together.
            singles = [event for event in events[:50] if len(_values_at(event, place)) == 1]
            others = [value for event in singles for value in _values_at(event, other_place)]
            if len(others) > 1:
                verdicts.append(len(set(others)) > 1)
        enough = min(_FEWEST_RECURRING, len(self._events[stream, place]))
        return sum(verdicts) >= enough and sum(verdicts) * 2 > len(verdicts)

    def is_long_lived(self, stream: str, place: str) -> bool:
        """Whether the values in a place come back long after they were first seen."""
        lives = []
        for events in self._events[stream, place].values():
            if len(events) > 1:
                times = [event.timestamp_ms for event in events]
                lives.append(max(times) - min(times))
        return len(lives) >= _FEWEST_RECURRING and median(lives) > self._long_ms

    def count(self, stream: str, token: IdToken) -> int:
        return len(self._events[stream, token.place].get(token.text, ()))


def _values_at(event: TrailEvent, place: str) -> list[str]:
    return [token.text for token in event.tokens if token.place == place]


def _is_numbered_id(text: str, values: Sequence[str], timestamp_ms: int) -> bool:
    """Numbered ids are nearly all of one length, and amounts, sizes and durations are not."""
    if not (text.isdigit() and len(text) >= _SHORTEST_NUMBER) or _is_epoch(text, timestamp_ms):
        return False
    if len(values) < _FEWEST_VALUES:
        return len(text) >= _SHORTEST_UNSAMPLED_NUMBER
    numbers = sorted(int(value) for value in values if value.isdigit())
    # A counter may gain a digit, but spans a narrow range.
    is_narrow = bool(numbers) and numbers[-1] <= 2 * numbers[0]
    return is_narrow or _has_usual_length(text, values)


def _has_usual_length(text: str, values: Sequence[str]) -> bool:
    lengths = Counter(map(len, values))
    if len(text) > 8:  # a tenth of long random numbers have a digit fewer
        return sum(lengths[len(text) + step] for step in (-1, 0, 1)) >= 0.95 * len(values)
    return lengths[len(text)] >= 0.95 * len(values)


def _is_epoch(text: str, timestamp_ms: int) -> bool:
    if len(text) not in (10, 13, 16, 19):
        return False
    moment_ms = int(text[:13].ljust(13, "0"))
    near_ms = _NEAR_MS
    if len(text) == 19:  # nanoseconds, or a 64-bit id: only a number within a day is taken for a time
        near_ms = 86_400_000
    return abs(moment_ms - timestamp_ms) < near_ms
