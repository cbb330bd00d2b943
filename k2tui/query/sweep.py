"""Hands a capture's blocks to the workers a few at a time, and gives back their answers in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Generic, TypeVar

from k2tui.capture import Capture, StoredBlock
from k2tui.errors import FileError
from k2tui.model import Window
from k2tui.query.workers import Workers

Answer = TypeVar("Answer")
Job = Callable[[], Answer]  # picklable

# Jobs start short, so that the next key typed soon gets its turn, and lengthen to save trips to the workers.
_FIRST_JOB_SECONDS, _LONGEST_JOB_SECONDS = 0.03, 0.08


class Sweep(Generic[Answer]):
    """Spreads both ways from the row `near`, so what has been answered is always one unbroken run."""

    def __init__(
        self,
        capture: Capture,
        workers: Workers,
        job: Callable[[list[StoredBlock]], Job[Answer]],
        *,
        near: int = 0,
        stop: int | None = None,
        most_blocks: int = 160,
    ) -> None:
        self._capture = capture
        self._workers = workers
        self._job = job
        self._stop = stop
        self._most_blocks = most_blocks
        self._blocks_a_job = 2
        self._job_seconds = _FIRST_JOB_SECONDS
        self._backward = False
        near = max(near, capture.first_row)
        start = capture.block_at(near).first_row if near < capture.end_row else capture.end_row
        self._asked = self._answered = range(start, start)
        self.dropped = 0  # rows that a rolling capture dropped before they were reached

    @property
    def answered(self) -> int:
        """How many of the rows now in the capture have been answered for."""
        return len(range(max(self._answered.start, self._capture.first_row), self._answered.stop))

    @property
    def answered_time(self) -> Window:
        """Unbounded at an end that it has reached."""
        capture, start, stop = self._capture, self._answered.start, self._answered.stop
        if not self.answered:
            return Window(0, 0) if capture else Window()
        return Window(
            capture.block_at(start - 1).newest_ms + 1 if start > capture.first_row else None,
            capture.block_at(stop).oldest_ms if stop < capture.end_row else None,
        )

    async def answers(self) -> AsyncGenerator[Answer]:
        """Ends when it has caught up with the capture, and can then be called again. Use `aclosing`."""
        flying: deque[tuple[range, asyncio.Task[list[Answer]]]] = deque()
        try:
            while True:
                while len(flying) <= self._workers.width and (blocks := self._next_blocks()):
                    flying.append((self._asked, asyncio.create_task(self._ask(blocks))))
                if not flying:
                    return
                answers = await flying[0][1]
                self._answered, _ = flying.popleft()
                for answer in answers:
                    yield answer
        finally:
            for _, task in flying:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # the first error has been raised, and is enough

    def _next_blocks(self) -> list[StoredBlock]:
        first = self._capture.first_row
        end = self._capture.end_row if self._stop is None else min(self._stop, self._capture.end_row)
        low, high = self._asked.start, max(self._asked.stop, first)
        self.dropped += max(min(high, end) - self._asked.stop, 0)
        backward = low > first and (self._backward or high >= end)
        self._backward = not backward
        blocks: deque[StoredBlock] = deque()
        while len(blocks) < self._blocks_a_job and (low > first if backward else high < end):
            if backward:
                blocks.appendleft(self._capture.block_at(low - 1))
                low = blocks[0].first_row
            else:
                blocks.append(self._capture.block_at(high))
                high = blocks[-1].end_row
        self._asked = range(low, high)
        return list(blocks)

    async def _ask(self, blocks: list[StoredBlock]) -> list[Answer]:
        """One answer, or none if all the blocks were dropped meanwhile."""
        while blocks:
            try:
                answer, seconds = await self._workers.scan(self._job(blocks))
            except FileError:
                gone = [block for block in blocks if block.first_row < self._capture.first_row]
                if not gone:
                    raise
                self.dropped += sum(block.count for block in gone)
                blocks = blocks[len(gone) :]
            else:
                self._job_seconds = min(self._job_seconds + seconds / 20, _LONGEST_JOB_SECONDS)
                fitting = int(len(blocks) * self._job_seconds / max(seconds, self._job_seconds / 4))
                self._blocks_a_job = min(max(fitting, 1), self._most_blocks)
                return [answer]
        return []
