"""Which values does a field have most often, among the matches and among all records?"""

from dataclasses import dataclass
from typing import Any

from k2tui.filters import Field
from k2tui.query import Ranking, TopValues, ValueCount
from k2tui.query.top import TopStreams, ValueCounts
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.questions.base import Question, Scope, not_shown
from k2tui.units import plural

_VALUES = 20
_NOTABLE_RATIO = 2  # times as common among the matches as among all records, or as rare
_STREAM = Field.parse("stream")
_RATIO = AnswerColumn("RATIO", CellKind.RATIO)


@dataclass(frozen=True, kw_only=True)
class TopQuestion(Question[ValueCounts]):
    """Where records name their streams, the field `stream` is that name."""

    field: Field

    screen_limit = 200

    @property
    def title(self) -> str:
        return f"Top values of {self.field.label}"

    def query(self, scope: Scope) -> TopValues:
        counts_streams = self.field == _STREAM and scope.names_streams
        query = TopStreams if counts_streams else TopValues
        return query(self.field, scope.filter, compares_times=scope.has_other_times)

    def present(self, result: ValueCounts, scope: Scope) -> Answer:
        ranking = result.ranking(self.limit or _VALUES)
        is_filtered = ranking.is_filtered
        values = [*ranking.values, *ranking.missing]
        if self.limit and self.limit != self.screen_limit:
            del values[self.limit :]  # a limit that the user gave holds for both kinds
        table = [self._row(value, ranking) for value in values]
        distributions = result.distributions
        if distributions and table and table[0].data:  # on the first row, so that every row is still a value
            figures: dict[str, object] = {}
            for name, numbers in distributions.items():
                summary = numbers.summary()
                figures[name] = summary.as_json() if summary else None
            table[0].data["distribution"] = {"matches": figures["all"]} | figures

        caveats = []
        if ranking.matches_without:
            table.append(self._missing_row(ranking, is_filtered=is_filtered))
            caveats.append(f"{plural(ranking.matches_without, 'match')} had no {self.field}.")
        rarer = ranking.distinct - sum(value.matches > 0 for value in values)
        caveats += [*not_shown(rarer, "rarer value"), *ranking.caveats]
        if distributions:
            caveats += distributions["all"].caveats

        among = plural(ranking.records, "record")
        if is_filtered:
            among = f"{plural(ranking.matching_records, 'match')} of {among}"
        found = plural(ranking.distinct, "value")
        if ranking.forgotten:
            found = f"Over {found}"
        return Answer(
            columns=_columns(ranking, is_filtered=is_filtered),
            table=table,
            summary=f"{found} in {among}",
            caveats=caveats,
            is_cut=rarer > 0,
            distributions=distributions,
            suggests_patterns=not distributions and _nearly_all_differ(ranking),
        )

    def _row(self, value: ValueCount, ranking: Ranking) -> AnswerRow:
        data = {"value": value.value, "matches": value.matches, "total": value.total, "cut": value.cut}
        data["filter"] = value.filter or None
        if ranking.unit == "element":
            data["unit"] = ranking.unit
        figures = _figures(value.matches, value.total, ranking, is_filtered=ranking.is_filtered)
        if value.cut:
            note = "This value is too long to be kept whole. Filter on a part of it."
            return AnswerRow(key=f"={value.value}", cells=[f"{value.value}…", *figures], data=data, note=note)
        ratio = _ratio(value.matches, value.total, ranking)
        notable = set()
        if ratio >= _NOTABLE_RATIO or value.matches == 0:
            notable.add(_RATIO.title)
        return AnswerRow(
            key=f"={value.value}",
            cells=[value.value, *figures],
            data=data,
            filter=value.filter,
            text=value.value,
            notable=frozenset(notable),
        )

    def _missing_row(self, ranking: Ranking, *, is_filtered: bool) -> AnswerRow:
        figures = _figures(ranking.matches_without, ranking.total_without, ranking, is_filtered=is_filtered)
        return AnswerRow(
            key="missing",
            cells=["(missing)", *figures],
            data=None,
            filter=ranking.without_filter,
            is_minor=True,
        )


def _columns(ranking: Ranking, *, is_filtered: bool) -> list[AnswerColumn]:
    value = AnswerColumn("VALUE")
    total = AnswerColumn(f"{ranking.unit.upper()}S", CellKind.COUNT)
    share = AnswerColumn("SHARE", CellKind.SHARE, has_bar=True)
    if not is_filtered:
        return [value, total, share]
    of_all = AnswerColumn("OF ALL", CellKind.SHARE, has_bar=True)
    return [value, AnswerColumn("MATCHES", CellKind.COUNT), share, total, of_all, _RATIO]


def _figures(matches: int, total: int, ranking: Ranking, *, is_filtered: bool) -> list[Any]:
    """Returns the cells that follow a value."""
    share = matches / (ranking.matches or 1)
    if not is_filtered:
        return [matches, share]
    return [matches, share, total, total / ranking.total, _ratio(matches, total, ranking)]


def _ratio(matches: int, total: int, ranking: Ranking) -> float:
    return (matches / (ranking.matches or 1)) / (total / ranking.total)


def _nearly_all_differ(ranking: Ranking) -> bool:
    present = ranking.matches - ranking.matches_without
    return ranking.forgotten or ranking.distinct > max(present // 3, 20)
