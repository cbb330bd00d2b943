"""Skipping, and leasing side by side, give what a whole read gives."""

from random import Random

import pytest

from k2tui.emulator import LocalK2
from k2tui.model import Window
from k2tui.reading.bookmark import Bookmark
from k2tui.reading.plan import MARGIN_MS
from tests.reading.harness import HOUR, MINUTE, Rig, log_of, within
from tests.support.waiting import eventually

LARGE = 30_000  # so that a reply is far longer than its first read


def spaced(k2, steps, size=LARGE):
    stamp, stamps = k2.now_ms() - sum(steps) - HOUR, []
    for step in steps:
        stamps.append(stamp := stamp + step)
    return log_of(stamps, size)


def wild_log(k2, random):
    """Quiet spells, steady traffic and bursts, with disorder that may come close to the margin."""
    steps = []
    while len(steps) < 300:
        steps += [random.choice([0, 1, 2000, MINUTE, 10 * MINUTE, HOUR])] * random.randint(5, 90)
    disorder = random.choice([0, 5000, 5000, 100_000, MARGIN_MS - 1])
    late = (random.randint(0, disorder) * (random.random() < 0.2) for _ in steps)
    log = spaced(k2, steps, random.choice([0, 8000]))
    return [(stamp - by, content, headers) for (stamp, content, headers), by in zip(log, late, strict=True)]


@pytest.mark.parametrize("seed", range(8))
async def test_the_output_always_equals_that_of_a_whole_read(seed, tmp_path):
    random = Random(seed)
    with LocalK2(seed=seed) as k2:
        log = wild_log(k2, random)
        since, until = sorted(random.choice(log)[0] + random.choice([-1, 0, 1]) for _ in range(2))
        window = Window(random.choice([since, since, since, None]), random.choice([until + 1, None]))
        switches = k2.switches
        switches.latency = 0.001  # so that requests overtake each other
        switches.faults, switches.short_batches = random.choice([0, 0.2]), random.choice([0, 0.5])
        switches.gzip, switches.records_first = random.random() < 0.2, random.random() < 0.1
        switches.empty_batches = random.choice([0, 0, 0.1])
        async with Rig(k2, tmp_path) as rig:
            read = rig.replay(k2.add_stream("orders", log), window, quiet_despite_lag=3600)
            await read

    assert read.events == within(log, window)


async def test_old_batches_are_not_downloaded(k2, rig):
    log = spaced(k2, [HOUR] * 600)
    read = await rig.replay(k2.add_stream("orders", log), Window(log[-15][0]))

    assert read.events == log[-15:]
    assert read.progress.skipped_batches == 57  # the first is read whole, to measure the stream
    assert read.progress.covered.since_ms == log[-15][0]
    assert k2.audit.requests["create_subscription"] == 1


@pytest.mark.parametrize("late_ms", [MINUTE, MARGIN_MS - 1])
@pytest.mark.parametrize(
    ("steps", "first_wanted"),
    [([1000] * 30, 105), ([1000] * 10 + [HOUR] * 20, 111)],
    ids=["the batch before it is wanted", "the rest of its batch is wanted"],
)
async def test_a_late_record_that_heads_a_batch_rules_out_nothing_wanted(
    k2, rig, steps, first_wanted, late_ms
):
    log = spaced(k2, [HOUR] * 101 + steps)
    log[110] = (log[109][0] - late_ms, *log[110][1:])
    window = Window(log[first_wanted][0])
    read = await rig.replay(k2.add_stream("orders", log), window)

    assert read.events == within(log, window)


@pytest.mark.parametrize("why", ["no skip", "keys in another order", "partitioned", "disorder"])
async def test_without_a_proof_nothing_is_skipped(k2, rig, why):
    log = spaced(k2, [HOUR] * 200, size=3000)
    window = Window(log[-5][0])
    if why == "disorder":
        log[131:170] = spaced(k2, [HOUR] * 400)[:39]  # this shows in the first bytes of a batch
        log[15] = log[-1]  # and this would have been missed
    k2.switches.records_first = why == "keys in another order"
    k2.switches.lag = "unsupported" if why == "partitioned" else "available"
    read = await rig.replay(k2.add_stream("orders", log), window, skip=why != "no skip")

    assert read.events == within(log, window)
    assert read.progress.skipped_batches == 0


async def test_disorder_that_shows_only_after_records_went_out_is_marked(k2, rig):
    log = spaced(k2, [HOUR] * 200)
    log[195] = log[0]
    read = await rig.replay(k2.add_stream("orders", log), Window(log[30][0]), leases=4)

    assert "--no-skip" in read.gaps[0].reason


async def test_a_burst_that_was_leased_side_by_side_is_read_again_one_batch_at_a_time(k2, rig):
    log = spaced(k2, [HOUR] * 51 + [1] * 100)
    k2.switches.latency = 0.002
    read = await rig.replay(k2.add_stream("orders", log), Window(log[55][0]))

    assert read.events == log[55:]
    assert k2.audit.requests["create_subscription"] == 2


async def test_a_burst_in_the_middle_of_a_wide_relay_costs_no_gap(k2, rig):
    log = spaced(k2, [HOUR] * 101 + [0] * 100 + [HOUR] * 100, size=0)
    read = await rig.replay(k2.add_stream("orders", log, retention_seconds=30 * 86_400))

    assert read.events == log
    assert k2.audit.requests["create_subscription"] == 2


async def test_a_burst_that_is_still_in_flight_when_the_tail_begins_is_not_lost(k2, rig):
    log = spaced(k2, [HOUR] * 25, size=0)
    log = log_of([stamp - 500 * HOUR for stamp, _, _ in log] + [k2.now_ms() + MINUTE] * 60)
    k2.switches.latency = 0.02  # or a reply may come before the burst's batches are asked for side by side
    stream = k2.add_stream("orders", log, retention_seconds=30 * 86_400)
    read = rig.replay(stream, follow=True)

    async def dawdle():
        read.on_put = None
        rig.sleep_laptop(70)

    read.on_put = dawdle
    await eventually(lambda: len(read.out) >= len(log))

    assert read.events == log
    assert k2.audit.requests["create_subscription"] == 2


async def test_a_new_start_counts_no_batch_as_skipped_that_was_read(k2, rig):
    log = spaced(k2, [HOUR] * 100, size=3000)
    k2.script("consume", *[None] * 6, 10215)
    read = rig.replay(k2.add_stream("orders", log))

    assert ((await read).out, read.progress.skipped_batches) == (log, 0)


async def test_no_position_is_measured_while_a_new_start_is_behind_the_capture(k2, rig):
    k2.script("consume", None, None, None, 10215, *[10211] * 100_000)
    read = rig.replay(k2.add_stream("orders", spaced(k2, [1] * 100, size=0)))
    await eventually(lambda: read.gaps)
    await eventually(lambda: read.progress.trouble)

    assert not read.reader.has_found_start


@pytest.mark.parametrize("seed", range(30))
def test_a_bookmark_finds_its_place_however_the_batches_are_cut(seed):
    random = Random(seed)
    stamps = [place // 5 + random.choice([0, 0, -3]) for place in range(60)]
    delivered = random.randint(1, 59)
    bookmark = Bookmark()
    for start in range(0, delivered, 7):
        bookmark.advance(stamps[start : min(start + 7, delivered)])
    bookmark.rewind()
    skipped = random.randint(0, stamps.index(bookmark.newest_ms))
    cut = random.randint(1, 9)

    dropped = sum(bookmark.count_repeats(stamps[at : at + cut]) for at in range(skipped, 60, cut))

    assert (skipped + dropped, bookmark.was_lost) == (delivered, False)
