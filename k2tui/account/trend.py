"""Tells from a few samples of lag whether a consumer is keeping up, catching up or falling behind."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise
from statistics import correlation, linear_regression

from msgspec import Struct

_TREND_SAMPLES = 8
_SIGNIFICANCE = 5.0
_LEAST_CHANGE = 3  # records
_IN_HAND = 100  # records, which a consumer that was caught up a moment ago is taken to be working on
_SAMPLES_FOR_SMALL_LAG = 5  # a lag of a few records often rises three times running by chance

Sample = tuple[float, int]  # seconds, records


class Direction(Enum):
    UNKNOWN = auto()
    CAUGHT_UP = auto()
    KEEPING_UP = auto()
    CATCHING_UP = auto()
    STEADY = auto()
    FALLING_BEHIND = auto()


class Trend(Struct, frozen=True):
    direction: Direction = Direction.UNKNOWN
    lags: tuple[int, ...] = ()  # oldest first
    per_second: float = 0.0

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Trend":
        lags = tuple(lag for _, lag in samples)
        if lags and lags[-1] == 0:
            return cls(Direction.CAUGHT_UP, lags)
        if len(lags) < 3:
            return cls(Direction.UNKNOWN, lags)
        rate = _clear_slope(samples[-_TREND_SAMPLES:])
        if 0 in lags[-3:] and lags[-1] <= _IN_HAND:
            return cls(Direction.KEEPING_UP, lags)
        if rate > 0 and lags[-1] <= _IN_HAND and len(lags) < _SAMPLES_FOR_SMALL_LAG:
            return cls(Direction.UNKNOWN, lags)
        if not rate and all(later < earlier for earlier, later in pairwise(lags)):
            # It falls unevenly, but it only ever falls.
            rate = (lags[-1] - lags[0]) / (samples[-1][0] - samples[0][0] or 1)
        if not rate:
            cleared = max(earlier - later for earlier, later in pairwise(lags[-_TREND_SAMPLES:]))
            return cls(Direction.KEEPING_UP if lags[-1] <= cleared else Direction.STEADY, lags)
        return cls(Direction.FALLING_BEHIND if rate > 0 else Direction.CATCHING_UP, lags, rate)

    @property
    def lag(self) -> int | None:
        return self.lags[-1] if self.lags else None

    @property
    def shows_reading(self) -> bool:
        return 0 in self.lags or any(later < earlier for earlier, later in pairwise(self.lags))

    @property
    def catch_up_seconds(self) -> float | None:
        return self.lags[-1] / -self.per_second if self.per_second < 0 else None


def _clear_slope(samples: Sequence[Sample]) -> float:
    """The slope if it stands out from the noise, or else 0: a healthy consumer's lag is never still."""
    times, lags = [at for at, _ in samples], [float(lag - samples[0][1]) for _, lag in samples]
    if len(set(times)) == 1 or abs(lags[-1]) < _LEAST_CHANGE:
        return 0.0
    fit = correlation(times, lags) ** 2
    is_clear = fit * (len(samples) - 2) > _SIGNIFICANCE**2 * (1 - fit)  # Student's t, squared
    return linear_regression(times, lags).slope if is_clear else 0.0
