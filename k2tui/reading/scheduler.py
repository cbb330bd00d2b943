"""Decides the requests that a read makes on one subscription. It is a state machine, with no I/O or timer.

A session reports each event through a `note_` method, and then carries out what `actions` returns: requests
at once and side by side, and outputs one after another. The outputs come from sequencer.py. The package's
docstring has a diagram of a batch's stages, and a glossary.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from k2tui.api.wire import HEAD_BYTES, Head
from k2tui.errors import K2Error, ServiceError, Unreachable
from k2tui.model import DELIVERY_MS
from k2tui.reading.actions import Ack, Consume, Extend, FindOldest, MeasureLag, ReadOutput, ReadRequest
from k2tui.reading.batch import DecodedBatch
from k2tui.reading.ordering import BatchLease, Stage
from k2tui.reading.pace import Pace
from k2tui.reading.plan import MARGIN_MS, Plan, Tuning
from k2tui.reading.seek import HeadWatch, Seek
from k2tui.reading.sequencer import Sequencer
from k2tui.reading.state import CrossRestartState, StartState
from k2tui.reading.workers import WorkerIds

_DOCUMENTED_LEASE_S = 300
_NO_FREE_LEASE = 10216  # K2's error code
_DOUBTED_REFUSALS = 3
_BACKLOG = 3  # so many batches may always be downloading or waiting for the sink, if memory allows
_MOST_RECHECKS = 32  # in flight at once
_SAFE_SHARE = 0.75  # the consumes in flight may be expected to cover this share of the way to a time


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        tuning: Tuning,
        start: StartState,
        carried: CrossRestartState,
        memory_bytes: Callable[[], float],
        connections: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self.sequencer = Sequencer(plan, tuning, start, carried)
        self.pace = Pace(tuning)
        self.clock = tuning.clock
        self.is_paused = False
        self.is_behind = False  # live, but records come faster than they are read

        self._tuning = tuning
        self._carried = carried
        self._memory_bytes = memory_bytes
        self._connections = connections  # how many may be in use; each lease takes one
        self._needs_order = start.needs_order
        self._order = self.sequencer.order
        self._requests: list[ReadRequest] = []
        self._workers = WorkerIds()
        self._heads = HeadWatch()
        self._seek: Seek | None = None
        since_ms = plan.window.since_ms if start.resume_ms is None else start.resume_ms
        if since_ms is not None:
            self._seek = Seek(min(since_ms, start.now_ms))  # a seek to the future might never end

        self._held: list[BatchLease] = []  # granted, and not known to be acked
        self._to_ack: list[BatchLease] = []
        self._lease_s: float = _DOCUMENTED_LEASE_S
        self._recent_batch_ids: deque[str] = deque(maxlen=256)
        self._last_asked: BatchLease | None = None
        self._is_finding_oldest = False

        self._empty_tick = 0  # of the last empty reply; 0 if a later consume has brought records
        self._empties_in_a_row = 0
        self._next_consume_at = 0.0
        self._tail_counts: deque[int] = deque(maxlen=8)  # the records in each recent reply near the tail

    @property
    def wake_at(self) -> float:
        """When `actions` is due if no event comes first."""
        now = self.clock()
        if self._next_consume_at > now:
            return self._next_consume_at
        return now + self._tuning.poll.longest

    @property
    def is_seeking(self) -> bool:
        """Whether it is skipping, and no batch has yet started after the cutoff."""
        if not self._seek or not self._may_skip or self._is_drained:
            return False
        return self.pace.frontier_ms is None or self.pace.frontier_ms < self._seek.cutoff_ms

    @property
    def is_at_rest(self) -> bool:
        """Whether it is paused, and all that it took is acked and delivered, except the peeks of a seek."""
        if not self.is_paused or self.sequencer.created_ms is None or self.sequencer.at_sink:
            return False
        peeks = len(self._order.at(Stage.PEEKED)) if self.is_seeking else 0
        return len(self._held) == peeks and len(self._order.leases) == peeks

    @property
    def _may_skip(self) -> bool:
        return self.sequencer.trusts_timestamps and self._carried.may_peek and not self.sequencer.is_live

    @property
    def _is_drained(self) -> bool:
        """Whether the latest news from K2 is an empty reply."""
        return self._empty_tick > 0

    def actions(self) -> list[ReadRequest | ReadOutput]:
        """Returns what is to be done now. Nothing that follows a `Finish` or a `Restart` matters."""
        self.pace.max_leases = min(self.pace.max_leases, self._connections())
        steps = (
            self._keep_leases,
            self._skip_old_batches,
            self.sequencer.release,
            self._send_acks,
            self._work_towards_end,
            self._send_consumes,
        )
        for step in steps:
            if not self.sequencer.is_over:
                step()
        return self._take_actions()

    def _take_actions(self) -> list[ReadRequest | ReadOutput]:
        actions = [*self._requests, *self.sequencer.outputs]
        self._requests.clear()
        self.sequencer.outputs.clear()
        return actions

    # Events. The session gives the subscription's creation time and its lag straight to the sequencer.

    def note_failure(self, lease: BatchLease, error: ServiceError) -> bool:
        """Takes a failed try at a consume, and returns whether to try again."""
        if error.may_have_acted:
            self._workers.note_unanswered(lease.worker, self.clock())
            lease.refusals_to_doubt = _DOUBTED_REFUSALS
        if lease not in self._order.leases:
            return False  # it is no longer wanted
        if lease.stage is not Stage.ASKED:
            return True  # it was granted before, so the same batch will come again

        has_no_free_lease = isinstance(error, K2Error) and error.code == _NO_FREE_LEASE
        is_unavailable = isinstance(error, K2Error) and error.status == 503
        has_timed_out = isinstance(error, Unreachable) and error.timed_out
        if has_no_free_lease or is_unavailable or has_timed_out:
            self.pace.use_fewer_leases(len(self._held) + len(self._order.at(Stage.ASKED)))
        if has_timed_out or (is_unavailable and lease.was_refused):
            lease.count = self.pace.use_smaller_batches(lease.count)

        # K2 may refuse a worker that holds a batch from an unanswered try, and giving up would pass over it.
        if has_no_free_lease and lease.refusals_to_doubt:
            lease.refusals_to_doubt -= 1
        # The leases that we hold may be waiting for this batch, so retrying until one is free could deadlock.
        elif has_no_free_lease and self._held and not lease.is_recheck:
            if lease.was_refused:
                self._order.note_hole(lease)
            self._withdraw(lease)
            self._next_consume_at = self.clock() + self._tuning.backoff.delay(1)
            return False
        lease.was_refused = True
        return True

    def note_head(self, lease: BatchLease, head: Head, asked_at: float, *, is_whole: bool) -> bool:
        """Takes the head of a reply that holds records, and returns whether to read the rest.

        `is_whole` says that the rest has come already, so that hanging up would save nothing.
        """
        if lease not in self._order.leases:
            return False
        earlier_head = lease.head  # from a peek, or from a download that failed
        lease.head = head
        if earlier_head and (earlier_head.batch_id, earlier_head.first_ms) != (head.batch_id, head.first_ms):
            self._note_lost_lease(lease)
        self._set_lease_times(lease, head.leased_until_ms, asked_at)
        lease.download_began_at = self.clock()
        lease.downloads_at_start = len(self._order.at(Stage.LOADING))
        if earlier_head:
            return True

        lease.downloads_at_start += 1
        self._note_grant(lease, asked_at)
        lease.stage = Stage.LOADING if is_whole else _stage_after_head(lease, head)
        return lease.stage is Stage.LOADING

    def note_downloaded(self, lease: BatchLease, size: int) -> None:
        """Measures the link by a reply that has come whole."""
        is_small = size <= 4 * HEAD_BYTES  # it came in one piece, which says nothing of the link
        if lease.stage is not Stage.LOADING or is_small:
            return
        concurrent_downloads = min(lease.downloads_at_start, len(self._order.at(Stage.LOADING)))
        self.pace.note_download(size, self.clock() - lease.download_began_at, max(concurrent_downloads, 1))

    def note_batch(self, lease: BatchLease, batch: DecodedBatch[Any], asked_at: float) -> None:
        """Takes a whole reply, once it is decoded."""
        if lease not in self._order.leases:
            return
        if not batch.id:
            self._note_empty(lease, asked_at)
            return
        head = lease.head
        lease.head = Head(batch.id, batch.leased_until_ms, batch.first_ms if batch.count else None)
        lease.stage = Stage.LOADED
        lease.size = batch.size
        if not (head and head.batch_id and head.first_ms is not None):
            self._make_up_for_head(lease, head, batch, asked_at)
        lease.batch = batch
        self._to_ack.append(lease)

        # A repeat is known by its batch id, never by its content: two records may be identical.
        if batch.count and batch.id not in self._recent_batch_ids:
            self._recent_batch_ids.append(batch.id)
            self._update_pacing(lease, batch)
            self.sequencer.note_records(lease, batch)
        else:
            self._order.note_hole(lease)
            self._order.discard(lease)
            self._delay_next_poll(asked_at)

    def note_acked(self, lease: BatchLease) -> None:
        self._keep_leases()  # K2 accepts an ack for an expired lease, so only the clock shows expiry
        self._held.remove(lease)
        self._workers.free(lease.worker)

    def note_extended(self, lease: BatchLease, leased_until_ms: int | None, asked_at: float) -> None:
        """Takes the lease's new end, or None if K2 says that the lease is gone."""
        if lease.stage is Stage.LOADED or lease not in self._held:
            return  # its ack may have reached K2 first
        if leased_until_ms is None:
            self._note_lost_lease(lease)
        else:
            self._set_lease_times(lease, leased_until_ms, asked_at)

    def note_put(self, lease: BatchLease) -> None:
        """Notes that the sink has taken a batch, which frees its memory."""
        self.sequencer.at_sink.discard(lease)

    def note_oldest(self, oldest_ms: int | None) -> None:
        self._is_finding_oldest = False
        self.sequencer.note_oldest(oldest_ms)

    # Replies

    def _note_grant(self, lease: BatchLease, asked_at: float) -> None:
        """Notes that K2 has leased a batch to us."""
        lease.granted_tick = self._order.next_tick()
        self._held.append(lease)
        self.pace.note_grant(lease, self.clock() - asked_at)
        if lease.was_refused:
            self._order.note_hole(lease)
        if lease.asked_tick > self._empty_tick:
            self._empty_tick = 0
        self._note_first_timestamp(lease)

    def _note_first_timestamp(self, lease: BatchLease) -> None:
        """Updates pacing, seeking and disorder from the batch's first timestamp."""
        first_ms = lease.first_ms
        if first_ms is None or lease.is_recheck:
            return  # a recheck's batch may have been granted long ago
        if not lease.is_alone:
            self._carried.has_used_timestamps = True
        self.pace.note_head(lease, first_ms)
        self._order.clear_holes()
        if self._seek:
            self._seek.note_head(lease, first_ms)
        unanswered = [other for other in self._order.at(Stage.ASKED) if other is not lease]
        self.sequencer.note_disorder(self._heads.disorder_ms(lease, first_ms, unanswered))
        if self._heads.was_skipped(lease) and self._carried.may_peek:
            self._carried.may_peek = False
            self.sequencer.restart()

    def _make_up_for_head(
        self, lease: BatchLease, head: Head | None, batch: DecodedBatch[Any], asked_at: float
    ) -> None:
        """Does what `note_head` could not, for a reply that did not open with its id and first timestamp."""
        if batch.count:
            self._carried.may_peek = False  # such batches cannot be skipped unread
        self._set_lease_times(lease, batch.leased_until_ms, asked_at)
        if not head:
            self._note_grant(lease, asked_at)
        elif head.first_ms is None:
            self._note_first_timestamp(lease)

    def _note_empty(self, lease: BatchLease, asked_at: float) -> None:
        if lease.head:  # it was peeked at, and K2 no longer has it
            self._note_lost_lease(lease)
            self._held.remove(lease)
        self._order.note_hole(lease)
        self._withdraw(lease)
        self._empty_tick = self._order.next_tick()
        self.is_behind = False
        self._tail_counts.append(0)
        if lease.is_alone:
            self._delay_next_poll(asked_at)
        self.sequencer.note_empty(lease, self.clock() - asked_at)

    def _update_pacing(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        """Measures the stream by a batch and, near the tail, decides whether the read is keeping up."""
        self._empties_in_a_row = 0
        if lease.is_recheck:
            return
        is_recent = batch.newest_ms > self.sequencer.now_ms - DELIVERY_MS
        is_at_tail = is_recent or self.sequencer.is_live
        self.pace.note_batch(lease, batch, is_at_tail=is_at_tail)
        if not is_at_tail:
            return
        had_records_last_time = bool(self._tail_counts and self._tail_counts[-1])
        self.is_behind = had_records_last_time and not is_recent
        # K2 may cap its batches at any size, so only a batch smaller than others shows that we keep up.
        full_count = min(lease.count, 0.9 * max(self._tail_counts, default=0))
        if not self.is_behind and batch.count < full_count:
            self._next_consume_at = self.clock() + self._tuning.poll.first
        self._tail_counts.append(batch.count)

    def _delay_next_poll(self, asked_at: float) -> None:
        """Counts the interval from the last request, since K2 takes most of one to find nothing."""
        self._empties_in_a_row += 1
        poll = self._tuning.poll
        interval_ends_at = asked_at + poll.delay(self._empties_in_a_row)
        self._next_consume_at = max(interval_ends_at, self.clock() + poll.first)

    def _withdraw(self, lease: BatchLease) -> None:
        """Forgets a consume that holds no batch."""
        self._order.leases.remove(lease)
        self._workers.note_no_batch(lease.worker, lease.asked_tick)
        self._workers.free(lease.worker)

    # Leases

    def _set_lease_times(self, lease: BatchLease, leased_until_ms: int | None, asked_at: float) -> None:
        """Works out, by our clock, when to extend a lease and when to take it as expired."""
        now = self.clock()
        left_s = ((leased_until_ms or 0) - self.sequencer.now_ms) / 1000
        if now + left_s > asked_at:
            ends_at = now + min(left_s, _DOCUMENTED_LEASE_S)
            self._lease_s = min(ends_at - asked_at, _DOCUMENTED_LEASE_S)
        else:
            ends_at = asked_at + self._lease_s  # K2 gave no end, or one before the request
        lease.renew_at = ends_at - self._lease_s * 2 / 3
        lease.expires_at = ends_at - min(10, self._lease_s / 4)

    def _keep_leases(self) -> None:
        """Extends the leases that are due, and notices those that may have expired."""
        if self.sequencer.is_closing:
            # Batches that are no longer wanted are left to expire. Loaded ones wait for their acks.
            wanted = set(self._order.leases)
            self._held = [lease for lease in self._held if lease.stage is Stage.LOADED or lease in wanted]
        now = self.clock()
        due = [lease for lease in self._held if now > lease.renew_at or now > lease.expires_at]
        for lease in due:
            if now > lease.expires_at:
                self._note_lost_lease(lease)
            elif lease.head and lease.head.batch_id and lease.stage is not Stage.LOADED:
                self._requests.append(Extend(lease))
            lease.renew_at = math.inf

    def _note_lost_lease(self, lease: BatchLease) -> None:
        if lease.expires_at == math.inf:
            return  # this was noted already
        if self.clock() < lease.expires_at:
            self._carried.may_peek = False  # it ended early, perhaps because we hung up
        lease.renew_at = lease.expires_at = math.inf
        self.sequencer.note_lost_lease()

    @property
    def _has_spare_lease(self) -> bool:
        return len(self._held) + 1 <= self.pace.max_leases

    # Skipping and acking

    def _skip_old_batches(self) -> None:
        """Acks the peeked batches that a witness rules out, and queues for download those that none will."""
        unread = [lease for lease in self._order.leases if lease.stage in (Stage.PEEKED, Stage.QUEUED)]
        if not unread or not self._seek:
            return
        if self._may_skip:
            self._skip_those_ruled_out(self._seek, unread)

        unanswered = self._order.at(Stage.ASKED)
        peeked = self._order.at(Stage.PEEKED)
        is_out_of_leases = len(peeked) + 1 > self.pace.max_leases and not unanswered
        may_get_witness = self.is_seeking or any(lease.is_peek for lease in unanswered)
        if is_out_of_leases or not may_get_witness:
            for lease in peeked:
                lease.stage = Stage.QUEUED

    def _skip_those_ruled_out(self, seek: Seek, unread: list[BatchLease]) -> None:
        # If all our leases together span less than the margin, no witness would ever be far enough ahead.
        margin_ms = MARGIN_MS
        if self.pace.span_ms(unread[0].count) * self.pace.max_leases < MARGIN_MS:
            margin_ms = min(self._order.close_margin_ms, MARGIN_MS)
        for lease in unread:
            if seek.rules_out(lease, margin_ms):
                self.pace.note_skip()
                self._heads.note_skipped(lease)
                self.sequencer.note_skipped(lease, round(seek.witness_ms))
                lease.stage = Stage.LOADED
                self._to_ack.append(lease)

    def _send_acks(self) -> None:
        if self.sequencer.awaits_first_lag:
            return  # the usual end needs a first lag above zero, so that is measured before any ack
        for lease in self._to_ack:
            self._workers.note_no_batch(lease.worker, self._order.next_tick())
            lease.is_ack_sent = True
            self._requests.append(Ack(lease))
        self._to_ack.clear()

    # The end

    def _work_towards_end(self) -> None:
        """Asks for the evidence that the end needs, and lets the sequencer conclude."""
        sequencer = self.sequencer
        sequencer.check_for_end()
        if sequencer.awaits_first_lag or self._may_be_at_end:
            self._measure_lag_if_due()
        holds_suspect = any(self._workers.is_suspect(lease.worker) for lease in self._held)
        must_recheck_first = sequencer.is_closing and (holds_suspect or self._suspect_to_recheck())
        if not must_recheck_first:
            sequencer.conclude()
        if sequencer.expiry_check_ms is not None and not self._is_finding_oldest:
            self._is_finding_oldest = True
            self._requests.append(FindOldest())

    @property
    def _may_be_at_end(self) -> bool:
        """Whether everything is acked, and there is a sign that the lag is now zero."""
        evidence = self.sequencer.end_evidence
        if self._held or not evidence:
            return False
        is_stream_busy = any(self._tail_counts)  # then records have probably come since the first lag
        return self._is_drained or (evidence.is_end_expected and not is_stream_busy)

    def _measure_lag_if_due(self) -> None:
        evidence = self.sequencer.end_evidence
        if evidence and evidence.wants_lag(self.clock()):
            evidence.note_lag_asked(self.clock())
            self._requests.append(MeasureLag())

    # Consumes

    def _send_consumes(self) -> None:
        """Downloads the queued batches, oldest first, and then asks for new ones."""
        # Only a new batch can clear a hole, so then one is asked for even if queued ones wait for memory.
        can_clear_hole = self._order.has_hole and not self._is_drained and self._has_spare_lease
        for queued in sorted(self._order.at(Stage.QUEUED), key=lambda lease: lease.first_ms or 0):
            if self._has_room(queued.count, may_exceed=not can_clear_hole):
                queued.stage = Stage.LOADING
                self._requests.append(Consume(queued))
            elif can_clear_hole:
                break
            else:
                return
        while lease := self._next_consume():
            lease.size = self.pace.size_of(lease.count)
            self._order.add(lease)
            self._last_asked = lease
            self._requests.append(Consume(lease))

    def _next_consume(self) -> BatchLease | None:
        """Returns a recheck or a new batch, if one may be asked for now."""
        unanswered = self._order.at(Stage.ASKED)
        suspect = self._suspect_to_recheck()
        if self.sequencer.is_closing:
            if suspect and len(unanswered) < _MOST_RECHECKS:
                return self._recheck(suspect)
            return None
        if not self._may_consume(unanswered):
            return None
        if suspect:
            return None if unanswered else self._recheck(suspect)  # a recheck goes alone
        if self.clock() < self._next_consume_at:
            return None
        return self._next_batch(unanswered)

    def _may_consume(self, unanswered: list[BatchLease]) -> bool:
        """Returns whether anything at all may be asked for now."""
        sequencer = self.sequencer
        must_fill_hole = self._order.has_hole and not self.is_seeking
        if (self.is_paused or sequencer.end_reason) and not must_fill_hole:
            return False
        if self._last_asked is None:
            return True
        if sequencer.awaits_first_lag or sequencer.expiry_check_ms is not None:
            return False
        if len(unanswered) + len(self._held) + 1 > self.pace.max_leases:
            return False
        if self.pace.grants == 1 and any(lease.head for lease in self._in_memory()):
            return False  # the first batch has the link to itself, and shows how large the next may be
        if self._must_wait_for(self._last_asked):
            return False
        must_go_alone = must_fill_hole or self._is_drained
        return not (unanswered and must_go_alone)

    def _must_wait_for(self, last: BatchLease) -> bool:
        """Returns whether the next consume waits for the last one's batch, or for its ack."""
        is_arriving = last in self._order.leases and last.stage in (Stage.ASKED, Stage.LOADING)
        is_keeping_up = self.sequencer.is_live and not self.is_behind
        if is_arriving and (last.is_recheck or is_keeping_up):
            return True
        # If a suspect asks again as soon as its ack is in, K2 cannot grant it a batch unseen.
        awaits_ack = last in self._held and last.stage in (Stage.LOADING, Stage.LOADED)
        return awaits_ack and last.is_alone and self._workers.is_suspect(last.worker) and not self.is_behind

    def _next_batch(self, unanswered: list[BatchLease]) -> BatchLease | None:
        """Chooses the size of the next batch and whether to peek at it, or returns None to wait.

        Records before the cutoff are not wanted. A batch that `pace` does not expect to reach the cutoff is
        peeked at, which reads only its first timestamp. Any other batch is downloaded.
        """
        pace = self.pace
        in_flight = sum(lease.count for lease in unanswered)
        count = pace.count_that_fits(pace.peek_count())
        if unanswered and self._is_in_serial_part(in_flight + count):
            return None

        # The first batch is always downloaded, to measure the records and the link.
        cutoff_ms = -math.inf
        if self._seek and self.is_seeking and pace.grants:
            cutoff_ms = self._seek.cutoff_ms
        is_peek = not pace.may_reach(in_flight + count, cutoff_ms, _SAFE_SHARE)
        if not is_peek:
            # This batch may be wanted, so it gets a size that is good to download.
            lone_count = pace.download_count(self._memory_bytes())
            count = self._leaving_last_record(pace.count_that_fits(lone_count), in_flight)
            if self._may_go_side_by_side(count, in_flight):
                is_peek = not pace.may_reach(in_flight, cutoff_ms)  # it starts before the cutoff
            elif unanswered:
                return None
            else:
                count = lone_count  # a batch that goes alone leaves no hole if it comes short

        if is_peek:
            if len(unanswered) >= pace.peek_concurrency():
                return None
            return self._new_lease(count, peek_before_ms=math.inf)
        return self._next_download(count, len(unanswered), cutoff_ms)

    def _leaving_last_record(self, count: int, in_flight: int) -> int:
        """Lowers a count so that, by the first lag, the log's last record is left over.

        Skipped batches may have left holes, which only a batch that is asked for alone can clear. That
        cannot overlap with other consumes, and K2 serves it sooner if it is small.
        """
        evidence = self.sequencer.end_evidence
        if not (self._may_have_skipped and evidence and evidence.first_lag):
            return count
        records_left = evidence.first_lag - self.pace.granted_records - in_flight
        return min(count, records_left - 1) if records_left > 1 else count

    @property
    def _may_have_skipped(self) -> bool:
        return self.pace.has_skipped or self.is_seeking

    def _next_download(self, count: int, unanswered: int, cutoff_ms: float) -> BatchLease | None:
        concurrency = self.pace.download_concurrency(count)
        if unanswered >= concurrency or not self._has_room(count):
            return None
        if concurrency > _BACKLOG:
            self._next_consume_at = self.clock() + self.pace.request_spacing_s(count)
        return self._new_lease(count, peek_before_ms=cutoff_ms)

    def _new_lease(self, count: int, peek_before_ms: float) -> BatchLease:
        last = self._last_asked
        worker = self._workers.take(last.worker if last and last.is_alone else None)
        return BatchLease(worker, count, peek_before_ms=peek_before_ms)

    def _may_go_side_by_side(self, count: int, in_flight: int) -> bool:
        """Returns whether timestamps are likely to order a batch that is asked for beside others."""
        pace, sequencer = self.pace, self.sequencer
        if sequencer.is_live or self._is_drained:
            return False
        if not sequencer.trusts_timestamps or pace.frontier_ms is None:
            return False
        if self._order.has_hole and not self.is_seeking:
            return False
        if self._needs_order and pace.least_span_ms(count) <= self._order.close_margin_ms:
            return False
        if pace.may_reach(in_flight, sequencer.window_end_ms):
            return False
        return self._stays_before_tail(count, in_flight)

    def _stays_before_tail(self, count: int, in_flight: int) -> bool:
        """Returns whether another batch should hold only records that were stored before the read began.

        At the tail, consumes side by side would get small batches of new records that cannot be ordered.
        """
        pace, now_ms = self.pace, self.sequencer.now_ms
        if not pace.may_reach(in_flight + count, now_ms, _SAFE_SHARE):
            return True
        # Near the tail, go by the first lag, which counted the records, unless order has failed before.
        evidence = self.sequencer.end_evidence
        if not evidence or not evidence.first_lag or self._carried.order_failures:
            return False
        records_needed = count + 1 if self._may_have_skipped else 1  # see `_leaving_last_record`
        if pace.granted_records + in_flight + records_needed > evidence.first_lag:
            return False
        return not pace.may_reach(in_flight, now_ms, 1.5)  # lag may count records that have expired

    def _is_in_serial_part(self, records: int) -> bool:
        """Returns whether so many more records reach batches that an earlier subscription could not order."""
        if self.pace.granted_records + records <= self._carried.serial_from_record:
            return False
        return (self.pace.frontier_ms or 0) <= self._carried.serial_until_ms

    # Memory

    def _in_memory(self) -> set[BatchLease]:
        return self.sequencer.at_sink.union(lease for lease in self._order.leases if lease.takes_memory)

    def _has_room(self, count: int, *, may_exceed: bool = True) -> bool:
        """Returns whether another batch may be downloaded.

        With `may_exceed`, it may go past the memory budget if the batches in memory are all waiting for it.
        """
        in_memory, at_sink = self._in_memory(), self.sequencer.at_sink
        if not in_memory:
            return True
        if may_exceed and not at_sink and all(lease.stage is Stage.LOADED for lease in in_memory):
            return True
        # Batches reach the sink in bunches, so the backlog may be as large as the concurrency.
        concurrency = self.pace.download_concurrency(count)
        loading = len(self._order.at(Stage.LOADING))
        if loading >= max(_BACKLOG, concurrency / 2) or loading + len(at_sink) >= max(_BACKLOG, concurrency):
            return False
        size = sum(lease.size for lease in in_memory) + self.pace.size_of(count)
        return size <= self._memory_bytes()

    # Rechecks. workers.py says what they are for.

    def _suspect_to_recheck(self) -> str | None:
        now, sequencer = self.clock(), self.sequencer
        if sequencer.is_closing:
            return self._workers.due_before_closing(now, self._lease_s, sequencer.ended_at)
        if self._last_asked and self._last_asked.is_recheck and not self._is_drained:
            return None  # while there are records to read, rechecks take turns with the reading
        interval_s = None
        if sequencer.is_live or self._is_drained:
            interval_s = 4 * self._tuning.poll.longest
        return self._workers.due_for_recheck(now, self._lease_s, interval_s)

    def _recheck(self, suspect: str) -> BatchLease:
        """Asks for one record, so that a reply with more can only be a batch that the worker held."""
        idle_since_tick = self._workers.take_for_recheck(suspect, self.clock(), self._lease_s)
        return BatchLease(suspect, 1, recheck_since_tick=idle_since_tick)


def _stage_after_head(lease: BatchLease, head: Head) -> Stage:
    """Decides whether to hang up on a new batch, or to download it."""
    if head.batch_id and head.first_ms is not None:
        return Stage.PEEKED if head.first_ms < lease.peek_before_ms else Stage.LOADING
    # It cannot be skipped unread. No memory was set aside for a peek, so that waits its turn.
    return Stage.QUEUED if lease.is_peek else Stage.LOADING
