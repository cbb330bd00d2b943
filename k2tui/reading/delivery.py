"""Gives a read's records to its sink once each, and marks every place where that cannot be promised."""

from typing import Any

from k2tui.errors import K2tuiError
from k2tui.model import Gap
from k2tui.reading.bookmark import Bookmark
from k2tui.reading.plan import Plan
from k2tui.reading.progress import Meter, Phase
from k2tui.reading.relay import Stretch
from k2tui.reading.sifting import Sifted, Sink, sift

LAPSED = "a lease expired"

_QUICK_BYTES = 20_000  # sifting this little takes less time than sending it to another process


class Lapsed(K2tuiError):
    """A lease expired during a replay, so its subscription no longer delivers in order."""

    def __init__(self) -> None:
        super().__init__("Leases keep expiring before their batches are read.", "Try a faster connection.")


class Delivery:
    def __init__(self, plan: Plan, sink: Sink[Any], meter: Meter) -> None:
        self.bookmark = Bookmark()
        self.unbroken = 0  # how many of the last records delivered have no others between or after them
        self._plan = plan
        self._sink = sink
        self._meter = meter
        self._bodies: dict[str | None, bytearray] = {}  # of batches that the bookmark may lie within

    async def sift(self, body: bytearray, drop: int = 0) -> Sifted[Any]:
        arguments = body, self._plan.window, self._sink.transform, drop
        is_quick = len(body) < _QUICK_BYTES
        sifted: Sifted[Any] = sift(*arguments) if is_quick else await self._sink.compute(sift, *arguments)
        if self.bookmark.is_catching_up and sifted.wanted:
            self._bodies[sifted.batch_id] = body
        return sifted

    def rewind(self) -> None:
        self.bookmark.rewind()
        self._bodies.clear()

    async def put(self, stretch: Stretch) -> bool:
        """Returns whether the sink wants more."""
        for batch in stretch.wanted:
            if not await self._put(batch):
                return False
        if any(batch.count and not batch.wanted for batch in stretch.batches):
            self.unbroken = 0
        return True

    def interrupt(self, reason: str) -> None:
        """A replay that has delivered nothing simply starts again."""
        if self._meter.records or self._meter.phase is Phase.LIVE:
            self.mark(reason)

    def mark(self, reason: str) -> None:
        self._meter.gaps += (Gap(reason, self._meter.read_to_ms),)
        self.unbroken = 0
        self._sink.mark(self._meter.gaps[-1])

    async def _put(self, batch: Sifted[Any]) -> bool:
        if body := self._bodies.pop(batch.batch_id, None):
            batch = await self._without_repeats(batch, body)
        if not batch.wanted:
            return True
        wants_more = await self._sink.put(batch.take_shaped())
        self.unbroken = batch.unbroken + (self.unbroken if batch.unbroken == batch.count else 0)
        self.bookmark.advance(batch.wanted)
        self._meter.deliver(len(batch.wanted), self.bookmark.newest_ms)
        return wants_more

    async def _without_repeats(self, batch: Sifted[Any], body: bytearray) -> Sifted[Any]:
        drop = self.bookmark.already_delivered(batch.wanted)
        if self.bookmark.was_lost:
            self.bookmark.was_lost = False
            self.mark("records expired while the read started again")
        if drop == len(batch.wanted):
            return Sifted()
        return await self.sift(body, drop) if drop else batch
