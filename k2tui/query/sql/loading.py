"""Turns blocks of records into the Parquet files that tables are made from. It runs in worker processes."""

import json
import re
from array import array
from collections.abc import Iterable, Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import accumulate, chain, groupby, repeat
from operator import is_not, itemgetter
from types import NoneType
from typing import Any

import msgspec
from msgspec import Raw, Struct

from k2tui.capture import Block, StoredBlock
from k2tui.filters import Contents, contents_of
from k2tui.model import Decoding
from k2tui.query.sql import schema
from k2tui.query.sql.sandbox import sandbox
from k2tui.query.sql.schema import BULKY_COLUMNS, CONTENT, EVENTS, HEADERS, KeyPath, Shape, Uses, stored_name
from k2tui.query.sql.spelling import column_name, sql_text

Arrays = dict[str, Any]  # nanoarrow arrays, by column name

_BATCH_BYTES = 250_000  # the values of a small batch stay in the processor's cache while they are split
_FILE_BYTES = 24_000_000
_EXACT_IN_DOUBLE = 15  # digits
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
_KINDS = {
    int: schema.INTEGER,
    Raw: schema.NUMBER,
    str: schema.TEXT,
    bool: schema.BOOLEAN,
    dict: schema.OBJECT,
    list: schema.LIST,
}
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

_decode = msgspec.json.Decoder(float_hook=Raw).decode  # a float would lose digits
_encode = msgspec.json.encode


class TablePart(Struct, frozen=True):
    """A range of a capture's rows, as Parquet files."""

    rows: range
    files: list[str]
    undecoded: int  # records whose content could not be fully read
    shape: Shape
    uses: Uses  # what it was loaded for
    wide: frozenset[KeyPath]
    is_text: bool  # most of its records are not JSON, so its fields do not say all that they hold

    def serves(self, uses: Uses, wide: frozenset[KeyPath]) -> bool:
        """Whether it holds every value that a query with these `uses` could read."""
        roots = {HEADERS, CONTENT}
        has_all_fields = self.uses.everything and not self.wide & roots
        return (
            (self.uses.everything or not uses.everything)
            and (uses.names & BULKY_COLUMNS if has_all_fields else uses.names) <= self.uses.names
            and not (self.uses.everything and (wide - self.wide) & roots)
            and not any(schema.is_split_at(self.shape, path) for path in wide - self.wide - roots)
        )


def load_part(
    blocks: list[StoredBlock], decoding: Decoding, uses: Uses, wide: frozenset[KeyPath], prefix: str
) -> TablePart:
    """Writes the columns that `uses` asks for, to files whose paths start with `prefix`."""
    while True:
        writer = _PartWriter(uses, wide, prefix)
        try:
            return writer.write(blocks, decoding)
        except _TooWide as found:
            wide |= found.paths | ({EVENTS} if CONTENT in found.paths else set())


class _TooWide(Exception):
    """The part must be loaded again, with these paths known to be wide."""

    def __init__(self, *paths: KeyPath) -> None:
        self.paths = set(paths)


class _Batch(Struct):
    """Records on their way to becoming columns."""

    rows: list[int] = []
    times: list[int] = []
    sizes: list[int] = []
    headers: list[bytes] = []
    documents: list[bytes] = []
    contents: list[str] = []
    size: int = 0


class _PartWriter:
    def __init__(self, uses: Uses, wide: frozenset[KeyPath], prefix: str) -> None:
        self._uses = uses
        self._wide = wide
        self._prefix = prefix
        self._shape = Shape(members={str(HEADERS[0]): Shape(), str(CONTENT[0]): Shape()})
        self._batch = _Batch()
        self._unwritten: list[Arrays] = []
        self._unwritten_bytes = 0
        self._files: list[str] = []
        self._undecoded = 0
        # A name may have been given a suffix, or a header's prefix, to tell it from another.
        self._keys = uses.names | {re.sub(r"^h:|_[0-9]+$", "", name) for name in uses.names}

    def write(self, blocks: list[StoredBlock], decoding: Decoding) -> TablePart:
        is_text = None
        for stored in blocks:
            block = stored.load()
            for contents in contents_of(block, range(len(block)), decoding):
                if is_text is None:
                    is_text = _is_mostly_text(contents)
                    if is_text and self._uses.everything:
                        self._uses = msgspec.structs.replace(
                            self._uses, names=self._uses.names | {"_content"}
                        )
                self._add(contents, stored.first_row)
                if self._batch.size > _FILE_BYTES // 4:
                    self._end_batch()
            if self._batch.size > _BATCH_BYTES:
                self._end_batch()
        self._end_batch()
        self._end_file()
        rows = range(blocks[0].first_row, blocks[-1].end_row)
        return TablePart(
            rows, self._files, self._undecoded, self._shape, self._uses, self._wide, bool(is_text)
        )

    def _add(self, contents: Contents, first_row: int) -> None:
        block, rows, batch = contents.block, contents.rows, self._batch

        def chosen(values: Sequence[Any]) -> Iterable[Any]:
            return values if len(rows) == len(block) else map(values.__getitem__, rows)

        batch.rows += chosen(range(first_row, first_row + len(block)))
        batch.times += chosen(block.timestamps)
        batch.sizes += chosen(block.content_column.sizes)
        batch.documents += contents.documents(rows)
        if self._wants_headers(block):
            batch.headers += block.header_column.select(rows)
            batch.size += len(block.header_column.joined) * len(rows) // len(block)
        else:
            batch.headers += repeat(b"{}", len(rows))
        if "_content" in self._uses.names:
            batch.contents += (
                data.decode(errors="backslashreplace") for data in contents.column.select(rows)
            )
        batch.size += sum(chosen(contents.column.sizes)) + 24 * len(rows)
        self._undecoded += len(contents.unsearched())

    def _wants_headers(self, block: Block) -> bool:
        return (
            self._uses.everything or "_headers" in self._keys or any(map(self._is_named, block.header_names))
        )

    def _is_named(self, key: str) -> bool:
        return column_name(key).lower() in self._keys

    def _end_batch(self) -> None:
        batch, self._batch = self._batch, _Batch()
        if not batch.rows:
            return
        if batch.rows != sorted(batch.rows):  # a block's plain rows come before its encoded ones
            order = sorted(range(len(batch.rows)), key=batch.rows.__getitem__)
            for values in filter(lambda each: isinstance(each, list), msgspec.structs.astuple(batch)):
                values[:] = [values[index] for index in order] if values else []
        arrays = {
            "_row": _array(batch.rows, "int64"),
            "_time": _array(batch.times, "int64"),
            "_size": _array(batch.sizes, "int64"),
        }
        if "_headers" in self._uses.names:
            arrays["_headers"] = _array(list(map(bytes.decode, batch.headers)), "string")
        if "_content" in self._uses.names:
            arrays["_content"] = _array(batch.contents, "string")
        arrays |= self._split_headers(_decode(b"[%s]" % b",".join(batch.headers)))
        arrays |= self._split_contents(self._parsed(batch.documents))
        if wide := schema.wide_paths(self._shape) - self._wide:
            raise _TooWide(*wide)
        self._unwritten.append(arrays)
        self._unwritten_bytes += batch.size + len(batch.rows) * len(arrays)  # a null takes room too
        if self._unwritten_bytes > _FILE_BYTES:
            self._end_file()

    def _end_file(self) -> None:
        if self._unwritten:
            self._files.append(f"{self._prefix}-{len(self._files)}.parquet")
            _write_parquet(self._unwritten, self._files[-1])
        self._unwritten, self._unwritten_bytes = [], 0

    def _parsed(self, documents: list[bytes]) -> list[Any]:
        try:
            return list(_decode(b"[%s]" % b",".join([document or b"null" for document in documents])))
        except _UNREADABLE:
            return list(map(self._parsed_alone, documents))

    def _parsed_alone(self, document: bytes) -> Any:
        """msgspec refuses half a surrogate pair and an integer of thousands of digits, which JSON allows."""
        try:
            return _decode(document or b"null")
        except _UNREADABLE:
            pass
        try:
            text = document.decode(errors="backslashreplace")
            return _well_formed(json.loads(text, parse_float=Raw, parse_int=_integer))
        except _UNREADABLE:
            self._undecoded += 1
            return None

    def _split_headers(self, headers: list[dict[str, str]]) -> Arrays:
        """Filters take a header's name in any case, so its spellings share a column."""
        if not all(map(str.islower, set().union(*headers))):
            headers = [{name.lower(): value for name, value in each.items()} for each in headers]
        return self._split_objects(headers, self._shape.member(HEADERS[0]), HEADERS)

    def _split_contents(self, values: list[Any]) -> Arrays:
        """Content that is neither an object nor a list has no fields, and is only in `_content`."""
        shape, types = self._shape.member(CONTENT[0]), set(map(type, values))
        arrays: Arrays = {}
        if dict in types:
            arrays = self._split_kind(
                dict, values if len(types) == 1 else _only(dict, values), shape, CONTENT
            )
        if list in types and EVENTS in self._wide:
            arrays |= _as_json(_only(list, values), shape, CONTENT)
        elif list in types:
            arrays |= self._split_kind(list, _only(list, values), shape, CONTENT)
        return arrays

    def _split(self, values: Sequence[Any], shape: Shape, path: KeyPath) -> Arrays:
        """The arrays that hold `values`, which `shape` is widened to describe. None is a missing value."""
        if self._wide and schema.keys_of(path) in self._wide:
            return _as_json(values, shape, path)
        if type(values[0]) is str:
            try:  # most columns are all strings, and nanoarrow checks that as it goes
                arrays = {_name(schema.TEXT, path): _array(values, "string")}
            except ValueError:
                pass
            else:
                shape.kinds.add(schema.TEXT)
                return arrays
        types = set(map(type, values)) - {NoneType}
        if len(path) > schema.MAX_NESTING and types & {dict, list}:
            raise _TooWide(schema.keys_of(path))
        if int in types and not _note_integers(values if len(types) == 1 else _only(int, values), shape):
            values = [Raw(str(each)) if type(each) is int else each for each in values]
            types = types - {int} | {Raw}
        arrays = {}
        for kind in types:
            arrays |= self._split_kind(kind, values if len(types) == 1 else _only(kind, values), shape, path)
        return arrays

    def _split_kind(self, kind: type, values: Sequence[Any], shape: Shape, path: KeyPath) -> Arrays:
        shape.kinds.add(_KINDS[kind])
        name = _name(_KINDS[kind], path)
        if kind is dict:
            if None not in values:
                return {name: _all_true(len(values))} | self._split_objects(values, shape, path)
            present = _array([None if each is None else True for each in values], "bool_")
            return {name: present} | self._split_objects([each or {} for each in values], shape, path)
        if kind is list:
            shape.element = shape.element or Shape()
            elements = list(chain.from_iterable(filter(None, values)))
            arrays = self._split(elements, shape.element, (*path, None)) if elements else {}
            return {name: _list_array(values, _struct_array(arrays or {"none": _all_true(len(elements))}))}
        if kind is Raw:
            _note_numbers(list(map(bytes, filter(None, values))), shape)
            values = [each and str(each, "ascii") for each in values]
        return {name: _array(values, "int64" if kind is int else "bool_" if kind is bool else "string")}

    def _split_objects(self, objects: Sequence[dict[str, Any]], shape: Shape, path: KeyPath) -> Arrays:
        keys: Iterable[str] = objects[0]
        if len(set().union(*objects)) > len(objects[0]):
            keys = dict.fromkeys(chain.from_iterable(objects))
        is_root = len(path) == 1
        if is_root and (path in self._wide or not (self._uses.everything or schema.EVENT_LIST in self._keys)):
            keys = filter(self._is_named, keys)
        keys = list(keys)
        if len(keys) > schema.column_limit(path) and path not in self._wide:
            raise _TooWide(schema.keys_of(path))
        arrays: Arrays = {}
        for key in keys:
            member = shape.members.get(key) or shape.members.setdefault(key, Shape())
            try:
                values = list(map(itemgetter(key), objects))
            except KeyError:
                values = list(map(dict.get, objects, repeat(key)))
            arrays |= self._split(values, member, (*path, key))
        return arrays


_name = lru_cache(maxsize=4096)(stored_name)


def _is_mostly_text(contents: Contents) -> bool:
    sample = contents.column.select(contents.rows[:100])
    return sum(not data.lstrip().startswith((b"{", b"[{")) for data in sample) * 2 > len(sample)


def _only(kind: type, values: Sequence[Any]) -> list[Any]:
    return [each if type(each) is kind else None for each in values]


def _integer(text: str) -> int | Raw:
    return int(text) if len(text) < 20 else Raw(text)


def _well_formed(value: Any) -> Any:
    """`value` with each half of a surrogate pair as an escape, since UTF-8 cannot hold one."""
    if isinstance(value, dict):
        return {_well_formed(key): _well_formed(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_well_formed, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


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


def _as_json(values: Sequence[Any], shape: Shape, path: KeyPath) -> Arrays:
    shape.kinds.add(schema.JSON)
    texts = [None if each is None else _encode(each).decode() for each in values]
    return {_name(schema.JSON, path): _array(texts, "string")}


@lru_cache
def _arrow_type(name: str) -> Any:
    import nanoarrow

    return nanoarrow.c_schema(getattr(nanoarrow, name)())


def _array(values: Iterable[Any], type_name: str) -> Any:
    import nanoarrow

    return nanoarrow.c_array(values, _arrow_type(type_name))


def _all_true(count: int) -> Any:
    import nanoarrow

    return nanoarrow.c_array_from_buffers(_arrow_type("bool_"), count, [None, b"\xff" * (count // 8 + 1)])


def _struct_array(arrays: Arrays) -> Any:
    import nanoarrow

    children = list(arrays.values())
    kind = nanoarrow.struct({name: child.schema for name, child in arrays.items()})
    return nanoarrow.c_array_from_buffers(kind, len(children[0]), [None], children=children)


def _list_array(lists: Sequence[list[Any] | None], elements: Any) -> Any:
    import nanoarrow

    validity = None
    if None in lists:
        validity = nanoarrow.c_buffer(list(map(is_not, lists, repeat(None))), _arrow_type("bool_"))
        lists = [each or [] for each in lists]
    offsets = array("i", list(accumulate(map(len, lists), initial=0)))  # type: ignore[arg-type]
    kind = nanoarrow.list_(elements.schema)
    return nanoarrow.c_array_from_buffers(kind, len(lists), [validity, offsets], children=[elements])


def _write_parquet(batches: list[Arrays], path: str) -> None:
    """Batches may differ in their columns. DuckDB fills in those that one lacks."""
    import nanoarrow
    from nanoarrow.c_array_stream import CArrayStream

    with sandbox([path], threads=1) as connection:
        selects = []
        for number, (_, group) in enumerate(groupby(map(_struct_array, batches), _layout)):
            alike = list(group)
            stream = CArrayStream.from_c_arrays(alike, alike[0].schema, validate=False)
            connection.register(f"batches_{number}", nanoarrow.ArrayStream(stream))
            selects.append(f"FROM batches_{number}")
        connection.execute(
            f"COPY ({' UNION ALL BY NAME '.join(selects)}) TO {sql_text(path)}"
            " (COMPRESSION lz4, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 2000, USE_TMP_FILE false)"
        )


def _layout(arrays: Any) -> str:
    """The names of an array's columns at every level, which also tell their types."""

    def names(kind: Any) -> str:
        return f"{kind.name}({','.join(map(names, kind.children))})"

    return names(arrays.schema)
