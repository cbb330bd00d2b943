"""The histogram's keys and cursor. It is one line under the filter box, and a chart while it has focus."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from decimal import Decimal
from typing import ClassVar

from msgspec.structs import replace
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from k2tui.errors import UsageError
from k2tui.filters import Field, negated
from k2tui.model import Window
from k2tui.printable import printable
from k2tui.query import Bar, Histogram
from k2tui.query.base import unsearched_note
from k2tui.query.chart import Chart, ChartSpec, LiveChart, Point, Series
from k2tui.query.distribution import Distribution
from k2tui.tui.text import Hints
from k2tui.tui.widgets.time_chart import CAUGHT_UP, ChartContent, TimeChart, figure
from k2tui.units import plural

_OFFERED_MEASURES = ("p95", "p50", "p99", "max", "min", "mean", "sum")
_KEY_HINTS = ("←→ move · enter narrow · backspace widen", "enter narrow · backspace widen", "enter narrow")

_Option = tuple[str, ChartSpec, Sequence[str]]  # its name, the chart that it gives, and its field's values


class HistogramView(TimeChart, can_focus=True):
    DEFAULT_CSS = """
    HistogramView {
        height: 1;
        padding: 0 1;
        &:focus { height: auto; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "Go to the bar before", show=False),
        Binding("right,l", "move(1)", "Go to the bar after", show=False),
        Binding("home,g", "move(-1000)", "Go to the first bar", show=False),
        Binding("end,G", "move(1000)", "Go to the last bar", show=False),
        Binding("enter", "choose", "Narrow the time to this bar"),
        Binding("backspace", "widen", "Remove the filter's time bounds"),
        Binding("plus,m", "pick_measure", "Chart a measure of a number, such as its p95"),
        Binding("b", "pick_split", "Split the chart by a field's top values"),
        Binding("down,j", "move_series(1)", "Go to the next value of the split", show=False),
        Binding("up,k", "move_series(-1)", "Go to the value before", show=False),
        Binding("equals_sign", "choose_series(False)", "Keep records with this value"),
        Binding("minus", "choose_series(True)", "Drop records with this value"),
    ]

    @dataclass
    class Chosen(Message):
        window: Window  # one with no bounds asks for all the time again

    @dataclass
    class ValueChosen(Message):
        term: str

    def __init__(self) -> None:
        super().__init__()
        self._histogram = Histogram()
        self._zone: tzinfo | None = UTC
        self._cursor_ms: int | None = None  # a time, since the bars' indexes change
        self._held_series: Series | None = None  # found by its value, since the rows' order changes
        self._live: LiveChart | None = None  # that of the tab on show
        self._spec = ChartSpec()  # the settings that are drawn, copied from `_live`
        self._chart: Chart | None = None  # None while it shows plain counts

    @property
    def hints(self) -> Hints:
        """The keys that the footer offers, the most useful first."""
        hints = [("enter", "narrow")]
        if self._series:
            hints += [("=", "keep"), ("↑↓", "row")]
        return [*hints, ("+", "measure"), ("b", "split by"), ("esc", "back")]

    def follow(self, live: LiveChart | None) -> None:
        """Shows this tab's chart with its current settings, and stops the scan of the one before."""
        spec = live.spec if live else ChartSpec()
        if (live, spec) != (self._live, self._spec):
            if self._live and (live is not self._live or spec == ChartSpec()):
                self._live.close()
            self._live, self._spec = live, spec
            self._chart = self._cursor_ms = self._held_series = None
            self.refresh(layout=True)

    def show(self, histogram: Histogram, zone: tzinfo | None = UTC) -> None:
        chart = None
        if self._live and self._spec != ChartSpec():
            chart = self._live.snapshot(histogram)
        if (histogram, chart, zone) != (self._histogram, self._chart, self._zone):
            height = self.get_content_height()
            self._histogram = histogram
            self._chart = chart
            self._zone = zone
            self.refresh(layout=height != self.get_content_height())

    def on_unmount(self) -> None:
        self.follow(None)

    def action_pick_measure(self) -> None:
        numbers = [(field, values) for field, values in self._fields() if Distribution.of(values).is_numeric]
        options: list[_Option] = [("count of records", ChartSpec(split=self._spec.split), ())]
        for measure in _OFFERED_MEASURES:
            specs = ((ChartSpec(measure, field), values) for field, values in numbers)
            options += [(spec.title, replace(spec, split=self._spec.split), values) for spec, values in specs]
        self._pick("Chart a measure", options)

    def action_pick_split(self) -> None:
        options: list[_Option] = []
        if self._spec.split:
            options.append(("nothing", replace(self._spec, split=None), ()))
        # Fields with a few values make the best splits, so they come first.
        for field, values in sorted(self._fields(), key=lambda seen: not 1 < len(seen[1]) < 50):
            options.append((str(field), replace(self._spec, split=field), values))
        self._pick("Split the chart by", options)

    def _pick(self, heading: str, options: Sequence[_Option]) -> None:
        from k2tui.tui.screens.search import PickDialog, PickOption

        def use(spec: ChartSpec | None) -> None:
            if spec and self._live:
                self._live.spec = spec
                self.follow(self._live)

        listed = [PickOption(name, spec, ", ".join(values[:3])) for name, spec, values in options]
        self.app.push_screen(PickDialog[ChartSpec](heading, listed), use)

    def _fields(self) -> list[tuple[Field, Sequence[str]]]:
        if self._live:
            return list(self._live.search.fields().seen.items())
        return []

    def action_move_series(self, steps: int) -> None:
        if self._series:
            self._cursor_ms = self._histogram.bars[self._cursor].since_ms
            self._held_series = self._series[(self._series_cursor + steps) % len(self._series)]
            self.refresh()

    def action_choose_series(self, drop: bool) -> None:
        series = self._held_series
        if self._series:
            series = self._series[self._series_cursor]
        if not (series and self._spec.split):
            raise UsageError("The chart is not split by a field.", "Press b to split it.")
        named = [shown.filter for shown in self._series if shown.value is not None]
        if series.value is not None:
            term = negated(series.filter) if drop else series.filter
            self.post_message(self.ValueChosen(term))
        elif named and drop:
            self.post_message(self.ValueChosen(f"({' or '.join(named)})"))
        elif named:  # so that the next commonest values get rows
            self.post_message(self.ValueChosen(" ".join(map(negated, named))))

    def action_move(self, steps: int) -> None:
        if bars := self._histogram.bars:
            self._cursor_ms = bars[min(max(self._cursor + steps, 0), len(bars) - 1)].since_ms
            self.refresh()

    def action_choose(self) -> None:
        if self._histogram.bars:
            self._choose(self._histogram.bars[self._cursor].window)

    def action_widen(self) -> None:
        self._choose(Window())

    def on_mouse_down(self, event: events.MouseDown) -> None:
        """Chooses a bar now, since by the click the focus may have changed the chart under the pointer."""
        if (offset := event.get_content_offset(self)) is not None and (bar := self.bar_at(offset.x)):
            self._choose(bar.window)

    def focus_on_click(self) -> bool:
        return False

    def on_blur(self) -> None:
        self._cursor_ms = self._held_series = None

    def _choose(self, window: Window) -> None:
        if self._series:
            self._held_series = self._series[self._series_cursor]
        self._cursor_ms = None
        self.post_message(self.Chosen(window))

    @property
    def _series(self) -> Sequence[Series]:
        if self._chart:
            return self._chart.series
        return ()

    @property
    def _cursor(self) -> int:
        """The index of the selected bar. Until the user moves it, that is the tallest."""
        bars = self._histogram.bars
        if self._cursor_ms is not None:
            for index, bar in enumerate(bars):
                if self._cursor_ms in bar.window:
                    return index
        if self._chart:
            rows = [series.points for series in self._series] or [self._chart.whole]
            heights = [max(map(_height, points)) for points in zip(*rows, strict=True)]
        else:
            heights = [Decimal(bar.matches) for bar in bars]
        if heights:
            return heights.index(max(heights))
        return 0

    @property
    def _series_cursor(self) -> int:
        """The index of the selected row. Until the user acts, that is the tallest at the cursor."""
        values = [series.value for series in self._series]
        if self._held_series and self._held_series.value in values:
            return values.index(self._held_series.value)
        cursor = self._cursor
        return max(range(len(values)), key=lambda row: _height(self._series[row].points[cursor]), default=0)

    @property
    def content(self) -> ChartContent:
        cursor = self._cursor
        measure = ""
        if self._spec != ChartSpec():
            measure = replace(self._spec, split=None).title
        return ChartContent(
            self._histogram,
            self._chart,
            measure=measure,
            has_own_scales=self._spec.adds_up,  # so that a rare value's spike stands out
            zone=self._zone,
            cursor=cursor,
            series_cursor=self._series_cursor,
            readout=self._readout(cursor),
            hints=_KEY_HINTS,
            warning=_warning(self._chart),
        )

    def _readout(self, cursor: int) -> str:
        if not self._histogram.bars:
            return ""
        bar = self._histogram.bars[cursor]
        chart = self._chart
        if chart is None:
            return _counts(bar, self._histogram.filtered)
        words = printable(self._spec.title)
        point = chart.whole[cursor]
        if chart.series:
            if self._spec.adds_up:
                words += ", a scale each"
        elif point.count:
            cells = 20 if self._spec.adds_up else 7
            value = figure(point, cells)
            words += f": {value}, from {plural(point.count, 'number')}"
        elif chart.scanned >= CAUGHT_UP:
            words += ": no numbers"
        if chart.scanned < CAUGHT_UP:
            words += f", measuring {int(100 * chart.scanned)}%"
        if not bar.read and bar.total:
            words += ", partly read"
        elif not bar.read:
            words += ", not read"
        return words


def _height(point: Point) -> Decimal:
    if point.value is None:
        return Decimal("-inf")
    return point.value


def _counts(bar: Bar, is_filtered: bool) -> str:
    if not bar.total and not bar.read:
        return "not read"
    if not bar.total:
        if bar.counted:
            return "no records"
        return "counting…"
    counts = plural(bar.total, "record")
    if is_filtered:
        counts = f"{bar.matches:,} of {bar.total:,} match"
    if not bar.counted:
        counts += " so far"
    if not bar.read:
        counts += ", partly read"
    return counts


def _warning(chart: Chart | None) -> str:
    if chart and chart.error:
        return chart.error.message
    if chart and chart.unsearched:
        return unsearched_note(chart.unsearched)
    return ""
