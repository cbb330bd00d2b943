"""The statistics behind explain.py: how much a trait tells, and which range of numbers tells most."""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import chain, combinations
from typing import NamedTuple

_FALSE_ALARMS = 0.05  # a loose bound on the chance of a finding in pure noise
CUTS = 24  # quantiles that are tried as the ends of a range
_ROUNDING_LOSS = 6  # of G, which a rounder end of a range may cost


def g_statistic(hits: int, matches: int, others: int, rest: int) -> float:
    """Returns G for `hits` of `matches` against `others` of `rest`, or 0 unless the first share is larger."""
    if hits * rest <= others * matches:
        return 0.0
    cells = _entropy(hits, matches - hits) + _entropy(others, rest - others)
    return 2 * (_entropy(hits + others, matches + rest - hits - others) - cells)


def _entropy(first: int, second: int) -> float:
    total = first + second
    return first * math.log(total / first) + second * math.log(total / second) if first and second else 0.0


def least_score(trials: int) -> float:
    """Returns the G that a trait must pass, if chance over so many trials is not to explain it."""
    return 2 * math.log(max(trials, 100) / _FALSE_ALARMS)


class RangeSearch(NamedTuple):
    """Finds the range of numbers that tells most, from the sorted numbers and the size of each side."""

    ours: list[float]
    matches: int
    theirs: list[float]
    rest: int

    def best(self, *, only_above: bool) -> tuple[float, float]:
        """Returns a lower end that is included and an upper one that is not. Either may be infinite."""
        cuts = sorted({*_quantiles(self.ours), *_quantiles(self.theirs)})
        ranges = [(cut, math.inf) for cut in cuts] + [(-math.inf, cut) for cut in cuts if not only_above]
        low, high = self._refined(*max(ranges, key=self._score), cuts)
        if not only_above and len(cuts) > 2:
            between = self._refined(*max(combinations(cuts, 2), key=self._score), cuts)
            if self._score(between) > self._score((low, high)) + 3 * _ROUNDING_LOSS:
                low, high = between
        return (low if low > cuts[0] else -math.inf), high

    def _refined(self, low: float, high: float, cuts: list[float]) -> tuple[float, float]:
        low = self._best_end(low, cuts, lambda end: self._score((end, high)))
        return low, self._best_end(high, cuts, lambda end: self._score((low, end)))

    def _best_end(self, end: float, cuts: list[float], score: Callable[[float], float]) -> float:
        """Searches between the cuts around `end`, and returns the roundest that is nearly the best."""
        if math.isinf(end):
            return end
        for _ in range(2):
            place = bisect_left(cuts, end)
            below, above = cuts[max(place - 1, 0)], cuts[min(place + 1, len(cuts) - 1)]
            near = (
                side[bisect_left(side, below) : bisect_left(side, above)] for side in (self.ours, self.theirs)
            )
            cuts = sorted({end, above, *chain.from_iterable(map(_quantiles, near))})
            end = max(cuts, key=score)
        magnitude = math.floor(math.log10(abs(end))) if end else 0
        for exponent in range(magnitude + 1, magnitude - 6, -1):
            whole = math.floor(end / 10.0**exponent)
            rounded = max((float(f"{count}e{exponent}") for count in (whole, whole + 1)), key=score)
            if score(rounded) >= score(end) - min(_ROUNDING_LOSS, score(end) / 10):
                return rounded
        return end

    def _score(self, ends: tuple[float, float]) -> float:
        hits, others = (
            max(bisect_left(side, ends[1]) - bisect_left(side, ends[0]), 0)
            for side in (self.ours, self.theirs)
        )
        return g_statistic(hits, self.matches, others, self.rest)


def _quantiles(numbers: list[float]) -> list[float]:
    return numbers[:: len(numbers) // CUTS + 1] + numbers[-1:]
