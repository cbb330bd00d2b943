"""Saves chosen records to a file: as lossless NDJSON, plain or compressed, as CSV, or as one's bytes."""

import asyncio
import gzip
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from enum import StrEnum
from functools import partial
from pathlib import Path

import zstandard
from msgspec import Struct

from k2tui.capture import Capture, encode_lines
from k2tui.errors import FileError
from k2tui.filters import Field
from k2tui.model import Decoding
from k2tui.query.selection import Chosen, Selection, sweep_selection
from k2tui.query.table import LONGEST_CELL, Table
from k2tui.query.whole_file import whole_file
from k2tui.query.workers import Workers
from k2tui.units import plural


class FileFormat(StrEnum):
    """Each is its file name's ending."""

    NDJSON = ".ndjson"
    GZIP = ".ndjson.gz"
    ZSTD = ".ndjson.zst"
    CSV = ".csv"


class Exported(Struct, frozen=True):
    path: Path
    records: int = 0
    size: int = 0
    caveats: tuple[str, ...] = ()  # sentences on what the file may lack


_Piece = tuple[bytes, Counter[str]]  # compressed ones can simply be joined: both formats allow that


def _encode(form: FileFormat, columns: Sequence[Field], decoding: Decoding, chosen: Chosen) -> _Piece:
    table = Table(columns, decoding)
    parts, counts = [], Counter[str]()
    for block, (rows, unsearched) in chosen:
        counts.update(records=len(rows), unsearched=unsearched)
        parts.append(
            table.rows(block, rows) if form is FileFormat.CSV else encode_lines(block.records_at(rows))
        )
    counts.update(cut=table.cut)
    return _compress(form, b"".join(parts)) if counts["records"] else b"", counts


def _compress(form: FileFormat, data: bytes) -> bytes:
    if form is FileFormat.GZIP:
        return gzip.compress(data, compresslevel=3, mtime=0)
    if form is FileFormat.ZSTD:
        return zstandard.ZstdCompressor(write_checksum=True).compress(data)
    return data


async def export(
    capture: Capture,
    workers: Workers,
    selection: Selection,
    path: Path,
    form: FileFormat = FileFormat.NDJSON,
    *,
    columns: Sequence[Field] = (),
    overwrite: bool = False,
    shortfall: str = "",
    report: Callable[[int, int, int], None] = lambda scanned, total, records: None,
) -> Exported:
    """Covers the rows that are in the capture as it starts. If cancelled, it leaves nothing behind.

    `shortfall` is a sentence on what the read has not yet put in the capture.
    """
    sweep = sweep_selection(capture, workers, selection, partial(_encode, form, columns, selection.decoding))
    total, counts = len(capture), Counter[str]()
    with whole_file(path, overwrite=overwrite) as file:
        file.write(Table(columns, selection.decoding).heading() if form is FileFormat.CSV else b"")
        async with aclosing(sweep.answers()) as pieces:
            async for data, its_counts in pieces:
                await asyncio.to_thread(file.write, data)
                counts += its_counts
                report(sweep.answered, total, counts["records"])
        if sweep.dropped:
            raise FileError(
                f"The capture is full, and dropped {plural(sweep.dropped, 'record')} during the export.",
                "Nothing was saved. Stop reading, then export again.",
            )
        if not file.tell():
            file.write(_compress(form, b""))
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())
        return Exported(path, counts["records"], file.tell(), _caveats(capture, selection, counts, shortfall))


def _caveats(capture: Capture, selection: Selection, counts: Counter[str], shortfall: str) -> tuple[str, ...]:
    caveats = []
    if shortfall and selection.rows is None:
        caveats.append(shortfall)
    if cut := counts["cut"]:
        caveats.append(f"Cut {plural(cut, 'cell')} to {LONGEST_CELL:,} characters. NDJSON keeps everything.")
    if unsearched := counts["unsearched"]:
        caveats.append(f"{plural(unsearched, 'record')} could not be fully searched.")
    if (lost := len(selection.rows or ()) - counts["records"]) > 0:
        caveats.append(f"The capture had dropped {plural(lost, 'marked record')}.")
    if capture.gaps and selection.rows is None:
        caveats.append(
            f"The read had {plural(len(capture.gaps), 'gap')}: records may be missing or repeated."
        )
    return tuple(caveats)


def save_bytes(data: bytes, path: Path, *, overwrite: bool = False) -> Exported:
    with whole_file(path, overwrite=overwrite) as file:
        file.write(data)
    return Exported(path, 1, len(data))
