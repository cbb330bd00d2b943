"""Runs a scheduler on one subscription: makes its requests, and reports the results to it."""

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
from k2tui.reading.actions import Ack, Consume, Extend, FindOldest, MeasureLag, ReadOutput
from k2tui.reading.batch import DecodedBatch
from k2tui.reading.meter import Meter
from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import Tuning
from k2tui.reading.progress import Phase
from k2tui.reading.scheduler import Scheduler
from k2tui.temporary import TemporarySubscription

T = TypeVar("T")

_LAG_TIMEOUT_S = 3
# Replies that are read and decoded at once. More would share the link, all end late, and take memory.
_DOWNLOADS = 4


class Retrier:
    """Retries a request for up to `patience_s`. The meter shows the error while any request is failing."""

    def __init__(self, meter: Meter, tuning: Tuning, patience_s: float) -> None:
        self._meter = meter
        self._policy = RetryPolicy(attempts=None, backoff=tuning.backoff)
        self._patience_s = patience_s
        self._failing: set[object] = set()

    async def __call__(self, attempt: Callable[[], Awaitable[T]]) -> T:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._patience_s
        request = object()  # stands for this call in `_failing`

        def note_failure(error: ServiceError) -> None:
            if clock() > deadline:
                raise error
            self._meter.trouble = error
            self._failing.add(request)

        try:
            return await self._policy.run(attempt, note_failure)
        finally:
            self._failing.discard(request)
            if not self._failing:
                self._meter.trouble = None


class ReadSession:
    """Owns every task of a subscription. Leaving its `async with` block cancels those in flight.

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
        self._decode = decode
        self._measure_lag = measure_lag
        self._find_oldest = find_oldest
        self._clock = scheduler.clock

        self._download_slots = asyncio.Semaphore(_DOWNLOADS)
        self._spare_buffers = deque[bytearray](maxlen=1)  # a decoded reply's buffer, for the next reply
        self._tasks: set[asyncio.Task[None]] = set()
        self._outputs: asyncio.Queue[ReadOutput | BaseException] = asyncio.Queue()
        self._next_step: asyncio.Handle | None = None
        self._is_step_due = False
        self._is_closed = False

        self._estimated_bytes: dict[BatchLease, int] = {}  # what was added to the bill for each peek
        self._billed_share = 0.75  # of a reply's bytes; the rest is base64 and JSON

    async def __aenter__(self) -> Self:
        self._step()
        self._start(self._fetch_creation_time())  # second, so that the first batch gets the open connection
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        if self._next_step:
            self._next_step.cancel()
        await cancel_and_wait(*self._tasks)

    @property
    def is_at_rest(self) -> bool:
        return self.scheduler.is_at_rest and self._outputs.empty()

    async def output(self) -> ReadOutput:
        """Returns the next output. An error that cannot be retried is raised after the outputs before it."""
        output = await self._outputs.get()
        if isinstance(output, BaseException):
            raise output
        return output

    def wake(self) -> None:
        """Schedules a step for the next turn of the event loop, so that it sees all events of this turn."""
        if self._is_step_due or self._is_closed:
            return
        self._is_step_due = True
        if self._next_step:
            self._next_step.cancel()
        self._next_step = asyncio.get_running_loop().call_soon(self._step)

    def _step(self) -> None:
        """Starts the requests that the scheduler wants, queues its outputs, and sets the timer."""
        self._is_step_due = False
        if self._is_closed:
            return
        try:
            actions = self.scheduler.actions()
        except Exception as error:  # noqa: BLE001 - a bug, which the event loop would only log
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
                    self._start(self._fetch_lag())
                case FindOldest():
                    self._start(self._fetch_oldest())
                case _:
                    self._outputs.put_nowait(action)
        self._update_meter()
        delay_s = self.scheduler.wake_at - self._clock()
        self._next_step = asyncio.get_running_loop().call_later(delay_s, self._step)

    def _update_meter(self) -> None:
        scheduler, meter = self.scheduler, self._meter
        evidence = scheduler.sequencer.end_evidence
        meter.behind = scheduler.is_behind
        meter.unread = evidence.unread if evidence else 0
        if evidence and meter.phase is not Phase.LIVE and scheduler.sequencer.created_ms is not None:
            meter.expected_records = evidence.first_lag
            meter.enter(Phase.SKIPPING if scheduler.is_seeking else Phase.REPLAYING)

    def _start(self, request: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(request)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
        self.wake()

    def _fail(self, error: BaseException) -> None:
        self._is_closed = True
        self._outputs.put_nowait(error)

    # Requests

    async def _fetch_creation_time(self) -> None:
        subscription = await self._retry(self._subscription.describe)
        self._meter.note_created(subscription.created_ms)
        self.scheduler.sequencer.note_created(subscription.created_ms)

    async def _consume(self, lease: BatchLease) -> None:
        """Makes one try at a consume. It raises an error only if the scheduler wants another try."""
        asked_at = self._clock()
        try:
            # The download slot is taken once the reply is wanted, and kept until it is decoded.
            async with AsyncExitStack() as slot:
                async with self._subscription.open_batch(lease.worker, lease.count) as reply:
                    try:
                        if not await self._wants_body(lease, reply, asked_at):
                            return  # leaving the block hangs up
                        await slot.enter_async_context(self._download_slots)
                        buffer = self._spare_buffers.pop() if self._spare_buffers else bytearray()
                        body = await reply.read_into(buffer)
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
            self._keep_buffer(body)
        self._meter.billed_bytes += batch.billed_bytes - self._estimated_bytes.pop(lease, 0)
        if batch.count:
            self._billed_share = batch.billed_bytes / batch.size
        self.scheduler.note_batch(lease, batch, asked_at)

    def _keep_buffer(self, body: bytearray) -> None:
        """Keeps a buffer for the next reply, unless a payload still has a view of it."""
        with suppress(BufferError):
            body.pop()  # a buffer with a view cannot be resized, so this raises
            self._spare_buffers.append(body)

    async def _wants_body(self, lease: BatchLease, reply: Reply, asked_at: float) -> bool:
        """Reads the head of a reply, and asks the scheduler whether to read the rest."""
        head = read_head(reply.body)
        if not head or head.first_ms is None:
            head = read_head(await reply.read(HEAD_BYTES))
        if not head:
            return True  # it is empty, or its keys are in another order
        is_whole = reply.complete or (reply.length is not None and reply.length <= len(reply.body))
        is_wanted = self.scheduler.note_head(lease, head, asked_at, is_whole=is_whole)
        self.wake()
        if not is_wanted:
            self._estimated_bytes[lease] = self._estimate_billed_bytes(lease, reply)
            self._meter.billed_bytes += self._estimated_bytes[lease]
        return is_wanted

    def _estimate_billed_bytes(self, lease: BatchLease, reply: Reply) -> int:
        """Estimates the record data in a batch that is not read, going by those that were."""
        pace = self.scheduler.pace
        count = min(lease.count, pace.server_cap or lease.count)
        reply_bytes = reply.length or pace.size_of(count)
        return round(self._billed_share * reply_bytes)

    async def _ack(self, lease: BatchLease) -> None:
        was_skipped = self._estimated_bytes.pop(lease, None) is not None
        # Batches that are skipped after a restart were delivered or counted before.
        if was_skipped and not self._meter.records:
            self._meter.skipped_batches += 1
        await self._retry(partial(self._subscription.ack, lease.batch_id, lease.worker))
        self.scheduler.note_acked(lease)

    async def _extend(self, lease: BatchLease) -> None:
        asked_at = self._clock()
        try:
            leased_until_ms = await self._subscription.extend(lease.batch_id, lease.worker)
        except LeaseLost:
            leased_until_ms = None
        self.scheduler.note_extended(lease, leased_until_ms, asked_at)

    async def _fetch_lag(self) -> None:
        lag = Lag()  # unknown
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAG_TIMEOUT_S):
                lag = await self._measure_lag(self._subscription.id)
        self.scheduler.sequencer.note_lag(lag)

    async def _fetch_oldest(self) -> None:
        oldest_ms = None
        if self._find_oldest:
            oldest_ms = await self._find_oldest()
        self.scheduler.note_oldest(oldest_ms)
