"""The records pane: the filter box, the histogram and the list of the tab on show, with its titles."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from itertools import chain
from typing import TYPE_CHECKING

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from k2tui.capture.visible import visible_text
from k2tui.errors import K2tuiError, TooManySubscriptions
from k2tui.filters import Filter
from k2tui.model import Window
from k2tui.query import Search, SearchStatus
from k2tui.query.captures import stream_caveats
from k2tui.reading import Phase, Progress
from k2tui.tui import status
from k2tui.tui.text import KEY, MUTED, clipped, explain, key_hints, safe
from k2tui.tui.widgets.filter_box import FilterBox, quoted_filter
from k2tui.tui.widgets.histogram import HistogramView
from k2tui.tui.widgets.records_table import RecordsTable
from k2tui.tui.widgets.status_line import StatusLine
from k2tui.tui.workarounds import retitle
from k2tui.units import plural
from k2tui.workspace.feed import RecordRef
from k2tui.workspace.view import View
from k2tui.workspace.workspace import Workspace

if TYPE_CHECKING:
    from k2tui.query.trails.follower import Trail

_CELLS_A_HEADER = 52
_BORDER_DASHES = 4
_MOST_FAILURES = 2
_MOST_IDS = 3
_LONGEST_ID = 20
_MOST_STRAY_NOTES = 3
_FIRST_MATCHES_S = 0.15  # the old rows stay this long at most, so that typing does not flash an empty list
_TYPING_PAUSE_S = 0.15
_WARNING = "$text-warning"


def message(headline: str, more: str = "", *hints: tuple[str, str]) -> Content:
    """Words for the middle of an empty pane."""
    lines = [safe(headline, "bold")]
    if more:
        lines.append(safe(more, MUTED))
    if hints:
        lines += [Content(), key_hints(*hints)]
    return Content("\n").join(lines)


CHOOSE_A_STREAM = message(
    "See what changed in the account, or read a stream",
    "Nothing is read until you ask.",
    ("W", "what changed"),
    ("enter", "read"),
    ("H", "health"),
)


def record_title(view: View, ref: RecordRef) -> str:
    title = f"Record {ref.row + 1:,}"
    if len(view.feeds) > 1:
        title += f" of {ref.feed.title}"
    return title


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
        self.box = FilterBox(workspace.preferences, filter_text, workspace.now_ms, workspace.typed)
        self.histogram = HistogramView()
        self.table = RecordsTable(workspace)
        self.is_refiltering = False  # while True, the old rows stay until a new search has its first page
        self.offer = Content()  # of a run to resume, which is shown while no stream is open
        self._workspace = workspace
        self._advance = StatusLine(id="advance")
        self._warning = Static(id="warning")
        self._idle_note = Content()
        self._causes: list[str] = []  # the likely reasons why nothing matches
        self._causes_asked_for: tuple[object, ...] = ()
        self.border_title = "Records"
        self._is_skewed = False  # whether K2's clock is known to differ from this machine's
        self._applied_filter = self.box.filter  # the filter that the box and the workspace last both had
        workspace.set_filter(self._applied_filter)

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
        if view is not self.table.view or self._workspace.filter != self._applied_filter:
            self._change_tab(view)
        self.box.set_typed(self._workspace.typed)
        if view is None:
            self.table.say(Content("\n\n").join(filter(None, [self._idle_note, self.offer])))
        elif not self.is_refiltering:
            found = view.search.snapshot()
            view.most_columns = max(self.size.width // _CELLS_A_HEADER, 1)
            view.catch_up()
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
        self._inform_box(view, progress)
        self.histogram.follow(view.chart)
        self.histogram.show(view.search.histogram(self.histogram.most_bars, asked=view.asked), self.zone)
        is_catching_up = progress.phase in (Phase.SKIPPING, Phase.REPLAYING)
        self._advance.display = is_catching_up and view.feeds[0].target is not None
        if self._advance.display:
            self._advance.show(status.advance(progress, self.zone, self._workspace.now_ms()))
        warning = Content("\n").join(_warnings(view, progress))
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
        if self.table.view is self._workspace.view and self.box.filter != self._applied_filter:
            self._applied_filter = self.box.filter
            self._workspace.set_filter(self._applied_filter)
            self.await_first_matches()

    def await_first_matches(self) -> None:
        """Leaves the list as it is for a moment, while a new search finds its first page."""

        async def wait(view: View) -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(view.search.first_matches(view.viewport.height), _FIRST_MATCHES_S)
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

    @on(HistogramView.ValueChosen)
    def _value_chosen(self, chosen: HistogramView.ValueChosen) -> None:
        self.box.add_term(chosen.term)

    def _change_tab(self, view: View | None) -> None:
        if self.table.view:
            self.table.view.filter_read_at = self.box.read_at
        elif self.box.filter != self._applied_filter:  # it was typed while the first tab was opening
            self._workspace.set_filter(self.box.filter)
        self.is_refiltering = False
        self.histogram.display = view is not None
        chart = view.chart if view else None
        self.histogram.follow(chart)
        if view is None:
            self._advance.display = self._warning.display = False
            retitle(self, Content("Records"), Content())
        elif view.filter != self.box.filter:
            self.box.restore(view.filter, view.filter_read_at or self.box.read_at)
        self._applied_filter = self._workspace.filter
        self.table.attach(view)

    def _inform_box(self, view: View, progress: Progress) -> None:
        """Gives the box the stream names, and has it reread times if the clock or the files' span changed."""
        self.box.streams = [feed.title for feed in view.feeds]
        file_span = self.box.file_span
        if view.feeds[0].target is None and progress.phase.has_ended:
            times = [time for feed in self._workspace.feeds for time in feed.capture.span or ()]
            file_span = Window.spanning(times)
        is_skewed = self._workspace.catalogue.clock.offset_ms != 0
        if (is_skewed, file_span) != (self._is_skewed, self.box.file_span):
            self._is_skewed = is_skewed
            self.box.file_span = file_span
            self.box.reread()

    def _why_empty(self, view: View, found: SearchStatus) -> Content:
        if not found.total and (loss := view.feeds[0].capture.loss):
            return safe(loss, _WARNING)
        if not found.total:
            return _nothing_captured(view, view.progress())
        if found.error:
            return explain(found.error)
        if _is_searching(found):
            return message("Searching…", f"{found.scanned:,} of {plural(found.total, 'record')} so far")
        return self._no_matches(view.search, found)

    def _no_matches(self, search: Search, found: SearchStatus) -> Content:
        """Says what was searched. The likely causes follow in a later call, once they are known."""
        streams = [(stream, stream.decoding) for stream in search.streams]
        # With `bit_length`, the causes are looked for again each time the records have doubled.
        asked = search.filter, streams, found.total.bit_length()
        if asked != self._causes_asked_for:
            if self._causes_asked_for[:2] != asked[:2]:
                self._causes = []
            self._causes_asked_for = asked
            self._find_causes(search, search.filter)
        searched = f"Searched {plural(found.scanned, 'captured record')} for {quoted_filter(search.filter)}"
        causes = Content("\n").join(safe(cause, "$text-primary") for cause in self._causes)
        parts = message("No matches", searched), causes, key_hints(("^l", "clear the filter"))
        return Content("\n\n").join(filter(None, parts))

    @work(group="causes", exclusive=True)
    async def _find_causes(self, search: Search, wanted: Filter) -> None:
        from k2tui.query.no_matches import why_search_is_empty

        await asyncio.sleep(_TYPING_PAUSE_S)
        if search.filter == wanted:
            self._causes = await why_search_is_empty(search)
        else:
            self._causes_asked_for = ()


def _is_searching(found: SearchStatus) -> bool:
    """Whether over 1% is left to search. The search of a live stream is always a little behind."""
    return found.scanned < 0.99 * found.total


def _title(view: View) -> Content:
    found = view.search.snapshot()
    count = f"{found.total:,}"
    if not view.filter.is_empty:
        count = f"{found.matches:,} of {count}"
    if len(view.feeds) > 1:
        count += f" in {len(view.feeds)} streams"
    facts = [count]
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
        return safe("newest", MUTED)
    place = safe(f"{viewport.index + 1:,} / {len(viewport):,}", MUTED)
    if not viewport.new:
        return place
    new = Content.assemble((f"↓ {viewport.new:,} new", KEY), " · ", key_hints(("f", "newest")))
    both = Content.assemble(new, " ─ ", place)
    if both.cell_length > room:
        return new
    return both


def _warnings(view: View, progress: Progress) -> Iterator[Content]:
    """Yields what the user must know to read the list rightly, the most pressing first."""
    if len(view.feeds) > 1:
        yield from _failures(view)
    elif progress.error and view.feeds[0].capture:
        yield explain(progress.error)
    yield from _state_of_read(view, progress)
    if view.trail:
        yield _state_of_trail(view.trail.latest)
    for note in view.search.filter_notes:
        yield safe(note, _WARNING)
    if progress.phase is Phase.FINISHED:
        ended = [feed.stream for feed in view.feeds if feed.snapshot().phase is Phase.FINISHED]
        if caveats := stream_caveats(ended):
            yield safe(" ".join(caveats), _WARNING)
    if progress.phase not in (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING) or progress.trouble:
        yield from _strays(view)


def _strays(view: View) -> Iterator[Content]:
    """Yields the notes whose records are not in the list, since they can be seen nowhere else on it."""
    strays = [(feed, mark) for feed in view.feeds for mark in feed.marks.strays]
    if not strays:
        return
    count = safe(f"Not among these records, but kept for a timeline: {plural(len(strays), 'mark')}.", MUTED)
    noted = [(feed, mark.note) for feed, mark in strays if mark.note]
    if noted:
        count = Content.assemble(count, "  ", key_hints(("^p", "list the notes")))
    yield count
    for feed, note in noted[:_MOST_STRAY_NOTES]:
        yield safe(f"✎ {visible_text(note, feed.decoding.masking)}", "$text-accent")


def _state_of_read(view: View, progress: Progress) -> Iterator[Content]:
    if progress.trouble:
        yield safe(f"↻ Trying again: {progress.trouble.message}", _WARNING)
    elif progress.phase is Phase.STOPPED:
        yield _with_hint("■ Reading is stopped.", "s", "resume")
    elif view.viewport.place:
        yield safe(view.viewport.place.explanation, "$text-accent")
    elif _starts_before_capture(view):
        yield _with_hint("The filter starts before the capture does.", "r", "replay")
    elif loss := next(filter(None, (feed.capture.loss for feed in view.feeds)), ""):
        yield safe(loss, _WARNING)


def _state_of_trail(trail: "Trail") -> Content:
    if not trail.is_done:
        return safe("Looking for the ids that this leads to…", MUTED)
    words = f"Following {plural(len(trail.followed), 'id')}."
    if trail.left_alone:
        named = [clipped(found.value, _LONGEST_ID) for found in trail.left_alone[:_MOST_IDS]]
        if len(trail.left_alone) > _MOST_IDS:
            named.append(f"{len(trail.left_alone) - _MOST_IDS:,} more")
        words += f" Left alone: {', '.join(named)}."
    caveats = [safe(caveat, _WARNING) for caveat in trail.caveats]
    return Content(" ").join([safe(words, MUTED), *caveats])


def _failures(view: View) -> Iterator[Content]:
    """Yields a line for each cause. A stream's own tab has the advice."""
    names: dict[str, list[str]] = {}
    for feed in view.feeds:
        if error := feed.snapshot().error:
            names.setdefault(error.message, []).append(feed.title)
    causes = [f"✗ {', '.join(titles)}: {cause}" for cause, titles in names.items()]
    if len(causes) > _MOST_FAILURES:
        causes = [f"✗ These failed, and their tabs say why: {', '.join(chain(*names.values()))}"]
    return (safe(cause, "$text-error") for cause in causes)


def _failure(error: K2tuiError, *, is_stream: bool) -> Content:
    hints = [("q", "quit")]
    if is_stream:
        hints = [("t", "tail"), ("r", "replay")]
    if isinstance(error, TooManySubscriptions):
        hints.insert(0, ("C", "clean up"))
    return Content("\n\n").join([explain(error), key_hints(*hints)])


def _nothing_captured(view: View, progress: Progress) -> Content:
    feed = view.feeds[0]
    name = feed.title
    if len(view.feeds) != 1:
        name = plural(len(view.feeds), "stream")
    if progress.error:
        return _failure(progress.error, is_stream=feed.target is not None)
    if feed.target is None:
        if progress.phase is Phase.FINISHED:
            return message("This file holds no records.")
        return message("Reading the file…")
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
    more = "New ones will appear here." if feed.plan.follow else ""
    return message(headline, more, ("r", "replay another time"))


def _starts_before_capture(view: View) -> bool:
    wanted = view.filter.window.since_ms
    starts = (feed.window.since_ms for feed in view.feeds if feed.target)
    return wanted is not None and any(start is not None and wanted < start for start in starts)


def _with_hint(words: str, key: str, does: str) -> Content:
    return Content.assemble(safe(words, _WARNING), "  ", key_hints((key, does)))
