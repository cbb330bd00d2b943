"""Sorts subscriptions by the evidence that they have leaked, and deletes the chosen ones."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from enum import IntEnum
from functools import partial
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from k2tui.account.age import Age, AgeEstimator, AgeEvidence, read_log_start
from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.lag import LagView
from k2tui.api.metrics import Backlog
from k2tui.api.wire import SentBatch, decode_sent_batch
from k2tui.background import run_together
from k2tui.errors import AccessDenied, ConfigError, FileError, K2tuiError, ServiceError, SubscriptionNotFound
from k2tui.model import MAX_SUBSCRIPTIONS, Permission, StartAt, Stream, Subscription
from k2tui.temporary import Owner, TemporarySubscription, TempResources, is_temporary
from k2tui.units import format_duration, parse_time, plural

OLDER_THAN = "24h"
WATCH_SECONDS = 15.0
CROWDED = 90
PAUSED_READER_CAVEAT = "A reader long paused on another machine looks the same as an abandoned one."

_MOST_SAMPLES = 6
_LONGEST_PAUSE_S = 3600  # a reader that is less far behind than this may only be suspended
_DELETED_AT_ONCE = 8

# Without metrics, a stream is read to see how old the unread records are. That is billed, so it is limited.
_MOST_READ_RECORDS = 100_000
_MOST_READ_BYTES = 50_000_000
_LONGEST_READ_S = 15
_READ_AT_A_TIME = 2500
_WORKER = "yardstick"

LagById = dict[str, int | None]  # one reply's lag, by subscription id


class LeakVerdict(IntEnum):
    DEAD = 1
    ABANDONED = 2
    UNPROVEN = 3
    OTHER = 4

    @property
    def title(self) -> str:
        return {
            LeakVerdict.DEAD: "Ours, and its process is dead",
            LeakVerdict.ABANDONED: "Abandoned",
            LeakVerdict.UNPROVEN: "Temporary by name, but not shown to be dead",
            LeakVerdict.OTHER: "Everything else",
        }[self]


class LeakFinding(Struct, frozen=True):
    target: Target
    subscription: Subscription
    verdict: LeakVerdict
    evidence: str
    age_seconds: float
    owner: Owner

    @property
    def chosen(self) -> bool:
        return self.verdict <= LeakVerdict.ABANDONED


class LeakReport(Struct, frozen=True):
    findings: list[LeakFinding]  # by verdict, then stream, then oldest first
    problems: list[tuple[Target, K2tuiError]]  # the streams that could not be listed


def crowding(count: int) -> str | None:
    """Returns a warning for a stream that is running out of subscriptions."""
    if count >= MAX_SUBSCRIPTIONS:
        return f"All {MAX_SUBSCRIPTIONS} subscriptions are taken, so nothing new can read this stream."
    if count >= CROWDED:
        return f"{count} of {MAX_SUBSCRIPTIONS} subscriptions are taken."
    return None


def judge_lag(
    subscription_id: str, samples: Sequence[LagById], yardstick_id: str = ""
) -> tuple[LeakVerdict, str]:
    """Returns whether it was left unread while `samples` were taken. Whatever is in doubt counts as alive.

    The yardstick is a subscription that was made at the end of the log just before, and acks nothing.
    Its lag grows as fast as the stream does, which that of a slow replay does not.
    """
    lags = [lag for sample in samples if (lag := sample.get(subscription_id)) is not None]
    if len(lags) < max(len(samples), 2):
        return LeakVerdict.UNPROVEN, "its lag is unknown"
    if any(later < earlier for earlier, later in pairwise(lags)):
        return LeakVerdict.UNPROVEN, "being read: its lag fell"
    growth = lags[-1] - lags[0]
    fastest = max((grown for key, grown in _growths(samples).items() if key != subscription_id), default=0)
    if growth < fastest:
        return LeakVerdict.UNPROVEN, f"being read: lag +{growth:,}, others +{fastest:,}"
    if growth > fastest and yardstick_id not in samples[0]:  # a slow replay's would look the same
        return LeakVerdict.UNPROVEN, "its lag grew, but no unread one is there to compare it with"
    if lags[0] <= (samples[0].get(yardstick_id) or 0):  # lag is an upper bound, and may never reach zero
        return LeakVerdict.UNPROVEN, "it had nothing to read"
    change = f"grew by {growth:,}" if growth else "did not fall"
    return LeakVerdict.ABANDONED, f"unread for {WATCH_SECONDS:.0f} s: lag {change}"


def _growths(samples: Sequence[LagById]) -> dict[str, int]:
    """Returns how much each lag grew from the first sample to the last."""
    growths = {}
    for subscription_id, first in samples[0].items():
        last = samples[-1].get(subscription_id)
        if first is not None and last is not None:
            growths[subscription_id] = last - first
    return growths


def _longest_pause_ms(target: Target) -> float:
    longest_s: float = _LONGEST_PAUSE_S
    if target.stream:  # the retention limits how far behind a leak can be
        longest_s = min(longest_s, target.stream.retention_seconds / 2)
    return longest_s * 1000


def _may_be_paused(target: Target, age: Age) -> bool:
    """Returns whether an unread subscription is so little behind that its reader may only be suspended."""
    return age.guess_ms is not None and age.guess_ms < _longest_pause_ms(target)


def _is_shown_far_behind(target: Target, age: Age) -> bool:
    return bool(age.lost) or max(age.least_ms, age.measured_ms or 0) >= _longest_pause_ms(target)


def _judge_age(finding: LeakFinding, age: Age, *, is_crowded: bool) -> LeakFinding:
    """Spares an unread subscription, unless it is too far behind for its reader to be suspended.

    A guess from the rate of records is wrong after a burst. It is accepted only on a crowded stream,
    where sparing every leak would soon stop all new readers.
    """
    guess = format_duration((age.guess_ms or 0) / 1000)
    if _may_be_paused(finding.target, age):
        return replace(finding, verdict=LeakVerdict.UNPROVEN, evidence=f"may be paused: only {guess} behind")
    if _is_shown_far_behind(finding.target, age):
        return finding
    if is_crowded and age.guess_ms is not None:
        return replace(finding, evidence=f"unread, and {guess} behind by estimate")
    return replace(finding, verdict=LeakVerdict.UNPROVEN, evidence="unread, but for how long is unknown")


class _Watch:
    """What was seen of one stream's lag."""

    def __init__(self, target: Target) -> None:
        self.samples: list[LagById] = []
        self.view = LagView(target)  # the same samples, as the estimator of age takes them
        self.yardstick_id = ""
        self.saw_a_record = False  # whether one arrived before the last sample
        self.problem: K2tuiError | None = None

    @property
    def records_per_second(self) -> float:
        return max([0, *_growths(self.samples).values()]) / WATCH_SECONDS

    def add(self, subscriptions: Sequence[Subscription], seconds: float, now_ms: int) -> None:
        self.view = self.view.with_sample(subscriptions, seconds, now_ms)
        self.samples.append({subscription.id: subscription.lag.count for subscription in subscriptions})

    def judge(self, finding: LeakFinding) -> LeakFinding:
        if isinstance(self.problem, AccessDenied | ConfigError):
            return replace(finding, evidence=f"watching its lag needs {Permission.CONFIG_READ}")
        if self.problem:
            return replace(finding, evidence=f"no lag to watch: {self.problem.message}")
        latest = {subscription.id: subscription for subscription in self.view.subscriptions or ()}
        subscription = latest.get(finding.subscription.id, finding.subscription)
        verdict, evidence = judge_lag(subscription.id, self.samples, self.yardstick_id)
        has_yardstick_grown = _growths(self.samples).get(self.yardstick_id, 0) > 0
        if verdict is LeakVerdict.ABANDONED and self.saw_a_record and not has_yardstick_grown:
            verdict = LeakVerdict.UNPROVEN
            evidence = "records came, but K2 did not update lag"
        return replace(finding, subscription=subscription, verdict=verdict, evidence=evidence)


class LeakFinder:
    """Gathers the evidence. It deletes nothing but the subscriptions that it makes to measure with."""

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
        *,
        sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    ) -> None:
        self._catalogue = catalogue
        self._resources = resources
        self._sleep = sleep

    async def find(
        self,
        targets: Sequence[Target],
        older_than: str = OLDER_THAN,
        on_watching: Callable[[LeakReport], object] = lambda _: None,
    ) -> LeakReport:
        """Judges every subscription, sparing those made since `older_than`, a time by K2's clock.

        If any may be abandoned, `on_watching` gets what is known so far, and the rest takes 15 s or more.
        """
        findings: list[LeakFinding] = []
        problems: list[tuple[Target, K2tuiError]] = []
        suspects: dict[str, Target] = {}  # by subscription id

        async def look(target: Target) -> None:
            try:
                for subscription in await self._list(target, saves_budget=len(targets) > 1):
                    finding, is_suspect = self._first_look(target, subscription, older_than)
                    findings.append(finding)
                    if is_suspect:
                        suspects[subscription.id] = target
            except (ServiceError, ConfigError) as error:
                problems.append((target, error))

        await asyncio.gather(*map(look, targets))
        if problems and len(problems) == len(targets):
            raise problems[0][1]
        findings.sort(key=_order)
        if suspects:
            on_watching(LeakReport(findings, problems))
            findings = await self._watch_suspects(findings, suspects)
        return LeakReport(sorted(findings, key=_order), problems)

    async def _list(self, target: Target, *, saves_budget: bool) -> list[Subscription]:
        if saves_budget:  # the data plane has no lag, but it leaves the budget for watching
            with suppress(ServiceError):
                return await self._catalogue.client(target).subscriptions()
        return await self._catalogue.subscriptions(target)

    def _first_look(
        self, target: Target, subscription: Subscription, older_than: str
    ) -> tuple[LeakFinding, bool]:
        """Returns what its name and age show, and whether watching could show more."""
        now = self._catalogue.clock.now_ms()
        age_ms = now - subscription.created_ms
        older_than_ms = now - parse_time(older_than, now)
        verdict = LeakVerdict.UNPROVEN
        is_suspect = False
        owner = self._resources.owner(subscription.name)
        if not is_temporary(subscription.name):
            verdict = LeakVerdict.OTHER
            evidence = "not a temporary name"
        elif owner is Owner.DEAD:
            verdict = LeakVerdict.DEAD
            evidence = "made here by a k2tui that has ended"
        elif owner is Owner.THIS_RUN:
            evidence = "this k2tui is reading from it"
        elif owner is Owner.ALIVE:
            evidence = "its k2tui is running on this machine"
        elif age_ms < older_than_ms:
            evidence = f"younger than {format_duration(older_than_ms / 1000)}"
        else:
            evidence = "watching its lag…"
            is_suspect = True
        return LeakFinding(target, subscription, verdict, evidence, age_ms / 1000, owner), is_suspect

    async def _watch_suspects(
        self, findings: list[LeakFinding], suspects: dict[str, Target]
    ) -> list[LeakFinding]:
        """Returns `findings`, with each suspect judged by how its lag changes and how far behind it is."""
        targets = list({target.id: target for target in suspects.values()}.values())
        affordable = self._catalogue.budget.remaining // 2 // len(targets)
        count = max(2, min(_MOST_SAMPLES, affordable))
        async with asyncio.TaskGroup() as group:
            tasks = {target.id: group.create_task(self._watch(target, count)) for target in targets}
        watches = {stream_id: task.result() for stream_id, task in tasks.items()}

        judged = {finding.subscription.id: finding for finding in findings}
        unread = defaultdict[str, list[LeakFinding]](list)  # by stream id
        for subscription_id, target in suspects.items():
            finding = watches[target.id].judge(judged[subscription_id])
            judged[subscription_id] = finding
            if finding.verdict is LeakVerdict.ABANDONED:
                unread[target.id].append(finding)
        backlogs = await self._backlogs([finding for own in unread.values() for finding in own])

        async def spare_the_paused(stream_id: str) -> None:
            subscriptions = [finding.subscription for finding in unread[stream_id]]
            watch = watches[stream_id]
            ages = await self._ages(watch, subscriptions, backlogs)
            is_crowded = len(watch.samples[-1]) >= CROWDED
            for finding, age in zip(unread[stream_id], ages, strict=True):
                judged[finding.subscription.id] = _judge_age(finding, age, is_crowded=is_crowded)

        await run_together(map(spare_the_paused, unread))
        return list(judged.values())

    async def _ages(
        self, watch: _Watch, subscriptions: Sequence[Subscription], backlogs: Mapping[str, Backlog]
    ) -> list[Age]:
        """Returns the age of each one's oldest unread record. It reads records only where it has to."""
        target = watch.view.target
        evidence = AgeEvidence(backlogs=backlogs, records_per_second=watch.records_per_second)

        def estimate() -> list[Age]:
            return list(map(AgeEstimator(watch.view, evidence).age, subscriptions))

        def is_settled(age: Age) -> bool:
            return _may_be_paused(target, age) or _is_shown_far_behind(target, age)

        if all(is_settled(age) and not age.may_have_lost for age in estimate()):
            return estimate()
        start = None
        with suppress(ServiceError, ConfigError, FileError):
            start = await read_log_start(self._catalogue, self._resources, target, sweep=False)
        if start is None:
            return estimate()
        evidence = replace(evidence, log_start=start)

        first_unread: dict[int, int] = {}  # by lag: the record's place, counted from the start of the log
        for subscription, age in zip(subscriptions, estimate(), strict=True):
            lag, lag_then = subscription.lag.count, start.lag_of(subscription.id)
            if (
                lag
                and lag_then
                and not is_settled(age)
                and 0 <= start.records - lag_then < _MOST_READ_RECORDS
            ):
                first_unread[lag] = start.records - lag_then
        if first_unread:
            stamps = await self._timestamps(target, max(first_unread.values()) + 1)
            by_lag = {lag: stamps[place] for lag, place in first_unread.items() if place < len(stamps)}
            evidence = replace(evidence, timestamp_at=by_lag.get)
        return estimate()

    async def _backlogs(self, findings: Sequence[LeakFinding]) -> dict[str, Backlog]:
        """Returns what K2's metrics know of them, which is nothing without the permission."""
        by_stream = defaultdict[Stream, list[str]](list)
        for finding in findings:
            if finding.target.stream:
                by_stream[finding.target.stream].append(finding.subscription.id)
        with suppress(ServiceError, ConfigError):
            return await self._catalogue.backlogs(by_stream)
        return {}

    async def _timestamps(self, target: Target, count: int) -> list[int]:
        """Returns the times of the stream's first `count` records, as far as they are cheap to read."""
        stamps: list[int] = []
        size = 0
        retry = self._catalogue.client(target).retry
        with suppress(ServiceError, FileError, TimeoutError):
            async with self._subscribe(target, "earliest") as own, asyncio.timeout(_LONGEST_READ_S):
                while len(stamps) < count and size < _MOST_READ_BYTES:
                    batch = await retry.run(partial(_lease, own, _READ_AT_A_TIME))
                    if batch.id is None:
                        break
                    stamps += [record.timestamp_ms for record in batch.records]
                    size += sum(len(record.content) + len(record.headers) for record in batch.records)
                    await retry.run(partial(own.ack, batch.id, _WORKER))
        return stamps

    def _subscribe(
        self, target: Target, start_at: StartAt
    ) -> AbstractAsyncContextManager[TemporarySubscription]:
        client = self._catalogue.client(target)
        account_id = self._catalogue.settings.account_id
        return self._resources.subscription(client, "tail", start_at, account_id, sweep=False)

    async def _watch(self, target: Target, count: int) -> _Watch:
        """Samples the stream's lag `count` times, beside a yardstick (see `judge_lag`)."""
        watch = _Watch(target)
        yardstick = None
        pause_s = WATCH_SECONDS / (count - 1)
        async with AsyncExitStack() as stack:
            # A full stream has no room for a yardstick. Its leaks are then compared with each other.
            with suppress(ServiceError, FileError):
                yardstick = await stack.enter_async_context(self._subscribe(target, "latest"))
                watch.yardstick_id = yardstick.id
            try:
                for number in range(count):
                    if number:
                        await self._sleep(pause_s)
                    if yardstick and number == count - 1:
                        with suppress(ServiceError):  # it is never acked, so the yardstick's lag is as it was
                            watch.saw_a_record = (await _lease(yardstick, 1)).id is not None
                    listed = await self._catalogue.lags(target)
                    watch.add(listed, number * pause_s, self._catalogue.clock.now_ms())
            except (ServiceError, ConfigError) as error:
                watch.problem = error
        return watch


async def _lease(own: TemporarySubscription, count: int) -> SentBatch:
    async with own.open_batch(_WORKER, count) as reply:
        return decode_sent_batch(await reply.read())


def _order(finding: LeakFinding) -> tuple[int, str, float]:
    return finding.verdict, finding.target.name.casefold(), -finding.age_seconds


class Removal(Struct, frozen=True):
    target: Target
    subscription: Subscription
    already_gone: bool = False
    error: ServiceError | None = None


async def remove_subscriptions(
    catalogue: Catalogue,
    chosen: Sequence[tuple[Target, Subscription]],
    on_removal: Callable[[Removal], object] = lambda _: None,
) -> None:
    """Deletes each. A failure does not stop the rest, and is raised at the end."""
    catalogue.require_writable("delete subscriptions")
    turns = asyncio.Semaphore(_DELETED_AT_ONCE)

    async def remove(target: Target, subscription: Subscription) -> Removal:
        async with turns:
            try:
                await catalogue.delete_subscription(target, subscription.id)
                removal = Removal(target, subscription)
            except SubscriptionNotFound:
                removal = Removal(target, subscription, already_gone=True)
            except ServiceError as error:
                removal = Removal(target, subscription, error=error)
        on_removal(removal)
        return removal

    removals = await asyncio.gather(*(remove(*pair) for pair in chosen))
    if failures := [removal.error for removal in removals if removal.error]:
        count = f"{len(failures)} of {plural(len(removals), 'subscription')}"
        raise K2tuiError(f"{count} could not be deleted. {failures[0].message}", failures[0].advice)


def subscription_loss(subscription: Subscription) -> str:
    lag = subscription.lag.count
    behind = "Its lag is unknown"
    if lag is not None:
        behind = f"It has {plural(lag, 'record')} still to read"
    return (
        f"This deletes {subscription.name} and its position in the stream, for good. {behind}. "
        "Whatever reads from it will fail, and a new one can start only at the earliest or latest record."
    )
