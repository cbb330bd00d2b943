"""Draws a query's numbers over time as lines of Braille dots, with a legend and both axes."""

import math
from datetime import UTC, tzinfo
from itertools import groupby, pairwise
from statistics import median_low

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from k2tui.printable import printable
from k2tui.query.sql.results import SqlChart
from k2tui.tui.text import fit
from k2tui.tui.themes import Palette, palette
from k2tui.tui.times import brief, needs_date
from k2tui.units import now_ms

_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))  # by a cell's column, and then its row
_BLANK = 0x2800
_LABEL_SPACING = 22
_BREAK = 3  # a line is broken where it skips so many of its usual steps, since nothing is known there


class SqlChartView(Widget):
    DEFAULT_CSS = "SqlChartView { height: 55%; min-height: 6; max-height: 26; background: $background; }"

    def __init__(self) -> None:
        super().__init__()
        self._chart = SqlChart({}, 0)
        self._zone: tzinfo | None = UTC
        self._marked_ms: int | None = None
        self._plot: _Plot | None = None

    def show(self, chart: SqlChart, zone: tzinfo | None) -> None:
        self._chart, self._zone, self._plot = chart, zone, None
        self.refresh()

    def mark(self, moment_ms: int | None) -> None:
        """Shades the column of the row under the cursor."""
        self._marked_ms = moment_ms
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        if not self._chart.series or width < 20 or height < 4:
            return Strip.blank(width, self.rich_style)
        if self._plot is None or self._plot.size != (width, height):
            self._plot = _Plot(self._chart, width, height)
        colours = palette(self.app)
        if y == 0:
            segments = self._legend(self._plot, colours)
        elif y == height - 1:
            segments = [Segment(self._time_axis(self._plot), colours.muted)]
        else:
            segments = self._plot.line(y - 1, colours, self._marked_ms)
        return Strip(segments).adjust_cell_length(width).apply_style(self.rich_style)

    def _legend(self, plot: "_Plot", colours: Palette) -> list[Segment]:
        segments = [Segment(" " * plot.margin)]
        more = f"+{self._chart.left_out:,} not drawn" if self._chart.left_out else ""
        widths = [cell_len(printable(name)) for name in self._chart.series]
        while sum(widths) + 4 * len(widths) + len(more) > plot.columns + 3 and max(widths) > 3:
            widths[widths.index(max(widths))] -= 1
        for name, width, ink in zip(self._chart.series, widths, _inks(colours), strict=False):
            segments += [Segment("● ", ink), Segment(f"{fit(name, width)}  ", colours.text)]
        return [*segments, Segment(more, colours.warning)]

    def _time_axis(self, plot: "_Plot") -> str:
        now = now_ms()
        dated = needs_date(plot.first_ms, now) and plot.last_ms - plot.first_ms > 3_600_000
        steps, axis = max(plot.columns // _LABEL_SPACING, 1), ""
        for step in range(steps + 1):
            moment = plot.first_ms + (plot.last_ms - plot.first_ms) * step // steps
            label = brief(moment, self._zone, now, dated=dated)
            place = min(max(plot.dot_x(moment) // 2 - len(label) // 2, 0), plot.columns - len(label))
            axis = axis.ljust(place) + label
        return " " * plot.margin + axis


class _Plot:
    """A chart's dots at one size. A cell has two columns of four dots, and the colour of one series."""

    def __init__(self, chart: SqlChart, width: int, height: int) -> None:
        points = [point for series in chart.series.values() for point in series]
        self.size = width, height
        self.first_ms, self.last_ms = min(points)[0], max(points)[0]
        self._rows = height - 2
        self._low = -_round_up(-min(0, *(low for _, low, _ in points)))
        self._high = _round_up(max(0, *(high for _, _, high in points))) or (0 if self._low else 1)
        self._labels = {0: _label(self._high), self._rows - 1: _label(self._low)}
        if self._rows >= 5:
            middle = self._low / 2 + self._high / 2
            self._labels[self._dot_y(middle) // 4] = _label(middle)
        self.margin = max(map(len, self._labels.values())) + 3
        self.columns = width - self.margin - 1
        self._cells: dict[tuple[int, int], tuple[int, int]] = {}  # each one's dots, and its series
        for number, series in enumerate(chart.series.values()):
            self._draw(number, series)

    def dot_x(self, moment_ms: int) -> int:
        return round(
            (moment_ms - self.first_ms) / (self.last_ms - self.first_ms or 1) * (2 * self.columns - 1)
        )

    def line(self, row: int, colours: Palette, marked_ms: int | None) -> list[Segment]:
        label, inks = self._labels.get(row, ""), _inks(colours)
        marked = None if marked_ms is None else self.dot_x(marked_ms) // 2
        segments = [Segment(f"{label} {'┤' if label else '│'}".rjust(self.margin), colours.muted)]
        cells = [(self._cells.get((column, row), (0, 0)), column == marked) for column in range(self.columns)]
        for (number, is_marked), run in groupby(cells, lambda cell: (cell[0][1], cell[1])):
            text = "".join(chr(_BLANK + dots) if dots else " " for (dots, _), _ in run)
            segments.append(
                Segment(text, inks[number] + colours.resting_cursor if is_marked else inks[number])
            )
        return segments

    def _dot_y(self, value: float) -> int:
        return round((self._high / 2 - value / 2) / (self._high / 2 - self._low / 2) * (4 * self._rows - 1))

    def _draw(self, number: int, series: list[tuple[int, float, float]]) -> None:
        dots = [(self.dot_x(moment), self._dot_y(low), self._dot_y(high)) for moment, low, high in series]
        for x, low, high in dots:
            self._segment(number, x, low, x, high)
        usual = median_low([after[0] - before[0] for before, after in pairwise(series)] or [0])
        for (before, after), (start, end) in zip(pairwise(series), pairwise(dots), strict=True):
            if after[0] - before[0] <= _BREAK * usual:
                self._segment(number, start[0], start[2], end[0], end[2])

    def _segment(self, number: int, x0: int, y0: int, x1: int, y1: int) -> None:
        steps = max(abs(x1 - x0), abs(y1 - y0), 1)
        for step in range(steps + 1):
            x, y = round(x0 + (x1 - x0) * step / steps), round(y0 + (y1 - y0) * step / steps)
            dots, _ = self._cells.get((x // 2, y // 4), (0, 0))
            self._cells[x // 2, y // 4] = dots | _DOTS[x % 2][y % 4], number


def _inks(colours: Palette) -> list[Style]:
    c = colours
    return [c.secondary, c.primary, c.error, c.success, c.accent, c.warning, c.text, c.muted]


def _round_up(value: float) -> float:
    """The next number that is easy to read, and to halve."""
    if not 1e-300 < value < 1e300:
        return value if value > 1 else 0
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 20) if step * unit >= value)


def _label(value: float) -> str:
    for size, suffix in ((1e12, ""), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.3g}{suffix}" if suffix else f"{value:.3g}"
    return f"{value + 0:.3g}"
