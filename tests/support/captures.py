"""Captures of given records, and searches of them on real worker processes."""

import pytest
from hypothesis import strategies as st

from k2tui.capture import Block, Capture, RecordFile, pack_blocks
from k2tui.capture.times import in_milliseconds
from k2tui.filters import parse
from k2tui.model import Record
from k2tui.query import CapturedStream, Search, Workers
from tests.support.waiting import caught_up

START_MS = 1_790_164_800_000  # 2026-09-23T12:00:00Z

any_records = st.lists(
    st.builds(
        Record,
        st.integers(-(2**63), 2**63 - 1).filter(lambda stamp: in_milliseconds([stamp]) == [stamp]),
        st.binary() | st.text().map(str.encode),
        st.dictionaries(st.text(), st.text(), max_size=3),
    ),
    max_size=12,
)


def payments(count, start=0):
    """One a second. Of every 100, 8 are from version 4.12; 6 of those fail, and 2 of the other 92."""
    return [_payment(number) for number in range(start, start + count)]


def _payment(number):
    place = number % 100
    headers = {
        "version": "4.12" if place < 8 else "4.11",
        "event-type": "failed" if place < 6 or place >= 98 else "paid",
    }
    content = b'{"id":%d,"customer":{"city":"%s"}}' % (number, b"Porto" if number % 4 else b"Lisbon")
    return Record(START_MS + number * 1000, content, headers)


def pack(records):
    return pack_blocks([Block(records)])


def add(capture, records, block_records=100):
    for start in range(0, len(records), block_records):
        capture.append(pack(records[start : start + block_records]))


def all_records(capture):
    return list(map(capture.record, range(capture.first_row, capture.end_row)))


def each_record(file):
    """Yields a RecordFile's records, from chunks such as workers get, and raises its damage."""
    for parsed in (chunk.parse() for chunk in file.chunks()):
        file.check.add(parsed)
        yield from (record for block in parsed.blocks for record in block.records)
        if parsed.damage:
            raise parsed.damage
    file.check.finish()


def records_in(path, **options):
    return list(each_record(RecordFile(path, **options)))


def filter_of(text):
    return parse(text, now_ms=START_MS)


async def apply(search, text, near=None):
    search.set_filter(filter_of(text), None if near is None else dict.fromkeys(search.streams, near))
    await caught_up(search)


@pytest.fixture(scope="module")
def workers():
    """Shared, since starting processes would be most of the cost of these tests."""
    pool = Workers()
    yield pool
    pool.close()


@pytest.fixture
async def stream_of(workers, tmp_path_factory):
    """`stream_of(records, "name")` gives a CapturedStream."""
    streams = []

    def make(records=(), name="", *, cap=10**9, block_records=100):
        capture = Capture(tmp_path_factory.mktemp("capture"), cap, rolling=True)
        add(capture, records, block_records)
        streams.append(CapturedStream(capture, name))
        return streams[-1]

    yield make
    for stream in streams:
        stream.close()


@pytest.fixture
async def search_of(workers, tmp_path_factory):
    """`await search_of(records, "a filter")` gives a Search of one stream that has caught up."""
    searches = []

    async def start(records, text="", *, cap=10**9, block_records=100):
        capture = Capture(tmp_path_factory.mktemp("capture"), cap, rolling=True)
        add(capture, records, block_records)
        searches.append(Search([CapturedStream(capture)], workers))
        await apply(searches[-1], text)
        return searches[-1]

    yield start
    for search in searches:
        search.close()
        search.streams[0].close()
