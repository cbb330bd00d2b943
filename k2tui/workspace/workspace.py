"""Everything that the app has open, held outside the app so that it is given back however that ends."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from k2tui.account.catalogue import Catalogue, Target
from k2tui.capture import Capture
from k2tui.config import Paths, Preferences, Settings
from k2tui.query import Workers
from k2tui.reading import Plan
from k2tui.temporary import TempResources
from k2tui.temporary.resources import outlast_cancellation
from k2tui.workspace.feed import Feed, FileFeed, StreamFeed


class Workspace:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        self.paths = paths
        self.feed: Feed | None = None
        self._unheard: list[str] = []
        self._listener: Callable[[str], None] = self._unheard.append
        self._filling: set[asyncio.Task[None]] = set()
        self._closing = AsyncExitStack()
        self.preferences = Preferences(paths, lambda error: self._listener(str(error)))
        self.run = TempResources(paths.journal, paths.captures, lambda notice: self._listener(notice))
        self.workers = Workers()
        self.catalogue = Catalogue(settings)

    async def __aenter__(self) -> Self:
        for resource in (self.run, self.workers, self.catalogue):
            await self._closing.enter_async_context(resource)
        return self

    async def __aexit__(self, *failure: Any) -> None:
        self._closing.push_async_callback(self._end_reads)
        await self._closing.__aexit__(*failure)

    @property
    def settings(self) -> Settings:
        return self.catalogue.settings

    def listen(self, listener: Callable[[str], None]) -> None:
        """Sends notices for the user to `listener`, starting with any that came before."""
        self._listener = listener
        while self._unheard:
            listener(self._unheard.pop(0))

    async def connect(self, settings: Settings) -> None:
        """Goes over to another account or token."""
        self.close_feed()
        self.catalogue = await self._closing.enter_async_context(Catalogue(settings, self.catalogue.budget))

    async def read(self, target: Target, plan: Plan) -> Feed:
        self.catalogue.client(target)  # with no token, fail before the present feed is thrown away
        feed = StreamFeed(target, plan, self._capture(), self.workers, self.catalogue, self.run)
        return self._replace_feed(feed)

    async def open_file(self, path: Path) -> Feed:
        return self._replace_feed(FileFeed(path, self._capture(), self.workers))

    def close_feed(self) -> None:
        if self.feed:
            self.feed.close()
            self.feed = None

    def _capture(self) -> Capture:
        return Capture(self.run.scratch(), self.settings.capture_limit)

    def _replace_feed(self, feed: Feed) -> Feed:
        self.close_feed()
        self.feed = feed
        earlier = set(self._filling)  # their subscriptions may hold the stream's last place
        task = feed.start(after=earlier)
        self._filling.add(task)
        task.add_done_callback(self._filling.discard)
        return feed

    async def _end_reads(self) -> None:
        self.close_feed()
        if self._filling:
            await outlast_cancellation(asyncio.create_task(asyncio.wait(set(self._filling))))
