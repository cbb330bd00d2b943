"""Bars over time, as one line or as a chart with a scale and an axis. The histogram and SQL both use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from decimal import Decimal
from itertools import cycle
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from k2tui.query import Bar, Histogram
from k2tui.query.chart import Chart, Point, Series
from k2tui.query.distribution import format_number
from k2tui.tui.text import fit
from k2tui.tui.themes import Palette, palette
from k2tui.tui.times import month_and_day, zone_name
from k2tui.tui.widgets.painting import bar_cell
from k2tui.units import iso

LEGEND_CELLS = 26
CAUGHT_UP = 0.99  # the scan of a live stream is always a little behind

_ZERO, _UNCOUNTED, _UNREAD = "_", "·", "░"
_LEVELS, _SPLIT_LEVELS = 5, 8  # lines of bars
_SCALE_CELLS = 7
_MOST_MEASURED_BARS = 120
_DAY_MS = 86_400_000
_DATED_FROM_MS = 20 * 3_600_000
# Where the parts of an ISO time start and end.
_CLOCK_START, _MINUTES_END, _SECONDS_END, _MILLISECONDS_END = 11, 16, 19, 23


@dataclass(frozen=True)
class ChartContent:
    """What a TimeChart draws."""

    histogram: Histogram
    chart: Chart | None = None  # a value for each bar; None draws the histogram's own counts
    measure: str = ""  # the name of the chart's values
    has_own_scales: bool = False  # whether each series has a scale of its own
    zone: tzinfo | None = UTC
    names_zone: bool = True  # False for times that have no zone, which are drawn as they are
    cursor: int = 0  # the index of the selected bar
    series_cursor: int | None = None
    readout: str = ""  # about the selected bar
    hints: Sequence[str] = ()  # the first that fits is shown
    warning: str = ""

    @property
    def series(self) -> Sequence[Series]:
        if self.chart:
            return self.chart.series
        return ()


class TimeChart(Widget):
    """A subclass gives the `content`. At a height of one line, only the bars and a caption are drawn."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[list[Segment]] = []

    @property
    def content(self) -> ChartContent:
        raise NotImplementedError

    @property
    def most_bars(self) -> int:
        return self._picture.most_bars

    def bar_at(self, x: int) -> Bar | None:
        return self._picture.bar_at(x)

    def get_content_height(self, *_: object) -> int:
        """The lines that the description, the bars, the axis and any warning take."""
        content = self.content
        levels = _LEVELS
        if content.series:
            levels = len(content.series) * _levels_per_series(content.series)
        if content.warning:
            return levels + 3
        return levels + 2

    def render_lines(self, crop: Region) -> list[Strip]:
        self._lines = self._picture.lines()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        segments = self._lines[y] if y < len(self._lines) else []
        return Strip(segments).adjust_cell_length(self.size.width).simplify().apply_style(self.rich_style)

    @property
    def _picture(self) -> "_Picture":
        return _Picture(self.content, self.size, palette(self.app))


class _ChartLine(NamedTuple):
    """One line of a row of bars that is `levels` lines high."""

    label: Sequence[Segment]
    heights: Sequence[float | None]  # from 0 to 1; None where a bar has nothing to measure
    ink: Style
    level: int = 0  # counted from the bottom
    levels: int = 1


class _Picture:
    """A chart's content at one size."""

    def __init__(self, content: ChartContent, size: Size, colours: Palette) -> None:
        self._content = content
        self._histogram = content.histogram
        self._bars = content.histogram.bars
        self._width = size.width
        self._is_open = size.height > 1
        self._colours = colours

    @property
    def most_bars(self) -> int:
        """The most bars that fit. For a measure it is the same open or closed, as a change costs a scan."""
        if self._content.measure:
            return max(min(self._width - LEGEND_CELLS, _MOST_MEASURED_BARS), 2)
        return max(self._bar_cells, 2)

    def bar_at(self, x: int) -> Bar | None:
        cell = x - self._label_cells
        if self._bars and 0 <= cell < self._bar_cells:
            return self._bars[self._bar_of_each_cell()[cell]]
        return None

    def lines(self) -> list[list[Segment]]:
        colours = self._colours
        content = self._content
        if not self._bars:
            note = "No records to chart yet" if self._is_open else ""
            return [[Segment(note, colours.muted)]]
        if not self._is_open:
            return [[*self._drawn(self._whole(1)[0], None), Segment(self._caption(), colours.muted)]]
        lines = self._split() if content.series else self._whole(_LEVELS)
        return [
            self._description(),
            *([*line.label, *self._drawn(line, content.cursor)] for line in lines),
            [Segment(" " * self._label_cells), *self._axis()],
            [Segment(fit(content.warning, self._width), colours.warning)],
        ]

    @property
    def _label_cells(self) -> int:
        """The width of the labels on the left of the bars."""
        if not self._is_open:
            return 0
        if self._content.series:
            return LEGEND_CELLS
        return _SCALE_CELLS

    @property
    def _bar_cells(self) -> int:
        return self._width - (self._label_cells or cell_len(self._caption()))

    def _bar_of_each_cell(self) -> list[int]:
        count = len(self._bars)
        cells = self._bar_cells
        return [cell * count // cells for cell in range(cells)]

    def _whole(self, levels: int) -> list[_ChartLine]:
        """The lines of the matches' bars. If there is room, a line for all records has a scale of its own."""
        colours = self._colours
        chart = self._content.chart

        def label(text: str) -> list[Segment]:
            return [Segment(fit(text, _SCALE_CELLS - 1, right=True) + " ", colours.muted)]

        if chart:
            values = [point.value for point in chart.whole]
        else:
            values = [Decimal(bar.matches) or None for bar in self._bars]
        low, peak = _scale(values)
        bottom_label = format_number(low, _SCALE_CELLS - 1) if low else ""
        below = []
        if self._histogram.filtered and levels > 1 and not chart:
            totals = [Decimal(bar.total) or None for bar in self._bars]
            below.append(_ChartLine(label("all"), _heights(totals, *_scale(totals)), colours.muted))
            bottom_label = "match"
            levels -= 1
        ink = colours.primary if self._histogram.filtered else colours.secondary
        labels = {0: bottom_label, levels - 1: format_number(peak, _SCALE_CELLS - 1)}
        heights = _heights(values, low, peak)
        lines = [_ChartLine(label(labels.get(n, "")), heights, ink, n, levels) for n in range(levels)]
        return [*reversed(lines), *below]

    def _split(self) -> list[_ChartLine]:
        """A row of bars for each series, after its name and its value at the cursor."""
        colours = self._colours
        content = self._content
        levels = _levels_per_series(content.series)
        inks = cycle([colours.secondary, colours.success, colours.accent, colours.warning, colours.primary])
        shared_scale = _scale([point.value for series in content.series for point in series.points])
        lines = []
        for index, (series, ink) in enumerate(zip(content.series, inks, strict=False)):
            values = [point.value for point in series.points]
            low, peak = _scale(values) if content.has_own_scales else shared_scale
            heights = _heights(values, low, peak)
            name = series.value or "(empty)"
            if series.value is None:
                name = "(other)"
                ink = colours.muted
            is_selected = index == content.series_cursor
            pointer = "▸" if is_selected else " "
            legend = [
                Segment(pointer, colours.primary),
                Segment(fit(name, LEGEND_CELLS - 10), ink + Style(bold=is_selected)),
                Segment(fit(figure(series.points[content.cursor], 5), 8, right=True) + " ", colours.text),
            ]
            for level in reversed(range(levels)):
                label = [Segment(" " * LEGEND_CELLS)] if level else legend
                lines.append(_ChartLine(label, heights, ink, level, levels))
        return lines

    def _drawn(self, line: _ChartLine, cursor: int | None) -> list[Segment]:
        """The cells of one line of bars."""
        colours = self._colours
        chart = self._content.chart
        is_measuring = chart is not None and chart.scanned < CAUGHT_UP
        cells = []
        for bar, height in zip(self._bars, line.heights, strict=True):
            if height is not None:
                least = 1e-9  # so that the lowest value still has a bar
                cells.append(Segment(bar_cell(height or least, line.level, line.levels), line.ink))
            elif bar.read or bar.total:
                if line.level:
                    sign = " "
                elif bar.counted and not is_measuring:
                    sign = _ZERO
                else:
                    sign = _UNCOUNTED
                cells.append(Segment(sign, colours.faint))
            else:
                cells.append(Segment(_UNREAD, colours.faint))
        if cursor is not None:
            selected = colours.text + Style(bgcolor=colours.resting_cursor.bgcolor)
            cells[cursor] = Segment(cells[cursor].text, selected)
        return [cells[index] for index in self._bar_of_each_cell()]

    def _axis(self) -> list[Segment]:
        """A pointer at the cursor, and the time of each end that it leaves room for."""
        colours = self._colours
        bar_of_cell = self._bar_of_each_cell()
        selected = [cell for cell, index in enumerate(bar_of_cell) if index == self._content.cursor]
        before = selected[len(selected) // 2] if selected else 0
        after = max(len(bar_of_cell) - before - 1, 0)
        start = self._time(self._bars[0].since_ms)
        end = self._time(self._bars[-1].until_ms) + self._zone_suffix()
        if len(start) >= before:
            start = ""
        if len(end) >= after:
            end = ""
        return [
            Segment(start.ljust(before), colours.muted),
            Segment("▲", colours.primary),
            Segment(end.rjust(after), colours.muted),
        ]

    def _description(self) -> list[Segment]:
        colours = self._colours
        content = self._content
        bar = self._bars[content.cursor]
        until = self._time(bar.until_ms, dated=self._histogram.bar_ms >= _DAY_MS)
        when = f"{self._time(bar.since_ms)}–{until}{self._zone_suffix()}  "
        room = self._width - len(when) - cell_len(content.readout)
        hint = next((hint for hint in content.hints if len(hint) + 2 <= room), "")
        readout_style = colours.text if bar.read else colours.warning
        return [
            Segment(when, colours.text + Style(bold=True)),
            Segment(content.readout, readout_style),
            Segment(hint.rjust(room), colours.muted),
        ]

    def _caption(self) -> str:
        """The text beside the single line. Its width decides the number of bars, so must not depend on it."""
        if not self._bars:
            return ""
        if self._content.measure:
            return " " + fit(self._content.measure, LEGEND_CELLS - 1, right=True)
        zone = self._content.zone
        ends = self._bars[0].since_ms, self._bars[-1].until_ms
        length = ends[1] - ends[0]
        clock_end = _MINUTES_END if length > 300_000 else _SECONDS_END
        span = " – ".join(iso(end, zone)[_CLOCK_START:clock_end] for end in ends)
        if length >= _DATED_FROM_MS:
            span = "–".join(month_and_day(end, zone) for end in ends).rjust(len(span))
        return f" {span}{self._zone_suffix()}"

    def _time(self, timestamp_ms: int, *, dated: bool = True) -> str:
        """A time as exact as the bars are, with the date if they are not all on one day."""
        zone = self._content.zone
        clock_end = _MINUTES_END
        if self._histogram.bar_ms < 1000:
            clock_end = _MILLISECONDS_END
        elif self._histogram.bar_ms < 60_000:
            clock_end = _SECONDS_END
        clock = iso(timestamp_ms, zone)[_CLOCK_START:clock_end]
        days = {iso(end, zone)[:10] for end in (self._bars[0].since_ms, self._bars[-1].until_ms)}
        if dated and len(days) > 1:
            return f"{month_and_day(timestamp_ms, zone)} {clock}"
        return clock

    def _zone_suffix(self) -> str:
        if not self._content.names_zone:
            return ""
        return f" {zone_name(self._bars[-1].until_ms, self._content.zone)}"


def figure(point: Point, cells: int) -> str:
    """A point's value, in about so many cells."""
    if point.value is None:
        return "-"
    number = format_number(point.value, cells)
    if point.is_approximate:
        return f"≈{number}"
    return number


def _levels_per_series(series: Sequence[Series]) -> int:
    return min(_SPLIT_LEVELS // len(series), 3)


def _scale(values: Sequence[Decimal | None]) -> tuple[Decimal, Decimal]:
    """The bottom and the top of a scale, which includes zero."""
    known = [Decimal(), *(value for value in values if value is not None)]
    return min(known), max(known)


def _heights(values: Sequence[Decimal | None], low: Decimal, peak: Decimal) -> list[float | None]:
    """Each value as a share of the scale from `low` to `peak`."""
    span = (peak - low) or 1
    heights: list[float | None] = []
    for value in values:
        if value is None:
            heights.append(None)
        else:
            heights.append(float((value - low) / span))
    return heights
