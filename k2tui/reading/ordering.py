"""Proves the order of batches, which K2 does not state.

A batch that is asked for *alone* is the oldest that is not leased, so it lies before all that are asked for
later. Batches that are in flight together can be told apart only by their timestamps. Worse, one of them may
reserve more than it returns and give the rest back. That leaves a *hole*: unleased records that lie before
batches which have already come.

A *tick* is a counter that orders the requests and replies of one subscription.
"""

import itertools
import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from k2tui.api.wire import Head
from k2tui.reading.batch import DecodedBatch
from k2tui.reading.plan import CLOSE_MARGIN_MS, MARGIN_MS

_SAFETY_FACTOR = 4  # an order is ruled out if it needs this many times the disorder that is known


class Stage(Enum):
    ASKED = auto()  # no reply has begun
    PEEKED = auto()  # only its head was read, and it may yet be skipped
    QUEUED = auto()  # only its head was read, and it waits for memory to be downloaded into
    LOADING = auto()  # it is being downloaded or decoded
    LOADED = auto()  # it was decoded, or skipped, and needs only its ack


@dataclass(eq=False, slots=True)
class BatchLease:
    """One batch, from the request for it until its ack."""

    worker: str
    count: int  # the most records that it asks for
    size: float = 0  # in bytes; an estimate until it is loaded
    peek_before_ms: float = -math.inf  # if it starts before this time, only its head is read
    stage: Stage = Stage.ASKED
    head: Head | None = None
    batch: DecodedBatch[Any] | None = None
    needs_order: bool = True  # it must wait for the batches before it

    asked_tick: int = 0
    granted_tick: float = math.inf  # when its reply began
    is_alone: bool = False  # no other consume was unanswered while this one was
    may_follow_hole: bool = False
    cleared_tick: int = 0  # if not 0, the hole is filled, and batches asked for from then on lie after it

    was_refused: bool = False  # a try failed before it was granted, and may have left a hole
    refusals_to_doubt: int = 0  # how many more replies of "no free lease" will be retried
    recheck_since_tick: int | None = None  # set on a recheck: its worker has been idle since this tick

    download_began_at: float = 0
    downloads_at_start: int = 0  # how many were under way when its own began, with its own
    is_ack_sent: bool = False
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
        """Whether only its head will be read, wherever it starts."""
        return self.peek_before_ms == math.inf

    @property
    def is_recheck(self) -> bool:
        """Whether it looks for a batch that K2 leased to its worker unseen. See workers.py."""
        return self.recheck_since_tick is not None

    @property
    def takes_memory(self) -> bool:
        """Whether its records are in memory and not yet delivered, or memory is set aside for them."""
        if self.stage is Stage.LOADED:
            return self.needs_order
        if self.stage is Stage.ASKED:
            return not self.is_peek
        return self.stage is Stage.LOADING

    @property
    def is_blocked(self) -> bool:
        """Whether it must wait, because a hole before it may not be filled yet."""
        return self.may_follow_hole and not self.cleared_tick


class BatchOrder:
    """The batches that have been asked for and not yet passed on, and what is known of their order."""

    def __init__(self, disorder_ms: int = 0) -> None:
        self.leases: list[BatchLease] = []
        self.disorder_ms = disorder_ms  # the most by which a record has been older than one before it
        self._ticks = itertools.count(1)

    def next_tick(self) -> int:
        return next(self._ticks)

    def at(self, stage: Stage) -> list[BatchLease]:
        return [lease for lease in self.leases if lease.stage is stage]

    @property
    def has_hole(self) -> bool:
        return any(lease.is_blocked for lease in self.leases)

    @property
    def close_margin_ms(self) -> int:
        """The most disorder that is plausible, going by what has been seen."""
        return max(CLOSE_MARGIN_MS, _SAFETY_FACTOR * self.disorder_ms)

    def add(self, lease: BatchLease) -> None:
        """Takes a consume that is about to be sent."""
        unanswered = self.at(Stage.ASKED)
        for other in unanswered:
            other.is_alone = False
        lease.is_alone = not unanswered
        lease.asked_tick = self.next_tick()
        self.leases.append(lease)

    def discard(self, lease: BatchLease) -> None:
        if lease in self.leases:
            self.leases.remove(lease)

    def note_hole(self, cause: BatchLease) -> None:
        """Notes that `cause` may have given records back, and blocks the batches that may lie after them."""
        if cause.is_alone:
            return  # no batch has passed those records, so they simply come next
        for lease in self.leases:
            if lease is cause or lease.may_follow_hole:
                continue
            was_in_flight_too = (
                lease.asked_tick < cause.granted_tick and cause.asked_tick < lease.granted_tick
            )
            if was_in_flight_too and not self.is_before_by_time(lease, cause):
                lease.may_follow_hole = True

    def clear_holes(self) -> None:
        """Clears each batch that lies before one which was asked for later, and alone.

        That later batch began at the oldest unleased record, so no hole was left before it.
        """
        lone_leases = [lease for lease in self.leases if lease.is_alone and lease.head]
        for lone in lone_leases:
            for lease in self.leases:
                came_earlier = lease.granted_tick < lone.asked_tick
                if came_earlier and not lease.cleared_tick and self.is_before_by_time(lease, lone):
                    lease.cleared_tick = lone.asked_tick

    def clear_all_holes(self) -> None:
        """Clears every batch that has come, which is safe once K2 is known to have nothing more."""
        for lease in self.leases:
            if lease.is_blocked and lease.head:
                lease.cleared_tick = self.next_tick()

    def next_batch(self) -> BatchLease | None:
        """Returns the loaded batch that nothing else can lie before, if there is one."""
        ready = [lease for lease in self.at(Stage.LOADED) if not lease.is_blocked]
        for lease in sorted(ready, key=lambda lease: lease.first_ms or 0):
            if all(self._may_go_before(lease, other) for other in self.leases if other is not lease):
                return lease
        return None

    def cannot_be_ordered(self, lease: BatchLease) -> bool:
        """Returns whether a batch that was just loaded can never be put in order with another loaded one."""
        if not lease.needs_order:
            return False
        for other in self.at(Stage.LOADED):
            if other is lease or not other.needs_order:
                continue
            if not self.is_before(lease, other) and not self.is_before(other, lease):
                return True
        return False

    def is_before(self, lease: BatchLease, other: BatchLease) -> bool:
        """Returns whether `lease` lies before `other`, by the order of the requests or by timestamps.

        It assumes that no further hole will be found.
        """
        return _is_before_by_request(lease, other) or self.is_before_by_time(lease, other)

    def is_before_by_time(self, lease: BatchLease, other: BatchLease) -> bool:
        """Returns whether `lease` lies before `other`, because the reverse would need too much disorder."""
        oldest_ms = lease.batch.oldest_ms if lease.batch else lease.first_ms
        other_newest_ms = other.batch.newest_ms if other.batch else other.first_ms
        if oldest_ms is None or other_newest_ms is None:
            return False
        disorder_if_reversed = other_newest_ms - oldest_ms
        if not (lease.batch and other.batch):
            return disorder_if_reversed > MARGIN_MS  # only a head is known, so the full margin applies

        disorder_if_in_order = lease.batch.newest_ms - other.batch.oldest_ms
        # One late record makes a batch start too early, but cannot move its end.
        ends_first = lease.batch.newest_ms <= other.batch.newest_ms
        looks_in_order = ends_first and disorder_if_in_order < CLOSE_MARGIN_MS
        if not looks_in_order and disorder_if_reversed <= MARGIN_MS:
            return False
        return disorder_if_reversed > max(self.close_margin_ms, _SAFETY_FACTOR * disorder_if_in_order)

    def _may_go_before(self, lease: BatchLease, other: BatchLease) -> bool:
        """Returns whether `lease` may be passed on while `other` waits."""
        if _is_before_by_request(lease, other):
            return True
        if other.is_alone and other.granted_tick < lease.asked_tick:
            return False
        if other.batch and not (lease.needs_order and other.needs_order):
            return not self.is_before_by_time(other, lease)  # their order does not matter, so needs no proof
        return self.is_before_by_time(lease, other)


def _is_before_by_request(lease: BatchLease, other: BatchLease) -> bool:
    """Returns whether `other` was asked for when no unleased record was left before `lease`."""
    if lease.may_follow_hole:
        return 0 < lease.cleared_tick <= other.asked_tick
    return lease.granted_tick < other.asked_tick
