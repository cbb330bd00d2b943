"""Arranges a query's numbers as bars over time, for the same chart that the histogram uses."""

import math
from dataclasses import replace
from datetime import UTC, tzinfo
from decimal import Decimal
from itertools import pairwise

from k2tui.printable import printable
from k2tui.query import Bar, Histogram
from k2tui.query.chart import Chart, Point, Series
from k2tui.query.sql.charting import SqlChart, SqlPoint
from k2tui.tui.widgets.time_chart import LEGEND_CELLS, ChartContent, TimeChart

_LONE_BAR_MS = 1000
_MOST_PEAK_RATIO = 10  # on one scale, a series that is lower than this would be flat


class SqlChartView(TimeChart):
    DEFAULT_CSS = "SqlChartView { height: auto; padding: 0 1; margin-bottom: 1; background: $background; }"

    def __init__(self) -> None:
        super().__init__()
        self._chart = SqlChart()
        self._zone: tzinfo | None = UTC
        self._has_zone = True
        self._marked_ms: int | None = None
        self._arranged = ChartContent(Histogram())

    def show(self, chart: SqlChart, zone: tzinfo | None, *, has_zone: bool) -> None:
        """Times that have no zone are drawn as they are."""
        self._chart = chart
        self._zone = zone if has_zone else UTC
        self._has_zone = has_zone
        self._arrange()
        self.refresh(layout=True)

    def mark(self, time_ms: int | None) -> None:
        """Selects the bar of the row under the cursor."""
        self._marked_ms = time_ms
        self.refresh()

    def on_resize(self) -> None:
        self._arrange()
        self.refresh()

    @property
    def content(self) -> ChartContent:
        histogram = self._arranged.histogram
        if self._marked_ms is None or not histogram.bars:
            return self._arranged
        index = (self._marked_ms - histogram.bars[0].since_ms) // histogram.bar_ms
        return replace(self._arranged, cursor=min(max(index, 0), len(histogram.bars) - 1))

    def _arrange(self) -> None:
        chart = self._chart
        histogram = _bars(chart, max(self.size.width - LEGEND_CELLS, 2))
        series = [Series(name, _points(points, histogram)) for name, points in chart.series.items()]
        has_own_scales = _needs_own_scales(chart)
        readout = printable(", ".join(chart.measures))
        if has_own_scales:
            readout += ", a scale each"
        if any(point.count > 1 for drawn in series for point in drawn.points):
            readout += ", the peak of each bar's rows"
        warning = ""
        if chart.left_out:
            warning = f"{chart.left_out:,} lower series not drawn"
        self._arranged = ChartContent(
            histogram,
            Chart(series=tuple(series), scanned=1),
            has_own_scales=has_own_scales,
            zone=self._zone,
            names_zone=self._has_zone,
            readout=readout,
            warning=warning,
        )


def _needs_own_scales(chart: SqlChart) -> bool:
    """Measures of a like size share a scale, so that they can be compared. Others may be in other units."""
    if len(chart.measures) == 1 or not chart.series:
        return False
    peaks = [max(abs(point.value) for point in points) for points in chart.series.values()]
    return max(peaks) > _MOST_PEAK_RATIO * min(peaks)


def _bars(chart: SqlChart, most_bars: int) -> Histogram:
    """Bars as wide as the shortest step between the rows' times, or a multiple of it, so that they fit."""
    times = sorted({point.time_ms for points in chart.series.values() for point in points})
    if not times:
        return Histogram()
    step = min((later - earlier for earlier, later in pairwise(times)), default=_LONE_BAR_MS)
    steps = (times[-1] - times[0]) // step + 1
    bar_ms = step * math.ceil(steps / most_bars)
    # A time with no row is not known to be zero, so the bars are not marked as counted.
    bars = [
        Bar(since, since + bar_ms, total=0, matches=0, read=True, counted=False)
        for since in range(times[0], times[-1] + 1, bar_ms)
    ]
    return Histogram(tuple(bars), bar_ms)


def _points(points: list[SqlPoint], histogram: Histogram) -> tuple[Point, ...]:
    """For each bar, the value that is furthest from zero, and the number of rows that it was chosen from."""
    by_bar = [Point()] * len(histogram.bars)
    for point in points:
        index = (point.time_ms - histogram.bars[0].since_ms) // histogram.bar_ms
        so_far = by_bar[index]
        peak = max(Decimal(f"{point.value:.12g}"), so_far.value or Decimal(), key=abs)
        by_bar[index] = Point(peak, so_far.count + point.rows)
    return tuple(by_bar)
