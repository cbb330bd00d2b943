"""One stream's counts and sample, laid out on an axis as the series that the detectors compare."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, compress, islice, pairwise
from operator import sub
from statistics import median
from typing import NamedTuple

from k2tui.query.changes.axis import Axis, Coverage
from k2tui.query.changes.counting import FacetCounts, StreamCounts
from k2tui.query.changes.facets import Aspect, Facet, FacetValue
from k2tui.query.changes.rotation import rotates
from k2tui.query.changes.sampling import code_of
from k2tui.query.changes.shifts import ShareSeries, Shift, clump_size

CHART_PARTS = 36

_FEWEST_RECORDS, _MOST_VALUES = 5, 150  # of the values that are laid out
_MANY_VALUES = 50
_MOST_SEGMENTS = 40
_CLUMP_VALUES = 15


class SampledRows(NamedTuple):
    """Rows of the sample in the order of their times, and the cell of each."""

    rows: Sequence[int]
    cells: Sequence[int]

    def within(self, start: int, stop: int) -> Sequence[int]:
        return self.rows[bisect_left(self.cells, start) : bisect_left(self.cells, stop)]

    def beyond(self, start: int, stop: int) -> Sequence[int]:
        return [*self.rows[: bisect_left(self.cells, start)], *self.rows[bisect_left(self.cells, stop) :]]

    def where(self, passes: Iterable[bool]) -> "SampledRows":
        chosen = list(passes)
        return SampledRows(list(compress(self.rows, chosen)), list(compress(self.cells, chosen)))

    def series(self, passes: Iterable[bool], cell_count: int, clump_size: float = 1) -> ShareSeries:
        edges = [bisect_left(self.cells, cell) for cell in range(cell_count + 1)]
        sums = [0, *accumulate(passes)]
        hits = [sums[stop] - sums[start] for start, stop in pairwise(edges)]
        return ShareSeries(hits, list(map(sub, edges[1:], edges)), clump_size)


class History:
    """`earlier` is taken for normal. It has the same axis, its own `coverage`, and an `earlier_by_ms`."""

    def __init__(
        self,
        counts: StreamCounts,
        axis: Axis,
        earlier: "History | None" = None,
        *,
        share: float = 1,
        coverage: Coverage | None = None,
        earlier_by_ms: int = 0,
    ) -> None:
        self.counts = counts
        self.axis = axis
        self.earlier = earlier
        self.share = share  # of the stream's records, that were counted
        self._coverage = coverage or axis.coverage
        # Whole cells, since counts cannot be divided.
        self._earlier_by_ms = round(earlier_by_ms / axis.width_ms) * axis.width_ms
        self.fractions_read = [
            self._coverage.fraction_read(start_ms - self._earlier_by_ms, axis.width_ms)
            for start_ms in axis.starts
        ]
        self._cells = {
            start_ms: cell for cell, start_ms in enumerate(axis.starts) if self.fractions_read[cell]
        }
        self._values: dict[Facet, dict[FacetValue, list[int]]] = {}
        self._rotates: dict[Facet, bool] = {}
        self._clump_sizes: dict[Facet, float] = {}
        self._missed: dict[Facet, list[int]] = {}
        self._segments: dict[Facet, dict[FacetValue, SampledRows]] = {}
        self.volumes = self.by_cell(counts.records.items())
        self.totals = self.by_cell(counts.counted.items())  # the records of which shares are taken

    def without(self, starts: set[int]) -> "History":
        """Returns the history without the cells that start at these times."""
        if not starts:
            return self
        return History(
            self.counts,
            self.axis.without(starts),
            self.earlier and self.earlier.without(starts),
            share=self.share,
            coverage=self._coverage,
            earlier_by_ms=self._earlier_by_ms,
        )

    @cached_property
    def facets(self) -> list[Facet]:
        """Its own facets and those of `earlier`, the commonest first."""
        records = {facet: counted.records for facet, counted in self.counts.facets.items()}
        own = sorted(records, key=lambda facet: (-records[facet], str(facet)))
        if self.earlier:
            return list(dict.fromkeys([*own, *self.earlier.facets]))
        return own

    def _counted(self, facet: Facet) -> FacetCounts:
        return self.counts.facets.get(facet) or FacetCounts()

    def cells_of(self, since_ms: int, until_ms: int | None) -> tuple[int, int]:
        starts = self.axis.starts
        if until_ms is None:
            stop = len(starts)
        else:
            stop = bisect_left(starts, until_ms)
        return bisect_left(starts, since_ms - since_ms % self.axis.width_ms), stop

    def lasts(self, shift: Shift, cells: int) -> bool:
        """Whether a shift held for so many cells, and is not a burst or two with noise around them."""
        is_long = self.axis.cells_spanned(shift.start, shift.stop) >= cells
        return is_long and shift.busy_cells >= cells // 2 and shift.steadiness >= 0.75

    def chart_parts(self) -> list[tuple[int, int]]:
        """Returns the cells in each of CHART_PARTS equal spans of time."""
        since_ms, until_ms, _ = self.axis.coverage
        times = [since_ms + (until_ms - since_ms) * part // CHART_PARTS for part in range(CHART_PARTS)]
        return list(pairwise([*(self.cells_of(time_ms, None)[0] for time_ms in times), len(self.axis)]))

    def chart(self, series: ShareSeries) -> list[float]:
        shares = []
        for start, stop in self.chart_parts():
            hits, total = series.inside(start, stop)
            if total:
                shares.append(hits / total)
            else:
                shares.append(math.nan)
        return shares

    def cell_at(self, time_ms: int) -> int | None:
        time_ms += self._earlier_by_ms
        return self._cells.get(time_ms - time_ms % self.axis.width_ms)

    def volume_of(self, counted: float, cell: int) -> float:
        """Returns how many of a cell's records so many counted ones stand for."""
        return counted * self.volumes[cell] / (self.totals[cell] or 1)

    def by_cell(self, counts: Iterable[tuple[int, int]]) -> list[int]:
        """Adds up counts that are each beside a time."""
        sums = [0] * len(self.axis)
        for time_ms, count in counts:
            if (cell := self.cell_at(time_ms)) is not None:
                sums[cell] += count
        return sums

    def values(self, facet: Facet) -> dict[FacetValue, list[int]]:
        """Returns each value's records in each cell, for the commonest values."""
        if facet not in self._values:
            self._values[facet] = self._lay_out(facet)
        return self._values[facet]

    def _lay_out(self, facet: Facet) -> dict[FacetValue, list[int]]:
        sizes: Counter[FacetValue] = Counter()
        cells = [(self.cell_at(start_ms), counts) for start_ms, counts in self._counted(facet).cells.items()]
        for _, counts in cells:
            sizes.update(counts)
        common = [value for value, size in sizes.most_common(_MOST_VALUES) if size >= _FEWEST_RECORDS]
        laid_out = {value: [0] * len(self.axis) for value in common}
        for cell, counts in cells:
            if cell is not None:
                for value in counts.keys() & laid_out.keys():
                    laid_out[value][cell] += counts[value]
        return laid_out

    def seen_values(self, facet: Facet) -> dict[FacetValue, int]:
        """Returns the records of each value, here and in `earlier`."""
        sizes = Counter({value: sum(hits) for value, hits in self.values(facet).items()})
        if self.earlier:
            sizes.update(self.earlier.seen_values(facet))
        return sizes

    def value_hits(self, facet: Facet, value: FacetValue) -> list[int]:
        """Returns the value's records in each cell. A label counts wherever it stands in the text."""
        facets = [facet]
        if facet.is_label:
            facets = [other for other in self.facets if other.is_label and other.field == facet.field]
        counts = [self.values(other)[value] for other in facets if value in self.values(other)]
        return [sum(in_cell) for in_cell in zip([0] * len(self.axis), *counts, strict=True)]

    def value_shares(self, facet: Facet, value: FacetValue) -> ShareSeries:
        """Returns the value's share. A cell that did not keep it gets half of the most that it may hold."""
        if facet not in self._missed:
            self._missed[facet] = self.by_cell(self._counted(facet).missed.items())
        hits = self.value_hits(facet, value)
        hits_or_missed = [
            count or missed / 2 for count, missed in zip(hits, self._missed[facet], strict=True)
        ]
        return self.shares(hits_or_missed, self._clump_size(facet))

    def _clump_size(self, facet: Facet) -> float:
        """Returns that of the facet's usual value, since a rare value's own series cannot show it."""
        if facet not in self._clump_sizes:
            commonest = islice(self.values(facet).values(), _CLUMP_VALUES)
            sizes = [clump_size(self.shares(hits), self.axis.lasting // 2) for hits in commonest]
            self._clump_sizes[facet] = median(sizes or [1])
        return self._clump_sizes[facet]

    def is_many_valued(self, facet: Facet) -> bool:
        """Whether it is like a user or a tenant, and not like a region or a status."""
        counted = self._counted(facet)
        distinct = set[FacetValue]().union(*counted.cells.values())
        return len(distinct) > _MANY_VALUES or len(counted.missed) * 4 > len(counted.cells)

    def is_message(self, facet: Facet) -> bool:
        return not facet.slot and facet._replace(aspect=Aspect.OPENING) in self.counts.facets

    def rotates(self, facet: Facet) -> bool:
        if facet not in self._rotates:
            self._rotates[facet] = rotates(map(self.shares, self.values(facet).values()), self.axis.lasting)
        return self._rotates[facet]

    def lacking(self, facet: Facet, value: FacetValue) -> Iterable[bool]:
        """Returns, for each sampled row, whether it has some other value or none."""
        codes = self.counts.sample.codes[facet]
        return map(code_of(value).__ne__, map(codes.__getitem__, self.sampled.rows))

    def shares(self, hits: Sequence[float], clump_size: float = 1) -> ShareSeries:
        return ShareSeries(list(map(min, hits, self.totals)), self.totals, clump_size)

    @cached_property
    def sampled(self) -> SampledRows:
        times = self.counts.sample.times
        rows = sorted(range(len(times)), key=times.__getitem__)
        cells = {row: cell for row in rows if (cell := self.cell_at(times[row])) is not None}
        return SampledRows(list(cells), list(cells.values()))

    @cached_property
    def dimensions(self) -> list[Facet]:
        """The facets that divide the stream into a few parts, such as its routes or its regions."""
        return [
            facet
            for facet in self.counts.sample.codes
            if facet.aspect is not Aspect.TYPE
            and len(self.common_values(facet)) > 1
            and not self.rotates(facet)
        ]

    def common_values(self, facet: Facet) -> list[FacetValue]:
        """Returns the values with a hundredth of the records each, unless they are numbers of many sizes."""
        if facet in self.counts.sample.numbers and self.is_many_valued(facet):
            return []
        sizes = {value: sum(hits) for value, hits in self.values(facet).items()}
        least = sum(self.totals) / 100
        common = [value for value, size in sizes.items() if size >= least]
        return sorted(common, key=lambda value: -sizes[value])[:_MOST_SEGMENTS]

    def segments(self, facet: Facet) -> dict[FacetValue, SampledRows]:
        """Returns the sampled rows of each common value."""
        if facet not in self._segments:
            codes = self.counts.sample.codes.get(facet)
            values = {code_of(value): value for value in self.common_values(facet)}
            groups: dict[int, tuple[list[int], list[int]]] = {code: ([], []) for code in values}
            for row, cell in zip(*self.sampled, strict=True):
                if codes and (group := groups.get(codes[row])):
                    group[0].append(row)
                    group[1].append(cell)
            self._segments[facet] = {values[code]: SampledRows(*group) for code, group in groups.items()}
        return self._segments[facet]
