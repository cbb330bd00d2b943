"""Blocks: what is packed comes back the same, and a search of a column keeps to its rows."""

import gzip
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture.block import BLOCK_BYTES, BLOCK_RECORDS, Block, within_limits
from k2tui.capture.column import Column
from k2tui.filters import Field, contents, field_values
from k2tui.model import Decoding, Format, Record

HEADERS = st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=3)


@given(st.lists(st.builds(Record, st.integers(-(2**63), 2**63 - 1), st.binary(), HEADERS), max_size=8))
def test_a_packed_block_gives_back_its_records(records):
    block = Block.unpack(Block(records).pack())
    assert [block.record(row) for row in range(len(block))] == block.records == records
    for name in block.header_names:
        assert block.header_values(name) == [each.headers.get(name) for each in records]


def test_blocks_are_capped_in_records_and_in_bytes():
    small, large, huge = (Record(0, bytes(size)) for size in (1, BLOCK_BYTES // 3, BLOCK_BYTES))
    records = [small] * BLOCK_RECORDS + [large] * 3 + [huge, small]
    blocks = list(within_limits(Block(records), range(len(records))))
    assert list(map(len, blocks)) == [502, 500, 1, 1, 1]
    assert [each for block in blocks for each in block.records] == records


@given(st.lists(st.text("ab", max_size=4), max_size=30), st.text("ab", min_size=1, max_size=3))
def test_a_search_finds_just_the_rows_that_hold_the_text(cells, text):
    for copies, stretch in ((1, 1), (20, 1), (1, 40)):
        column = Column([cell.encode() * stretch for cell in cells] * copies)
        sought = text.encode() * stretch
        expected = [row for row, cell in enumerate(column.cells) if sought in cell]
        assert column.rows_holding(sought, column.joined) == expected


def test_a_block_is_decoded_once_for_several_fields_but_again_for_other_rows_or_another_decoding():
    block = Block([Record(0, gzip.compress(b'{"a":%d,"b":%d}' % (n, 10 * n))) for n in range(4)])

    def ask(name, rows, form=Format.AUTO):
        with patch.object(contents, "decode", wraps=contents.decode) as decode:
            return field_values(Field.parse(name), block, rows, Decoding(form)), decode.call_count

    assert ask("a", [0, 1, 2]) == ([("0",), ("1",), ("2",)], 3)
    assert ask("b", [1, 2]) == ([("10",), ("20",)], 0)
    assert ask("b", [2, 3]) == ([("20",), ("30",)], 2)
    assert ask("b", [2, 3], Format.JSON) == ([("20",), ("30",)], 2)
