"""Asks for the next batch as soon as the last begins to arrive, and hands them on in log order."""

from collections import deque
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from msgspec import Struct

from k2tui.reading.lease import Lease
from k2tui.reading.ordering import Unproven, clusters, in_log_order
from k2tui.reading.plan import MARGIN_MS
from k2tui.reading.sifting import Sifted
from k2tui.reading.waves import Waves

_MOST_IN_FLIGHT = 12
_MOST_TO_ORDER = 3  # they wait in memory, and more than this so close together are seldom provable
_WIDEST = 4
_SMALL_BYTES = 256_000  # so little means that the tail is near, and it is not kept waiting for the next reply


class Stretch(Struct, frozen=True):
    """An unbroken part of the log, already acked. With no batches it stands for an empty reply."""

    batches: Sequence[Sifted[Any]] = ()
    wanted: Sequence[Sifted[Any]] = ()  # those that hold wanted records, in log order
    size: int = 0
    lapsed: bool = False  # a lease may have expired, so these records or others may come again

    @property
    def count(self) -> int:
        return sum(batch.count for batch in self.batches)

    @property
    def is_small(self) -> bool:
        return self.size < _SMALL_BYTES


class Relay:
    def __init__(self, waves: Waves, held: list[list[Lease]]) -> None:
        self._waves = waves
        self._held: deque[tuple[Lease, bool]] = deque()  # each with whether it is the last of its cluster
        self._flying: deque[tuple[Lease, bool]] = deque()
        self._landed: list[Lease] = []
        self._recent_ids: deque[str | None] = deque(maxlen=256)
        self._width = 1
        self._hold(held)

    async def stretches(self) -> AsyncGenerator[Stretch]:
        while True:
            found_nothing = False
            if not self._held:
                wave, found_nothing = await self._waves.lease(self._width)
                self._width = self._next_width(wave)
                self._hold(clusters(wave))
            while self._held:
                lease, _ = self._held[0]
                lease.fetch()
                self._flying.append(self._held.popleft())
                drain = lease.size < _SMALL_BYTES and not self._held
                while self._flying and (drain or self._is_full or self._flying[0][0].task.done()):
                    if stretch := await self._land():
                        yield stretch
            while self._flying and (found_nothing or not self._waves.gate.is_open):
                if stretch := await self._land():
                    yield stretch
            if found_nothing:
                yield Stretch()

    def _hold(self, groups: list[list[Lease]]) -> None:
        self._held.extend((lease, lease is group[-1]) for group in groups for lease in group)

    @property
    def _is_full(self) -> bool:
        leases = [*self._landed, *(lease for lease, _ in self._flying)]
        is_heavy = sum(each.size for each in leases) > self._waves.link.tuning.bytes_in_flight
        return (is_heavy and len(self._flying) > 1) or len(self._flying) >= _MOST_IN_FLIGHT

    async def _land(self) -> Stretch | None:
        """Waits for the oldest batch in flight. Gives a stretch if that completes a cluster."""
        lease, completes = self._flying.popleft()
        await lease.task
        self._landed.append(lease)
        try:
            if sum(bool(each.task.result().wanted) for each in self._landed) > _MOST_TO_ORDER:
                raise Unproven
            if not completes:
                return None
            landed, self._landed = self._landed, []
            batches = [each for each in (lease.task.result() for lease in landed) if self._is_new(each)]
            lapsed = any([await each.has_lapsed() for each in landed])
            size = sum(each.size for each in landed)
            return Stretch(batches or [Sifted()], in_log_order(batches), size, lapsed)
        except Unproven:
            self._waves.wide_batches = lease.batches_before
            raise

    def _is_new(self, batch: Sifted[Any]) -> bool:
        """Repeats are told by their batch id, never by their content."""
        is_new = batch.batch_id not in self._recent_ids
        self._recent_ids.append(batch.batch_id)
        return is_new

    def _next_width(self, wave: list[Lease]) -> int:
        """Several at once only where round trips hold the read up and timestamps are likely to order them."""
        link, span = self._waves.link, self._waves.batch_span_ms
        is_distant = link.round_trip >= link.tuning.slow_round_trip
        waits_on_grants = self._width > 1 or all(lease.is_downloaded for lease, _ in self._flying)
        if not (wave and is_distant and waits_on_grants and span and span >= 3 * MARGIN_MS):
            return 1
        before_tail = (1000 * link.tuning.clock() - self._waves.starts[-1]) / span - 1
        in_memory = 0.8 * link.tuning.bytes_in_flight / max(wave[0].size, 1)
        enough = 2 + link.round_trip / link.tuning.sifting  # any more would only wait in memory
        return max(int(min(_WIDEST, before_tail, in_memory, enough)), 1)
