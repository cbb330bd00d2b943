"""One read, or one saved file, with the capture that it fills and the search over that."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import source_of
from k2tui.capture import Capture, PackedBlock, pack_blocks
from k2tui.errors import K2tuiError
from k2tui.model import Gap, Window
from k2tui.query import Search, Workers, load_saved
from k2tui.reading import END_OF_FILE, MemoryBudget, Phase, Plan, Progress, Reader
from k2tui.temporary import TempResources
from k2tui.workspace.position import Position, locate, not_reading

_MEMORY = MemoryBudget(14_000_000)  # the screen takes the rest of the memory that a command has


class Feed(ABC):
    """Fills in a task of its own. An error ends that and keeps the capture; `snapshot` tells of it."""

    target: Target | None = None

    def __init__(self, title: str, plan: Plan, capture: Capture, workers: Workers) -> None:
        self.title = title
        self.plan = plan
        self.capture = capture
        self.search = Search(capture, workers)
        self._workers = workers
        self._error: Exception | None = None

    def start(self, after: set[asyncio.Task[None]]) -> asyncio.Task[None]:
        async def fill() -> None:
            if after:
                await asyncio.wait(after)
            try:
                await self._fill()
            except Exception as error:  # noqa: BLE001 - `snapshot` reports it
                self._error = error

        self._task = asyncio.create_task(fill())
        return self._task

    def close(self) -> None:
        """Deletes the capture now. The task ends once it has deleted the subscription."""
        self._task.cancel()
        self.search.close()
        self.capture.close()

    def snapshot(self) -> Progress:
        if self._error is None or isinstance(self._error, K2tuiError):
            return self._progress(self._error)
        raise self._error  # a bug, which must not pass for a quiet stream

    def shortfall(self) -> str:
        """A sentence for whoever takes records from the capture now, if it lacks some that were asked for."""
        phase = self.snapshot().phase
        if phase is Phase.FAILED:
            return "The read failed, so later records are left out."
        is_whole = phase is Phase.FINISHED or self._has_caught_up()
        return "" if is_whole else "The read has not reached its end, so later records are left out."

    def stop(self) -> None:  # noqa: B027 - a file is simply loaded
        """Stops reading, in a way that `resume` can undo."""

    def resume(self) -> None:  # noqa: B027
        """Reads on, with no gap and no repeat."""

    async def locate(self, subscription_id: str) -> Position:
        """Where in the capture the first record lies that a subscription has not acked."""
        return not_reading()

    def _has_caught_up(self) -> bool:
        return False

    @abstractmethod
    async def _fill(self) -> None: ...

    @abstractmethod
    def _progress(self, error: K2tuiError | None) -> Progress: ...


class FileFeed(Feed):
    def __init__(self, path: Path, capture: Capture, workers: Workers) -> None:
        super().__init__(path.name, Plan(replay=True, follow=False), capture, workers)
        self._path = path

    async def _fill(self) -> None:
        await load_saved(self._path, self.capture, self._workers)

    def _progress(self, error: K2tuiError | None) -> Progress:
        span, done = self.capture.span, self._task.done() and not error
        return Progress(
            phase=Phase.FAILED if error else Phase.FINISHED if done else Phase.REPLAYING,
            records=len(self.capture),
            reached_ms=span and span[1],
            newest_ms=span and span[1],
            covered=span and Window(span[0], span[1] + 1),
            ending=END_OF_FILE if done else "",
            error=error,
        )


class StreamFeed(Feed):
    """It is its reader's sink."""

    target: Target
    transform = staticmethod(pack_blocks)
    needs_order = True

    def __init__(
        self,
        target: Target,
        plan: Plan,
        capture: Capture,
        workers: Workers,
        catalogue: Catalogue,
        run: TempResources,
    ) -> None:
        super().__init__(target.name, plan, capture, workers)
        self.target = target
        self._catalogue = catalogue
        self._reader = Reader(source_of(catalogue, run, target), plan, self, memory=_MEMORY)

    def stop(self) -> None:
        self._reader.stop()

    def resume(self) -> None:
        self._reader.resume()

    async def locate(self, subscription_id: str) -> Position:
        return await locate(subscription_id, self._catalogue, self.target, self._reader, self.capture)

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self._workers.run(function, *arguments)

    async def put(self, shaped: Sequence[PackedBlock]) -> bool:
        # A tail is about what is new, but a replay that dropped its start would answer wrongly.
        self.capture.rolling = self._reader.is_live
        self.capture.append(shaped)
        return True

    def mark(self, gap: Gap) -> None:
        self.capture.mark(gap)

    def _has_caught_up(self) -> bool:
        progress = self._reader.snapshot()
        return self._reader.is_live and not (progress.behind or progress.trouble)

    async def _fill(self) -> None:
        await self._reader.run()

    def _progress(self, error: K2tuiError | None) -> Progress:
        progress = self._reader.snapshot()
        if self.capture.first_row and self.capture.span and progress.covered:
            return replace(progress, covered=progress.covered & Window(self.capture.span[0]))
        return progress
