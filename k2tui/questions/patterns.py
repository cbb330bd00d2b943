"""Which patterns do a field's values follow, and when did each begin?"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from k2tui.capture import NO_TIME
from k2tui.filters import Field
from k2tui.printable import shortened
from k2tui.query import Search
from k2tui.query.pattern_counts import PatternCounts
from k2tui.query.patterns import Pattern, PatternList, Patterns, list_patterns, pattern_lists
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope, not_shown, with_scope
from k2tui.units import plural

_LONGEST_EXAMPLE = 220
_NEW_AFTER = 0.1  # a pattern stands out if it was first seen after this share of the time covered

_COUNT = AnswerColumn("COUNT", CellKind.COUNT)
_OVER_TIME = AnswerColumn("OVER TIME", CellKind.HISTORY)
_FIRST_SEEN = AnswerColumn("FIRST SEEN", CellKind.TIME)
_PATTERN = AnswerColumn("PATTERN")


@dataclass(frozen=True, kw_only=True)
class PatternsQuestion(Question[PatternCounts]):
    """With no `limit`, every pattern is listed."""

    field: Field

    screen_limit = 500
    text_limit = 50

    @property
    def title(self) -> str:
        name = "the content" if self.field.path == () else self.field.label
        return f"Patterns of {name}"

    def query(self, scope: Scope) -> Patterns:
        return Patterns(self.field)

    def present(self, result: PatternCounts, scope: Scope) -> Answer:
        return self._present_list(list_patterns(result, self.field, self.limit))

    async def answers(self, search: Search) -> AsyncGenerator[Answer]:
        async with aclosing(pattern_lists(search, self.field, self.limit or self.screen_limit)) as listings:
            async for listing, share in listings:
                yield with_scope(self._present_list(listing), Scope.of_search(search, share))

    def _present_list(self, listing: PatternList) -> Answer:
        has_times = listing.last_ms != NO_TIME
        rarer = listing.distinct - len(listing.patterns)
        caveats = []
        if listing.without:
            caveats.append(f"{plural(listing.without, 'match')} had no {self.field}.")
        columns = [_COUNT, _PATTERN]
        if has_times:
            columns = [_COUNT, _OVER_TIME, _FIRST_SEEN, _PATTERN]
        return Answer(
            columns=columns,
            table=[_row(pattern, listing, has_times=has_times) for pattern in listing.patterns],
            summary=f"{plural(listing.distinct, 'pattern')} in {plural(listing.records, 'record')}",
            caveats=[*caveats, *not_shown(rarer, "rarer pattern"), *listing.caveats],
            is_cut=rarer > 0,
        )


def _row(pattern: Pattern, listing: PatternList, *, has_times: bool) -> AnswerRow:
    times = [pattern.history, pattern.first_ms] if has_times else []
    notable = set()
    if pattern.first_ms - listing.first_ms > _NEW_AFTER * (listing.last_ms - listing.first_ms):
        notable = {_OVER_TIME.title, _FIRST_SEEN.title}
    return AnswerRow(
        key=pattern.filter,
        cells=[pattern.count, *times, pattern.pattern],
        data={
            "pattern": pattern.pattern,
            "count": pattern.count,
            "example": pattern.example,
            "filter": pattern.filter,
            "first_ms": pattern.first_ms or None,
        },
        filter=pattern.filter,
        note=f"For example: {shortened(pattern.example, _LONGEST_EXAMPLE)}",
        notable=frozenset(notable),
    )
