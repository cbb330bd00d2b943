"""One temporary subscription as its leases share it: retries, worker ids, K2's clock and the lag."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar

from k2tui.api import RetryPolicy
from k2tui.errors import ServiceError
from k2tui.model import Lag, Subscription
from k2tui.reading.plan import Source, Tuning
from k2tui.reading.progress import Meter
from k2tui.temporary import TemporarySubscription

T = TypeVar("T")

_DOCUMENTED_LEASE_S = 300
_LAG_TIMEOUT_S = 3


class Persistence:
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


class Link:
    """Leaving the block cancels whatever it has in flight."""

    def __init__(
        self, subscription: TemporarySubscription, source: Source, tuning: Tuning, persist: Persistence
    ) -> None:
        self.subscription = subscription
        self.tuning = tuning
        self.persist = persist
        self.round_trip = math.inf  # the quickest seen
        self.idle_workers: list[str] = []
        self._source = source
        self._serials = itertools.count(1)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._created_at = tuning.clock()
        self._first_lease_end: float | None = None  # by K2's clock, had it been granted at creation
        self._description = self.start(self._describe())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def worker_id(self) -> str:
        return self.idle_workers.pop() if self.idle_workers else f"k2tui-{next(self._serials)}"

    async def created_ms(self) -> int:
        return (await asyncio.shield(self._description)).created_ms

    async def now_ms(self) -> int:
        """By K2's clock, since this machine's may be wrong."""
        return await self.created_ms() + round(1000 * (self.tuning.clock() - self._created_at))

    def note_reply(self, asked_at: float) -> None:
        self.round_trip = min(self.round_trip, self.tuning.clock() - asked_at)

    def note_lease(self, asked_at: float, leased_until_ms: int | None) -> None:
        if leased_until_ms and self._first_lease_end is None:
            self._first_lease_end = leased_until_ms / 1000 - (asked_at - self._created_at)

    async def safe_hold(self) -> float:
        """The seconds for which a lease surely lasts."""
        length: float = _DOCUMENTED_LEASE_S
        if self._first_lease_end is not None:
            measured = self._first_lease_end - await self.created_ms() / 1000
            length = min(measured, length) if measured > 0 else length
        return length - min(10, length / 4)

    async def lag(self) -> Lag:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAG_TIMEOUT_S):
                return await self._source.lag(self.subscription.id)
        return Lag()

    async def _describe(self) -> Subscription:
        await asyncio.sleep(0)  # the first batch gets the connection that is already open
        asked_at = self.tuning.clock()
        description = await self.persist(self.subscription.describe)
        self.note_reply(asked_at)  # unlike a batch, it takes the server no time to make
        return description

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # it is raised where it is awaited, if the read gets that far
