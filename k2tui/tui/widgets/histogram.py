"""Records, or a measure of them, over time: one line under the filter box, and a chart while it has focus."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from decimal import Decimal
from itertools import cycle
from typing import ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from k2tui.errors import UsageError
from k2tui.filters import Field, term
from k2tui.model import Window
from k2tui.printable import printable
from k2tui.query import Bar, Histogram, Search
from k2tui.query.base import unsearched_note
from k2tui.query.chart import Chart, ChartSpec, LiveChart, Point, Series
from k2tui.query.distribution import Distribution, format_number
from k2tui.tui.text import Hints, fit
from k2tui.tui.themes import palette
from k2tui.tui.times import month_and_day, zone_name
from k2tui.tui.widgets.painting import bar_cell
from k2tui.units import iso, plural

_ZERO, _UNCOUNTED, _UNREAD = "_", "·", "░"
_LEVELS, _SPLIT_LEVELS = 5, 8  # lines of bars
_GUTTER, _LEGEND = 7, 26
_MOST_MEASURED_BARS = 120
_OFFERED_MEASURES = ("p95", "p50", "p99", "max", "min", "mean", "sum")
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


class HistogramView(Widget, can_focus=True):
    """A chart of the matches by time. All records have a scale of their own, so a rare spike stands out."""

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
        self._search: Search | None = None
        self._specs = WeakKeyDictionary[Search, ChartSpec]()  # each tab keeps its own
        self._live: LiveChart | None = None
        self._chart: Chart | None = None  # None while it shows plain counts
        self._lines: list[list[Segment]] = []

    @property
    def spec(self) -> ChartSpec:
        return self._live.spec if self._live else ChartSpec()

    @spec.setter
    def spec(self, spec: ChartSpec) -> None:
        if self._live and spec == ChartSpec():
            self._live.close()
            self._live = None
        elif self._live:
            self._live.spec = spec
        elif self._search is not None and spec != ChartSpec():
            self._live = LiveChart(self._search, spec)
        if self._search is not None:
            self._specs[self._search] = spec
        self._chart = self._cursor_ms = self._held_series = None
        self.refresh(layout=True)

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
        """The most bars that fit. A measure's do not change with the focus, since new ones cost a scan."""
        return max(
            min(self.size.width - _LEGEND, _MOST_MEASURED_BARS) if self._live else self._chart_cells, 2
        )

    def follow(self, search: Search | None) -> None:
        """Takes its measures from this search, which is that of the tab on show."""
        if search is not self._search:
            self._search, self.spec = None, ChartSpec()
            self._search = search
            self.spec = ChartSpec() if search is None else self._specs.get(search, ChartSpec())

    def show(self, histogram: Histogram, zone: tzinfo | None = UTC) -> None:
        shown = histogram, self._live.snapshot(histogram) if self._live else None, zone
        if shown != (self._histogram, self._chart, self._zone):
            height = self.get_content_height()
            self._histogram, self._chart, self._zone = shown
            self.refresh(layout=height != self.get_content_height())

    def on_unmount(self) -> None:
        self.follow(None)

    def action_pick_measure(self) -> None:
        from k2tui.tui.screens.search import PickDialog, PickOption

        def use(chosen: ChartSpec | None) -> None:
            self.spec = replace(chosen, split=self.spec.split) if chosen else self.spec

        numbers = [(field, values) for field, values in self._fields() if Distribution.of(values).is_numeric]
        options = [PickOption("count of records", ChartSpec())]
        for measure in _OFFERED_MEASURES:
            specs = ((ChartSpec(measure, field), values) for field, values in numbers)
            options += [PickOption(spec.title, spec, ", ".join(values[:3])) for spec, values in specs]
        self.app.push_screen(PickDialog[ChartSpec]("Chart a measure", options), use)

    def action_pick_split(self) -> None:
        from k2tui.tui.screens.search import PickDialog, PickOption

        def use(chosen: ChartSpec | None) -> None:
            self.spec = replace(self.spec, split=chosen.split) if chosen else self.spec

        options = [PickOption("nothing", ChartSpec())] if self.spec.split else []
        for field, values in sorted(self._fields(), key=lambda each: not 1 < len(each[1]) < 50):
            options.append(PickOption(str(field), ChartSpec(split=field), ", ".join(values[:3])))
        self.app.push_screen(PickDialog[ChartSpec]("Split the chart by", options), use)

    def _fields(self) -> list[tuple[Field, Sequence[str]]]:
        return [] if self._search is None else list(self._search.fields().seen.items())

    def action_move_series(self, steps: int) -> None:
        if self._series:
            self._cursor_ms = self._histogram.bars[self._cursor].since_ms
            self._held_series = self._series[(self._series_cursor + steps) % len(self._series)]
            self.refresh()

    def action_choose_series(self, drop: bool) -> None:
        series = self._series[self._series_cursor] if self._series else self._held_series
        if not (series and self.spec.split):
            raise UsageError("The chart is not split by a field.", "Press b to split it.")
        split, named = self.spec.split, [each.value for each in self._series if each.value is not None]
        if series.value is not None:
            self.post_message(self.ValueChosen(term(split, series.value, negate=drop)))
        elif named and drop:
            self.post_message(self.ValueChosen(f"({' or '.join(term(split, value) for value in named)})"))
        elif named:  # so that the next commonest values get rows
            self.post_message(self.ValueChosen(" ".join(term(split, value, negate=True) for value in named)))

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
        offset = event.get_content_offset(self)
        cell = offset.x - self._gutter if offset else -1
        if self._histogram.bars and 0 <= cell < self._chart_cells:
            self._choose(self._histogram.bars[self._places()[cell]].window)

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
            return max(range(len(bars)), key=lambda at: bars[at].matches)
        rows = [each.points for each in self._series] or [self._chart.whole]
        return max(range(len(bars)), key=lambda at: max(_size(points[at]) for points in rows))

    @property
    def _series_cursor(self) -> int:
        """The place of the selected row. Until the user acts, that is the tallest at the cursor."""
        values = [each.value for each in self._series]
        if self._held_series and self._held_series.value in values:
            return values.index(self._held_series.value)
        sizes = [_size(each.points[self._cursor]) for each in self._series]
        return sizes.index(max(sizes))

    @property
    def _gutter(self) -> int:
        return 0 if self.size.height <= 1 else _LEGEND if self._series else _GUTTER

    @property
    def _chart_cells(self) -> int:
        return self.size.width - (self._gutter or cell_len(self._caption()))

    def _places(self) -> list[int]:
        """Returns the number of the bar that each cell of the chart belongs to."""
        count, cells = len(self._histogram.bars), self._chart_cells
        return [cell * count // cells for cell in range(cells)]

    def get_content_height(self, *_: object) -> int:
        levels = len(self._series) * self._series_levels or _LEVELS
        return levels + 2 + bool(self._warning)

    @property
    def _series_levels(self) -> int:
        return min(_SPLIT_LEVELS // (len(self._series) or 1), 3)

    @property
    def _warning(self) -> str:
        if self._chart and self._chart.error:
            return self._chart.error.message
        return unsearched_note(self._chart.unsearched) if self._chart and self._chart.unsearched else ""

    def render_lines(self, crop: Region) -> list[Strip]:
        self._lines = self._draw()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        segments = self._lines[y] if y < len(self._lines) else []
        return Strip(segments).adjust_cell_length(self.size.width).simplify().apply_style(self.rich_style)

    def _draw(self) -> list[list[Segment]]:
        colours, is_open = palette(self.app), self.size.height > 1
        if not self._histogram.bars:
            return [[Segment("No records to chart yet" * is_open, colours.muted)]]
        if not is_open:
            return [[*self._bars(self._whole(1)[0], None), Segment(self._caption(), colours.muted)]]
        lines, cursor = self._split() if self._series else self._whole(_LEVELS), self._cursor
        return [
            self._description(),
            *([*line.label, *self._bars(line, cursor)] for line in lines),
            [Segment(" " * self._gutter), *self._axis()],
            [Segment(fit(self._warning, self.size.width), colours.warning)],
        ]

    def _whole(self, levels: int) -> list[_ChartLine]:
        """Returns the lines of the matches' bars and, if there is room, a line for the count of all."""
        colours, histogram = palette(self.app), self._histogram

        def label(text: str) -> list[Segment]:
            return [Segment(fit(text, _GUTTER - 1, right=True) + " ", colours.muted)]

        values = [Decimal(bar.matches) or None for bar in histogram.bars]
        values = [point.value for point in self._chart.whole] if self._chart else values
        low, peak = _range(values)
        below, foot = [], format_number(low, _GUTTER - 1) if low else ""
        if histogram.filtered and levels > 1 and not self._chart:
            totals = [Decimal(bar.total) or None for bar in histogram.bars]
            below = [_ChartLine(label("all"), _heights(totals, *_range(totals)), colours.muted)]
            foot, levels = "match", levels - 1
        ink = colours.primary if histogram.filtered else colours.secondary
        labels = {0: foot, levels - 1: format_number(peak, _GUTTER - 1)}
        heights = _heights(values, low, peak)
        lines = [_ChartLine(label(labels.get(n, "")), heights, ink, n, levels) for n in range(levels)]
        return [*reversed(lines), *below]

    def _split(self) -> list[_ChartLine]:
        """Returns a row of bars for each value, after its name and its figure at the cursor.

        Counts and sums have a scale each, so that a rare value's spike stands out. The others share one.
        """
        colours, levels, lines = palette(self.app), self._series_levels, []
        inks = cycle([colours.secondary, colours.success, colours.accent, colours.warning, colours.primary])
        shared = _range([point.value for each in self._series for point in each.points])
        cursor, chosen = self._cursor, self._series_cursor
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
        colours, cells = palette(self.app), []
        is_measuring = self._chart is not None and self._chart.scanned < _CAUGHT_UP
        for bar, height in zip(self._histogram.bars, line.heights, strict=True):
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

    def _axis(self) -> list[Segment]:
        """Returns the times of the two ends and a pointer at the cursor, which an end gives way to."""
        colours, bars, places = palette(self.app), self._histogram.bars, self._places()
        under = [cell for cell, place in enumerate(places) if place == self._cursor]
        at = under[len(under) // 2] if under else 0
        start, end = self._time(bars[0].since_ms), f"{self._time(bars[-1].until_ms)} {self._zone_name()}"
        after = max(len(places) - at - 1, 0)
        return [
            Segment((start if len(start) < at else "").ljust(at), colours.muted),
            Segment("▲", colours.primary),
            Segment((end if len(end) < after else "").rjust(after), colours.muted),
        ]

    def _description(self) -> list[Segment]:
        colours, bar = palette(self.app), self._histogram.bars[self._cursor]
        until = self._time(bar.until_ms, dated=self._histogram.bar_ms >= _DAY_MS)
        when = f"{self._time(bar.since_ms)}–{until} {self._zone_name()}  "
        counts = self._measured(self._chart, bar) if self._chart else _counts(bar, self._histogram.filtered)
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

    def _measured(self, chart: Chart, bar: Bar) -> str:
        words, point = printable(self.spec.title), chart.whole[self._cursor]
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
        if not (bars := self._histogram.bars):
            return ""
        if self._live:
            return " " + fit(replace(self.spec, split=None).title, _LEGEND - 1, right=True)
        ends = bars[0].since_ms, bars[-1].until_ms
        length = ends[1] - ends[0]
        times = " – ".join(iso(end, self._zone)[11 : 16 if length > 300_000 else 19] for end in ends)
        dates = "–".join(month_and_day(end, self._zone) for end in ends).rjust(len(times))
        return f" {dates if length >= _DATED_FROM_MS else times} {self._zone_name()}"

    def _time(self, timestamp_ms: int, *, dated: bool = True) -> str:
        """Returns a time as exact as the bars are, with the date if they are not all on one day."""
        bars, size = self._histogram.bars, self._histogram.bar_ms
        days = {iso(each, self._zone)[:10] for each in (bars[0].since_ms, bars[-1].until_ms)}
        clock = iso(timestamp_ms, self._zone)[11 : 23 if size < 1000 else 19 if size < 60_000 else 16]
        return f"{month_and_day(timestamp_ms, self._zone)} {clock}" if dated and len(days) > 1 else clock

    def _zone_name(self) -> str:
        return zone_name(self._histogram.bars[-1].until_ms, self._zone)


def _counts(bar: Bar, filtered: bool) -> str:
    if not bar.total:
        return "not read" if not bar.read else "no records" if bar.counted else "counting…"
    counts = f"{bar.matches:,} of {bar.total:,} match" if filtered else plural(bar.total, "record")
    counts += "" if bar.counted else " so far"
    return counts if bar.read else f"{counts}, partly read"


def _size(point: Point) -> Decimal:
    return Decimal("-inf") if point.value is None else point.value


def _figure(point: Point, cells: int) -> str:
    return "-" if point.value is None else "≈" * point.is_approximate + format_number(point.value, cells)


def _range(values: Sequence[Decimal | None]) -> tuple[Decimal, Decimal]:
    """Returns the bottom and the top of a scale, which includes zero."""
    known = [Decimal(), *(value for value in values if value is not None)]
    return min(known), max(known)


def _heights(values: Sequence[Decimal | None], low: Decimal, peak: Decimal) -> list[float | None]:
    return [None if value is None else float((value - low) / (peak - low or 1)) for value in values]
