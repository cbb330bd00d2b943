"""Runs a command's filter over a stream or a saved file, and hands the matches on in log order."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from k2tui.api import MAX_BATCH_RECORDS
from k2tui.capture import Block, read_saved
from k2tui.cli import options
from k2tui.cli.progress import ProgressLine, closing_line
from k2tui.cli.stdin import in_background
from k2tui.errors import K2tuiError
from k2tui.filters import compile_filter
from k2tui.inspector.catalogue import Catalogue, Target
from k2tui.inspector.source import source_of
from k2tui.model import Gap, Record, Window
from k2tui.reading import Plan, Progress, Reader, Tuning
from k2tui.reading.ending import END_OF_FILE, THE_LIMIT
from k2tui.temporary import Run
from k2tui.units import iso, plural

T = TypeVar("T")


class Found(NamedTuple):
    block: Block
    rows: Sequence[int]

    @property
    def records(self) -> Sequence[Record]:
        if len(self.rows) * 4 < len(self.block):
            return list(map(self.block.record, self.rows))
        records = self.block.records
        return records if len(self.rows) == len(records) else [records[row] for row in self.rows]


class Output(NamedTuple, Generic[T]):
    """`prepare` runs as a block arrives, perhaps more than once. `take` gets each once, in log order."""

    prepare: Callable[[Found], T]
    take: Callable[[list[T]], Awaitable[None]]
    first: Callable[[T, int], T] = lambda prepared, _: prepared  # cuts it to so many records, for a limit


class _Piece(NamedTuple):
    matches: int
    unsearched: int
    prepared: Any
    stamps: Sequence[int]  # of the matches, where there is a limit


class Scan:
    """Make it before anything is created, since it may refuse the options. It is its reader's sink."""

    def __init__(self, args: Namespace, limit: int | None = None) -> None:
        self.filter = options.record_filter(args)
        self.decoding = options.decoding(args)
        self.window = options.window(args) & self.filter.window
        self.progress_line = ProgressLine()
        self.matched = self.gaps = 0
        self._match = compile_filter(self.filter, self.decoding)
        self._skip = not args.no_skip
        self._limit = limit
        self._unsearched = 0
        self._within_limit = Window()

    async def stream(
        self,
        catalogue: Catalogue,
        run: Run,
        target: Target,
        output: Output[Any],
        *,
        replay: bool = True,
        follow: bool = False,
    ) -> None:
        """Afterwards `gaps` says whether records may be missing or repeated. The user has been told."""
        self._output = output
        tuning = Tuning()
        if self._limit and self.filter.is_empty and self.window == Window():
            tuning = Tuning(batch_records=min(self._limit, MAX_BATCH_RECORDS))  # every record counts
        plan = Plan(self.window, replay, follow, self._skip)
        reader = Reader(source_of(catalogue, run, target), plan, self, tuning)
        telling = asyncio.create_task(self.progress_line.follow(target.name, reader.snapshot))
        try:
            await reader.run()
        finally:
            telling.cancel()
            self._close(reader.snapshot())

    async def file(self, path: Path, output: Output[Any]) -> None:
        self._output = output
        chunks, progress = read_saved(path), Progress()
        try:
            while (records := await in_background(lambda: next(chunks, None))) is not None:
                progress = Progress(records=progress.records + len(records))
                if self.window != Window():
                    records = [record for record in records if record.timestamp_ms in self.window]
                if not await self.put(self.shape([Block(records)])):
                    break
            progress = replace(progress, ending=END_OF_FILE if records is None else THE_LIMIT)
        except K2tuiError as error:
            progress = replace(progress, error=error)
            raise
        finally:
            self._close(progress)

    def shape(self, blocks: Iterable[Block]) -> list[_Piece]:
        return list(map(self._piece, blocks))

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return function(*arguments)

    async def put(self, shaped: list[_Piece]) -> bool:
        prepared, matched = [], self.matched
        for piece in shaped:
            self._unsearched += piece.unsearched
            if self._limit and (room := self._limit - matched) <= piece.matches:
                prepared.append(self._output.first(piece.prepared, room))
                matched, self._within_limit = self._limit, Window(None, piece.stamps[room - 1] + 1)
                break
            prepared.append(piece.prepared)
            matched += piece.matches
        await self._output.take(prepared)
        self.matched = matched
        return matched != self._limit

    def mark(self, gap: Gap) -> None:
        self.gaps += 1
        where = "here" if gap.after_ms is None else f"after {iso(gap.after_ms)}"
        self.progress_line.say(f"Gap: {gap.reason}. Records may be missing or repeated {where}.")

    def _piece(self, block: Block) -> _Piece:
        rows, unsearched = self._match(block)
        stamps = [block.timestamps[row] for row in rows] if self._limit else ()
        return _Piece(len(rows), unsearched, self._output.prepare(Found(block, rows)), stamps)

    def _close(self, progress: Progress) -> None:
        line = self.progress_line
        line.erase()
        if self._unsearched:
            records = plural(self._unsearched, "record")
            line.say(f"{records} could not be fully searched: damaged, or past a limit on decoding.")
        if line.is_watched and (progress.records or not progress.error):
            covered = progress.covered and progress.covered & self._within_limit
            line.say(closing_line(replace(progress, covered=covered), self.matched))
