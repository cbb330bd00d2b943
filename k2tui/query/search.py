"""The live view of some streams through one filter: which rows match, when they came and what is in them."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any

from msgspec import Struct

from k2tui.capture import Capture
from k2tui.errors import K2tuiError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Window
from k2tui.query.base import A, Query
from k2tui.query.captures import CapturedStream, LiveQuery, ScanProgress, stream_caveats
from k2tui.query.content_report import ContentReport
from k2tui.query.fields import FieldCounts, FieldList, SampledFields
from k2tui.query.histogram import CountByTime, Histogram, arrange
from k2tui.query.matches import FindRows, MatchSet
from k2tui.query.misreadings import Doubts
from k2tui.query.pool import Workers

_UNBOUNDED = Window()
_LOADING_POLL_SECONDS = 0.1


class SearchStatus(Struct, frozen=True):
    matches: int
    scanned: int
    total: int
    unsearched: int  # records past a limit on decoding, of which only a part could be searched
    done: bool
    error: K2tuiError | None


class MatchingRows:
    """A list of one stream's matching rows, which grows at both ends while a scan spreads out from its start.

    So a row's index can change at any `await`, and a view must hold on to rows, not to indexes.
    """

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.found: MatchSet | None = None  # with no filter, every row matches

    def __len__(self) -> int:
        if self.found and not self.capture.first_row:  # the usual case, and a merged list asks often
            return len(self.found.rows)
        return self.index_of(self.capture.end_row)

    def __contains__(self, row: int) -> bool:
        captured = self.capture.first_row <= row < self.capture.end_row
        return captured and (not self.found or row in self.found.rows)

    def row_at(self, index: int) -> int:
        if not 0 <= index < len(self):
            raise IndexError(f"there is no match {index}")
        if not self.found:
            return self.capture.first_row + index
        return self.found.rows[self._dropped_matches(self.found) + index]

    def index_of(self, row: int) -> int:
        """Returns the number of matches before `row`: its index if it matches, and else that of the next."""
        first = self.capture.first_row
        row = min(max(row, first), self.capture.end_row)
        if not self.found:
            return row - first
        return self.found.rows.count_before(row) - self._dropped_matches(self.found)

    def _dropped_matches(self, found: MatchSet) -> int:
        """Returns the number of matches among the rows that a rolling capture has dropped."""
        first = self.capture.first_row
        if first:
            return found.rows.count_before(first)
        return 0


class _StreamSearch:
    """The shared queries of one stream that a search is using."""

    def __init__(self, stream: CapturedStream, workers: Workers, wanted: Filter, near: int | None) -> None:
        self.stream = stream
        if near is None:
            near = stream.capture.end_row
        self.matches: LiveQuery[MatchSet] | None = None
        self._timed: list[LiveQuery[Any]] = []
        if not wanted.is_empty:
            self.matches = stream.share(FindRows(wanted), workers, wanted, near)
            self._timed.append(self.matches)
        self.traffic = stream.share(CountByTime(), workers, Filter(window=wanted.window))
        self.fields = stream.share(SampledFields(), workers, EVERYTHING)
        self._timed.append(self.traffic)
        self.queries = [*self._timed, self.fields]

    def release(self) -> None:
        for live in self.queries:
            self.stream.release(live)

    def progress(self) -> ScanProgress:
        self.stream.capture.forget_deleted()  # each frame starts here, before it reads any record
        total = len(self.stream.capture)
        if self.matches:
            return self.matches.progress()
        return ScanProgress(total, total)

    @property
    def counted_time(self) -> Window:
        """The time whose bars are complete. It is unbounded at an end that the scans have reached."""
        capture, counted = self.stream.capture, _UNBOUNDED
        for live in self._timed:
            rows = live.answered_rows(self.stream)
            if capture and (not rows or rows.stop <= capture.first_row):
                return Window(0, 0)
            if rows.start > capture.first_row:
                counted &= Window(since_ms=capture.block_at(rows.start - 1).newest_ms + 1)
            if capture and rows.stop < capture.end_row:
                counted &= Window(until_ms=capture.block_at(rows.stop).oldest_ms)
        return counted

    def unread_times(self, captured: range) -> Iterator[Window]:
        """Yields the times that were not read. `captured` stands in for a bound that the read lacks."""
        capture, covered = self.stream.capture, self.stream.covered or _UNBOUNDED
        since, until = covered.since_ms, covered.until_ms
        if capture.span:
            oldest, newest = capture.span
            if capture.first_row:
                since = oldest  # what came before has been dropped
            elif since:
                since = min(since, oldest)
            if until:
                until = max(until, newest + 1)
        if since is None:
            since = captured.start
        if until is None:
            until = captured.stop
        yield Window(None, since)
        yield Window(until, None)
        yield from self._gap_times()

    def _gap_times(self) -> Iterator[Window]:
        capture = self.stream.capture
        for row, gap in capture.gaps.items():
            after, before = gap.after_ms, gap.before_ms
            if after is None and capture.first_row < row <= capture.end_row:
                after = capture.block_at(row - 1).newest_ms
            if before is None and row < capture.end_row:
                before = capture.block_at(row).oldest_ms
            if after is not None and before is not None:
                after, before = min(after, before), max(after, before) + 1
            yield Window(after, before)

    def forget_dropped(self) -> None:
        capture = self.stream.capture
        if capture.span and capture.first_row:
            self.traffic.answer.forget_before(capture.span[0])
            if self.matches:
                self.matches.answer.rows.forget_before(capture.first_row)
                self.matches.answer.timeline.forget_before(capture.span[0])


class Search:
    """One filter over any number of streams. It is made in the running event loop, and closed before them."""

    def __init__(self, streams: Sequence[CapturedStream], workers: Workers) -> None:
        self.workers = workers
        self.filter = EVERYTHING
        self._searches: list[_StreamSearch] = []
        self._rows: dict[CapturedStream, MatchingRows] = {}
        self._fields = FieldList()
        self._fields_made_from: object = None
        self.set_streams(streams)

    def set_streams(self, streams: Sequence[CapturedStream]) -> None:
        self.streams = list(streams)
        self._rows = {stream: self._rows.get(stream, MatchingRows(stream.capture)) for stream in streams}
        self.refresh()

    def set_filter(self, wanted: Filter, near: Mapping[CapturedStream, int] | None = None) -> None:
        """Scans each stream from its row in `near`, which by default is its newest."""
        earlier, self.filter = self._searches, wanted
        self._searches = [
            _StreamSearch(stream, self.workers, wanted, (near or {}).get(stream)) for stream in self.streams
        ]
        for search in self._searches:
            if search.matches:
                self._rows[search.stream].found = search.matches.answer
            else:
                self._rows[search.stream].found = None
        for search in earlier:
            search.release()

    def refresh(self, near: Mapping[CapturedStream, int] | None = None) -> None:
        """Applies a change in a stream's decoding or marks. Whatever did not depend on that is kept."""
        self.set_filter(self.filter, near)

    def rows(self, stream: CapturedStream) -> MatchingRows:
        """Returns the stream's matches. The same object follows every change of filter."""
        return self._rows[stream]

    def __len__(self) -> int:
        return sum(map(len, self._rows.values()))

    @property
    def caveats(self) -> list[str]:
        return stream_caveats(self.streams)

    @property
    def filter_notes(self) -> list[str]:
        """Sentences on terms of the filter that probably do not mean what was intended."""
        doubts = Doubts()
        for search in self._searches:
            if search.matches:
                doubts.merge(search.matches.answer.doubts)
        return doubts.notes

    @property
    def content(self) -> ContentReport:
        """What the filter could not decode."""
        report = ContentReport()
        for search in self._searches:
            if search.matches:
                report.merge(search.matches.content)
        return report

    def snapshot(self) -> SearchStatus:
        parts = [search.progress() for search in self._searches]
        return SearchStatus(
            len(self),
            sum(part.scanned for part in parts),
            sum(part.total for part in parts),
            sum(part.unsearched for part in parts),
            all(part.done for part in parts),
            next((part.error for part in parts if part.error), None),
        )

    async def first_matches(self, count: int) -> None:
        """Waits until each stream has that many, or its scan has ended or been replaced."""
        rows_by_stream = self._rows  # `set_streams` may replace it during a wait
        for search in self._searches:
            if search.matches:
                rows = rows_by_stream[search.stream]
                await search.matches.wait(lambda rows=rows: len(rows) >= count)  # type: ignore[misc]

    def ask(self, query: Query[A], *, spread: bool = False) -> LiveQuery[A]:
        """Starts a query under the present filter. The caller closes it.

        With `spread`, an unfinished answer is from an even sample, and not from the rows scanned so far.
        """
        return LiveQuery(query, self.streams, self.workers, self.filter, spread=spread)

    async def refine(
        self, query: Query[A], patience: float, early_query: Query[A] | None = None
    ) -> AsyncGenerator[tuple[A, float]]:
        """Yields the answer for all the records, and before it, if that takes long, those for even samples.

        Each comes with the share of the records that it is from. See LiveQuery for the arguments. Use
        `aclosing`.
        """
        while self.is_uneven:
            await asyncio.sleep(_LOADING_POLL_SECONDS)
        live = LiveQuery(
            query,
            self.streams,
            self.workers,
            self.filter,
            spread=True,
            patience=patience,
            early_query=early_query,
        )
        shown = 0.0
        try:
            while shown < 1:
                await live.wait(lambda shown=shown: live.share > shown)  # type: ignore[misc]
                if error := live.progress().error:
                    raise error
                shown = live.share
                if shown == 1:
                    live.close()
                yield live.answer, shown
        finally:
            live.close()

    @property
    def is_uneven(self) -> bool:
        """Whether streams are still loading, each at its own pace, so that they cover different times."""
        return len(self.streams) > 1 and any(stream.is_loading for stream in self.streams)

    def histogram(self, most_bars: int, *, asked: Window = _UNBOUNDED) -> Histogram:
        """Returns bars over the filter's window, or else over the records and the time `asked` for."""
        times = [time for stream in self.streams for time in stream.capture.span or ()]
        if not times or not self._searches:
            return Histogram()
        for search in self._searches:
            search.forget_dropped()
        captured, window = range(min(times), max(times) + 1), self.filter.window
        start, stop = captured.start, captured.stop
        if window.since_ms is not None:
            start = window.since_ms
        elif asked.since_ms is not None:
            start = min(start, asked.since_ms)
        if window.until_ms is not None:
            stop = window.until_ms
        elif asked.until_ms is not None:
            stop = max(stop, asked.until_ms)
        return arrange(
            [search.traffic.answer for search in self._searches],
            [search.matches.answer.timeline for search in self._searches if search.matches],
            most_bars,
            axis=range(start, stop),
            unread=[time for search in self._searches for time in search.unread_times(captured)],
            counted=reduce(and_, (search.counted_time for search in self._searches)),
        )

    def fields(self) -> FieldList:
        """Returns the fields in a sample of all the records: the same object until there is something new."""
        state = [
            (search.fields, search.fields.answer.sampled, len(search.fields.answer.fields))
            for search in self._searches
        ]
        if state != self._fields_made_from:
            total = FieldCounts()
            for search in self._searches:
                total.merge(search.fields.answer)
            self._fields = total.listing()
            self._fields_made_from = state
        return self._fields

    def close(self) -> None:
        for search in self._searches:
            search.release()
        self._searches = []
