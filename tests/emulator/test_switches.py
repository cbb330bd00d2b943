"""Faults, slow links and the audit: what other tests rely on to provoke and observe a client."""

import gzip
import json
import socket
import time
from http.client import IncompleteRead, RemoteDisconnected
from urllib.parse import urlsplit

import pytest

from k2tui.emulator import LocalK2, Reply, rate_limited
from tests.emulator.wire import contents, numbered, numbers, reader_of
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("code", "status"), [(10211, 503), (10213, 500), (10214, 503), (10216, 429), (10217, 409), (10000, 401)]
)
def test_a_scripted_code_is_met_once_and_has_no_effect(k2, reader, code, status):
    k2.script("consume", None, code)
    assert reader.take(2) == numbers(0, 2)
    assert reader.consume("other").refusal == (status, code)
    assert reader.take() == numbers(2, 10)


@pytest.mark.parametrize(
    ("fault", "error", "leases"),
    [("dropped", RemoteDisconnected, 0), ("lost", RemoteDisconnected, 1), ("cut", IncompleteRead, 1)],
)
def test_a_broken_connection_may_or_may_not_have_had_its_effect(k2, stream, reader, fault, error, leases):
    k2.script("consume", fault)
    with pytest.raises(error):
        reader.consume()
    assert len(stream.subscription("reader").leases) == leases
    assert reader.take() == numbers(0, 10)


def test_replies_from_something_in_between(k2, reader):
    k2.script("consume", "html", rate_limited(7), Reply(302, b"moved", {"Location": "/x"}, "text/plain"))
    html, limited, moved = (reader.consume() for _ in range(3))
    assert (html.status, html.headers["Content-Type"]) == (502, "text/html")
    assert (limited.status, limited.headers["Retry-After"]) == (429, "7")
    assert (moved.status, moved.body, moved.headers["Location"]) == (302, b"moved", "/x")


def test_down_drops_both_planes(k2, control, reader):
    k2.switches.down = True
    for request in (reader.consume, lambda: control("GET")):
        with pytest.raises(RemoteDisconnected):
            request()
    k2.switches.down = False
    assert reader.take() == numbers(0, 10)


def test_the_seed_decides_which_requests_fail():
    def statuses(seed):
        with LocalK2(seed=seed) as k2:
            reader = reader_of(k2, k2.add_stream("orders"))
            k2.switches.faults, k2.switches.fault_kinds = 0.5, [10211, 10217]
            return [reader.consume().status for _ in range(20)], {reader("GET").status for _ in range(20)}

    assert statuses(1) == statuses(1) != statuses(2)
    consumes, others = statuses(1)
    assert (set(consumes), others) == ({200, 409, 503}, {200, 503})


def test_short_and_empty_batches_lose_nothing(k2, stream, reader):
    k2.script("consume", "empty", "short")
    assert [reader.take(), reader.take()] == [[], numbers(0, 5)]
    stream.append(numbered(10, 200))
    k2.switches.short_batches = k2.switches.empty_batches = 0.5
    k2.switches.batch_records = 20
    batches = []
    while stream.lag("reader"):
        batches.append(reader.take())
    assert [content for batch in batches for content in batch] == numbers(5, 200)
    assert {0, 20} < {len(batch) for batch in batches[:-1]} <= set(range(21))


def test_delivery_can_lag_behind_storing(k2, stream, reader):
    k2.switches.delivery_delay = 1000
    k2.advance(1000)
    stream.append(numbered(10, 12))
    assert [reader.take(), reader.take()] == [numbers(0, 10), []]
    k2.advance(1000)
    assert reader.take() == numbers(10, 12)


def test_a_batch_can_be_reordered_or_compressed(k2, reader):
    plain = reader.batch()
    k2.switches.records_first = k2.switches.gzip = True
    assert list(reader.batch()) == ["records", "batch_id", "leased_until_ms"] != list(plain)
    packed = reader("POST", "/consume", {"worker_id": "w", "max_records": 1}, {"Accept-Encoding": "gzip"})
    assert packed.headers["Content-Encoding"] == "gzip"
    assert json.loads(gzip.decompress(packed.body))["result"]["records"] == plain["records"]


@pytest.mark.parametrize(
    ("switch", "value"), [("latency", 0.025), ("mbit", 0.05), ("delays", {"consume": 0.06})]
)
def test_a_slow_link_is_never_quick(k2, reader, switch, value):
    setattr(k2.switches, switch, value)
    started = time.monotonic()
    assert contents(reader.batch()) == numbers(0, 10)
    assert time.monotonic() - started > 0.05


def test_hanging_up_on_a_reply_keeps_the_lease_and_saves_the_bytes(k2, caplog):
    stream = k2.add_stream("big")
    stream.fill(5000, [(0, bytes(1000), {})], 0, 5000)
    reader = reader_of(k2, stream)
    k2.switches.mbit = 8
    url, body = urlsplit(reader.url), '{"worker_id":"w","max_records":10000}'
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(
            f"POST {url.path}/consume HTTP/1.1\r\nHost: k2\r\nAuthorization: Bearer {k2.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 200"
    k2.switches.mbit = 0
    assert reader.batch("other")["records"] == []
    assert k2.audit.bytes_sent < 5_000_000
    assert len(reader.take()) == 5000
    assert not caplog.records


def test_the_audit_counts_what_was_asked_of_whom(k2, control, stream, reader):
    stream.subscribe("untouched")
    k2.script("consume", 10211)
    sizes = [len(answer.body) for answer in (reader.consume(), control("GET"), reader("GET"))]
    wait_until(lambda: k2.audit.bytes_sent == sum(sizes))
    reader.take()
    assert k2.audit.touched == {"reader": 3}
    assert k2.audit.requests == {"consume": 2, "ack": 1, "list_streams": 1, "get_subscription": 1}
    assert k2.audit.control_requests == 1
    assert json.loads(k2.audit.calls_to("ack")[0].body) == {"worker_id": "w"}
