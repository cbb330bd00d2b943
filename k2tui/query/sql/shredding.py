"""Splits JSON values into a column for each path and kind, and notes their shape as it goes.

It works on a column of values at a time, so that the loops run in C.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from itertools import chain, repeat
from operator import attrgetter, or_
from types import NoneType
from typing import Any

import msgspec
from msgspec import Raw, Struct

from k2tui.query.sql import arrow, shapes
from k2tui.query.sql.arrow import ArrowColumns
from k2tui.query.sql.numerals import note_integers, note_numbers, note_strings
from k2tui.query.sql.pattern_columns import pattern_column, patterned_key, patterns_of
from k2tui.query.sql.schema import EVENT_LIST
from k2tui.query.sql.shapes import EVENTS, KeyPath, Shape, keys_of
from k2tui.query.sql.uses import Uses

_MOST_STRUCT_FIELDS = 100  # past this most are usually missing, and a dict is quicker
_SCALARS = {  # each Python type's kind, and its type in Arrow
    int: (shapes.INTEGER, "int64"),
    Raw: (shapes.NUMBER, "string"),
    str: (shapes.TEXT, "string"),
    bool: (shapes.BOOLEAN, "bool_"),
}

_stored_name = lru_cache(maxsize=4096)(shapes.stored_name)


def json_decoder(kind: Any = Any) -> Callable[[bytes], Any]:
    """Reads a number with a fraction as Raw, since a float would lose digits."""
    return msgspec.json.Decoder(kind, float_hook=Raw).decode


class TooWide(Exception):
    """The values must be split again, with these paths known to be wide."""

    def __init__(self, *paths: KeyPath) -> None:
        self.paths = set(paths)


class Shredder:
    """Splits the headers or the contents of records, a batch at a time. None is a missing value."""

    def __init__(self, root: KeyPath, uses: Uses, wide: frozenset[KeyPath]) -> None:
        self.shape = Shape()
        self._root = root
        self._uses = uses
        self._wide = wide
        self._takes_all = (uses.everything or EVENT_LIST in uses.names) and root not in wide
        self._top_keys: dict[str, None] = {}  # stored or not, in the order in which they were seen

    def takes(self, key: str) -> bool:
        """Whether a top-level key is to be stored."""
        return self._takes_all or self._uses.names_key(key)

    def fitted_decoder(self) -> Callable[[bytes], Any]:
        """A decoder that refuses any key not seen so far. It makes Structs, in half the time of dicts."""
        return json_decoder(_fitted_type(self.shape, self._top_keys))

    def split(self, values: Sequence[Any]) -> ArrowColumns:
        """A value that is neither an object nor a list has no fields, and is left out."""
        columns: ArrowColumns = {}
        types = set(map(type, values))
        for python_type in types - _SCALARS.keys() - {NoneType}:
            chosen = values if len(types) == 1 else _only(python_type, values)
            if python_type is not list:
                columns |= self._split_objects(python_type, chosen, len(types) > 1, self.shape, self._root)
            elif EVENTS in self._wide:
                columns |= self._split_wide(chosen, self.shape, self._root)
            else:
                columns |= self._split_lists(chosen, self.shape, self._root)
        return columns

    def _split(self, values: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
        """The columns that hold `values`. It widens `shape` to describe them."""
        if self._is_wide(path):
            return self._split_wide(values, shape, path)
        if type(values[0]) is str:
            try:  # most columns are all strings, and nanoarrow checks that as it goes
                return _scalar_column(str, values, shape, path)
            except ValueError:
                pass
        found = set(map(type, values))
        types = found - {NoneType}
        if len(path) > shapes.MAX_NESTING and types - _SCALARS.keys():
            raise TooWide(keys_of(path))
        if int in types:
            integers = values if len(found) == 1 else [value for value in values if type(value) is int]
            if not note_integers(integers, shape):
                values = [Raw(str(value)) if type(value) is int else value for value in values]
                types = types - {int} | {Raw}
        columns: ArrowColumns = {}
        for python_type in types:
            chosen = values if len(types) == 1 else _only(python_type, values)
            if python_type in _SCALARS:
                columns |= _scalar_column(python_type, chosen, shape, path)
            elif python_type is list:
                columns |= self._split_lists(chosen, shape, path)
            else:
                columns |= self._split_objects(python_type, chosen, len(found) > 1, shape, path)
        return columns

    def _is_wide(self, path: KeyPath) -> bool:
        return bool(self._wide) and keys_of(path) in self._wide

    def _split_wide(self, values: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
        """Stores each value whole as JSON, and also splits the fields that the query names."""
        shape.kinds.add(shapes.JSON)
        texts = [None if value is None else msgspec.json.encode(value).decode() for value in values]
        columns = arrow.column(_stored_name(shapes.JSON, path), "string", texts)
        are_events = path == self._root or keys_of(path) == EVENTS
        if not (self._uses.nested or are_events) or len(path) > shapes.MAX_NESTING:
            return columns
        types = set(map(type, values))
        if dict in types:
            columns |= self._split_objects(dict, _only(dict, values), len(types) > 1, shape, path)
        if list in types:
            columns |= self._split_lists(_only(list, values), shape, path)
        return columns

    def _split_lists(self, lists: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
        shape.kinds.add(shapes.LIST)
        shape.element = shape.element or Shape()
        elements = list(chain.from_iterable(filter(None, lists)))
        columns: ArrowColumns = {}
        if elements:
            columns = self._split(elements, shape.element, (*path, None))
        columns = columns or arrow.true_column("none", len(elements))  # a struct needs a member
        return arrow.list_column(_stored_name(shapes.LIST, path), lists, columns)

    def _split_objects(
        self, python_type: type, objects: Sequence[Any], has_nulls: bool, shape: Shape, path: KeyPath
    ) -> ArrowColumns:
        """A column that is true where there is an object, and then the columns of the objects' fields.

        The objects are dicts, or Structs from the fitted decoder.
        """
        shape.kinds.add(shapes.OBJECT)
        name = _stored_name(shapes.OBJECT, path)
        if has_nulls:
            columns = arrow.column(name, "bool_", [None if value is None else True for value in objects])
            empty = python_type()
            objects = [empty if value is None else value for value in objects]
        else:
            columns = arrow.true_column(name, len(objects))

        attributes: dict[str, str] = {}  # of Structs, by their keys
        if issubclass(python_type, Struct):
            attributes = dict(
                zip(python_type.__struct_encode_fields__, python_type.__struct_fields__, strict=True)
            )
            keys = list(attributes)
        else:
            keys = list(dict.fromkeys(chain.from_iterable(objects)))
        for key in self._keys_to_store(keys, path):
            if attributes:
                values = list(map(attrgetter(attributes[key]), objects))
            else:
                values = list(map(dict.get, objects, repeat(key)))
            columns |= self._split(values, shape.add_member(key), (*path, key))
            if self._uses.names_key(name := pattern_column(key)):
                columns |= self._split(patterns_of(values), shape.add_member(name), (*path, name))
        return columns

    def _keys_to_store(self, keys: list[str], path: KeyPath) -> list[str]:
        if path == self._root:
            stored = list(filter(self.takes, keys))
            if len(self._top_keys) <= _MOST_STRUCT_FIELDS:
                self._top_keys |= dict.fromkeys(keys)
        elif self._is_wide(path) and keys_of(path) == EVENTS:  # to tell if they have a column's key too
            stored = [key for key in keys if self._uses.names_key(key) or self._uses.names_nested_key(key)]
        elif self._is_wide(path):
            stored = list(filter(self._uses.names_nested_key, keys))
        else:
            stored = keys
        if len(stored) > shapes.column_limit(path) and not self._is_wide(path):
            raise TooWide(keys_of(path))
        return stored


def _scalar_column(python_type: type, values: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
    """Raises ValueError, and leaves `shape` as it was, if the type is `str` and a value is not."""
    kind, arrow_type = _SCALARS[python_type]
    if python_type is Raw:
        values = _number_texts(values)
        note_numbers(list(filter(None, values)), shape)
    columns = arrow.column(_stored_name(kind, path), arrow_type, values)
    if python_type is str:
        note_strings(values, shape)
    shape.kinds.add(kind)
    return columns


def _number_texts(numbers: Sequence[Raw | None]) -> Sequence[str | None]:
    """Each number as it was written. Splitting one JSON array is three times as quick as converting each."""
    joined = msgspec.json.encode(numbers).decode()[1:-1]
    texts = joined.split(",")
    if "null" in joined:
        return [None if text == "null" else text for text in texts]
    return texts


def _only(python_type: type, values: Sequence[Any]) -> list[Any]:
    """The values, with None in place of each that has another type."""
    return [value if type(value) is python_type else None for value in values]


def _fitted_type(shape: Shape, allowed_keys: Iterable[str] = ()) -> Any:
    """The msgspec type for values of this shape. Those `allowed_keys` that it lacks are not parsed."""
    if not shape.kinds or shape.kinds - {shapes.OBJECT, shapes.LIST}:
        return Any
    choices: list[Any] = [None]
    if shape.element:
        choices.append(list[_fitted_type(shape.element)])  # type: ignore[misc]
    if shapes.OBJECT in shape.kinds:
        types = dict.fromkeys(allowed_keys, Raw)  # msgspec is quickest with fields in the records' order
        types |= {
            key: _fitted_type(member) for key, member in shape.members.items() if not patterned_key(key)
        }
        if len(types) > _MOST_STRUCT_FIELDS:
            return Any
        keys = {f"f{number}": key for number, key in enumerate(types)}
        fields = [(attribute, types[key], None) for attribute, key in keys.items()]
        try:
            struct = msgspec.defstruct("Fitted", fields, rename=keys, forbid_unknown_fields=True, gc=False)
        except ValueError:  # a key has a quote, a backslash or a control character in it
            return Any
        choices.append(struct)
    return reduce(or_, choices)
