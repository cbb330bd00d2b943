"""Feeds and views over given records, on real captures and worker processes."""

import pytest

from k2tui.account.catalogue import Target
from k2tui.capture import Capture
from k2tui.reading import Phase, Plan, Progress
from k2tui.workspace.feed import Feed
from k2tui.workspace.view import View
from tests.support.captures import add, filter_of, workers
from tests.support.waiting import caught_up

__all__ = ["workers"]


class GivenFeed(Feed):
    """The test appends to its capture."""

    def snapshot(self):
        return Progress(Phase.LIVE)

    def close(self):
        self.stream.close()


async def apply(view, text):
    view.set_filter(filter_of(text))
    await caught_up(view.search)


@pytest.fixture
async def view_of(workers, tmp_path_factory):
    """`await view_of(records, more_records, filter="a filter")` gives a view with a feed for each list."""
    views = []

    async def start(*logs, filter="", cap=10**9, live=True, block_records=100):
        feeds = []
        for number, records in enumerate(logs):
            capture = Capture(tmp_path_factory.mktemp("capture"), cap, rolling=True)
            feeds.append(feed := GivenFeed(f"stream{number}", Plan(), capture))
            feed.target = Target(feed.title, feed.title, "") if live else None
            add(capture, records, block_records)
        views.append(view := View(feeds, workers))
        view.viewport.height = 5
        await apply(view, filter)
        return view

    yield start
    for view in views:
        await caught_up(view.search)
        view.search.close()
        for feed in view.feeds:
            feed.close()
