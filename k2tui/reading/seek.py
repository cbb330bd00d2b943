"""Skips to the window's start on a log that has no seek, by reading only the head of each batch.

The *cutoff* is `since` less the margin for disorder. A batch that starts before the cutoff is a *witness*:
no record that lies before it can be in the window, so earlier batches are acked unread.
"""

import math
from collections import deque
from collections.abc import Sequence

from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import MARGIN_MS

_OVERTAKING_ROUNDS = 3  # for how many round trips a batch can be overtaken by those asked for after it


class Seek:
    """Keeps the latest witness, and rules out the batches that lie before it."""

    def __init__(self, since_ms: int) -> None:
        self.cutoff_ms = since_ms - MARGIN_MS
        self.witness_ms = -math.inf  # the first timestamp of the latest witness
        self._witness_tick = 0  # when the last witness was asked for

    def note_head(self, lease: BatchLease, first_ms: int) -> None:
        if first_ms < self.cutoff_ms:
            self.witness_ms = max(self.witness_ms, first_ms)
            self._witness_tick = max(self._witness_tick, lease.asked_tick)

    def rules_out(self, lease: BatchLease, margin_ms: int) -> bool:
        """Returns whether `lease` is known to lie before a witness, and so can be acked unread."""
        if not (lease.head and lease.head.batch_id):
            return False  # an ack needs the batch's id
        # A batch that was asked for alone lies before all that were asked for after it came.
        if lease.is_alone and lease.granted_tick < self._witness_tick:
            return True
        return lease.first_ms is not None and lease.first_ms < self.witness_ms - margin_ms


class HeadWatch:
    """Looks in the heads of batches for disorder, and for batches that come again after they were skipped.

    A batch that fills a hole starts before batches that came earlier, which is no disorder. But K2 fills
    holes oldest first, so no batch should start before all those of the last few round trips. A *round*
    ends when every consume that was in flight at its start has been answered.
    """

    def __init__(self) -> None:
        # Pairs of a tick and a time: a batch asked for after the tick should not start before the time.
        self._floors: deque[tuple[float, float]] = deque(maxlen=2 * _OVERTAKING_ROUNDS)
        self._earliest_in_round = deque([-math.inf] * _OVERTAKING_ROUNDS, maxlen=_OVERTAKING_ROUNDS)
        self._round_tick = 0.0  # when the present round began
        self._skipped_fingerprints: set[int] = set()

    def disorder_ms(self, lease: BatchLease, first_ms: int, unanswered: Sequence[BatchLease]) -> int:
        """Takes the first timestamp of a new batch, and returns the least disorder that would explain it."""
        floors = [floor_ms for tick, floor_ms in self._floors if tick < lease.asked_tick]
        highest_floor_ms = max(floors, default=-math.inf)
        self._earliest_in_round[-1] = min(self._earliest_in_round[-1], first_ms)
        if all(other.asked_tick > self._round_tick for other in unanswered):
            self._begin_round(lease, first_ms)
        return round(max(highest_floor_ms - first_ms, 0))

    def note_skipped(self, lease: BatchLease) -> None:
        assert lease.head
        self._skipped_fingerprints.add(lease.head.fingerprint)

    def was_skipped(self, lease: BatchLease) -> bool:
        """Returns whether a skipped batch has come again, as it would if hanging up ended its lease."""
        return lease.head is not None and lease.head.fingerprint in self._skipped_fingerprints

    def _begin_round(self, lease: BatchLease, first_ms: int) -> None:
        # No hole lies before a batch that was asked for alone.
        floor_ms = first_ms if lease.is_alone else min(self._earliest_in_round)
        self._floors.append((lease.granted_tick, floor_ms))
        self._earliest_in_round.append(math.inf)
        self._round_tick = lease.granted_tick
