"""What the records pane says besides its rows: its titles, its warnings, and why it is empty."""

from textual.content import Content

from k2tui.errors import TooManySubscriptions
from k2tui.model import Window
from k2tui.query import SearchStatus
from k2tui.reading import Phase, Progress
from k2tui.tui.text import KEY, MUTED, explain, key_hints, safe
from k2tui.tui.widgets.records.viewport import Viewport
from k2tui.units import format_size, plural
from k2tui.workspace.feed import Feed

_WARNING = "$text-warning"


def message(headline: str, more: str = "", *hints: tuple[str, str]) -> Content:
    """For the middle of an empty pane."""
    lines = [safe(headline, "bold"), *([safe(more, MUTED)] if more else [])]
    return Content("\n").join([*lines, Content(), key_hints(*hints)] if hints else lines)


def is_searching(status: SearchStatus) -> bool:
    """The search of a live stream is always a little behind, which is not worth a word."""
    return status.scanned < 0.99 * status.total


def title(view: Viewport, status: SearchStatus) -> Content:
    facts = [
        f"{status.total:,}" if view.search.filter.is_empty else f"{status.matches:,} of {status.total:,}"
    ]
    if is_searching(status) and not status.error:
        facts.append(f"{100 * status.scanned // status.total}% searched")
    if view.shows_neighbours:
        facts.append("with neighbours")
    if view.marks:
        facts.append(f"{len(view.marks):,} marked")
    return Content.assemble("Records", safe(f" ─ {' · '.join(facts)}", "not bold"))


def subtitle(view: Viewport, progress: Progress, room: int) -> Content:
    if not len(view):
        return Content()
    if view.following and progress.phase not in (Phase.FINISHED, Phase.FAILED, Phase.STOPPED):
        return safe("following", MUTED)
    place = safe(f"{view.index + 1:,} / {len(view):,}", MUTED)
    if not view.new:
        return place
    new = Content.assemble((f"↓ {view.new:,} new", KEY), " · ", key_hints(("f", "follow")))
    both = Content.assemble(new, " ─ ", place)
    return both if both.cell_length <= room else new


def warning(feed: Feed, view: Viewport, progress: Progress) -> Content:
    """What the user must know to read the list rightly."""
    if progress.error and feed.capture:
        return explain(progress.error)
    if progress.trouble:
        return safe(f"↻ Trying again: {progress.trouble.message}", _WARNING)
    if progress.phase is Phase.STOPPED:
        return _with_hint("■ Reading is stopped.", "s", "resume")
    if view.place:
        return safe(view.place.explanation, "$text-accent")
    if feed.target and _reaches_back(feed, progress):
        return _with_hint("The filter starts before the capture does.", "r", "replay")
    if feed.capture.first_row:
        full = f"The capture is at its limit of {format_size(feed.capture.cap_bytes)}, or the disk is full"
        return safe(f"{full}: the oldest records are dropped.", _WARNING)
    return Content()


def nothing_captured(feed: Feed, progress: Progress) -> Content:
    if progress.error:
        hints = [("t", "tail"), ("r", "replay")] if feed.target else [("q", "quit")]
        if isinstance(progress.error, TooManySubscriptions):
            hints.insert(0, ("C", "clean up"))
        return Content("\n\n").join([explain(progress.error), key_hints(*hints)])
    if feed.target is None:
        return message(
            "This file holds no records." if progress.phase is Phase.FINISHED else "Reading the file…"
        )
    if progress.phase is Phase.SKIPPING:
        return message("Skipping older records…", "K2 cannot seek, so batches are passed over unread.")
    if progress.phase in (Phase.STARTING, Phase.REPLAYING):
        return message(f"Reading {feed.title}…")
    if progress.phase is Phase.STOPPED:
        return message("No records yet")
    if not feed.plan.replay:
        more = "A tail shows only what is stored from now on."
        return message(
            f"Waiting for records on {feed.title}", more, ("r", "replay earlier ones"), ("p", "send one")
        )
    headline = "The stream is empty" if feed.plan.window == Window() else "No records in that time"
    return message(
        headline, "New ones will appear here." if feed.plan.follow else "", ("r", "replay another time")
    )


def searching(status: SearchStatus) -> Content:
    if status.error:
        return explain(status.error)
    return message("Searching…", f"{status.scanned:,} of {plural(status.total, 'record')} so far")


def _reaches_back(feed: Feed, progress: Progress) -> bool:
    is_whole_replay = feed.plan.replay and not feed.capture.first_row
    start = (feed.plan.window if is_whole_replay else progress.covered or Window()).since_ms
    wanted = feed.search.filter.window.since_ms
    return start is not None and wanted is not None and wanted < start


def _with_hint(words: str, key: str, does: str) -> Content:
    return Content.assemble(safe(words, _WARNING), "  ", key_hints((key, does)))
