"""The pane that lists the account's streams, each with its traffic and its worst lag."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from rich.style import Style
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from k2tui.account.catalogue import Target
from k2tui.account.health import AccountHealth, Basis, SubscriptionHealth
from k2tui.account.streams import http_access, retention_text
from k2tui.errors import AccessDenied, ConfigError, K2tuiError
from k2tui.model import MAX_STREAMS, Permission, Stream
from k2tui.tui.text import MUTED, explain, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.tui.widgets.subscriptions import trend_role
from k2tui.units import format_count

StreamAction = Literal["read", "find", "create", "change", "delete"]

_FITS_BARS = 26
_KEEPING_UP_MS = 60_000
_HTTP = {"off": "", "private": "http", "public": "public", "unknown": "http?"}


class StreamsPane(RowList[Target]):
    DEFAULT_CSS = """
    StreamsPane {
        height: auto;
        min-height: 4;
        & > _Lines { height: auto; max-height: 35vh; }
        & > .note, &.-empty > .note { max-height: 10; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Read the stream"),
        Binding("O", "ask('find')", "Read a stream by its name or id"),
        Binding("a", "ask('create')", "Create a stream"),
        Binding("E", "ask('change')", "Change the stream's settings"),
        Binding("D", "ask('delete')", "Delete the stream"),
    ]
    HINTS = (("enter", "read"), ("r", "replay"), ("H", "health"), ("a", "add"), ("E", "edit"))

    @dataclass
    class Asked(Message):
        action: StreamAction

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.border_title = "Streams"
        self.listed: Sequence[Target] | None = None
        self.problem: K2tuiError | None = None
        self.reading: Target | None = None
        self._open_ids: Collection[str] = ()
        self._health = AccountHealth()

    def show(self, listed: Sequence[Target] | None, problem: K2tuiError | None = None) -> None:
        """Shows the account's streams. `listed` is None until they have been listed."""
        is_first = self.listed is None
        self.listed, self.problem = listed, problem
        self.border_title = "Streams" if listed is None else f"Streams {len(listed)}/{MAX_STREAMS}"
        self._fill()
        if is_first and self.reading:
            self.select(self.reading.id)

    def show_health(self, health: AccountHealth, open_ids: Collection[str]) -> None:
        self._health, self._open_ids = health, open_ids
        self.redraw()

    def show_reading(self, target: Target | None) -> None:
        self.reading = target
        self._fill()
        if target:
            self.select(target.id)

    def forget(self, deleted: Target) -> None:
        if self.reading and self.reading.id == deleted.id:
            self.reading = None
        self.show([target for target in self.listed or () if target.id != deleted.id])

    def _fill(self) -> None:
        """Lists the streams, and the one being read even if the token cannot list it."""
        listed, reading = list(self.listed or ()), self.reading
        unlisted = [reading] if reading and all(each.id != reading.id for each in listed) else []
        self.set_items(listed + unlisted)

    def key(self, item: Target) -> str:
        return item.id

    def sign(self, item: Target) -> str:
        return "●" if item.id in self._open_ids or (self.reading and item.id == self.reading.id) else ""

    def columns(self, width: int) -> list[ListColumn]:
        """Returns the columns, of which the sparkline gives way to a long name."""
        longest = max((len(_label(target)) for target in self.items), default=0)
        has_traffic = any(each.traffic.levels for each in self._health.streams.values())
        bars = min(max(width - longest - 13, 4), 12) if has_traffic and width >= _FITS_BARS else 0
        return [
            ListColumn("NAME"),
            *([ListColumn("1h" if self._is_metered else " ", bars)] if bars else []),
            ListColumn("LAG", 4, True),
            ListColumn("", 4, True),
        ]

    @property
    def _is_metered(self) -> bool:
        return any(each.traffic.basis is Basis.METRICS for each in self._health.streams.values())

    def cells(self, item: Target, width: int, colours: Palette) -> dict[str, Cell]:
        health, columns = self._health.streams.get(item.id), self.columns(width)
        worst = health and health.worst
        ink = colours.text if _label(item) == item.name else colours.warning
        lag = "" if not worst else "?" if worst.lag is None else format_count(worst.lag)
        return {
            columns[1].title: (health.traffic.bars(columns[1].width) if health else "", colours.secondary),
            "NAME": (_label(item), ink + Style(bold=bool(self.sign(item)))),
            "LAG": (lag, colours.text if worst and worst.lag else colours.muted),
            "": _delay(worst, colours) if worst else ("", colours.muted),
        }

    def redraw(self) -> None:
        stream = self.current and self.current.stream
        self.border_subtitle = _settings(stream) if stream and self.has_focus else ""
        super().redraw()

    def note(self) -> Content:
        if isinstance(self.problem, AccessDenied | ConfigError):
            needs = f"The list needs an account and a token with {Permission.CONFIG_READ}."
            return Content.assemble(safe(needs, MUTED), "\n", key_hints(("O", "open by id")))
        if self.problem:
            cause = safe(self.problem.message, "$text-error") if self.items else explain(self.problem)
            return Content.assemble(cause, "\n", key_hints(("ctrl+r", "try again")))
        if self.items:
            return Content()
        if self.listed is None:
            return safe("Loading…", MUTED)
        return Content.assemble(safe("No streams yet.", MUTED), "\n", key_hints(("a", "create one")))

    def action_open(self) -> None:
        self.action_ask("read")

    def action_ask(self, action: StreamAction) -> None:
        self.post_message(self.Asked(action))


def _label(target: Target) -> str:
    """Returns its name, with a ! if anyone may be able to send it records."""
    is_open = target.stream and http_access(target.stream) in ("public", "unknown")
    return f"{target.name} !" if is_open else target.name


def _delay(worst: SubscriptionHealth, colours: Palette) -> Cell:
    """Returns how far behind a consumer is in time or, where that is little or unknown, its trend."""
    if worst.age_ms and (worst.age_ms >= _KEEPING_UP_MS or not worst.sign):
        is_bad = worst.is_urgent or trend_role(worst) == "error"
        return worst.behind, colours.error if is_bad else colours.warning
    return worst.sign, getattr(colours, trend_role(worst))


def _settings(stream: Stream) -> Content:
    inputs = filter(None, [_HTTP[http_access(stream)], "worker" if stream.worker_binding.enabled else ""])
    return safe(f"kept {retention_text(stream.retention_seconds)} · {'+'.join(inputs)}")
