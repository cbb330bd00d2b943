"""Reads a subscription in the two ways that the doctor compares, and notes each reply."""

import asyncio
import time
from functools import partial

from msgspec import Struct

from k2tui.api import MAX_BATCH_RECORDS, Batch, RetryPolicy, wire
from k2tui.temporary import TemporarySubscription

_WORKERS = 4
_MOST_BATCHES = 5
_EMPTY_TRIES = 3
_PAUSE_S = 0.5


class Exchange(Struct, frozen=True):
    """One consume call. `batch` is None if we hung up on it."""

    head: wire.Head | None
    batch: Batch | None
    size: int
    seconds: float  # until the reply began
    encoding: str


class Probe:
    def __init__(self, retry: RetryPolicy) -> None:
        self._retry = retry
        self.exchanges: list[Exchange] = []

    async def read_plainly(self, subscription: TemporarySubscription) -> list[Exchange]:
        whole: list[Exchange] = []
        wanted = MAX_BATCH_RECORDS
        while wanted > 0 and len(whole) < _MOST_BATCHES:
            exchange = await self._consume(subscription, "plain", wanted)
            if not (exchange.batch and exchange.batch.id):
                break
            await self._retry.run(partial(subscription.ack, exchange.batch.id, "plain"))
            whole.append(exchange)
            wanted -= len(exchange.batch.records)
        return whole

    async def read_seeking(
        self, subscription: TemporarySubscription, records: int
    ) -> list[tuple[Exchange, Exchange]]:
        """For each worker, the reply that it hung up on and the one that it got on asking again."""
        size = max(records // _WORKERS, 1)
        glimpses: dict[str, Exchange] = {}
        for worker in (f"seeking-{number}" for number in range(_WORKERS)):
            glimpse = await self._consume(subscription, worker, size, hang_up=True)
            if glimpse.head is None:
                break
            glimpses[worker] = glimpse
        # Backwards, so that K2 cannot pass by having dropped every lease and granting them anew.
        again = {worker: await self._consume(subscription, worker, size) for worker in reversed(glimpses)}
        return [(glimpse, again[worker]) for worker, glimpse in glimpses.items()]

    async def _consume(
        self, subscription: TemporarySubscription, worker: str, size: int, *, hang_up: bool = False
    ) -> Exchange:
        async def attempt() -> Exchange:
            began = time.monotonic()
            async with subscription.open_batch(worker, size) as reply:
                seconds = time.monotonic() - began
                head = wire.read_head(await reply.read(wire.HEAD_BYTES))
                batch = None if hang_up and head else wire.decode_batch(await reply.read())
                head = head or (wire.Head() if batch and batch.id else None)
                return Exchange(head, batch, len(reply.body), seconds, reply.encoding)

        for tries in range(_EMPTY_TRIES):  # one empty reply is weak evidence
            await asyncio.sleep(_PAUSE_S if tries else 0)
            self.exchanges.append(await self._retry.run(attempt))
            if self.exchanges[-1].head:
                break
        return self.exchanges[-1]
