"""Two dialogs that look for a cause: what is different about the matches, and the patterns of a field."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import tzinfo
from typing import ClassVar, Generic, TypeVar

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from k2tui.capture import NO_TIME
from k2tui.errors import K2tuiError
from k2tui.filters import Field, bracketed
from k2tui.filters.lexer import tokenize
from k2tui.query import Search
from k2tui.query.explain import Explanation, Finding, explanations
from k2tui.query.patterns import Pattern, PatternList, pattern_lists
from k2tui.tui.clipboard import copy
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.screens.top_values import AboutAnswer
from k2tui.tui.text import MUTED, clipped, safe, share_bar
from k2tui.tui.themes import Palette
from k2tui.tui.times import brief, needs_date
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_share, plural, sparkline

MOST_PATTERNS_SHOWN = 500

_MATCH_BAR, _REST_BAR = "", " "  # a column goes by its title, and these have none to show
_LOWER_BARS = str.maketrans("▄▅▆▇█", "▃▄▄▅▆")  # or those of neighbouring rows would run together
_BESIDE_FINDING = 24  # cells: the shares, and bars that shrink before a finding is cut
_LONGEST_EXAMPLE = 220
_NEW_AFTER = 0.1  # of the time covered: a pattern first seen later than that stands out

_Answer = TypeVar("_Answer", Explanation, PatternList)
_Item = TypeVar("_Item", Finding, Pattern)


class _FilterList(RowList[_Item]):
    """Rows that each stand for a filter."""

    def key(self, item: _Item) -> str:
        return item.filter


class _CauseDialog(Dialog[str], Generic[_Answer, _Item]):
    """Shows an answer as it gets better, and gives a filter that keeps or drops one row's records."""

    DEFAULT_CSS = "_CauseDialog RowList > .note { height: 4; padding: 1 1 0 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,equals_sign", "choose", "Keep these records"),
        Binding("minus", "choose(True)", "Drop these records"),
        Binding("y", "copy", "Copy this filter"),
    ]
    HINTS = ("enter", "keep"), ("-", "drop"), ("y", "copy filter")

    def __init__(self, heading: str, search: Search, rows: _FilterList[_Item]) -> None:
        super().__init__(heading, None, classes="-full")
        self._search = search
        self._about = AboutAnswer(search)
        self._rows: _FilterList[_Item] = rows

    def answers(self) -> AsyncGenerator[tuple[_Answer, float]]:
        raise NotImplementedError

    def show(self, answer: _Answer, *, is_final: bool) -> str:
        """Fills the list, and returns a line that says what is in it."""
        raise NotImplementedError

    def compose_body(self) -> ComposeResult:
        yield self._about
        yield self._rows

    def on_mount(self) -> None:
        self._rows.focus()
        self.run_worker(self._follow)  # type: ignore[arg-type]

    def action_choose(self, drop: bool = False) -> None:
        if row := self._rows.current:
            is_one_term = len(tokenize(row.filter)) == 1
            self.dismiss(
                f"not {row.filter if is_one_term else bracketed(row.filter)}" if drop else row.filter
            )

    def action_copy(self) -> None:
        if row := self._rows.current:
            copy(self.app, row.filter, "the filter")

    async def _follow(self) -> None:
        try:
            async with aclosing(self.answers()) as answers:
                async for answer, share in answers:
                    words = safe(self.show(answer, is_final=share == 1))
                    if share < 1:
                        words += safe(f" · from a sample so far, {int(share * 100)}% read", "$text-primary")
                    self._about.say(words, answer.caveats if share == 1 else ())
        except K2tuiError as error:
            self.show_problem(error)


class _Findings(_FilterList[Finding]):
    why_none = ""

    def columns(self, width: int) -> list[ListColumn]:
        longest = max((cell_len(self._label(each)) for each in self.items), default=0)
        return [
            ListColumn("FINDING", max(min(max(longest, 20), width - _BESIDE_FINDING), 8)),
            ListColumn("MATCHES", 7, right=True),
            ListColumn(_MATCH_BAR),
            ListColumn("REST", 6, right=True),
            ListColumn(_REST_BAR),
        ]

    def cells(self, item: Finding, width: int, colours: Palette) -> dict[str, Cell]:
        bar_cells = max(width - 1 - sum(column.width + 1 for column in self.columns(width)), 0) // 2
        is_lead = not (item.goes_with or item.is_symptom)
        return {
            "FINDING": (self._label(item), colours.text + Style(bold=True) if is_lead else colours.muted),
            "MATCHES": (format_share(item.matches), colours.text),
            _MATCH_BAR: (share_bar(item.matches, bar_cells), colours.primary if is_lead else colours.muted),
            "REST": (format_share(item.rest), colours.muted),
            _REST_BAR: (share_bar(item.rest, bar_cells), colours.secondary if is_lead else colours.muted),
        }

    def note(self) -> Content:
        if not (finding := self.current):
            return safe(self.why_none)
        matches, rest = format_share(finding.matches), format_share(finding.rest)
        shares = f" holds for {matches} of the matches and {rest} of the rest."
        if finding.is_symptom:
            shares += " It looks like part of the outcome, and not its cause."
        elif finding.goes_with:
            shares += f" It goes with {finding.goes_with}, and adds little to that."
        return safe(finding.filter, "$text-primary") + safe(shares, MUTED)

    def _label(self, finding: Finding) -> str:
        numbers = {each.filter: number for number, each in enumerate(self.items, 1)}
        remark = (
            "symptom"
            if finding.is_symptom
            else numbers.get(finding.goes_with) and f"goes with {numbers[finding.goes_with]}"
        )
        return f"{numbers[finding.filter]:>2} {finding.filter}" + (f" ({remark})" if remark else "")


class ExplainDialog(_CauseDialog[Explanation, Finding]):
    def __init__(self, search: Search) -> None:
        self._findings = _Findings()
        super().__init__("What is different about the matches?", search, self._findings)

    def answers(self) -> AsyncGenerator[tuple[Explanation, float]]:
        return explanations(self._search)

    def show(self, answer: Explanation, *, is_final: bool) -> str:
        self._findings.why_none = answer.why_none if is_final else "Nothing so far."
        self._findings.set_items(answer.findings, stay_on_top=True)
        if not is_final:
            return f"{plural(len(self._search), 'match')} against the rest"
        return f"{plural(answer.matches, 'match')} against {plural(answer.rest, 'other record')}"


class _Patterns(_FilterList[Pattern]):
    def __init__(self, zone: tzinfo | None, now: int) -> None:
        super().__init__()
        self.listing = PatternList()
        self.newest_first = False
        self._zone, self._now = zone, now

    def put_in_order(self) -> None:
        patterns = list(self.listing.patterns)
        if self.newest_first:
            patterns.sort(key=lambda each: -each.first_ms)
        self.set_items(patterns, stay_on_top=True)

    def columns(self, width: int) -> list[ListColumn]:
        columns = [ListColumn("COUNT", max(len(f"{self.listing.records:,}"), 5), right=True)]
        if width >= 100:
            columns.append(ListColumn("SHARE", 6, right=True))
        if self.listing.last_ms != NO_TIME:
            first_seen = max(len(self._time(self.listing.first_ms)), len("FIRST SEEN"))
            columns += [ListColumn("OVER TIME", self._bars(width)), ListColumn("FIRST SEEN", first_seen)]
        return [*columns, ListColumn("PATTERN")]

    def cells(self, item: Pattern, width: int, colours: Palette) -> dict[str, Cell]:
        listing = self.listing
        is_new = item.first_ms - listing.first_ms > _NEW_AFTER * (listing.last_ms - listing.first_ms)
        history = sparkline(item.history, self._bars(width)).translate(_LOWER_BARS)
        return {
            "COUNT": (f"{item.count:,}", colours.text),
            "SHARE": (format_share(item.count / listing.records), colours.muted),
            "OVER TIME": (history, colours.warning if is_new else colours.secondary),
            "FIRST SEEN": (self._time(item.first_ms), colours.warning if is_new else colours.muted),
            "PATTERN": (item.pattern or "(empty)", colours.text if item.pattern else colours.muted),
        }

    def note(self) -> Content:
        if not (pattern := self.current):
            return Content()
        return safe("For example: ", MUTED) + safe(clipped(pattern.example, _LONGEST_EXAMPLE))

    def _bars(self, width: int) -> int:
        return max(min(width // 6, 24), 9)

    def _time(self, timestamp_ms: int) -> str:
        return brief(timestamp_ms, self._zone, self._now, dated=needs_date(self.listing.first_ms, self._now))


class PatternsDialog(_CauseDialog[PatternList, Pattern]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("o", "order", "Put the newest or the commonest first")]
    HINTS = (*_CauseDialog.HINTS, ("o", "newest first"))  # type: ignore[assignment]

    def __init__(self, search: Search, field: Field, zone: tzinfo | None, now: int) -> None:
        self._field = field
        self._patterns = _Patterns(zone, now)
        super().__init__(
            f"Patterns of {'the content' if field.path == () else field.label}", search, self._patterns
        )

    def answers(self) -> AsyncGenerator[tuple[PatternList, float]]:
        return pattern_lists(self._search, self._field, MOST_PATTERNS_SHOWN)

    def show(self, answer: PatternList, *, is_final: bool) -> str:
        self._patterns.listing = answer
        self._patterns.put_in_order()
        words = [f"{plural(answer.distinct, 'pattern')} in {plural(answer.records, 'record')}"]
        words += [f"the top {len(answer.patterns)}"] if answer.distinct > len(answer.patterns) else []
        words += [f"{answer.without:,} without the field"] if answer.without else []
        return " · ".join(words)

    def action_order(self) -> None:
        self._patterns.newest_first ^= True
        self._patterns.put_in_order()
        self._patterns.action_first()
