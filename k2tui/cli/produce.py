"""`k2tui produce`: sends the lines of stdin, all of stdin, or a file of saved records."""

import asyncio
import codecs
import math
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from k2tui.account.catalogue import Catalogue
from k2tui.account.sending import NumberedRecord, Sender, add_account, client_for_sending
from k2tui.api import Outgoing, check_record, with_new_id
from k2tui.api.produce import MAX_RECORD_BYTES, all_have_room, new_ids
from k2tui.background import in_background
from k2tui.cli import options, stdin
from k2tui.cli.output import say
from k2tui.cli.progress import ProgressLine
from k2tui.errors import FileError, K2tuiError, RecordRefused, UsageError
from k2tui.model import ID_HEADER
from k2tui.units import plural

LONGEST_WAIT_S = 1.0
_LAST_READ_S = 0.05

_LINES_AT_A_TIME = 10_000


async def produce(args: Namespace) -> None:
    if args.keep_ids and not args.file:
        raise UsageError("--keep-ids needs --file.", "Only saved records have ids to keep.")
    headers = dict(args.header)
    check_record(Outgoing(b"", headers))
    lines = LineSource(headers, ids=not (args.no_id or ID_HEADER in headers))
    async with Catalogue(options.settings(args)) as catalogue:
        target = await catalogue.resolve()
        client = client_for_sending(catalogue, target)
        if args.file:
            batches = await _from_file(args, headers)
        elif args.raw:
            batches = iter([[(1, lines.whole(await stdin.read_all(MAX_RECORD_BYTES)))]])
        else:
            if stdin.is_terminal():
                say(f"Each line that you type is sent as a record. End with {stdin.END_OF_INPUT}.")
            batches = lines.batches(iter(stdin.read_some, b""))
        progress = ProgressLine()

        def show(stored: int) -> None:
            if not stdin.is_terminal():  # or it would write over what is being typed
                progress.show(f"{plural(stored, 'record')} stored")

        async with Sender(client, gzip=args.gzip, on_stored=show) as sender:
            await _Pump(batches, sender, "the input" if args.raw else "line {}", progress).run()
    skipped = f", and skipped {plural(lines.blank, 'blank line')}" if lines.blank else ""
    say(f"Sent {plural(sender.added, 'record')} to {target.name}{skipped}.")
    if ID_HEADER in headers and sender.added > 1:
        say(f"They share one {ID_HEADER}, so a consumer that skips repeats will handle only the first.")


async def _from_file(args: Namespace, headers: dict[str, str]) -> Iterator[list[NumberedRecord]]:
    read = partial(saved_records, args.file, headers, keep_ids=args.keep_ids or ID_HEADER in headers)
    if not (str(args.file) == "-" or args.file.is_fifo() or args.file.is_char_device()):
        # Checked to its end first, so that a mended file can be sent again with no repeats.
        try:
            await in_background(lambda: sum(map(len, read(ids=False))))
        except FileError as error:
            raise FileError(error.message, f"{error.advice} Nothing was sent.") from None
    return read(ids=not args.no_id)


class _Pump:
    """Moves batches to the sender as they come. However that ends, the user learns what is stored."""

    def __init__(
        self, batches: Iterator[list[NumberedRecord]], sender: Sender, place: str, progress: ProgressLine
    ) -> None:
        self._batches = batches
        self._sender = sender
        self._place = place
        self._progress = progress
        self._reading: asyncio.Future[list[NumberedRecord] | None] | None = None
        self._ended = False

    async def run(self) -> None:
        try:
            try:
                await self._move_all()
            except asyncio.CancelledError:
                with suppress(FileError):
                    await self._move_one(_LAST_READ_S)  # what was read has left the pipe for good
                await self._sender.flush()
                raise
            except FileError:
                await self._sender.flush()  # so that the result does not depend on timing
                raise
        except K2tuiError as error:
            add_account(error, self._account())
            raise
        except asyncio.CancelledError:
            self._progress.say(f"Interrupted.\n{self._account()}")
            raise
        finally:
            self._progress.erase()
            if self._reading and not self._reading.cancel():
                self._reading.exception()  # it is past where we stopped

    async def _move_all(self) -> None:
        now, due = asyncio.get_running_loop().time, math.inf
        stored = self._sender.receipt.stored
        while not self._ended:
            self._reading = self._reading or in_background(lambda: next(self._batches, None))
            await self._move_one(None if due == math.inf else max(due - now(), 0))
            if stored != self._sender.receipt.stored:  # requests are filling, and leave unasked
                stored, due = self._sender.receipt.stored, math.inf
            if now() >= due:
                await self._sender.flush()
            due = min(due, now() + LONGEST_WAIT_S) if self._sender.unsent else math.inf
        await self._sender.flush()

    async def _move_one(self, timeout: float | None) -> None:
        if self._reading and (await asyncio.wait([self._reading], timeout=timeout))[0]:
            batch, self._reading = self._reading.result(), None
            self._ended = batch is None
            await self._sender.add(batch or [])

    def _account(self) -> str:
        more = not self._ended or self._sender.unsent > 0
        return self._sender.receipt.explain(self._place.format, more=more)


class LineSource:
    """Records with the same headers. A line ends with LF or CRLF; blank ones are counted and left out."""

    def __init__(self, headers: dict[str, str], *, ids: bool) -> None:
        self._headers = headers
        self._ids = ids
        self.blank = 0

    def whole(self, data: bytes) -> Outgoing:
        if len(data) > MAX_RECORD_BYTES:
            raise _too_long("The input")
        return _prepared(Outgoing(data, self._headers), "The input", ids=self._ids)

    def batches(self, pieces: Iterable[bytes]) -> Iterator[list[NumberedRecord]]:
        """On a bad line, every record before it is given first."""
        number, unfinished = 1, bytearray()
        for piece in pieces:
            end = piece.rfind(b"\n") + 1
            if end:
                lines = b"".join((unfinished, piece[:end])).replace(b"\r\n", b"\n").split(b"\n")[:-1]
                for start in range(0, len(lines), _LINES_AT_A_TIME):
                    yield from self._records(lines[start : start + _LINES_AT_A_TIME], number + start)
                number += len(lines)
                unfinished.clear()
            unfinished += piece[end:]
            if len(unfinished) > MAX_RECORD_BYTES:
                raise _too_long(f"Line {number}")
        if last := bytes(unfinished).removesuffix(b"\r"):
            if number == 1 and b"\r" in last:
                raise FileError(
                    "The input's lines end with CR alone.",
                    "Save it with LF or CRLF, or send it whole with --raw.",
                )
            yield from self._records([last], number)

    def _records(self, lines: list[bytes], first: int) -> Iterator[list[NumberedRecord]]:
        if first == 1:
            if lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise FileError("The input is UTF-16 text.", "Save it as UTF-8, or send it whole with --raw.")
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        numbered = [(number, line) for number, line in enumerate(lines, first) if line and not line.isspace()]
        self.blank += len(lines) - len(numbered)
        headers = self._headers
        if not all_have_room([Outgoing(max(lines, key=len), headers)]):
            yield from _one_by_one([(n, Outgoing(line, headers)) for n, line in numbered], ids=self._ids)
        elif self._ids:
            pairs = zip(numbered, new_ids(len(numbered)), strict=True)
            yield [(number, Outgoing(line, {**headers, ID_HEADER: new})) for (number, line), new in pairs]
        else:
            yield [(number, Outgoing(line, headers)) for number, line in numbered]


def saved_records(
    path: Path, headers: dict[str, str], *, keep_ids: bool, ids: bool
) -> Iterator[list[NumberedRecord]]:
    """A saved file's records with `headers` added. Consumers would skip an old id, so it goes unless kept."""
    from k2tui.capture.saved import read_chunks

    for chunk in read_chunks(path):
        for saved in _until_fault((n, Outgoing(r.content, r.headers | headers)) for n, r in chunk.numbered()):
            if not keep_ids:
                for _, record in saved:
                    record.headers.pop(ID_HEADER, None)
            if not all_have_room([record for _, record in saved]):
                yield from _one_by_one(saved, ids=ids)
                continue
            if ids:
                for (_, record), new in zip(saved, new_ids(len(saved)), strict=True):
                    record.headers.setdefault(ID_HEADER, new)
            yield saved


def _one_by_one(records: list[NumberedRecord], *, ids: bool) -> Iterator[list[NumberedRecord]]:
    return _until_fault((n, _prepared(record, f"Line {n}", ids=ids)) for n, record in records)


def _until_fault(records: Iterable[NumberedRecord]) -> Iterator[list[NumberedRecord]]:
    good: list[NumberedRecord] = []
    try:
        good.extend(records)
    except FileError:
        yield good
        raise
    yield good


def _prepared(record: Outgoing, where: str, *, ids: bool) -> Outgoing:
    try:
        check_record(record)
    except RecordRefused as error:
        raise FileError(f"{where} cannot be sent. {error.message}", error.advice) from None
    return with_new_id(record) if ids and ID_HEADER not in record.headers else record


def _too_long(where: str) -> FileError:
    return FileError(
        f"{where} cannot be sent. It is over K2's limit of {MAX_RECORD_BYTES:,} bytes for a record.",
        "Shorten it, split it or leave it out.",
    )
