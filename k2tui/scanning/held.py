"""Asks questions of records that are held in captures."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from k2tui.filters import Filter
from k2tui.model import Record, Window
from k2tui.query import CapturedStream, Query, Selection, Workers, selected_records
from k2tui.query.block_scan import BlockScan
from k2tui.query.captures import stream_caveats
from k2tui.query.no_matches import filter_notes, no_matches_note, why_captures_have_no_match
from k2tui.query.within import WithinWindow
from k2tui.questions.answer import Answer
from k2tui.questions.base import Question, Scope, StreamCoverage
from k2tui.scanning.request import ScanRequest

if TYPE_CHECKING:
    from k2tui.query.trails.follower import Trail


class HeldRecords:
    """The records of some captures. With a `window`, an answer is the same as if only that had been read."""

    def __init__(
        self,
        streams: Sequence[CapturedStream],
        workers: Workers,
        request: ScanRequest,
        window: Window,
        *,
        names_streams: bool,
    ) -> None:
        self.streams = streams
        self.workers = workers
        self._request = request
        self._window = window
        self._names_streams = names_streams

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the records lack."""
        return stream_caveats(self.streams)

    def within_window(self, wanted: Filter) -> Filter:
        return replace(wanted, window=wanted.window & self._window)

    async def ask(self, question: Question[Any], wanted: Filter) -> Answer:
        question.check(wanted)
        scope = Scope(
            filter=wanted,
            streams=[StreamCoverage.of_capture(stream) for stream in self.streams],
            names_streams=self._names_streams,
            caveats=self.caveats,
            is_complete=not self.caveats,
        )
        if self._window == Window():
            result, scope = await self._scan(question.query(scope), scope)
        else:
            query = WithinWindow(question.query(scope), self._window, wanted)
            (result, records), scope = await self._scan(query, scope)
            scope = replace(scope, records=records)
        notes = await self._notes_on_filter(scope)
        return question.answer(result, replace(scope, caveats=[*scope.caveats, *notes]))

    async def trail(self, value: str, window: Window) -> "Trail":
        """Returns the ids that a value leads to, in the records of `window`."""
        from k2tui.query.trails.follower import Follower, check_value

        check_value(value)
        follower = Follower(self.streams, self.workers, window)
        trails = [trail async for trail in follower.trails([self._request.typed_value(value)])]
        return trails[-1]

    def matches(self, stream: CapturedStream, wanted: Filter) -> AsyncGenerator[list[Record]]:
        """Yields one stream's matches in log order, a few thousand at a time. Use `aclosing`."""
        return selected_records(stream, self.workers, Selection(self.within_window(wanted)))

    async def _scan(self, query: Query[Any], scope: Scope) -> tuple[Any, Scope]:
        """Returns the query's result, and the scope with its counts."""
        result = query.answer(())
        matches = 0
        scan = BlockScan(query, self.streams, self.workers, Selection(self.within_window(scope.filter)))
        async with aclosing(scan.parts()) as parts:
            async for part in parts:
                if part:
                    result = query.merge(result, part.answer)
                    matches += part.matched
        return result, replace(
            scope,
            records=scan.scanned,
            matches=matches,
            unsearched=scan.unsearched,
            undecoded_note=scan.content.undecoded_note,
        )

    async def _notes_on_filter(self, scope: Scope) -> list[str]:
        """Says why nothing matched, or which terms probably do not mean what was intended."""
        if scope.filter.is_empty:
            return []
        wanted = self.within_window(scope.filter)
        if scope.matches:
            return await filter_notes(self.streams, self.workers, wanted)
        if not scope.is_complete:
            return []
        reasons = await why_captures_have_no_match(self.streams, self.workers, wanted)
        if not reasons:
            return []
        return [no_matches_note(reasons)]
