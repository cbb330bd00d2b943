"""Keeps a lease alive, and runs the application's code only for as long as it is held."""

import asyncio
import inspect
import itertools
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Self, TypeVar

from k2tui.consumer.crew import Crew
from k2tui.consumer.events import Batch, Problem, log
from k2tui.errors import LeaseLost, ServiceError, UsageError
from k2tui.units import now_ms

T = TypeVar("T")

LEASE_SECONDS = 300.0
GRACE_SECONDS = 5.0  # for cancelled code to clean up, and for the last nack

_SOONEST_EXTEND = 0.1


class CallFailed(Exception):
    """The application's code raised `error`, which may be anything, even a `LeaseLost` of its own."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


async def halt(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels `tasks` and waits for them, but not for ever: code can ignore being cancelled."""
    if running := [task for task in tasks if task.cancel()]:
        for task in running:
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())  # marks it as seen
        _, stubborn = await asyncio.wait(running, timeout=GRACE_SECONDS)
        for task in stubborn:
            log.warning("Left running, %g s after it was cancelled: %r", GRACE_SECONDS, task)


class Lease:
    """Extends one batch's lease inside an `async with` block."""

    def __init__(self, crew: Crew, batch: Batch, until_ms: int | None) -> None:
        self._crew = crew
        # Not the batch itself: the cancelled task's traceback would keep its records until a collection.
        self._batch_id, self._worker_id = batch.id, batch.worker_id
        self._until_ms = until_ms

    async def __aenter__(self) -> Self:
        self._lost = asyncio.create_task(self._keep())
        return self

    async def __aexit__(self, *_: object) -> None:
        await halt([self._lost])

    async def call(
        self, function: Callable[..., Awaitable[T]], *args: object, timeout: float | None = None
    ) -> T:
        """Raises `CallFailed` for the function's own error, and `LeaseLost` whatever the function did.

        It runs in a task of its own, so that it cannot swallow or fake the cancelling of the slot.
        """
        try:
            pending = function(*args)
        except Exception as error:
            raise CallFailed(error) from error
        if not inspect.isawaitable(pending):
            name = getattr(function, "__qualname__", type(function).__name__)
            raise UsageError(
                f"{name} is not an async function.",
                "Define it with `async def`, and give blocking work to `asyncio.to_thread`.",
            )
        task = asyncio.ensure_future(pending)
        either: list[asyncio.Future[Any]] = [task, self._lost]
        try:
            in_time, _ = await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await halt([task])
        if self._lost.done():
            raise self._lost.result()
        if not in_time:
            raise CallFailed(TimeoutError(f"No answer came in {timeout:g} s."))
        try:
            return task.result()
        except (Exception, asyncio.CancelledError) as error:
            raise CallFailed(error) from error

    async def _keep(self) -> LeaseLost:
        """Returns only when the lease is gone."""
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
        # The two clocks may differ, so the lease's stated end can bring an extend forward but ends nothing.
        left = ((self._until_ms or 0) - now_ms()) / 1000
        usual = self._crew.options.extend_every
        return min(usual, max(left / 3, _SOONEST_EXTEND)) if left > 0 else usual

    async def _extend(self) -> None:
        crew, batch_id, worker_id = self._crew, self._batch_id, self._worker_id
        for failures in itertools.count(1):
            try:
                self._until_ms = await crew.client.extend(crew.subscription_id, batch_id, worker_id)
                return
            except LeaseLost:
                raise
            except ServiceError as error:
                crew.reporter.failed(Problem(error, "extend", worker_id, batch_id))
                if not error.retryable:
                    crew.stopping.request(error)  # the handler may still finish, so its lease is still wanted
                await asyncio.sleep(max(error.retry_after or 0, crew.retry.backoff.delay(failures)))
