"""The driver over captures: hands their blocks to the workers a few at a time, and merges the answers.

A scan starts from what its stream already knows: the matches of a wider filter, and decoded content.
"""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import AsyncGenerator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import pairwise
from typing import Any, Generic, NamedTuple, Protocol

from msgspec import Struct

from k2tui.capture import Capture, StoredBlock
from k2tui.capture.saved import SavedStream
from k2tui.capture.store import Extent
from k2tui.errors import FileError, K2tuiError
from k2tui.filters import EVERYTHING, Filter, is_encoded, narrowing, pack_contents
from k2tui.model import Decoding, Window
from k2tui.query.base import (
    A,
    MatchedBlock,
    PartialAnswer,
    Query,
    Reach,
    answer_part,
    find_matches,
    named_caveats,
)
from k2tui.query.matches import FindRows, MatchSet, from_bits
from k2tui.query.pool import Workers

# Jobs start short, so that the next key typed soon gets its turn, and lengthen to save trips to the workers.
_FIRST_JOB_SECONDS, _LONGEST_JOB_SECONDS = 0.03, 0.08
_MOST_PASSED_OVER = 2000  # blocks that need no worker, before the event loop gets a turn
_RECENT_QUERIES = 10  # a stream keeps so many that no search is using, at a bit a row each


class ReadState(Protocol):
    """The part of a read's progress that answers depend on."""

    @property
    def covered(self) -> Window | None: ...
    @property
    def shortfall(self) -> str: ...


class CapturedStream:
    """One stream's capture, how its content is read, and the answers that its searches share."""

    def __init__(
        self,
        capture: Capture,
        name: str = "",
        decoding: Decoding = Decoding(),  # noqa: B008
        progress: Callable[[], ReadState] | None = None,
    ) -> None:
        self.capture = capture
        self.name = name
        self.decoding = decoding
        self.marks: Mapping[int, str] = {}  # each marked row's note
        self.saved = SavedStream(name)  # what its file says, if it is from one
        self._progress = progress
        self._shared: dict[_SharedKey, LiveQuery[Any]] = {}  # the one used last is last
        self._users: dict[LiveQuery[Any], int] = {}

    @property
    def covered(self) -> Window | None:
        """The time for which the capture has every record, apart from its gaps."""
        return self.saved.covered or (self._progress().covered if self._progress else None)

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the capture lacks, for every answer that is given from it."""
        shortfall = self._progress().shortfall if self._progress else ""
        return [*self.saved.caveats, *filter(None, [shortfall, self.capture.loss])]

    def share(self, query: Query[A], workers: Workers, wanted: Filter, near: int = 0) -> "LiveQuery[A]":
        """Returns a running query, which goes on from where it was if it is a recent one. Release it."""
        key = self._key(type(query), wanted)
        live = self._shared.pop(key, None)
        if live is None or live.has_failed:
            live = LiveQuery(query, [self], workers, wanted, near=near)
        live.resume()
        self._shared[key] = live
        self._users[live] = self._users.get(live, 0) + 1
        return live

    def release(self, live: "LiveQuery[Any]") -> None:
        if users := self._users.pop(live, 1) - 1:
            self._users[live] = users
            return
        live.close()
        unused = [key for key, each in self._shared.items() if each not in self._users]
        # A filter that was typed through is dropped before one that was waited for.
        unused.sort(key=lambda key: self._shared[key].has_caught_up_once)
        for key in unused[:-_RECENT_QUERIES]:
            del self._shared[key]

    def known_matches(self, wanted: Filter) -> "_Known | None":
        """Returns the recent matches that leave the fewest rows to be searched for `wanted`, if any help."""
        best, fewest = None, len(self.capture)
        for key, live in self._shared.items() if wanted.conditions else ():
            if key == self._key(FindRows, live.filter) and (rest := narrowing(wanted, live.filter)):
                known = _Known(live.answer, live.answered_rows(self), rest)
                left = len(known.matches.rows) + max(self.capture.end_row - len(known.rows), 0)
                if left < fewest or (left == fewest and not rest.conditions):
                    best, fewest = known, left
        return best

    def close(self) -> None:
        """Ends the shared queries and deletes the capture."""
        for live in self._shared.values():
            live.close()
        self._shared.clear()
        self.capture.close()

    def _key(self, kind: type, wanted: Filter) -> "_SharedKey":
        marks = frozenset(self.marks) if wanted.reads_marks else None
        return kind, frozenset(wanted.conditions), wanted.window, self.decoding, marks


_SharedKey = tuple[Hashable, ...]


def stream_caveats(streams: Sequence[CapturedStream]) -> list[str]:
    return named_caveats([(stream.name, stream.caveats) for stream in streams])


class _Known(NamedTuple):
    matches: MatchSet
    rows: range  # those that were searched for them
    rest: Filter  # what is left to test on them


class Selection(Struct, frozen=True):
    """The matches of `filter`, if there is one, and the marked records too if `marked` is set."""

    filter: Filter | None = EVERYTHING
    marked: bool = False


class ScanProgress(Struct, frozen=True):
    scanned: int
    total: int
    unsearched: int = 0  # records that the filter could search only in part
    error: K2tuiError | None = None  # why it stopped; the answer covers what was scanned until then

    @property
    def done(self) -> bool:
        return self.scanned >= self.total or self.error is not None


class _BlockTask(Struct, array_like=True, gc=False):
    """All that a worker needs to filter one block."""

    stored: StoredBlock
    stream: str
    decoding: Decoding
    span: Window
    wanted: Filter
    candidates: int | None  # the bits of the only rows that can match
    notes: dict[int, str]
    selects_marked: bool
    decoded: Extent | None  # None asks for the decoded form to be made, if that is worth it


class _JobResult(Struct, Generic[A]):
    part: PartialAnswer[A]
    decoded: dict[int, bytes]  # by the task's place in the job
    seconds: float


def _run_job(query: Query[A], tasks: list[_BlockTask]) -> _JobResult[A]:
    started = time.perf_counter()
    made: dict[int, bytes] = {}
    looks_plain = False  # to tell costs a fifth of a scan, so one plain block speaks for the rest of the job

    def matched(place: int, task: _BlockTask) -> MatchedBlock:
        nonlocal looks_plain
        block, wanted, decoding = task.stored.load(), task.wanted, task.decoding
        block.stream = task.stream
        block.set_marks(task.notes)
        candidates = None if task.candidates is None else from_bits(task.candidates)
        if task.decoded is not None:
            if task.decoded.size and (query.reads_fields or wanted.reads_content):
                with suppress(FileError):  # it may have been deleted to make room for records
                    block.decoded = task.decoded.read()
        elif not looks_plain:
            searches_text = candidates is None and wanted.reads_content
            if _is_worth_decoding(query, task) or (searches_text and is_encoded(block, decoding)):
                block.decoded = made[place] = pack_contents(block, decoding)
            looks_plain = not block.decoded and (searches_text or place in made)
        rows, unsearched = find_matches(block, wanted, decoding, candidates)
        if task.selects_marked and task.notes:
            rows = sorted({*rows, *task.notes})
        return MatchedBlock(block, rows, decoding, task.stored.first_row, task.span, unsearched)

    part = answer_part(query, (matched(*each) for each in enumerate(tasks)))
    return _JobResult(part, made, time.perf_counter() - started)


def _is_worth_decoding(query: Query[Any], task: _BlockTask) -> bool:
    """Decoding a whole block pays only if most of it was going to be decoded anyway."""
    if task.candidates is None or task.candidates.bit_count() * 2 > task.stored.count:
        return task.wanted.reads_fields or query.reads_fields
    return query.reads_fields and query.reach is not Reach.MATCHES


class _StreamScan:
    """A scan's state for one stream, with the decoding and the marks that the stream had at its start."""

    def __init__(self, stream: CapturedStream, selection: Selection, reach: Reach, start: int) -> None:
        self.capture = stream.capture
        self.decoding = stream.decoding
        self.queued_to = stream.capture.end_row
        self.answered = range(start, start)  # the first row that was answered for, to the last
        self.holes = 0  # rows between those that are still to be answered for
        self._name = stream.name
        self._notes = dict(stream.marks)
        self._marked = sorted(stream.marks)
        self._selection = selection
        self._reach = reach
        self._known = selection.filter and stream.known_matches(selection.filter)

    @property
    def scanned(self) -> int:
        """How many of the rows now in the capture have been answered for."""
        kept = range(max(self.answered.start, self.capture.first_row), self.answered.stop)
        return max(len(kept) - self.holes, 0)

    def has_dropped(self, task: _BlockTask) -> bool:
        return task.stored.first_row < self.capture.first_row

    def note_answered(self, start: int, stop: int) -> None:
        before = self.answered or range(start, start)
        self.answered = range(min(before.start, start), max(before.stop, stop))
        self.holes += len(self.answered) - len(before) - (stop - start)

    def task(self, start: int, stop: int) -> _BlockTask | None:
        """Returns the work on the block from `start` to `stop`, or None if it needs none."""
        wanted, known, marked = self._selection.filter or EVERYTHING, self._known, self._marked
        window = wanted.window
        candidates = None if self._selection.filter else 0
        if known and start in known.rows and start not in known.matches.unsearched:
            wanted, candidates = known.rest, known.matches.rows.bits(start, stop)
        rows = marked and marked[bisect_left(marked, start) : bisect_left(marked, stop)]
        is_needed = bool(rows) and self._selection.marked
        if candidates == 0 and self._reach is Reach.MATCHES and not is_needed:
            return None
        stored = self.capture.block_at(start)
        if not stored.overlaps(window):
            if self._reach is not Reach.ALL and not is_needed:
                return None
            candidates = 0
        span = Window(*self.capture.span or ())
        return _BlockTask(
            stored,
            self._name,
            self.decoding,
            span if self._reach is Reach.ALL else span & window,
            wanted,
            candidates,
            {row - start: self._notes[row] for row in rows},
            self._selection.marked,
            self.capture.decoded.get(start, self.decoding),
        )


_Step = tuple[_StreamScan, int, int]  # a block's stream, its first row and its end


class _ScanJob(NamedTuple):
    queue: deque[_Step]
    steps: list[_Step]
    result: "asyncio.Task[PartialAnswer[Any] | None]"


class BlockScan(Generic[A]):
    """Goes both ways from the row `near`, or with `spread` in an order whose every start is an even sample.

    With `follow` it goes on to blocks that arrive later.
    """

    def __init__(
        self,
        query: Query[A],
        streams: Sequence[CapturedStream],
        workers: Workers,
        selection: Selection,
        *,
        near: int = 0,
        spread: bool = False,
        follow: bool = False,
        most_blocks: int = 160,
    ) -> None:
        self.dropped = 0  # rows that a rolling capture dropped before they were reached
        self.unsearched = 0
        self.streams: dict[CapturedStream, _StreamScan] = {}
        self._query = query
        self._workers = workers
        self._follow = follow
        self._most_blocks = most_blocks
        self._blocks_a_job = 2
        self._job_seconds = _FIRST_JOB_SECONDS
        self._jobs_at_once = 2  # it rises, so that a small scan does not start a process for every core
        self._later: deque[_Step] = deque()
        self._earlier: deque[_Step] = deque()
        self._turn = self._later
        for stream in streams:
            bounds = stream.capture.block_bounds(0)
            middle = max(bisect_right(bounds, near) - 1, 0)
            scan = self.streams[stream] = _StreamScan(stream, selection, query.reach, bounds[middle])
            self._later.extend(_steps(scan, bounds[middle:]))
            self._earlier.extendleft(_steps(scan, bounds[: middle + 1]))
        if spread:
            steps = [*reversed(self._earlier), *self._later]
            # Bit-reversed order: the first, the middle, the quarters, the eighths and so on.
            order = sorted(range(len(steps)), key=lambda place: f"{place:032b}"[::-1])
            self._earlier = deque(map(steps.__getitem__, order))
            self._later.clear()

    @property
    def scanned(self) -> int:
        return sum(each.scanned for each in self.streams.values())

    async def parts(self) -> AsyncGenerator[PartialAnswer[A] | None]:
        """Yields each job's answer, in order, or None if it had none. Use `aclosing`.

        It ends when it has caught up with the captures. Ended or closed, it can be called again to go on.
        """
        jobs: deque[_ScanJob] = deque()
        try:
            while True:
                while len(jobs) < self._jobs_at_once and (job := self._next_job()):
                    jobs.append(job)
                if not jobs:
                    return
                part = await jobs[0].result
                for scan, start, stop in jobs.popleft().steps:
                    scan.note_answered(start, stop)
                self.unsearched += part.unsearched if part else 0
                self._jobs_at_once = min(self._jobs_at_once + 1, self._workers.width + 1)
                yield part
        finally:
            for job in reversed(jobs):
                job.queue.extendleft(reversed(job.steps))
                if not job.result.cancel() and not job.result.cancelled():
                    job.result.exception()  # the first error has been raised, and is enough

    def _next_job(self) -> _ScanJob | None:
        for scan in self.streams.values() if self._follow else ():
            if scan.queued_to < scan.capture.end_row:
                bounds = scan.capture.block_bounds(scan.queued_to)
                self._later.extend(_steps(scan, sorted({scan.queued_to, *bounds})))
                scan.queued_to = scan.capture.end_row
        other = self._earlier if self._turn is self._later else self._later
        queue = self._turn or other
        self._turn = other
        steps: list[_Step] = []
        tasks: list[tuple[_StreamScan, _BlockTask]] = []
        while queue and len(tasks) < self._blocks_a_job and len(steps) < _MOST_PASSED_OVER:
            steps.append(step := queue.popleft())
            scan, start, stop = step
            if start < scan.capture.first_row:
                self.dropped += stop - start
            elif task := scan.task(start, stop):
                tasks.append((scan, task))
        return _ScanJob(queue, steps, asyncio.create_task(self._ask(tasks))) if steps else None

    async def _ask(self, tasks: list[tuple[_StreamScan, _BlockTask]]) -> PartialAnswer[A] | None:
        while tasks:
            try:
                result = await self._workers.scan(_run_job, self._query, [task for _, task in tasks])
            except FileError:
                dropped = sum(task.stored.count for scan, task in tasks if scan.has_dropped(task))
                if not dropped:
                    raise
                self.dropped += dropped
                tasks = [(scan, task) for scan, task in tasks if not scan.has_dropped(task)]
            else:
                for place, data in result.decoded.items():
                    scan, task = tasks[place]
                    if not scan.has_dropped(task):
                        scan.capture.decoded.put(task.stored.first_row, scan.decoding, data)
                self._resize_jobs(len(tasks), result.seconds)
                return result.part
        return None

    def _resize_jobs(self, blocks: int, seconds: float) -> None:
        """Takes the time that a job of so many blocks took. The next is at most four times as large."""
        self._job_seconds = min(self._job_seconds + seconds / 20, _LONGEST_JOB_SECONDS)
        fitting = int(blocks * self._job_seconds / max(seconds, self._job_seconds / 4))
        self._blocks_a_job = min(max(fitting, 1), self._most_blocks)


def _steps(scan: _StreamScan, bounds: Sequence[int]) -> Iterator[_Step]:
    return ((scan, start, stop) for start, stop in pairwise(bounds))


class LiveQuery(Generic[A]):
    """Keeps `answer` up to date as records arrive. It starts at once, in the running event loop.

    With `spread`, an answer that is not yet done is that of an even sample of the records.
    """

    def __init__(
        self,
        query: Query[A],
        streams: Sequence[CapturedStream],
        workers: Workers,
        wanted: Filter = EVERYTHING,
        *,
        near: int = 0,
        spread: bool = False,
    ) -> None:
        self.filter = wanted
        self.answer = query.answer(())
        self.has_caught_up_once = False
        self._query = query
        self._scan = BlockScan(
            query, streams, workers, Selection(wanted), near=near, spread=spread, follow=True
        )
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_open = False
        self.resume()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def progress(self) -> ScanProgress:
        if self._error and not isinstance(self._error, K2tuiError):
            raise self._error  # a bug, which must not pass for a scan that never ends
        return ScanProgress(
            self._scan.scanned,
            sum(len(each.capture) for each in self._scan.streams),
            self._scan.unsearched,
            self._error if isinstance(self._error, K2tuiError) else None,
        )

    def answered_rows(self, stream: CapturedStream) -> range:
        """Returns the rows that have been answered for, which are one run unless the scan is spread."""
        return self._scan.streams[stream].answered

    async def wait(self, enough: Callable[[], bool] = lambda: False) -> None:
        """Waits until it has caught up with the captures, failed or been closed, or there is `enough`."""
        while self._is_open and not (self.progress().done or enough()):
            self._changed.clear()
            await self._changed.wait()

    def close(self) -> None:
        """Stops scanning, and keeps the answer so far."""
        if self._is_open and self._task:
            self._is_open = False
            for stream in self._scan.streams:
                stream.capture.listeners.remove(self._arrived.set)
            self._task.cancel()
            self._changed.set()

    def resume(self) -> None:
        """Goes on from where it was closed."""
        if not self._is_open:
            self._is_open = True
            for stream in self._scan.streams:
                stream.capture.listeners.append(self._arrived.set)
            self._task = asyncio.create_task(self._follow(self._task))

    async def _follow(self, closed: asyncio.Task[None] | None) -> None:
        if closed and not closed.done():
            await asyncio.wait([closed])  # it has yet to put its unfinished jobs back
        try:
            while True:
                self._arrived.clear()
                was_busy = False
                async with aclosing(self._scan.parts()) as parts:
                    async for part in parts:
                        was_busy = True
                        if part:
                            self.answer = self._query.merge(self.answer, part.answer)
                        self._changed.set()
                self.has_caught_up_once = True
                self._changed.set()
                if was_busy:
                    await asyncio.sleep(self._query.rest_seconds)
                await self._arrived.wait()
        except Exception as error:  # noqa: BLE001 - `progress` reports it
            self._error = error
            self._changed.set()
