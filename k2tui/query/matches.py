"""The query that finds which rows of a capture match, and the set of bits that holds them."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from k2tui.filters import EVERYTHING, Filter
from k2tui.query.base import MatchedBlock, Query
from k2tui.query.histogram import Timeline
from k2tui.query.misreadings import Doubts, Misreadings

_PAGE_ROWS = 4096
_FULL_PAGE = (1 << _PAGE_ROWS) - 1


def to_bits(rows: Sequence[int], count: int) -> int:
    """Returns an integer in which the bit of each row, all of them below `count`, is set."""
    if len(rows) == count:
        return (1 << count) - 1
    digits = bytearray(b"0") * count
    one = ord("1")
    for row in rows:
        digits[row] = one
    return int(digits[::-1], 2)


def from_bits(bits: int) -> list[int]:
    """Returns the rows whose bits are set, rising."""
    digits = f"{bits:b}"[::-1]
    rows = []
    row = -1
    while (row := digits.find("1", row + 1)) >= 0:
        rows.append(row)
    return rows


def _set_below(bits: int, position: int) -> int:
    return (bits & ((1 << position) - 1)).bit_count()


def _position_of(bits: int, index: int) -> int:
    """Returns the position of set bit number `index` in a page, by binary search."""
    position, width = 0, _PAGE_ROWS
    while width := width // 2:
        low = bits & ((1 << width) - 1)
        if (count := low.bit_count()) > index:
            bits = low
        else:
            bits >>= width
            index -= count
            position += width
    return position


class RowSet:
    """A set of rows at one bit a row, in which a row's index and the row at an index are quick to find."""

    def __init__(self) -> None:
        self._start = 0  # the row of the first page's first bit
        self._pages: list[int] = []
        self._counts: list[int] = []
        self._before: list[int] | None = None  # how many rows precede each page; None after a change

    def add(self, first_row: int, bits: int) -> None:
        page, shift = divmod(max(first_row - self._start, 0), _PAGE_ROWS)
        forgotten = max(self._start - first_row, 0)
        bits = (bits >> forgotten) << shift
        while bits:
            missing = [0] * (page + 1 - len(self._pages))
            self._pages += missing
            self._counts += missing
            self._pages[page] |= bits & _FULL_PAGE
            self._counts[page] = self._pages[page].bit_count()
            page, bits = page + 1, bits >> _PAGE_ROWS
        self._before = None

    def forget_before(self, row: int) -> None:
        """Frees the pages that lie wholly before `row`."""
        if (pages := (row - self._start) // _PAGE_ROWS) > 0:
            del self._pages[:pages], self._counts[:pages]
            self._start += pages * _PAGE_ROWS
            self._before = None

    def bits(self, start: int, stop: int) -> int:
        """Returns the rows from `start` to `stop`, as `add` takes them. They may span two pages at most."""
        page, shift = divmod(start - self._start, _PAGE_ROWS)
        pages = self._pages[page : page + 2]
        if not any(pages):
            return 0
        joined = pages[0]
        if len(pages) > 1:
            joined |= pages[1] << _PAGE_ROWS
        mask = (1 << (stop - start)) - 1
        return (joined >> shift) & mask

    def __len__(self) -> int:
        return self._totals()[-1]

    def __contains__(self, row: int) -> bool:
        page, position = divmod(row - self._start, _PAGE_ROWS)
        return 0 <= page < len(self._pages) and bool(self._pages[page] >> position & 1)

    def count_before(self, row: int) -> int:
        page, position = divmod(max(row - self._start, 0), _PAGE_ROWS)
        if page >= len(self._pages):
            return self._totals()[-1]
        return self._totals()[page] + _set_below(self._pages[page], position)

    def __getitem__(self, index: int) -> int:
        totals = self._totals()
        if not 0 <= index < totals[-1]:
            raise IndexError(index)
        page = bisect_right(totals, index) - 1
        return self._start + page * _PAGE_ROWS + _position_of(self._pages[page], index - totals[page])

    def _totals(self) -> list[int]:
        if self._before is None:
            self._before = list(accumulate(self._counts, initial=0))
        return self._before


class MatchSet:
    """The matches of one filter in one capture, and when they came."""

    def __init__(self) -> None:
        self.rows = RowSet()
        self.timeline = Timeline()
        self.doubts = Doubts()
        self.unsearched: dict[int, int] = {}  # by the first row of each block that has any
        self.unmerged: list[tuple[int, int]] = []  # a worker's finds: each block's first row and its bits


class FindRows(Query[MatchSet]):
    """If it is given the filter that the driver runs, it also looks for misreadings of that."""

    def __init__(self, wanted: Filter = EVERYTHING) -> None:
        self._misreadings = Misreadings(wanted)

    def answer(self, blocks: Iterable[MatchedBlock]) -> MatchSet:
        found = MatchSet()
        for matched in blocks:
            if matched.unsearched:
                found.unsearched[matched.first_row] = matched.unsearched
            if matched.rows:
                found.unmerged.append((matched.first_row, to_bits(matched.rows, len(matched.block))))
                found.timeline.add(matched)
                self._misreadings.add(matched, found.doubts)
        return found

    def merge(self, total: MatchSet, part: MatchSet) -> MatchSet:
        for first_row, bits in part.unmerged:
            total.rows.add(first_row, bits)
        total.timeline.merge(part.timeline)
        self._misreadings.merge(total.doubts, part.doubts)
        total.unsearched |= part.unsearched
        return total
