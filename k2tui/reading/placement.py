"""Creates a subscription that starts at any record, although K2 offers only the earliest and the latest.

The subscription starts at the earliest record, and k2tui acks all that lies before the chosen start:

1. It skips the batches that are surely too old, as a replay does.
2. It reads ever smaller batches, one at a time, and acks each that lies wholly before the start.
3. It takes the first record again, to check the result.

K2 does not split a nacked batch. So if a batch reaches past the start, k2tui deletes the subscription and
tries once more, with the batch sizes that the first attempt has shown to be right. See approach.py.
"""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from k2tui.api import wire
from k2tui.background import run_together
from k2tui.errors import K2tuiError, UsageError
from k2tui.model import Record, Window
from k2tui.reading.approach import Approach, EstimatedApproach, KnownApproach
from k2tui.reading.evidence import EndEvidence
from k2tui.reading.ordering import BatchLease, Stage
from k2tui.reading.plan import MARGIN_MS, MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import Meter, Phase, Progress
from k2tui.reading.scheduler import Scheduler
from k2tui.reading.sequencer import Advance, Finish, Lessons, Restart, StartState
from k2tui.reading.session import ReadSession, Retrier
from k2tui.reading.sink import DecodedBatch, decode_batch
from k2tui.temporary import TemporarySubscription
from k2tui.units import iso

_WORKER = "k2tui-placing"


class StartPoint(Struct, frozen=True):
    """The first record in the log that is stamped `timestamp_ms` or later or, if it is given, `record`."""

    timestamp_ms: int
    record: Record | None = None
    twins: int = 0  # records before it that are identical to it
    after: bool = False  # start just after the record


class Placement(Struct, frozen=True):
    """A subscription, and where it was found to be once it was placed."""

    id: str
    first_ms: int | None  # of its first record; None at the end of the stream

    def describe(self) -> str:
        if self.first_ms is None:
            return "The stream holds nothing from there on, so it starts with the next record to come."
        return f"Its first record is stamped {iso(self.first_ms)}."


def switch_over_advice(name: str, old: str | None = None) -> str:
    return (
        f"To switch a consumer over, stop it, and start it with the subscription {name} and the start "
        "`earliest`: with any other, K2 answers 10201.\n"
        "k2kit keeps its dedupe keys by subscription id, so on the new one it handles again any record that "
        "it has handled before. To skip those, set its dedupe namespace to the old subscription's id.\n"
        f"Once it runs, delete {old or 'the old subscription'}."
    )


class _SkippedWrongly(Exception):
    """Batches were skipped by their timestamps, which then proved to be too far out of order."""


class _Overshot(Exception):
    """A batch holds records from both sides of the start."""


class Placer:
    """Creates one subscription at a start point. A failure deletes it, unless it has another reader."""

    def __init__(self, source: Source, name: str, start: StartPoint, tuning: Tuning | None = None) -> None:
        self._source, self._name, self._start = source, name, start
        self._tuning = tuning or Tuning()
        self._plan = Plan(Window(start.timestamp_ms), replay=True, follow=False)
        self._meter = Meter(self._plan)
        self._retry = Retrier(self._meter, self._tuning, self._tuning.patience)
        self._lessons = Lessons()
        self._ending = EndEvidence(self._tuning)

    def snapshot(self) -> Progress:
        return self._meter.snapshot(stopped=False, ending="", error=None)

    async def run(self) -> Placement:
        source, client = self._source, self._source.client
        start_ms, batch_records = self._start.timestamp_ms, self._tuning.batch_records
        if start_ms > client.clock.now_ms() and not self._start.record:
            raise UsageError("That start is in the future.", "Give a time that has passed, or `latest`.")
        known_route = None
        while True:
            approach: Approach = EstimatedApproach(start_ms, batch_records)
            if known_route:
                approach = KnownApproach(known_route, batch_records)
            try:
                async with source.resources.placing(client, self._name, source.account_id) as subscription:
                    return await self._place(subscription, approach)
            except _SkippedWrongly:
                await self._require_deleted(
                    subscription,
                    f"The stream's timestamps are too far out of order to skip by, so {self._name} "
                    "may be past records that it should deliver.",
                )
            except _Overshot:
                await self._require_deleted(subscription, f"{self._name} could not be started exactly there.")
                if known_route:
                    raise K2tuiError(
                        f"{self._name} could not be started exactly there, so it was deleted: "
                        "twice, K2 sent a batch that reached past the start.",
                        "Try again. If records near the start are expiring, choose a later one.",
                    ) from None
                known_route = approach.route

    async def _require_deleted(self, subscription: TemporarySubscription, problem: str) -> None:
        """Raises `problem` if the subscription of a failed attempt is still there."""
        listed = await self._source.client.subscriptions(self._name)
        if any(other.id == subscription.id for other in listed):
            raise K2tuiError(problem, "Delete it, and try again.") from None

    async def _place(self, subscription: TemporarySubscription, approach: Approach) -> Placement:
        """Makes one attempt, on a new subscription."""
        finder = _StartFinder(self._start)
        try:
            while True:
                may_skip_again = await self._skip(subscription, approach)
                self._meter.enter(Phase.REPLAYING)
                placement = await self._read_to_start(subscription, approach, finder, may_skip_again)
                if placement:
                    return placement
        except (K2tuiError, _SkippedWrongly, _Overshot):
            await self._look_for_other_reader(subscription)
            raise

    async def _skip(self, subscription: TemporarySubscription, approach: Approach) -> bool:
        """Acks what is surely too old. Returns whether it stopped only because the start seemed near."""
        state = StartState(self._source.client.clock.now_ms(), needs_order=False)
        scheduler = _SkipOnly(self._plan, self._tuning, state, self._lessons, approach)
        assert scheduler.sequencer.ending
        self._ending = scheduler.sequencer.ending
        lag = self._source.lag
        async with ReadSession(
            subscription, scheduler, self._meter, self._retry, decode=_decode_times_only, measure_lag=lag
        ) as session:
            while not isinstance(output := await session.output(), Finish):
                if isinstance(output, Restart):
                    raise _SkippedWrongly
                if isinstance(output, Advance):
                    self._meter.advance(None, output.passed)
        await self._give_back(subscription, scheduler.workers_that_may_hold_batches)
        return scheduler.has_reached_limit

    async def _give_back(self, subscription: TemporarySubscription, workers: Sequence[str]) -> None:
        """Nacks whatever each holds. Asking for one record as a worker that holds nothing does no harm."""

        async def give_back(worker: str) -> None:
            async with turns:
                if batch_id := await self._retry(partial(subscription.held_batch_id, worker)):
                    await self._retry(partial(subscription.nack, batch_id, worker))

        turns = asyncio.Semaphore(8)
        await run_together(map(give_back, workers))

    async def _read_to_start(
        self,
        subscription: TemporarySubscription,
        approach: Approach,
        finder: "_StartFinder",
        may_skip_again: bool,
    ) -> Placement | None:
        """Reads and acks batches up to the start. Returns None if it is better to skip some more first.

        It takes one batch at a time, as one worker, so that each is the oldest that is not acked.
        """
        while True:
            count = approach.next_count()
            batch = await self._next_batch(subscription, count, waits=not finder.is_past)
            if not batch:
                break
            assert batch.id
            records = batch.records
            before = finder.count_before(records)
            approach.route.note_records(records[:before])
            if before < len(records):
                await self._retry(partial(subscription.nack, batch.id, _WORKER))
                if before:
                    raise _Overshot
                await self._check_first_record(subscription, records[0])
                return Placement(subscription.id, records[0].timestamp_ms)
            await self._retry(partial(subscription.ack, batch.id, _WORKER))
            finder.note_acked(records)
            self._ending.note_records(len(records))
            self._ending.note_fullness(records[0].timestamp_ms, is_full=len(records) >= count)
            self._meter.deliver(len(records), None)
            self._meter.advance(None, (records[0].timestamp_ms, records[-1].timestamp_ms))
            is_before_margin = records[-1].timestamp_ms < self._start.timestamp_ms - 2 * MARGIN_MS
            if may_skip_again and is_before_margin and approach.is_far:
                return None
        if self._start.record and not finder.is_past:
            raise _not_in_stream()
        return Placement(subscription.id, None)

    async def _check_first_record(self, subscription: TemporarySubscription, expected: Record) -> None:
        """Asks for one record, as a consumer would, and gives it back. Only another reader can change it."""
        batch = await self._next_batch(subscription, 1, waits=True)
        if batch:
            assert batch.id
            await self._retry(partial(subscription.nack, batch.id, _WORKER))
        if not batch or batch.records[0] != expected:
            subscription.is_shared = True
            raise K2tuiError(f"Something else is reading from {self._name}.", "Stop it, and start again.")

    async def _next_batch(
        self, subscription: TemporarySubscription, count: int, *, waits: bool
    ) -> wire.LeasedBatch | None:
        """Returns None only on evidence that the stream has no more."""

        async def consume() -> wire.LeasedBatch:
            async with subscription.open_batch(_WORKER, count) as reply:
                body = await reply.read()
                self._meter.bytes += reply.received
            return wire.decode_batch(body)

        ending, clock = self._ending, self._tuning.clock
        for empties in itertools.count(1):
            asked_at = clock()
            if (batch := await self._retry(consume)).records:
                return batch
            ending.note_empty(clock(), clock() - asked_at)
            if waits and ending.wants_lag(clock()):
                ending.note_lag_asked(clock())
                ending.note_lag(await self._source.lag(subscription.id))
            if not waits or ending.is_reached:
                break
            await asyncio.sleep(self._tuning.poll.delay(empties))
        if waits and ending.unread:
            raise K2tuiError(
                f"K2 stopped sending records, although by its lag up to {ending.unread:,} are left.",
                "Try again in a moment.",
            )
        return None

    async def _look_for_other_reader(self, subscription: TemporarySubscription) -> None:
        """Lag that has fallen by more than we can have acked shows that someone else has."""
        if (least := self._ending.least_lag) and not subscription.is_shared:
            lag = (await self._source.lag(subscription.id)).count
            subscription.is_shared = lag is not None and lag < least


class _StartFinder:
    """Follows the log up to a start point."""

    def __init__(self, start: StartPoint) -> None:
        self._start = start
        self._seen = 0  # acked records that are identical to the chosen one

    @property
    def is_past(self) -> bool:
        return self._seen > self._start.twins

    def count_before(self, records: Sequence[Record]) -> int:
        """Returns how many of the next records lie before the start."""
        start, seen = self._start, self._seen
        if self.is_past:
            return 0
        for index, record in enumerate(records):
            if not start.record and record.timestamp_ms >= start.timestamp_ms:
                return index
            if record == start.record and (seen := seen + 1) > start.twins:
                return index + start.after
            if record.timestamp_ms > start.timestamp_ms + MARGIN_MS:
                raise _not_in_stream()
        return len(records)

    def note_acked(self, records: Sequence[Record]) -> None:
        self._seen += records.count(self._start.record) if self._start.record else 0


class _SkipOnly(Scheduler):
    """A scheduler that only skips. It stops short of the start, and acks only what is surely too old."""

    def __init__(
        self, plan: Plan, tuning: Tuning, start: StartState, lessons: Lessons, approach: Approach
    ) -> None:
        super().__init__(plan, tuning, start, lessons, lambda: MemoryBudget().share)
        self.has_reached_limit = False  # another batch might reach past the start
        self._approach = approach
        self._is_halted = False

    @property
    def workers_that_may_hold_batches(self) -> list[str]:
        return sorted({*(lease.worker for lease in self._held), *self._workers.suspects})

    def actions(self) -> list[Any]:
        sequencer, order = self.sequencer, self._order
        assert sequencer.ending
        self._keep_leases()
        self._skip()
        self._ack_old_batches()
        if order.at(Stage.QUEUED) or not self.is_seeking:
            self._is_halted = True
        if sequencer.awaits_first_lag and sequencer.ending.wants_lag(self.clock()):
            self._measure_lag(sequencer.ending)
        if not self._is_halted:
            self._ask()
        is_acking = any(lease.is_acked for lease in self._held)
        is_busy = is_acking or order.at(Stage.ASKED) or order.at(Stage.LOADING) or sequencer.awaits_first_lag
        if self._is_halted and not is_busy:
            sequencer.outputs.append(Finish("skipped"))
        return self._take_actions()

    def _ack_old_batches(self) -> None:
        """Acks the batches that were skipped, or that were downloaded and end before the cut."""
        assert self._seek
        if self.sequencer.awaits_first_lag:
            return
        cut_ms = self._seek.cut_ms
        too_new = [lease for lease in self._to_ack if lease.batch and lease.batch.newest_ms >= cut_ms]
        if too_new:
            self._is_halted = True
        old = [lease for lease in self._to_ack if lease not in too_new]
        old.sort(key=lambda lease: lease.first_ms or 0)
        # The last is left to be read, so that a second attempt knows a whole batch before the start.
        has_spare_lease = len(self._held) + 1 <= self.pace.leases
        kept_back = old[-1:] if has_spare_lease else []
        self._to_ack = [lease for lease in old if lease not in kept_back]
        for lease in self._to_ack:
            count = lease.batch.count if lease.batch else lease.count
            self._approach.route.note_skipped(lease.first_ms or 0, count)
        self._ack()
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

    def _lose(self, lease: BatchLease) -> None:
        """Its records will come again, and the steps that follow the seek take them in their turn."""
        lease.renew_at = lease.expires_at = float("inf")
        self._is_halted = True


async def _decode_times_only(body: bytearray) -> DecodedBatch[Any]:
    return decode_batch(body, Window(0, 0), list)


def _not_in_stream() -> K2tuiError:
    return K2tuiError(
        "That record is no longer in the stream.", "It has probably expired. Choose a later one."
    )
