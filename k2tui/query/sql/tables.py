"""Names the tables, and loads each stream's capture as parts of one: once, and then only what is new."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from k2tui.background import run_together
from k2tui.capture import StoredBlock
from k2tui.errors import FileError
from k2tui.filters import EVERYTHING, Filter
from k2tui.query.captures import CapturedStream
from k2tui.query.matches import FindRows
from k2tui.query.pool import Workers
from k2tui.query.sql.loading import TablePart, load_part
from k2tui.query.sql.preloading import PreloadedPart
from k2tui.query.sql.schema import BULKY_COLUMNS, unique_name
from k2tui.query.sql.shapes import ROOTS, KeyPath, Shape, merged, wide_paths
from k2tui.query.sql.spelling import table_name
from k2tui.query.sql.uses import Uses
from k2tui.query.sql.views import StreamFiles

LoadReport = Callable[[int, int], None]  # the records that have been loaded, and those that were to be

ALL_RECORDS, MATCHES = "records", "matches"

_PART_ROWS = 64_000
_SMALL_PART_ROWS = 4000
_PART_BYTES = 10_000_000  # as the capture holds them
_MOST_LOADERS = 3  # each takes about 130 MB
_BITS_AT_ONCE = 4096


class SqlTable(Struct, frozen=True):
    """The records of some streams that pass a filter."""

    streams: Sequence[CapturedStream]
    filter: Filter = EVERYTHING


def sql_tables(
    streams: Sequence[CapturedStream], matches: SqlTable | None = None, wanted: Filter = EVERYTHING
) -> dict[str, SqlTable]:
    """A table for each stream, then `records` and `matches`. A stream with either name gets a suffix."""
    taken = {MATCHES}
    if len(streams) > 1:  # a lone stream may be named `records`, since it is all the records
        taken.add(ALL_RECORDS)
    tables = {}
    for stream in streams:
        name = unique_name(table_name(stream.name) or ALL_RECORDS, taken)
        tables[name] = SqlTable([stream], wanted)
    if ALL_RECORDS not in map(str.lower, tables):
        tables[ALL_RECORDS] = SqlTable(streams, wanted)
    return tables | {MATCHES: matches or SqlTable(streams, wanted)}


def streams_of(tables: dict[str, SqlTable]) -> list[CapturedStream]:
    return list(dict.fromkeys(stream for table in tables.values() for stream in table.streams))


class StreamTable:
    """One stream's parts, with a folder for their files."""

    def __init__(self, stream: CapturedStream, folder: Path, workers: Workers) -> None:
        self.stream = stream
        self.folder = folder
        self.decoding = stream.decoding
        self.parts: dict[int, TablePart] = {}  # by the rows at which they end
        self.wide: frozenset[KeyPath] = frozenset()
        self._workers = workers
        self._bulky: frozenset[str] = frozenset()  # once asked for, these columns are loaded for new rows too
        self._numbers = count()
        self._shape: Shape | None = None

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            self._shape = merged(self.parts[row].shape for row in sorted(self.parts))
        return self._shape

    @property
    def rows(self) -> range:
        """The rows that are loaded and still in the capture."""
        return range(self.stream.capture.first_row, max(self.parts, default=0))

    @property
    def disk_bytes(self) -> int:
        return sum(part.disk_bytes for part in self.parts.values())

    def missing(self, end_row: int, uses: Uses) -> list[range]:
        """The runs of rows before `end_row` that are to be loaded for a query with these `uses`."""
        self._drop_outdated(end_row)
        self._bulky |= uses.names & BULKY_COLUMNS
        runs = []
        row = self.stream.capture.first_row
        for end in sorted(self.parts):
            part = self.parts[end]
            runs.append(range(row, part.rows.start))
            if not part.serves(uses, self.wide):
                runs.append(part.rows)
            row = end
        runs.append(range(row, end_row))
        return [rows for rows in runs if rows]

    def _drop_outdated(self, end_row: int) -> None:
        if self.decoding != self.stream.decoding:
            self.decoding = self.stream.decoding
            self.clear()
        self.wide |= wide_paths(self.shape)
        loaded_end = self.rows.stop
        for part in list(self.parts.values()):
            # A tail adds a few records between queries, and a file for each few would slow every query.
            will_grow = len(part.rows) < _SMALL_PART_ROWS and part.rows.stop == loaded_end < end_row
            if will_grow or part.rows.stop <= self.stream.capture.first_row:
                self._drop(part)

    def clear(self) -> None:
        self.wide = frozenset()
        for part in list(self.parts.values()):
            self._drop(part)

    def block_runs(self, rows: range, most_rows: int) -> Iterator[list[StoredBlock]]:
        """The blocks that hold `rows` and have not been dropped, in runs that each make one part.

        The rows of a part stay together, so that it serves queries until a better one takes its place.
        """
        capture = self.stream.capture
        replaces_part = rows.stop in self.parts
        row = rows.start
        while (row := max(row, capture.first_row)) < rows.stop:
            blocks, start, size = [], row, 0
            while row < rows.stop and (replaces_part or (size < _PART_BYTES and row - start < most_rows)):
                block = capture.block_at(row)
                blocks.append(block)
                row = block.end_row
                size += block.extent.size
            yield blocks

    async def load(self, blocks: list[StoredBlock], uses: Uses) -> None:
        """Makes a part of the blocks. If it replaces one, it has that one's columns too."""
        old = self.parts.get(blocks[-1].end_row)
        had = old.uses if old else Uses()
        uses = Uses(
            names=uses.names | had.names | self._bulky,
            nested=uses.nested | had.nested,
            everything=uses.everything or had.everything,
        )
        prefix = str(self.folder / str(next(self._numbers)))
        try:
            part = await self._workers.scan(load_part, blocks, self.decoding, uses, self.wide, prefix)
        except FileError:
            if blocks[0].first_row < self.stream.capture.first_row:  # a full capture has dropped them
                return
            raise
        if old:
            self._drop(old)
        self._add(part)

    def add_preloaded(self, first_row: int, preloaded: PreloadedPart) -> None:
        """Takes a part that was made as its file was read. Joined files may differ in their decoding."""
        part, decoding = preloaded
        if decoding != self.decoding:
            self.decoding = decoding
            self.clear()
        self._add(replace(part, rows=range(first_row, first_row + len(part.rows)), row_offset=first_row))

    def _add(self, part: TablePart) -> None:
        self.parts[part.rows.stop] = part
        self._shape = None
        self.wide |= part.wide

    def _drop(self, part: TablePart) -> None:
        del self.parts[part.rows.stop]
        self._shape = None
        for path in part.files:
            Path(path).unlink(missing_ok=True)

    async def files(self, wanted: Filter) -> StreamFiles:
        """What a query needs to read the loaded records that match a filter."""
        parts = [self.parts[row] for row in sorted(self.parts)]
        paths = {path: part.row_offset for part in parts for path in part.files}
        record_bytes = max((part.record_bytes for part in parts), default=0)
        only_named = self.wide & ROOTS
        whole = StreamFiles(self.stream.name, self.shape, paths, self.rows.start, only_named, record_bytes)
        if wanted.is_empty or not self.rows:
            return whole

        def has_all() -> bool:
            answered = live.answered_rows(self.stream)
            return answered.start <= self.rows.start and answered.stop >= self.rows.stop

        live = self.stream.share(FindRows(), self._workers, wanted)
        try:
            await live.wait(has_all)
            progress = live.progress()
        finally:
            self.stream.release(live)
        if progress.error:
            raise progress.error
        pages = (live.answer.rows.bits(row, row + _BITS_AT_ONCE) for row in self.rows[::_BITS_AT_ONCE])
        bits = b"".join(page.to_bytes(_BITS_AT_ONCE // 8, "little") for page in pages) or b"\0"
        return replace(whole, first_row=self.rows.start, matches=bits, unsearched=progress.unsearched)


class TableLoader:
    """Loads the tables of several streams, a few parts at a time."""

    def __init__(self, scratch: Callable[[], Path], workers: Workers) -> None:
        self._scratch = scratch
        self._workers = workers
        self._tables: dict[CapturedStream, StreamTable] = {}

    def table(self, stream: CapturedStream) -> StreamTable:
        if stream not in self._tables:
            self._tables[stream] = StreamTable(stream, self._scratch(), self._workers)
        return self._tables[stream]

    @property
    def disk_bytes(self) -> int:
        return sum(table.disk_bytes for table in self._tables.values())

    def clear(self) -> None:
        """Deletes every loaded column."""
        for table in self._tables.values():
            table.clear()

    def forget(self, stream: CapturedStream) -> None:
        if table := self._tables.pop(stream, None):
            shutil.rmtree(table.folder, ignore_errors=True)

    async def load(
        self,
        streams: Sequence[CapturedStream],
        uses: Uses,
        report: LoadReport,
        should_pause: Callable[[], bool] = lambda: False,
    ) -> Uses | None:
        """Loads the records now in the captures. Returns None if it paused.

        Otherwise it returns `uses`, with `_content` added if the query has a `*` and the records are text.
        It goes in rounds, since a part that finds an object to be wide outdates the earlier parts.
        """
        ends = {self.table(stream): stream.capture.end_row for stream in streams}
        while not should_pause():
            if uses.everything and any(part.is_text for table in ends for part in table.parts.values()):
                uses = uses.adding("_content")
            missing = [(table, rows) for table, end in ends.items() for rows in table.missing(end, uses)]
            if not missing:
                return uses
            await self._load_rows(missing, uses, report, should_pause)
        return None

    async def load_first_parts(self, streams: Sequence[CapturedStream]) -> None:
        """Loads every field of each stream's first records, so that most columns are soon known by name."""
        everything = Uses(everything=True)
        missing = []
        for table in map(self.table, streams):
            if any(part.uses.everything for part in table.parts.values()):
                continue
            if runs := table.missing(table.stream.capture.end_row, everything):
                rows = runs[0]
                if rows.stop not in table.parts:  # an existing part can only be replaced whole
                    rows = rows[:_SMALL_PART_ROWS]
                missing.append((table, rows))
        await self._load_rows(missing, everything, lambda done, total: None, lambda: False)

    async def _load_rows(
        self,
        missing: list[tuple[StreamTable, range]],
        uses: Uses,
        report: LoadReport,
        should_pause: Callable[[], bool],
    ) -> None:
        done, total = 0, sum(len(rows) for _, rows in missing)
        loaders = min(self._workers.width, _MOST_LOADERS)
        most_rows = min(max(total // (2 * loaders), _PART_ROWS // 4), _PART_ROWS)
        runs = ((table, blocks) for table, rows in missing for blocks in table.block_runs(rows, most_rows))

        async def load_some() -> None:
            nonlocal done
            while not should_pause() and (run := next(runs, None)):
                table, blocks = run
                await table.load(blocks, uses)
                done += blocks[-1].end_row - blocks[0].first_row
                report(done, total)

        report(done, total)
        await run_together(load_some() for _ in range(loaders))
