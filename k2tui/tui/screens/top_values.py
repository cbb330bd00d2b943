"""The commonest values of a header or field: each one's share of the matches, beside its share of all."""

from math import ceil
from typing import ClassVar

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from k2tui.errors import UsageError
from k2tui.filters import Field, term
from k2tui.printable import printable
from k2tui.query import Ranking, ScanProgress, Search, TopValues, ValueCount
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import MUTED, fit, percent, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import plural

MOST_SHOWN = 200

_STANDS_OUT = 2  # times as common among the matches as among all records
_LEAST_BAR_CELLS = 6
_MATCH_BAR, _ALL_BAR = "", " "  # a column goes by its title, and these have none to show


class _Missing(ValueCount, frozen=True):
    """The row for records that lack the field."""


class _Values(RowList[ValueCount]):
    def __init__(self, *, filtered: bool) -> None:
        super().__init__()
        self.ranking = Ranking()
        self._filtered = filtered
        self._value_cells = 0

    def show(self, ranking: Ranking) -> None:
        rows, on_top = list(ranking.values), not self.items or self.current is self.items[0]
        if ranking.matches_without:
            rows.append(_Missing("(missing)", ranking.matches_without, ranking.total_without))
        self.ranking = ranking
        self._value_cells = max((cell_len(printable(row.value[:200])) for row in rows), default=0)
        self.set_items(rows)
        if on_top:  # or it would sink with whichever value led the first few records
            self.action_first()

    def key(self, item: ValueCount) -> str:
        return f"{type(item).__name__} {item.value}"

    def columns(self, width: int) -> list[ListColumn]:
        count_cells = max(len(f"{self.ranking.total:,}"), len("MATCHES"))

        def figures(count: str, share: str, bar: str) -> list[ListColumn]:
            return [
                ListColumn(count, count_cells, right=True),
                ListColumn(share, len(share) + 1, right=True),
                ListColumn(bar),
            ]

        others = figures("RECORDS", "SHARE", _MATCH_BAR)
        if self._filtered:
            others = figures("MATCHES", "SHARE", _MATCH_BAR) + figures("RECORDS", "OF ALL", _ALL_BAR)
            others.append(ListColumn("RATIO", 5, right=True))
        room = width - 2 - sum((column.width or _LEAST_BAR_CELLS) + 1 for column in others)
        return [ListColumn("VALUE", max(min(max(self._value_cells, 12), room), 4)), *others]

    def cells(self, item: ValueCount, width: int, colours: Palette) -> dict[str, Cell]:
        columns = self.columns(width)
        spare = width - 1 - sum(column.width + 1 for column in columns)
        bar_cells = max(spare, 0) // (1 + self._filtered)
        share, of_all = item.matches / self.ranking.matches, item.total / self.ranking.total
        plain = item.value and not isinstance(item, _Missing)
        cells = {
            "VALUE": (item.value or "(empty)", colours.text if plain else colours.muted),
            "MATCHES" if self._filtered else "RECORDS": (f"{item.matches:,}", colours.text),
            "SHARE": (percent(share), colours.text),
            _MATCH_BAR: (_bar(share, bar_cells), colours.primary if self._filtered else colours.secondary),
        }
        if not self._filtered:
            return cells
        stands_out = share >= _STANDS_OUT * of_all
        return cells | {
            "RECORDS": (f"{item.total:,}", colours.muted),
            "OF ALL": (percent(of_all), colours.muted),
            _ALL_BAR: (_bar(of_all, bar_cells), colours.secondary),
            "RATIO": (
                _times(share / of_all),
                colours.warning + Style(bold=True) if stands_out else colours.muted,
            ),
        }

    def action_open(self) -> None:
        self.call_later(self.run_action, "screen.choose")


class TopValuesDialog(Dialog[str]):
    """Gives a filter term that keeps or drops a value. Closing it ends the count."""

    DEFAULT_CSS = "TopValuesDialog #about { margin: 1; max-height: 4; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,equals_sign", "choose", "Keep records with this value"),
        Binding("minus", "choose(True)", "Drop records with this value"),
        Binding("y", "copy", "Copy this value"),
    ]
    HINTS = ("enter", "keep"), ("-", "drop"), ("y", "copy")

    def __init__(self, search: Search, field: Field) -> None:
        super().__init__(f"Top values of {field.label}", None, classes="-full")
        self._search = search
        self._field = field
        self._filtered = bool(search.filter.conditions)  # a window alone bounds both shares alike
        self._list = _Values(filtered=self._filtered)
        self._shown: ScanProgress | None = None
        self._is_behind = False

    def compose_body(self) -> ComposeResult:
        yield Static(id="about")
        yield self._list

    def on_mount(self) -> None:
        self._counting = self._search.ask(TopValues(self._field, self._search.filter))
        self._show()
        self.set_interval(0.2, self._show)

    def on_unmount(self) -> None:
        self._counting.close()

    def action_choose(self, drop: bool = False) -> None:
        if isinstance(row := self._whole_row(), _Missing):
            self.dismiss(term(self._field, None, negate=not drop))
        elif row:
            self.dismiss(term(self._field, row.value, negate=drop))

    def action_copy(self) -> None:
        if (row := self._whole_row()) and not isinstance(row, _Missing):
            copy(self.app, row.value, "the value")

    def _whole_row(self) -> ValueCount | None:
        row = self._list.current
        if row and row.cut:
            self.show_problem(
                UsageError("This value is too long to be kept whole.", "Filter on a part of it.")
            )
            return None
        return row

    def _show(self) -> None:
        progress, before = self._counting.progress(), self._shown
        # What a live stream has brought since the last look is soon counted, and not worth a word.
        is_behind = progress.scanned < 0.99 * (before or progress).total
        if (progress, is_behind) == (before, self._is_behind):
            return
        self._shown, self._is_behind = progress, is_behind
        self._list.show(self._counting.answer.ranking(MOST_SHOWN))
        self.query_one("#about", Static).update(self._about(progress))
        if progress.error:
            self.show_problem(progress.error)

    def _about(self, progress: ScanProgress) -> Content:
        ranking, wanted = self._list.ranking, self._search.filter
        among = plural(ranking.total, "record")
        if self._filtered:
            among = f"{plural(ranking.matches, 'match')} of {among}"
        words = [
            safe(f"{'Over ' if ranking.forgotten else ''}{plural(ranking.distinct, 'value')} in {among}")
        ]
        if ranking.distinct > MOST_SHOWN:
            words.append(safe(f"the top {MOST_SHOWN}", MUTED))
        if self._is_behind or (progress.error and progress.scanned < progress.total):
            state = "stopped at" if progress.error else "counting,"
            words.append(safe(f"{state} {progress.scanned * 100 // progress.total}%", "$text-primary"))
        lines = [Content(" · ").join(words)]
        if not wanted.is_empty:
            lines.append(safe(fit(f"/ {wanted.text}", max(self.app.size.width * 3 // 4, 72)), MUTED))
        return Content("\n").join([*lines, *(safe(each, "$text-warning") for each in ranking.caveats)])


def _bar(share: float, cells: int) -> str:
    whole, half = divmod(ceil(share * cells * 2), 2)
    return "━" * whole + "╸" * half


def _times(ratio: float) -> str:
    if ratio < 0.05:
        return "<0.1×"
    return f"{ratio:.1f}×" if ratio < 9.95 else f"{ratio:.0f}×" if ratio < 999.5 else ">999×"
