"""The records pane: the filter box, the histogram and the list of the tab on show, with its titles."""

import asyncio
from contextlib import suppress
from datetime import tzinfo
from weakref import WeakKeyDictionary

from textual import on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from k2tui.errors import TooManySubscriptions
from k2tui.model import Window
from k2tui.query import SearchStatus
from k2tui.reading import Phase, Progress
from k2tui.tui import status
from k2tui.tui.text import KEY, MUTED, explain, key_hints, safe
from k2tui.tui.widgets.filter_box import FilterBox
from k2tui.tui.widgets.histogram import HistogramView
from k2tui.tui.widgets.records_table import RecordsTable
from k2tui.tui.widgets.status_line import StatusLine
from k2tui.tui.workarounds import retitle
from k2tui.units import format_size, plural
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.view import View
from k2tui.workspace.workspace import Workspace

_CELLS_A_HEADER = 52
_BORDER_DASHES = 4
_FIRST_MATCHES_S = 0.15  # the old rows stay this long at most, so that typing does not flash an empty list
_WARNING = "$text-warning"


def message(headline: str, more: str = "", *hints: tuple[str, str]) -> Content:
    """Words for the middle of an empty pane."""
    lines = [safe(headline, "bold"), *([safe(more, MUTED)] if more else [])]
    return Content("\n").join([*lines, Content(), key_hints(*hints)] if hints else lines)


CHOOSE_A_STREAM = message(
    "Choose a stream", "Nothing is read until you ask.", ("enter", "read"), ("r", "replay"), ("?", "help")
)


def record_title(view: View, ref: RecordRef) -> str:
    return f"Record {ref.row + 1:,}" + (f" of {ref.feed.title}" if len(view.feeds) > 1 else "")


class RecordsPane(Vertical):
    """Shows the workspace's current view. It keeps no state of its own about the records."""

    DEFAULT_CSS = """
    RecordsPane {
        FilterBox { padding: 0 1; }
        HistogramView, #advance, #warning { display: none; }
        #warning { padding: 0 1; max-height: 5; }
    }
    """

    def __init__(self, workspace: Workspace, filter_text: str) -> None:
        super().__init__(classes="pane")
        self.box = FilterBox(workspace.preferences, filter_text, workspace.now_ms)
        self.histogram = HistogramView()
        self.table = RecordsTable(workspace.workers)
        self.is_refiltering = False
        self._workspace = workspace
        self._advance = StatusLine(id="advance")
        self._warning = Static(id="warning")
        self._idle_note = Content()
        self._typed_at = WeakKeyDictionary[View, tuple[int, tzinfo | None]]()  # what `since:2h` counts from
        self.border_title = "Records"
        workspace.set_filter(self.box.filter)

    @property
    def zone(self) -> tzinfo | None:
        return self.table.zone

    def compose(self) -> ComposeResult:
        yield from (self.box, self.histogram, self.table, self._warning, self._advance)

    def say(self, note: Content) -> None:
        """Sets what is shown while no stream is open."""
        self._idle_note = note
        self.update()

    def update(self) -> None:
        """Draws the list as the workspace now has it."""
        view = self._workspace.view
        if view is not self.table.view:
            self._change_tab(view)
        if view is None:
            self.table.say(self._idle_note)
        elif not self.is_refiltering:
            found = view.search_status()
            view.most_columns = max(self.size.width // _CELLS_A_HEADER, 1)
            view.viewport.catch_up()
            self.box.follow(found, view.search.fields())
            self.table.update()
            if not len(view.viewport):
                self.table.say(self._why_empty(view, found))
            self.show_titles()

    def show_progress(self) -> None:
        """Draws the parts that cost more than the list, and need not be as fresh."""
        view = self._workspace.view
        if view is None or self.is_refiltering:
            return
        progress = view.progress()
        bars = view.search.histogram(self.histogram.most_bars, asked=view.feeds[0].plan.window)
        self.histogram.show(bars, self.zone)
        is_catching_up = progress.phase in (Phase.SKIPPING, Phase.REPLAYING)
        self._advance.display = is_catching_up and view.feeds[0].target is not None
        if self._advance.display:
            self._advance.show(status.advance(progress, self.zone, self._workspace.now_ms()))
        warning = _warning(view)
        self._warning.display = bool(warning)
        if warning != self._warning.content:
            self._warning.update(warning)

    def show_titles(self) -> None:
        if view := self._workspace.view:
            retitle(self, _title(view), _subtitle(view, self.size.width - _BORDER_DASHES))

    def set_zone(self, zone: tzinfo | None) -> None:
        self.table.zone = self.box.zone = zone

    @on(FilterBox.Changed)
    def apply_filter(self) -> None:
        """Gives the workspace the filter that is in the box."""
        if self.table.view is self._workspace.view and self.box.filter != self._workspace.filter:
            self._workspace.set_filter(self.box.filter)
            self.await_first_matches()

    def await_first_matches(self) -> None:
        """Leaves the list as it is for a moment, while a new search finds its first page."""

        async def wait(view: View) -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(view.first_matches(), _FIRST_MATCHES_S)
            self.is_refiltering = False
            self.update()
            self.show_progress()
            self.table.moved()

        if view := self._workspace.view:
            self.is_refiltering = True
            self.run_worker(wait(view), group="refilter", exclusive=True)

    @on(FilterBox.Left)
    def _filter_left(self) -> None:
        self.screen.set_focus(self.table)

    @on(HistogramView.Chosen)
    def _bar_chosen(self, chosen: HistogramView.Chosen) -> None:
        self.box.set_window(chosen.window)

    def _change_tab(self, view: View | None) -> None:
        if self.table.view:
            self._typed_at[self.table.view] = self.box.read_at
        self.is_refiltering = False
        self.histogram.display = view is not None
        if view is None:
            self._advance.display = self._warning.display = False
            retitle(self, Content("Records"), Content())
        elif view.filter != self.box.filter:
            self.box.restore(view.filter, self._typed_at.get(view, self.box.read_at))
        self.table.attach(view)

    def _why_empty(self, view: View, found: SearchStatus) -> Content:
        if not found.total:
            return _nothing_captured(view, view.progress())
        if not _is_searching(found):
            return self.box.no_matches()
        if found.error:
            return explain(found.error)
        return message("Searching…", f"{found.scanned:,} of {plural(found.total, 'record')} so far")


def _is_searching(found: SearchStatus) -> bool:
    """The search of a live stream is always a little behind, which is not worth a word."""
    return found.scanned < 0.99 * found.total


def _title(view: View) -> Content:
    found = view.search_status()
    count = f"{found.total:,}" if view.filter.is_empty else f"{found.matches:,} of {found.total:,}"
    facts = [count + (f" in {len(view.feeds)} streams" if len(view.feeds) > 1 else "")]
    if _is_searching(found) and not found.error:
        facts.append(f"{100 * found.scanned // found.total}% searched")
    if view.viewport.shows_neighbours:
        facts.append("with neighbours")
    if marks := sum(len(feed.marks) for feed in view.feeds):
        facts.append(f"{marks:,} marked")
    return Content.assemble("Records", safe(f" ─ {' · '.join(facts)}", "not bold"))


def _subtitle(view: View, room: int) -> Content:
    viewport = view.viewport
    if not len(viewport):
        return Content()
    if viewport.following and view.progress().phase not in (Phase.FINISHED, Phase.FAILED, Phase.STOPPED):
        return safe("following", MUTED)
    place = safe(f"{viewport.index + 1:,} / {len(viewport):,}", MUTED)
    if not viewport.new:
        return place
    new = Content.assemble((f"↓ {viewport.new:,} new", KEY), " · ", key_hints(("f", "follow")))
    both = Content.assemble(new, " ─ ", place)
    return both if both.cell_length <= room else new


def _warning(view: View) -> Content:
    """Says what the user must know to read the list rightly."""
    feed, progress = view.feeds[0], view.progress()
    if progress.error and feed.capture:
        return explain(progress.error)
    if progress.trouble:
        return safe(f"↻ Trying again: {progress.trouble.message}", _WARNING)
    if progress.phase is Phase.STOPPED:
        return _with_hint("■ Reading is stopped.", "s", "resume")
    if view.viewport.place:
        return safe(view.viewport.place.explanation, "$text-accent")
    if feed.target and _starts_after(feed, view.filter.window):
        return _with_hint("The filter starts before the capture does.", "r", "replay")
    if feed.capture.first_row:
        full = (
            f"The capture is at its limit of {format_size(feed.capture.cap.limit_bytes)}, or the disk is full"
        )
        return safe(f"{full}: the oldest records are dropped.", _WARNING)
    return Content()


def _nothing_captured(view: View, progress: Progress) -> Content:
    feed = view.feeds[0]
    name = feed.title if len(view.feeds) == 1 else plural(len(view.feeds), "stream")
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
        return message(f"Reading {name}…")
    if progress.phase is Phase.STOPPED:
        return message("No records yet")
    if not feed.plan.replay:
        more = "A tail shows only what is stored from now on."
        return message(
            f"Waiting for records on {name}", more, ("r", "replay earlier ones"), ("p", "send one")
        )
    headline = "The stream is empty" if feed.plan.window == Window() else "No records in that time"
    return message(
        headline, "New ones will appear here." if feed.plan.follow else "", ("r", "replay another time")
    )


def _starts_after(feed: Feed, wanted: Window) -> bool:
    is_whole_replay = feed.plan.replay and not feed.capture.first_row
    start = (feed.plan.window if is_whole_replay else feed.snapshot().covered or Window()).since_ms
    return start is not None and wanted.since_ms is not None and wanted.since_ms < start


def _with_hint(words: str, key: str, does: str) -> Content:
    return Content.assemble(safe(words, _WARNING), "  ", key_hints((key, does)))
