"""Runs a filter over records, both as they arrive and as a capture stores them."""

from k2tui.capture import Block
from k2tui.filters import compile_filter, parse
from k2tui.model import Decoding, Record
from k2tui.units import parse_time

NOW = parse_time("2026-10-11T10:00:00Z", 0)
AUTO = Decoding()


def record(content="", headers=None, at=NOW):
    return Record(at, content.encode() if isinstance(content, str) else content, headers or {})


def search(wanted, records, decoding=AUTO):
    wanted = parse(wanted, now_ms=NOW) if isinstance(wanted, str) else wanted
    match = compile_filter(wanted, decoding)
    fresh, stored = match(Block(records)), match(Block.unpack(Block(records).pack()))
    assert (list(fresh.rows), fresh.unsearched) == (list(stored.rows), stored.unsearched)
    return fresh


def check(wanted, matching, others, decoding=AUTO):
    """Each is a list of records or of their contents."""
    records = [each if isinstance(each, Record) else record(each) for each in (*matching, *others)]
    assert [records[row] for row in search(wanted, records, decoding).rows] == records[: len(matching)]
