"""The health screen: every stream and subscription of the account, worst first."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from k2tui.account.health import AccountHealth, HealthRow, SubscriptionHealth
from k2tui.tui import help_pages
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import MUTED, key_hints, safe, safe_lines
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.tui.widgets.subscriptions import outlook, trend_role
from k2tui.units import format_duration

_WIDE = 110
_RIGHT = ("LAG", "BEHIND", "EXPIRES", "AS OF")


class HealthList(RowList[HealthRow]):
    DEFAULT_CSS = "HealthList > .note { height: 4; border-top: solid $border-blurred; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open", "Go to the consumer, or the stream")]

    def __init__(self) -> None:
        super().__init__()
        self._widths: dict[str, int] = {}

    def show(self, rows: Sequence[HealthRow]) -> None:
        """The cursor stays on the worst row as figures come in, until the user moves it."""
        self._widths = {}
        for row in rows:
            for title, text in row.cells().items():
                self._widths[title] = max(self._widths.get(title, 0), len(text))
        self.set_items(rows, stay_on_top=True)

    def key(self, item: HealthRow) -> str:
        subscription_id = item.only.subscription.id if item.only else ""
        return f"{item.stream.target.id} {subscription_id}"

    def columns(self, width: int) -> list[ListColumn]:
        """A narrow window leaves the expiry and the figure's age to the lines under the list."""
        has_notes = bool(self._widths.get("NOTE"))
        name_width = width // 5 if has_notes else width // 4
        widest = {"STREAM": name_width, "SUBSCRIPTION": name_width, "TRAFFIC": _bars(width)}
        if width >= _WIDE:
            left_out = ["NOTE"]
            padding = 1
        else:
            left_out = ["NOTE", "EXPIRES", "AS OF"]
            padding = 0
        columns = []
        for title, needed in self._widths.items():
            if needed and title not in left_out:
                fitted = max(min(needed, widest.get(title, needed)), len(title))
                columns.append(ListColumn(title, fitted + padding, title in _RIGHT))
        if has_notes:
            columns.append(ListColumn("NOTE"))  # it takes the rest of the width
        return columns

    def cells(self, item: HealthRow, width: int, colours: Palette) -> dict[str, Cell]:
        only = item.only
        ink = colours.muted
        styles = {
            "STREAM": colours.text,
            "EXPIRES": colours.muted,
            "TRAFFIC": colours.secondary,
            "AS OF": colours.muted,
            "NOTE": colours.warning,
        }
        if only:
            styles["TREND"] = getattr(colours, trend_role(only))
            if not only.is_temporary:
                ink = colours.text
            if only.is_urgent:
                styles["EXPIRES"] = styles["NOTE"] = colours.error
        texts = item.cells(_bars(width))
        return {title: (text, styles.get(title, ink)) for title, text in texts.items()}

    def note(self) -> Content:
        if (row := self.current) is None:
            return safe("Loading…", MUTED)
        stream = row.stream
        name = stream.target.name
        if row.only:
            name += f" › {row.only.subscription.name}"
        lines = [Content.assemble(safe(name, "bold"), "  ", safe(", ".join(row.notes), "$text-warning"))]
        if row.only and row.only.lag is not None:
            lines.append(safe(_diagnosis(row.only)))
        facts = []
        if stream.traffic.basis:
            facts.append(f"Traffic: {stream.traffic.summary}.")
        if stream.lag_age_seconds is not None:
            facts.append(f"Lag as of {format_duration(stream.lag_age_seconds)} ago.")
        if stream.view.problem:
            facts = [stream.view.problem.message]
        lines.append(safe(" ".join(facts), MUTED))
        return Content("\n").join(lines)

    def action_open(self) -> None:
        self.screen.dismiss(self.current)


def _bars(width: int) -> int:
    return 12 if width >= _WIDE else 7


def _diagnosis(consumer: SubscriptionHealth) -> str:
    parts = [outlook(consumer)]
    if consumer.behind:
        parts.append(f"{consumer.behind} behind, by {consumer.age.basis}")
    if consumer.expires_in_ms:
        parts.append(f"expires in ~{format_duration(consumer.expires_in_ms / 1000)}")
    return " · ".join(parts)


class HealthDialog(Dialog[HealthRow]):
    """Gives the row that the user wants to go to."""

    DEFAULT_CSS = """
    HealthDialog.-full {
        #dialog { width: 96%; max-width: 150; }
        #sources { padding: 0 1; }
    }
    """
    AUTO_FOCUS = "HealthList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "refresh", "Ask again"),
        Binding("q,H", "cancel", "Close the health screen"),
    ]

    help_page = help_pages.HEALTH

    def __init__(self, snapshot: Callable[[], AccountHealth], refresh: Callable[[], None]) -> None:
        super().__init__("Health", None, classes="-full")
        self._snapshot = snapshot
        self._ask_again = refresh
        self._shown: AccountHealth | None = None
        self._list = HealthList()

    def compose_body(self) -> ComposeResult:
        yield self._list
        yield Static(id="sources")

    def on_mount(self) -> None:
        self._show()
        self.set_interval(0.1, self._show)

    def action_refresh(self) -> None:
        self._ask_again()

    def _show(self) -> None:
        if (health := self._snapshot()) is not self._shown:
            self._shown = health
            self._list.show(health.rows())
            self.query_one("#sources", Static).update(safe_lines("\n".join(health.notes), MUTED))
        row = self._list.current
        if row and row.leaks:
            step = "clean up"
        elif row and row.is_behind:
            step = "where is it?"
        else:
            step = "read"
        hints = key_hints(("enter", step), ("ctrl+r", "refresh"), ("?", "help"), ("esc", "close"))
        if (line := self.query_one("#hints", Static)).content != hints:
            line.update(hints)
