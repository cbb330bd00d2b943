"""The query behind `changes`: counts each stream's records, types, values and patterns by time, in one pass.

Memory is bounded in three ways. Cells widen as they grow many, a cell keeps only its commonest values,
and a stream keeps only so many fields.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any
from zlib import crc32

from k2tui.capture import NO_TIME
from k2tui.filters import Field, contents_of
from k2tui.model import DEAD_LETTER_PREFIX, Window
from k2tui.query.base import MatchedBlock, Query, time_span
from k2tui.query.changes.axis import MOST_CELLS, cell_width
from k2tui.query.changes.facets import (
    LONGEST_VALUE,
    WHOLE_TEXT,
    Aspect,
    Facet,
    FacetColumn,
    FacetValue,
    facet_columns,
    field_columns,
    is_a_time,
)
from k2tui.query.changes.sampling import MOST_ID_FIELDS, IdSample, RowSample, id_seconds, likely_step
from k2tui.query.changes.thinning import (
    USUAL_MOST_STEP,
    block_step,
    content_ids,
    header_ids,
    likely_id_fields,
    thinned,
)
from k2tui.query.histogram import MINUTE

MOST_FIELDS = 250
RARE_SHARE = 0.02  # of a stream with too many fields, those in fewer of the records are dropped first

_MOST_SLOTS = 40
_VALUES_A_CELL = 2500  # shared among the facets
_FEWEST_VALUES, _MOST_VALUES = 6, 100
_PROBE = 200
_LEAST_NUMERIC_ID = 1000

_Rank = tuple[int, int]


def _rank(field: Field) -> _Rank:
    """Orders fields in the same way in every process: the shallowest first, and then by a hash."""
    return len(field.path or ()), crc32(str(field).encode(errors="replace"))


class FacetCounts:
    """One facet's records, by the start of their cell and then by value."""

    def __init__(self) -> None:
        self.cells: dict[int, Counter[FacetValue]] = {}
        self.missed: Counter[int] = Counter()  # by cell, the most that any one value was undercounted
        self.records = 0

    def add(self, start_ms: int, counts: Counter[FacetValue], most_values: int) -> None:
        if start_ms in self.cells:
            self.cells[start_ms].update(counts)
            counts = self.cells[start_ms]
        if len(counts) > most_values:
            cut = sorted(counts.values(), reverse=True)[most_values // 2]
            counts = Counter(dict(compress(counts.items(), map(cut.__lt__, counts.values()))))
            self.missed[start_ms] += cut
        self.cells[start_ms] = counts

    def merge(self, other: "FacetCounts", width_ms: int, most_values: int) -> None:
        self.records += other.records
        self.missed.update(_regrouped(other.missed, width_ms))
        for start_ms, counts in other.cells.items():
            self.add(start_ms - start_ms % width_ms, counts, most_values)


def _regrouped(counts: Mapping[int, int], width_ms: int) -> Counter[int]:
    wider: Counter[int] = Counter()
    for start_ms, count in counts.items():
        wider[start_ms - start_ms % width_ms] += count
    return wider


class StreamCounts:
    def __init__(self) -> None:
        self.width_ms = cell_width(0)
        self.span: tuple[int, ...] = ()  # the oldest time and the newest
        self.records: Counter[int] = Counter()  # by the start of their cell
        self.counted: Counter[int] = Counter()  # those of them whose fields were counted
        self.facets: dict[Facet, FacetCounts] = defaultdict(FacetCounts)
        self.sample = RowSample()
        self.ids = IdSample()
        self.untimed = 0
        self.unsearched = 0
        self.is_crowded = False  # rare fields were dropped, so their counts may be low
        self._last_rank: _Rank | None = None  # fields that rank after it are not counted at all

    @classmethod
    def spanning(cls, span: Sequence[int]) -> "StreamCounts":
        """Returns a stand-in for counts that are not made yet, which says only when the records lie."""
        counts = cls()
        counts.span = tuple(span)
        counts.records.update(span)
        return counts

    @property
    def has_dead_letters(self) -> bool:
        return any((facet.field.name or "").startswith(DEAD_LETTER_PREFIX) for facet in self.facets)

    def add(self, matched: MatchedBlock, most_step: int) -> None:
        timestamps = matched.block.timestamps
        rows = matched.rows
        if NO_TIME in timestamps:
            rows = [row for row in rows if timestamps[row] != NO_TIME]
            self.untimed += len(matched.rows) - len(rows)
        if not rows:
            return
        times = list(map(timestamps.__getitem__, rows))
        self.span = time_span([*self.span, min(times), max(times)])
        self._fit_width(matched, times)
        width_ms = self.width_ms
        starts = [time - time % width_ms for time in timestamps]
        self.records.update(map(starts.__getitem__, rows))
        expected_records = _expected_records(matched, times)
        step = block_step(len(rows), expected_records, most_step)
        counted_rows = thinned(rows, step, seed=sum(times))
        self.counted.update(map(starts.__getitem__, counted_rows))
        columns, unsearched = self._read_columns(matched._replace(rows=counted_rows))
        cutter = _CellCutter(starts)
        for column in columns:
            self._count(column, cutter)
        id_columns = list(filter(_may_be_ids, columns))
        seconds = id_seconds(timestamps)
        if step == 1:
            self.unsearched += unsearched
            for column in id_columns:
                self.ids.add(column.facet, column.values, map(seconds.__getitem__, column.rows))
        else:
            self._read_all_ids(matched._replace(rows=rows), id_columns, seconds)
        sample = RowSample.of(
            counted_rows, timestamps, columns, max(likely_step(expected_records) // step, 1)
        )
        sample.step *= step
        self.sample.merge(sample)
        self._bound()

    def merge(self, other: "StreamCounts") -> None:
        self.widen(other.width_ms)
        self.span = time_span([*self.span, *other.span])
        self.records.update(_regrouped(other.records, self.width_ms))
        self.counted.update(_regrouped(other.counted, self.width_ms))
        for facet, counts in other.facets.items():
            self.facets[facet].merge(counts, self.width_ms, self._most_values)
        self.sample.merge(other.sample)
        self.ids.merge(other.ids)
        self.untimed += other.untimed
        self.unsearched += other.unsearched
        self.is_crowded |= other.is_crowded
        self._last_rank = min(filter(None, [self._last_rank, other._last_rank]), default=None)
        self._bound()

    def widen(self, width_ms: int) -> None:
        if width_ms > self.width_ms:
            self.width_ms = width_ms
            self.records = _regrouped(self.records, width_ms)
            self.counted = _regrouped(self.counted, width_ms)
            for facet, narrow in self.facets.items():
                self.facets[facet] = FacetCounts()
                self.facets[facet].merge(narrow, width_ms, self._most_values)

    @property
    def _most_values(self) -> int:
        return min(max(2 * _VALUES_A_CELL // (len(self.facets) + 1), _FEWEST_VALUES), _MOST_VALUES)

    def _fit_width(self, matched: MatchedBlock, times: Sequence[int]) -> None:
        """Widens the cells early to save work, but only to a minute: records may fill little of the span."""
        since_ms, until_ms = matched.span.since_ms, matched.span.until_ms
        if since_ms is not None:
            self.widen(min(cell_width((until_ms or self.span[1]) - since_ms), MINUTE))
        while len({time // self.width_ms for time in times}) > MOST_CELLS:
            self.widen(2 * self.width_ms)

    def _read_columns(self, matched: MatchedBlock) -> tuple[list[FacetColumn], int]:
        """Returns the columns of the fields that are kept, and how many rows could not be decoded."""
        columns, unsearched = field_columns(matched)
        held: Counter[Field] = Counter()
        for column in columns:
            held[column.field] += len(column.rows)
        kept = self._fields_to_keep(held, len(matched.rows))
        parts = [part for column in columns if column.field in kept for part in facet_columns(column)]
        return parts, unsearched

    def _read_all_ids(
        self, matched: MatchedBlock, sampled: Iterable[FacetColumn], seconds: Sequence[int]
    ) -> None:
        """Adds every row's ids, in the fields that look like ids among the `sampled` rows."""
        fields = likely_id_fields(sampled)[:MOST_ID_FIELDS]
        columns = list(header_ids(fields, matched.block, matched.rows))
        for contents in contents_of(matched.block, matched.rows, matched.decoding):
            self.unsearched += len(contents.unsearched())
            columns += content_ids(fields, contents)
        for field, rows, texts in columns:
            self.ids.add_encoded(Facet(field, Aspect.VALUE), texts, map(seconds.__getitem__, rows))

    def _count(self, column: FacetColumn, cutter: "_CellCutter") -> None:
        facet, rows, values, is_measure = column
        counts = self.facets[facet]
        counts.records += len(rows)
        if is_measure:
            return
        if facet.aspect is Aspect.TYPE:  # a column has one type
            for start_ms, count in cutter.count_rows(rows):
                counts.add(start_ms, Counter({values[0]: count}), self._most_values)
            return
        if facet.aspect is Aspect.VALUE and facet.field == WHOLE_TEXT and not facet.slot:
            return
        if isinstance(values[0], str) and max(map(len, values)) > LONGEST_VALUE:
            values = [value[: LONGEST_VALUE + 1] for value in values]
        most_values = self._most_values
        for start_ms, in_cell in cutter.cut(rows, values):
            counts.add(start_ms, Counter(in_cell), most_values)

    def _fields_to_keep(self, held: Mapping[Field, int], records: int) -> set[Field]:
        fields = set(held)
        if len(fields) > MOST_FIELDS:
            self.is_crowded = True
            fields = {field for field in fields if held[field] >= RARE_SHARE * records}
        if self._last_rank is None and len(fields) <= MOST_FIELDS:
            return fields
        ranks = {field: _rank(field) for field in fields}
        if len(fields) > MOST_FIELDS:
            last = sorted(ranks.values())[MOST_FIELDS - 1]
            self._last_rank = min(last, self._last_rank or last)
        return {field for field, rank in ranks.items() if not self._last_rank or rank <= self._last_rank}

    def _bound(self) -> None:
        while len(self.records) > MOST_CELLS + 1:
            self.widen(2 * self.width_ms)
        held = {
            facet.field: counts.records
            for facet, counts in self.facets.items()
            if facet.aspect is Aspect.TYPE
        }
        fields = self._fields_to_keep(held, self.counted.total())
        ranked = sorted(self.facets, key=lambda facet: -self.facets[facet].records)
        rare_slots = set([facet for facet in ranked if facet.slot][_MOST_SLOTS:])
        kept = [facet for facet in ranked if facet.field in fields and facet not in rare_slots]
        for facet in self.facets.keys() - kept:
            del self.facets[facet]
        self.sample.keep_facets(kept)


def _expected_records(matched: MatchedBlock, times: Sequence[int]) -> float:
    """Returns the records in the whole span, at the rate of this block. A small block says too little."""
    since_ms, until_ms = matched.span.since_ms, matched.span.until_ms
    if since_ms is None or len(times) < _PROBE:
        return 0
    return len(times) * ((until_ms or max(times)) - since_ms) / (max(times) - min(times) + 1)


def _may_be_ids(column: FacetColumn) -> bool:
    """Whether most of the values differ, even if each was sent twice or three times."""
    if column.is_measure or column.facet.aspect is not Aspect.VALUE or column.facet.is_number_in_text:
        return False
    probe = column.values[:_PROBE]
    if isinstance(probe[0], int) and max(map(abs, probe)) < _LEAST_NUMERIC_ID:
        return False
    return len(set(probe)) >= 0.3 * len(probe) and not is_a_time(probe[0])


class _CellCutter:
    """Divides a block's columns by cell. Most columns have the same rows, so the last division is kept."""

    def __init__(self, starts: Sequence[int]) -> None:
        self._starts = starts  # of each row's cell
        self._rows: Sequence[int] = ()
        self._has_repeats = False
        self._order: list[int] | None = None
        self._slices: list[tuple[int, slice]] = []

    def cut(self, rows: Sequence[int], values: Sequence[Any]) -> Iterator[tuple[int, Sequence[Any]]]:
        """Yields each cell's start and values. A value that a row has several times comes once."""
        self._prepare(rows)
        if self._order:
            rows, values = (list(map(column.__getitem__, self._order)) for column in (rows, values))
        for start_ms, part in self._slices:
            if self._has_repeats:
                pairs = dict.fromkeys(zip(rows[part], values[part], strict=True))
                yield start_ms, list(map(itemgetter(1), pairs))
            else:
                yield start_ms, values[part]

    def count_rows(self, rows: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Yields each cell's start, and how many different rows it has."""
        self._prepare(rows)
        if self._order:
            rows = list(map(rows.__getitem__, self._order))
        for start_ms, part in self._slices:
            if self._has_repeats:
                yield start_ms, len(set(rows[part]))
            else:
                yield start_ms, part.stop - part.start

    def _prepare(self, rows: Sequence[int]) -> None:
        if rows == self._rows:
            return
        self._rows = rows
        self._has_repeats = len(set(rows)) < len(rows)
        unsorted = list(map(self._starts.__getitem__, rows))
        starts = sorted(unsorted)
        if starts == unsorted:
            self._order = None
        else:
            self._order = sorted(range(len(rows)), key=unsorted.__getitem__)
        self._slices = []
        first = 0
        while first < len(starts):
            end = bisect_right(starts, starts[first], first)
            self._slices.append((starts[first], slice(first, end)))
            first = end


class AccountCounts:
    def __init__(self) -> None:
        self.streams: dict[str, StreamCounts] = defaultdict(StreamCounts)
        self.earlier: dict[str, StreamCounts] = defaultdict(StreamCounts)


class CountChanges(Query[AccountCounts]):
    """Counts the records in `window`, and apart from them those in `earlier`, if there is such a window.

    Where a stream is busy, the fields of as few as one record in `most_step` are counted.
    """

    rest_seconds = 1.0

    def __init__(
        self,
        window: Window = Window(),  # noqa: B008
        earlier: Window | None = None,
        most_step: int = USUAL_MOST_STEP,
    ) -> None:
        self._window = window
        self._earlier = earlier
        self._most_step = most_step
        # The width that each stream's cells have reached, so that workers start there.
        self._widths: dict[str, int] = {}

    def with_most_step(self, most_step: int) -> "CountChanges":
        return CountChanges(self._window, self._earlier, most_step)

    @property
    def reads_fields(self) -> bool:
        return True

    def answer(self, blocks: Iterable[MatchedBlock]) -> AccountCounts:
        counts = AccountCounts()
        for matched in blocks:
            stream = matched.block.stream
            counts.streams[stream].widen(self._widths.get(stream, 0))
            counts.streams[stream].add(_within(matched, self._window), self._most_step)
            if self._earlier:
                counts.earlier[stream].add(_within(matched, self._earlier), self._most_step)
        return counts

    def merge(self, total: AccountCounts, part: AccountCounts) -> AccountCounts:
        for stream, counts in part.streams.items():
            total.streams[stream].merge(counts)
            self._widths[stream] = total.streams[stream].width_ms
        for stream, counts in part.earlier.items():
            total.earlier[stream].merge(counts)
        return total


def _within(matched: MatchedBlock, window: Window) -> MatchedBlock:
    if window == Window():
        return matched
    rows = matched.rows
    if not all(time in window for time in matched.block.span):
        timestamps = matched.block.timestamps
        rows = [row for row in rows if timestamps[row] in window]
    return matched._replace(rows=rows, span=matched.span & window)
