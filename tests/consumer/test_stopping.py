import asyncio
from contextlib import suppress

import pytest

from k2tui.consumer import Backoff, Consumer, worker
from k2tui.errors import UsageError
from tests.consumer.conftest import Blocked, Collector, numbered, numbers

AN_HOUR = Backoff(3600, 3600)


def is_given_back(orders, count):
    return (orders.lag("billing"), orders.subscription("billing").leases) == (count, {})


@pytest.fixture
def busy(orders, start):
    """Starts a consumer whose handler is at work on the first of two batches."""
    orders.append(numbered(2))

    async def begin(**options):
        handler = Blocked()
        running = start(handler, max_records=1, **options)
        await running.until(lambda: handler.batches)
        return running, handler

    return begin


async def test_a_stop_waits_for_the_handler_and_takes_no_more(orders, busy):
    running, handler = await busy()
    running.consumer.stop()
    await running.until(lambda: running.stats.state == "stopping")
    handler.go.set()
    assert (await running.ended()).acks == len(handler.batches) == 1
    assert is_given_back(orders, 1)


@pytest.mark.parametrize("limit", [0, 0.01])
async def test_past_the_limit_the_handler_is_cancelled_and_its_batch_nacked(orders, busy, limit):
    running, handler = await busy(stop_timeout=limit)
    stats = await running.stop()
    assert (handler.cancelled, stats.acks, stats.nacks, stats.in_flight) == (1, 0, 1, 0)
    assert is_given_back(orders, 2)


async def test_cancelling_the_task_is_a_stop(orders, busy):
    running, handler = await busy()
    running.task.cancel()
    await running.until(lambda: running.stats.state == "stopping")
    handler.go.set()
    with pytest.raises(asyncio.CancelledError):
        await running.ended()
    assert is_given_back(orders, 1)


async def test_cancelling_it_twice_ends_the_wait(orders, busy):
    running, handler = await busy(stop_timeout=3600)
    running.task.cancel()
    await running.until(lambda: running.stats.state == "stopping")
    running.task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running.ended()
    assert handler.cancelled == 1
    assert is_given_back(orders, 2)


async def test_a_stop_before_run_sends_nothing_and_a_consumer_runs_once(k2, orders, connect):
    consumer = Consumer(connect(orders), "billing")
    consumer.stop()
    await consumer.run(Collector())
    assert (consumer.stats().state, k2.audit.requests) == ("stopped", {})
    with pytest.raises(UsageError, match="already been run"):
        await consumer.run(Collector())


@pytest.mark.parametrize("from_thread", [False, True])
async def test_a_handler_may_stop_its_consumer(orders, start, from_thread):
    orders.append(numbered(2))

    async def handle(batch):
        if from_thread:
            await asyncio.to_thread(running.consumer.stop)
        else:
            running.consumer.stop()

    running = start(handle, max_records=1)
    assert (await running.ended()).acks == 1
    assert is_given_back(orders, 1)


async def test_a_batch_that_arrives_after_the_stop_is_given_back_unhandled(k2, orders, start):
    orders.append(numbered(1))
    hold, handler = k2.hold("consume"), Collector()
    running = start(handler)
    await running.until(hold.reached.is_set)
    running.consumer.stop()
    await running.until(lambda: running.stats.state == "stopping")
    hold.release()
    await running.ended()
    assert handler.batches == []
    assert is_given_back(orders, 1)


async def test_a_stop_cuts_short_the_idle_and_failure_waits(orders, start):
    orders.append(numbered(1))
    options = {"idle_backoff": AN_HOUR, "failure_backoff": AN_HOUR, "stop_timeout": 3600}
    running = start(Collector(poison=[0]), concurrency=3, **options)
    await running.until(lambda: running.problems and running.stats.idle_polls == 2)
    await running.stop()
    assert is_given_back(orders, 1)


@pytest.mark.parametrize("route", ["list_subscriptions", "consume"])
async def test_a_stop_ends_the_retries_of_an_outage(k2, start, route):
    k2.switches.faults, k2.switches.fault_routes, k2.switches.fault_kinds = 1, [route], ["html"]
    running = start(Collector(), stop_timeout=3600)
    await running.until(lambda: running.problems)
    assert (await running.stop()).state == "stopped"


async def test_an_ack_that_never_gets_through_does_not_hold_up_the_stop(k2, orders, start, monkeypatch):
    monkeypatch.setattr(worker, "GRACE_SECONDS", 0.02)
    orders.append(numbered(1))
    k2.switches.faults, k2.switches.fault_routes, k2.switches.fault_kinds = 1, ["ack"], [10211]
    running = start(Collector(), stop_timeout=0.01, worker_prefix="pod")
    await running.until(lambda: running.problems)
    assert (await running.stop()).acks == 0
    heir = Collector()
    running = start(heir, worker_prefix="pod")
    await running.until(lambda: heir.handled)
    k2.switches.faults = 0  # no sooner, since the first consumer's last ack may still have been on its way
    await running.drain(orders)
    assert numbers(heir.handled) == [0]


async def test_a_handler_that_will_not_be_cancelled_is_left_and_named(k2, orders, start, monkeypatch, caplog):
    monkeypatch.setattr(worker, "GRACE_SECONDS", 0.02)
    orders.append(numbered(1))
    started, go = asyncio.Event(), asyncio.Event()

    async def stubborn(batch):
        started.set()
        while not go.is_set():
            with suppress(asyncio.CancelledError):
                await go.wait()

    running = start(stubborn, stop_timeout=0)
    await running.until(started.is_set)
    await running.stop()
    go.set()
    assert "stubborn" in caplog.text
    assert k2.audit.requests["ack"] == 0
