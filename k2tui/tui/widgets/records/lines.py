"""Paints the lines of the records list, and keeps those that are in view or about to be."""

import re
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from itertools import repeat
from typing import NamedTuple

from msgspec import Struct
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from k2tui.capture import Capture
from k2tui.errors import SearchError
from k2tui.filters import EVERYTHING, Field, Filter
from k2tui.model import Decoding, Gap, Record
from k2tui.query import Workers
from k2tui.tui.text import fit
from k2tui.tui.themes import Palette
from k2tui.tui.times import moment, needs_date
from k2tui.tui.widgets.painting import content_cell, marked
from k2tui.tui.widgets.records.columns import SPACING, Layout, Widths, cell_values, heading, is_quick
from k2tui.tui.widgets.records.viewport import Line, Place
from k2tui.units import format_size, now_ms, plural

SCROLL_BAR = 1

_GUTTER = 2
_MOST_BYTES_AHEAD = 500_000  # a page of larger records is not worth reading on a guess
_BOLD = Style(bold=True)
_SPACE = " " * SPACING
_TROUBLE = re.compile(r"fail|error|fatal|denied", re.IGNORECASE)


class Look(Struct, frozen=True):
    """Everything but the record that decides how a line is painted."""

    width: int
    columns: tuple[Field, ...]
    filter: Filter
    decoding: Decoding
    zone: tzinfo | None
    palette: Palette
    page: Style


class Shown(NamedTuple):
    """A line of the list, with all that can change how it looks from one moment to the next."""

    item: Line
    selected: bool
    focused: bool
    marked: bool
    is_neighbour: bool
    has_thumb: bool


class _Cells(NamedTuple):
    record: Record
    values: list[str] | None  # None until a worker has read them


def _rows(lines: Sequence[Shown]) -> list[int]:
    return [line.item for line in lines if isinstance(line.item, int)]


class Painter:
    """Made afresh when the look changes. A row is read and painted once, for as long as it is in view."""

    def __init__(self, capture: Capture, look: Look, widths: Widths) -> None:
        self.look = look
        self.blank = Strip.blank(look.width, look.page)
        self._plain = look.palette.on(look.page)
        self._focused = look.palette.on(look.page + look.palette.cursor)
        self._selected = look.palette.on(look.page + look.palette.resting_cursor)
        self._capture = capture
        self._widths = widths
        self._room = max(look.width - _GUTTER - SCROLL_BAR, 0)
        self._dated = False
        self._layout = Layout(0, (), 0, 0)
        self._in_view: set[int] = set()
        self._ahead: Sequence[Shown] = ()
        self._cells: dict[int, _Cells] = {}
        self._painted: dict[Shown, Strip] = {}

    def prepare(self, lines: Sequence[Shown]) -> bool:
        """Says which lines are in view. True if the columns have moved."""
        rows = _rows(lines)
        self._keep([*lines, *self._ahead])
        self._read(rows)
        self._notice(row for row in rows if row not in self._in_view)
        self._in_view, now = set(rows), now_ms()
        self._dated = any(needs_date(self._cells[row].record.timestamp_ms, now) for row in rows)
        time = len(moment(now, self.look.zone, dated=self._dated))
        before, self._layout = self._layout, self._widths.share(self._room, time, self.look.columns)
        if moved := self._layout != before:
            self._painted.clear()
        return moved

    def paint_ahead(self, lines: Sequence[Shown]) -> None:
        """Gets ready for lines that may come into view next. They widen no column until they do."""
        if sum(len(self._cells[row].record.content) for row in self._in_view) < _MOST_BYTES_AHEAD:
            self._ahead = lines
            self._read(_rows(lines))
            for line in lines:
                self.line(line)

    @property
    def unread(self) -> int | None:
        """A row in view whose record is too large to read its columns from here."""
        return min((row for row in self._in_view if self._cells[row].values is None), default=None)

    async def read_aside(self, row: int, workers: Workers) -> None:
        record, look = self._cells[row].record, self.look
        try:
            (values,), _ = await workers.scan(cell_values, look.columns, [record], look.decoding, look.zone)
        except SearchError:
            values = ["✗ not read"] * len(look.columns)
        if row in self._cells:
            self._cells[row] = _Cells(record, values)
            self._notice([row])
            self._painted = {line: strip for line, strip in self._painted.items() if line.item != row}

    def heading(self) -> Strip:
        look, layout = self.look, self._layout
        hidden = len(look.columns) - len(layout.widths)
        content = f"CONTENT  ({plural(hidden, 'column')} hidden)" if hidden else "CONTENT"
        titles = [
            " " * _GUTTER + fit("TIME (UTC)" if look.zone else "TIME (LOCAL)", layout.time),
            *(fit(heading(field), width) for field, width in zip(look.columns, layout.widths, strict=False)),
            fit("SIZE", layout.size, right=True),
            content if len(content) <= layout.content else f"CONTENT  +{hidden} more",
        ]
        style = self._plain.muted + _BOLD
        return Strip([Segment(fit(_SPACE.join(titles), look.width), style)], look.width)

    def line(self, line: Shown) -> Strip:
        if line not in self._painted:
            colours = self._focused if line.focused else self._selected if line.selected else self._plain
            gutter = Segment(("▸" if line.selected else " ") + ("●" if line.marked else " "), colours.primary)
            segments = [gutter, *self._body(line, colours)]
            if not (isinstance(line.item, int) and self._layout.content):  # or they add up to the width
                segments = Segment.adjust_line_length(segments, self.look.width - SCROLL_BAR, colours.text)
            bar = Segment("▐" if line.has_thumb else " ", self._plain.muted)
            self._painted[line] = Strip([*segments, bar], self.look.width)
        return self._painted[line]

    def _body(self, line: Shown, colours: Palette) -> list[Segment]:
        item = line.item
        if isinstance(item, Gap):
            return self._marker(f"gap: records may be missing or repeated, as {item.reason}", colours.warning)
        if isinstance(item, Place):
            return self._marker(item.label, colours.accent)
        if line.is_neighbour:
            parts = self._record(item, EVERYTHING, colours)
            return [Segment("".join(part.text for part in parts), colours.muted)]
        return self._record(item, self.look.filter, colours)

    def _marker(self, words: str, style: Style) -> list[Segment]:
        return [Segment(fit(f"╌╌ {words}", self._room).rstrip() + " " + "╌" * self._room, style + _BOLD)]

    def _keep(self, lines: Sequence[Shown]) -> None:
        self._cells = {row: self._cells[row] for row in _rows(lines) if row in self._cells}
        self._painted = {line: self._painted[line] for line in lines if line in self._painted}

    def _read(self, rows: list[int]) -> None:
        look = self.look
        records = {row: self._capture.record(row) for row in rows if row not in self._cells}
        quick = {row: each for row, each in records.items() if is_quick(look.columns, each, look.decoding)}
        found = cell_values(look.columns, list(quick.values()), look.decoding, look.zone) if quick else []
        values = dict(zip(quick, found, strict=True))
        self._cells |= {row: _Cells(record, values.get(row)) for row, record in records.items()}

    def _notice(self, rows: Iterable[int]) -> None:
        for row in rows:
            for field, value in zip(self.look.columns, self._cells[row].values or (), strict=False):
                self._widths.notice(field, value)

    def _record(self, row: int, wanted: Filter, colours: Palette) -> list[Segment]:
        record, values = self._cells[row]
        look, layout = self.look, self._layout
        time = moment(record.timestamp_ms, look.zone, dated=self._dated)
        segments = [Segment(fit(time, layout.time + SPACING), colours.muted)]
        for place, (value, width) in enumerate(zip(values or repeat("…"), layout.widths, strict=False)):
            style = colours.error if _TROUBLE.search(value) else colours.text if place else colours.accent
            segments += [*marked(value, width, wanted, colours, style), Segment(_SPACE, style)]
        size = fit(format_size(len(record.content)), layout.size, right=True)
        content = content_cell(record, look.decoding, wanted, layout.content, colours)
        return [*segments, Segment(size + _SPACE, colours.muted), *content]
