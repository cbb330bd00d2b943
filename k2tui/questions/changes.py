"""What changed, when, and for whom? The method is in query/changes."""

import asyncio
import pickle
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from k2tui.errors import UsageError
from k2tui.filters import Filter, bracketed, with_window
from k2tui.filters.editing import spelled_value
from k2tui.model import DELIVERY_MS, Window
from k2tui.query import CapturedStream, LiveQuery, Search
from k2tui.query.base import named_caveats
from k2tui.query.changes import (
    AccountCounts,
    Baseline,
    Change,
    CountChanges,
    Coverage,
    StreamCounts,
    StreamRead,
    StreamReport,
    coverages,
    judge_stream,
    ranked_changes,
)
from k2tui.query.changes.wording import span_text
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope, StreamCoverage, not_shown, with_scope
from k2tui.units import now_ms, plural

USUAL_SINCE = "3h"

_POLL_SECONDS = 0.1
_REFRESH_SECONDS = 10  # between two judgements of one stream, as its records arrive
_SHORT_SHARE = 0.9  # a stream that was compared over less of the time than this is named

_STREAM = AnswerColumn("STREAM")
_COLUMNS = (
    AnswerColumn("#", CellKind.COUNT),
    AnswerColumn("BEGAN", CellKind.TIME),
    _STREAM,
    AnswerColumn("OVER TIME", CellKind.HISTORY),
    AnswerColumn("CHANGE"),
)


class ChangeRow(AnswerRow, frozen=True, kw_only=True):
    change: Change


@dataclass(frozen=True, kw_only=True)
class ChangesQuestion(Question[AccountCounts]):
    """Compares `window`, or all that was read. With `vs_ms`, the same window so long before is normal."""

    window: Window = Window()  # noqa: RUF009
    vs_ms: int | None = None
    clock: Callable[[], int] = now_ms  # says how far a live read has come

    @property
    def title(self) -> str:
        return "What changed?"

    @property
    def earlier_window(self) -> Window | None:
        since_ms, until_ms = self.window.since_ms, self.window.until_ms
        if self.vs_ms is None or since_ms is None or until_ms is None:
            return None
        return Window(since_ms - self.vs_ms, until_ms - self.vs_ms)

    def check(self, wanted: Filter) -> None:
        if self.vs_ms is not None and wanted.window != Window():
            raise UsageError(
                "The filter's since: or until: would leave out the earlier time that is taken for normal.",
                "Give the times with --since and --until instead.",
            )

    def query(self, scope: Scope) -> CountChanges:
        return CountChanges(self.window, self.earlier_window)

    def present(self, result: AccountCounts, scope: Scope, earlier: Scope | None = None) -> Answer:
        """`earlier` is the read of the earlier window, if that was a read of its own."""
        reads = self._reads(result.streams, scope.streams)
        covered = coverages(reads, self.window & scope.filter.window)
        baselines = self._baselines(result, earlier or scope)
        reports = [
            judge_stream(name, reads[name].counts, covered[name], baselines.get(name)) for name in covered
        ]
        unread = [stream.name for stream in scope.streams if stream.shortfall and not stream.covered]
        reports += [
            StreamReport(name, 0, is_sparse=True) for name in reads if name not in [*covered, *unread]
        ]
        answer = self._answer_of(reports, covered, scope, unread)
        if self.vs_ms is not None and (lacking := [name for name in covered if name not in baselines]):
            note = f"Compared only with itself, as nothing is left from {span_text(self.vs_ms)} earlier"
            return replace(answer, caveats=[*answer.caveats, f"{note}: {', '.join(lacking)}."])
        return answer

    async def answers(self, search: Search) -> AsyncGenerator[Answer]:
        """Judges each stream once its read is complete, and again as its records arrive."""
        watches = [_StreamWatch(stream, search, self.query(Scope())) for stream in search.streams]
        shown = None
        try:
            while True:
                for watch in watches:
                    watch.start_if_loaded()
                # The one that has waited longest goes first, and each answer is shown as soon as it is there.
                watch = min(watches, key=lambda watch: watch.due_at)
                if watch.due_at <= time.monotonic():
                    await self._judge(watch, watches, search)
                else:
                    await asyncio.sleep(_POLL_SECONDS)
                answer = self._live_answer(watches, search)
                if answer != shown:
                    yield (shown := answer)
        finally:
            for watch in watches:
                watch.close()

    async def _judge(self, watch: "_StreamWatch", watches: Sequence["_StreamWatch"], search: Search) -> None:
        # The other streams bound its time. Their captures say where they begin before they are counted.
        counts = {other.stream.name: other.counts for other in watches}
        reads = self._reads(counts, [StreamCoverage.of_capture(other.stream) for other in watches])
        name, share = watch.stream.name, watch.share
        coverage = coverages(reads, self.window & search.filter.window).get(name)
        report = StreamReport(name, 0, is_sparse=True)
        if coverage:
            frozen = pickle.dumps(counts[name])  # now, since the scan goes on adding to them
            report = await search.workers.run(_judge_frozen, name, frozen, coverage, share)
        watch.note_judged(report, coverage, share)

    def _live_answer(self, watches: Sequence["_StreamWatch"], search: Search) -> Answer:
        judged = [watch for watch in watches if watch.report]
        unread = [watch.stream.name for watch in judged if not watch.coverage and watch.stream.caveats]
        reports = [watch.report for watch in judged if watch.report and watch.stream.name not in unread]
        covered = {watch.stream.name: watch.coverage for watch in judged if watch.coverage}
        caveats = named_caveats([(watch.stream.name, watch.stream.caveats) for watch in judged])
        if waiting := [watch.stream.name for watch in watches if not watch.report]:
            caveats.insert(0, f"Still reading: {', '.join(waiting)}.")
        records = sum(len(watch.stream.capture) + 1 for watch in watches)
        unseen = sum((1 - watch.judged_share) * (len(watch.stream.capture) + 1) for watch in watches)
        scope = Scope(
            filter=search.filter, caveats=caveats, is_complete=not caveats, share_read=1 - unseen / records
        )
        return with_scope(self._answer_of(reports, covered, scope, unread), scope)

    def _reads(
        self, counts: Mapping[str, StreamCounts], streams: Sequence[StreamCoverage]
    ) -> dict[str, StreamRead]:
        """Returns what is known of each stream. A file's streams may have other names than the file."""
        reads = {name: StreamRead(own, None) for name, own in counts.items()}
        for stream in streams:
            own, covered = counts.get(stream.name) or StreamCounts(), stream.covered
            if covered and covered.until_ms is None:
                covered = Window(covered.since_ms, self.clock() - DELIVERY_MS)
            if covered == Window.spanning(own.span):  # a plain file's, which says no more than its records
                covered = None
            if stream.covered or stream.name in counts or not counts:
                reads[stream.name] = StreamRead(own, covered, stream.gaps)
        return reads

    def _baselines(self, result: AccountCounts, scope: Scope) -> dict[str, Baseline]:
        window = self.earlier_window
        if self.vs_ms is None or window is None:
            return {}
        reads = self._reads(result.earlier, scope.streams)
        if not any(read.counts.records for read in reads.values()):
            return {}  # that more likely lacks history than traffic
        return {
            name: Baseline(reads[name].counts, coverage, self.vs_ms)
            for name, coverage in coverages(reads, window).items()
        }

    def _answer_of(
        self,
        reports: Sequence[StreamReport],
        covered: Mapping[str, Coverage],
        scope: Scope,
        unread: Sequence[str],
    ) -> Answer:
        changes = ranked_changes(reports)
        judged = [report for report in reports if not report.is_sparse]
        lengths = {report.stream: covered[report.stream].length_ms for report in judged}
        longest_ms = max(lengths.values(), default=0)
        records = plural(sum(report.records for report in judged), "record")
        compared = f"{plural(len(judged), 'stream')}, over {span_text(longest_ms)} and {records}"
        if self.vs_ms is not None:
            compared += f", against {span_text(self.vs_ms)} earlier"
        caveats = named_caveats([(report.stream, report.caveats) for report in reports])
        if unread:
            caveats.append(f"Not read, so not compared: {', '.join(unread)}.")
        if sparse := [
            f"{report.stream} ({plural(report.records, 'record')})" for report in reports if report.is_sparse
        ]:
            caveats.append(f"Too sparse or too brief to judge: {', '.join(sparse)}.")
        if short := [
            f"{name} ({span_text(length)})"
            for name, length in lengths.items()
            if length < _SHORT_SHARE * longest_ms
        ]:
            caveats.append(f"Compared over less time, as no more was retained or read: {', '.join(short)}.")
        if gapped := [name for name in lengths if covered[name].gaps]:
            caveats.append(f"The time of a gap in the read was left out: {', '.join(gapped)}.")
        shown = changes[: self.limit]
        return Answer(
            columns=_COLUMNS,
            table=[_row(change, scope.filter) for change in shown],
            summary=f"{plural(len(changes), 'change')} in {compared}" if judged else "",
            why_empty=f"No change was found in {compared}." if judged else "Nothing could be compared.",
            caveats=[*caveats, *not_shown(len(changes) - len(shown), "lesser change")],
            is_cut=len(shown) < len(changes),
        )


def _row(change: Change, wanted: Filter) -> ChangeRow:
    typed = with_window(wanted.expanded, Window(), {})
    terms = [f"stream:{spelled_value(change.stream)}", typed and bracketed(typed), change.conditions]
    selection = with_window(" ".join(filter(None, terms)), change.window, {})
    return ChangeRow(
        key=f"{change.stream} {change.kind} {change.conditions}",
        cells=[change.group, change.at_ms, change.stream, change.chart, change.summary],
        data={
            "stream": change.stream,
            "at_ms": change.at_ms,
            "until_ms": change.until_ms,
            "kind": str(change.kind),
            "summary": change.summary,
            "filter": selection,
            "before": change.before,
            "after": change.after,
            "group": change.group,
        },
        filter=selection,
        note=change.summary,
        is_minor=change.until_ms is not None,
        change=change,
    )


def _judge_frozen(stream: str, counts: bytes, coverage: Coverage, share: float) -> StreamReport:
    return judge_stream(stream, pickle.loads(counts), coverage, share=share)


class _StreamWatch:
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
            self._live = LiveQuery(self._query, [self.stream], search.workers, search.filter, spread=True)
        if self._live and (error := self._live.progress().error):
            raise error

    @property
    def share(self) -> float:
        return self._live.share if self._live else 0.0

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
        return float("inf")

    @property
    def _state(self) -> object:
        return self.stream.covered, self.counts.records.total()

    def note_judged(self, report: StreamReport, coverage: Coverage | None, share: float) -> None:
        self.report, self.coverage, self.judged_share = report, coverage, share
        self._judged_at, self._judged_state = time.monotonic(), self._state

    def close(self) -> None:
        if self._live:
            self._live.close()
