"""Sends dead letters to a stream again, leaving out those that the ledger shows to have gone there.

The letters are copied to disk first, so nothing is sent that the preview did not show.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.ledger import Ledger, LedgerEntry, LedgerLetter, LetterState, new_salt, split_keys
from k2tui.account.letter_history import LetterHistory
from k2tui.account.mending import Mending
from k2tui.account.origins import KEY_BYTES, ORIGINAL_ID_HEADER, first_id, new_id, own_id
from k2tui.account.sending import (
    NumberedRecord,
    Receipt,
    Sender,
    SentRange,
    add_stop_report,
    client_for_sending,
    masked_refusal,
    require_http_input,
)
from k2tui.api import Outgoing, check_record, has_room, with_new_id
from k2tui.api.produce import all_have_room
from k2tui.capture import Block, Capture
from k2tui.capture.store import pack_blocks
from k2tui.capture.visible import visible_record
from k2tui.errors import ConfigError, FileError, K2tuiError, RecordRefused, ServiceError
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Decoding, MaskedRecord, Masking, Record, Window
from k2tui.printable import printable
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_size, iso, plural

_AT_A_TIME = 1000  # few enough that the app keeps drawing
_SENT, _IN_DOUBT = LetterState.SENT, LetterState.IN_DOUBT  # an enum's attributes are slow to look up


def window_caveat(window: Window, source: Target, now_ms: int) -> str:
    """Says which of the stream's dead letters a read of `window` leaves out. It is empty if none."""
    oldest_ms = 0
    if source.stream:
        oldest_ms = now_ms - source.stream.retention_seconds * 1000
    ends = []
    if window.since_ms is not None and window.since_ms > oldest_ms:
        ends.append(f"before {iso(window.since_ms)}")
    if window.until_ms is not None and window.until_ms < now_ms:
        ends.append(f"from {iso(window.until_ms)} on")
    if not ends:
        return ""
    return f"The window leaves out any dead letters {' or '.join(ends)}."


def filter_choice(filter_text: str) -> str:
    """Returns the preview's line for letters that were chosen by a filter, which may be empty."""
    if not filter_text:
        return "No filter is applied."
    return f"Filter: {printable(filter_text)}"


class RedriveOptions(Struct, frozen=True):
    keep_ids: bool = False
    again: bool = False  # also send those that went before, under fresh ids
    rate: int | None = None
    drop_headers: Collection[str] = ()
    allows_masked: bool = False


class Redrive:
    """`add` the letters, `mend` them if asked, show the `preview`, and `send`.

    The letters to send are numbered from 1, in log order. That number is called a letter's place.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
        ledger_path: Path,
        source: Target | None,
        destination: Target,
        options: RedriveOptions,
        *,
        from_file: bool,
    ) -> None:
        """`source` is None for a file that does not say which stream it is from."""
        require_http_input(destination)
        self.source = source
        self.destination = destination
        self.masking: Masking | None = None  # for what is shown, never for what is sent
        self.sent_before = 0  # left out, or with `again` sent once more
        self.in_doubt_before = SentRange()  # a redrive that stopped may have stored these
        self._catalogue = catalogue
        self._resources = resources
        self._options = options
        source_id = source.id if source else ""
        self._ledger = Ledger(ledger_path, source_id, destination.id)
        self._history = LetterHistory(self._ledger, from_file=from_file)

        # The letters to send, and what the preview says of them.
        self._letters = self._new_capture()
        self._keys = bytearray()  # joined in the order of the letters
        self._size = 0
        self._not_dead_letters = 0
        self._absent_headers = set(options.drop_headers)
        self._mending_summary: list[str] = []
        self._all_have_room = True  # for both id headers, so that no letter needs its own check

        # How far sending has got.
        self._sender: Sender | None = None
        self._sent_meanwhile = 0  # by another redrive, since the preview
        self._queued: list[LedgerLetter] = []  # given to the sender, and not yet in a request
        self._rows_in_doubt: list[int] = []  # the ledger's rows for the request in flight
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
        if self._options.again:
            return 0
        return self.sent_before + self._sent_meanwhile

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
        masked = next((letter for letter in letters if isinstance(letter, MaskedRecord)), None)
        if masked and not self._options.allows_masked:
            raise masked_refusal(f"The record from {iso(masked.timestamp_ms)}")
        for start in range(0, len(letters), _AT_A_TIME):
            end = start + _AT_A_TIME
            self._add_some(letters[start:end], copies[start:end])
            await asyncio.sleep(0)

    async def mend(self, command: str) -> None:
        """Pipes the letters' content through a shell command. Their origins, and so their new ids, stay."""
        mending = Mending(command, self._resources.scratch(), self.masking)
        await mending.run(self._letters)
        unmended = self._letters
        self._letters = self._new_capture()
        self._size = 0
        try:
            for letters in mending.mended(unmended):
                self._store(Block(letters))
                await asyncio.sleep(0)
        finally:
            unmended.close()
        self._mending_summary = mending.summary()

    async def preview(self, choice: str) -> str:
        """Says what will be sent, and who will receive it. `choice` says how the letters were chosen."""
        options = self._options
        oldest, newest = self._span
        lines = [
            f"{plural(self.count, 'record')} ({format_size(self._size)}) "
            f"will be sent to {self.destination.name}.",
            choice,
            f"Oldest {iso(oldest)}, newest {iso(newest)}.",
            await self._audience(),
        ]
        if options.keep_ids:
            lines.append(f"They keep their {ID_HEADER}: a consumer that has seen one will skip that record.")
        else:
            lines.append(f"Each gets a new {ID_HEADER}, since consumers skip the old one.")
        lines += self._earlier_redrives()
        if dropped := sorted({*options.drop_headers} - self._absent_headers):
            lines.append(f"Headers that are dropped: {', '.join(dropped)}.")
        lines += [f"None of them has a header {name!r} to drop." for name in sorted(self._absent_headers)]
        if self._not_dead_letters:
            lines.append(f"Not marked as dead letters: {self._not_dead_letters:,} of them.")
        if self.source and self.source.id == self.destination.id:
            lines.append("This is the stream that they come from, so it will hold each twice.")
        if options.rate and self.count > options.rate:
            lines.append(
                f"At {options.rate:,} a second it takes {format_duration(self.count / options.rate)}."
            )
        return "\n".join(lines + self._mending_summary)

    async def send(self, on_stored: Callable[[int], object], on_notice: Callable[[str], object]) -> None:
        """Sends the letters, once any other redrive to the same stream has ended.

        However it stops, it waits for the request in flight, to leave as few letters in doubt as it can.
        """
        client = client_for_sending(self._catalogue, self.destination)
        sender = Sender(client, rate=self._options.rate, on_stored=on_stored, on_receipt=self._write_ledger)
        waiting = f"Waiting for another redrive to {self.destination.name} to end…"
        try:
            async with self._ledger.locked(lambda: on_notice(waiting)), sender:
                self._sender = sender
                await self._recount_in_doubt(on_notice)
                try:
                    await self._send_all(sender)
                finally:
                    await sender.settle()
        except K2tuiError as error:
            add_stop_report(error, self.stop_report())
            raise

    def all_sent_before(self) -> str:
        """Says why there is nothing to send."""
        sent = plural(self.sent_before, "record")
        return (
            f"Nothing is left to send: this machine has already sent the {sent} to {self.destination.name}."
        )

    def outcome(self) -> str:
        """Says what a redrive that ended well has done."""
        sentences = [f"Sent {plural(self.receipt.stored.count, 'record')} to {self.destination.name}."]
        if self._sent_meanwhile:
            sentences.append(f"Another redrive had just sent {self._sent_meanwhile:,}.")
        if in_doubt := self.in_doubt_before.count:
            sentences.append(f"A redrive that stopped had left {in_doubt:,} of them in doubt.")
        return " ".join(sentences)

    def stop_report(self) -> str:
        """Says which letters are stored, which may be, which were not sent, and how to go on."""
        receipt = self.receipt
        lines = [receipt.explain("no. {}".format, more=self.has_unsent)]
        edges = {receipt.stored.last, receipt.in_doubt.first, receipt.in_doubt.last, receipt.next_place}
        if known := self._identify(edges):
            lines += [f"\nThe {self.count:,} are numbered in log order:", *known]
        without_again = ", without the again option" if self._options.again else ""
        lines.append(f"\nTo resume, repeat this redrive{without_again}. It leaves out what is stored.")
        if receipt.in_doubt.count:
            lines.append(
                "Those in doubt go again under the same ids, so consumers that skip repeats are safe."
            )
        return "\n".join(lines)

    # Gathering

    def _new_capture(self) -> Capture:
        return Capture(self._resources.scratch(), self._catalogue.settings.capture_limit)

    def _add_some(self, letters: Sequence[Record], copies: Sequence[int]) -> None:
        keys, entries = self._history.identify(letters, copies)
        to_send = []
        for letter, key, entry in zip(letters, keys, entries, strict=True):
            if entry.state is _SENT:
                self.sent_before += 1
                if not self._options.again:
                    continue
            to_send.append(letter)
            self._keys += key
            if entry.state is _IN_DOUBT:
                self.in_doubt_before += SentRange(1, self.count, self.count)
        block = Block(to_send)
        self._store(block)
        self._not_dead_letters += sum(map(_dead_letter_names(block).isdisjoint, block.headers))
        self._absent_headers.difference_update(block.header_names)

    def _store(self, letters: Block) -> None:
        self._check_limits(letters)
        self._letters.append(pack_blocks([letters]))
        self._size += sum(letters.content_column.sizes)

    def _check_limits(self, letters: Block) -> None:
        if all_have_room(list(map(Outgoing, letters.contents, letters.headers)), ORIGINAL_ID_HEADER):
            return
        self._all_have_room = False
        dropped = self._dropped_names(letters)
        for letter in letters.records:
            headers = {name: value for name, value in letter.headers.items() if name not in dropped}
            try:
                check_record(Outgoing(letter.content, headers))
            except RecordRefused as error:
                message = f"The record from {iso(letter.timestamp_ms)} cannot be sent. {error.message}"
                raise K2tuiError(message, "Choose the others with a filter. Nothing was sent.") from None

    def _dropped_names(self, letters: Block) -> set[str]:
        return _dead_letter_names(letters).union(self._options.drop_headers)

    @property
    def _span(self) -> tuple[int, int]:
        return self._letters.span or (0, 0)

    # Sending

    def _blocks(self) -> Iterator[tuple[int, Block, list[bytes]]]:
        """Yields each block of letters, with the place of its first and the keys of all."""
        for row in self._letters.block_bounds(0)[:-1]:
            letters = self._letters.block_at(row).load()
            joined_keys = self._keys[row * KEY_BYTES : (row + len(letters)) * KEY_BYTES]
            yield row + 1, letters, split_keys(bytes(joined_keys))

    async def _recount_in_doubt(self, on_notice: Callable[[str], object]) -> None:
        """Counts again, since another redrive may have been killed, or have finished, after the preview."""
        in_doubt = SentRange()
        for first_place, letters, keys in self._blocks():
            for place, entry in enumerate(self._history.look_up(keys, letters.span), first_place):
                if entry.state is _IN_DOUBT:
                    in_doubt += SentRange(1, place, place)
            await asyncio.sleep(0)
        previewed = self.in_doubt_before
        self.in_doubt_before = in_doubt
        if in_doubt.count and in_doubt != previewed:
            on_notice(self._doubt_report())

    async def _send_all(self, sender: Sender) -> None:
        salted = self._mark_to_send_again() if self._options.again else None
        for first_place, letters, keys in self._blocks():
            if salted:
                entries = [salted] * len(keys)
            else:
                entries = self._history.look_up(keys, letters.span)
            await sender.add(self._queue(first_place, letters, keys, entries))
            await asyncio.sleep(0)
        await sender.flush()

    def _mark_to_send_again(self) -> LedgerEntry:
        """Gives every letter a new salt in the ledger, so that a plain redrive can resume this one."""
        salted = LedgerEntry(LetterState.UNSENT, new_salt())
        self._ledger.mark_unsent(bytes(self._keys), self._span, salted.salt)
        return salted

    def _queue(
        self, first_place: int, letters: Block, keys: Sequence[bytes], entries: Sequence[LedgerEntry]
    ) -> list[NumberedRecord]:
        """Returns the records to send for a block, and queues their letters for the ledger."""
        dropped = self._dropped_names(letters)
        records = []
        for index, letter in enumerate(letters.records):
            key = keys[index]
            entry = entries[index]
            if entry.state is _SENT:
                self._sent_meanwhile += 1
                continue
            self._queued.append(LedgerLetter(key, letter.timestamp_ms, entry))
            records.append((first_place + index, self._outgoing(letter, key, entry, dropped)))
        return records

    def _outgoing(self, letter: Record, key: bytes, entry: LedgerEntry, dropped: set[str]) -> Outgoing:
        """Returns the letter with the headers that it is sent with."""
        headers = {name: value for name, value in letter.headers.items() if name not in dropped}
        plain = Outgoing(letter.content, headers)
        if self._options.keep_ids:
            return plain
        if entry.fixed_id:
            record_id = entry.fixed_id.hex()
        else:
            record_id = new_id(own_id(letter.headers), key, self.destination.id, entry.salt)
        id_headers = {ID_HEADER: record_id}
        if ORIGINAL_ID_HEADER not in dropped and (original_id := first_id(headers)):
            id_headers[ORIGINAL_ID_HEADER] = original_id
        with_both_ids = Outgoing(letter.content, headers | id_headers)
        if self._all_have_room or has_room(with_both_ids):
            return with_both_ids
        return with_new_id(plain, record_id)

    def _write_ledger(self, receipt: Receipt) -> None:
        """Records a request as in doubt before it leaves, and settles it once K2 has answered."""
        if count := receipt.in_doubt.count:
            self._rows_in_doubt = self._ledger.mark_in_doubt(self._queued[:count])
            del self._queued[:count]
        else:
            self._ledger.settle(self._rows_in_doubt, stored=receipt.stored.count > self._stored)
            self._stored = receipt.stored.count

    # Wording

    def _earlier_redrives(self) -> list[str]:
        """Returns the preview's lines on the letters that have been sent before, or may have been."""
        lines = []
        name = self.destination.name
        if self.sent_before and self._options.again:
            lines.append(f"{self.sent_before:,} of them went to {name} before, and will be handled again.")
        elif self.sent_before:
            lines.append(f"Left out: {self.sent_before:,} that this machine has already sent to {name}.")
        if self.in_doubt_before.count:
            lines.append(self._doubt_report())
        if count := self._history.unknown_origins:
            lines.append(
                f"The origin of {count:,} of them cannot be told, as they have no {ID_HEADER}. If they were "
                "mended, the same letters may be sent twice. Mend with --through to keep their origin."
            )
        if count := self._history.near_version_1_rows:
            lines.append(
                f"May have been sent already: {count:,} of them are from the same times as letters that "
                f"k2tui 0.2 sent to {name}. It knew a letter only by its bytes, which mending changes."
            )
        return lines

    def _doubt_report(self) -> str:
        doubt = self.in_doubt_before
        ids = "fresh ids" if self._options.again else "the same ids, which consumers can skip"
        heading = (
            f"In doubt: a redrive that stopped may have stored {doubt.count:,} of them. "
            f"They go again, under {ids}. The first and the last:"
        )
        return "\n".join([heading, *self._identify({doubt.first, doubt.last})])

    async def _audience(self) -> str:
        try:
            listed = await self._catalogue.subscriptions(self.destination)
        except (ServiceError, ConfigError) as error:
            return f"All of its subscriptions will receive them, but they cannot be listed. {error.message}"
        names = [subscription.name for subscription in listed if self._resources.id not in subscription.name]
        if not names:
            return "It has no subscriptions, so nothing will receive them yet."
        return f"{plural(len(names), 'subscription')} will receive them: {', '.join(names)}."

    def _identify(self, places: Collection[int]) -> list[str]:
        """Returns a line with the time and id of each letter, unless the capture's files have gone."""
        lines = []
        with suppress(FileError):
            for place in sorted(place for place in places if 0 < place <= len(self._letters)):
                letter = visible_record(self._letters.record(place - 1), Decoding(masking=self.masking))
                line = f"  no. {place}  {iso(letter.timestamp_ms)}"
                if letter.id:
                    line += f"  {ID_HEADER}={printable(letter.id[:64])}"
                lines.append(line)
        return lines


def _dead_letter_names(letters: Block) -> set[str]:
    return {name for name in letters.header_names if name.startswith(DEAD_LETTER_PREFIX)}
