"""One open stream: the read or the file that it comes from, its capture, and the user's marks on it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import source_of
from k2tui.capture import Capture, PackedBlock, pack_blocks
from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.errors import K2tuiError
from k2tui.model import Decoding, Gap, Record, Window
from k2tui.query import CapturedStream, Workers
from k2tui.reading import END_OF_FILE, MemoryBudget, Phase, Plan, Progress, Reader
from k2tui.temporary import TempResources
from k2tui.workspace.marks import Marks, RecordFinder
from k2tui.workspace.resume_file import KeptStream


class RecordRef(NamedTuple):
    """A record's identity: its stream and its row."""

    feed: "Feed"
    row: int

    @property
    def record(self) -> Record:
        return self.feed.capture.record(self.row)

    @property
    def record_as_sent(self) -> Record:
        return self.feed.capture.record_as_sent(self.row)


class Feed(ABC):
    """A capture that a task fills. An error ends the task and keeps the capture."""

    target: Target | None = None
    download_seconds = 0.0  # what it would take to get these records again, unless they are saved

    def __init__(self, title: str, plan: Plan, capture: Capture) -> None:
        self.title = title
        self.plan = plan
        self.capture = capture
        self.stream = CapturedStream(capture, title, progress=self.evidence)
        self.finder = RecordFinder(capture)
        self.marks = Marks(self.stream, self.finder)

    @property
    def decoding(self) -> Decoding:
        return self.stream.decoding

    @abstractmethod
    def snapshot(self) -> Progress: ...

    @abstractmethod
    def close(self) -> None:
        """Deletes the capture, and releases whatever else the feed holds."""

    def evidence(self) -> Progress:
        """Returns the snapshot, with `covered` widened to any earlier time that is known to be empty."""
        return self.snapshot()

    def merged_evidence(self) -> Progress:
        """Returns `evidence` for the `all` tab, where time before a stream was created counts as covered."""
        return self.evidence()

    @property
    def window(self) -> Window:
        """The time that it holds, or will once it has caught up. A tail's starts when the tail did."""
        if self.plan.replay and not self.capture.first_row:
            return self.plan.window
        return Window((self.snapshot().covered or Window()).since_ms, self.plan.window.until_ms)


async def failure_of(filling: Awaitable[None]) -> K2tuiError | None:
    """Returns the error that `filling` ends with. A bug is reported, and ends only this feed."""
    try:
        await filling
    except K2tuiError as error:
        return error
    except Exception as bug:  # noqa: BLE001 - otherwise the stream would just look quiet
        asyncio.get_running_loop().call_exception_handler({"message": "A feed failed", "exception": bug})
        return K2tuiError("The read ended because of a bug in k2tui.", "What was captured is kept.")
    return None


class FileLoad:
    """The loading of one file, which may hold several streams."""

    def __init__(self, path: Path, times: TimeRules = USUAL_TIMES) -> None:
        self.path = path
        self.times = times
        self.feeds: dict[str, FileFeed] = {}  # by the name that the file gives each stream
        self.has_view = False
        self.error: K2tuiError | None = None
        self.absolute_name = "-"  # stdin
        if str(path) != "-":
            self.absolute_name = str(path.absolute())


class FileFeed(Feed):
    """One stream of a file. `loading` is the task that loads every file, and that the feeds share."""

    def __init__(self, title: str, capture: Capture, file: FileLoad, loading: asyncio.Task[None]) -> None:
        super().__init__(title, Plan(replay=True, follow=False), capture)
        self.file = file
        self._loading = loading

    def snapshot(self) -> Progress:
        span, error = self.capture.span, self.file.error
        phase, ending = Phase.REPLAYING, ""
        if error:
            phase = Phase.FAILED
        elif self._loading.done():
            phase, ending = Phase.FINISHED, END_OF_FILE
        return Progress(
            phase=phase,
            records=len(self.capture),
            reached_ms=span and span[1],
            newest_ms=span and span[1],
            covered=self.stream.saved.covered or (span and Window(span[0], span[1] + 1)),
            ending=ending,
            error=error,
        )

    def close(self) -> None:
        if self._loading.done():
            self.stream.close()
        else:  # the loader goes on for the other streams, and may add to this one too
            self._loading.add_done_callback(lambda _: self.stream.close())


class MissingFeed(Feed):
    """A resumed stream that cannot be read. It has no records, and holds the marks that were made on it."""

    def __init__(self, kept: KeptStream, capture: Capture, error: K2tuiError) -> None:
        super().__init__(kept.title, kept.plan, capture)
        self.kept = kept
        self._error = error

    def snapshot(self) -> Progress:
        return Progress(phase=Phase.FAILED, error=self._error)

    def close(self) -> None:
        self.stream.close()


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
        super().__init__(target.name, plan, capture)
        self.target = target
        self._workers = workers
        self._catalogue = catalogue
        self.reader = Reader(source_of(catalogue, resources, target), plan, self, memory=memory)
        self._began = time.monotonic()
        self._error: K2tuiError | None = None

    def start(self, after: Collection[asyncio.Task[None]]) -> asyncio.Task[None]:
        """Starts to read once the tasks `after` have ended. Its task ends with its subscription."""

        async def read() -> None:
            if after:
                await asyncio.wait(after)
            self._error = await failure_of(self.reader.run())

        self._task = asyncio.create_task(read())
        return self._task

    def snapshot(self) -> Progress:
        progress = self.reader.snapshot()
        if self._error:
            progress = replace(progress, phase=Phase.FAILED, error=self._error)
        if self.capture.first_row and self.capture.span and progress.covered:
            return replace(progress, covered=progress.covered & Window(self.capture.span[0]))
        return progress

    def evidence(self) -> Progress:
        progress, stream = self.snapshot(), self.target.stream
        is_whole = self.plan.replay and self.plan.window.since_ms is None and not self.capture.first_row
        if not (is_whole and stream and progress.covered and progress.covered.since_ms):
            return progress
        # Within the retention, the time before the oldest record was quiet, and need not narrow a merge.
        kept_since_ms = self._catalogue.clock.now_ms() - 1000 * stream.retention_seconds
        since_ms = min(progress.covered.since_ms, kept_since_ms)
        return replace(progress, covered=Window(since_ms, progress.covered.until_ms))

    def merged_evidence(self) -> Progress:
        progress, stream, span = self.evidence(), self.target.stream, self.capture.span
        if not (self.plan.replay and stream and stream.created_at and progress.covered):
            return progress
        # A stream that is younger than its retention has lost nothing, unless older records were loaded.
        created_ms = round(1000 * stream.created_at.timestamp())
        is_young = self._catalogue.clock.now_ms() - created_ms < 1000 * stream.retention_seconds
        if not is_young or self.capture.first_row or (span and span[0] < created_ms):
            return progress
        return replace(progress, covered=Window(self.plan.window.since_ms, progress.covered.until_ms))

    def close(self) -> None:
        self._task.cancel()
        self.stream.close()

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self._workers.run(function, *arguments)

    async def put(self, shaped: Sequence[PackedBlock]) -> bool:
        # A full capture drops its oldest records only once live. A replay would otherwise lose its start.
        self.capture.rolling = self.reader.is_live
        if not self.reader.is_live:
            self.download_seconds = time.monotonic() - self._began
        self.capture.append(shaped)
        return True

    def mark(self, gap: Gap) -> None:
        self.capture.mark(gap)
