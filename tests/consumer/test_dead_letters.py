import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k2tui.consumer import Consumer, DeadLetter, Letter, MemoryDedupe, Record, to_stream
from k2tui.errors import UsageError
from tests.consumer.conftest import Collector, numbered, numbers

NOTES = {"k2kit-dlq-error", "k2kit-dlq-attempts", "k2kit-dlq-source-timestamp-ms"}
DROPPED = "k2kit-dlq-dropped-headers"


@pytest.fixture
def dlq(k2):
    return k2.add_stream("dlq")


@pytest.fixture
def bury(dlq, connect):
    """The headers that a record has in the dead-letter stream. Its content must arrive whole."""
    sink = to_stream(connect(dlq))

    async def send(content, headers, error=None):
        await sink([Letter(Record(7, content, headers), error or ValueError("bad"), 5)])
        ((_, stored, kept),) = dlq.records()
        dlq.expire(1)
        assert stored == content
        return kept

    return send


async def test_after_its_attempts_a_batch_is_sorted_one_record_at_a_time(orders, dlq, start, connect):
    orders.append(numbered(4))
    handler = Collector(poison=[1, 3])
    stats = await start(handler, dead_letter=DeadLetter(to_stream(connect(dlq)), 3)).drain(orders)
    assert [numbers(batch.records) for batch in handler.batches] == [[0, 1, 2, 3]] * 3 + [[0], [1], [2], [3]]
    assert (stats.nacks, stats.acks, stats.dead_letters) == (2, 1, 2)
    first, second = dlq.records()
    assert (first[1], second[1]) == (b"1", b"3")
    assert second[2] == {
        "k2kit-id": "id-3",
        "k2kit-dlq-error": "ValueError: cannot take 3",
        "k2kit-dlq-attempts": "3",
        "k2kit-dlq-source-timestamp-ms": "1003",
    }


async def test_records_that_pass_alone_never_reach_the_sink(orders, start):
    orders.append(numbered(2))
    sink = Collector()

    async def handle(batch):
        assert len(batch.records) == 1

    stats = await start(handle, dead_letter=DeadLetter(sink, 1)).drain(orders)
    assert (sink.batches, stats.acks, stats.nacks) == ([], 1, 0)


@pytest.mark.parametrize(("fault", "copies"), [(10200, 1), ("html", 1), (10212, 2), ("lost", 2)])
async def test_a_failed_sink_nacks_the_batch(k2, orders, dlq, start, connect, fault, copies):
    orders.append(numbered(2))
    k2.script("produce", fault)
    handler = Collector(poison=[1])
    running = start(handler, dedupe=MemoryDedupe(), dead_letter=DeadLetter(to_stream(connect(dlq)), 1))
    stats = await running.drain(orders)
    assert [content for _, content, _ in dlq.records()] == [b"1"] * copies
    assert (numbers(handler.handled), stats.nacks, stats.dead_letters) == ([0], 1, 1)
    assert running.steps == ["handler", "sink", "handler"]


async def test_a_dead_letter_that_is_sent_back_is_not_taken_for_a_duplicate(orders, start):
    orders.append(numbered(1))
    handler = Collector(poison=[0])

    async def mend_and_send_back(letters):
        handler.poison.clear()
        orders.append((1, letter.record.content, letter.record.headers) for letter in letters)

    await start(handler, dedupe=MemoryDedupe(), dead_letter=DeadLetter(mend_and_send_back, 1)).drain(orders)
    assert numbers(handler.handled) == [0]


async def test_the_source_stream_is_refused_as_the_sink(orders, connect):
    with pytest.raises(UsageError, match="came from"):
        Consumer(connect(orders), "billing", dead_letter=DeadLetter(to_stream(connect(orders))))


async def test_a_client_in_place_of_a_sink_or_no_attempts_is_refused(dlq, connect):
    with pytest.raises(UsageError, match="sink"):
        DeadLetter(connect(dlq))
    with pytest.raises(UsageError, match="after_attempts"):
        DeadLetter(to_stream(connect(dlq)), 0)


async def test_letters_too_large_for_one_request_are_split(k2, dlq, connect):
    letters = [Letter(Record(1, bytes([n]) * 900_000), ValueError(), 1) for n in range(6)]
    await to_stream(connect(dlq))(letters)
    assert [content for _, content, _ in dlq.records()] == [letter.record.content for letter in letters]
    assert k2.audit.requests["produce"] == 2


async def test_headers_give_way_to_the_cause_and_are_counted(bury):
    kept = await bury(b"x", {f"h{n}": "v" for n in range(31)} | {"k2kit-id": "a"})
    assert (len(kept), kept[DROPPED], kept["k2kit-id"]) == (32, "4", "a")
    assert kept.keys() > NOTES


async def test_the_error_is_shortened_before_a_header_is_dropped(bury):
    kept = await bury(bytes(999_500), {"own": "v"}, ValueError("é" * 9000))
    assert kept.keys() == NOTES | {"own"}
    assert kept["k2kit-dlq-error"] == "ValueError: " + "é" * 34


async def test_the_largest_record_goes_as_it_is(bury):
    assert await bury(bytes(999_986), {}) == {}


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ExceptionGroup("in a TaskGroup", [KeyError("sku")]), "KeyError: 'sku'"),
        (ValueError("\ud83d"), r"ValueError: \ud83d"),
    ],
)
async def test_any_error_can_be_described(bury, error, words):
    assert (await bury(b"", {}, error))["k2kit-dlq-error"] == words


@settings(max_examples=40)
@given(
    sizes=st.lists(st.sampled_from([0, 30, 2030]), max_size=32) | st.just([8180] * 8),
    spare=st.integers(0, 400) | st.just(900_000),
)
async def test_any_record_that_k2_took_fits_and_each_dropped_header_is_counted(bury, sizes, spare):
    own = {f"h{n:02}": "v" * size for n, size in enumerate(sizes)}
    overhead = 14 + -(-33 * len(own) // 10)
    kept = await bury(bytes(1_000_000 - overhead - sum(sizes) - 3 * len(own) - spare), own)
    assert int(kept.get(DROPPED, 0)) == len(own.items() - kept.items())
