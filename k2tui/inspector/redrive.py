"""Sends dead letters to a stream again. The set is fixed on disk first, so the preview is what is sent."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

from k2tui.api import Outgoing, check_record, has_room, with_new_id
from k2tui.capture import Capture, pack
from k2tui.errors import ConfigError, K2tuiError, RecordRefused, ServiceError
from k2tui.inspector.catalogue import Catalogue, Target
from k2tui.inspector.sending import Receipt, Sender, add_account, client_for_sending, require_http_input
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Record
from k2tui.printable import printable
from k2tui.temporary import Run
from k2tui.units import format_duration, format_size, iso, plural

ORIGINAL_ID_HEADER = "k2tui-original-id"

_AT_A_TIME = 1000  # few enough that the app keeps drawing


def without_dead_letter_headers(record: Record) -> Record:
    headers = {
        name: value for name, value in record.headers.items() if not name.startswith(DEAD_LETTER_PREFIX)
    }
    return Record(record.timestamp_ms, record.content, headers)


def renamed(record: Record) -> Outgoing:
    """`record` under a new id, since consumers have seen the old one and would skip it."""
    fresh = with_new_id(Outgoing(record.content, record.headers))
    if old_id := record.id:
        traced = Outgoing(fresh.content, {**fresh.headers, ORIGINAL_ID_HEADER: old_id})
        if has_room(traced):
            return traced
    return fresh


class Redrive:
    """`add` the records, show the `preview`, and `send`. They are numbered from 1, in log order."""

    def __init__(
        self,
        catalogue: Catalogue,
        run: Run,
        destination: Target,
        *,
        keep_ids: bool = False,
        rate: int | None = None,
    ) -> None:
        require_http_input(destination)
        self.destination = destination
        self._catalogue = catalogue
        self._keep_ids = keep_ids
        self._rate = rate
        self._chosen = Capture(run.scratch(), catalogue.settings.capture_limit)
        self._size = 0
        self._not_dead_letters = 0
        self._sender: Sender | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._chosen.close()

    @property
    def count(self) -> int:
        return len(self._chosen)

    @property
    def receipt(self) -> Receipt:
        return self._sender.receipt if self._sender else Receipt()

    async def add(self, records: Sequence[Record]) -> None:
        for start in range(0, len(records), _AT_A_TIME):
            self._chosen.append(pack([self._checked(each) for each in records[start : start + _AT_A_TIME]]))
            await asyncio.sleep(0)

    async def preview(self, source: Target | None) -> str:
        """What will be sent, and who will receive it."""
        oldest, newest = self._chosen.span or (0, 0)
        amount = f"{plural(self.count, 'record')} ({format_size(self._size)})"
        lines = [
            f"{amount} will be sent to {self.destination.name}.",
            f"Oldest {iso(oldest)}, newest {iso(newest)}.",
            await self._audience(),
            f"They keep their {ID_HEADER}: a consumer that has seen one will skip that record."
            if self._keep_ids
            else f"Each gets a new {ID_HEADER}, so redriving again would repeat them.",
        ]
        if self._not_dead_letters:
            lines.append(f"Not marked as dead letters: {self._not_dead_letters:,} of them.")
        if source and source.id == self.destination.id:
            lines.append("This is the stream that they come from, so it will hold each twice.")
        if self._rate and self.count > self._rate:
            lines.append(f"At {self._rate:,} a second it takes {format_duration(self.count / self._rate)}.")
        return "\n".join(lines)

    async def send(self, report: Callable[[int], object] = lambda stored: None) -> None:
        """If cancelled, it waits for the request in flight, so that `account` leaves nothing in doubt."""
        client = client_for_sending(self._catalogue, self.destination)
        async with Sender(client, rate=self._rate, on_stored=report) as self._sender:
            try:
                try:
                    await self._send_all(self._sender)
                except asyncio.CancelledError:
                    await self._sender.settle()
                    raise
            except K2tuiError as error:
                add_account(error, self.account())
                raise

    def account(self) -> str:
        """Which records are stored, which may be, and which were not sent."""
        receipt = self.receipt
        lines = [receipt.explain("no. {}".format, more=receipt.next_place <= self.count)]
        edges = {receipt.stored.last, receipt.in_doubt.first, receipt.in_doubt.last, receipt.next_place}
        if known := sorted(place for place in edges if 0 < place <= self.count):
            lines += [f"\nThe {self.count:,} are numbered in log order:", *map(self._identify, known)]
        return "\n".join(lines)

    async def _send_all(self, sender: Sender) -> None:
        while sender.added < self.count:
            records = self._chosen.block_at(sender.added).load().records
            outgoing = (Outgoing(r.content, r.headers) if self._keep_ids else renamed(r) for r in records)
            await sender.add(list(enumerate(outgoing, sender.added + 1)))
            await asyncio.sleep(0)
        await sender.flush()

    def _checked(self, record: Record) -> Record:
        bare = without_dead_letter_headers(record)
        try:
            check_record(Outgoing(bare.content, bare.headers))
        except RecordRefused as error:
            message = f"The record from {iso(record.timestamp_ms)} cannot be sent. {error.message}"
            raise K2tuiError(message, "Choose the others with a filter. Nothing was sent.") from None
        self._size += len(bare.content)
        self._not_dead_letters += len(bare.headers) == len(record.headers)
        return bare

    async def _audience(self) -> str:
        try:
            names = [each.name for each in await self._catalogue.subscriptions(self.destination)]
        except (ServiceError, ConfigError) as error:
            return f"All of its subscriptions will receive them, but they cannot be listed. {error.message}"
        if not names:
            return "It has no subscriptions, so nothing will receive them yet."
        return f"{plural(len(names), 'subscription')} will receive them: {', '.join(names)}."

    def _identify(self, place: int) -> str:
        record = self._chosen.record(place - 1)
        identity = f"  {ID_HEADER}={printable(record.id[:64])}" if record.id else ""
        return f"  no. {place}  {iso(record.timestamp_ms)}{identity}"
