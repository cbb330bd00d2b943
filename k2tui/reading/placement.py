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
from k2tui.reading.actions import Advance, Finish, Restart
from k2tui.reading.approach import Approach, EstimatedApproach, KnownApproach
from k2tui.reading.batch import DecodedBatch, decode_batch
from k2tui.reading.evidence import EndEvidence
from k2tui.reading.meter import Meter
from k2tui.reading.plan import MARGIN_MS, Plan, Source, Tuning
from k2tui.reading.progress import Phase, Progress
from k2tui.reading.session import ReadSession, Retrier
from k2tui.reading.skip_scheduler import SkipScheduler
from k2tui.reading.state import CrossRestartState, StartState
from k2tui.temporary import TemporarySubscription
from k2tui.units import iso

_WORKER = "k2tui-placing"
_NACKS_AT_ONCE = 8


class StartPoint(Struct, frozen=True):
    """The first record in the log that is stamped `timestamp_ms` or later or, if it is given, `record`."""

    timestamp_ms: int
    record: Record | None = None
    twins: int = 0  # how many records before `record` are identical to it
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
        self._source = source
        self._name = name
        self._start = start
        self._tuning = tuning or Tuning()
        self._plan = Plan(Window(start.timestamp_ms), replay=True, follow=False)
        self._meter = Meter(self._plan)
        self._retry = Retrier(self._meter, self._tuning, self._tuning.patience)
        self._carried = CrossRestartState()
        self._evidence = EndEvidence(self._tuning)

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
        scheduler = SkipScheduler(self._plan, self._tuning, state, self._carried, approach)
        assert scheduler.sequencer.end_evidence
        self._evidence = scheduler.sequencer.end_evidence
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
        """Nacks each worker's batch. A worker that holds none is granted one record, which is harmless."""
        slots = asyncio.Semaphore(_NACKS_AT_ONCE)

        async def give_back(worker: str) -> None:
            async with slots:
                batch_id = await self._retry(partial(subscription.held_batch_id, worker))
                if batch_id:
                    await self._retry(partial(subscription.nack, batch_id, worker))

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
            self._evidence.note_records(len(records))
            self._evidence.note_fullness(records[0].timestamp_ms, is_full=len(records) >= count)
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
        """Returns None if the stream has no more. With `waits`, that takes evidence, not one empty reply."""

        async def consume() -> wire.LeasedBatch:
            async with subscription.open_batch(_WORKER, count) as reply:
                body = await reply.read()
                self._meter.bytes += reply.received
            return wire.decode_batch(body)

        evidence, clock = self._evidence, self._tuning.clock
        for empties in itertools.count(1):
            asked_at = clock()
            batch = await self._retry(consume)
            if batch.records:
                return batch
            if not waits:
                return None
            evidence.note_empty(clock(), clock() - asked_at)
            if evidence.wants_lag(clock()):
                evidence.note_lag_asked(clock())
                evidence.note_lag(await self._source.lag(subscription.id))
            if evidence.is_reached:
                break
            await asyncio.sleep(self._tuning.poll.delay(empties))
        if evidence.unread:
            raise K2tuiError(
                f"K2 stopped sending records, although by its lag up to {evidence.unread:,} are left.",
                "Try again in a moment.",
            )
        return None

    async def _look_for_other_reader(self, subscription: TemporarySubscription) -> None:
        """Marks the subscription as shared if its lag has fallen by more than we can have acked."""
        least_lag = self._evidence.least_lag
        if least_lag and not subscription.is_shared:
            lag = await self._source.lag(subscription.id)
            subscription.is_shared = lag.count is not None and lag.count < least_lag


class _StartFinder:
    """Looks for a start point in the records of the log, as they are read in order."""

    def __init__(self, start: StartPoint) -> None:
        self._start = start
        self._copies_acked = 0  # of records that are identical to the chosen one

    @property
    def is_past(self) -> bool:
        """Whether the chosen record itself has been acked, as it is for a start just after it."""
        return self._copies_acked > self._start.twins

    def count_before(self, records: Sequence[Record]) -> int:
        """Returns how many of the next records lie before the start."""
        if self.is_past:
            return 0
        start = self._start
        copies = self._copies_acked
        for index, record in enumerate(records):
            if start.record is None and record.timestamp_ms >= start.timestamp_ms:
                return index
            if record == start.record:
                copies += 1
                if copies > start.twins:
                    return index + 1 if start.after else index
            if record.timestamp_ms > start.timestamp_ms + MARGIN_MS:
                raise _not_in_stream()
        return len(records)

    def note_acked(self, records: Sequence[Record]) -> None:
        if self._start.record:
            self._copies_acked += records.count(self._start.record)


async def _decode_times_only(body: bytearray) -> DecodedBatch[Any]:
    return decode_batch(body, Window(0, 0), list)  # no record is in an empty window


def _not_in_stream() -> K2tuiError:
    return K2tuiError(
        "That record is no longer in the stream.", "It has probably expired. Choose a later one."
    )
