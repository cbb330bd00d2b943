"""The one handle through which k2tui reads: it can reach no subscription but the one that it created."""

import asyncio
import getpass
import hashlib
import re
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Literal

from k2tui.api import Backoff, RetryPolicy, StreamClient
from k2tui.api.transport import Reply
from k2tui.api.wire import decode_sent_batch, read_head
from k2tui.background import cancel_and_wait
from k2tui.errors import ServiceError, StreamNotFound, SubscriptionNotFound
from k2tui.model import SentRecord, StartAt, Subscription

Purpose = Literal["tail", "replay"]

_PREFIXES = ("k2kit-tail-", "k2kit-replay-", "k2tui-tail-", "k2tui-replay-")
_ONCE = RetryPolicy(attempts=1)
_UNTIL_CANCELLED = RetryPolicy(attempts=None, backoff=Backoff(longest=1.0))
_LOOK_AGAIN_S = 0.25


def is_temporary(name: str) -> bool:
    return name.lower().startswith(_PREFIXES)


def lock_suffix(name: str) -> str:
    """Returns how the name of a temporary subscription ends while it reserves the name `name`."""
    return "-for-" + hashlib.sha256(name.lower().encode()).hexdigest()[:12]


def temporary_name(purpose: Purpose, run_id: str, serial: int) -> str:
    """Returns a name such as `k2tui-tail-ana-laptop-3f9c01d2e4b5-1`, since K2 itself shows no owner."""
    user = "someone"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    host = socket.gethostname().partition(".")[0]
    return f"k2tui-{purpose}-{_name_part(user)}-{_name_part(host)}-{run_id}-{serial}"


def _name_part(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower())[:24]


class TemporarySubscription:
    """Each call makes one request. The reader retries, because it must know what failed and when."""

    def __init__(self, client: StreamClient, name: str) -> None:
        self.name = name
        self.id = ""
        self.is_shared = False  # another reader has been seen on it
        self._client = client.with_retry(_ONCE)
        self._creating: asyncio.Task[None] | None = None
        self._unanswered = 0  # requests to create it that K2 may have carried out, or may yet

    async def create(
        self, start_at: StartAt, retry: RetryPolicy, on_retry: Callable[[ServiceError], None] | None
    ) -> None:
        async def request() -> None:
            self._unanswered += 1
            try:
                self.id = await self._client.create_subscription(self.name, start_at)
            except ServiceError as error:
                if not error.may_have_acted:
                    self._unanswered -= 1
                raise

        async def attempt() -> None:
            # Hanging up would not stop K2 from creating it, so the request outlives a cancellation.
            self._creating = asyncio.create_task(request())
            await asyncio.shield(self._creating)

        await retry.run(attempt, on_retry)

    async def delete(self) -> bool:
        """Retries until it is cancelled. Returns False if an unanswered create may yet be carried out."""
        try:
            while not self.id and self._unanswered:
                in_flight = self._creating if self._creating and not self._creating.done() else None
                was_found = await delete_named(self._client, self.name)
                # With several requests unanswered, the one in flight may create it again after this delete.
                if not in_flight or (was_found and self._unanswered == 1):
                    return was_found
                await asyncio.wait([in_flight], timeout=_LOOK_AGAIN_S)
            if self.id:
                with suppress(SubscriptionNotFound):
                    await self._client.with_retry(_UNTIL_CANCELLED).delete_subscription(self.id)
        except StreamNotFound:
            pass  # deleting a stream deletes its subscriptions
        finally:
            await cancel_and_wait(self._creating)
        return True

    async def describe(self) -> Subscription:
        return await self._client.subscription(self.id)

    def open_batch(self, worker_id: str, max_records: int) -> AbstractAsyncContextManager[Reply]:
        return self._client.open_batch(self.id, worker_id, max_records)

    async def ack(self, batch_id: str, worker_id: str) -> None:
        await self._client.ack(self.id, batch_id, worker_id)

    async def nack(self, batch_id: str, worker_id: str) -> None:
        await self._client.nack(self.id, batch_id, worker_id)

    async def first_records(self, count: int) -> list[SentRecord]:
        """Returns the oldest records that are not leased, and leaves them leased."""
        async with self.open_batch("k2tui-sample", count) as reply:
            return decode_sent_batch(await reply.read()).records

    async def held_batch_id(self, worker_id: str) -> str | None:
        """Returns the id of the batch that a worker holds, or is now granted, reading as little as it can."""
        async with self.open_batch(worker_id, 1) as reply:
            head = read_head(reply.body)
            return head.batch_id if head and head.batch_id else decode_sent_batch(await reply.read()).id

    async def extend(self, batch_id: str, worker_id: str) -> int:
        return await self._client.extend(self.id, batch_id, worker_id)


async def delete_named(client: StreamClient, name: str) -> bool:
    """Deletes the subscription of that name, and says whether there was one. Retries until cancelled."""
    client = client.with_retry(_UNTIL_CANCELLED)
    found = await client.subscriptions(name)
    for subscription in found:
        with suppress(SubscriptionNotFound):
            await client.delete_subscription(subscription.id)
    return bool(found)
