"""The pane that lists the account's streams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from rich.style import Style
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from k2tui.account.catalogue import Target
from k2tui.account.streams import http_access, retention_text
from k2tui.errors import AccessDenied, ConfigError, K2tuiError
from k2tui.model import MAX_STREAMS, Permission, Stream
from k2tui.tui.text import MUTED, explain, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList

StreamAction = Literal["read", "find", "create", "change", "delete"]

_WIDE = 40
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
    HINTS = (("enter", "read"), ("a", "add"), ("E", "edit"), ("D", "delete"))

    @dataclass
    class Asked(Message):
        action: StreamAction

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.border_title = "Streams"
        self.listed: Sequence[Target] | None = None
        self._problem: K2tuiError | None = None
        self.reading: Target | None = None

    def show(self, listed: Sequence[Target] | None, problem: K2tuiError | None = None) -> None:
        """`listed` is None until the streams have been listed."""
        is_first = self.listed is None
        self.listed, self._problem = listed, problem
        self.border_title = "Streams" if listed is None else f"Streams {len(listed)}/{MAX_STREAMS}"
        self._fill()
        if is_first and self.reading:
            self.select(self.reading.id)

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
        """The stream that is being read is there even if the token cannot list it."""
        listed, reading = list(self.listed or ()), self.reading
        unlisted = [reading] if reading and all(each.id != reading.id for each in listed) else []
        self.set_items(listed + unlisted)

    def key(self, item: Target) -> str:
        return item.id

    def sign(self, item: Target) -> str:
        return "●" if self.reading and item.id == self.reading.id else ""

    def columns(self, width: int) -> list[ListColumn]:
        kept = max((len(_retention(target)) for target in self.items), default=0)
        return [
            ListColumn("NAME"),
            ListColumn("KEPT", max(kept, 4), True),
            ListColumn("INPUT", 13 if width >= _WIDE else 6),
        ]

    def cells(self, item: Target, width: int, colours: Palette) -> dict[str, Cell]:
        inputs = _inputs(item.stream) if item.stream else []
        is_open = item.stream and http_access(item.stream) in ("public", "unknown")
        return {
            "NAME": (item.name, colours.text + Style(bold=bool(self.sign(item)))),
            "KEPT": (_retention(item), colours.muted),
            "INPUT": (
                "+".join(inputs if width >= _WIDE else inputs[:1]),
                colours.warning if is_open else colours.muted,
            ),
        }

    def redraw(self) -> None:
        stream = self.current and self.current.stream
        self.border_subtitle = safe(" + ".join(_inputs(stream))) if stream and self.has_focus else ""
        super().redraw()

    def note(self) -> Content:
        if isinstance(self._problem, AccessDenied | ConfigError):
            needs = f"The list needs an account and a token with {Permission.CONFIG_READ}."
            return Content.assemble(safe(needs, MUTED), "\n", key_hints(("O", "open by id")))
        if self._problem:
            cause = safe(self._problem.message, "$text-error") if self.items else explain(self._problem)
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


def _retention(target: Target) -> str:
    return retention_text(target.stream.retention_seconds) if target.stream else ""


def _inputs(stream: Stream) -> list[str]:
    return list(filter(None, [_HTTP[http_access(stream)], "worker" if stream.worker_binding.enabled else ""]))
