"""The help: the keys that matter now, the filter language in brief, and then every key."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.dom import DOMNode
from textual.widgets import Static

from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import KEY, bindings_of, safe, spelled
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.detail.views import ContentView, RowsView
from k2tui.tui.widgets.filter_box import FilterBox, FilterInput
from k2tui.tui.widgets.histogram import HistogramView
from k2tui.tui.widgets.records_table import RecordsTable
from k2tui.tui.widgets.streams import StreamsPane
from k2tui.tui.widgets.subscriptions import SubscriptionsPane

FILTERS = (
    ('timeout  "card declined"', "Text anywhere in a record"),
    ("order_id=1001", "A header or a JSON field"),
    ("h:event-type=order.*", "A header only; * is a wildcard"),
    (".items[].qty>=10", "A JSON field only; [] is any element"),
    ("trace-id=*", "It is present"),
    (r"error~time.?out  /5\d\d/", "A regular expression"),
    ("a b   a or b   -c   (a)", "And, or, not, a group"),
    ("since:2h until:03:15", "Time bounds"),
    ("level in (WARN, ERROR)", "Any of the values"),
    ("size:>100k  is:badjson", "Size, or kind of content"),
    ("stream:orders  is:marked", "The record's stream; it is marked"),
)
_PANES = {
    "In the records": (RecordsTable,),
    "In the filter box": (FilterInput, FilterBox),
    "In the histogram": (HistogramView,),
    "In a record": (DetailPane, ContentView, RowsView),
    "In the streams": (StreamsPane,),
    "In the subscriptions": (SubscriptionsPane,),
    "In a dialog": (Dialog,),
}
_TWO_COLUMNS_FROM = 150


def key_sections(main_screen: type[DOMNode]) -> dict[str, list[Binding]]:
    """Returns every key, under its heading."""
    sections: dict[str, list[Binding]] = {}
    for binding in bindings_of(main_screen):
        sections.setdefault(binding.group.description if binding.group else "", []).append(binding)
    return sections | {title: bindings_of(*owners) for title, owners in _PANES.items()}


class HelpDialog(Dialog[None]):
    DEFAULT_CSS = """
    HelpDialog.-full {
        #dialog { width: 80; height: 100%; max-height: 64; }
        &.-two-columns #dialog { width: 150; }
        #body { layout: horizontal; }
        #body > Static { width: 1fr; }
        #hints { padding: 0; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,question_mark,enter", "cancel", "Close the help"),
        Binding("j", "scroll(1)", "Move down"),
        Binding("k", "scroll(-1)", "Move up"),
        Binding("ctrl+d,space", "scroll(10)", "Move further down"),
        Binding("ctrl+u", "scroll(-10)", "Move further up"),
    ]
    HINTS = ("j k", "scroll"), ("space", "page"), ("esc", "close")

    def __init__(self, main_screen: type[DOMNode], now: Sequence[Binding]) -> None:
        """`now` are the keys that matter most where the user is, with which the help starts."""
        super().__init__("Help", None, classes="-full")
        self._sections = {"Right now": now, **key_sections(main_screen)}

    def compose_body(self) -> ComposeResult:
        sections = [
            _section(title, [(" ".join(spelled(each.key)), each.description) for each in keys], 12)
            for title, keys in self._sections.items()
            if keys
        ]
        sections.insert(1, _section("Filters", FILTERS, 26))
        if self.app.size.width < _TWO_COLUMNS_FROM:
            yield Static(Content("\n").join(sections))
        else:
            self.add_class("-two-columns")
            everywhere = len(sections) - len(_PANES)
            yield Static(Content("\n").join(sections[:everywhere]))
            yield Static(Content("\n").join(sections[everywhere:]))

    def on_mount(self) -> None:
        body = self.query_one("#body", VerticalScroll)
        body.can_focus = True
        body.focus()

    def action_scroll(self, lines: int) -> None:
        self.query_one("#body").scroll_relative(y=lines)


def _section(title: str, rows: Sequence[tuple[str, str]], least_width: int) -> Content:
    width = max(least_width, *(len(keys) + 1 for keys, _ in rows))
    lines = [Content.assemble(safe(keys.ljust(width), KEY), safe(does)) for keys, does in rows]
    return Content("\n").join([Content(), safe(title.upper(), "bold $text-secondary"), *lines])
