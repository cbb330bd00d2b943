"""Shows the sidebar alone, connected to the local K2."""

from contextlib import asynccontextmanager

from k2tui.tui.sidebar import Sidebar
from tests.support.account import connected
from tests.tui.harness import show, until, until_gone


@asynccontextmanager
async def showing_sidebar(k2, *permissions, loaded=True, **options):
    async with connected(k2, *permissions, **options) as (catalogue, resources):
        sidebar = Sidebar(catalogue, resources)
        sidebar.styles.width = 28
        async with show(sidebar) as pilot:
            if loaded:
                await until(pilot, lambda: _has_loaded(sidebar))
                await until_gone(pilot, "Loading…")
            await pilot.pause()
            yield pilot, sidebar


def _has_loaded(sidebar):
    """The screen cannot tell: for a moment between the two lists, neither says that it is loading."""
    if sidebar.selected is None:
        return sidebar.streams.listed is not None or sidebar.streams.problem
    stream = sidebar.subscriptions.stream
    return stream and (stream.view.subscriptions is not None or stream.view.problem)


def sent(pilot, kind):
    return [message for message in pilot.app.messages if isinstance(message, kind)]
