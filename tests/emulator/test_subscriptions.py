"""The data plane's subscriptions, batches and leases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.emulator import LocalK2
from tests.emulator.wire import Reader, contents, numbered, numbers, reader_of
from tests.support.waiting import wait_until

UNKNOWN = "f" * 32


def create(data, name, start="earliest"):
    return data("POST", "/subscriptions", {"name": name, "start_at": {"type": start}})


def test_a_create_can_be_retried_but_not_changed(data):
    assert create(data, "Billing-1").result == create(data, "billing-1").result
    assert create(data, "BILLING-1", "latest").refusal == (422, 10201)


@pytest.mark.parametrize(
    ("name", "start"),
    [("", "latest"), ("a" * 129, "latest"), ("a b", "latest"), ("a\n", "latest"), ("a", "middle")],
)
def test_a_bad_subscription_is_refused(data, name, start):
    assert create(data, name, start).refusal == (400, 10204)


def test_a_stream_holds_a_hundred(stream, data):
    for number in range(99):
        stream.subscribe(f"s{number}")
    last = create(data, "last").result
    assert create(data, "more").refusal == (422, 10219)
    assert create(data, "last").result == last


def test_listing_is_oldest_first_and_matches_whole_names(stream, data):
    stream.subscribe("young", "latest")
    old = stream.subscribe("old", age_seconds=60)
    listed = data("GET", "/subscriptions").result
    assert [(found["name"], found["start_at"]["type"]) for found in listed] == [
        ("old", "earliest"),
        ("young", "latest"),
    ]
    assert set(listed[0]) == {"id", "name", "start_at", "created_at", "modified_at"}
    assert data("GET", f"/subscriptions/{old.id}").result == listed[0]
    assert data("GET", "/subscriptions?name=OLD").result == listed[:1]
    assert data("GET", "/subscriptions?name=ol").result == []
    assert data("GET", "/subscriptions?name=o%20d").refusal == (400, 10204)


def test_a_deleted_subscription_is_gone(stream, reader):
    subscription_id = stream.subscription("reader").id
    assert reader("DELETE").result == {"id": subscription_id}
    assert reader("DELETE").refusal == reader("GET").refusal == reader.consume().refusal == (404, 10215)


def test_a_malformed_id_is_invalid_except_on_consume(k2, data):
    malformed = Reader(f"{data.url}/subscriptions/{UNKNOWN.upper()}", k2.token)
    assert malformed("GET").refusal == malformed("DELETE").refusal == (400, 10204)
    assert malformed.settle("ack", {"batch_id": UNKNOWN}).refusal == (400, 10204)
    assert malformed.consume().refusal == (404, 10215)


def test_any_unknown_batch_can_be_settled_but_not_extended(reader):
    batch = {"batch_id": "no-such-batch"}
    assert reader.settle("ack", batch).result == reader.settle("nack", batch).result == {}
    assert reader.settle("extend", batch).refusal == (409, 10218)


def test_only_a_consume_token_is_let_in(k2, reader):
    tokens = (None, "wrong", k2.token_for("read", "write", "produce"))
    refusals = [reader.using(token).consume().refusal for token in tokens]
    assert refusals == [(401, 10208), (401, 10209), (403, 10210)]
    assert reader.using(k2.token_for("consume")).take() == numbers(0, 10)


def test_a_body_must_be_json(reader):
    assert reader("POST", "/consume", b"{}", {"Content-Type": "text/plain"}).refusal == (415, 10205)
    assert reader("POST", "/consume", b"{").refusal == (400, 10204)


@pytest.mark.parametrize(("worker", "most"), [("", 1), ("w" * 257, 1), ("w", 0), ("w", 10_001), ("w", "1")])
def test_a_bad_consume_is_refused(reader, worker, most):
    assert reader.consume(worker, most).refusal == (400, 10204)


def test_records_on_the_wire(k2):
    stream = k2.add_stream("odd", [(5, b"\xff\x00", {"": "", "Ünï code": "x"}), (4, b"", {})])
    assert reader_of(k2, stream).batch()["records"] == [
        {"timestamp_ms": 5, "content": "/wA=", "headers": {"": "", "Ünï code": "x"}},
        {"timestamp_ms": 4, "content": ""},
    ]


def test_latest_gets_only_what_comes_after(k2, stream):
    reader = reader_of(k2, stream, start_at="latest")
    assert reader.batch() == {"batch_id": None, "leased_until_ms": None, "records": []}
    stream.append(numbered(10, 12))
    assert reader.take() == numbers(10, 12)


def test_asking_again_gives_the_same_batch_and_renews_its_lease(k2, reader):
    first = reader.batch(most=3)
    k2.advance(200)
    again = reader.batch(most=9)
    assert (again["batch_id"], contents(again)) == (first["batch_id"], numbers(0, 3))
    k2.advance(200)
    assert contents(reader.batch("other")) == numbers(3, 10)


@pytest.mark.parametrize("ending", ["nack", "expiry"])
def test_a_batch_that_is_not_acked_comes_again_under_a_new_id(k2, reader, ending):
    first = reader.batch(most=3)
    if ending == "nack":
        assert reader.settle("nack", first).result == {}
    else:
        k2.advance(300)
    assert reader.settle("extend", first).refusal == (409, 10218)
    assert reader.settle("ack", first).result == {}
    again = reader.batch()
    assert contents(again) == numbers(0, 3)
    assert again["batch_id"] != first["batch_id"]


@pytest.mark.parametrize(("whole_repeats", "count"), [(True, 5), (False, 2)])
def test_a_nacked_batch_comes_again_whole_unless_that_is_switched_off(k2, reader, whole_repeats, count):
    k2.switches.whole_repeats = whole_repeats
    reader.settle("nack", reader.batch(most=5))
    assert contents(reader.batch(most=2)) == numbers(0, count)


def test_any_worker_can_settle_a_batch_but_only_its_holder_can_extend_it(k2, stream, reader):
    assert reader.settle("nack", reader.batch(most=2), "other").result == {}
    batch = reader.batch()
    assert reader.settle("extend", batch, "other").refusal == (409, 10218)
    k2.advance(200)
    assert reader.settle("extend", batch).result["leased_until_ms"] >= batch["leased_until_ms"] + 200_000
    k2.advance(200)
    assert contents(reader.batch("other")) == numbers(2, 10)
    assert reader.settle("ack", batch, "third").result == {}
    assert stream.lag("reader") == 8


def test_a_subscription_has_128_leases(stream, reader):
    stream.append(numbered(10, 200))
    batches = [reader.batch(f"w{number}", 1) for number in range(128)]
    assert reader.consume("one more").refusal == (429, 10216)
    assert reader.batch("w5")["batch_id"] == batches[5]["batch_id"]
    reader.settle("ack", batches[0], "w0")
    assert contents(reader.batch("one more", 1)) == [b"128"]


def test_a_worker_cannot_read_twice_at_once(k2, reader):
    hold = k2.hold("consume")
    with ThreadPoolExecutor() as threads:
        first = threads.submit(reader.batch, most=2)
        wait_until(hold.reached.is_set)
        refusal, other = reader.consume().refusal, reader.batch("other")
        hold.release()
    assert (refusal, contents(other)) == ((409, 10217), numbers(2, 10))
    assert reader.batch()["batch_id"] == first.result()["batch_id"]


def test_a_reply_holds_ten_megabytes(k2):
    stream = k2.add_stream("big")
    stream.fill(9, [(0, bytes(999_000), {})], 0, 9)
    reader = reader_of(k2, stream)
    assert [len(reader.take()) for _ in range(3)] == [7, 2, 0]


def test_records_expire_read_or_unread_and_nobody_is_told(k2, control, stream, reader):
    control("PATCH", f"/{stream.id}", {"retention_seconds": 3600})
    reader.batch(most=3)
    k2.advance(1800)
    stream.append(numbered(10, 12))
    k2.advance(1801)
    assert reader.take() == numbers(10, 12)
    assert stream.records() == numbered(10, 12)
    assert stream.lag("reader") == 0


def test_a_leased_batch_whose_records_expired_gives_way_to_the_next(stream, reader):
    reader.batch(most=3)
    stream.expire(5)
    assert reader.take() == numbers(5, 10)


_STEPS = st.tuples(
    st.sampled_from(["read", "ack", "nack", "expire"]), st.sampled_from("abc"), st.integers(1, 9)
)


@given(st.lists(_STEPS, max_size=20))
def test_whatever_workers_do_every_record_is_acked_exactly_once(steps):
    with LocalK2() as k2:
        reader = reader_of(k2, k2.add_stream("orders", numbered(0, 30)))
        held, acked = {}, []
        for step, worker, most in steps:
            if step == "expire":
                k2.advance(300)
                held.clear()
            elif step == "read":
                held[worker] = reader.batch(worker, most)
            elif (batch := held.pop(worker, None)) and batch["batch_id"]:
                reader.settle(step, batch, worker)
                acked += contents(batch) if step == "ack" else []
            out = acked + [content for batch in held.values() for content in contents(batch)]
            assert len(out) == len(set(out))
            first_unacked = min(set(range(31)) - set(map(int, acked)))
            assert k2.streams["orders"].lag("reader") == 30 - first_unacked
        k2.advance(300)
        while taken := reader.take():
            acked += taken
        assert sorted(acked, key=int) == numbers(0, 30)
