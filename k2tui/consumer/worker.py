"""One worker's loop: it leases a batch, keeps the lease while the handler runs, and acks or nacks."""

import asyncio
import inspect
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Generator
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from msgspec import structs

from k2tui import api
from k2tui.consumer.context import ConsumerContext, Stopped
from k2tui.consumer.dead_letters import DeadLetter, Letter
from k2tui.consumer.dedupe import DedupeStore
from k2tui.consumer.events import Batch, ConsumerStep, Problem, Settlement, log
from k2tui.errors import LeaseLost, ServiceError, UsageError
from k2tui.model import Record
from k2tui.units import now_ms

T = TypeVar("T")

LEASE_SECONDS = 300.0
GRACE_SECONDS = 5.0  # for cancelled code to clean up, and for the last nack

_SOONEST_EXTEND = 0.1
_STUCK_AFTER_ATTEMPTS = 5


class CallFailed(Exception):
    """The application's code raised `error`, which may be anything, even a `LeaseLost` of its own."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


async def cancel_with_grace(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels `tasks` and waits for them, but not for ever: code can ignore being cancelled."""
    running = [task for task in tasks if not task.done()]
    if not running:
        return
    for task in running:
        task.cancel()
        task.add_done_callback(_discard_exception)
    _, still_running = await asyncio.wait(running, timeout=GRACE_SECONDS)
    for task in still_running:
        log.warning("Left running, %g s after it was cancelled: %r", GRACE_SECONDS, task)


def _discard_exception(task: asyncio.Future[Any]) -> None:
    """Retrieves the task's exception, so that asyncio does not log it as never retrieved."""
    if not task.cancelled():
        task.exception()


def _refuse_unfinished(result: object, name: str) -> None:
    """Raises if a function returned its work instead of doing it: an ack would then lose the records."""
    parts = result if isinstance(result, list | tuple) else [result]
    if unfinished := [part for part in parts if _is_unfinished(part)]:
        for coroutine in filter(inspect.iscoroutine, unfinished):
            coroutine.close()  # otherwise Python warns that it was never awaited
        raise UsageError(
            f"{name} returned work that it had not awaited, so its batch was not acked.",
            "Add the missing `await`. For several calls, use `await asyncio.gather(...)`.",
        )


def _is_unfinished(value: object) -> bool:
    if asyncio.isfuture(value):
        return not value.done()
    return isinstance(value, Awaitable | Generator | AsyncGenerator)


class LeaseKeeper:
    """Extends one batch's lease inside an `async with` block."""

    def __init__(self, context: ConsumerContext, batch: Batch, until_ms: int | None) -> None:
        self._context = context
        # Only the ids are kept. Otherwise the cancelled task's traceback would keep the records in memory.
        self._batch_id = batch.id
        self._worker_id = batch.worker_id
        self._until_ms = until_ms

    async def __aenter__(self) -> Self:
        self._lost = asyncio.create_task(self._keep())
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_with_grace([self._lost])

    async def call(
        self, function: Callable[..., Awaitable[T]], *args: object, timeout: float | None = None
    ) -> T:
        """Runs the application's `function` for as long as the lease is held, and returns its result.

        Raises `LeaseLost` if the lease is lost meanwhile, and otherwise `CallFailed` if the function fails.
        It runs in its own task, so that catching or raising CancelledError does not affect the worker.
        """
        try:
            pending = function(*args)
        except Exception as error:
            raise CallFailed(error) from error
        name = getattr(function, "__qualname__", type(function).__name__)
        if not inspect.isawaitable(pending):
            raise UsageError(
                f"{name} is not an async function.",
                "Define it with `async def`, and give blocking work to `asyncio.to_thread`.",
            )
        task = asyncio.ensure_future(pending)
        either: list[asyncio.Future[Any]] = [task, self._lost]
        try:
            finished, _ = await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_with_grace([task])
        if self._lost.done():
            raise self._lost.result()
        if not finished:
            raise CallFailed(TimeoutError(f"No answer came in {timeout:g} s."))
        try:
            result = task.result()
        except (Exception, asyncio.CancelledError) as error:
            raise CallFailed(error) from error
        _refuse_unfinished(result, name)
        return result

    async def _keep(self) -> LeaseLost:
        """Extends the lease again and again. Returns the error once the lease is lost."""
        try:
            async with asyncio.timeout(LEASE_SECONDS) as expiry:
                while True:
                    await asyncio.sleep(self._until_next_extend())
                    await self._extend()
                    expiry.reschedule(asyncio.get_running_loop().time() + LEASE_SECONDS)
        except LeaseLost as lost:
            return lost
        except TimeoutError:
            return LeaseLost("The lease ran out before K2 could extend it.", "The batch will come again.")

    def _until_next_extend(self) -> float:
        interval = self._context.options.extend_every
        seconds_left = ((self._until_ms or 0) - now_ms()) / 1000
        if seconds_left <= 0:  # K2's clock may differ from ours, so this does not show that the lease is over
            return interval
        return min(interval, max(seconds_left / 3, _SOONEST_EXTEND))

    async def _extend(self) -> None:
        context = self._context
        batch_id, worker_id = self._batch_id, self._worker_id
        for failures in itertools.count(1):
            try:
                self._until_ms = await context.client.extend(context.subscription_id, batch_id, worker_id)
                return
            except LeaseLost:
                raise
            except ServiceError as error:
                context.reporter.failed(Problem(error, "extend", worker_id, batch_id))
                if not error.retryable:
                    # The consumer stops, but this keeps trying, since the handler may still finish.
                    context.stopping.request(error)
                await asyncio.sleep(max(error.retry_after or 0, context.retry.backoff.delay(failures)))


class Worker:
    def __init__(self, context: ConsumerContext, worker_id: str) -> None:
        self._context = context
        self._worker_id = worker_id

    async def run(self) -> None:
        """Ends when asked to stop, once its batch is settled. Cancelling it gives the batch back."""
        context = self._context
        with suppress(Stopped):
            while not context.stopping.requested.done():
                await self._consume_once()

    async def _consume_once(self) -> None:
        context, worker_id = self._context, self._worker_id
        consume = partial(
            context.client.consume, context.subscription_id, worker_id, context.options.max_records
        )
        # A stop does not cancel the request, which could leave a batch leased with no id to nack it by.
        leased = await context.retry.run(
            lambda: context.reporter.watch(consume(), "consume", worker_id),
            sleep=context.stopping.pause_or_raise,
        )
        if leased is None:
            context.reporter.idle(worker_id)
            await context.idle.found_nothing(worker_id)
            return
        context.idle.found_records()
        context.reporter.count(in_flight=1)
        try:
            await self._work_on(leased)
        finally:
            context.reporter.count(in_flight=-1)

    async def _work_on(self, leased: api.LeasedBatch) -> None:
        context, records = self._context, leased.records
        assert leased.id is not None
        batch = Batch(leased.id, records, self._worker_id, context.attempts.number(records))
        reported = Batch(batch.id, list(records), batch.worker_id, batch.attempt)  # callbacks may change it
        context.reporter.received(reported)
        settlement: Settlement = "nack"
        try:
            if not context.stopping.requested.done():
                async with LeaseKeeper(context, batch, leased.leased_until_ms) as lease:
                    settlement = await BatchDelivery(context, batch, lease).decide()
            if settlement == "ack":
                context.attempts.forget(records)
            else:
                # Count it now: another worker may receive the batch before the nack's reply arrives.
                context.attempts.failed(records)
            await self._settle(settlement, reported)
        except LeaseLost as lost:
            context.attempts.failed(records)
            context.reporter.count(lost_leases=1)
            context.reporter.failed(Problem(lost, "extend", batch.worker_id, batch.id))
        except ServiceError:
            raise  # K2 refused the ack or nack with an error that a second try would also meet
        except BaseException:
            with suppress(ServiceError, TimeoutError):  # if this fails, the lease expires by itself
                async with asyncio.timeout(GRACE_SECONDS):
                    await self._settle(settlement, reported)
            raise

    async def _settle(self, settlement: Settlement, batch: Batch) -> None:
        context = self._context
        route = context.client.ack if settlement == "ack" else context.client.nack
        send = partial(route, context.subscription_id, batch.id, batch.worker_id)
        await context.retry.run(lambda: context.reporter.watch(send(), settlement, batch.worker_id, batch.id))
        context.reporter.settled(settlement, batch)


async def _seen(store: DedupeStore, subscription_id: str, ids: list[str]) -> set[str]:
    """Returns the ids that the store knows. If its answer is not iterable, that counts as its failure."""
    return set(await store.seen(subscription_id, ids))


class BatchDelivery:
    """Takes one batch through dedupe, the handler and the dead letters, and decides on ack or nack."""

    def __init__(self, context: ConsumerContext, batch: Batch, lease: LeaseKeeper) -> None:
        self._context = context
        self._options = context.options
        self._batch = batch
        self._lease = lease

    async def decide(self) -> Settlement:
        records, ids = await self._unseen(self._batch.records)
        if not records:
            return "ack"
        error = await self._handle(records)
        if error is None:
            await self._remember(ids)
            return "ack"
        self._report(error, "handler")
        attempt = self._batch.attempt
        dead_letter = self._options.dead_letter
        if dead_letter is None:
            if attempt >= _STUCK_AFTER_ATTEMPTS:
                self._context.reporter.stuck(self._batch)
        elif attempt >= dead_letter.after_attempts and await self._isolate_failures(records, dead_letter):
            return "ack"
        # Back off before the nack, or other workers would retry at once and use up the attempts.
        await self._lease.call(self._context.stopping.pause, self._options.failure_backoff.delay(attempt))
        return "nack"

    async def _handle(self, records: list[Record]) -> BaseException | None:
        try:
            # The handler gets a copy of the list, which it may sort or empty.
            await self._lease.call(self._context.handler, structs.replace(self._batch, records=list(records)))
        except CallFailed as failure:
            return failure.error
        return None

    async def _isolate_failures(self, records: list[Record], dead_letter: DeadLetter) -> bool:
        """Tries each record alone. Returns whether every one is now handled or in the sink."""
        handled, letters = [], []
        for record in records:
            error = await self._handle([record])
            if error is None:
                handled.append(record)
            else:
                letters.append(Letter(record, error, self._batch.attempt))
        # A dead letter's id is not stored, or it would be skipped when it is sent back.
        await self._remember([record.id for record in handled if record.id])
        if letters:
            try:
                await self._lease.call(dead_letter.sink, list(letters))
            except CallFailed as failure:
                self._report(failure.error, "sink")
                return False
            self._context.reporter.dead_lettered(letters)
        return True

    async def _unseen(self, records: list[Record]) -> tuple[list[Record], list[str]]:
        """Returns the records to handle, and the ids to store once they have been."""
        store = self._options.dedupe
        if store is None:
            return records, []
        ids = [record.id for record in records]
        distinct = list(dict.fromkeys(filter(None, ids)))
        seen = await self._ask_store(partial(_seen, store), distinct) or set()
        if not seen and len(distinct) == len(records):
            return records, distinct
        unseen, new_ids = [], []
        for record, record_id in zip(records, ids, strict=True):
            if record_id is None:
                unseen.append(record)
            elif record_id not in seen:
                unseen.append(record)
                new_ids.append(record_id)
                seen.add(record_id)
        self._context.reporter.count(duplicates=len(records) - len(unseen))
        return unseen, new_ids

    async def _remember(self, ids: list[str]) -> None:
        if (store := self._options.dedupe) is not None:
            await self._ask_store(store.add, ids)

    async def _ask_store(self, method: Callable[[str, list[str]], Awaitable[T]], ids: list[str]) -> T | None:
        """Returns the store's answer, or None if it fails, which can only cause a repeat."""
        if not ids:
            return None
        timeout = self._options.dedupe_timeout
        try:
            return await self._lease.call(method, self._context.subscription_id, list(ids), timeout=timeout)
        except CallFailed as failure:
            self._report(failure.error, "dedupe")
            return None

    def _report(self, error: BaseException, step: ConsumerStep) -> None:
        self._context.reporter.failed(Problem(error, step, self._batch.worker_id, self._batch.id))
