"""Runs a query over the loaded parts of tables, and keeps its rows in a file. It runs in a worker process."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from pathlib import Path

from msgspec import Struct

from k2tui.query.sql.ambiguity import check_case, check_events, check_shared_names, check_wide_objects
from k2tui.query.sql.decimals import with_exact_decimals
from k2tui.query.sql.limits import within_limits
from k2tui.query.sql.numeric_text import check_numeric_text
from k2tui.query.sql.plans import TableColumns, create_empty_views
from k2tui.query.sql.rewriting import (
    ColumnSource,
    column_sources,
    summarize_as_numbers,
    take_percentiles_as_doubles,
    typed_names,
    with_origins,
)
from k2tui.query.sql.sandbox import SqlConnection, sandbox, sql_error
from k2tui.query.sql.schema import ORIGIN_COLUMNS
from k2tui.query.sql.shapes import merged
from k2tui.query.sql.spelling import quoted_name, sql_text
from k2tui.query.sql.syntax import parse_tree, semicolons, tree_text
from k2tui.query.sql.uses import Uses
from k2tui.query.sql.views import (
    StreamFiles,
    create_view,
    loaded_columns,
    read_parquet,
    select_records,
    view_columns,
)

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


class QueryJob(Struct, frozen=True):
    text: str
    uses: Uses
    tables: dict[str, list[StreamFiles]]
    folder: Path  # an empty one, for the rows and for what DuckDB spills
    free_bytes: int  # how much of `capture_limit` the folder may take
    capture_limit: int
    now_ms: int | None  # by K2's clock, if the records are from K2

    @property
    def streams(self) -> list[StreamFiles]:
        return [stream for streams in self.tables.values() for stream in streams]

    @property
    def files(self) -> list[str]:
        return [path for stream in self.streams for path in stream.files]

    @property
    def rows_path(self) -> str:
        return str(self.folder / "rows")

    @property
    def spill_path(self) -> str:
        return str(self.folder / "spill")

    def limits(self) -> AbstractContextManager[None]:
        return within_limits(self.folder, self.free_bytes, self.capture_limit)


class ResultColumn(Struct, frozen=True):
    name: str
    type: str
    source: ColumnSource | None = None

    @property
    def is_time(self) -> bool:
        return self.type.startswith(("TIMESTAMP", "DATE")) and not self.type.endswith("]")

    @property
    def has_zone(self) -> bool:
        """Whether its values are instants. Other times are shown as they are, in any zone."""
        return self.type == "TIMESTAMP WITH TIME ZONE"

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


class _PreparedQuery(Struct, frozen=True):
    text: str  # as it is to be run
    columns: list[ResultColumn]
    has_origins: bool


def store_rows(job: QueryJob, wants_origins: bool) -> StoredRows:
    """Large rows go to a Parquet file behind a view: DuckDB would hold 2,048 of a table's rows at once."""
    path = job.rows_path
    Path(path).unlink(missing_ok=True)  # the pool tries again after a worker has died
    is_large = any(stream.record_bytes > _LARGE_RECORD_BYTES for stream in job.streams)
    large_files = [f"{path}.large"] if is_large else []
    with (
        job.limits(),
        sandbox(
            [*job.files, *large_files], database=path, spill=job.spill_path, alone=is_large
        ) as connection,
    ):
        query = _prepare(connection, job, wants_origins)
        types = [column.type for column in query.columns]
        if query.has_origins:
            types += ["VARCHAR", "BIGINT"]
        stored = [ResultColumn(f"c{index}", kind) for index, kind in enumerate(types)]
        connection.execute("CREATE SCHEMA k2tui")
        with _placing_errors(connection, job.text):
            if is_large:
                count = write_parquet(connection, _subquery(query.text), stored, large_files[0])
                rows = f"SELECT *, file_row_number AS rowid FROM {read_parquet(large_files)}"
                connection.execute(f"CREATE VIEW {RESULT_TABLE} AS {rows}")
            else:
                names = ", ".join(column.name for column in stored)
                rows = f"FROM {_subquery(query.text)} result({names})"
                count = connection.execute(f"CREATE TABLE {RESULT_TABLE} AS {rows}").fetchall()[0][0]
        return StoredRows(path, query.columns, count, query.has_origins, large_files)


def store_parquet(job: QueryJob) -> tuple[str, int]:
    """Writes the rows as Parquet. Returns the path and their number."""
    path = job.rows_path
    with job.limits(), sandbox([*job.files, path], spill=job.spill_path, alone=True) as connection:
        query = _prepare(connection, job, wants_origins=False)
        with _placing_errors(connection, job.text):
            return path, write_parquet(connection, _subquery(query.text), query.columns, path)


def write_parquet(connection: SqlConnection, source: str, columns: list[ResultColumn], path: str) -> int:
    """Writes a table's or subquery's first `columns`, on a connection that is `alone`. Returns the count."""
    values = []
    for position, column in enumerate(columns, 1):
        value = f"#{position}"
        # A sum of integers has 128 bits, which DuckDB would write as a double.
        exact_type = re.sub(r"\bU?HUGEINT\b", "DECIMAL(38,0)", column.type)
        if exact_type != column.type:
            value += f"::{exact_type}"
        values.append(f"{value} AS {quoted_name(column.name)}")
    options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE_BYTES '32MB', USE_TMP_FILE false"
    connection.execute(f"COPY (SELECT {', '.join(values)} FROM {source}) TO {sql_text(path)} ({options})")
    return int(connection.fetchall()[0][0])


def _subquery(text: str) -> str:
    """A query that has been checked, in brackets. Each character keeps its place, for errors to point at."""
    for index in semicolons(text):
        text = f"{text[:index]} {text[index + 1 :]}"
    return f"({text}\n)"


def _prepare(connection: SqlConnection, job: QueryJob, wants_origins: bool) -> _PreparedQuery:
    """Checks the query, rewrites it where DuckDB would round, and makes the tables."""
    if job.now_ms:
        for function, kind in _CLOCK_FUNCTIONS.items():
            now = f"to_timestamp({job.now_ms} / 1000)::{kind}"
            connection.execute(f'CREATE TEMPORARY MACRO "{function}"() AS {now}')
    typed = parse_tree(connection, job.text)
    for name, streams in job.tables.items():
        check_case(loaded_columns(streams, job.uses), job.uses)
        check_shared_names(connection, typed, name, streams, job.uses)

    tables = _view_columns(job, job.uses)
    create_empty_views(connection, tables)
    names = typed_names(typed, job.text, [column.name for column in _columns_of(connection, job.text)])
    tree = deepcopy(typed)
    is_summary = summarize_as_numbers(connection, tree, tables)
    take_percentiles_as_doubles(connection, tree)
    tree = with_exact_decimals(connection, tree)
    check_wide_objects(connection, tree, tables)
    if not is_summary:
        check_numeric_text(connection, tree, tables, [stream.shape for stream in job.streams])
    shapes = {name: merged(stream.shape for stream in streams) for name, streams in job.tables.items()}
    check_events(connection, tree, tables, shapes, job.uses)

    extended = None
    if wants_origins:
        tables_with_origins = _view_columns(job, job.uses.adding(*ORIGIN_COLUMNS))
        create_empty_views(connection, tables_with_origins)
        if extended := with_origins(connection, tree):
            tree, tables = extended, tables_with_origins
    for name, streams in job.tables.items():
        create_view(connection, name, select_records(connection, name, streams, tables[name]))
    text = job.text if tree == typed else tree_text(connection, tree)
    types = [column.type for column in _columns_of(connection, text)]
    columns = list(map(ResultColumn, names, types, column_sources(typed, names)))
    return _PreparedQuery(text, columns, has_origins=extended is not None)


def _view_columns(job: QueryJob, uses: Uses) -> TableColumns:
    return {name: view_columns(streams, uses) for name, streams in job.tables.items()}


def _columns_of(connection: SqlConnection, text: str) -> list[ResultColumn]:
    """A query's columns, without running it. Raises SqlError if its names or types are wrong."""
    import duckdb

    try:
        relation = connection.sql(text)
    except duckdb.Error as error:
        raise sql_error(error, text) from None
    return list(map(ResultColumn, relation.columns, map(str, relation.types)))


@contextmanager
def _placing_errors(connection: SqlConnection, text: str) -> Iterator[None]:
    """If a value cannot be converted, runs the query again as it was typed, so the error can point at it."""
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
