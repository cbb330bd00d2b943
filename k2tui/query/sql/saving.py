"""Saves an answer as JSON lines, CSV or Parquet, and saves records as a Parquet table."""

import asyncio
import codecs
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from k2tui.filters import EVERYTHING, parse
from k2tui.query.captures import CapturedStream, Selection
from k2tui.query.export import Exported, whole_file
from k2tui.query.formats import csv_rows, cut_cells_note
from k2tui.query.pool import Workers
from k2tui.query.sql.database import ALL_RECORDS, SqlAnswer, SqlDatabase, SqlTable
from k2tui.query.sql.tables import LoadReport

Write = Callable[[bytes], Awaitable[object]]

_COPIED_AT_ONCE = 4_000_000


async def write_answer(
    answer: SqlAnswer, form: str, write: Write, report: Callable[[int], None] = lambda rows: None
) -> list[str]:
    """Gives `write` the rows as `json`, `csv` or `parquet`. Returns sentences on what that form lost."""
    cut = 0
    if form == "parquet":
        async for data in file_pieces(await answer.parquet()):
            await write(data)
    elif form == "csv":
        await write(csv_rows([[column.name] for column in answer.columns]).data)
        async for done, piece in answer.all_csv():
            await write(piece.data)
            cut += piece.cut
            report(done)
    else:
        async for done, data in answer.all_json():
            await write(data)
            report(done)
    return [cut_cells_note(cut)] if cut else []


async def file_pieces(path: Path) -> AsyncIterator[bytes]:
    """Yields a scratch file's bytes, and deletes it."""
    with path.open("rb") as file:
        while data := await asyncio.to_thread(file.read, _COPIED_AT_ONCE):
            yield data
    path.unlink()


async def export_answer(
    answer: SqlAnswer, path: Path, form: str, overwrite: bool, report: Callable[[int], None]
) -> Exported:
    """Saves the rows in one of the forms of `write_answer`. If cancelled, it leaves nothing behind."""
    with whole_file(path, overwrite=overwrite) as file:
        file.write(codecs.BOM_UTF8 if form == "csv" else b"")
        lost = await write_answer(answer, form, lambda data: asyncio.to_thread(file.write, data), report)
        return Exported(path, answer.count, file.tell(), (*answer.basis.caveats, *lost))


async def export_parquet(
    database: SqlDatabase,
    streams: Sequence[CapturedStream],
    workers: Workers,
    selection: Selection,
    path: Path,
    overwrite: bool,
    report: LoadReport,
) -> Exported:
    """Saves the chosen records with all the columns that SQL gives them. Their order is stream by stream."""
    wanted = parse("is:marked", now_ms=0) if selection.marked else selection.filter or EVERYTHING
    statement = await database.read(
        f"select * exclude (_headers, _content), _headers, _content from {ALL_RECORDS}"
    )
    tables = {ALL_RECORDS: SqlTable(streams, wanted)}
    scratch, count, basis = await database.parquet(statement, tables, workers, report)
    try:
        with whole_file(path, overwrite=overwrite) as file:
            async for data in file_pieces(scratch):
                await asyncio.to_thread(file.write, data)
            return Exported(path, count, file.tell(), (*basis.caveats, *basis.notes))
    finally:
        shutil.rmtree(scratch.parent, ignore_errors=True)
