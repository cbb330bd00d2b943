"""Drives a scheduler on one subscription: makes its requests, and reports what comes of them."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self, TypeVar

from k2tui.api import RetryPolicy
from k2tui.api.transport import Reply
from k2tui.api.wire import HEAD_BYTES, read_head
from k2tui.background import cancel_and_wait
from k2tui.errors import LeaseLost, ServiceError
from k2tui.model import Lag
from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import Tuning
from k2tui.reading.progress import Meter, Phase
from k2tui.reading.scheduler import Ack, Consume, Extend, FindOldest, MeasureLag, Scheduler
from k2tui.reading.sequencer import ReadOutput
from k2tui.reading.sink import DecodedBatch
from k2tui.temporary import TemporarySubscription

T = TypeVar("T")

_LAG_TIMEOUT_S = 3
# Replies that are read and decoded at once. More would share the link, all end late, and take memory.
_DOWNLOADS = 4


class Retrier:
    """Retries while `patience` lasts, and keeps the trouble on show until every request gets through."""

    def __init__(self, meter: Meter, tuning: Tuning, patience: float) -> None:
        self._meter = meter
        self._policy = RetryPolicy(attempts=None, backoff=tuning.backoff)
        self._patience = patience
        self._failing: set[object] = set()

    async def __call__(self, attempt: Callable[[], Awaitable[T]]) -> T:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._patience

        def note(error: ServiceError) -> None:
            if clock() > deadline:
                raise error
            self._meter.trouble = error
            self._failing.add(note)

        try:
            return await self._policy.run(attempt, note)
        finally:
            self._failing.discard(note)
            if not self._failing:
                self._meter.trouble = None


class ReadSession:
    """Owns every task of a subscription. Leaving the block cancels whatever it has in flight.

    Requests go on while the caller is busy with an output, so a slow sink lets no lease expire.
    """

    def __init__(
        self,
        subscription: TemporarySubscription,
        scheduler: Scheduler,
        meter: Meter,
        retry: Retrier,
        *,
        decode: Callable[[bytearray], Awaitable[DecodedBatch[Any]]],
        measure_lag: Callable[[str], Awaitable[Lag]],
        find_oldest: Callable[[], Awaitable[int | None]] | None = None,
    ) -> None:
        self.scheduler = scheduler
        self._subscription = subscription
        self._meter = meter
        self._retry = retry
        self._decode, self._measure_lag, self._find_oldest = decode, measure_lag, find_oldest
        self._clock = scheduler.clock
        self._downloads = asyncio.Semaphore(_DOWNLOADS)
        self._spare = deque[bytearray](maxlen=1)  # a decoded reply's buffer, for the next one
        self._tasks: set[asyncio.Task[None]] = set()
        self._outputs: asyncio.Queue[ReadOutput | BaseException] = asyncio.Queue()
        self._timer: asyncio.Handle | None = None
        self._is_due = self._is_closed = False
        self._estimates: dict[BatchLease, int] = {}  # of the price of batches that were hung up on
        self._billed_share = 0.75  # of a reply; the rest is base64 and JSON

    async def __aenter__(self) -> Self:
        self._step()
        self._start(self._describe())  # second, so that the first batch gets the connection that is open
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        await cancel_and_wait(*self._tasks)

    @property
    def is_at_rest(self) -> bool:
        return self.scheduler.is_at_rest and self._outputs.empty()

    async def output(self) -> ReadOutput:
        """Returns the next output. An error that cannot be retried is raised after those before it."""
        output = await self._outputs.get()
        if isinstance(output, BaseException):
            raise output
        return output

    def wake(self) -> None:
        """Has the scheduler asked for its actions, once the events of this turn of the loop are in."""
        if not self._is_due and not self._is_closed:
            self._is_due = True
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_soon(self._step)

    def _step(self) -> None:
        self._is_due, scheduler = False, self.scheduler
        if self._is_closed:
            return
        try:
            actions = scheduler.actions()
        except Exception as error:  # noqa: BLE001 - a bug, which the loop would only log
            self._fail(error)
            return
        for action in actions:
            match action:
                case Consume(lease):
                    self._start(self._retry(partial(self._consume, lease)))
                case Ack(lease):
                    self._start(self._ack(lease))
                case Extend(lease):
                    self._start(self._retry(partial(self._extend, lease)))
                case MeasureLag():
                    self._start(self._lag())
                case FindOldest():
                    self._start(self._oldest())
                case _:
                    self._outputs.put_nowait(action)
        self._show_state()
        self._timer = asyncio.get_running_loop().call_later(scheduler.wake_at - self._clock(), self._step)

    def _show_state(self) -> None:
        scheduler, meter = self.scheduler, self._meter
        ending = scheduler.sequencer.ending
        meter.behind, meter.unread = scheduler.is_behind, ending.unread if ending else 0
        if ending and meter.phase is not Phase.LIVE and scheduler.sequencer.created_ms is not None:
            meter.expected_records = ending.first_lag
            meter.enter(Phase.SKIPPING if scheduler.is_seeking else Phase.REPLAYING)

    def _start(self, request: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(request)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
        self.wake()

    def _fail(self, error: BaseException) -> None:
        self._is_closed = True
        self._outputs.put_nowait(error)

    async def _describe(self) -> None:
        created_ms = (await self._retry(self._subscription.describe)).created_ms
        self._meter.note_created(created_ms)
        self.scheduler.sequencer.note_created(created_ms)

    async def _consume(self, lease: BatchLease) -> None:
        asked_at = self._clock()
        try:
            async with AsyncExitStack() as turn:
                async with self._subscription.open_batch(lease.worker, lease.count) as reply:
                    try:
                        if not await self._wants_body(lease, reply, asked_at):
                            return
                        await turn.enter_async_context(self._downloads)
                        body = await reply.read_into(self._spare.pop() if self._spare else bytearray())
                    finally:
                        self._meter.bytes += reply.received
                        reply.body = bytearray()  # a failure's traceback would keep it until a collection
                self.scheduler.note_downloaded(lease, len(body))
                batch = await self._decode(body)
        except ServiceError as error:
            if error.retryable and not self.scheduler.note_failure(lease, error):
                return
            raise
        if batch.body is None:
            with suppress(BufferError):  # a buffer cannot be resized while a payload has a view of it
                body.pop()
                self._spare.append(body)
        self._meter.billed_bytes += batch.billed_bytes - self._estimates.pop(lease, 0)
        if batch.count:
            self._billed_share = batch.billed_bytes / batch.size
        self.scheduler.note_batch(lease, batch, asked_at)

    async def _wants_body(self, lease: BatchLease, reply: Reply, asked_at: float) -> bool:
        """Reads as little of a reply as shows its first timestamp, and asks whether to read on."""
        head = read_head(reply.body)
        if not head or head.first_ms is None:
            head = read_head(await reply.read(HEAD_BYTES))
        if not head:
            return True
        is_whole = reply.complete or (reply.length is not None and reply.length <= len(reply.body))
        is_wanted = self.scheduler.note_head(lease, head, asked_at, is_whole=is_whole)
        self.wake()
        if not is_wanted:
            self._estimates[lease] = self._estimate(lease, reply)
            self._meter.billed_bytes += self._estimates[lease]
        return is_wanted

    def _estimate(self, lease: BatchLease, reply: Reply) -> int:
        """Returns about how much record data a batch holds, going by those that were downloaded."""
        pace = self.scheduler.pace
        size = reply.length or pace.size_of(min(lease.count, pace.fits or lease.count))
        return round(self._billed_share * size)

    async def _ack(self, lease: BatchLease) -> None:
        if self._estimates.pop(lease, None) is not None:
            # After a new start, these are batches that were delivered or counted before.
            self._meter.skipped_batches += not self._meter.records
        await self._retry(partial(self._subscription.ack, lease.batch_id, lease.worker))
        self.scheduler.note_acked(lease)

    async def _extend(self, lease: BatchLease) -> None:
        asked_at = self._clock()
        try:
            leased_until_ms = await self._subscription.extend(lease.batch_id, lease.worker)
        except LeaseLost:
            leased_until_ms = None
        self.scheduler.note_extended(lease, leased_until_ms, asked_at)

    async def _lag(self) -> None:
        lag = Lag()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAG_TIMEOUT_S):
                lag = await self._measure_lag(self._subscription.id)
        self.scheduler.sequencer.note_lag(lag)

    async def _oldest(self) -> None:
        self.scheduler.note_oldest(await self._find_oldest() if self._find_oldest else None)
