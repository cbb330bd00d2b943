"""Which headers and fields do the matches have, of what types, and since when?"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from msgspec.structs import replace

from k2tui.errors import FilterError
from k2tui.filters import Field, term
from k2tui.printable import shortened
from k2tui.query import FieldList, Fields, Search, SeenField
from k2tui.query.base import unsearched_note
from k2tui.query.fields import MOST_FIELDS, FieldCounts
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope
from k2tui.units import plural

_EXAMPLES = 3
_LONGEST_EXAMPLE = 24
# A field's first or last time is highlighted if the field was absent for over this share of the time,
# and over this many records would have had it at its usual rate.
_TELLING_SHARE = 0.05
_TELLING_RECORDS = 20

_FIELD = AnswerColumn("FIELD")
_TYPES = AnswerColumn("TYPES")
_SHARE = AnswerColumn("SHARE", CellKind.SHARE)
_FIRST = AnswerColumn("FIRST", CellKind.TIME)
_LAST = AnswerColumn("LAST", CellKind.TIME)
_EXAMPLE_VALUES = AnswerColumn("EXAMPLES", is_optional=True)


@dataclass(frozen=True, kw_only=True)
class DescribeQuestion(Question[FieldCounts]):
    """`limit` is the number of examples of each field."""

    screen_limit = 12
    is_searchable = True

    @property
    def title(self) -> str:
        return "Headers and fields"

    def query(self, scope: Scope) -> Fields:
        return Fields()

    def present(self, result: FieldCounts, scope: Scope) -> Answer:
        listing = result.listing()
        times = [
            time for seen in listing.fields for time in (seen.first_ms, seen.last_ms) if time is not None
        ]
        span = (min(times), max(times)) if times else None
        headers = sum(seen.header is not None for seen in listing.fields)
        counts = f"{plural(headers, 'header')} and {plural(len(listing.fields) - headers, 'field')}"
        noun = "record" if scope.filter.is_empty else "match"
        among = plural(listing.sampled, noun)
        caveats = []
        if listing.crowded:
            caveats.append(f"There are more fields than these, which are the {MOST_FIELDS} commonest.")
        if listing.unsearched > scope.unsearched:
            caveats.append(unsearched_note(listing.unsearched))
        time_columns = [_FIRST, _LAST] if span else []
        return Answer(
            columns=[_FIELD, _TYPES, _SHARE, *time_columns, _EXAMPLE_VALUES],
            table=[self._row(seen, listing, span, scope) for seen in listing.fields],
            summary=f"{counts} in {among}",
            caveats=caveats,
        )

    async def answers(self, search: Search) -> AsyncGenerator[Answer]:
        """Adds the fields that only other records are known to have, so that the user can still pick them."""
        async with aclosing(super().answers(search)) as answers:
            async for answer in answers:
                listed = {row.field for row in answer.table}
                share = None  # unknown
                if answer.complete and not answer.caveats:
                    share = 0.0
                others = [seen.field for seen in search.fields().fields if seen.field not in listed]
                unlisted = [_unlisted_row(field, share, answer) for field in others]
                yield replace(answer, table=[*answer.table, *unlisted])

    def row_for(self, typed: str, answer: Answer) -> AnswerRow | None:
        """A path that is not listed can still be counted, filtered on or made a column."""
        try:
            return _unlisted_row(Field.parse(typed), None, answer)
        except FilterError:
            return None

    def _row(
        self, seen: SeenField, listing: FieldList, span: tuple[int, int] | None, scope: Scope
    ) -> AnswerRow:
        examples = list(seen.values[: self.limit or _EXAMPLES])
        example_text = ", ".join(shortened(value, _LONGEST_EXAMPLE) or '""' for value in examples)
        times = [seen.first_ms, seen.last_ms] if span else []
        notable = set()
        if len(seen.types) > 1:
            notable.add(_TYPES.title)
        if span and scope.share_read == 1:
            for column, time, edge in zip((_FIRST, _LAST), times, span, strict=True):
                if time is None:
                    continue
                absence = abs(time - edge) / (span[1] - span[0] + 1)
                if absence > _TELLING_SHARE and absence * seen.share * listing.sampled > _TELLING_RECORDS:
                    notable.add(column.title)
        note = ""
        if seen.varied and examples:
            note = f"Many values: {example_text}"
        elif examples:
            note = f"{plural(len(seen.values), 'value')}: {example_text}"
        return AnswerRow(
            key=str(seen.field),
            cells=[str(seen.field), ",".join(seen.types), seen.share, *times, example_text],
            data={
                "field": str(seen.field),
                "types": list(seen.types),
                "share": seen.share,
                "first_ms": seen.first_ms,
                "last_ms": seen.last_ms,
                "examples": examples,
            },
            filter=term(seen.field, None),
            text=str(seen.field),
            field=seen.field,
            note=note,
            notable=frozenset(notable),
        )


def _unlisted_row(field: Field, share: float | None, answer: Answer) -> AnswerRow:
    known = {_FIELD: str(field), _SHARE: share}
    return AnswerRow(
        key=str(field),
        cells=[known.get(column) for column in answer.columns],
        data=None,
        filter=term(field, None),
        text=str(field),
        field=field,
        is_minor=True,
    )
