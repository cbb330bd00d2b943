"""When slots wait: pauses that a stop cuts short, and one poller for a quiet stream."""

import asyncio
from collections import deque

from k2tui.api import Backoff


class Stopped(Exception):
    """A wait ended because the consumer is stopping."""


class Stopping:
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


class IdleGate:
    """Lets one slot poll a quiet stream, and parks the others.

    Only an empty reply leads here, so a parked slot holds no lease: not even one from before a restart.
    """

    def __init__(self, backoff: Backoff, stopping: Stopping) -> None:
        self._backoff = backoff
        self._stopping = stopping
        self._poller: str | None = None
        self._empty_polls = 0
        self._parked: deque[asyncio.Future[None]] = deque()

    async def found_nothing(self, worker_id: str) -> None:
        """Returns when this slot should poll again."""
        if self._poller in (None, worker_id):
            self._poller = worker_id
            self._empty_polls += 1
            await self._stopping.pause(self._backoff.delay(self._empty_polls))
        else:
            self._parked.append(woken := asyncio.get_running_loop().create_future())
            await asyncio.wait([woken, self._stopping.requested], return_when=asyncio.FIRST_COMPLETED)

    def found_records(self) -> None:
        self._poller, self._empty_polls = None, 0
        # Two for each batch: a burst has every slot at work in a few round trips, and a trickle wakes few.
        for _ in range(min(2, len(self._parked))):
            self._parked.popleft().set_result(None)
