"""`k2tui serve` as its users meet it, judged by Cloudflare's own SDK."""

import re
import signal
import sys
import time
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.emulator.wire import Reader, Wire, outgoing

EXPORT = r"export CLOUDFLARE_API_BASE_URL=(\S+) CLOUDFLARE_ACCOUNT_ID=(\S+) CLOUDFLARE_API_TOKEN=(\S+)"


def started(spawn, *options):
    server = spawn("serve", "--port", 0, *options)
    return server, re.fullmatch(EXPORT, server.wait_until(lambda: server.lines)[0]).groups()


def test_cloudflares_sdk_manages_streams_and_reads_lag(spawn):
    from cloudflare import BadRequestError, Cloudflare, NotFoundError

    _, (base_url, account_id, token) = started(spawn)
    account = {"account_id": account_id}
    with Cloudflare(
        api_token=token, base_url=base_url, max_retries=0, _strict_response_validation=True
    ) as sdk:
        streams = sdk.k2.streams
        http = {"enabled": True, "authentication": True, "cors": {"origins": ["https://shop.example"]}}
        orders = streams.create(name="orders", http=http, retention_seconds=3600, **account)
        assert (orders.http.to_dict(), orders.retention_seconds) == (http, 3600)
        for name in ("clicks", "orders_dlq"):
            streams.create(name=name, **account)
        with pytest.raises(BadRequestError):
            streams.create(name="no-dashes", **account)
        assert [found.name for found in streams.list(per_page=2, **account)] == [
            "orders",
            "clicks",
            "orders_dlq",
        ]
        assert [found.name for found in streams.list(name="DLQ", **account)] == ["orders_dlq"]

        updated = streams.update(orders.id, retention_seconds=7200, **account)
        assert (updated.http.to_dict(), updated.retention_seconds) == (http, 7200)
        assert streams.get(orders.id, **account).to_dict() == updated.to_dict()

        data = Wire(orders.endpoint, token)
        billing = data("POST", "/subscriptions", {"name": "billing", "start_at": {"type": "latest"}}).result
        data("POST", "/produce", {"records": [outgoing()] * 5})
        Reader(f"{orders.endpoint}/subscriptions/{billing['id']}", token).take(2)
        [found] = streams.subscriptions.list(orders.id, **account)
        assert (found.name, found.start_at.type, found.lag.records) == ("billing", "latest", "3")

        streams.delete(orders.id, **account)
        with pytest.raises(NotFoundError):
            streams.get(orders.id, **account)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_it_serves_the_demo_until_ctrl_c(spawn):
    server, (base_url, account_id, token) = started(spawn, "--demo")
    streams = Wire(f"{base_url}/accounts/{account_id}/k2/streams", token)
    orders = streams("GET", "?name=orders").result[0]

    def billing_lag():
        listed = streams("GET", f"/{orders['id']}/subscriptions").result
        return next(int(found["lag"]["records"]) for found in listed if found["name"] == "billing")

    before = billing_lag()
    server.wait_until(lambda: billing_lag() > before)
    assert server.signal(signal.SIGINT).finish().status == 130
    assert len(server.lines) == len(server.err.splitlines()) == 1


def test_it_can_be_slow_and_faulty(spawn):
    _, (base_url, account_id, token) = started(spawn, "--latency", "20ms", "--faults", 100)
    streams = Wire(f"{base_url}/accounts/{account_id}/k2/streams", token)
    before = time.monotonic()
    stream = streams("POST", body={"name": "orders"}).result
    assert time.monotonic() - before > 0.02
    statuses = set()
    for _ in range(6):
        with suppress(ConnectionError, HTTPException):
            statuses.add(Wire(stream["endpoint"], token)("GET", "/subscriptions").status)
    assert set() < statuses <= {502, 503}


def test_a_port_in_use_is_named(k2, run):
    port = k2.url.rpartition(":")[2]
    result = run("serve", "--port", port)
    assert (result.status, result.out) == (1, "")
    assert f"Cannot listen on port {port}" in result.err
    assert "--port 0" in result.err
