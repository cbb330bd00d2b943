"""Declares each command beside its code. The keys, the help, the palette and docs/keys.md come from that."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

from textual.app import App
from textual.screen import Screen
from textual.widget import Widget

from k2tui.account.catalogue import Target
from k2tui.errors import UsageError
from k2tui.tui.launch import Launch
from k2tui.tui.notices import reporting
from k2tui.tui.sidebar import Sidebar
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.records.pane import RecordsPane
from k2tui.tui.widgets.records.viewport import Viewport
from k2tui.workspace.feed import Feed
from k2tui.workspace.workspace import Workspace

Method = TypeVar("Method", bound=Callable[[Any], Awaitable[None] | None])


class Command(NamedTuple):
    keys: str
    title: str
    method: str


def command(keys: str, title: str) -> Callable[[Method], Method]:
    def declare(method: Method) -> Method:
        vars(method)["command"] = Command(keys, title, method.__name__)
        return method

    return declare


@dataclass(frozen=True)
class Desk:
    """What commands work with."""

    screen: Screen[None]
    workspace: Workspace
    launch: Launch
    sidebar: Sidebar | None  # a file has none
    records: RecordsPane
    detail: DetailPane


class Group:
    """Methods marked with `@command`. A K2tuiError that one raises is shown as a notice."""

    TITLE: ClassVar[str]

    def __init__(self, desk: Desk) -> None:
        self.desk = desk

    @classmethod
    def commands(cls) -> list[Command]:
        return [member.command for member in vars(cls).values() if hasattr(member, "command")]

    def run(self, method: str) -> None:
        with reporting(self.desk.screen):
            if (rest := getattr(self, method)()) is not None:
                self.start(rest)

    def start(self, work: Awaitable[None]) -> None:
        """Runs beside the screen, which goes on answering keys."""

        async def reported() -> None:
            with reporting(self.desk.screen):
                await work

        self.desk.screen.run_worker(reported())

    def focus_sidebar(self, pane: Widget) -> None:
        """In a narrow window the sidebar is shown only while it has the focus."""
        self.desk.screen.add_class("-in-sidebar")
        self.desk.screen.set_focus(pane)

    @property
    def app(self) -> App[Any]:
        return self.desk.screen.app

    @property
    def sidebar(self) -> Sidebar:
        if self.desk.sidebar is None:
            raise UsageError("That needs an account, and this is a saved file.", "Run k2tui without `open`.")
        return self.desk.sidebar

    @property
    def stream(self) -> Target | None:
        """The one being read, unless the user is choosing among the others."""
        sidebar, feed = self.desk.sidebar, self.desk.records.feed
        if sidebar and (sidebar.has_focus_within or feed is None):
            return sidebar.selected
        return feed.target if feed else None

    @property
    def feed(self) -> Feed:
        if (feed := self.desk.records.feed) is None:
            raise UsageError("No stream is being read.", "Choose one, then press t to tail or r to replay.")
        return feed

    @property
    def viewport(self) -> Viewport:
        viewport = self.desk.records.table.viewport
        if viewport is None or not self.feed.capture:
            raise UsageError("There are no records yet.", "Press t to tail a stream, or r to replay one.")
        return viewport
