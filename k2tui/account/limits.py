"""Checks consumers against a monitor's limits. A consumer passes only on evidence that it is within them."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.health import AccountHealth, StreamHealth, SubscriptionHealth
from k2tui.account.monitor import HealthMonitor
from k2tui.background import run_together
from k2tui.errors import AccessDenied, ConfigError, FileError, ServiceError
from k2tui.model import Permission
from k2tui.temporary import TempResources
from k2tui.units import format_duration, plural

LONGEST_WATCH_S = 30.0

# When lag is sampled, as shares of the watch. Most consumers pass on an early sample, and the last one
# leaves time for its reply and for deleting the temporary subscription.
_SAMPLE_SHARES = (0.03, 0.08, 0.15, 0.25, 0.4, 0.55, 0.7, 0.88)
_DEADLINE_SHARE = 0.95


class Limits(Struct, frozen=True):
    max_lag: int | None = None
    max_age_ms: int | None = None
    ignored: Sequence[str] = ()  # patterns for `NAME` or `STREAM/NAME`, in which `*` is a wildcard

    def consumers(self, stream: StreamHealth) -> list[SubscriptionHealth]:
        """Returns the stream's consumers that the limits apply to."""
        return [
            consumer
            for consumer in stream.consumers
            if not any(_matches(pattern, stream, consumer) for pattern in self.ignored)
        ]

    def unused_patterns(self, health: AccountHealth) -> list[str]:
        members = [(stream, member) for stream in health.streams.values() for member in stream.subscriptions]
        return [pattern for pattern in self.ignored if not any(_matches(pattern, *pair) for pair in members)]

    def is_age_unknown(self, consumer: SubscriptionHealth) -> bool:
        """Returns whether the limit on age lies between the bounds on the consumer's age."""
        age = consumer.age
        if self.max_age_ms is None or not consumer.lag or age.lost:
            return False
        return age.least_ms <= self.max_age_ms and (age.most_ms is None or age.most_ms > self.max_age_ms)


def _matches(pattern: str, stream: StreamHealth, member: SubscriptionHealth) -> bool:
    name = member.subscription.name
    if "/" in pattern:
        name = f"{stream.target.name}/{name}"
    expression = ".*".join(map(re.escape, re.split(r"\*+", pattern.strip())))
    return re.fullmatch(expression, name, re.IGNORECASE) is not None


class LimitCheck:
    """Gathers the evidence that the limits need, and names the consumers that do not pass."""

    def __init__(
        self, limits: Limits, monitor: HealthMonitor, catalogue: Catalogue, resources: TempResources
    ) -> None:
        self._limits = limits
        self._monitor = monitor
        self._catalogue = catalogue
        self._resources = resources
        self._lacks_consume = False

    def streams_in_doubt(self) -> list[Target]:
        """Returns the streams with a consumer whose age may be on either side of the limit."""
        return [target for target in self._monitor.lag.targets if self._in_doubt(target)]

    async def watch_unknown_ages(self, spent_s: float = 0) -> None:
        """Samples lag until no age is in doubt, or the longest watch, less `spent_s`, is over."""
        targets = self.streams_in_doubt()
        if not targets:
            return
        seconds = max(LONGEST_WATCH_S - spent_s, LONGEST_WATCH_S / 6)
        requests = max(self._catalogue.budget.remaining // len(targets), 1)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds * _DEADLINE_SHARE):
                await run_together(self._watch(target, seconds, requests) for target in targets)

    def breaches(self, health: AccountHealth) -> list[str]:
        """Returns a line for each consumer that is over a limit, or cannot be shown to be within it."""
        if self._limits.max_lag is None and self._limits.max_age_ms is None:
            return []
        lines = []
        for row in health.rows():
            stream = row.stream
            consumer = row.only
            if row.is_first and stream.view.problem:
                lines.append(f"{stream.target.name}: its subscriptions could not be listed.")
            if consumer and consumer in self._limits.consumers(stream):
                name = f"{stream.target.name}/{consumer.subscription.name}"
                lines += [f"{name}: {fault}" for fault in self._faults(stream, consumer)]
        return lines

    def _in_doubt(self, target: Target) -> list[SubscriptionHealth]:
        consumers = self._limits.consumers(self._monitor.stream(target))
        return [consumer for consumer in consumers if self._limits.is_age_unknown(consumer)]

    async def _watch(self, target: Target, seconds: float, requests: int) -> None:
        """Samples a stream's lag beside an unread `latest` subscription, which counts the new records."""
        now = asyncio.get_running_loop().time
        started = now()
        client = self._catalogue.client(target)
        account_id = self._catalogue.settings.account_id
        async with AsyncExitStack() as stack:
            try:
                unread = self._resources.subscription(client, "tail", "latest", account_id)
                await stack.enter_async_context(unread)
            except AccessDenied:
                self._lacks_consume = True
            except (ServiceError, FileError):
                pass  # as on a full stream; the consumer's own lag may still tell

            # One request is left for the start of the log. With few requests, the late samples tell most.
            for share in _SAMPLE_SHARES[-max(requests - 1, 1) :]:
                await asyncio.sleep(started + share * seconds - now())
                with suppress(ServiceError, ConfigError):
                    await self._catalogue.lags(target)  # the monitor gets the answer through `on_lags`
                in_doubt = self._in_doubt(target)
                if requests > 1 and any(consumer.trend.is_unread for consumer in in_doubt):
                    await self._monitor.read_log_start(target)
                if not self._in_doubt(target):
                    return

    def _faults(self, stream: StreamHealth, consumer: SubscriptionHealth) -> list[str]:
        max_lag = self._limits.max_lag
        max_age_ms = self._limits.max_age_ms
        if consumer.lag is None:
            if stream.view.is_lag_denied:
                return [f"its lag is unknown. {Permission.CONFIG_READ} would tell."]
            return ["its lag is unknown."]
        faults = []
        if max_lag is not None and consumer.lag > max_lag:
            faults.append(f"its lag is {consumer.lag:,}, over {max_lag:,}.")
        if consumer.age.lost:
            faults.append(f"it has lost {plural(consumer.age.lost, 'record')}, which expired unread.")
        elif self._limits.is_age_unknown(consumer):
            faults.append(f"the age of its {consumer.lag:,} unread is unknown. {self._why_unknown(consumer)}")
        elif max_age_ms is not None and consumer.age.least_ms > max_age_ms:
            behind = consumer.behind or f">{format_duration(consumer.age.least_ms / 1000)}"
            faults.append(f"it is {behind} behind, over {format_duration(max_age_ms / 1000)}.")
        return faults

    def _why_unknown(self, consumer: SubscriptionHealth) -> str:
        if not self._monitor.has_metrics_for(consumer.subscription):
            advice = f"K2's metrics, which need {Permission.ANALYTICS}, would tell."
            if self._lacks_consume:
                advice += f" So might a watch with {Permission.CONSUME}."
            return advice
        if consumer.age.may_have_lost:
            cause = "K2's metrics do not count them all, so some may have expired."
        else:
            cause = "K2's metrics are too late to tell."
        if self._lacks_consume:
            cause += f" A watch with {Permission.CONSUME} might tell."
        return cause
