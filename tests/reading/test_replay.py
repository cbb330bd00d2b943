"""What a replay delivers, and when it ends."""

from unittest.mock import Mock

import pytest

from k2tui.errors import CaptureFull
from k2tui.model import Window
from k2tui.reading import Phase, Plan
from k2tui.reading.meter import Meter
from k2tui.reading.progress import END_OF_STREAM, END_OF_WINDOW, THE_PRESENT
from tests.reading.harness import HOUR, MINUTE, Read, log_of, within
from tests.support.waiting import eventually


def hourly(k2, count, size=0):
    return log_of(range(k2.now_ms() - count * HOUR, k2.now_ms() - MINUTE, HOUR), size)


async def test_it_gives_the_log_and_ends_when_the_lag_is_zero(k2, rig):
    log = hourly(k2, 95)
    read = await rig.replay(k2.add_stream("orders", log), quiet_at_zero_lag=3600, quiet_despite_lag=3600)

    assert read.out == log
    progress = read.progress
    assert (progress.phase, progress.ending, progress.records) == (Phase.FINISHED, END_OF_STREAM, 95)
    assert progress.covered.since_ms == log[0][0]
    assert progress.covered.until_ms > log[-1][0]


@pytest.mark.parametrize(("since_hours", "covered_hours"), [(6, 6), (30, 24)])
async def test_quiet_time_before_the_first_record_is_covered_unless_it_has_expired(
    k2, rig, since_hours, covered_hours
):
    now = k2.now_ms()
    stream = k2.add_stream("orders", hourly(k2, 2), retention_seconds=24 * 3600)
    read = await rig.replay(stream, Window(now - since_hours * HOUR))

    assert round((now - read.progress.covered.since_ms) / HOUR) == covered_hours


async def test_a_payload_that_points_into_its_reply_is_not_overwritten_by_the_next(k2, rig, monkeypatch):
    async def keep_unread(self, blocks):
        kept.extend(blocks)
        return True

    kept, log = [], [(stamp, b"", {"at": str(stamp)}) for stamp, _, _ in hourly(k2, 95)]
    monkeypatch.setattr(Read, "transform", lambda self, blocks: list(blocks))
    monkeypatch.setattr(Read, "put", keep_unread)
    await rig.replay(k2.add_stream("orders", log))

    assert [headers for block in kept for headers in block.headers] == [headers for _, _, headers in log]


async def test_an_empty_stream_is_no_failure(k2, rig):
    read = await rig.replay(k2.add_stream("orders"))

    assert (read.out, read.progress.ending) == ([], END_OF_STREAM)


@pytest.mark.parametrize("lag", ["unavailable", "unsupported"])
async def test_it_ends_without_lag(k2, rig, lag):
    k2.switches.lag = lag
    log = hourly(k2, 25)
    k2.script("consume", None, "empty")

    assert (await rig.replay(k2.add_stream("orders", log))).out == log


async def test_it_waits_out_many_empty_replies_while_the_lag_says_that_there_is_more(k2, rig):
    log = hourly(k2, 25)
    k2.script("consume", None, *["empty"] * 20)

    assert (
        await rig.replay(k2.add_stream("orders", log), quiet_without_lag=0, quiet_despite_lag=3600)
    ).out == log


async def test_a_busy_stream_ends_at_the_moment_that_the_replay_began(k2, rig):
    log = hourly(k2, 25)
    stream = k2.add_stream("orders", log)
    read = rig.replay(stream)

    async def produce_faster_than_it_reads():
        k2.advance(1)
        stream.append([(k2.now_ms(), b"new", {})] * 20)

    read.on_put = produce_faster_than_it_reads
    await read

    assert read.progress.ending == THE_PRESENT
    assert len(read.out) >= 25
    assert read.out == stream.records()[: len(read.out)]


async def test_a_late_record_from_before_until_is_delivered(k2, rig):
    until = k2.now_ms() - 1000 * HOUR
    log = log_of([until - 5] * 10 + [until + 4 * MINUTE] * 30 + [until - 1] + [until + HOUR] * 500)
    read = await rig.replay(k2.add_stream("orders", log), Window(None, until))

    assert read.out == [*log[:10], log[40]]
    assert read.progress.ending == END_OF_WINDOW
    assert k2.audit.requests["consume"] < 20


async def test_no_skip_reads_past_until(k2, rig):
    until = k2.now_ms() - 1000 * HOUR
    log = log_of([until + HOUR] * 50 + [until - 1])

    assert (await rig.replay(k2.add_stream("orders", log), Window(None, until), skip=False)).out == [log[50]]


async def test_since_includes_and_until_excludes(k2, rig):
    log = hourly(k2, 30)
    window = Window(log[7][0], log[21][0])

    assert (await rig.replay(k2.add_stream("orders", log), window)).out == log[7:21] == within(log, window)


async def test_it_runs_on_into_the_tail_on_the_same_subscription(k2, rig):
    stream = k2.add_stream("orders", hourly(k2, 35))
    read = rig.replay(stream, follow=True)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    stream.append([(k2.now_ms(), b"new", {})])
    await eventually(lambda: len(read.out) == 36)

    assert read.out == stream.records()
    assert k2.audit.requests["create_subscription"] == 1
    assert read.progress.covered == Window(read.out[0][0], None)


async def test_a_tail_gives_only_what_comes_after_it_starts(k2, rig):
    stream = k2.add_stream("orders", hourly(k2, 5))
    read = rig.read(stream)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    new = log_of([k2.now_ms()] * 25)
    stream.append(new)
    await eventually(lambda: len(read.out) >= 25)

    assert read.out == new
    assert stream.names()[0].startswith("k2tui-tail-")


async def test_a_tail_with_an_until_ends_once_that_has_passed(k2, rig):
    read = rig.read(k2.add_stream("orders"), Plan(Window(None, k2.now_ms() + 20_000)))
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    rig.sleep_laptop(40)

    assert (await read).progress.ending == END_OF_WINDOW


async def test_a_stopped_read_holds_no_lease_and_resumes_exactly(k2, rig):
    log = hourly(k2, 100, size=40_000)
    stream = k2.add_stream("orders", log)
    read = rig.replay(stream)

    async def stop_once():
        read.reader.stop()
        read.on_put = None

    read.on_put = stop_once
    await eventually(lambda: read.out)
    async with read.reader.at_rest():
        assert read.progress.phase is Phase.STOPPED
        assert stream.lag(stream.names()[0]) == 100 - len(read.out) > 0
    rig.sleep_laptop(600)
    read.reader.resume()

    assert (await read).events == log


@pytest.mark.parametrize("reply", ["short", "empty"])
async def test_a_tail_that_is_resumed_after_its_until_still_reads_up_to_it(k2, rig, reply):
    stream = k2.add_stream("orders")
    read = rig.read(stream, Plan(Window(None, k2.now_ms() + 20_000)))
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    async with read.reader.at_rest():
        stream.append(log := log_of([k2.now_ms()] * 25))
        rig.sleep_laptop(40)
        k2.script("consume", reply)

    assert (await read).events == log


async def test_a_busy_tail_with_an_until_ends_without_an_empty_reply(k2, rig):
    stream, until = k2.add_stream("orders"), k2.now_ms() + 20_000
    read = rig.read(stream, Plan(Window(None, until)), quiet_despite_lag=3600)
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    async with read.reader.at_rest():
        k2.switches.lag_excess = 1
        rig.sleep_laptop(40)
        stream.append(log := log_of([until - 1, k2.now_ms()]))

    assert (await read).events == log[:1]


@pytest.mark.parametrize("stray_ms", [0, -1, 4_000_000_000_000])
async def test_a_stray_timestamp_neither_ends_a_replay_nor_spoils_its_range(k2, rig, stray_ms):
    log = hourly(k2, 40)
    log[3] = (stray_ms, b"stray", {})
    read = await rig.replay(k2.add_stream("orders", log), skip=False)

    assert read.events == log
    assert read.progress.covered.since_ms == min(log)[0]
    assert log[-1][0] < read.progress.covered.until_ms < k2.now_ms() + HOUR


async def test_a_batch_that_the_sink_refuses_is_not_counted_as_covered(k2, rig):
    log = hourly(k2, 30)
    read = rig.replay(k2.add_stream("orders", log))

    async def refuse_the_second():
        if len(read.out) > 10:
            raise CaptureFull("Full.")

    read.on_put = refuse_the_second
    with pytest.raises(CaptureFull):
        await read
    assert (read.progress.records, read.progress.covered.until_ms) == (10, log[9][0] + 1)


async def test_records_outside_the_window_break_the_run_that_positions_count_back_along(k2, rig):
    until = k2.now_ms() + HOUR
    stream = k2.add_stream("orders")
    read = rig.read(stream, Plan(Window(until - 2 * HOUR, until)))
    await eventually(lambda: read.progress.phase is Phase.LIVE)
    stream.append(log_of([k2.now_ms()] * 10 + [until - 3 * HOUR] * 10))
    await eventually(lambda: stream.lag(stream.names()[0]) == 0)

    async with read.reader.at_rest() as (_, unbroken):
        assert (len(read.out), unbroken) == (10, 0)


def test_the_pace_is_right_when_batches_are_far_apart(monkeypatch):
    meter = Meter(Plan(replay=True))
    meter.expected_records = 1000
    monkeypatch.setattr("k2tui.reading.meter.time", Mock(monotonic=lambda: meter.records / 5))
    meter.enter(Phase.REPLAYING)
    for _ in range(2):
        meter.deliver(100, 1)
        meter.advance(None, (1, 1))
    progress = meter.snapshot(stopped=False, ending="", error=None)

    assert (progress.rate, progress.seconds_left) == (5, pytest.approx(160))
