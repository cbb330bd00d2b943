"""Sends dead letters to a stream again, leaving out those that the ledger shows to have gone there.

The set is fixed on disk first, so nothing is sent that the preview did not show.
"""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import compress, zip_longest
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.ledger import KEY_BYTES, Ledger, LedgerEntry, LetterState, new_salt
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
from k2tui.capture import Block, Capture
from k2tui.capture.store import pack_blocks
from k2tui.errors import ConfigError, FileError, K2tuiError, RecordRefused, ServiceError
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Record, Window
from k2tui.printable import printable
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_size, iso, plural

ORIGINAL_ID_HEADER = "k2tui-original-id"

_AT_A_TIME = 1000  # few enough that the app keeps drawing
_SENT, _IN_DOUBT = LetterState.SENT, LetterState.IN_DOUBT  # an enum's attributes are slow to look up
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


class _LetterKeys:
    """Makes the hashes by which the ledger knows letters. Identical letters differ by their place."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(digest_size=KEY_BYTES, key=secret)
        # Most letters come once, and here take a tenth of the room of a dict's entry.
        self._seen = defaultdict[bytes, bytearray](bytearray)  # by a hash's first two bytes: its next eight
        self._places: dict[bytes, int] = {}  # the latest place of each letter that has had copies

    def next_keys(self, letters: Block, copies: Sequence[int]) -> list[bytes]:
        """Returns the keys of the next letters. `copies`, if known, says how many like each precede it."""
        keys = []
        identities = map(_canonical, zip(letters.timestamps, letters.contents, letters.headers, strict=True))
        for identity, before in zip_longest(identities, copies):
            hasher = self._keyed.copy()
            hasher.update(identity)
            key = hasher.digest()
            bucket, rest = self._seen[key[:2]], key[2:10]  # ten bytes tell any number of letters apart
            is_new = bucket.find(rest) < 0  # twice as quick as `in`
            if is_new:
                bucket += rest
            if before is None:
                before = 0 if is_new else self._places.get(key, 1)
            if before or not is_new:
                self._places[key] = before + 1
            if before:
                key = hashlib.blake2b(b"%b%d" % (key, before + 1), digest_size=KEY_BYTES).digest()
            keys.append(key)
        return keys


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
        self._letters = Capture(resources.scratch(), catalogue.settings.capture_limit)  # as they were read
        self._keys = bytearray()  # of the letters, joined in the order of their rows
        self._key_maker = _LetterKeys(self._ledger.secret)
        self._all_have_room = True  # for a new id beside the old one, so that none needs checking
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
            await self.add_block(Block(letters[start:end]), copies[start:end])

    async def add_block(self, letters: Block, copies: Sequence[int] = ()) -> None:
        """Takes the next letters as `add` does, from columns."""
        keys = self._key_maker.next_keys(letters, copies)
        rows = self._rows_to_send(self._ledger.look_up(keys, letters.span))
        if len(rows) < len(letters):
            letters, keys = Block(letters.records_at(rows)), [keys[row] for row in rows]
        self._check_limits(letters)
        self._letters.append(pack_blocks([letters]))
        self._keys += b"".join(keys)
        self._size += sum(letters.content_column.sizes)
        self._not_dead_letters += sum(map(_dead_letter_names(letters).isdisjoint, letters.headers))
        self._absent_headers.difference_update(letters.header_names)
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

    def _rows_to_send(self, entries: Sequence[LedgerEntry]) -> list[int]:
        """Returns which of the next letters are to be sent, and counts those that have a history."""
        rows: list[int] = []
        for row, entry in enumerate(entries):
            if entry.state is _SENT:
                self.sent_before += 1
                if not self._options.again:
                    continue
            rows.append(row)
            if entry.state is _IN_DOUBT:
                place = self.count + len(rows)
                self.in_doubt_before += SentRange(1, place, place)
        return rows

    def _check_limits(self, letters: Block) -> None:
        if all_have_room(list(map(Outgoing, letters.contents, letters.headers)), ORIGINAL_ID_HEADER):
            return
        self._all_have_room = False
        dropped = _dead_letter_names(letters).union(self._options.drop_headers)
        for letter in letters.records:
            headers = dict(letter.headers)
            _drop_headers([headers], dropped)
            try:
                check_record(Outgoing(letter.content, headers))
            except RecordRefused as error:
                message = f"The record from {iso(letter.timestamp_ms)} cannot be sent. {error.message}"
                raise K2tuiError(message, "Choose the others with a filter. Nothing was sent.") from None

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
        fresh = LedgerEntry(LetterState.UNSENT, new_salt()) if self._options.again else None
        if fresh and self._letters.span:
            # All are marked first, so that a plain redrive can resume this one.
            keys = self._keys_of(0, self.count)
            self._ledger.add(fresh.state, keys, self._letters.span, [fresh.salt] * self.count)
        for row in self._letters.block_bounds(0)[:-1]:
            letters = self._letters.block_at(row).load()
            keys = self._keys_of(row, len(letters))
            # Another redrive may have sent some since the preview.
            entries = [fresh] * len(keys) if fresh else self._ledger.look_up(keys, letters.span)
            salts, unsent = [each.salt for each in entries], [each.state is not _SENT for each in entries]
            records = self._outgoing(letters, keys, salts)
            self._sent_meanwhile += unsent.count(False)
            self._queued += compress(zip(keys, letters.timestamps, salts, strict=True), unsent)
            await sender.add(list(compress(enumerate(records, row + 1), unsent)))
            await asyncio.sleep(0)
        await sender.flush()

    def _outgoing(self, letters: Block, keys: Sequence[bytes], salts: Sequence[bytes]) -> list[Outgoing]:
        """Returns the letters as they are to be sent. It changes their headers, which saves copying them."""
        options, records = self._options, list(map(Outgoing, letters.contents, letters.headers))
        _drop_headers(letters.headers, _dead_letter_names(letters))
        ids = [] if options.keep_ids else list(map(_new_id, records, keys, salts))
        _drop_headers(letters.headers, set(options.drop_headers))
        if options.keep_ids:
            return records
        keeps_old_id = ORIGINAL_ID_HEADER not in options.drop_headers
        if self._all_have_room or all_have_room(records, ORIGINAL_ID_HEADER):
            for headers, new_id in zip(letters.headers, ids, strict=True):
                _set_id(headers, new_id, keeps_old_id)
            return records
        return [_renamed_if_room(*pair, keeps_old_id) for pair in zip(records, ids, strict=True)]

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


def _dead_letter_names(letters: Block) -> set[str]:
    return {name for name in letters.header_names if name.startswith(DEAD_LETTER_PREFIX)}


def _drop_headers(all_headers: Sequence[dict[str, str]], names: set[str]) -> None:
    for headers in all_headers if names else ():
        for name in names.intersection(headers):
            del headers[name]


def _new_id(letter: Outgoing, key: bytes, salt: bytes) -> str:
    """Returns one id for all copies of a letter, and another once its content or headers are mended."""
    has_id = letter.headers.get(ID_HEADER, "").strip()
    return derived_id(salt, _canonical((letter.content, letter.headers)) if has_id else key)


def _set_id(headers: dict[str, str], new_id: str, keeps_old_id: bool) -> None:
    old_id, headers[ID_HEADER] = headers.get(ID_HEADER, ""), new_id
    if keeps_old_id and old_id.strip():
        headers[ORIGINAL_ID_HEADER] = old_id


def _renamed_if_room(record: Outgoing, new_id: str, keeps_old_id: bool) -> Outgoing:
    """Returns the record with both ids or, where K2's limits forbid that, with the new one or none."""
    renamed = Outgoing(record.content, dict(record.headers))
    _set_id(renamed.headers, new_id, keeps_old_id)
    return renamed if has_room(renamed) else with_new_id(record, new_id)
