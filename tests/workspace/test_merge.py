"""The merged list, beside a plain sort of the same records."""

from bisect import bisect_left
from itertools import accumulate
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture import Capture
from k2tui.model import Record
from k2tui.reading import Plan
from k2tui.workspace.feed import RecordRef
from k2tui.workspace.merge import MergedRows
from tests.support.captures import START_MS, add, payments
from tests.support.waiting import caught_up
from tests.workspace.conftest import GivenFeed, apply

# Few instants, so that there are ties and disorder; and now and then one far away.
times = st.integers(START_MS, START_MS + 12) | st.sampled_from([0, -(2**63), 2**63 - 1, START_MS + 10**9])
logs = st.lists(st.tuples(times, st.booleans()), max_size=25)  # each record's time, and whether it is listed


class Listed(list):
    row_at = list.__getitem__

    def index_of(self, row):
        return bisect_left(self, row)


@given(st.lists(st.tuples(logs, st.integers(1, 6)), min_size=1, max_size=4), st.integers())
def test_a_merge_holds_every_record_once_in_its_streams_log_order(tmp_path_factory, streams, seed):
    parts, keyed = {}, []
    for place, (log, block_records) in enumerate(streams):
        feed = GivenFeed(f"s{place}", Plan(), Capture(tmp_path_factory.mktemp("capture"), 10**9))
        add(feed.capture, [Record(time, b"") for time, _ in log], block_records)
        parts[feed] = Listed(row for row, (_, listed) in enumerate(log) if listed)
        newest = accumulate((time for time, _ in log), max)
        keyed += [((time, place, row), RecordRef(feed, row)) for row, time in enumerate(newest)]
    everything = [ref for _, ref in sorted(keyed)]
    expected = [ref for ref in everything if ref.row in parts[ref.feed]]
    merged = MergedRows(parts)

    for start in Random(seed).sample(range(len(expected) + 1), len(expected) + 1):
        assert merged.between(start, start + 3) == expected[start : start + 3]
        if start % 3:
            merged.forget()
    whole = merged.between(0, len(merged) + 1)
    assert whole == expected
    for feed, rows in parts.items():
        assert [ref.row for ref in whole if ref.feed is feed] == rows
    listed_before = accumulate((ref in expected for ref in everything), initial=0)
    assert [merged.index_of(ref) for ref in everything] == list(listed_before)[:-1]
    for feed in parts:
        feed.close()


def ids(view):
    return [(ref.feed.title[-1], ref.record.json()["id"]) for ref in view.viewport.lines()]


async def test_records_that_arrive_late_take_their_place_and_the_cursor_stays_on_its_record(view_of):
    view = await view_of(payments(3), payments(1), payments(3))
    assert ids(view) == [("2", 0), ("0", 1), ("2", 1), ("0", 2), ("2", 2)]
    view.viewport.move(-1)
    add(view.feeds[1].capture, payments(3, 1))
    await caught_up(view.search)
    view.catch_up()
    assert (view.selected, view.viewport.index) == (RecordRef(view.feeds[0], 2), 6)
    view.viewport.follow()
    assert ids(view) == [("2", 1), ("0", 2), ("1", 2), ("2", 2), ("1", 3)]


async def test_matches_neighbours_and_marks_cross_streams(view_of):
    view = await view_of(payments(300), payments(300), filter="id=100 stream:stream1 or id=200")
    first, second = view.feeds
    assert ids(view) == [("1", 100), ("0", 200), ("1", 200)]
    view.viewport.select(0)
    view.viewport.toggle_neighbours()
    assert ids(view) == [("1", 99), ("0", 100), ("1", 100), ("0", 101), ("1", 101)]
    assert (view.next_match(1), view.next_match(-1)) == (RecordRef(first, 200), None)
    first.marks.mark(100), first.marks.mark(101), second.marks.mark(7)
    assert (view.next_mark(1), view.next_mark(-1)) == (RecordRef(first, 101), RecordRef(first, 100))
    await apply(view, "is:marked")
    first.marks.toggle(100)
    view.catch_up()
    await caught_up(view.search)
    assert ids(view) == [("1", 7), ("0", 101)]


async def test_a_recent_filter_with_as_many_matches_lists_its_own(view_of):
    view = await view_of(payments(10), payments(10), filter="id=1")
    await apply(view, "id=2")
    assert ids(view) == [("0", 2), ("1", 2)]
    await apply(view, "id=1")
    assert ids(view) == [("0", 1), ("1", 1)]


async def test_a_stream_that_drops_its_oldest_records_leaves_the_rest_in_order(view_of):
    view = await view_of(payments(5000), payments(50, 4980), cap=10_000)
    assert view.feeds[0].capture.first_row
    view.viewport.go_to(RecordRef(view.feeds[0], 0))
    assert view.selected.row == view.feeds[0].capture.first_row
    rows = view.viewport.matches
    times = [ref.record.timestamp_ms for ref in rows.between(0, len(rows))]
    assert (times, len(times)) == (sorted(times), len(view.feeds[0].capture) + 50)
