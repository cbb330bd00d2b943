"""A log is one run of records, whatever kinds of segment it is made of."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.emulator import LocalK2
from k2tui.emulator.log import encode
from tests.emulator.wire import numbered

NOW = 1_790_000_000_000
_PARTS = st.lists(st.tuples(st.sampled_from(["plain", "lazy", "filled"]), st.integers(0, 40)), max_size=6)


@given(_PARTS, st.integers(0, 60), st.integers(0, 100), st.integers(0, 200), st.integers(0, 4000))
def test_a_read_is_the_longest_slice_that_fits(parts, expired, start, length, most_bytes):
    stream, whole = LocalK2().add_stream("orders"), []
    for kind, count in parts:
        records = numbered(len(whole), len(whole) + count)
        if kind == "plain":
            stream.append(records)
        elif kind == "lazy":
            stream.append_lazily(count, records.copy)
        else:
            stream.fill(count, [(0, b"a", {}), (0, b"bb", {"k": "%v,"})], NOW, NOW + 10 * count)
            records = [
                (NOW + 10 * n, *((b"bb", {"k": "%v,"}) if n % 2 else (b"a", {}))) for n in range(count)
            ]
        whole += records
    stream.expire(expired)
    assert stream.records() == whole[expired:]

    stop = min(start + length, len(whole))
    expected = encode(whole[max(start, expired) : stop])
    while len(expected) > 1 and sum(len(record) + 1 for record in expected) > most_bytes:
        expected.pop()
    run = stream.log.read(start, stop, most_bytes)
    assert [record for piece in run.pieces() for record in piece] == expected
    assert (run.count, run.size) == (len(expected), sum(len(record) + 1 for record in expected))


def test_a_stream_of_any_length_costs_only_what_is_read():
    stream = LocalK2().add_stream("orders")
    stream.append_lazily(10**9, lambda: pytest.fail("nobody reads these"))
    stream.fill(10**9, [(0, b"x", {})], 0, 10**9)
    assert stream.records(2 * 10**9 - 1) == [(10**9 - 1, b"x", {})]


def test_a_fill_can_be_numbered_and_out_of_order():
    stream = LocalK2().add_stream("orders")
    stream.fill(30_000_000, [(0, b"x", {"k": "v"})], NOW, NOW + 600_000_000, disorder_ms=2000, numbered=True)
    records = stream.records(20_000_000, 20_001_000)
    assert [int(headers["seq"]) for _, _, headers in records] == list(range(20_000_000, 20_001_000))
    early = [NOW + 20 * int(headers["seq"]) - stamp for stamp, _, headers in records]
    assert 0 <= min(early) < 100 < 1900 < max(early) <= 2000


def test_a_lazy_segment_must_keep_its_promise():
    stream = LocalK2().add_stream("orders")
    stream.append_lazily(3, lambda: numbered(0, 2))
    with pytest.raises(ValueError, match="3 records were promised and 2 were made"):
        stream.records()
