"""Sets of row numbers, held in rising order."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import filterfalse

Rows = Sequence[int]


def among(found: Rows, rows: Rows) -> Rows:
    if isinstance(rows, range) and rows.step == 1:
        return found[bisect_left(found, rows.start) : bisect_left(found, rows.stop)]
    return sorted(set(found).intersection(rows)) if found else []


def union(first: Rows, second: Rows) -> Rows:
    # The sort only has to merge two runs.
    return sorted([*first, *without(second, first)]) if first and second else first or second


def without(rows: Rows, unwanted: Rows) -> Rows:
    return list(filterfalse(set(unwanted).__contains__, rows)) if rows and unwanted else rows
