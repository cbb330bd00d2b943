"""Finds a field's values in the headers and the content of many rows at once, as they were written."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import attrgetter, is_not
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from k2tui.capture.block import Block, member_decoder
from k2tui.decoding.documents import (
    JSON_SCALAR,
    REFUSALS,
    each_or_else,
    loose_parts,
    split_events,
    value_text,
)
from k2tui.decoding.kinds import Json
from k2tui.filters.contents import Contents, Documents, contents_of
from k2tui.filters.fields import Field, FieldPath, path_keys
from k2tui.filters.prefilter import Needle, Rows, exactly, union
from k2tui.model import Decoding

T = TypeVar("T")

NULL_STRING = '"null"'  # shown in its quotes, to tell it from null

_FEW = 8  # with under one row in so many, it is quicker to read each row's headers than a whole column
_split_list = msgspec.json.Decoder(list[Raw]).decode


class FieldValues(NamedTuple):
    values: list[tuple[str, ...]]  # for each row that was asked about; () where the field is missing
    unsearched: Rows  # the rows whose content was needed, and could not be fully decoded


class TypedValues(NamedTuple):
    found: FieldValues
    has_literals: bool  # some are numbers or booleans in JSON, which a term in quotes does not find


def field_values(field: Field, block: Block, rows: Rows, decoding: Decoding) -> list[tuple[str, ...]]:
    """Returns the field's values in each of `rows`, as written; () where it is missing."""
    return read_field(field, block, rows, decoding, split_lists=False).values


def read_field(
    field: Field, block: Block, rows: Rows, decoding: Decoding, *, split_lists: bool = True
) -> FieldValues:
    """Returns the field's values in each of `rows`. With `split_lists`, a list gives its elements."""
    return read_typed_field(field, block, rows, decoding, split_lists=split_lists).found


def read_typed_field(
    field: Field, block: Block, rows: Rows, decoding: Decoding, *, split_lists: bool = True
) -> TypedValues:
    """Does what `read_field` does, and also tells whether the values are all text."""
    found: dict[int, tuple[str, ...]] = {}
    if field.name is not None:
        for name in block.spellings(field.name):
            _gather(found, *header_values(name, block, rows))
    unsearched: Rows = []
    has_literals = False
    if field.paths:
        in_headers = set(found)
        for contents in contents_of(block, rows, decoding):
            unsearched = union(unsearched, [row for row in contents.unsearched() if row not in in_headers])
            has_literals |= _gather_from_content(found, field, contents, split_lists=split_lists)
    values = list(map(found.get, rows, repeat(())))
    return TypedValues(FieldValues(values, unsearched), has_literals)


def _gather_from_content(
    found: dict[int, tuple[str, ...]], field: Field, contents: Contents, *, split_lists: bool
) -> bool:
    """Adds the field's values to `found`, and returns whether any is a number or a boolean in JSON."""
    has_literals = False
    for path, (column, candidates, typed) in places(field, contents, contents.rows):
        holders, written = follow(path, candidates, column.select(candidates))
        values = list(map(bytes, written))
        distinct = set(values)
        # In plain text, a list stands for a key that is repeated.
        if (split_lists or not typed) and any(value.startswith(b"[") for value in distinct):
            holders, written = flattened(holders, list(map(_elements_or_itself, values)))
            values = list(map(bytes, written))
            distinct = set(values)
        if typed and not has_literals:
            has_literals = not all(value.startswith((b'"', b"[", b"{", b"null")) for value in distinct)
        texts = {value: _shown(value) for value in distinct}
        _gather(found, holders, list(map(texts.__getitem__, values)))
    return has_literals


def _elements_or_itself(value: bytes) -> Sequence[Json]:
    """An empty list counts as a value of its own."""
    if value.startswith(b"["):
        return elements(value) or [value]
    return [value]


def _gather(found: dict[int, tuple[str, ...]], holders: Rows, texts: list[str]) -> None:
    """Adds each text to those of its row. Rows with one text each, the usual case, cost no loop."""
    added: dict[int, tuple[str, ...]] = dict(zip(holders, zip(texts), strict=True))
    if len(added) < len(holders):
        lists: dict[int, list[str]] = {row: [] for row in added}
        for row, text in zip(holders, texts, strict=True):
            lists[row].append(text)
        added = {row: tuple(row_texts) for row, row_texts in lists.items()}
    for row in found.keys() & added.keys():
        added[row] = found[row] + added[row]
    found.update(added)


def _shown(value: bytes) -> str:
    text = value_text(value)
    return NULL_STRING if text == "null" and value != b"null" else text


def header_values(name: str, block: Block, rows: Rows) -> tuple[Rows, list[str]]:
    """Returns the rows with a header of exactly this name, and its value in each."""
    if len(rows) * _FEW < len(block):
        values = [block.headers_at(row).get(name) for row in rows]
    else:
        values = block.header_values(name)
        if len(rows) < len(block):
            values = list(map(values.__getitem__, rows))
    holders = list(compress(rows, map(is_not, values, repeat(None)))) if None in values else rows
    return holders, [value for value in values if value is not None]


def places(
    field: Field, contents: Contents, rows: Rows, needles: Sequence[Needle] = (), *, as_events: bool = False
) -> Iterator[tuple[FieldPath, Documents]]:
    """Yields each path of `field` with the documents to follow it in, of the rows that may hold a needle.

    A path is left out if one of its keys is nowhere in them, as when the name is a header's.
    """
    keys = [[exactly(step) for step in path_keys(path) if step] for path in field.paths]
    has_key = as_events or path_keys(field.path)
    last_keys = [path_needles[-1] for path_needles in keys] if all(keys) else []
    for documents in contents.sources(rows, last_keys, needles, whole=field.path == ()):
        if field.path and not (documents.typed or has_key or contents.is_json):
            continue  # text has fields, but is not a list
        for path, needed in zip(field.paths, keys, strict=True):
            if all(key.may_be_in(documents.column) for key in needed):
                yield path, documents


def follow(path: FieldPath, rows: Rows, documents: Sequence[bytes]) -> tuple[Rows, Sequence[Json]]:
    """Returns each value at `path`, beside its row. A row appears once for each value that it has.

    A key reaches into each element of a list. Several events are a list, and so is a lone one.
    """
    values: Sequence[Json] = documents if path else list(map(_whole, documents))
    for place, step in enumerate(path):
        if isinstance(step, str):
            rows, values = _members(step, rows, values, is_root=not place)
        else:
            split_loosely = _loose_elements if place else _events
            lists = each_or_else(_split_list, split_loosely, values)
            if step is None:
                rows, values = flattened(rows, lists)
            else:
                values = [items[step] if -len(items) <= step < len(items) else b"" for items in lists]
        rows, values = _present(rows, values)
    return (rows, values) if path else _present(rows, values)


def elements(value: bytes) -> Sequence[Json]:
    """Returns the elements of a JSON list, which may be bad or cut short. Any other value has none."""
    try:
        return _split_list(value)
    except REFUSALS:
        return _loose_elements(value)


def flattened(rows: Rows, lists: Sequence[Sequence[T]]) -> tuple[list[int], list[T]]:
    """Takes a list for each row, and returns all their elements, each beside its row."""
    return list(chain.from_iterable(map(repeat, rows, map(len, lists)))), list(chain.from_iterable(lists))


def _present(rows: Rows, values: Sequence[Json]) -> tuple[Rows, Sequence[Json]]:
    return (rows, values) if all(values) else (list(compress(rows, values)), list(filter(None, values)))


def _whole(document: bytes) -> bytes:
    """Returns the value of the field `.`, or b"" if the document is plainly not one JSON value."""
    value = document.strip()
    return value if JSON_SCALAR.fullmatch(value) or value[:1] + value[-1:] in (b"{}", b"[]") else b""


def _members(key: str, rows: Rows, values: Sequence[Json], *, is_root: bool) -> tuple[Rows, Sequence[Json]]:
    """Returns the values of `key`, beside their rows. Of a repeated key, most consumers see only the last."""
    decoder = member_decoder(key, Raw, b"")
    read: Callable[[Json], Any] = decoder.decode if decoder else _refuse
    several = False

    def in_object(value: bytes) -> _Found:
        return _Found(dict(loose_parts(value, b"{")).get(key, b""))

    def in_each(value: bytes) -> _Found:
        nonlocal several
        several = True
        if decoder and is_root:
            try:
                return _Found([member.value for member in decoder.decode_lines(value)])
            except REFUSALS:
                pass
        if is_root:
            parts = _events(value)
        elif value.startswith(b"["):
            parts = elements(value)
        else:
            parts = [value]
        return _Found([member.value for member in each_or_else(read, in_object, parts)])

    found = list(map(attrgetter("value"), each_or_else(read, in_each, values)))
    if not several:
        return rows, found
    return flattened(rows, [value if isinstance(value, list) else [value] for value in found])


class _Found(NamedTuple):
    """Stands in for what a member decoder returns."""

    value: Json | list[Json]


def _refuse(_value: Json) -> None:
    raise msgspec.DecodeError


def _events(document: bytes) -> Sequence[Json]:
    """Returns the events of a record that holds any number of them, or the elements of one that is a list."""
    events = split_events(document)
    if len(events) > 1 or document.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        return events
    return elements(document)


def _loose_elements(value: bytes) -> list[bytes]:
    return [element for _, element in loose_parts(value, b"[")]
