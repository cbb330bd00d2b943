"""The query that counts one field's values, among the matches and among all records, in bounded memory."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from heapq import nlargest
from itertools import chain, islice
from operator import itemgetter
from typing import Literal
from urllib.parse import unquote_plus

from msgspec import Struct

from k2tui.filters import EVERYTHING, Field, Filter, rows_within, term
from k2tui.filters.compare import shortest_number
from k2tui.filters.editing import spelled_value, spelling_term
from k2tui.filters.values import NULL_STRING, FieldValues, TypedValues, read_typed_field
from k2tui.model import Window
from k2tui.query.base import MatchedBlock, Query, Reach, unsearched_note
from k2tui.query.distribution import Distribution
from k2tui.query.field_names import are_related, named_fields

MOST_VALUES = 100_000
LONGEST_VALUE = 1000  # a longer one is counted under its start and a digest of the whole

_MOST_CHARACTERS = 5_000_000
_MOST_MISSING = 5
_FEWEST_EXPECTED = 3  # matches; if fewer would have a value, its absence may well be chance
_COUNT = itemgetter(1)
_LONGER_SPELLING = re.compile(r"-0|-?[0-9]+\.[0-9]*0|-?[0-9.]+[eE][-+]?[0-9]+")  # of a number


class ValueCount(Struct, frozen=True):
    value: str
    matches: int
    total: int
    cut: bool = False  # `value` is only the start of it
    filter: str = ""  # finds just the records with this value; empty if it is cut


class Ranking(Struct, frozen=True):
    """A field's commonest values. If a record held several, every count is of elements and not of records."""

    values: tuple[ValueCount, ...] = ()
    matches: int = 0  # what the counts among the matches are shares of
    total: int = 0
    matches_without: int = 0  # records that lack the field; each is one of `matches`
    total_without: int = 0
    distinct: int = 0  # among the matches
    forgotten: bool = False  # rare values were dropped, so the matches hold more than `distinct`
    undercount: int = 0  # above 0 once rare values had to be forgotten: any count may be this much too low
    unsearched: int = 0
    unit: Literal["record", "element"] = "record"
    matching_records: int = 0
    records: int = 0
    missing: tuple[ValueCount, ...] = ()  # further values, common in the rest, that the matches (nearly) lack
    without_filter: str = ""  # finds the records that lack the field
    is_filtered: bool = False  # the matches are set beside other records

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
        """Most values that tie with the median go too. Otherwise unique ids would be sorted too often."""
        known = self.by_value
        counts = sorted(known.values(), reverse=True)
        above_median = counts.index(counts[len(counts) // 2])
        kept = max(above_median, len(counts) // 20)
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
    """The answer to TopValues: the counts among the matches, and among all that they are set beside."""

    def __init__(self, query: "TopValues") -> None:
        self.all = _Counts()
        if query.is_filtered:
            self.matching = _Counts()
        else:
            self.matching = self.all
        self.unsearched = 0
        self.has_literals = False  # some values are numbers or booleans in JSON
        self._query = query

    @property
    def distributions(self) -> dict[str, Distribution]:
        """The numbers of the `matches`, if there is a filter, and of `all`; none unless most are numbers."""
        if not (self.all.numbers.is_numeric or self.matching.numbers.is_numeric):
            return {}
        if self.matching is self.all:
            return {"all": self.all.numbers}
        return {"matches": self.matching.numbers, "all": self.all.numbers}

    def ranking(self, limit: int | None = None) -> Ranking:
        """Returns the values that the matches hold most often, and those that they lack."""
        matching, everything = self.matching, self.all
        counts = matching.by_value
        if limit is None:
            limit = len(counts)
        top = nlargest(limit, counts.items(), key=_COUNT)
        top.sort(key=lambda item: (-item[1], item[0]))
        commonest = [value for value, _ in top]
        ambiguous = self._ambiguous_numbers()
        counts_elements = everything.elements + everything.without > everything.records
        return Ranking(
            values=tuple(self._value_count(value, ambiguous) for value in commonest),
            matches=matching.elements + matching.without,
            total=everything.elements + everything.without,
            matches_without=matching.without,
            total_without=everything.without,
            distinct=len(counts),
            forgotten=matching.undercount > 0,
            undercount=max(matching.undercount, everything.undercount),
            unsearched=self.unsearched,
            unit="element" if counts_elements else "record",
            matching_records=matching.records,
            records=everything.records,
            missing=tuple(self._value_count(value, ambiguous) for value in self._missing(set(commonest))),
            without_filter=term(self._query.field, None, negate=True),
            is_filtered=self._query.is_filtered,
        )

    def _missing(self, listed: Collection[str]) -> list[str]:
        """Returns values of at least 1% of the rest that are at least five times rarer among the matches."""
        matching, query = self.matching, self._query
        rest = self.all.records - matching.records
        if not rest or any(
            are_related(query.field, named) for named in named_fields(query.filter.conditions)
        ):
            return []
        missing = []
        for value, total in nlargest(100, self.all.by_value.items(), key=_COUNT):
            hits = matching.by_value.get(value, 0)
            rest_share = (total - hits) / rest
            expected = rest_share * matching.records
            is_lacking = expected >= max(5 * (hits + matching.undercount), _FEWEST_EXPECTED)
            if is_lacking and rest_share >= 0.01 and value not in listed:
                missing.append(value)
        return missing[:_MOST_MISSING]

    def _ambiguous_numbers(self) -> set[str]:
        """Returns the numbers that `=` cannot tell from another value here, such as 19.9 and 19.90."""
        if not self.has_literals:
            return set()
        known = self.all.by_value
        spellings: dict[str, set[str]] = {}
        for value in filter(_LONGER_SPELLING.fullmatch, known):
            if shortest := shortest_number(value):
                spellings.setdefault(shortest, {shortest} & known.keys()).add(value)
        return set[str]().union(*(values for values in spellings.values() if len(values) > 1))

    def _value_count(self, value: str, ambiguous: Collection[str]) -> ValueCount:
        matches = self.matching.by_value.get(value, 0)
        total = max(self.all.by_value.get(value, 0), matches)
        if len(value) > LONGEST_VALUE:
            return ValueCount(value[:LONGEST_VALUE], matches, total, cut=True)
        # In plain text, `q=a+b` also finds "a b", and `x=null` also finds the word.
        known, unescaped = self.all.by_value, unquote_plus(value)
        is_ambiguous = value in ambiguous or (unescaped != value and unescaped in known)
        is_ambiguous |= value == "null" and NULL_STRING in known
        text = self._query.value_filter(value, is_text=not self.has_literals, is_ambiguous=is_ambiguous)
        return ValueCount(value, matches, total, filter=text)


@dataclass(frozen=True)
class TopValues(Query[ValueCounts]):
    """Counts a field's values. `filter` must be the one that the driver runs.

    The matches are set beside all the records in the filter's times. With `compares_times`, a filter that has
    only times is set beside all the records instead, which means reading those outside its times too.
    """

    field: Field
    filter: Filter = EVERYTHING
    compares_times: bool = False

    rest_seconds = 0.25

    @property
    def reach(self) -> Reach:  # type: ignore[override]
        if self._reads_other_times:
            return Reach.ALL
        return Reach.WINDOW

    @property
    def reads_fields(self) -> bool:
        return bool(self.field.paths)

    @property
    def is_filtered(self) -> bool:
        return bool(self.filter.conditions) or self._reads_other_times

    @property
    def _reads_other_times(self) -> bool:
        return self.compares_times and not self.filter.conditions and not self.filter.is_empty

    def answer(self, blocks: Iterable[MatchedBlock]) -> ValueCounts:
        counts = ValueCounts(self)
        for matched in blocks:
            self._count(matched, counts)
        return counts

    def merge(self, total: ValueCounts, part: ValueCounts) -> ValueCounts:
        total.unsearched += part.unsearched
        total.has_literals |= part.has_literals
        total.all.merge(part.all)
        if total.matching is not total.all:
            total.matching.merge(part.matching)
        return total

    def value_filter(self, value: str, *, is_text: bool, is_ambiguous: bool) -> str:
        if is_ambiguous and value == "null":
            return f"{term(self.field, value)} {term(self.field, NULL_STRING, negate=True)}"
        if is_ambiguous:
            return spelling_term(self.field, value)
        # Both kinds of null are shown as a filter spells them.
        return term(self.field, value, is_text=is_text and value not in ("null", NULL_STRING))

    def _read(self, matched: MatchedBlock, rows: Sequence[int]) -> TypedValues:
        (values, unsearched), has_literals = read_typed_field(
            self.field, matched.block, rows, matched.decoding
        )
        is_header = self.field.name and matched.block.spellings(self.field.name)
        if is_header and max(map(len, values), default=0) > 1:
            values = [tuple(dict.fromkeys(held)) for held in values]  # a header may repeat a field
        return TypedValues(FieldValues(values, unsearched), has_literals)

    def _count(self, matched: MatchedBlock, counts: ValueCounts) -> None:
        if self._reads_other_times:
            window = Window()
        else:
            window = self.filter.window
        rows = rows_within(window, matched.block)
        (values, unsearched), has_literals = self._read(matched, rows)
        counts.unsearched += max(len(unsearched), matched.unsearched)
        counts.has_literals |= has_literals
        if not unsearched and counts.matching is counts.all:
            counts.all.add(values)
            return
        by_row = dict(zip(rows, values, strict=True))
        for row in unsearched:
            if not by_row[row]:  # it cannot be said to lack the field
                del by_row[row]
        counts.all.add(list(by_row.values()))
        if counts.matching is not counts.all:
            counts.matching.add([by_row[row] for row in matched.rows if row in by_row])


class TopStreams(TopValues):
    """Counts records by the name of their stream."""

    def value_filter(self, value: str, **_: bool) -> str:
        return f"stream:{spelled_value(value)}"

    def _read(self, matched: MatchedBlock, rows: Sequence[int]) -> TypedValues:
        return TypedValues(FieldValues([(matched.block.stream,)] * len(rows), []), has_literals=False)
