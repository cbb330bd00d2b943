"""Counts records by time, in slices that widen as the span grows, so that there are never many."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import partial

from k2tui.capture import Capture, StoredBlock
from k2tui.model import Window
from k2tui.query.question import Question
from k2tui.query.sweep import Job
from k2tui.query.workers import Workers

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000

_MOST_SLICES = 1500
# Each divides the next, so narrow slices add up exactly to wider ones.
_SLICES_MS = (
    *(1, 5, 10, 50, 100, 500),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 5, 10, 30)),
    *(HOUR, 3 * HOUR, 12 * HOUR),
    *(DAY << doublings for doublings in range(40)),
)


class Timeline:
    def __init__(self, slice_ms: int = 1) -> None:
        self.slice_ms = slice_ms
        self.counts: Counter[int] = Counter()  # by the start of the slice
        self._first_row = 0

    @staticmethod
    def fitting(capture: Capture, window: Window) -> "Timeline":
        """An empty one whose slices suit the part of the capture that lies in `window`."""
        oldest, newest = capture.span or (0, 0)
        shown = window & Window(oldest, newest)
        length = (shown.until_ms or 0) - (shown.since_ms or 0)
        return Timeline(next(size for size in _SLICES_MS if length <= size * _MOST_SLICES))

    def add(self, timestamp_ms: int, count: int) -> None:
        self.counts[timestamp_ms - timestamp_ms % self.slice_ms] += count

    def add_each(self, timestamps: Iterable[int], window: Window) -> None:
        stamps = sorted(timestamps)
        start = 0 if window.since_ms is None else bisect_left(stamps, window.since_ms)
        stop = len(stamps) if window.until_ms is None else bisect_left(stamps, window.until_ms)
        while start < stop:
            end = bisect_left(stamps, (stamps[start] // self.slice_ms + 1) * self.slice_ms, start, stop)
            self.add(stamps[start], end - start)
            start = end

    def is_one_slice(self, block: StoredBlock) -> bool:
        return block.oldest_ms // self.slice_ms == block.newest_ms // self.slice_ms

    def forget_dropped(self, capture: Capture) -> None:
        """So that an endless tail does not pile up slices."""
        if capture.span and capture.first_row > self._first_row:
            self._first_row, too_old = capture.first_row, capture.span[0] - self.slice_ms
            self.counts = Counter({start: count for start, count in self.counts.items() if start > too_old})

    def merge(self, other: "Timeline") -> None:
        pending = list(other.counts.items())
        if other.slice_ms > self.slice_ms:
            pending += self.counts.items()
            self.slice_ms, self.counts = other.slice_ms, Counter()
        for timestamp_ms, count in pending:
            self.add(timestamp_ms, count)


def _count_blocks(blocks: list[StoredBlock], window: Window, timeline: Timeline) -> Timeline:
    for block in blocks:
        if timeline.is_one_slice(block) and block.oldest_ms in window and block.newest_ms in window:
            timeline.add(block.oldest_ms, block.count)
        elif block.overlaps(window):
            timeline.add_each(block.load().timestamps, window)
    return timeline


class Traffic(Question[Timeline]):
    """When all the records in a window came. It outlasts the filters that share that window."""

    def __init__(self, capture: Capture, workers: Workers, window: Window) -> None:
        super().__init__(capture, workers)
        self.window = window
        self.timeline = Timeline()

    def _job(self, blocks: list[StoredBlock]) -> Job[Timeline]:
        return partial(_count_blocks, blocks, self.window, Timeline.fitting(self._capture, self.window))

    def _merge(self, answer: Timeline) -> None:
        self.timeline.merge(answer)
        self.timeline.forget_dropped(self._capture)
