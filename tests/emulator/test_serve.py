"""`k2tui serve` as its users meet it, judged by Cloudflare's own SDK."""

import gzip
import json
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlsplit

import pytest

from k2tui.cli import serve
from k2tui.emulator import LocalK2
from tests.emulator.wire import Reader, Wire, contents, outgoing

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


def test_a_malformed_authorization_line_is_not_printed(spawn):
    server, (base_url, _, _) = started(spawn)
    for line in (
        b"Authorization Bearer s3cret",
        b"Authorization: Bearer s3cret\x01",
        b"Authorization: s3cret" * 999,
    ):
        with socket.create_connection(("127.0.0.1", urlsplit(base_url).port)) as connection:
            connection.sendall(b"GET /client/v4/accounts HTTP/1.1\r\nHost: k2\r\n%b\r\n\r\n" % line)
            assert b" 400 " in connection.recv(100)
    result = server.signal(signal.SIGTERM).finish()
    assert "s3cret" not in result.out + result.err


def saved(*records):
    """Lines for (timestamp, content, any other keys)."""
    return "".join(
        f"{json.dumps({'timestamp_ms': at, 'content': text, **more})}\n" for at, text, more in records
    )


def stream_of(variables, name):
    base_url, account_id, token = variables
    [stream] = Wire(f"{base_url}/accounts/{account_id}/k2/streams", token)("GET", f"?name={name}").result
    data = Wire(stream["endpoint"], token)
    created = data("POST", "/subscriptions", {"name": "billing", "start_at": {"type": "earliest"}}).result
    return data, Reader(f"{data.url}/subscriptions/{created['id']}", token)


def test_saved_records_are_loaded_once_with_their_streams_and_timestamps(spawn, tmp_path):
    (tmp_path / "two.ndjson").write_text(
        saved((9, "a", {"stream": "orders"}), (5, "b", {"stream": "emails"}), (7, "c", {"stream": "orders"}))
    )
    binary = saved((3, "/w==", {"encoding": "base64", "headers": {"k": "v"}}))
    (tmp_path / "old-clicks.ndjson.gz").write_bytes(gzip.compress(binary.encode()))
    (tmp_path / "quiet.ndjson").touch()
    options = (
        "--load",
        "two.ndjson",
        "--load",
        "old-clicks.ndjson.gz",
        "--load",
        "quiet.ndjson",
        "--data",
        "k2",
    )
    for words in ("Loaded 2 records into orders.", "orders has had two.ndjson already"):
        server, variables = started(spawn, *options)
        found = {name: stream_of(variables, name)[1].batch()["records"] for name in ("orders", "old_clicks")}
        assert found == {
            "orders": [{"timestamp_ms": 9, "content": "YQ=="}, {"timestamp_ms": 7, "content": "Yw=="}],
            "old_clicks": [{"timestamp_ms": 3, "content": "/w==", "headers": {"k": "v"}}],
        }
        assert words in server.signal(signal.SIGTERM).finish().err
    with LocalK2(data=tmp_path / "k2") as k2:
        assert [len(stream.records()) for stream in k2.streams.values()] == [2, 1, 1, 0]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("not a record\n", "bad.ndjson, line 2, is not a saved record"),
        (saved((2, "x" * 1_000_000, {})), "bad.ndjson, line 2: The record takes"),
        (saved(*[(2, "", {"stream": f"s{number}"}) for number in range(20)]), "at most 20 streams"),
    ],
    ids=["damaged", "too large", "too many streams"],
)
def test_a_load_that_fails_leaves_the_folder_as_it_was(call, tmp_path, last, cause):
    (good := tmp_path / "good.ndjson").write_text(saved((1, "a", {})))
    (bad := tmp_path / "bad.ndjson").write_text(saved((1, "a", {})) + last)
    result = call("serve", "--load", good, "--load", bad, "--data", tmp_path / "k2")
    assert (result.status, result.out) == (1, "")
    assert cause in result.err
    with LocalK2(data=tmp_path / "k2") as k2:
        assert k2.streams == {}


def test_past_its_memory_cap_it_names_the_way_out(call, tmp_path, monkeypatch):
    monkeypatch.setattr(serve, "MEMORY_CAP_BYTES", 2_000_000)
    (tmp_path / "big.ndjson").write_text(saved(*[(1, "x" * 500_000, {})] * 10))
    result = call("serve", "--load", tmp_path / "big.ndjson")
    assert (result.status, "2 MB in memory" in result.err, "--data FOLDER" in result.err) == (1, True, True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_all_that_was_answered_survives_a_kill(spawn, run, tmp_path):
    (tmp_path / "first.ndjson").write_text(saved((1, "acked", {})))
    server, variables = started(spawn, "--data", "k2", "--load", "first.ndjson", "-s", "orders")
    assert "Another local K2 is using k2" in run("serve", "--port", 0, "--data", "k2").err
    data, reader = stream_of(variables, "orders")
    assert reader.take() == [b"acked"]
    stored = []

    def produce():
        with suppress(OSError, HTTPException):
            while data("POST", "/produce", {"records": [outgoing(b"%d" % len(stored))] * 3}).status == 200:
                stored.append(b"%d" % len(stored))

    with ThreadPoolExecutor() as threads:
        threads.submit(produce)
        server.wait_until(lambda: len(stored) > 20)
        server.signal(signal.SIGKILL).finish()
    found = contents(stream_of(started(spawn, "--data", "k2")[1], "orders")[1].batch())
    assert len(found) in (3 * len(stored), 3 * len(stored) + 3)  # the last call may have gone unanswered
    assert found == [b"%d" % (place // 3) for place in range(len(found))]
