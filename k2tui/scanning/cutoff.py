"""Stops a scan's reads when its time is up, or when it has asked K2 for as much as it may."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

from k2tui.background import cancel_and_wait
from k2tui.reading import Progress
from k2tui.units import format_price, format_size

DEFAULT_MAX_READ = 25_000_000_000  # USD 1 at K2's listed price

_CHECK_SECONDS = 0.01


class Cutoff:
    """Watches the bill for as long as it is entered. Each read runs inside `guard`."""

    def __init__(
        self, timeout_ms: int | None, max_read: int | None, progress: Callable[[], Progress]
    ) -> None:
        self.deadline: float | None = None
        if timeout_ms is not None:
            self.deadline = asyncio.get_running_loop().time() + timeout_ms / 1000
        self.advice = ""  # names the limit that stopped a read, once one has
        self._max_read = max_read
        self._progress = progress
        self._reason = "--timeout ended it. Give it longer."
        self._timeouts: set[asyncio.Timeout] = set()
        self._watcher: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._max_read is not None:
            self._watcher = asyncio.create_task(self._watch_bill(self._max_read))
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._watcher)

    @asynccontextmanager
    async def guard(self) -> AsyncIterator[None]:
        """Ends the block early, and without an error, at the cutoff."""
        timeout = asyncio.timeout_at(self.deadline)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                yield
        except TimeoutError:
            self.advice = self._reason
        finally:
            self._timeouts.discard(timeout)

    async def _watch_bill(self, max_read: int) -> None:
        while self._progress().billed_bytes < max_read:
            await asyncio.sleep(_CHECK_SECONDS)
        amount = f"{format_size(max_read)} ({format_price(max_read)})"
        self._reason = f"--max-read stopped it at {amount}. Raise that, or read fewer streams or less time."
        self.deadline = asyncio.get_running_loop().time()
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(self.deadline)
