"""The keys that the footer offers, by what has the focus. The most useful come first."""

from k2tui.model import DEAD_LETTER_PREFIX
from k2tui.tui.main.commands import Desk
from k2tui.tui.text import Hints

_DETAIL = ("=", "keep"), ("-", "drop"), ("#", "top values"), ("+", "column"), ("y", "copy"), ("esc", "back")
_HISTOGRAM = ("enter", "narrow"), ("esc", "back")
_NEIGHBOURS = ("n", "next match"), ("N", "previous"), ("z", "only matches")
_FILTERED = ("^l", "clear"), ("z", "neighbours")
_FILE = ("/", "filter"), ("i", "histogram"), ("#", "fields"), ("e", "export")
_STREAM = ("/", "filter"), ("r", "replay"), *_FILE[1:], ("s", "stop"), ("t", "tail")
_NO_STREAM = ("1", "streams"), ("P", "profiles")
_LAST = ("^p", "commands"), ("q", "quit")


def hints(desk: Desk) -> Hints:
    if desk.records.box.has_focus_within:  # where letters are text
        return ("f1", "help"), ("^u", "clear")
    return [("?", "help"), *_for_pane(desk), *_LAST]


def _for_pane(desk: Desk) -> Hints:
    records, sidebar, view = desk.records, desk.sidebar, desk.records.table.viewport
    if sidebar and sidebar.has_focus_within:
        return sidebar.streams.HINTS if sidebar.streams.has_focus else sidebar.subscriptions.HINTS
    if desk.detail.has_focus_within:
        return _DETAIL
    if records.histogram.has_focus:
        return _HISTOGRAM
    if view is None:
        return _NO_STREAM if sidebar else ()
    if view.shows_neighbours:
        return _NEIGHBOURS
    usual = _STREAM if sidebar else _FILE
    if view.marks:
        return ("e", "export"), ("d", "compare"), ("U", "unmark"), *(hint for hint in usual if hint[0] != "e")
    record = desk.detail.record
    if record and f"{DEAD_LETTER_PREFIX}error" in record.headers:
        return ("R", "redrive"), *usual
    return usual if records.box.filter.is_empty else (usual[0], *_FILTERED, *usual[1:])
