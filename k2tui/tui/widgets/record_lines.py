"""Paints the lines of the records list: shares the width among the columns, and keeps the lines in view."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from itertools import repeat
from typing import NamedTuple

from msgspec import Struct
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.strip import Strip

from k2tui.capture import NO_TIME, Block
from k2tui.decoding import decode, needs_decoding
from k2tui.errors import SearchError
from k2tui.filters import EVERYTHING, Field, Filter, field_values
from k2tui.filters.extraction import is_extracted, try_extractions
from k2tui.model import DEAD_LETTER_PREFIX, Decoding, Record
from k2tui.printable import printable
from k2tui.query import Workers
from k2tui.tui.text import clipped, fit
from k2tui.tui.themes import Palette
from k2tui.tui.times import moment, needs_date, step_text
from k2tui.tui.widgets.painting import content_cell, value_cell
from k2tui.units import format_size, plural
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.viewport import ConsumerPlace, ListItem, StreamGap

SCROLL_BAR = 1

_GUTTER = _SPACING = 2
_SPACE = " " * _SPACING
# Widths of a column, in cells.
_NARROWEST = 8
_READABLE = 14
_READABLE_FIRST = 26
_WIDEST = 48
_SIZE_WIDTH = len("999 kB")
_STEP_WIDTH = len("+999ms")
_CONTENT_SHARE = 0.4
_LEAST_CONTENT = 16
_LONGEST_TITLE = 16  # of an automatic column, before it is cut to the last key
_OPENS_NESTED = re.compile(rb'\{\s*"[^"]*"\s*:\s*(?:\[\s*)?\{')
_LOG_LINE_START = 60
_QUICK_BYTES = 4000
_QUICK_SECONDS = 0.002  # for an extraction on one record
_MOST_BYTES_AHEAD = 500_000  # a page of larger records is not worth reading on a guess
_BOLD = Style(bold=True)
_TROUBLE = re.compile(r"fail|error|fatal|denied", re.IGNORECASE)
_SOURCE_TIME = Field.header(f"{DEAD_LETTER_PREFIX}source-timestamp-ms")


def heading(field: Field) -> str:
    label = field.label.removeprefix(DEAD_LETTER_PREFIX)
    if field == _SOURCE_TIME:
        label = "source time"
    return printable(label).upper()


def _short_titles(headings: tuple[str, ...]) -> tuple[str, ...]:
    """Returns `STATUS` for `EVENT.RESPONSE.STATUS`, unless another heading ends alike."""
    last_keys = [name.strip('"').rpartition(".")[2] for name in headings]
    titles = []
    for name, last_key in zip(headings, last_keys, strict=True):
        if len(name) > _LONGEST_TITLE and last_keys.count(last_key) == 1:
            titles.append(last_key.strip('"'))
        else:
            titles.append(name.replace('"', ""))
    return tuple(titles)


class FeedLook(NamedTuple):
    """How one stream's records fill the columns."""

    fields: tuple[Field, ...]  # one for each heading; any after those are a summary, put before the content
    decoding: Decoding


class ListLook(Struct, frozen=True):
    """Everything but the record that decides how a line is painted."""

    width: int
    headings: tuple[str, ...]
    is_chosen: bool  # the columns are the user's own, and so come before the size and the content
    feeds: dict[Feed, FeedLook]
    filter: Filter
    zone: tzinfo | None
    palette: Palette
    page: Style
    shows_steps: bool = False  # the time since the record before, as in a trail


class ShownLine(NamedTuple):
    """A line of the list, with all that can change how it looks from one moment to the next."""

    item: ListItem
    selected: bool
    focused: bool
    note: str | None  # None if it is not marked
    is_neighbour: bool
    has_thumb: bool
    step_ms: int | None = None


class _Layout(NamedTuple):
    """The widths of a line's parts, in cells. A part of width 0 is left out."""

    time: int = 0
    stream: int = 0
    columns: tuple[int, ...] = ()  # of the first columns: those that fit
    size: int = 0
    content: int = 0


class _Cells(NamedTuple):
    record: Record
    values: list[str] | None  # None until a worker has read them


class LinePainter:
    """Reads and paints a record once, for as long as it is in view. A new look needs a new painter."""

    def __init__(self, look: ListLook, widths: dict[str, int]) -> None:
        """`widths` has the widest value seen under each heading. It only grows, so columns hold still."""
        self.look = look
        self.blank = Strip.blank(look.width, look.page)
        self._plain = look.palette.on(look.page)
        self._focused = look.palette.on(look.page + look.palette.cursor)
        self._selected = look.palette.on(look.page + look.palette.resting_cursor)
        self._inks = {
            feed: _stream_ink(place, len(look.feeds), look.page) for place, feed in enumerate(look.feeds)
        }
        self._widths = widths
        self._room = max(look.width - _GUTTER - SCROLL_BAR, 0)
        self._titles = look.headings if look.is_chosen else _short_titles(look.headings)
        # Whether the records start with a nested object. It is decided once, so that columns hold still.
        self._opens_nested: bool | None = None
        self._dated = False
        self._layout = _Layout()
        self._in_view: set[RecordRef] = set()
        self._ahead: Sequence[ShownLine] = ()
        self._cells: dict[RecordRef, _Cells] = {}
        self._painted: dict[ShownLine, Strip] = {}

    def prepare(self, lines: Sequence[ShownLine], now_ms: int) -> bool:
        """Reads the lines in view and lays out the columns. Returns whether the columns have moved."""
        refs = _refs(lines)
        self._keep([*lines, *self._ahead])
        self._read(refs)
        self._measure(ref for ref in refs if ref not in self._in_view)
        if self._opens_nested is None and refs:
            self._opens_nested = all(_OPENS_NESTED.match(self._cells[ref].record.content) for ref in refs)
        self._in_view = set(refs)
        times = (self._cells[ref].record.timestamp_ms for ref in refs)
        self._dated = any(time != NO_TIME and needs_date(time, now_ms) for time in times)
        time_cells = len(moment(now_ms, self.look.zone, dated=self._dated))
        if self.look.shows_steps:
            time_cells += _SPACING + _STEP_WIDTH
        before = self._layout
        self._layout = self._share_width(time_cells)
        moved = self._layout != before
        if moved:
            self._painted.clear()
        return moved

    def paint_ahead(self, lines: Sequence[ShownLine]) -> None:
        """Gets ready for lines that may come into view next. They widen no column until they do."""
        if sum(len(self._cells[ref].record.content) for ref in self._in_view) < _MOST_BYTES_AHEAD:
            self._ahead = lines
            self._read(_refs(lines))
            for line in lines:
                self.line(line)

    @property
    def unread(self) -> RecordRef | None:
        """A record in view that is too large to read its columns from in this process."""
        return next((ref for ref in self._in_view if self._cells[ref].values is None), None)

    async def read_aside(self, ref: RecordRef, workers: Workers) -> None:
        """Reads a large record's column values in a worker process."""
        record = self._cells[ref].record
        look = self.look
        try:
            (values,) = await workers.scan(_cell_values, look.feeds[ref.feed], [record], look.zone)
        except SearchError:
            values = ["✗ not read"] * len(look.headings)
        if ref in self._cells:
            self._cells[ref] = _Cells(record, values)
            self._measure([ref])
            self._painted = {line: strip for line, strip in self._painted.items() if line.item != ref}

    def heading(self) -> Strip:
        look = self.look
        layout = self._layout
        hidden = len(look.headings) - len(layout.columns)
        title = "WHAT" if layout.stream else "CONTENT"
        time_title = "TIME (UTC)" if look.zone else "TIME (LOCAL)"
        titles = [
            " " * _GUTTER + self._time_cell(time_title, "AFTER"),
            fit("STREAM", layout.stream),
            *map(fit, self._titles, layout.columns),
            fit("SIZE", layout.size, right=True),
            _content_title(title, hidden, layout.content),
        ]
        text = fit(_SPACE.join(filter(None, titles)), look.width)
        return Strip([Segment(text, self._plain.muted + _BOLD)], look.width)

    def line(self, line: ShownLine) -> Strip:
        if line not in self._painted:
            if line.focused:
                colours = self._focused
            elif line.selected:
                colours = self._selected
            else:
                colours = self._plain
            cursor = "▸" if line.selected else " "
            mark = " " if line.note is None else "●"
            segments = [Segment(cursor + mark, colours.primary), *self._body(line, colours)]
            if line.note or not (isinstance(line.item, RecordRef) and self._layout.content):
                segments = Segment.adjust_line_length(segments, self.look.width - SCROLL_BAR, colours.text)
            thumb = "▐" if line.has_thumb else " "
            bar = Segment(thumb, self._plain.muted)
            self._painted[line] = Strip([*segments, bar], self.look.width)
        return self._painted[line]

    def _body(self, line: ShownLine, colours: Palette) -> list[Segment]:
        item = line.item
        if isinstance(item, StreamGap):
            gap = f"gap in {item.stream}" if self._layout.stream else "gap"
            return self._marker(
                f"{gap}: records may be missing or repeated, as {item.gap.reason}", colours.warning
            )
        if isinstance(item, ConsumerPlace):
            return self._marker(item.label, colours.accent)
        if line.is_neighbour:
            parts = self._record(item, line, EVERYTHING, colours)
            return [Segment("".join(part.text for part in parts), colours.muted)]
        return self._record(item, line, self.look.filter, colours)

    def _marker(self, words: str, style: Style) -> list[Segment]:
        return [Segment(clipped(f"╌╌ {words}", self._room) + " " + "╌" * self._room, style + _BOLD)]

    def _time_cell(self, time: str, step: str) -> str:
        if not self.look.shows_steps:
            return fit(time, self._layout.time)
        return fit(time, self._layout.time - _STEP_WIDTH) + fit(step, _STEP_WIDTH, right=True)

    def _record(self, ref: RecordRef, line: ShownLine, wanted: Filter, colours: Palette) -> list[Segment]:
        record, values = self._cells[ref]
        note = line.note
        look = self.look
        layout = self._layout
        time = ""
        if record.timestamp_ms != NO_TIME:
            time = moment(record.timestamp_ms, look.zone, dated=self._dated)
        segments = [Segment(self._time_cell(time, step_text(line.step_ms)) + _SPACE, colours.muted)]
        if layout.stream:
            ink = colours.text + self._inks[ref.feed]
            segments.append(Segment(fit(ref.feed.title, layout.stream) + _SPACE, ink))
        room = layout.content
        if layout.size:
            room += layout.size + _SPACING
        columns = list(layout.columns)
        if note:
            columns, room = _make_room_for_note(note, values, columns, room)
        for place, (value, width) in enumerate(zip(values or repeat("…"), columns, strict=False)):
            style = _value_style(value, colours, is_first=place == 0)
            segments += [*value_cell(value, width, wanted, colours, style), Segment(_SPACE, style)]
        summary = _summary((values or ())[len(look.headings) :], record)
        if width := _summary_width(summary, room, note):
            style = _value_style(summary, colours, is_first=True)
            segments += value_cell(summary, width, wanted, colours, style)
            segments.append(Segment(_SPACE[: room - width], style))
            room = max(room - width - _SPACING, 0)
        if note:
            return [*segments, Segment(fit(note, room), colours.warning + _BOLD)]
        if layout.size:
            size = fit(format_size(len(record.content)), layout.size, right=True)
            segments.append(Segment(size + _SPACE, colours.muted))
        # In a timeline most lines match the same id, and the start of a log line is what tells them apart.
        decoding = look.feeds[ref.feed].decoding
        room = min(room, layout.content)
        return segments + content_cell(
            record, decoding, wanted, room, colours, scrolls_text=not layout.stream
        )

    def _share_width(self, time: int) -> _Layout:
        """Shares a line's width among its parts, given the width of the time."""
        look = self.look
        room = self._room - _span([time])
        stream = 0
        if len(look.feeds) > 1:
            longest = max(
                cell_len(printable(name)) for name in ("STREAM", *(feed.title for feed in look.feeds))
            )
            stream = min(longest, max(self._room // 5, _NARROWEST))
            room -= _span([stream])
        wanted = [
            min(max(self._widths.get(name, 0), cell_len(title)), _WIDEST)
            for name, title in zip(look.headings, self._titles, strict=True)
        ]
        is_crowded = look.is_chosen and _span([*wanted, _SIZE_WIDTH]) + 2 * _LEAST_CONTENT > room
        if self._opens_nested and _span([*wanted, _SIZE_WIDTH]) + _LEAST_CONTENT > room:
            is_crowded = True
        size = 0
        if not stream and not is_crowded:
            size = _SIZE_WIDTH
            room -= size + _SPACING
        if look.is_chosen:
            readable = [min(width, _READABLE) for width in wanted]
            if _span(readable) + _LEAST_CONTENT <= room:
                columns = _fit_all(wanted, room - _LEAST_CONTENT)
                content = room - _span(columns)
            else:
                columns = _fit_all(wanted, room - _SPACING)
                content = 0
        else:
            least_content = _LEAST_CONTENT
            if not self._opens_nested:  # the start of a nested record is mostly keys, and says little
                least_content = max(round(room * _CONTENT_SHARE), _LEAST_CONTENT)
            columns = _fit_first(wanted, room - least_content)
            content = max(room - _span(columns), 0)
        return _Layout(time, stream, tuple(columns), size, content)

    def _keep(self, lines: Sequence[ShownLine]) -> None:
        self._cells = {ref: self._cells[ref] for ref in _refs(lines) if ref in self._cells}
        self._painted = {line: self._painted[line] for line in lines if line in self._painted}

    def _read(self, refs: list[RecordRef]) -> None:
        quick = defaultdict[Feed, dict[RecordRef, Record]](dict)
        for ref in refs:
            if ref not in self._cells:
                record = ref.record
                self._cells[ref] = _Cells(record, None)
                if _is_quick(self.look.feeds[ref.feed], record):
                    quick[ref.feed][ref] = record
        for feed, records in quick.items():
            found = _cell_values(self.look.feeds[feed], list(records.values()), self.look.zone)
            for ref, values in zip(records, found, strict=True):
                self._cells[ref] = _Cells(records[ref], values)

    def _measure(self, refs: Iterable[RecordRef]) -> None:
        for ref in refs:
            for title, value in zip(self.look.headings, self._cells[ref].values or (), strict=False):
                self._widths[title] = max(self._widths.get(title, 0), cell_len(printable(value)))


def _content_title(title: str, hidden: int, width: int) -> str:
    """Returns the heading of the content, which also says how many columns are hidden."""
    if not hidden:
        return title if width else ""
    in_full = f"{title}  ({plural(hidden, 'column')} hidden)"
    if len(in_full) <= width:
        return in_full
    if width:
        return f"{title}  +{hidden} more"
    return f"+{hidden}"


def _value_style(value: str, colours: Palette, *, is_first: bool) -> Style:
    if _TROUBLE.search(value):
        return colours.error
    if is_first:
        return colours.accent
    return colours.text


def _make_room_for_note(
    note: str, values: list[str] | None, columns: list[int], room: int
) -> tuple[list[int], int]:
    """Narrows or drops the last columns until the note can be read. Returns their widths and its room."""
    if columns and values:
        unused = columns[-1] - cell_len(printable(values[len(columns) - 1]))
        taken = max(min(unused, cell_len(note) - room), 0)
        columns[-1] -= taken
        room += taken
    needed = min(cell_len(note), _READABLE_FIRST)
    while columns and room < needed:
        lacking = needed - room
        if columns[-1] - lacking >= _NARROWEST:
            columns[-1] -= lacking
            room += lacking
        else:
            room += columns.pop() + _SPACING
    return columns, room


def _stream_ink(place: int, count: int, page: Style) -> Style:
    """Returns a stream's colour: hues are evenly apart and off red, and neighbours differ in lightness."""
    hue = 0.08 + 0.8 * ((0.6 + place / count) % 1)
    is_light = bool(page.bgcolor and Color.from_rich_color(page.bgcolor).brightness > 0.5)
    lightnesses = (0.24, 0.34) if is_light else (0.66, 0.8)
    lightness = lightnesses[place % 2]
    return Style(color=Color.from_hsl(hue, 0.8, lightness).rich_color)


def _refs(lines: Sequence[ShownLine]) -> list[RecordRef]:
    return [line.item for line in lines if isinstance(line.item, RecordRef)]


def _summary(values: Sequence[str], record: Record) -> str:
    """Joins the values, without those that end the one before, or that the start of a log line shows."""
    shown = ""
    if not record.content.startswith((b"{", b"[")):
        shown = record.content[:_LOG_LINE_START].decode(errors="replace")
    summary = ""
    for value in values:
        if value and not summary.endswith(f".{value}") and value not in shown.split():
            summary = f"{summary} {value}".lstrip()
    return summary


def _summary_width(summary: str, room: int, note: str | None) -> int:
    """The width left by a note, or all the room if the content would get too little to be read."""
    if note:
        room -= cell_len(note) + _SPACING
    width = min(cell_len(printable(summary)), _WIDEST, room)
    if not note and width and room - width < _NARROWEST:
        return room
    if width < min(len(summary), _NARROWEST):
        return 0
    return width


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _SPACING * len(widths)


def _fit_first(wanted: list[int], room: int) -> list[int]:
    """Fits automatic columns. The last are dropped until the rest are readable; the first grows first."""
    if not wanted:
        return []
    widths = [min(wanted[0], _READABLE_FIRST)]
    widths += [min(width, _READABLE) for width in wanted[1:]]
    while len(widths) > 1 and _span(widths) > room:
        widths.pop()
    for place in range(len(widths)):
        widths[place] = min(wanted[place], widths[place] + room - _span(widths))
    if widths[0] < min(wanted[0], _NARROWEST):
        return []
    return widths


def _fit_all(wanted: list[int], room: int) -> list[int]:
    """Fits the user's own columns: the widest are narrowed, and only then are the last left out."""
    for widest in range(_WIDEST, _NARROWEST - 1, -1):
        widths = [min(width, widest) for width in wanted]
        if _span(widths) <= room:
            return widths
    if not wanted:
        return []
    return _fit_all(wanted[:-1], room)


def _is_quick(look: FeedLook, record: Record) -> bool:
    """Whether `_cell_values` can run in the process that draws without holding up the keys."""
    if all(field.path is None for field in look.fields):
        return True
    if len(record.content) > _QUICK_BYTES:
        return False
    is_encoded = needs_decoding(record.content, record.headers, look.decoding)
    if is_encoded and not decode(record.content, record.headers, look.decoding, _QUICK_BYTES).complete:
        return False
    if any(is_extracted(field, look.decoding) for field in look.fields):
        try:
            try_extractions(record, look.decoding, _QUICK_SECONDS)
        except SearchError:
            return False
    return True


def _cell_values(look: FeedLook, records: Sequence[Record], zone: tzinfo | None) -> list[list[str]]:
    """For each record, the text of each field."""
    block = Block(records)
    rows = range(len(records))
    values = {field: field_values(field, block, rows, look.decoding) for field in look.fields}
    return [
        [_written(field, values[field][row], records[row], zone) for field in look.fields] for row in rows
    ]


def _written(field: Field, values: Sequence[str], record: Record, zone: tzinfo | None) -> str:
    if len(set(values)) == 1 and len(field.path or ()) == 1:  # a batch's events often agree
        values = values[:1]
    text = ", ".join(value[: 8 * _WIDEST] or '""' for value in values[:_WIDEST])
    if field == _SOURCE_TIME and text.isascii() and text.isdigit():
        return moment(int(text), zone, dated=needs_date(int(text), record.timestamp_ms))
    return text
