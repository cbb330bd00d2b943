"""The pane that lists one stream's subscriptions, with how far behind each is and where that is going."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from k2tui.account.cleanup import CROWDED
from k2tui.account.health import StreamHealth, SubscriptionHealth
from k2tui.account.lag import Direction
from k2tui.errors import AccessDenied, K2tuiError
from k2tui.model import MAX_SUBSCRIPTIONS, Permission, Subscription
from k2tui.tui.text import MUTED, explain, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_count, format_duration, sparkline

SubscriptionAction = Literal["locate", "create", "delete"]

_FITS_AGE, _FITS_TREND, _FITS_START = 30, 40, 50
_UNCUT_NAME = 12
_MOST_BARS = 8
_STALE_S = 30
_OUTLOOKS = {  # the words for each trend, and the palette's name for its colour
    Direction.UNKNOWN: ("measuring its trend…", "muted"),
    Direction.CAUGHT_UP: ("caught up", "success"),
    Direction.KEEPING_UP: ("keeping up", "success"),
    Direction.CATCHING_UP: ("catching up, {}", "secondary"),
    Direction.STEADY: ("{}", "muted"),
    Direction.STUCK: ("stuck", "error"),
    Direction.FALLING_BEHIND: ("falling behind, {}", "error"),
}


def outlook(consumer: SubscriptionHealth) -> str:
    return _OUTLOOKS[consumer.trend.direction][0].format(consumer.pace)


def trend_role(consumer: SubscriptionHealth) -> str:
    """Returns the name of the palette's colour for its trend."""
    return _OUTLOOKS[consumer.trend.direction][1]


class SubscriptionsPane(RowList[SubscriptionHealth]):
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
        self.stream: StreamHealth | None = None
        self._run_id = run_id
        self._marks: set[str] = set()

    @property
    def chosen(self) -> list[Subscription]:
        """The marked ones or, if there are none, the one under the cursor."""
        marked = [item.subscription for item in self.items if self.key(item) in self._marks]
        if not marked and self.current:
            return [self.current.subscription]
        return marked

    def show(self, stream: StreamHealth | None) -> None:
        if stream and self.stream:
            is_another = stream.target.id != self.stream.target.id
        else:
            is_another = stream is not self.stream
        self.stream = stream
        items = stream.subscriptions if stream else []
        self._marks &= set(map(self.key, items))
        count = ""
        if stream and stream.view.subscriptions is not None:
            count = f" {len(items)}/{MAX_SUBSCRIPTIONS}"
        self.border_title = Content.assemble("Subscriptions", (count, _crowding_style(len(items))))
        self.set_items(items)
        self.border_subtitle = self._warning()
        if is_another:
            self.action_first()

    def key(self, item: SubscriptionHealth) -> str:
        return item.subscription.id

    def sign(self, item: SubscriptionHealth) -> str:
        return "■" if self.key(item) in self._marks else ""

    def columns(self, width: int) -> list[ListColumn]:
        columns = [ListColumn("NAME")]
        if width >= _FITS_START:
            columns.append(ListColumn("START", 8))
        if width >= _FITS_AGE:
            columns.append(ListColumn("AGE", 4, right=True))
        longest_lag = max((len(_lag_text(item.lag)) for item in self.items), default=0)
        columns.append(ListColumn("LAG", max(longest_lag, len("LAG")), right=True))
        if width >= _FITS_TREND:
            columns.append(ListColumn("TREND", 9))
        else:
            columns.append(ListColumn("", 1))
        return columns

    def cells(self, item: SubscriptionHealth, width: int, colours: Palette) -> dict[str, Cell]:
        if item.may_be_leaked:
            sign = "?"
            words = "leaked?"
            role = "warning"
        else:
            sign = item.sign
            words = f"{item.sign} {item.pace}"
            role = trend_role(item)
        ink = colours.muted if item.is_temporary else colours.text
        lag_ink = colours.muted if item.lag is None else ink
        name = (item.subscription.name, ink)
        if self._run_id in item.subscription.name:
            name = ("this k2tui", colours.accent)
        return {
            "NAME": name,
            "START": (item.subscription.start_at.type, colours.muted),
            "AGE": (self._age(item.subscription), colours.muted),
            "LAG": (_lag_text(item.lag), lag_ink),
            "TREND": (words, getattr(colours, role)),
            "": (sign, getattr(colours, role)),
        }

    def note(self) -> Content:
        if self.stream is None:
            return safe("Each stream's readers are shown here.", MUTED)
        view = self.stream.view
        stale_s = self.stream.lag_age_seconds or 0
        if view.subscriptions is None:
            return _why_unlisted(view.problem)
        lines = []
        if self.current and self.has_focus:
            lines = self._about(self.current)
        if not view.subscriptions:
            lines += [safe("Nothing subscribes to this stream.", MUTED), key_hints(("a", "add one"))]
        elif view.problem:
            lines.append(safe(f"Out of date. {view.problem.message}", "$text-error"))
        elif view.is_lag_denied:
            lines.append(safe(f"Lag needs an account and {Permission.CONFIG_READ}.", MUTED))
        elif view.lag_problem:
            lines.append(safe(view.lag_problem.message, "$text-warning"))
        if view.subscriptions and stale_s >= _STALE_S:
            lines.append(safe(f"Lag as of {format_duration(stale_s)} ago.", MUTED))
        return Content("\n").join(lines)

    def action_open(self) -> None:
        self.action_ask("locate")

    def action_mark(self) -> None:
        if self.current:
            self._marks ^= {self.key(self.current)}
            self.action_move(1)
            self.redraw()

    def action_ask(self, action: SubscriptionAction) -> None:
        self.post_message(self.Asked(action))

    def _age(self, subscription: Subscription) -> str:
        if not self.stream:
            return ""
        return format_duration((self.stream.now_ms - subscription.created_ms) / 1000)

    def _about(self, item: SubscriptionHealth) -> list[Content]:
        subscription = item.subscription
        colour = f"$text-{trend_role(item)}"
        lag = "lag unknown" if item.lag is None else f"lag {item.lag:,}"
        may_be_cut = len(subscription.name) > _UNCUT_NAME and self._run_id not in subscription.name
        lines = []
        if may_be_cut:
            lines.append(safe(subscription.name))
        lines.append(safe(f"{self._age(subscription)} old, from {subscription.start_at.type}", MUTED))
        lines.append(Content.assemble(lag, " ", (_lag_bars(item.trend.lags[-_MOST_BARS:]), colour)))
        if item.behind:
            lines.append(safe(f"{item.behind} behind"))
        if item.lag is not None:
            lines.append(safe(outlook(item), colour))
        if item.loss:
            lines.append(safe(item.loss, "$text-error"))
        return lines

    def _warning(self) -> Content:
        count = len(self.items)
        leaks = sum(item.may_be_leaked for item in self.items)
        if count >= MAX_SUBSCRIPTIONS:
            words = "full"
        elif count >= CROWDED:
            words = f"{MAX_SUBSCRIPTIONS - count} left"
        elif leaks:
            words = f"{leaks} leaked?"
        else:
            return Content()
        colour = _crowding_style(count) or "$text-warning"
        return Content.assemble((words, colour), " · ", key_hints(("C", "clean up")))


def _why_unlisted(problem: K2tuiError | None) -> Content:
    if isinstance(problem, AccessDenied):
        needs = f"The list needs a token with {Permission.CONFIG_READ} or {Permission.CONSUME}."
        return Content.assemble(safe(problem.message, "$text-error"), "\n", safe(needs, MUTED))
    if problem:
        return explain(problem)
    return safe("Loading…", MUTED)


def _crowding_style(count: int) -> str:
    if count >= MAX_SUBSCRIPTIONS:
        return "bold $text-error"
    if count >= CROWDED:
        return "bold $text-warning"
    return ""


def _lag_text(lag: int | None) -> str:
    if lag is None:
        return "unknown"
    if lag < 1_000_000:
        return f"{lag:,}"
    return format_count(lag)


def _lag_bars(lags: Sequence[int]) -> str:
    """Returns a sparkline from the lowest lag up, since a large one changes by a small share."""
    if len(lags) < 2:
        return ""
    lowest = min(lags)
    # A minimum scale, so that small changes draw flat.
    return sparkline([lag - lowest for lag in lags], least_top=7)
