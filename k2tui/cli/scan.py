"""Runs a command's filter over a stream or a saved file, and hands the matches on in log order."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import source_of
from k2tui.api import MAX_BATCH_RECORDS
from k2tui.background import in_background
from k2tui.capture import Block, read_saved
from k2tui.cli import options
from k2tui.cli.offload import Offload
from k2tui.cli.progress import ProgressLine, closing_line
from k2tui.cli.sieve import Found, Piece, Sieve
from k2tui.errors import K2tuiError
from k2tui.model import Gap, Window
from k2tui.reading import END_OF_FILE, THE_LIMIT, Plan, Progress, Reader, Tuning
from k2tui.temporary import TempResources
from k2tui.units import iso, plural

T = TypeVar("T")


class Output(NamedTuple, Generic[T]):
    """`prepare` runs as a block arrives, perhaps more than once. `take` gets each once, in log order."""

    prepare: Callable[[Found], T] | None  # it may be sent to another process
    take: Callable[[list[T]], Awaitable[None]]
    first: Callable[[T, int], T] = lambda prepared, _: prepared  # cuts it to so many records, for a limit


class Scan:
    """Make it before anything is created, since it may refuse the options. It is its reader's sink."""

    needs_order = True

    def __init__(self, args: Namespace, limit: int | None = None) -> None:
        self.filter = options.record_filter(args)
        self.decoding = options.decoding(args)
        self.window = options.window(args) & self.filter.window
        self.progress_line = ProgressLine()
        self.matched = self.gaps = 0
        self.shortfall = ""
        self._skip = not args.no_skip
        self._limit = limit
        self._unsearched = 0
        self._within_limit = Window()

    async def stream(
        self,
        catalogue: Catalogue,
        run: TempResources,
        target: Target,
        output: Output[Any],
        *,
        replay: bool = True,
        follow: bool = False,
    ) -> None:
        """Afterwards `gaps` says whether records may be missing or repeated. The user has been told."""
        self._aim_at(output)
        tuning = Tuning()
        if self._limit and self.filter.is_empty and self.window == Window():
            tuning = Tuning(batch_records=min(self._limit, MAX_BATCH_RECORDS))  # every record counts
        plan = Plan(self.window, replay, follow, self._skip)
        reader = Reader(source_of(catalogue, run, target), plan, self, tuning)
        telling = asyncio.create_task(self.progress_line.follow(target.name, reader.snapshot))
        try:
            async with Offload() as self._offload:
                await reader.run()
        finally:
            telling.cancel()
            self.shortfall = reader.snapshot().shortfall
            self._close(reader.snapshot())

    async def file(self, path: Path, output: Output[Any]) -> None:
        self._aim_at(output)
        chunks, progress = read_saved(path), Progress()
        try:
            while (records := await in_background(lambda: next(chunks, None))) is not None:
                progress = Progress(records=progress.records + len(records))
                if self.window != Window():
                    records = [record for record in records if record.timestamp_ms in self.window]
                if not await self.put(self.transform([Block(records)])):
                    break
            progress = replace(progress, ending=END_OF_FILE if records is None else THE_LIMIT)
        except K2tuiError as error:
            progress = replace(progress, error=error)
            raise
        finally:
            self._close(progress)

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self._offload.run(function, *arguments)

    async def put(self, shaped: list[Piece]) -> bool:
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

    def _aim_at(self, output: Output[Any]) -> None:
        self._output = output
        self.transform = Sieve(self.filter, self.decoding, output.prepare, with_stamps=bool(self._limit))

    def _close(self, progress: Progress) -> None:
        line = self.progress_line
        line.erase()
        if self._unsearched:
            records = plural(self._unsearched, "record")
            line.say(f"{records} could not be fully searched: damaged, or past a limit on decoding.")
        if line.is_watched and (progress.records or not progress.error):
            covered = progress.covered and progress.covered & self._within_limit
            line.say(closing_line(replace(progress, covered=covered), self.matched))
