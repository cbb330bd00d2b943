"""Sends dead letters to a stream again, leaving out those that the ledger shows to have gone there.

The set is fixed on disk first, so nothing is sent that the preview did not show.
"""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.ledger import KEY_BYTES, Ledger, LetterState, new_salt
from k2tui.account.sending import (
    Receipt,
    Sender,
    SentRange,
    add_stop_report,
    client_for_sending,
    derived_id,
    require_http_input,
)
from k2tui.api import Outgoing, check_record, has_room, with_new_id
from k2tui.api.produce import all_have_room
from k2tui.capture import Capture, pack
from k2tui.errors import ConfigError, FileError, K2tuiError, RecordRefused, ServiceError
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Record, Window
from k2tui.printable import printable
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_size, iso, plural

ORIGINAL_ID_HEADER = "k2tui-original-id"

_AT_A_TIME = 1000  # few enough that the app keeps drawing
_DEAD_LETTER_NAME = re.compile(r"(?:^|_)(?:dlq|dlt|dead_?letters?(?:_queue)?)(?=_|$)", re.IGNORECASE)
_canonical = msgspec.msgpack.Encoder(order="sorted").encode  # K2 may give headers in any order


def is_dead_letter_stream(target: Target) -> bool:
    """Returns whether its name says so, as `orders_dlq` does. K2 has no other mark for one."""
    return _DEAD_LETTER_NAME.search(target.name) is not None


def likely_destination(source: Target | None, names: Sequence[str]) -> str:
    """Returns `orders` for `orders_dlq`. Dead letters do not name their stream, so this is a guess."""
    if source is None or not is_dead_letter_stream(source):
        return ""
    stem = _DEAD_LETTER_NAME.sub("", source.name).strip("_").lower()
    return next((name for name in names if name.lower() == stem), "")


def without_dead_letter_headers(record: Record) -> Record:
    headers = {
        name: value for name, value in record.headers.items() if not name.startswith(DEAD_LETTER_PREFIX)
    }
    return Record(record.timestamp_ms, record.content, headers)


def window_caveat(window: Window, source: Target, now_ms: int) -> str:
    """Says which of the stream's dead letters a read of `window` leaves out. It is empty if none."""
    oldest_ms = now_ms - source.stream.retention_seconds * 1000 if source.stream else 0
    ends = []
    if window.since_ms is not None and window.since_ms > oldest_ms:
        ends.append(f"before {iso(window.since_ms)}")
    if window.until_ms is not None and window.until_ms < now_ms:
        ends.append(f"from {iso(window.until_ms)} on")
    return f"The window leaves out any dead letters {' or '.join(ends)}." if ends else ""


class RedriveOptions(Struct, frozen=True):
    keep_ids: bool = False
    again: bool = False  # also send those that went before, under fresh ids
    rate: int | None = None
    drop_headers: Collection[str] = ()


class _CopyCounter:
    """Counts the letters with each hash. Most come once, and take a tenth of the room of a dict's entry."""

    def __init__(self) -> None:
        self._seen = defaultdict[bytes, bytearray](
            bytearray
        )  # by two bytes of a hash: the next eight, joined
        self._repeated: dict[bytes, int] = {}

    def next_place(self, key: bytes, before: int | None) -> int:
        """Returns a letter's place among its copies, from 1. `before` is how many precede it, if known."""
        bucket, rest = self._seen[key[:2]], key[2:10]  # ten bytes tell any number of letters apart
        count = self._repeated.get(key, 1) if rest in bucket else 0
        if not count:
            bucket += rest
        place = (count if before is None else before) + 1
        if count or place > 1:
            self._repeated[key] = place
        return place


class Redrive:
    """`add` the letters, show the `preview`, and `send`. Those to send are numbered from 1, in log order."""

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
        ledger_path: Path,
        source: Target | None,
        destination: Target,
        options: RedriveOptions,
    ) -> None:
        """`source` is None for a file that does not say which stream it is from."""
        require_http_input(destination)
        self.source = source
        self.destination = destination
        self.sent_before = 0  # left out, or with `again` sent once more
        self.in_doubt_before = SentRange()  # a redrive that stopped may have stored these
        self._catalogue = catalogue
        self._run_id = resources.id
        self._options = options
        self._ledger = Ledger(ledger_path, source.id if source else "", destination.id)
        self._letters = Capture(resources.scratch(), catalogue.settings.capture_limit)
        self._keys = bytearray()  # of the letters, joined in the order of their rows
        self._copies = _CopyCounter()
        self._size = self._not_dead_letters = 0
        self._absent_headers = set(options.drop_headers)
        self._sender: Sender | None = None
        self._sent_meanwhile = 0
        self._queued: list[tuple[bytes, int, bytes]] = []  # the key, time and salt of each in the sender
        self._rows_in_doubt: list[int] = []
        self._stored = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._letters.close()

    @property
    def count(self) -> int:
        """How many are to be sent."""
        return len(self._keys) // KEY_BYTES

    @property
    def left_out(self) -> int:
        return (0 if self._options.again else self.sent_before) + self._sent_meanwhile

    @property
    def receipt(self) -> Receipt:
        return self._sender.receipt if self._sender else Receipt()

    @property
    def has_unsent(self) -> bool:
        return self.receipt.stored.count + self.receipt.in_doubt.count + self._sent_meanwhile < self.count

    async def add(self, letters: Sequence[Record], copies: Sequence[int] = ()) -> None:
        """Takes the next letters in log order.

        Where identical letters may have been passed over, `copies` says how many come before each.
        """
        for start in range(0, len(letters), _AT_A_TIME):
            end = start + _AT_A_TIME
            pairs = zip_longest(letters[start:end], copies[start:end])
            self._keep_unsent([(self._key(letter, copy), letter) for letter, copy in pairs])
            await asyncio.sleep(0)

    async def preview(self) -> str:
        """Says what will be sent, and who will receive it."""
        name, (oldest, newest) = self.destination.name, self._letters.span or (0, 0)
        lines = [
            f"{plural(self.count, 'record')} ({format_size(self._size)}) will be sent to {name}.",
            f"Oldest {iso(oldest)}, newest {iso(newest)}.",
            await self._audience(),
            f"They keep their {ID_HEADER}: a consumer that has seen one will skip that record."
            if self._options.keep_ids
            else f"Each gets a new {ID_HEADER}, since consumers skip the old one.",
            *self._history(),
        ]
        if dropped := sorted({*self._options.drop_headers} - self._absent_headers):
            lines.append(f"Headers that are dropped: {', '.join(dropped)}.")
        lines += [f"None of them has a header {name!r} to drop." for name in sorted(self._absent_headers)]
        if self._not_dead_letters:
            lines.append(f"Not marked as dead letters: {self._not_dead_letters:,} of them.")
        if self.source and self.source.id == self.destination.id:
            lines.append("This is the stream that they come from, so it will hold each twice.")
        if (rate := self._options.rate) and self.count > rate:
            lines.append(f"At {rate:,} a second it takes {format_duration(self.count / rate)}.")
        return "\n".join(lines)

    async def send(self, on_stored: Callable[[int], object], on_wait: Callable[[], object]) -> None:
        """Sends the letters, after `on_wait` if another redrive to the same stream has to end first.

        However it stops, it waits for the request in flight, so that as little as can be is left in doubt.
        """
        client = client_for_sending(self._catalogue, self.destination)
        sender = Sender(client, rate=self._options.rate, on_stored=on_stored, on_receipt=self._write_ledger)
        try:
            async with self._ledger.locked(on_wait), sender as self._sender:
                try:
                    await self._send_all(sender)
                finally:
                    await sender.settle()
        except K2tuiError as error:
            add_stop_report(error, self.stop_report())
            raise

    def all_sent_before(self) -> str:
        """Says why there is nothing to send."""
        sent, name = plural(self.sent_before, "record"), self.destination.name
        return f"Nothing is left to send: this machine has already sent the {sent} to {name}."

    def outcome(self) -> str:
        """Says what a redrive that ended well has done."""
        sent = f"Sent {plural(self.receipt.stored.count, 'record')} to {self.destination.name}."
        meanwhile = self._sent_meanwhile
        return f"{sent} Another redrive had just sent {meanwhile:,}." if meanwhile else sent

    def stop_report(self) -> str:
        """Says which letters are stored, which may be, which were not sent, and how to go on."""
        receipt = self.receipt
        lines = [receipt.explain("no. {}".format, more=self.has_unsent)]
        edges = {receipt.stored.last, receipt.in_doubt.first, receipt.in_doubt.last, receipt.next_place}
        if known := self._identify(edges):
            lines += [f"\nThe {self.count:,} are numbered in log order:", *known]
        plainly = ", without the again option" if self._options.again else ""
        lines.append(f"\nTo resume, repeat this redrive{plainly}. It leaves out what is stored.")
        if receipt.in_doubt.count:
            lines.append(
                "Those in doubt go again under the same ids, so consumers that skip repeats are safe."
            )
        return "\n".join(lines)

    def _key(self, letter: Record, copy: int | None) -> bytes:
        """Returns the hash by which the ledger knows the letter."""
        key = hashlib.blake2b(
            _canonical((letter.timestamp_ms, letter.content, letter.headers)),
            digest_size=KEY_BYTES,
            key=self._ledger.secret,
        ).digest()
        place = self._copies.next_place(key, copy)
        return key if place == 1 else hashlib.blake2b(b"%b%d" % (key, place), digest_size=KEY_BYTES).digest()

    def _keep_unsent(self, keyed: Sequence[tuple[bytes, Record]]) -> None:
        entries = self._ledger.look_up([key for key, _ in keyed], [each.timestamp_ms for _, each in keyed])
        kept = []
        for (key, letter), entry in zip(keyed, entries, strict=True):
            if entry.state is LetterState.SENT:
                self.sent_before += 1
                if not self._options.again:
                    continue
            elif entry.state is LetterState.IN_DOUBT:
                self.in_doubt_before += SentRange(1, self.count + 1, self.count + 1)
            kept.append(bare := without_dead_letter_headers(letter))
            self._keys += key
            self._size += len(bare.content)
            self._not_dead_letters += len(bare.headers) == len(letter.headers)
            if self._absent_headers:
                self._absent_headers -= letter.headers.keys()
        if not all_have_room(outgoing := self._without_dropped(kept)):
            for letter, record in zip(kept, outgoing, strict=True):
                _check(letter, record)
        self._letters.append(pack(kept))

    def _history(self) -> list[str]:
        lines, name, doubt = [], self.destination.name, self.in_doubt_before
        if self.sent_before and self._options.again:
            lines.append(f"{self.sent_before:,} of them went to {name} before, and will be handled again.")
        elif self.sent_before:
            lines.append(f"Left out: {self.sent_before:,} that this machine has already sent to {name}.")
        if doubt.count:
            ids = "fresh ids" if self._options.again else "the same ids, which consumers can skip"
            lines.append(
                f"In doubt: a redrive that stopped may have stored {doubt.count:,} of them. "
                f"They go again, under {ids}. The first and the last:"
            )
            lines += self._identify({doubt.first, doubt.last})
        return lines

    async def _send_all(self, sender: Sender) -> None:
        fresh_salt = new_salt() if self._options.again else None
        if fresh_salt and self._letters.span:
            # All are marked first, so that a plain redrive can resume this one.
            keys = self._keys_of(0, self.count)
            self._ledger.add(LetterState.UNSENT, keys, self._letters.span, [fresh_salt] * self.count)
        row = 0
        while row < self.count:
            letters = self._letters.block_at(row).load().records
            keys = self._keys_of(row, len(letters))
            if fresh_salt:
                salts = dict.fromkeys(range(len(letters)), fresh_salt)
            else:  # another redrive may have sent some since the preview
                entries = self._ledger.look_up(keys, [letter.timestamp_ms for letter in letters])
                salts = {
                    at: each.salt for at, each in enumerate(entries) if each.state is not LetterState.SENT
                }
            self._sent_meanwhile += len(letters) - len(salts)
            self._queued += [(keys[at], letters[at].timestamp_ms, salt) for at, salt in salts.items()]
            outgoing = self._without_dropped([letters[at] for at in salts])
            if not self._options.keep_ids:
                ids = [_new_id(letters[at], keys[at], salt) for at, salt in salts.items()]
                outgoing = _renamed(outgoing, ids, trace=ORIGINAL_ID_HEADER not in self._options.drop_headers)
            await sender.add([(row + at + 1, record) for at, record in zip(salts, outgoing, strict=True)])
            row += len(letters)
            await asyncio.sleep(0)
        await sender.flush()

    def _keys_of(self, first_row: int, count: int) -> list[bytes]:
        joined = bytes(self._keys[first_row * KEY_BYTES : (first_row + count) * KEY_BYTES])
        return [joined[at : at + KEY_BYTES] for at in range(0, len(joined), KEY_BYTES)]

    def _write_ledger(self, receipt: Receipt) -> None:
        if count := receipt.in_doubt.count:
            keys, stamps, salts = zip(*self._queued[:count], strict=True)
            self._rows_in_doubt = self._ledger.add(LetterState.IN_DOUBT, keys, stamps, salts)
            del self._queued[:count]
        else:
            self._ledger.settle(self._rows_in_doubt, stored=receipt.stored.count > self._stored)
            self._stored = receipt.stored.count

    def _without_dropped(self, letters: Sequence[Record]) -> list[Outgoing]:
        if not (dropped := self._options.drop_headers):
            return [Outgoing(letter.content, letter.headers) for letter in letters]
        return [
            Outgoing(
                each.content, {name: value for name, value in each.headers.items() if name not in dropped}
            )
            for each in letters
        ]

    async def _audience(self) -> str:
        try:
            listed = await self._catalogue.subscriptions(self.destination)
        except (ServiceError, ConfigError) as error:
            return f"All of its subscriptions will receive them, but they cannot be listed. {error.message}"
        if not (names := [each.name for each in listed if self._run_id not in each.name]):
            return "It has no subscriptions, so nothing will receive them yet."
        return f"{plural(len(names), 'subscription')} will receive them: {', '.join(names)}."

    def _identify(self, places: Collection[int]) -> list[str]:
        """Returns a line with the time and id of each letter, unless the capture's files have gone."""
        lines = []
        with suppress(FileError):
            for place in sorted(place for place in places if 0 < place <= len(self._letters)):
                letter = self._letters.record(place - 1)
                identity = f"  {ID_HEADER}={printable(letter.id[:64])}" if letter.id else ""
                lines.append(f"  no. {place}  {iso(letter.timestamp_ms)}{identity}")
        return lines


def _new_id(letter: Record, key: bytes, salt: bytes) -> str:
    """Returns one id for all copies of a letter, and another once its content or headers are mended."""
    return derived_id(salt, _canonical((letter.content, letter.headers)) if letter.id else key)


def _renamed(records: Sequence[Outgoing], ids: Sequence[str], *, trace: bool) -> list[Outgoing]:
    """Returns the records under their new ids, each with its old id in another header if there is room."""
    renamed = []
    is_roomy = all_have_room(records, ORIGINAL_ID_HEADER)
    for record, new_id in zip(records, ids, strict=True):
        headers = {**record.headers, ID_HEADER: new_id}
        if trace and (old_id := record.headers.get(ID_HEADER, "")).strip():
            headers[ORIGINAL_ID_HEADER] = old_id
        traced = Outgoing(record.content, headers)
        renamed.append(traced if is_roomy or has_room(traced) else with_new_id(record, new_id))
    return renamed


def _check(letter: Record, record: Outgoing) -> None:
    try:
        check_record(record)
    except RecordRefused as error:
        message = f"The record from {iso(letter.timestamp_ms)} cannot be sent. {error.message}"
        raise K2tuiError(message, "Choose the others with a filter. Nothing was sent.") from None
