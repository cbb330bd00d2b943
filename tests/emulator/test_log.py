"""A log is one run of records, whatever kinds of segment it is made of."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.emulator import LocalK2
from k2tui.emulator.log import encode
from tests.emulator.wire import numbered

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
            stream.fill(count, [(0, b"a", {}), (0, b"bb", {"k": "v,"})], 5000, 5000 + 10 * count)
            records = [
                (5000 + 10 * n, *((b"bb", {"k": "v,"}) if n % 2 else (b"a", {}))) for n in range(count)
            ]
        whole += records
    stream.expire(expired)
    assert stream.records() == whole[expired:]

    stop = min(start + length, len(whole))
    expected = encode(whole[max(start, expired) : stop])
    while len(expected) > 1 and sum(len(record) + 1 for record in expected) > most_bytes:
        expected.pop()
    assert stream.log.read(start, stop, most_bytes) == expected


def test_a_stream_of_any_length_costs_only_what_is_read():
    stream = LocalK2().add_stream("orders")
    stream.append_lazily(10**9, lambda: pytest.fail("nobody reads these"))
    stream.fill(10**9, [(0, b"x", {})], 0, 10**9)
    assert stream.records(2 * 10**9 - 1) == [(10**9 - 1, b"x", {})]


def test_a_lazy_segment_must_keep_its_promise():
    stream = LocalK2().add_stream("orders")
    stream.append_lazily(3, lambda: numbered(0, 2))
    with pytest.raises(ValueError, match="3 records were promised and 2 were made"):
        stream.records()
