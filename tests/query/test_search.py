import asyncio
import gzip
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.errors import FileError
from k2tui.model import Decoding, Format, Record
from k2tui.query.matches import RowSet, to_bits
from tests.support.captures import START_MS, add, apply, filter_of, payments
from tests.support.waiting import caught_up


def listed(search):
    return search.rows(search.streams[0])


def rows_of(search):
    return [listed(search).row_at(index) for index in range(len(search))]


def failures(start, stop):
    return [row for row in range(start, stop) if row % 100 < 6 or row % 100 >= 98]


@pytest.mark.parametrize("near", [None, 0, 2550, 10**9])
async def test_matches_are_in_log_order_wherever_the_scan_starts(search_of, near):
    search = await search_of(payments(5000))
    await apply(search, "event-type=failed", near)
    assert rows_of(search) == failures(0, 5000)
    status = search.snapshot()
    assert (status.matches, status.scanned, status.total, status.done) == (400, 5000, 5000, True)


async def test_with_no_filter_every_row_matches(search_of):
    search = await search_of(payments(250))
    assert rows_of(search) == list(range(250))
    assert (249 in listed(search), 250 in listed(search)) == (True, False)


async def test_the_first_matches_are_those_near_the_cursor(search_of):
    search = await search_of(payments(5000))
    search.set_filter(filter_of("event-type=failed"), {search.streams[0]: 2500})
    assert not search.snapshot().done
    await search.first_matches(1)
    assert 2500 in listed(search)


async def test_a_stream_can_be_closed_during_the_wait_for_the_first_matches(search_of, stream_of):
    search = await search_of(payments(5000))
    kept = search.streams[0]
    search.set_streams([kept, stream_of(payments(100))])
    search.set_filter(filter_of("event-type=failed"))
    waiting = asyncio.create_task(search.first_matches(1))
    await asyncio.sleep(0)
    assert not waiting.done()
    search.set_streams([kept])
    await waiting
    await caught_up(search)
    assert rows_of(search) == failures(0, 5000)


async def test_neighbouring_matches(search_of):
    search = await search_of(payments(200), "event-type=failed")
    assert [listed(search).row_at(listed(search).index_of(row)) for row in (1, 6, 51)] == [1, 98, 98]
    assert listed(search).index_of(200) == len(search)
    assert [listed(search).row_at(listed(search).index_of(row) - 1) for row in (50, 98, 500)] == [5, 5, 199]
    assert listed(search).index_of(0) == 0
    assert (listed(search).index_of(50), 50 in listed(search), 98 in listed(search)) == (6, False, True)


async def test_it_keeps_up_with_records_that_arrive_during_and_after_a_scan(search_of):
    search = await search_of(payments(3000))
    search.set_filter(filter_of("event-type=failed"))
    await search.first_matches(1)
    for start in (3000, 3150):
        add(search.streams[0].capture, payments(150, start))
        await caught_up(search)
    assert rows_of(search) == failures(0, 3300)


async def test_only_the_last_of_many_filters_counts(search_of):
    search = await search_of(payments(3000))
    for text in ("Lisbon", "id>5", "Porto"):
        search.set_filter(filter_of(text))
        await search.first_matches(1)
    await apply(search, "id=2999")
    assert rows_of(search) == [2999]


async def test_time_bounds_find_records_that_are_out_of_order(search_of):
    records = payments(1000)
    records[900] = Record(START_MS + 1500, b"late")
    search = await search_of(records, "since:2026-09-23T12:00:01Z until:2026-09-23T12:00:03Z")
    assert rows_of(search) == [1, 2, 900]


async def test_dropped_rows_leave_the_matches_even_in_the_middle_of_a_scan(search_of):
    search = await search_of(payments(2000), cap=30_000)
    search.set_filter(filter_of("event-type=failed"), {search.streams[0]: 0})
    await search.first_matches(1)
    add(search.streams[0].capture, payments(10_000, 2000))
    await caught_up(search)
    assert search.streams[0].capture.first_row > 5000
    assert rows_of(search) == failures(search.streams[0].capture.first_row, 12_000)
    assert (search.snapshot().error, 0 in listed(search)) == (None, False)


async def test_records_that_cannot_be_fully_searched_are_counted(search_of):
    whole = gzip.compress(b'{"err":"stock gone"}')
    search = await search_of([Record(1, whole), Record(2, whole[:12])], "stock")
    assert (rows_of(search), search.snapshot().unsearched) == ([0], 1)


async def test_another_decoding_changes_the_matches_and_the_fields(search_of):
    search = await search_of([Record(1, b"\x81\xa1a\x01")], "a=1")
    assert (len(search), search.fields().fields) == (0, ())
    search.streams[0].decoding = Decoding(Format.MSGPACK)
    search.refresh()
    await caught_up(search)
    assert (len(search), [str(seen.field) for seen in search.fields().fields]) == (1, [".a"])


async def test_a_scan_that_fails_says_why(search_of, tmp_path):
    search = await search_of(payments(300))
    search.streams[0].capture._segments._paths[0] = str(tmp_path)  # a folder, which cannot be read
    await apply(search, "Lisbon")
    status = search.snapshot()
    assert status.done
    assert isinstance(status.error, FileError)


async def test_a_capture_whose_folder_is_deleted_lets_go_of_its_rows_and_says_why(search_of):
    search = await search_of(payments(300), "Lisbon")
    shutil.rmtree(Path(search.streams[0].capture.block_at(0).extent.path).parent)
    assert (search.snapshot().total, len(search), search.histogram(9).bars) == (0, 0, ())
    assert "was deleted. Read the stream again" in search.caveats[0]


@given(st.lists(st.tuples(st.integers(0, 20_000), st.sets(st.integers(0, 8999)), st.integers(0, 9000))))
def test_a_row_set_is_a_sorted_set_from_the_last_row_that_it_must_keep(steps):
    rows, plain, first = RowSet(), set(), 0
    for start, offsets, dropped in steps:
        rows.add(start, to_bits(list(offsets), 9000))
        plain |= {start + offset for offset in offsets}
        first = max(first, dropped)
        rows.forget_before(first)
    for index, row in enumerate(sorted(row for row in plain if row >= first), rows.count_before(first)):
        assert (rows[index], rows.count_before(row), row in rows) == (row, index, True)
        assert (row + 1 in rows) == (row + 1 in plain)


async def test_a_filter_whose_scan_failed_is_tried_again(search_of, tmp_path):
    search = await search_of(payments(300))
    stored = Path(search.streams[0].capture.block_at(0).extent.path)
    stored.rename(tmp_path / "away")
    await apply(search, "Lisbon")
    (tmp_path / "away").rename(stored)
    await apply(search, "Lisbon")
    assert (len(search), search.snapshot().error) == (75, None)


async def test_it_notes_a_filter_that_is_probably_misread(search_of):
    contents = [b'{"v":"2.1","old":1,"new":2}', b'{"v":"2.10","old":1,"new":1}']
    search = await search_of([Record(1, content) for content in contents], "v=2.1 old!=new", block_records=1)
    two_fields, spellings = search.filter_notes
    assert two_fields.endswith("select * from records where old is distinct from new")
    assert spellings.endswith('write v="2.1".')
    await apply(search, 'v="2.1"')
    assert search.filter_notes == []
