"""A tab: one stream or several, seen through a filter, with a cursor and columns."""

from collections.abc import Sequence

from k2tui.filters import EVERYTHING, Field, Filter
from k2tui.query import CapturedStream, Search, SearchStatus
from k2tui.reading import Progress
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.viewport import Viewport


class View:
    """Marks and notes belong to the feeds, so that a stream's own tab and `all` show the same ones."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.feeds = list(feeds)
        self.search = Search(self.streams, self.feeds[0].workers)
        self.viewport = Viewport(self.feeds, self.search)
        self.filter = EVERYTHING
        self.has_own_filter = False  # until it is first shown, when it takes the filter in force
        self.most_columns = 1  # of automatic ones, which the screen sets from its width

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
    def columns(self) -> list[Field]:
        feed = self.feeds[0]
        if feed.columns is None:
            return list(map(Field.header, self.search.fields().telling_headers(self.most_columns)))
        return feed.columns

    @property
    def selected(self) -> RecordRef | None:
        return self.viewport.selected

    @property
    def marked(self) -> list[RecordRef]:
        """The marked records that are in the captures, in the order of the list."""
        refs = (RecordRef(feed, row) for feed in self.feeds for row in feed.marks)
        return sorted((ref for ref in refs if ref.is_captured), key=self.viewport.captured.order)

    def progress(self) -> Progress:
        return self.feeds[0].snapshot()

    def search_status(self) -> SearchStatus:
        return self.search.snapshot()

    def shortfall(self) -> str:
        """Says what the records may lack. It is empty only if they are all that was asked for."""
        return self.feeds[0].shortfall()

    def set_filter(self, wanted: Filter) -> None:
        if wanted != self.filter:
            self.viewport.shows_neighbours = False
        self.filter, self.has_own_filter = wanted, True
        self.resume_search()

    def resume_search(self) -> None:
        """Takes up a change of filter, decoding or marks, scanning outward from the selection."""
        resting = self.viewport.resting
        near = {} if self.viewport.following else dict.fromkeys(self.streams, 0)
        self.search.set_filter(self.filter, near | ({resting.feed.stream: resting.row} if resting else {}))

    async def first_matches(self) -> None:
        """Waits until there are enough matches to fill the list, or there can be no more."""
        await self.search.first_matches(self.viewport.height)

    async def settled(self) -> None:
        """Waits until every search has caught up with its capture."""
        await self.search.settled()

    def toggle_mark(self) -> None:
        if ref := self.selected:
            if ref.row in ref.feed.marks:
                ref.feed.unmark_rows([ref.row])
            else:
                ref.feed.mark_row(ref.row)
            self.viewport.select(self.viewport.index + 1)

    def next_match(self, step: int) -> RecordRef | None:
        """The match after the selected record, or with a `step` of -1 the one before."""
        if not (ref := self.selected):
            return None
        matches = self.viewport.matches
        index = matches.index_of(ref) + (ref in matches if step > 0 else -1)
        return next(iter(matches.between(index, index + 1)), None)

    def next_mark(self, step: int) -> RecordRef | None:
        """The marked record after the selected one, or with a `step` of -1 the one before."""
        index_of = self.viewport.captured.index_of
        here = index_of(ref) if (ref := self.selected) else -step * len(self.viewport.captured)
        return next((each for each in self.marked[::step] if step * (index_of(each) - here) > 0), None)
