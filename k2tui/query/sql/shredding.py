"""Splits JSON values into a column for each path and kind, and notes their shape as it goes.

It works on a column of values at a time, so that the loops are Python's own C code.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache, reduce
from itertools import chain, repeat
from operator import attrgetter, or_
from types import NoneType
from typing import Any

import msgspec
from msgspec import Raw, Struct

from k2tui.query.sql import arrow, schema
from k2tui.query.sql.arrow import ArrowColumns
from k2tui.query.sql.schema import CONTENT, EVENTS, KeyPath, Shape, Uses, stored_name
from k2tui.query.sql.spelling import column_name

_EXACT_IN_DOUBLE = 15  # digits
_MOST_STRUCT_FIELDS = 100  # past this most are usually missing, and a dict is quicker
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
_SCALARS = {
    int: (schema.INTEGER, "int64"),
    Raw: (schema.NUMBER, "string"),
    str: (schema.TEXT, "string"),
    bool: (schema.BOOLEAN, "bool_"),
}

_name = lru_cache(maxsize=4096)(stored_name)


def json_decoder(kind: Any = Any) -> Callable[[bytes], Any]:
    """Reads a number with a fraction as Raw, since a float would lose digits."""
    return msgspec.json.Decoder(kind, float_hook=Raw).decode


class TooWide(Exception):
    """The values must be split again, with these paths known to be wide."""

    def __init__(self, *paths: KeyPath) -> None:
        self.paths = set(paths)


class Shredder:
    """Splits the headers or the contents of records, a batch at a time."""

    def __init__(self, root: KeyPath, uses: Uses, wide: frozenset[KeyPath]) -> None:
        self.shape = Shape()
        self._root = root
        self._wide = wide
        self._takes_all = (uses.everything or schema.EVENT_LIST in uses.names) and root not in wide
        # A name may have been given a suffix, or a header's prefix, to tell it from another.
        self._names = uses.names | {re.sub(r"^h:|_[0-9]+$", "", name) for name in uses.names}
        self._left_out: set[str] = set()

    def takes(self, key: str) -> bool:
        return self._takes_all or column_name(key).lower() in self._names

    def fitted_decoder(self) -> Callable[[bytes], Any]:
        """A decoder that refuses any key not seen so far. It makes Structs, in half the time of dicts."""
        return json_decoder(self._fitted_type(self.shape, self._left_out))

    def split(self, values: Sequence[Any]) -> ArrowColumns:
        """A value that is neither an object nor a list has no fields, and is left out."""
        columns: ArrowColumns = {}
        types = set(map(type, values))
        for kind in types - _SCALARS.keys() - {NoneType}:
            chosen = values if len(types) == 1 else _only(kind, values)
            if kind is list and EVENTS in self._wide:
                columns |= _as_json(chosen, self.shape, CONTENT)
            else:
                columns |= self._split_kind(kind, chosen, len(types) > 1, self.shape, self._root)
        return columns

    def _fitted_type(self, shape: Shape, left_out: Iterable[str] = ()) -> Any:
        if not shape.kinds or shape.kinds - {schema.OBJECT, schema.LIST}:
            return Any
        choices: list[Any] = [None]
        if shape.element:
            choices.append(list[self._fitted_type(shape.element)])  # type: ignore[misc]
        if schema.OBJECT in shape.kinds:
            types = {key: self._fitted_type(each) for key, each in shape.members.items()}
            types |= dict.fromkeys(left_out, Raw)
            if len(types) > _MOST_STRUCT_FIELDS:
                return Any
            keys = {f"f{number}": key for number, key in enumerate(types)}
            fields = [(name, types[key], None) for name, key in keys.items()]
            try:
                choices.append(
                    msgspec.defstruct("Fitted", fields, rename=keys, forbid_unknown_fields=True, gc=False)
                )
            except ValueError:  # a key has a quote, a backslash or a control in it
                return Any
        return reduce(or_, choices)

    def _split(self, values: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
        """The columns that hold `values`, which `shape` is widened to describe. None is a missing value."""
        if self._wide and schema.keys_of(path) in self._wide:
            return _as_json(values, shape, path)
        if type(values[0]) is str:
            try:  # most columns are all strings, and nanoarrow checks that as it goes
                return self._split_kind(str, values, True, shape, path)
            except ValueError:
                pass
        found = set(map(type, values))
        types = found - {NoneType}
        if len(path) > schema.MAX_NESTING and types - _SCALARS.keys():
            raise TooWide(schema.keys_of(path))
        if int in types and not _note_integers(values if len(types) == 1 else _only(int, values), shape):
            values = [Raw(str(each)) if type(each) is int else each for each in values]
            types = types - {int} | {Raw}
        columns: ArrowColumns = {}
        for kind in types:
            chosen = values if len(types) == 1 else _only(kind, values)
            columns |= self._split_kind(kind, chosen, len(found) > 1, shape, path)
        return columns

    def _split_kind(
        self, kind: type, values: Sequence[Any], has_nulls: bool, shape: Shape, path: KeyPath
    ) -> ArrowColumns:
        if kind in _SCALARS:
            if kind is Raw:
                _note_numbers(list(map(bytes, filter(None, values))), shape)
                values = [each and str(each, "ascii") for each in values]
            stored, arrow_type = _SCALARS[kind]
            columns = arrow.column(_name(stored, path), arrow_type, values)
        elif kind is list:
            stored, shape.element = schema.LIST, shape.element or Shape()
            flat = list(chain.from_iterable(filter(None, values)))
            elements = self._split(flat, shape.element, (*path, None)) if flat else {}
            columns = arrow.list_column(
                _name(stored, path), values, elements or arrow.true_column("none", len(flat))
            )
        else:
            stored = schema.OBJECT
            columns = arrow.true_column(_name(stored, path), len(values))
            if has_nulls:
                columns = arrow.column(
                    _name(stored, path), "bool_", [each is not None or None for each in values]
                )
                empty = kind()
                values = [empty if each is None else each for each in values]
            columns |= self._split_objects(values, shape, path)
        shape.kinds.add(stored)
        return columns

    def _split_objects(self, objects: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
        first = objects[0]
        if isinstance(first, Struct):
            fields = dict(zip(first.__struct_encode_fields__, first.__struct_fields__, strict=True))
        else:
            fields = dict.fromkeys(chain.from_iterable(objects), "")
        keys = list(filter(self.takes, fields) if path == self._root else fields)
        if path == self._root and len(self._left_out) <= _MOST_STRUCT_FIELDS:
            self._left_out |= fields.keys() - keys
        if len(keys) > schema.column_limit(path) and path not in self._wide:
            raise TooWide(schema.keys_of(path))
        columns: ArrowColumns = {}
        for key in keys:
            values = (
                map(attrgetter(fields[key]), objects) if fields[key] else map(dict.get, objects, repeat(key))
            )
            member = shape.members.get(key) or shape.members.setdefault(key, Shape())
            columns |= self._split(list(values), member, (*path, key))
        return columns


def _only(kind: type, values: Sequence[Any]) -> list[Any]:
    return [each if type(each) is kind else None for each in values]


def _note_integers(values: Sequence[int | None], shape: Shape) -> bool:
    """Widens `shape` for the integers. Returns False, and does not, if one needs over 64 bits."""
    largest = max(map(abs, filter(None, values)), default=0)
    if largest >= 2**63:
        return False
    shape.digits = max(shape.digits, len(str(largest)))
    shape.fits_double &= largest <= 2**53
    return True


def _note_numbers(numbers: list[bytes], shape: Shape) -> None:
    """Widens `shape` for numbers as they were written. Only how their digits lie matters to most."""
    patterns = set(b" ".join(numbers).translate(_DIGITS_AS_ZEROS, b"-").split())
    has_exponents = any(b"e" in pattern for pattern in patterns)
    for pattern in patterns:
        if b"e" not in pattern:
            whole, _, fraction = pattern.partition(b".")
            shape.digits, shape.scale = max(shape.digits, len(whole)), max(shape.scale, len(fraction))
    try:
        for number in (Decimal(each.decode()) for each in numbers if has_exponents and b"e" in each.lower()):
            shape.digits = max(shape.digits, number.adjusted() + 1)
            shape.scale = max(shape.scale, -int(number.as_tuple().exponent))
        if shape.fits_double and (has_exponents or max(map(len, patterns)) > _EXACT_IN_DOUBLE):
            shape.fits_double = all(map(_fits_double, map(bytes.decode, numbers)))
    except InvalidOperation:  # an exponent of over 18 digits
        shape.digits, shape.fits_double = 10**18, False


def _fits_double(number: str) -> bool:
    shortest = repr(float(number))
    return shortest == number or Decimal(shortest) == Decimal(number)


def _as_json(values: Sequence[Any], shape: Shape, path: KeyPath) -> ArrowColumns:
    shape.kinds.add(schema.JSON)
    texts = [None if each is None else msgspec.json.encode(each).decode() for each in values]
    return arrow.column(_name(schema.JSON, path), "string", texts)
