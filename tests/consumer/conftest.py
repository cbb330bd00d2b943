"""A stream, a client for it, and consumers that wait only for moments."""

import asyncio

import pytest

from k2tui.api import Backoff, RetryPolicy, StreamClient
from k2tui.consumer import Consumer
from tests.support.waiting import DEADLINE, eventually

BRIEF = Backoff(0.001, 0.005)


def numbered(count, start=0):
    return [(1000 + n, b"%d" % n, {"k2kit-id": f"id-{n}"}) for n in range(start, start + count)]


def numbers(records):
    return [int(record.content) for record in records]


class Collector:
    """A handler that keeps its batches, and fails those that hold a `poison` number."""

    def __init__(self, poison=()):
        self.poison = set(poison)
        self.batches = []
        self.handled = []

    async def __call__(self, batch):
        self.batches.append(batch)
        if bad := self.poison and self.poison.intersection(numbers(batch.records)):
            raise ValueError(f"cannot take {min(bad)}")
        self.handled += batch.records


class Blocked:
    """A handler that does not return until it is let go."""

    def __init__(self):
        self.batches = []
        self.cancelled = 0
        self.go = asyncio.Event()

    async def __call__(self, batch):
        self.batches.append(batch)
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise


class Running:
    def __init__(self, consumer, handler, problems):
        self.consumer = consumer
        self.problems = problems
        self.task = asyncio.create_task(consumer.run(handler))

    @property
    def stats(self):
        return self.consumer.stats()

    @property
    def steps(self):
        return [problem.step for problem in self.problems]

    async def until(self, condition):
        await eventually(lambda: condition() or (self.task.done() and self.task.result()))

    async def ended(self):
        await asyncio.wait([self.task], timeout=DEADLINE)
        self.task.result()
        return self.stats

    async def stop(self):
        self.consumer.stop()
        return await self.ended()

    async def drain(self, stream, name="billing"):
        """Stops once K2 has had an ack for every record."""
        await self.until(lambda: stream.subscription(name) and stream.lag(name) == 0)
        return await self.stop()


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


@pytest.fixture
async def connect(k2):
    clients = []

    def make(stream):
        clients.append(
            StreamClient(stream.id, k2.token, k2.endpoint(stream), retry=RetryPolicy(backoff=BRIEF))
        )
        return clients[-1]

    yield make
    for client in clients:
        await client.aclose()


@pytest.fixture
async def start(orders, connect):
    """Runs a consumer of `orders`. One that leaves a task behind fails the test."""
    started = []

    def run(handler, name="billing", **options):
        problems = []
        usual = {"idle_backoff": BRIEF, "failure_backoff": BRIEF, "on_error": problems.append}
        started.append(Running(Consumer(connect(orders), name, **usual | options), handler, problems))
        return started[-1]

    yield run
    for running in started:
        while running.task.cancel():
            await asyncio.wait([running.task], timeout=0.01)
    await eventually(lambda: asyncio.all_tasks() == {asyncio.current_task()})
