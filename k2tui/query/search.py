"""The live view of a capture through a filter: which rows match, in order, and when they came."""

from msgspec import Struct

from k2tui.capture import Capture
from k2tui.errors import K2tuiError
from k2tui.filters import EVERYTHING, Field, Filter
from k2tui.model import Decoding, Window
from k2tui.query.histogram import Histogram, arrange
from k2tui.query.matches import Matching
from k2tui.query.question import Progress
from k2tui.query.survey import Survey, Surveying
from k2tui.query.tally import TopValues
from k2tui.query.timeline import Traffic
from k2tui.query.workers import Workers

_UNBOUNDED = Window()


class SearchStatus(Struct, frozen=True):
    matches: int
    scanned: int
    total: int
    unsearched: int  # records past a limit on decoding, of which only a part could be searched
    done: bool
    error: K2tuiError | None


class Search:
    """A list of the matching rows, which grows at both ends while a scan spreads out from its start.

    So a row's index can change at any `await`, and a view must hold on to rows, not to indexes.
    It is made in the running event loop, and closed before its capture.
    """

    def __init__(self, capture: Capture, workers: Workers) -> None:
        self.capture = capture
        self.workers = workers
        self.filter = EVERYTHING
        self.decoding = Decoding()
        self._matching: Matching | None = None  # with no filter there is nothing to scan for
        self._surveying = Surveying(capture, workers, self.decoding)
        self._all_traffic = self._traffic = Traffic(capture, workers, _UNBOUNDED)

    def set_filter(self, wanted: Filter, decoding: Decoding, near: int | None = None) -> None:
        """Scans from the row `near`, which by default is the newest."""
        if self._matching:
            self._matching.close()
        start = self.capture.end_row if near is None else near
        self._matching = (
            None if wanted.is_empty else Matching(self.capture, self.workers, wanted, decoding, start)
        )
        self._count_traffic_in(wanted.window)
        if decoding != self.decoding:
            self._surveying.close()
            self._surveying = Surveying(self.capture, self.workers, decoding)
        self.filter, self.decoding = wanted, decoding

    def _count_traffic_in(self, window: Window) -> None:
        """The count for all time is kept, so that widening again is instant."""
        if self._traffic is not self._all_traffic:
            if window == self._traffic.window and not self._traffic.progress().error:
                return
            self._traffic.close()
        if self._all_traffic.progress().error:
            self._all_traffic.close()
            self._all_traffic = Traffic(self.capture, self.workers, _UNBOUNDED)
        bounded = window != _UNBOUNDED
        self._traffic = Traffic(self.capture, self.workers, window) if bounded else self._all_traffic

    def snapshot(self) -> SearchStatus:
        total = len(self.capture)
        progress = self._matching.progress() if self._matching else Progress(total, total)
        unsearched = self._matching.unsearched if self._matching else 0
        return SearchStatus(len(self), progress.scanned, total, unsearched, progress.done, progress.error)

    async def first_matches(self, count: int) -> None:
        """Waits until there are that many, or the scan has ended or been replaced."""
        if self._matching:
            await self._matching.wait(lambda: len(self) >= count)

    async def settled(self) -> None:
        """Waits until the matches, the histogram and the survey have caught up with the capture."""
        for question in (self._matching, self._traffic, self._surveying):
            if question:
                await question.wait()

    def close(self) -> None:
        for question in (self._matching, self._traffic, self._all_traffic, self._surveying):
            if question:
                question.close()

    def __len__(self) -> int:
        return self.index_of(self.capture.end_row)

    def __contains__(self, row: int) -> bool:
        captured = self.capture.first_row <= row < self.capture.end_row
        return captured and (not self._matching or row in self._matching.rows)

    def row_at(self, index: int) -> int:
        if not 0 <= index < len(self):
            raise IndexError(f"there is no match {index}")
        first = self.capture.first_row
        if not self._matching:
            return first + index
        return self._matching.rows[self._matching.rows.count_before(first) + index]

    def index_of(self, row: int) -> int:
        """The number of matches before `row`: its index if it matches, and else that of the next."""
        first = self.capture.first_row
        row = min(max(row, first), self.capture.end_row)
        if not self._matching:
            return row - first
        return self._matching.rows.count_before(row) - self._matching.rows.count_before(first)

    def next_match(self, row: int) -> int | None:
        index = self.index_of(row + 1)
        return self.row_at(index) if index < len(self) else None

    def previous_match(self, row: int) -> int | None:
        index = self.index_of(row)
        return self.row_at(index - 1) if index else None

    def histogram(
        self, most_bars: int, *, asked: Window = _UNBOUNDED, read: Window = _UNBOUNDED
    ) -> Histogram:
        """Over the filter's window, or else the time `asked` for, of which `read` has been read.

        A missing bound of either is that of the captured records.
        """
        if not self.capture.span:
            return Histogram()
        oldest, newest = self.capture.span
        captured = range(oldest, newest + 1)
        window, whole = self.filter.window, _hull(captured, asked)
        axis = range(
            whole.start if window.since_ms is None else window.since_ms,
            whole.stop if window.until_ms is None else window.until_ms,
        )
        covered = _hull(captured, Window(None, read.until_ms) if self.capture.first_row else read)
        return arrange(
            self._traffic.timeline,
            self._matching.timeline if self._matching else None,
            most_bars,
            axis=axis,
            read=covered,
            gaps=self.capture.gaps.values(),
            counted=self._traffic.answered_time & (self._matching or self._traffic).answered_time,
        )

    def survey(self) -> Survey:
        return self._surveying.snapshot()

    def top_values(self, field: Field) -> TopValues:
        """Starts counting under the present filter. The caller closes it."""
        return TopValues(self.capture, self.workers, field, self.filter, self.decoding)


def _hull(captured: range, window: Window) -> range:
    return range(
        captured.start if window.since_ms is None else min(captured.start, window.since_ms),
        captured.stop if window.until_ms is None else max(captured.stop, window.until_ms),
    )
