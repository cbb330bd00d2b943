"""A tab: one stream or several, seen through a filter, with a cursor, columns and a chart."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING

from msgspec.structs import replace

from k2tui.filters import Field, Filter
from k2tui.filters.ast import Holds
from k2tui.filters.extraction import extracted_names
from k2tui.model import Window
from k2tui.query import CapturedStream, FieldList, Search, Workers
from k2tui.query.chart import ChartSpec, LiveChart
from k2tui.reading import Phase, Progress
from k2tui.workspace.columns import automatic_columns
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.viewport import Viewport

if TYPE_CHECKING:
    from k2tui.workspace.trail import LiveTrail


class View:
    """One stream's tab. Marks and notes belong to the feeds, so `all` shows the same ones."""

    def __init__(self, feeds: Sequence[Feed], workers: Workers) -> None:
        self.feeds = list(feeds)
        self.search = Search(self.streams, workers)
        self.viewport = Viewport(self.feeds, self.search)
        self.chart = LiveChart(self.search, ChartSpec())  # what the histogram measures, if not just counts
        self.filter_read_at: tuple[int, tzinfo | None] | None = None  # what `since:2h` counts from
        self.last_trail: LiveTrail | None = None
        self.has_own_filter = False  # until it is first shown, when it takes the filter in force
        self.chosen_columns: list[Field] | None = None  # None until the user chooses
        self.most_columns = 1  # of automatic ones, which the screen sets from its width
        self._automatic: tuple[FieldList | None, int, list[Field]] = None, 0, []
        self._searched_with = self._search_inputs()

    def set_feeds(self, feeds: Sequence[Feed]) -> None:
        self.feeds = list(feeds)
        self.search.set_streams(self.streams)
        self.viewport.set_feeds(self.feeds)

    @property
    def title(self) -> str:
        return self.feeds[0].title

    @property
    def streams(self) -> list[CapturedStream]:
        return [feed.stream for feed in self.feeds]

    @property
    def filter(self) -> Filter:
        return self.search.filter

    @property
    def trail(self) -> "LiveTrail | None":
        """The trail that is being followed, for as long as the filter has its term."""
        if self.last_trail and self.last_trail.is_in(self.filter):
            return self.last_trail
        return None

    @property
    def shows_steps(self) -> bool:
        """Whether the list is a trail's timeline, which it also is when a saved filter brings one back."""
        return any(isinstance(term, Holds) for term in self.filter.conditions)

    @property
    def columns(self) -> list[Field]:
        if self.chosen_columns is not None:
            return self.chosen_columns
        fields, (before, most, columns) = self.search.fields(), self._automatic
        if fields is not before or most != self.most_columns:
            extract = tuple(text for feed in self.feeds for text in feed.decoding.extract)
            columns = automatic_columns(fields, self.most_columns, extracted_names(extract))
            self._automatic = fields, self.most_columns, columns
        return columns

    @property
    def asked(self) -> Window:
        """The widest bounds that the reads were given."""
        windows = [feed.plan.window for feed in self.feeds]
        return Window(
            min((window.since_ms for window in windows if window.since_ms is not None), default=None),
            max((window.until_ms for window in windows if window.until_ms is not None), default=None),
        )

    @property
    def selected(self) -> RecordRef | None:
        return self.viewport.selected

    @property
    def marked(self) -> list[RecordRef]:
        """The marked records that are in the captures, in the order of the list."""
        refs = [RecordRef(feed, row) for feed in self.feeds for row in sorted(feed.marks)]
        return sorted(refs, key=self.viewport.captured.order)

    def progress(self) -> Progress:
        return self.feeds[0].snapshot()

    def set_filter(self, wanted: Filter) -> None:
        if wanted != self.filter:
            self.viewport.shows_neighbours = False
            self._search_for(wanted)
        self.has_own_filter = True

    def catch_up(self) -> None:
        """Takes in new records, and any change of decoding or marks that alters the matches."""
        if self._search_inputs() != self._searched_with:
            self._search_for(self.filter)
        self.viewport.catch_up()

    def toggle_mark(self) -> None:
        if ref := self.selected:
            ref.feed.marks.toggle(ref.row)
            self.viewport.select(self.viewport.index + 1)

    def next_match(self, step: int) -> RecordRef | None:
        """Returns the match after the selected record, or with a `step` of -1 the one before."""
        if not (ref := self.selected):
            return None
        matches = self.viewport.matches
        index = matches.index_of(ref)  # of the selected record if it matches, and else of the next match
        if step < 0:
            index -= 1
        elif ref in matches:
            index += 1
        return next(iter(matches.between(index, index + 1)), None)

    def next_mark(self, step: int) -> RecordRef | None:
        """Returns the marked record after the selected one, or with a `step` of -1 the one before."""
        order, marked = self.viewport.captured.order, self.marked[::step]
        if selected := self.selected:
            here = order(selected)
            marked = [ref for ref in marked if ref != selected and (order(ref) > here) == (step > 0)]
        return next(iter(marked), None)

    def _search_for(self, wanted: Filter) -> None:
        self.search.set_filter(wanted, self._scan_starts())
        self._searched_with = self._search_inputs()
        self.viewport.matches.forget()

    def _search_inputs(self) -> list[object]:
        reads_marks = self.filter.reads_marks
        return [(stream.decoding, reads_marks and stream.marks) for stream in self.streams]

    def _scan_starts(self) -> dict[CapturedStream, int]:
        """A scan spreads out from the cursor, so that the matches in view are found first."""
        if self.viewport.following:
            return {}
        resting = self.viewport.resting
        rows = [0] * len(self.feeds)
        if resting:
            rows = self.viewport.captured.rows_at(resting)
        return dict(zip(self.streams, rows, strict=True))


class MergedView(View):
    """The `all` tab, which merges the streams of the other tabs by time."""

    def __init__(self, tabs: Sequence[View], workers: Workers) -> None:
        super().__init__([tab.feeds[0] for tab in tabs], workers)
        self.tabs = list(tabs)

    def set_tabs(self, tabs: Sequence[View]) -> None:
        self.tabs = list(tabs)
        self.set_feeds([tab.feeds[0] for tab in tabs])

    @property
    def title(self) -> str:
        return "all"

    @property
    def columns(self) -> list[Field]:
        """Only those that the user has chosen. After them, each record has its own stream's summary."""
        return self.chosen_columns or []

    def progress(self) -> Progress:
        """Sums the reads that have not failed, and the cost of all. The list names each failed one."""
        reads = [feed.merged_evidence() for feed in self.feeds]
        working = [read for read in reads if read.phase is not Phase.FAILED]
        whole = Progress.total(reads)
        return replace(Progress.total(working or reads), bytes=whole.bytes, billed_bytes=whole.billed_bytes)
