"""Every record comes once and in order through faults, and a gap is marked where that cannot be promised."""

import json
from base64 import b64encode
from random import Random

import pytest

from k2tui.emulator import LocalK2
from k2tui.emulator.replies import Reply
from k2tui.errors import AccessDenied, BadReply, StreamNotFound, SubscriptionNotFound, Unreachable
from k2tui.model import Window
from k2tui.reading import Phase
from k2tui.units import now_ms
from tests.reading.harness import HOUR, Rig, log_of, within
from tests.support.waiting import eventually


def jumbled(k2, count, size=0):
    """Runs that share a timestamp, some of them late."""
    random, stamps = Random(count), []
    while len(stamps) < count:
        stamps += [k2.now_ms() - HOUR + len(stamps) * 100 - random.choice([0, 0, 4000])] * random.randint(
            1, 14
        )
    return log_of(stamps[:count], size)


def batch(batch_id, *contents, **more):
    records = [{"timestamp_ms": now_ms(), "content": b64encode(each).decode(), **more} for each in contents]
    return Reply(
        200, json.dumps({"success": True, "result": {"batch_id": batch_id, "records": records}}).encode()
    )


@pytest.mark.parametrize("seed", range(6))
async def test_any_schedule_of_faults_gives_the_log_and_touches_no_other_subscription(seed, tmp_path):
    random = Random(seed)
    with LocalK2(seed=seed) as k2:
        log = jumbled(k2, 80, size=random.choice([0, 30_000]))
        stream = k2.add_stream("orders", log)
        others = ["billing", "k2kit-tail-1", "k2tui-replay-someone-else-0123456789ab-1"]
        for name in others:
            stream.subscribe(name)
        switches = k2.switches
        switches.faults, switches.short_batches = random.uniform(0.1, 0.5), random.random()
        switches.empty_batches, switches.records_first = random.uniform(0, 0.3), random.random() < 0.3
        window = Window(random.choice([None, log[30][0]]))
        async with Rig(k2, tmp_path) as rig:
            read = await rig.replay(stream, window, quiet_despite_lag=3600)

        assert read.events == within(log, window)
        assert stream.names() == others
        assert [name for name in k2.audit.touched if rig.run.id not in name] == []
        assert [stream.lag(name) for name in others] == [80] * 3


async def test_repeats_are_dropped_by_batch_id_and_never_by_content(k2, rig):
    twins = batch("b", b"same", b"same")
    k2.script("consume", batch("a", b"1", b"2", b"3"), "empty", 10214, twins, twins, batch("c", *[b"4"] * 4))
    k2.switches.lag = "unavailable"
    read = await rig.replay(k2.add_stream("orders"), quiet_without_lag=0.5)

    assert [content for _, content, _ in read.events] == [b"1", b"2", b"3", b"same", b"same", *[b"4"] * 4]


async def test_the_retrying_is_on_show_until_the_server_is_back(k2, rig):
    stream = k2.add_stream("orders")
    read = rig.read(stream)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    k2.switches.down = True
    stream.append(log := jumbled(k2, 30))
    await eventually(lambda: isinstance(read.progress.trouble, Unreachable))
    rig.sleep_laptop(240)
    k2.switches.down = False
    await eventually(lambda: len(read.out) >= 30 and not read.progress.trouble)

    assert read.events == log


async def test_a_replay_gives_up_in_the_end(k2, rig):
    k2.script("consume", *["html"] * 1000)

    with pytest.raises(Unreachable, match="HTTP 502"):
        await rig.replay(k2.add_stream("orders"), patience=0.05)


@pytest.mark.parametrize("route", ["consume", "ack"])
async def test_a_replay_that_sleeps_through_a_lease_starts_again_at_its_place(k2, rig, route):
    log = jumbled(k2, 90, size=30_000)
    k2.script(route, None, None, None, *["cut" if route == "consume" else 10211] * 100_000)
    read = rig.replay(k2.add_stream("orders", log))
    await eventually(lambda: read.out and read.progress.trouble)
    rig.sleep_laptop(400)
    k2.switches.scripts[route].clear()
    await read

    assert read.out == log
    assert [gap.reason for gap in read.gaps] == ["a lease expired"]
    assert k2.audit.requests["create_subscription"] == 2


@pytest.mark.parametrize("records_first", [False, True])
async def test_the_length_of_a_lease_is_measured(k2, rig, records_first):
    k2.switches.lease_seconds, k2.switches.records_first = 60, records_first
    log = jumbled(k2, 30)
    k2.script("ack", None, *[10211] * 100_000)
    read = rig.replay(k2.add_stream("orders", log))
    await eventually(lambda: read.progress.trouble)
    rig.sleep_laptop(61)
    k2.switches.scripts["ack"].clear()

    assert (await read).out == log


async def test_a_tail_that_sleeps_through_a_lease_marks_where_records_repeat(k2, rig):
    stream = k2.add_stream("orders")
    read = rig.read(stream)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    k2.script("ack", *[10211] * 100_000)
    stream.append(log := jumbled(k2, 3))
    await eventually(lambda: read.progress.trouble)
    rig.sleep_laptop(400)
    k2.switches.scripts["ack"].clear()
    await eventually(lambda: len(read.out) == 6)

    assert read.events == [*log, read.gaps[0], *log]


async def test_a_tail_that_sleeps_through_the_retention_says_so(k2, rig):
    read = rig.read(k2.add_stream("orders", retention_seconds=3600))
    await eventually(lambda: read.progress.covered)
    rig.sleep_laptop(7200)

    assert "expired" in (await eventually(lambda: read.gaps))[0].reason


@pytest.mark.parametrize("after", [1, 2, 3, 5])
async def test_a_replay_whose_subscription_is_deleted_finds_its_place_again(k2, rig, after):
    log = jumbled(k2, 90)
    stream = k2.add_stream("orders", log)
    k2.switches.short_batches = 0.5
    read, puts = rig.replay(stream), []

    async def delete():
        puts.append(None)
        if len(puts) == after:
            stream.unsubscribe(stream.names()[0])

    read.on_put = delete
    await read

    assert read.out == log
    assert [gap.reason for gap in read.gaps] == ["k2tui's subscription was deleted"]


async def test_a_replay_that_has_seen_wild_timestamps_does_not_seek_its_place_by_them(k2, rig):
    log = log_of(range(k2.now_ms() - 100 * HOUR, k2.now_ms() - HOUR, HOUR), size=3000)
    log[3] = (k2.now_ms() - 1000, b"stray", {})
    k2.script("consume", None, None, 10215)

    assert (await rig.replay(k2.add_stream("orders", log))).out == log


async def test_a_tail_whose_subscription_is_deleted_goes_on_after_a_marker(k2, rig):
    stream = k2.add_stream("orders")
    read = rig.read(stream)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    stream.unsubscribe(stream.names()[0])
    await eventually(stream.names)
    stream.append(log := jumbled(k2, 2))
    await eventually(lambda: len(read.out) == 2)

    assert read.events[0].after_ms <= read.events[0].before_ms
    assert read.events[1:] == log


async def test_it_does_not_start_again_for_ever(k2, rig):
    k2.script("consume", *[10215] * 100)

    with pytest.raises(SubscriptionNotFound):
        await rig.replay(k2.add_stream("orders"))
    assert k2.audit.requests["create_subscription"] == 6


async def test_a_deleted_stream_ends_the_read(k2, rig):
    stream = k2.add_stream("orders")
    read = rig.read(stream)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    k2.delete_stream(stream)

    with pytest.raises(StreamNotFound):
        await read
    assert read.progress.phase is Phase.FAILED


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (10209, AccessDenied),
        (Reply(200, b"<html>Sign in</html>"), BadReply),
        (batch(None, b"x"), BadReply),
        (batch("a", b"x", headers={"n": 5}), BadReply),
        (batch("a", b"x", headers=[]), BadReply),
    ],
)
async def test_what_cannot_be_retried_ends_the_read_after_what_was_delivered(k2, rig, fault, error):
    log = jumbled(k2, 30)
    k2.script("consume", None, fault)
    read = rig.replay(k2.add_stream("orders", log))

    with pytest.raises(error):
        await read
    assert read.out == log[:10]
    assert isinstance(read.progress.error, error)
