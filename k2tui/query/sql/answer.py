"""A query's answer in the main process: its rows in each output form, and what they cover."""

import asyncio
import codecs
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from k2tui.model import Window
from k2tui.printable import printable
from k2tui.query.captures import CapturedStream
from k2tui.query.export import Exported, whole_file
from k2tui.query.formats import Printed, csv_rows, cut_cells_note
from k2tui.query.pool import Workers
from k2tui.query.sql import charting, results
from k2tui.query.sql.execution import StoredRows
from k2tui.query.sql.plans import TableColumns
from k2tui.query.sql.schema import EVENT_LIST, SqlColumn, used_columns, walk_columns
from k2tui.query.sql.spelling import sql_name
from k2tui.query.sql.tables import SqlTable
from k2tui.query.sql.uses import Uses
from k2tui.query.sql.values import MOST_VALUES, FilterableColumn, field_columns, values_term
from k2tui.units import iso, plural

T = TypeVar("T")
WriteBytes = Callable[[bytes], Awaitable[object]]

_PIECE_BYTES = 4_000_000
_MOST_NOTES = 4


class SqlBasis(Struct, frozen=True):
    """The records and columns that an answer was made from."""

    tables: dict[str, SqlTable]  # those that it read
    columns: TableColumns  # of those tables
    coverage: str
    shortfalls: list[str]  # on the records that the streams lack
    undecoded: str
    notes: list[str]  # on its columns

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
        self.can_chart = charting.can_chart(rows)
        self._rows = rows
        self._runner = runner

    async def cells(
        self, start: int, stop: int, zone: tzinfo | None = UTC, longest: int = 0
    ) -> list[results.Cells]:
        """Rows to be read by a person. Unless `longest` is 0, cells are cut at that length."""
        return await self._runner.scan(results.read_cells, self._rows, start, stop, zone, longest)

    async def json(self, start: int, stop: int) -> bytes:
        return await self._runner.scan(results.read_json, self._rows, start, stop)

    async def arrow(self, count: int) -> bytes:
        """The first `count` rows, in Arrow's streaming format."""
        return await self._runner.scan(results.read_arrow, self._rows, count)

    def json_pieces(self, count: int) -> AsyncIterator[tuple[int, bytes]]:
        return self._pieces(self.json, len, count)

    def cell_pieces(self) -> AsyncIterator[tuple[int, list[results.Cells]]]:
        return self._pieces(self.cells, _size_of_cells, self.count)

    async def chart(self) -> charting.SqlChart:
        return await self._runner.scan(charting.read_chart, self._rows)

    async def origin(self, index: int) -> tuple[str | None, int] | None:
        """The stream and the row of the record that a row came from, if that is known."""
        return await self._runner.scan(results.read_origin, self._rows, index)

    def field_columns(self) -> list[FilterableColumn]:
        return field_columns(self.columns, self.basis.columns)

    async def values_term(self, column: FilterableColumn, index: int | None = None) -> str:
        """A filter term for the records with any of a column's values, or with that of the row `index`."""
        values = await self._runner.scan(results.read_values, self._rows, column.position, index, MOST_VALUES)
        return values_term(column, values)

    async def write(
        self, form: str, write: WriteBytes, report: Callable[[int], None] = lambda rows: None
    ) -> list[str]:
        """Gives `write` the rows as `json`, `csv` or `parquet`. Returns sentences on what that form lost."""
        cut = 0
        if form == "parquet":
            await hand_over(await self._runner.scan(results.copy_to_parquet, self._rows), write)
        elif form == "csv":
            await write(csv_rows([[column.name] for column in self.columns]).data)
            async for done, piece in self._pieces(self._csv, lambda piece: len(piece.data), self.count):
                await write(piece.data)
                cut += piece.cut
                report(done)
        else:
            async for done, data in self.json_pieces(self.count):
                await write(data)
                report(done)
        if cut:
            return [cut_cells_note(cut)]
        return []

    async def export(self, path: Path, form: str, overwrite: bool, report: Callable[[int], None]) -> Exported:
        """Saves the rows in one of the forms of `write`. If cancelled, it leaves nothing behind."""
        with whole_file(path, overwrite=overwrite) as file:
            if form == "csv":
                file.write(codecs.BOM_UTF8)
            lost = await self.write(form, lambda data: asyncio.to_thread(file.write, data), report)
            return Exported(path, self.count, file.tell(), (*self.basis.caveats, *lost))

    def close(self) -> None:
        shutil.rmtree(Path(self._rows.path).parent, ignore_errors=True)

    async def _csv(self, start: int, stop: int) -> Printed:
        return await self._runner.scan(results.read_csv, self._rows, start, stop)

    async def _pieces(
        self, read: Callable[[int, int], Awaitable[T]], size: Callable[[T], int], count: int
    ) -> AsyncIterator[tuple[int, T]]:
        """Reads the first `count` rows, a few megabytes at a time. Yields the rows so far, and the piece."""
        done, step = 0, 40
        while done < count:
            stop = min(done + step, count)
            piece = await read(done, stop)
            done = stop
            step = min(step * _PIECE_BYTES // size(piece) + 1, step * 50)
            yield done, piece


def _size_of_cells(rows: list[results.Cells]) -> int:
    """About how many bytes of memory the rows take."""
    return sum(len(cell or "") + 60 for row in rows for cell in row)


async def hand_over(path: str, write: WriteBytes) -> None:
    """Gives `write` a scratch file's bytes, and deletes the file."""
    try:
        with Path(path).open("rb") as file:
            while data := await asyncio.to_thread(file.read, _PIECE_BYTES):
                await write(data)
    finally:
        Path(path).unlink(missing_ok=True)


def coverage(streams: Sequence[CapturedStream], records: int, span: Callable[[Window], str]) -> str:
    """A sentence on the records that an answer is from. Streams that cover different times are told apart."""
    if not streams:
        return ""
    by_time: dict[str, list[str]] = {}
    for stream in streams:
        window = _covered_window(stream)
        time = f", {span(window)}" if window else ""
        by_time.setdefault(time, []).append(printable(stream.name) or "records")
    sentence = f"Covers {plural(records, 'record')} of "
    sentence += "; ".join(f"{' and '.join(names)}{time}" for time, names in by_time.items())
    if all(stream.covered and not stream.caveats for stream in streams):
        sentence += ", no known gaps"
    return f"{sentence}."


def _covered_window(stream: CapturedStream) -> Window | None:
    """The time that was read. Where that is not known, the times of the oldest and newest records."""
    covered = stream.covered or Window()
    oldest, newest = stream.capture.span or (None, None)
    since = covered.since_ms or oldest
    if stream.capture.first_row > 0:  # a full capture has dropped the earlier records
        since = oldest
    until = covered.until_ms or newest
    if since is None or until is None:
        return None
    return Window(since, until)


def utc_span(window: Window) -> str:
    since, until = (re.sub(r"\.\d{3}", "", iso(end or 0)) for end in (window.since_ms, window.until_ms))
    return f"from {since} to {until}"


def column_notes(tables: TableColumns, uses: Uses) -> list[str]:
    """Sentences on the columns that a query reads whose name or type is not simply that of their field."""
    notes = []
    for table, columns in tables.items():
        related = uses.adding(*_renamed_columns(columns, uses), EVENT_LIST)
        for spelled, column in walk_columns(used_columns(columns, related)):
            if column.name == EVENT_LIST and EVENT_LIST in uses.names:
                continue
            note = column.note(spelled).replace("from TABLE", f"from {sql_name(table)}")
            if note and note not in notes:
                notes.append(note)
    if len(notes) > _MOST_NOTES + 1:
        rest = f"{len(notes) - _MOST_NOTES} more columns are of such kinds. DESCRIBE shows all types."
        return [*notes[:_MOST_NOTES], rest]
    return notes


def _renamed_columns(columns: Sequence[SqlColumn], uses: Uses) -> set[str]:
    """The names of the columns whose keys the query names, since the user may have meant those."""
    meant = (column for _, column in walk_columns(columns) if column.key and column.key.lower() in uses.names)
    return {column.name.lower() for column in meant}
