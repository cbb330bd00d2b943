"""Leases batches a wave at a time. Each wave lies after the last, since it is asked for after that began."""

from collections import deque

from k2tui.reading.gate import Gate
from k2tui.reading.lease import Lease, Sift
from k2tui.reading.link import Link
from k2tui.reading.ordering import start_of
from k2tui.reading.progress import Meter

_PACE_OVER = 8  # batches


class Waves:
    """Only the first `wide_batches` of the subscription may be asked for side by side."""

    def __init__(self, link: Link, meter: Meter, sift: Sift, wide_batches: float, gate: Gate) -> None:
        self.link = link
        self.gate = gate
        self.wide_batches = wide_batches
        self.granted = 0
        self.was_wide = False
        self.starts: deque[int] = deque(maxlen=_PACE_OVER + 1)  # of the latest batches, in rising order
        self._meter = meter
        self._sift = sift

    async def lease(self, width: int, peek_before_ms: float | None = None) -> tuple[list[Lease], bool]:
        """The batches that were granted, and whether any request found nothing."""
        await self.gate.pass_through()
        width = int(max(min(width, self.wide_batches - self.granted), 1))
        asked = [Lease(self.link, self._meter, self._sift, peek_before_ms) for _ in range(width)]
        for lease in asked:
            lease.batches_before = self.granted
            await lease.granted()
        wave = [lease for lease in asked if lease.head]
        self.granted += len(wave)
        self.was_wide |= len(wave) > 1
        self.starts.extend(sorted(start for start in map(start_of, wave) if start is not None))
        return wave, len(wave) < width

    @property
    def batch_span_ms(self) -> float | None:
        """The time that a batch has lately covered."""
        return (self.starts[-1] - self.starts[0]) / (len(self.starts) - 1) if len(self.starts) > 1 else None
