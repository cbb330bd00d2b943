"""Offers every action of the main screen and its panes in the command palette, beside its key."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.widget import Widget

from k2tui.tui.keys import bindings_of, spelled
from k2tui.tui.main_screen import MainScreen
from k2tui.tui.text import KEY, safe
from k2tui.tui.widgets.detail.views import ContentView

_KEYS_WIDTH = 10


class _Action(NamedTuple):
    title: str
    keys: str
    run: Callable[[], object]

    @property
    def line(self) -> Content:
        return Content.assemble(safe(spelled(self.keys)[0].ljust(_KEYS_WIDTH), KEY), safe(self.title))


class Actions(Provider):
    async def discover(self) -> Hits:
        for action in self._actions():
            yield DiscoveryHit(action.line, action.run, action.title)

    async def search(self, query: str) -> Hits:
        """By words: the titles are sentences, in which a fuzzy match would find nearly anything."""
        words = query.lower().split()
        for action in self._actions():
            places = [action.title.lower().find(word) for word in words]
            if -1 not in places:
                yield Hit(1 / (1 + sum(places)), action.line, action.run, action.title)

    def _actions(self) -> Iterator[_Action]:
        screen = self.screen
        assert isinstance(screen, MainScreen)
        parts = screen.context
        panes: dict[Widget, str] = {
            screen: "",
            parts.records.table: "",
            parts.records.box: "",
            parts.detail: "Record: ",
            parts.detail.query_one(ContentView): "Record: ",
            parts.records.histogram: "Histogram: ",
        }
        if parts.sidebar:
            panes |= {parts.sidebar.streams: "", parts.sidebar.subscriptions: ""}
        for pane, context in panes.items():
            for binding in bindings_of(type(pane)):
                yield _Action(context + binding.description, binding.key, partial(_run, pane, binding.action))


async def _run(pane: Widget, action: str) -> None:
    """A pane's key acts on what is under its cursor, so the user is taken there."""
    if pane.can_focus:
        pane.screen.set_focus(pane)
    await pane.run_action(action)
