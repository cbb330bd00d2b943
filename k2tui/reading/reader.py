"""A whole read: takes a subscription, and another whenever the last can no longer give an exact result."""

import gc
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from msgspec.structs import replace

from k2tui.api import RetryPolicy
from k2tui.errors import K2tuiError, ServiceError, SubscriptionNotFound
from k2tui.model import StartAt
from k2tui.reading.delivery import LAPSED, Delivery, Lapsed
from k2tui.reading.gate import Gate
from k2tui.reading.link import Link, Persistence
from k2tui.reading.ordering import Unproven, Untrusted
from k2tui.reading.passage import Passage
from k2tui.reading.plan import MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import Meter, Phase, Progress
from k2tui.reading.sifting import Sink
from k2tui.reading.waves import Waves
from k2tui.temporary import Purpose

_DELETED = "k2tui's subscription was deleted"
_MOST_RESTARTS_IN_PLACE = 5  # or a script that deletes our subscriptions would keep us downloading for ever


class Reader:
    def __init__(
        self,
        source: Source,
        plan: Plan,
        sink: Sink[Any],
        tuning: Tuning | None = None,
        memory: MemoryBudget | None = None,
    ) -> None:
        tuning = replace(tuning or Tuning(), bytes_in_flight=(memory or MemoryBudget()).size)
        self._source = source
        self.plan = plan
        self._tuning = tuning
        self._meter = Meter(plan, source.retention_seconds)
        self._persist = Persistence(self._meter, tuning, math.inf if plan.follow else tuning.patience)
        self._gate = Gate()
        self._delivery = Delivery(plan, sink, self._meter)
        self._trusts_timestamps = plan.skip
        self._wide_batches = math.inf
        self._subscription_id = ""
        self._ending = ""
        self._error: K2tuiError | None = None

    @property
    def is_live(self) -> bool:
        return self._meter.phase is Phase.LIVE or not self.plan.replay

    @property
    def has_found_start(self) -> bool:
        """Whether the subscription has reached the window or, after a new start, the last record given."""
        is_reading = self._meter.phase in (Phase.REPLAYING, Phase.LIVE)
        return is_reading and not self._delivery.bookmark.is_catching_up

    def snapshot(self) -> Progress:
        return self._meter.snapshot(stopped=self._gate.is_stopped, ending=self._ending, error=self._error)

    def stop(self) -> None:
        """Asks for nothing more, but keeps the subscription, so that `resume` loses nothing."""
        self._gate.set_stopped(True)

    def resume(self) -> None:
        self._gate.set_stopped(False)

    @asynccontextmanager
    async def at_rest(self) -> AsyncIterator[tuple[str, int]]:
        """Once past the seek: a block in which all that was leased has been acked and delivered.

        Gives the subscription's id, and how many of the last records are an unbroken run of the log.
        """
        async with self._gate.closed():
            yield self._subscription_id, self._delivery.unbroken

    async def run(self) -> None:
        """Returns at a normal end. However it ends, the subscription is deleted first."""
        restarts, records = 0, 0
        try:
            while not self._ending:
                try:
                    await self._read_on_new_subscription()
                except (SubscriptionNotFound, Lapsed) as cause:
                    restarts = restarts + 1 if records == self._meter.records else 1
                    records = self._meter.records
                    if restarts > _MOST_RESTARTS_IN_PLACE:
                        raise
                    self._delivery.interrupt(LAPSED if isinstance(cause, Lapsed) else _DELETED)
        except K2tuiError as error:
            self._error = error
            raise

    async def _read_on_new_subscription(self) -> None:
        if self._subscription_id:
            gc.collect()  # cancelled leases hold their batches in cycles
        is_live = self.is_live
        if not is_live:
            self._delivery.rewind()
        if not self._meter.records:
            self._meter.skipped_batches = 0
        async with AsyncExitStack() as stack:
            link = await self._subscribe(stack, is_live=is_live)
            wide_batches = self._wide_batches if self._trusts_timestamps and not is_live else 0
            waves = Waves(link, self._meter, self._delivery.sift, wide_batches, self._gate)
            passage = Passage(self._source, self.plan, waves, self._delivery, self._meter)
            try:
                self._ending = await passage.read(is_live=is_live, may_skip=self._trusts_timestamps)
            except Unproven:
                # Batches may be cut otherwise next time, so go one at a time from a little sooner.
                self._wide_batches = min(waves.wide_batches - 2, self._wide_batches / 2)
                self._meter.enter(Phase.REPLAYING)  # the tail may have begun, and would not go back for them
            except Untrusted:
                self._trusts_timestamps = False
            finally:
                self._trusts_timestamps &= not passage.has_seen_disorder

    async def _subscribe(self, stack: AsyncExitStack, *, is_live: bool) -> Link:
        def note(error: ServiceError) -> None:
            self._meter.trouble = error

        source = self._source
        purpose: Purpose = "replay" if self.plan.replay else "tail"
        # At first a failure is most likely a wrong address, which the user should hear of soon.
        is_patient = self._subscription_id and self.plan.follow
        retry = RetryPolicy(None, self._tuning.backoff) if is_patient else None
        start_at: StartAt = "latest" if is_live else "earliest"
        start = source.resources.subscription(
            source.client, purpose, start_at, source.account_id, retry=retry, on_retry=note
        )
        subscription = await stack.enter_async_context(start)
        self._subscription_id, self._meter.trouble = subscription.id, None
        return await stack.enter_async_context(Link(subscription, source, self._tuning, self._persist))
