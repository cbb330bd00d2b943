"""A whole read: creates a subscription, and restarts on a new one if that can no longer be exact."""

import asyncio
import gc
import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from k2tui.api import RetryPolicy
from k2tui.errors import K2tuiError, ServiceError, SubscriptionNotFound, TooManySubscriptions
from k2tui.model import Gap, StartAt
from k2tui.reading.actions import Advance, Deliver, Finish, GoLive, Restart
from k2tui.reading.meter import Meter
from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import THE_LIMIT, Phase, Progress
from k2tui.reading.scheduler import Scheduler
from k2tui.reading.session import ReadSession, Retrier
from k2tui.reading.sink import Sink, SinkWriter
from k2tui.reading.state import CrossRestartState, StartState
from k2tui.temporary import Purpose, TemporarySubscription

_DELETED = "k2tui's subscription was deleted"
# Without a limit, a script that keeps deleting our subscriptions would keep us downloading for ever.
_MOST_FAULTS_WITHOUT_PROGRESS = 5


class _Fault(NamedTuple):
    """Why a subscription had to be given up."""

    gap_reason: str
    error: K2tuiError  # to raise if it keeps happening


class Reader:
    """Reads one stream into a sink. Call `run` once, and `snapshot` at any time."""

    def __init__(
        self,
        source: Source,
        plan: Plan,
        sink: Sink[Any],
        tuning: Tuning | None = None,
        memory: MemoryBudget | None = None,
    ) -> None:
        self.plan = plan
        self.empty_replies = 0  # how often K2 has had nothing new for a live read
        self._source = source
        self._sink = sink
        self._tuning = tuning or Tuning()
        self._memory = memory or MemoryBudget()
        self._meter = Meter(plan, source.retention_seconds)
        patience_s = math.inf if plan.follow else self._tuning.patience
        self._retry = Retrier(self._meter, self._tuning, patience_s)
        self._writer = SinkWriter(plan.window, sink, self._meter)
        self._carried = CrossRestartState()

        self._session: ReadSession | None = None
        self._subscription_id = ""
        self._opened_ms = 0  # when the last session began
        self._is_stopped = False
        self._callers_at_rest = 0  # inside `at_rest`
        self._missed_since_ms: int | None = None  # the start of a tail's gap, until its end is known
        self._ending = ""
        self._error: K2tuiError | None = None

    @property
    def is_live(self) -> bool:
        return self._meter.phase is Phase.LIVE or not self.plan.replay

    @property
    def has_found_start(self) -> bool:
        """Whether the subscription has reached the window or, after a restart, the last record delivered."""
        if self._session is None or self._session.scheduler.is_seeking:
            return False
        return not self._writer.bookmark.is_catching_up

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
        """Pauses the read for a block, once all that it took is acked and delivered, except a seek's peeks.

        Yields the subscription's id, and how many of the last records are an unbroken run of the log.
        """
        self._callers_at_rest += 1
        try:
            self._apply_pause()
            while not (self._session and self._session.is_at_rest):
                await asyncio.sleep(0.005)
            yield self._subscription_id, self._writer.unbroken_records
        finally:
            self._callers_at_rest -= 1
            self._apply_pause()

    async def run(self) -> None:
        """Returns at a normal end. However it ends, the subscription is deleted first."""
        faults = 0
        records_at_last_fault = 0
        try:
            while not self._ending:
                fault = await self._read_on_new_subscription()
                if fault:
                    if self._meter.records != records_at_last_fault:
                        faults = 0
                    records_at_last_fault = self._meter.records
                    faults += 1
                    if faults > _MOST_FAULTS_WITHOUT_PROGRESS:
                        raise fault.error
                if not self._ending:
                    self._prepare_restart(fault)
        except K2tuiError as error:
            self._error = error
            raise
        finally:
            self._memory.replays.discard(self)

    async def _read_on_new_subscription(self) -> _Fault | None:
        """Reads until the end or a restart. Returns the fault, if one caused the restart."""
        if not self.is_live:
            self._memory.replays.add(self)
        try:
            async with self._subscribe("latest" if self.is_live else "earliest") as subscription:
                self._subscription_id = subscription.id
                self._meter.trouble = None
                try:
                    async with self._open_session(subscription) as session:
                        self._session = session
                        self._apply_pause()
                        restart = await self._act_on_outputs(session)
                finally:
                    self._session = None
        except SubscriptionNotFound as error:
            return _Fault(_DELETED, error)
        if restart and restart.gap_reason:
            message = "Leases keep expiring before their batches are read."
            return _Fault(restart.gap_reason, K2tuiError(message, "Try a faster connection."))
        return None

    def _open_session(self, subscription: TemporarySubscription) -> ReadSession:
        self._opened_ms = self._source.client.clock.now_ms()
        resume_ms = None if self.is_live else self._writer.bookmark.newest_ms
        start = StartState(
            now_ms=self._opened_ms,
            is_live=self.is_live,
            needs_order=self._sink.needs_order or resume_ms is not None,  # a bookmark needs log order
            resume_ms=resume_ms,
            retention_seconds=self._source.retention_seconds,
        )
        scheduler = Scheduler(
            self.plan,
            self._tuning,
            start,
            self._carried,
            lambda: self._memory.share,
            lambda: self._memory.connection_share,
        )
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

    async def _act_on_outputs(self, session: ReadSession) -> Restart | None:
        """Returns at a restart, or with None when the read has ended."""
        meter, writer = self._meter, self._writer
        while not self._ending:
            output = await session.output()
            if self._missed_since_ms is not None:
                # By the first output, the new subscription's creation time is known.
                writer.mark(Gap(_DELETED, self._missed_since_ms, meter.created_ms))
                self._missed_since_ms = None
            match output:
                case Deliver(lease):
                    await self._deliver(session, lease)
                case Advance(read_to_ms, passed, was_left_out):
                    meter.advance(read_to_ms, passed)
                    self.empty_replies += self.is_live and passed is None
                    if was_left_out:
                        writer.unbroken_records = 0
                case Gap():
                    writer.mark(output)
                case GoLive(caveat):
                    writer.end_replay()
                    meter.caveat = caveat
                    meter.enter(Phase.LIVE)
                    self._memory.replays.discard(self)
                case Finish(reason, caveat):
                    writer.end_replay()
                    meter.caveat = caveat
                    self._ending = reason
                case Restart():
                    return output
        return None

    async def _deliver(self, session: ReadSession, lease: BatchLease) -> None:
        assert lease.batch
        is_ordered_by_time = lease.needs_order and not lease.is_alone
        wants_more = await self._writer.put(lease.batch, is_ordered_by_time=is_ordered_by_time)
        if not wants_more:
            self._meter.advance(lease.batch.newest_ms + 1)
            self._ending = THE_LIMIT
        session.scheduler.note_put(lease)
        session.wake()

    def _prepare_restart(self, fault: _Fault | None) -> None:
        """Rewinds the bookmark, and marks a gap if the restart may lose or repeat records."""
        gc.collect()  # cancelled requests hold their batches in reference cycles
        meter = self._meter
        if self.is_live:
            self._missed_since_ms = self._missed_since_ms or meter.read_to_ms or self._opened_ms
            return
        if not meter.records:
            meter.skipped_batches = 0  # they will be skipped, and counted, again
            return
        self._writer.bookmark.rewind()
        if fault:
            self._writer.mark(Gap(fault.gap_reason, meter.newest_ms, meter.newest_ms))
        elif not self._sink.needs_order:
            # Batches were delivered in any order, so the bookmark may be wrong.
            self._writer.mark(Gap("the read started again", meter.newest_ms, meter.newest_ms))

    def _subscribe(self, start_at: StartAt) -> AbstractAsyncContextManager[TemporarySubscription]:
        def note_failure(error: ServiceError) -> None:
            self._meter.trouble = error

        source = self._source
        purpose: Purpose = "replay" if self.plan.replay else "tail"
        # A tail retries for ever, except at first, when the likely cause is a wrong address.
        retry = None
        if self.plan.follow and self._subscription_id:
            retry = RetryPolicy(attempts=None, backoff=self._tuning.backoff)
        return source.resources.subscription(
            source.client, purpose, start_at, source.account_id, retry=retry, on_retry=note_failure
        )

    async def _find_oldest(self) -> int | None:
        """Returns the timestamp of the stream's oldest record, or None if none can be found."""
        poll_s = self._tuning.poll.longest
        polls = math.ceil(self._tuning.quiet_without_lag / poll_s)
        with suppress(TooManySubscriptions, SubscriptionNotFound):
            async with self._subscribe("earliest") as subscription:
                for _ in range(polls):
                    records = await self._retry(partial(subscription.first_records, 1))
                    if records:
                        return records[0].timestamp_ms
                    await asyncio.sleep(poll_s)
        return None

    @property
    def _is_paused(self) -> bool:
        return self._is_stopped or self._callers_at_rest > 0

    def _apply_pause(self) -> None:
        if self._session:
            self._session.scheduler.is_paused = self._is_paused
            self._session.wake()
