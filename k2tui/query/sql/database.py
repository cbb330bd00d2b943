"""The main process's side of SQL: loads what a query reads, has a worker run it, and hands out its rows."""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from k2tui.errors import SqlError
from k2tui.filters import EVERYTHING, parse
from k2tui.model import Window
from k2tui.printable import printable
from k2tui.query.block_scan import Selection
from k2tui.query.captures import CapturedStream, stream_caveats
from k2tui.query.export import Exported, whole_file
from k2tui.query.pool import Workers
from k2tui.query.sql.answer import (
    SqlAnswer,
    SqlBasis,
    TableColumns,
    WriteBytes,
    column_notes,
    coverage,
    hand_over,
    utc_span,
)
from k2tui.query.sql.execution import QueryJob, StreamFiles, store_parquet, store_rows
from k2tui.query.sql.loading import warm_up
from k2tui.query.sql.schema import MAX_COLUMNS, SqlColumn, Uses, merged, table_columns, walk_columns
from k2tui.query.sql.spelling import sql_name, sql_tokens, table_name
from k2tui.query.sql.statement import SqlStatement, read_statement
from k2tui.query.sql.tables import ALL_RECORDS, MATCHES, LoadReport, SqlTable, TableLoader, streams_of
from k2tui.units import plural

T = TypeVar("T")

_UNKNOWN_NAME = re.compile(
    r"""(?:Referenced (?:column|table)|column named|find key|extract field) ["'](.+?)["']"""
)


class SqlDatabase:
    """Answers queries over captures. Cancelling a call ends its work, and keeps what was loaded.

    `workers` load the tables. Queries run in a process of their own, unless a command, which asks only one,
    gives its pool as `runner` too.
    """

    def __init__(self, scratch: Callable[[], Path], workers: Workers, runner: Workers | None = None) -> None:
        self.clock: Callable[[], int] | None = None  # K2's, for `now()`
        self._scratch = scratch
        self._runner = runner or Workers(shared=0, patience=None)
        self._loader = TableLoader(scratch, workers)
        self._turn = asyncio.Lock()
        self._queries = 0  # that are running, or waiting for their turn

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._runner.close()

    async def read(self, text: str, *, start_loader: bool = False) -> SqlStatement:
        """Raises SqlError unless `text` is one SELECT. A second worker can be started in the same time."""
        reading = self._runner.scan(read_statement, text)
        if start_loader:
            return (await asyncio.gather(reading, self._runner.scan(warm_up)))[0]
        return await reading

    async def load(self, tables: dict[str, SqlTable], report: LoadReport) -> None:
        """Loads every field ahead of the queries that will want it, and gives way to any that comes."""
        streams, everything = streams_of(tables), Uses(everything=True)
        async with self._turn:
            await self._loader.load_first_parts(streams)
        await self.read("select 1")  # which starts the process that runs queries
        is_done = None
        while not is_done:
            async with self._turn:
                is_done = await self._loader.load(streams, everything, report, lambda: self._queries > 0)

    def forget(self, stream: CapturedStream) -> None:
        """Deletes what was loaded from a stream that has been closed."""
        self._loader.forget(stream)

    def columns(self, table: SqlTable) -> list[SqlColumn]:
        """The columns of what has been loaded so far."""
        return table_columns(merged(self._loader.table(stream).shape for stream in table.streams))

    async def run(
        self,
        statement: SqlStatement,
        tables: dict[str, SqlTable],
        report: LoadReport = lambda done, total: None,
        *,
        with_origins: bool = False,
        span: Callable[[Window], str] = utc_span,
    ) -> SqlAnswer:
        """Loads only the columns that the query reads. With `with_origins`, it keeps each row's record."""
        store = partial(store_rows, with_origins=with_origins)
        rows, basis = await self._run(store, statement, tables, report, span)
        return SqlAnswer(statement.text, rows, basis, self._runner)

    async def write_parquet(
        self, statement: SqlStatement, tables: dict[str, SqlTable], report: LoadReport, write: WriteBytes
    ) -> tuple[int, SqlBasis]:
        """Gives `write` the rows, and returns their number. Unlike `run`, it does not store them first."""
        (path, count), basis = await self._run(store_parquet, statement, tables, report, utc_span)
        await hand_over(path, write)
        return count, basis

    async def export_records(
        self,
        streams: Sequence[CapturedStream],
        selection: Selection,
        path: Path,
        overwrite: bool,
        report: LoadReport,
    ) -> Exported:
        """Saves the chosen records as Parquet, stream by stream, with all the columns that SQL gives them."""
        wanted = parse("is:marked", now_ms=0) if selection.marked else selection.filter or EVERYTHING
        statement = await self.read("select * exclude (_headers, _content), _headers, _content from records")
        tables = {ALL_RECORDS: SqlTable(streams, wanted)}
        with whole_file(path, overwrite=overwrite) as file:
            count, basis = await self.write_parquet(
                statement, tables, report, lambda data: asyncio.to_thread(file.write, data)
            )
            return Exported(path, count, file.tell(), (*basis.caveats, *basis.notes))

    async def _run(
        self,
        store: Callable[[QueryJob], T],
        statement: SqlStatement,
        tables: dict[str, SqlTable],
        report: LoadReport,
        span: Callable[[Window], str],
    ) -> tuple[T, SqlBasis]:
        _check_tables(statement, list(tables))
        named = {
            name: table for name, table in tables.items() if name.lower() in map(str.lower, statement.tables)
        }
        streams = streams_of(named)
        async with self._query_turn():
            uses = await self._loader.load(streams, statement.uses, report) or statement.uses
            files: dict[str, list[StreamFiles]] = {name: [] for name in tables}
            for name, table in named.items():
                files[name] = [await self._loader.table(each).files(table.filter) for each in table.streams]
            basis = self._basis(named, files, uses, span)
            basis.notes.extend(_renamed_tables(tables, named))
            folder, now_ms = self._scratch(), self.clock and self.clock()
            job = QueryJob(statement.text, uses, files, str(folder / "rows"), str(folder / "spill"), now_ms)
            try:
                return await self._runner.scan(store, job), basis
            except BaseException as error:
                shutil.rmtree(folder, ignore_errors=True)
                if not isinstance(error, SqlError):
                    raise
                # The advice needs the names of the columns that the query did not load.
                await self._loader.load_first_parts(streams)
                columns = {name: self.columns(table) for name, table in named.items()}
                raise _explained(error, statement.text, columns, basis.notes) from None

    @asynccontextmanager
    async def _query_turn(self) -> AsyncIterator[None]:
        self._queries += 1
        try:
            async with self._turn:
                yield
        finally:
            self._queries -= 1

    def _basis(
        self,
        tables: dict[str, SqlTable],
        files: dict[str, list[StreamFiles]],
        uses: Uses,
        span: Callable[[Window], str],
    ) -> SqlBasis:
        streams = streams_of(tables)
        loaded = list(map(self._loader.table, streams))
        undecoded = sum(part.undecoded for table in loaded for part in table.parts.values())
        undecoded = max([undecoded, *(sum(each.unsearched for each in shares) for shares in files.values())])
        damage = f"{plural(undecoded, 'record')} could not be fully decoded, so some fields may be NULL."
        notes = column_notes({name: self.columns(table) for name, table in tables.items()}, uses)
        if uses.everything and any(each.only_named for shares in files.values() for each in shares):
            notes.append(
                f"There are over {MAX_COLUMNS:,} fields or headers, so * has only those that you name."
            )
        covered = coverage(streams, sum(len(each.rows) for each in loaded), span)
        return SqlBasis(tables, covered, stream_caveats(streams), damage if undecoded else "", notes)


def _check_tables(statement: SqlStatement, known: Sequence[str]) -> None:
    """Raises SqlError at the first table that the query names and that is not `known`."""
    for name, span in statement.tables.items():
        if name.lower() not in map(str.lower, known):
            near = get_close_matches(name, known, 1)
            listed = f"The tables are {', '.join(map(sql_name, known))}."
            raise SqlError(
                f"There is no table {name!r}.",
                f"Did you mean {sql_name(near[0])}?" if near else listed,
                span=span,
            )


def _renamed_tables(tables: dict[str, SqlTable], named: dict[str, SqlTable]) -> Iterator[str]:
    """A sentence for each stream that the user may have meant by the name of another table."""
    for name, table in tables.items():
        own = table_name(table.streams[0].name) if table.streams else name
        if name not in (ALL_RECORDS, MATCHES, own) and own.lower() in map(str.lower, named):
            yield f"The stream {printable(own)} is the table {sql_name(name)}, since its own name is taken."


def _explained(error: SqlError, text: str, tables: TableColumns, notes: Sequence[str]) -> SqlError:
    """The error with advice from the columns of the query's `tables`, or from the `notes` on them."""
    found = _UNKNOWN_NAME.search(error.message)
    if not found:
        if "VARCHAR" in error.message and not notes:
            notes = [
                "A string is not taken for a number or a time unless it is cast: x::double, x::timestamptz."
            ]
        return SqlError(error.message, " ".join(filter(None, [error.advice, *notes])), span=error.span)
    name = found[1].lower()
    span = error.span or next(
        ((each.start, each.end) for each in sql_tokens(text) if each.name == name), None
    )
    return SqlError(error.message, _near_columns(name, text, tables) or error.advice, span=span)


def _near_columns(name: str, text: str, tables: TableColumns) -> str:
    by_name: dict[str, list[str]] = {}
    for columns in tables.values():
        for spelled, column in walk_columns(columns):
            by_name.setdefault(column.name.lower(), []).append(spelled)
    # `event-type` and `http.status`, without their quotes, are read as a subtraction and a struct's member.
    near = [each for each in by_name if name in re.split(r"\W", each) and each in text.lower()]
    near = near or get_close_matches(name, by_name, cutoff=0.7)
    if spellings := list(dict.fromkeys(spelled for each in near for spelled in by_name[each])):
        return f"Did you mean {' or '.join(spellings[:3])}?"
    if f'"{name}"' in text.lower():
        return f"A string takes single quotes: '{name}'."
    if empty := [table for table, columns in tables.items() if not any(each.path for each in columns)]:
        return f"There is no record with fields in {' or '.join(empty)}, so it has only k2tui's own columns."
    return ""
