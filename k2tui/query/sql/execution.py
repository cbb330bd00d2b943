"""Runs a query over the loaded parts of tables, and keeps its rows in a file. It runs in a worker process."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from k2tui.query.sql.sandbox import SqlConnection, sandbox, sql_error
from k2tui.query.sql.schema import (
    BULKY_COLUMNS,
    HEADERS,
    ORIGIN_COLUMNS,
    OWN_COLUMNS,
    KeyPath,
    Shape,
    SqlColumn,
    StoredValues,
    Uses,
    merged,
    table_columns,
)
from k2tui.query.sql.spelling import quoted_name, sql_text, sql_tokens
from k2tui.query.sql.statement import runnable_text, typed_names

RESULT_TABLE = "k2tui.result"  # in a schema that SHOW TABLES passes over; its columns are c0, c1 and so on
_LARGE_RECORD_BYTES = 50_000
_CLOCK_FUNCTIONS = {
    "now": "TIMESTAMPTZ",
    "get_current_timestamp": "TIMESTAMPTZ",
    "transaction_timestamp": "TIMESTAMPTZ",
    "current_localtimestamp": "TIMESTAMP",
    "current_date": "DATE",
    "today": "DATE",
}


class StreamFiles(Struct, frozen=True):
    """One stream's share of a table."""

    name: str
    shape: Shape
    files: list[str]
    first_row: int  # earlier ones have been dropped from the capture
    only_named: frozenset[KeyPath]  # HEADERS or CONTENT, if too wide for `*` to cover
    record_bytes: int  # about the size of its largest records
    matches: bytes | None = None  # a bit for each row from `first_row`, the lowest first; None keeps all
    unsearched: int = 0  # records that the filter could search only in part


class QueryJob(Struct, frozen=True):
    text: str
    uses: Uses
    tables: dict[str, list[StreamFiles]]
    path: str  # where the rows go
    spill: str  # an empty folder
    now_ms: int | None  # by K2's clock, if the records are from K2

    @property
    def streams(self) -> list[StreamFiles]:
        return [stream for streams in self.tables.values() for stream in streams]

    @property
    def files(self) -> list[str]:
        return [path for stream in self.streams for path in stream.files]


class ResultColumn(Struct, frozen=True):
    name: str
    type: str

    @property
    def is_time(self) -> bool:
        return self.type.startswith(("TIMESTAMP", "DATE")) and not self.type.endswith("]")

    @property
    def is_number(self) -> bool:
        kind = self.type.partition("(")[0]
        is_numeric = kind.endswith("INT") or kind in ("INTEGER", "UINTEGER", "FLOAT", "DOUBLE", "DECIMAL")
        return is_numeric and not self.type.endswith("]")


class StoredRows(Struct, frozen=True):
    """A query's rows, in a DuckDB file."""

    path: str
    columns: list[ResultColumn]
    count: int
    has_origins: bool  # two more columns follow, with the stream and the row of each row's record
    files: list[str]  # others that must be opened to read it


def store_rows(job: QueryJob, with_origins: bool) -> StoredRows:
    """Large rows go to a Parquet file behind a view: DuckDB would hold 2,048 of a table's at once."""
    Path(job.path).unlink(missing_ok=True)  # the pool tries again after a worker has died
    is_large = any(each.record_bytes > _LARGE_RECORD_BYTES for each in job.streams)
    overflow = [f"{job.path}.large"] if is_large else []
    with sandbox([*job.files, *overflow], database=job.path, spill=job.spill, alone=is_large) as connection:
        columns = _prepare(connection, job, job.uses.adding(*ORIGIN_COLUMNS) if with_origins else job.uses)
        text, has_origins = runnable_text(connection, job.text, with_origins=with_origins)
        if with_origins and not has_origins:
            _make_views(connection, job, job.uses)
        kinds = [each.type for each in columns] + ["VARCHAR", "BIGINT"] * has_origins
        stored = [ResultColumn(f"c{index}", kind) for index, kind in enumerate(kinds)]
        connection.execute("CREATE SCHEMA k2tui")
        with _placing_errors(connection, job.text):
            if overflow:
                count = write_parquet(connection, _subquery(text), stored, overflow[0])
                rows = f"SELECT *, file_row_number AS rowid FROM {_parquet(overflow)}"
                connection.execute(f"CREATE VIEW {RESULT_TABLE} AS {rows}")
            else:
                rows = f"FROM {_subquery(text)} result({', '.join(each.name for each in stored)})"
                count = connection.execute(f"CREATE TABLE {RESULT_TABLE} AS {rows}").fetchall()[0][0]
        return StoredRows(job.path, columns, count, has_origins, overflow)


def store_parquet(job: QueryJob) -> tuple[str, int]:
    """Writes the rows as Parquet. Returns the path and their number."""
    with sandbox([*job.files, job.path], spill=job.spill, alone=True) as connection:
        columns = _prepare(connection, job, job.uses)
        text, _ = runnable_text(connection, job.text, with_origins=False)
        with _placing_errors(connection, job.text):
            return job.path, write_parquet(connection, _subquery(text), columns, job.path)


def write_parquet(connection: SqlConnection, source: str, columns: list[ResultColumn], path: str) -> int:
    """Writes a table's or subquery's first `columns`, on a connection that is `alone`. Returns the count."""
    values = []
    for place, column in enumerate(columns, 1):
        # A sum of integers has 128 bits, which DuckDB would write as a double.
        exact = re.sub(r"\bU?HUGEINT\b", "DECIMAL(38,0)", column.type)
        values.append(f"#{place}{'' if exact == column.type else '::' + exact} AS {quoted_name(column.name)}")
    options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE_BYTES '32MB', USE_TMP_FILE false"
    connection.execute(f"COPY (SELECT {', '.join(values)} FROM {source}) TO {sql_text(path)} ({options})")
    return int(connection.fetchall()[0][0])


def _parquet(paths: list[str]) -> str:
    """A path is taken for a pattern, and the cache folder's may hold a bracket or a star."""
    patterns = ", ".join(sql_text(glob.escape(path)) for path in paths)
    return f"read_parquet([{patterns}], union_by_name = true, hive_partitioning = false)"


def _subquery(text: str) -> str:
    """A query that has been checked, in brackets, with every character where it was."""
    for token in sql_tokens(text):
        if token.text == ";":
            text = f"{text[: token.start]} {text[token.end :]}"
    return f"({text}\n)"


def _prepare(connection: SqlConnection, job: QueryJob, uses: Uses) -> list[ResultColumn]:
    """Makes the tables, and returns the query's columns."""
    import duckdb

    for function, kind in _CLOCK_FUNCTIONS.items() if job.now_ms else ():
        connection.execute(
            f'CREATE TEMPORARY MACRO "{function}"() AS to_timestamp({job.now_ms} / 1000)::{kind}'
        )
    _make_views(connection, job, uses)
    try:
        relation = connection.sql(job.text)
    except duckdb.Error as error:
        raise sql_error(error, job.text) from None
    return list(
        map(ResultColumn, typed_names(connection, job.text, relation.columns), map(str, relation.types))
    )


@contextmanager
def _placing_errors(connection: SqlConnection, text: str) -> Iterator[None]:
    """Finds the place of a bad value's error by meeting it again, in the query as it was typed."""
    import duckdb

    try:
        yield
    except (duckdb.ConversionException, duckdb.InvalidInputException) as error:
        lead = "SELECT max(COLUMNS(*)) FROM "
        try:
            connection.execute(lead + _subquery(text)).fetchall()
        except type(error) as again:
            raise sql_error(again, text, len(lead) + 1) from None
        raise


def _make_views(connection: SqlConnection, job: QueryJob, uses: Uses) -> None:
    """A view has no column to spare: for `exists`, DuckDB copies them all, and spills if that is too much."""
    for name, streams in job.tables.items():
        view = _view(connection, name, streams, uses)
        connection.execute(f"CREATE OR REPLACE TEMPORARY VIEW {quoted_name(name)} AS {view}")


def _visible_columns(streams: list[StreamFiles], uses: Uses) -> list[SqlColumn]:
    """The columns that a query needs. A header can always be named as filters name it, `h:NAME`."""
    columns = table_columns(merged(stream.shape for stream in streams))
    columns = [each for each in columns if each.name not in BULKY_COLUMNS - uses.names]
    taken = {each.name.lower() for each in columns}
    headers = (replace(each, name=f"h:{each.path[-1]}") for each in columns if each.path[:1] == HEADERS)
    columns += [each for each in headers if each.name in uses.names - taken]
    only_named = {root for stream in streams for root in stream.only_named}
    columns = [each for each in columns if each.path[:1] not in only_named or each.name.lower() in uses.names]
    return uses.pruned(columns) or uses.adding("_row").pruned(columns)  # a view must have one


def _view(connection: SqlConnection, table: str, streams: list[StreamFiles], uses: Uses) -> str:
    columns, selects = _visible_columns(streams, uses), []
    for place, stream in enumerate(stream for stream in streams if stream.files):
        condition = f"_row >= {stream.first_row}"
        if stream.matches is not None:
            variable = f"{table} {place}"
            connection.execute(f"SET VARIABLE {quoted_name(variable)} = ?::BIT", [stream.matches])
            # BIT counts from the highest bit of each byte.
            bit = f"xor(greatest(_row - {stream.first_row}, 0), 7)::INTEGER"
            condition += f" AND get_bit(getvariable({sql_text(variable)}), {bit}) = 1"
        selects.append(f"{_select(stream, columns)} WHERE {condition}")
    if selects:
        return " UNION ALL ".join(selects)
    return f"SELECT {', '.join(f'NULL::{each.type} AS {quoted_name(each.name)}' for each in columns)} LIMIT 0"


def _select(stream: StreamFiles, columns: list[SqlColumn]) -> str:
    own = {name: name for name in OWN_COLUMNS} | {
        # A file's record that has no time is kept as 0. The bounds are those of the calendar.
        "_time": "make_timestamptz(1000 * CASE WHEN _time <> 0 AND _time BETWEEN -62135596800000"
        " AND 253402300799999 THEN _time END)",
        "_stream": sql_text(stream.name),
        "_headers": f"_headers::JSON::{OWN_COLUMNS['_headers']}",
    }
    stored = StoredValues(stream.shape)
    values = ", ".join(
        f"{own.get(each.name) or stored.read(each)} AS {quoted_name(each.name)}" for each in columns
    )
    return f"SELECT {values} FROM {_parquet(stream.files)}"
