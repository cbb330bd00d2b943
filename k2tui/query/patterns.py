"""Groups a field's values by their pattern, with a count and a history of each."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from itertools import repeat

from msgspec import Struct

from k2tui.filters import Field, function_term, read_field
from k2tui.filters.paths import flattened
from k2tui.filters.templates import pattern_of
from k2tui.filters.values import NULL_STRING
from k2tui.query.base import MatchedBlock, Query, unsearched_note
from k2tui.query.pattern_counts import PatternCounts, Sighting
from k2tui.query.search import Search
from k2tui.units import plural

_REFINE_SECONDS = 1.0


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


def list_patterns(counts: PatternCounts, field: Field, limit: int | None = None) -> PatternList:
    """Returns the commonest patterns. With many thousands, it takes some tenths of a second."""
    groups = sorted(counts.final_groups().items(), key=lambda item: (-item[1].count, item[0]))
    first_ms, last_ms = counts.span or (0, 0)
    buckets = range(first_ms >> counts.shift, (last_ms >> counts.shift) + 1)
    patterns = []
    for pattern, group in groups[:limit]:
        selection = function_term("pattern", field, pattern)
        history = tuple(map(group.buckets.get, buckets, repeat(0)))
        patterns.append(Pattern(pattern, group.count, group.example, selection, group.first_ms, history))
    return PatternList(
        patterns=tuple(patterns),
        distinct=len(groups),
        records=counts.records,
        without=counts.without,
        unsearched=counts.unsearched,
        ungrouped=counts.ungrouped,
        first_ms=first_ms,
        last_ms=last_ms,
    )


def _sightings(rows: Sequence[int], texts: Sequence[str], timestamps: Sequence[int]) -> list[Sighting]:
    """Returns one for each pattern of each record. A row is in `rows` once for each of its values."""
    different = set(texts)
    pattern_by_text = dict(zip(different, map(pattern_of, different), strict=True))
    pattern_by_text[NULL_STRING] = "null"
    patterns = list(map(pattern_by_text.__getitem__, texts))
    sightings = list(zip(patterns, map(timestamps.__getitem__, rows), texts, strict=True))
    if len(set(rows)) == len(rows):
        return sightings
    by_row_and_pattern = dict(zip(zip(rows, patterns, strict=True), sightings, strict=True))
    return list(by_row_and_pattern.values())


class Patterns(Query[PatternCounts]):
    rest_seconds = 0.25

    def __init__(self, field: Field) -> None:
        self.field = field

    @property
    def reads_fields(self) -> bool:
        return bool(self.field.path)

    def answer(self, blocks: Iterable[MatchedBlock]) -> PatternCounts:
        counts = PatternCounts()
        for matched in blocks:
            values, unsearched = read_field(self.field, matched.block, matched.rows, matched.decoding)
            empty = {row for row, found in zip(matched.rows, values, strict=True) if not found}
            counts.records += len(values) - len(empty)
            counts.without += len(empty.difference(unsearched))
            counts.unsearched += len(unsearched)
            rows, texts = flattened(matched.rows, values)
            if texts:
                counts.add(_sightings(rows, texts, matched.block.timestamps))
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
            snapshot = counts.snapshot()  # the scan goes on meanwhile
            yield await asyncio.to_thread(list_patterns, snapshot, field, limit), share
