"""Creates a subscription that starts at any record, although K2 offers only the earliest and the latest.

It starts at the earliest, and k2tui acks what lies before the chosen place: first by skipping, as a replay
does, and then a batch at a time. A batch that holds the place is nacked, and taken again up to there.
"""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from k2tui.api import wire
from k2tui.background import run_together
from k2tui.errors import K2tuiError, NameTaken, UsageError
from k2tui.model import Record, Window
from k2tui.reading.evidence import EndEvidence
from k2tui.reading.ordering import BatchLease, Stage
from k2tui.reading.plan import MARGIN_MS, MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import Meter, Phase, Progress
from k2tui.reading.scheduler import Scheduler
from k2tui.reading.sequencer import Advance, Finish, Lessons, Restart, StartState
from k2tui.reading.session import ReadSession, Retrier
from k2tui.reading.sink import DecodedBatch, decode_batch
from k2tui.temporary import TemporarySubscription
from k2tui.units import iso, plural

_WORKER = "k2tui-placing"
_MOST_SPLITS = 5  # tries at taking part of one batch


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
    early_by: int = 0  # records that it will deliver before the chosen place

    def describe(self) -> str:
        if self.first_ms is None:
            return "The stream holds nothing from there on, so it starts with the next record to come."
        first = f"Its first record is stamped {iso(self.first_ms)}."
        if self.early_by:
            return f"{first} That is {plural(self.early_by, 'record')} early, as K2 would not split a batch."
        return first


def switch_over_advice(name: str, old: str | None = None) -> str:
    return (
        f"To switch a consumer over, stop it, and start it with the subscription {name} and the start "
        "`earliest`: with any other, K2 answers 10201.\n"
        "k2kit keeps its dedupe keys by subscription id, so on the new one it handles again any record that "
        "it has handled before. To skip those, set its dedupe namespace to the old subscription's id.\n"
        f"Once it runs, delete {old or 'the old subscription'}."
    )


class _Distrusted(Exception):
    """Batches were skipped on the word of timestamps, which then proved wrong."""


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
        # K2 would hand back the old one, wherever it has got to, and we would then ack on it.
        if await client.subscriptions(self._name):
            await source.resources.report_half_placed(client, source.account_id)
            raise NameTaken(
                f"The stream already has {self._name}.", "Choose another name, or delete it first."
            )
        if self._start.timestamp_ms > client.clock.now_ms() and not self._start.record:
            raise UsageError("That start is in the future.", "Give a time that has passed, or `latest`.")
        while True:
            try:
                async with source.resources.placing(client, self._name, source.account_id) as subscription:
                    return await self._place(subscription)
            except _Distrusted:
                if await client.subscriptions(self._name):
                    raise K2tuiError(
                        f"The stream's timestamps are too far out of order to skip by, so {self._name} "
                        "may be past records that it should deliver.",
                        "Delete it, and try again.",
                    ) from None

    async def _place(self, subscription: TemporarySubscription) -> Placement:
        try:
            doubtful = await self._skip(subscription)
            await self._give_back(subscription, doubtful)
            self._meter.enter(Phase.REPLAYING)
            return await self._step_to_start(subscription)
        except (K2tuiError, _Distrusted):
            await self._look_for_other_reader(subscription)
            raise

    async def _skip(self, subscription: TemporarySubscription) -> list[str]:
        """Acks what is surely too old. Returns the worker ids that may be holding a batch."""
        state = StartState(self._source.client.clock.now_ms(), needs_order=False)
        scheduler = _SkipOnly(self._plan, self._tuning, state, self._lessons, lambda: MemoryBudget().share)
        assert scheduler.sequencer.ending
        self._ending = scheduler.sequencer.ending
        lag = self._source.lag
        async with ReadSession(
            subscription, scheduler, self._meter, self._retry, decode=_decode_times_only, measure_lag=lag
        ) as session:
            while not isinstance(output := await session.output(), Finish):
                if isinstance(output, Restart):
                    raise _Distrusted
                if isinstance(output, Advance):
                    self._meter.advance(None, output.passed)
        return scheduler.doubtful_workers

    async def _give_back(self, subscription: TemporarySubscription, workers: Sequence[str]) -> None:
        """Nacks whatever each holds. Asking for one record as a worker that holds nothing does no harm."""

        async def give_back(worker: str) -> None:
            async with turns:
                if batch_id := await self._retry(partial(subscription.held_batch_id, worker)):
                    await self._retry(partial(subscription.nack, batch_id, worker))

        turns = asyncio.Semaphore(8)
        await run_together(map(give_back, workers))

    async def _step_to_start(self, subscription: TemporarySubscription) -> Placement:
        """Takes one batch at a time, as one worker, so that each is the oldest that is not acked."""
        finder, nacked, splits = _StartFinder(self._start), None, 0
        count = self._tuning.batch_records
        while batch := await self._next_batch(subscription, count, waits=not finder.is_past):
            assert batch.id
            records, first = batch.records, batch.records[0]
            if nacked and first != nacked and first.timestamp_ms >= nacked.timestamp_ms:
                subscription.is_shared = True
                raise K2tuiError(f"Something else is reading from {self._name}.", "Stop it, and start again.")
            before = finder.count_before(records)
            if before == len(records):
                await self._retry(partial(subscription.ack, batch.id, _WORKER))
                finder.note_acked(records)
                self._ending.note_records(len(records))
                self._meter.deliver(len(records), None)
                self._meter.advance(None, (first.timestamp_ms, records[-1].timestamp_ms))
                count, nacked = max(count - before, 1) if splits else count, None
                continue
            await self._retry(partial(subscription.nack, batch.id, _WORKER))
            splits += 1
            if before == 0 or (splits > _MOST_SPLITS and len(records) > count):
                return Placement(subscription.id, first.timestamp_ms, before)
            count, nacked = before, first
        if self._start.record and not finder.is_past:
            raise _not_in_stream()
        return Placement(subscription.id, None)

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
    """A scheduler that stops when its seek does, and acks nothing that a witness has not ruled out."""

    _is_halted = False

    @property
    def doubtful_workers(self) -> list[str]:
        return list({*(lease.worker for lease in self._held), *self._workers.suspects})

    def actions(self) -> list[Any]:
        sequencer, order = self.sequencer, self._order
        assert self._seek
        assert sequencer.ending
        self._keep_leases()
        self._skip()
        # A batch that was downloaded is its own witness only if it ends before the cut.
        kept = [lease for lease in self._to_ack if lease.batch and lease.batch.newest_ms >= self._seek.cut_ms]
        self._to_ack = [lease for lease in self._to_ack if lease not in kept]
        self._ack()
        self._is_halted |= bool(kept or order.at(Stage.QUEUED)) or not self.is_seeking
        if sequencer.awaits_first_lag and sequencer.ending.wants_lag(self.clock()):
            self._measure_lag(sequencer.ending)
        is_busy = (
            order.at(Stage.ASKED) or order.at(Stage.LOADING) or any(each.is_acked for each in self._held)
        )
        if not self._is_halted:
            self._ask()
        elif not (is_busy or sequencer.awaits_first_lag):
            sequencer.outputs.append(Finish("skipped"))
        return self._take_actions()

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
