import errno
import os
import random
import shutil
import stat
import sys
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture import Capture
from k2tui.capture.store import Segments
from k2tui.errors import CaptureFull, FileError
from k2tui.model import Gap, Record, Window
from k2tui.temporary.journal import RunFolder
from tests.support.captures import add, all_records, any_records, pack, payments


@pytest.fixture
def capture_of(tmp_path_factory):
    captures = []

    def make(cap=10**9, *, folder=None, **options):
        captures.append(Capture(folder or tmp_path_factory.mktemp("capture"), cap, **options))
        return captures[-1]

    yield make
    for capture in captures:
        capture.close()


def noise(count, size=1000):
    source = random.Random(0)
    return [Record(number, source.randbytes(size)) for number in range(count)]


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@given(any_records, st.integers(1, 5))
def test_any_records_come_back_the_same(capture_of, records, block_records):
    capture = capture_of()
    add(capture, records, block_records)
    stamps = [record.timestamp_ms for record in records if record.timestamp_ms]
    assert all_records(capture) == records
    assert [list(each.headers) for each in all_records(capture)] == [list(each.headers) for each in records]
    assert capture.span == ((min(stamps), max(stamps)) if stamps else None)


def test_large_records_are_kept_in_blocks_of_bounded_size(capture_of):
    capture, records = capture_of(), noise(5, 400_000)
    capture.append(pack(records))
    assert [capture.block_at(row).count for row in range(5)] == [2, 2, 2, 2, 1]
    assert all_records(capture) == records


@pytest.mark.parametrize("row", [-1, 10])
def test_a_row_outside_the_capture_is_refused(capture_of, row):
    capture = capture_of()
    add(capture, payments(10))
    with pytest.raises(IndexError):
        capture.record(row)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_only_the_user_can_read_it_whatever_the_umask(capture_of, tmp_path):
    run, umask = RunFolder(tmp_path / "captures", "0" * 12), os.umask(0)
    try:
        add(capture_of(folder=run.claim()), payments(10))
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (run.path, *run.path.iterdir())]
    run.release(keep_contents=False)
    assert modes == [0o700, 0o600]


def test_closing_deletes_the_files(capture_of, tmp_path):
    capture = capture_of(100_000, folder=tmp_path)
    add(capture, noise(50), 5)
    capture.close()
    assert (list(tmp_path.iterdir()), len(capture), capture.span) == ([], 0, None)


def test_at_its_cap_it_says_so_and_keeps_what_it_has(capture_of, tmp_path):
    capture, records = capture_of(50_000, folder=tmp_path), noise(100)
    with pytest.raises(CaptureFull, match="limit of 50 kB"):
        add(capture, records, 10)
    assert all_records(capture) == records[:40]
    assert on_disk(tmp_path) == capture.disk_bytes <= 50_000


def test_a_rolling_capture_drops_its_oldest_rows_and_renumbers_nothing(capture_of, tmp_path):
    capture, records = capture_of(100_000, folder=tmp_path, rolling=True), noise(500)
    capture.mark(Gap("early"))
    add(capture, records[:490], 2)
    capture.mark(Gap("late"))
    add(capture, records[490:], 2)
    assert 80 <= len(capture) < 100
    assert all_records(capture) == records[capture.first_row :]
    assert (capture.span, capture.gaps) == ((capture.first_row, 499), {490: Gap("late")})
    assert on_disk(tmp_path) <= 100_000


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_a_message_and_loses_nothing(capture_of, tmp_path):
    capture, records = capture_of(160_000, folder=tmp_path), noise(40)
    add(capture, records[:20], 20)
    (tmp_path / f"{capture.disk_bytes:016x}.blocks").symlink_to("/dev/full")
    with pytest.raises(CaptureFull, match="No space left on device"):
        add(capture, records[20:], 20)
    assert all_records(capture) == records[:20]


def test_on_a_full_disk_a_rolling_capture_drops_only_a_little(capture_of, tmp_path, monkeypatch):
    append = Segments.append

    def append_to_small_disk(segments, data):
        if on_disk(tmp_path) + len(data) > 6_000_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(segments, data)

    monkeypatch.setattr(Segments, "append", append_to_small_disk)
    capture, records = capture_of(folder=tmp_path, rolling=True), noise(65, 100_000)
    add(capture, records, 1)
    assert 0 < capture.first_row <= 10
    assert all_records(capture) == records[capture.first_row :]


def test_a_rolling_capture_drops_nothing_for_a_fault_that_room_would_not_cure(capture_of, tmp_path):
    capture, records = capture_of(160_000, folder=tmp_path, rolling=True), noise(40)
    add(capture, records[:20], 20)
    (tmp_path / f"{capture.disk_bytes:016x}.blocks").mkdir()
    with pytest.raises(CaptureFull, match="cannot be written"):
        add(capture, records[20:], 20)
    assert all_records(capture) == records[:20]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps an open file")
def test_files_deleted_by_a_cleaner_give_a_message(capture_of, tmp_path):
    capture = capture_of(folder=tmp_path)
    add(capture, payments(10))
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(FileError, match="was deleted"):
        capture.record(0)


def test_gaps_at_one_place_become_one(capture_of):
    capture = capture_of()
    add(capture, payments(3))
    capture.mark(Gap("the lease expired", 1, 2))
    capture.mark(Gap("the subscription was deleted", 2, 3))
    capture.mark(Gap("the lease expired", 3, 4))
    assert capture.gaps == {3: Gap("the lease expired; the subscription was deleted", 1, 4)}


@pytest.mark.parametrize(
    ("window", "overlaps"), [((20, None), True), ((21, None), False), ((None, 10), False), ((None, 11), True)]
)
def test_a_block_overlaps_a_window_that_holds_just_its_first_or_last_time(capture_of, window, overlaps):
    capture = capture_of()
    capture.append(pack([Record(10, b""), Record(20, b"")]))
    assert capture.block_at(0).overlaps(Window(*window)) is overlaps


@given(st.lists(st.integers(1, 30), max_size=20), st.integers(1, 5))
def test_merge_keys_are_the_newest_time_so_far(capture_of, stamps, block_records):
    capture, keys = capture_of(), list(accumulate(stamps, max))
    add(capture, [Record(stamp, b"") for stamp in stamps], block_records)
    assert [capture.merge_key(row) for row in range(len(stamps))] == keys
    assert [capture.first_row_from(key) for key in range(32)] == [bisect_left(keys, key) for key in range(32)]


def test_records_are_not_added_to_a_capture_whose_folder_was_deleted(capture_of, tmp_path):
    capture = capture_of(folder=tmp_path)
    add(capture, payments(10))
    shutil.rmtree(tmp_path)
    with pytest.raises(FileError, match=r"(?s)was deleted.*XDG_CACHE_HOME"):
        add(capture, payments(10))


def test_a_gap_just_before_the_oldest_row_that_is_kept_stays(capture_of):
    capture = capture_of(16_000)
    for _ in range(3):
        capture.mark(Gap("late"))
        add(capture, noise(2))
    capture.drop_oldest()
    assert (capture.first_row, list(capture.gaps)) == (2, [2, 4])
