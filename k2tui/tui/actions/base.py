"""Declares each key beside its code. The bindings, the help, the palette and docs/keys.md come from that."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, ClassVar, NamedTuple, TypeVar

from textual.app import App
from textual.screen import Screen
from textual.widget import Widget

from k2tui.account.catalogue import Target
from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.tui.launch import Launch
from k2tui.tui.sidebar import Sidebar
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.records_pane import RecordsPane
from k2tui.workspace.feed import RecordRef
from k2tui.workspace.view import View
from k2tui.workspace.workspace import Workspace

_Method = TypeVar("_Method", bound=Callable[[Any], Awaitable[None] | None])


class KeyCommand(NamedTuple):
    keys: str
    title: str
    method: str


def command(keys: str, title: str) -> Callable[[_Method], _Method]:
    def declare(method: _Method) -> _Method:
        vars(method)["command"] = KeyCommand(keys, title, method.__name__)
        return method

    return declare


@dataclass(frozen=True)
class ScreenContext:
    """What actions work with: the workspace, which holds the state, and what only a pane can do."""

    screen: Screen[None]
    workspace: Workspace
    launch: Launch
    groups: Sequence[type["ActionGroup"]]
    sidebar: Sidebar | None  # a file has none
    records: RecordsPane
    detail: DetailPane
    redraw: Callable[[], None]  # brings the panes up to date with the workspace

    @property
    def zone(self) -> tzinfo | None:
        """The zone in which times are shown and typed. None is the local one."""
        return self.records.zone

    def show(self, view: View) -> None:
        self.workspace.show(view)
        self.redraw()
        if not self.records.box.has_focus_within:
            self.focus_records()

    def set_filter(self, text: str) -> None:
        self.records.box.apply(text)
        self.records.apply_filter()

    def narrow(self, term: str) -> None:
        """Adds a term to the filter, and goes to its matches."""
        self.records.box.add_term(term)
        self.records.apply_filter()
        self.focus_records()

    def reveal(self, ref: RecordRef) -> None:
        """Selects a record: in its own tab unless the one on show has it, and even if the filter hides it."""
        view = self.workspace.view
        if not (view and ref.feed in view.feeds):
            view = self.workspace.view_of(ref.feed)
        self.show(view)
        view.viewport.reveal(ref)
        self.redraw()

    def toggle_column(self, field: Field) -> None:
        if view := self.workspace.view:
            columns = view.columns
            kept = [each for each in columns if each != field]
            self.workspace.set_columns(view, kept if field in columns else [*kept, field])
            self.redraw()

    def focus_records(self) -> None:
        self.screen.set_focus(self.records.table)

    def focus_sidebar(self, pane: Widget) -> None:
        self.screen.add_class("-in-sidebar")  # a narrow window hides the sidebar until then
        self.screen.set_focus(pane)


class ActionGroup:
    """Methods marked with `@command`. A K2tuiError that one raises is shown as a notice."""

    TITLE: ClassVar[str]  # the heading in the help, which groups may share

    def __init__(self, context: ScreenContext) -> None:
        self.context = context
        self.workspace = context.workspace

    @classmethod
    def commands(cls) -> list[KeyCommand]:
        return [member.command for member in vars(cls).values() if hasattr(member, "command")]

    def run(self, method: str) -> None:
        if (rest := getattr(self, method)()) is not None:
            self.start(rest)
        self.context.redraw()

    def start(self, work: Awaitable[None]) -> None:
        """Runs `work` beside the screen, which goes on answering keys."""

        async def then_redraw() -> None:
            await work
            self.context.redraw()

        self.context.screen.run_worker(then_redraw())

    @property
    def app(self) -> App[Any]:
        return self.context.screen.app

    @property
    def sidebar(self) -> Sidebar:
        if self.context.sidebar is None:
            raise UsageError("That needs an account, and this is a saved file.", "Run k2tui without `open`.")
        return self.context.sidebar

    @property
    def stream(self) -> Target | None:
        """The stream under the sidebar's cursor while the user is there, and else the selected record's."""
        sidebar, view = self.context.sidebar, self.workspace.view
        if sidebar and (sidebar.has_focus_within or view is None):
            return sidebar.selected
        return (view.selected.feed if view.selected else view.feeds[0]).target if view else None

    @property
    def view(self) -> View:
        """The tab on show."""
        if self.workspace.view is None:
            raise UsageError("No stream is being read.", "Choose one, then press t to tail or r to replay.")
        return self.workspace.view

    @property
    def view_with_records(self) -> View:
        if not any(feed.capture for feed in self.view.feeds):
            raise UsageError("There are no records yet.", "Press t to tail a stream, or r to replay one.")
        return self.view

    @property
    def selected(self) -> RecordRef:
        if (ref := self.view.selected) is None:
            raise UsageError("No record is selected.")
        return ref
