"""The histogram's keys and cursor. It is one line under the filter box, and a chart while it has focus."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from decimal import Decimal
from typing import ClassVar

from msgspec.structs import replace
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from k2tui.errors import UsageError
from k2tui.filters import Field, negated
from k2tui.model import Window
from k2tui.query import Histogram
from k2tui.query.chart import Chart, ChartSpec, LiveChart, Point, Series
from k2tui.query.distribution import Distribution
from k2tui.tui.text import Hints
from k2tui.tui.themes import palette
from k2tui.tui.widgets.histogram_picture import HistogramPicture, open_height

_OFFERED_MEASURES = ("p95", "p50", "p99", "max", "min", "mean", "sum")

_Option = tuple[str, ChartSpec, Sequence[str]]  # its name, the chart that it gives, and its field's values


class HistogramView(Widget, can_focus=True):
    DEFAULT_CSS = """
    HistogramView {
        height: 1;
        padding: 0 1;
        &:focus { height: auto; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "Go to the bar before"),
        Binding("right,l", "move(1)", "Go to the bar after"),
        Binding("home,g", "move(-1000)", "Go to the first bar"),
        Binding("end,G", "move(1000)", "Go to the last bar"),
        Binding("enter", "choose", "Narrow the time to this bar"),
        Binding("backspace", "widen", "Remove the filter's time bounds"),
        Binding("m", "pick_measure", "Chart a measure of a number, such as its p95"),
        Binding("b", "pick_split", "Split the chart by a field's top values"),
        Binding("down,j", "move_series(1)", "Go to the next value of the split"),
        Binding("up,k", "move_series(-1)", "Go to the value before"),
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
        self._cursor_ms: int | None = None  # a time and not a place, as bars come and go
        self._held_series: Series | None = None  # found again by its value, as rows come and go
        self._live: LiveChart | None = None  # that of the tab on show
        self._spec = ChartSpec()  # what is drawn, which follows the tab's
        self._chart: Chart | None = None  # None while it shows plain counts
        self._lines: list[list[Segment]] = []

    @property
    def hints(self) -> Hints:
        """The keys that the footer offers, the most useful first."""
        choices = [("m", "measure"), ("b", "split by")]
        leading = (
            [("=", "keep"), (":", "sql"), ("↑↓", "row"), *choices]
            if self._series
            else [*choices, (":", "sql")]
        )
        return [("enter", "narrow"), *leading, ("esc", "back")]

    @property
    def bar_ms(self) -> int:
        return self._histogram.bar_ms

    @property
    def most_bars(self) -> int:
        return self._picture.most_bars

    def follow(self, live: LiveChart | None) -> None:
        """Takes up the chart of the tab on show, as it is now set. One that is left stops scanning."""
        spec = live.spec if live else ChartSpec()
        if (live, spec) != (self._live, self._spec):
            if self._live and (live is not self._live or spec == ChartSpec()):
                self._live.close()
            self._live, self._spec = live, spec
            self._chart = self._cursor_ms = self._held_series = None
            self.refresh(layout=True)

    def show(self, histogram: Histogram, zone: tzinfo | None = UTC) -> None:
        chart = self._live.snapshot(histogram) if self._live and self._spec != ChartSpec() else None
        if (histogram, chart, zone) != (self._histogram, self._chart, self._zone):
            height = self.get_content_height()
            self._histogram, self._chart, self._zone = histogram, chart, zone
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
        options: list[_Option] = (
            [("nothing", replace(self._spec, split=None), ())] if self._spec.split else []
        )
        for field, values in sorted(self._fields(), key=lambda each: not 1 < len(each[1]) < 50):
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
        return list(self._live.search.fields().seen.items()) if self._live else []

    def action_move_series(self, steps: int) -> None:
        if self._series:
            self._cursor_ms = self._histogram.bars[self._cursor].since_ms
            self._held_series = self._series[(self._series_cursor + steps) % len(self._series)]
            self.refresh()

    def action_choose_series(self, drop: bool) -> None:
        series = self._series[self._series_cursor] if self._series else self._held_series
        if not (series and self._spec.split):
            raise UsageError("The chart is not split by a field.", "Press b to split it.")
        named = [shown.filter for shown in self._series if shown.value is not None]
        if series.value is not None:
            self.post_message(self.ValueChosen(negated(series.filter) if drop else series.filter))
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
        if (offset := event.get_content_offset(self)) is not None and (bar := self._picture.bar_at(offset.x)):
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
        return self._chart.series if self._chart else ()

    @property
    def _cursor(self) -> int:
        """The place of the selected bar. Until the user moves it, that is the tallest."""
        bars, time = self._histogram.bars, self._cursor_ms
        if time is not None and (under := [at for at, bar in enumerate(bars) if time in bar.window]):
            return under[0]
        if not self._chart:
            return max(range(len(bars)), key=lambda at: bars[at].matches, default=0)
        rows = [each.points for each in self._series] or [self._chart.whole]
        return max(range(len(bars)), key=lambda at: max(_size(points[at]) for points in rows), default=0)

    @property
    def _series_cursor(self) -> int:
        """The place of the selected row. Until the user acts, that is the tallest at the cursor."""
        values = [each.value for each in self._series]
        if self._held_series and self._held_series.value in values:
            return values.index(self._held_series.value)
        cursor = self._cursor
        return max(range(len(values)), key=lambda row: _size(self._series[row].points[cursor]), default=0)

    @property
    def _picture(self) -> HistogramPicture:
        return HistogramPicture(
            self._histogram, self._spec, self._chart, self._zone, self.size, palette(self.app)
        )

    def get_content_height(self, *_: object) -> int:
        return open_height(self._chart)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._lines = self._picture.lines(self._cursor, self._series_cursor)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        segments = self._lines[y] if y < len(self._lines) else []
        return Strip(segments).adjust_cell_length(self.size.width).simplify().apply_style(self.rich_style)


def _size(point: Point) -> Decimal:
    return Decimal("-inf") if point.value is None else point.value
