"""Paints the lines of the records list, and keeps those that are in view."""

import re
from collections.abc import Sequence
from datetime import tzinfo

from msgspec import Struct
from rich.segment import Segment
from rich.style import Style

from k2tui.capture import Capture
from k2tui.filters import EVERYTHING, Field, Filter
from k2tui.model import Decoding, Gap, Record
from k2tui.tui.text import fit
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.content import content_cell, marked
from k2tui.tui.widgets.records.columns import (
    SPACING,
    Layout,
    Widths,
    cell_value,
    heading,
    moment,
    needs_date,
)
from k2tui.tui.widgets.records.viewport import Line, Place
from k2tui.units import format_size, now_ms, plural

_SPACE = Segment(" " * SPACING)
_TROUBLE = re.compile(r"fail|error|fatal|denied", re.IGNORECASE)


class Look(Struct, frozen=True):
    """Everything but the record that decides how a line is painted."""

    width: int
    columns: tuple[Field, ...]
    filter: Filter
    decoding: Decoding
    zone: tzinfo | None
    palette: Palette


class Painter:
    """Made afresh when the look changes. A row is read and painted once, for as long as it is in view."""

    def __init__(self, capture: Capture, look: Look, widths: Widths) -> None:
        self.look = look
        self._capture = capture
        self._widths = widths
        self._dated = False
        self._layout = Layout(0, (), 0, 0)
        self._cells: dict[int, tuple[Record, list[str]]] = {}
        self._painted: dict[int, list[Segment]] = {}

    def prepare(self, rows: Sequence[int]) -> bool:
        """Says which rows are in view. True if the columns have moved."""
        self._cells = {row: self._cells.get(row) or self._read(row) for row in rows}
        now = now_ms()
        self._dated = any(needs_date(record.timestamp_ms, now) for record, _ in self._cells.values())
        time = len(moment(now, self.look.zone, dated=self._dated))
        before, self._layout = self._layout, self._widths.share(self.look.width, time, self.look.columns)
        moved = self._layout != before
        self._painted = {} if moved else {row: self._painted[row] for row in rows if row in self._painted}
        return moved

    def heading(self) -> list[Segment]:
        look, layout = self.look, self._layout
        hidden = len(look.columns) - len(layout.widths)
        content = f"CONTENT  ({plural(hidden, 'column')} hidden)"
        titles = [
            fit("TIME (UTC)" if look.zone else "TIME (LOCAL)", layout.time),
            *(fit(heading(field), width) for field, width in zip(look.columns, layout.widths, strict=False)),
            fit("SIZE", layout.size, right=True),
            fit(content if hidden and len(content) <= layout.content else "CONTENT", layout.content),
        ]
        return [Segment(_SPACE.text.join(titles), look.palette.muted + Style(bold=True))]

    def line(self, line: Line) -> list[Segment]:
        if isinstance(line, Gap):
            words = f"gap: records may be missing or repeated, as {line.reason}"
            return self._marker(words, self.look.palette.warning)
        if isinstance(line, Place):
            return self._marker(line.label, self.look.palette.accent)
        if line not in self._painted:
            self._painted[line] = self._paint(line, self.look.filter)
        return self._painted[line]

    def neighbour(self, row: int) -> list[Segment]:
        """A record that does not match, in one quiet colour."""
        text = "".join(segment.text for segment in self._paint(row, EVERYTHING))
        return [Segment(text, self.look.palette.muted)]

    def _marker(self, words: str, style: Style) -> list[Segment]:
        text = fit(f"╌╌ {words}", self.look.width).rstrip() + " " + "╌" * self.look.width
        return [Segment(text, style + Style(bold=True))]

    def _read(self, row: int) -> tuple[Record, list[str]]:
        record, look = self._capture.record(row), self.look
        values = [cell_value(field, record, look.decoding, look.zone) for field in look.columns]
        for field, value in zip(look.columns, values, strict=True):
            self._widths.notice(field, value)
        return record, values

    def _paint(self, row: int, wanted: Filter) -> list[Segment]:
        record, values = self._cells[row]
        look, layout, colours = self.look, self._layout, self.look.palette
        time = moment(record.timestamp_ms, look.zone, dated=self._dated)
        segments = [Segment(fit(time, layout.time + SPACING), colours.muted)]
        for place, (value, width) in enumerate(zip(values, layout.widths, strict=False)):
            style = colours.error if _TROUBLE.search(value) else colours.text if place else colours.accent
            segments += [*marked(value, width, wanted, colours, style), _SPACE]
        size = fit(format_size(len(record.content)), layout.size, right=True)
        content = content_cell(record, look.decoding, wanted, layout.content, colours)
        return [*segments, Segment(size + _SPACE.text, colours.muted), *content]
