import asyncio
import json
import logging

import pytest

from k2tui.api import StreamClient
from k2tui.consumer import Backoff, Consumer, DeadLetter, MemoryDedupe
from k2tui.emulator import Reply
from k2tui.errors import AccessDenied, K2Error, NameTaken, SubscriptionNotFound, UsageError
from tests.consumer.conftest import Blocked, Collector, numbered, numbers


def pollers(k2, start=0):
    return [json.loads(call.body)["worker_id"] for call in k2.audit.calls_to("consume")[start:]]


async def test_one_worker_hands_over_every_record_once_in_order(orders, start):
    orders.append([(5, b'{"n": 1}', {"k2kit-id": "a", "Kind": "x"}), *numbered(24)])
    handler = Collector()
    running = start(handler, max_records=10, worker_prefix="pod")
    stats = await running.drain(orders)
    first, *rest = handler.handled
    assert (first.timestamp_ms, first.id, first.headers["Kind"]) == (5, "a", "x")
    assert (first.content, first.text(), first.json()) == (b'{"n": 1}', '{"n": 1}', {"n": 1})
    assert numbers(rest) == list(range(24))
    assert [(batch.worker_id, batch.attempt) for batch in handler.batches] == [("pod-0", 1)] * 3
    assert (stats.state, stats.batches, stats.records, stats.acks) == ("stopped", 3, 25, 3)
    assert (stats.in_flight, stats.nacks, stats.errors, stats.last_error_ms) == (0, 0, 0, None)
    assert stats.last_batch_ms <= stats.last_ack_ms


async def test_128_workers_work_at_once_under_their_own_ids(orders, start):
    orders.append(numbered(128))
    handler = Blocked()
    running = start(handler, concurrency=128, max_records=1)
    await running.until(lambda: len(handler.batches) == 128)
    assert set(orders.subscription("billing").leases) == set(running.consumer.worker_ids)
    assert running.stats.in_flight == 128
    running.consumer.stop()
    handler.go.set()
    assert (await running.ended()).acks == 128


async def test_an_idle_consumer_polls_with_one_worker_and_wakes_them_all(k2, orders, start):
    handler = Blocked()
    running = start(handler, concurrency=8, max_records=1)
    await running.until(lambda: len(set(pollers(k2))) == 8)
    settled = len(pollers(k2))
    await running.until(lambda: len(pollers(k2)) > settled + 10)
    assert len(set(pollers(k2, settled))) == 1
    orders.append(numbered(8))
    await running.until(lambda: len(handler.batches) == 8)


async def test_another_worker_takes_over_the_polling_from_a_busy_one(orders, start):
    handler = Blocked()
    running = start(handler, concurrency=3)
    for count in (1, 2, 3):
        polls = running.stats.idle_polls
        await running.until(lambda polls=polls: running.stats.idle_polls > polls + 4)
        orders.append(numbered(1, count))
        await running.until(lambda count=count: len(handler.batches) == count)


async def test_empty_polls_back_off_until_records_come(k2, orders, start):
    waits = []
    backoff = Backoff(1, 8, jitter=lambda _, ceiling: waits.append(ceiling) or 0)
    orders.append(numbered(1))
    k2.script("consume", *["empty"] * 5)
    running = start(Collector(), idle_backoff=backoff)
    await running.until(lambda: len(waits) >= 7)
    assert waits[:7] == [1, 2, 4, 8, 8, 1, 2]


async def test_a_failed_batch_comes_again_with_a_higher_attempt(orders, start):
    orders.append(numbered(4))
    attempts, waits = [], []

    async def handle(batch):
        attempts.append(batch.attempt)
        batch.records.clear()
        if len(attempts) < 3:
            raise OSError("the database is down")

    def jitter(_, ceiling):
        waits.append((ceiling, len(orders.subscription("billing").leases)))
        return 0

    running = start(handle, max_records=2, failure_backoff=Backoff(1, 8, jitter))
    stats = await running.drain(orders)
    assert attempts == [1, 2, 3, 1]
    assert waits == [(1, 1), (2, 1)]  # the lease is held through the wait
    assert (stats.nacks, stats.acks, running.steps) == (2, 2, ["handler"] * 2)


async def test_attempts_follow_records_into_batches_cut_differently(k2, orders, start):
    orders.append([(1, b"%d" % n, {}) for n in range(8)])
    k2.switches.whole_repeats = False
    k2.script("consume", None, "short", "short")
    handler = Collector(poison=[0])
    running = start(handler)
    await running.until(lambda: len(handler.batches) >= 3)
    assert [(len(batch.records), batch.attempt) for batch in handler.batches[:3]] == [(8, 1), (4, 2), (2, 3)]


async def test_a_handler_that_meets_a_cancelled_task_has_only_failed(orders, start):
    orders.append(numbered(1))

    async def handle(batch):
        if batch.attempt == 1:
            raise asyncio.CancelledError

    stats = await start(handle).drain(orders)
    assert (stats.nacks, stats.acks) == (1, 1)


async def test_retryable_errors_are_reported_and_retried_under_the_same_worker(k2, orders, start):
    orders.append(numbered(3))
    k2.script("create_subscription", "lost", 10211)
    k2.script("consume", 10211, 10214, 10216, "html", "dropped", "lost", 10217, "cut", *[10211] * 4)
    handler = Collector()
    running = start(handler, start_at="earliest")
    stats = await running.drain(orders)
    assert numbers(handler.handled) == [0, 1, 2]
    assert running.steps == ["subscribe"] * 2 + ["consume"] * 12
    assert (stats.errors, stats.lease_limit_hits, len(set(pollers(k2)))) == (14, 1, 1)


@pytest.mark.parametrize(
    ("route", "code", "error"),
    [("consume", 10213, K2Error), ("consume", 10215, SubscriptionNotFound), ("ack", 10209, AccessDenied)],
)
async def test_any_other_error_stops_every_worker_and_is_raised(k2, orders, start, route, code, error):
    running = start(Collector(), concurrency=4)
    await running.until(lambda: running.stats.idle_polls > 4)
    k2.script(route, code)
    orders.append(numbered(1))
    with pytest.raises(error, match=f"K2 {code}"):
        await running.ended()
    assert (running.stats.state, running.stats.acks, running.steps) == ("stopped", 0, [route])


async def test_other_workers_finish_their_batches_before_an_error_is_raised(k2, orders, start):
    orders.append(numbered(1))
    handler = Blocked()
    running = start(handler, concurrency=2)
    await running.until(lambda: handler.batches and running.stats.idle_polls)
    k2.script("consume", 10213)
    await running.until(lambda: running.stats.state == "stopping")
    handler.go.set()
    with pytest.raises(K2Error):
        await running.ended()
    assert orders.lag("billing") == 0


async def test_a_subscription_is_taken_as_it_is_by_name_or_id(orders, start):
    orders.append(numbered(2))
    existing = orders.subscribe("billing", "latest")
    ways = [("BILLING", None), (existing.id, None), (existing.id, "earliest")]
    for n, (name, start_at) in enumerate(ways, 2):
        orders.append(numbered(1, n))
        handler = Collector()
        await start(handler, name, start_at=start_at).drain(orders)
        assert numbers(handler.handled) == [n]
    with pytest.raises(SubscriptionNotFound):
        await start(Collector(), "f" * 32).ended()
    with pytest.raises(NameTaken, match="Leave out start_at"):
        await start(Collector(), start_at="earliest").ended()
    assert orders.names() == ["billing"]


async def test_a_server_that_ignores_the_name_cannot_hand_over_another_subscription(k2, orders, start):
    orders.append(numbered(2))
    other = orders.subscribe("analytics")
    listed = {"id": other.id, "name": other.name, "start_at": {"type": "earliest"}}
    listed["created_at"] = "2026-10-01T00:00:00Z"
    k2.script("list_subscriptions", Reply(200, json.dumps({"success": True, "result": [listed]}).encode()))
    handler = Collector()
    await start(handler).drain(orders)
    assert (numbers(handler.handled), orders.lag("analytics")) == ([0, 1], 2)


async def test_latest_skips_what_was_there(orders, start):
    orders.append(numbered(2))
    handler = Collector()
    running = start(handler, start_at="latest")
    await running.until(lambda: running.stats.idle_polls)
    orders.append(numbered(1, 2))
    await running.drain(orders)
    assert numbers(handler.handled) == [2]


async def test_callbacks_may_be_plain_async_or_broken(orders, start, caplog):
    orders.append(numbered(2))
    events = []

    async def on_ack(batch):
        await asyncio.sleep(0)
        events.append(("ack", batch.attempt))
        raise KeyError("in on_ack")

    def on_batch(batch):
        events.append(("batch", batch.attempt))
        batch.records.clear()
        raise KeyError("in on_batch")

    async def sink(letters):
        pass

    handler, idle = Collector(poison=[1]), []
    running = start(
        handler,
        dead_letter=DeadLetter(sink, after_attempts=2),
        on_batch=on_batch,
        on_ack=on_ack,
        on_nack=lambda batch: events.append(("nack", batch.attempt)),
        on_dead_letter=lambda letters: events.append(("dead", letters[0].record.content)),
        on_idle=idle.append,
    )
    await running.until(lambda: idle)
    await running.stop()
    assert events == [("batch", 1), ("nack", 1), ("batch", 2), ("dead", b"1"), ("ack", 2)]
    assert numbers(handler.handled) == [0]
    assert idle[0] == running.problems[0].worker_id == running.consumer.worker_ids[0]
    assert running.problems[0].batch_id == handler.batches[0].id
    assert "in on_ack" in caplog.text
    assert "in on_batch" in caplog.text


async def test_the_log_has_the_cause_and_warns_of_a_stuck_batch(k2, orders, start, caplog):
    caplog.set_level(logging.DEBUG)
    orders.append(numbered(1))
    k2.script("consume", 10211)
    running = start(Collector(poison=[0]))
    await running.until(lambda: running.stats.nacks >= 5)
    await running.stop()
    for words in ("billing: consume failed: K2 10211", "ValueError: cannot take 0", "has failed 5 times"):
        assert words in caplog.text
    assert k2.token not in caplog.text


async def test_a_handler_that_is_not_async_is_refused_and_its_batch_kept(orders, start):
    orders.append(numbered(1))
    with pytest.raises(UsageError, match="async def"):
        await start(lambda batch: None).ended()
    assert (orders.lag("billing"), orders.subscription("billing").leases) == (1, {})


async def test_a_handler_of_the_wrong_shape_is_refused_before_any_request(k2, start):
    async def handle(batch, context):
        pass

    with pytest.raises(UsageError, match="one argument"):
        await start(handle).ended()
    assert not k2.audit.requests


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("concurrency", value) for value in (0, 129, 1.5, "4")],
        *[("max_records", value) for value in (0, 10_001)],
        *[("worker_prefix", value) for value in ("", "x" * 253, "pod\n")],
        *[("extend_every", value) for value in (0, 300, float("nan"))],
        *[("dedupe", value) for value in (True, MemoryDedupe)],
        ("start_at", "oldest"),
        ("stop_timeout", -1),
        ("dedupe_timeout", 0),
        ("dead_letter", print),
        ("idle_backoff", 5),
        ("failure_backoff", Backoff(0, 1)),
        ("on_ack", lambda: None),
    ],
)
def test_a_wrong_option_is_refused_by_name(option, value):
    with pytest.raises(UsageError, match=option):
        Consumer(StreamClient("a" * 32, "token", "http://127.0.0.1"), "billing", **{option: value})


def test_two_consumers_in_one_process_do_not_share_worker_ids():
    client = StreamClient("a" * 32, "token", "http://127.0.0.1")
    assert Consumer(client, "billing").worker_ids != Consumer(client, "billing").worker_ids


@pytest.mark.parametrize(
    "forget",
    [
        lambda work, batch: work(batch),
        lambda work, batch: [work(record) for record in batch.records],
        lambda work, batch: (work(record) for record in batch.records),
        lambda work, batch: asyncio.get_running_loop().create_future(),
    ],
    ids=["coroutine", "list", "generator", "future"],
)
async def test_a_handler_that_returns_its_work_unawaited_acks_nothing(orders, start, forget):
    async def handler(batch):
        return forget(Collector(), batch)

    orders.append(numbered(3))
    running = start(handler)
    with pytest.raises(UsageError, match="had not awaited"):
        await running.ended()
    assert (running.stats.acks, orders.lag("billing")) == (0, 3)
