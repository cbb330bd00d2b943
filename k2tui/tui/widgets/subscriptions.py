"""The pane that lists one stream's subscriptions, with how far behind each is and where that is going."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from k2tui.account.cleanup import CROWDED, OLDER_THAN
from k2tui.account.lag import Direction, LagView, Trend
from k2tui.errors import AccessDenied, ConfigError
from k2tui.model import MAX_SUBSCRIPTIONS, Permission, Subscription
from k2tui.temporary import is_temporary
from k2tui.tui.text import MUTED, explain, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_duration, parse_duration

SubscriptionAction = Literal["locate", "create", "delete"]

_FITS_AGE, _FITS_TREND, _FITS_START = 30, 40, 50
_UNCUT_NAME = 12
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 8
_SIGNS = {  # each with its colour's role
    Direction.UNKNOWN: ("", "muted"),
    Direction.CAUGHT_UP: ("✓", "success"),
    Direction.KEEPING_UP: ("✓", "success"),
    Direction.CATCHING_UP: ("▼", "secondary"),
    Direction.STEADY: ("=", "muted"),
    Direction.FALLING_BEHIND: ("▲", "error"),
}


class SubscriptionsPane(RowList[Subscription]):
    DEFAULT_CSS = """
    SubscriptionsPane {
        height: 1fr;
        & > .note { border-top: solid $border-blurred; }
        &.-empty > .note { border: none; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Go to the first record that the subscription has not acked"),
        Binding("space", "mark", "Mark the subscription"),
        Binding("a", "ask('create')", "Create a subscription"),
        Binding("D", "ask('delete')", "Delete the subscription, or the marked ones"),
    ]
    HINTS = (("enter", "where is it?"), ("a", "add"), ("D", "delete"), ("C", "clean up"))

    @dataclass
    class Asked(Message):
        action: SubscriptionAction

    def __init__(self, run_id: str) -> None:
        super().__init__(classes="pane")
        self.border_title = "Subscriptions"
        self.view = LagView()
        self._run_id = run_id
        self._marks: set[str] = set()

    @property
    def chosen(self) -> list[Subscription]:
        """The marked ones or, if there are none, the one under the cursor."""
        marked = [each for each in self.items if each.id in self._marks]
        return marked or ([self.current] if self.current else [])

    def show(self, view: LagView) -> None:
        is_another = view.target != self.view.target
        self.view, subscriptions = view, view.subscriptions or []
        self._marks &= {each.id for each in subscriptions}
        count = "" if view.subscriptions is None else f" {len(subscriptions)}/{MAX_SUBSCRIPTIONS}"
        self.border_title = Content.assemble("Subscriptions", (count, _crowding_style(len(subscriptions))))
        # Applications come first, so that a crowd of leaks cannot bury them.
        self.set_items(sorted(subscriptions, key=lambda each: is_temporary(each.name)))
        self.border_subtitle = self._warning()
        if is_another:
            self.action_first()

    def key(self, item: Subscription) -> str:
        return item.id

    def sign(self, item: Subscription) -> str:
        return "■" if item.id in self._marks else ""

    def columns(self, width: int) -> list[ListColumn]:
        return [
            ListColumn("NAME"),
            *([ListColumn("START", 8)] if width >= _FITS_START else []),
            *([ListColumn("AGE", 4, True)] if width >= _FITS_AGE else []),
            ListColumn(
                "LAG", max([3, *(len(_lag_text(self._trend(each).lag)) for each in self.items)]), True
            ),
            ListColumn("TREND", 9) if width >= _FITS_TREND else ListColumn("", 1),
        ]

    def cells(self, item: Subscription, width: int, colours: Palette) -> dict[str, Cell]:
        trend = self._trend(item)
        sign, role = _SIGNS[trend.direction]
        words = f"{sign} {_pace(trend)}"
        if self._may_be_leaked(item):
            sign, words, role = "?", "leaked?", "warning"
        ink = colours.muted if is_temporary(item.name) else colours.text
        return {
            "NAME": ("this k2tui", colours.accent) if self._run_id in item.name else (item.name, ink),
            "START": (item.start_at.type, colours.muted),
            "AGE": (self._age(item), colours.muted),
            "LAG": (_lag_text(trend.lag), colours.muted if trend.lag is None else ink),
            "TREND": (words, getattr(colours, role)),
            "": (sign, getattr(colours, role)),
        }

    def note(self) -> Content:
        view = self.view
        if view.subscriptions is None:
            return self._why_unlisted()
        lines = self._about(self.current) if self.current and self.has_focus else []
        if not view.subscriptions:
            lines += [safe("Nothing subscribes to this stream.", MUTED), key_hints(("a", "add one"))]
        elif view.problem:
            lines.append(safe(f"Out of date. {view.problem.message}", "$text-error"))
        elif isinstance(view.lag_problem, AccessDenied | ConfigError):
            lines.append(safe(f"Lag needs an account and {Permission.CONFIG_READ}.", MUTED))
        elif view.lag_problem:
            lines.append(safe(view.lag_problem.message, "$text-warning"))
        return Content("\n").join(lines)

    def action_open(self) -> None:
        self.action_ask("locate")

    def action_mark(self) -> None:
        if self.current:
            self._marks ^= {self.current.id}
            self.action_move(1)
            self.redraw()

    def action_ask(self, action: SubscriptionAction) -> None:
        self.post_message(self.Asked(action))

    def _trend(self, subscription: Subscription) -> Trend:
        return self.view.trends.get(subscription.id, Trend())

    def _age(self, subscription: Subscription) -> str:
        return format_duration((self.view.listed_ms - subscription.created_ms) / 1000)

    def _may_be_leaked(self, subscription: Subscription) -> bool:
        """Only a hint. The clean-up screen gathers the evidence."""
        return (
            is_temporary(subscription.name)
            and self._run_id not in subscription.name
            and self.view.listed_ms - subscription.created_ms >= parse_duration(OLDER_THAN)
            and not self._trend(subscription).shows_reading
        )

    def _why_unlisted(self) -> Content:
        problem = self.view.problem
        if isinstance(problem, AccessDenied):
            needs = f"The list needs a token with {Permission.CONFIG_READ} or {Permission.CONSUME}."
            return Content.assemble(safe(problem.message, "$text-error"), "\n", safe(needs, MUTED))
        if problem:
            return explain(problem)
        return safe("Loading…" if self.view.target else "Each stream's readers are shown here.", MUTED)

    def _about(self, subscription: Subscription) -> list[Content]:
        trend = self._trend(subscription)
        colour = f"$text-{_SIGNS[trend.direction][1]}"
        lag = "lag unknown" if trend.lag is None else f"lag {trend.lag:,}"
        may_be_cut = len(subscription.name) > _UNCUT_NAME and self._run_id not in subscription.name
        return [
            *([safe(subscription.name)] if may_be_cut else []),
            safe(f"{self._age(subscription)} old, from {subscription.start_at.type}", MUTED),
            Content.assemble(lag, " ", (_sparkline(trend.lags), colour)),
            *([] if trend.lag is None else [safe(_outlook(trend), colour)]),
        ]

    def _warning(self) -> Content:
        count, leaks = len(self.items), sum(map(self._may_be_leaked, self.items))
        if count >= CROWDED:
            words = f"{MAX_SUBSCRIPTIONS - count} left" if count < MAX_SUBSCRIPTIONS else "full"
        elif leaks:
            words = f"{leaks} leaked?"
        else:
            return Content()
        colour = _crowding_style(count) or "$text-warning"
        return Content.assemble((words, colour), " · ", key_hints(("C", "clean up")))


def _crowding_style(count: int) -> str:
    return (
        "bold $text-error" if count >= MAX_SUBSCRIPTIONS else "bold $text-warning" if count >= CROWDED else ""
    )


def _lag_text(lag: int | None) -> str:
    return "unknown" if lag is None else f"{lag:,}" if lag < 1_000_000 else _rounded(lag)


def _rounded(number: float) -> str:
    """`0.4`, `12`, `1.2k`, `36M`."""
    unit = ""
    for larger in "kMG":
        if number >= 999.5:
            number, unit = number / 1000, larger
    return f"{number:.{2 if number >= 1 else 1}g}{unit}" if number < 9.95 else f"{number:.0f}{unit}"


def _pace(trend: Trend) -> str:
    if trend.catch_up_seconds is not None:
        return f"{format_duration(trend.catch_up_seconds)} left"
    if trend.direction is Direction.FALLING_BEHIND:
        return f"+{_rounded(trend.per_second)}/s"
    return "steady" if trend.direction is Direction.STEADY else ""


def _outlook(trend: Trend) -> str:
    return {
        Direction.UNKNOWN: "measuring its trend…",
        Direction.CAUGHT_UP: "caught up",
        Direction.KEEPING_UP: "keeping up",
        Direction.CATCHING_UP: f"catching up, {_pace(trend)}",
        Direction.STEADY: "steady",
        Direction.FALLING_BEHIND: f"falling behind, {_pace(trend)}",
    }[trend.direction]


def _sparkline(lags: Sequence[int]) -> str:
    lags = lags[-_MOST_BARS:]
    if len(lags) < 2:
        return ""
    low, spread = min(lags), max(max(lags) - min(lags), len(_BARS) - 1)  # a record or two is no hill
    return "".join(_BARS[(lag - low) * (len(_BARS) - 1) // spread] for lag in lags)
