"""Follows a field's path through the JSON of many rows at once, and finds a header's values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, repeat
from operator import attrgetter, is_not
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from k2tui.capture.block import Block, member_decoder
from k2tui.decoding.documents import JSON_SCALAR, REFUSALS, each_or_else, loose_parts, split_events
from k2tui.decoding.key_values import may_be_batch
from k2tui.decoding.kinds import Json
from k2tui.filters.contents import Contents, Documents
from k2tui.filters.fields import Field, FieldPath, path_keys
from k2tui.filters.prefilter import Needle, Prefilter, Rows, exactly, passing_any, without

T = TypeVar("T")

_FEW = 8  # with under one row in so many, it is quicker to read each row's headers than a whole column
_split_list = msgspec.json.Decoder(list[Raw]).decode


class FoundValues(NamedTuple):
    rows: Rows  # a row appears once for each value that it has
    values: Sequence[Json]
    typed: bool  # False if they were found in plain text


class Sought(NamedTuple):
    """What a filter looks for, so that rows which cannot hold it are not read."""

    needles: Sequence[Needle] = ()  # in plain text
    prefilters: Mapping[bool, Sequence[Prefilter]] = {True: (), False: ()}  # in JSON, by `typed`


ANYTHING = Sought()


def header_values(name: str, block: Block, rows: Rows) -> tuple[Rows, list[str]]:
    """Returns the rows with a header of exactly this name, and its value in each."""
    if len(rows) * _FEW < len(block):
        values = [block.headers_at(row).get(name) for row in rows]
    else:
        values = block.header_values(name)
        if len(rows) < len(block):
            values = list(map(values.__getitem__, rows))
    holders = rows
    if None in values:
        holders = list(compress(rows, map(is_not, values, repeat(None))))
    return holders, [value for value in values if value is not None]


def found_values(
    field: Field, contents: Contents, rows: Rows, sought: Sought = ANYTHING, *, as_events: bool = False
) -> Iterator[FoundValues]:
    """Yields the values of `field` in the content, without the extracted ones."""
    sources = contents.sources(rows, field, sought.needles)
    has_key = as_events or path_keys(field.path)
    if field.path and not (has_key or contents.is_json):
        sources = [source for source in sources if source.typed]  # text has fields, but is not a list
    return values_in(field, contents, sources, sought)


def values_in(
    field: Field, contents: Contents, sources: Iterable[Documents], sought: Sought
) -> Iterator[FoundValues]:
    """A path is left out if one of its keys is nowhere in a source, as when the name is a header's."""
    for column, rows, typed in sources:
        for path in field.paths:
            if all(exactly(key).may_be_in(column) for key in path_keys(path) if key):
                candidates = passing_any(sought.prefilters[typed], column, rows)
                if path and typed and column is contents.column:
                    yield from _follow_with_pairs(path, contents, candidates)
                else:
                    yield FoundValues(*follow(path, candidates, column.select(candidates)), typed)


def _follow_with_pairs(path: FieldPath, contents: Contents, rows: Rows) -> Iterator[FoundValues]:
    """Looks among key and value pairs only where the path leads nowhere, so most JSON is read only once."""
    if not isinstance(path[0], str):  # an index such as `.[0]`, for which an OTLP batch is a list of events
        batches = [row for row in contents.rows_with_pairs(rows) if may_be_batch(contents.column[row])]
        yield FoundValues(*follow(path, batches, contents.documents_with_pairs(batches)), typed=True)
        rows = without(rows, batches)
    holders, values = follow(path, rows, contents.column.select(rows))
    yield FoundValues(holders, values, typed=True)
    if holders is rows:  # every row has one value
        return
    if keyed := without(contents.rows_with_pairs(rows), holders):
        yield FoundValues(*follow(path, keyed, contents.documents_with_pairs(keyed)), typed=True)


def follow(path: FieldPath, rows: Rows, documents: Sequence[bytes]) -> tuple[Rows, Sequence[Json]]:
    """Returns each value at `path`, beside its row. A row appears once for each value that it has.

    A key reaches into each element of a list. Several events are a list, and so is a lone one.
    """
    if not path:
        return _present(rows, list(map(_whole, documents)))
    values: Sequence[Json] = documents
    for place, step in enumerate(path):
        if isinstance(step, str):
            rows, values = _members(step, rows, values, is_root=not place)
        else:
            split_loosely = _loose_elements if place else _events
            lists = each_or_else(_split_list, split_loosely, values)
            if step is None:
                rows, values = flattened(rows, lists)
            else:
                values = [_element_at(step, items) for items in lists]
        rows, values = _present(rows, values)
    return rows, values


def elements(value: bytes) -> Sequence[Json]:
    """Returns the elements of a JSON list, which may be bad or cut short. Any other value has none."""
    try:
        return _split_list(value)
    except REFUSALS:
        return _loose_elements(value)


def elements_or_itself(value: bytes) -> Sequence[Json]:
    """An empty list counts as a value of its own."""
    if value.startswith(b"["):
        return elements(value) or [value]
    return [value]


def flattened(rows: Rows, lists: Sequence[Sequence[T]]) -> tuple[list[int], list[T]]:
    """Takes a list for each row, and returns all their elements, each beside its row."""
    return list(chain.from_iterable(map(repeat, rows, map(len, lists)))), list(chain.from_iterable(lists))


def _element_at(index: int, items: Sequence[Json]) -> Json:
    if -len(items) <= index < len(items):
        return items[index]
    return b""


def _present(rows: Rows, values: Sequence[Json]) -> tuple[Rows, Sequence[Json]]:
    if all(values):
        return (rows, values)
    return (list(compress(rows, values)), list(filter(None, values)))


def _whole(document: bytes) -> bytes:
    """Returns the value of the field `.`, or b"" if the document is plainly not one JSON value."""
    value = document.strip()
    if JSON_SCALAR.fullmatch(value) or value[:1] + value[-1:] in (b"{}", b"[]"):
        return value
    return b""


def _members(key: str, rows: Rows, values: Sequence[Json], *, is_root: bool) -> tuple[Rows, Sequence[Json]]:
    """Returns the values of `key`, beside their rows. Of a repeated key, most consumers see only the last."""
    decoder = member_decoder(key, Raw, b"")
    read: Callable[[Json], Any] = decoder.decode if decoder else _refuse
    several = False

    def in_object(value: bytes) -> _Found:
        return _Found(dict(loose_parts(value, b"{")).get(key, b""))

    def in_events(value: bytes) -> _Found:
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

    found = list(map(attrgetter("value"), each_or_else(read, in_events, values)))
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
