"""Produce: its limits, its own shape of error, and who may call it."""

import gzip
import json
import socket
import time
from urllib.parse import urlsplit

import pytest

from tests.emulator.wire import Wire, outgoing


@pytest.fixture
def stream(k2):
    return k2.add_stream("orders")


def produce(data, *records):
    return data("POST", "/produce", {"records": records})


def headers(count, name_bytes=4, value_bytes=0):
    return {f"{number:0{name_bytes}}": "v" * value_bytes for number in range(count)}


def test_a_call_stores_its_records_under_one_timestamp(k2, stream, data):
    before = k2.now_ms()
    assert produce(data, outgoing(b"\xff"), outgoing(b"", headers={"A b": "é"})).json == {"success": True}
    stamp = stream.records()[0][0]
    assert stream.records() == [(stamp, b"\xff", {}), (stamp, b"", {"A b": "é"})]
    assert before <= stamp <= k2.now_ms()


@pytest.mark.parametrize(
    ("size", "given", "refusal"),
    [
        (999_986, {}, None),
        (999_987, {}, (413, 10207)),
        (1_000_000 - 47 - 40, headers(10), None),
        (1_000_000 - 47 - 39, headers(10), (413, 10207)),
        (0, headers(32), None),
        (0, headers(33), (400, 10204)),
        (0, {"é" * 128: "é" * 4096}, None),
        (0, {"é" * 128 + "x": ""}, (400, 10204)),
        (0, {"x": "é" * 4096 + "x"}, (400, 10204)),
        (0, headers(8, 2, 8190), None),
        (0, headers(8, 2, 8190) | {"x": ""}, (400, 10204)),
        (0, {"x": 1}, (400, 10204)),
    ],
)
def test_a_call_is_stored_whole_or_not_at_all(stream, data, size, given, refusal):
    answer = produce(data, outgoing(), outgoing(bytes(size), headers=given))
    assert (None if answer.status == 200 else answer.refusal) == refusal
    assert len(stream.records()) == (0 if refusal else 2)


@pytest.mark.parametrize(
    "body",
    [
        {"records": []},
        {"records": [outgoing()], "more": 1},
        {"records": [outgoing(timestamp_ms=1)]},
        *({"records": [{"content": content}]} for content in ("YQ", "_-8=", "Y Q=", None)),
        b'{"records":[{"content":"","headers":{"a":"\\ud83d"}}]}',
        b'{"records":[{"content":"","headers":{"a":"\xff"}}]}',
        b"[" * 50_000,
    ],
    ids=lambda body: str(body)[:60],
)
def test_an_invalid_body_is_refused_in_produces_own_shape(data, body):
    answer = data("POST", "/produce", body)
    error = {"code": 10204, "message": answer.json["error"]["message"], "retryable": False}
    assert (answer.status, answer.json) == (400, {"success": False, "error": error})


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_request_holds_five_million_bytes_before_gzip(stream, data, encoding):
    def padded_to(size):
        body = json.dumps({"records": [outgoing()]}).encode().ljust(size)
        body = gzip.compress(body, 1) if encoding else body
        return data("POST", "/produce", body, {"Content-Encoding": encoding})

    assert padded_to(5_000_000).status == 200
    assert padded_to(5_000_001).refusal == (413, 10206)
    assert len(stream.records()) == 1


def test_damaged_gzip_is_refused(data):
    whole = gzip.compress(json.dumps({"records": [outgoing()]}).encode())
    for body in (whole[:-3], b"plain"):
        assert data("POST", "/produce", body, {"Content-Encoding": "gzip"}).refusal == (400, 10204)


def test_fifty_thousand_records_work_and_more_may_not(stream, data):
    assert produce(data, *[outgoing()] * 50_000).status == 200
    assert produce(data, *[outgoing()] * 50_001).refusal == (503, 10212)
    assert stream.log.end == 50_000


def test_who_may_produce(k2, stream, data):
    tokens = (None, "wrong", k2.token_for("consume", "write"))
    refusals = [produce(data.using(token), outgoing()).refusal for token in tokens]
    assert refusals == [(401, 10208), (401, 10209), (403, 10210)]
    assert produce(data.using(k2.token_for("produce")), outgoing()).status == 200
    stream.settings["http"] = {"enabled": True, "authentication": False}
    assert produce(data.using(None), outgoing()).status == 200
    stream.settings["http"] = {"enabled": False}
    assert produce(data, outgoing()).refusal == (404, 10200)


def test_a_binding_needs_no_token_and_no_http_input(k2):
    stream = k2.add_stream("Orders", http={"enabled": False})
    bindings, body = Wire(f"{k2.url}/bindings", None), {"records": [outgoing(b"a", headers={"k": "v"})]}
    assert [bindings("POST", f"/{name}/send", body).json for name in ("orders", stream.id)] == [
        {"success": True}
    ] * 2
    assert [record[1:] for record in stream.records()] == [(b"a", {"k": "v"})] * 2
    assert bindings("POST", "/orders/send", {"records": []}).json["error"]["code"] == 10204
    stream.settings["worker_binding"] = {"enabled": False}
    for name, cause in (("orders", "binding input is off"), ("other", "no such stream")):
        assert cause in bindings("POST", f"/{name}/send", body).json["error"]["message"]


def test_a_full_account_takes_no_more_until_records_expire(k2, data):
    k2.switches.storage_bytes = 1000
    assert produce(data, outgoing(bytes(1000))).status == 200
    assert "with --data FOLDER" in produce(data, outgoing()).json["error"]["message"]
    k2.advance(604_801)
    assert produce(data, outgoing()).status == 200


def test_a_producer_waits_once_it_is_a_second_ahead_of_the_write_rate(k2, stream, data):
    k2.switches.write_rate = 1000
    started = time.monotonic()
    assert produce(data, outgoing(bytes(1000))).status == produce(data, outgoing(bytes(100))).status == 200
    assert time.monotonic() - started > 0.08
    assert stream.log.end == 2


def test_a_client_that_asks_before_sending_its_body_is_told_to_go_on(data):
    url = urlsplit(data.url)
    head = (
        f"POST {url.path}/produce HTTP/1.1\r\nHost: k2\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    )
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 100"


@pytest.mark.parametrize(("code", "retryable", "stored"), [(10211, True, 0), (10212, False, 1)])
def test_only_a_failure_that_stored_nothing_is_retryable(k2, stream, data, code, retryable, stored):
    k2.script("produce", code)
    assert produce(data, outgoing()).json["error"]["retryable"] is retryable
    assert len(stream.records()) == stored


@pytest.mark.parametrize(
    ("cors", "allowed"),
    [
        ({}, "*"),
        ({"cors": {"origins": ["https://a.example"]}}, "https://a.example"),
        ({"cors": {"origins": ["https://b.example"]}}, None),
        ({"cors": {"origins": []}}, None),
    ],
)
def test_browsers_are_let_in_by_origin(k2, cors, allowed):
    stream = k2.add_stream("clicks", http={"enabled": True, "authentication": False, **cors})
    page = Wire(k2.endpoint(stream), None)
    for method, body in (("OPTIONS", None), ("POST", {"records": [outgoing()]})):
        answer = page(method, "/produce", body, {"Origin": "https://a.example"})
        assert (answer.status < 300, answer.headers["Access-Control-Allow-Origin"]) == (True, allowed)
