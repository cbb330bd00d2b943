"""Moves the work on batches to other cores, once that work, and not the network, holds a read up."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from k2tui.search import Workers

# The workers cost 100 MB, so they start only once the work has taken this long, and this share of the read.
_LEAST_SECONDS, _LEAST_SHARE = 0.03, 0.3
_LARGEST_BODY = 8_000_000  # beyond it the records are large, and copying them costs more than it saves


class Offload:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._spent = 0.0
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
        if self._starting and self._starting.done():
            return await self._starting.result().run(function, body, *arguments)
        enough = max(_LEAST_SECONDS, _LEAST_SHARE * (time.monotonic() - self._began))
        if self._spent > enough and not self._starting:
            self._starting = asyncio.create_task(self._start(function, *arguments))
        started = time.process_time()
        result = function(body, *arguments)
        self._spent += time.process_time() - started
        return result

    async def _start(self, *needs: object) -> "Workers":
        """Returns once they have imported what `needs` needs. The work goes on here meanwhile."""
        from k2tui.search import Workers

        workers = await self._closing.enter_async_context(Workers(shared=1))
        await asyncio.gather(*(workers.run(len, needs) for _ in range(workers.width)))
        return workers
