"""Chooses the records of a busy stream whose fields are counted, and reads the ids of all its records.

Times are cheap to read, so volumes stay exact. Ids cannot be sampled by record, which would part a record
from its repeat.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from random import Random
from typing import NamedTuple

from k2tui.capture import Block
from k2tui.filters import Contents, Field, field_documents
from k2tui.filters.paths import follow, header_values
from k2tui.query.changes.facets import WHOLE_TEXT, FacetColumn

# A command cannot tell a busy stream from one short burst, so it thins less than the app may.
USUAL_MOST_STEP = 4

_MOST_STEP = 16
_FEWEST_COUNTED = 45_000  # of a stream, which is 250 a minute over three hours
_FEWEST_IN_BLOCK = 50
_PROBE = 200
_SHORTEST_ID = 5  # characters. Shorter values are too few to be unique in a busy stream


class IdColumn(NamedTuple):
    field: Field
    rows: Sequence[int]
    texts: Iterator[bytes]


def step_for(records: float) -> int:
    """Returns a power of two: of a stream of this size, one record in so many is counted."""
    most = min(max(int(records / _FEWEST_COUNTED), 1), _MOST_STEP)
    return 1 << (most.bit_length() - 1)


def block_step(rows: int, expected_records: float, most_step: int) -> int:
    """Returns the step for a block's `rows`, at whose rate the stream would have `expected_records`."""
    step = min(step_for(expected_records), most_step)
    while step > 1 and rows < step * _FEWEST_IN_BLOCK:
        step //= 2
    return step


def thinned(rows: Sequence[int], step: int, seed: int) -> Sequence[int]:
    """Returns one in `step` of the rows. They are random, since producers often take turns."""
    if step == 1:
        return rows
    return sorted(Random(seed).sample(rows, len(rows) // step))


def likely_id_fields(sampled: Iterable[FacetColumn]) -> list[Field]:
    """Returns the fields whose sampled values could be ids, those with the most different ones first."""
    variety = {column.facet.field: len(set(column.values)) for column in sampled if _is_like_an_id(column)}
    return sorted(variety, key=lambda field: -variety[field])


def _is_like_an_id(column: FacetColumn) -> bool:
    """Whether most values differ, and they are neither prose nor short codes."""
    texts = list(map(str, column.values[:_PROBE]))
    if column.facet.slot or len(set(texts)) * 2 < len(texts):
        return False
    if column.facet.field == WHOLE_TEXT:
        return True
    is_prose = all(" " in text for text in filter(None, texts))
    return max(map(len, texts)) >= _SHORTEST_ID and not is_prose


def header_ids(fields: Sequence[Field], block: Block, rows: Sequence[int]) -> Iterator[IdColumn]:
    for field in fields:
        if field.name is None:
            continue
        for name in block.spellings(field.name):
            holders, values = header_values(name, block, rows)
            yield IdColumn(field, holders, map(str.encode, values, repeat("utf-8"), repeat("replace")))


def content_ids(fields: Sequence[Field], contents: Contents) -> Iterator[IdColumn]:
    if WHOLE_TEXT in fields:
        rows = contents.text_rows(contents.rows)
        yield IdColumn(WHOLE_TEXT, rows, iter(contents.column.select(rows)))
    paths = {field: field.path for field in fields if field.name is None and field.path}
    if not paths:
        return
    documents = field_documents(contents, contents.rows)
    rows = list(compress(contents.rows, documents))
    documents = list(filter(None, documents))
    for field, path in paths.items():
        holders, values = follow(path, rows, documents)
        yield IdColumn(field, holders, map(bytes.strip, map(bytes, values), repeat(b'"')))
