"""How many records match?"""

from dataclasses import dataclass

from k2tui.query import Count
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope
from k2tui.units import plural


@dataclass(frozen=True, kw_only=True)
class CountQuestion(Question[int]):
    """`limit` is the most matches to count."""

    @property
    def title(self) -> str:
        return "Count of the matches"

    def query(self, scope: Scope) -> Count:
        return Count()

    def present(self, result: int, scope: Scope) -> Answer:
        count = result
        if self.limit is not None:
            count = min(result, self.limit)
        data = {"count": count, "records": scope.records, "unsearched": scope.unsearched}
        return Answer(
            columns=[AnswerColumn("COUNT", CellKind.COUNT)],
            table=[AnswerRow(key="count", cells=[count], data=data, text=str(count))],
            summary=f"{plural(count, 'match')} of {plural(scope.records, 'record')}",
        )
