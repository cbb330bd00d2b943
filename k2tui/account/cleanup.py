"""Sorts subscriptions by the evidence that they have leaked, and deletes the chosen ones."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from enum import IntEnum
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.api.metrics import Backlog
from k2tui.api.wire import decode_batch
from k2tui.errors import AccessDenied, ConfigError, FileError, K2tuiError, ServiceError, SubscriptionNotFound
from k2tui.model import MAX_SUBSCRIPTIONS, Permission, Stream, Subscription
from k2tui.temporary import Owner, TemporarySubscription, TempResources, is_temporary
from k2tui.units import format_duration, parse_time, plural

OLDER_THAN = "24h"
WATCH_SECONDS = 15.0
CROWDED = 90
PAUSED_READER_CAVEAT = "A reader long paused on another machine looks the same as an abandoned one."

_MOST_SAMPLES = 6
_LONGEST_PAUSE_S = 3600  # a reader that is less far behind than this may only be suspended
_DELETED_AT_ONCE = 8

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
    return f"{count} of {MAX_SUBSCRIPTIONS} subscriptions are taken." if count >= CROWDED else None


def judge_lag(
    subscription_id: str,
    samples: Sequence[LagById],
    yardstick_id: str = "",
    pause_s: float = _LONGEST_PAUSE_S,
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
    others = [
        last - first
        for key, first in samples[0].items()
        if key != subscription_id and first is not None and (last := samples[-1].get(key)) is not None
    ]
    fastest = max(others, default=0)
    if growth < fastest:
        return LeakVerdict.UNPROVEN, f"being read: lag +{growth:,}, others +{fastest:,}"
    if growth > fastest and yardstick_id not in samples[0]:  # a slow replay's would look the same
        return LeakVerdict.UNPROVEN, "its lag grew, but no unread one is there to compare it with"
    if lags[0] <= (samples[0].get(yardstick_id) or 0):  # lag is an upper bound, and may never reach zero
        return LeakVerdict.UNPROVEN, "it had nothing to read"
    if growth and (behind_s := lags[-1] / growth * WATCH_SECONDS) < pause_s:
        return LeakVerdict.UNPROVEN, _only_paused(behind_s)
    change = f"grew by {growth:,}" if growth else "did not fall"
    return LeakVerdict.ABANDONED, f"unread for {WATCH_SECONDS:.0f} s: lag {change}"


def _only_paused(behind_s: float) -> str:
    return f"may be paused: only {format_duration(behind_s)} behind"


class _Watch:
    """What was seen of one stream's lag."""

    def __init__(self) -> None:
        self.samples: list[LagById] = []
        self.yardstick_id = ""
        self.saw_a_record = False  # whether one arrived before the last sample
        self.problem: K2tuiError | None = None
        self._latest: dict[str, Subscription] = {}

    @property
    def _yardstick_moved(self) -> bool:
        first, last = (sample.get(self.yardstick_id) or 0 for sample in (self.samples[0], self.samples[-1]))
        return last > first

    def add(self, subscriptions: Sequence[Subscription]) -> None:
        self._latest = {each.id: each for each in subscriptions}
        self.samples.append({each.id: each.lag.count for each in subscriptions})

    def judge(self, finding: LeakFinding, backlog: Backlog | None) -> LeakFinding:
        if isinstance(self.problem, AccessDenied | ConfigError):
            return replace(finding, evidence=f"watching its lag needs {Permission.CONFIG_READ}")
        if self.problem:
            return replace(finding, evidence=f"no lag to watch: {self.problem.message}")
        subscription = self._latest.get(finding.subscription.id, finding.subscription)
        stream = finding.target.stream
        # Where records are kept for an hour, not even a leak can fall further behind than that.
        pause_s = min(_LONGEST_PAUSE_S, stream.retention_seconds / 2) if stream else _LONGEST_PAUSE_S
        verdict, evidence = judge_lag(subscription.id, self.samples, self.yardstick_id, pause_s)
        if verdict is LeakVerdict.ABANDONED and self.saw_a_record and not self._yardstick_moved:
            verdict, evidence = LeakVerdict.UNPROVEN, "records came, but K2 did not update lag"
        elif verdict is LeakVerdict.ABANDONED and backlog:
            behind_ms = backlog.age_ms if backlog.records else 0
            if behind_ms is not None and behind_ms < pause_s * 1000:
                verdict, evidence = LeakVerdict.UNPROVEN, _only_paused(behind_ms / 1000)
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

        If any may be abandoned, `on_watching` gets what is known so far, and the rest takes 15 s.
        """
        findings: list[LeakFinding] = []
        problems: list[tuple[Target, K2tuiError]] = []
        suspects: dict[str, Target] = {}  # by subscription id

        async def look(target: Target) -> None:
            try:
                for subscription in await self._list(target, frugal=len(targets) > 1):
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

    async def _list(self, target: Target, *, frugal: bool) -> list[Subscription]:
        if frugal:  # the data plane has no lag, but it leaves the budget for watching
            with suppress(ServiceError):
                return await self._catalogue.client(target).subscriptions()
        return await self._catalogue.subscriptions(target)

    def _first_look(
        self, target: Target, subscription: Subscription, older_than: str
    ) -> tuple[LeakFinding, bool]:
        """Returns what its name and age show, and whether watching could show more."""
        now = self._catalogue.clock.now_ms()
        age_ms, older_than_ms = now - subscription.created_ms, now - parse_time(older_than, now)
        verdict, is_suspect = LeakVerdict.UNPROVEN, False
        owner = self._resources.owner(subscription.name)
        if not is_temporary(subscription.name):
            verdict, evidence = LeakVerdict.OTHER, "not a temporary name"
        elif owner is Owner.DEAD:
            verdict, evidence = LeakVerdict.DEAD, "made here by a k2tui that has ended"
        elif owner is Owner.THIS_RUN:
            evidence = "this k2tui is reading from it"
        elif owner is Owner.ALIVE:
            evidence = "its k2tui is running on this machine"
        elif age_ms < older_than_ms:
            evidence = f"younger than {format_duration(older_than_ms / 1000)}"
        else:
            evidence, is_suspect = "watching its lag…", True
        return LeakFinding(target, subscription, verdict, evidence, age_ms / 1000, owner), is_suspect

    async def _watch_suspects(
        self, findings: list[LeakFinding], suspects: dict[str, Target]
    ) -> list[LeakFinding]:
        targets = list({target.id: target for target in suspects.values()}.values())
        affordable = self._catalogue.budget.remaining // 2 // len(targets)
        count = max(2, min(_MOST_SAMPLES, affordable))
        async with asyncio.TaskGroup() as group:
            watches = {target.id: group.create_task(self._watch(target, count)) for target in targets}

        backlogs = await self._backlogs(suspects)

        def judged(finding: LeakFinding) -> LeakFinding:
            return watches[finding.target.id].result().judge(finding, backlogs.get(finding.subscription.id))

        return [judged(each) if each.subscription.id in suspects else each for each in findings]

    async def _backlogs(self, suspects: dict[str, Target]) -> dict[str, Backlog]:
        """Returns what K2's metrics know of them, which is nothing without the permission."""
        by_stream: dict[Stream, list[str]] = {}
        for subscription_id, target in suspects.items():
            if target.stream:
                by_stream.setdefault(target.stream, []).append(subscription_id)
        with suppress(ServiceError, ConfigError):
            return await self._catalogue.backlogs(by_stream)
        return {}

    async def _watch(self, target: Target, count: int) -> _Watch:
        watch, yardstick = _Watch(), None
        async with AsyncExitStack() as stack:
            # A full stream has no room for a yardstick, but its leaks serve as one for each other.
            with suppress(ServiceError, FileError):
                client, account_id = self._catalogue.client(target), self._catalogue.settings.account_id
                unread = self._resources.subscription(client, "tail", "latest", account_id, sweep=False)
                yardstick = await stack.enter_async_context(unread)
                watch.yardstick_id = yardstick.id
            try:
                watch.add(await self._catalogue.lags(target))
                while len(watch.samples) < count:
                    await self._sleep(WATCH_SECONDS / (count - 1))
                    if yardstick and len(watch.samples) == count - 1:
                        watch.saw_a_record = await _has_a_record(yardstick)
                    watch.add(await self._catalogue.lags(target))
            except (ServiceError, ConfigError) as error:
                watch.problem = error
        return watch


async def _has_a_record(yardstick: TemporarySubscription) -> bool:
    """Leases one record and never acks it, so that the yardstick's lag is as it was."""
    with suppress(ServiceError):
        async with yardstick.open_batch("yardstick", 1) as reply:
            return decode_batch(await reply.read()).id is not None
    return False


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
    behind = "Its lag is unknown" if lag is None else f"It has {plural(lag, 'record')} still to read"
    return (
        f"This deletes {subscription.name} and its position in the stream, for good. {behind}. "
        "Whatever reads from it will fail, and a new one can start only at the earliest or latest record."
    )
