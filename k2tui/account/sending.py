"""Sends records in order, with an exact receipt if that stops part-way."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import msgspec
from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.api import Outgoing, ProduceRequest, RequestPacker, StreamClient
from k2tui.api.produce import MAX_REQUEST_RECORDS
from k2tui.background import cancel_and_wait
from k2tui.errors import ConfigError, K2tuiError, UnknownOutcome
from k2tui.model import ID_HEADER
from k2tui.units import plural

NumberedRecord = tuple[int, Outgoing]  # a record and its place in the input, such as the number of its line


def derived_id(salt: bytes, identity: bytes) -> str:
    """Returns a `k2kit-id` that looks random, and is the same whenever both arguments are."""
    return hashlib.blake2b(salt + identity, digest_size=16).hexdigest()


def masked_refusal(what: str) -> K2tuiError:
    """Returns the error for a masked record that was about to be sent. `what` says which it is."""
    return K2tuiError(
        f"{what} is masked: it holds pseudonyms in place of the real values.",
        "No masked record was sent. Use the original records, or add --force to the command.",
    )


class SentRange(Struct, frozen=True):
    """A run of `count` records, from the place `first` to the place `last`."""

    count: int = 0
    first: int = 0
    last: int = 0

    def __add__(self, later: "SentRange") -> "SentRange":
        first = self.first if self.count else later.first
        return SentRange(self.count + later.count, first, later.last)


class Receipt(Struct, frozen=True):
    """What became of the input. All that comes after `stored` and `in_doubt` was not sent."""

    stored: SentRange = SentRange()
    in_doubt: SentRange = SentRange()

    @property
    def next_place(self) -> int:
        return max(self.stored.last, self.in_doubt.last) + 1

    def explain(self, name_place: Callable[[int], str], *, more: bool) -> str:
        """Returns the receipt in words. `more` says whether the input may go on after what was sent."""

        def listed(span: SentRange) -> str:
            if not span.count:
                return "nothing"
            ends = " to ".join(map(name_place, sorted({span.first, span.last})))
            return f"{plural(span.count, 'record')}, {ends}"

        lines = [f"Stored: {listed(self.stored)}"]
        if self.in_doubt.count:
            lines.append(f"May be stored: {listed(self.in_doubt)}")
        not_sent = f"all from {name_place(self.next_place)} on" if more else "nothing"
        lines.append(f"Not sent: {not_sent}")
        return "\n".join(lines)

    def as_json(self, *, more: bool) -> dict[str, int | None]:
        not_sent_from = self.next_place if more else None
        return {
            "stored": self.stored.count,
            "in_doubt": self.in_doubt.count,
            "in_doubt_from": self.in_doubt.first or None,
            "not_sent_from": not_sent_from,
        }


def add_stop_report(error: K2tuiError, report: str) -> None:
    """Ends the error's advice with `report`, which says what was sent and how to go on."""
    error.advice = f"{error.advice}\n{report}".strip()


def require_http_input(target: Target) -> None:
    if target.stream and not target.stream.http.enabled:
        raise ConfigError(
            f"The HTTP input of {target.stream.name} is off, so it takes no records from k2tui.",
            f"To turn it on: k2tui streams update {target.stream.name} --http",
        )


def client_for_sending(catalogue: Catalogue, target: Target) -> StreamClient:
    """Refuses at once if sending is sure to fail, before the user's input is used up."""
    catalogue.require_writable("send records")
    require_http_input(target)
    return catalogue.client(target, anonymous_ok=True)


class Sender:
    """Sends one request at a time, since K2 orders records as their requests arrive.

    `on_receipt` is called before a request is sent, with it in doubt, and again if its outcome is known.
    Cancelling `add` or `flush` loses nothing: the request goes on, and the rest waits for the next call.
    After a request fails, no other is sent.
    """

    def __init__(
        self,
        client: StreamClient,
        *,
        gzip: bool = False,
        rate: int | None = None,
        on_stored: Callable[[int], object] = lambda total: None,
        on_receipt: Callable[[Receipt], object] = lambda receipt: None,
    ) -> None:
        self.rate = rate  # records a second, at most
        self._on_receipt = on_receipt
        self._on_stored = on_stored
        self._client = client
        self._gzip = gzip
        self._packer = RequestPacker(min(rate or MAX_REQUEST_RECORDS, MAX_REQUEST_RECORDS))
        self._unpacked: Iterator[Outgoing] = iter(())
        self._places: list[int] = []  # of the records in the packer, and then of the unpacked ones
        self._ready: tuple[ProduceRequest, SentRange] | None = None
        self._flight: asyncio.Task[None] | None = None
        self._previous: tuple[float, int] | None = None  # when the last request left, and its size
        self._last_body = b""
        self.added = 0
        self.receipt = Receipt()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._flight)

    @property
    def unsent(self) -> int:
        return self.added - self.receipt.stored.count - self.receipt.in_doubt.count

    @property
    def first_id_in_doubt(self) -> str | None:
        """The id of a record in the request that may be stored, which K2 stores whole or not at all."""
        if not self.receipt.in_doubt.count:
            return None
        records = msgspec.json.decode(self._last_body, type=dict[str, list[Outgoing]])["records"]
        return records[0].headers.get(ID_HEADER)

    async def add(self, records: Sequence[NumberedRecord]) -> None:
        """Takes records that are within K2's limits, and sends each request that they fill."""
        self._unpacked = iter([*self._unpacked, *(record for _, record in records)])
        self._places += [place for place, _ in records]
        self.added += len(records)
        await self._dispatch(partial_too=False)

    async def flush(self) -> None:
        """Returns once every record that was added is stored."""
        await self._dispatch(partial_too=True)
        await self.settle()

    async def settle(self) -> None:
        """Waits for the request in flight, and raises its error."""
        if self._flight:
            await asyncio.wait([self._flight])
            self._flight.result()

    async def _dispatch(self, *, partial_too: bool) -> None:
        # Only one request is packed ahead, since headers can make it a thousand times the input's size.
        while True:
            if self._ready is None:
                self._ready = self._pack(partial_too)
            if self._ready is None:
                return
            request, span = self._ready
            await self.settle()
            await self._keep_pace(request.count)
            in_doubt = Receipt(self.receipt.stored, in_doubt=span)
            self._on_receipt(in_doubt)  # first, so that the request is not counted if this raises
            self.receipt = in_doubt
            self._last_body = request.body
            self._flight = asyncio.create_task(self._send(request, span))
            self._ready = None

    def _pack(self, partial_too: bool) -> tuple[ProduceRequest, SentRange] | None:
        """Returns the next full request or, with `partial_too`, whatever is left."""
        request = None
        for record in self._unpacked:
            request = self._packer.add(record)
            if request:
                break
        if request is None and partial_too:
            request = self._packer.flush()
        if request is None:
            return None
        span = SentRange(request.count, self._places[0], self._places[request.count - 1])
        del self._places[: request.count]
        return request, span

    async def _keep_pace(self, count: int) -> None:
        now = asyncio.get_running_loop().time
        if self.rate and self._previous:
            left_at, previous_count = self._previous
            await asyncio.sleep(left_at + max(previous_count, count) / self.rate - now())
        self._previous = now(), count

    async def _send(self, request: ProduceRequest, span: SentRange) -> None:
        stored = self.receipt.stored
        try:
            await self._client.send(request, gzip=self._gzip)
        except K2tuiError as error:
            if not isinstance(error, UnknownOutcome):
                self.receipt = Receipt(stored)
                self._on_receipt(self.receipt)
            raise
        self.receipt = Receipt(stored + span)
        self._on_receipt(self.receipt)
        self._on_stored(self.receipt.stored.count)
