"""A whole read: takes a subscription, and another whenever the last can no longer give an exact result."""

import asyncio
import gc
import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

from k2tui.api import RetryPolicy
from k2tui.errors import K2tuiError, ServiceError, SubscriptionNotFound, TooManySubscriptions
from k2tui.model import Gap, StartAt
from k2tui.reading.plan import MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import THE_LIMIT, Meter, Phase, Progress
from k2tui.reading.scheduler import Scheduler
from k2tui.reading.sequencer import Advance, Deliver, Finish, GoLive, Lessons, Restart, StartState
from k2tui.reading.session import ReadSession, Retrier
from k2tui.reading.sink import Sink, SinkWriter
from k2tui.temporary import Purpose, TemporarySubscription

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
        self.plan = plan
        self._source = source
        self._sink = sink
        self._tuning = tuning or Tuning()
        self._memory = memory or MemoryBudget()
        self._meter = Meter(plan, source.retention_seconds)
        self._retry = Retrier(self._meter, self._tuning, math.inf if plan.follow else self._tuning.patience)
        self._writer = SinkWriter(plan.window, sink, self._meter)
        self._lessons = Lessons()
        self._session: ReadSession | None = None
        self._subscription_id = ""
        self._opened_ms = 0
        self._is_stopped = False
        self._onlookers = 0
        self._missed_since_ms: int | None = None  # a tail's gap that waits for the new subscription's start
        self._ending = ""
        self._error: K2tuiError | None = None

    @property
    def is_live(self) -> bool:
        return self._meter.phase is Phase.LIVE or not self.plan.replay

    @property
    def has_found_start(self) -> bool:
        """Whether the subscription has reached the window or, after a new start, the last record given."""
        is_reading = self._session is not None and not self._session.scheduler.is_seeking
        return is_reading and not self._writer.bookmark.is_catching_up

    def snapshot(self) -> Progress:
        return self._meter.snapshot(stopped=self._is_stopped, ending=self._ending, error=self._error)

    def stop(self) -> None:
        """Asks for nothing more, but keeps the subscription, so that `resume` loses nothing."""
        self._is_stopped = True
        self._apply_pause()

    def resume(self) -> None:
        self._is_stopped = False
        self._apply_pause()

    @asynccontextmanager
    async def at_rest(self) -> AsyncIterator[tuple[str, int]]:
        """Holds the read for a block in which, once past the seek, all that it took is acked and delivered.

        Gives the subscription's id, and how many of the last records are an unbroken run of the log.
        """
        self._onlookers += 1
        try:
            self._apply_pause()
            while not (self._session and self._session.is_at_rest):
                await asyncio.sleep(0.005)
            yield self._subscription_id, self._writer.unbroken
        finally:
            self._onlookers -= 1
            self._apply_pause()

    async def run(self) -> None:
        """Returns at a normal end. However it ends, the subscription is deleted first."""
        restarts, records = 0, 0
        try:
            while not self._ending:
                error, gap_reason = await self._try_subscription()
                if error:
                    restarts = restarts + 1 if records == self._meter.records else 1
                    records = self._meter.records
                    if restarts > _MOST_RESTARTS_IN_PLACE:
                        raise error
                if not self._ending:
                    self._prepare_restart(gap_reason)
        except K2tuiError as error:
            self._error = error
            raise
        finally:
            self._memory.replays.discard(self)

    async def _try_subscription(self) -> tuple[K2tuiError | None, str]:
        """Reads on a new subscription. If something ended that, returns it as an error and as a gap."""
        if not self.is_live:
            self._memory.replays.add(self)
        try:
            async with self._subscribe("latest" if self.is_live else "earliest") as subscription:
                self._subscription_id, self._meter.trouble = subscription.id, None
                try:
                    async with self._open_session(subscription) as self._session:
                        self._apply_pause()
                        restart = await self._follow_outputs(self._session)
                finally:
                    self._session = None
        except SubscriptionNotFound as error:
            return error, _DELETED
        if restart and restart.gap_reason:
            message = "Leases keep expiring before their batches are read."
            return K2tuiError(message, "Try a faster connection."), restart.gap_reason
        return None, ""

    def _open_session(self, subscription: TemporarySubscription) -> ReadSession:
        self._opened_ms = self._source.client.clock.now_ms()
        resume_ms = None if self.is_live else self._writer.bookmark.newest_ms
        start = StartState(
            now_ms=self._opened_ms,
            is_live=self.is_live,
            needs_order=self._sink.needs_order or resume_ms is not None,  # a bookmark counts along the log
            resume_ms=resume_ms,
            retention_seconds=self._source.retention_seconds,
        )
        scheduler = Scheduler(self.plan, self._tuning, start, self._lessons, lambda: self._memory.share)
        scheduler.is_paused = self._is_paused
        if self.is_live:
            self._meter.enter(Phase.LIVE)
        return ReadSession(
            subscription,
            scheduler,
            self._meter,
            self._retry,
            decode=self._writer.decode,
            measure_lag=self._source.lag,
            find_oldest=self._find_oldest,
        )

    async def _follow_outputs(self, session: ReadSession) -> Restart | None:
        meter, writer = self._meter, self._writer
        while not self._ending:
            output = await session.output()
            if self._missed_since_ms is not None:
                writer.mark(Gap(_DELETED, self._missed_since_ms, meter.created_ms))
                self._missed_since_ms = None
            match output:
                case Deliver(lease):
                    assert lease.batch
                    is_ordered_by_time = lease.needs_order and not lease.is_alone
                    if not await writer.put(lease.batch, is_ordered_by_time=is_ordered_by_time):
                        meter.advance(lease.batch.newest_ms + 1)
                        self._ending = THE_LIMIT
                    session.scheduler.note_put(lease)
                    session.wake()
                case Advance(read_to_ms, passed, breaks_run):
                    meter.advance(read_to_ms, passed)
                    writer.unbroken = 0 if breaks_run else writer.unbroken
                case Gap():
                    writer.mark(output)
                case GoLive(caveat):
                    meter.caveat = caveat
                    writer.end_replay()
                    meter.enter(Phase.LIVE)
                    self._memory.replays.discard(self)
                case Finish(reason, caveat):
                    meter.caveat = caveat
                    writer.end_replay()
                    self._ending = reason
                case Restart():
                    return output
        return None

    def _prepare_restart(self, gap_reason: str) -> None:
        gc.collect()  # cancelled requests hold their batches in cycles
        meter = self._meter
        if self.is_live:
            self._missed_since_ms = self._missed_since_ms or meter.read_to_ms or self._opened_ms
        elif not meter.records:
            meter.skipped_batches = 0
        else:
            self._writer.bookmark.rewind()
            # A bookmark cannot stand for batches that were delivered in any order.
            if gap_reason or not self._sink.needs_order:
                self._writer.mark(Gap(gap_reason or "the read started again", *[meter.newest_ms] * 2))

    def _subscribe(self, start_at: StartAt) -> AbstractAsyncContextManager[TemporarySubscription]:
        def note(error: ServiceError) -> None:
            self._meter.trouble = error

        source = self._source
        purpose: Purpose = "replay" if self.plan.replay else "tail"
        # At first a failure is most likely a wrong address, which the user should hear of soon.
        is_patient = self._subscription_id and self.plan.follow
        retry = RetryPolicy(None, self._tuning.backoff) if is_patient else None
        return source.resources.subscription(
            source.client, purpose, start_at, source.account_id, retry=retry, on_retry=note
        )

    async def _find_oldest(self) -> int | None:
        """Returns the timestamp of the stream's oldest record, or None if none can be found."""
        tuning = self._tuning
        with suppress(TooManySubscriptions, SubscriptionNotFound):
            async with self._subscribe("earliest") as subscription:
                for _ in range(math.ceil(tuning.quiet_without_lag / tuning.poll.longest)):
                    if records := await self._retry(partial(subscription.first_records, 1)):
                        return records[0].timestamp_ms
                    await asyncio.sleep(tuning.poll.longest)
        return None

    @property
    def _is_paused(self) -> bool:
        return self._is_stopped or self._onlookers > 0

    def _apply_pause(self) -> None:
        if self._session:
            self._session.scheduler.is_paused = self._is_paused
            self._session.wake()
