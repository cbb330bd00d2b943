"""The scheduler's output side: passes batches on in log order, marks gaps, and says when a read has ended."""

import math
from dataclasses import dataclass
from typing import Any

from k2tui.model import DELIVERY_MS, Gap, Lag, Window
from k2tui.reading.evidence import EndEvidence, ExpiryWatch
from k2tui.reading.ordering import BatchLease, BatchOrder, Stage
from k2tui.reading.pace import SAFE_REPLY_BYTES
from k2tui.reading.plan import MARGIN_MS, Plan, Tuning
from k2tui.reading.progress import END_OF_STREAM, END_OF_WINDOW, THE_PRESENT, THE_SILENCE
from k2tui.reading.sink import DecodedBatch

STAMPING_MS = 5000  # by which K2's own clocks may differ
_RESTARTING = "restarting"
_MOST_UNPROVEN = 3  # after so many new starts, all that is wanted is read one batch at a time


@dataclass(frozen=True, slots=True)
class Deliver:
    lease: BatchLease


@dataclass(frozen=True, slots=True)
class Advance:
    """Says how far the read has come."""

    read_to_ms: int | None  # all before this has been delivered
    passed: tuple[int, int] | None = None  # the oldest and newest timestamps of a batch
    breaks_run: bool = False  # that batch was not delivered


@dataclass(frozen=True, slots=True)
class GoLive:
    caveat: str = ""  # on the evidence that the replay was complete


@dataclass(frozen=True, slots=True)
class Finish:
    reason: str
    caveat: str = ""  # on the evidence that the read was complete


@dataclass(frozen=True, slots=True)
class Restart:
    """Says that this subscription can no longer give an exact result."""

    gap_reason: str = ""


ReadOutput = Deliver | Advance | Gap | GoLive | Finish | Restart


@dataclass(slots=True)
class Lessons:
    """What a read has learnt, which it keeps from one subscription to the next."""

    disorder_ms: int = 0
    may_peek: bool = True
    is_partitioned: bool = False
    has_relied: bool = False  # on timestamps, to skip or to order
    unproven: int = 0  # times that batches could not be put in order
    # Around the last such place, batches are asked for one at a time.
    serial_from_record: float = math.inf
    serial_until_ms: float = -math.inf


@dataclass(frozen=True, slots=True)
class StartState:
    """Where the read stands as one of its subscriptions is created."""

    now_ms: int  # by K2's clock, roughly
    is_live: bool = False
    needs_order: bool = True
    resume_ms: int | None = None  # the newest timestamp that an earlier subscription delivered
    retention_seconds: int | None = None


class Sequencer:
    def __init__(self, plan: Plan, tuning: Tuning, start: StartState, lessons: Lessons) -> None:
        self.order = BatchOrder(lessons.disorder_ms)
        self.outputs: list[ReadOutput] = []
        self.at_sink: set[BatchLease] = set()  # delivered, and not yet put
        self.is_live = start.is_live
        self.is_over = False
        self.created_ms: int | None = None
        self.ending = (
            None if self.is_live else EndEvidence(tuning)
        )  # a tail has one only once its window is past
        self.end_reason = ""
        self.ended_at = math.inf
        self.doubted_ms: int | None = None  # records may have expired up to here, so nothing moves

        self._plan, self._tuning, self._start, self._lessons = plan, tuning, start, lessons
        self._started = tuning.clock()
        self._expiry = ExpiryWatch(start.retention_seconds)
        self._passed_records = 0  # a skipped batch counts as full
        self._last_delivered: BatchLease | None = None
        self._newest_ms: int | None = None  # of the batches that have been put in order

    @property
    def now_ms(self) -> int:
        """The time by K2's clock."""
        start_ms = self._start.now_ms if self.created_ms is None else self.created_ms
        return start_ms + round(1000 * (self._tuning.clock() - self._started))

    @property
    def goal_ms(self) -> int:
        """The time up to which the read must have every record before it ends, or goes live."""
        until_ms = self._plan.window.until_ms
        if self.is_live and until_ms is not None:
            return until_ms + DELIVERY_MS - STAMPING_MS
        return self._start.now_ms if self.created_ms is None else self.created_ms

    @property
    def window_end_ms(self) -> float:
        """A record that is stamped after this lies after all that are in the window."""
        until_ms = self._plan.window.until_ms
        if until_ms is None or not self._plan.skip:
            return math.inf
        return until_ms + max(MARGIN_MS, 2 * self.order.disorder_ms)

    @property
    def trusts_timestamps(self) -> bool:
        is_orderly = self.order.disorder_ms <= MARGIN_MS / 2 and not self._lessons.is_partitioned
        return self._plan.skip and is_orderly

    @property
    def awaits_first_lag(self) -> bool:
        """Whether the lag is still to come that says if the stream is one sequence."""
        return not self.is_live and self.ending is not None and not self.ending.has_answer

    @property
    def is_closing(self) -> bool:
        """Whether it has all that it will take from this subscription, and waits only for the last probes."""
        until_ms = self._plan.window.until_ms
        has_future = until_ms is None or until_ms + DELIVERY_MS > self.goal_ms
        will_follow = self._plan.follow and has_future and not self.is_live
        return self.end_reason in (END_OF_WINDOW, _RESTARTING) or (bool(self.end_reason) and not will_follow)

    # Events

    def note_created(self, created_ms: int) -> None:
        self.created_ms = created_ms
        if self.is_live:
            self._expiry.advance(created_ms, created_ms, 0, created_ms)

    def note_lag(self, lag: Lag) -> None:
        if self.ending:
            self.ending.note_lag(lag)
            if self.ending.is_partitioned and not self._lessons.is_partitioned:
                self._lessons.is_partitioned = True
                self._distrust("the stream is not one sequence, so read again with --no-skip")

    def note_oldest(self, oldest_ms: int | None) -> None:
        next_ms, self.doubted_ms = self.doubted_ms, None
        assert next_ms is not None
        if gap := self._expiry.resolve(next_ms, oldest_ms, self.now_ms):
            self.outputs.append(gap)

    def note_empty(self, lease: BatchLease, seconds: float) -> None:
        if self.ending and lease.is_alone:
            self.ending.note_empty(self._tuning.clock(), seconds)
        now_ms = self.now_ms
        is_caught_up = self.is_live and self.created_ms is not None and not self.order.leases
        if is_caught_up and not self._doubts_expiry(now_ms, 0):
            self._expiry.advance(now_ms, now_ms, 0, now_ms)
            self.outputs.append(Advance(now_ms))

    def note_skipped(self, lease: BatchLease, witness_ms: int) -> None:
        assert lease.first_ms is not None
        self._lessons.has_relied = True
        self._passed_records += lease.count
        self.order.note_hole(lease)  # it may have been short
        self.order.leases.remove(lease)
        self.outputs.append(Advance(None, (lease.first_ms, witness_ms), breaks_run=True))
        if self.ending:
            self.ending.note_records(lease.count)
            self.ending.note_fullness(lease.first_ms, is_full=True)

    def note_records(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        if is_old := self._is_old(batch):
            batch.wanted, batch.payload, batch.body = [], None, None
        lease.needs_order = self._start.needs_order and bool(batch.wanted)
        self.note_disorder(batch.disorder_ms)
        if lease.probes_since is not None and not self._take_probed(lease, batch):
            self.order.discard(lease)
        if lease not in self.order.leases:
            return
        if self.ending:
            self._note_evidence(self.ending, lease, batch)
        if batch.count < lease.count:
            self.order.note_hole(lease)
        self.order.clear_holes()
        if is_old:
            self._passed_records += batch.count
            self.order.leases.remove(lease)
            self._expiry.advance(batch.oldest_ms, batch.newest_ms, batch.step_ms, self.now_ms)
            self.outputs.append(Advance(None, (batch.oldest_ms, batch.newest_ms), breaks_run=True))
        elif batch.wanted and not lease.needs_order:
            self._deliver(lease)
        elif self.order.is_unprovable(lease):
            self._restart_serially()

    def _note_evidence(self, ending: EndEvidence, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        if ending.is_partitioned and batch.oldest_ms > self.goal_ms:
            ending.note_empty(self._tuning.clock(), self._tuning.poll.longest)
            return
        ending.note_records(batch.count)
        if lease.probes_since is None:
            is_full = batch.count >= lease.count or batch.size >= SAFE_REPLY_BYTES
            ending.note_fullness(batch.first_ms, is_full=is_full)

    def note_disorder(self, disorder_ms: int) -> None:
        worst_before = self.order.disorder_ms
        self.order.disorder_ms = self._lessons.disorder_ms = max(worst_before, disorder_ms)
        if worst_before <= MARGIN_MS < disorder_ms:
            self._distrust("timestamps are over five minutes out of order, so read again with --no-skip")
        elif worst_before <= MARGIN_MS / 2 < disorder_ms:
            self._distrust("")

    def note_lost_lease(self) -> None:
        """Takes note that a batch will come again, out of its order."""
        reason, place_ms = "a lease expired", self._expiry.place_ms
        if self.is_live:
            self.outputs.append(Gap(reason, place_ms, place_ms))
        else:
            self._end(Restart(reason))

    def restart(self) -> None:
        """Gives up the subscription, once the probes have shown that nothing was passed over."""
        self.end_reason, self.ended_at = _RESTARTING, self._tuning.clock()
        self.order.leases.clear()
        if self._last_delivered is None:
            self._end(Restart())

    # Order

    def release(self) -> None:
        """Passes on each batch whose turn has come."""
        order = self.order
        if self.created_ms is None or self.awaits_first_lag:
            return
        while self.doubted_ms is None and (lease := order.next_batch()):
            batch = lease.batch
            assert batch
            if self._doubts_expiry(batch.oldest_ms, batch.step_ms):
                return
            is_in_strict_order = (lease.is_alone or lease.needs_order) and lease.probes_since is None
            if self._newest_ms is not None and is_in_strict_order:
                self.note_disorder(self._newest_ms - batch.oldest_ms)
            if self.is_over:
                return
            order.leases.remove(lease)
            self._pass(lease, batch)
        is_waiting = self.doubted_ms is not None or order.has_hole
        if order.leases and not is_waiting and order.leases == order.at(Stage.LOADED):
            self._restart_serially()

    def _pass(self, lease: BatchLease, batch: DecodedBatch[Any]) -> None:
        if lease.needs_order:
            self._deliver(lease)
        self._passed_records += batch.count
        now_ms, newest_before = self.now_ms, self._newest_ms
        self._newest_ms = batch.newest_ms if newest_before is None else max(newest_before, batch.newest_ms)
        # A timestamp from the future says nothing of how far the read has come.
        reached_ms = batch.newest_ms if batch.newest_ms <= now_ms + STAMPING_MS else batch.oldest_ms
        if reached_ms > now_ms + MARGIN_MS:
            return
        self._expiry.advance(batch.oldest_ms, reached_ms, batch.step_ms, now_ms)
        is_one_sequence = not self._lessons.is_partitioned
        passed = batch.oldest_ms, reached_ms
        self.outputs.append(Advance(reached_ms + 1 if is_one_sequence else None, passed, not batch.wanted))
        if self.ending and is_one_sequence and not self.is_closing:
            if reached_ms > self.window_end_ms:
                self._reach_end(END_OF_WINDOW, lease)
            elif reached_ms > self.goal_ms + STAMPING_MS:
                self._reach_end(THE_PRESENT, lease)

    def _deliver(self, lease: BatchLease) -> None:
        self.at_sink.add(lease)
        self._last_delivered = lease
        self.outputs.append(Deliver(lease))

    def _is_old(self, batch: DecodedBatch[Any]) -> bool:
        """Says whether a batch holds nothing but what lies before the window, or was delivered before."""
        since_ms, resume_ms, now_ms = (self._plan.window.since_ms, self._start.resume_ms, self._start.now_ms)
        if self.is_live:
            return False
        if resume_ms is not None and self.trusts_timestamps:
            since_ms = (self._plan.window & Window(min(resume_ms, now_ms) - MARGIN_MS)).since_ms
        return since_ms is not None and batch.newest_ms < min(since_ms, now_ms)

    def _take_probed(self, lease: BatchLease, batch: DecodedBatch[Any]) -> bool:
        """Takes the records that a probe found, and returns whether they are to take their turn."""
        assert lease.probes_since is not None
        has_passed_end = self.end_reason in (THE_PRESENT, END_OF_WINDOW)
        if self.is_closing and (batch.oldest_ms > self.goal_ms or (has_passed_end and not batch.wanted)):
            return False
        if self.end_reason in (END_OF_STREAM, THE_SILENCE):
            self.end_reason, self.ended_at = "", math.inf
        newest_ms = -math.inf if self._newest_ms is None else self._newest_ms
        is_next = batch.count == 1 and batch.newest_ms >= newest_ms - self.order.close_margin_ms
        if is_next and not (has_passed_end and self.is_closing):
            return self.end_reason != _RESTARTING
        lease.asked_tick, lease.is_alone = lease.probes_since, False
        last = self._last_delivered
        if last is None or self.order.is_before(last, lease):
            return self.end_reason != _RESTARTING
        if lease.needs_order:
            reason = "K2 carried out a request late, so records are out of order"
            self.outputs.append(Gap(reason, batch.oldest_ms, batch.newest_ms))
        if batch.wanted and self.end_reason != _RESTARTING:
            self._deliver(lease)
            self._last_delivered = last
        return False

    def _distrust(self, gap_reason: str) -> None:
        """Undoes what was done on the word of timestamps or, if it is too late for that, says so."""
        if self.is_live or not self._lessons.has_relied:
            return
        if self._last_delivered is None and self._start.resume_ms is None:
            self._lessons.has_relied = False
            self.restart()
        elif gap_reason:
            self.outputs.append(Gap(gap_reason, self._newest_ms, self._newest_ms))

    def _restart_serially(self) -> None:
        lessons = self._lessons
        lessons.unproven += 1
        starts = [lease.first_ms for lease in self.order.leases if lease.first_ms is not None]
        # Batches may be cut otherwise next time, so it begins a little sooner.
        place = self._passed_records - 2 * self._tuning.batch_records
        if lessons.unproven < _MOST_UNPROVEN:
            lessons.serial_from_record, lessons.serial_until_ms = place, max(starts) + MARGIN_MS
        else:
            lessons.serial_from_record = min(place, lessons.serial_from_record) / 2
            lessons.serial_until_ms = math.inf
        self.restart()

    def _doubts_expiry(self, next_ms: int, step_ms: float) -> bool:
        """Says whether the stream's oldest record must be looked at first."""
        window, place_ms = self._plan.window, self._expiry.place_ms
        is_before = window.since_ms is not None and next_ms < window.since_ms
        is_after = window.until_ms is not None and place_ms is not None and place_ms >= window.until_ms
        is_open = self.doubted_ms is None and not (is_before or is_after)
        if is_open and self._expiry.doubts(next_ms, step_ms, self.now_ms):
            self.doubted_ms = next_ms
        return self.doubted_ms is not None

    def _doubts_last_records(self, ending: EndEvidence) -> bool:
        """Says whether to look for expiry before the end. None has happened if all that lag counted came."""
        has_all = ending.least_lag == 0
        if self.end_reason == END_OF_STREAM and self._doubts_expiry(self.goal_ms, math.inf if has_all else 0):
            return True
        if self._expiry.unchecked_ms is not None and not (has_all and self.end_reason == END_OF_STREAM):
            self.doubted_ms = self._expiry.place_ms
        return self.doubted_ms is not None

    # The end

    def weigh_end(self) -> None:
        until_ms = self._plan.window.until_ms
        if not self.ending and until_ms is not None and self.now_ms > until_ms + DELIVERY_MS:
            self.ending = EndEvidence(self._tuning)  # the clock alone would hide a backlog
        if self.ending and self.ending.is_reached and (not self.end_reason or self.order.has_hole):
            self._reach_end(self.end_reason or (THE_SILENCE if self.ending.unread else END_OF_STREAM))

    def conclude(self) -> None:
        """Finishes the read, or goes on into the tail, once it has its reason and nothing is left."""
        if not self.end_reason or self.order.leases or self.doubted_ms is not None or self.created_ms is None:
            return
        goal_ms, ending = self.goal_ms, self.ending
        if self.end_reason == _RESTARTING or not ending:
            self._end(Restart())
            return
        if self.end_reason == THE_SILENCE:
            silence = f"K2 sent nothing for {self._tuning.quiet_despite_lag:g} s"
            reason = f"{silence}, although by its lag up to {ending.unread:,} records are unread"
            self.outputs.append(Gap(reason, self._expiry.place_ms, None if self.is_closing else goal_ms))
        elif self._doubts_last_records(ending):
            return
        else:
            self.outputs.append(Advance(goal_ms))
        caveat = ""
        if self.end_reason == END_OF_STREAM and (seconds := ending.silence_alone_s) is not None:
            caveat = (
                f"No lag confirms the end of the stream: it rests on {seconds:g} s of empty replies. "
                "If K2 had stalled, later records are left out."
            )
        if self.is_closing:
            self._end(Finish(END_OF_WINDOW if self.is_live else self.end_reason, caveat))
        else:
            self._expiry.advance(goal_ms, goal_ms, 0, self.now_ms)
            self._expiry.unchecked_ms = None
            self.is_live, self.ending, self.end_reason, self.ended_at = True, None, "", math.inf
            self.outputs.append(GoLive(caveat))

    def _reach_end(self, reason: str, last: BatchLease | None = None) -> None:
        """`last` is the batch that shows the end, unless that is shown by there being no more."""
        order = self.order
        self.end_reason, self.ended_at = reason, min(self.ended_at, self._tuning.clock())
        if last and self.is_closing:
            order.leases[:] = [lease for lease in order.leases if not order.is_before(last, lease)]
        if self.is_closing or not last:
            order.clear_all_holes()

    def _end(self, output: Finish | Restart) -> None:
        if not self.is_over:
            self.outputs.append(output)
            self.is_over = True
