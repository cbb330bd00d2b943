"""Finds a field's values in the headers, the JSON or the logfmt of a block's rows."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress, repeat
from operator import is_not

from k2tui.capture.block import Block
from k2tui.decoding import Kind
from k2tui.filters.contents import Contents, contents_of, unescaped
from k2tui.filters.field import Field, Path
from k2tui.filters.needle import Needle
from k2tui.filters.paths import Json, follow, json_text
from k2tui.filters.quoting import QUOTED
from k2tui.filters.rows import Rows
from k2tui.model import Decoding

NULL_STRING = '"null"'  # shown in its quotes, to tell it from null

_FEW = 8


def field_values(field: Field, block: Block, rows: Rows, decoding: Decoding) -> list[tuple[str, ...]]:
    """For each of `rows`, which must rise, the field's values as written; () where it is missing."""
    found: dict[int, tuple[str, ...]] = {}
    for holders, texts in _columns(field, block, rows, decoding):
        singles = dict(zip(holders, zip(texts), strict=True))
        if len(singles) < len(holders):
            lists: dict[int, list[str]] = {row: [] for row in singles}
            for row, text in zip(holders, texts, strict=True):
                lists[row].append(text)
            found |= {row: (*found.get(row, ()), *each) for row, each in lists.items()}
        else:
            found |= singles | {row: found[row] + singles[row] for row in found.keys() & singles.keys()}
    return list(map(found.get, rows, repeat(())))


def _columns(field: Field, block: Block, rows: Rows, decoding: Decoding) -> Iterator[tuple[Rows, list[str]]]:
    if field.name is not None:
        for name in block.spellings(field.name):
            yield header_values(name, block, rows)
    for contents in contents_of(block, rows, decoding) if field.paths else ():
        for path in possible_paths(field, contents):
            holders, found = json_values(path, contents, contents.rows)
            values = list(map(bytes, found))
            texts = {value: _shown(value) for value in set(values)}
            yield holders, list(map(texts.__getitem__, values))
        if field.name is not None:
            yield logfmt_values(field.name, contents, logfmt_rows(field.name, contents, contents.rows))


def _shown(value: bytes) -> str:
    text = json_text(value)
    return NULL_STRING if text == "null" and value != b"null" else text


def header_values(name: str, block: Block, rows: Rows) -> tuple[Rows, list[str]]:
    """The rows with a header of exactly this name, and its value in each."""
    if len(rows) * _FEW < len(block):
        values = [block.headers_at(row).get(name) for row in rows]
    else:
        values = block.header_values(name)
        if len(rows) < len(block):
            values = list(map(values.__getitem__, rows))
    holders = list(compress(rows, map(is_not, values, repeat(None)))) if None in values else rows
    return holders, [value for value in values if value is not None]


def json_values(path: Path, contents: Contents, rows: Rows) -> tuple[Rows, Sequence[Json]]:
    """Each value at `path` as JSON, beside its row."""
    return follow(path, rows, contents.column.select(rows))


def possible_paths(field: Field, contents: Contents) -> list[Path]:
    """Leaves out those with a key that is nowhere in the contents, as when the name is a header's."""
    return [
        path
        for path in (field.paths if contents.may_be_json else ())
        if all(_exactly(step).may_be_in(contents.column) for step in path if isinstance(step, str) and step)
    ]


@lru_cache(maxsize=1024)
def _exactly(text: str) -> Needle:
    return Needle(text, ignore_case=False)


def logfmt_rows(name: str, contents: Contents, rows: Rows) -> Rows:
    """Those that may have a `name=value` token."""
    return _exactly(f"{name}=").rows(contents.column, contents.without_objects(rows))


def logfmt_values(name: str, contents: Contents, rows: Rows) -> tuple[Rows, list[str]]:
    """Each value of a `name=value` token in the rows that are plain text, beside its row."""
    holders, values = [], []
    for row in rows:
        if contents.kind(row) is Kind.TEXT:
            text = contents.column[row].decode(errors="surrogateescape")
            for key, quoted, bare in _logfmt_pairs(name).findall(text):
                if key:
                    holders.append(row)
                    values.append(unescaped(quoted[1:-1]) if quoted else bare)
    return holders, values


@lru_cache(maxsize=64)
def _logfmt_pairs(name: str) -> re.Pattern[str]:
    """Other quoted values match too, with no key, so that `user=bob` is not found in msg="by user=bob"."""
    quoted = rf"{QUOTED}(?!\S)"
    return re.compile(rf"=(?:(?<=(?<!\S)({re.escape(name)}=))(?:({quoted})|(\S*+))|{quoted})", re.DOTALL)
