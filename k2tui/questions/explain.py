"""What is different about the matches?"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from msgspec.structs import replace

from k2tui.errors import UsageError
from k2tui.filters import Filter
from k2tui.query import Search
from k2tui.query.explain import Explanation, Finding, contrast, explain, explanations
from k2tui.query.sample import Sample, Sides
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope, not_shown, with_scope
from k2tui.units import format_share, plural

_MOST_FOLDED_SHOWN = 2  # on the screen, under one finding

_SHARES = (
    AnswerColumn("MATCHES", CellKind.SHARE, has_bar=True),
    AnswerColumn("REST", CellKind.SHARE, has_bar=True),
)
_FILTER = AnswerColumn("FILTER")
_FINDING = AnswerColumn("FINDING")
_NOTE = AnswerColumn("NOTE", is_optional=True)


@dataclass(frozen=True, kw_only=True)
class ExplainQuestion(Question[Sides]):
    @property
    def title(self) -> str:
        return "What is different about the matches?"

    def check(self, wanted: Filter) -> None:
        if wanted.is_empty:
            raise UsageError(
                "This needs a filter, since it compares the matches with the rest.",
                "Give one for what went wrong (status>=500), or for a time (since:10:00).",
            )

    def query(self, scope: Scope) -> Sample:
        return contrast(scope.filter)

    def present(self, result: Sides, scope: Scope) -> Answer:
        return self._with_filters(explain(result, scope.filter))

    async def answers(self, search: Search) -> AsyncGenerator[Answer]:
        async with aclosing(explanations(search)) as improving:
            async for explanation, share in improving:
                yield with_scope(self._in_words(explanation), Scope.of_search(search, share))

    def _with_filters(self, explanation: Explanation) -> Answer:
        """Lists every finding by its filter, which the next command can take."""
        findings = explanation.all_findings[: self.limit]
        has_remarks = any(map(_remark, findings))
        columns = [*_SHARES, _FILTER]
        if has_remarks:
            columns.append(_NOTE)
        rows = []
        for finding in findings:
            texts: list[str | None] = [finding.filter]
            if has_remarks:
                texts.append(_remark(finding) or None)
            rows.append(_row(finding, texts))
        weaker = len(explanation.all_findings) - len(rows)
        matches, others = plural(explanation.matches, "match"), plural(explanation.rest, "other record")
        why_empty = ""
        if explanation.matches:
            why_empty = explanation.why_none
        return Answer(
            columns=columns,
            table=rows,
            summary=f"{matches} against {others}",
            why_empty=why_empty,
            caveats=[*not_shown(weaker, "weaker finding"), *explanation.caveats],
            is_cut=weaker > 0,
        )

    def _in_words(self, explanation: Explanation) -> Answer:
        """Shows the few leading findings, each above the best of those that go with it. Export gets all."""
        rows = []
        for finding in explanation.findings:
            words = finding.words
            if finding.is_symptom:
                words = f"symptom: {words}"
            rows.append(_row(finding, [words]))
            for folded in finding.folded[:_MOST_FOLDED_SHOWN]:
                rows.append(_row(folded, [f"  └ {folded.words}"]))
        whole = self._with_filters(explanation)
        summary = whole.summary
        if len(whole.table) > len(rows):
            summary += f" · {plural(len(whole.table) - len(rows), 'weaker finding')} in the export"
        return replace(whole, columns=[*_SHARES, _FINDING], table=rows, unfolded=whole, summary=summary)


def _remark(finding: Finding) -> str:
    if finding.is_symptom:
        return "symptom"
    if finding.goes_with:
        return f"goes with {finding.goes_with}"
    return ""


def _row(finding: Finding, texts: list[str | None]) -> AnswerRow:
    matches = format_share(finding.matches)
    rest = format_share(finding.rest)
    note = f"{finding.filter} holds for {matches} of the matches and {rest} of the rest."
    if finding.is_symptom:
        note += " It looks like part of the outcome, and not its cause."
    elif finding.goes_with:
        note += f" It goes with {finding.goes_with}, and adds little to that."
    return AnswerRow(
        key=finding.filter,
        cells=[finding.matches, finding.rest, *texts],
        data={
            "filter": finding.filter,
            "matches": finding.matches,
            "rest": finding.rest,
            "goes_with": finding.goes_with or None,
            "symptom": finding.is_symptom,
            "words": finding.words,
            "missing": finding.is_missing,
        },
        filter=finding.filter,
        note=note,
        is_minor=bool(_remark(finding)),
    )
