"""What the reader makes of slow, stalling and forgetful servers, on a simulated clock."""

import asyncio

import pytest

from k2tui.model import Lag, Window
from k2tui.reading import MemoryBudget, Phase, Plan, Progress, Reader, Tuning
from k2tui.reading.evidence import EndEvidence
from tests.reading.harness import HOUR, MINUTE
from tests.reading.simulation import NOW_MS, Behaviour, Places, SimulatedK2, simulate

WHOLE = Plan(replay=True, follow=False)
DAY_S = 86_400


def steady(count, step_ms, ago_ms=MINUTE):
    return [NOW_MS - ago_ms - (count - place) * step_ms for place in range(count)]


def read(k2, plan=WHOLE, sink=None, *, retention=30 * DAY_S, memory=None, meanwhile=None, **tuning):
    """Returns the places delivered and the last progress. A tail ends when `meanwhile` returns."""
    sink = sink or Places()

    async def main():
        reader = Reader(k2.source(retention), plan, sink, Tuning(clock=k2.clock, **tuning), memory)
        reading = asyncio.create_task(reader.run())
        if meanwhile:
            await meanwhile(reader)
        if not plan.follow:
            await reading
        k2.seconds = k2.clock()
        return reader.snapshot()

    progress = simulate(main())
    return sink.places, progress


@pytest.mark.parametrize("place", [0, 40])
@pytest.mark.parametrize(
    ("behaviour", "seconds"), [({"lag": "unavailable"}, 9), ({}, 29), ({"lag_cache_s": 1000}, 29)]
)
def test_a_stall_is_waited_out(behaviour, seconds, place):
    k2 = SimulatedK2(steady(100, 1000), Behaviour(stall=(place, seconds), **behaviour))
    places, progress = read(k2, batch_records=10)

    assert (places, progress.shortfall) == (list(range(100)), "")
    assert k2.lag_requests <= 8


@pytest.mark.parametrize(("seconds", "count"), [(29, 95), (1000, 40)])
def test_without_lag_a_full_batch_earns_the_long_wait_and_the_end_has_a_caveat(seconds, count):
    k2 = SimulatedK2(steady(95, 1000), Behaviour(stall=(40, seconds), lag="unavailable"))
    places, progress = read(k2, batch_records=10)

    assert places == list(range(count))
    assert f"rests on {10 if count == 95 else 30} s of empty replies" in progress.caveat


def test_a_new_record_in_the_tail_lifts_the_caveat_on_the_replay():
    k2, caveats = SimulatedK2(steady(5, 1000), Behaviour(lag="unavailable")), []

    async def produce_later(reader):
        await asyncio.sleep(20)
        caveats.append(reader.snapshot().caveat)
        await k2.produce(20, 2)

    _, progress = read(k2, Plan(replay=True), meanwhile=produce_later)

    assert (bool(caveats[0]), progress.caveat) == (True, "")


def test_a_longer_stall_says_how_much_may_be_unread():
    k2 = SimulatedK2(steady(100, 1000), Behaviour(stall=(40, 1000)))
    places, progress = read(k2, batch_records=10)

    assert places == list(range(40))
    assert [(gap.after_ms, gap.before_ms) for gap in progress.gaps] == [(k2.stamps[39], None)]
    assert "up to 60 records are unread" in progress.gaps[0].reason
    assert progress.covered.until_ms == k2.stamps[39] + 1


@pytest.mark.parametrize(
    ("records", "behaviour", "least", "most"),
    [
        (50, {}, 0, 1),
        (0, {}, 2, 3),
        (50, {"lag": "unavailable"}, 10, 12),
        (50, {"lag_cache_s": 1000}, 10, 12),
    ],
)
def test_the_end_waits_only_as_long_as_its_evidence_needs(records, behaviour, least, most):
    k2 = SimulatedK2(steady(records, 1000), Behaviour(**behaviour))
    _, progress = read(k2)

    assert (progress.shortfall, bool(progress.caveat)) == ("", least == 10)
    assert least < k2.seconds < most


def test_a_lag_that_was_asked_for_before_the_last_records_came_is_not_taken_for_the_present():
    ending = EndEvidence(Tuning())
    ending.note_lag_asked(0)
    ending.note_records(10)
    ending.note_lag(Lag("available", 0))
    for now in range(5):
        ending.note_empty(now, 1)

    assert (ending.is_reached, ending.wants_lag(5)) == (False, True)


def test_a_lag_of_zero_from_the_start_does_not_end_a_short_stall():
    k2 = SimulatedK2([], Behaviour(stall=(0, 1.5), lag_cache_s=1000))

    async def records_become_visible(_):
        await asyncio.sleep(0.3)
        k2.stamps += steady(5, 1, ago_ms=0)

    assert read(k2, meanwhile=records_become_visible)[0] == list(range(5))


def test_a_record_that_was_stamped_by_a_fast_clock_does_not_end_a_replay():
    k2 = SimulatedK2([*steady(20, 1000), NOW_MS + 4000, *steady(20, 1, ago_ms=0)], Behaviour())

    assert read(k2, batch_records=7)[0] == list(range(41))


def test_a_late_consume_of_the_last_batch_is_put_in_its_place():
    def then_none_is_late(_):
        k2.behaviour.late = 0

    def the_next_is_late(subscription):
        k2.behaviour.late = 1
        asyncio.get_running_loop().call_later(0.1, then_none_is_late, None)

    k2 = SimulatedK2(steady(40, 1), Behaviour(lag="unavailable", on_grant={2: the_next_is_late}))
    places, progress = read(k2, batch_records=10)

    assert (places, progress.gaps) == (list(range(40)), ())


@pytest.mark.parametrize("retention", [3600, None])
@pytest.mark.parametrize("lost", [range(300, 303), range(300, 700), range(300, 1000)], ids=str)
def test_records_that_expire_ahead_of_the_reader_are_a_gap(retention, lost):
    def expire(_):
        k2.oldest = lost.stop

    k2 = SimulatedK2(steady(1000, 10, ago_ms=HOUR), Behaviour(on_grant={3: expire}))
    places, progress = read(k2, retention=retention, batch_records=100)

    assert places == [place for place in range(1000) if place not in lost]
    ((_, after_ms, before_ms),) = [(gap.reason, gap.after_ms, gap.before_ms) for gap in progress.gaps]
    assert after_ms < k2.stamps[lost[0]] <= k2.stamps[lost[-1]] < before_ms


def test_an_expiry_that_leaves_no_jump_is_found_when_the_reader_is_slower_than_time():
    def sleep_while_records_expire(_):
        k2.slept, k2.oldest = 200, 32

    # Each tenth record follows a long pause, so the loss of two records is no unusual step.
    stamps = [NOW_MS - 2 * HOUR + place + 1000 * (place // 10) for place in range(5, 105)]
    k2 = SimulatedK2(stamps, Behaviour(on_grant={3: sleep_while_records_expire}))
    places, progress = read(k2, retention=None, batch_records=10)

    assert places == [*range(30), *range(32, 100)]
    assert any(gap.after_ms < stamps[30] and stamps[31] < gap.before_ms for gap in progress.gaps)


@pytest.mark.parametrize("expired", [0, 40, 100])
def test_records_that_expire_between_two_subscriptions_are_a_gap(expired):
    def delete_while_records_expire(subscription):
        subscription.is_deleted, k2.oldest = True, expired

    # The subscription is lost before the window, which starts at place 30, so that alone is no gap.
    stamps = steady(100, MINUTE, ago_ms=2 * HOUR)
    k2 = SimulatedK2(stamps, Behaviour(on_grant={2: delete_while_records_expire}))
    plan = Plan(Window(stamps[30]), replay=True, follow=False, skip=False)
    places, progress = read(k2, plan, retention=3600, batch_records=10)

    assert places == list(range(max(expired, 30), 100))
    assert ["expired" in gap.reason for gap in progress.gaps] == [True] * bool(expired)


def test_short_batches_that_were_skipped_do_not_hide_that_the_last_records_expired():
    async def expire_during_the_stall(_):
        await asyncio.sleep(15)
        k2.oldest = 400

    behaviour = Behaviour(short=0.5, stall=(385, 20))
    k2 = SimulatedK2(steady(400, MINUTE, ago_ms=2 * HOUR), behaviour, padding=500)
    plan = Plan(Window(k2.stamps[360]), replay=True, follow=False)
    places, progress = read(k2, plan, retention=3600, meanwhile=expire_during_the_stall, batch_records=10)

    assert 399 not in places
    assert ["expired" in gap.reason for gap in progress.gaps] == [True]


def test_a_lull_among_records_that_are_past_their_retention_is_no_gap():
    k2 = SimulatedK2(steady(100, 10, ago_ms=5 * HOUR) + steady(100, 10, ago_ms=3 * HOUR), Behaviour())

    assert read(k2, retention=3600, batch_records=100)[1].gaps == ()


@pytest.mark.parametrize("why", ["deleted", "expired"])
def test_the_time_that_a_tail_missed_has_both_its_ends(why):
    k2, away_s = SimulatedK2([], Behaviour()), 3000 if why == "deleted" else 3600 + 3000

    async def miss(_):
        await asyncio.sleep(5)
        k2.subscriptions[0].is_deleted, k2.slept = why == "deleted", away_s
        k2.stamps += [NOW_MS + MINUTE, NOW_MS + 5000 + 3000_000]
        k2.oldest = 1
        await asyncio.sleep(5)

    (gap,) = read(k2, Plan(), retention=3600, meanwhile=miss)[1].gaps

    assert (round((gap.after_ms - NOW_MS) / MINUTE), round((gap.before_ms - NOW_MS) / MINUTE)) == (0, 50)


@pytest.mark.parametrize(("read_s", "is_behind"), [(0, False), (0.5, True)])
def test_a_tail_keeps_up_with_small_batches_or_says_that_it_cannot(read_s, is_behind):
    k2 = SimulatedK2([], Behaviour(batch_records=20, read_s=read_s))

    async def produce(_):
        await k2.produce(200, 30)

    places, progress = read(k2, Plan(), meanwhile=produce)

    assert (progress.behind, bool(progress.shortfall)) == (is_behind, is_behind)
    assert (len(k2.stamps) - len(places) > 200) is is_behind


@pytest.mark.parametrize("behaviour", [{"record_s": 0.004}, {"bytes_per_s": 75_000}], ids=["K2", "link"])
def test_batches_shrink_to_what_a_slow_server_or_link_can_serve(behaviour):
    k2, sink, times = SimulatedK2(steady(9000, 1), Behaviour(**behaviour), padding=330), Places(), []

    async def watch(reader):
        while reader.snapshot().phase is not Phase.FINISHED:
            times.append(len(sink.places))
            await asyncio.sleep(1)

    places, _ = read(k2, sink=sink, meanwhile=watch)

    assert places == list(range(9000))
    assert max(map(times.count, times[:-1])) < 20  # seconds without a new record
    assert sink.first_at < 15


@pytest.mark.parametrize(("step_ms", "leases"), [(2000, 120), (200, 120), (2000, 12)])
def test_skipping_keeps_the_leases_in_use(step_ms, leases):
    stamps = steady(10_000, step_ms)
    k2 = SimulatedK2(stamps, Behaviour(read_s=0.5, leases=leases + 8))
    since = stamps[-50] if step_ms > 1000 else stamps[-2]
    _, progress = read(k2, Plan(Window(since), True, False), batch_records=10)

    serial_s = 0.6 * (1000 - progress.skipped_batches)
    assert progress.skipped_batches > 800
    assert k2.seconds < serial_s + 3 * 0.65 * 1000 / leases + 20
    assert len(k2.subscriptions) == 1


def test_a_stream_too_dense_to_skip_side_by_side_is_downloaded():
    stamps = [NOW_MS - HOUR] * 3000 + [NOW_MS - MINUTE]
    k2 = SimulatedK2(stamps, Behaviour(read_s=0.5))

    assert read(k2, Plan(Window(stamps[-1]), True, False), batch_records=10)[0] == [3000]


@pytest.mark.parametrize(
    ("step_ms", "needs_order", "is_wide"), [(20_000, True, True), (1, True, False), (1, False, True)]
)
def test_batches_go_side_by_side_where_their_order_is_provable_or_not_needed(step_ms, needs_order, is_wide):
    k2 = SimulatedK2(steady(1000, step_ms), Behaviour(read_s=0.5))
    places, _ = read(k2, sink=Places(needs_order=needs_order), batch_records=10)

    assert sorted(places) == list(range(1000))
    assert (k2.seconds < 15, len(k2.subscriptions)) == (is_wide, 1)


@pytest.mark.parametrize("seed", range(3))
def test_what_a_short_batch_gives_back_is_read_before_the_batches_that_passed_it(seed):
    k2 = SimulatedK2(steady(600, MINUTE), Behaviour(read_s=0.5, reserves=True, short=0.1), seed)
    places, progress = read(k2, batch_records=10)

    assert (places, progress.gaps) == (list(range(600)), ())


def test_disorder_that_has_been_seen_widens_the_proof_of_order():
    stamps = [*steady(200, 60_000, ago_ms=HOUR), *[NOW_MS - HOUR + 100_000] * 10, *[NOW_MS - HOUR + 1] * 10]
    stamps += steady(200, 10_000)
    stamps[1] = stamps[0] - 100_000
    k2 = SimulatedK2(stamps, Behaviour(read_s=0.5))

    assert read(k2, batch_records=10)[0] == list(range(420))


def test_a_late_batch_that_comes_again_after_a_new_start_is_a_gap():
    sparse = steady(24, HOUR, ago_ms=600 * HOUR)
    turn = sparse[-1] + HOUR
    burst = range(turn + HOUR, turn + HOUR + 24)
    stamps = [*sparse, *[turn] * 8, *[turn - 100_000] * 8, *burst, *steady(400, HOUR)]
    # The late batch is put before its neighbour. Only then does the burst come, and force a new start.
    k2 = SimulatedK2(stamps, Behaviour(read_s=0.5, hitch_at={24: 1, 40: 2, 48: 2, 56: 2}))
    places, progress = read(k2, batch_records=8)

    assert sorted(places) == sorted([*range(len(stamps)), *range(32, 40)])
    assert ["may be repeated" in gap.reason for gap in progress.gaps] == [True]


def test_a_sink_that_waits_holds_its_share_of_memory_and_lets_no_lease_expire():
    stamps = steady(300, HOUR, ago_ms=300 * HOUR) + steady(300, HOUR)
    k2, memory = SimulatedK2(stamps, Behaviour(read_s=0.5), padding=1000), MemoryBudget(200_000)
    memory.replays.add("another read")
    sink, held = Places(seconds=400), []

    async def look(_):
        await asyncio.sleep(300)
        held.append(sink.transformed)

    places, progress = read(
        k2, Plan(Window(stamps[400]), True, False), sink, memory=memory, meanwhile=look, batch_records=20
    )

    assert (places, progress.gaps) == (list(range(400, 600)), ())
    assert 0 < held[0] * 1400 < 100_000 + 2 * 28_000  # clearing a hole may take two batches more


def like_k2(batch_records=10_000, **more):
    """The times that were measured on the real service. A full batch takes 1.6 s, whatever its size here."""
    return Behaviour(latency=0.04, read_s=0.6, record_s=1 / batch_records, empty_s=0.4, reserves=True, **more)


def test_at_k2s_times_a_small_replay_takes_one_consume_even_past_its_retention():
    k2 = SimulatedK2(steady(50, 0, ago_ms=2 * HOUR), like_k2())
    places, progress = read(k2, retention=3600)

    assert (places, progress.shortfall, len(k2.subscriptions)) == (list(range(50)), "", 1)
    assert k2.seconds < 0.9 + 0.2


def test_a_lag_that_trails_the_last_ack_is_asked_for_again_soon():
    k2 = SimulatedK2(steady(50, 1000), like_k2(lag_cache_s=0.5))
    k2.behaviour.read_s = 0.2

    assert read(k2)[1].caveat == ""
    assert k2.seconds < 1


@pytest.mark.parametrize("seed", range(3))
def test_at_k2s_times_a_hundred_batches_are_skipped_in_one_round(seed):
    stamps = steady(2000, 5 * MINUTE)
    k2 = SimulatedK2(stamps, like_k2(batch_records=20), seed, padding=500)
    places, _ = read(k2, Plan(Window(stamps[-24]), True, False), batch_records=20)

    assert places == list(range(1976, 2000))
    assert k2.seconds < 1.9 + 1.9 + 0.9 + 0.4  # the first batch, the round, and one record alone


def test_at_k2s_times_a_quiet_tail_gives_a_record_within_a_second_on_average():
    k2, sink, delays = SimulatedK2([], like_k2()), Places(), []

    async def produce(_):
        for count in range(1, 41):
            await asyncio.sleep(k2.random.uniform(5, 6))
            k2.stamps.append(k2.now_ms())
            stored_at = k2.clock()
            while len(sink.places) < count:
                await asyncio.sleep(0.01)
            delays.append(k2.clock() - stored_at)

    read(k2, Plan(), sink, meanwhile=produce)

    assert sum(delays) / len(delays) < 1


def test_several_reads_are_as_far_on_as_the_slowest():
    total = Progress.total(
        [
            Progress(Phase.LIVE, records=5, covered=Window(10)),
            Progress(Phase.REPLAYING, records=2, fraction=0.5, covered=Window(0, 40)),
        ]
    )

    assert (total.phase, total.records, total.fraction, total.covered) == (
        Phase.REPLAYING,
        7,
        0.5,
        Window(10, 40),
    )
    assert total.shortfall
