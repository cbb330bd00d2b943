"""What changed, when, and for whom? The method is in query/changes."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from k2tui.errors import UsageError
from k2tui.filters import Filter, bracketed, with_window
from k2tui.filters.editing import spelled_value
from k2tui.model import DELIVERY_MS, Window
from k2tui.query import Search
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
from k2tui.query.changes.watch import StreamWatch
from k2tui.query.changes.wording import span_text
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope, StreamCoverage, not_shown, with_scope
from k2tui.units import now_ms, plural

USUAL_SINCE = "3h"

_POLL_SECONDS = 0.1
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
        since_ms = self.window.since_ms
        until_ms = self.window.until_ms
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
        watches = [StreamWatch(stream, search, self.query(Scope())) for stream in search.streams]
        shown = None
        try:
            while True:
                for watch in watches:
                    watch.start_if_loaded()
                # The one that has waited longest goes first, and each answer is shown as soon as it is there.
                watch = min(watches, key=lambda watch: watch.due_at)
                if watch.due_at <= time.monotonic():
                    await watch.judge(self._coverages(watches, search.filter).get(watch.stream.name))
                else:
                    await asyncio.sleep(_POLL_SECONDS)
                answer = self._live_answer(watches, search)
                if answer != shown:
                    shown = answer
                    yield answer
        finally:
            for watch in watches:
                watch.close()

    def _coverages(self, watches: Sequence[StreamWatch], wanted: Filter) -> dict[str, Coverage]:
        counts = {watch.stream.name: watch.counts for watch in watches}
        reads = self._reads(counts, [StreamCoverage.of_capture(watch.stream) for watch in watches])
        return coverages(reads, self.window & wanted.window)

    def _live_answer(self, watches: Sequence[StreamWatch], search: Search) -> Answer:
        judged = [watch for watch in watches if watch.report]
        unread = [watch.stream.name for watch in judged if not watch.coverage and watch.stream.caveats]
        reports = [watch.report for watch in judged if watch.report and watch.stream.name not in unread]
        covered = {watch.stream.name: watch.coverage for watch in judged if watch.coverage}
        caveats_by_stream = []
        for watch in watches:
            own = []
            if watch.report:
                own = watch.stream.caveats
            caveats_by_stream.append((watch.stream.name, own))
        caveats = named_caveats(caveats_by_stream)
        waiting = [watch.stream for watch in watches if not watch.report]
        if counting := [stream.name for stream in waiting if not stream.is_loading]:
            caveats.insert(0, f"Still comparing: {', '.join(counting)}.")
        if loading := [stream.name for stream in waiting if stream.is_loading]:
            caveats.insert(0, f"Still reading: {', '.join(loading)}.")
        records = sum(len(watch.stream.capture) + 1 for watch in watches)
        unseen = sum((1 - watch.judged_share) * (len(watch.stream.capture) + 1) for watch in watches)
        scope = Scope(
            filter=search.filter, caveats=caveats, is_complete=not caveats, share_read=1 - unseen / records
        )
        answer = self._answer_of(reports, covered, scope, unread)
        if waiting and not answer.summary:
            answer = replace(answer, summary="No stream is compared yet")
        return with_scope(answer, scope)

    def _reads(
        self, counts: Mapping[str, StreamCounts], streams: Sequence[StreamCoverage]
    ) -> dict[str, StreamRead]:
        """Returns what is known of each stream. A file's streams may have other names than the file."""
        reads = {name: StreamRead(own, None) for name, own in counts.items()}
        for stream in streams:
            own = counts.get(stream.name) or StreamCounts()
            covered = stream.covered
            if covered and covered.until_ms is None:
                covered = Window(covered.since_ms, self.clock() - DELIVERY_MS)
            if covered == Window.spanning(own.span):  # a plain file covers only its records' span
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
            return {}  # more likely nothing is retained from then than that nothing was sent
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
        sparse = [
            f"{report.stream} ({plural(report.records, 'record')})" for report in reports if report.is_sparse
        ]
        if sparse:
            caveats.append(f"Too sparse or too brief to judge: {', '.join(sparse)}.")
        short = [
            f"{name} ({span_text(length)})"
            for name, length in lengths.items()
            if length < _SHORT_SHARE * longest_ms
        ]
        if short:
            caveats.append(f"Compared over less time, as no more was retained or read: {', '.join(short)}.")
        if gapped := [name for name in lengths if covered[name].gaps]:
            caveats.append(f"The time of a gap in the read was left out: {', '.join(gapped)}.")
        sampled = [
            f"{report.stream} ({math.floor(100 * report.counted_share)}%)"
            for report in judged
            if report.counted_share < 1
        ]
        if sampled:
            caveats.append(f"Volumes are exact, but values are from an even sample: {', '.join(sampled)}.")
        shown = changes[: self.limit]
        summary = ""
        why_empty = "Nothing could be compared."
        if judged:
            summary = f"{plural(len(changes), 'change')} in {compared}"
            why_empty = f"No change was found in {compared}."
        return Answer(
            columns=_COLUMNS,
            table=[_row(change, scope.filter) for change in shown],
            summary=summary,
            why_empty=why_empty,
            caveats=[*caveats, *not_shown(len(changes) - len(shown), "lesser change")],
            is_cut=len(shown) < len(changes),
        )


def _row(change: Change, wanted: Filter) -> ChangeRow:
    typed = with_window(wanted.expanded, Window(), {})
    if typed:
        typed = bracketed(typed)
    terms = [f"stream:{spelled_value(change.stream)}", typed, change.conditions]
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
            "before": round(change.before, 9),
            "after": round(change.after, 9),
            "group": change.group,
        },
        filter=selection,
        note=change.summary,
        is_minor=change.until_ms is not None,
        change=change,
    )
