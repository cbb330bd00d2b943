"""Rules rows out of a comparison with a number by their bytes, which is quicker than reading JSON."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Protocol

from k2tui.capture.column import Column
from k2tui.filters.needle import Needle
from k2tui.filters.rows import Rows, among, union
from k2tui.filters.tree import Comparison

_FRACTION_AND_EXPONENT = re.compile(rb"\.[0-9]++[eE]")
_SAMPLE = 16
_WORTHWHILE = 5  # if it keeps more than one row in so many, it costs more than it saves


class Sieve(Protocol):
    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        """Every one of `rows` that can pass, and perhaps some others."""


class Digits(Needle):
    """Those of a whole number, less its last zeros. Only 1.23e2 or an escape can spell it without them."""

    def __init__(self, digits: str) -> None:
        super().__init__(digits, ignore_case=False)
        self._doubtful = re.compile(rb"\\u00[2-6]")

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        return rows if _FRACTION_AND_EXPONENT.search(column.joined) else super().possible_rows(column, rows)


class _Threshold:
    """Keeps a JSON row unless its key, wherever it stands, has a plain number whose whole part fails."""

    def __init__(self, key: str, failing: str) -> None:
        self._key = Needle(key, ignore_case=False)
        self._pattern = re.compile(rf'{key}"(?!: ?(?:{failing})(?:\.[0-9]++)?[,}}])'.encode())

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        if len(rows) * 2 < len(column):
            return rows
        kept: list[int] = []
        position = 0
        while found := self._pattern.search(column.joined, position):
            kept.append(bisect_right(column.offsets, found.start()) - 1)
            if len(kept) > _SAMPLE + kept[-1] // _WORTHWHILE:
                return rows
            position = column.offsets[kept[-1] + 1]
        return union(among(kept, rows), self._key.doubtful_rows(column, rows))


def threshold(comparison: Comparison) -> Sequence[Sieve]:
    """For `>` or `<` and a number, as in `ms>500`. Empty if its path or its number is not a plain one."""
    paths = comparison.field.paths
    bound = re.fullmatch(r"([0-9]{1,18})(?:\.[0-9]+)?", comparison.value)
    key = paths[0][-1] if len(paths) == 1 and paths[0] else None
    if not bound or not isinstance(key, str) or not re.fullmatch(r"[\w-]{1,64}", key):
        return ()
    whole, above = bound[1], comparison.operator.startswith(">")
    failing = [rf"[0-9]{{0,{len(whole) - 1}}}+|-[1-9][0-9]*+" if above else rf"[0-9]{{{len(whole) + 1},}}+"]
    for place, digit in enumerate(whole):
        lower, _, higher = "0123456789".partition(digit)
        if others := lower if above else higher:
            failing.append(rf"{whole[:place]}[{others}][0-9]{{{len(whole) - place - 1}}}")
    return [_Threshold(key, "|".join(failing))]
