"""One open stream: the read or the file that it comes from, its capture, and the user's marks on it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import source_of
from k2tui.capture import Capture, PackedBlock, pack_blocks
from k2tui.errors import K2tuiError
from k2tui.filters import Field
from k2tui.model import Decoding, Gap, Record, Window
from k2tui.query import CapturedStream, Workers, load_file
from k2tui.reading import END_OF_FILE, MemoryBudget, Phase, Plan, Progress, Reader
from k2tui.temporary import TempResources
from k2tui.workspace.marks import Fingerprint, Mark, fingerprints
from k2tui.workspace.position import Position, locate, not_reading


class RecordRef(NamedTuple):
    """A record's identity: its stream and its row."""

    feed: "Feed"
    row: int

    @property
    def record(self) -> Record:
        return self.feed.capture.record(self.row)

    @property
    def is_captured(self) -> bool:
        return self.feed.capture.first_row <= self.row < self.feed.capture.end_row


class Feed(ABC):
    """A capture that fills in a task of its own. An error ends the task and keeps the capture."""

    target: Target | None = None
    download_seconds = 0.0  # what it would take to get these records again, unless they are saved

    def __init__(self, title: str, plan: Plan, capture: Capture, workers: Workers) -> None:
        self.title = title
        self.plan = plan
        self.capture = capture
        self.stream = CapturedStream(capture, title, progress=self.snapshot)
        self.columns: list[Field] | None = None  # None until the user chooses
        self.marks: dict[int, Mark] = {}  # by row
        self.workers = workers
        self._error: Exception | None = None
        # What was marked or selected in an earlier read of the stream, and has not come again.
        self._awaited_marks: dict[Fingerprint, Mark] = {}
        self._awaited_rows: list[tuple[Fingerprint, Callable[[RecordRef], None]]] = []
        self._copies = Counter[Fingerprint]()
        self._checked_until = 0
        capture.listeners.append(self._find_awaited)

    @property
    def decoding(self) -> Decoding:
        return self.stream.decoding

    @decoding.setter
    def decoding(self, decoding: Decoding) -> None:
        self.stream.decoding = decoding

    def start(self, after: Iterable[asyncio.Task[None]] = ()) -> asyncio.Task[None]:
        """Starts to fill once the tasks `after` have ended."""
        earlier = set(after)

        async def fill() -> None:
            if earlier:
                await asyncio.wait(earlier)
            try:
                await self._fill()
            except Exception as error:  # noqa: BLE001 - `snapshot` reports it
                self._error = error

        self._task = asyncio.create_task(fill())
        return self._task

    def close(self) -> None:
        """Deletes the capture now. The task ends once it has deleted the subscription."""
        self._task.cancel()
        self.stream.close()

    def snapshot(self) -> Progress:
        if self._error is None or isinstance(self._error, K2tuiError):
            return self._progress(self._error)
        raise self._error  # a bug, which must not pass for a quiet stream

    def shortfall(self) -> str:
        """Says what the capture may lack. It is empty only if it holds all that was asked for."""
        return self.snapshot().shortfall

    def stop(self) -> None:  # noqa: B027 - a file is simply loaded
        """Stops reading, in a way that `resume` can undo."""

    def resume(self) -> None:  # noqa: B027
        """Reads on, with no gap and no repeat."""

    async def locate(self, subscription_id: str) -> Position:
        """Finds the first record in the capture that a subscription has not acked."""
        return not_reading()

    @property
    def every_mark(self) -> list[Mark]:
        """The marks in log order, after any whose records are not in this read."""
        return [*self._awaited_marks.values(), *(self.marks[row] for row in sorted(self.marks))]

    def mark_row(self, row: int, note: str = "") -> None:
        self.marks[row] = Mark(self.capture.record(row), note)
        self._share_marks()

    def unmark_rows(self, rows: Iterable[int] | None = None) -> None:
        """Removes the marks of `rows`, or every mark."""
        if rows is None:
            self._awaited_marks.clear()
        for row in list(self.marks if rows is None else rows):
            del self.marks[row]
        self._share_marks()

    def take_over(self, old: "Feed", watchers: Iterable[tuple[int, Callable[[RecordRef], None]]]) -> None:
        """Inherits the user's work on an earlier read of the same stream, whose rows are numbered otherwise.

        Each watcher is a row of `old`, and a function to call when that record arrives here.
        """
        self.decoding, self.columns = old.decoding, old.columns
        watchers = list(watchers)
        rows = {row for row in (*old.marks, *(row for row, _ in watchers)) if RecordRef(old, row).is_captured}
        timestamps = sorted({old.capture.record(row).timestamp_ms for row in rows})
        known = {
            row: each for row, each in fingerprints(old.capture, 0, timestamps, Counter()) if row in rows
        }
        self._awaited_marks = old._awaited_marks | {
            known.get(row) or Fingerprint.of(mark.record): mark for row, mark in sorted(old.marks.items())
        }
        self._awaited_rows = [(known[row], found) for row, found in watchers if row in known]

    def _share_marks(self) -> None:
        self.stream.marks = {row: mark.note for row, mark in self.marks.items()}

    def _find_awaited(self) -> None:
        start, self._checked_until = self._checked_until, self.capture.end_row
        awaited = {*self._awaited_marks, *(each for each, _ in self._awaited_rows)}
        timestamps = sorted({each.timestamp_ms for each in awaited})
        for row, fingerprint in fingerprints(self.capture, start, timestamps, self._copies):
            if mark := self._awaited_marks.pop(fingerprint, None):
                self.marks[row] = mark
                self._share_marks()
            for watcher in [each for each in self._awaited_rows if each[0] == fingerprint]:
                self._awaited_rows.remove(watcher)
                watcher[1](RecordRef(self, row))

    @abstractmethod
    async def _fill(self) -> None: ...

    @abstractmethod
    def _progress(self, error: K2tuiError | None) -> Progress: ...


class FileFeed(Feed):
    def __init__(self, path: Path, capture: Capture, workers: Workers) -> None:
        super().__init__(path.name, Plan(replay=True, follow=False), capture, workers)
        self.path = path

    async def _fill(self) -> None:
        await load_file(self.path, self.workers, lambda name: self.stream)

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
    """A feed that reads from K2, as its reader's sink."""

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
        resources: TempResources,
        memory: MemoryBudget,
    ) -> None:
        super().__init__(target.name, plan, capture, workers)
        self.target = target
        self._catalogue = catalogue
        self._reader = Reader(source_of(catalogue, resources, target), plan, self, memory=memory)
        self._began = time.monotonic()

    def stop(self) -> None:
        self._reader.stop()

    def resume(self) -> None:
        self._reader.resume()

    async def locate(self, subscription_id: str) -> Position:
        return await locate(subscription_id, self._catalogue, self.target, self._reader, self.capture)

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self.workers.run(function, *arguments)

    async def put(self, shaped: Sequence[PackedBlock]) -> bool:
        # A tail is about what is new, but a replay that dropped its start would answer wrongly.
        self.capture.rolling = self._reader.is_live
        if not self._reader.is_live:
            self.download_seconds = time.monotonic() - self._began
        self.capture.append(shaped)
        return True

    def mark(self, gap: Gap) -> None:
        self.capture.mark(gap)

    async def _fill(self) -> None:
        await self._reader.run()

    def _progress(self, error: K2tuiError | None) -> Progress:
        progress = self._reader.snapshot()
        if self.capture.first_row and self.capture.span and progress.covered:
            return replace(progress, covered=progress.covered & Window(self.capture.span[0]))
        return progress
