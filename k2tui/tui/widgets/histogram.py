"""Records over time: one line under the filter box, and a chart with a cursor while it has the focus."""

from datetime import UTC, tzinfo
from math import ceil
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from k2tui.model import Window
from k2tui.query import Bar, Histogram
from k2tui.tui.text import fit
from k2tui.tui.themes import palette
from k2tui.tui.times import month_and_day, zone_name
from k2tui.units import iso, plural

_BLOCKS = " ▁▂▃▄▅▆▇█"
_ZERO, _UNCOUNTED, _UNREAD = "_", "·", "░"
_GUTTER = 7
_DAY_MS = 86_400_000
_DATED_FROM_MS = 20 * 3_600_000


class HistogramView(Widget, can_focus=True):
    """Matches and all records have a scale each, so that a rare kind's spike still stands out."""

    DEFAULT_CSS = """
    HistogramView {
        height: 1;
        padding: 0 1;
        &:focus { height: 7; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "Go to the bar before"),
        Binding("right,l", "move(1)", "Go to the bar after"),
        Binding("home,g", "move(-1000)", "Go to the first bar"),
        Binding("end,G", "move(1000)", "Go to the last bar"),
        Binding("enter", "choose", "Narrow the time to this bar"),
        Binding("backspace", "widen", "Remove the filter's time bounds"),
    ]

    class Chosen(Message):
        """A window with no bounds asks for all the time again."""

        def __init__(self, window: Window) -> None:
            super().__init__()
            self.window = window

    def __init__(self) -> None:
        super().__init__()
        self._histogram = Histogram()
        self._zone: tzinfo | None = UTC
        self._cursor_ms: int | None = None  # a time and not a place, as bars come and go

    @property
    def most_bars(self) -> int:
        return max(self._chart_cells, 2)

    def show(self, histogram: Histogram, zone: tzinfo | None = UTC) -> None:
        if (histogram, zone) != (self._histogram, self._zone):
            self._histogram, self._zone = histogram, zone
            self.refresh()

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
        """Not on the click: by then the focus has changed the chart under the pointer."""
        offset = event.get_content_offset(self)
        cell = offset.x - self._gutter if offset else -1
        if self._histogram.bars and 0 <= cell < self._chart_cells:
            self._choose(self._histogram.bars[self._places()[cell]].window)

    def focus_on_click(self) -> bool:
        return False

    def on_blur(self) -> None:
        self._cursor_ms = None

    def _choose(self, window: Window) -> None:
        self._cursor_ms = None
        self.post_message(self.Chosen(window))

    @property
    def _cursor(self) -> int:
        """Until the user moves it, it is on the tallest bar."""
        bars = self._histogram.bars
        moved = (
            at for at, bar in enumerate(bars) if self._cursor_ms is not None and self._cursor_ms in bar.window
        )
        return next(moved, max(range(len(bars)), key=lambda at: bars[at].matches))

    @property
    def _gutter(self) -> int:
        return _GUTTER if self.size.height > 1 else 0

    @property
    def _chart_cells(self) -> int:
        return self.size.width - (self._gutter or len(self._caption()))

    def _places(self) -> list[int]:
        """The bar that each cell of the chart belongs to."""
        count, cells = len(self._histogram.bars), self._chart_cells
        return [cell * count // cells for cell in range(cells)]

    def render_line(self, y: int) -> Strip:
        colours, height = palette(self.app), self.size.height
        if not self._histogram.bars:
            segments = [Segment("No records to chart yet" if y == 0 and height > 1 else "", colours.muted)]
        elif height == 1:
            segments = [*self._chart_line(0, 1), Segment(self._caption(), colours.muted)]
        elif y == 0:
            segments = self._description()
        elif y == height - 1:
            segments = [Segment(" " * _GUTTER), *self._axis()]
        elif self._histogram.filtered and y == height - 2:
            segments = [self._scale("all"), *self._chart_line(0, 1, totals=True)]
        else:
            levels = height - 2 - self._histogram.filtered
            peak = _short(max(bar.matches for bar in self._histogram.bars))
            label = peak if y == 1 else "match" if y == levels and self._histogram.filtered else ""
            segments = [self._scale(label), *self._chart_line(levels - y, levels)]
        return Strip(segments).adjust_cell_length(self.size.width).simplify().apply_style(self.rich_style)

    def _scale(self, label: str) -> Segment:
        return Segment(fit(label, _GUTTER - 1, right=True) + " ", palette(self.app).muted)

    def _chart_line(self, level: int, levels: int, *, totals: bool = False) -> list[Segment]:
        """One line, counted from the bottom, of a chart that is `levels` lines high."""
        colours, bars = palette(self.app), self._histogram.bars
        counts = [bar.total if totals else bar.matches for bar in bars]
        peak = max(*counts, 1)
        ink = colours.muted if totals else colours.primary if self._histogram.filtered else colours.secondary
        cells = []
        for bar, count in zip(bars, counts, strict=True):
            if count:
                eighths = ceil(count / peak * 8 * levels) - 8 * level
                cells.append(Segment(_BLOCKS[min(max(eighths, 0), 8)], ink))
            elif bar.read or bar.total:
                cells.append(Segment(" " if level else _ZERO if bar.counted else _UNCOUNTED, colours.faint))
            else:
                cells.append(Segment(_UNREAD, colours.faint))
        if self.size.height > 1:
            text = cells[self._cursor].text
            cells[self._cursor] = Segment(text, colours.text + Style(bgcolor=colours.resting_cursor.bgcolor))
        return [cells[place] for place in self._places()]

    def _axis(self) -> list[Segment]:
        """The two ends, and a pointer at the cursor's bar, which an end gives way to."""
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
        counts = _counts(bar, self._histogram.filtered)
        room = self.size.width - len(when) - len(counts)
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

    def _caption(self) -> str:
        """Beside the single line. Its width depends on the span and not on the bars, which depend on it."""
        if not (bars := self._histogram.bars):
            return ""
        ends = bars[0].since_ms, bars[-1].until_ms
        length = ends[1] - ends[0]
        times = " – ".join(iso(end, self._zone)[11 : 16 if length > 300_000 else 19] for end in ends)
        dates = "–".join(month_and_day(end, self._zone) for end in ends).rjust(len(times))
        return f" {dates if length >= _DATED_FROM_MS else times} {self._zone_name()}"

    def _time(self, timestamp_ms: int, *, dated: bool = True) -> str:
        """As exact as the bars are, and with the date if they are not all on one day."""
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


def _short(count: int) -> str:
    if count < 100_000:
        return f"{count:,}"
    return f"{count // 1000}k" if count < 1_000_000 else f"{count / 1e6:.1f}M"
