"""Keeps an account's health up to date, from lag, K2's metrics and live captures."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from k2tui.account.age import AgeEstimator, AgeEvidence, LogStart, read_log_start
from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import OLDER_THAN
from k2tui.account.health import AccountHealth, StreamHealth, SubscriptionHealth
from k2tui.account.lag import LAG_NEEDS, Direction, LagMonitor, LagView, Trend
from k2tui.account.traffic import HOUR_MS, LiveCapture, Traffic
from k2tui.api.metrics import Backlog
from k2tui.background import run_together
from k2tui.errors import AccessDenied, ConfigError, FileError, K2tuiError, ServiceError
from k2tui.model import Permission, Subscription
from k2tui.temporary import TempResources, is_temporary
from k2tui.units import format_duration, parse_duration

_BACKLOGS_EVERY_S = 150
_TRAFFIC_EVERY_S = 300
_RETRY_METRICS_S = 600
_LOG_START_EVERY_S = 600
_LOG_START_TIMEOUT_S = 10
_TRAFFIC_HISTORY_MS = 6 * HOUR_MS  # more than is drawn, so that a long silence is still noticed
_RECOUNT_CAPTURE_MS = 10_000
_URGENT_SHARE = 0.25  # of the retention: with less left, the loss of unread records is near
_STUCK_MS = 300_000  # the length of a lease, within which a working consumer acks
_LEAK_AGE_MS = parse_duration(OLDER_THAN)


class _Schedule:
    """Says when a request is due: after an interval, or as soon as it would cover a new id."""

    def __init__(self, every_s: float) -> None:
        self._every_s = every_s
        self._due_at = -math.inf
        self._ids: set[str] = set()

    def take(self, ids: set[str]) -> bool:
        """Returns whether the request is due and, if it is, starts the next interval."""
        if time.monotonic() < self._due_at and ids <= self._ids:
            return False
        self._due_at = time.monotonic() + self._every_s
        self._ids = ids
        return True


class _Metrics:
    """K2's latest metrics for the account, and why any are missing."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.traffic: dict[str, dict[int, int]] = {}  # by stream id
        self.traffic_ms: int | None = None  # when it was fetched
        self.backlogs: dict[str, Backlog] = {}  # by subscription id
        self.backlogs_ms: int | None = None
        self.answers = 0  # how often K2 has answered or refused
        self.problem: K2tuiError | None = None  # why a whole request failed
        self._catalogue = catalogue
        self._traffic_refusals: dict[str, ServiceError] = {}  # by stream id
        self._backlog_refusals: dict[str, ServiceError] = {}
        self.ask_soon()

    @property
    def refusals(self) -> dict[str, ServiceError]:
        """Why K2 left some streams out of an answer, by their ids."""
        return self._traffic_refusals | self._backlog_refusals

    def ask_soon(self) -> None:
        self._traffic_schedule = _Schedule(_TRAFFIC_EVERY_S)
        self._backlogs_schedule = _Schedule(_BACKLOGS_EVERY_S)
        self._retry_at = -math.inf

    async def ask(self, views: Sequence[LagView], can_spend: Callable[[], bool]) -> None:
        """Fetches whatever is due."""
        if time.monotonic() < self._retry_at:
            return
        stream_ids = {view.target.id for view in views}
        listed = {view.target.stream: view.subscriptions or [] for view in views if view.target.stream}
        consumer_ids = {found.id for own in listed.values() for found in own if not is_temporary(found.name)}
        now_ms = self._catalogue.clock.now_ms()
        try:
            if can_spend() and self._traffic_schedule.take(stream_ids):
                self._traffic_refusals = {}
                since_ms = now_ms - _TRAFFIC_HISTORY_MS
                on_refusal = self._traffic_refusals.__setitem__
                self.traffic = await self._catalogue.traffic(stream_ids, since_ms, now_ms, on_refusal)
                self.traffic_ms = now_ms
                self.problem = None
            if can_spend() and self._backlogs_schedule.take(consumer_ids):
                self._backlog_refusals = {}
                wanted = {stream: [found.id for found in own] for stream, own in listed.items()}
                self.backlogs = await self._catalogue.backlogs(wanted, self._backlog_refusals.__setitem__)
                self.backlogs_ms = now_ms
        except (ServiceError, ConfigError) as error:
            self.problem = error
            self.backlogs = {}
            self.ask_soon()
            self._retry_at = time.monotonic() + _RETRY_METRICS_S
        self.answers += 1

    def notes(self, targets: Sequence[Target], now_ms: int) -> list[str]:
        without = "Without them, ages are only bounds, or unknown."
        if isinstance(self.problem, AccessDenied):
            return [f"Metrics need {Permission.ANALYTICS}. {without}"]
        if self.problem:
            return [f"K2 did not give its metrics. {self.problem.message.rstrip('.')}. {without}"]
        notes = []
        refusals = self.refusals
        if refused := [target for target in targets if target.id in refusals]:
            names = ", ".join(target.name for target in refused)
            notes.append(f"K2 refused the metrics of {names}. {refusals[refused[0].id].message}")
        if fetched_ms := self.backlogs_ms or self.traffic_ms:
            ago = format_duration((now_ms - fetched_ms) / 1000)
            notes.append(f"~ is approximate. Metrics were fetched {ago} ago, and run minutes late.")
        return notes


async def watched_targets(catalogue: Catalogue, names: Sequence[str]) -> list[Target]:
    """Returns the streams `names` or else, as far as the token can find them, all of the account's."""
    if names:
        return [await catalogue.describe(target) for target in await catalogue.resolve_many(names)]
    try:
        return await catalogue.all_targets()
    except (AccessDenied, ConfigError) as error:
        if not (catalogue.settings.stream or catalogue.settings.endpoint):
            error.advice += "\nOr give a stream's id with -s, to see its subscriptions without their lag."
            raise
    return [await catalogue.resolve()]  # the only one that this token can find


class HealthMonitor:
    """Adds metrics and ages to a `LagMonitor`. Keep `run` going, and pull a `snapshot` at any time."""

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
        lag: LagMonitor,
        captures: Callable[[], Mapping[str, LiveCapture]] = dict,
    ) -> None:
        """`captures` gives those that are live, by their stream's id."""
        self.lag = lag
        self._catalogue = catalogue
        self._resources = resources
        self._captures = captures
        self._metrics = _Metrics(catalogue)
        self._counted: dict[str, tuple[int, Traffic]] = {}  # when each capture was counted, and its traffic
        self._log_starts: dict[str, LogStart] = {}  # by stream id
        self._log_start_due_at: dict[str, float] = {}
        self._log_starts_read = 0
        self._read_up_to_ms: dict[str, int] = {}  # by subscription id; it outlasts the samples that showed it

    @property
    def changes(self) -> int:
        """A number that rises whenever K2 has said something new."""
        return self.lag.changes + self._metrics.answers + self._log_starts_read

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.lag.run())
            while True:
                changes = self.lag.changes
                await self.ask_metrics()
                if self.lag.wants_trends:
                    await self.check_for_losses()
                while self.lag.changes == changes:
                    await asyncio.sleep(0.1)

    async def measure(self) -> None:
        """Gathers what one snapshot needs, for a caller that does not keep `run` going."""
        pause = await self.lag.poll()
        await self.ask_metrics()
        while self.lag.is_measuring:
            await asyncio.sleep(pause)
            pause = await self.lag.poll()
        await self.check_for_losses()

    def refresh(self, targets: Sequence[Target]) -> None:
        """Asks again for the lag of these streams, and for metrics if they had failed."""
        self.lag.refresh(targets)
        if self._metrics.problem or self._metrics.refusals:
            self._metrics.ask_soon()

    async def ask_metrics(self) -> None:
        """Asks for the metrics that are due, once every stream's lag has been asked for."""
        views = [self.lag.view(target) for target in self.lag.targets]
        is_ready = all(view.subscriptions is not None or view.problem or view.lag_problem for view in views)
        if is_ready and any(view.measured_ms for view in views):
            await self._metrics.ask(views, lambda: self.lag.spare_requests > 0)

    async def check_for_losses(self) -> None:
        """Reads the start of each log in which a consumer's unread records may have expired."""
        suspects = []
        for stream in self.snapshot().streams.values():
            if any(consumer.age.may_have_lost and consumer.trend.is_unread for consumer in stream.consumers):
                suspects.append(stream.target)
        await run_together(map(self.read_log_start, suspects[: max(self.lag.spare_requests, 0)]))

    async def read_log_start(self, target: Target) -> None:
        """Adds a stream's oldest records to the evidence, unless that was tried in the last ten minutes."""
        if time.monotonic() < self._log_start_due_at.get(target.id, -math.inf):
            return
        self._log_start_due_at[target.id] = time.monotonic() + _LOG_START_EVERY_S
        with suppress(ServiceError, ConfigError, FileError, TimeoutError):
            async with asyncio.timeout(_LOG_START_TIMEOUT_S):
                start = await read_log_start(self._catalogue, self._resources, target)
            if start:
                self._log_starts[target.id] = start
                self._log_starts_read += 1

    def has_metrics_for(self, subscription: Subscription) -> bool:
        return subscription.id in self._metrics.backlogs

    def snapshot(self) -> AccountHealth:
        now_ms = self._catalogue.clock.now_ms()
        self._count_one_capture(self._captures(), now_ms)
        streams = {target.id: self.stream(target) for target in self.lag.targets}
        notes = self._notes([stream.view for stream in streams.values()], now_ms)
        return AccountHealth(streams, notes, self._resources.id)

    def stream(self, target: Target) -> StreamHealth:
        view = self.lag.view(target)
        now_ms = self._catalogue.clock.now_ms()
        estimator = AgeEstimator(view, self._evidence(view))
        subscriptions = []
        for subscription in sorted(view.subscriptions or (), key=lambda found: is_temporary(found.name)):
            subscriptions.append(_subscription_health(view, subscription, estimator, now_ms))
            if not is_temporary(subscription.name) and (time_ms := estimator.read_up_to_ms(subscription)):
                self._read_up_to_ms[subscription.id] = time_ms
        return StreamHealth(view, subscriptions, self._traffic(view), now_ms)

    def _count_one_capture(self, captures: Mapping[str, LiveCapture], now_ms: int) -> None:
        """Recounts the traffic of the most overdue capture. Counting all at once would hold up the keys."""
        self._counted = {key: self._counted.get(key, (0, Traffic())) for key in captures}
        key = min(self._counted, key=lambda key: self._counted[key][0], default=None)
        if key and now_ms - self._counted[key][0] >= _RECOUNT_CAPTURE_MS:
            try:
                self._counted[key] = now_ms, Traffic.from_capture(captures[key], now_ms)
            except FileError:  # it must still lose its turn, or no other would be counted
                self._counted[key] = now_ms, Traffic()

    def _evidence(self, view: LagView) -> AgeEvidence:
        stream_id = view.target.id
        evidence = AgeEvidence(
            backlogs=self._metrics.backlogs,
            backlogs_ms=self._metrics.backlogs_ms,
            traffic=self._metrics.traffic.get(stream_id, {}),
            log_start=self._log_starts.get(stream_id),
            read_up_to_ms=self._read_up_to_ms,
        )
        live = self._captures().get(stream_id)
        measured_ms = view.measured_ms
        if live is None or measured_ms is None:
            return evidence
        return replace(
            evidence,
            timestamp_at=lambda lag: live.timestamp_at(lag, measured_ms),
            timestamps_since_ms=live.since_ms,
        )

    def _traffic(self, view: LagView) -> Traffic:
        _, counted = self._counted.get(view.target.id, (0, Traffic()))
        growth = Traffic.from_growth(view)
        buckets = self._metrics.traffic.get(view.target.id)
        if buckets is None or self._metrics.traffic_ms is None:
            if counted.levels:
                return counted
            return growth
        metered = Traffic.from_metrics(buckets, self._metrics.traffic_ms)
        # A capture and lag are up to date, so they overrule the metrics on whether records are coming.
        silent_ms = metered.silent_ms
        if counted.silent_ms is not None:
            silent_ms = counted.silent_ms
        elif any(counted.levels[-1:]) or any(growth.levels[-2:]):
            silent_ms = None
        return replace(metered, taken=metered.taken or counted.taken, silent_ms=silent_ms)

    def _notes(self, views: Sequence[LagView], now_ms: int) -> list[str]:
        if any(view.is_lag_denied for view in views):
            return [LAG_NEEDS]
        problems = [view.problem or view.lag_problem for view in views]
        messages = sorted({problem.message for problem in problems if problem})
        return messages + self._metrics.notes(self.lag.targets, now_ms)


def _subscription_health(
    view: LagView, subscription: Subscription, estimator: AgeEstimator, now_ms: int
) -> SubscriptionHealth:
    trend = Trend.of(view.samples.get(subscription.id, []))
    age = estimator.age(subscription)
    if is_temporary(subscription.name):
        is_old = now_ms - subscription.created_ms >= _LEAK_AGE_MS
        may_be_paused = age.guess_ms is not None and age.guess_ms < HOUR_MS and not age.may_have_lost
        may_be_leaked = is_old and not trend.shows_reading and not may_be_paused
    else:
        may_be_leaked = False

    unread_for_ms = None
    if len(trend.lags) >= 3:
        unread_for_ms = estimator.unread_for_ms(subscription)
    # After an earlier fall, only time shows that the consumer has stopped and is not between two acks.
    if unread_for_ms is not None and (unread_for_ms >= _STUCK_MS or not trend.shows_reading):
        trend = replace(trend, is_unread=True)
        if trend.direction is Direction.STEADY and max(age.least_ms, unread_for_ms) >= _STUCK_MS:
            trend = replace(trend, direction=Direction.STUCK)

    expires_in_ms = None
    is_urgent = bool(age.lost) or (age.may_have_lost and trend.is_unread)
    if trend.lag and view.target.stream:
        retention_ms = 1000 * view.target.stream.retention_seconds
        left_ms = max(retention_ms - (age.measured_ms or age.least_ms), 0)
        is_near = left_ms < retention_ms * _URGENT_SHARE
        is_urgent = is_urgent or is_near
        if is_near or age.measured_ms is not None:
            expires_in_ms = left_ms
    is_urgent = is_urgent and not is_temporary(subscription.name)
    return SubscriptionHealth(subscription, trend, age, expires_in_ms, is_urgent, may_be_leaked)
