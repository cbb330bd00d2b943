"""The merge of several streams by time, with no I/O and a given clock."""

import asyncio
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture import Block
from k2tui.model import Record
from k2tui.query import MatchedBlock, merge
from k2tui.query.formats import ContentLines
from k2tui.query.merge import HOLD_SECONDS, FanIn, Liveness, TimeMerge, merged_by_time

LINES = ContentLines(keyed=True)
NOW_MS = 1_000_000


def printed(name, stamps, start=0, wanted=lambda row: True):
    block = Block([Record(stamp, b"%s%d" % (name, row)) for row, stamp in enumerate(stamps, start)])
    return LINES.answer([MatchedBlock(block, [row for row in range(len(block)) if wanted(start + row)])])


def taken(merging, *arguments):
    return merging.take(*arguments).data.split()


blocks = st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=4), max_size=4)


@given(st.lists(blocks, min_size=2, max_size=4), st.integers(1, 3), st.randoms(use_true_random=False))
def test_a_merge_is_the_same_in_whatever_order_its_blocks_come(streams, every, random):
    expected, queues = [], []
    for index, stream in enumerate(streams):
        name, starts = b"%c" % (97 + index), accumulate(map(len, stream), initial=0)
        keys = accumulate((stamp for block in stream for stamp in block), max)
        expected += [
            (key, index, row, b"%s%d" % (name, row)) for row, key in enumerate(keys) if not row % every
        ]
        queues.append(
            [printed(name, *each, lambda row: not row % every) for each in zip(stream, starts, strict=False)]
        )
    merging, lines, waiting = TimeMerge(len(streams), LINES.split), [], list(range(len(streams)))
    while waiting:
        if queues[index := random.choice(waiting)]:
            merging.add(index, queues[index].pop(0))
        else:
            merging.finish(index)
            waiting.remove(index)
        lines += taken(merging)
    assert lines == [line for *_, line in sorted(expected)]


def test_a_live_line_waits_for_an_older_one_but_for_under_two_seconds():
    merging, live = TimeMerge(3, LINES.split), Liveness({0, 1, 2}, NOW_MS)
    merging.add(0, printed(b"a", [NOW_MS]), 100)
    merging.add(1, printed(b"b", [NOW_MS - 5, NOW_MS + 5]), 101)
    assert taken(merging, live, 101) == []
    assert taken(merging, live, 100 + HOLD_SECONDS) == [b"b0", b"a0"]
    assert taken(merging, live, 101 + HOLD_SECONDS) == [b"b1"]
    assert HOLD_SECONDS < 1.9


def test_a_stream_that_is_still_replaying_is_waited_for_and_a_quiet_live_one_does_not_slow_it():
    merging, live = TimeMerge(2, LINES.split), Liveness({1}, NOW_MS)
    merging.add(1, printed(b"b", [50]), 0)
    assert taken(merging, live, 60) == []
    merging.add(0, printed(b"a", [10, 90]), 60)
    assert taken(merging, live, 60) == [b"a0", b"b0", b"a1"]


def test_a_busy_live_stream_is_not_slowed_by_a_quiet_one(monkeypatch):
    monkeypatch.setattr(merge, "_HELD_BYTES", 10)
    merging = TimeMerge(2, LINES.split)
    merging.add(0, printed(b"a", [NOW_MS] * 3), 0)
    assert len(taken(merging, Liveness({0, 1}, NOW_MS), 0)) == 3


async def test_a_stream_that_is_ahead_is_paused_and_not_gathered_in_memory(monkeypatch):
    monkeypatch.setattr(merge, "_HELD_BYTES", 10)
    put_by_late = []

    async def early(put):
        for stamp in range(1, 30):
            await put(printed(b"a", [stamp], stamp))
        assert len(put_by_late) <= 1

    async def late(put):
        for stamp in range(100, 130):
            await put(printed(b"b", [stamp], stamp))
            put_by_late.append(stamp)

    assert sum([part.count async for parts in merged_by_time([early, late], LINES) for part in parts]) == 59


async def test_a_producer_that_fails_ends_the_others_and_waits_for_them():
    cleaned = []

    async def fail(put):
        raise LookupError

    async def endless(put):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    with pytest.raises(LookupError):
        async with FanIn([endless, fail]) as inputs:
            await inputs.get()
    assert cleaned == [True]


def test_of_lines_with_one_time_all_those_of_the_earlier_stream_come_first():
    merging = TimeMerge(2, LINES.split)
    merging.add(0, printed(b"a", [5]))
    merging.add(1, printed(b"b", [5, 6]))
    assert taken(merging) == [b"a0"]
    merging.add(0, printed(b"a", [5, 7], 1))
    assert taken(merging) == [b"a1", b"b0", b"b1"]
