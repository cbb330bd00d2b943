"""Runs the real reader against a local K2, into a list, with its waits made short."""

import asyncio
import time
from contextlib import AsyncExitStack

from k2tui.api import Backoff, RetryPolicy, StreamClient
from k2tui.model import Gap, Lag, Window
from k2tui.reading import Plan, Reader, Source, Tuning
from k2tui.temporary import TempResources

MINUTE = 60_000
HOUR = 60 * MINUTE
QUICK = Backoff(0.001, 0.005)


def log_of(stamps, size=0):
    """Records that each tell their place in the log."""
    return [(stamp, b"%d %s" % (place, b"x" * size), {}) for place, stamp in enumerate(stamps)]


def within(log, window):
    return [entry for entry in log if entry[0] in window]


class Read:
    """A reader and its sink. `out` holds the records, and `events` the gaps among them too."""

    needs_order = True

    def __init__(self, source, plan, tuning):
        self.events = []
        self.on_put = None
        self.reader = Reader(source, plan, self, tuning)
        self.task = asyncio.create_task(self.reader.run())

    def __await__(self):
        yield from asyncio.wait_for(self.task, 60).__await__()
        return self

    @property
    def out(self):
        return [event for event in self.events if not isinstance(event, Gap)]

    @property
    def gaps(self):
        return [event for event in self.events if isinstance(event, Gap)]

    @property
    def progress(self):
        if self.task.done() and not self.task.cancelled() and not self.reader.snapshot().error:
            self.task.result()
        return self.reader.snapshot()

    def transform(self, blocks):
        return [record for block in blocks for record in block.records]

    async def compute(self, function, *arguments):
        return function(*arguments)

    async def put(self, records):
        self.events += [(record.timestamp_ms, record.content, record.headers) for record in records]
        if self.on_put:
            await self.on_put()
        return True

    def mark(self, gap):
        self.events.append(gap)


class Rig:
    def __init__(self, k2, folder):
        self.k2 = k2
        self.run = TempResources(folder / "journal", folder / "captures")
        self._slept = 0
        self._closing = AsyncExitStack()

    async def __aenter__(self):
        await self._closing.enter_async_context(self.run)
        return self

    async def __aexit__(self, *_):
        await self._closing.aclose()

    def sleep_laptop(self, seconds):
        """Moves both clocks on, and runs nothing meanwhile."""
        self._slept += seconds
        self.k2.advance(seconds)

    def replay(self, stream, window=Window(), *, follow=False, skip=True, **tuning):  # noqa: B008
        return self.read(stream, Plan(window, True, follow, skip), **tuning)

    def read(self, stream, plan=Plan(), **tuning):  # noqa: B008
        async def lag(subscription_id):
            switches = self.k2.switches
            if switches.lag != "available":
                return Lag(switches.lag)
            subscription = stream.subscriptions.get(subscription_id)
            if subscription is None:
                return Lag()
            return Lag("available", stream.lag(subscription.name) + switches.lag_excess)

        client = StreamClient(
            stream.id, self.k2.token, self.k2.endpoint(stream), retry=RetryPolicy(50, QUICK)
        )
        self._closing.push_async_exit(client)
        quick = {"backoff": QUICK, "poll": Backoff(0.002, 0.01), "quiet_at_zero_lag": 0.05}
        quick |= {"quiet_without_lag": 0.3, "quiet_despite_lag": 30}
        quick |= {"batch_records": 10, "clock": lambda: time.time() + self._slept}
        source = Source(self.run, client, lag, retention_seconds=stream.settings["retention_seconds"])
        read = Read(source, plan, Tuning(**quick | tuning))
        self._closing.push_async_callback(_end, read.task)
        return read


async def _end(task):
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
