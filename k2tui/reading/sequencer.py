"""Decides a read's outputs: passes batches on in log order, marks gaps, and says when the read has ended.

It makes no request and keeps no timer. The scheduler tells it of each event, and collects `outputs`.

A read ends in two steps. First it gets an `end_reason`: the evidence shows the end of the log, or a batch
lies past the goal or the window. Then, once the batches that it still wants are passed on, `conclude`
finishes the read, goes live or restarts.
"""

import math
from typing import Any

from k2tui.model import DELIVERY_MS, Gap, Lag, Window
from k2tui.reading.actions import Advance, Deliver, Finish, GoLive, ReadOutput, Restart
from k2tui.reading.batch import DecodedBatch
from k2tui.reading.evidence import EndEvidence
from k2tui.reading.expiry import ExpiryWatch
from k2tui.reading.ordering import BatchLease, BatchOrder, Stage
from k2tui.reading.pace import SAFE_REPLY_BYTES
from k2tui.reading.plan import MARGIN_MS, Plan, Tuning
from k2tui.reading.progress import END_OF_STREAM, END_OF_WINDOW, THE_PRESENT, THE_SILENCE
from k2tui.reading.state import CrossRestartState, StartState

_CLOCK_SKEW_MS = 5000  # by which K2's own clocks may differ
_RESTARTING = "restarting"  # an end reason that users never see
_MOST_ORDER_FAILURES = 3  # after so many restarts, the rest of the log is read one batch at a time


class Sequencer:
    def __init__(self, plan: Plan, tuning: Tuning, start: StartState, carried: CrossRestartState) -> None:
        self.order = BatchOrder(carried.disorder_ms)
        self.outputs: list[ReadOutput] = []
        self.at_sink: set[BatchLease] = set()  # delivered, and not yet taken by the sink
        self.is_live = start.is_live
        self.created_ms: int | None = None  # of the subscription, by K2's clock
        # A live read has no evidence to collect until its window has passed.
        self.end_evidence = None if self.is_live else EndEvidence(tuning)
        self.end_reason = ""
        self.ended_at = math.inf  # when it got its end reason
        self.is_over = False  # a `Finish` or a `Restart` has been output
        # While this is set, no batch is passed on: records before this time may have expired unread.
        self.expiry_check_ms: int | None = None

        self._plan = plan
        self._tuning = tuning
        self._start = start
        self._carried = carried
        self._started_at = tuning.clock()
        # Whether the first lag, set beside the records read, shows that none expired. A skipped batch may
        # have been short, and after a restart lag leaves out what expired between the two subscriptions.
        self._is_count_exact = carried.expiry is None
        if start.is_live or carried.expiry is None:
            carried.expiry = ExpiryWatch(start.retention_seconds)
        self._expiry = carried.expiry
        self._passed_records = 0  # a skipped batch counts as full
        self._last_delivered: BatchLease | None = None
        self._newest_ms: int | None = None  # of the batches that have been passed on in order

    @property
    def now_ms(self) -> int:
        """The time by K2's clock."""
        return self._began_ms + round(1000 * (self._tuning.clock() - self._started_at))

    @property
    def goal_ms(self) -> int:
        """The time up to which the read must have every record before it ends, or goes live."""
        until_ms = self._plan.window.until_ms
        if self.is_live and until_ms is not None:
            return until_ms + DELIVERY_MS - _CLOCK_SKEW_MS  # `_pass_on` adds the skew back
        return self._began_ms

    @property
    def window_end_ms(self) -> float:
        """A record that is stamped after this lies after all that are in the window."""
        until_ms = self._plan.window.until_ms
        if until_ms is None or not self._plan.skip:
            return math.inf
        return until_ms + max(MARGIN_MS, 2 * self.order.disorder_ms)

    @property
    def trusts_timestamps(self) -> bool:
        """Whether timestamps may be used to skip batches and to order them."""
        is_orderly = self.order.disorder_ms <= MARGIN_MS / 2 and not self._carried.is_partitioned
        return self._plan.skip and is_orderly

    @property
    def awaits_first_lag(self) -> bool:
        """Whether a replay still waits for its first lag, which shows if the stream is one sequence."""
        if self.is_live or self.end_evidence is None:
            return False
        return not self.end_evidence.has_first_answer

    @property
    def is_closing(self) -> bool:
        """Whether the read has reached its end on this subscription, and will not go live on it."""
        if not self.end_reason:
            return False
        if self.end_reason in (END_OF_WINDOW, _RESTARTING):
            return True
        until_ms = self._plan.window.until_ms
        is_window_open = until_ms is None or until_ms + DELIVERY_MS > self.goal_ms
        will_go_live = self._plan.follow and is_window_open and not self.is_live
        return not will_go_live

    @property
    def _began_ms(self) -> int:
        return self._start.now_ms if self.created_ms is None else self.created_ms

    # Events

    def note_created(self, created_ms: int) -> None:
        self.created_ms = created_ms
        if self.is_live:
            self._expiry.advance_to(created_ms, created_ms)

    def note_lag(self, lag: Lag) -> None:
        if not self.end_evidence:
            return
        self.end_evidence.note_lag(lag)
        if self.end_evidence.is_partitioned and not self._carried.is_partitioned:
            self._carried.is_partitioned = True
            self._restart_or_mark_gap("the stream is not one sequence, so read again with --no-skip")

    def note_oldest(self, oldest_ms: int | None) -> None:
        """Takes the result of an expiry check: the timestamp of the stream's oldest record."""
        assert self.expiry_check_ms is not None
        gap = self._expiry.note_check(self.expiry_check_ms, oldest_ms, self.now_ms)
        self.expiry_check_ms = None
        if gap:
            self.outputs.append(gap)

    def note_empty(self, lease: BatchLease, request_s: float) -> None:
        # A consume that was not alone may be empty because another had reserved the records.
        if self.end_evidence and lease.is_alone:
            self.end_evidence.note_empty(self._tuning.clock(), request_s)
        now_ms = self.now_ms
        is_caught_up = self.is_live and self.created_ms is not None and not self.order.leases
        if is_caught_up and not self._waits_for_expiry_check(now_ms, 0):
            self._expiry.advance_to(now_ms, now_ms)
            self.outputs.append(Advance(now_ms))

    def note_skipped(self, lease: BatchLease, witness_ms: int) -> None:
        """Takes a batch that is acked unread, because a later batch starts at `witness_ms`."""
        assert lease.first_ms is not None
        self._carried.has_used_timestamps = True
        self._is_count_exact = False
        self._passed_records += lease.count
        self.order.note_hole(lease)  # it may have been short
        self.order.leases.remove(lease)
        self.outputs.append(Advance(None, (lease.first_ms, witness_ms), was_left_out=True))
        if self.end_evidence:
            self.end_evidence.note_records(lease.count)
            self.end_evidence.note_fullness(lease.first_ms, is_full=True)

    def note_records(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        """Takes a decoded batch. Unless it is too old or needs no order, it waits for `release`."""
        is_old = self._is_old(batch)
        if is_old:
            batch.wanted_stamps = []
            batch.payload = batch.body = None
        lease.needs_order = self._start.needs_order and bool(batch.wanted_stamps)
        self.note_disorder(batch.disorder_ms)
        if lease.is_recheck and not self._admit_rechecked(lease, batch):
            self.order.discard(lease)
        if lease not in self.order.leases:
            return  # it was not admitted, or the disorder caused a restart

        self._add_to_end_evidence(lease, batch)
        if batch.count < lease.count:
            self.order.note_hole(lease)
        self.order.clear_holes()
        if is_old:
            self._leave_out(lease, batch)
        elif batch.wanted_stamps and not lease.needs_order:
            self._deliver(lease)
        elif self.order.cannot_be_ordered(lease):
            self._restart_serially()

    def note_disorder(self, disorder_ms: int) -> None:
        """Keeps the worst disorder. Past half the margin, timestamps are no longer trusted."""
        worst_before_ms = self.order.disorder_ms
        self.order.disorder_ms = self._carried.disorder_ms = max(worst_before_ms, disorder_ms)
        if worst_before_ms <= MARGIN_MS < disorder_ms:
            reason = "timestamps are over five minutes out of order, so read again with --no-skip"
            self._restart_or_mark_gap(reason)
        elif worst_before_ms <= MARGIN_MS / 2 < disorder_ms:
            self._restart_or_mark_gap(None)  # still within the margin, so nothing was lost

    def note_lost_lease(self) -> None:
        """Notes that a batch will come again, out of its order."""
        reason = "a lease expired"
        if self.is_live:
            self.outputs.append(Gap(reason, self._expiry.place_ms, self._expiry.place_ms))
        else:
            self._output_last(Restart(reason))

    def _add_to_end_evidence(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        evidence = self.end_evidence
        if not evidence:
            return
        if evidence.is_partitioned and batch.oldest_ms > self.goal_ms:
            # A busy partitioned stream is never quiet, so a batch of only new records counts as empty.
            evidence.note_empty(self._tuning.clock(), self._tuning.poll.longest)
            return
        evidence.note_records(batch.count)
        if not lease.is_recheck:
            is_full = batch.count >= lease.count or batch.size >= SAFE_REPLY_BYTES
            evidence.note_fullness(batch.first_ms, is_full=is_full)

    def _is_old(self, batch: DecodedBatch[Any]) -> bool:
        """Returns whether the whole batch lies before the window, or was delivered before a restart."""
        if self.is_live:
            return False
        window, start = self._plan.window, self._start
        if start.resume_ms is not None and self.trusts_timestamps:
            window &= Window(min(start.resume_ms, start.now_ms) - MARGIN_MS)
        return window.since_ms is not None and batch.newest_ms < min(window.since_ms, start.now_ms)

    def _admit_rechecked(self, lease: BatchLease, batch: DecodedBatch[Any]) -> bool:
        """Takes the records that a recheck found, and returns whether they join the batches in order.

        They are either just the next record of the log, or a batch that K2 leased late and unseen. If
        later records have been delivered already, such a batch is delivered here, after a gap.
        """
        assert lease.recheck_since_tick is not None
        is_restarting = self.end_reason == _RESTARTING
        has_passed_end = self.end_reason in (THE_PRESENT, END_OF_WINDOW)
        is_after_end = batch.oldest_ms > self.goal_ms or (has_passed_end and not batch.wanted_stamps)
        if self.is_closing and is_after_end:
            return False
        if self.end_reason in (END_OF_STREAM, THE_SILENCE):
            self._cancel_end()  # the log had more after all

        is_recent = self._newest_ms is None or batch.newest_ms >= self._newest_ms - self.order.close_margin_ms
        is_next_record = batch.count == 1 and is_recent
        if is_next_record and not (has_passed_end and self.is_closing):
            return not is_restarting

        # K2 may have granted it at any time since its worker became idle.
        lease.asked_tick = lease.recheck_since_tick
        lease.is_alone = False
        last_delivered = self._last_delivered
        if last_delivered is None or self.order.is_before(last_delivered, lease):
            return not is_restarting

        if lease.needs_order:
            reason = "K2 carried out a request late, so records are out of order"
            self.outputs.append(Gap(reason, batch.oldest_ms, batch.newest_ms))
        if batch.wanted_stamps and not is_restarting:
            self._deliver(lease)
            self._last_delivered = last_delivered  # that is still the furthest in the log
        return False

    # Passing batches on

    def release(self) -> None:
        """Passes on each batch whose turn has come."""
        order = self.order
        if self.created_ms is None or self.awaits_first_lag:
            return
        while self.expiry_check_ms is None and (lease := order.next_batch()):
            batch = lease.batch
            assert batch
            if self._waits_for_expiry_check(batch.oldest_ms, batch.longest_step_ms):
                return
            is_in_log_order = (lease.is_alone or lease.needs_order) and not lease.is_recheck
            if self._newest_ms is not None and is_in_log_order:
                self.note_disorder(self._newest_ms - batch.oldest_ms)
            if self.is_over:
                return
            order.leases.remove(lease)
            self._pass_on(lease, batch)

        # If every batch is loaded and none can go first, no later event will show their order.
        is_waiting = self.expiry_check_ms is not None or order.has_hole
        are_all_loaded = order.leases == order.at(Stage.LOADED)
        if order.leases and are_all_loaded and not is_waiting:
            self._restart_serially()

    def _pass_on(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        """Delivers the next batch of the log, reports the progress, and checks if it lies past the end."""
        if lease.needs_order:
            self._deliver(lease)  # any other was delivered when it came, or has nothing that is wanted
        self._passed_records += batch.count
        if self._newest_ms is None or batch.newest_ms > self._newest_ms:
            self._newest_ms = batch.newest_ms

        # A timestamp from the future says nothing of how far the read has come.
        now_ms = self.now_ms
        reached_ms = batch.newest_ms if batch.newest_ms <= now_ms + _CLOCK_SKEW_MS else batch.oldest_ms
        if reached_ms > now_ms + MARGIN_MS:
            return
        self._expiry.advance(batch.oldest_ms, reached_ms, batch.longest_step_ms, now_ms)

        # On a partitioned stream, older records may still come from another partition.
        is_partitioned = self._carried.is_partitioned
        read_to_ms = None if is_partitioned else reached_ms + 1
        passed = batch.oldest_ms, reached_ms
        self.outputs.append(Advance(read_to_ms, passed, was_left_out=not batch.wanted_stamps))
        if is_partitioned or not self.end_evidence or self.is_closing:
            return
        if reached_ms > self.window_end_ms:
            self._reach_end(END_OF_WINDOW, lease)
        elif reached_ms > self.goal_ms + _CLOCK_SKEW_MS:
            self._reach_end(THE_PRESENT, lease)

    def _deliver(self, lease: BatchLease) -> None:
        self.at_sink.add(lease)
        self._last_delivered = lease
        self.outputs.append(Deliver(lease))

    def _leave_out(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        """Passes over a batch that was downloaded, and is too old."""
        self._passed_records += batch.count
        self.order.leases.remove(lease)
        self._expiry.advance(batch.oldest_ms, batch.newest_ms, batch.longest_step_ms, self.now_ms)
        self.outputs.append(Advance(None, (batch.oldest_ms, batch.newest_ms), was_left_out=True))

    # Restarts

    def restart(self) -> None:
        """Gives up the subscription. If records were delivered, the suspects are rechecked first."""
        self.end_reason = _RESTARTING
        self.ended_at = self._tuning.clock()
        self.order.leases.clear()
        if self._last_delivered is None:
            self._output_last(Restart())

    def _restart_or_mark_gap(self, gap_reason: str | None) -> None:
        """Acts on timestamps that were used and proved unreliable.

        Restarts if nothing was delivered. Otherwise it reports a gap, if there is a reason for one.
        """
        if self.is_live or not self._carried.has_used_timestamps:
            return
        if self._last_delivered is None and self._start.resume_ms is None:
            self._carried.has_used_timestamps = False
            self.restart()
        elif gap_reason:
            self.outputs.append(Gap(gap_reason, self._newest_ms, self._newest_ms))

    def _restart_serially(self) -> None:
        """Restarts, to read one at a time the batches that could not be put in order."""
        carried = self._carried
        carried.order_failures += 1
        # Batches may begin at other records next time, so the serial part begins two batches sooner.
        from_record = self._passed_records - 2 * self._tuning.batch_records
        if carried.order_failures < _MOST_ORDER_FAILURES:
            starts = [lease.first_ms for lease in self.order.leases if lease.first_ms is not None]
            carried.serial_from_record = from_record
            carried.serial_until_ms = max(starts) + MARGIN_MS
        else:
            carried.serial_from_record = min(from_record, carried.serial_from_record) / 2
            carried.serial_until_ms = math.inf
        self.restart()

    # Expiry

    def _waits_for_expiry_check(self, next_ms: int, longest_step_ms: float) -> bool:
        """Asks for an expiry check if one is needed before `next_ms`. Returns whether one is pending."""
        if self.expiry_check_ms is not None:
            return True
        window, place_ms = self._plan.window, self._expiry.place_ms
        is_before_window = window.since_ms is not None and next_ms < window.since_ms
        is_after_window = window.until_ms is not None and place_ms is not None and place_ms >= window.until_ms
        if is_before_window or is_after_window:
            return False
        if self._expiry.needs_check(next_ms, longest_step_ms, self.now_ms):
            self.expiry_check_ms = next_ms
        return self.expiry_check_ms is not None

    def _waits_for_last_expiry_check(self, evidence: EndEvidence) -> bool:
        """Does the same before the read ends, since the log's last records may be the ones that expired."""
        is_at_end_of_stream = self.end_reason == END_OF_STREAM
        has_all_that_lag_counted = is_at_end_of_stream and self._is_count_exact and evidence.least_lag == 0
        if has_all_that_lag_counted and self._expiry.reaches_retention_before(self.goal_ms, self.now_ms):
            # The records read are so old that lag counted them all, and any others are too new to expire.
            return False
        if is_at_end_of_stream:
            # With every record accounted for, no jump from the last one to the goal is unusual.
            usual_step_ms = math.inf if has_all_that_lag_counted else 0
            if self._waits_for_expiry_check(self.goal_ms, usual_step_ms):
                return True
        if self._expiry.unchecked_from_ms is not None and not has_all_that_lag_counted:
            self.expiry_check_ms = self._expiry.place_ms
        return self.expiry_check_ms is not None

    # The end

    def check_for_end(self) -> None:
        """Sets the end reason if the evidence shows that K2 has nothing more."""
        until_ms = self._plan.window.until_ms
        if not self.end_evidence and until_ms is not None and self.now_ms > until_ms + DELIVERY_MS:
            # A live read's window has passed. It may be behind, so it too ends only on evidence.
            self.end_evidence = EndEvidence(self._tuning)
        evidence = self.end_evidence
        if not (evidence and evidence.is_reached):
            return
        if not self.end_reason:
            self._reach_end(THE_SILENCE if evidence.unread else END_OF_STREAM)
        elif self.order.has_hole:
            self._reach_end(self.end_reason)  # this clears the holes, which nothing is left to fill
        if evidence.has_caught_up and self.is_closing:
            # Every record is acked, so a consume in flight can bring only newer ones. Do not wait for it.
            for lease in self.order.at(Stage.ASKED):
                if not lease.is_recheck:
                    self.order.discard(lease)

    def conclude(self) -> None:
        """Finishes, goes live or restarts, once there is an end reason and no batch is left to pass on."""
        is_busy = self.order.leases or self.expiry_check_ms is not None or self.created_ms is None
        if not self.end_reason or is_busy:
            return
        evidence = self.end_evidence
        if self.end_reason == _RESTARTING or not evidence:
            self._output_last(Restart())
            return

        if self.end_reason == THE_SILENCE:
            self._mark_unread_records(evidence.unread)
        elif self._waits_for_last_expiry_check(evidence):
            return
        else:
            self.outputs.append(Advance(self.goal_ms))

        caveat = self._caveat_on_end(evidence)
        if not self.is_closing:
            self._go_live(caveat)
        elif self.is_live:
            self._output_last(Finish(END_OF_WINDOW, caveat))
        else:
            self._output_last(Finish(self.end_reason, caveat))

    def _mark_unread_records(self, unread: int) -> None:
        silence = f"K2 sent nothing for {self._tuning.quiet_despite_lag:g} s"
        reason = f"{silence}, although by its lag up to {unread:,} records are unread"
        before_ms = None if self.is_closing else self.goal_ms
        self.outputs.append(Gap(reason, self._expiry.place_ms, before_ms))

    def _caveat_on_end(self, evidence: EndEvidence) -> str:
        seconds = evidence.silence_alone_s
        if self.end_reason != END_OF_STREAM or seconds is None:
            return ""
        return (
            f"No lag confirms the end of the stream: it rests on {seconds:g} s of empty replies. "
            "If K2 had stalled, later records are left out."
        )

    def _go_live(self, caveat: str) -> None:
        self._expiry.advance_to(self.goal_ms, self.now_ms)
        self._expiry.unchecked_from_ms = None
        self.is_live = True
        self.end_evidence = None
        self._cancel_end()
        self.outputs.append(GoLive(caveat))

    def _reach_end(self, reason: str, last: BatchLease | None = None) -> None:
        """Sets the end reason. `last` is the batch that lies past the end, or None if the log has ended."""
        order = self.order
        self.end_reason = reason
        self.ended_at = min(self.ended_at, self._tuning.clock())
        if last and self.is_closing:
            order.leases[:] = [lease for lease in order.leases if not order.is_before(last, lease)]
        if self.is_closing or not last:
            order.clear_all_holes()

    def _cancel_end(self) -> None:
        self.end_reason = ""
        self.ended_at = math.inf

    def _output_last(self, output: Finish | Restart) -> None:
        if not self.is_over:
            self.outputs.append(output)
            self.is_over = True
