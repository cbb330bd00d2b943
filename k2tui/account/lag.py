"""Watches subscriptions' lag, and tells whether each consumer keeps up, catches up or falls behind."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto
from heapq import nlargest
from itertools import pairwise
from statistics import correlation, linear_regression
from typing import NoReturn

from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.errors import AccessDenied, ConfigError, K2tuiError, RateLimited
from k2tui.model import Permission, Subscription
from k2tui.temporary import is_temporary

LAG_NEEDS = f"Lag needs an account and a token with {Permission.CONFIG_READ}."
TREND_PAUSES_S = (1.5, 1.5)  # a trend takes three samples, and should not take half a minute
TREND_HISTORY = 30  # the samples that count as recent

_SLOPE_SAMPLES = 8
_KEPT_SAMPLES = 360  # for a consumer: enough to show that it has not moved for a long time
_SIGNIFICANCE = 5.0  # the least t statistic of a slope that is not noise
_LEAST_CHANGE = 3  # records
_WORKING_LAG = 100  # a consumer that was caught up a moment ago may be working on so many records
_SAMPLES_FOR_SMALL_LAG = 5  # a lag of a few records often rises three times running by chance
_SAME_MOMENT_S = 0.5  # of two samples that are closer than this, only the later is kept

_FRESH_S = 10.0  # a stream is not polled again sooner, except for its first trend
_LONGEST_GAP_S = 900.0  # after a longer gap between samples, the earlier ones are dropped
_USER_REQUESTS = 4  # polling leaves these for what the user asks for
_PACING_S = 150.0  # routine polls spread the spare requests over so long
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 5.0, 40.0
_QUICK_TRENDS = 6  # only so many streams get a trend at once, since each costs two more requests
_CONCURRENT_REQUESTS = 8
_CURSOR_REST_S = 0.15

LagSample = tuple[float, int]  # seconds, records


class Direction(Enum):
    UNKNOWN = auto()
    CAUGHT_UP = auto()
    KEEPING_UP = auto()
    CATCHING_UP = auto()
    STEADY = auto()
    STUCK = auto()  # `Trend.of` never gives this, since it takes an age as well
    FALLING_BEHIND = auto()


class Trend(Struct, frozen=True):
    """Where a subscription's lag is going."""

    direction: Direction = Direction.UNKNOWN
    lags: tuple[int, ...] = ()  # oldest first
    per_second: float = 0.0
    is_unread: bool = False  # neither its own lag nor another's shows it being read

    @classmethod
    def of(cls, samples: Sequence[LagSample]) -> "Trend":
        samples = samples[-TREND_HISTORY:]
        lags = tuple(lag for _, lag in samples)
        if lags and lags[-1] == 0:
            return cls(Direction.CAUGHT_UP, lags)
        if len(lags) < 3:
            return cls(Direction.UNKNOWN, lags)
        rate = _clear_slope(samples[-_SLOPE_SAMPLES:])
        if 0 in lags[-3:] and lags[-1] <= _WORKING_LAG:
            return cls(Direction.KEEPING_UP, lags)
        if rate > 0 and lags[-1] <= _WORKING_LAG and len(lags) < _SAMPLES_FOR_SMALL_LAG:
            return cls(Direction.UNKNOWN, lags)
        if not rate and all(later < earlier for earlier, later in pairwise(lags)):
            # It falls unevenly, but it only ever falls.
            rate = (lags[-1] - lags[0]) / (samples[-1][0] - samples[0][0] or 1)
        if not rate:
            largest_fall = max(earlier - later for earlier, later in pairwise(lags[-_SLOPE_SAMPLES:]))
            if lags[-1] <= largest_fall:
                return cls(Direction.KEEPING_UP, lags)
            return cls(Direction.STEADY, lags)
        if rate > 0:
            return cls(Direction.FALLING_BEHIND, lags, rate)
        return cls(Direction.CATCHING_UP, lags, rate)

    @property
    def lag(self) -> int | None:
        return self.lags[-1] if self.lags else None

    @property
    def shows_reading(self) -> bool:
        return 0 in self.lags or any(later < earlier for earlier, later in pairwise(self.lags))

    @property
    def catch_up_seconds(self) -> float | None:
        if self.per_second >= 0:
            return None
        return self.lags[-1] / -self.per_second


def _clear_slope(samples: Sequence[LagSample]) -> float:
    """Returns the slope if it stands out from the noise, or else 0. A healthy consumer's lag is noisy."""
    times = [at for at, _ in samples]
    first_lag = samples[0][1]
    lags = [float(lag - first_lag) for _, lag in samples]  # relative, so that a huge lag loses no precision
    if len(set(times)) == 1 or abs(lags[-1]) < _LEAST_CHANGE:
        return 0.0
    fit = correlation(times, lags) ** 2
    is_clear = fit * (len(samples) - 2) > _SIGNIFICANCE**2 * (1 - fit)  # Student's t, squared
    if not is_clear:
        return 0.0
    return linear_regression(times, lags).slope


class LagView(Struct, frozen=True):
    """What is known of one stream's subscriptions."""

    target: Target
    subscriptions: list[Subscription] | None = None  # None until they have been listed
    samples: dict[str, list[LagSample]] = field(default_factory=dict)  # by id; none means unknown lag
    measured_ms: int | None = None  # when the latest sample was taken, by K2's clock
    problem: K2tuiError | None = None  # why the list is missing or out of date
    lag_problem: K2tuiError | None = None  # why lag is missing or out of date

    def with_sample(self, subscriptions: Sequence[Subscription], seconds: float, now_ms: int) -> "LagView":
        """Returns the view after one more answer from K2. `seconds` is a monotonic time."""
        samples = {}
        for subscription in subscriptions:
            if (lag := subscription.lag.count) is None:
                continue
            kept = TREND_HISTORY if is_temporary(subscription.name) else _KEPT_SAMPLES
            history = self.samples.get(subscription.id, [])[-kept:]
            if history and seconds - history[-1][0] >= _LONGEST_GAP_S:
                history = []
            elif history and seconds - history[-1][0] <= _SAME_MOMENT_S:
                history.pop()
            samples[subscription.id] = [*history, (seconds, lag)]
        return LagView(self.target, list(subscriptions), samples, now_ms)

    @property
    def is_lag_denied(self) -> bool:
        return isinstance(self.lag_problem, AccessDenied | ConfigError)


class LagMonitor:
    """Polls the lag of an account's streams with the requests that reads and the user can spare.

    Keep `run` going in a task, and pull a `view` at any time. The stream in `focus` is polled the most.
    """

    def __init__(
        self, catalogue: Catalogue, clock: Callable[[], float] = time.monotonic, *, serves_reads: bool = True
    ) -> None:
        """With `serves_reads`, it leaves a request for each stream, so that all can be read at once."""
        self.targets: Sequence[Target] = ()
        self.changes = 0  # rises whenever a view changes, so that a caller knows when to redraw
        self._catalogue = catalogue
        self._clock = clock
        self._serves_reads = serves_reads
        self._focus: Target | None = None
        self.wants_trends = False
        self._views: dict[str, LagView] = {}
        self._asked_at: dict[str, float] = {}
        self._next_routine_at = -math.inf
        self._focus_changed_at = -math.inf
        self._denial: K2tuiError | None = None
        self._turns = asyncio.Semaphore(_CONCURRENT_REQUESTS)
        self._wake = asyncio.Event()
        catalogue.on_lags = self._record

    @property
    def spare_requests(self) -> int:
        reserve = 0
        if self._serves_reads:
            reserve = len(self.targets) + _USER_REQUESTS
        return self._catalogue.budget.remaining - reserve

    def view(self, target: Target) -> LagView:
        return replace(self._views.get(target.id) or LagView(target), target=target)

    def watch(self, targets: Sequence[Target], focus: Target | None, *, trends: bool = False) -> None:
        """Sets the streams to poll. `focus` gets a trend soon and, with `trends`, so do the worst others."""
        if (targets, focus, trends) == (self.targets, self._focus, self.wants_trends):
            return
        if focus != self._focus:
            self._focus_changed_at = self._clock()
        self.targets = targets
        self._focus = focus
        self.wants_trends = trends
        self._wake.set()

    def refresh(self, targets: Iterable[Target]) -> None:
        self._denial = None
        for target in targets:
            self._asked_at.pop(target.id, None)
        self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            self._wake.clear()
            pause = await self.poll()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), pause)
                # Wait for the cursor to rest, so that the streams that it passes are not polled.
                while self._wake.is_set():
                    self._wake.clear()
                    await asyncio.sleep(_CURSOR_REST_S)

    async def poll(self) -> float:
        """Asks about the streams that are due, and returns the seconds until the next may be."""
        due = [target for target in self.targets if self._wait_for_turn(target) <= 0]
        due.sort(key=lambda target: (target != self._focus, target.id in self._asked_at))
        stale = [target for target in self.targets if self._staleness(target) >= _FRESH_S]
        if not due and stale and self._clock() >= self._next_routine_at:
            due = [max(stale, key=lambda target: self._staleness(target) * self._interest(target))]
        spare = self.spare_requests
        # With too little to spare for all, a stream that has figures keeps them and waits for its turn.
        affordable = max(spare, 1)
        due = due[:affordable] + [target for target in due[affordable:] if target.id not in self._asked_at]
        await asyncio.gather(*(self._ask(target, spends=place < spare) for place, target in enumerate(due)))
        if due:
            pause = _PACING_S / max(self.spare_requests, 1)
            self._next_routine_at = self._clock() + min(max(pause, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        waits = [self._wait_for_turn(target) for target in self.targets]
        waits.append(max(self._next_routine_at - self._clock(), 1))
        return max(min(waits), 0)

    @property
    def is_measuring(self) -> bool:
        """Whether a first look, or a sample for a first trend, is still to come."""
        return any(self._wait_for_turn(target) < math.inf for target in self.targets)

    @property
    def _furthest_behind(self) -> list[str]:
        def worst_lag(view: LagView) -> int:
            return max((samples[-1][1] for samples in _lagging(view)), default=0)

        worst = nlargest(_QUICK_TRENDS, map(self.view, self.targets), key=worst_lag)
        return [view.target.id for view in worst]

    def _staleness(self, target: Target) -> float:
        return self._clock() - self._asked_at.get(target.id, -math.inf)

    def _wait_for_turn(self, target: Target) -> float:
        """Returns the seconds until a poll that goes before the routine ones, or infinity."""
        asked_at = self._asked_at.get(target.id)
        if asked_at is None or (target == self._focus and asked_at < self._focus_changed_at - _FRESH_S):
            return 0
        view = self.view(target)
        is_shown = target == self._focus or (self.wants_trends and target.id in self._furthest_behind)
        if not is_shown or view.problem or view.lag_problem or self.spare_requests <= 0:
            return math.inf
        taken = min(map(len, _lagging(view)), default=_KEPT_SAMPLES)
        if taken > len(TREND_PAUSES_S):
            return math.inf
        return TREND_PAUSES_S[taken - 1] - self._staleness(target)

    def _interest(self, target: Target) -> float:
        """Returns the stream's weight in the choice of the next routine poll."""
        if target == self._focus and not self.wants_trends:
            return 2 * len(self.targets)
        view = self.view(target)
        if _lagging(view):
            return 3
        if view.subscriptions == []:
            return 0.3
        return 1

    async def _ask(self, target: Target, *, spends: bool) -> None:
        """Updates a stream's view. Unless it `spends` a request, the subscriptions come without lag."""
        paused = RateLimited("Lag is paused, to stay within Cloudflare's API limit.")
        async with self._turns:
            reason = self._denial  # why lag will not be asked for
            if reason is None and not spends:
                reason = paused
            change: dict[str, object] = {"lag_problem": reason}
            try:
                if reason is None:
                    listing = await self._catalogue.listing(target)
                    change = {"subscriptions": listing.subscriptions, "lag_problem": listing.lag_problem}
                    if isinstance(listing.lag_problem, AccessDenied | ConfigError):
                        self._denial = listing.lag_problem  # asking again would only spend the budget
                elif target == self._focus or self.wants_trends or not self._serves_reads:
                    change["subscriptions"] = await self._catalogue.client(target).subscriptions()
                change["problem"] = None
            except K2tuiError as error:
                # A token with Config Read alone is refused the data plane, and is still a good one.
                if reason is paused and isinstance(error, AccessDenied):
                    change["problem"] = paused
                else:
                    change["problem"] = error
        self._update(replace(self.view(target), **change))

    def _record(self, target: Target, subscriptions: list[Subscription]) -> None:
        self._update(
            self.view(target).with_sample(subscriptions, self._clock(), self._catalogue.clock.now_ms())
        )

    def _update(self, view: LagView) -> None:
        self._views[view.target.id] = view
        self._asked_at[view.target.id] = self._clock()
        self.changes += 1


def _lagging(view: LagView) -> list[list[LagSample]]:
    """Returns the samples of each consumer that has records to read."""
    consumers = [found for found in view.subscriptions or () if not is_temporary(found.name)]
    histories = [view.samples.get(consumer.id) for consumer in consumers]
    return [samples for samples in histories if samples and samples[-1][1]]
