"""Which records of a tab are in view, and which is selected, while records come and go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from k2tui.capture import NO_TIME
from k2tui.model import Gap
from k2tui.query.search import MatchingRows, Search
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.merge import MergedRows


class ConsumerPlace(NamedTuple):
    """Where a consumer is: just before the record `ref`."""

    ref: RecordRef
    label: str
    explanation: str
    name: str = ""  # of its subscription
    is_approximate: bool = False


class StreamGap(NamedTuple):
    stream: str
    gap: Gap


ListItem = RecordRef | StreamGap | ConsumerPlace


class Viewport:
    """A cursor that remembers a record and its screen line, since indexes change as a scan finds matches."""

    def __init__(self, feeds: Sequence[Feed], search: Search) -> None:
        self._search = search
        self.height = 1
        self.shows_neighbours = False
        self.place: ConsumerPlace | None = None
        self._anchor: RecordRef | None = None  # if the filter hides it, the next one shown is selected
        self._line: int | None = 0  # the selected record's line in the view; None is the middle
        self._last_seen: RecordRef | None = None
        self.set_feeds(feeds)
        self.following = self._is_live

    def set_feeds(self, feeds: Sequence[Feed]) -> None:
        """Forgets the selection and the consumer's place if their feed is not among `feeds`."""
        self._feeds = feeds
        self._is_live = any(feed.target for feed in feeds)  # a file opens at its start, and nothing is new
        self.matches = MergedRows({feed: self._search.rows(feed.stream) for feed in feeds})
        self.captured = MergedRows({feed: MatchingRows(feed.capture) for feed in feeds})  # with no filter
        if self._anchor and self._anchor.feed not in feeds:
            self._anchor = None
        if self.place and self.place.ref.feed not in feeds:
            self.place = None
        self._see_all()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def index(self) -> int:
        """The selected record's index, or -1 if there is no record."""
        if self.following:
            index = max(self._seen - 1, 0)
        elif self._anchor:
            index = self._rows.index_of(self._anchor)
        else:
            index = 0
        return min(index, len(self) - 1)

    @property
    def selected(self) -> RecordRef | None:
        held = self._anchor
        if self.following:
            held = self._last_seen
        if held and held in self._rows:
            return held
        return next(iter(self._rows.between(self.index, self.index + 1)), None)

    @property
    def resting(self) -> RecordRef | None:
        """Where the user left the selection, whether or not the filter shows it. None while following."""
        if self.following:
            return None
        return self._anchor

    @property
    def top(self) -> int:
        """The index of the first record in view."""
        if self.following:
            line = self.height - 1
        elif self._line is None:
            line = self.height // 2
        else:
            line = self._line
        return self._clamped_top(self.index - min(line, self.height - 1))

    @property
    def new(self) -> int:
        """The number of records that have come since it stopped following, and are below the view."""
        if self.following or not self._is_live:
            return 0
        return max(len(self) - max(self._seen, self.top + self.height), 0)

    def lines(self) -> list[ListItem]:
        """The records in view, with each gap and a consumer's place where they lie among them."""
        lines = list(self._with_markers(self.top))
        if len(lines) <= self.height or not (selected := self.selected):
            return lines
        line = lines.index(selected)
        # Markers have made too many lines. Scroll just far enough to keep the selected record in view.
        needed = line + 1
        if self.index == len(self) - 1:
            needed = len(lines)  # and a gap after the last record too
        first = min(max(needed - self.height, 0), line)
        return lines[first : first + self.height]

    def page_beyond(self, *, below: bool) -> list[RecordRef]:
        """The records that a page down, or up, would bring into view."""
        start = self.top - self.height
        if below:
            start = self.top + self.height
        return self._rows.between(start, start + self.height)

    def steps_ms(self, items: Sequence[ListItem]) -> dict[ListItem, int]:
        """For each record among these consecutive lines, the time since the record listed before it."""
        refs = [item for item in items if isinstance(item, RecordRef)]
        if refs and (index := self._rows.index_of(refs[0])):
            refs = [*self._rows.between(index - 1, index), *refs]
        steps: dict[ListItem, int] = {}
        for earlier, later in pairwise(refs):
            earlier_ms, later_ms = earlier.record.timestamp_ms, later.record.timestamp_ms
            if NO_TIME not in (earlier_ms, later_ms):
                steps[later] = later_ms - earlier_ms
        return steps

    def follow(self) -> None:
        self.following = True
        self.catch_up()

    def hold(self) -> None:
        """Stays on the selected record, whatever arrives."""
        self.select(self.index)

    def select(self, index: int, top: int | None = None) -> None:
        """Scrolls from `top`, which by default is where it is, as little as shows that record."""
        if not (count := len(self)):
            return
        index = min(max(index, 0), count - 1)
        if top is None:
            top = self.top
        line = index - self._clamped_top(top)
        self.following = False
        [self._anchor] = self._rows.between(index, index + 1)
        self._line = min(max(line, 0), self.height - 1)

    def move(self, rows: int) -> None:
        if rows < 0 or not self.following:
            self.select(self.index + rows)

    def page(self, rows: int) -> None:
        """Moves the view and the selection together."""
        if rows < 0 or not self.following:
            self.select(self.index + rows, self.top + rows)

    def scroll(self, rows: int) -> None:
        """Moves the view, and the selection only if it would leave the view."""
        if rows < 0 or not self.following:
            top = self._clamped_top(self.top + rows)
            self.select(min(max(self.index, top), top + self.height - 1), top)

    def go_to(self, ref: RecordRef) -> None:
        """Selects that record, or the next one shown. If it is out of view, it is put in the middle."""
        index = self._rows.index_of(ref)
        if self.top <= index < self.top + self.height:
            self.select(index)
        else:
            self.select(index, index - self.height // 2)

    def reveal(self, ref: RecordRef) -> None:
        """Selects that record, among its neighbours if the filter hides it."""
        self.shows_neighbours |= ref not in self.matches
        self.go_to(ref)

    def rest_on(self, ref: RecordRef) -> None:
        """Selects a record and puts it in the middle of the list, even if it is yet to be loaded or found."""
        self.following = False
        self._anchor = ref
        self._line = None

    def toggle_neighbours(self) -> None:
        self.hold()
        self.shows_neighbours = not self.shows_neighbours
        if self.shows_neighbours:
            self.select(self.index, self.index - self.height // 2)

    def catch_up(self) -> None:
        """Moves a following view to the newest record. Nothing else does, so keys act on what is drawn."""
        if self.following:
            self._see_all()

    @property
    def _rows(self) -> MergedRows:
        if self.shows_neighbours:
            return self.captured
        return self.matches

    @property
    def _seen(self) -> int:
        """The number of listed records up to the last that was there when it last caught up."""
        last = self._last_seen
        if last is None:
            return 0
        return self._rows.index_of(last) + (last in self._rows)

    def _see_all(self) -> None:
        lasts = [RecordRef(feed, feed.capture.end_row - 1) for feed in self._feeds if feed.capture]
        self._last_seen = max(lasts, key=self.captured.order, default=None)

    def _clamped_top(self, top: int) -> int:
        return max(min(top, len(self) - self.height), 0)

    def _with_markers(self, top: int) -> Iterator[ListItem]:
        """Yields the lines from `top`. Of a stream's gaps between two shown records, it gives the last."""
        rows = self._rows
        markers: defaultdict[int, list[ListItem]] = defaultdict(list)  # by the index of the record after them
        for feed in self._feeds:
            gaps = {rows.index_of(RecordRef(feed, row)): gap for row, gap in feed.capture.gaps.items()}
            for index, gap in gaps.items():
                markers[index].append(StreamGap(feed.title, gap))
        if self.place:
            markers[rows.index_of(self.place.ref)].append(self.place)
        refs = rows.between(top, top + self.height)
        for index, ref in enumerate(refs, top):
            yield from markers[index]
            yield ref
        if refs and top + len(refs) == len(self):
            yield from markers[len(self)]
