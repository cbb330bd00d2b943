"""Captures that are kept from one question to the next, for a server that runs for hours."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NoReturn, Self

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.background import cancel_and_wait, run_together
from k2tui.capture import Capture, DiskCap
from k2tui.errors import CaptureFull, IncompleteRead, K2tuiError
from k2tui.model import Decoding, Window
from k2tui.query import CapturedStream, Workers
from k2tui.reading import MemoryBudget, Progress
from k2tui.reading.plan import MARGIN_MS
from k2tui.scanning.kept_read import KeptRead
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_price, format_size

IDLE_SECONDS = 3600.0

_CHECK_BILL_SECONDS = 0.01


@dataclass
class Fetched:
    """The captures that one question is asked of, and what it took to get them."""

    streams: list[CapturedStream] = field(default_factory=list)
    records: int = 0  # downloaded for this question
    notices: list[str] = field(default_factory=list)  # such as that a stream was read again, or failed


@dataclass(eq=False)
class _Kept:
    read: KeptRead
    is_second_try: bool = False  # the read before it had a gap, so a gap in this one is taken to be lasting
    used_at: float = field(default_factory=time.monotonic)

    @property
    def has_gaps(self) -> bool:
        return bool(self.read.snapshot().gaps)


class KeptStreams:
    """Reads for one question at a time, and asks nothing of K2 in between."""

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
        workers: Workers,
        decoding: Decoding,
        max_read: int,
        on_drop: Callable[[CapturedStream], None],
    ) -> None:
        self._catalogue = catalogue
        self._resources = resources
        self._workers = workers
        self._decoding = decoding
        self._max_read = max_read
        self._on_drop = on_drop
        self._cap = DiskCap(catalogue.settings.capture_limit)
        self._memory = MemoryBudget()
        self._turn = asyncio.Lock()
        self._kept: list[_Kept] = []
        self._reading: list[KeptRead] = []  # those that the present question waits for
        self._progress_before = Progress()  # theirs, when it began to wait
        self._why_dropped: dict[str, str] = {}  # by stream id, until the stream is read again
        self._dropped_bill = 0

    async def __aenter__(self) -> Self:
        self._dropping = asyncio.create_task(self._drop_idle())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._dropping.cancel()
        await asyncio.gather(cancel_and_wait(self._dropping), *(kept.read.close() for kept in self._kept))

    @property
    def billed_bytes(self) -> int:
        """What every read so far has asked K2 for."""
        return self._dropped_bill + sum(kept.read.snapshot().billed_bytes for kept in self._kept)

    @property
    def progress(self) -> Progress | None:
        """That of the reads that a question is waiting for, if there are any."""
        if not self._reading:
            return None
        now, before = Progress.total([read.snapshot() for read in self._reading]), self._progress_before
        return replace(now, records=now.records - before.records, bytes=now.bytes - before.bytes)

    @asynccontextmanager
    async def fetched(self, targets: Sequence[Target], window: Window) -> AsyncIterator[Fetched]:
        """Reads what is missing of the window. Raises only if nothing at all could be read."""
        async with self._turn:
            fetched = Fetched()
            chosen = await self._fetch(targets, window, fetched)
            try:
                _report_trouble([kept.read for kept in chosen], fetched)
                fetched.streams = [kept.read.stream for kept in chosen]
                yield fetched
            finally:
                for kept in chosen:
                    kept.used_at = time.monotonic()

    async def _fetch(self, targets: Sequence[Target], window: Window, fetched: Fetched) -> list[_Kept]:
        chosen = [await self._choose(target, window, fetched) for target in targets]
        await self._make_room(chosen)
        continued = [kept for kept in chosen if kept.read.snapshot().covered and not kept.has_gaps]
        await self._read([kept.read for kept in chosen], window, fetched)
        # If someone deletes a subscription between two questions, the records since then are in a gap.
        if broken := [kept for kept in continued if kept.has_gaps]:
            replacements = [await self._choose(kept.read.target, window, fetched) for kept in broken]
            await self._read([kept.read for kept in replacements], window, fetched)
            for kept, replacement in zip(broken, replacements, strict=True):
                chosen[chosen.index(kept)] = replacement
        await self._drop_narrower(chosen)
        return chosen

    async def _choose(self, target: Target, window: Window, fetched: Fetched) -> _Kept:
        """Returns a kept read that has the window or can go on to it, or else a new one."""
        planned = window
        if window.until_ms is not None and window.until_ms > self._catalogue.clock.now_ms() - MARGIN_MS:
            planned = replace(window, until_ms=None)  # a read goes that far past its window anyway
        own = [kept for kept in self._kept if kept.read.target.id == target.id]
        holders = [kept for kept in own if _spans(kept.read.window, window)]
        for kept in sorted(holders, key=lambda kept: not kept.read.has_replayed):
            if self._is_spent or not _needs_new_read(kept, window):
                kept.used_at = time.monotonic()
                return kept
        for kept in holders:
            await self._drop(kept, "its last read fell short")
        reason = self._why_dropped.pop(target.id, "")
        if not reason and any(kept.read.has_replayed for kept in own):
            reason = "the time that was kept does not hold this one"
        if reason and not self._is_spent:
            fetched.notices.append(f"{target.name} was read again, since {reason}.")
        capture = Capture(self._resources.scratch(), self._cap)
        read = KeptRead(
            target,
            planned,
            capture,
            self._decoding,
            self._catalogue,
            self._resources,
            self._workers,
            self._memory,
        )
        self._kept.append(_Kept(read, is_second_try=any(kept.has_gaps for kept in holders)))
        return self._kept[-1]

    async def _drop_narrower(self, chosen: Sequence[_Kept]) -> None:
        """Drops the captures that a wider one replaces. Until that is whole, they are still of use."""
        whole = {kept.read.target.id: kept for kept in chosen if not kept.read.snapshot().shortfall}
        for kept in list(self._kept):
            wider = whole.get(kept.read.target.id, kept)
            if wider is not kept and _spans(wider.read.window, kept.read.window):
                await self._drop(kept, "")

    async def _make_room(self, chosen: Sequence[_Kept]) -> None:
        """Drops other captures, the least recently used first, until half of the disk limit is free."""
        others = [kept for kept in self._kept if kept not in chosen]
        for kept in sorted(others, key=lambda kept: kept.used_at):
            if not self._cap.has_room(self._cap.limit_bytes // 2):
                await self._drop(kept, "its capture was dropped to make room on disk")

    async def _read(self, reads: list[KeptRead], window: Window, fetched: Fetched) -> None:
        self._reading = reads
        self._progress_before = Progress.total([read.snapshot() for read in reads])
        watcher = asyncio.create_task(self._watch_bill())
        try:
            if self._is_spent:
                await self._end_reads()
            await run_together(read.reach(window.until_ms) for read in reads)
        finally:
            watcher.cancel()
            self._reading = []
        fetched.records += sum(read.snapshot().records for read in reads) - self._progress_before.records

    @property
    def _is_spent(self) -> bool:
        return self.billed_bytes >= self._max_read

    async def _watch_bill(self) -> None:
        while not self._is_spent:
            await asyncio.sleep(_CHECK_BILL_SECONDS)
        await self._end_reads()

    async def _end_reads(self) -> None:
        amount = f"{format_size(self._max_read)} ({format_price(self._max_read)})"
        error = IncompleteRead(
            f"--max-read stopped it at {amount}, which is for the server's whole life.",
            "What was read can still be asked about. To read more, the user must restart the server.",
        )
        await asyncio.gather(*(kept.read.end(error) for kept in self._kept))

    async def _drop_idle(self) -> NoReturn:
        while True:
            first_used_at = min((kept.used_at for kept in self._kept), default=time.monotonic())
            await asyncio.sleep(first_used_at + IDLE_SECONDS - time.monotonic())
            async with self._turn:
                for kept in list(self._kept):
                    if time.monotonic() - kept.used_at >= IDLE_SECONDS:
                        await self._drop(kept, f"it was dropped after {format_duration(IDLE_SECONDS)} unused")

    async def _drop(self, kept: _Kept, reason: str) -> None:
        try:
            await kept.read.close()
        finally:
            self._kept.remove(kept)
            self._dropped_bill += kept.read.snapshot().billed_bytes
            if kept.read.snapshot().bytes:
                self._why_dropped[kept.read.target.id] = reason
            self._on_drop(kept.read.stream)


def _report_trouble(reads: Sequence[KeptRead], fetched: Fetched) -> None:
    """Adds a notice for each failure, gap and caveat. Streams with the same one share it."""
    names_by_notice: dict[str, list[str]] = {}
    for read in reads:
        progress = read.snapshot()
        notices = [f"Gap: {gap.reason}." for gap in progress.gaps]
        if progress.error:
            notices.append(str(progress.error))
        elif read.caveat:
            notices.append(read.caveat)
        for notice in dict.fromkeys(notices):
            names_by_notice.setdefault(notice, []).append(read.target.name)
    notices = [f"{', '.join(names)}: {notice}" for notice, names in names_by_notice.items()]
    if all(read.error and not read.snapshot().covered and not read.stream.capture for read in reads):
        raise K2tuiError("Nothing could be read, so there is no answer.", "\n".join(notices))
    fetched.notices += notices


def _spans(outer: Window, inner: Window) -> bool:
    return outer & inner == inner


def _needs_new_read(kept: _Kept, window: Window) -> bool:
    """Whether reading again may give a whole answer where this read cannot."""
    read = kept.read
    is_about_as_wide = _is_about_as_wide(window, read.window)
    if not read.has_replayed and not is_about_as_wide:
        return True  # a long read that was cancelled must not go on for a short question
    if isinstance(read.error, CaptureFull) and is_about_as_wide:
        return False
    if read.error and not read.holds(window.until_ms):
        return True
    return kept.has_gaps and not kept.is_second_try


def _is_about_as_wide(window: Window, held: Window) -> bool:
    """Allows for a start such as `3h`, which moves on from one question to the next."""
    later_start_ms = (window.since_ms or 0) - (held.since_ms or 0)
    return window.until_ms == held.until_ms and later_start_ms < MARGIN_MS
