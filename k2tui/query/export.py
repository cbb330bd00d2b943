"""Saves chosen records of some streams to a file, merged by time: as saved records, or as CSV."""

import asyncio
import gzip
import os
import shutil
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from k2tui.capture.saved import MANIFEST_VERSION, Manifest, SavedGap, SavedStream, with_manifest
from k2tui.capture.visible import visible_text
from k2tui.decoding import schema_bytes
from k2tui.errors import FileError
from k2tui.files import atomic_write
from k2tui.filters import Field
from k2tui.filters.typed import TypedFilters
from k2tui.model import Decoding, Format, Masking, Record, Window
from k2tui.printable import printable
from k2tui.query.base import CountMasked, MatchedBlock, Query, unsearched_note
from k2tui.query.block_scan import BlockScan, Selection
from k2tui.query.captures import CapturedStream, stream_caveats
from k2tui.query.content_report import ContentReport
from k2tui.query.formats import CsvLines, LineFormat, Printed, SavedLines, cut_cells_note
from k2tui.query.merge import Put, merged_by_time
from k2tui.query.pool import Workers
from k2tui.units import plural

_BLOCKS_A_JOB = 8  # between all the streams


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
    masked: tuple[str, ...] = ()  # sentences on what was masked


async def export(
    streams: Sequence[CapturedStream],
    workers: Workers,
    selection: Selection,
    path: Path,
    form: FileFormat = FileFormat.NDJSON,
    *,
    columns: Sequence[Field] = (),
    overwrite: bool = False,
    view: object = None,
    masking: Masking | None = None,
    report: Callable[[int, int, int], None] = lambda scanned, total, records: None,
) -> Exported:
    """Saves from the rows that are in the captures as it starts. If cancelled, it leaves nothing behind.

    With a `view`, which is anything that msgspec can write as JSON, the file is an investigation.
    It is masked with `masking`, or as the streams are. The caller masks the view.
    """
    several = len(streams) > 1
    masking = masking or streams[0].decoding.masking
    content = ContentReport()
    manifest = None if form is FileFormat.CSV else _manifest(streams, selection, view, masking)
    lines: LineFormat = SavedLines(named=several or view is not None, keyed=several, masking=masking)
    if form is FileFormat.CSV:
        lines = CsvLines(named=several, keyed=several, columns=columns, masking=masking)
    most_blocks = max(_BLOCKS_A_JOB // len(streams), 2)
    scans = [BlockScan(lines, [stream], workers, selection, most_blocks=most_blocks) for stream in streams]
    caveats = stream_caveats(streams) if selection.filter else []
    lost = sum(
        row < stream.capture.first_row for stream in streams for row in stream.marks if selection.marked
    )
    total, records, cut = sum(len(stream.capture) for stream in streams), 0, 0
    with (
        whole_file(path, overwrite=overwrite) as file,
        closing(_LineWriter(file, form, manifest, path.parent)) as writer,
    ):
        file.write(lines.heading())
        async with aclosing(
            merged_by_time([partial(_produce, scan, content) for scan in scans], lines)
        ) as merged:
            async for parts in merged:
                if data := b"".join(part.data for part in parts):
                    await asyncio.to_thread(writer.add, data)
                records += sum(part.count for part in parts)
                cut += sum(part.cut for part in parts)
                report(sum(scan.scanned for scan in scans), total, records)
        if dropped := sum(scan.dropped for scan in scans):
            raise FileError(
                f"The capture is full, and dropped {plural(dropped, 'record')} during the export.",
                "Nothing was saved. Stop reading, then export again.",
            )
        await asyncio.to_thread(writer.finish, records)
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())  # here, where it cannot hold up the screen
        size = file.tell()
    if cut:
        caveats.append(cut_cells_note(cut))
    if unsearched := sum(scan.unsearched for scan in scans):
        caveats.append(unsearched_note(unsearched))
    if lost:
        caveats.append(f"The capture had dropped {plural(lost, 'marked record')}.")
    return Exported(path, records, size, tuple(caveats), tuple(content.sentences()))


async def _produce(scan: BlockScan[list[Printed]], content: ContentReport, put: Put[list[Printed]]) -> None:
    async def count_and_put(answer: list[Printed]) -> None:
        for printed in answer:
            content.merge(printed.content)
        await put(answer)

    await scan.put_answers(count_and_put)


class _LineWriter:
    """A manifest goes on the first line and counts the records, so with one the later lines are set aside."""

    def __init__(self, file: BinaryIO, form: FileFormat, manifest: Manifest | None, folder: Path) -> None:
        self._file, self._form, self._manifest = file, form, manifest
        self._first_lines = b""
        self._later_lines = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, lines: bytes) -> None:
        if not self._manifest:
            _write(self._file, self._form, lines)
        elif self._first_lines:
            _write(self._later_lines, self._form, lines)
        else:
            self._first_lines = lines

    def finish(self, records: int) -> None:
        if self._manifest:
            manifest = replace(self._manifest, records=records)
            _write(self._file, self._form, with_manifest(self._first_lines, manifest))
            self._later_lines.seek(0)
            shutil.copyfileobj(self._later_lines, self._file)
        elif not records:
            _write(self._file, self._form, b"")  # an empty gzip or zstd file still has a frame

    def close(self) -> None:
        self._later_lines.close()


def _write(file: IO[bytes], form: FileFormat, data: bytes) -> None:
    """Compresses each piece apart: both formats allow pieces to be joined."""
    if form is FileFormat.GZIP:
        data = gzip.compress(data, compresslevel=3, mtime=0)
    elif form is FileFormat.ZSTD:
        import zstandard

        data = zstandard.ZstdCompressor(write_checksum=True).compress(data)
    file.write(data)


def _manifest(
    streams: Sequence[CapturedStream], selection: Selection, view: object, masking: Masking | None
) -> Manifest | None:
    """Returns None for a plain export that lacks nothing, which is then just what `--json` prints."""
    part = _part_note(selection, masking)
    # A live read covers the time until now, which in a file must be an instant.
    end_ms = max((stream.capture.span[1] + 1 for stream in streams if stream.capture.span), default=None)
    saved = tuple(_saved_stream(stream, part, end_ms, masking) for stream in streams)
    if view is None and not any(stream.caveats for stream in saved):
        return None
    return Manifest(MANIFEST_VERSION, saved, Raw(msgspec.json.encode(view)))


def _part_note(selection: Selection, masking: Masking | None) -> str:
    wanted = selection.filter
    if wanted and wanted.is_empty:
        return ""
    parts = []
    if wanted:
        parts.append(f"the matches of “{TypedFilters(masking).masked(wanted.expanded or wanted.text)}”")
    if selection.marked:
        parts.append("marked records")
    return f"The file holds only {' and '.join(parts)}."


def _saved_stream(
    stream: CapturedStream, part_note: str, end_ms: int | None, masking: Masking | None
) -> SavedStream:
    capture, decoding, covered = stream.capture, stream.decoding, stream.covered
    if covered and covered.until_ms is None:
        covered = Window(covered.since_ms, end_ms and max(end_ms, covered.since_ms or end_ms))
    caveats = stream.caveats
    if masking:  # masked content is saved decoded, and a file's own caveat may quote a filter
        kept_format = decoding.format if decoding.format in (Format.JSON, Format.TEXT) else Format.AUTO
        without_secrets = [text for text in decoding.extract if visible_text(text, masking) == text]
        decoding = Decoding(kept_format, extract=tuple(without_secrets))
        caveats = [visible_text(caveat, masking) for caveat in caveats]
    if decoding.schema:
        decoding = replace(decoding, schema=Path(decoding.schema).name, schema_data=schema_bytes(decoding))
    return SavedStream(
        stream.name,
        covered,
        tuple(
            SavedGap(gap, None if part_note else row - capture.first_row) for row, gap in capture.gaps.items()
        ),
        tuple(dict.fromkeys(filter(None, [*caveats, part_note]))),
        decoding,
    )


class _Records(Query[list[Record]]):
    def __init__(self, as_sent: bool) -> None:
        self._as_sent = as_sent

    def answer(self, blocks: Iterable[MatchedBlock]) -> list[Record]:
        records: list[Record] = []
        for matched in blocks:
            block = matched.block.as_sent if self._as_sent else matched.block
            records += block.records_at(matched.rows)
        return records


async def selected_records(
    stream: CapturedStream, workers: Workers, selection: Selection, *, as_sent: bool = False
) -> AsyncGenerator[list[Record]]:
    """Yields the chosen records in log order, a few thousand at a time. Use `aclosing`."""
    scan = BlockScan(_Records(as_sent), [stream], workers, selection, most_blocks=_BLOCKS_A_JOB)
    async with aclosing(scan.parts()) as parts:
        async for part in parts:
            if part:
                yield part.answer


async def count_masked(
    streams: Sequence[CapturedStream], workers: Workers, selection: Selection, masking: Masking
) -> ContentReport:
    """Returns what masking finds in the chosen records."""
    report = ContentReport(was_masked=True)
    async with aclosing(BlockScan(CountMasked(masking), streams, workers, selection).parts()) as parts:
        async for part in parts:
            if part:
                report.merge(part.answer)
    return report


def save_bytes(data: bytes, path: Path, *, overwrite: bool = False) -> Exported:
    with whole_file(path, overwrite=overwrite) as file:
        file.write(data)
    return Exported(path, 1, len(data))


def check_destination(path: Path, overwrite: bool) -> None:
    name = printable(str(path))
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - these never raise
        raise FileError(f"{name} is a folder or a device.", "Give the name of a file.")
    if not os.path.isdir(path.parent):  # noqa: PTH112
        raise FileError(f"There is no folder {printable(str(path.parent))}.", "Choose another place.")
    if os.path.lexists(path) and not overwrite:
        raise FileError(f"{name} already exists.", "Choose another name.")


@contextmanager
def whole_file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Writes a private file that appears whole or not at all, and over another only if `overwrite`."""
    check_destination(path, overwrite)
    try:
        with atomic_write(path) as file:
            yield file
            check_destination(path, overwrite)
    except OSError as error:
        raise FileError(
            f"{printable(str(path))} cannot be written: {error.strerror}.",
            "Nothing was saved. Choose another place.",
        ) from None
