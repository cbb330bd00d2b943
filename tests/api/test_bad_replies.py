"""A reply that is not what K2 documents gives an error that names the cause."""

import asyncio
import gzip
import tracemalloc

import pytest

from k2tui import errors
from k2tui.api import connections, transport
from k2tui.emulator import Reply
from k2tui.model import Record
from tests.api.conftest import ID, refused, result, saying

RECORD = {"timestamp_ms": 1, "content": "YQ=="}
EMPTY = result({"batch_id": None, "records": []}).body
GZIP = {"Content-Encoding": "gzip"}
DEEP = b"[" * 100_000 + b"]" * 100_000


def batch(record, batch_id="b"):
    return result({"batch_id": batch_id, "leased_until_ms": 2, "records": [record]})


BAD = {
    "an HTML page": Reply(200, b"\r\n<!DOCTYPE html><title>Sign in</title>"),
    "it is empty": Reply(204),
    "JSON is malformed": Reply(200, b"OK"),
    "Expected `object`, got `array`": Reply(200, b"[]"),
    "missing required field `result`": Reply(200, b'{"success":true}'),
    "got `null` - at `$.result`": result(None),
    "missing required field `records`": result({"batch_id": None}),
    "missing required field `batch_id`": result({"records": []}),
    "missing required field `timestamp_ms`": batch({"content": ""}),
    "missing required field `content`": batch({"timestamp_ms": 1}),
    "Invalid base64 encoded string - at `$.result.records[0].content`": batch(RECORD | {"content": "Y!=="}),
    "Expected `int`, got `str`": batch(RECORD | {"timestamp_ms": "1"}),
    "`$.result.records[0].headers[...]`": batch(RECORD | {"headers": {"n": 1}}),
    "records but no batch id": batch(RECORD, None),
    "length >= 1": batch(RECORD, ""),
    "Invalid UTF-8": Reply(200, batch(RECORD | {"headers": {"n": "?"}}).body.replace(b"?", b"\xff")),
    "nested too deeply": Reply(200, b'{"messages":%b,"result":{}}' % DEEP),
    "HTTP 400 with no K2 error": Reply(400, b'{"messages":%b}' % DEEP),
    "HTTP 403 with no K2 error": Reply(403, b"<h1>Blocked by policy</h1>"),
    "HTTP 200 with no K2 error": Reply(200, b'{"success":false,"errors":[]}'),
    "a redirect (HTTP 307)": Reply(307, b"", {"Location": "/elsewhere"}),
    "gzip data is damaged": Reply(200, EMPTY, GZIP),
    "follows its gzip data": Reply(200, gzip.compress(EMPTY) + b"more", GZIP),
}


@pytest.mark.parametrize("cause", BAD)
async def test_the_cause_is_named_and_the_request_not_repeated(k2, billing, client, cause):
    k2.script("consume", BAD[cause])
    with pytest.raises(errors.BadReply) as caught:
        await client.consume(billing, "w")
    assert cause in caught.value.message
    assert k2.audit.requests.total() == 1


async def test_every_other_route_checks_its_reply_too(k2, orders, billing, client, account):
    own = k2.account_id
    calls = {
        "create_subscription": lambda: client.create_subscription("a", "latest"),
        "list_subscriptions": client.subscriptions,
        "get_subscription": lambda: client.subscription(billing),
        "delete_subscription": lambda: client.delete_subscription(billing),
        "ack": lambda: client.ack(billing, ID, "w"),
        "nack": lambda: client.nack(billing, ID, "w"),
        "extend": lambda: client.extend(billing, ID, "w"),
        "accounts": account.accounts,
        "list_streams": lambda: account.streams(own),
        "create_stream": lambda: account.create_stream(own, "a"),
        "get_stream": lambda: account.stream(own, ID),
        "update_stream": lambda: account.update_stream(own, ID, worker_binding=True),
        "delete_stream": lambda: account.delete_stream(own, ID),
        "lag": lambda: account.subscriptions(own, ID),
    }
    for route, call in calls.items():
        for body in (b"<html>", b'{"status":"ok"}', b'{"success":false,"errors":["no"]}'):
            k2.script(route, Reply(200, body))
            with pytest.raises(errors.BadReply):
                await call()


async def test_a_new_subscriptions_id_is_checked(k2, client):
    k2.script("create_subscription", result({"id": "../x"}))
    with pytest.raises(errors.BadReply, match=r"result\.id"):
        await client.create_subscription("a", "latest")


async def test_a_refusal_under_status_200_is_still_a_refusal(k2, billing, client):
    k2.script("ack", refused(200, 10215))
    with pytest.raises(errors.SubscriptionNotFound):
        await client.ack(billing, ID, "w")


async def test_new_fields_and_values_are_tolerated(k2, billing, client, account):
    new = {"shard": {"of": [1, None]}}
    k2.script("consume", result({"batch_id": "b", "records": [RECORD | new]} | new, **new))
    assert (await client.consume(billing, "w")).records == [Record(1, b"a")]
    row = {"id": ID, "name": "a", "created_at": "2026-10-11T10:00:00.123456789Z"} | new
    row |= {"start_at": {"type": "timestamp"} | new, "lag": {"status": "estimated", "records": "5"} | new}
    k2.script("lag", result([row]))
    (found,) = await account.subscriptions(k2.account_id, ID)
    assert (found.start_at.type, found.lag.count, found.created_ms % 1000) == ("timestamp", None, 123)
    row = {"id": ID, "name": "a", "endpoint": "", "retention_seconds": 1, "http": {"enabled": True} | new}
    k2.script("get_stream", result(row | new))
    stream = await account.stream(k2.account_id, ID)
    assert (stream.http.authentication, stream.is_public) == (None, False)


@pytest.mark.parametrize("cut", [Reply(200, EMPTY[:-5]), Reply(200, gzip.compress(EMPTY)[:-4], GZIP)])
async def test_a_reply_that_stops_early_is_asked_for_again(k2, billing, client, cut):
    k2.script("consume", cut, cut, cut)
    with pytest.raises(errors.Unreachable, match="cut short"):
        await client.consume(billing, "w")
    assert k2.audit.requests["consume"] == 3


async def test_a_servers_words_cannot_act_on_the_terminal_or_fill_it(k2, client):
    k2.script("list_subscriptions", refused(400, 10204, "\x1b[2J\u202e" + "x" * 9000))
    with pytest.raises(errors.K2Error) as caught:
        await client.subscriptions()
    assert caught.value.message.startswith(r"K2 10204: \x1b[2J\u202exxx")
    assert len(caught.value.message) < 600


async def test_the_largest_reply_that_k2_can_send_is_read(k2, billing, client):
    record = RECORD | {"content": "AAAA" * 333_000}
    k2.script("consume", result({"batch_id": "b", "records": [record] * 11}))
    assert len((await client.consume(billing, "w")).records) == 11


async def test_a_gzip_bomb_is_refused_before_it_is_inflated(k2, billing, client, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1_000_000)
    k2.script("consume", None, Reply(200, gzip.compress(bytes(30_000_000)), GZIP))
    await client.consume(billing, "w")
    tracemalloc.start()
    try:
        with pytest.raises(errors.BadReply, match=r"larger than 1\.0 MB"):
            await client.consume(billing, "w")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["zstd", "gzip, gzip"])
async def test_compression_that_was_not_asked_for_is_not_undone(k2, billing, client, encoding):
    k2.script("consume", Reply(200, gzip.compress(gzip.compress(EMPTY)), {"Content-Encoding": encoding}))
    with pytest.raises(errors.BadReply, match="not asked for"):
        await client.consume(billing, "w")


@pytest.mark.parametrize("header", [b"Content-Length: 9999999999", b"Connection: close"])
async def test_a_reply_without_end_is_refused(listen, connect, header):
    async def pour(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % header)
        while True:
            writer.write(b" " * 1_000_000)
            await writer.drain()

    port, _ = await listen(pour)
    with pytest.raises(errors.BadReply, match="larger than 64 MB"):
        await connect(endpoint=f"http://127.0.0.1:{port}").subscriptions()


async def test_a_server_that_does_not_speak_http_is_named(listen, connect):
    port, _ = await listen(saying(b"SSH-2.0-Example\r\n\r\n"))
    with pytest.raises(errors.Unreachable, match=f"127.0.0.1:{port}: illegal status line"):
        await connect(endpoint=f"http://127.0.0.1:{port}").subscriptions()


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"])
async def test_silence_times_out(listen, connect, monkeypatch, start):
    monkeypatch.setattr(connections, "SILENCE_TIMEOUT_S", 0.02)

    async def stall(reader, writer):
        writer.write(start)
        await asyncio.Event().wait()

    port, _ = await listen(stall)
    with pytest.raises(errors.Unreachable, match="timeout"):
        await connect(endpoint=f"http://127.0.0.1:{port}").subscriptions()
