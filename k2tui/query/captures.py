"""The driver over captures: keeps a query's answer up to date, and shares recent ones between searches."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import aclosing
from copy import deepcopy
from typing import Any, Generic, Protocol

from msgspec import Struct

from k2tui.capture import Capture
from k2tui.capture.saved import SavedStream
from k2tui.capture.visible import visible_text
from k2tui.errors import K2tuiError
from k2tui.filters import EVERYTHING, Filter, narrowing
from k2tui.model import Decoding, Window
from k2tui.query.base import A, Query, Reach, named_caveats
from k2tui.query.block_scan import BlockScan, KnownMatches, Selection
from k2tui.query.content_report import ContentReport
from k2tui.query.even_sample import even_sample
from k2tui.query.matches import FindRows
from k2tui.query.pool import Workers

_RECENT_QUERIES = 10  # a stream keeps so many that no search is using, at a bit a row each
_TRIAL_SECONDS = 0.1  # of scanning, which show how long the whole scan will take
_SMALLEST_SAMPLE, _LARGEST_FIRST_SAMPLE = 20_000, 200_000
_LARGEST_SAMPLED_SHARE = 0.25  # a larger sample would take nearly as long as the whole scan
_SAMPLE_GROWTH = 5

_SharedKey = tuple[Hashable, ...]


class ReadState(Protocol):
    """The part of a read's progress that answers depend on."""

    @property
    def covered(self) -> Window | None: ...
    @property
    def shortfall(self) -> str: ...
    @property
    def caveat(self) -> str: ...
    @property
    def is_loading(self) -> bool: ...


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
        if self.saved.covered:
            return self.saved.covered
        if self._progress:
            return self._progress().covered
        return None

    @property
    def is_loading(self) -> bool:
        """Whether past records are still on their way."""
        return self._progress is not None and self._progress().is_loading

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the capture lacks, for every answer that is given from it."""
        # A file's caveat may quote the filter that it was saved with.
        sentences = [visible_text(caveat, self.decoding.masking) for caveat in self.saved.caveats]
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
        users = self._users.pop(live, 1) - 1
        if users:
            self._users[live] = users
            return
        live.close()
        unused = [key for key, shared in self._shared.items() if shared not in self._users]
        # A scan that never finished, as of a half-typed filter, is dropped first.
        unused.sort(key=lambda key: self._shared[key].has_caught_up_once)
        for key in unused[:-_RECENT_QUERIES]:
            del self._shared[key]

    def known_matches(self, wanted: Filter) -> KnownMatches | None:
        """Returns the recent matches that leave the fewest rows to be searched for `wanted`, if any help."""
        if not wanted.conditions:
            return None
        best, fewest = None, len(self.capture)
        for key, live in self._shared.items():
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
        if wanted.reads_marks:
            marks = frozenset(self.marks)
        else:
            marks = None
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

    By default, an unfinished answer is for the rows scanned so far, and so favours some streams and times.
    With `spread`, that answer is never shown. Instead, if the scan will take more than `patience`
    seconds, `answer` is first that of an even sample of the records, for which `early_query` may stand in.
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
        patience: float = 0.5,
        early_query: Query[A] | None = None,
    ) -> None:
        self.filter = wanted
        self.has_caught_up_once = False
        self.error: Exception | None = None
        self._query = query
        self._streams = list(streams)
        self._workers = workers
        self._scan = BlockScan(query, streams, workers, Selection(wanted), near=near, follow=True)
        self._total = query.answer(())
        self._spread = spread
        self._patience = patience
        self._early_query = query
        if spread:
            self._early_query = deepcopy(early_query or query)  # `merge` may change a query
        self._early = self._early_query.answer(())
        self._early_share = 0.0
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_open = False
        self.resume()

    @property
    def answer(self) -> A:
        if self._is_early:
            return self._early
        return self._total

    @property
    def share(self) -> float:
        """With `spread`, the share of the records that `answer` is from: 0 for none yet, and 1 for all."""
        if self._is_early:
            return self._early_share
        return 1.0

    @property
    def _is_early(self) -> bool:
        return self._spread and self._scan.backlog > 0 and self._scan.scanned < self._records

    @property
    def _records(self) -> int:
        return sum(len(stream.capture) for stream in self._streams)

    def progress(self) -> ScanProgress:
        if self.error is not None and not isinstance(self.error, K2tuiError):
            raise self.error  # a bug, which must not pass for a scan that never ends
        return ScanProgress(self._scan.scanned, self._records, self._scan.unsearched, self.error)

    @property
    def content(self) -> ContentReport:
        """What could not be decoded, of the records that it has been through."""
        return self._scan.content

    def answered_rows(self, stream: CapturedStream) -> range:
        """Returns the rows that have been scanned."""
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
            if self._is_early and not self._early_share:
                await self._answer_early()
            while True:
                self._arrived.clear()
                was_busy = await self._scan_on()
                self.has_caught_up_once = True
                self._changed.set()
                if was_busy:
                    await asyncio.sleep(self._query.rest_seconds)
                await self._arrived.wait()
        except Exception as error:  # noqa: BLE001 - `progress` reports it
            self.error = error
            self._changed.set()

    async def _scan_on(self, deadline: float = math.inf) -> bool:
        """Scans until it has caught up or the deadline has passed. Returns whether there was any work."""
        was_busy = False
        async with aclosing(self._scan.parts()) as parts:
            async for part in parts:
                was_busy = True
                if part:
                    self._total = self._query.merge(self._total, part.answer)
                self._changed.set()
                if time.monotonic() >= deadline:
                    break
        return was_busy

    async def _answer_early(self) -> None:
        """Answers for a sample if the scan will be long, and for a larger one if it will be very long."""
        started, backlog = time.monotonic(), self._scan.backlog
        await self._scan_on(started + _TRIAL_SECONDS)
        seconds, scanned = time.monotonic() - started, max(backlog - self._scan.backlog, 1)
        if self._scan.backlog * seconds / scanned <= self._patience:
            await self._scan_on(started + self._patience)  # the first blocks may have been the quick ones
        if not self._is_early:
            return
        affordable = int(scanned / max(seconds, _TRIAL_SECONDS) * self._patience / 2)
        size = min(max(affordable, _SMALLEST_SAMPLE), _LARGEST_FIRST_SAMPLE)
        await self._answer_sample(size)
        if 0 < self._early_share * _SAMPLE_GROWTH**2 <= _LARGEST_SAMPLED_SHARE:
            await self._answer_sample(size * _SAMPLE_GROWTH)

    async def _answer_sample(self, size: int) -> None:
        query = deepcopy(self._early_query)
        if query.reach is Reach.ALL:
            window = Window()
        else:
            window = self.filter.window
        sample = even_sample([stream.capture for stream in self._streams], window, size)
        if sample.share > _LARGEST_SAMPLED_SHARE:
            return
        scan = BlockScan(query, self._streams, self._workers, Selection(self.filter), sample=sample)
        answer = query.answer(())
        async with aclosing(scan.parts()) as parts:
            async for part in parts:
                if part:
                    answer = query.merge(answer, part.answer)
        self._early, self._early_share = answer, sample.share
        self._changed.set()
