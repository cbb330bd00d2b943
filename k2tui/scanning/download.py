"""Records that were read once into captures, of which any number of questions can be asked."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from k2tui.filters import Filter
from k2tui.model import Window
from k2tui.query import CapturedStream, Selection, Workers
from k2tui.query.block_scan import BlockScan
from k2tui.query.formats import LineFormat, SavedLines, cut_cells_note
from k2tui.query.merge import merged_by_time
from k2tui.scanning.held import HeldRecords
from k2tui.scanning.listener import ScanListener
from k2tui.scanning.request import ScanRequest
from k2tui.scanning.scan import Scan
from k2tui.units import now_ms

if TYPE_CHECKING:
    from k2tui.query.sql.ask import SqlResult
    from k2tui.query.sql.database import SqlDatabase
    from k2tui.questions.follow import TrailAnswer


class Download(HeldRecords):
    """Make one with `open_download`. It holds no subscription, and asks nothing more of K2."""

    def __init__(self, scan: Scan, streams: Sequence[CapturedStream], workers: Workers) -> None:
        super().__init__(streams, workers, scan.request, Window(), names_streams=scan.names_streams)
        self.scan = scan
        self._database: SqlDatabase | None = None

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the records lack."""
        return list(dict.fromkeys([*super().caveats, *self.scan.caveats]))

    def filter(self, text: str) -> Filter:
        """Parses a filter. Relative times count from K2's clock, and times of day from the records' days."""
        file_span = None
        if self.scan.request.files:
            times = [time for stream in self.streams for time in stream.capture.span or ()]
            file_span = Window.spanning(times)
        request = replace(self.scan.request, filters=[text], grep=(), headers=())
        return request.filter(self.scan.now_ms() or now_ms(), file_span)

    async def sql(self, query: str, filter_text: str = "") -> "SqlResult":
        from k2tui.query.sql.ask import ask_sql
        from k2tui.query.sql.database import SqlDatabase

        if self._database is None:
            self._database = SqlDatabase(self.scan.scratch, self.workers, runner=self.workers)
            self._database.clock = self.scan.now_ms
        return await ask_sql(self._database, self.streams, query, self.filter(filter_text))

    async def follow(self, value: str, window: Window) -> "TrailAnswer":
        """Returns the records of a value's trail, as saved records, with its ids."""
        from k2tui.questions.follow import trail_answer

        trail = await self.trail(value, window)
        lines: list[bytes] = []

        async def keep(parts: list[bytes]) -> None:
            lines.extend(parts)

        await self.write_lines(trail.within(window), SavedLines(), keep)
        records = msgspec.json.Decoder().decode_lines(b"".join(lines))
        return trail_answer(trail, records, self.caveats)

    async def write_lines(
        self, wanted: Filter, form: LineFormat, write: Callable[[list[bytes]], Awaitable[None]]
    ) -> int:
        """Gives `write` the matches as lines, merged by time. Returns their number."""
        names = [stream.name for stream in self.streams] if self.scan.names_streams else []
        form = form.for_streams(names, keyed=len(self.streams) > 1)
        scans = [BlockScan(form, [stream], self.workers, Selection(wanted)) for stream in self.streams]
        producers = [scan.put_answers for scan in scans]
        count = cut = 0
        await write([form.heading()])
        async with aclosing(merged_by_time(producers, form)) as merged:
            async for parts in merged:
                await write([part.data for part in parts])
                count += sum(part.count for part in parts)
                cut += sum(part.cut for part in parts)
        if cut:
            self.scan.listener.say(cut_cells_note(cut))
        return count


@asynccontextmanager
async def open_download(request: ScanRequest, listener: ScanListener) -> AsyncIterator[Download]:
    """Reads the request's window. `download.scan.finish()` raises if that fell short."""
    async with Workers(patience=None) as workers:
        scan = Scan(request, listener, workers)
        async with scan.captured() as streams:
            yield Download(scan, streams, workers)
