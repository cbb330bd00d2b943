"""Decides everything that a read does on one subscription. It is a state machine, with no I/O or timer.

Its driver reports each event through a `note_` method, and then carries out what `actions` returns:
requests at once and side by side, and outputs one after another. This file decides the requests, and
sequencer.py the outputs.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from k2tui.api.wire import HEAD_BYTES, Head
from k2tui.errors import K2Error, ServiceError, Unreachable
from k2tui.model import DELIVERY_MS
from k2tui.reading.evidence import EndEvidence, WorkerIds
from k2tui.reading.ordering import BatchLease, Stage
from k2tui.reading.pace import Pace
from k2tui.reading.plan import MARGIN_MS, Plan, Tuning
from k2tui.reading.seek import HeadWatch, Seek
from k2tui.reading.sequencer import Lessons, ReadOutput, Sequencer, StartState
from k2tui.reading.sink import DecodedBatch

_DOCUMENTED_LEASE_S = 300
_BACKLOG = 3  # batches that are being downloaded, or wait for the sink
_MOST_PROBES = 32
_NO_FREE_LEASE = 10216
_BOLDNESS = 0.75  # the share of the way to a time that the requests in flight may be expected to go


@dataclass(frozen=True, slots=True)
class Consume:
    lease: BatchLease


@dataclass(frozen=True, slots=True)
class Ack:
    lease: BatchLease  # with no batch if it was skipped


@dataclass(frozen=True, slots=True)
class Extend:
    lease: BatchLease


class MeasureLag:
    pass


class FindOldest:
    """Asks for the timestamp of the oldest record that the stream now holds."""


ReadRequest = Consume | Ack | Extend | MeasureLag | FindOldest


class Scheduler:
    def __init__(
        self, plan: Plan, tuning: Tuning, start: StartState, lessons: Lessons, memory: Callable[[], float]
    ) -> None:
        self.sequencer = Sequencer(plan, tuning, start, lessons)
        self.pace = Pace(tuning)
        self.clock = tuning.clock
        self.is_paused = False
        self.is_behind = False  # live, but records come faster than they are read

        self._tuning, self._lessons, self._memory = tuning, lessons, memory
        self._needs_order = start.needs_order
        self._order = self.sequencer.order
        self._requests: list[ReadRequest] = []
        self._workers = WorkerIds()
        self._heads = HeadWatch()
        since_ms = plan.window.since_ms if start.resume_ms is None else start.resume_ms
        # On a busy stream, a seek to the future would never end.
        self._seek = None if since_ms is None else Seek(min(since_ms, start.now_ms))

        self._held: list[BatchLease] = []  # granted, and not known to be acked
        self._to_ack: list[BatchLease] = []
        self._lease_s: float = _DOCUMENTED_LEASE_S
        self._recent_ids: deque[str] = deque(maxlen=256)
        self._last_asked: BatchLease | None = None
        self._is_finding_oldest = False

        self._empty_tick = 0  # of the last empty reply; 0 if records have come since
        self._empties = 0
        self._rest_until = 0.0
        self._recent_counts: deque[int] = deque(maxlen=8)  # of the replies near the tail

    @property
    def wake_at(self) -> float:
        """When `actions` is due if nothing happens first."""
        now = self.clock()
        return self._rest_until if self._rest_until > now else now + self._tuning.poll.longest

    @property
    def is_seeking(self) -> bool:
        if not (self._seek and self._may_skip) or self._empty_tick:
            return False
        return self.pace.frontier_ms is None or self.pace.frontier_ms < self._seek.cut_ms

    @property
    def is_at_rest(self) -> bool:
        """Whether it is paused with nothing under way. Unless it is seeking, all that it took is acked."""
        waiting = self._order.at(Stage.PEEKED) if self.is_seeking else []
        is_idle = len(self._held) == len(self._order.leases) == len(waiting) and not self.sequencer.at_sink
        return self.is_paused and is_idle and self.sequencer.created_ms is not None

    @property
    def _may_skip(self) -> bool:
        return self.sequencer.trusts_timestamps and self._lessons.may_peek and not self.sequencer.is_live

    def actions(self) -> list[ReadRequest | ReadOutput]:
        """Returns what is to be done now. Nothing that follows a `Finish` or a `Restart` matters."""
        sequencer = self.sequencer
        for step in (self._keep_leases, self._skip, sequencer.release, self._ack, self._conclude, self._ask):
            if not sequencer.is_over:
                step()
        return self._take_actions()

    def _take_actions(self) -> list[ReadRequest | ReadOutput]:
        actions = [*self._requests, *self.sequencer.outputs]
        self._requests.clear()
        self.sequencer.outputs.clear()
        return actions

    # Events. The sequencer takes those of the creation and the lag itself.

    def note_failure(self, lease: BatchLease, error: ServiceError) -> bool:
        """Takes a failed try at a consume, and returns whether to try again."""
        if error.may_have_acted:
            self._workers.note_unanswered(lease.worker, self.clock())
        if lease.stage is not Stage.ASKED or lease not in self._order.leases:
            return lease in self._order.leases
        code, status = (error.code, error.status) if isinstance(error, K2Error) else (None, None)
        is_overloaded = status == 503 or (isinstance(error, Unreachable) and error.timed_out)
        if is_overloaded or code == _NO_FREE_LEASE:
            self.pace.narrow(len(self._held) + len(self._order.at(Stage.ASKED)))
        if is_overloaded and (lease.was_refused or status is None):
            lease.count = self.pace.shrink(lease.count)
        # The leases that we hold may be waiting for this answer, so it cannot wait for them.
        if code == _NO_FREE_LEASE and self._held and lease.probes_since is None:
            if lease.was_refused:
                self._order.note_hole(lease)
            self._withdraw(lease)
            self._rest_until = self.clock() + self._tuning.backoff.delay(1)
            return False
        lease.was_refused = True
        return True

    def note_head(self, lease: BatchLease, head: Head, asked_at: float, *, is_whole: bool) -> bool:
        """Takes the start of a reply that holds records, and returns whether to read the rest."""
        if lease not in self._order.leases:
            return False
        known, lease.head = lease.head, head
        if known and (known.batch_id, known.first_ms) != (head.batch_id, head.first_ms):
            self._lose(lease)
        self._renew(lease, head.leased_until_ms, asked_at)
        lease.download = self.clock(), len(self._order.at(Stage.LOADING)) + (not known)
        if known:
            return True
        self._grant(lease, asked_at)
        if head.batch_id and head.first_ms is not None:
            if head.first_ms < lease.peek_before_ms and not is_whole:
                lease.stage = Stage.PEEKED
                return False
        elif lease.is_peek and not is_whole:  # no memory was set aside for it
            lease.stage = Stage.QUEUED
            return False
        lease.stage = Stage.LOADING
        return True

    def note_downloaded(self, lease: BatchLease, size: int) -> None:
        began_at, side_by_side = lease.download
        # A small reply comes in one piece, which says nothing of the link.
        if lease.stage is Stage.LOADING and size > 4 * HEAD_BYTES:
            side_by_side = max(min(side_by_side, len(self._order.at(Stage.LOADING))), 1)
            self.pace.note_download(size, self.clock() - began_at, side_by_side)

    def note_batch(self, lease: BatchLease, batch: DecodedBatch[Any], asked_at: float) -> None:
        """Takes a whole reply, once it is decoded."""
        if lease not in self._order.leases:
            return
        if not batch.id:
            self._take_empty(lease, asked_at)
            return
        head = lease.head
        lease.head = Head(batch.id, batch.leased_until_ms, batch.first_ms if batch.count else None)
        lease.stage, lease.size = Stage.LOADED, batch.size
        if not (head and head.batch_id and head.first_ms is not None):
            self._lessons.may_peek &= not batch.count  # such batches cannot be acked, or placed, unread
            self._renew(lease, batch.leased_until_ms, asked_at)
            if not head:
                self._grant(lease, asked_at)
            elif head.first_ms is None:
                self._place(lease)
        lease.batch = batch
        self._to_ack.append(lease)
        # Repeats are told by their batch id, never by their content.
        if batch.count and batch.id not in self._recent_ids:
            self._recent_ids.append(batch.id)
            self._pace_by(lease, batch)
            self.sequencer.note_records(lease, batch)
        else:
            self._order.note_hole(lease)
            self._order.discard(lease)
            self._rest()

    def note_acked(self, lease: BatchLease) -> None:
        self._keep_leases()  # K2 accepts a late ack in silence, so only the time can tell
        self._held.remove(lease)
        self._workers.free(lease.worker)

    def note_extended(self, lease: BatchLease, leased_until_ms: int | None, asked_at: float) -> None:
        """Takes the lease's new end, or None if K2 says that it is gone."""
        if lease.stage is Stage.LOADED or lease not in self._held:
            return  # its ack may have come first
        if leased_until_ms is None:
            self._lose(lease)
        else:
            self._renew(lease, leased_until_ms, asked_at)

    def note_put(self, lease: BatchLease) -> None:
        self.sequencer.at_sink.discard(lease)

    def note_oldest(self, oldest_ms: int | None) -> None:
        self._is_finding_oldest = False
        self.sequencer.note_oldest(oldest_ms)

    # Replies

    def _grant(self, lease: BatchLease, asked_at: float) -> None:
        lease.granted_tick = self._order.tick()
        self._held.append(lease)
        self.pace.note_grant(lease, self.clock() - asked_at)
        if lease.was_refused:
            self._order.note_hole(lease)
        if lease.asked_tick > self._empty_tick:
            self._empty_tick = 0
        self._place(lease)

    def _place(self, lease: BatchLease) -> None:
        """Draws what follows from where a batch starts. A probe's may have been granted long ago."""
        if (first_ms := lease.first_ms) is None or lease.probes_since is not None:
            return
        self._lessons.has_relied |= not lease.is_alone
        self.pace.note_head(lease, first_ms)
        self._order.clear_holes()
        if self._seek:
            self._seek.note_head(lease, first_ms)
        unanswered = [other for other in self._order.at(Stage.ASKED) if other is not lease]
        self.sequencer.note_disorder(self._heads.disorder_ms(lease, first_ms, unanswered))
        if self._heads.was_skipped(lease) and self._lessons.may_peek:
            self._lessons.may_peek = False
            self.sequencer.restart()

    def _take_empty(self, lease: BatchLease, asked_at: float) -> None:
        if lease.head:
            self._lose(lease)
            self._held.remove(lease)
        self._order.note_hole(lease)
        self._withdraw(lease)
        self._empty_tick, self.is_behind = self._order.tick(), False
        self._recent_counts.append(0)
        if lease.is_alone:
            self._rest()
        self.sequencer.note_empty(lease, self.clock() - asked_at)

    def _pace_by(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        is_live, counts = self.sequencer.is_live, self._recent_counts
        is_recent = batch.newest_ms > self.sequencer.now_ms - DELIVERY_MS
        self._empties = 0
        if lease.probes_since is not None:
            return
        self.pace.note_batch(lease, batch, is_at_tail=is_recent or is_live)
        if is_recent or is_live:
            self.is_behind = not is_recent and bool(counts and counts[-1])
            # K2 may cap its batches at any size, so only one smaller than others shows that we keep up.
            if not self.is_behind and batch.count < min(lease.count, 0.9 * max(counts, default=0)):
                self._rest_until = self.clock() + self._tuning.poll.first
            counts.append(batch.count)

    def _rest(self) -> None:
        self._empties += 1
        self._rest_until = self.clock() + self._tuning.poll.delay(self._empties)

    # Leases

    def _renew(self, lease: BatchLease, leased_until_ms: int | None, asked_at: float) -> None:
        now, left = self.clock(), ((leased_until_ms or 0) - self.sequencer.now_ms) / 1000
        if now + left > asked_at:  # or it is missing, or cannot be right
            end = now + min(left, _DOCUMENTED_LEASE_S)
            self._lease_s = min(end - asked_at, _DOCUMENTED_LEASE_S)
        else:
            end = asked_at + self._lease_s
        lease.renew_at, lease.expires_at = end - self._lease_s * 2 / 3, end - min(10, self._lease_s / 4)

    def _keep_leases(self) -> None:
        """Extends the leases that are due, and notices those that may have expired."""
        if self.sequencer.is_closing:  # what it no longer wants is left to expire
            kept = set(self._order.leases)
            self._held = [lease for lease in self._held if lease.stage is Stage.LOADED or lease in kept]
        now = self.clock()
        for lease in [lease for lease in self._held if now > lease.renew_at or now > lease.expires_at]:
            if now > lease.expires_at:
                self._lose(lease)
            elif lease.head and lease.head.batch_id and lease.stage is not Stage.LOADED:
                self._requests.append(Extend(lease))
            lease.renew_at = math.inf

    def _lose(self, lease: BatchLease) -> None:
        if lease.expires_at == math.inf:
            return  # it is known already
        if self.clock() < lease.expires_at:
            self._lessons.may_peek = False  # it may have been the hang-up that ended it
        lease.renew_at = lease.expires_at = math.inf
        self.sequencer.note_lost_lease()

    def _skip(self) -> None:
        """Acks the batches that a witness rules out, and queues those that none will."""
        unread = [lease for lease in self._order.leases if lease.stage in (Stage.PEEKED, Stage.QUEUED)]
        if not (unread and self._seek):
            return
        is_dense = self.pace.span_ms(unread[0].count) * self.pace.leases < MARGIN_MS
        margin_ms = min(self._order.close_margin_ms, MARGIN_MS) if is_dense else MARGIN_MS
        for lease in unread if self._may_skip else ():
            if self._seek.rules_out(lease, margin_ms):
                self.pace.note_skip()
                self._heads.note_skipped(lease)
                self.sequencer.note_skipped(lease, round(self._seek.witness_ms))
                lease.stage = Stage.LOADED
                self._to_ack.append(lease)
        unanswered, waiting = self._order.at(Stage.ASKED), self._order.at(Stage.PEEKED)
        is_stuck = len(waiting) + 1 > self.pace.leases and not unanswered
        if is_stuck or not (self.is_seeking or any(lease.is_peek for lease in unanswered)):
            for lease in waiting:
                lease.stage = Stage.QUEUED

    def _ack(self) -> None:
        # The usual end needs a lag above zero, so the first is read before anything is acked.
        if not self.sequencer.awaits_first_lag:
            for lease in self._to_ack:
                self._workers.note_ack(lease.worker, self._order.tick())
                lease.is_acked = True
                self._requests.append(Ack(lease))
            self._to_ack.clear()

    def _withdraw(self, lease: BatchLease) -> None:
        """Forgets a request that holds no batch."""
        self._order.leases.remove(lease)
        self._workers.note_ack(lease.worker, lease.asked_tick)
        self._workers.free(lease.worker)

    def _conclude(self) -> None:
        sequencer = self.sequencer
        sequencer.weigh_end()
        is_drained = self._empty_tick and not self._held
        ending = sequencer.ending
        if ending and (sequencer.awaits_first_lag or is_drained) and ending.wants_lag(self.clock()):
            self._measure_lag(ending)
        has_suspects = self._next_suspect() or any(map(self._is_suspect, self._held))
        if not (sequencer.is_closing and has_suspects):
            sequencer.conclude()
        if sequencer.doubted_ms is not None and not self._is_finding_oldest:
            self._is_finding_oldest = True
            self._requests.append(FindOldest())

    def _measure_lag(self, ending: EndEvidence) -> None:
        ending.note_lag_asked(self.clock())
        self._requests.append(MeasureLag())

    # Consumes

    def _ask(self) -> None:
        # A hole is cleared by a new request, and downloads could only pile up behind it meanwhile.
        can_clear = self._order.has_hole and not self._empty_tick and len(self._held) + 1 <= self.pace.leases
        for queued in sorted(self._order.at(Stage.QUEUED), key=lambda lease: lease.first_ms or 0):
            if not self._has_room(queued.count, may_exceed=not can_clear):
                if can_clear:
                    break
                return
            queued.stage = Stage.LOADING
            self._requests.append(Consume(queued))
        while lease := self._next_request():
            lease.size = self.pace.size_of(lease.count)
            self._order.add(lease)
            self._last_asked = lease
            self._requests.append(Consume(lease))

    def _next_request(self) -> BatchLease | None:
        unanswered, suspect = self._order.at(Stage.ASKED), self._next_suspect()
        if self.sequencer.is_closing:
            return self._probe(suspect) if suspect and len(unanswered) < _MOST_PROBES else None
        if not self._may_ask(unanswered):
            return None
        if suspect:
            return None if unanswered else self._probe(suspect)
        return self._next_batch(unanswered) if self.clock() >= self._rest_until else None

    def _may_ask(self, unanswered: list[BatchLease]) -> bool:
        sequencer, last = self.sequencer, self._last_asked
        must_fill_hole = self._order.has_hole and not self.is_seeking
        if (self.is_paused or sequencer.end_reason) and not must_fill_hole:
            return False
        if last is None:
            return True
        if sequencer.awaits_first_lag or sequencer.doubted_ms is not None:
            return False
        if len(unanswered) + len(self._held) + 1 > self.pace.leases:
            return False
        if self.pace.grants == 1 and any(lease.head for lease in self._in_memory()):
            return False  # the first batch has the link to itself, and shows how large the next may be
        is_arriving = last in self._order.leases and last.stage in (Stage.ASKED, Stage.LOADING)
        if is_arriving and (last.probes_since is not None or (sequencer.is_live and not self.is_behind)):
            return False
        is_to_be_acked = last in self._held and last.stage in (Stage.LOADING, Stage.LOADED)
        if is_to_be_acked and last.is_alone and self._is_suspect(last) and not self.is_behind:
            return False  # if it asks again as soon as its ack is in, it cannot be granted a batch unseen
        return not (unanswered and (must_fill_hole or self._empty_tick))

    def _next_batch(self, unanswered: list[BatchLease]) -> BatchLease | None:
        pace, in_flight = self.pace, sum(lease.count for lease in unanswered)
        cut_ms = self._seek.cut_ms if self._seek and self.is_seeking and pace.grants else -math.inf
        count = pace.fitting(pace.peek_count())
        if unanswered and self._is_near_burst(in_flight + count):
            return None
        is_peek = not pace.reaches(in_flight + count, cut_ms, _BOLDNESS)
        if not is_peek:
            alone_count = pace.download_count(self._memory())
            count = pace.fitting(alone_count)
            if self._may_widen(count, in_flight):
                is_peek = not pace.reaches(in_flight, cut_ms, 1)
            elif unanswered:
                return None
            else:
                count = alone_count
        width = pace.peek_width() if is_peek else pace.download_width(count)
        if len(unanswered) >= width or not (is_peek or self._has_room(count)):
            return None
        if not is_peek and width > _BACKLOG:
            self._rest_until = self.clock() + pace.spacing(count)
        last = self._last_asked
        worker = self._workers.take(last.worker if last and last.is_alone else None)
        return BatchLease(worker, count, peek_before_ms=math.inf if is_peek else cut_ms)

    def _may_widen(self, count: int, in_flight: int) -> bool:
        """Says whether timestamps are likely to order a batch that is asked for beside others."""
        pace, sequencer = self.pace, self.sequencer
        if (
            sequencer.is_live
            or not sequencer.trusts_timestamps
            or pace.frontier_ms is None
            or self._empty_tick
        ):
            return False
        if self._order.has_hole and not self.is_seeking:
            return False
        if self._needs_order and pace.least_span_ms(count) <= self._order.close_margin_ms:
            return False
        if pace.reaches(in_flight, sequencer.window_end_ms, 1):
            return False
        # At the tail, requests side by side would share out new records in scraps that nothing can order.
        if not pace.reaches(in_flight + count, sequencer.now_ms, _BOLDNESS):
            return True
        # After a skip the last batch is left to be asked for alone, which clears the holes before it.
        records = pace.granted_records + in_flight + (count if pace.has_skipped else 1)
        first_lag = sequencer.ending.first_lag if sequencer.ending and not self._lessons.unproven else None
        return records <= (first_lag or 0) and not pace.reaches(in_flight, sequencer.now_ms, 1.5)

    def _is_near_burst(self, records: int) -> bool:
        """Says whether so many more records reach a place that an earlier subscription could not order."""
        is_before = self.pace.granted_records + records <= self._lessons.serial_from_record
        return not is_before and (self.pace.frontier_ms or 0) <= self._lessons.serial_until_ms

    def _in_memory(self) -> set[BatchLease]:
        return self.sequencer.at_sink.union(lease for lease in self._order.leases if lease.takes_memory)

    def _has_room(self, count: int, *, may_exceed: bool = True) -> bool:
        in_memory, at_sink = self._in_memory(), self.sequencer.at_sink
        if (
            (may_exceed or not in_memory)
            and not at_sink
            and all(lease.stage is Stage.LOADED for lease in in_memory)
        ):
            return True  # what fills the memory can only be waiting for this batch
        size = sum(lease.size for lease in in_memory) + self.pace.size_of(count)
        # Batches reach the sink in bunches, which is no sign that it is slow.
        width, loading = self.pace.download_width(count), len(self._order.at(Stage.LOADING))
        is_flowing = loading < max(_BACKLOG, width / 2) and loading + len(at_sink) < max(_BACKLOG, width)
        return is_flowing and size <= self._memory()

    # Probes

    def _is_suspect(self, lease: BatchLease) -> bool:
        return self._workers.is_suspect(lease.worker)

    def _next_suspect(self) -> str | None:
        """Returns a worker id that is due to be probed."""
        now, last, sequencer = self.clock(), self._last_asked, self.sequencer
        if sequencer.is_closing:
            return self._workers.due(now, self._lease_s, since=sequencer.ended_at)
        if last and last.probes_since is not None and not self._empty_tick:
            return None  # probes take turns with the reading
        pause = 4 * self._tuning.poll.longest if sequencer.is_live or self._empty_tick else math.inf
        return self._workers.due(now, self._lease_s, pause=pause)

    def _probe(self, suspect: str) -> BatchLease:
        """Asks for one record, so that a reply with more can only be a batch that the worker held."""
        return BatchLease(
            suspect, 1, probes_since=self._workers.take_suspect(suspect, self.clock(), self._lease_s)
        )
