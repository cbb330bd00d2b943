"""Keeps one captured stream's changes current: counts it as it grows, and judges the counts in a worker."""

import math
import pickle
import time

from k2tui.query.captures import CapturedStream, LiveQuery
from k2tui.query.changes.axis import Coverage
from k2tui.query.changes.counting import AccountCounts, CountChanges, StreamCounts
from k2tui.query.changes.report import StreamReport, judge_stream
from k2tui.query.changes.thinning import step_for
from k2tui.query.search import Search

_REFRESH_SECONDS = 10  # between two judgements, as records arrive


class StreamWatch:
    """One stream's running counts, and what they were last found to say."""

    def __init__(self, stream: CapturedStream, search: Search, query: CountChanges) -> None:
        self.stream = stream
        self.report: StreamReport | None = None
        self.coverage: Coverage | None = None
        self.judged_share = 0.0
        self._search = search
        self._query = query
        self._live: LiveQuery[AccountCounts] | None = None
        self._judged_at = 0.0
        self._judged_state: object = None

    def start_if_loaded(self) -> None:
        if self._live is None and not self.stream.is_loading:
            search = self._search
            self._live = LiveQuery(
                self._query.with_most_step(step_for(len(self.stream.capture))),
                [self.stream],
                search.workers,
                search.filter,
                spread=True,
                early_query=self._query.with_most_step(1),  # its records are a sample already
            )
        if self._live and (error := self._live.progress().error):
            raise error

    @property
    def share(self) -> float:
        if self._live:
            return self._live.share
        return 0.0

    @property
    def counts(self) -> StreamCounts:
        if self._live and self.share:
            return self._live.answer.streams[self.stream.name]
        return StreamCounts.spanning(self.stream.capture.span or ())

    @property
    def due_at(self) -> float:
        """When it should next be judged, by the monotonic clock."""
        if self.share > self.judged_share:
            return self._judged_at
        is_live = self.stream.covered is not None and self.stream.covered.until_ms is None
        has_caught_up = self._live is not None and self._live.has_caught_up_once
        if has_caught_up and (is_live or self._state != self._judged_state):
            return self._judged_at + _REFRESH_SECONDS
        return math.inf

    @property
    def _state(self) -> object:
        return self.stream.covered, self.counts.records.total()

    async def judge(self, coverage: Coverage | None) -> None:
        name, share, state = self.stream.name, self.share, self._state
        report = StreamReport(name, 0, is_sparse=True)
        if coverage:
            frozen = pickle.dumps(self.counts)  # now, since the scan goes on adding to them
            report = await self._search.workers.run(_judge_frozen, name, frozen, coverage, share)
        self.report, self.coverage, self.judged_share = report, coverage, share
        self._judged_at, self._judged_state = time.monotonic(), state

    def close(self) -> None:
        if self._live:
            self._live.close()


def _judge_frozen(stream: str, counts: bytes, coverage: Coverage, share: float) -> StreamReport:
    return judge_stream(stream, pickle.loads(counts), coverage, share=share)
