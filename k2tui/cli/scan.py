"""Runs a command's filter over a stream or a saved file, and hands the matches on in log order."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from k2tui.api import MAX_BATCH_RECORDS
from k2tui.capture import Block, read_saved
from k2tui.cli import options
from k2tui.cli.progress import ProgressLine, closing_line
from k2tui.cli.stdin import in_background
from k2tui.filters import compile_filter
from k2tui.inspector.catalogue import Catalogue, Target
from k2tui.inspector.source import source_of
from k2tui.model import Gap, Record, Window
from k2tui.reading import Plan, Progress, Reader, Tuning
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


class _Piece(NamedTuple):
    matches: int
    unsearched: int
    prepared: Any
    found: Found | None  # kept only where a limit may fall within it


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
        is_first_few = self._limit and self.filter.is_empty and self.window == Window()
        tuning = Tuning(min(self._limit, MAX_BATCH_RECORDS)) if self._limit and is_first_few else Tuning()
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
        chunks, count, ending = read_saved(path), 0, ""
        try:
            while not ending:
                if (records := await in_background(lambda: next(chunks, None))) is None:
                    ending = "reached the end of the file"
                    break
                count += len(records)
                if self.window != Window():
                    records = [record for record in records if record.timestamp_ms in self.window]
                if not await self.put(self.shape([Block(records)])):
                    ending = "reached the limit"
        finally:
            self._close(Progress(records=count, ending=ending))

    def shape(self, blocks: Iterable[Block]) -> list[_Piece]:
        return list(map(self._piece, blocks))

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return function(*arguments)

    async def put(self, shaped: list[_Piece]) -> bool:
        prepared = []
        for piece in shaped:
            if self._limit and piece.found and self.matched + piece.matches >= self._limit:
                last = piece.found.rows[self._limit - self.matched - 1]
                piece = self._piece(Block(piece.found.block.records[: last + 1]))
            self.matched += piece.matches
            self._unsearched += piece.unsearched
            prepared.append(piece.prepared)
            if self.matched == self._limit:
                break
        await self._output.take(prepared)
        return self.matched != self._limit

    def mark(self, gap: Gap) -> None:
        self.gaps += 1
        where = "here" if gap.after_ms is None else f"after {iso(gap.after_ms)}"
        self.progress_line.say(f"Gap: {gap.reason}. Records may be missing or repeated {where}.")

    def _piece(self, block: Block) -> _Piece:
        rows, unsearched = self._match(block)
        found = Found(block, rows)
        return _Piece(
            len(rows), unsearched, self._output.prepare(found), found if self._limit and rows else None
        )

    def _close(self, progress: Progress) -> None:
        self.progress_line.erase()
        if self._unsearched:
            records = plural(self._unsearched, "record")
            self.progress_line.say(
                f"{records} could not be fully searched: damaged, or past a limit on decoding."
            )
        if self.progress_line.is_watched and (progress.records or not progress.error):
            why = progress.ending or ("failed" if progress.error else "stopped")
            self.progress_line.say(closing_line(progress, self.matched, why))
