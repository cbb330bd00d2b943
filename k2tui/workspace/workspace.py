"""Everything that the app has open, held outside the app so that it is given back however that ends."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from k2tui.account.catalogue import Catalogue, Target
from k2tui.background import outlast_cancellation
from k2tui.capture import Capture
from k2tui.config import Paths, Preferences, Settings
from k2tui.errors import FilterError
from k2tui.filters import EVERYTHING, Field, Filter
from k2tui.model import Decoding
from k2tui.query import Workers
from k2tui.reading import MemoryBudget, Plan
from k2tui.temporary import TempResources
from k2tui.workspace.feed import Feed, FileFeed, StreamFeed
from k2tui.workspace.view import View

_READ_MEMORY_BYTES = 14_000_000  # the screen takes the rest of the memory that a command has


class Workspace:
    """Owns the feeds, one for each open stream, and the views of them, which the app shows as tabs."""

    def __init__(self, settings: Settings, paths: Paths) -> None:
        self.paths = paths
        self.views: list[View] = []
        self.view: View | None = None  # the one on show
        self.filter = EVERYTHING  # the one in force, which a view takes when it is first shown
        self.plan = Plan()  # the latest that was asked for, which a newly opened stream takes
        self._unheard: list[str] = []
        self._listener: Callable[[str], None] = self._unheard.append
        self._filling: dict[asyncio.Task[None], Target | None] = {}
        self._memory = MemoryBudget(_READ_MEMORY_BYTES)
        self._closing = AsyncExitStack()
        self.preferences = Preferences(paths, lambda error: self._tell(str(error)))
        self.resources = TempResources(paths.journal, paths.captures, self._tell)
        self.workers = Workers()
        self.catalogue = Catalogue(settings, on_notice=self._tell)

    async def __aenter__(self) -> Self:
        for resource in (self.resources, self.workers, self.catalogue):
            await self._closing.enter_async_context(resource)
        return self

    async def __aexit__(self, *failure: Any) -> None:
        self._closing.push_async_callback(self._end_reads)
        await self._closing.__aexit__(*failure)

    @property
    def settings(self) -> Settings:
        return self.catalogue.settings

    @property
    def feeds(self) -> list[Feed]:
        return [view.feeds[0] for view in self.views if len(view.feeds) == 1]

    def now_ms(self) -> int:
        """The time by K2's clock, or by this machine's until K2 has replied."""
        return self.catalogue.clock.now_ms()

    def listen(self, listener: Callable[[str], None]) -> None:
        """Sends notices for the user to `listener`, starting with any that came before."""
        self._listener = listener
        while self._unheard:
            listener(self._unheard.pop(0))

    async def connect(self, settings: Settings) -> None:
        """Closes every tab, and goes over to another account or token."""
        self.close(self.feeds)
        catalogue = Catalogue(settings, self.catalogue.budget, self._tell)
        self.catalogue = await self._closing.enter_async_context(catalogue)

    def feed_of(self, target: Target | None) -> Feed | None:
        return next(
            (feed for feed in self.feeds if target and feed.target and feed.target.id == target.id), None
        )

    def view_of(self, feed: Feed) -> View:
        """The feed's own tab."""
        return next(view for view in self.views if view.feeds == [feed])

    def read(self, target: Target, plan: Plan) -> Feed:
        """Starts a read in the stream's tab, which it does not show. The user's work on the tab is kept."""
        self.catalogue.client(target)  # with no token, fail before an earlier read is thrown away
        feed = StreamFeed(
            target, plan, self._capture(), self.workers, self.catalogue, self.resources, self._memory
        )
        if old := self.feed_of(target):
            self._replace(old, feed)
        else:
            feed.decoding = self.preferences.decoding(target.id)
            with suppress(FilterError):  # the file was edited by hand
                names = self.preferences.columns(target.id)
                feed.columns = None if names is None else list(map(Field.parse, names))
            self._add(feed)
        self._start(feed)
        return feed

    def open_file(self, path: Path) -> Feed:
        feed = FileFeed(path, self._capture(), self.workers)
        self._add(feed)
        self._start(feed)
        return feed

    def show(self, view: View) -> None:
        self.view = view
        self.set_filter(view.filter if view.has_own_filter else self.filter)

    def close(self, feeds: Iterable[Feed]) -> None:
        """Closes the tabs of `feeds`, and gives back their subscriptions and their disk."""
        for feed in list(feeds):
            place = self.views.index(view := self.view_of(feed))
            del self.views[place]
            view.search.close()
            feed.close()
            if view is self.view:
                self.view = None
                if self.views:
                    self.show(self.views[max(place - 1, 0)])

    def set_filter(self, wanted: Filter) -> None:
        self.filter = wanted
        if self.view:
            self.view.set_filter(wanted)

    def set_decoding(self, feed: Feed, decoding: Decoding) -> None:
        """Changes how a stream is decoded, and remembers that for the next run."""
        feed.decoding = decoding
        if feed.target:
            self.preferences.set_decoding(feed.target.id, decoding)
        if self.view:
            self.view.resume_search()

    def set_columns(self, view: View, columns: list[Field] | None) -> None:
        """Chooses a tab's columns, or with None the automatic ones. A stream's choice is remembered."""
        feed = view.feeds[0]
        feed.columns = columns
        if feed.target and columns is None:
            self.preferences.forget_columns(feed.target.id)
        elif feed.target:
            self.preferences.set_columns(feed.target.id, list(map(str, columns or ())))

    def _tell(self, notice: str) -> None:
        self._listener(notice)

    def _capture(self) -> Capture:
        return Capture(self.resources.scratch(), self.settings.capture_limit)

    def _add(self, feed: Feed) -> None:
        self.views.append(View([feed]))

    def _replace(self, old: Feed, new: Feed) -> None:
        views = [view for view in self.views if old in view.feeds]
        places = [(view.viewport.resting, view.viewport.restore) for view in views]
        new.take_over(old, [(ref.row, restore) for ref, restore in places if ref and ref.feed is old])
        for view in views:
            view.set_feeds([new if feed is old else feed for feed in view.feeds])
            if not new.plan.replay:
                view.viewport.follow()
        old.close()
        if self.view:
            self.view.resume_search()

    def _start(self, feed: Feed) -> None:
        # An earlier read that is still ending may hold the stream's last place for a subscription.
        stream_id = feed.target and feed.target.id
        task = feed.start(task for task, target in self._filling.items() if target and target.id == stream_id)
        self._filling[task] = feed.target
        task.add_done_callback(self._filling.pop)

    async def _end_reads(self) -> None:
        self.close(self.feeds)
        if self._filling:
            await outlast_cancellation(asyncio.create_task(asyncio.wait(set(self._filling))))
