"""The query that counts one field's values, among the matches and among all records, in bounded memory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from heapq import nlargest
from itertools import chain, islice
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from k2tui.filters import EVERYTHING, Field, Filter, read_field, rows_within
from k2tui.filters.values import FieldValues
from k2tui.query.base import MatchedBlock, Query, Reach, unsearched_note
from k2tui.query.distribution import Distribution

MOST_VALUES = 100_000
LONGEST_VALUE = 1000  # a longer one is counted under its start and a digest of the whole

_MOST_CHARACTERS = 5_000_000
_COUNT = itemgetter(1)


class ValueCount(Struct, frozen=True):
    value: str
    matches: int
    total: int
    cut: bool = False  # `value` is only the start of it


class Ranking(Struct, frozen=True):
    """A field's commonest values. If a record held several, every count is of elements and not of records."""

    values: tuple[ValueCount, ...] = ()
    matches: int = 0  # what the counts among the matches are shares of
    total: int = 0
    matches_without: int = 0  # records that lack the field; each is one of `matches`
    total_without: int = 0
    distinct: int = 0  # among the matches
    forgotten: bool = False  # the matches hold more values than that
    undercount: int = 0  # above 0 once rare values had to be forgotten: any count may be this much too low
    unsearched: int = 0
    unit: Literal["record", "element"] = "record"
    matching_records: int = 0
    records: int = 0

    @property
    def caveats(self) -> list[str]:
        """Sentences on what is counted, and on how the counts may be wrong."""
        caveats = []
        if self.unit == "element":
            caveats.append(
                "Some records hold several values, so these are counts of elements and not of records."
            )
        if self.undercount:
            which = "a count" if self.forgotten else "a count among all records"
            caveats.append(f"Too many values to keep: {which} may be up to {self.undercount:,} too low.")
        if self.unsearched:
            caveats.append(unsearched_note(self.unsearched))
        return caveats


class _Counts:
    """Exact until it is full; then the rarer half is forgotten, as in Misra and Gries's summary."""

    def __init__(self) -> None:
        self.by_value: dict[str, int] = {}
        self.records = self.elements = self.without = self.undercount = 0
        self.numbers = Distribution()
        self._characters = 0

    def add(self, rows: list[tuple[str, ...]]) -> None:
        self.records += len(rows)
        self.without += rows.count(())
        counts: dict[str, int] = Counter(chain.from_iterable(rows))
        self.elements += sum(counts.values())
        self.numbers.add(counts)
        if max(map(len, counts), default=0) > LONGEST_VALUE:
            counts = {_shortened(value): count for value, count in counts.items()}
        self._include(counts)

    def merge(self, other: "_Counts") -> None:
        self.records += other.records
        self.elements += other.elements
        self.without += other.without
        self.undercount += other.undercount
        self.numbers.merge(other.numbers)
        self._include(other.by_value)

    def _include(self, counts: dict[str, int]) -> None:
        known = self.by_value
        sums = {value: known[value] + counts[value] for value in filter(known.__contains__, counts)}
        known.update(counts)
        known.update(sums)
        self._characters += sum(map(len, counts)) - sum(map(len, sums))
        while len(self.by_value) > MOST_VALUES or self._characters > _MOST_CHARACTERS:
            self._forget_rarer_half()

    def _forget_rarer_half(self) -> None:
        """Values that tie with the median go too, bar a few, or unique ids would be sorted over and over."""
        known, counts = self.by_value, sorted(self.by_value.values(), reverse=True)
        kept = max(counts.index(counts[len(counts) // 2]), len(counts) // 20)
        most_lost = counts[kept]
        above = {value: count for value, count in known.items() if count > most_lost}
        tied = (value for value, count in known.items() if count == most_lost)
        self.by_value = above | dict.fromkeys(islice(tied, kept - len(above)), most_lost)
        self.undercount += most_lost
        self._characters = sum(map(len, self.by_value))


def _shortened(value: str) -> str:
    if len(value) <= LONGEST_VALUE:
        return value
    return value[:LONGEST_VALUE] + blake2b(value.encode(errors="surrogatepass"), digest_size=16).hexdigest()


class ValueCounts:
    """The answer to TopValues. All records means those in the filter's window, so like is set beside like."""

    def __init__(self, *, filtered: bool) -> None:
        self.all = _Counts()
        self.matching = _Counts() if filtered else self.all
        self.unsearched = 0

    @property
    def distributions(self) -> dict[str, Distribution]:
        """The numbers of the `matches`, if there is a filter, and of `all`; none unless most are numbers."""
        if not (self.all.numbers.is_numeric or self.matching.numbers.is_numeric):
            return {}
        matches = {} if self.matching is self.all else {"matches": self.matching.numbers}
        return matches | {"all": self.all.numbers}

    def ranking(self, limit: int | None = None) -> Ranking:
        """Returns the values that the matches hold most often."""
        matching, everything = self.matching, self.all
        counts = matching.by_value
        top = nlargest(len(counts) if limit is None else limit, counts.items(), key=_COUNT)
        values = tuple(
            ValueCount(
                value[:LONGEST_VALUE],
                count,
                max(everything.by_value.get(value, 0), count),
                len(value) > LONGEST_VALUE,
            )
            for value, count in sorted(top, key=lambda item: (-item[1], item[0]))
        )
        return Ranking(
            values,
            matching.elements + matching.without,
            everything.elements + everything.without,
            matching.without,
            everything.without,
            len(counts),
            matching.undercount > 0,
            max(matching.undercount, everything.undercount),
            self.unsearched,
            "element" if everything.elements + everything.without > everything.records else "record",
            matching.records,
            everything.records,
        )


@dataclass(frozen=True)
class TopValues(Query[ValueCounts]):
    """Counts a field's values. `filter` must be the one that the driver runs."""

    field: Field
    filter: Filter = EVERYTHING

    reach = Reach.WINDOW
    rest_seconds = 0.25

    @property
    def reads_fields(self) -> bool:
        return bool(self.field.paths)

    def answer(self, blocks: Iterable[MatchedBlock]) -> ValueCounts:
        counts = ValueCounts(filtered=bool(self.filter.conditions))
        for matched in blocks:
            self._count(matched, counts)
        return counts

    def merge(self, total: ValueCounts, part: ValueCounts) -> ValueCounts:
        total.unsearched += part.unsearched
        total.all.merge(part.all)
        if total.matching is not total.all:
            total.matching.merge(part.matching)
        return total

    def _read(self, matched: MatchedBlock, rows: Sequence[int]) -> FieldValues:
        values, unsearched = read_field(self.field, matched.block, rows, matched.decoding)
        is_header = self.field.name and matched.block.spellings(self.field.name)
        if is_header and max(map(len, values), default=0) > 1:
            values = [tuple(dict.fromkeys(each)) for each in values]  # a header may repeat a field
        return FieldValues(values, unsearched)

    def _count(self, matched: MatchedBlock, counts: ValueCounts) -> None:
        rows = rows_within(self.filter.window, matched.block)
        values, unsearched = self._read(matched, rows)
        by_row = dict(zip(rows, values, strict=True))
        for row in unsearched:
            if not by_row[row]:  # it cannot be said to lack the field
                del by_row[row]
        counts.unsearched += max(len(unsearched), matched.unsearched)
        counts.all.add(list(by_row.values()))
        if counts.matching is not counts.all:
            counts.matching.add([by_row[row] for row in matched.rows if row in by_row])


class TopStreams(TopValues):
    """Counts records by the name of their stream."""

    def _read(self, matched: MatchedBlock, rows: Sequence[int]) -> FieldValues:
        return FieldValues([(matched.block.stream,)] * len(rows), [])


@dataclass(frozen=True)
class TopValuesOfEach(Query[list[ValueCounts]]):
    """Several fields' top values, from one reading of the records."""

    queries: Sequence[TopValues]

    reach = Reach.WINDOW

    def answer(self, blocks: Iterable[MatchedBlock]) -> list[ValueCounts]:
        blocks = list(blocks)
        return [query.answer(blocks) for query in self.queries]

    def merge(self, total: list[ValueCounts], part: list[ValueCounts]) -> list[ValueCounts]:
        return list(map(TopValues.merge, self.queries, total, part))
