"""The part of a read that one subscription serves: the seek, the replay and the tail."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from contextlib import aclosing

from k2tui.reading.delivery import LAPSED, Delivery, Lapsed
from k2tui.reading.ending import END_OF_WINDOW, STAMPING_MS, THE_LIMIT, Ending
from k2tui.reading.lease import Lease
from k2tui.reading.ordering import Untrusted, clusters
from k2tui.reading.plan import MARGIN_MS, SHORTEST_RETENTION_S, Plan, Source
from k2tui.reading.progress import Meter, Phase
from k2tui.reading.relay import Relay, Stretch
from k2tui.reading.seeking import seek
from k2tui.reading.waves import Waves

_FULL_BYTES = 5_000_000
_LONG_ABSENCE_MS = 60_000


class Passage:
    def __init__(self, source: Source, plan: Plan, waves: Waves, delivery: Delivery, meter: Meter) -> None:
        self._source = source
        self._plan = plan
        self._waves = waves
        self._link = waves.link
        self._delivery = delivery
        self._meter = meter
        self._newest_ms: int | None = None
        self._reached_ms = 0  # by the last stretch that held records
        self._disorder_ms = 0
        self._heard_ms: int | None = None
        self._empties = itertools.count(1)

    @property
    def has_seen_disorder(self) -> bool:
        return self._disorder_ms > MARGIN_MS / 2

    async def read(self, *, is_live: bool, may_skip: bool) -> str:
        """Returns why the read has ended."""
        relay = Relay(self._waves, [] if is_live else await self._find_start(may_skip))
        self._meter.enter(Phase.LIVE if is_live else Phase.REPLAYING)
        async with aclosing(relay.stretches()) as stretches:
            if not is_live:
                ending = await self._replay(stretches)
                if not self._plan.follow or ending in (THE_LIMIT, END_OF_WINDOW):
                    return ending
                self._waves.wide_batches = 0
                self._meter.enter(Phase.LIVE)
            return await self._tail(stretches)

    async def _find_start(self, may_skip: bool) -> list[list[Lease]]:
        since_ms = self._delivery.bookmark.newest_ms or self._plan.window.since_ms if may_skip else None
        asking = self._link.start(self._link.lag())
        first, _ = await self._waves.lease(1, None if since_ms is None else since_ms - MARGIN_MS)
        lag = await asking
        self._meter.expected_records = lag.count
        if lag.status == "unsupported":  # the sign of partitions, where a batch is no run of the log
            self._waves.wide_batches, since_ms = 0, None
        if since_ms is None:
            return clusters(first)
        # On a busy stream, a seek to the future would never end.
        since_ms = min(since_ms, round(1000 * self._link.tuning.clock()))
        return await seek(self._waves, self._meter, since_ms, first)

    async def _replay(self, stretches: AsyncGenerator[Stretch]) -> str:
        ending, reason = Ending(self._link, self._plan), None
        while not reason:
            stretch = await anext(stretches)
            if stretch.lapsed:
                raise Lapsed
            if not await self._take(stretch):
                return THE_LIMIT
            if stretch.count:
                reason = await ending.after_records(self._reached_ms, self._disorder_ms)
            elif not stretch.batches and not (reason := await ending.after_nothing()):
                await self._rest()
        self._meter.read_to(await self._link.created_ms())
        return reason

    async def _tail(self, stretches: AsyncGenerator[Stretch]) -> str:
        ending = Ending(self._link, self._plan)
        while True:
            stretch = await anext(stretches)
            if not await self._take(stretch):
                return THE_LIMIT
            if stretch.lapsed:
                self._delivery.mark(LAPSED)
            if not stretch.batches:
                self._meter.read_to(await self._link.now_ms())
            is_full = stretch.count >= self._link.tuning.batch_records or stretch.size > _FULL_BYTES
            self._meter.behind = is_full
            if is_full:
                continue
            if await ending.is_past_window(self._reached_ms if stretch.batches else None):
                return END_OF_WINDOW
            if stretch.is_small:
                await self._rest()

    async def _rest(self) -> None:
        await asyncio.sleep(self._link.tuning.poll.delay(next(self._empties)))

    async def _take(self, stretch: Stretch) -> bool:
        """Returns whether the sink wants more."""
        self._meter.began_ms = self._meter.began_ms or await self._link.created_ms()
        now_ms = await self._link.now_ms()
        self._check_retention(now_ms)
        batches = [batch for batch in stretch.batches if batch.count]
        if not batches:
            return True
        self._empties = itertools.count(1)
        oldest, newest = min(batch.oldest_ms for batch in batches), max(batch.newest_ms for batch in batches)
        before = oldest if self._newest_ms is None else self._newest_ms
        self._check_disorder(max(before - oldest, *(batch.disorder_ms for batch in batches)))
        self._newest_ms = max(before, newest)
        # A timestamp from the future says nothing of how far the read has come.
        self._reached_ms = newest if newest <= now_ms + STAMPING_MS else oldest
        wants_more = await self._delivery.put(stretch)
        self._meter.pass_over(oldest, self._reached_ms)
        self._meter.read_to(self._reached_ms + 1)
        return wants_more

    def _check_disorder(self, disorder_ms: int) -> None:
        worst_before, self._disorder_ms = self._disorder_ms, max(self._disorder_ms, disorder_ms)
        if disorder_ms <= MARGIN_MS / 2:
            return
        self._waves.wide_batches = 0
        if self._meter.phase is Phase.LIVE or not (self._meter.skipped_batches or self._waves.was_wide):
            return
        if not self._meter.records:
            raise Untrusted
        if worst_before <= MARGIN_MS < disorder_ms:
            self._delivery.mark("timestamps are over five minutes out of order, so read again with --no-skip")

    def _check_retention(self, now_ms: int) -> None:
        """K2 does not say when records expire before a subscription gets to them."""
        absence_ms, self._heard_ms = now_ms - (self._heard_ms or now_ms), now_ms
        is_live = self._meter.phase is Phase.LIVE
        retention = self._source.retention_seconds or (SHORTEST_RETENTION_S if is_live else None)
        place_ms = self._meter.read_to_ms
        if absence_ms <= _LONG_ABSENCE_MS or not retention or place_ms is None:
            return
        if max(place_ms, self._plan.window.since_ms or place_ms) < now_ms - 1000 * retention:
            self._delivery.mark("records may have expired while the read was held up")
