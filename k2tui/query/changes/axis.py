"""Divides time into cells, and keeps those that a read covered. What was not read is never a change."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from k2tui.model import Window

MOST_CELLS = 240

_NARROWEST_MS = 1875  # doubled five times, it is a minute
_LASTING_MS = 10 * 60_000
_BRIEF_MS = 3 * 60_000


def cell_width(span_ms: int) -> int:
    """Returns the narrowest width of which MOST_CELLS cover the span. Each width divides every wider one."""
    return _NARROWEST_MS << (max(span_ms - 1, 0) // (MOST_CELLS * _NARROWEST_MS)).bit_length()


class Coverage(NamedTuple):
    """The time of which every record was read."""

    since_ms: int
    until_ms: int
    gaps: tuple[Window, ...] = ()

    @property
    def length_ms(self) -> int:
        return self.until_ms - self.since_ms

    def fraction_read(self, start_ms: int, width_ms: int) -> float:
        """Returns the part of a cell that was read, which is none if a gap touches it."""
        end_ms = start_ms + width_ms
        for gap in self.gaps:
            is_earlier = gap.until_ms is not None and gap.until_ms < start_ms
            is_later = gap.since_ms is not None and gap.since_ms >= end_ms
            if not (is_earlier or is_later):
                return 0.0
        return max(min(end_ms, self.until_ms) - max(start_ms, self.since_ms), 0) / width_ms


class Axis:
    """The cells that are compared, by the time at which each starts. They need not be adjacent."""

    def __init__(self, coverage: Coverage, width_ms: int, starts: Sequence[int] | None = None) -> None:
        self.coverage = coverage
        self.width_ms = width_ms
        if starts is None:
            first = coverage.since_ms - coverage.since_ms % width_ms
            every = range(first, coverage.until_ms, width_ms)
            starts = [start for start in every if coverage.fraction_read(start, width_ms) >= 0.5]
        self.starts = starts
        span_ms = coverage.until_ms - coverage.since_ms
        # The cells that a change must last, and those that harm must last.
        self.lasting = max(math.ceil(min(_LASTING_MS, span_ms / 8) / width_ms), 2)
        self.brief = math.ceil(min(_BRIEF_MS, span_ms / 24) / width_ms)

    def __len__(self) -> int:
        return len(self.starts)

    def without(self, starts: Collection[int]) -> "Axis":
        return Axis(self.coverage, self.width_ms, [start for start in self.starts if start not in starts])

    def since_ms(self, cell: int) -> int:
        return max(self.starts[cell], self.coverage.since_ms)

    def until_ms(self, stop: int) -> int | None:
        """Returns when the cells before `stop` end, or None if they are the last."""
        if stop == len(self):
            return None
        return self.starts[stop - 1] + self.width_ms

    def cells_spanned(self, start: int, stop: int) -> int:
        """Returns the length of a span in cells, counting up to as many again that were left out of it."""
        spanned = (self.starts[stop - 1] - self.starts[start]) // self.width_ms + 1
        return min(spanned, 2 * (stop - start))
