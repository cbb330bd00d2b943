"""A seek on a log that has none: the head of each batch is read, and those that must be too old are acked.

A batch that starts more than the margin before `since` is a *witness*: nothing before it can be wanted.
"""

import math
from collections import deque
from collections.abc import Sequence

from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import MARGIN_MS

_EPOCHS = 3  # for how many round trips a batch can be overtaken by those asked for after it


class Seek:
    """Rules out batches that lie before a witness."""

    def __init__(self, since_ms: int) -> None:
        self.cut_ms = since_ms - MARGIN_MS  # a witness starts before this
        self.witness_ms = -math.inf  # the start of the latest witness
        self._witness_tick = 0  # when the last witness was asked for

    def note_head(self, lease: BatchLease, first_ms: int) -> None:
        if first_ms < self.cut_ms:
            self.witness_ms = max(self.witness_ms, first_ms)
            self._witness_tick = max(self._witness_tick, lease.asked_tick)

    def rules_out(self, lease: BatchLease, margin_ms: int) -> bool:
        """Says whether a witness lies after `lease`: it starts so much later, or was asked for later."""
        if not (lease.head and lease.head.batch_id):
            return False  # it cannot be acked unread
        if lease.is_alone and lease.granted_tick < self._witness_tick:
            return True
        return lease.first_ms is not None and lease.first_ms < self.witness_ms - margin_ms


class HeadWatch:
    """Looks in the heads of batches for signs that timestamps, or leases, are not as skipping assumes.

    A batch may start before earlier ones without any disorder, if it fills a hole. But holes are filled
    oldest first, so none starts before all that came in the last few round trips.
    """

    def __init__(self) -> None:
        self._floors: deque[tuple[float, float]] = deque(maxlen=2 * _EPOCHS)  # from a tick on, a least start
        self._lows: deque[float] = deque([-math.inf] * _EPOCHS, maxlen=_EPOCHS)  # each epoch's least start
        self._epoch_tick = 0.0
        self._skipped: set[int] = set()

    def disorder_ms(self, lease: BatchLease, first_ms: int, unanswered: Sequence[BatchLease]) -> int:
        """Takes a new head, and returns the least disorder that it shows."""
        floor_ms = max((ms for tick, ms in self._floors if tick < lease.asked_tick), default=-math.inf)
        self._lows[-1] = min(self._lows[-1], first_ms)
        if all(other.asked_tick > self._epoch_tick for other in unanswered):
            self._epoch_tick = lease.granted_tick
            self._floors.append((lease.granted_tick, first_ms if lease.is_alone else min(self._lows)))
            self._lows.append(math.inf)
        return round(max(floor_ms - first_ms, 0))

    def note_skipped(self, lease: BatchLease) -> None:
        assert lease.head
        self._skipped.add(lease.head.fingerprint)

    def was_skipped(self, lease: BatchLease) -> bool:
        """Says whether a batch has come again, as it would if hanging up ended its lease."""
        return lease.head is not None and lease.head.fingerprint in self._skipped
