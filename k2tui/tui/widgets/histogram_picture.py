"""Draws the histogram: counts or a measure over time, as one line or as a chart with a scale and an axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from decimal import Decimal
from itertools import cycle
from typing import NamedTuple

from msgspec.structs import replace
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size

from k2tui.printable import printable
from k2tui.query import Bar, Histogram
from k2tui.query.base import unsearched_note
from k2tui.query.chart import Chart, ChartSpec, Point, Series
from k2tui.query.distribution import format_number
from k2tui.tui.text import fit
from k2tui.tui.themes import Palette
from k2tui.tui.times import month_and_day, zone_name
from k2tui.tui.widgets.painting import bar_cell
from k2tui.units import iso, plural

_ZERO, _UNCOUNTED, _UNREAD = "_", "·", "░"
_LEVELS, _SPLIT_LEVELS = 5, 8  # lines of bars
_GUTTER, _LEGEND = 7, 26
_MOST_MEASURED_BARS = 120
_CAUGHT_UP = 0.99  # the scan of a live stream is always a little behind
_DAY_MS = 86_400_000
_DATED_FROM_MS = 20 * 3_600_000


class _ChartLine(NamedTuple):
    """One line of a row of bars that is `levels` lines high."""

    label: Sequence[Segment]
    heights: Sequence[float | None]  # from 0 to 1; None where a bar has nothing to measure
    ink: Style
    level: int = 0  # counted from the bottom
    levels: int = 1


@dataclass(frozen=True)
class HistogramPicture:
    """The bars at one size. All records have a scale of their own, so a rare spike stands out."""

    histogram: Histogram
    spec: ChartSpec
    chart: Chart | None  # None for plain counts
    zone: tzinfo | None
    size: Size
    colours: Palette

    @property
    def most_bars(self) -> int:
        """The most bars that fit. A measure's do not change with the focus, since new ones cost a scan."""
        measured = min(self.size.width - _LEGEND, _MOST_MEASURED_BARS)
        return max(self._cells if self.spec == ChartSpec() else measured, 2)

    def bar_at(self, x: int) -> Bar | None:
        bars, cell = self.histogram.bars, x - self._gutter
        return bars[self._places()[cell]] if bars and 0 <= cell < self._cells else None

    def lines(self, cursor: int, series_cursor: int) -> list[list[Segment]]:
        """Returns the lines, given the places of the selected bar and of the selected value of a split."""
        colours, is_open = self.colours, self.size.height > 1
        if not self.histogram.bars:
            return [[Segment("No records to chart yet" * is_open, colours.muted)]]
        if not is_open:
            return [[*self._bars(self._whole(1)[0], None), Segment(self._caption(), colours.muted)]]
        lines = self._split(cursor, series_cursor) if self._series else self._whole(_LEVELS)
        return [
            self._description(cursor),
            *([*line.label, *self._bars(line, cursor)] for line in lines),
            [Segment(" " * self._gutter), *self._axis(cursor)],
            [Segment(fit(_warning(self.chart), self.size.width), colours.warning)],
        ]

    @property
    def _series(self) -> Sequence[Series]:
        return self.chart.series if self.chart else ()

    @property
    def _gutter(self) -> int:
        return 0 if self.size.height <= 1 else _LEGEND if self._series else _GUTTER

    @property
    def _cells(self) -> int:
        """The width of the bars."""
        return self.size.width - (self._gutter or cell_len(self._caption()))

    def _places(self) -> list[int]:
        """Returns the number of the bar that each cell belongs to."""
        count, cells = len(self.histogram.bars), self._cells
        return [cell * count // cells for cell in range(cells)]

    def _whole(self, levels: int) -> list[_ChartLine]:
        """Returns the lines of the matches' bars and, if there is room, a line for the count of all."""
        colours, histogram = self.colours, self.histogram

        def label(text: str) -> list[Segment]:
            return [Segment(fit(text, _GUTTER - 1, right=True) + " ", colours.muted)]

        values = [Decimal(bar.matches) or None for bar in histogram.bars]
        values = [point.value for point in self.chart.whole] if self.chart else values
        low, peak = _range(values)
        below, foot = [], format_number(low, _GUTTER - 1) if low else ""
        if histogram.filtered and levels > 1 and not self.chart:
            totals = [Decimal(bar.total) or None for bar in histogram.bars]
            below = [_ChartLine(label("all"), _heights(totals, *_range(totals)), colours.muted)]
            foot, levels = "match", levels - 1
        ink = colours.primary if histogram.filtered else colours.secondary
        labels = {0: foot, levels - 1: format_number(peak, _GUTTER - 1)}
        heights = _heights(values, low, peak)
        lines = [_ChartLine(label(labels.get(n, "")), heights, ink, n, levels) for n in range(levels)]
        return [*reversed(lines), *below]

    def _split(self, cursor: int, chosen: int) -> list[_ChartLine]:
        """Returns a row of bars for each value, after its name and its figure at the cursor.

        Counts and sums have a scale each, so that a rare value's spike stands out. The others share one.
        """
        colours, levels, lines = self.colours, _levels_each(self._series), []
        inks = cycle([colours.secondary, colours.success, colours.accent, colours.warning, colours.primary])
        shared = _range([point.value for each in self._series for point in each.points])
        for place, (series, ink) in enumerate(zip(self._series, inks, strict=False)):
            values = [point.value for point in series.points]
            heights = _heights(values, *(_range(values) if self.spec.adds_up else shared))
            ink = colours.muted if series.value is None else ink
            name = "(other)" if series.value is None else series.value or "(empty)"
            legend = [
                Segment("▸" if place == chosen else " ", colours.primary),
                Segment(fit(name, _LEGEND - 10), ink + Style(bold=place == chosen)),
                Segment(fit(_figure(series.points[cursor], 5), 8, right=True) + " ", colours.text),
            ]
            for level in reversed(range(levels)):
                lines.append(
                    _ChartLine([Segment(" " * _LEGEND)] if level else legend, heights, ink, level, levels)
                )
        return lines

    def _bars(self, line: _ChartLine, cursor: int | None) -> list[Segment]:
        colours, cells = self.colours, []
        is_measuring = self.chart is not None and self.chart.scanned < _CAUGHT_UP
        for bar, height in zip(self.histogram.bars, line.heights, strict=True):
            if height is not None:
                cells.append(Segment(bar_cell(height or 1e-9, line.level, line.levels), line.ink))
            elif bar.read or bar.total:
                sign = _ZERO if bar.counted and not is_measuring else _UNCOUNTED
                cells.append(Segment(" " if line.level else sign, colours.faint))
            else:
                cells.append(Segment(_UNREAD, colours.faint))
        if cursor is not None:
            cells[cursor] = Segment(
                cells[cursor].text, colours.text + Style(bgcolor=colours.resting_cursor.bgcolor)
            )
        return [cells[place] for place in self._places()]

    def _axis(self, cursor: int) -> list[Segment]:
        """Returns the times of the two ends and a pointer at the cursor, which an end gives way to."""
        colours, bars, places = self.colours, self.histogram.bars, self._places()
        under = [cell for cell, place in enumerate(places) if place == cursor]
        at = under[len(under) // 2] if under else 0
        start, end = self._time(bars[0].since_ms), f"{self._time(bars[-1].until_ms)} {self._zone_name()}"
        after = max(len(places) - at - 1, 0)
        return [
            Segment((start if len(start) < at else "").ljust(at), colours.muted),
            Segment("▲", colours.primary),
            Segment((end if len(end) < after else "").rjust(after), colours.muted),
        ]

    def _description(self, cursor: int) -> list[Segment]:
        colours, bar = self.colours, self.histogram.bars[cursor]
        until = self._time(bar.until_ms, dated=self.histogram.bar_ms >= _DAY_MS)
        when = f"{self._time(bar.since_ms)}–{until} {self._zone_name()}  "
        counts = self._measured(self.chart, cursor) if self.chart else _counts(bar, self.histogram.filtered)
        room = self.size.width - len(when) - cell_len(counts)
        hints = (
            "←→ move · enter narrow · backspace widen",
            "enter narrow · backspace widen",
            "enter narrow",
            "",
        )
        hint = next((hint for hint in hints if len(hint) + 2 <= room), "")
        return [
            Segment(when, colours.text + Style(bold=True)),
            Segment(counts, colours.text if bar.read else colours.warning),
            Segment(hint.rjust(room), colours.muted),
        ]

    def _measured(self, chart: Chart, cursor: int) -> str:
        words, point, bar = printable(self.spec.title), chart.whole[cursor], self.histogram.bars[cursor]
        if self._series:
            words += ", a scale each" * self.spec.adds_up
        elif point.count:
            words += (
                f": {_figure(point, 20 if self.spec.adds_up else 7)}, from {plural(point.count, 'number')}"
            )
        elif chart.scanned >= _CAUGHT_UP:
            words += ": no numbers"
        if chart.scanned < _CAUGHT_UP:
            words += f", measuring {int(100 * chart.scanned)}%"
        return words if bar.read else f"{words}, {'partly' if bar.total else 'not'} read"

    def _caption(self) -> str:
        """Returns the text beside the single line. The bars fit round it, so its width ignores them."""
        if not (bars := self.histogram.bars):
            return ""
        if self.spec != ChartSpec():
            return " " + fit(replace(self.spec, split=None).title, _LEGEND - 1, right=True)
        ends = bars[0].since_ms, bars[-1].until_ms
        length = ends[1] - ends[0]
        times = " – ".join(iso(end, self.zone)[11 : 16 if length > 300_000 else 19] for end in ends)
        dates = "–".join(month_and_day(end, self.zone) for end in ends).rjust(len(times))
        return f" {dates if length >= _DATED_FROM_MS else times} {self._zone_name()}"

    def _time(self, timestamp_ms: int, *, dated: bool = True) -> str:
        """Returns a time as exact as the bars are, with the date if they are not all on one day."""
        bars, size = self.histogram.bars, self.histogram.bar_ms
        days = {iso(each, self.zone)[:10] for each in (bars[0].since_ms, bars[-1].until_ms)}
        clock = iso(timestamp_ms, self.zone)[11 : 23 if size < 1000 else 19 if size < 60_000 else 16]
        return f"{month_and_day(timestamp_ms, self.zone)} {clock}" if dated and len(days) > 1 else clock

    def _zone_name(self) -> str:
        return zone_name(self.histogram.bars[-1].until_ms, self.zone)


def open_height(chart: Chart | None) -> int:
    """Returns the lines that the bars, the description, the axis and any warning take."""
    levels = len(chart.series) * _levels_each(chart.series) if chart and chart.series else _LEVELS
    return levels + 2 + bool(_warning(chart))


def _levels_each(series: Sequence[Series]) -> int:
    return min(_SPLIT_LEVELS // len(series), 3)


def _warning(chart: Chart | None) -> str:
    if chart and chart.error:
        return chart.error.message
    return unsearched_note(chart.unsearched) if chart and chart.unsearched else ""


def _counts(bar: Bar, filtered: bool) -> str:
    if not bar.total:
        return "not read" if not bar.read else "no records" if bar.counted else "counting…"
    counts = f"{bar.matches:,} of {bar.total:,} match" if filtered else plural(bar.total, "record")
    counts += "" if bar.counted else " so far"
    return counts if bar.read else f"{counts}, partly read"


def _figure(point: Point, cells: int) -> str:
    return "-" if point.value is None else "≈" * point.is_approximate + format_number(point.value, cells)


def _range(values: Sequence[Decimal | None]) -> tuple[Decimal, Decimal]:
    """Returns the bottom and the top of a scale, which includes zero."""
    known = [Decimal(), *(value for value in values if value is not None)]
    return min(known), max(known)


def _heights(values: Sequence[Decimal | None], low: Decimal, peak: Decimal) -> list[float | None]:
    return [None if value is None else float((value - low) / (peak - low or 1)) for value in values]
