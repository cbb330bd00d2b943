"""What a consumer tells its application: batches, problems, counts, callbacks and the log."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeVar

from msgspec import Struct, structs

from k2tui.consumer.checks import check_function
from k2tui.consumer.dead_letters import Letter
from k2tui.errors import K2Error, ServiceError
from k2tui.model import Record
from k2tui.printable import printable
from k2tui.units import now_ms, plural

T = TypeVar("T")

log = logging.getLogger("k2tui.consumer")

ConsumerState = Literal["new", "running", "stopping", "stopped"]
ConsumerStep = Literal["subscribe", "consume", "dedupe", "handler", "extend", "sink", "ack", "nack"]
Settlement = Literal["ack", "nack"]

_ALL_LEASES_TAKEN = 10216


class Batch(Struct, frozen=True):
    """Records leased to one worker. `attempt` counts their deliveries to this consumer, from 1."""

    id: str
    records: list[Record]
    worker_id: str
    attempt: int = 1


Handler = Callable[[Batch], Awaitable[object]]


class Problem(Struct, frozen=True):
    """An error that the consumer met, and where."""

    error: BaseException
    step: ConsumerStep
    worker_id: str | None = None
    batch_id: str | None = None


class Stats(Struct, frozen=True):
    state: ConsumerState = "new"
    in_flight: int = 0
    batches: int = 0
    records: int = 0
    duplicates: int = 0
    acks: int = 0
    nacks: int = 0
    dead_letters: int = 0
    lost_leases: int = 0
    errors: int = 0
    idle_polls: int = 0
    lease_limit_hits: int = 0
    last_batch_ms: int | None = None
    last_ack_ms: int | None = None
    last_error_ms: int | None = None


class Reporter:
    """Counts each event, logs it and calls its callback. No callback can fail or hold up a batch."""

    def __init__(self, subscription: str, callbacks: Mapping[str, Callable[[Any], object] | None]) -> None:
        for name, callback in callbacks.items():
            if callback is not None:
                check_function(f"{name} callback", callback, "event")
        self.stats = Stats()
        self.running_callbacks: set[asyncio.Future[object]] = set()
        self._subscription = subscription
        self._callbacks = callbacks

    def count(self, **increases: int) -> None:
        self._set(**{name: getattr(self.stats, name) + more for name, more in increases.items()})

    def entered(self, state: ConsumerState) -> None:
        self._set(state=state)
        log.info("%s: %s", self._subscription, state)

    def received(self, batch: Batch) -> None:
        self.count(batches=1, records=len(batch.records))
        self._set(last_batch_ms=now_ms())
        self._call("on_batch", batch)

    def settled(self, settlement: Settlement, batch: Batch) -> None:
        self.count(**{f"{settlement}s": 1})
        if settlement == "ack":
            self._set(last_ack_ms=now_ms())
        log.debug(
            "%s: %s of %d records by %s", self._subscription, settlement, len(batch.records), batch.worker_id
        )
        self._call(f"on_{settlement}", batch)

    def dead_lettered(self, letters: list[Letter]) -> None:
        self.count(dead_letters=len(letters))
        log.warning("%s: %s went to the dead letters", self._subscription, plural(len(letters), "record"))
        self._call("on_dead_letter", letters)

    def stuck(self, batch: Batch) -> None:
        log.warning(
            "%s: a batch has failed %d times. Without dead_letter, it will come back until it expires.",
            self._subscription,
            batch.attempt,
        )

    def idle(self, worker_id: str) -> None:
        self.count(idle_polls=1)
        self._call("on_idle", worker_id)

    def failed(self, problem: Problem) -> None:
        error = problem.error
        self.count(errors=1, lease_limit_hits=isinstance(error, K2Error) and error.code == _ALL_LEASES_TAKEN)
        self._set(last_error_ms=now_ms())
        if isinstance(error, ServiceError):
            cause = printable(f"{error.message} {error.advice}".strip())
            log.warning("%s: %s failed: %s", self._subscription, problem.step, cause)
        else:
            log.warning("%s: %s failed", self._subscription, problem.step, exc_info=error)
        self._call("on_error", problem)

    async def watch(
        self,
        request: Awaitable[T],
        step: ConsumerStep,
        worker_id: str | None = None,
        batch_id: str | None = None,
    ) -> T:
        """Awaits the request. If it fails, reports the error and raises it again."""
        try:
            return await request
        except ServiceError as error:
            self.failed(Problem(error, step, worker_id, batch_id))
            raise

    def _set(self, **values: object) -> None:
        self.stats = structs.replace(self.stats, **values)

    def _call(self, name: str, argument: object) -> None:
        if (callback := self._callbacks[name]) is None:
            return
        try:
            result = callback(argument)
        except Exception:
            log.exception("%s: %s failed", self._subscription, name)
            return
        if inspect.isawaitable(result):
            task = asyncio.ensure_future(result)
            self.running_callbacks.add(task)
            task.add_done_callback(lambda _: self._callback_ended(name, task))

    def _callback_ended(self, name: str, task: asyncio.Future[object]) -> None:
        self.running_callbacks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("%s: %s failed", self._subscription, name, exc_info=task.exception())
