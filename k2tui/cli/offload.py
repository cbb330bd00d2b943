"""Shares the work on batches with a second core, once this process, and not the network, holds a read up."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from k2tui.query import Workers

# The worker costs 45 MB, so it starts only if this process has been this busy, for this long or more.
_BUSY_SHARE, _BUSY_SECONDS = 0.75, 0.1
_MOST_SENT = 2  # the worker's batch and its next. A second worker would be a tenth quicker, but pass 150 MB
_LARGEST_BODY = 8_000_000  # beyond it the records are large, and copying them costs more than it saves


class Offload:
    def __init__(self) -> None:
        self._began: tuple[float, float] | None = None  # by the clock, and in processor time
        self._sent = 0
        self._starting: asyncio.Task[Workers] | None = None
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        await self._closing.aclose()

    async def run(self, function: Callable[..., Any], body: bytearray, *arguments: Any) -> Any:
        if len(body) > _LARGEST_BODY:
            return function(body, *arguments)
        if not self._starting and self._is_busy():
            self._starting = asyncio.create_task(self._start(function, *arguments))
        if not (self._starting and self._starting.done() and self._sent < _MOST_SENT):
            return function(body, *arguments)
        self._sent += 1
        try:
            return await self._starting.result().run(function, body, *arguments)
        finally:
            self._sent -= 1

    def _is_busy(self) -> bool:
        now = time.monotonic(), time.process_time()
        self._began = self._began or now
        passed, spent = now[0] - self._began[0], now[1] - self._began[1]
        return passed >= _BUSY_SECONDS and spent >= _BUSY_SHARE * passed

    async def _start(self, *needs: object) -> "Workers":
        """Returns once the worker has imported what `needs` needs. The work goes on here meanwhile."""
        from k2tui.query import Workers

        workers = await self._closing.enter_async_context(Workers(shared=0))
        await workers.run(len, needs)
        return workers
