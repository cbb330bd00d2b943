"""Runs the whole app in the test's own event loop, on a local K2 or on saved records."""

from contextlib import asynccontextmanager

from k2tui.config import Paths, Settings
from k2tui.model import Token
from k2tui.reading import Phase, Plan
from k2tui.tui.app import K2App
from k2tui.tui.launch import Launch
from k2tui.workspace.workspace import Workspace
from tests.tui.harness import until

REPLAY = Plan(replay=True)


def settings_for(k2, stream=None, *, token=None, **more):
    given = {"token": Token(token or k2.token), "account_id": k2.account_id, "api_base_url": k2.api_base_url}
    return Settings(stream=stream, **given | more)


@asynccontextmanager
async def running(settings=None, *, size=(120, 36), **launch):
    """`running(settings_for(k2, "orders"), plan=REPLAY)`, or `running(file=path)`. It gives a pilot."""
    async with Workspace(settings or Settings(), Paths.default()) as workspace:
        app = K2App(workspace, Launch(**launch))
        async with app.run_test(size=size, notifications=True) as pilot:
            yield pilot


def desk(pilot):
    """The main screen's parts: `.records` (with `.feed`, `.box` and `.table`), `.detail` and `.sidebar`."""
    return pilot.app.screen_stack[0].desk


async def settled(pilot):
    """Waits until the read has caught up or ended, and the screen shows all that the filter finds."""
    records = desk(pilot).records
    await until(pilot, lambda: records.feed and records.feed.snapshot().phase not in _CATCHING_UP)
    await pilot.pause()
    await records.feed.search.settled()
    await until(pilot, lambda: not records.is_refiltering)
    desk(pilot).screen.tick()
    await pilot.pause()


_CATCHING_UP = (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING)
