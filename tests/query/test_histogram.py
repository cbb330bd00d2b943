import random
from itertools import pairwise

import pytest

from k2tui.capture.saved import SavedStream
from k2tui.model import Gap, Record, Window
from tests.support.captures import START_MS, add, apply, filter_of, payments
from tests.support.waiting import caught_up

MINUTE = 60_000


async def test_bars_have_round_bounds_and_count_matches_against_all(search_of):
    search = await search_of(payments(600), "event-type=failed")
    histogram = search.histogram(10)
    assert (histogram.bar_ms, histogram.filtered) == (MINUTE, True)
    assert [bar.since_ms for bar in histogram.bars] == list(range(START_MS, START_MS + 10 * MINUTE, MINUTE))
    assert [bar.matches for bar in histogram.bars] == [6, 8, 0, 8, 2, 6, 8, 0, 8, 2]
    assert {(bar.total, bar.read) for bar in histogram.bars} == {(60, True)}


@pytest.mark.parametrize("span_ms", [1, 700, 10**5, 10**9, 2**62])
async def test_counts_are_exact_for_disordered_times_that_arrive_bit_by_bit(search_of, span_ms):
    source, records = random.Random(span_ms), []
    search = await search_of([], "yes")
    for reach in (span_ms // 1000 + 1, span_ms):
        arrived = [Record(1 + source.randrange(reach), source.choice([b"yes", b"no"])) for _ in range(300)]
        add(search.streams[0].capture, arrived, 7)
        records += arrived
        await caught_up(search)
    for most in (2, 37, 200):
        bars = search.histogram(most).bars
        assert len(bars) <= most
        assert all(before.until_ms == after.since_ms for before, after in pairwise(bars))
        assert sum(bar.total for bar in bars) == 600
        for bar in bars:
            inside = [record.content for record in records if record.timestamp_ms in bar.window]
            assert (bar.total, bar.matches) == (len(inside), inside.count(b"yes"))


async def test_a_window_is_shown_in_finer_bars(search_of):
    search = await search_of(payments(20_000), block_records=1000)
    await apply(search, "event-type=failed since:2026-09-23T12:01:37Z until:2026-09-23T12:01:42Z")
    assert [(bar.total, bar.matches) for bar in search.histogram(5).bars] == [(1, 0), *[(1, 1)] * 4]


async def test_time_that_was_not_read_differs_from_quiet_time(search_of):
    search = await search_of(payments(60))
    asked = Window(START_MS - MINUTE, START_MS + 3 * MINUTE)
    search.streams[0].saved = SavedStream("", Window(asked.since_ms, START_MS + 2 * MINUTE))
    bars = search.histogram(4, asked=asked).bars
    assert [(bar.total, bar.read) for bar in bars] == [(0, True), (60, True), (0, True), (0, False)]


async def test_time_that_is_not_yet_counted_differs_from_quiet_time(search_of):
    search = await search_of(payments(120))
    add(search.streams[0].capture, payments(120, 120))
    assert [bar.counted for bar in search.histogram(4).bars] == [True, True, False, False]
    await apply(search, "until:2026-09-23T12:01:00Z")
    search.set_filter(filter_of(""))
    assert [(bar.total, bar.counted) for bar in search.histogram(4).bars[:2]] == [(60, True)] * 2


async def test_a_gap_is_time_that_was_not_read(search_of):
    search = await search_of(payments(60) + payments(60, 180))
    search.streams[0].capture.mark(Gap("the lease expired", START_MS + MINUTE, START_MS + 2 * MINUTE - 1))
    assert [bar.read for bar in search.histogram(4).bars] == [True, False, True, True]


async def test_time_that_the_cap_dropped_is_no_longer_counted(search_of):
    search = await search_of(payments(1000), "id>=0", cap=15_000)
    add(search.streams[0].capture, payments(3000, 1000))
    await caught_up(search)
    search.streams[0].saved = SavedStream("", Window(START_MS))
    first = search.histogram(40, asked=Window(START_MS)).bars[0]
    assert (first.since_ms, first.total, first.matches, first.read) == (START_MS, 0, 0, False)


async def test_an_empty_capture_has_no_bars(search_of):
    assert (await search_of([])).histogram(40).bars == ()


async def test_a_gap_with_no_known_end_lasts_until_the_next_record_or_for_good(search_of):
    search = await search_of(payments(59))
    capture = search.streams[0].capture
    capture.mark(Gap("the laptop slept", START_MS + 58_000))
    asked = Window(START_MS, START_MS + 5 * MINUTE)
    search.streams[0].saved = SavedStream("", asked)
    assert [bar.read for bar in search.histogram(5, asked=asked).bars] == [False] * 5
    add(capture, payments(60, 200))
    assert [bar.read for bar in search.histogram(5, asked=asked).bars] == [False] * 4 + [True]
