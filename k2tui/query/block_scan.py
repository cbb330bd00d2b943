"""One pass over captures: hands their blocks to the workers a few at a time, and yields the answers.

A scan starts from what its stream already knows: the matches of a wider filter, and decoded content.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from msgspec import Struct

from k2tui.errors import FileError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Window
from k2tui.query.base import (
    A,
    PartialAnswer,
    Query,
    Reach,
)
from k2tui.query.content_report import ContentReport
from k2tui.query.even_sample import EvenSample
from k2tui.query.matches import MatchSet
from k2tui.query.pool import Workers
from k2tui.query.scan_job import BlockTask, run_job

if TYPE_CHECKING:
    from k2tui.query.captures import CapturedStream

# Jobs start short, so that the next key typed soon gets its turn, and lengthen to save trips to the workers.
_FIRST_JOB_SECONDS, _LONGEST_JOB_SECONDS = 0.03, 0.08
_MOST_PASSED_OVER = 2000  # after so many blocks that need no worker, the event loop gets a turn


class KnownMatches(NamedTuple):
    """The matches of a wider filter, which are the only rows that a scan need search."""

    matches: MatchSet
    rows: range  # those that were searched for them
    rest: Filter  # what is left to test on them


class Selection(Struct, frozen=True):
    """The matches of `filter`, if there is one, and the marked records too if `marked` is set."""

    filter: Filter | None = EVERYTHING
    marked: bool = False


class _StreamScan:
    """A scan's state for one stream, with the decoding and the marks that the stream had at its start."""

    def __init__(self, stream: "CapturedStream", selection: Selection, reach: Reach, start: int) -> None:
        self.capture = stream.capture
        self.decoding = stream.decoding
        self.end_at_start = stream.capture.end_row
        self.queued_to = stream.capture.end_row
        self.answered = range(start, start)  # the first row that was answered for, to the last
        self.holes = 0  # rows between those that are still to be answered for
        self.sampled: Mapping[int, int] = {}  # in a scan of a sample: the rows to take, by first row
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

    def has_dropped(self, task: BlockTask) -> bool:
        return task.stored.first_row < self.capture.first_row

    def keep(self, task: BlockTask, decoded: bytes | None, masked: bytes | None) -> None:
        """Caches the forms of a block that a worker has made."""
        for cache, data in ((self.capture.decoded, decoded), (self.capture.masked, masked)):
            if data is not None and not self.has_dropped(task):
                cache.put(task.stored.first_row, self.decoding, data)

    def note_answered(self, start: int, stop: int) -> None:
        before = self.answered or range(start, start)
        self.answered = range(min(before.start, start), max(before.stop, stop))
        self.holes += len(self.answered) - len(before) - (stop - start)

    def task(self, start: int, stop: int) -> BlockTask | None:
        """Returns the work on the block from `start` to `stop`, or None if it needs none."""
        wanted, known = self._selection.filter or EVERYTHING, self._known
        window = wanted.window
        candidates = None
        if not self._selection.filter:
            candidates = 0  # only marked records are selected
        if known and start in known.rows and start not in known.matches.unsearched:
            wanted, candidates = known.rest, known.matches.rows.bits(start, stop)
        marked = self._marked[bisect_left(self._marked, start) : bisect_left(self._marked, stop)]
        is_needed = bool(marked) and self._selection.marked
        if candidates == 0 and self._reach is Reach.MATCHES and not is_needed:
            return None
        stored = self.capture.block_at(start, self.decoding)
        if not stored.overlaps(window):
            if self._reach is not Reach.ALL and not is_needed:
                return None
            candidates = 0
        span = Window(*self.capture.span or ())
        if self._reach is not Reach.ALL:
            span &= window
        return BlockTask(
            stored,
            self._name,
            span,
            wanted,
            candidates,
            {row - start: self._notes[row] for row in marked},
            self._selection.marked,
            self.capture.decoded.get(start, self.decoding),
            self.sampled.get(start),
        )


_Step = tuple[_StreamScan, int, int]  # a block's stream, its first row and its end


class _ScanJob(NamedTuple):
    queue: deque[_Step]
    steps: list[_Step]
    result: "asyncio.Task[PartialAnswer[Any] | None]"


class BlockScan(Generic[A]):
    """Goes through each stream's blocks, both ways from the row `near`.

    With `follow` it goes on to blocks that arrive later. With a `sample` it reads only those rows.
    """

    def __init__(
        self,
        query: Query[A],
        streams: Sequence["CapturedStream"],
        workers: Workers,
        selection: Selection,
        *,
        near: int = 0,
        sample: EvenSample | None = None,
        follow: bool = False,
        most_blocks: int = 160,
    ) -> None:
        self.dropped = 0  # rows that a rolling capture dropped before they were reached
        self.unsearched = 0
        self.content = ContentReport()
        self.backlog = sum(len(stream.capture) for stream in streams)  # of these rows, those still to be read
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
        for stream in streams:
            bounds = stream.capture.block_bounds(0)
            middle = max(bisect_right(bounds, near) - 1, 0)
            scan = self.streams[stream] = _StreamScan(stream, selection, query.reach, bounds[middle])
            self._later.extend(_steps(scan, bounds[middle:]))
            self._earlier.extendleft(_steps(scan, bounds[: middle + 1]))
        if sample:
            for scan, rows_by_block in zip(self.streams.values(), sample.rows_by_block, strict=True):
                scan.sampled = rows_by_block
            steps = [*self._earlier, *self._later]
            self._later = deque((scan, start, stop) for scan, start, stop in steps if start in scan.sampled)
            self._earlier.clear()
        self._turn = self._later

    @property
    def scanned(self) -> int:
        return sum(scan.scanned for scan in self.streams.values())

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
                    if start < scan.end_at_start:
                        self.backlog -= stop - start
                if part:
                    self.unsearched += part.unsearched
                    self.content.merge(part.content)
                self._jobs_at_once = min(self._jobs_at_once + 1, self._workers.width + 1)
                yield part
        finally:
            for job in reversed(jobs):
                job.queue.extendleft(reversed(job.steps))
                if not job.result.cancel() and not job.result.cancelled():
                    job.result.exception()  # the first error has been raised, and is enough

    async def put_answers(self, put: Callable[[A], Awaitable[None]]) -> None:
        """Gives `put` each job's answer, in order."""
        async with aclosing(self.parts()) as parts:
            async for part in parts:
                if part:
                    await put(part.answer)

    def _next_job(self) -> _ScanJob | None:
        if self._follow:
            self._queue_new_blocks()
        if self._turn is self._later:
            other = self._earlier
        else:
            other = self._later
        queue = self._turn or other
        self._turn = other
        steps: list[_Step] = []
        tasks: list[tuple[_StreamScan, BlockTask]] = []
        while queue and len(tasks) < self._blocks_a_job and len(steps) < _MOST_PASSED_OVER:
            steps.append(step := queue.popleft())
            scan, start, stop = step
            if start < scan.capture.first_row:
                self.dropped += stop - start
            elif task := scan.task(start, stop):
                tasks.append((scan, task))
        if not steps:
            return None
        return _ScanJob(queue, steps, asyncio.create_task(self._ask(tasks)))

    def _queue_new_blocks(self) -> None:
        for scan in self.streams.values():
            if scan.queued_to < scan.capture.end_row:
                bounds = scan.capture.block_bounds(scan.queued_to)
                self._later.extend(_steps(scan, sorted({scan.queued_to, *bounds})))
                scan.queued_to = scan.capture.end_row

    async def _ask(self, tasks: list[tuple[_StreamScan, BlockTask]]) -> PartialAnswer[A] | None:
        while tasks:
            try:
                result = await self._workers.scan(run_job, self._query, [task for _, task in tasks])
            except FileError:
                dropped = sum(task.stored.count for scan, task in tasks if scan.has_dropped(task))
                if not dropped:
                    raise
                self.dropped += dropped
                tasks = [(scan, task) for scan, task in tasks if not scan.has_dropped(task)]
            else:
                for place, (scan, task) in enumerate(tasks):
                    scan.keep(task, result.decoded.get(place), result.masked.get(place))
                self._resize_jobs(len(tasks), result.seconds)
                return result.part
        return None

    def _resize_jobs(self, blocks: int, seconds: float) -> None:
        """Sizes the next job from the time that the last one took. It is at most four times as large."""
        self._job_seconds = min(self._job_seconds + seconds / 20, _LONGEST_JOB_SECONDS)
        fitting = int(blocks * self._job_seconds / max(seconds, self._job_seconds / 4))
        self._blocks_a_job = min(max(fitting, 1), self._most_blocks)


def _steps(scan: _StreamScan, bounds: Sequence[int]) -> Iterator[_Step]:
    return ((scan, start, stop) for start, stop in pairwise(bounds))
