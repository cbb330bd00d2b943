"""Watches subscriptions' lag, and tells whether each consumer keeps up, catches up or falls behind."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import pairwise
from statistics import correlation, linear_regression

from msgspec import Struct, field

from k2tui.account.catalogue import Catalogue, Listing, Target
from k2tui.errors import AccessDenied, ConfigError, K2tuiError, RateLimited
from k2tui.model import Subscription
from k2tui.units import now_ms

_TREND_SAMPLES = 8
_SIGNIFICANCE = 5.0
_LEAST_CHANGE = 3  # records
_IN_HAND = 100  # records, which a consumer that was caught up a moment ago is taken to be working on
_SAMPLES_FOR_SMALL_LAG = 5  # a lag of a few records often rises three times running by chance

LagSample = tuple[float, int]  # seconds, records

POLL_SECONDS = 10.0  # 30 requests in five minutes, which is half of the budget
RESERVED_REQUESTS = 12  # polling leaves these for what the user asks for
HISTORY = 30

_FIRST_POLLS_SECONDS = (2.0, 3.0)  # a trend takes three samples, and should not take half a minute
_SCARCE_REQUESTS = 25  # with no more than these left, polling slows down so that it need not stop
_SLOW_POLL_SECONDS = 25.0
_STALE_SECONDS = 60.0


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
    def of(cls, samples: Sequence[LagSample]) -> "Trend":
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


def _clear_slope(samples: Sequence[LagSample]) -> float:
    """The slope if it stands out from the noise, or else 0: a healthy consumer's lag is never still."""
    times, lags = [at for at, _ in samples], [float(lag - samples[0][1]) for _, lag in samples]
    if len(set(times)) == 1 or abs(lags[-1]) < _LEAST_CHANGE:
        return 0.0
    fit = correlation(times, lags) ** 2
    is_clear = fit * (len(samples) - 2) > _SIGNIFICANCE**2 * (1 - fit)  # Student's t, squared
    return linear_regression(times, lags).slope if is_clear else 0.0


class LagView(Struct, frozen=True):
    target: Target | None = None
    subscriptions: list[Subscription] | None = None  # None until they have been listed
    trends: dict[str, Trend] = field(default_factory=dict)  # by subscription id; none means unknown lag
    problem: K2tuiError | None = None  # why the list is missing or out of date
    lag_problem: K2tuiError | None = None
    listed_ms: int = 0  # the time from which to count ages


class _History:
    """One stream's samples."""

    def __init__(self) -> None:
        self.samples: dict[str, deque[LagSample]] = {}
        self.measured_at = -math.inf
        self.polls = 0

    def add(self, subscriptions: Sequence[Subscription], now: float) -> None:
        self.forget_if_stale(now)
        self.samples = {
            subscription.id: deque([*self.samples.get(subscription.id, ()), (now, lag)], HISTORY)
            for subscription in subscriptions
            if (lag := subscription.lag.count) is not None
        }
        self.measured_at = now
        self.polls += 1

    def forget_if_stale(self, now: float) -> None:
        if now - self.measured_at > _STALE_SECONDS:
            self.samples, self.polls = {}, 0


class LagWatch:
    """Keep `run` going in a task, say which stream to `watch`, and pull a `snapshot` at any time."""

    def __init__(self, catalogue: Catalogue, clock: Callable[[], float] = time.monotonic) -> None:
        self._catalogue = catalogue
        self._clock = clock
        self._view = LagView()
        self._views: dict[str, LagView] = {}
        self._histories: dict[str, _History] = {}
        self._denial: K2tuiError | None = None
        self._wake = asyncio.Event()

    def snapshot(self) -> LagView:
        """The same object until something changes."""
        return self._view

    def watch(self, target: Target | None) -> None:
        """Cheap enough to call as a cursor moves."""
        if target != self._view.target:
            self._view = self._remembered(target) if target else LagView()
            self._wake.set()

    def refresh(self) -> None:
        self._denial = None
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            pause = await self.poll()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), pause)
                await self._settle()

    async def poll(self) -> float | None:
        """Lists the watched stream once, and returns the seconds until that is due again."""
        target = self._view.target
        if target is None:
            return None
        history = self._histories.setdefault(target.id, _History())
        subscriptions, problem, lag_problem = self._view.subscriptions, None, None
        try:
            listing = await self._list(target)
            subscriptions, lag_problem = listing.subscriptions, listing.lag_problem
            if lag_problem is None:
                history.add(subscriptions, self._clock())
        except K2tuiError as error:
            problem = error
        history.forget_if_stale(self._clock())
        trends = {key: Trend.of(list(samples)) for key, samples in history.samples.items()}
        self._views[target.id] = LagView(target, subscriptions, trends, problem, lag_problem, now_ms())
        if self._view.target == target:
            self._view = self._views[target.id]
        if self._catalogue.budget.remaining <= _SCARCE_REQUESTS:
            return _SLOW_POLL_SECONDS
        is_early = 0 < history.polls <= len(_FIRST_POLLS_SECONDS) and not (problem or lag_problem)
        return _FIRST_POLLS_SECONDS[history.polls - 1] if is_early else POLL_SECONDS

    def _remembered(self, target: Target) -> LagView:
        view, history = self._views.get(target.id), self._histories.get(target.id)
        if view and history and self._clock() - history.measured_at <= _STALE_SECONDS:
            return LagView(target, view.subscriptions, view.trends, listed_ms=view.listed_ms)
        return LagView(target)

    async def _settle(self) -> None:
        """Waits for a moving cursor to rest, so that the streams it passes cost nothing."""
        while self._wake.is_set():
            self._wake.clear()
            await asyncio.sleep(0.15)

    async def _list(self, target: Target) -> Listing:
        reason = self._denial
        if self._catalogue.budget.remaining <= RESERVED_REQUESTS:
            reason = reason or RateLimited("Lag is paused, to stay within Cloudflare's API limit.")
        if reason is None:
            listing = await self._catalogue.listing(target)
            if isinstance(listing.lag_problem, AccessDenied | ConfigError):
                self._denial = listing.lag_problem  # asking again would only spend the budget
            return listing
        try:
            return Listing(await self._catalogue.client(target).subscriptions(), reason)
        except AccessDenied:
            if isinstance(reason, RateLimited):
                raise reason from None  # the token may have Config Read alone
            raise
