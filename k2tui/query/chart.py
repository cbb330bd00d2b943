"""Charts a measure of a field over the histogram's bars, and splits it by another field's top values."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import cache

from msgspec import Struct

from k2tui.errors import K2tuiError
from k2tui.filters import Field, read_field
from k2tui.filters.values import FieldValues
from k2tui.query.base import MatchedBlock, Query
from k2tui.query.captures import LiveQuery
from k2tui.query.distribution import Distribution
from k2tui.query.histogram import Histogram
from k2tui.query.search import Search
from k2tui.query.top import TopValues, ValueCounts

MOST_SERIES = 7

_BINS_PER_BAR = 4096  # shared among its series
_SAMPLE = 20_000  # matches that are enough to choose the top values from
_ALL, _OTHER = -1, -2  # in place of a value's rank

_Group = tuple[int, frozenset[int]]  # a bar's number, and the ranks of the series that a record counts in


class ChartSpec(Struct, frozen=True):
    """What the histogram shows. The default is the count of matches."""

    measure: str = "count"  # or one of distribution.MEASURES
    field: Field | None = None
    split: Field | None = None

    @property
    def title(self) -> str:
        measure = f"{self.measure} of {self.field.label}" if self.field else "count"
        if self.split:
            return f"{measure} by {self.split.label}"
        return measure

    @property
    def adds_up(self) -> bool:
        return self.measure in ("count", "sum")


class Point(Struct, frozen=True):
    value: Decimal | None = None  # None if the bar has no number
    count: int = 0  # of the numbers, or of the records if it is a count
    is_approximate: bool = False


class Series(Struct, frozen=True):
    value: str | None  # of the split field; None for all other values, and for records without it
    points: tuple[Point, ...]  # one for each bar
    filter: str = ""  # finds just the records with the value


class Chart(Struct, frozen=True):
    whole: tuple[Point, ...] = ()
    series: tuple[Series, ...] = ()
    scanned: float = 0  # the share of the records that it is made from
    unsearched: int = 0
    error: K2tuiError | None = None


class _Cells:
    """The figures for each bar's number and each series' rank."""

    def __init__(self) -> None:
        self.records: Counter[tuple[int, int]] = Counter()
        self.numbers: dict[tuple[int, int], Distribution] = {}
        self.unsearched = 0

    def point(self, cell: tuple[int, int], measure: str) -> Point:
        if measure == "count":
            return Point(Decimal(self.records[cell]) or None, self.records[cell])
        if cell in self.numbers and (summary := self.numbers[cell].summary()):
            return Point(getattr(summary, measure), summary.count, summary.is_approximate(measure))
        return Point()


class MeasureByTime(Query[_Cells]):
    """A record with several of the split field's values counts, with all its numbers, under each."""

    rest_seconds = 0.25

    def __init__(self, field: Field | None, split: Field | None, values: Iterable[str], bar_ms: int) -> None:
        self._field, self._split, self._bar_ms = field, split, bar_ms
        self._ranks = {value: rank for rank, value in enumerate(values)}
        self._most_bins = _BINS_PER_BAR // (len(self._ranks) + 2)

    @property
    def reads_fields(self) -> bool:
        return any(field and field.paths for field in (self._field, self._split))

    def answer(self, blocks: Iterable[MatchedBlock]) -> _Cells:
        cells, series_of = _Cells(), cache(self._series_of)
        records: Counter[_Group] = Counter()
        values: defaultdict[_Group, list[str]] = defaultdict(list)
        for matched in blocks:
            block, rows = matched.block, matched.rows
            measured = _values_of(self._field, matched)
            split = _values_of(self._split, matched)
            cells.unsearched += max(len({*measured.unsearched, *split.unsearched}), matched.unsearched)
            bars = [stamp // self._bar_ms for stamp in map(block.timestamps.__getitem__, rows)]
            groups = list(zip(bars, map(series_of, split.values), strict=True))
            records.update(groups)
            if self._field:
                for group, texts in zip(groups, measured.values, strict=True):
                    values[group] += texts
        for (bar, ranks), count in records.items():
            numbers = Distribution(self._most_bins)
            numbers.add(Counter(values[bar, ranks]))
            for rank in ranks:
                self._include(cells, (bar, rank), count, numbers)
        return cells

    def merge(self, total: _Cells, part: _Cells) -> _Cells:
        total.unsearched += part.unsearched
        for cell, count in part.records.items():
            self._include(total, cell, count, part.numbers[cell])
        return total

    def _include(self, cells: _Cells, cell: tuple[int, int], records: int, numbers: Distribution) -> None:
        cells.records[cell] += records
        cells.numbers.setdefault(cell, Distribution(self._most_bins)).merge(numbers)

    def _series_of(self, values: tuple[str, ...]) -> frozenset[int]:
        """The ranks of the series that count a record with these values of the split."""
        if not self._split:
            return frozenset([_ALL])
        ranks = [self._ranks.get(value, _OTHER) for value in values] or [_OTHER]
        return frozenset([_ALL, *ranks])


def _values_of(field: Field | None, matched: MatchedBlock) -> FieldValues:
    if field is None:
        return FieldValues([()] * len(matched.rows), [])
    return read_field(field, matched.block, matched.rows, matched.decoding)


class _TopValuesOf:
    """The commonest values of a field among a search's matches, from an even sample if there are many."""

    def __init__(self, search: Search, field: Field) -> None:
        self._search, self._field = search, field
        self._counting: LiveQuery[ValueCounts] | None = None
        self._values: list[str] | None = None
        self.filters: dict[str, str] = {}  # for each value, the filter that finds its records
        self._matches_when_chosen = -1

    def latest(self) -> list[str] | None:
        """Returns None until they are known. They are chosen again each time that the matches double."""
        search = self._search
        if not self._counting and len(search) > 2 * self._matches_when_chosen:
            self._counting = search.ask(TopValues(self._field, search.filter), spread=True)
        if counting := self._counting:
            is_enough = counting.answer.matching.records >= _SAMPLE
            if counting.share > 0:
                counted = counting.answer.ranking(MOST_SERIES).values
                self.filters = {value.value: value.filter for value in counted if not value.cut}
                top = list(self.filters)
                if self._values is None or set(top) != set(self._values):
                    self._values = top
            if is_enough:
                self._matches_when_chosen = len(search)
                self.close()
        return self._values

    def close(self) -> None:
        if self._counting:
            self._counting.close()
            self._counting = None


class LiveChart:
    """Follows a search: it measures again when the filter, the streams or the width of a bar change."""

    def __init__(self, search: Search, spec: ChartSpec) -> None:
        self.search = search
        self.spec = spec  # a change of its measure alone needs no new scan
        self._source: object = None  # what `_top` and `_measuring` were started on
        self._top: _TopValuesOf | None = None
        self._question: object = None
        self._measuring: LiveQuery[_Cells] | None = None

    def snapshot(self, histogram: Histogram) -> Chart:
        """Returns a point for each of the histogram's bars, from what has been scanned so far."""
        bars = [bar.since_ms // histogram.bar_ms for bar in histogram.bars]
        values = self._split_values()
        if values is None or not bars:
            return Chart((Point(),) * len(bars))
        question = self.spec.field, self.spec.split, values, histogram.bar_ms
        if not self._measuring or question != self._question:
            if self._measuring:
                self._measuring.close()
            self._question, self._measuring = question, self.search.ask(MeasureByTime(*question))
        cells, progress = self._measuring.answer, self._measuring.progress()

        def points(rank: int) -> tuple[Point, ...]:
            return tuple(cells.point((bar, rank), self.spec.measure) for bar in bars)

        filters = self._top.filters if self._top else {}
        series = [Series(value, points(rank), filters[value]) for rank, value in enumerate(values)]
        if any(point.count for point in points(_OTHER)):
            series.append(Series(None, points(_OTHER)))
        scanned = progress.scanned / progress.total if progress.total else 1
        return Chart(points(_ALL), tuple(series), scanned, cells.unsearched, progress.error)

    def close(self) -> None:
        for scan in (self._top, self._measuring):
            if scan:
                scan.close()
        self._source = self._top = self._measuring = None

    def _split_values(self) -> list[str] | None:
        search, split = self.search, self.spec.split
        streams = [
            (stream, stream.decoding, search.filter.reads_marks and {*stream.marks})
            for stream in search.streams
        ]
        if self._source != (search.filter, streams, split):
            self.close()
            self._source = search.filter, streams, split
            self._top = _TopValuesOf(search, split) if split else None
        if self._top:
            return self._top.latest()
        return []
