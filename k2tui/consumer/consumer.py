"""The consumer that an application makes, runs and stops."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from k2tui.api import MAX_BATCH_RECORDS, Backoff, RetryPolicy, StreamClient
from k2tui.api.stream import checked_subscription_name
from k2tui.consumer.checks import check_backoff, check_count, check_function, check_seconds
from k2tui.consumer.context import AttemptCounter, ConsumerContext, IdlePolling, StopRequest, WorkerOptions
from k2tui.consumer.dead_letters import DeadLetter, Letter, StreamSink
from k2tui.consumer.dedupe import DedupeStore
from k2tui.consumer.events import Batch, Handler, Problem, Reporter, Stats
from k2tui.consumer.worker import GRACE_SECONDS, LEASE_SECONDS, Worker, cancel_with_grace
from k2tui.errors import NameTaken, SubscriptionNotFound, UsageError
from k2tui.model import StartAt, is_id

MAX_WORKERS = 128

_LONGEST_PREFIX = 256 - len(f"-{MAX_WORKERS}")
_FEWEST_COUNTED_RECORDS = 100_000
_IDLE_BACKOFF = Backoff(0.25, 10)
_FAILURE_BACKOFF = Backoff(0.5, 30)


class Consumer:
    """Reads one subscription, given by name or id, with `concurrency` workers. It runs once.

    Times are in seconds. A consumer with the same `worker_prefix` as one that died gets its batches
    back at once; two that are alive must never share one.
    """

    def __init__(
        self,
        client: StreamClient,
        subscription: str,
        *,
        start_at: StartAt | None = None,
        concurrency: int = 1,
        max_records: int = 1000,
        worker_prefix: str | None = None,
        dedupe: DedupeStore | None = None,
        dedupe_timeout: float = 5,
        dead_letter: DeadLetter | None = None,
        extend_every: float = 60,
        stop_timeout: float = 30,
        idle_backoff: Backoff = _IDLE_BACKOFF,
        failure_backoff: Backoff = _FAILURE_BACKOFF,
        on_batch: Callable[[Batch], object] | None = None,
        on_ack: Callable[[Batch], object] | None = None,
        on_nack: Callable[[Batch], object] | None = None,
        on_dead_letter: Callable[[list[Letter]], object] | None = None,
        on_error: Callable[[Problem], object] | None = None,
        on_idle: Callable[[str], object] | None = None,
    ) -> None:
        check_count("concurrency", concurrency, MAX_WORKERS)
        check_count("max_records", max_records, MAX_BATCH_RECORDS)
        check_seconds("dedupe_timeout", dedupe_timeout)
        check_seconds("stop_timeout", stop_timeout, may_be_zero=True)
        check_backoff("idle_backoff", idle_backoff)
        check_backoff("failure_backoff", failure_backoff)
        _check_choices(client, start_at, dedupe, dead_letter, extend_every)
        self.worker_ids = _worker_ids(worker_prefix, concurrency)
        self._client = client.with_retry(RetryPolicy(attempts=1))
        self._retry = RetryPolicy(attempts=None, backoff=client.retry.backoff)
        self._subscription = checked_subscription_name(subscription)
        self._start_at = start_at
        self._stop_timeout = stop_timeout
        self._idle_backoff = idle_backoff
        self._options = WorkerOptions(
            max_records, dedupe, dedupe_timeout, dead_letter, extend_every, failure_backoff
        )
        callbacks: dict[str, Callable[[Any], object] | None] = {
            "on_batch": on_batch,
            "on_ack": on_ack,
            "on_nack": on_nack,
            "on_idle": on_idle,
            "on_dead_letter": on_dead_letter,
            "on_error": on_error,
        }
        self._reporter = Reporter(self._subscription, callbacks)
        self._is_stop_asked = False
        self._stopping: StopRequest | None = None

    def stats(self) -> Stats:
        return self._reporter.stats

    def stop(self) -> None:
        """Asks `run` to finish and return. It does not wait, so a handler, signal or thread may call it."""
        self._is_stop_asked = True
        if stopping := self._stopping:
            with suppress(RuntimeError):  # the loop is closed, so the run is over
                stopping.requested.get_loop().call_soon_threadsafe(stopping.request)

    async def run(self, handler: Handler) -> None:
        """Calls `handler` for each batch until stopped. It returns to ack, and raises to nack.

        Cancelling this stops the consumer as `stop` does. Cancelling it again ends the wait for handlers.
        """
        check_function("handler", handler, "batch")
        if self._stopping:
            raise UsageError("This consumer has already been run.", "Make a new one.")
        stopping = StopRequest()
        self._stopping = stopping
        workers: list[asyncio.Task[None]] = []
        self._reporter.entered("running")
        try:
            subscription_id = None if self._is_stop_asked else await self._subscribe(stopping)
            if subscription_id:
                context = self._context(subscription_id, handler, stopping)
                for worker_id in self.worker_ids:
                    worker = asyncio.create_task(Worker(context, worker_id).run(), name=worker_id)
                    worker.add_done_callback(partial(_stop_the_rest, stopping))
                    workers.append(worker)
                await asyncio.wait([stopping.requested])
        finally:
            stopping.request()
            self._reporter.entered("stopping")
            try:
                await self._wind_down(workers)
            finally:
                self._reporter.entered("stopped")
        if stopping.error:
            raise stopping.error

    async def _subscribe(self, stopping: StopRequest) -> str | None:
        """Returns the subscription's id, or None if a stop comes first."""
        attempt = partial(_find_or_create, self._client, self._subscription, self._start_at)
        task = asyncio.create_task(self._retry.run(lambda: self._reporter.watch(attempt(), "subscribe")))
        either: list[asyncio.Future[Any]] = [task, stopping.requested]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return task.result() if task.done() else None
        finally:
            await cancel_with_grace([task])

    def _context(self, subscription_id: str, handler: Handler, stopping: StopRequest) -> ConsumerContext:
        # The counter must hold every worker's batch, or a record's failures would be forgotten too soon.
        most_leased = len(self.worker_ids) * self._options.max_records
        attempts = AttemptCounter(max(_FEWEST_COUNTED_RECORDS, 2 * most_leased))
        idle = IdlePolling(self._idle_backoff, stopping)
        return ConsumerContext(
            self._client,
            self._retry,
            subscription_id,
            handler,
            self._options,
            self._reporter,
            attempts,
            stopping,
            idle,
        )

    async def _wind_down(self, workers: list[asyncio.Task[None]]) -> None:
        if workers:
            try:
                await asyncio.wait(workers, timeout=self._stop_timeout)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)  # no timeout is needed, as each limits its own clean-up
        if callbacks := self._reporter.running_callbacks:
            await asyncio.wait(callbacks, timeout=GRACE_SECONDS)
            await cancel_with_grace(callbacks)


def _stop_the_rest(stopping: StopRequest, worker: asyncio.Task[None]) -> None:
    stopping.request(None if worker.cancelled() else worker.exception())


def _worker_ids(prefix: str | None, count: int) -> tuple[str, ...]:
    if prefix is None:
        # Containers can share a host name and a process id, and a process can hold several consumers.
        prefix = f"{socket.gethostname()[:64]}-{os.getpid()}-{os.urandom(4).hex()}"
    if not prefix.strip() or len(prefix) > _LONGEST_PREFIX or not prefix.isprintable():
        raise UsageError(
            f"worker_prefix cannot be {prefix!r}.",
            f"Give 1 to {_LONGEST_PREFIX} printable characters that no other live consumer uses.",
        )
    return tuple(f"{prefix}-{worker}" for worker in range(count))


def _check_choices(
    client: StreamClient,
    start_at: object,
    dedupe: object,
    dead_letter: DeadLetter | None,
    extend_every: float,
) -> None:
    if start_at not in (None, "earliest", "latest"):
        raise UsageError(f"start_at cannot be {start_at!r}.", 'Give "earliest" or "latest".')
    check_seconds("extend_every", extend_every)
    if extend_every >= LEASE_SECONDS:
        raise UsageError(f"extend_every must be less than a lease, which is {LEASE_SECONDS:g} seconds.")
    if dedupe is not None and (isinstance(dedupe, type) or not isinstance(dedupe, DedupeStore)):
        raise UsageError("dedupe is not a store.", "Pass MemoryDedupe(), RedisDedupe(redis) or your own.")
    if dead_letter is not None and not isinstance(dead_letter, DeadLetter):
        raise UsageError("dead_letter is not a DeadLetter.", "Pass DeadLetter(sink).")
    sink = dead_letter.sink if dead_letter else None
    if isinstance(sink, StreamSink) and sink.client.stream_id == client.stream_id:
        raise UsageError(
            "The dead letters would go to the stream that they came from, and fail there for ever.",
            "Give to_stream a client for another stream.",
        )


async def _find_or_create(client: StreamClient, subscription: str, start_at: StartAt | None) -> str:
    """Returns the subscription's id. With no `start_at`, one that exists is taken as it is."""
    if start_at is None and (found := await client.subscriptions(subscription)):
        return found[0].id
    if is_id(subscription):
        try:
            return (await client.subscription(subscription)).id
        except SubscriptionNotFound:
            if start_at is None:  # with `start_at`, it is created under that name
                raise
    try:
        return await client.create_subscription(subscription, start_at or "earliest")
    except NameTaken as error:
        error.advice = f"Leave out start_at to go on from where {subscription} is, or choose another name."
        raise
