"""A header's or field's commonest values, and its distribution if it is a number: matches beside all."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from k2tui.errors import UsageError
from k2tui.filters import Field, term
from k2tui.printable import printable
from k2tui.query import LiveQuery, Query, Ranking, ScanProgress, Search, TopValues, ValueCount
from k2tui.query.base import A
from k2tui.query.chart import ChartSpec
from k2tui.query.distribution import Distribution, format_number, summary_table
from k2tui.query.top import ValueCounts
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import MUTED, clipped, key_hints, safe, share_bar
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.painting import bar_cell
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_share, plural

MOST_SHOWN = 200

_POLL_S = 0.2
_STANDS_OUT = 2  # times as common among the matches as among all records
_LEAST_BAR_CELLS = 6
_MATCH_BAR, _ALL_BAR = "", " "  # a column goes by its title, and these have none to show
_LABEL_CELLS, _TICKS = 9, 5


class PatternsOf(NamedTuple):
    field: Field


class SqlDraft(NamedTuple):
    text: str


# A filter term, a field whose column is to be added or removed, or the next question to ask.
FieldChoice = str | Field | ChartSpec | PatternsOf | SqlDraft


class AboutAnswer(Static):
    """Stands above an answer, and gives its size, how far its scan is, its filter and its caveats."""

    DEFAULT_CSS = "AboutAnswer { margin: 0 1 1 1; max-height: 6; }"

    def __init__(self, search: Search) -> None:
        super().__init__(safe("Reading a sample…", MUTED))
        self._search = search
        self._scan: LiveQuery[Any] | None = None

    def follow(self, query: Query[A], show: Callable[[A, ScanProgress], None]) -> LiveQuery[A]:
        """Runs `query` for as long as the dialog is open, and calls `show` now and whenever it gets on."""
        self._scan = scan = self._search.ask(query, spread=True)
        shown = None

        def poll() -> None:
            nonlocal shown
            if (progress := scan.progress()) != shown:
                shown = progress
                show(scan.answer, progress)

        poll()
        self.set_interval(_POLL_S, poll)
        return scan

    def on_unmount(self) -> None:
        if self._scan:
            self._scan.close()

    def say(
        self,
        words: Content,
        caveats: Sequence[str],
        unfinished: ScanProgress | None = None,
        tip: Content | None = None,
    ) -> None:
        search = self._search
        if unfinished:
            state = "stopped at" if unfinished.error else "counting,"
            words += safe(
                f" · {state} {unfinished.scanned * 100 // (unfinished.total or 1)}%", "$text-primary"
            )
        wanted = None if search.filter.is_empty else safe(clipped(f"/ {search.filter.text}", 72), MUTED)
        notes = safe(" ".join([*search.caveats, *caveats]), "$text-warning")
        self.update(Content("\n").join(filter(None, [words, wanted, notes, tip])))


class _Missing(ValueCount, frozen=True):
    """The row for records that lack the field."""


class _Values(RowList[ValueCount]):
    def __init__(self, *, filtered: bool) -> None:
        super().__init__()
        self.ranking = Ranking()
        self._filtered = filtered
        self._value_cells = 0

    def show(self, ranking: Ranking) -> None:
        rows = list(ranking.values)
        if ranking.matches_without:
            rows.append(_Missing("(missing)", ranking.matches_without, ranking.total_without))
        self.ranking = ranking
        self._value_cells = max((cell_len(printable(row.value[:200])) for row in rows), default=0)
        self.set_items(rows, stay_on_top=True)

    @property
    def _all_title(self) -> str:
        return f"{self.ranking.unit.upper()}S"

    def key(self, item: ValueCount) -> str:
        return f"{type(item).__name__} {item.value}"

    def columns(self, width: int) -> list[ListColumn]:
        count_cells = max(len(f"{self.ranking.total:,}"), len(self._all_title))

        def figures(count: str, share: str, bar: str) -> list[ListColumn]:
            return [
                ListColumn(count, count_cells, right=True),
                ListColumn(share, len(share) + 1, right=True),
                ListColumn(bar),
            ]

        others = figures(self._all_title, "SHARE", _MATCH_BAR)
        if self._filtered:
            others = figures("MATCHES", "SHARE", _MATCH_BAR) + figures(self._all_title, "OF ALL", _ALL_BAR)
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
            "MATCHES" if self._filtered else self._all_title: (f"{item.matches:,}", colours.text),
            "SHARE": (format_share(share), colours.text),
            _MATCH_BAR: (
                share_bar(share, bar_cells),
                colours.primary if self._filtered else colours.secondary,
            ),
        }
        if not self._filtered:
            return cells
        stands_out = share >= _STANDS_OUT * of_all
        return cells | {
            self._all_title: (f"{item.total:,}", colours.muted),
            "OF ALL": (format_share(of_all), colours.muted),
            _ALL_BAR: (share_bar(of_all, bar_cells), colours.secondary),
            "RATIO": (
                _times(share / of_all),
                colours.warning + Style(bold=True) if stands_out else colours.muted,
            ),
        }


class _Numbers(Widget):
    """A table of each distribution's figures, over a plot of its shape. The last one is of all records."""

    DEFAULT_CSS = "_Numbers { display: none; height: auto; margin: 0 1 1 1; text-wrap: nowrap; }"

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[str, Distribution] = {}

    def show(self, numbers: dict[str, Distribution]) -> None:
        self._numbers, self.display = numbers, bool(numbers)
        self.refresh()

    def get_content_height(self, *_: object) -> int:
        return len(self._numbers) + 5

    def render(self) -> Content:
        return Content("\n").join([*self._table(), Content(), *self._plot()]) if self._numbers else Content()

    def _table(self) -> list[Content]:
        summaries = {name: each.summary() for name, each in self._numbers.items()}
        for cells in (27, 14, 10, 7, 0):  # long figures are shortened until they all fit
            rows = [[row[0], *row[2:]] for row in summary_table(summaries, cells)]
            widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][1:]
            if _LABEL_CELLS - 2 + sum(widths) <= self.size.width:
                break
        return [
            safe((name if place else "").ljust(_LABEL_CELLS - 2), MUTED)
            + safe("".join(map(str.rjust, figures, widths)), "bold" if place == 1 else MUTED)
            for place, (name, *figures) in enumerate(rows)
        ]

    def _plot(self) -> list[Content]:
        cells = max(self.size.width - _LABEL_CELLS, _TICKS)
        edges, is_logarithmic = [*self._numbers.values()][-1].edges(cells)
        levels, lines = 2 // len(self._numbers), []
        for name, numbers in self._numbers.items():
            counts = numbers.counts_between(edges)
            for level in reversed(range(levels)):
                bars = "".join(bar_cell(count / (max(counts) or 1), level, levels) for count in counts)
                title = safe(("" if level else name).ljust(_LABEL_CELLS), MUTED)
                lines.append(title + safe(bars, "$text-primary" if name == "matches" else "$text-secondary"))
        axis = ("log axis" if is_logarithmic else "").ljust(_LABEL_CELLS)
        for tick in range(_TICKS):
            cell = cells * tick // (_TICKS - 1)
            label = format_number(Decimal(edges[cell]), 0 if edges[-1] > 1.1 * edges[0] else 17)
            start = _LABEL_CELLS + min(max(cell - len(label) // 2, 0), cells - len(label))
            axis = axis.ljust(start) + label if not tick or start > len(axis) else axis
        return [*lines, safe(axis, MUTED)]


class TopValuesDialog(Dialog[FieldChoice]):
    """Closing it ends the count."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,equals_sign", "choose", "Keep records with this value"),
        Binding("minus", "choose(True)", "Drop records with this value"),
        Binding("y", "copy", "Copy this value"),
        Binding("i", "chart", "Chart the field over time"),
        Binding("b", "split", "Split the histogram by the field"),
        Binding("colon", "sql", "Ask the same in SQL"),
        Binding("p", "patterns", "Group the values by pattern"),
    ]
    HINTS = ("enter", "keep"), ("-", "drop"), ("y", "copy"), ("i", "chart"), ("b", "split by"), (":", "sql")

    def __init__(self, search: Search, field: Field) -> None:
        super().__init__(f"Top values of {field.label}", None, classes="-full")
        self._search = search
        self._field = field
        self._filtered = bool(search.filter.conditions)  # a window alone bounds both shares alike
        self._list = _Values(filtered=self._filtered)
        self._numbers = _Numbers()
        self._about = AboutAnswer(search)
        self._has_caught_up = False

    def compose_body(self) -> ComposeResult:
        yield from (self._about, self._numbers, self._list)

    def on_mount(self) -> None:
        self._counting = self._about.follow(TopValues(self._field, self._search.filter), self._show)

    def action_choose(self, drop: bool = False) -> None:
        if isinstance(row := self._whole_row(), _Missing):
            self.dismiss(term(self._field, None, negate=not drop))
        elif row:
            self.dismiss(term(self._field, row.value, negate=drop))

    def action_copy(self) -> None:
        if (row := self._whole_row()) and not isinstance(row, _Missing):
            copy(self.app, row.value, "the value")

    def action_chart(self) -> None:
        self.dismiss(self._chart())

    def action_split(self) -> None:
        self.dismiss(ChartSpec(split=self._field))

    def action_sql(self) -> None:
        self.dismiss(SqlDraft(self._chart().as_sql(self._search.fields())))

    def action_patterns(self) -> None:
        self.dismiss(PatternsOf(self._field))

    def _chart(self) -> ChartSpec:
        """Goes by the stream's sample of values if the key came before the first counts."""
        numbers = self._counting.answer.all.numbers
        if not (numbers.count or numbers.others):
            numbers = Distribution.of(self._search.fields().seen.get(self._field, ()))
        return ChartSpec("p95", self._field) if numbers.is_numeric else ChartSpec(split=self._field)

    def _whole_row(self) -> ValueCount | None:
        row = self._list.current
        if row and row.cut:
            self.show_problem(
                UsageError("This value is too long to be kept whole.", "Filter on a part of it.")
            )
            return None
        return row

    def _show(self, counts: ValueCounts, progress: ScanProgress) -> None:
        # What a live stream brings after that is soon counted, and not worth a word.
        self._has_caught_up = progress.scanned >= progress.total * (0.99 if self._has_caught_up else 1)
        ranking = counts.ranking(MOST_SHOWN)
        self._list.show(ranking)
        self._numbers.show(numbers := counts.distributions)
        caveats = ranking.caveats + (numbers["all"].caveats if numbers else [])
        among = plural(ranking.records, "record")
        if self._filtered:
            among = f"{plural(ranking.matching_records, 'match')} of {among}"
        words = safe(f"{'Over ' if ranking.forgotten else ''}{plural(ranking.distinct, 'value')} in {among}")
        if ranking.distinct > MOST_SHOWN:
            words += safe(f" · the top {MOST_SHOWN}", MUTED)
        tip = None
        if not numbers and _nearly_all_differ(ranking):
            tip = Content("Nearly all differ: ") + key_hints(("p", "group them by pattern"))
        self._about.say(words, caveats, None if self._has_caught_up else progress, tip)
        if progress.error:
            self.show_problem(progress.error)


def _nearly_all_differ(ranking: Ranking) -> bool:
    present = ranking.matches - ranking.matches_without
    return ranking.forgotten or ranking.distinct > max(present // 3, 20)


def _times(ratio: float) -> str:
    if ratio < 0.05:
        return "<0.1×"
    return f"{ratio:.1f}×" if ratio < 9.95 else f"{ratio:.0f}×" if ratio < 999.5 else ">999×"
