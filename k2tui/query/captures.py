"""The driver over captures: keeps a query's answer up to date, and shares recent ones between searches."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Generic, Protocol

from msgspec import Struct

from k2tui.capture import Capture
from k2tui.capture.saved import SavedStream
from k2tui.errors import K2tuiError
from k2tui.filters import EVERYTHING, Filter, narrowing
from k2tui.model import Decoding, Window
from k2tui.query.base import A, Query, named_caveats
from k2tui.query.block_scan import BlockScan, KnownMatches, Selection
from k2tui.query.matches import FindRows
from k2tui.query.pool import Workers

_RECENT_QUERIES = 10  # a stream keeps so many that no search is using, at a bit a row each

_SharedKey = tuple[Hashable, ...]


class ReadState(Protocol):
    """The part of a read's progress that answers depend on."""

    @property
    def covered(self) -> Window | None: ...
    @property
    def shortfall(self) -> str: ...
    @property
    def caveat(self) -> str: ...


class CapturedStream:
    """One stream's capture, how its content is read, and the answers that its searches share."""

    def __init__(
        self,
        capture: Capture,
        name: str = "",
        decoding: Decoding = Decoding(),  # noqa: B008
        progress: Callable[[], ReadState] | None = None,
    ) -> None:
        self.capture = capture
        self.name = name
        self.decoding = decoding
        self.marks: Mapping[int, str] = {}  # each marked row's note
        self.saved = SavedStream(name)  # what its file says, if it is from one
        self._progress = progress
        self._shared: dict[_SharedKey, LiveQuery[Any]] = {}  # the one used last is last
        self._users: dict[LiveQuery[Any], int] = {}

    @property
    def decoding(self) -> Decoding:
        return self.capture.decoding

    @decoding.setter
    def decoding(self, decoding: Decoding) -> None:
        self.capture.decoding = decoding

    @property
    def covered(self) -> Window | None:
        """The time for which the capture has every record, apart from its gaps."""
        return self.saved.covered or (self._progress().covered if self._progress else None)

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the capture lacks, for every answer that is given from it."""
        sentences = list(self.saved.caveats)
        if self._progress:
            progress = self._progress()
            sentences += [progress.shortfall, progress.caveat]
        return list(filter(None, [*sentences, self.capture.loss]))

    def share(self, query: Query[A], workers: Workers, wanted: Filter, near: int = 0) -> "LiveQuery[A]":
        """Returns a running query, which goes on from where it was if it is a recent one. Release it."""
        key = self._key(type(query), wanted)
        live = self._shared.pop(key, None)
        if live is None or live.error:
            live = LiveQuery(query, [self], workers, wanted, near=near)
        live.resume()
        self._shared[key] = live
        self._users[live] = self._users.get(live, 0) + 1
        return live

    def release(self, live: "LiveQuery[Any]") -> None:
        if users := self._users.pop(live, 1) - 1:
            self._users[live] = users
            return
        live.close()
        unused = [key for key, each in self._shared.items() if each not in self._users]
        # A filter that was typed through is dropped before one that was waited for.
        unused.sort(key=lambda key: self._shared[key].has_caught_up_once)
        for key in unused[:-_RECENT_QUERIES]:
            del self._shared[key]

    def known_matches(self, wanted: Filter) -> KnownMatches | None:
        """Returns the recent matches that leave the fewest rows to be searched for `wanted`, if any help."""
        best, fewest = None, len(self.capture)
        for key, live in self._shared.items() if wanted.conditions else ():
            if key == self._key(FindRows, live.filter) and (rest := narrowing(wanted, live.filter)):
                known = KnownMatches(live.answer, live.answered_rows(self), rest)
                left = len(known.matches.rows) + max(self.capture.end_row - len(known.rows), 0)
                if left < fewest or (left == fewest and not rest.conditions):
                    best, fewest = known, left
        return best

    def close(self) -> None:
        """Ends the shared queries and deletes the capture."""
        for live in self._shared.values():
            live.close()
        self._shared.clear()
        self.capture.close()

    def _key(self, kind: type, wanted: Filter) -> _SharedKey:
        marks = frozenset(self.marks) if wanted.reads_marks else None
        return kind, frozenset(wanted.conditions), wanted.window, self.decoding, marks


def stream_caveats(streams: Sequence[CapturedStream]) -> list[str]:
    return named_caveats([(stream.name, stream.caveats) for stream in streams])


class ScanProgress(Struct, frozen=True):
    scanned: int
    total: int
    unsearched: int = 0  # records that the filter could search only in part
    error: K2tuiError | None = None  # why it stopped; the answer covers what was scanned until then

    @property
    def done(self) -> bool:
        return self.scanned >= self.total or self.error is not None


class LiveQuery(Generic[A]):
    """Keeps `answer` up to date as records arrive. It starts at once, in the running event loop.

    With `spread`, an answer that is not yet done is that of an even sample of the records.
    """

    def __init__(
        self,
        query: Query[A],
        streams: Sequence[CapturedStream],
        workers: Workers,
        wanted: Filter = EVERYTHING,
        *,
        near: int = 0,
        spread: bool = False,
    ) -> None:
        self.filter = wanted
        self.answer = query.answer(())
        self.has_caught_up_once = False
        self.error: Exception | None = None
        self._query = query
        self._scan = BlockScan(
            query, streams, workers, Selection(wanted), near=near, spread=spread, follow=True
        )
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_open = False
        self.resume()

    def progress(self) -> ScanProgress:
        if self.error is not None and not isinstance(self.error, K2tuiError):
            raise self.error  # a bug, which must not pass for a scan that never ends
        total = sum(len(each.capture) for each in self._scan.streams)
        return ScanProgress(self._scan.scanned, total, self._scan.unsearched, self.error)

    def answered_rows(self, stream: CapturedStream) -> range:
        """Returns the rows that have been answered for, which are one run unless the scan is spread."""
        return self._scan.streams[stream].answered

    async def wait(self, enough: Callable[[], bool] = lambda: False) -> None:
        """Waits until it has caught up with the captures, failed or been closed, or there is `enough`."""
        while self._is_open and not (self.progress().done or enough()):
            self._changed.clear()
            await self._changed.wait()

    def close(self) -> None:
        """Stops scanning, and keeps the answer so far."""
        if self._is_open and self._task:
            self._is_open = False
            for stream in self._scan.streams:
                stream.capture.listeners.remove(self._arrived.set)
            self._task.cancel()
            self._changed.set()

    def resume(self) -> None:
        """Goes on from where it was closed."""
        if not self._is_open:
            self._is_open = True
            for stream in self._scan.streams:
                stream.capture.listeners.append(self._arrived.set)
            self._task = asyncio.create_task(self._follow(self._task))

    async def _follow(self, closed: asyncio.Task[None] | None) -> None:
        if closed and not closed.done():
            await asyncio.wait([closed])  # it has yet to put its unfinished jobs back
        try:
            while True:
                self._arrived.clear()
                was_busy = False
                async with aclosing(self._scan.parts()) as parts:
                    async for part in parts:
                        was_busy = True
                        if part:
                            self.answer = self._query.merge(self.answer, part.answer)
                        self._changed.set()
                self.has_caught_up_once = True
                self._changed.set()
                if was_busy:
                    await asyncio.sleep(self._query.rest_seconds)
                await self._arrived.wait()
        except Exception as error:  # noqa: BLE001 - `progress` reports it
            self.error = error
            self._changed.set()
