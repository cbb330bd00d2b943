"""Reads the start of a stream in each of the ways that the doctor compares, and notes every reply."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from k2tui.api import MAX_BATCH_RECORDS, wire
from k2tui.capture import Block
from k2tui.model import DELIVERY_MS, Gap, Record
from k2tui.reading import Plan, Reader, Source, Tuning
from k2tui.temporary import TemporarySubscription

_WORKERS = 3
_SLOW_BATCH_S = 3.0  # a batch that takes longer is not followed by a larger one
_FIRST_SIZE = 80  # records
_GROWTH = 5  # each batch is so many times the one before
_MOST_BATCHES = 12
_PAUSE_S = 0.5
_LONGEST_REPLAY_S = 60

TUNING = Tuning()  # the probe waits on empty replies for as long as a replay does


class Exchange(Struct, frozen=True):
    """One consume and its reply. It keeps a hash of each record, and nothing else of it but the time."""

    asked: int
    head: wire.Head | None  # None: there was no batch
    batch_id: str | None  # None too if we hung up
    hashes: list[int]
    stamps: list[int]
    size: int
    wait_s: float  # until the reply began
    total_s: float
    encoding: str
    has_length: bool


class PlainRead(Struct):
    """What one worker got, a batch at a time. The other ways of reading are judged against it."""

    hashes: list[int] = []
    stamps: list[int] = []
    batches: list[Exchange] = []
    size: int = _FIRST_SIZE  # the most records that were worth asking for
    is_slow: bool = False
    withheld: int = 0  # what lag still showed when replies had stayed empty too long
    failures: int = 0
    late_consumes: int = 0


def _hash(record: Record) -> int:
    return hash((record.timestamp_ms, record.content, *record.headers.items()))


def _hashes(blocks: Iterable[Block]) -> list[int]:
    return [_hash(record) for block in blocks for record in block.records]


class Replayed:
    """The sink of k2tui's own replay, which keeps a hash of each record."""

    transform = staticmethod(_hashes)
    needs_order = True

    def __init__(self, count: int) -> None:
        self._count = count
        self.hashes: list[int] = []
        self.has_gap = False
        self.is_cut_short = False  # it took too long

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return function(*arguments)

    async def put(self, hashes: list[int], /) -> bool:
        self.hashes += hashes
        return len(self.hashes) < self._count

    def mark(self, gap: Gap) -> None:
        self.has_gap = True


class Probe:
    """Makes the doctor's requests. `exchanges` and `stalls_s` grow with each way of reading."""

    def __init__(self, source: Source, began_ms: int) -> None:
        self._began_ms = began_ms  # by K2's clock
        self._source = source
        self._failures = 0
        self._empty_since: dict[tuple[str, str], float] = {}  # by subscription and worker
        self.exchanges: list[Exchange] = []
        self.stalls_s: list[float] = []  # the length of each run of empty replies that old records followed

    async def read_plainly(self, subscription: TemporarySubscription) -> PlainRead:
        """Reads in growing batches, until it has more than the workers could take side by side."""
        read = PlainRead()
        may_grow = True
        has_failed = False
        while len(read.batches) < _MOST_BATCHES:
            # A worker that holds a batch gets it whole, so more than one record shows a late consume.
            size = 1 if has_failed else read.size
            failures = self._failures
            exchange = await self._consume(subscription, "plain", size)
            if not exchange.batch_id:
                exchange = await self._wait_for_more(subscription, size, read)
            if not exchange.batch_id:
                break
            await self._source.client.retry.run(partial(subscription.ack, exchange.batch_id, "plain"))
            read.hashes += exchange.hashes
            read.stamps += exchange.stamps
            read.late_consumes += len(exchange.hashes) > size
            read.failures = self._failures
            has_failed = self._failures > failures
            if has_failed:
                await asyncio.sleep(_PAUSE_S)
            read.batches.append(exchange)
            if may_grow and size == read.size:
                read.is_slow = exchange.total_s > _SLOW_BATCH_S and size < MAX_BATCH_RECORDS
                may_grow = not read.is_slow and size < MAX_BATCH_RECORDS
                factor = _SLOW_BATCH_S / exchange.total_s if read.is_slow else _GROWTH
                read.size = min(max(round(size * factor), _FIRST_SIZE), MAX_BATCH_RECORDS)
            largest = min(max(len(batch.hashes) for batch in read.batches), read.size)
            if not may_grow and len(read.hashes) > _WORKERS * largest:
                break
        return read

    async def _wait_for_more(
        self, subscription: TemporarySubscription, size: int, read: PlainRead
    ) -> Exchange:
        """Asks again after an empty reply, for as long as a replay would wait at this lag."""
        lag = (await self._source.lag(subscription.id)).count
        if lag is None:
            patience_s = TUNING.quiet_without_lag
        elif lag:
            patience_s = TUNING.quiet_despite_lag
        elif read.hashes:  # lag that has fallen to zero shows the end
            patience_s = 0
        else:
            patience_s = TUNING.quiet_at_zero_lag
        exchange = await self._consume(subscription, "plain", size, patience_s)
        if not exchange.head:
            read.withheld = lag or 0
        return exchange

    async def read_peeking(
        self, subscription: TemporarySubscription, count: int
    ) -> list[tuple[Exchange, Exchange]]:
        """Returns, for each worker in turn, the reply that it hung up on and the one that it then got."""
        size = max(count // _WORKERS, 1)
        peeks: dict[str, Exchange] = {}
        for worker in (f"peeking-{number}" for number in range(min(_WORKERS, count))):
            peek = await self._consume(subscription, worker, size, TUNING.quiet_without_lag, hang_up=True)
            if peek.head is None:
                break
            peeks[worker] = peek
        # Backwards, so that K2 cannot pass by having dropped every lease and granting them anew.
        again = {worker: await self._consume(subscription, worker, size) for worker in reversed(peeks)}
        return [(peek, again[worker]) for worker, peek in peeks.items()]

    async def read_side_by_side(
        self, subscription: TemporarySubscription, read: PlainRead
    ) -> tuple[list[Exchange], Exchange | None]:
        """Returns the batches of workers that ask at once, and then that of one that asks alone."""
        async with asyncio.TaskGroup() as tasks:
            asking = [
                tasks.create_task(self._consume(subscription, f"side-{number}", read.size))
                for number in range(_WORKERS)
            ]
        batches = [task.result() for task in asking if task.result().hashes]
        if set(read.hashes) <= {record_hash for batch in batches for record_hash in batch.hashes}:
            return batches, None
        return batches, await self._consume(subscription, "alone", _FIRST_SIZE, TUNING.quiet_without_lag)

    async def read_after_nack(self, subscription: TemporarySubscription) -> tuple[Exchange, Exchange] | None:
        """Returns a batch, and the reply to a request for one record after that batch was nacked."""
        patience_s = TUNING.quiet_without_lag
        nacked = await self._consume(subscription, "nacking", _FIRST_SIZE, patience_s)
        if not nacked.batch_id:
            return None
        await self._source.client.retry.run(partial(subscription.nack, nacked.batch_id, "nacking"))
        return nacked, await self._consume(subscription, "nacking", 1, patience_s)

    async def replay(self, count: int) -> Replayed:
        """Runs k2tui's own replay until it has given `count` records."""
        sink = Replayed(count)
        try:
            async with asyncio.timeout(_LONGEST_REPLAY_S):
                await Reader(self._source, Plan(replay=True, follow=False), sink).run()
        except TimeoutError:
            sink.is_cut_short = True
        return sink

    async def _consume(
        self,
        subscription: TemporarySubscription,
        worker: str,
        size: int,
        patience_s: float = 0,
        *,
        hang_up: bool = False,
    ) -> Exchange:
        """Asks until a batch comes, or replies have been empty for `patience_s`."""

        async def attempt() -> Exchange:
            began = time.monotonic()
            async with subscription.open_batch(worker, size) as reply:
                wait_s = time.monotonic() - began
                head = wire.read_head(await reply.read(wire.HEAD_BYTES))
                batch_id = None
                records: Sequence[Record] = []
                if not (hang_up and head):
                    batch = wire.decode_batch(await reply.read())
                    batch_id = batch.id
                    records = batch.records
                if records and not head:
                    head = wire.Head()
                return Exchange(
                    asked=size,
                    head=head,
                    batch_id=batch_id,
                    hashes=list(map(_hash, records)),
                    stamps=[record.timestamp_ms for record in records],
                    size=len(reply.body),
                    wait_s=wait_s,
                    total_s=time.monotonic() - began,
                    encoding=reply.encoding,
                    has_length=reply.length is not None,
                )

        def count_failure(_: object) -> None:
            self._failures += 1

        deadline = time.monotonic() + patience_s
        while True:
            exchange = await self._source.client.retry.run(attempt, count_failure)
            self._note(exchange, (subscription.id, worker))
            if exchange.head or time.monotonic() >= deadline:
                return exchange
            await asyncio.sleep(_PAUSE_S)

    def _note(self, exchange: Exchange, asker: tuple[str, str]) -> None:
        self.exchanges.append(exchange)
        asked_at = time.monotonic() - exchange.total_s
        if exchange.head is None:
            self._empty_since.setdefault(asker, asked_at)
        elif (since := self._empty_since.pop(asker, None)) is not None:
            first_ms = exchange.stamps[0] if exchange.stamps else exchange.head.first_ms
            # A newer record may just have been produced, or delivered late.
            if first_ms is not None and first_ms < self._began_ms - DELIVERY_MS:
                self.stalls_s.append(asked_at - since)
