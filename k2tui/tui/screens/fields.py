"""The headers and fields in the matches, from which to count, filter or make a column."""

from collections.abc import Collection
from contextlib import suppress
from datetime import tzinfo
from typing import ClassVar

from msgspec.structs import replace
from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from k2tui.errors import FilterError
from k2tui.filters import Field, term
from k2tui.printable import printable
from k2tui.query import FieldList, Fields, ScanProgress, Search, SeenField
from k2tui.query.base import unsearched_note
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.search import SearchDialog
from k2tui.tui.screens.top_values import AboutAnswer, FieldChoice, TopValuesDialog
from k2tui.tui.text import MUTED, safe
from k2tui.tui.themes import Palette
from k2tui.tui.times import brief, needs_date
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_share, now_ms, plural

_FITS_VALUES = 100
_TELLING_ABSENCE = 20  # records that would have had a field in the time before its first sight, or after


class _Fields(RowList[SeenField]):
    def __init__(self, columns: Collection[Field], zone: tzinfo | None) -> None:
        super().__init__()
        self._columns, self._zone = columns, zone
        self._found, self._is_whole = FieldList(), False
        self._name_cells = self._type_cells = self._start = self._end = 0
        self._dated = False

    def show(self, rows: list[SeenField], found: FieldList, *, is_whole: bool) -> None:
        self._found, self._is_whole = found, is_whole
        self._name_cells = max((cell_len(printable(self.key(seen))) for seen in rows), default=0)
        self._type_cells = max((len(" ".join(seen.types)) for seen in rows), default=0)
        times = [time for seen in found.fields for time in (seen.first_ms, seen.last_ms) if time is not None]
        self._start, self._end = min(times, default=0), max(times, default=0)
        self._dated = bool(times) and needs_date(self._start, now_ms())
        self.set_items(rows, stay_on_top=True)

    def key(self, item: SeenField) -> str:
        return str(item.field)

    def columns(self, width: int) -> list[ListColumn]:
        sights = [ListColumn(title, 12 if self._dated else 8, right=True) for title in ("FIRST", "LAST")]
        return [
            ListColumn("NAME", min(max(self._name_cells + 2, 12), width * 2 // 5)),
            ListColumn("TYPE", min(max(self._type_cells, 6), width // 5)),
            ListColumn("IN", 6, right=True),
            *(sights if self._end else []),
            *([ListColumn("VALUES", 7, right=True)] if width >= _FITS_VALUES else []),
            ListColumn(" SUCH AS"),
        ]

    def cells(self, item: SeenField, width: int, colours: Palette) -> dict[str, Cell]:
        ink = (
            colours.muted if not item.share else colours.secondary if item.header is None else colours.accent
        )
        cells = {
            "NAME": (self.key(item) + " ✓" * (item.field in self._columns), ink),
            "TYPE": (" ".join(item.types), colours.warning if item.types[1:] else colours.muted),
            "IN": (format_share(item.share) if item.share or self._is_whole else "", colours.text),
            "VALUES": ("many" if item.varied else str(len(item.values) or ""), colours.text),
            " SUCH AS": (f" {_examples(item)}", colours.muted),
        }
        for title, time, edge in (("FIRST", item.first_ms, self._start), ("LAST", item.last_ms, self._end)):
            text = "" if time is None else brief(time, self._zone, now_ms(), dated=self._dated)
            absence = 0 if time is None else abs(time - edge) / (self._end - self._start + 1)
            stands_out = absence > 0.05 and absence * item.share * self._found.sampled > _TELLING_ABSENCE
            cells[title] = text, colours.warning if stands_out and self._is_whole else colours.muted
        return cells

    def note(self) -> Content:
        """Returns the examples, for which a narrow window has no room in the row."""
        if not self.current or self.size.width >= _FITS_VALUES:
            return Content()
        return safe(_examples(self.current) or " ", MUTED).truncate(self.size.width - 2, ellipsis=True)


def _examples(seen: SeenField) -> str:
    return ", ".join(value or '""' for value in seen.values[:12])


class FieldsDialog(SearchDialog[FieldChoice]):
    """Looks at every match, in an even order, so that until it is done the list is from an even sample."""

    DEFAULT_CSS = "FieldsDialog AboutAnswer { margin: 1 1 0 1; max-height: 4; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("number_sign", "choose", "Show the top values of this header or field"),
        Binding("equals_sign", "term(False)", "Keep records that have it"),
        Binding("minus", "term(True)", "Drop records that have it"),
        Binding("plus", "column", "Make it a column, or stop"),
        Binding("ctrl+y", "copy", "Copy its path"),
        Binding("slash", "clear", "Start the search again"),
    ]
    HINTS = ("enter", "top values"), ("+", "column"), ("=", "has it"), ("-", "lacks it"), ("^y", "copy")

    def __init__(self, search: Search, columns: Collection[Field], zone: tzinfo | None) -> None:
        self._list = _Fields(columns, zone)
        super().__init__("Headers and fields", self._list, "type a name, or any path", classes="-full")
        self._search = search
        self._found = FieldList()
        self._about = AboutAnswer(search)
        self._has_caught_up = False

    def compose_body(self) -> ComposeResult:
        yield self._about
        yield from super().compose_body()

    def on_mount(self) -> None:
        self._listing = self._about.follow(
            Fields(), lambda seen, progress: self._show(seen.listing(), progress)
        )

    def is_command(self, character: str) -> bool:
        """A sign is text only where it continues a name, as `-` does in `event-type`."""
        typed = self.box.value.strip().lower()
        is_in_name = typed and any(typed + character in str(each.field).lower() for each in self._known())
        return character in ("#", "=", "-", "+", "/") and not is_in_name

    def search(self, typed: str) -> None:
        self._fill()
        self._list.action_first()

    def action_choose(self) -> None:
        def come_back(chosen: FieldChoice | None) -> None:
            if chosen:
                self.dismiss(chosen)
            else:
                self._listing.resume()

        if seen := self._list.current:
            self._listing.close()  # which leaves the workers to the top values
            self.app.push_screen(TopValuesDialog(self._search, seen.field), come_back)

    def action_term(self, drop: bool) -> None:
        if seen := self._list.current:
            self.dismiss(term(seen.field, None, negate=drop))

    def action_column(self) -> None:
        if seen := self._list.current:
            self.dismiss(seen.field)

    def action_copy(self) -> None:
        if seen := self._list.current:
            copy(self.app, str(seen.field), "the path")

    def action_clear(self) -> None:
        self.box.clear()

    def _known(self) -> list[SeenField]:
        """Returns the matches' fields, and then those that only other records are known to have."""
        found = {seen.field: seen for seen in self._found.fields}
        blank = {"share": 0, "values": (), "varied": False, "types": (), "first_ms": None, "last_ms": None}
        known = {seen.field: replace(seen, **blank) for seen in self._search.fields().fields} | found
        return sorted(known.values(), key=lambda seen: (seen.field not in found, seen.header is None))

    def _fill(self) -> None:
        typed = self.box.value.strip()
        rows = [seen for seen in self._known() if typed.lower() in str(seen.field).lower()]
        if typed:
            rows.sort(key=lambda seen: (seen.field.label != typed, not seen.field.label.endswith(typed)))
        is_whole = self._has_caught_up and not (self._found.crowded or self._found.unsearched)
        if not rows:
            with suppress(FilterError):  # it is not listed, but its values can still be counted
                rows, is_whole = [SeenField(Field.parse(typed), None, 0, (), False, ())], False
        self._list.show(rows, self._found, is_whole=is_whole)

    def _show(self, found: FieldList, progress: ScanProgress) -> None:
        self._found = found
        self._has_caught_up |= progress.done and not progress.error
        self._fill()
        headers = sum(seen.header is not None for seen in found.fields)
        among = plural(found.sampled, "record" if self._search.filter.is_empty else "match")
        words = f"{plural(headers, 'header')} and {plural(len(found.fields) - headers, 'field')} in"
        words += f" {among}" if self._has_caught_up else f" an even sample of {among}"
        caveats = ["There are more: the rarest are left out."] * found.crowded
        if unsearched := max(found.unsearched, progress.unsearched):
            caveats.append(unsearched_note(unsearched))
        self._about.say(safe(words), caveats, None if self._has_caught_up else progress)
        self.show_problem(progress.error)
