"""Settings, catalogues and runs that point at the local K2, and subscriptions of each kind to find there."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

from k2tui.account.catalogue import Catalogue
from k2tui.config import Flags, Paths, load_settings
from k2tui.temporary import TempResources
from k2tui.units import now_ms

DAY = 86_400

_SUBSCRIBE_AND_DIE = """
import asyncio, os, sys
from k2tui.api import StreamClient
from k2tui.config import Paths
from k2tui.temporary import TempResources

async def main(paths=Paths.default()):
    run = TempResources(paths.journal, paths.captures)
    async with run.subscription(StreamClient(*sys.argv[1:]), "tail", "latest") as made:
        print(made.name, flush=True)
        os._exit(0)

asyncio.run(main())
"""


def settings_for(k2, *permissions, env=None, folder=None, **flags):
    """With no permissions named, the token has them all."""
    environ = k2.env(k2.token_for(*permissions) if permissions else None) | (env or {})
    paths = Paths.default()
    return load_settings(Flags(**flags), environ, paths, folder or paths.config)


def catalogue_for(k2, *permissions, budget=None, **options):
    return Catalogue(settings_for(k2, *permissions, **options), budget)


def new_run():
    paths = Paths.default()
    return TempResources(paths.journal, paths.captures)


@asynccontextmanager
async def connected(k2, *permissions, **options):
    async with catalogue_for(k2, *permissions, **options) as catalogue, new_run() as run:
        yield catalogue, run


def grow(stream, count):
    """Adds records that are a day old: retained, and too old to be a paused reader's."""
    stream.append([(now_ms() - DAY * 1000, b"x", {})] * count)


def read(stream, name, count):
    """As if a consumer elsewhere had acked so many records."""
    stream.subscription(name).cursor += count


def leave_orphan(k2, stream):
    """The name of a subscription whose k2tui ended with no clean-up."""
    command = [sys.executable, "-c", _SUBSCRIBE_AND_DIE, stream.id, k2.token, k2.endpoint(stream)]
    return subprocess.check_output(command, text=True).strip()


class Clock:
    """Seconds that pass only when told to."""

    def __init__(self, on_sleep=lambda: None):
        self.seconds = 0.0
        self._on_sleep = on_sleep

    def __call__(self):
        return self.seconds

    async def sleep(self, seconds):
        self.seconds += seconds
        self._on_sleep()
        await asyncio.sleep(0)
