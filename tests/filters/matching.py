"""Runs a filter over records, as they arrive, as a capture stores them, and as it keeps them decoded."""

from k2tui.capture import Block
from k2tui.filters import compile_filter, pack_contents, parse
from k2tui.model import Decoding, Record
from k2tui.units import parse_time

NOW = parse_time("2026-10-11T10:00:00Z", 0)
AUTO = Decoding()
STREAM = "orders"


def is_marked(record):
    return len(record.content) % 3 == 0


def record(content="", headers=None, at=NOW):
    return Record(at, content.encode() if isinstance(content, str) else content, headers or {})


def search(wanted, records, decoding=AUTO):
    wanted = parse(wanted, now_ms=NOW) if isinstance(wanted, str) else wanted
    match = compile_filter(wanted, decoding)
    arriving, stored = Block(records), Block.unpack(Block(records).pack())
    for block in (arriving, stored):
        block.stream, block.marked = STREAM, [row for row, each in enumerate(records) if is_marked(each)]
    fresh = match(arriving)
    for kept in (b"", pack_contents(stored, decoding)):
        stored.decoded = kept
        found = match(stored)
        assert (list(fresh.rows), fresh.unsearched) == (list(found.rows), found.unsearched)
    assert list(match(stored, range(1, len(records), 2)).rows) == [row for row in fresh.rows if row % 2]
    return fresh


def check(wanted, matching, others, decoding=AUTO):
    """Each is a list of records or of their contents."""
    records = [each if isinstance(each, Record) else record(each) for each in (*matching, *others)]
    assert [records[row] for row in search(wanted, records, decoding).rows] == records[: len(matching)]
