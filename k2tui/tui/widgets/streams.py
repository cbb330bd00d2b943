"""The pane that lists the account's streams, each with its traffic and its worst lag."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from rich.style import Style
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from k2tui.account.age import Basis
from k2tui.account.catalogue import Target
from k2tui.account.health import AccountHealth, StreamHealth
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
    HINTS = (("W", "what changed"), ("enter", "read"), ("r", "replay"), ("H", "health"))

    @dataclass
    class Asked(Message):
        action: StreamAction

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.border_title = "Streams"
        self.listed: Sequence[Target] | None = None  # None until the first listing
        self.problem: K2tuiError | None = None
        self.reading: Target | None = None  # the stream whose records are shown
        self._open_ids: Collection[str] = ()
        self._health = AccountHealth()

    def show(self, listed: Sequence[Target] | None, problem: K2tuiError | None = None) -> None:
        """Shows the account's streams. `listed` is None until they have been listed."""
        is_first = self.listed is None
        self.listed = listed
        self.problem = problem
        if listed is None:
            self.border_title = "Streams"
        else:
            self.border_title = f"Streams {len(listed)}/{MAX_STREAMS}"
        self._fill()
        if is_first and self.reading:
            self.select(self.reading.id)

    def show_health(self, health: AccountHealth, open_ids: Collection[str]) -> None:
        self._health = health
        self._open_ids = open_ids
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
        targets = list(self.listed or ())
        if self.reading and self.reading.id not in [target.id for target in targets]:
            targets.append(self.reading)
        self.set_items(targets)

    def key(self, item: Target) -> str:
        return item.id

    def sign(self, item: Target) -> str:
        if item.id in self._open_ids or (self.reading and item.id == self.reading.id):
            return "●"
        return ""

    def columns(self, width: int) -> list[ListColumn]:
        """Returns the columns. A long name makes the sparkline narrower."""
        columns = [ListColumn("NAME")]
        has_traffic = any(stream.traffic.levels for stream in self._health.streams.values())
        if has_traffic and width >= _FITS_BARS:
            longest = max((len(_label(target)) for target in self.items), default=0)
            bars = min(max(width - longest - 13, 4), 12)
            title = "1h" if self._is_metered else " "
            columns.append(ListColumn(title, bars))
        return [*columns, ListColumn("LAG", 4, right=True), ListColumn("", 4, right=True)]

    @property
    def _is_metered(self) -> bool:
        return any(stream.traffic.basis is Basis.METRICS for stream in self._health.streams.values())

    def cells(self, item: Target, width: int, colours: Palette) -> dict[str, Cell]:
        health = self._health.streams.get(item.id)
        columns = self.columns(width)
        ink = colours.text if _label(item) == item.name else colours.warning
        bars = ""
        lag = verdict = ("", colours.muted)
        if health:
            bars = health.traffic.bars(columns[1].width)
            lag = _lag_cell(health, colours)
            verdict = _verdict(health, colours)
        return {
            columns[1].title: (bars, colours.secondary),
            "NAME": (_label(item), ink + Style(bold=bool(self.sign(item)))),
            "LAG": lag,
            "": verdict,
        }

    def redraw(self) -> None:
        if self.has_focus and self.current and self.current.stream:
            self.border_subtitle = _settings(self.current.stream)
        else:
            self.border_subtitle = ""
        super().redraw()

    def note(self) -> Content:
        if isinstance(self.problem, AccessDenied | ConfigError):
            needs = f"The list needs an account and a token with {Permission.CONFIG_READ}."
            return Content.assemble(safe(needs, MUTED), "\n", key_hints(("O", "open by id")))
        if self.problem:
            if self.items:
                cause = safe(self.problem.message, "$text-error")
            else:
                cause = explain(self.problem)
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
    if target.stream and http_access(target.stream) in ("public", "unknown"):
        return f"{target.name} !"
    return target.name


def _lag_cell(health: StreamHealth, colours: Palette) -> Cell:
    worst = health.worst
    if not worst:
        return "", colours.muted
    if worst.lag is None:
        return "?", colours.muted
    style = colours.text if worst.lag else colours.muted
    return format_count(worst.lag), style


def _verdict(health: StreamHealth, colours: Palette) -> Cell:
    """Returns the worst news in four characters: a consumer's loss or delay, the traffic, or else a trend."""
    worst = health.worst
    if worst and worst.age.lost:
        return "lost", colours.error
    if worst is None or health.severity > worst.severity:
        if health.silent_ms is not None:
            return "0/s", colours.warning
        if health.has_new_dead_letters:
            return "new", colours.warning
    if worst is None:
        return "", colours.muted
    age_ms = worst.age.measured_ms or worst.age.least_ms
    if age_ms >= _KEEPING_UP_MS or (worst.age.measured_ms and not worst.sign):
        if worst.is_urgent or trend_role(worst) == "error":
            return worst.behind, colours.error
        return worst.behind, colours.warning
    if worst.is_urgent:
        return worst.sign, colours.error
    return worst.sign, getattr(colours, trend_role(worst))


def _settings(stream: Stream) -> Content:
    inputs = []
    if http := _HTTP[http_access(stream)]:
        inputs.append(http)
    if stream.worker_binding.enabled:
        inputs.append("worker")
    return safe(f"kept {retention_text(stream.retention_seconds)} · {'+'.join(inputs)}")
