"""One batch, from the request for it to its ack."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from k2tui.api.transport import Reply
from k2tui.api.wire import HEAD_BYTES, Head, read_head
from k2tui.errors import LeaseLost
from k2tui.reading.link import Link
from k2tui.reading.progress import Meter
from k2tui.reading.sifting import Sifted

Sift = Callable[[bytearray], Awaitable[Sifted[Any]]]

_FULL_REPLY_BYTES = 12_000_000
_RECORD_SHARE = 0.75  # of a reply; the rest is base64 and JSON


class Lease:
    """A task of its own, so that it is acked on receipt, or kept alive, whatever the reader waits for.

    After any failure it asks again as the same worker, which brings the same batch.
    A batch that starts before `peek_before_ms` is left unread until it is told to `fetch` or to `skip`.
    """

    def __init__(self, link: Link, meter: Meter, sift: Sift, peek_before_ms: float | None) -> None:
        self.head: Head | None = None  # stays None if there was nothing to read
        self.size = 0
        self.is_downloaded = False
        self.batches_before = 0  # that the subscription had granted before this wave
        self._link = link
        self._meter = meter
        self._sift = sift
        self._peek_before_ms = peek_before_ms
        self._worker = link.worker_id()
        self._granted = asyncio.Event()
        self._wanted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._renewed_at: float | None = None
        self._longest_hold = 0.0
        self._lost = False
        self.task = link.start(self._run())

    async def granted(self) -> None:
        """Waits for the reply to begin. From then on its place in the log is fixed."""
        await self._granted.wait()
        if self.task.done():
            self.task.result()

    def fetch(self) -> None:
        self._wanted.set_result(True)

    def skip(self) -> None:
        self._wanted.set_result(False)

    async def has_lapsed(self) -> bool:
        """K2 accepts a late ack in silence, and delivers the batch again under a new id. Only time tells."""
        return self._lost or self._longest_hold > await self._link.safe_hold()

    async def _run(self) -> Sifted[Any]:
        try:
            sifted = await self._link.persist(self._consume)
            if sifted is None and await self._hold_until_decided():
                self._peek_before_ms = None
                sifted = await self._link.persist(self._consume)
            batch_id = sifted.batch_id if sifted else self.head and self.head.batch_id
            if not batch_id:
                self._link.idle_workers.append(self._worker)
                return Sifted()
            if self.head is None:
                self.head = Head(batch_id)
            self._granted.set()
            await self._link.persist(partial(self._link.subscription.ack, batch_id, self._worker))
            self._note_renewal(self._link.tuning.clock())
            return sifted or Sifted(batch_id)
        finally:
            self._granted.set()

    async def _consume(self) -> Sifted[Any] | None:
        """None means that it hung up after a peek."""
        asked_at = self._link.tuning.clock()
        async with self._link.subscription.open_batch(self._worker, self._link.tuning.batch_records) as reply:
            try:
                head = read_head(reply.body)
                if not head or head.first_ms is None:
                    head = read_head(await reply.read(HEAD_BYTES))
                self._note_reply(head, reply, asked_at)
                if self._is_for_later(head) and not reply.complete:
                    return None
                body = await reply.read()
            finally:
                self._meter.bytes += len(reply.body)
                reply.body = bytearray()  # a failure's traceback would keep it until a collection
        self.size, self.is_downloaded = len(body), True
        sifted = await self._sift(body)
        self._link.note_lease(asked_at, sifted.leased_until_ms)  # it may follow the records
        return sifted

    def _note_reply(self, head: Head | None, reply: Reply, asked_at: float) -> None:
        self._link.note_reply(asked_at)
        self._link.note_lease(asked_at, head.leased_until_ms if head else None)
        self._note_renewal(asked_at)
        if known := self.head:
            self._lost |= not head or (head.batch_id, head.first_ms) != (known.batch_id, known.first_ms)
        elif head:
            self.size = len(reply.body) if reply.complete else reply.length or _FULL_REPLY_BYTES
            self._meter.billed_bytes += round(self.size * _RECORD_SHARE)
        if head:
            self.head = head
            self._granted.set()

    def _note_renewal(self, asked_at: float) -> None:
        if self._renewed_at is not None:
            self._longest_hold = max(self._longest_hold, self._link.tuning.clock() - self._renewed_at)
        self._renewed_at = asked_at

    def _is_for_later(self, head: Head | None) -> bool:
        if self._peek_before_ms is None or not head or not head.batch_id or head.first_ms is None:
            return False
        return head.first_ms < self._peek_before_ms

    async def _hold_until_decided(self) -> bool:
        assert self.head
        assert self.head.batch_id
        extend = partial(self._link.subscription.extend, self.head.batch_id, self._worker)
        while not self._wanted.done():
            await asyncio.wait([self._wanted], timeout=await self._link.safe_hold() / 3)
            if not (self._wanted.done() or self._lost):
                asked_at = self._link.tuning.clock()
                try:
                    await self._link.persist(extend)
                except LeaseLost:
                    self._lost = True
                self._note_renewal(asked_at)
        return self._wanted.result()
