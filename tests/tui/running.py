"""Runs the whole app in the test's own event loop, on a local K2 or on saved records."""

from contextlib import asynccontextmanager

from k2tui.config import Paths, Settings
from k2tui.model import Token
from k2tui.reading import Phase, Plan
from k2tui.tui.app import K2App
from k2tui.tui.context import Launch
from k2tui.workspace.workspace import Workspace
from tests.support.waiting import caught_up
from tests.tui.harness import until

REPLAY = Plan(replay=True)


def settings_for(k2, stream=None, *, token=None, **more):
    given = {"token": Token(token or k2.token), "account_id": k2.account_id, "api_base_url": k2.api_base_url}
    return Settings(stream=stream, **given | more)


@asynccontextmanager
async def running(settings=None, *, size=(120, 36), file=None, **launch):
    """`running(settings_for(k2, "orders"), plan=REPLAY)`, or `running(file=path)`. It gives a pilot."""
    async with Workspace(settings or Settings(), Paths.default()) as workspace:
        app = K2App(workspace, Launch(**{"files": (file,) if file else ()} | launch))
        async with app.run_test(size=size, notifications=True) as pilot:
            yield pilot


def context(pilot):
    """The main screen's parts: `.workspace`, `.records` (with `.box` and `.table`), `.detail`, `.sidebar`."""
    return pilot.app.screen_stack[0].context


def view(pilot):
    """The tab on show."""
    return context(pilot).workspace.view


def listed(pilot):
    """The records that the filter finds in the tab on show."""
    matches = view(pilot).viewport.matches
    return [ref.record for ref in matches.between(0, len(matches))]


async def settled(pilot):
    """Waits until the read has caught up or ended, and the screen shows all that the filter finds."""
    await until(
        pilot,
        lambda: view(pilot) and all(feed.snapshot().phase not in _CATCHING_UP for feed in view(pilot).feeds),
    )
    await pilot.pause()
    await caught_up(view(pilot).search)
    await until(pilot, lambda: not context(pilot).records.is_refiltering)
    context(pilot).screen.tick()
    await pilot.pause()


_CATCHING_UP = (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING)
