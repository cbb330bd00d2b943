"""The data plane's routes, its typed errors and its retries."""

import asyncio
import json

import pytest

from k2tui import errors
from k2tui.api import Backoff, RetryPolicy, StreamClient
from k2tui.model import Record
from tests.api.conftest import ID, refused, result
from tests.support.waiting import eventually


async def test_a_subscription_is_created_found_and_deleted(orders, client):
    first = await client.create_subscription(" billing\n", "earliest")
    assert await client.create_subscription("BILLING", "earliest") == first
    second = await client.create_subscription("billing-2", "latest")
    listed = await client.subscriptions()
    assert [(one.id, one.name, one.start_at.type) for one in listed] == [
        (first, "billing", "earliest"),
        (second, "billing-2", "latest"),
    ]
    assert listed[0].created_ms == orders.subscription("billing").created_ms
    assert await client.subscriptions("Billing") == [await client.subscription(first.upper())] == listed[:1]
    await client.delete_subscription(first)
    assert await client.subscriptions("billing") == []
    with pytest.raises(errors.SubscriptionNotFound):
        await client.delete_subscription(first)


@pytest.mark.parametrize("switch", [None, "gzip", "records_first"])
async def test_records_arrive_exactly_as_stored(k2, orders, billing, client, switch):
    if switch:
        setattr(k2.switches, switch, True)
    entries = [(5, b"", {}), (4, bytes(range(256)) * 3000, {"": "", "A b": "確認\n", "a B": "\x1b"})]
    orders.append(entries)
    assert (await client.consume(billing, "w")).records == [Record(*entry) for entry in entries]


async def test_a_batch_is_leased_extended_nacked_and_acked(k2, orders, billing, client):
    orders.append([(1, b"a", {}), (2, b"b", {})])
    batch = await client.consume(billing, "w é", 1)
    assert (await client.consume(billing, "w é")).id == batch.id
    k2.advance(100)
    assert await client.extend(billing, batch.id, "w é") >= batch.leased_until_ms + 100_000
    await client.nack(billing, batch.id, "w é")
    with pytest.raises(errors.LeaseLost):
        await client.extend(billing, batch.id, "w é")
    for content in (b"a", b"b"):
        again = await client.consume(billing, "other", 1)
        assert (again.records[0].content, again.id != batch.id) == (content, True)
        await client.ack(billing, again.id, "other")
    assert (await client.consume(billing, "other"), orders.lag("billing")) == (None, 0)


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        (10200, errors.StreamNotFound, "k2tui streams ls"),
        (10201, errors.NameTaken, "another name"),
        (10204, errors.K2Error, "Check the values"),
        (10205, errors.K2Error, "Content-Type"),
        (10208, errors.AccessDenied, "K2 Consume"),
        (10209, errors.AccessDenied, "revoked"),
        (10210, errors.AccessDenied, "lacks the K2 Consume"),
        (10213, errors.K2Error, "Try again"),
        (10215, errors.SubscriptionNotFound, "k2tui subs ls"),
        (10218, errors.LeaseLost, "delivered again"),
        (10219, errors.TooManySubscriptions, "k2tui subs prune"),
    ],
)
async def test_a_final_refusal_is_typed_and_not_retried(k2, billing, client, code, kind, advice):
    k2.script("consume", code)
    with pytest.raises(kind, match=f"^K2 {code}: ") as caught:
        await client.consume(billing, "w")
    assert (type(caught.value), caught.value.code, k2.audit.requests["consume"]) == (kind, code, 1)
    assert advice in caught.value.advice


@pytest.mark.parametrize(
    "fault",
    [10211, 10214, 10216, 10217, "html", "dropped", "lost", "cut", refused(429, 1), refused(503, 1)],
    ids=str,
)
async def test_a_passing_fault_is_retried_under_the_same_worker(k2, orders, billing, client, fault):
    orders.append([(1, b"a", {})])
    k2.script("consume", fault)
    assert (await client.consume(billing, "w", 7)).records == [Record(1, b"a")]
    sent = [json.loads(call.body) for call in k2.audit.calls_to("consume")]
    assert sent == [{"worker_id": "w", "max_records": 7}] * 2


@pytest.mark.parametrize(
    ("fault", "may_have_acted"), [(10211, False), ("html", True), ("lost", True), (refused(504, 1), True)]
)
async def test_retries_end_with_an_error_that_says_if_k2_may_have_acted(k2, client, fault, may_have_acted):
    k2.script("create_subscription", *[fault] * 3)
    with pytest.raises(errors.ServiceError) as caught:
        await client.create_subscription("billing", "latest")
    assert (caught.value.retryable, caught.value.may_have_acted) == (True, may_have_acted)
    assert k2.audit.requests["create_subscription"] == 3


async def test_a_delete_whose_reply_was_lost_has_succeeded(k2, orders, billing, client):
    k2.script("delete_subscription", "lost")
    await client.delete_subscription(billing)
    assert orders.names() == []


async def test_waits_double_to_a_ceiling_and_heed_retry_after(k2, client):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    asked = [refused(503, 10211, **{"Retry-After": text}) for text in ("60", "soon", "-1")]
    k2.script("list_subscriptions", 10211, 10211, *asked)
    policy = RetryPolicy(attempts=None, backoff=Backoff(1, 5, jitter=max))
    assert await policy.run(client.with_retry(RetryPolicy(attempts=1)).subscriptions, sleep=sleep) == []
    assert waits == [1, 2, 60, 5, 5]
    assert 2.5 <= Backoff().delay(10**6) <= 5


@pytest.mark.parametrize("attempts", [0, 1])
async def test_a_policy_of_no_retries_tries_once(k2, client, attempts):
    k2.script("list_subscriptions", 10211)
    with pytest.raises(errors.K2Error):
        await client.with_retry(RetryPolicy(attempts=attempts)).subscriptions()


async def test_a_long_retry_after_fails_a_limited_call_at_once(k2, client):
    k2.script("list_subscriptions", refused(429, 1, **{"Retry-After": "120"}))
    with pytest.raises(errors.RateLimited) as caught:
        await client.subscriptions()
    assert caught.value.retry_after == 120


async def test_a_batch_id_cannot_change_the_route(k2, billing, client):
    k2.script("ack", result({}), result({}))
    for batch_id in ("..", "a?b#c%41"):
        await client.ack(billing, batch_id, "w")
    assert [call.ids["batch"] for call in k2.audit.calls_to("ack")] == ["..", "a?b#c%41"]


async def test_a_bad_id_or_name_is_refused_before_any_request(k2, client):
    for call in (
        client.subscription("../produce"),
        client.consume(f"{ID}\n/x", "w"),
        client.subscriptions("a&b"),
        client.create_subscription("é", "latest"),
        client.create_subscription("x" * 129, "latest"),
    ):
        with pytest.raises(errors.UsageError):
            await call
    assert not k2.audit.requests


async def test_a_client_for_another_stream_has_the_same_token(k2, client, stack):
    other = k2.add_stream("other")
    other.subscribe("audit")
    second = await stack.enter_async_context(client.for_stream(other.id, k2.endpoint(other)))
    assert [one.name for one in await second.subscriptions()] == ["audit"]


async def test_a_reply_left_unread_or_a_cancelled_call_does_not_spoil_the_next(k2, orders, billing, client):
    orders.append([(1, bytes(900_000), {})] * 4)
    async with client.open_batch(billing, "w", 4) as reply:
        assert 1024 <= len(reply.body) < reply.length
    hold = k2.hold("list_subscriptions")
    waiting = asyncio.create_task(client.subscriptions())
    await eventually(hold.reached.is_set)
    waiting.cancel()
    await asyncio.wait([waiting])
    hold.release()
    assert len((await client.consume(billing, "w")).records) == 4


def test_the_default_endpoint_is_the_streams_own_host():
    assert StreamClient(f" {ID.upper()}\r\n", None).endpoint == f"https://{ID}.k2.cloudflarestorage.com"
