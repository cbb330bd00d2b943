"""The help: a page about the screen that the user is on, and behind it every key of the main screen."""

from collections.abc import Sequence
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from k2tui.tui.help_pages import FILTER_FORMS, HelpPage
from k2tui.tui.main_screen import MainScreen
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import KEY, bindings_of, key_hints, safe, spelled
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.detail.views import ContentView, RowsView
from k2tui.tui.widgets.filter_box import FilterBox, FilterInput
from k2tui.tui.widgets.histogram import HistogramView
from k2tui.tui.widgets.records_table import RecordsTable
from k2tui.tui.widgets.streams import StreamsPane
from k2tui.tui.widgets.subscriptions import SubscriptionsPane

_PANES = {
    "In the records": (RecordsTable,),
    "In the filter box": (FilterInput, FilterBox),
    "In the histogram": (HistogramView,),
    "In a record": (DetailPane, ContentView, RowsView),
    "In the streams": (StreamsPane,),
    "In the subscriptions": (SubscriptionsPane,),
    "In a dialog": (Dialog,),
}
_MOVING = (
    ("j k ↓ ↑", "Move by a line"),
    ("ctrl+d ctrl+u", "Move by half a page"),
    ("pgdn pgup", "Move by a page"),
    ("g G home end", "Go to the first or the last"),
)


def key_sections() -> dict[str, list[Binding]]:
    """Returns the main screen's keys under their headings, without those that only move a cursor."""
    sections: dict[str, list[Binding]] = {}
    for binding in bindings_of(MainScreen):
        assert binding.group
        sections.setdefault(binding.group.description, []).append(binding)
    for title, owners in _PANES.items():
        sections[title] = [binding for binding in bindings_of(*owners) if binding.show]
    return sections


def keys_at_focus(screen: Screen[Any]) -> dict[str, Binding]:
    """Returns what each key does where the focus is, by its label. The nearest binding wins."""
    keys: dict[str, Binding] = {}
    for node in (screen.focused or screen).ancestors_with_self:
        for owner in type(node).__mro__:
            if owner.__module__.startswith("k2tui.") and "BINDINGS" in vars(owner):
                for binding in bindings_of(owner):
                    for label in spelled(binding.key):
                        keys.setdefault(label, binding)
    return keys


class HelpDialog(Dialog[None]):
    DEFAULT_CSS = """
    HelpDialog.-full {
        #dialog { width: 80; height: 100%; max-height: 28; }
        #body > Static { padding: 0 1; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,question_mark,f1,enter", "cancel", "Close the help"),
        Binding("tab,shift+tab", "turn", "Show every key, or this screen's page"),
        Binding("j", "scroll(1)", "Move down"),
        Binding("k", "scroll(-1)", "Move up"),
        Binding("ctrl+d,space", "scroll(10)", "Move further down"),
        Binding("ctrl+u", "scroll(-10)", "Move further up"),
    ]

    def __init__(self, page: HelpPage, screen: Screen[Any]) -> None:
        """`screen` is the one that the page is about."""
        super().__init__(f"Help: {page.title}", None, classes="-full")
        self._first_page = _page_text(page, keys_at_focus(screen))
        self._text = Static(self._first_page)
        self._shows_every_key = False

    def compose_body(self) -> ComposeResult:
        yield self._text

    def on_mount(self) -> None:
        body = self.query_one("#body", VerticalScroll)
        body.can_focus = True
        body.focus()
        self._show()

    def action_turn(self) -> None:
        self._shows_every_key = not self._shows_every_key
        self._show()

    def action_scroll(self, lines: int) -> None:
        self.query_one("#body").scroll_relative(y=lines)

    def _show(self) -> None:
        if self._shows_every_key:
            self._text.update(_every_key())
            hints = key_hints(("tab", "back"), ("space", "next page"), ("esc", "close"))
        else:
            self._text.update(self._first_page)
            hints = key_hints(("tab", "every key, and filters"), ("esc", "close"))
        self.query_one("#hints", Static).update(hints)
        self.query_one("#body").scroll_home()


def _page_text(page: HelpPage, keys: dict[str, Binding]) -> Content:
    parts = [safe(page.about)]
    if page.terms:
        parts.append(_table(page.terms))
    parts.append(safe("For example: ", "bold $text-secondary") + safe(page.example))
    rows = [(label, keys[label].description) for label in page.keys.split() if label in keys]
    if rows:
        parts.append(_table(rows))
    return Content("\n\n").join(parts)


def _every_key() -> Content:
    sections = {"Filters": _table(FILTER_FORMS), "Moving": _table(_MOVING)}
    for title, bindings in key_sections().items():
        rows = [(" ".join(spelled(binding.key)), binding.description) for binding in bindings]
        sections[title] = _table(rows)
    headed = [safe(title.upper(), "bold $text-secondary") + "\n" + table for title, table in sections.items()]
    return Content("\n\n").join(headed)


def _table(rows: Sequence[tuple[str, str]]) -> Content:
    width = max(len(keys) for keys, _ in rows) + 2
    return Content("\n").join(safe(keys.ljust(width), KEY) + safe(does) for keys, does in rows)
