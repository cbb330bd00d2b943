"""Bounded samples of a stream, for what counts cannot tell: which values go together, and which repeat."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from operator import add, lshift
from random import Random
from typing import Any
from zlib import crc32

from k2tui.query.changes.facets import Aspect, Facet, FacetColumn, FacetValue
from k2tui.units import duration_ns

ABSENT = 0  # the code of a row that lacks a facet
MOST_ID_FIELDS = 8

_MOST_ROWS = 40_000
_LARGEST_FIRST_STEP = 16
_MOST_CELLS = 1_600_000
_MOST_COLUMNS = 200
_MOST_IDS = 30_000
_TIME_BITS = 32  # of an id's entry, which hold its time in seconds
_NUMBER_WITH_UNIT = re.compile(r"(-?\d{1,15}(?:\.\d+)?)([a-zA-Zµ%]{0,3})")


def codes_of(values: Iterable[FacetValue]) -> Iterator[int]:
    """Returns a hash of each value that is the same in every process."""
    return _codes_of_encoded(_encoded(values))


def _encoded(values: Iterable[FacetValue]) -> Iterator[bytes]:
    return map(str.encode, map(str, values), repeat("utf-8"), repeat("replace"))


def _codes_of_encoded(texts: Iterable[bytes]) -> Iterator[int]:
    return map(crc32, texts, repeat(1))


def code_of(value: FacetValue) -> int:
    return next(codes_of([value]))


def likely_step(expected_records: float) -> int:
    """Returns the step that a sample of so many records will come to, so that a block need not code more."""
    return min(1 << int(expected_records / _MOST_ROWS / 2).bit_length(), _LARGEST_FIRST_STEP)


@lru_cache(maxsize=8192)
def _written_number(text: str) -> float:
    """Returns the number in `7`, `0.25`, `12kB` or `1.5s`, or NaN. A duration is in milliseconds."""
    found = _NUMBER_WITH_UNIT.fullmatch(text)
    if found is None:
        return math.nan
    if found[2] and (length := duration_ns(text)) is not None:
        return float(length) / 1e6
    return float(found[1])


def _numbers(column: FacetColumn, values: Sequence[Any]) -> Iterable[float] | None:
    if column.facet.aspect is not Aspect.VALUE:
        return None
    if column.is_measure or isinstance(column.values[0], int):
        return map(float, map(str, values))  # an int too large for a float becomes infinite
    if math.isnan(_written_number(column.values[0])):
        return None
    return map(_written_number, values)


@lru_cache(maxsize=64)
def _shuffled(count: int) -> list[int]:
    return Random(count).sample(range(count), count)


class RowSample:
    """An even sample of records, as columns. Rows are shuffled, so that every second one is a fair half."""

    def __init__(self) -> None:
        self.step = 1  # it has one record in so many
        self._was_halved = False
        self.times: array[int] = array("q")
        self.codes: dict[Facet, array[int]] = {}
        self.numbers: dict[Facet, array[float]] = {}  # NaN where a row has none

    @classmethod
    def of(
        cls, rows: Sequence[int], timestamps: Sequence[int], columns: Iterable[FacetColumn], step: int
    ) -> "RowSample":
        """Returns one in `step` of these rows."""
        sample = cls()
        chosen = [rows[place] for place in _shuffled(len(rows))[::step]]
        sample.times.extend(map(timestamps.__getitem__, chosen))
        sample.step = step
        places = dict(zip(chosen, range(len(chosen)), strict=True))
        last_rows: Sequence[int] = ()
        for column in columns:
            if column.rows != last_rows:  # most columns have the same rows
                last_rows = column.rows
                indexes = dict(zip(last_rows, range(len(last_rows)), strict=True))
                held = list(filter(indexes.__contains__, chosen))
                held_indexes = list(map(indexes.__getitem__, held))
                if len(held) == len(chosen):
                    held_places = None
                else:
                    held_places = list(map(places.__getitem__, held))
            if held:
                sample._add_column(column, held_places, list(map(column.values.__getitem__, held_indexes)))
        return sample

    def _add_column(self, column: FacetColumn, places: Sequence[int] | None, values: Sequence[Any]) -> None:
        """`places` has the row of the sample for each value, unless there is a value for every row."""
        if not column.is_measure:
            distinct = set(values)
            codes = dict(zip(distinct, codes_of(distinct), strict=True))
            self._fill(self.codes, column.facet, array("I", [ABSENT]), places, map(codes.__getitem__, values))
        if (numbers := _numbers(column, values)) is not None:
            self._fill(self.numbers, column.facet, array("d", [math.nan]), places, numbers)

    def _fill(
        self,
        columns: dict[Facet, "array[Any]"],
        facet: Facet,
        blank: "array[Any]",
        places: Sequence[int] | None,
        values: Iterable[Any],
    ) -> None:
        if places is None:
            columns[facet] = array(blank.typecode, values)
            return
        if facet not in columns:
            columns[facet] = blank * len(self.times)
        cells = columns[facet]
        for place, value in zip(places, values, strict=True):
            cells[place] = value

    def merge(self, other: "RowSample") -> None:
        """Adds `other`, thinned to this step. If it is thinner already, its time has fewer rows, evenly."""
        if not self.times:
            self.step = other.step
        elif not self._was_halved:
            self.step = min(self.step, other.step)
        stride = max(self.step // other.step, 1)
        # The offset varies, or a part with a single row would always be kept.
        kept = slice(sum(other.times[:1]) % stride, None, stride)
        added = other.times[kept]
        _append(self.codes, other.codes, kept, array("I", [ABSENT]), len(self.times), len(added))
        _append(self.numbers, other.numbers, kept, array("d", [math.nan]), len(self.times), len(added))
        self.times.extend(added)
        width = len(self.codes) + len(self.numbers)
        while len(self.times) > min(_MOST_ROWS, _MOST_CELLS // (width + 1)):
            self._take(slice(None, None, 2))
            self._was_halved = True
            self.step = 2 * max(self.step, other.step)

    def keep_facets(self, facets: Sequence[Facet]) -> None:
        """Drops the columns of all but the first few of `facets`."""
        kept = set(facets[:_MOST_COLUMNS])
        self.codes = {facet: cells for facet, cells in self.codes.items() if facet in kept}
        self.numbers = {facet: cells for facet, cells in self.numbers.items() if facet in kept}

    def _take(self, rows: slice) -> None:
        self.times = self.times[rows]
        self.codes = {facet: cells[rows] for facet, cells in self.codes.items()}
        self.numbers = {facet: cells[rows] for facet, cells in self.numbers.items()}


def _append(
    ours: dict[Facet, "array[Any]"],
    theirs: dict[Facet, "array[Any]"],
    kept: slice,
    blank: "array[Any]",
    our_rows: int,
    their_rows: int,
) -> None:
    for facet in theirs:
        if facet not in ours:
            ours[facet] = blank * our_rows
    for facet, cells in ours.items():
        if facet in theirs:
            cells.extend(theirs[facet][kept])
        else:
            cells.extend(blank * their_rows)


def id_seconds(timestamps: Iterable[int]) -> list[int]:
    """Returns the times as an IdSample keeps them."""
    return [time // 1000 % (1 << _TIME_BITS) for time in timestamps]


class IdSample:
    """Each time at which an id was seen, for the ids whose hash is under a limit that falls as they grow."""

    def __init__(self) -> None:
        self.entries: dict[Facet, array[int]] = {}  # a hash in the high bits, and a time in the low ones
        self.limit = 1 << 64

    def add(self, facet: Facet, values: Sequence[FacetValue], seconds: Iterable[int]) -> None:
        self.add_encoded(facet, _encoded(values), seconds)

    def add_encoded(self, facet: Facet, texts: Iterable[bytes], seconds: Iterable[int]) -> None:
        shifted = map(lshift, _codes_of_encoded(texts), repeat(_TIME_BITS))
        self._include({facet: map(add, shifted, seconds)})

    def merge(self, other: "IdSample") -> None:
        self._lower_limit(min(self.limit, other.limit))
        self._include(other.entries)

    def sightings(self, facet: Facet) -> Iterable[tuple[int, int]]:
        """Returns each id's hash and a time in milliseconds, by id and then by time."""
        pairs = map(divmod, sorted(self.entries.get(facet, ())), repeat(1 << _TIME_BITS))
        return ((code, second * 1000) for code, second in pairs)

    def _include(self, entries: "dict[Facet, Any]") -> None:
        for facet, added in entries.items():
            self.entries.setdefault(facet, array("Q")).extend(filter(self.limit.__gt__, added))
        if len(self.entries) > MOST_ID_FIELDS:
            ranked = sorted(self.entries.items(), key=lambda item: -len(item[1]))
            self.entries = dict(ranked[:MOST_ID_FIELDS])
        while max(map(len, self.entries.values()), default=0) > _MOST_IDS:
            self._lower_limit(self.limit // 2)

    def _lower_limit(self, limit: int) -> None:
        if limit < self.limit:
            self.limit = limit
            self.entries = {
                facet: array("Q", filter(limit.__gt__, entries)) for facet, entries in self.entries.items()
            }
