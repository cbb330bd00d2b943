"""A set of rows at one bit a row, in which both a row's place and the row at a place are quick to find."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

_PAGE_ROWS = 4096
_FULL_PAGE = (1 << _PAGE_ROWS) - 1


def to_bits(rows: Iterable[int], count: int) -> int:
    """An integer in which the bit of each row, all of them below `count`, is set."""
    digits = bytearray(b"0") * count
    for row in rows:
        digits[row] = 0x31
    return int(digits[::-1], 2)


def _set_below(bits: int, position: int) -> int:
    return (bits & ((1 << position) - 1)).bit_count()


def _position_of(bits: int, index: int) -> int:
    """Where a page's set bit of that index is, found by halving the page."""
    position, width = 0, _PAGE_ROWS
    while width := width // 2:
        low = bits & ((1 << width) - 1)
        if (count := low.bit_count()) > index:
            bits = low
        else:
            bits, index, position = bits >> width, index - count, position + width
    return position


class RowSet:
    def __init__(self) -> None:
        self._start = 0  # the row of the first page's first bit
        self._pages: list[int] = []
        self._counts: list[int] = []
        self._before: list[int] | None = None  # how many rows precede each page; None after a change

    def add(self, first_row: int, bits: int) -> None:
        page, shift = divmod(max(first_row - self._start, 0), _PAGE_ROWS)
        bits = bits >> max(self._start - first_row, 0) << shift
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
