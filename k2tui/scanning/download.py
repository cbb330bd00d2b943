"""Records that were read once into captures, of which any number of questions can be asked."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from k2tui.filters import Filter
from k2tui.model import Record, Window
from k2tui.query import CapturedStream, Selection, Workers, selected_records
from k2tui.query.block_scan import BlockScan
from k2tui.query.captures import stream_caveats
from k2tui.query.formats import LineFormat, Printed, SavedLines, cut_cells_note
from k2tui.query.merge import Put, merged_by_time
from k2tui.query.no_matches import no_matches_note, why_captures_have_no_match
from k2tui.questions.answer import Answer
from k2tui.questions.base import Question, Scope, StreamCoverage
from k2tui.scanning.listener import ScanListener
from k2tui.scanning.request import ScanRequest
from k2tui.scanning.scan import Scan
from k2tui.units import now_ms

if TYPE_CHECKING:
    from k2tui.query.sql.ask import SqlResult
    from k2tui.query.sql.database import SqlDatabase
    from k2tui.query.trails.follower import Trail
    from k2tui.questions.follow import TrailAnswer


class Download:
    """Make one with `open_download`. It holds no subscription, and asks nothing more of K2."""

    def __init__(self, scan: Scan, streams: Sequence[CapturedStream], workers: Workers) -> None:
        self.scan = scan
        self.streams = streams
        self.workers = workers
        self._database: SqlDatabase | None = None

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the records lack."""
        return list(dict.fromkeys([*stream_caveats(self.streams), *self.scan.caveats]))

    def filter(self, text: str) -> Filter:
        """Parses a filter. Relative times count from K2's clock, and times of day from the records' days."""
        held = None
        if self.scan.request.files:
            held = Window.spanning([time for stream in self.streams for time in stream.capture.span or ()])
        request = replace(self.scan.request, filters=[text], grep=(), headers=())
        return request.filter(self.scan.now_ms() or now_ms(), held)

    async def ask(self, question: Question[Any], filter_text: str = "") -> Answer:
        wanted = self.filter(filter_text)
        question.check(wanted)
        scope = Scope(
            filter=wanted,
            streams=[StreamCoverage.of_capture(stream) for stream in self.streams],
            names_streams=self.scan.names_streams,
            caveats=self.caveats,
            is_complete=not self.caveats,
        )
        query = question.query(scope)
        result = query.answer(())
        matches = 0
        block_scan = BlockScan(query, self.streams, self.workers, Selection(wanted))
        async with aclosing(block_scan.parts()) as parts:
            async for part in parts:
                if part:
                    result = query.merge(result, part.answer)
                    matches += part.matched
        scope = replace(scope, records=block_scan.scanned, matches=matches, unsearched=block_scan.unsearched)
        if not matches and scope.is_complete and not wanted.is_empty:
            reasons = await why_captures_have_no_match(self.streams, self.workers, wanted)
            if reasons:
                scope = replace(scope, caveats=[*scope.caveats, no_matches_note(reasons)])
        return question.answer(result, scope)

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

    async def trail(self, value: str, window: Window) -> "Trail":
        """Returns the ids that a value leads to, in the records of `window`."""
        from k2tui.query.trails.follower import Follower, check_value

        check_value(value)
        follower = Follower(self.streams, self.workers, window)
        trails = [trail async for trail in follower.trails([self.scan.request.typed_value(value)])]
        return trails[-1]

    async def write_lines(
        self, wanted: Filter, form: LineFormat, write: Callable[[list[bytes]], Awaitable[None]]
    ) -> int:
        """Gives `write` the matches as lines, merged by time. Returns their number."""

        async def produce(stream: CapturedStream, put: Put[list[Printed]]) -> None:
            async with aclosing(BlockScan(form, [stream], self.workers, Selection(wanted)).parts()) as parts:
                async for part in parts:
                    if part:
                        await put(part.answer)

        names = [stream.name for stream in self.streams] if self.scan.names_streams else []
        form = form.for_streams(names, keyed=len(self.streams) > 1)
        producers = [partial(produce, stream) for stream in self.streams]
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

    def matches(self, stream: CapturedStream, wanted: Filter) -> AsyncGenerator[list[Record]]:
        """Yields one stream's matches in log order, a few thousand at a time. Use `aclosing`."""
        return selected_records(stream, self.workers, Selection(wanted))


@asynccontextmanager
async def open_download(request: ScanRequest, listener: ScanListener) -> AsyncIterator[Download]:
    """Reads the request's window. `download.scan.finish()` raises if that fell short."""
    async with Workers(patience=None) as workers:
        scan = Scan(request, listener, workers)
        async with scan.captured() as streams:
            yield Download(scan, streams, workers)
