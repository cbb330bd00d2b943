"""Holds a read back between waves: for the user, who stopped it, or for a look at where it stands."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Gate:
    def __init__(self) -> None:
        self.is_stopped = False
        self._onlookers = 0
        self._changed = asyncio.Event()
        self._parked = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return not (self.is_stopped or self._onlookers)

    def set_stopped(self, stopped: bool) -> None:
        self.is_stopped = stopped
        self._changed.set()

    async def pass_through(self) -> None:
        try:
            while not self.is_open:
                self._parked.set()
                self._changed.clear()
                await self._changed.wait()
        finally:
            self._parked.clear()

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """The block starts once the read is waiting here."""
        self._onlookers += 1
        try:
            await self._parked.wait()
            yield
        finally:
            self._onlookers -= 1
            self._changed.set()
