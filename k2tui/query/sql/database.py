"""The main process's side of SQL: loads what a query reads, has a worker run it, and hands out its rows."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, tzinfo
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from msgspec import Struct

from k2tui.errors import SqlError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Window
from k2tui.query.captures import CapturedStream, stream_caveats
from k2tui.query.formats import Printed
from k2tui.query.pool import Workers
from k2tui.query.sql import advice, results
from k2tui.query.sql.execution import QueryJob, StoredRows, StreamFiles, store_parquet, store_rows
from k2tui.query.sql.groups import RowGroup
from k2tui.query.sql.schema import MAX_COLUMNS, SqlColumn, Uses, merged, table_columns, unique_name
from k2tui.query.sql.spelling import sql_name, table_name
from k2tui.query.sql.statement import SqlStatement, read_statement
from k2tui.query.sql.tables import LoadReport, TableLoader
from k2tui.units import plural

T = TypeVar("T")


ALL_RECORDS, MATCHES = "records", "matches"
_PIECE_BYTES = 4_000_000


class SqlTable(Struct, frozen=True):
    """The records of some streams that pass a filter."""

    streams: Sequence[CapturedStream]
    filter: Filter = EVERYTHING


def sql_tables(
    streams: Sequence[CapturedStream], matches: SqlTable | None = None, wanted: Filter = EVERYTHING
) -> dict[str, SqlTable]:
    """A table for each stream, then `records` and `matches` unless streams have those names."""
    taken: set[str] = set()
    tables = {
        unique_name(table_name(each.name) or ALL_RECORDS, taken): SqlTable([each], wanted) for each in streams
    }
    others = {ALL_RECORDS: SqlTable(streams, wanted), MATCHES: matches or SqlTable(streams, wanted)}
    return tables | {name: table for name, table in others.items() if name not in taken}


class SqlBasis(Struct, frozen=True):
    """What an answer rests on."""

    tables: dict[str, SqlTable]  # those that it read
    coverage: str
    shortfalls: list[str]  # on the records that the streams lack
    undecoded: str
    notes: list[str]  # on its columns

    @property
    def streams(self) -> list[CapturedStream]:
        return _streams(self.tables)

    @property
    def caveats(self) -> list[str]:
        return [*self.shortfalls, *filter(None, [self.undecoded])]


class SqlAnswer:
    """A query's rows. They stay on disk, and are read a piece at a time, until it is closed."""

    def __init__(self, text: str, rows: StoredRows, basis: SqlBasis, runner: Workers) -> None:
        self.text = text
        self.columns = rows.columns
        self.count = rows.count
        self.basis = basis
        self.lists_records = rows.has_origins
        self.can_chart = results.can_chart(rows)
        self._rows = rows
        self._runner = runner

    async def cells(
        self, start: int, stop: int, zone: tzinfo | None = UTC, longest: int = 0
    ) -> list[results.Cells]:
        """Rows to be read by a person. Unless `longest` is 0, cells are cut at that length."""
        return await self._runner.scan(results.read_cells, self._rows, start, stop, zone, longest)

    async def json(self, start: int, stop: int) -> bytes:
        return await self._runner.scan(results.read_json, self._rows, start, stop)

    def all_cells(self) -> AsyncIterator[tuple[int, list[results.Cells]]]:
        return self._pieces(
            self.cells, lambda rows: sum(len(cell or "") + 60 for row in rows for cell in row)
        )

    def all_json(self) -> AsyncIterator[tuple[int, bytes]]:
        return self._pieces(self.json, len)

    def all_csv(self) -> AsyncIterator[tuple[int, Printed]]:
        return self._pieces(
            lambda start, stop: self._runner.scan(results.read_csv, self._rows, start, stop),
            lambda piece: len(piece.data),
        )

    async def chart(self) -> results.SqlChart:
        return await self._runner.scan(results.read_chart, self._rows)

    async def origin(self, index: int) -> tuple[str | None, int] | RowGroup | None:
        return await self._runner.scan(results.read_origin, self._rows, self.text, index)

    async def parquet(self) -> Path:
        """Writes the rows to a scratch file, which the caller moves or deletes."""
        path = f"{self._rows.path}.parquet"
        await self._runner.scan(results.copy_to_parquet, self._rows, path)
        return Path(path)

    def close(self) -> None:
        shutil.rmtree(Path(self._rows.path).parent, ignore_errors=True)

    async def _pieces(
        self, read: Callable[[int, int], Awaitable[T]], size: Callable[[T], int]
    ) -> AsyncIterator[tuple[int, T]]:
        """Yields a few megabytes of rows at a time, each after the number of rows up to its end."""
        start, step = 0, 40
        while start < self.count:
            piece = await read(start, start + step)
            start += step
            step = min(step * _PIECE_BYTES // size(piece) + 1, step * 50)
            yield min(start, self.count), piece


class SqlDatabase:
    """Answers queries over captures. Cancelling a call ends its work, and keeps what was loaded.

    Queries run in a process of their own, unless a command, which asks only one, gives its pool as `runner`.
    """

    def __init__(self, scratch: Callable[[], Path], runner: Workers | None = None) -> None:
        self.clock: Callable[[], int] | None = None  # K2's, for `now()`
        self._scratch = scratch
        self._runner = runner or Workers(shared=0, patience=None)
        self._loader = TableLoader(scratch)
        self._turn = asyncio.Lock()
        self._queries = 0  # that are running, or waiting for their turn

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._runner.close()

    async def read(self, text: str) -> SqlStatement:
        """Raises SqlError unless `text` is one SELECT."""
        return await self._runner.scan(read_statement, text)

    async def load(self, tables: dict[str, SqlTable], workers: Workers, report: LoadReport) -> None:
        """Loads every field ahead of the queries that will want it, and gives way to any that comes."""
        streams, everything = _streams(tables), Uses(everything=True)
        async with self._turn:
            await self._loader.load_first_parts(streams, workers)
        await self.read("select 1")  # which starts the process that runs queries
        is_done = None
        while not is_done:
            async with self._turn:
                is_done = await self._loader.load(
                    streams, everything, workers, report, lambda: self._queries > 0
                )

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
        workers: Workers,
        report: LoadReport = lambda done, total: None,
        *,
        with_origins: bool = False,
        span: Callable[[Window], str] = advice.utc_span,
    ) -> SqlAnswer:
        """Loads only the columns that the query reads. With `with_origins`, it keeps each row's record."""
        store = partial(store_rows, with_origins=with_origins)
        rows, basis = await self._run(store, statement, tables, workers, report, span)
        return SqlAnswer(statement.text, rows, basis, self._runner)

    async def parquet(
        self, statement: SqlStatement, tables: dict[str, SqlTable], workers: Workers, report: LoadReport
    ) -> tuple[Path, int, SqlBasis]:
        """Writes the rows to a scratch file, which the caller moves or deletes. Also returns their number."""
        (path, rows), basis = await self._run(
            store_parquet, statement, tables, workers, report, advice.utc_span
        )
        return Path(path), rows, basis

    async def _run(
        self,
        store: Callable[[QueryJob], T],
        statement: SqlStatement,
        tables: dict[str, SqlTable],
        workers: Workers,
        report: LoadReport,
        span: Callable[[Window], str],
    ) -> tuple[T, SqlBasis]:
        _check_tables(statement, list(tables))
        named = {
            name: table for name, table in tables.items() if name.lower() in map(str.lower, statement.tables)
        }
        async with self._query_turn():
            uses = await self._loader.load(_streams(named), statement.uses, workers, report) or statement.uses
            files: dict[str, list[StreamFiles]] = {name: [] for name in tables}
            for name, table in named.items():
                files[name] = [
                    await self._loader.table(each).files(table.filter, workers) for each in table.streams
                ]
            basis = self._basis(named, files, uses, span)
            for name in named.keys() & {ALL_RECORDS, MATCHES} & {each.name for each in _streams(tables)}:
                basis.notes.append(f"A stream is named {name}, so that table has only its records.")
            try:
                with self._query_folder() as folder:
                    job = QueryJob(
                        statement.text,
                        uses,
                        files,
                        str(folder / "rows"),
                        str(folder / "spill"),
                        self.clock and self.clock(),
                    )
                    return await self._runner.scan(store, job), basis
            except SqlError as error:
                # The advice needs the names of the columns that the query did not load.
                await self._loader.load_first_parts(_streams(named), workers)
                columns = {name: self.columns(table) for name, table in named.items()}
                raise advice.explained(error, statement.text, columns, basis.notes) from None

    @asynccontextmanager
    async def _query_turn(self) -> AsyncIterator[None]:
        self._queries += 1
        try:
            async with self._turn:
                yield
        finally:
            self._queries -= 1

    @contextmanager
    def _query_folder(self) -> Iterator[Path]:
        """Yields a new folder, which is removed unless the block ends normally."""
        folder = self._scratch()
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _basis(
        self,
        tables: dict[str, SqlTable],
        files: dict[str, list[StreamFiles]],
        uses: Uses,
        span: Callable[[Window], str],
    ) -> SqlBasis:
        streams = _streams(tables)
        loaded = list(map(self._loader.table, streams))
        undecoded = sum(part.undecoded for table in loaded for part in table.parts.values())
        undecoded = max([undecoded, *(sum(each.unsearched for each in shares) for shares in files.values())])
        damage = f"{plural(undecoded, 'record')} could not be fully decoded, so some fields may be NULL."
        notes = advice.column_notes({name: self.columns(table) for name, table in tables.items()}, uses)
        if uses.everything and any(each.only_named for shares in files.values() for each in shares):
            notes.append(
                f"There are over {MAX_COLUMNS:,} fields or headers, so * has only those that you name."
            )
        coverage = advice.coverage(streams, sum(len(each.rows) for each in loaded), span)
        return SqlBasis(tables, coverage, stream_caveats(streams), damage if undecoded else "", notes)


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


def _streams(tables: dict[str, SqlTable]) -> list[CapturedStream]:
    return list(dict.fromkeys(stream for table in tables.values() for stream in table.streams))
