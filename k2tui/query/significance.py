"""The statistics behind explain.py: how much a trait tells, and which range of numbers tells most."""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

CUTS = 24  # quantiles that are tried as the ends of a range

_FALSE_ALARMS = 0.05  # a loose bound on the chance of a finding in pure noise
_ROUNDING_LOSS = 6  # of G, which a rounder end of a range may cost
_MINORITY = 0.25


class Contrast(NamedTuple):
    """A trait is in `hits` of the `matches`, and in `others` of the `rest`."""

    hits: int
    matches: int
    others: int
    rest: int

    @property
    def match_share(self) -> float:
        return self.hits / self.matches

    @property
    def rest_share(self) -> float:
        return self.others / self.rest

    @property
    def is_rarer(self) -> bool:
        """Whether the matches have it less often than the rest do."""
        return self.hits * self.rest < self.others * self.matches

    @property
    def score(self) -> float:
        """The G statistic, which grows with the evidence that the two shares differ, either way."""
        hits, matches, others, rest = self
        apart = _entropy(hits, matches - hits) + _entropy(others, rest - others)
        together = _entropy(hits + others, matches + rest - hits - others)
        return max(2 * (together - apart), 0)

    @property
    def rank(self) -> float:
        """The score, weighted to choose between a trait and its opposite, whose scores are equal.

        That a minority is missing says more than that the majority has grown a little. Otherwise, what the
        matches have says more than what they lack.
        """
        if not self.is_rarer:
            return self.score
        if self.rest_share < _MINORITY:
            return self.score * 1.01
        return self.score * 0.6

    @property
    def is_large(self) -> bool:
        """In a large sample, 51% against 49% is no accident, but neither is it an answer."""
        low, high = sorted((self.match_share, self.rest_share))
        if high >= max(5 * low, 0.01):
            return True
        if self.is_rarer and high >= max(2 * low, low + 0.02):
            return True
        has_better_odds = high * (1 - low) >= 1.5 * low * (1 - high)
        return high - low >= 0.05 and has_better_odds


def _entropy(first: int, second: int) -> float:
    if not first or not second:
        return 0.0
    total = first + second
    return first * math.log(total / first) + second * math.log(total / second)


def least_score(trials: int) -> float:
    """Returns the G that a trait must pass, if chance over so many trials is not to explain it."""
    return 2 * math.log(max(trials, 100) / _FALSE_ALARMS)


def least_visible_share(matches: int, rest: int, least: float) -> float:
    """Returns the share of the rest that a value needs, if its absence from the matches is to pass `least`.

    It is over 1 if no value could.
    """
    others = bisect_left(range(rest + 1), least, key=lambda others: Contrast(0, matches, others, rest).score)
    return others / rest


class RangeSearch(NamedTuple):
    """Finds the range of numbers that tells most, from the sorted numbers and the size of each side."""

    in_matches: list[float]
    matches: int
    in_rest: list[float]
    rest: int

    def best(self, *, only_above: bool) -> tuple[float, float]:
        """Returns a lower end that is included and an upper one that is not. Either may be infinite."""
        cuts = sorted({*_quantiles(self.in_matches), *_quantiles(self.in_rest)})
        ranges = [(cut, math.inf) for cut in cuts]
        if not only_above:
            ranges += [(-math.inf, cut) for cut in cuts]
        low, high = self._refined(*max(ranges, key=self._score), cuts)
        if not only_above and len(cuts) > 2:
            between = self._refined(*max(combinations(cuts, 2), key=self._score), cuts)
            if self._score(between) > self._score((low, high)) + 3 * _ROUNDING_LOSS:
                low, high = between
        if low <= cuts[0]:
            low = -math.inf
        return low, high

    def _refined(self, low: float, high: float, cuts: list[float]) -> tuple[float, float]:
        low = self._best_end(low, cuts, lambda end: self._score((end, high)))
        return low, self._best_end(high, cuts, lambda end: self._score((low, end)))

    def _best_end(self, end: float, cuts: list[float], score: Callable[[float], float]) -> float:
        """Searches twice between the cuts on either side of `end`, each time with finer cuts."""
        if math.isinf(end):
            return end
        for _ in range(2):
            place = bisect_left(cuts, end)
            below = cuts[max(place - 1, 0)]
            above = cuts[min(place + 1, len(cuts) - 1)]
            finer = {end, above}
            for numbers in (self.in_matches, self.in_rest):
                finer.update(_quantiles(numbers[bisect_left(numbers, below) : bisect_left(numbers, above)]))
            cuts = sorted(finer)
            end = max(cuts, key=score)
        return _roundest(end, score)

    def _score(self, ends: tuple[float, float]) -> float:
        hits = _count_between(self.in_matches, *ends)
        others = _count_between(self.in_rest, *ends)
        return Contrast(hits, self.matches, others, self.rest).rank


def _roundest(end: float, score: Callable[[float], float]) -> float:
    """Returns the number near `end` with the fewest digits that scores nearly as well."""
    good_enough = score(end) - min(_ROUNDING_LOSS, score(end) / 10)
    magnitude = 0
    if end:
        magnitude = math.floor(math.log10(abs(end)))
    for exponent in range(magnitude + 1, max(magnitude - 6, -300), -1):
        whole = math.floor(end / 10.0**exponent)
        rounded = max(float(f"{whole}e{exponent}"), float(f"{whole + 1}e{exponent}"), key=score)
        if score(rounded) >= good_enough:
            return rounded
    return end


def _count_between(numbers: list[float], low: float, high: float) -> int:
    return max(bisect_left(numbers, high) - bisect_left(numbers, low), 0)


def _quantiles(numbers: list[float]) -> list[float]:
    return numbers[:: len(numbers) // CUTS + 1] + numbers[-1:]
