"""Everything that the app has open, held outside the app so that it is cleaned up however the app ends."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec import Raw
from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.background import outlast_cancellation
from k2tui.capture import Capture, DiskCap
from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.config import Paths, Preferences, Settings
from k2tui.errors import FileError, FilterError, K2tuiError
from k2tui.filters import EVERYTHING, Field, Filter, parse
from k2tui.filters.typed import TypedFilters
from k2tui.model import Decoding, Masking, Window
from k2tui.query import CapturedStream, Exported, FileFormat, Selection, Workers, export, load_file
from k2tui.query.mask_settings import masking_of
from k2tui.reading import MemoryBudget, Phase, Plan
from k2tui.temporary import TempResources
from k2tui.workspace.bell import Bell
from k2tui.workspace.feed import Feed, FileFeed, FileLoad, MissingFeed, RecordRef, StreamFeed, failure_of
from k2tui.workspace.investigation import SavedView, restore_tab
from k2tui.workspace.keeper import RunKeeper
from k2tui.workspace.marks import fingerprints
from k2tui.workspace.position import Position, estimate, locate
from k2tui.workspace.resume_file import KeptStream
from k2tui.workspace.view import MergedView, View

if TYPE_CHECKING:
    from k2tui.query.sql.database import SqlDatabase

_READ_MEMORY_BYTES = 72_000_000  # of replies, for all the reads together; their copies take as much again


class Workspace:
    """Owns the feeds, one for each open stream, and the views of them, which the app shows as tabs."""

    def __init__(self, settings: Settings, paths: Paths) -> None:
        self.paths = paths
        self.tabs: list[View] = []  # one for each feed
        self.all: MergedView | None = None  # it is there while two or more streams are open
        self.view: View | None = None  # the one on show
        self.filter = EVERYTHING  # the one in force, which a view takes when it is first shown
        self.plan: Plan | None = None  # the latest that was asked for, which a newly opened stream takes
        self.compared: Window | None = None  # for which every stream was last read, to find what changed
        self.bell: Bell | None = None  # None while it is off
        self.file_times = USUAL_TIMES  # how the open files were read
        self._early_notices: list[str] = []
        self._listener: Callable[[str], None] = self._early_notices.append
        self._tasks: dict[asyncio.Task[None], str] = {}  # the exit waits for these; for a read, its stream id
        self._memory = MemoryBudget(_READ_MEMORY_BYTES)
        self._disk = DiskCap(settings.capture_limit)
        self._closing = AsyncExitStack()
        self._sql: SqlDatabase | None = None
        self.preferences = Preferences(paths, lambda error: self._tell(str(error)))
        self.resources = TempResources(paths.journal, paths.captures, self._tell)
        self.workers = Workers()
        self.catalogue = Catalogue(settings, on_notice=self._tell)
        self.mask_fields = settings.mask_fields
        self._real_filters: dict[Filter, Filter] = {}  # by the masked filter that has taken each one's place
        self.masking: Masking | None = None  # None while it is off
        if settings.mask:
            self.masking = self.masking_to_share()
        self.typed = TypedFilters(self.masking)
        self.keeper = RunKeeper(self, self._tell)

    async def __aenter__(self) -> Self:
        for resource in (self.resources, self.workers, self.catalogue):
            await self._closing.enter_async_context(resource)
        self.keeper.start()
        return self

    async def __aexit__(self, *failure: Any) -> None:
        self._closing.push_async_callback(self._end_reads)
        self._closing.callback(self.keeper.stop)  # it runs first, while the marks are still there
        await self._closing.__aexit__(*failure)

    @property
    def settings(self) -> Settings:
        return self.catalogue.settings

    @property
    def feeds(self) -> list[Feed]:
        return [tab.feeds[0] for tab in self.tabs]

    @property
    def views(self) -> list[View]:
        if self.all:
            return [self.all, *self.tabs]
        return self.tabs

    @property
    def sql(self) -> "SqlDatabase":
        """The open streams as SQL tables. It is made when it is first needed, to keep start-up quick."""
        from k2tui.query.sql.database import SqlDatabase

        if self._sql is None:
            self._sql = SqlDatabase(self.resources.scratch, self.workers)
            self._closing.push_async_exit(self._sql)
        return self._sql

    def now_ms(self) -> int:
        """Returns the time by K2's clock, or by this machine's until K2 has replied."""
        return self.catalogue.clock.now_ms()

    def listen(self, listener: Callable[[str], None]) -> None:
        """Sends notices for the user to `listener`, starting with any that came before."""
        self._listener = listener
        while self._early_notices:
            listener(self._early_notices.pop(0))

    async def connect(self, settings: Settings) -> None:
        """Closes every tab, and goes over to another account or token."""
        self.close(self.feeds)
        self._disk.limit_bytes = settings.capture_limit
        self.mask_fields = (*self.mask_fields, *settings.mask_fields)
        self.set_masked(settings.mask or self.masking is not None)  # another profile never turns it off
        catalogue = Catalogue(settings, self.catalogue.budget, self._tell)
        self.catalogue = await self._closing.enter_async_context(catalogue)

    def feed_of(self, target: Target) -> StreamFeed | None:
        reads = (feed for feed in self.feeds if isinstance(feed, StreamFeed))
        return next((feed for feed in reads if feed.target.id == target.id), None)

    def holds(self, target: Target, window: Window) -> bool:
        """Returns whether the stream is open, and has or will have all its records in `window`."""
        feed = self.feed_of(target)
        return bool(feed and feed.snapshot().phase is not Phase.FAILED and feed.window & window == window)

    def view_of(self, feed: Feed) -> View:
        """Returns the feed's own tab."""
        return self.tabs[self.feeds.index(feed)]

    def read(self, target: Target, plan: Plan) -> StreamFeed:
        """Starts a read in the stream's tab, which it does not show. The user's work on the tab is kept."""
        self.catalogue.client(target)  # with no token, fail before an earlier read is thrown away
        self.compared = None
        feed = StreamFeed(
            target, plan, self._capture(), self.workers, self.catalogue, self.resources, self._memory
        )
        # An earlier read that is still ending may hold the stream's last place for a subscription.
        ending = [task for task, stream_id in self._tasks.items() if stream_id == target.id]
        self._track(feed.start(ending), target.id)
        missing = [
            old for old in self.feeds if isinstance(old, MissingFeed) and old.kept.stream_id == target.id
        ]
        if old := self.feed_of(target) or next(iter(missing), None):
            self._replace(old, feed)
        else:
            feed.stream.decoding = self.preferences.decoding(target.id)
            tab = self._add(feed)
            names = self.preferences.columns(target.id)
            if names is not None:
                with suppress(FilterError):  # the file was edited by hand
                    tab.chosen_columns = list(map(Field.parse, names))
        return feed

    def add_missing(self, kept: KeptStream, error: K2tuiError) -> Feed:
        """Opens a tab for a resumed stream that cannot be read, so that its notes are still shown."""
        feed = MissingFeed(kept, self._capture(), error)
        self._add(feed)
        return feed

    def open_files(
        self,
        paths: Sequence[Path],
        decoding: Decoding | None,
        times: TimeRules = USUAL_TIMES,
        *,
        with_filters: bool,
    ) -> asyncio.Task[None]:
        """Opens a tab for each stream in the files, as it comes to them, and shows the first or `all`.

        A `decoding` overrides the files' own. `with_filters` restores an investigation's filters and tab.
        Returns the task that loads them.
        """

        def decode_as_asked(stream: CapturedStream, asked: Decoding) -> None:
            stream.decoding = asked.over(stream.decoding)

        def open_stream(file: FileLoad, name: str) -> CapturedStream:
            title = self._unused_title(name)
            feed = file.feeds[name] = FileFeed(title, self._capture(), file, task)
            self._add(feed)
            if len(self.tabs) <= 2:
                self.show(self.views[0])
            if decoding:  # once the loader has set the file's own
                task.get_loop().call_soon(decode_as_asked, feed.stream, decoding)
            return feed.stream

        async def load() -> None:
            for path in paths:
                file = FileLoad(path, times)
                restore = partial(self._restore, file, with_filters=with_filters, is_alone=len(paths) == 1)
                loading = load_file(
                    file.path, self.workers, partial(open_stream, file), restore, times, self._tell
                )
                file.error = await failure_of(loading)
                if not file.feeds:
                    open_stream(file, file.path.name)  # an empty tab, to show the error in

        self.file_times = times
        task = asyncio.create_task(load())
        self._track(task, "")
        return task

    async def save(
        self,
        wanted: Filter | None,
        path: Path,
        form: FileFormat,
        masking: Masking | None = None,
        **options: Any,
    ) -> Exported:
        """Saves the tabs with the marks and the matches of `wanted`, if any. `options` are `export`'s."""
        feeds, selection = self.feeds, Selection(wanted, marked=True)
        masking = masking or self.masking
        saved = SavedView.of(self.views, self.view or self.views[0], selection, masking)
        streams = [feed.stream for feed in feeds]
        exported = await export(
            streams, self.workers, selection, path, form, view=saved, masking=masking, **options
        )
        for feed in feeds:
            feed.marks.set_saved()
            feed.download_seconds = 0
        self.keeper.update()
        return exported

    def show(self, view: View) -> None:
        self.view = view
        if view.has_own_filter:
            self.filter = view.filter
        view.set_filter(self.filter)
        view.catch_up()

    def close(self, feeds: Iterable[Feed]) -> None:
        """Closes the tabs of `feeds`, and deletes their subscriptions and captures."""
        closed = list(map(self.view_of, feeds))
        earlier = []  # the tab on show, and those to its left
        if self.view:
            earlier = self.views[: self.views.index(self.view) + 1]
        self.tabs = [tab for tab in self.tabs if tab not in closed]
        self._merge_tabs()
        for tab in closed:
            tab.search.close()
            self._close_feed(tab.feeds[0])
        self.view = None
        for view in (*reversed(earlier), *self.views):
            if view in self.views:
                self.show(view)
                break

    def set_filter(self, wanted: Filter) -> None:
        self.filter = wanted
        if self.view:
            self.view.set_filter(wanted)

    def set_decoding(self, feed: Feed, decoding: Decoding) -> None:
        """Changes how a stream is decoded, and remembers that for the next run."""
        feed.stream.decoding = decoding
        if feed.target:
            self.preferences.set_decoding(feed.target.id, decoding)
        for view in self.views:
            view.catch_up()

    def masking_to_share(self) -> Masking:
        """Returns the masking for a file, whether or not the screen is masked."""
        from k2tui.workspace.secret_filters import secrets_sought

        masking = masking_of(self.mask_fields, self.paths)
        if self.masking:
            return replace(masking, known=self.masking.known)
        known: dict[str, str] = {}
        for view in self.views:
            known |= secrets_sought(view, masking)
        return replace(masking, known=tuple(known.items()))

    def set_masked(self, is_masked: bool) -> None:
        """Masks every stream, or stops. Real values in the filters become pseudonyms, and later come back."""
        if is_masked:
            self.masking = self.masking_to_share()
        else:
            self.masking = None
        self.typed = TypedFilters(self.masking)
        for feed in self.feeds:
            feed.capture.set_masking(self.masking)
        self.adapt_filters()
        for view in self.views:
            view.catch_up()

    def adapt_filters(self) -> None:
        """Puts pseudonyms in every filter while masking is on, and the real values while it is off."""
        self.filter = self.adapted(self.filter)
        for view in self.views:
            if view.has_own_filter:
                view.set_filter(self.adapted(view.filter))

    def adapted(self, wanted: Filter) -> Filter:
        """Returns the filter that finds the same records under the present masking."""
        if self.masking is None:
            return self._real_filters.get(wanted, wanted)
        if self.typed.masked(wanted.expanded) == wanted.expanded:
            return wanted
        masked = self.typed.parse(wanted.expanded, partial(parse, now_ms=0))
        self._real_filters[masked] = wanted
        return masked

    def set_columns(self, view: View, columns: list[Field] | None) -> None:
        """Chooses a tab's columns, or with None the automatic ones. A stream's choice is remembered."""
        view.chosen_columns = columns
        if view is not self.all and (target := view.feeds[0].target):
            if columns is None:
                self.preferences.forget_columns(target.id)
            else:
                self.preferences.set_columns(target.id, list(map(str, columns)))

    async def locate(self, target: Target, subscription_id: str) -> Position:
        """Finds where a consumer is, or the replay that should reach it."""
        feed = self.feed_of(target)
        position = feed and await locate(subscription_id, self.catalogue, target, feed.reader, feed.capture)
        return position or await estimate(subscription_id, self.catalogue, target, self.resources)

    def finish_before_exit(self, task: asyncio.Task[Any]) -> None:
        """Has the exit cancel `task`, and keep the connections open until it has cleaned up."""
        self._track(task, "")

    def _tell(self, notice: str) -> None:
        self._listener(notice)

    def _unused_title(self, name: str) -> str:
        """Returns `name`, or the first of `name_2`, `name_3` and so on that no tab has."""
        taken = {feed.title for feed in self.feeds}
        title, number = name, 1
        while title in taken:
            number += 1
            title = f"{name}_{number}"
        return title

    def _capture(self) -> Capture:
        capture = Capture(self.resources.scratch(), self._disk)
        capture.set_masking(self.masking)
        return capture

    def _add(self, feed: Feed) -> View:
        self.tabs.append(tab := View([feed], self.workers))
        self._merge_tabs()
        return tab

    def _merge_tabs(self) -> None:
        if len(self.tabs) < 2:
            if self.all:
                self.all.search.close()
            self.all = None
        elif self.all:
            self.all.set_tabs(self.tabs)
        else:
            self.all = MergedView(self.tabs, self.workers)

    def _replace(self, old: Feed, new: Feed) -> None:
        new.stream.decoding = old.decoding
        new.marks.take_over(old.marks)
        for view in self.views:
            if (ref := view.viewport.resting) and ref.feed is old and new.plan.replay:
                for fingerprint in fingerprints(old.capture, [ref.row]).values():
                    new.finder.expect(fingerprint, partial(_restore_place, view, new))
            if old in view.feeds:
                feeds = list(view.feeds)
                feeds[feeds.index(old)] = new
                view.set_feeds(feeds)
        self._close_feed(old)

    def _close_feed(self, feed: Feed) -> None:
        feed.close()
        if self._sql:
            self._sql.forget(feed.stream)

    def _restore(self, file: FileLoad, raw: Raw, *, with_filters: bool, is_alone: bool) -> None:
        file.has_view = True
        try:
            saved = SavedView.read(raw)
        except FileError as error:
            self._tell(str(error))
            return
        views: dict[str | None, View | None] = {name: self.view_of(feed) for name, feed in file.feeds.items()}
        if is_alone:  # with other files open, `all` is not the tab that this file saved
            views[None] = self.all
        for tab in saved.tabs:
            if view := views.get(tab.stream):
                restore_tab(view, tab, file.feeds, with_filter=with_filters)
        self.adapt_filters()
        shown = self.view
        if is_alone and with_filters:
            shown = views.get(saved.current) or shown
        if shown:
            self.show(shown)

    def _track(self, task: asyncio.Task[None], stream_id: str) -> None:
        self._tasks[task] = stream_id
        task.add_done_callback(self._tasks.pop)

    async def _end_reads(self) -> None:
        self.close(self.feeds)
        for task in [task for task, stream_id in self._tasks.items() if not stream_id]:
            task.cancel()
        if self._tasks:
            await outlast_cancellation(asyncio.create_task(asyncio.wait(set(self._tasks))))


def _restore_place(view: View, feed: Feed, row: int) -> None:
    if view.viewport.resting is None and not view.viewport.following:  # else the user has moved meanwhile
        view.viewport.rest_on(RecordRef(feed, row))
