"""The driver over captures: several streams, samples, and what a second question is spared."""

import gzip
import random
from contextlib import contextmanager

import pytest

from k2tui.capture import Capture, DiskCap
from k2tui.capture.saved import SavedStream
from k2tui.errors import CaptureFull
from k2tui.model import Decoding, Format, Record, Window
from k2tui.query import CapturedStream, Count, Fields, Search, Selection, captures
from k2tui.query.block_scan import BlockScan
from tests.support.captures import START_MS, add, apply, filter_of, payments
from tests.support.waiting import caught_up


async def ask(query, streams, workers, wanted):
    answer = query.answer(())
    async for part in BlockScan(query, streams, workers, Selection(wanted)).parts():
        answer = query.merge(answer, part.answer) if part else answer
    return answer


def rows_of(search):
    return [search.rows(search.streams[0]).row_at(index) for index in range(len(search))]


def zipped(records):
    return [Record(each.timestamp_ms, gzip.compress(each.content), each.headers) for each in records]


@contextmanager
def tasks_sent(workers):
    """Collects the work that goes to the workers, a task a block."""
    tasks, scan = [], workers.scan

    def watched(function, query, job):
        tasks.extend(job)
        return scan(function, query, job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "scan", watched)
        yield tasks


async def test_each_stream_has_its_own_name_decoding_and_marks(stream_of, workers):
    plain, packed = (
        stream_of([Record(1, b'{"a":1}')] * 3, "plain"),
        stream_of([Record(1, b"\x81\xa1a\x01")] * 5, "packed"),
    )
    packed.decoding, packed.marks = Decoding(Format.MSGPACK), {4: ""}
    counts = [
        await ask(Count(), [plain, packed], workers, filter_of(text))
        for text in ("a=1", "a=1 stream:packed", "is:marked")
    ]
    assert counts == [8, 5, 1]


async def test_a_search_sums_its_streams_and_a_bar_is_read_only_if_all_of_them_read_it(stream_of, workers):
    first, second = stream_of(payments(120), "a"), stream_of(payments(60, 60), "b")
    second.saved = SavedStream("b", Window(START_MS + 60_000), caveats=("It is partial.",))
    search = Search([first, second], workers)
    await apply(search, "Lisbon")
    assert (len(search), search.snapshot().total, search.caveats) == (45, 180, ["b: It is partial."])
    assert [(bar.total, bar.matches, bar.read) for bar in search.histogram(2).bars] == [
        (60, 15, False),
        (120, 30, True),
    ]
    assert search.fields().sampled == 180
    search.close()


async def test_going_back_to_a_recent_filter_scans_only_what_has_come_since(search_of):
    search = await search_of(payments(1000), "Lisbon")
    await apply(search, "id>5")
    add(search.streams[0].capture, payments(100, 1000))
    await caught_up(search)
    with tasks_sent(search.workers) as tasks:
        search.set_filter(filter_of("Lisbon"))
        assert len(search) == 250
        await caught_up(search)
    assert (rows_of(search), [task.stored.first_row for task in tasks]) == (list(range(0, 1100, 4)), [1000])


async def test_only_so_many_recent_filters_are_kept(search_of):
    search = await search_of(payments(100), "Lisbon")
    for number in range(captures._RECENT_QUERIES + 1):
        await apply(search, f"id={number}")
    search.set_filter(filter_of("Lisbon"))
    assert not search.snapshot().done


async def test_a_filter_that_was_left_half_done_goes_on_with_nothing_counted_twice(search_of):
    search = await search_of(payments(3000), block_records=20)
    for count in (1, 100, 300):
        search.set_filter(filter_of("Lisbon"), {search.streams[0]: 1500})
        await search.first_matches(count)
        search.set_filter(filter_of("id=1"))
    await apply(search, "Lisbon")
    assert (len(search), sum(bar.matches for bar in search.histogram(9).bars)) == (750, 750)


async def test_adding_a_term_searches_only_the_last_matches(search_of):
    search = await search_of(payments(2000), "id>=510 id<515")
    with tasks_sent(search.workers) as tasks:
        await apply(search, "id>=510 id<515 Lisbon")
    assert (rows_of(search), [(task.stored.first_row, task.candidates.bit_count()) for task in tasks]) == (
        [512],
        [(500, 5)],
    )


async def test_a_narrowed_filter_still_owns_up_to_records_that_cannot_be_searched(search_of):
    search = await search_of([*payments(150), Record(1, gzip.compress(b"Lisbon")[:12])], "Lisbon")
    await apply(search, "Lisbon id=148")
    assert (rows_of(search), search.snapshot().unsearched) == ([148], 1)


async def test_a_filter_on_marks_follows_them(search_of):
    search = await search_of(payments(300), "id>250 id<255")
    for marks, expected in (({3: "", 252: ""}, [252]), ({254: "why"}, [254])):
        search.streams[0].marks = marks
        await apply(search, "id>250 id<255 is:marked")
        assert rows_of(search) == expected


@pytest.mark.parametrize("seed", range(3))
async def test_what_earlier_filters_found_never_changes_an_answer(search_of, stream_of, seed):
    source, records = random.Random(seed), payments(700)
    records[300:500] = zipped(records[300:500])
    search = await search_of(records)
    terms = [
        "Lis",
        "Lisbon",
        "id>=350",
        "version=4.12",
        "-paid",
        "(id=4 or id=404)",
        "since:2026-09-23T12:02:30Z",
    ]
    for _ in range(12):
        text = " ".join(source.sample(terms, source.randint(1, 3)))
        await apply(search, text)
        fresh = CapturedStream(stream_of(records).capture)
        assert len(search) == await ask(Count(), [fresh], search.workers, filter_of(text)), text


async def test_content_is_decoded_once_for_each_decoding(search_of):
    search = await search_of(zipped(payments(300)), "Lisbon")
    stream = search.streams[0]
    with tasks_sent(search.workers) as tasks:
        await apply(search, "id>=100")
    assert (len(search), [bool(task.decoded and task.decoded.size) for task in tasks]) == (200, [True] * 3)
    stream.decoding = Decoding(Format.BINARY)
    await apply(search, "id>=100")
    assert len(search) == 0


async def test_decoded_content_stays_under_the_cap_and_gives_way_to_records(workers, tmp_path):
    capture = Capture(tmp_path, cap := DiskCap(10**6))
    add(capture, zipped(payments(1000)))
    stream, stored = CapturedStream(capture), capture.disk_bytes
    cap.limit_bytes = stored + 4000
    assert await ask(Count(), [stream], workers, filter_of("id>=0")) == 1000
    assert stored < sum(path.stat().st_size for path in tmp_path.iterdir()) <= cap.limit_bytes
    add(capture, payments(100, 1000))
    assert capture.decoded.disk_bytes == 0
    assert await ask(Count(), [stream], workers, filter_of("id>=0")) == 1100
    stream.close()


def test_under_one_cap_the_largest_tail_gives_way_but_not_to_a_larger_replay(tmp_path_factory):
    cap = DiskCap(40_000)
    tail, quiet, replay = (Capture(tmp_path_factory.mktemp("c"), cap, rolling=n < 2) for n in range(3))
    add(quiet, payments(100))
    add(tail, payments(5000))
    with pytest.raises(CaptureFull):
        add(replay, payments(5000))
    assert (len(quiet), replay.first_row) == (100, 0)
    assert 0.4 < replay.disk_bytes / cap.limit_bytes < 0.6
    assert cap.has_room(0)
    for each in (tail, quiet, replay):
        each.close()


async def test_the_fields_follow_the_filter_and_say_when_each_was_seen(search_of):
    records = [
        Record(START_MS + n * 1000, b'{"v":%d,"old":1}' % n if n < 440 else b'{"v":"x"}') for n in range(1000)
    ]
    search = await search_of(records)

    async def described(text):
        found = await ask(Fields(), search.streams, search.workers, filter_of(text))
        return {
            str(each.field): (each.types, each.share, each.first_ms, each.last_ms)
            for each in found.listing().fields
        }

    assert await described("") == {
        ".v": (("string", "number"), 1, START_MS, START_MS + 999_000),
        ".old": (("number",), 0.44, START_MS, START_MS + 439_000),
    }
    assert list(await described("since:2026-09-23T12:07:20Z")) == [".v"]


async def test_content_that_was_kept_under_one_decoding_is_not_read_under_another(search_of):
    search = await search_of([Record(1, gzip.compress(b"\x81\xa1a\x01"))], "a=1")
    search.streams[0].decoding = Decoding(Format.MSGPACK)
    await apply(search, "a=1")
    assert len(search) == 1


async def test_narrowing_also_searches_what_came_after_the_wider_filter_was_left(search_of):
    search = await search_of(payments(100), "Lisbon")
    await apply(search, "")
    add(search.streams[0].capture, payments(100, 100))
    await apply(search, "Lisbon id>=192")
    assert rows_of(search) == [192, 196]


async def test_narrowing_keeps_the_matches_of_a_block_that_lies_across_two_pages_of_bits(search_of):
    search = await search_of(payments(4200), "id>=4094 id<4098")
    await apply(search, "id>=4094 id<4098 Porto")
    assert rows_of(search) == [4094, 4095, 4097]
