"""The data plane: one stream's records and subscriptions."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from gzip import compress
from typing import Annotated, Literal, TypeVar
from urllib.parse import quote

from msgspec import Meta, Struct
from msgspec.json import Decoder

from k2tui.api import wire
from k2tui.api.clock import K2Clock
from k2tui.api.produce import ProduceRequest, RequestPacker, prepare_records
from k2tui.api.retry import RetryPolicy
from k2tui.api.transport import Client, Reply, Transport, checked_url, default_endpoint
from k2tui.errors import ServiceError, StreamNotFound, SubscriptionNotFound, UnknownOutcome, UsageError
from k2tui.model import Permission, StartAt, Subscription, Token, checked_id

T = TypeVar("T")

MAX_BATCH_RECORDS = 10_000

# Delivery has been measured at 7.5 s (p99), and a request that timed out may be carried out later still.
IN_DOUBT_ADVICE = (
    "The last request's records may or may not be stored, and K2 would keep a repeat.\n"
    "Wait a minute before you look for them: not finding them sooner proves nothing."
)


class _Created(Struct):
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


class _Extended(Struct):
    leased_until_ms: int


_CREATED = Decoder(wire.Envelope[_Created])
_EXTENDED = Decoder(wire.Envelope[_Extended])
_SUBSCRIPTION = Decoder(wire.Envelope[Subscription])
_SUBSCRIPTIONS = Decoder(wire.Envelope[list[Subscription]])


def checked_subscription_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name.strip()):
        raise UsageError(f"{name!r} cannot name a subscription.", "Use 1 to 128 letters, digits, _ or -.")
    return name.strip()


class StreamClient(Client):
    """Produces to one stream and reads from its subscriptions. A public stream needs no token to produce."""

    def __init__(
        self,
        stream_id: str,
        token: Token | str | None,
        endpoint: str | None = None,
        *,
        retry: RetryPolicy | None = None,
        clock: K2Clock | None = None,
    ) -> None:
        self.stream_id = checked_id(stream_id, "stream")
        if endpoint is None:
            self.endpoint = default_endpoint(stream_id)
        else:
            self.endpoint = checked_url(endpoint, "endpoint")
        self.retry = retry or RetryPolicy()
        self._transport = Transport(self.endpoint, token, clock)

    def with_retry(self, retry: RetryPolicy) -> "StreamClient":
        """Returns this client, on the same connections, with another policy."""
        client = StreamClient(self.stream_id, None, self.endpoint, retry=retry)
        client._transport = self._transport
        return client

    def for_stream(self, stream_id: str, endpoint: str) -> "StreamClient":
        """Returns a new client with this one's token."""
        return StreamClient(stream_id, self._transport.token, endpoint, retry=self.retry, clock=self.clock)

    async def produce(
        self,
        values: object,
        *,
        headers: Mapping[str, str] | None = None,
        gzip: bool = False,
        ids: bool = True,
    ) -> int:
        """Stores each of `values` in order, and returns how many: bytes, text, JSON values or records.

        All are checked before any is sent. If a request fails, the error's `stored` counts those before it.
        """
        stored = 0
        for request in RequestPacker().pack(prepare_records(values, headers or {}, ids=ids)):
            try:
                await self.send(request, gzip=gzip)
            except ServiceError as error:
                error.stored = stored
                raise
            stored += request.count
        return stored

    async def send(self, request: ProduceRequest, *, gzip: bool = False) -> None:
        """Makes one produce call. After any error but `UnknownOutcome`, none of its records is stored."""
        body = request.body
        headers = None
        if gzip:
            body = await asyncio.to_thread(compress, request.body, 1)
            headers = {"Content-Encoding": "gzip"}

        async def attempt() -> None:
            try:
                reply = await self._transport.request("POST", "/produce", Permission.PRODUCE, body, headers)
                wire.decode(reply, wire.DONE)
            except StreamNotFound as error:
                error.advice = (
                    "The stream does not exist, or its HTTP input is off. "
                    f"To turn that on: k2tui streams update {self.stream_id} --http"
                )
                raise
            except ServiceError as error:
                if not error.may_have_acted:
                    raise
                raise UnknownOutcome(error.message, IN_DOUBT_ADVICE, uncertain=request.count) from None

        await self.retry.run(attempt)

    async def create_subscription(self, name: str, start_at: StartAt) -> str:
        """Returns its id, also if it exists already with this start."""
        body = {"name": checked_subscription_name(name), "start_at": {"type": start_at}}
        return (await self._call("POST", "/subscriptions", _CREATED, body)).result.id

    async def subscriptions(self, name: str | None = None) -> list[Subscription]:
        if name is None:
            return (await self._call("GET", "/subscriptions", _SUBSCRIPTIONS)).result
        name = checked_subscription_name(name)
        listed = await self._call("GET", f"/subscriptions?name={name}", _SUBSCRIPTIONS)
        # Callers consume from or delete what they get, so filter here too, in case the server does not.
        return [found for found in listed.result if found.name.lower() == name.lower()]

    async def subscription(self, subscription_id: str) -> Subscription:
        return (await self._call("GET", _path(subscription_id), _SUBSCRIPTION)).result

    async def delete_subscription(self, subscription_id: str) -> None:
        """Deletes it, with its position. `SubscriptionNotFound` means that it was already gone."""
        may_be_deleted = False

        def note_failed_try(error: ServiceError) -> None:
            nonlocal may_be_deleted
            may_be_deleted |= error.may_have_acted

        try:
            await self._call("DELETE", _path(subscription_id), wire.DONE, on_retry=note_failed_try)
        except SubscriptionNotFound:
            if not may_be_deleted:
                raise

    async def consume(
        self, subscription_id: str, worker_id: str, max_records: int = MAX_BATCH_RECORDS
    ) -> wire.LeasedBatch | None:
        """Returns the batch that this worker holds or else the next, or None if there is nothing to read."""

        async def attempt() -> wire.LeasedBatch:
            async with self.open_batch(subscription_id, worker_id, max_records) as reply:
                return wire.decode_batch(await reply.read())

        batch = await self.retry.run(attempt)
        if batch.id is None:
            return None
        return batch

    def open_batch(
        self, subscription_id: str, worker_id: str, max_records: int
    ) -> AbstractAsyncContextManager[Reply]:
        """Makes one try at `consume`, for a caller that acts on the start of the reply."""
        body = {"worker_id": worker_id, "max_records": max_records}
        return self._transport.open("POST", f"{_path(subscription_id)}/consume", Permission.CONSUME, body)

    async def ack(self, subscription_id: str, batch_id: str, worker_id: str) -> None:
        await self._settle("ack", subscription_id, batch_id, worker_id, wire.DONE)

    async def nack(self, subscription_id: str, batch_id: str, worker_id: str) -> None:
        await self._settle("nack", subscription_id, batch_id, worker_id, wire.DONE)

    async def extend(self, subscription_id: str, batch_id: str, worker_id: str) -> int:
        """Renews a lease and returns its new end, or raises `LeaseLost`."""
        extended = await self._settle("extend", subscription_id, batch_id, worker_id, _EXTENDED)
        return extended.result.leased_until_ms

    async def _settle(
        self,
        verb: Literal["ack", "nack", "extend"],
        subscription_id: str,
        batch_id: str,
        worker_id: str,
        decoder: Decoder[T],
    ) -> T:
        segment = quote(batch_id, safe="").replace(".", "%2E")
        path = f"{_path(subscription_id)}/batches/{segment}/{verb}"
        return await self._call("POST", path, decoder, {"worker_id": worker_id})

    async def _call(
        self,
        method: str,
        path: str,
        decoder: Decoder[T],
        body: object = None,
        on_retry: Callable[[ServiceError], None] | None = None,
    ) -> T:
        # Clean-up's GET and DELETE have a deadline, so they give up soon on a connection that has died.
        is_urgent = method != "POST" and self.retry.attempts != 1

        async def attempt() -> T:
            nonlocal is_urgent
            urgent = is_urgent
            is_urgent = False  # a failure closes the idle connections, so a retry gets a new one
            reply = await self._transport.request(method, path, Permission.CONSUME, body, urgent=urgent)
            return wire.decode(reply, decoder)

        return await self.retry.run(attempt, on_retry)


def _path(subscription_id: str) -> str:
    return f"/subscriptions/{checked_id(subscription_id, 'subscription')}"
