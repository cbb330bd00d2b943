"""Joins the filter box, the histogram and the list to one feed, and keeps them current."""

import asyncio
from contextlib import suppress
from datetime import tzinfo

from textual import on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from k2tui.config import Preferences
from k2tui.errors import FilterError
from k2tui.filters import Field
from k2tui.model import Decoding, Window
from k2tui.reading import Phase, Progress
from k2tui.tui import status
from k2tui.tui.widgets.filter_box import FilterBox
from k2tui.tui.widgets.histogram import HistogramView
from k2tui.tui.widgets.records import notes
from k2tui.tui.widgets.records.table import RecordsTable
from k2tui.tui.widgets.records.viewport import Viewport
from k2tui.tui.widgets.status_line import StatusLine
from k2tui.tui.workarounds import retitle
from k2tui.units import now_ms
from k2tui.workspace.feed import Feed

_CELLS_A_HEADER = 52
_BORDER_DASHES = 4
_FIRST_MATCHES_S = 0.15  # the old rows stay this long at most, so that typing does not flash an empty list


def record_title(row: int) -> str:
    return f"Record {row + 1:,}"


class RecordsPane(Vertical):
    DEFAULT_CSS = """
    RecordsPane {
        FilterBox { padding: 0 1; }
        #advance, #warning { display: none; }
        #warning { padding: 0 1; max-height: 5; }
    }
    """

    def __init__(self, preferences: Preferences, filter_text: str) -> None:
        super().__init__(classes="pane")
        self.feed: Feed | None = None
        self.box = FilterBox(preferences, filter_text)
        self.histogram = HistogramView()
        self.table = RecordsTable()
        self.is_refiltering = False
        self._preferences = preferences
        self._advance = StatusLine(id="advance")
        self._warning = Static(id="warning")
        self._chosen_columns: list[Field] | None = None

    def compose(self) -> ComposeResult:
        yield from (self.box, self.histogram, self.table, self._warning, self._advance)

    def attach(self, feed: Feed, decoding: Decoding) -> None:
        """Any `decoding` but the default beats the one that is remembered for the stream."""
        self.feed, self._chosen_columns = feed, None
        if feed.target:
            decoding = self._preferences.decoding(feed.target.id) if decoding == Decoding() else decoding
            with suppress(FilterError):  # the file was edited by hand
                names = self._preferences.columns(feed.target.id)
                self._chosen_columns = None if names is None else list(map(Field.parse, names))
        feed.search.set_filter(self.box.filter, decoding)
        self.histogram.display = True
        self.table.attach(Viewport(feed.search, live=feed.target is not None))

    def detach(self, note: Content) -> None:
        """Lets go of the feed, and shows `note` in its place."""
        self.feed = None
        self.histogram.display = self._advance.display = self._warning.display = False
        retitle(self, Content("Records"), Content())
        self.table.attach(None)
        self.table.say(note)

    def update(self, progress: Progress) -> None:
        feed, view = self.feed, self.table.viewport
        if feed is None or view is None or self.is_refiltering:
            return
        found, survey = feed.search.snapshot(), feed.search.survey()
        view.catch_up()
        self.box.follow(found, survey)
        if self._chosen_columns is None:
            headers = survey.telling_headers(max(self.size.width // _CELLS_A_HEADER, 1))
            self.table.columns = list(map(Field.header, headers))
        else:
            self.table.columns = self._chosen_columns
        self.table.update()
        if not len(view):
            if not feed.capture:
                self.table.say(notes.nothing_captured(feed, progress))
            else:
                self.table.say(notes.searching(found) if notes.is_searching(found) else self.box.no_matches())
        self.show_titles(progress)

    def show_progress(self, progress: Progress) -> None:
        """The parts that cost more than the list, and need not be as fresh."""
        feed, view = self.feed, self.table.viewport
        if feed is None or view is None or self.is_refiltering:
            return
        read = progress.covered or Window()
        bars = feed.search.histogram(self.histogram.most_bars, asked=feed.plan.window, read=read)
        self.histogram.show(bars, self.table.zone)
        is_catching_up = progress.phase in (Phase.SKIPPING, Phase.REPLAYING)
        self._advance.display = is_catching_up and feed.target is not None
        if self._advance.display:
            self._advance.show(status.advance(progress, self.table.zone, now_ms()))
        warning = notes.warning(feed, view, progress)
        self._warning.display = bool(warning)
        if warning != self._warning.content:
            self._warning.update(warning)

    def show_titles(self, progress: Progress) -> None:
        if (view := self.table.viewport) is not None:
            subtitle = notes.subtitle(view, progress, self.size.width - _BORDER_DASHES)
            retitle(self, notes.title(view, view.search.snapshot()), subtitle)

    def reveal(self, row: int) -> None:
        """Selects a row, among its neighbours if the filter hides it."""
        if (view := self.table.viewport) is not None:
            view.shows_neighbours |= row not in view.search
            view.go_to(row)
            self.table.moved()

    def set_zone(self, zone: tzinfo | None) -> None:
        self.table.zone = self.box.zone = zone
        self.table.moved()

    def set_decoding(self, decoding: Decoding) -> None:
        if self.feed and self.feed.target:
            self._preferences.set_decoding(self.feed.target.id, decoding)
        self._refilter(decoding)

    def toggle_column(self, field: Field) -> None:
        columns = [each for each in self.table.columns if each != field]
        added = len(columns) == len(self.table.columns)
        # A new one goes first, where a narrow window cannot hide it.
        self.table.columns = self._chosen_columns = [field, *columns] if added else columns
        if self.feed and self.feed.target:
            self._preferences.set_columns(self.feed.target.id, list(map(str, self._chosen_columns)))
        self.table.moved()

    def reset_columns(self) -> None:
        self._chosen_columns = None
        if self.feed:
            if self.feed.target:
                self._preferences.forget_columns(self.feed.target.id)
            self.update(self.feed.snapshot())

    @on(FilterBox.Changed)
    def _filter_changed(self) -> None:
        if self.feed:
            self._refilter(self.feed.search.decoding)

    @on(FilterBox.Left)
    def _filter_left(self) -> None:
        self.screen.set_focus(self.table)

    @on(HistogramView.Chosen)
    def _bar_chosen(self, message: HistogramView.Chosen) -> None:
        self.box.set_window(message.window)

    def _refilter(self, decoding: Decoding) -> None:
        if (view := self.table.viewport) is not None:
            view.search.set_filter(self.box.filter, decoding, view.resting_row)
            view.shows_neighbours = False
            self.is_refiltering = True
            self.run_worker(self._await_first_matches(view), group="refilter", exclusive=True)

    async def _await_first_matches(self, view: Viewport) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(view.search.first_matches(view.height), _FIRST_MATCHES_S)
        self.is_refiltering = False
        if self.feed:
            self.update(self.feed.snapshot())
            self.show_progress(self.feed.snapshot())
            self.table.moved()
