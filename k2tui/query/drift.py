"""Tells, from a field's values alone, whether they only follow the time.

When the matches are bunched in time, as in an incident, such a field sets them apart perfectly and explains
nothing. Its name and its look are no guide: `2026-09-30` may be an API's version, and `2026101101` a build.
"""

import operator
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from k2tui.units import instant_ns

_NEAR_MS = 36 * 3_600_000  # a date in any zone is this close to the instants of its day
_MANY_VALUES = 30
_FEWEST_PAIRS = 10
_LATEST_MS = 253_400_000_000_000  # in the year 9999


class TimedValue(NamedTuple):
    """A value and its record's place. These sort into each stream's order."""

    stream: str
    timestamp_ms: int
    row: int
    text: str


def is_clock(values: Sequence[TimedValue]) -> bool:
    """Whether the values give their records' own time, or its hour or day. They must be sorted."""
    distinct = len({value.text for value in values})
    if distinct < 2:
        return False
    if _is_calendar_part(values):
        return True
    instants = []
    for value in values:
        if (instant := instant_ns(value.text[:50])) is not None:
            instants.append((value, instant / 1e6))
    if len(instants) * 2 <= len(values):
        return False
    near = sum(abs(instant - value.timestamp_ms) < _NEAR_MS for value, instant in instants)
    if near < 0.9 * len(instants):
        return False
    return distinct > _MANY_VALUES or _share_in_order(instants, operator.le) >= 0.95


def _is_calendar_part(values: Sequence[TimedValue]) -> bool:
    if not all(value.text.isdecimal() and len(value.text) <= 2 for value in values):
        return False
    if not all(0 < value.timestamp_ms < _LATEST_MS for value in values):
        return False
    moments = [time.gmtime(value.timestamp_ms // 1000) for value in values]
    numbers = [int(value.text) for value in values]
    for part in ("tm_hour", "tm_mday", "tm_mon"):
        parts = map(operator.attrgetter(part), moments)
        if sum(map(operator.eq, numbers, parts)) >= 0.98 * len(values):
            return True
    return False


def counts_up(numbers: Sequence[tuple[TimedValue, float]]) -> bool:
    """Whether the numbers rise as a counter does, or as several counters do. They must be sorted."""
    if _share_in_order(numbers, operator.lt) >= 0.95:
        return True
    # Counters with different starts, such as the offsets of partitions, rise only among nearby numbers.
    by_number = {number: value for value, number in numbers}
    if len(by_number) < max(2 * _MANY_VALUES, 0.9 * len(numbers)):
        return False
    in_order = [by_number[number] for number in sorted(by_number)]
    rises = sum(earlier < later for earlier, later in pairwise(in_order))
    return rises >= 0.85 * len(in_order)


def _share_in_order(
    numbers: Sequence[tuple[TimedValue, float]], is_in_order: Callable[[float, float], bool]
) -> float:
    """Compares each number with one a twentieth of the sample later, so that a little disorder is allowed."""
    lag = len(numbers) // 20 + 1
    verdicts = [
        is_in_order(number, later_number)
        for (value, number), (later, later_number) in zip(numbers, numbers[lag:], strict=False)
        if value.stream == later.stream
    ]
    if len(verdicts) <= _FEWEST_PAIRS:
        return 0
    return sum(verdicts) / len(verdicts)


def rotates(texts: Sequence[str]) -> bool:
    """Whether most values recur for a short while and then never again, as sessions do.

    `texts` must be an even sample, in the order of time.
    """
    places = range(len(texts))
    last = dict(zip(texts, places, strict=True))
    first = dict(zip(reversed(texts), reversed(places), strict=True))
    brief = sum(
        count
        for text, count in Counter(texts).items()
        if count > 1 and last[text] - first[text] < len(texts) / 4
    )
    return brief * 2 > len(texts)
