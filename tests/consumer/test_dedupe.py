import asyncio

import pytest

from k2tui.consumer import MemoryDedupe
from tests.consumer.conftest import Collector, numbered, numbers


async def test_only_a_repeated_id_is_skipped_in_a_batch_or_across_batches(orders, start):
    ids = ["a", "a", None, None, "", "", " ", " ", "A", "a ", "b", "a", "b"]
    orders.append((1, b"same", {} if name is None else {"k2kit-id": name}) for name in ids)
    handler = Collector()
    stats = await start(handler, dedupe=MemoryDedupe(), max_records=11).drain(orders)
    assert [record.headers.get("k2kit-id") for record in handler.handled] == ids[1:-2]
    assert (len(handler.batches), stats.acks, stats.duplicates) == (1, 2, 3)


async def test_without_a_store_nothing_is_skipped(orders, start):
    orders.append(numbered(1) * 2)
    handler = Collector()
    await start(handler).drain(orders)
    assert numbers(handler.handled) == [0, 0]


async def test_ids_are_stored_after_the_handler_succeeds_and_before_the_ack(k2, orders, start):
    orders.append(numbered(2))
    events = []

    class Watched(MemoryDedupe):
        async def add(self, subscription_id, ids):
            events.append((subscription_id, ids, k2.audit.requests["ack"]))

    async def handle(batch):
        events.append(batch.attempt)
        batch.records.pop()
        assert batch.attempt == 2

    await start(handle, dedupe=Watched()).drain(orders)
    assert events == [1, 2, (orders.subscription("billing").id, ["id-0", "id-1"], 0)]


async def test_two_subscriptions_can_use_one_store(orders, start):
    orders.append(numbered(2))
    store, handler = MemoryDedupe(), Collector()
    for name in ("billing", "shipping"):
        await start(handler, name, dedupe=store).drain(orders, name)
    assert numbers(handler.handled) == [0, 1, 0, 1]


async def fail(*_):
    raise ConnectionError("the store is down")


async def hang(*_):
    await asyncio.Event().wait()


async def say_yes(*_):
    return True


@pytest.mark.parametrize(
    ("method", "fault", "error"),
    [
        *[(method, fail, ConnectionError) for method in ("seen", "add")],
        *[(method, hang, TimeoutError) for method in ("seen", "add")],
        ("seen", say_yes, TypeError),
    ],
)
async def test_a_failing_or_slow_store_is_reported_and_the_batch_handled(orders, start, method, fault, error):
    orders.append(numbered(2) * 2)
    store, handler = MemoryDedupe(), Collector()
    setattr(store, method, fault)
    running = start(handler, dedupe=store, dedupe_timeout=0.02)
    stats = await running.drain(orders)
    assert (numbers(handler.handled), stats.nacks, set(running.steps)) == ([0, 1], 0, {"dedupe"})
    assert any(isinstance(problem.error, error) for problem in running.problems)


async def test_a_store_that_answers_with_none_cannot_hide_records_without_an_id(orders, start):
    class Sloppy(MemoryDedupe):
        async def seen(self, subscription_id, ids):
            return [None] * len(ids)

    orders.append([*numbered(1), (1, b"1", {})])
    handler = Collector()
    await start(handler, dedupe=Sloppy()).drain(orders)
    assert numbers(handler.handled) == [0, 1]


async def test_memory_keeps_the_latest_100_000_ids():
    store, ids = MemoryDedupe(), list(map(str, range(100_002)))
    await store.add("billing", ids[:60_000])
    await store.add("billing", ids[60_000:])
    assert await store.seen("billing", ids) == set(ids[2:])
