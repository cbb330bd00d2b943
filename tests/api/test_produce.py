import gc
import json
import sys
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui import errors
from k2tui.api import Outgoing, RequestPacker
from k2tui.emulator import Reply
from k2tui.model import Record
from tests.api.conftest import refused

LARGEST = 1_000_000 - 14


def contents(stream):
    return [content for _, content, _ in stream.records()]


@pytest.mark.parametrize("gzip", [False, True])
async def test_bytes_text_json_and_records_are_stored_in_order(k2, orders, client, gzip):
    values = [b"\xff", bytearray(b"b"), "é", {"n": 2**70, "on": date(2026, 1, 2)}, [None], 1.5, ""]
    values += [Outgoing("text", {"kind": "own"}), Record(1, b"r", {"k2kit-id": "kept"})]
    assert await client.produce(iter(values), headers={"kind": "all"}, gzip=gzip) == 9
    assert contents(orders) == [
        *(b"\xff", b"b", "é".encode(), b'{"n":1180591620717411303424,"on":"2026-01-02"}'),
        *(b"[null]", b"1.5", b"", b"text", b"r"),
    ]
    headers = [entry[2] for entry in orders.records()]
    assert [one["kind"] for one in headers] == ["all"] * 7 + ["own", "all"]
    assert (len({one["k2kit-id"] for one in headers}), headers[-1]["k2kit-id"]) == (9, "kept")
    assert (k2.audit.calls_to("produce")[0].headers.get("content-encoding") == "gzip") == gzip


async def test_a_lone_value_is_one_record_and_no_values_send_nothing(k2, orders, client):
    for value in (b"ab", "cd", {"a": 1}, 7, None, Outgoing(b"o")):
        assert await client.produce(value, ids=False) == 1
    assert await client.produce([]) == 0
    assert [entry[1:] for entry in orders.records()] == [
        (content, {}) for content in (b"ab", b"cd", b'{"a":1}', b"7", b"null", b"o")
    ]
    assert k2.audit.requests["produce"] == 6


async def test_an_id_is_added_only_where_there_is_room_and_replaces_a_blank_one(orders, client):
    full = dict.fromkeys(map(str, range(32)), "")
    await client.produce([bytes(LARGEST), Outgoing(b"", full), Outgoing(b"", {"k2kit-id": " "})])
    large, crowded, blank = (entry[2] for entry in orders.records())
    assert (large, crowded, len(blank["k2kit-id"])) == ({}, full, 32)


async def test_the_callers_headers_are_left_as_they_were(orders, client):
    shared, blank = {"kind": "all"}, Outgoing(b"", {"k2kit-id": " "})
    await client.produce([blank, "text"], headers=shared)
    assert (shared, blank.headers) == ({"kind": "all"}, {"k2kit-id": " "})
    assert [len(headers["k2kit-id"]) for _, _, headers in orders.records()] == [32, 32]


async def test_a_header_may_be_of_any_kind_of_string(orders, client):
    class Label(str):
        pass

    await client.produce("a", headers={Label("kind"): Label("order")}, ids=False)
    assert [headers for _, _, headers in orders.records()] == [{"kind": "order"}]


async def test_a_retry_sends_the_same_ids(k2, orders, client):
    k2.script("produce", 10211, 10211)
    await client.produce(["a", "b"])
    (body,) = {call.body for call in k2.audit.calls_to("produce")}
    assert [record["headers"] for record in json.loads(body)["records"]] == [e[2] for e in orders.records()]


@pytest.mark.parametrize(
    "fault",
    [
        *(10212, 10213, "html", "dropped", "lost", "cut"),
        Reply(200, b"<html>Sign in to the wifi</html>"),
        Reply(200, b"{}"),
        Reply(200, b'{"success":false,"error":"in a shape that K2 never sends"}'),
    ],
    ids=str,
)
async def test_a_call_that_may_be_stored_is_neither_repeated_nor_called_done(k2, client, fault):
    k2.script("produce", fault)
    with pytest.raises(errors.UnknownOutcome, match="may or may not be stored") as caught:
        await client.produce(["a", "b"])
    assert (caught.value.uncertain, caught.value.stored, k2.audit.requests["produce"]) == (2, 0, 1)


@pytest.mark.parametrize("fault", [10206, 10207, 971, refused(429, 1)], ids=str)
async def test_only_what_k2_calls_retryable_is_retried(k2, client, fault):
    k2.script("produce", fault)
    with pytest.raises(errors.K2Error):
        await client.produce("a")
    assert k2.audit.requests["produce"] == 1


async def test_many_or_large_records_are_split_and_a_failure_counts_what_is_stored(k2, orders, client):
    assert await client.produce([b""] * 50_001, ids=False) == 50_001
    k2.script("produce", None, 10212)
    with pytest.raises(errors.UnknownOutcome) as caught:
        await client.produce([bytes(LARGEST)] * 8, gzip=True)
    assert (caught.value.stored, caught.value.uncertain, k2.audit.requests["produce"]) == (3, 3, 4)


async def test_a_request_is_freed_without_waiting_for_the_collector(client):
    (request,) = RequestPacker().pack([Outgoing(b"a")])
    gc.disable()
    try:
        holders = sys.getrefcount(request.body)
        await client.send(request)
        left = sys.getrefcount(request.body) - holders
    finally:
        gc.enable()
    assert left == 0


async def test_a_public_stream_needs_no_token_and_an_input_that_is_off_is_named(k2, orders, connect):
    with pytest.raises(errors.AccessDenied, match="K2 Produce"):
        await connect(None).produce("a")
    orders.settings["http"]["authentication"] = False
    assert await connect(None).produce("a") == 1
    orders.settings["http"]["enabled"] = False
    with pytest.raises(errors.StreamNotFound, match="HTTP input is off"):
        await connect().produce("a")


CIRCLE = []
CIRCLE.append(CIRCLE)
REFUSED = {
    "1,000,001 bytes": bytes(LARGEST + 1),
    "33 headers": Outgoing(b"", dict.fromkeys(map(str, range(33)), "")),
    "name is over": Outgoing(b"", {"é" * 129: ""}),
    "'h' is over": Outgoing(b"", {"h": "é" * 4097}),
    "65,544 bytes": Outgoing(b"", dict.fromkeys("abcdefgh", "v" * 8192)),
    "not valid Unicode": Outgoing(b"", {"h": 1}),
    "A header is not valid": Outgoing(b"", {"h": "\ud83d"}),
    "surrogates": "\ud83d",
    "type object": object(),
    "float values": {"temperature": [float("nan")]},
    "recursion": CIRCLE,
}


@pytest.mark.parametrize("words", REFUSED)
async def test_one_bad_record_stops_all_before_any_is_sent(k2, client, words):
    with pytest.raises(errors.RecordRefused, match=words):
        await client.produce(["good", REFUSED[words]])
    assert not k2.audit.requests


async def test_headers_at_their_limits_are_stored(orders, client):
    headers = {letter * 256: "v" * 7936 for letter in "abcdefgh"}
    await client.produce([Outgoing(b"", headers), Outgoing(b"", {"h": "v" * 8192})], ids=False)
    assert [entry[2] for entry in orders.records()] == [headers, {"h": "v" * 8192}]


async def test_one_id_for_many_records_is_refused(client):
    assert await client.produce(["a"], headers={"k2kit-id": "x"}) == 1
    with pytest.raises(errors.RecordRefused, match="share one k2kit-id"):
        await client.produce(["a", "b"], headers={"k2kit-id": "x"})


@given(st.lists(st.integers(0, 40)), st.integers(1, 5), st.integers(110, 300))
def test_requests_keep_the_order_and_their_limits(sizes, max_records, max_bytes):
    records = [Outgoing(bytes(size), {"n": str(n)}) for n, size in enumerate(sizes)]
    order = []
    for request in RequestPacker(max_records, max_bytes).pack(records):
        sent = json.loads(request.body)["records"]
        assert 0 < len(sent) == request.count <= max_records
        assert len(request.body) <= max_bytes
        order += [int(record["headers"]["n"]) for record in sent]
    assert order == list(range(len(sizes)))
