"""Sends dead letters to a stream again. The set is fixed on disk first, so the preview is what is sent."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.sending import Receipt, Sender, add_account, client_for_sending, require_http_input
from k2tui.api import Outgoing, check_record, has_room, with_new_id
from k2tui.api.produce import all_have_room, new_ids
from k2tui.capture import Capture, pack
from k2tui.errors import ConfigError, K2tuiError, RecordRefused, ServiceError
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Record
from k2tui.printable import printable
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_size, iso, plural

ORIGINAL_ID_HEADER = "k2tui-original-id"

_AT_A_TIME = 1000  # few enough that the app keeps drawing


def _without_dead_letter_headers(record: Record) -> Record:
    headers = {
        name: value for name, value in record.headers.items() if not name.startswith(DEAD_LETTER_PREFIX)
    }
    return Record(record.timestamp_ms, record.content, headers)


def _renamed(records: Sequence[Record]) -> list[Outgoing]:
    """The records under new ids, since consumers have seen the old ones and would skip them."""
    if not all_have_room(_unchanged(records), ORIGINAL_ID_HEADER):
        return list(map(_renamed_if_room, records))
    return [
        Outgoing(record.content, {**record.headers, ID_HEADER: new_id, **_trace(record)})
        for record, new_id in zip(records, new_ids(len(records)), strict=True)
    ]


def _trace(record: Record) -> dict[str, str]:
    old_id = record.id
    return {ORIGINAL_ID_HEADER: old_id} if old_id else {}


def _unchanged(records: Sequence[Record]) -> list[Outgoing]:
    return [Outgoing(record.content, record.headers) for record in records]


def _renamed_if_room(record: Record) -> Outgoing:
    fresh = with_new_id(Outgoing(record.content, record.headers))
    traced = Outgoing(fresh.content, fresh.headers | _trace(record))
    return traced if has_room(traced) else fresh


def _check(record: Record) -> None:
    try:
        check_record(Outgoing(record.content, record.headers))
    except RecordRefused as error:
        message = f"The record from {iso(record.timestamp_ms)} cannot be sent. {error.message}"
        raise K2tuiError(message, "Choose the others with a filter. Nothing was sent.") from None


class Redrive:
    """`add` the records, show the `preview`, and `send`. They are numbered from 1, in log order."""

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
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
        self._chosen = Capture(resources.scratch(), catalogue.settings.capture_limit)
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
            letters = records[start : start + _AT_A_TIME]
            bare = list(map(_without_dead_letter_headers, letters))
            if not all_have_room(_unchanged(bare)):
                for record in bare:
                    _check(record)
            self._chosen.append(pack(bare))
            self._size += sum(len(record.content) for record in bare)
            self._not_dead_letters += sum(
                len(a.headers) == len(b.headers) for a, b in zip(letters, bare, strict=True)
            )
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
            outgoing = _unchanged(records) if self._keep_ids else _renamed(records)
            await sender.add(list(enumerate(outgoing, sender.added + 1)))
            await asyncio.sleep(0)
        await sender.flush()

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
