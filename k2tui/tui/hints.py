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
    record, has_account = context.detail.record, context.sidebar is not None
    found: list[tuple[str, str]] = [("B", "new subscription here")] if view.viewport.place and record else []
    if record and f"{DEAD_LETTER_PREFIX}error" in record.headers and has_account and len(view.feeds) == 1:
        found += [("R", "redrive")]
    if any(feed.marks for feed in view.feeds):
        found += [("m", "note"), ("S", "save"), ("e", "export"), ("d", "compare"), ("]", "next mark")]
    elif not view.filter.is_empty and record:
        found += [("enter", "open"), ("W", "why"), ("m", "note"), ("^l", "clear"), ("z", "neighbours")]
        found += [("e", "export")]
    else:
        found += [("/", "filter")]
        found += [("enter", "open")] if record else [] if view.filter.is_empty else [("^l", "clear")]
        found += [("r", "replay"), ("H", "health")] if has_account else []
        found += [("#", "fields"), ("i", "histogram"), (":", "sql")] if record else []
    return [*found, (">", "next tab")] if context.workspace.all else found
