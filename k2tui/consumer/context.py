"""What the workers of one running consumer share: options, the stop request, polling and failure counts."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Sequence

from msgspec import Struct

from k2tui.api import Backoff, RetryPolicy, StreamClient
from k2tui.consumer.dead_letters import DeadLetter
from k2tui.consumer.dedupe import DedupeStore
from k2tui.consumer.events import Handler, Reporter
from k2tui.model import Record


class Stopped(Exception):
    """A wait ended because the consumer is stopping."""


class StopRequest:
    """The request to stop, and the error behind it if there is one."""

    def __init__(self) -> None:
        self.requested: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.error: BaseException | None = None

    def request(self, error: BaseException | None = None) -> None:
        self.error = self.error or error
        if not self.requested.done():
            self.requested.set_result(None)

    async def pause(self, seconds: float) -> None:
        await asyncio.wait([self.requested], timeout=seconds)

    async def pause_or_raise(self, seconds: float) -> None:
        await self.pause(seconds)
        if self.requested.done():
            raise Stopped


class IdlePolling:
    """Lets one worker poll a quiet stream, and parks the others.

    A worker is parked only after an empty reply, so it holds no lease, not even one from before a restart.
    """

    def __init__(self, backoff: Backoff, stopping: StopRequest) -> None:
        self._backoff = backoff
        self._stopping = stopping
        self._poller: str | None = None
        self._empty_polls = 0
        self._parked: deque[asyncio.Future[None]] = deque()

    async def found_nothing(self, worker_id: str) -> None:
        """Returns when this worker should poll again."""
        if self._poller in (None, worker_id):
            self._poller = worker_id
            self._empty_polls += 1
            await self._stopping.pause(self._backoff.delay(self._empty_polls))
        else:
            woken = asyncio.get_running_loop().create_future()
            self._parked.append(woken)
            await asyncio.wait([woken, self._stopping.requested], return_when=asyncio.FIRST_COMPLETED)

    def found_records(self) -> None:
        self._poller = None
        self._empty_polls = 0
        # Each batch wakes two workers. Heavy traffic soon wakes them all, and light traffic wakes few.
        for _ in range(min(2, len(self._parked))):
            self._parked.popleft().set_result(None)


class AttemptCounter:
    """Counts the failures of each record, for the `size` records that failed most recently."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._failures: OrderedDict[int, int] = OrderedDict()

    def number(self, records: Sequence[Record]) -> int:
        """Returns this attempt's number: one more than the most failures of any of `records`."""
        if not self._failures:  # the usual case, which needs no hashing
            return 1
        failures = [self._failures.get(fingerprint, 0) for fingerprint in _fingerprints(records)]
        return 1 + max(failures, default=0)

    def failed(self, records: Sequence[Record]) -> None:
        for fingerprint in _fingerprints(records):
            self._failures[fingerprint] = self._failures.pop(fingerprint, 0) + 1
        for _ in range(len(self._failures) - self._size):
            self._failures.popitem(last=False)

    def forget(self, records: Sequence[Record]) -> None:
        if self._failures:
            for fingerprint in _fingerprints(records):
                self._failures.pop(fingerprint, None)


def _fingerprints(records: Sequence[Record]) -> set[int]:
    # Identical records share a fingerprint. That can make a count wrong, but never skips a record.
    return {hash((record.timestamp_ms, record.content, record.id)) for record in records}


class WorkerOptions(Struct, frozen=True):
    max_records: int
    dedupe: DedupeStore | None
    dedupe_timeout: float
    dead_letter: DeadLetter | None
    extend_every: float
    failure_backoff: Backoff


class ConsumerContext(Struct, frozen=True):
    client: StreamClient  # it does not retry, so that `retry` can report each failure and heed a stop
    retry: RetryPolicy
    subscription_id: str
    handler: Handler
    options: WorkerOptions
    reporter: Reporter
    attempts: AttemptCounter
    stopping: StopRequest
    idle: IdlePolling
