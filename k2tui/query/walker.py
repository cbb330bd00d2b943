"""Walks the headers and the JSON of many records at once, and yields the values of each field as a column.

Going a field at a time, and not a record at a time, leaves most of the work to built-in loops.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from k2tui.decoding.documents import REFUSALS, each_or_else
from k2tui.filters import Field
from k2tui.filters.fields import FieldPath
from k2tui.filters.paths import flattened

DEEPEST = 12  # steps in a path; what lies deeper is not walked
LONGEST_KEY = 200  # nor is what lies under a longer key
CONTAINERS = frozenset({"object", "array"})


class WrittenNumber(str):
    """A JSON number that keeps its spelling, such as `19.90`. A plain integer is an `int` instead."""

    __slots__ = ()


_TYPE_NAMES = {
    str: "string",
    int: "number",
    WrittenNumber: "number",
    bool: "boolean",
    NoneType: "null",
    dict: "object",
    list: "array",
}
_load_quickly = msgspec.json.Decoder(float_hook=WrittenNumber).decode
_load_leniently = json.JSONDecoder(
    parse_int=WrittenNumber, parse_float=WrittenNumber, parse_constant=WrittenNumber
).decode


class FieldColumn(NamedTuple):
    """The values of one JSON type that a header or a field has, each beside its row.

    The rows are in no particular order. Inside a list, a row comes once for each element.
    """

    field: Field  # a header's name is in lower case; in a path, None stands for the elements of a list
    type: str  # one of JSON's names: string, number, boolean, null, object or array
    rows: Sequence[int]
    values: Sequence[Any]


def header_columns(rows: Sequence[int], headers: Sequence[Mapping[str, str]]) -> Iterator[FieldColumn]:
    """Yields a column for each header, whatever the case of its name. `headers` has an item for each row."""
    columns: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for name, (holders, values) in _members(rows, headers).items():
        columns[name.lower()][0].extend(holders)
        columns[name.lower()][1].extend(values)
    for name, (holders, values) in columns.items():
        yield FieldColumn(Field.header(name), "string", holders, values)


def json_columns(rows: Sequence[int], documents: Sequence[bytes], fewest: int = 1) -> Iterator[FieldColumn]:
    """Yields a column for each field and type, with an object or a list before what it holds.

    `documents` has the JSON of each row, or b"" if it has none. A key that occurs under `fewest` times is
    not walked.
    """
    rows = list(compress(rows, documents))
    values = load_documents(list(filter(None, documents)))
    if list in set(map(type, values)):
        rows, values = flattened(rows, list(map(_events, values)))
    return _walk((), rows, values, fewest)


def load_documents(documents: Sequence[bytes]) -> list[Any]:
    """Returns the value of each document, or None for one that cannot be read."""
    return each_or_else(_load_quickly, _load_or_none, documents)


def scalar_text(value: Any) -> str:
    """Returns a string as it is, and a number, a boolean or null as it was written."""
    if isinstance(value, str):
        return str.__str__(value)
    if type(value) is int:
        return str(value)
    return json.dumps(value)


def _load_or_none(document: bytes) -> Any:
    try:
        return _load_leniently(document.decode())
    except REFUSALS:
        return None


def _events(document: Any) -> list[Any]:
    """A list of objects is several events, whose fields a filter reaches with no [] before them."""
    if type(document) is list and set(map(type, document)) == {dict}:
        return document
    return [document]


def _walk(path: FieldPath, rows: Sequence[int], values: Sequence[Any], fewest: int) -> Iterator[FieldColumn]:
    if len(path) > DEEPEST:
        return
    for column in _by_type(Field.json(path), rows, values):
        if path:
            yield column
        if column.type == "array":
            holders, elements = flattened(column.rows, column.values)
            yield from _walk((*path, None), holders, elements, fewest)
        elif column.type == "object":
            for key, (holders, members) in _members(column.rows, column.values).items():
                if len(key) <= LONGEST_KEY and len(holders) >= fewest:
                    yield from _walk((*path, key), holders, members, fewest)


def _by_type(field: Field, rows: Sequence[int], values: Sequence[Any]) -> Iterator[FieldColumn]:
    names = list(map(_TYPE_NAMES.__getitem__, map(type, values)))
    distinct = dict.fromkeys(names)
    if len(distinct) == 1:
        yield FieldColumn(field, names[0], rows, values)
        return
    for name in distinct:
        chosen = list(map(name.__eq__, names))
        yield FieldColumn(field, name, list(compress(rows, chosen)), list(compress(values, chosen)))


def _members(
    rows: Sequence[int], objects: Sequence[Mapping[str, Any]]
) -> dict[str, tuple[list[int], list[Any]]]:
    """Returns, for each key, the rows that have it and its values.

    Objects with the same keys in the same order are turned into columns together.
    """
    shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, keys in enumerate(map(tuple, objects)):
        shapes[keys].append(place)
    members: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for keys, places in shapes.items():
        holders = [rows[place] for place in places]
        columns = zip(*[objects[place].values() for place in places], strict=True)
        for key, column in zip(keys, columns, strict=True):
            members[key][0].extend(holders)
            members[key][1].extend(column)
    return members
