"""The main process's side of SQL: loads what a query reads, has a worker run it, and hands out its rows."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from k2tui.capture import DiskCap
from k2tui.config.settings import DEFAULT_CAPTURE_LIMIT
from k2tui.errors import SqlError
from k2tui.filters import EVERYTHING, Filter, parse
from k2tui.model import Window
from k2tui.query.arrivals import Preparation
from k2tui.query.block_scan import Selection
from k2tui.query.captures import CapturedStream, stream_caveats
from k2tui.query.export import Exported, whole_file
from k2tui.query.pool import Workers
from k2tui.query.sql.advice import check_tables, renamed_tables, with_advice
from k2tui.query.sql.answer import (
    SqlAnswer,
    SqlBasis,
    WriteBytes,
    column_notes,
    coverage,
    hand_over,
    utc_span,
)
from k2tui.query.sql.execution import QueryJob, store_parquet, store_rows
from k2tui.query.sql.limits import disk_error, folder_bytes
from k2tui.query.sql.loading import warm_up
from k2tui.query.sql.preloading import PackAndLoad, PreloadedPart
from k2tui.query.sql.schema import SqlColumn, table_columns
from k2tui.query.sql.shapes import MAX_COLUMNS, merged
from k2tui.query.sql.statement import SqlStatement, read_statement
from k2tui.query.sql.tables import ALL_RECORDS, LoadReport, SqlTable, TableLoader, streams_of
from k2tui.query.sql.uses import Uses
from k2tui.query.sql.views import StreamFiles
from k2tui.units import plural

T = TypeVar("T")


class SqlDatabase:
    """Answers queries over captures. Cancelling a call ends its work, and keeps what was loaded.

    `workers` load the tables. Queries run in a process of their own, unless a command, which asks only one,
    gives its pool as `runner` too. Loaded columns, spill and stored rows share the captures' limit on disk.
    """

    def __init__(self, scratch: Callable[[], Path], workers: Workers, runner: Workers | None = None) -> None:
        self.clock: Callable[[], int] | None = None  # K2's, for `now()`
        self.capture_limit = DEFAULT_CAPTURE_LIMIT  # used only while there is no stream, with its own limit
        self._scratch = scratch
        self._answer_folders: list[Path] = []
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

    def preloading(self, statement: SqlStatement, wanted: Filter) -> Preparation:
        """Returns what loads one query's columns from files while they are captured."""

        def keep(stream: CapturedStream, first_row: int, preloaded: PreloadedPart) -> None:
            self._loader.table(stream).add_preloaded(first_row, preloaded)
            if self._free_bytes(stream.capture.cap) < 0:
                raise disk_error(stream.capture.cap.limit_bytes)

        pack = PackAndLoad(statement.uses, self._scratch(), keeps_records=not wanted.is_empty)
        return Preparation(pack, keep)

    async def load(self, tables: dict[str, SqlTable], report: LoadReport) -> None:
        """Loads every field ahead of the queries that will want it, and pauses while a query runs."""
        streams = streams_of(tables)
        cap = self._cap(streams)

        def is_low_on_disk() -> bool:  # the rest of the room is left for queries
            return self._loader.disk_bytes > self._free_bytes(cap)

        def should_pause() -> bool:
            return self._queries > 0 or is_low_on_disk()

        async with self._turn:
            await self._loader.load_first_parts(streams)
        await self.read("select 1")  # which starts the process that runs queries
        while not is_low_on_disk():
            async with self._turn:
                if await self._loader.load(streams, Uses(everything=True), report, should_pause):
                    return

    def forget(self, stream: CapturedStream) -> None:
        """Deletes what was loaded from a stream that has been closed."""
        self._loader.forget(stream)

    def columns(self, table: SqlTable, uses: Uses = Uses()) -> list[SqlColumn]:  # noqa: B008
        """The columns of what has been loaded so far."""
        return table_columns(merged(self._loader.table(stream).shape for stream in table.streams), uses)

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
        store = partial(store_rows, wants_origins=with_origins)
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
        wanted = selection.filter or EVERYTHING
        if selection.marked:
            wanted = parse("is:marked", now_ms=0)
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
        check_tables(statement, list(tables))
        wanted = {name.lower() for name in statement.tables}
        named = {name: table for name, table in tables.items() if name.lower() in wanted}
        streams = streams_of(named)
        cap = self._cap(streams_of(tables))
        async with self._query_turn():
            uses = await self._load_within(cap, streams, statement.uses, report)
            files: dict[str, list[StreamFiles]] = {name: [] for name in tables}
            for name, table in named.items():
                for stream in table.streams:
                    files[name].append(await self._loader.table(stream).files(table.filter))
            basis = self._basis(named, files, uses, span)
            basis.notes.extend(renamed_tables(tables, named))
            job = QueryJob(
                text=statement.text,
                uses=uses,
                tables=files,
                folder=self._scratch(),
                free_bytes=self._free_bytes(cap),
                capture_limit=cap.limit_bytes,
                now_ms=self.clock() if self.clock else None,
            )
            try:
                stored = await self._runner.scan(store, job)
            except BaseException as error:
                shutil.rmtree(job.folder, ignore_errors=True)
                if not isinstance(error, SqlError):
                    raise
                # The advice needs the names of the columns that the query did not load.
                await self._loader.load_first_parts(streams)
                columns = {name: self.columns(table, uses) for name, table in named.items()}
                raise with_advice(error, statement, columns, basis.notes) from None
            self._answer_folders.append(job.folder)
            return stored, basis

    def _cap(self, streams: Sequence[CapturedStream]) -> DiskCap:
        if streams:
            return streams[0].capture.cap
        return DiskCap(self.capture_limit)

    def _free_bytes(self, cap: DiskCap) -> int:
        """What the captures, the loaded columns and the answers that are still open leave of the limit."""
        self._answer_folders = [folder for folder in self._answer_folders if folder.exists()]
        captured = sum(capture.disk_bytes for capture in cap.captures)
        answers = sum(map(folder_bytes, self._answer_folders))
        return cap.limit_bytes - captured - self._loader.disk_bytes - answers

    async def _load_within(
        self, cap: DiskCap, streams: Sequence[CapturedStream], uses: Uses, report: LoadReport
    ) -> Uses:
        """Loads a query's columns. If disk is short, it first deletes what can be made again."""
        if self._free_bytes(cap) < cap.limit_bytes // 4:
            for capture in cap.captures:
                for cache in (capture.decoded, capture.masked):
                    if cache.disk_bytes:
                        cache.clear()

        def is_full() -> bool:
            return self._free_bytes(cap) < 0

        had_columns = self._loader.disk_bytes > 0
        loaded = await self._loader.load(streams, uses, report, is_full)
        if loaded is None and had_columns:
            self._loader.clear()
            loaded = await self._loader.load(streams, uses, report, is_full)
        if loaded is None:
            raise disk_error(cap.limit_bytes)
        return loaded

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
        unloaded = sum(part.undecoded for table in loaded for part in table.parts.values())
        unsearched = [sum(stream.unsearched for stream in shares) for shares in files.values()]
        damage = ""
        if undecoded := max([unloaded, *unsearched]):
            damage = f"{plural(undecoded, 'record')} could not be fully decoded, so some fields may be NULL."
        columns = {name: self.columns(table, uses) for name, table in tables.items()}
        notes = column_notes(columns, uses)
        if uses.everything and any(stream.only_named for shares in files.values() for stream in shares):
            notes.append(
                f"There are over {MAX_COLUMNS:,} fields or headers, so * has only those that you name."
            )
        covered = coverage(streams, sum(len(table.rows) for table in loaded), span)
        return SqlBasis(tables, columns, covered, stream_caveats(streams), damage, notes)
