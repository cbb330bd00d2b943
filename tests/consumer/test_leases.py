import asyncio
import gc
import sys

import pytest

from k2tui.consumer import DeadLetter, MemoryDedupe, worker
from k2tui.errors import AccessDenied, LeaseLost
from tests.consumer.conftest import Blocked, Collector, numbered, numbers


@pytest.fixture(autouse=True)
def _one_record(orders):
    orders.append(numbered(1))


def lease_end(orders):
    (held,) = orders.subscription("billing").leases.values()
    return held.until_ms


async def test_a_lease_is_extended_for_as_long_as_the_handler_runs(k2, orders, start):
    handler = Blocked()
    running = start(handler, extend_every=0.005)
    await running.until(lambda: handler.batches)
    for _ in range(3):
        k2.advance(200)
        await running.until(lambda: lease_end(orders) > k2.now_ms() + 200_000)
    handler.go.set()
    stats = await running.drain(orders)
    assert (stats.batches, stats.acks, stats.errors) == (1, 1, 0)


async def test_each_extend_puts_off_the_time_when_the_lease_is_given_up(k2, start, monkeypatch):
    loop, skipped = asyncio.get_running_loop(), 0
    monkeypatch.setattr(loop, "time", lambda clock=loop.time: clock() + skipped)
    monkeypatch.setattr(worker, "LEASE_SECONDS", 24)
    handler = Blocked()
    running = start(handler, extend_every=0.005)
    for _ in range(5):
        asked = k2.audit.requests["extend"]
        await running.until(lambda asked=asked: k2.audit.requests["extend"] > asked + 1)
        skipped += 8
    assert handler.cancelled == 0


async def test_a_quick_handler_costs_no_extend(k2, orders, start):
    await start(Collector()).drain(orders)
    assert k2.audit.requests["extend"] == 0


async def test_a_short_lease_is_extended_early_and_a_failed_extend_is_soon_retried(k2, start, monkeypatch):
    # On this clock the lease is about to end. Only the first extend can be hurried by that.
    clock = iter([lambda: lease_end(k2.streams["orders"]) - 150])
    monkeypatch.setattr(worker, "now_ms", lambda: next(clock, k2.now_ms)())
    k2.script("extend", 10211, "html", "dropped")
    running = start(Blocked(), extend_every=299)
    await running.until(lambda: k2.audit.requests["extend"] == 4)
    assert running.steps == ["extend"] * 3


async def test_a_lost_lease_cancels_the_handler_and_settles_nothing(k2, orders, start):
    handler = Blocked()
    running = start(handler, extend_every=0.005)
    await running.until(lambda: handler.batches)
    k2.advance(301)
    await running.until(lambda: len(handler.batches) == 2)
    assert (handler.cancelled, handler.batches[1].attempt, running.stats.lost_leases) == (1, 2, 1)
    assert k2.audit.requests["ack"] == k2.audit.requests["nack"] == 0
    assert isinstance(running.problems[0].error, LeaseLost)


async def test_a_handler_that_swallows_its_cancelling_has_not_succeeded(k2, orders, start):
    attempts = []

    async def handle(batch):
        attempts.append(batch.attempt)
        if batch.attempt == 1:
            k2.advance(301)
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                return

    stats = await start(handle, extend_every=0.005, dedupe=MemoryDedupe()).drain(orders)
    assert (attempts, stats.acks, stats.duplicates) == ([1, 2], 1, 0)


async def test_a_lease_that_cannot_be_extended_is_given_up_when_it_must_have_ended(k2, start, monkeypatch):
    monkeypatch.setattr(worker, "LEASE_SECONDS", 0.05)
    k2.switches.faults, k2.switches.fault_routes, k2.switches.fault_kinds = 1, ["extend"], [10211]
    handler = Blocked()
    running = start(handler, extend_every=0.005)
    await running.until(lambda: running.stats.lost_leases)
    assert handler.cancelled
    assert any("ran out" in str(problem.error) for problem in running.problems)


async def test_a_lease_lost_in_the_sink_cancels_it(k2, start):
    sink = Blocked()
    running = start(Collector(poison=[0]), dead_letter=DeadLetter(sink, 1), extend_every=0.005)
    await running.until(lambda: sink.batches)
    k2.advance(301)
    await running.until(lambda: sink.cancelled)
    assert (k2.audit.requests["ack"], running.stats.dead_letters) == (0, 0)


async def test_a_handlers_own_lease_error_is_an_ordinary_failure(orders, start):
    async def handle(batch):
        if batch.attempt == 1:
            raise LeaseLost("from another stream")

    stats = await start(handle).drain(orders)
    assert (stats.nacks, stats.lost_leases) == (1, 0)


async def test_an_extend_refused_for_good_stops_the_run_after_the_handler(k2, orders, start):
    k2.script("extend", 10209)
    handler = Blocked()
    running = start(handler, extend_every=0.005)
    await running.until(lambda: running.stats.state == "stopping")
    handler.go.set()
    with pytest.raises(AccessDenied):
        await running.ended()
    assert (handler.cancelled, orders.lag("billing")) == (0, 0)


async def test_an_ack_is_retried_and_the_handler_is_not(k2, orders, start):
    k2.script("ack", *[10211] * 10, "html", "dropped", "lost", "cut")
    handler = Collector()
    running = start(handler)
    stats = await running.drain(orders)
    assert (numbers(handler.handled), stats.acks, running.steps) == ([0], 1, ["ack"] * 14)


async def test_a_nack_is_retried(k2, start):
    k2.script("nack", 10211, "dropped")
    handler = Collector(poison=[0])
    running = start(handler)
    await running.until(lambda: len(handler.batches) > 1)
    assert running.steps[:3] == ["handler", "nack", "nack"]
    assert handler.batches[0].id != handler.batches[1].id


@pytest.mark.parametrize(("dedupe", "handled"), [(None, [0, 0]), (MemoryDedupe(), [0])])
async def test_an_ack_that_comes_too_late_brings_a_repeat(k2, orders, start, dedupe, handled):
    k2.script("ack", 10211)
    handler = Collector()
    await start(handler, dedupe=dedupe, on_error=lambda _: k2.advance(301)).drain(orders)
    assert numbers(handler.handled) == handled


async def test_a_settled_batch_is_freed_without_waiting_for_a_collection(orders, start):
    kept = []

    async def keep(batch):
        kept.append(batch.records[0])

    gc.disable()
    try:
        running = start(keep)
        await running.until(lambda: running.stats.idle_polls)
        references = sys.getrefcount(kept.pop())
    finally:
        gc.enable()
    assert references == 1
