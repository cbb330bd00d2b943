"""What is different about the matches?"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from k2tui.errors import UsageError
from k2tui.filters import Filter
from k2tui.query import Search
from k2tui.query.explain import Explanation, Finding, contrast, explain, explanations
from k2tui.query.sample import Sample, Sides
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope, not_shown, with_scope
from k2tui.units import format_share, plural

_COLUMNS = (
    AnswerColumn("MATCHES", CellKind.SHARE, has_bar=True),
    AnswerColumn("REST", CellKind.SHARE, has_bar=True),
    AnswerColumn("FILTER"),
)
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
        return self._present_explanation(explain(result, scope.filter))

    async def answers(self, search: Search) -> AsyncGenerator[Answer]:
        async with aclosing(explanations(search)) as improving:
            async for explanation, share in improving:
                yield with_scope(self._present_explanation(explanation), Scope.of_search(search, share))

    def _present_explanation(self, explanation: Explanation) -> Answer:
        findings = explanation.all_findings[: self.limit]
        weaker = len(explanation.all_findings) - len(findings)
        matches, others = plural(explanation.matches, "match"), plural(explanation.rest, "other record")
        has_remarks = any(map(_remark, findings))
        return Answer(
            columns=[*_COLUMNS, _NOTE] if has_remarks else _COLUMNS,
            table=[_row(finding, has_remarks=has_remarks) for finding in findings],
            summary=f"{matches} against {others}",
            why_empty=explanation.why_none if explanation.matches else "",
            caveats=[*not_shown(weaker, "weaker finding"), *explanation.caveats],
            is_cut=weaker > 0,
        )


def _remark(finding: Finding) -> str:
    if finding.is_symptom:
        return "symptom"
    return f"goes with {finding.goes_with}" if finding.goes_with else ""


def _row(finding: Finding, *, has_remarks: bool) -> AnswerRow:
    matches, rest = format_share(finding.matches), format_share(finding.rest)
    note = f"{finding.filter} holds for {matches} of the matches and {rest} of the rest."
    if finding.is_symptom:
        note += " It looks like part of the outcome, and not its cause."
    elif finding.goes_with:
        note += f" It goes with {finding.goes_with}, and adds little to that."
    remarks = [_remark(finding) or None] if has_remarks else []
    return AnswerRow(
        key=finding.filter,
        cells=[finding.matches, finding.rest, finding.filter, *remarks],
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
