"""Faults, slow links and the audit: what other tests rely on to provoke and observe a client."""

import gzip
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, IncompleteRead, RemoteDisconnected
from urllib.parse import urlsplit

import pytest

from k2tui.emulator import Late, LocalK2, Reply, rate_limited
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
    ("switch", "value"),
    [
        ("latency", 0.025),
        ("mbit", 0.05),
        ("delays", {"consume": 0.06}),
        ("read_seconds", 0.11),
        ("record_seconds", 0.006),
    ],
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


@pytest.mark.parametrize(("empty", "given"), [(0, 2), (1, 0)])
def test_what_a_consume_reserved_and_did_not_give_comes_after_later_batches(k2, stream, reader, empty, given):
    k2.switches.reserves, k2.switches.batch_records, k2.switches.empty_batches = True, 2, empty
    hold = k2.hold("consume")
    with ThreadPoolExecutor() as threads:
        first = threads.submit(reader.batch, "first", 6)
        wait_until(hold.reached.is_set)
        k2.switches.batch_records, k2.switches.empty_batches = 10, 0
        later, lag = reader.take(), stream.lag("reader")
        hold.release()
    assert (contents(first.result()), later, lag) == (numbers(0, given), numbers(6, 10), 10)
    assert reader.take() == numbers(given, 6)


def test_a_storage_read_that_fails_has_reserved_too():
    with ThreadPoolExecutor() as threads, LocalK2() as k2:
        stream = k2.add_stream("orders", numbered(0, 10))
        reader = reader_of(k2, stream)
        k2.switches.reserves, k2.switches.read_seconds = True, 1000
        k2.script("consume", 10214)
        threads.submit(reader.consume, "first", 6)
        wait_until(lambda: stream.subscription("reader").cursor == 6)
        k2.switches.read_seconds = 0
        assert (reader.take(), stream.subscription("reader").leases) == (numbers(6, 10), {})


def test_a_worker_that_reserves_alone_reads_in_order(k2, reader):
    k2.switches.reserves, k2.switches.batch_records = True, 4
    assert [reader.take(6) for _ in range(3)] == [numbers(0, 4), numbers(4, 8), numbers(8, 10)]


def test_a_stall_begins_when_a_reader_gets_to_it(k2, stream, reader):
    stream.stall(4, seconds=1000)
    k2.advance(2000)
    assert [reader.take(), reader.take(), stream.lag("reader")] == [numbers(0, 4), [], 6]
    k2.advance(1000)
    assert reader.take() == numbers(4, 10)


def test_records_can_expire_just_ahead_of_a_reader(stream, reader):
    stream.expire_ahead(4, count=3)
    assert [reader.take(), reader.take()] == [numbers(0, 4), numbers(7, 10)]


@pytest.mark.parametrize("seconds", [None, 0.01])
def test_a_late_consume_leases_a_batch_that_nobody_was_sent(k2, stream, reader, seconds):
    k2.script("consume", Late(seconds))
    assert reader.consume(most=3).status == 504
    if seconds is None:
        assert reader.take(2) == numbers(0, 2)
    wait_until(lambda: stream.subscription("reader").leases)
    start = 0 if seconds else 2
    assert contents(reader.batch("other")) == numbers(start + 3, 10)
    assert reader.take() == numbers(start, start + 3)


@pytest.mark.parametrize("packed", [False, True])
def test_a_reply_can_have_no_length(k2, stream, reader, packed):
    stream.append(numbered(10, 500))
    k2.switches.chunked, k2.switches.gzip = True, packed
    answer = reader("POST", "/consume", {"worker_id": "w", "max_records": 500}, {"Accept-Encoding": "gzip"})
    assert "Content-Length" not in answer.headers
    body = gzip.decompress(answer.body) if packed else answer.body
    assert contents(json.loads(body)["result"]) == numbers(0, 500)


def test_replies_are_dated_by_the_servers_clock(k2, reader):
    k2.advance(-3 * 3600)
    dated = parsedate_to_datetime(reader("GET").headers["Date"]).timestamp()
    assert time.time() - dated == pytest.approx(3 * 3600, abs=60)


def test_a_partitioned_log_is_one_sequence_after_another_and_has_no_lag(k2, control):
    stream = k2.add_stream("keyed")
    stream.append_partitioned(numbered(0, 6))
    assert reader_of(k2, stream).take() == [b"0", b"2", b"4", b"1", b"3", b"5"]
    [listed] = control("GET", f"/{stream.id}/subscriptions").result
    assert listed["lag"] == {"status": "unsupported", "records": None}


def test_lag_can_be_stale(k2, control, stream, reader):
    def lag():
        return control("GET", f"/{stream.id}/subscriptions").result[0]["lag"]["records"]

    k2.switches.lag_cache_seconds = 600
    assert [lag(), len(reader.take()), lag()] == ["10", 10, "10"]
    k2.advance(600)
    assert lag() == "0"


def test_an_open_connection_goes_silent_and_a_new_one_works(k2, stream, reader):
    url, headers = urlsplit(reader.url), {"Authorization": f"Bearer {k2.token}"}
    connection = HTTPConnection(url.netloc)
    connection.request("GET", url.path, headers=headers)
    assert b"reader" in connection.getresponse().read()
    k2.silence()
    connection.sock.settimeout(0.1)
    connection.request("DELETE", url.path, headers=headers)
    with pytest.raises(TimeoutError):
        connection.getresponse()
    connection.close()
    assert reader.take() == numbers(0, 10)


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
