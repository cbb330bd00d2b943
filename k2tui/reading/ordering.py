"""Proves the order of batches, which K2 does not state.

A batch that is asked for alone is the oldest that is not leased, so it lies before all that are asked for
later. Batches that are in flight together can be told apart only by their timestamps. Worse, one of them may
reserve more than it returns and give the rest back. That leaves a *hole*: unleased records that lie before
batches which have already come.
"""

import itertools
import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from k2tui.api.wire import Head
from k2tui.reading.plan import CLOSE_MARGIN_MS, MARGIN_MS
from k2tui.reading.sink import DecodedBatch


class Stage(Enum):
    ASKED = auto()  # no reply has begun
    PEEKED = auto()  # its head was read, and it may yet be skipped
    QUEUED = auto()  # its head was read, and it waits for room to be downloaded
    LOADING = auto()
    LOADED = auto()


@dataclass(eq=False, slots=True)
class BatchLease:
    """One batch, from the request for it to its ack. Ticks number the events of a subscription."""

    worker: str
    count: int  # the most records that it asks for
    size: float = 0  # in bytes: expected, until it is loaded
    peek_before_ms: float = -math.inf  # if it starts before this, only its head is read
    stage: Stage = Stage.ASKED
    head: Head | None = None
    batch: DecodedBatch[Any] | None = None
    needs_order: bool = True

    asked_tick: int = 0
    granted_tick: float = math.inf
    is_alone: bool = False  # no other request was unanswered at any time that it was
    after_hole: bool = False  # a hole may lie before it
    cleared_tick: int = 0  # whatever is asked for from this tick on is known to lie after it

    was_refused: bool = False  # a try failed before it was granted, and may have given records back
    probes_since: int | None = None  # it looks for a batch that its worker was granted after this tick

    download: tuple[float, int] = 0, 0  # when it began, and how many were then under way
    is_acked: bool = False  # its ack has been sent
    renew_at: float = math.inf
    expires_at: float = math.inf

    @property
    def first_ms(self) -> int | None:
        return self.head.first_ms if self.head else None

    @property
    def batch_id(self) -> str:
        assert self.head
        assert self.head.batch_id
        return self.head.batch_id

    @property
    def is_peek(self) -> bool:
        """Whether only its head was asked for, wherever it may start."""
        return self.peek_before_ms == math.inf

    @property
    def takes_memory(self) -> bool:
        """Whether memory is taken, or set aside, for its records until they are delivered."""
        if self.stage is Stage.LOADED:
            return self.needs_order
        return self.stage is Stage.LOADING or (self.stage is Stage.ASKED and not self.is_peek)

    @property
    def is_blocked(self) -> bool:
        return self.after_hole and not self.cleared_tick


class BatchOrder:
    """The batches that have been asked for and not yet passed on, and what is known of their order."""

    def __init__(self, disorder_ms: int = 0) -> None:
        self.leases: list[BatchLease] = []
        self.disorder_ms = disorder_ms  # the most by which a record has been older than one before it
        self.tick = itertools.count(1).__next__

    def at(self, stage: Stage) -> list[BatchLease]:
        return [lease for lease in self.leases if lease.stage is stage]

    @property
    def has_hole(self) -> bool:
        return any(lease.is_blocked for lease in self.leases)

    @property
    def close_margin_ms(self) -> int:
        return max(CLOSE_MARGIN_MS, 4 * self.disorder_ms)

    def add(self, lease: BatchLease) -> None:
        unanswered = self.at(Stage.ASKED)
        for other in unanswered:
            other.is_alone = False
        lease.asked_tick, lease.is_alone = self.tick(), not unanswered
        self.leases.append(lease)

    def discard(self, lease: BatchLease) -> None:
        if lease in self.leases:
            self.leases.remove(lease)

    def note_hole(self, cause: BatchLease) -> None:
        """Takes note that `cause` may have given records back, which would lie just after it."""
        if cause.is_alone:
            return
        for lease in self.leases:
            overlaps = lease.asked_tick < cause.granted_tick and cause.asked_tick < lease.granted_tick
            if overlaps and not lease.after_hole and lease is not cause and not self.precedes(lease, cause):
                lease.after_hole = True

    def clear_holes(self) -> None:
        """Clears each batch that lies before one which was asked for later, and alone."""
        for alone in (lease for lease in self.leases if lease.is_alone and lease.head):
            for lease in self.leases:
                is_earlier = lease.granted_tick < alone.asked_tick
                if is_earlier and not lease.cleared_tick and self.precedes(lease, alone):
                    lease.cleared_tick = alone.asked_tick

    def clear_all_holes(self) -> None:
        """Clears every batch that has come, which is safe once K2 is known to have nothing more."""
        for lease in self.leases:
            if lease.is_blocked and lease.head:
                lease.cleared_tick = self.tick()

    def next_batch(self) -> BatchLease | None:
        """Returns the loaded batch that nothing else can lie before, if there is one."""
        ready = [lease for lease in self.at(Stage.LOADED) if not lease.is_blocked]
        for lease in sorted(ready, key=lambda lease: lease.first_ms or 0):
            if all(other is lease or self._may_go_before(lease, other) for other in self.leases):
                return lease
        return None

    def is_unprovable(self, lease: BatchLease) -> bool:
        """Says whether a batch that was just loaded can never be put in order with another that was."""
        rivals = (other for other in self.at(Stage.LOADED) if other is not lease and other.needs_order)
        return lease.needs_order and not all(
            self.is_before(lease, other) or self.is_before(other, lease) for other in rivals
        )

    def is_before(self, lease: BatchLease, other: BatchLease) -> bool:
        """Says whether `lease` lies before `other`, by either proof, if no hole is yet to be found."""
        return _was_asked_after(other, lease) or self.precedes(lease, other)

    def precedes(self, lease: BatchLease, other: BatchLease) -> bool:
        """Says whether timestamps show that `lease` lies before `other`."""
        oldest = lease.batch.oldest_ms if lease.batch else lease.first_ms
        newest = other.batch.newest_ms if other.batch else other.first_ms
        if oldest is None or newest is None:
            return False
        if_reversed = newest - oldest  # the disorder that the other order would need
        if not (lease.batch and other.batch):
            return if_reversed > MARGIN_MS
        if_so = lease.batch.newest_ms - other.batch.oldest_ms
        # One late record makes a batch start too early, but cannot move its end.
        ends_first = lease.batch.newest_ms <= other.batch.newest_ms
        is_plausible = (if_so < CLOSE_MARGIN_MS and ends_first) or if_reversed > MARGIN_MS
        return is_plausible and if_reversed > max(self.close_margin_ms, 4 * if_so)

    def _may_go_before(self, lease: BatchLease, other: BatchLease) -> bool:
        if _was_asked_after(other, lease):
            return True
        if other.is_alone and other.granted_tick < lease.asked_tick:
            return False
        if other.batch and not (lease.needs_order and other.needs_order):
            return not self.precedes(other, lease)
        return self.precedes(lease, other)


def _was_asked_after(later: BatchLease, lease: BatchLease) -> bool:
    """Says whether `later` was asked for at a time when nothing before `lease` was left to be had."""
    if lease.after_hole:
        return 0 < lease.cleared_tick <= later.asked_tick
    return lease.granted_tick < later.asked_tick
