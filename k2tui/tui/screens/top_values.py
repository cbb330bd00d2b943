"""The commonest values of a header or field: each one's share of the matches, beside its share of all."""

from math import ceil
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from k2tui.errors import UsageError
from k2tui.filters import Field, term
from k2tui.search import Progress, Ranking, Search, ValueCount
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import MUTED, fit, key_hints, safe
from k2tui.tui.themes import palette
from k2tui.tui.widgets.live_list import LiveList, widest
from k2tui.units import plural

MOST_SHOWN = 200

_STANDS_OUT = 2  # times as common among the matches as among all records
_SHARE_CELLS, _LIFT_CELLS = 6, 7


class _Missing(ValueCount, frozen=True):
    """The row for records that lack the field."""


class TopValuesDialog(Dialog[str]):
    """Gives a filter term that keeps or drops a value. Closing it ends the count."""

    DEFAULT_CSS = "TopValuesDialog #about { margin: 1; max-height: 4; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,equals_sign", "choose", "Keep records with this value"),
        Binding("minus", "choose(True)", "Drop records with this value"),
        Binding("y", "copy", "Copy this value"),
    ]

    def __init__(self, search: Search, field: Field) -> None:
        super().__init__(f"Top values of {field.label}", None, classes="-full")
        self._search = search
        self._field = field
        self._filtered = bool(search.filter.conditions)  # a window alone bounds both shares alike
        self._list = LiveList(self._line)
        self._ranking = Ranking()
        self._shown: Progress | None = None
        self._longest = 0

    def compose_body(self) -> ComposeResult:
        yield Static(id="about")
        yield self._list

    def compose_buttons(self) -> ComposeResult:
        yield hints(("enter", "keep"), ("-", "drop"), ("y", "copy"))
        yield from super().compose_buttons()

    def on_mount(self) -> None:
        self._counting = self._search.top_values(self._field)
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
        row = self._list.chosen
        if row and row.cut:
            self.show_problem(
                UsageError("This value is too long to be kept whole.", "Filter on a part of it.")
            )
            return None
        return row

    def _show(self) -> None:
        progress = self._counting.progress()
        if progress == self._shown:
            return
        self._shown = progress
        ranking = self._ranking = self._counting.tally.ranking(MOST_SHOWN)
        rows = list(ranking.values)
        if ranking.matches_without:
            rows.append(_Missing("(missing)", ranking.matches_without, ranking.total_without))
        self._longest = widest(row.value for row in rows)
        self._list.show({(type(row), row.value, row.cut and at): row for at, row in enumerate(rows)})
        self.query_one("#about", Static).update(self._about(progress))
        if progress.error:
            self.show_problem(progress.error)

    def _about(self, progress: Progress) -> Content:
        ranking, wanted = self._ranking, self._search.filter
        among = plural(ranking.total, "record")
        if self._filtered:
            among = f"{plural(ranking.matches, 'match')} of {among}"
        words = [
            safe(f"{'Over ' if ranking.forgotten else ''}{plural(ranking.distinct, 'value')} in {among}")
        ]
        if ranking.distinct > MOST_SHOWN:
            words.append(safe(f"the top {MOST_SHOWN}", MUTED))
        if progress.scanned < progress.total:
            state = "stopped at" if progress.error else "counting,"
            words.append(safe(f"{state} {progress.scanned * 100 // progress.total}%", "$text-primary"))
        lines = [Content(" · ").join(words)]
        if not wanted.is_empty:
            lines.append(safe(fit(f"/ {wanted.text}", 72), MUTED))
        return Content("\n").join([*lines, *(safe(each, "$text-warning") for each in ranking.caveats)])

    def _line(self, row: ValueCount | None, width: int) -> list[Segment]:
        colours, ranking = palette(self.app), self._ranking
        groups = 1 + self._filtered
        count_cells = max(len(f"{ranking.total:,}"), len("MATCHES")) + 2
        room = width - groups * (count_cells + _SHARE_CELLS + 1) - _LIFT_CELLS * self._filtered
        value_cells = max(min(max(self._longest, 12), room - 6 * groups), 4)
        bar_cells = max((room - value_cells) // groups, 0)

        def group(count: str, share: str, bar: str, ink: Style, bar_ink: Style) -> list[Segment]:
            figures = count.rjust(count_cells) + share.rjust(_SHARE_CELLS)
            return [Segment(figures + " ", ink), Segment(bar.ljust(bar_cells), bar_ink)]

        def figures(count: int, among: int, ink: Style, bar_ink: Style) -> list[Segment]:
            share = count / max(among, count, 1)
            return group(f"{count:,}", percent(share), _bar(share, bar_cells), ink, bar_ink)

        if row is None:
            titles = ("MATCHES", "ALL") if self._filtered else ("RECORDS",)
            cells = [cell for title in titles for cell in group(title, "SHARE", "", colours.muted, Style())]
            lift = [Segment("RATIO".rjust(_LIFT_CELLS), colours.muted)] * self._filtered
            return [Segment(fit("VALUE", value_cells), colours.muted), *cells, *lift]
        plain = row.value and not isinstance(row, _Missing)
        value = Segment(fit(row.value or "(empty)", value_cells), colours.text if plain else colours.muted)
        if not self._filtered:
            return [value, *figures(row.matches, ranking.matches, colours.text, colours.secondary)]
        ratio = row.matches * ranking.total / (ranking.matches * row.total)
        ink = colours.warning + Style(bold=True) if ratio >= _STANDS_OUT else colours.muted
        return [
            value,
            *figures(row.matches, ranking.matches, colours.text, colours.primary),
            *figures(row.total, ranking.total, colours.muted, colours.secondary),
            Segment(_times(ratio).rjust(_LIFT_CELLS), ink),
        ]


def hints(*keys: tuple[str, str]) -> Static:
    """Keys and what they do, for the left of a dialog's buttons."""
    line = Static(key_hints(*keys))
    line.set_styles("width: 1fr; padding-left: 1;")
    return line


def percent(share: float) -> str:
    """Never rounded to none or all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def _bar(share: float, cells: int) -> str:
    whole, half = divmod(ceil(share * cells * 2), 2)
    return "━" * whole + "╸" * half


def _times(ratio: float) -> str:
    return f"{ratio:.1f}×" if ratio < 9.95 else f"{ratio:.0f}×" if ratio < 999.5 else ">999×"
