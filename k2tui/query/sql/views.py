"""Writes the views that are the tables. Each reads streams' Parquet files and joins a field's kinds."""

import glob
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from k2tui.query.sql.pattern_columns import CONTENT_PATTERN
from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import (
    BULKY_COLUMNS,
    OWN_COLUMNS,
    SqlColumn,
    as_used,
    column_of,
    table_columns,
    used_columns,
)
from k2tui.query.sql.shapes import JSON, LIST, OBJECT, KeyPath, Shape, merged, stored_name
from k2tui.query.sql.spelling import quoted_name, sql_text
from k2tui.query.sql.uses import Uses

# A file's record that has no time is stored with 0. The bounds are those of the years 1 to 9999.
_TIME = (
    "make_timestamptz(1000 * CASE WHEN _time <> 0 AND _time BETWEEN -62135596800000 AND 253402300799999"
    " THEN _time END)"
)


class StreamFiles(Struct, frozen=True):
    """One stream's share of a table."""

    name: str
    shape: Shape
    files: dict[str, int]  # in order, each with what is to be added to its `_row`
    first_row: int  # earlier rows have been dropped from the capture
    only_named: frozenset[KeyPath]  # HEADERS or CONTENT, if too wide for `*` to cover
    record_bytes: int  # about the size of its largest records
    matches: bytes | None = None  # a bit for each row from `first_row`, the lowest first; None keeps all
    unsearched: int = 0  # records that the filter could search only in part


def loaded_columns(streams: Sequence[StreamFiles], uses: Uses) -> list[SqlColumn]:
    return table_columns(merged(stream.shape for stream in streams), uses)


def view_columns(streams: Sequence[StreamFiles], uses: Uses) -> list[SqlColumn]:
    """The columns that a query needs, and no more: for `exists`, DuckDB copies all of a view's columns."""
    unnamed_bulky = BULKY_COLUMNS - uses.names
    columns = [column for column in loaded_columns(streams, uses) if column.name not in unnamed_bulky]

    # A header or a field can always be named as a filter names it.
    free_names = uses.names - {column.name.lower() for column in columns}
    headers = [column for column in columns if column.is_header and f"h:{column.key}" in free_names]
    columns += [replace(header, name=f"h:{header.key}") for header in headers]
    fields = [
        column for column in columns if not column.is_header and f".{column.name.lower()}" in free_names
    ]
    columns += [replace(field, name=f".{field.name}") for field in fields if field.key is not None]

    only_named = {root for stream in streams for root in stream.only_named}
    columns = [
        column for column in columns if column.path[:1] not in only_named or column.name.lower() in uses.names
    ]
    return used_columns(columns, uses) or used_columns(columns, uses.adding("_row"))  # a view needs one


def create_view(connection: SqlConnection, name: str, select: str) -> None:
    connection.execute(f"CREATE OR REPLACE TEMPORARY VIEW {quoted_name(name)} AS {select}")


def select_records(
    connection: SqlConnection, table: str, streams: Sequence[StreamFiles], columns: Sequence[SqlColumn]
) -> str:
    """The SELECT that gives these columns of a table's records. It sets variables that the SELECT reads."""
    selects = []
    for index, stream in enumerate(streams):
        if not stream.files:
            continue
        condition = "true"
        if stream.first_row:
            condition = f"_row >= {stream.first_row}"
        if stream.matches is not None:
            variable = f"{table} {index}"
            connection.execute(f"SET VARIABLE {quoted_name(variable)} = ?::BIT", [stream.matches])
            # BIT counts from the highest bit of each byte.
            bit = f"xor(greatest(_row - {stream.first_row}, 0), 7)::INTEGER"
            condition += f" AND get_bit(getvariable({sql_text(variable)}), {bit}) = 1"
        selects.append(f"{_select_stream(stream, columns)} WHERE {condition}")
    if selects:
        return " UNION ALL ".join(selects)
    nulls = ", ".join(f"NULL::{column.type} AS {quoted_name(column.name)}" for column in columns)
    return f"SELECT {nulls} LIMIT 0"


def read_parquet(paths: Sequence[str]) -> str:
    """DuckDB takes each path for a pattern, and the cache folder's path may hold a bracket or a star."""
    patterns = ", ".join(sql_text(glob.escape(path)) for path in paths)
    return f"read_parquet([{patterns}], union_by_name = true, hive_partitioning = false)"


def _select_stream(stream: StreamFiles, columns: Sequence[SqlColumn]) -> str:
    own = {name: name for name in OWN_COLUMNS}
    own[CONTENT_PATTERN] = quoted_name(CONTENT_PATTERN)
    own["_time"] = _TIME
    own["_stream"] = sql_text(stream.name)
    own["_headers"] = f"_headers::JSON::{OWN_COLUMNS['_headers']}"
    stored = StoredValues(stream.shape)
    values = []
    for column in columns:
        value = own.get(column.name) or stored.read(column)
        values.append(f"{value} AS {quoted_name(column.name)}")
    source = read_parquet(list(stream.files))
    if any(stream.files.values()):
        offset = f"{list(stream.files.values())}[file_index::BIGINT + 1]"
        source = f"(SELECT * REPLACE (_row + {offset} AS _row) FROM {source})"
    return f"SELECT {', '.join(values)} FROM {source}"


class StoredValues(Struct, frozen=True):
    """The Parquet columns that hold one stream's values at a path."""

    shape: Shape
    path: KeyPath = ()
    scope: str = ""  # inside a list, the variable that holds an element, and a dot

    def read(self, column: SqlColumn) -> str:
        """The expression for a column whose path starts here."""
        inner = self
        for key in column.path:
            inner = StoredValues(inner.shape.member(key), (*inner.path, key), self.scope)
        return inner._converted(column)

    def _converted(self, column: SqlColumn) -> str:
        """The expression for the values at this path, in the type of `column`."""
        if column.is_leaf and JSON in column.shape.kinds:
            return self._as_json()
        kinds = self.shape.kinds & column.shape.kinds
        if not kinds:
            return f"NULL::{column.type}"
        if column.members:
            members = [f"{quoted_name(member.name)} := {self.read(member)}" for member in column.members]
            return f"CASE WHEN {self._has_value(kinds)} THEN struct_pack({', '.join(members)}) END"
        if column.element:
            return self._as_list(column.element, kinds)
        if kinds == {OBJECT}:
            return f"CASE WHEN {self._stored(OBJECT)} THEN '{{}}'::JSON END"
        return _first_not_null([f"{self._stored(kind)}::{column.type}" for kind in sorted(kinds)])

    def _as_json(self) -> str:
        if JSON in self.shape.kinds:
            return f"{self._stored(JSON)}::JSON"
        if not self.shape.kinds:
            return "NULL::JSON"
        whole = column_of("", as_used(self.shape, "", Uses()))  # it is wide only in another stream
        return f"to_json({self._converted(whole)})"

    def _as_list(self, element: SqlColumn, kinds: set[str]) -> str:
        choices = []
        if LIST in kinds:
            variable = f"e{len(self.path)}"
            elements = StoredValues(self.shape.member(None), (*self.path, None), f"{variable}.")
            value = elements._converted(element)
            choices.append(f"list_transform({self._stored(LIST)}, lambda {variable}: {value})")
        if lone_kinds := kinds - {LIST}:
            value = replace(self, shape=self.shape.without_lists())._converted(element)
            choices.append(f"CASE WHEN {self._has_value(lone_kinds)} THEN [{value}] END")
        return _first_not_null(choices)

    def _stored(self, kind: str) -> str:
        return self.scope + stored_name(kind, self.path)

    def _has_value(self, kinds: set[str]) -> str:
        return " OR ".join(f"{self._stored(kind)} IS NOT NULL" for kind in sorted(kinds))


def _first_not_null(choices: list[str]) -> str:
    if len(choices) == 1:
        return choices[0]
    return f"coalesce({', '.join(choices)})"
