"""A question about a capture that keeps its answer up to date as records arrive."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import aclosing
from typing import ClassVar, Generic

from msgspec import Struct

from k2tui.capture import Capture, StoredBlock
from k2tui.errors import K2tuiError
from k2tui.model import Window
from k2tui.query.sweep import Answer, Job, Sweep
from k2tui.query.workers import Workers


class Progress(Struct, frozen=True):
    scanned: int
    total: int
    error: K2tuiError | None = None  # why it stopped; the answer covers what was scanned until then

    @property
    def done(self) -> bool:
        return self.scanned >= self.total or self.error is not None


class Question(ABC, Generic[Answer]):
    """Starts at once, in the running event loop, and runs until it is closed."""

    REST_SECONDS: ClassVar[float] = 0.02  # after catching up, so that a trickle of records is taken together

    def __init__(self, capture: Capture, workers: Workers, near: int = 0) -> None:
        self._capture = capture
        self._sweep = Sweep(capture, workers, self._job, near=near)
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self._task = asyncio.create_task(self._follow())
        capture.listeners.append(self._arrived.set)

    @abstractmethod
    def _job(self, blocks: list[StoredBlock]) -> Job[Answer]:
        """What a worker is to do with these blocks."""

    @abstractmethod
    def _merge(self, answer: Answer) -> None:
        """Runs in the process that draws, so it has a millisecond or two."""

    def progress(self) -> Progress:
        if self._error and not isinstance(self._error, K2tuiError):
            raise self._error  # a bug, which must not pass for a scan that never ends
        error = self._error if isinstance(self._error, K2tuiError) else None
        return Progress(self._sweep.answered, len(self._capture), error)

    @property
    def answered_time(self) -> Window:
        return self._sweep.answered_time

    async def wait(self, enough: Callable[[], bool] = lambda: False) -> None:
        """Until it has caught up with the capture, failed or been closed, or there is `enough`."""
        while not (self.progress().done or self._task.done() or enough()):
            self._changed.clear()
            await self._changed.wait()

    def close(self) -> None:
        if self._arrived.set in self._capture.listeners:
            self._capture.listeners.remove(self._arrived.set)
            self._task.add_done_callback(lambda _: self._changed.set())
            self._task.cancel()

    async def _follow(self) -> None:
        try:
            while True:
                self._arrived.clear()
                before = self._sweep.answered
                async with aclosing(self._sweep.answers()) as answers:
                    async for answer in answers:
                        self._merge(answer)
                        self._changed.set()
                self._changed.set()
                if self._sweep.answered != before:
                    await asyncio.sleep(self.REST_SECONDS)
                await self._arrived.wait()
        except Exception as error:  # noqa: BLE001 - `progress` reports it
            self._error = error
            self._changed.set()
