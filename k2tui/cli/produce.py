"""`k2tui produce`: sends the lines of stdin, all of stdin, or a file of saved records.

K2 cannot delete a record, so input that looks like a mistake is refused before any of it is sent.
"""

import asyncio
import codecs
import json
import os
import re
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

from k2tui.account.catalogue import Target
from k2tui.account.draft import is_misspelt_header
from k2tui.account.sending import (
    NumberedRecord,
    Sender,
    add_stop_report,
    client_for_sending,
    derived_id,
    masked_refusal,
)
from k2tui.api import Outgoing, StreamClient, check_record, with_new_id
from k2tui.api.produce import MAX_RECORD_BYTES, all_have_room, new_ids
from k2tui.api.stream import IN_DOUBT_ADVICE
from k2tui.background import in_background
from k2tui.cli import options, stdin
from k2tui.cli.output import print_json, say
from k2tui.cli.progress import ProgressLine
from k2tui.errors import FileError, K2tuiError, RecordRefused, UsageError
from k2tui.files import LineTooLong, split_lines
from k2tui.model import ID_HEADER
from k2tui.units import iso, plural

LONGEST_WAIT_S = 1.0

_LAST_READ_S = 0.05
_SIGNAL_GRACE_S = 0.1  # Ctrl+C also ends the program that writes the pipe, whose end may reach us first
_LINES_AT_A_TIME = 10_000
_SNIFFED_BYTES = 1024
_LOOK_BACK_MS = 600_000  # more than a request can take with its retries
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")  # those that no text has, even from a terminal
_INDENTED = re.compile(rb'^[{\[]\r?\n[ \t]+["{]', re.MULTILINE)  # also after a comment or a banner
_INSIST = "To send it line by line as it is, add --force."


async def produce(args: Namespace) -> None:
    if args.keep_ids and not args.file:
        raise UsageError("--keep-ids needs --file.", "Only saved records have ids to keep.")
    headers = _checked_headers(args.header, force=args.force)
    source = _StdinSource(headers, ids=not (args.no_id or ID_HEADER in headers), force=args.force)
    async with options.catalogue(args) as catalogue:
        target = await catalogue.resolve()
        client = client_for_sending(catalogue, target)
        if args.file:
            batches = await _from_file(args, headers)
        else:
            if stdin.is_terminal() and not args.raw:
                say(f"Each line that you type is sent as a record. End with {stdin.END_OF_INPUT}.")
            pieces = iter(stdin.read_some, b"")
            if args.raw:
                batches = source.whole(pieces)
            else:
                batches = source.lines(pieces)
        sender = await _send(batches, source, client, target, args)
    if args.raw and not sender.added:
        say("The input is empty, so nothing was sent. To send an empty record, add --force.")
        return
    outcome = f"Sent {plural(sender.added, 'record')} to {target.name}"
    if source.blank:
        outcome += f", and skipped {plural(source.blank, 'blank line')}"
    say(f"{outcome}.")
    if ID_HEADER in headers and sender.added > 1:
        say(f"They share one {ID_HEADER}, so a consumer that skips repeats will handle only the first.")


async def _send(
    batches: Iterator[list[NumberedRecord]],
    source: "_StdinSource",
    client: StreamClient,
    target: Target,
    args: Namespace,
) -> Sender:
    """Sends every batch. However that ends, the user learns what is stored."""
    progress = ProgressLine()

    def show(stored: int) -> None:
        if not stdin.is_terminal():  # or it would write over what is being typed
            progress.show(f"{plural(stored, 'record')} stored")

    def place_of(line_number: int) -> str:
        if args.raw:
            return "the input"
        return f"line {line_number}"

    def stop_report() -> str:
        text = sender.receipt.explain(place_of, more=pump.has_more)
        # Only an id that was made for this one record shows that it is stored.
        if source.adds_ids and not args.file and (new_id := sender.first_id_in_doubt):
            return f"{_how_to_check(args, target, new_id, client.clock.now_ms())}\n{text}"
        return text

    async with Sender(client, gzip=args.gzip, rate=args.rate, on_stored=show) as sender:
        pump = _Pump(batches, source.unterminated, sender)
        try:
            await pump.run()
        except K2tuiError as error:
            add_stop_report(error, stop_report())
            raise
        except asyncio.CancelledError:
            progress.say(f"{_interruption(source, sender)}\n{stop_report()}")
            raise
        finally:
            progress.erase()
            if args.json:
                print_json([{"stream": target.name, **sender.receipt.as_json(more=pump.has_more)}])
    return sender


def _interruption(source: "_StdinSource", sender: Sender) -> str:
    text = "Interrupted."
    if source.is_cut:
        text += " The input ends in an unfinished line, which was not sent."
    if sender.receipt.in_doubt.count:
        text += f" {IN_DOUBT_ADVICE}"
    return text


def _checked_headers(pairs: Iterable[tuple[str, str]], *, force: bool) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        if is_misspelt_header(name) and not force:
            raise UsageError(
                f"That --header would be named {name!r}.",
                "Write NAME=VALUE, with no colon or space after the name. If that is its name, add --force.",
            )
        if headers.setdefault(name, value) != value:
            raise UsageError(f"The header {name!r} is given twice.", "A record holds one value of each name.")
    check_record(Outgoing(b"", headers))
    return headers


def _how_to_check(args: Namespace, target: Target, record_id: str, now_ms: int) -> str:
    given = {"--profile": args.profile, "--account": args.account, "--endpoint": args.endpoint}
    words = ["k2tui", "replay", "-s", target.id]
    for flag, value in given.items():
        if value:
            words += [flag, value]
    words += ["--since", iso(now_ms - _LOOK_BACK_MS), "--header", f"{ID_HEADER}={record_id}", "--count"]
    return f"If this prints 1, all that are in doubt are stored: sleep 60; {shlex.join(words)}"


class _Pump:
    """Moves batches to the sender as they come, and sends a part-filled request once it has waited."""

    def __init__(
        self,
        batches: Iterator[list[NumberedRecord]],
        unterminated: list[NumberedRecord],
        sender: Sender,
    ) -> None:
        """`unterminated` is filled by the end of `batches`, and is sent only if no signal comes with it."""
        self._batches = batches
        self._unterminated = unterminated
        self._sender = sender
        self._reading: asyncio.Future[list[NumberedRecord] | None] | None = None
        self._input_ended = self._has_added_all = False

    @property
    def has_more(self) -> bool:
        """Whether the input may go on after what was sent."""
        return not self._has_added_all or self._sender.unsent > 0

    async def run(self) -> None:
        try:
            await self._move_all()
        except asyncio.CancelledError:
            if self._sender.rate:  # at that rate, what has been read could take hours
                await self._sender.settle()
                raise
            with suppress(FileError):
                await self._move_one(_LAST_READ_S)  # input that was read cannot be put back
            await self._sender.flush()
            raise
        except FileError:
            await self._sender.flush()  # so that the result does not depend on timing
            raise
        finally:
            if self._reading and not self._reading.cancel():
                self._reading.exception()  # marks as retrieved an error in input that will not be sent

    async def _move_all(self) -> None:
        now = asyncio.get_running_loop().time
        flush_at: float | None = None  # None while no record is waiting
        stored = self._sender.receipt.stored
        while not self._input_ended:
            self._reading = self._reading or in_background(lambda: next(self._batches, None))
            timeout = None
            if flush_at is not None:
                timeout = max(flush_at - now(), 0)
            await self._move_one(timeout)
            if stored != self._sender.receipt.stored:  # full requests are being sent, so none needs a flush
                stored = self._sender.receipt.stored
                flush_at = None
            if flush_at is not None and now() >= flush_at:
                await self._sender.flush()
            if not self._sender.unsent:
                flush_at = None
            elif flush_at is None:
                flush_at = now() + LONGEST_WAIT_S
        if self._unterminated and stdin.is_pipe():
            await asyncio.sleep(_SIGNAL_GRACE_S)
        self._has_added_all = True
        await self._sender.add(self._unterminated)
        await self._sender.flush()

    async def _move_one(self, timeout: float | None) -> None:
        if self._reading and (await asyncio.wait([self._reading], timeout=timeout))[0]:
            batch, self._reading = self._reading.result(), None
            self._input_ended = batch is None
            await self._sender.add(batch or [])


class _StdinSource:
    """Makes records with the same headers. One that only the end of the input completes is held back."""

    def __init__(self, headers: dict[str, str], *, ids: bool, force: bool) -> None:
        self.adds_ids = ids
        self.blank = 0  # lines that were left out
        self.is_cut = False  # whether a pipe has so far stopped in the middle of a line
        self.unterminated: list[NumberedRecord] = []
        self._headers = headers
        self._force = force
        self._is_json_lines = False

    def whole(self, pieces: Iterable[bytes]) -> Iterator[list[NumberedRecord]]:
        """Holds back all of the input as one record."""
        data = bytearray()
        for piece in pieces:
            data += piece
            if len(data) > MAX_RECORD_BYTES:
                raise _too_long("The input")
        if data or self._force:
            try:
                check_record(record := Outgoing(bytes(data), self._headers))
            except RecordRefused as error:
                raise _refused("The input", error) from None
            if self.adds_ids:
                record = with_new_id(record)
            self.unterminated.append((1, record))
        yield []

    def lines(self, pieces: Iterable[bytes]) -> Iterator[list[NumberedRecord]]:
        """Yields a record for each line that ends with LF or CRLF. Those before a bad line come first."""
        try:
            for first, data in split_lines(self._vetted(self._watched(pieces)), MAX_RECORD_BYTES):
                *lines, last = data.replace(b"\r\n", b"\n").split(b"\n")
                for start in range(0, len(lines), _LINES_AT_A_TIME):
                    yield from self._records(lines[start : start + _LINES_AT_A_TIME], first + start)
                if last := last.removesuffix(b"\r"):
                    self.unterminated += chain(*self._records([last], first))
        except LineTooLong as error:
            raise _too_long(f"Line {error.number}") from None

    def _watched(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        is_pipe = stdin.is_pipe()
        for piece in pieces:
            self.is_cut = is_pipe and not piece.endswith(b"\n")
            yield piece

    def _vetted(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Passes the input on, without its BOM, once enough of it has come to show that it is lines."""
        head = b""
        for piece in pieces:
            head += piece
            if len(head) > MAX_RECORD_BYTES or (b"\n" in piece and not _needs_second_line(head)):
                break
        head = head.removeprefix(codecs.BOM_UTF8)
        if not self._force:
            _require_lines(head)
            self._is_json_lines = head.lstrip().startswith(b"{")
        yield head
        yield from pieces

    def _records(self, lines: list[bytes], first: int) -> Iterator[list[NumberedRecord]]:
        if self._is_json_lines and b"{" in lines:  # as when an indented file is joined to a compact one
            yield from self._records(lines[: lines.index(b"{")], first)
            raise _indented_json(f"From line {first + lines.index(b'{')} on, the input")
        numbered = [(number, line) for number, line in enumerate(lines, first) if line and not line.isspace()]
        self.blank += len(lines) - len(numbered)
        headers = self._headers
        ids = new_ids(len(numbered)) if self.adds_ids else []
        if not all_have_room([Outgoing(max(lines, key=len, default=b""), headers)]):
            yield from _checked_one_by_one(
                [(number, Outgoing(line, headers)) for number, line in numbered], ids
            )
        elif ids:
            pairs = zip(numbered, ids, strict=True)
            yield [(number, Outgoing(line, {**headers, ID_HEADER: new})) for (number, line), new in pairs]
        else:
            yield [(number, Outgoing(line, headers)) for number, line in numbered]


def _require_lines(head: bytes) -> None:
    """Raises unless the start of the input looks like one record a line."""
    start = head[:_SNIFFED_BYTES]
    if encoding := _wide_encoding(start):
        advice = f"Convert it with `iconv -f {encoding} -t UTF-8`, or send it whole with --raw."
        raise FileError(f"The input is {encoding} text.", f"{advice} {_INSIST}")
    text = codecs.utf_8_decode(start, "replace", False)[0]  # ignores a character that is cut at the end
    if "\ufffd" in text and _CONTROL.search(text):
        advice = "Unpack it first, or send it whole with --raw. Saved records go with --file, packed or not."
        raise FileError("The input is compressed or binary, and not lines of text.", f"{advice} {_INSIST}")
    if b"\r" in head.removesuffix(b"\r") and b"\n" not in head:
        advice = "Save it with LF or CRLF, or send it whole with --raw."
        raise FileError("The input's lines end with CR alone.", f"{advice} {_INSIST}")
    value, end = _leading_json(text := _as_text(head))
    if "\n" in text[:end] or text.partition("\n")[0].rstrip() in ("{", "[") or _INDENTED.search(start):
        raise _indented_json("The input")
    if isinstance(value, dict) and {"content", "timestamp_ms"} <= value.keys():
        if {"headers", "encoding"} & value.keys():
            advice = "To send the records that the lines hold, use --file FILE, or `--file -` in a pipe."
            raise FileError("The input is saved records, as --json prints them.", f"{advice} {_INSIST}")
    elif isinstance(value, dict) and {"content", "headers", "time"} <= value.keys():
        advice = "To send the records themselves, save them with --json and use --file."
        raise FileError("The input is records as `-o decoded` prints them.", f"{advice} {_INSIST}")


def _wide_encoding(start: bytes) -> str | None:
    """Returns the name of the UTF-16 or UTF-32 that the input is in, if any."""
    for encoding in ("UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE"):
        if start.startswith("\ufeff".encode(encoding)):
            return encoding[:6]
        with suppress(UnicodeError):
            text = codecs.getincrementaldecoder(encoding)().decode(start)
            if ("\n" in text or (text[1:] and text.isascii())) and not _CONTROL.search(text):
                return encoding
    return None


def _needs_second_line(head: bytes) -> bool:
    """Returns whether the lines so far are blank, or one line that only begins a JSON value."""
    text = _as_text(head[: head.rindex(b"\n")])
    return "\n" not in text and (not text or _leading_json(text) == (..., len(text)))


def _as_text(head: bytes) -> str:
    return head.decode("utf-8-sig", "replace").strip()


def _leading_json(text: str) -> tuple[object, int]:
    """Returns the JSON object or array that `text` starts with and where it ends, or (None, 0).

    One that goes on past the end of `text` is given as Ellipsis.
    """
    if not text.startswith(("{", "[")):
        return None, 0
    try:
        return json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:  # the last line may be cut anywhere
        goes_on = error.pos == len(text) or error.lineno > text.count("\n") > 2
        if goes_on:
            return ..., len(text)
        return None, 0
    except (ValueError, RecursionError):
        return None, 0


def _indented_json(subject: str) -> FileError:
    return FileError(
        f"{subject} is JSON that runs over several lines, so each line would be a fragment.",
        f"Pipe it through `jq -c .` (`jq -c '.[]'` for an array), or send it whole with --raw. {_INSIST}",
    )


async def _from_file(args: Namespace, headers: dict[str, str]) -> Iterator[list[NumberedRecord]]:
    keep_ids = args.keep_ids or ID_HEADER in headers
    read = partial(_saved_records, args.file, headers, keep_ids=keep_ids, allows_masked=args.force)
    if not (str(args.file) == "-" or args.file.is_fifo() or args.file.is_char_device()):
        # Checked to its end first, so that a mended file can be sent again with no repeats.
        try:
            await in_background(lambda: sum(map(len, read(ids=False))))
        except FileError as error:
            raise FileError(error.message, f"{error.advice} Nothing was sent.") from None
    return read(ids=not args.no_id)


def _saved_records(
    path: Path, headers: dict[str, str], *, keep_ids: bool, ids: bool, allows_masked: bool
) -> Iterator[list[NumberedRecord]]:
    """Yields a saved file's records with `headers` added.

    Without `keep_ids` each id is replaced, since consumers would skip it. Equal ids stay equal.
    """
    from k2tui.capture import RecordFile

    salt = os.urandom(16)
    for block in RecordFile(path, saved_only=True).blocks():
        if block.masked and not allows_masked:
            raise masked_refusal(f"Line {block.line_numbers[min(block.masked)]}")
        if keep_ids:
            old_ids = [""] * len(block)
        else:
            old_ids = [own.pop(ID_HEADER, "") for own in block.headers]
        if headers:
            for own in block.headers:
                own.update(headers)
        new = _replacing(old_ids, salt) if ids else []
        records = list(map(Outgoing, block.contents, block.headers))
        numbered = list(zip(block.line_numbers, records, strict=True))
        if all_have_room(records):
            for own, new_id in zip(block.headers, new, strict=False):
                own.setdefault(ID_HEADER, new_id)
            yield numbered
        else:
            yield from _checked_one_by_one(numbered, new)


def _replacing(old_ids: list[str], salt: bytes) -> list[str]:
    """Returns a new id for each old one. A blank one gets a random id."""
    pairs = zip(old_ids, new_ids(len(old_ids)), strict=True)
    return [derived_id(salt, old.encode()) if old.strip() else random for old, random in pairs]


def _checked_one_by_one(records: list[NumberedRecord], ids: list[str]) -> Iterator[list[NumberedRecord]]:
    """Yields records that may be near K2's limits, with their `ids` where there is room.

    If K2 would refuse one, those before it are yielded first.
    """
    good: list[NumberedRecord] = []
    for (number, record), new_id in zip_longest(records, ids):
        try:
            check_record(record)
        except RecordRefused as error:
            yield good
            raise _refused(f"Line {number}", error) from None
        if new_id and ID_HEADER not in record.headers:
            record = with_new_id(record, new_id)
        good.append((number, record))
    yield good


def _refused(where: str, error: RecordRefused) -> FileError:
    return FileError(f"{where} cannot be sent. {error.message}", error.advice)


def _too_long(where: str) -> FileError:
    return FileError(
        f"{where} cannot be sent. It is over K2's limit of {MAX_RECORD_BYTES:,} bytes for a record.",
        "Shorten it, split it or leave it out.",
    )
