"""Whatever dies or fails, each record is handled or in the sink by the time that K2 has its ack."""

import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from k2tui.consumer import DeadLetter, MemoryDedupe
from tests.consumer.conftest import numbered, numbers
from tests.consumer.victim import KILLED, POISON, Victim
from tests.support.waiting import DEADLINE, wait_until

COUNT = 9


@pytest.fixture
def doomed(k2, orders, tmp_path):
    orders.append(numbered(COUNT))
    processes = []

    def spawn(step):
        command = [sys.executable, "-m", "tests.consumer.victim", tmp_path, step]
        processes.append(
            subprocess.Popen([*command, k2.endpoint(orders), k2.token], cwd=Path(__file__).parents[2])
        )
        return processes[0]

    yield spawn
    for process in processes:
        process.kill()
        process.wait()


async def finish_the_job(orders, start, folder):
    heir = Victim(folder)
    await start(heir.handle, **heir.options).drain(orders)
    assert set(map(int, heir.read("handled"))) == set(range(COUNT)) - {POISON}
    assert set(map(int, heir.read("dead"))) == {POISON}
    return heir


@pytest.mark.parametrize(
    "step",
    [
        *("received", "reading ids", "before handled", "after handled", "end of handler"),
        *("before stored", "after stored", "after ack", "after nack", "before dead", "after dead"),
    ],
)
async def test_a_process_that_dies_at_any_step_loses_nothing(doomed, orders, start, tmp_path, step):
    assert doomed(step).wait(DEADLINE) == KILLED
    assert orders.lag("billing") > 0
    heir = await finish_the_job(orders, start, tmp_path)
    is_repeated = step in ("after handled", "end of handler", "before stored")
    assert heir.read("handled").count("0") == 1 + is_repeated


@pytest.mark.parametrize("route", ["create_subscription", "consume", "ack", "nack"])
async def test_a_process_killed_during_a_request_loses_nothing(k2, doomed, orders, start, tmp_path, route):
    hold = k2.hold(route)
    process = doomed("never")
    wait_until(hold.reached.is_set)
    process.kill()
    process.wait()
    hold.release()
    await finish_the_job(orders, start, tmp_path)


async def test_another_prefix_gets_a_dead_workers_batch_once_its_lease_ends(
    k2, doomed, orders, start, tmp_path
):
    doomed("received").wait(DEADLINE)
    heir = Victim(tmp_path)
    running = start(heir.handle, **heir.options | {"worker_prefix": "other"})
    await running.until(lambda: running.stats.idle_polls)
    assert "0" not in heir.read("handled")
    k2.advance(301)
    await running.drain(orders)
    assert heir.read("handled")[-3:] == ["0", "1", "2"]


class Chaos(MemoryDedupe):
    """A handler, store and sink that fail at random, before or after their work, and expire leases."""

    def __init__(self, k2, seed):
        super().__init__()
        self.k2, self.random, self.done = k2, Random(seed), set()

    def mishap(self, failures=0.1):
        roll = self.random.random()
        if roll < failures:
            raise OSError("a passing fault")
        if roll > 0.97:
            self.k2.advance(301)

    async def handle(self, batch):
        for number in numbers(batch.records):
            self.mishap()
            if number % 25 == 0:
                raise ValueError("poison")
            self.done.add(number)

    async def sink(self, letters):
        for letter in letters:
            self.mishap(failures=0.5)
            self.done.add(int(letter.record.content))

    async def seen(self, subscription_id, ids):
        self.mishap()
        return await super().seen(subscription_id, ids)

    async def add(self, subscription_id, ids):
        self.mishap()
        await super().add(subscription_id, ids)
        self.mishap()


@pytest.mark.parametrize("seed", range(3))
async def test_nothing_is_lost_when_everything_fails_at_random(k2, orders, start, seed):
    orders.append(numbered(100) + numbered(20, 40))
    k2.switches.faults, k2.switches.short_batches = 0.2, 0.3
    chaos = Chaos(k2, seed)
    options = {"concurrency": 4, "max_records": 5, "extend_every": 0.002}
    running = start(chaos.handle, dedupe=chaos, dead_letter=DeadLetter(chaos.sink, 2), **options)
    await running.drain(orders)
    assert chaos.done == set(range(100))
    assert {"consume", "handler", "dedupe"} <= set(running.steps)
