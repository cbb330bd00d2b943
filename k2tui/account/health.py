"""An account's health: how far behind each consumer is in records and in time, and what needs attention.

Only lag is K2's present word. An age or a rate comes from K2's metrics, which are sampled and minutes late,
from a live capture, or from how fast lag grows. Each is shown as approximate.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple, NoReturn

from msgspec import Struct, field

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import CROWDED, OLDER_THAN
from k2tui.account.lag import LAG_NEEDS, Direction, LagMonitor, LagView, Trend
from k2tui.account.streams import http_access
from k2tui.api.metrics import BUCKET_MS, Backlog
from k2tui.capture import Capture
from k2tui.errors import AccessDenied, ConfigError, FileError, K2tuiError, ServiceError
from k2tui.model import MAX_SUBSCRIPTIONS, Permission, Subscription
from k2tui.temporary import is_temporary
from k2tui.units import format_count, format_duration, format_size, parse_duration, sparkline

_BARS = 12
_HOUR_MS = _BARS * BUCKET_MS
_BACKLOGS_EVERY_S, _TRAFFIC_EVERY_S, _RETRY_METRICS_S = 150, 300, 600
_RECOUNT_CAPTURE_MS = 10_000
_ENOUGH_FOR_A_RATE = 20  # records
_LISTED_TEMPORARIES = 3  # more than these on a stream share a row
_URGENT_SHARE = 0.25  # of the retention: with less left, the loss of unread records is near
_LEAK_AGE_MS = parse_duration(OLDER_THAN)
_SIGNS = {
    Direction.UNKNOWN: "",
    Direction.CAUGHT_UP: "✓",
    Direction.KEEPING_UP: "✓",
    Direction.CATCHING_UP: "▼",
    Direction.STEADY: "=",
    Direction.FALLING_BEHIND: "▲",
}


class Basis(StrEnum):
    """What an approximate figure is worked out from."""

    METRICS = "K2's metrics"
    CAPTURE = "the capture"
    GROWTH = "how fast lag grows"


class LiveCapture(NamedTuple):
    """A capture that holds every record of its stream from `since_ms` up to now."""

    capture: Capture
    since_ms: int


class Traffic(Struct, frozen=True):
    levels: Sequence[float] = ()  # oldest first
    summary: str = ""
    basis: Basis | None = None
    records_per_second: float = 0.0  # 0 where it is unknown

    def bars(self, width: int) -> str:
        """Returns a sparkline, after a ~ if it is an estimate."""
        mark = "~" if self.levels and self.basis is not Basis.METRICS else ""
        # Steady traffic is drawn low, so that a surge stands out and the rows of a list do not touch.
        top = max(3 * sum(self.levels) / len(self.levels), 1.2 * max(self.levels)) if self.levels else 0
        return mark + sparkline(self.levels, width - len(mark), least_top=top)


class SubscriptionHealth(Struct, frozen=True):
    subscription: Subscription
    trend: Trend = Trend()
    age_ms: int | None = None  # of its oldest unread record
    age_basis: Basis | None = None  # None where the age is exact, or unknown
    expires_in_ms: int | None = None  # until retention deletes that record
    is_urgent: bool = False
    may_be_leaked: bool = False  # only a hint: a clean-up gathers the evidence

    @property
    def lag(self) -> int | None:
        return self.trend.lag

    @property
    def is_temporary(self) -> bool:
        return is_temporary(self.subscription.name)

    @property
    def severity(self) -> tuple[bool, float, int]:
        """Sorts the worst last. Where the age is unknown, each record counts as a second."""
        if not self.lag:
            return False, 0.5 if self.lag is None else 0, 0
        return self.is_urgent, max(self.lag if self.age_ms is None else self.age_ms / 1000, 1), self.lag

    @property
    def sign(self) -> str:
        return _SIGNS[self.trend.direction]

    @property
    def pace(self) -> str:
        """The trend in a word or two, such as `+12/s` or `4m left`."""
        if self.trend.catch_up_seconds is not None:
            return f"{format_duration(self.trend.catch_up_seconds)} left"
        if self.trend.direction is Direction.FALLING_BEHIND:
            return f"+{format_count(self.trend.per_second)}/s"
        return "steady" if self.trend.direction is Direction.STEADY else ""

    @property
    def behind(self) -> str:
        """The age of its oldest unread record, such as `~40m`. It is empty if there is none, or no figure."""
        return f"~{format_duration(self.age_ms / 1000)}" if self.lag and self.age_ms is not None else ""


class StreamHealth(Struct, frozen=True):
    view: LagView
    subscriptions: Sequence[SubscriptionHealth] = ()  # consumers first, so that leaks cannot bury them
    traffic: Traffic = Traffic()
    now_ms: int = 0

    @property
    def target(self) -> Target:
        return self.view.target

    @property
    def worst(self) -> SubscriptionHealth | None:
        """The consumer that is furthest behind. Temporary subscriptions do not count."""
        lasting = (each for each in self.subscriptions if not each.is_temporary)
        return max(lasting, key=lambda each: each.severity, default=None)

    @property
    def lag_age_seconds(self) -> float | None:
        """How long ago its lag was measured."""
        return None if self.view.measured_ms is None else max(self.now_ms - self.view.measured_ms, 0) / 1000

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.view.problem:
            warnings.append("not listed" if self.view.subscriptions is None else "out of date")
        if len(self.subscriptions) >= CROWDED:
            warnings.append(f"{len(self.subscriptions)}/{MAX_SUBSCRIPTIONS} taken")
        if self.target.stream and (access := http_access(self.target.stream)) in ("public", "unknown"):
            warnings.append("public input" if access == "public" else "public input?")
        return warnings


class HealthRow(Struct, frozen=True):
    """A line of the table: one subscription, a stream's crowd of temporary ones, or a stream with none."""

    stream: StreamHealth
    members: Sequence[SubscriptionHealth]
    is_first: bool  # of its stream's rows, and so the one that shows what concerns the whole stream

    @property
    def only(self) -> SubscriptionHealth | None:
        return self.members[0] if len(self.members) == 1 else None

    @property
    def is_behind(self) -> bool:
        return bool(self.only and self.only.lag)

    @property
    def leaks(self) -> int:
        return sum(each.may_be_leaked for each in self.members)

    @property
    def notes(self) -> list[str]:
        notes = [f"{self.leaks} leaked?" if self.members[1:] else "leaked?"] if self.leaks else []
        if self.only and self.only.is_urgent:
            notes.append("may lose records" if self.only.expires_in_ms else "may be losing records")
        return notes + (self.stream.warnings if self.is_first else [])

    @property
    def severity(self) -> tuple[bool, float, int]:
        own = self.only.severity if self.only and not self.only.is_temporary else (False, -1, 0)
        return max(own, (False, 0.4, self.leaks)) if self.notes else own

    def cells(self, bars: int = _BARS) -> dict[str, str]:
        """Returns its text under each column's title."""
        only, stream, as_of = self.only, self.stream, self.stream.lag_age_seconds
        cells = dict.fromkeys(["LAG", "BEHIND", "TREND", "EXPIRES"], "")
        name = f"({len(self.members)} temporary)" if self.members else "-"
        if only:
            name, unknown = only.subscription.name, "" if only.lag == 0 else "?"
            left = only.expires_in_ms
            cells = {
                "LAG": "unknown" if only.lag is None else f"{only.lag:,}",
                "BEHIND": only.behind or unknown,
                "TREND": f"{only.sign} {only.pace}".strip(),
                "EXPIRES": unknown if left is None else f"~{format_duration(left / 1000)}" if left else "now",
            }
        return {
            "STREAM": stream.target.name,
            "SUBSCRIPTION": name,
            **cells,
            "TRAFFIC": stream.traffic.bars(bars) if self.is_first else "",
            "AS OF": "" if as_of is None else format_duration(as_of),
            "NOTE": ", ".join(self.notes),
        }


class AccountHealth(Struct, frozen=True):
    streams: dict[str, StreamHealth] = field(default_factory=dict)  # by id
    notes: Sequence[str] = ()  # where the figures come from, and why any are missing

    def rows(self, *, each_temporary: bool = False, own_run: str | None = None) -> list[HealthRow]:
        """Returns the table, worst first, without the subscriptions of the run `own_run`."""
        rows = []
        for stream in self.streams.values():
            ranked = sorted(stream.subscriptions, key=lambda each: each.severity, reverse=True)
            groups = [[each] for each in ranked if not each.is_temporary]
            temporary = [each for each in ranked if each.is_temporary]
            temporary = [each for each in temporary if not own_run or own_run not in each.subscription.name]
            is_crowd = len(temporary) > _LISTED_TEMPORARIES and not each_temporary
            groups += [temporary] if is_crowd else [[each] for each in temporary]
            rows += [HealthRow(stream, group, not place) for place, group in enumerate(groups or [[]])]
        return sorted(rows, key=lambda row: row.severity, reverse=True)


class _Due:
    """Says when a question is to be asked again: after a while, or as soon as it is about something new."""

    def __init__(self) -> None:
        self._asked_at = -math.inf
        self._ids: set[str] = set()

    def take(self, ids: set[str], every_s: float) -> bool:
        if is_due := time.monotonic() - self._asked_at > every_s or not ids <= self._ids:
            self._asked_at, self._ids = time.monotonic(), ids
        return is_due


class HealthMonitor:
    """Adds metrics and estimates to a `LagMonitor`. Keep `run` going, and pull a `snapshot` at any time."""

    def __init__(
        self,
        catalogue: Catalogue,
        lag: LagMonitor,
        captures: Callable[[], Mapping[str, LiveCapture]] = dict,
    ) -> None:
        """`captures` gives those that are live, by their stream's id."""
        self.lag = lag
        self._catalogue = catalogue
        self._captures = captures
        self._traffic: dict[str, Traffic] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._traffic_due, self._backlogs_due = _Due(), _Due()
        self._retry_at = 0.0
        self._metrics_answers = 0
        self._metrics_ms: int | None = None
        self._metrics_problem: K2tuiError | None = None
        self._counted: dict[str, tuple[int, Traffic]] = {}  # each capture's traffic, and when it was counted

    @property
    def changes(self) -> int:
        """A number that rises whenever K2 has said something new."""
        return self.lag.changes + self._metrics_answers

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.lag.run())
            while True:
                changes = self.lag.changes
                await self.ask_metrics()
                while self.lag.changes == changes:
                    await asyncio.sleep(0.1)

    def refresh(self, targets: Sequence[Target]) -> None:
        """Asks again for the lag of these streams, and for metrics if they had failed."""
        self.lag.refresh(targets)
        if self._metrics_problem:
            self._traffic_due, self._backlogs_due, self._retry_at = _Due(), _Due(), 0

    async def ask_metrics(self) -> None:
        """Asks for what is due, in at most two requests, once every stream's lag has been asked for."""
        views = [self.lag.view(target) for target in self.lag.targets]
        is_ready = all(view.subscriptions is not None or view.problem or view.lag_problem for view in views)
        if not (is_ready and any(view.measured_ms for view in views)) or time.monotonic() < self._retry_at:
            return
        stream_ids = {view.target.id for view in views}
        listed = {view.target.stream: view.subscriptions or [] for view in views if view.target.stream}
        consumers = {each.id for own in listed.values() for each in own if not is_temporary(each.name)}
        try:
            now_ms = self._catalogue.clock.now_ms()
            if self.lag.spare_requests > 0 and self._traffic_due.take(stream_ids, _TRAFFIC_EVERY_S):
                start_ms = now_ms - now_ms % BUCKET_MS - _HOUR_MS
                taken = await self._catalogue.traffic(stream_ids, start_ms, now_ms)
                self._traffic = {key: _metered(buckets, start_ms) for key, buckets in taken.items()}
                self._metrics_problem, self._metrics_ms = None, now_ms
            if self.lag.spare_requests > 0 and self._backlogs_due.take(consumers, _BACKLOGS_EVERY_S):
                wanted = {stream: [each.id for each in own] for stream, own in listed.items()}
                self._backlogs = await self._catalogue.backlogs(wanted)
                self._metrics_ms = now_ms
        except (ServiceError, ConfigError) as error:
            self._metrics_problem, self._retry_at = error, time.monotonic() + _RETRY_METRICS_S
            self._traffic_due = _Due()
        self._metrics_answers += 1

    def snapshot(self) -> AccountHealth:
        now_ms, captures = self._catalogue.clock.now_ms(), self._captures()
        self._count_one_capture(captures, now_ms)
        streams = {
            target.id: self._stream(self.lag.view(target), captures.get(target.id), now_ms)
            for target in self.lag.targets
        }
        return AccountHealth(streams, list(self._notes(list(streams.values()), now_ms)))

    def _count_one_capture(self, captures: Mapping[str, LiveCapture], now_ms: int) -> None:
        """Counts the one that is most overdue. It reads blocks, so twenty at once would hold up the keys."""
        self._counted = {key: self._counted.get(key, (0, Traffic())) for key in captures}
        key = min(self._counted, key=lambda key: self._counted[key][0], default=None)
        if key and now_ms - self._counted[key][0] >= _RECOUNT_CAPTURE_MS:
            try:
                self._counted[key] = now_ms, _captured(captures[key], now_ms)
            except FileError:  # it must still lose its turn, or no other would be counted
                self._counted[key] = now_ms, Traffic()

    def _stream(self, view: LagView, live: LiveCapture | None, now_ms: int) -> StreamHealth:
        counted = self._counted.get(view.target.id, (0, Traffic()))[1]
        estimate = counted if counted.records_per_second else _from_growth(view)
        subscriptions = [
            self._subscription(view, each, live, estimate, now_ms)
            for each in sorted(view.subscriptions or (), key=lambda each: is_temporary(each.name))
        ]
        traffic = self._traffic.get(view.target.id) or (counted if counted.levels else estimate)
        return StreamHealth(view, subscriptions, traffic, now_ms)

    def _subscription(
        self, view: LagView, subscription: Subscription, live: LiveCapture | None, rate: Traffic, now_ms: int
    ) -> SubscriptionHealth:
        trend = Trend.of(view.samples.get(subscription.id, []))
        temporary, existed_ms = is_temporary(subscription.name), now_ms - subscription.created_ms
        leaked = temporary and existed_ms >= _LEAK_AGE_MS and not trend.shows_reading
        if not trend.lag or view.measured_ms is None:
            return SubscriptionHealth(subscription, trend, trend.lag, may_be_leaked=leaked)
        captured_ms = None if temporary else _age_in_capture(live, trend.lag, view.measured_ms)
        age_ms, basis = _age(trend.lag, captured_ms, self._backlogs.get(subscription.id), rate)
        if age_ms is not None and basis is not Basis.METRICS and subscription.start_at.type == "latest":
            age_ms = min(age_ms, existed_ms)
        leaked = leaked and (age_ms is None or age_ms >= _HOUR_MS)  # or it may only be suspended
        if age_ms is None or view.target.stream is None:
            return SubscriptionHealth(subscription, trend, age_ms, basis, may_be_leaked=leaked)
        retention_ms = view.target.stream.retention_seconds * 1000
        left_ms = max(retention_ms - age_ms, 0)
        is_urgent = not temporary and left_ms < retention_ms * _URGENT_SHARE
        age_ms = min(age_ms, retention_ms)
        return SubscriptionHealth(subscription, trend, age_ms, basis, left_ms, is_urgent, leaked)

    def _notes(self, streams: Sequence[StreamHealth], now_ms: int) -> Iterator[str]:
        problems = [each.view.problem or each.view.lag_problem for each in streams]
        if any(each.view.is_lag_denied for each in streams):
            yield LAG_NEEDS
            return
        yield from sorted({problem.message for problem in problems if problem})
        estimates = "Without them, ~ marks an estimate."
        if isinstance(self._metrics_problem, AccessDenied):
            yield f"Metrics need {Permission.ANALYTICS}. {estimates}"
        elif self._metrics_problem and self._metrics_ms is None:
            yield f"K2 gave no metrics. {estimates}"
        elif self._metrics_ms is not None:
            asked = format_duration((now_ms - self._metrics_ms) / 1000)
            yield f"~ is approximate. Metrics were fetched {asked} ago, and run minutes late."


def _age(
    lag: int, captured_ms: int | None, backlog: Backlog | None, rate: Traffic
) -> tuple[int | None, Basis | None]:
    """Returns the age of the oldest of `lag` unread records, by the best evidence that there is."""
    if captured_ms is not None:
        return captured_ms, Basis.CAPTURE
    if backlog and backlog.records and backlog.age_ms is not None:
        # The metrics are late: a consumer that has since read most of that backlog is not as far behind.
        return round(backlog.age_ms * min(lag / backlog.records, 1)), Basis.METRICS
    if rate.records_per_second:
        return round(lag / rate.records_per_second * 1000), rate.basis
    return (0, Basis.METRICS) if backlog and not backlog.records else (None, None)


def _age_in_capture(live: LiveCapture | None, lag: int, measured_ms: int) -> int | None:
    with suppress(FileError):
        if live and (row := live.capture.rows_before(measured_ms) - lag) >= live.capture.first_row:
            return max(measured_ms - live.capture.record(row).timestamp_ms, 0)
    return None


def _metered(buckets: Mapping[int, int], start_ms: int) -> Traffic:
    *levels, unfinished = (buckets.get(start_ms + bar * BUCKET_MS, 0) for bar in range(_BARS + 1))
    summary = f"about {format_size(sum(levels) + unfinished)} in the last hour"
    # The present five minutes would look like a drop in traffic, unless there is nothing else to show.
    return Traffic(levels if any(levels) else [*levels[1:], unfinished], summary, Basis.METRICS)


def _captured(live: LiveCapture, now_ms: int) -> Traffic:
    span_ms = min(now_ms - live.since_ms, _HOUR_MS)
    if span_ms < _RECOUNT_CAPTURE_MS:
        return Traffic()
    edges = [live.capture.rows_before(now_ms - span_ms * bar // _BARS) for bar in range(_BARS, -1, -1)]
    count = edges[-1] - edges[0]
    summary = f"{format_count(count)} records in the last {format_duration(span_ms / 1000)}"
    rate = count / span_ms * 1000 if count >= _ENOUGH_FOR_A_RATE else 0
    return Traffic([end - start for start, end in pairwise(edges)], summary, Basis.CAPTURE, rate)


def _from_growth(view: LagView) -> Traffic:
    """Returns the traffic shown by the lag that grows fastest and never falls, as a stuck consumer's does."""
    best = Traffic()
    for samples in (each[-_BARS - 1 :] for each in view.samples.values() if len(each) > 1):
        levels = [(lag - before) / (at - then) for (then, before), (at, lag) in pairwise(samples)]
        rate = (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
        if min(levels) >= 0 and rate > best.records_per_second:
            best = Traffic(levels, f"at least {format_count(rate)} records a second", Basis.GROWTH, rate)
    return best
