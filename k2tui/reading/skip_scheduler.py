"""The first step of placing a subscription: acking, unread, the batches that are far before its start."""

import math

from k2tui.reading.actions import Finish, ReadOutput, ReadRequest
from k2tui.reading.approach import Approach
from k2tui.reading.ordering import BatchLease, Stage
from k2tui.reading.plan import MemoryBudget, Plan, Tuning
from k2tui.reading.scheduler import Scheduler
from k2tui.reading.state import CrossRestartState, StartState


class SkipScheduler(Scheduler):
    """A scheduler that only skips. It stops short of the start, and acks only what is surely too old."""

    def __init__(
        self, plan: Plan, tuning: Tuning, start: StartState, carried: CrossRestartState, approach: Approach
    ) -> None:
        super().__init__(plan, tuning, start, carried, lambda: MemoryBudget().share)
        self.has_reached_limit = False  # another batch might reach past the start
        self._approach = approach
        self._is_halted = False

    @property
    def workers_that_may_hold_batches(self) -> list[str]:
        return sorted({*(lease.worker for lease in self._held), *self._workers.suspects})

    def actions(self) -> list[ReadRequest | ReadOutput]:
        sequencer, order = self.sequencer, self._order
        self._keep_leases()
        self._skip_old_batches()
        self._ack_old_batches()
        if order.at(Stage.QUEUED) or not self.is_seeking:
            self._is_halted = True
        if sequencer.awaits_first_lag:
            self._measure_lag_if_due()
        if not self._is_halted:
            self._send_consumes()
        is_acking = any(lease.is_ack_sent for lease in self._held)
        is_busy = is_acking or order.at(Stage.ASKED) or order.at(Stage.LOADING) or sequencer.awaits_first_lag
        if self._is_halted and not is_busy:
            sequencer.outputs.append(Finish("skipped"))
        return self._take_actions()

    def _ack_old_batches(self) -> None:
        """Acks the batches that were skipped, or that were downloaded and end before the cutoff."""
        assert self._seek
        if self.sequencer.awaits_first_lag:
            return
        cutoff_ms = self._seek.cutoff_ms
        too_new = [lease for lease in self._to_ack if lease.batch and lease.batch.newest_ms >= cutoff_ms]
        if too_new:
            self._is_halted = True
        old = [lease for lease in self._to_ack if lease not in too_new]
        old.sort(key=lambda lease: lease.first_ms or 0)
        # The last is left to be read, so that a second attempt knows a whole batch before the start.
        kept_back = old[-1:] if self._has_spare_lease else []
        self._to_ack = [lease for lease in old if lease not in kept_back]
        for lease in self._to_ack:
            count = lease.batch.count if lease.batch else lease.count
            self._approach.route.note_skipped(lease.first_ms or 0, count)
        self._send_acks()
        self._to_ack = kept_back

    def _next_batch(self, unanswered: list[BatchLease]) -> BatchLease | None:
        lease = super()._next_batch(unanswered)
        in_flight = sum(other.count for other in unanswered)
        if lease is None or in_flight + lease.count <= self._approach.skip_limit(self.pace):
            return lease
        self._workers.free(lease.worker)
        if not unanswered and not self._order.at(Stage.LOADING):
            self._is_halted = self.has_reached_limit = True
        return None

    def _note_lost_lease(self, lease: BatchLease) -> None:
        """Stops skipping. The batch will come again, and be read in its turn."""
        lease.renew_at = lease.expires_at = math.inf
        self._is_halted = True
