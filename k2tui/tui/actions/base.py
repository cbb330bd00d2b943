"""Declares each key beside its code. The bindings, the help, the palette and docs/keys.md come from that."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, TypeVar

from textual.app import App
from textual.binding import Binding

from k2tui.account.catalogue import Target
from k2tui.errors import UsageError
from k2tui.tui.context import ScreenContext
from k2tui.tui.sidebar import Sidebar
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.view import View

_Method = TypeVar("_Method", bound=Callable[[Any], Awaitable[object] | None])


def command(keys: str, title: str) -> Callable[[_Method], _Method]:
    def declare(method: _Method) -> _Method:
        vars(method)["command"] = keys, title
        return method

    return declare


def palette_action(title: str) -> Callable[[_Method], _Method]:
    """Declares an action that has no key, and is found only in the palette."""

    def declare(method: _Method) -> _Method:
        vars(method)["palette_title"] = title
        return method

    return declare


class ActionGroup:
    """Methods marked with `@command`. A K2tuiError that one raises is shown as a notice."""

    TITLE: ClassVar[str]  # the heading in the help, which groups may share

    def __init__(self, context: ScreenContext) -> None:
        self.context = context
        self.workspace = context.workspace

    @classmethod
    def bindings(cls) -> list[Binding]:
        """Returns a binding for each command, which the main screen routes back to `run`."""
        commands = {name: member.command for name, member in vars(cls).items() if hasattr(member, "command")}
        return [
            Binding(keys, f"run({cls.__name__!r}, {method!r})", title, group=Binding.Group(cls.TITLE))
            for method, (keys, title) in commands.items()
        ]

    @classmethod
    def palette_actions(cls) -> dict[str, str]:
        """Returns the main screen's action for each method that has no key, by its title."""
        return {
            member.palette_title: f"run({cls.__name__!r}, {method!r})"
            for method, member in vars(cls).items()
            if hasattr(member, "palette_title")
        }

    def run(self, method: str) -> None:
        awaitable = getattr(self, method)()
        if awaitable is not None:
            self.start(awaitable)
        self.context.redraw()

    def start(self, work: Awaitable[object]) -> None:
        """Runs `work` in the background, so that the screen still answers keys."""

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
        sidebar = self.context.sidebar
        view = self.workspace.view
        if sidebar and (sidebar.has_focus_within or view is None):
            return sidebar.selected
        if view:
            return self.feed.target
        return None

    @property
    def view(self) -> View:
        """The tab on show."""
        if self.workspace.view is None:
            raise UsageError("No stream is being read.", "Choose one, then press t to tail or r to replay.")
        return self.workspace.view

    @property
    def feed(self) -> Feed:
        """The selected record's feed, or else the tab's first."""
        if ref := self.view.selected:
            return ref.feed
        return self.view.feeds[0]

    @property
    def view_with_records(self) -> View:
        if not any(feed.capture for feed in self.view.feeds):
            raise UsageError("There are no records yet.", "Press t to tail a stream, or r to replay one.")
        return self.view

    @property
    def view_to_query(self) -> View:
        """The tab on show, for any action that uses its matches: a question, an export or a redrive."""
        self.require_valid_filter()
        return self.view_with_records

    def require_valid_filter(self) -> None:
        """Raises while the filter box holds an error, since the matches are then those of an earlier text."""
        records = self.context.records
        if error := records.box.error:
            raise UsageError(
                f"The filter has an error, so its matches are not known. {error.message}",
                "Press / to correct it, or ctrl+l to clear it.",
            )
        records.apply_filter()  # the box's last message may still be on its way

    @property
    def selected(self) -> RecordRef:
        if (ref := self.view.selected) is None:
            raise UsageError("No record is selected.")
        return ref
