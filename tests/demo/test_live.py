"""The demo in motion: live traffic, and consumers that really read it."""

import asyncio
from contextlib import suppress

import pytest

from k2tui.demo import facts
from k2tui.demo.story import Story
from tests.support.waiting import eventually


@pytest.fixture
async def streams(k2):
    playing = asyncio.create_task(Story(k2, scale=0.02).play())
    yield k2.streams
    playing.cancel()
    with suppress(asyncio.CancelledError):
        await playing


async def test_healthy_consumers_keep_up_while_the_stuck_one_and_the_leaks_fall_behind(k2, streams):
    orders, stock = streams[facts.ORDERS], streams[facts.FULL_STREAM]
    readers = [(orders, facts.HEALTHY_CONSUMER), (orders, facts.DEAD_LETTERING_CONSUMER)]
    readers += [(stock, name) for name in (*facts.FULL_STREAM_CONSUMERS, facts.COLLEAGUES_TAIL)]
    before = [(found := stream.subscription(name), found.committed) for stream, name in readers]
    stuck = orders.subscription(facts.STUCK_CONSUMER)
    stuck_at = stuck.committed

    await eventually(lambda: all(found.committed > position for found, position in before))
    await eventually(lambda: k2.audit.touched[facts.STUCK_CONSUMER] >= 4)
    assert stuck.committed == stuck_at
    assert [name for name in k2.audit.touched if name.startswith("k2kit-")] == [facts.COLLEAGUES_TAIL]


async def test_a_redriven_time_out_is_taken_and_a_bad_order_comes_back(k2, streams):
    orders, dead_letters = streams[facts.ORDERS], streams[facts.DEAD_LETTERS]
    timed_out, unknown_sku = (
        next(letter for letter in dead_letters.records() if letter[2]["k2kit-dlq-error"].startswith(cause))
        for cause in (facts.TIMEOUT_ERROR, facts.UNKNOWN_SKU_ERROR)
    )
    seeded = dead_letters.log.end
    orders.append([(k2.now_ms(), timed_out[1], {}), (k2.now_ms(), unknown_sku[1], {})])
    end = orders.log.end
    await eventually(lambda: orders.subscription(facts.DEAD_LETTERING_CONSUMER).committed >= end)
    [(_, content, headers)] = [
        letter for letter in dead_letters.records(seeded) if "k2kit-id" not in letter[2]
    ]
    assert (content, headers["k2kit-dlq-error"]) == (unknown_sku[1], unknown_sku[2]["k2kit-dlq-error"])
    assert set(headers) == {name for name in unknown_sku[2] if name.startswith("k2kit-dlq-")}


async def test_deleting_what_a_consumer_reads_ends_only_that_consumer(k2, streams):
    await eventually(lambda: k2.audit.touched[facts.STUCK_CONSUMER] and k2.audit.touched["restock"])
    streams[facts.ORDERS].unsubscribe(facts.STUCK_CONSUMER)
    k2.delete_stream(streams[facts.FULL_STREAM])
    reads = k2.audit.touched[facts.HEALTHY_CONSUMER]
    await eventually(lambda: k2.audit.touched[facts.HEALTHY_CONSUMER] > reads + 3)
    assert facts.STUCK_CONSUMER not in streams[facts.ORDERS].names()
