"""Builds Arrow arrays from Python's lists, and has DuckDB write them as Parquet. It runs in worker processes.

nanoarrow is imported where it is used, since the app's own process imports this module only to name its work.
"""

import struct
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, groupby, repeat
from operator import is_not
from typing import Any

from k2tui.query.sql.sandbox import writing_connection
from k2tui.query.sql.spelling import sql_text

# A column's name and the name of its type, or for a list the layouts of its elements' columns.
ArrowLayout = tuple[str, "str | tuple[ArrowLayout, ...]"]
ArrowColumns = dict[ArrowLayout, Any]


def column(name: str, kind: str, values: Sequence[Any]) -> ArrowColumns:
    """A column of `string`, `int64` or `bool_`, with None for null. A string column refuses other values."""
    import nanoarrow

    if kind == "int64":
        with suppress(struct.error):  # five times as quick as `c_array`, but it refuses None
            data = memoryview(struct.pack(f"{len(values)}q", *values)).cast("q")
            return {(name, kind): _from_buffers(kind, len(values), [None, data])}
    return {(name, kind): nanoarrow.c_array(values, _schema(kind))}


def true_column(name: str, count: int) -> ArrowColumns:
    return {(name, "bool_"): _from_buffers("bool_", count, [None, b"\xff" * (count // 8 + 1)])}


def list_column(name: str, lists: Sequence[Any], elements: ArrowColumns) -> ArrowColumns:
    """A column of lists of structs. `elements` holds the elements of all the lists, in order."""
    import nanoarrow

    validity = None
    if None in lists:
        validity = nanoarrow.c_buffer(list(map(is_not, lists, repeat(None))), _schema("bool_"))
        lists = [items or () for items in lists]
    offsets = array("i", list(accumulate(map(len, lists), initial=0)))
    layout = tuple(elements)
    return {(name, layout): _from_buffers(layout, len(lists), [validity, offsets], [_struct(elements)])}


def write_batches(batches: list[ArrowColumns], path: str) -> None:
    """Writes one Parquet file. Batches may differ in their columns: DuckDB fills in those that one lacks."""
    import nanoarrow
    from nanoarrow.c_array_stream import CArrayStream

    with writing_connection() as connection:
        selects = []
        for number, (layout, alike) in enumerate(groupby(batches, tuple)):
            stream = CArrayStream.from_c_arrays(
                list(map(_struct, alike)), _struct_schema(layout), validate=False
            )
            connection.register(f"batches_{number}", nanoarrow.ArrayStream(stream))
            selects.append(f"FROM batches_{number}")
        connection.execute(
            f"COPY ({' UNION ALL BY NAME '.join(selects)}) TO {sql_text(path)}"
            " (COMPRESSION lz4, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 2000)"
        )


@lru_cache(maxsize=256)
def _schema(kind: str | tuple[ArrowLayout, ...]) -> Any:
    import nanoarrow

    if isinstance(kind, str):
        return nanoarrow.c_schema(getattr(nanoarrow, kind)())
    return nanoarrow.c_schema(nanoarrow.list_(_struct_schema(kind)))


@lru_cache(maxsize=256)
def _struct_schema(layout: tuple[ArrowLayout, ...]) -> Any:
    import nanoarrow

    return nanoarrow.c_schema(nanoarrow.struct({name: _schema(kind) for name, kind in layout}))


def _from_buffers(
    kind: str | tuple[ArrowLayout, ...], count: int, buffers: list[Any], children: Sequence[Any] = ()
) -> Any:
    import nanoarrow

    return nanoarrow.c_array_from_buffers(_schema(kind), count, buffers, children=children)


def _struct(columns: ArrowColumns) -> Any:
    import nanoarrow

    children = list(columns.values())
    return nanoarrow.c_array_from_buffers(
        _struct_schema(tuple(columns)), len(children[0]), [None], children=children
    )
