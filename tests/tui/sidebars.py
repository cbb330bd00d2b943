"""Shows the sidebar alone, connected to the local K2."""

from contextlib import asynccontextmanager

from k2tui.tui.sidebar import Sidebar
from tests.support.account import connected
from tests.tui.harness import screen_text, show, until


@asynccontextmanager
async def showing_sidebar(k2, *permissions, loaded=True, **options):
    async with connected(k2, *permissions, **options) as (catalogue, resources):
        sidebar = Sidebar(catalogue, resources)
        sidebar.styles.width = 28
        async with show(sidebar) as pilot:
            await until(pilot, lambda: not loaded or "Loading…" not in screen_text(pilot.app))
            await pilot.pause()
            yield pilot, sidebar


def sent(pilot, kind):
    return [message for message in pilot.app.messages if isinstance(message, kind)]
