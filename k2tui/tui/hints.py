"""The few keys that matter at this moment, for the footer and the top of the help."""

from k2tui.model import DEAD_LETTER_PREFIX
from k2tui.tui.actions.base import ScreenContext
from k2tui.tui.text import Hints
from k2tui.workspace.view import View

_IN_RECORD = (
    *(("=", "keep"), ("*", "everywhere"), ("#", "top values"), ("+", "column")),
    *(("-", "drop"), ("y", "copy"), ("esc", "back")),
)


def hints(context: ScreenContext) -> Hints:
    """Returns pairs of a key and a word or two on it, the most useful first."""
    sidebar, view = context.sidebar, context.workspace.view
    if context.records.box.has_focus_within:
        return ("enter", "done"), ("^u", "clear")
    if sidebar and sidebar.has_focus_within:
        return sidebar.streams.HINTS if sidebar.streams.has_focus else sidebar.subscriptions.HINTS
    if context.detail.has_focus_within:
        return _IN_RECORD
    if context.records.histogram.has_focus:
        return context.records.histogram.hints
    if view is None:
        return (("1", "streams"), ("H", "health"), ("P", "profiles")) if sidebar else ()
    return _in_list(context, view)


def _in_list(context: ScreenContext, view: View) -> Hints:
    if view.viewport.shows_neighbours:
        return ("n", "next match"), ("N", "previous"), ("z", "only matches"), ("m", "note")
    record, sidebar = context.detail.record, context.sidebar
    selected, is_filtered = view.selected, not view.filter.is_empty
    has_marks = any(feed.marks for feed in view.feeds)
    is_on_mark = selected and selected.feed.marks.note(selected.row) is not None
    is_dead_letter = record and f"{DEAD_LETTER_PREFIX}error" in record.headers
    has_matches = record and is_filtered
    offers = (
        ("B", "new subscription", record and view.viewport.place),
        ("R", "redrive", is_dead_letter and sidebar and len(view.feeds) == 1),
        ("S", "save", is_on_mark),
        ("e", "export", is_on_mark),
        ("/", "filter", not has_matches),
        ("enter", "open", record),
        ("W", "why", has_matches),
        ("m", "note", has_matches or is_on_mark),
        ("^l", "clear", is_filtered),
        ("r", "replay", sidebar and not has_matches),
        ("#", "fields", record),
        ("S", "save", has_marks),
        (":", "sql", record),
        ("M", "patterns", record),
        ("i", "histogram", record),
        ("z", "neighbours", has_matches),
        ("]", "next mark", has_marks),
        ("d", "compare", has_marks),
        ("e", "export", has_matches),
        ("1", "streams", sidebar and not sidebar.display),
        ("H", "health", sidebar),
        (">", "next tab", context.workspace.all),
    )
    return list({key: words for key, words, applies in offers if applies}.items())
