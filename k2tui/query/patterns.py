"""Groups a field's values by their pattern, with a count and a history of each, in bounded memory."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from itertools import chain, repeat

from msgspec import Struct
from msgspec.structs import replace

from k2tui.filters import Field, function_term, read_field
from k2tui.filters.templates import pattern_of
from k2tui.filters.values import NULL_STRING, flattened
from k2tui.query.base import MatchedBlock, Query, unsearched_note
from k2tui.query.pattern_families import pattern_families
from k2tui.query.search import Search
from k2tui.units import plural

MOST_PATTERNS = 20_000
LONGEST_EXAMPLE = 1000

_LONGEST_PATTERN = 2000  # a longer one could not go into a filter
_MOST_CHARACTERS = 8_000_000
_REFINE_SECONDS = 1.0
_BUCKETS = 256  # a history has between half this many and this many


class Pattern(Struct, frozen=True):
    pattern: str
    count: int  # of records
    example: str
    filter: str  # finds exactly these records
    first_ms: int
    history: tuple[int, ...]  # its records in equal spans, from the first record of any pattern to the last


class PatternList(Struct, frozen=True):
    patterns: tuple[Pattern, ...] = ()  # the commonest first
    distinct: int = 0
    records: int = 0  # that have the field
    without: int = 0
    unsearched: int = 0
    ungrouped: int = 0  # values in patterns that were too long, or too rare to be kept
    first_ms: int = 0
    last_ms: int = 0

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if self.ungrouped:
            values = plural(self.ungrouped, "value")
            caveats.append(
                f"Left out: {values} too long, or of patterns too many to keep. Counts may be low."
            )
        if self.unsearched:
            caveats.append(unsearched_note(self.unsearched))
        return caveats


class _Group(Struct, array_like=True):
    first_ms: int
    example: str
    buckets: dict[int, int]  # records by `timestamp >> shift`
    count: int = 0


class PatternCounts(Struct):
    groups: dict[str, _Group] = {}
    shift: int = 0
    span: tuple[int, int] | None = None  # the times of the first and the last record
    records: int = 0
    without: int = 0
    unsearched: int = 0
    ungrouped: int = 0
    characters: int = 0

    def add(self, stamps: Sequence[int], texts: Sequence[str], rows: Sequence[int] | None) -> None:
        """Counts values, each beside its record's time. With `rows`, a record may have several."""
        self._cover(min(stamps), max(stamps))
        masked = {text: pattern_of("null" if text == NULL_STRING else text) for text in set(texts)}
        patterns = list(map(masked.__getitem__, texts))
        entries = list(zip(stamps, patterns, texts, strict=True))
        if rows is not None:  # a record counts once for each pattern
            entries = list(dict(zip(zip(rows, patterns, strict=True), entries, strict=True)).values())
        entries.sort(key=lambda entry: entry[0])
        earliest = {pattern: (stamp, text) for stamp, pattern, text in reversed(entries)}
        groups = {
            pattern: _Group(stamp, text[:LONGEST_EXAMPLE], {}) for pattern, (stamp, text) in earliest.items()
        }
        shift = self.shift
        for (pattern, bucket), count in Counter([(each[1], each[0] >> shift) for each in entries]).items():
            groups[pattern].buckets[bucket] = count
            groups[pattern].count += count
        self._include(groups)

    def merge(self, other: "PatternCounts") -> None:
        self.records += other.records
        self.without += other.without
        self.unsearched += other.unsearched
        self.ungrouped += other.ungrouped
        if other.span:
            self._coarsen(other.shift)
            self._cover(*other.span)
            other._coarsen(self.shift)
            self._include(other.groups)

    def listing(self, field: Field, limit: int | None = None) -> PatternList:
        """Returns the commonest patterns. With many thousands, it takes some tenths of a second."""
        first, last = self.span or (0, 0)
        buckets = range(first >> self.shift, (last >> self.shift) + 1)
        groups = sorted(_with_words_joined(self.groups).items(), key=lambda item: (-item[1].count, item[0]))
        patterns = tuple(
            Pattern(
                pattern,
                group.count,
                group.example,
                function_term("pattern", field, pattern),
                group.first_ms,
                tuple(map(group.buckets.get, buckets, repeat(0))),
            )
            for pattern, group in groups[:limit]
        )
        return PatternList(
            patterns, len(groups), self.records, self.without, self.unsearched, self.ungrouped, first, last
        )

    def _include(self, groups: dict[str, _Group]) -> None:
        for pattern, group in groups.items():
            if known := self.groups.get(pattern):
                self.groups[pattern] = _joined([known, group])
            elif len(pattern) > _LONGEST_PATTERN:
                self.ungrouped += group.count
            else:
                self.groups[pattern] = group
                self.characters += len(pattern) + len(group.example)
        if len(self.groups) > MOST_PATTERNS or self.characters > _MOST_CHARACTERS:
            ranked = sorted(self.groups.items(), key=lambda item: -item[1].count)
            self.groups = dict(ranked[: len(ranked) // 2])
            self.ungrouped += sum(group.count for _, group in ranked[len(ranked) // 2 :])
            self.characters = sum(len(pattern) + len(each.example) for pattern, each in self.groups.items())

    def _cover(self, first: int, last: int) -> None:
        first, last = self.span = (
            (min(first, self.span[0]), max(last, self.span[1])) if self.span else (first, last)
        )
        self._coarsen(((last - first) // _BUCKETS).bit_length())

    def _coarsen(self, shift: int) -> None:
        if shift > self.shift:
            for pattern, group in self.groups.items():
                buckets: Counter[int] = Counter()
                for bucket, count in group.buckets.items():
                    buckets[bucket >> (shift - self.shift)] += count
                self.groups[pattern] = _Group(group.first_ms, group.example, dict(buckets), group.count)
            self.shift = shift


def _joined(groups: Sequence[_Group]) -> _Group:
    """Returns a new group, so that a copy of the counts which another thread is listing stays as it is."""
    earliest = min(groups, key=lambda group: group.first_ms)
    buckets = dict(groups[0].buckets)
    for bucket, count in chain.from_iterable(group.buckets.items() for group in groups[1:]):
        buckets[bucket] = buckets.get(bucket, 0) + count
    return _Group(earliest.first_ms, earliest.example, buckets, sum(group.count for group in groups))


def _with_words_joined(groups: dict[str, _Group]) -> dict[str, _Group]:
    """Makes one `login by <word>` of many such as `login by ann`."""
    joined = dict(groups)
    for family in pattern_families(groups):
        joined[family.pattern] = _joined([joined.pop(member) for member in family.members])
    return joined


class Patterns(Query[PatternCounts]):
    rest_seconds = 0.25

    def __init__(self, field: Field) -> None:
        self.field = field

    @property
    def reads_fields(self) -> bool:
        return bool(self.field.path)

    def answer(self, blocks: Iterable[MatchedBlock]) -> PatternCounts:
        counts = PatternCounts()
        for each in blocks:
            values, unsearched = read_field(self.field, each.block, each.rows, each.decoding)
            empty = {row for row, found in zip(each.rows, values, strict=True) if not found}
            counts.records += len(values) - len(empty)
            counts.without += len(empty.difference(unsearched))
            counts.unsearched += len(unsearched)
            rows, texts = flattened(each.rows, values)
            if texts:
                stamps = list(map(each.block.timestamps.__getitem__, rows))
                counts.add(stamps, texts, rows if len(texts) > len(values) - len(empty) else None)
        return counts

    def merge(self, total: PatternCounts, part: PatternCounts) -> PatternCounts:
        total.merge(part)
        return total


async def pattern_lists(
    search: Search, field: Field, limit: int
) -> AsyncGenerator[tuple[PatternList, float]]:
    """Yields a quick answer and then better ones, each with the share of the records read by then."""
    async with aclosing(search.refine(Patterns(field), _REFINE_SECONDS)) as scan:
        async for counts, share in scan:
            copy = replace(counts, groups=dict(counts.groups))  # the scan goes on meanwhile
            yield await asyncio.to_thread(copy.listing, field, limit), share
