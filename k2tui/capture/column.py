"""One byte string for each row of a block, and the search for the rows that hold some bytes."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from io import BytesIO
from itertools import accumulate, repeat

import cramjam
import msgspec

_LONGEST_FOR_RFIND = 32  # it is the quickest search here, but its worst case grows with the text sought
_SAMPLE = 24
_decode_numbers = msgspec.json.Decoder(list[int]).decode


def compress(data: bytes) -> bytes:
    """Uses LZ4, with which a scan takes a third less time than with zstd, for a quarter more disk."""
    # The acceleration makes packing JSON a sixth quicker, at the same size. Prose grows by a tenth.
    return bytes(cramjam.lz4.compress_block(data, mode="fast", acceleration=3))


def decompress(packed: memoryview) -> bytes:
    return bytes(cramjam.lz4.decompress_block(packed))


def unpack_numbers(packed: memoryview) -> list[int]:
    return _decode_numbers(decompress(packed))


class Column:
    """A scan searches the cells `joined`, since one long search beats many short ones."""

    def __init__(self, cells: list[bytes]) -> None:
        self.cells = cells

    @cached_property
    def joined(self) -> bytes:
        return b"".join(self.cells)

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(len, self.cells))

    @cached_property
    def offsets(self) -> list[int]:
        """Where each row starts in `joined`, and then where the last one ends."""
        return list(accumulate(self.sizes, initial=0))

    @cached_property
    def lowered(self) -> bytes:
        """`joined`, with ASCII in lower case."""
        return self.joined.lower()

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, row: int) -> bytes:
        return self.cells[row]

    def pack(self) -> tuple[bytes, bytes]:
        """Returns the sizes and the cells, each compressed, as PackedColumn takes them."""
        return compress(msgspec.json.encode(self.sizes)), compress(self.joined)

    def select(self, rows: Sequence[int]) -> list[bytes]:
        """Returns the cells of `rows`, which rise."""
        if len(rows) == len(self):
            return self.cells
        if len(rows) * 3 < len(self):  # a packed column need not be split into cells for so few
            return list(map(self.__getitem__, rows))
        return list(map(self.cells.__getitem__, rows))

    def select_few(self, rows: Sequence[int]) -> list[bytes]:
        """Returns what `select` does, without working out where every other row starts."""
        cells, row_reached, end = [], 0, 0
        for row in rows:
            start = end + sum(self.sizes[row_reached:row])
            row_reached, end = row + 1, start + self.sizes[row]
            cells.append(self.joined[start:end])
        return cells

    def rows_holding(self, text: bytes, joined: bytes) -> list[int]:
        """Returns the rows that hold `text` in `joined`: this column's own, or that with its case folded."""
        if len(text) > _LONGEST_FOR_RFIND:
            if text not in joined:
                return []
            return self._search_row_by_row(text, joined.find, len(self))
        rows: list[int] = []
        position = joined.rfind(text)
        while position >= 0:
            row = bisect_right(self.offsets, position) - 1
            if position + len(text) > self.offsets[row + 1]:  # it runs on into the next row
                position = joined.rfind(text, 0, self.offsets[row + 1])
                continue
            rows.append(row)
            if len(rows) == _SAMPLE and len(self) - row < _SAMPLE * 3:  # it is in a third of the rows
                return self._search_row_by_row(text, joined.rfind, row) + rows[::-1]
            position = joined.rfind(text, 0, self.offsets[row])
        return rows[::-1]

    def rows_escaping(self, escapes: re.Pattern[bytes]) -> list[int]:
        """Returns the rows in which a match starts. Each starts with a backslash, so those are sought."""
        rows: list[int] = []
        position = 0
        for _ in range(_SAMPLE):
            position = self.joined.find(b"\\", position)
            if position < 0:
                return []
            if escapes.match(self.joined, position):
                break
            position += 1
        while found := escapes.search(self.joined, position):
            rows.append(bisect_right(self.offsets, found.start()) - 1)
            position = self.offsets[rows[-1] + 1]
        return rows

    def _search_row_by_row(self, text: bytes, find: Callable[[bytes, int, int], int], stop: int) -> list[int]:
        positions = map(find, repeat(text, stop), self.offsets, self.offsets[1:])
        return [row for row, position in enumerate(positions) if position >= 0]


class PackedColumn(Column):
    def __init__(self, count: int, sizes: memoryview, joined: memoryview) -> None:
        self._count = count
        self._sizes = sizes
        self._joined = joined

    @cached_property
    def joined(self) -> bytes:
        return decompress(self._joined)

    @cached_property
    def sizes(self) -> list[int]:
        return unpack_numbers(self._sizes)

    @cached_property
    def cells(self) -> list[bytes]:  # type: ignore[override]
        return list(map(BytesIO(self.joined).read, self.sizes))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> bytes:
        return self.joined[self.offsets[row] : self.offsets[row + 1]]
