"""Turns `produce`'s input into checked records, each with the number of its line."""

import codecs
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from k2tui.api import Outgoing, check_record, has_room, with_new_id
from k2tui.api.outgoing import MAX_RECORD_BYTES
from k2tui.errors import FileError, RecordRefused
from k2tui.inspector.sending import Placed
from k2tui.model import ID_HEADER

_ID_BYTES = 16
_LINES_AT_A_TIME = 10_000


class LineSource:
    """Records with the same headers. A line ends with LF or CRLF; blank ones are counted and left out."""

    def __init__(self, headers: dict[str, str], *, ids: bool) -> None:
        self._headers = headers
        self._ids = ids
        self.blank = 0

    def whole(self, data: bytes) -> Outgoing:
        if len(data) > MAX_RECORD_BYTES:
            raise _too_long("The input")
        return self._record(data, "The input")

    def batches(self, pieces: Iterable[bytes]) -> Iterator[list[Placed]]:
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
        if unfinished:
            yield from self._records([bytes(unfinished).removesuffix(b"\r")], number)

    def _records(self, lines: list[bytes], first: int) -> Iterator[list[Placed]]:
        if first == 1:
            if lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise FileError("The input is UTF-16 text.", "Save it as UTF-8, or send it whole with --raw.")
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        numbered = [(number, line) for number, line in enumerate(lines, first) if line and not line.isspace()]
        self.blank += len(lines) - len(numbered)
        headers = self._headers
        # If the longest line has room for an id, they all have, and none needs checking.
        if not has_room(Outgoing(max(lines, key=len), {**headers, ID_HEADER: "00" * _ID_BYTES})):
            yield from _until_fault((n, self._record(line, f"Line {n}")) for n, line in numbered)
        elif self._ids:
            ids = os.urandom(_ID_BYTES * len(numbered)).hex(" ", _ID_BYTES).split()
            pairs = zip(numbered, ids, strict=True)
            yield [(number, Outgoing(line, {**headers, ID_HEADER: new})) for (number, line), new in pairs]
        else:
            yield [(number, Outgoing(line, headers)) for number, line in numbered]

    def _record(self, content: bytes, where: str) -> Outgoing:
        record = _checked(Outgoing(content, self._headers), where)
        return with_new_id(record) if self._ids else record


def saved_records(
    path: Path, headers: dict[str, str], *, keep_ids: bool, new_ids: bool
) -> Iterator[list[Placed]]:
    """A saved file's records with `headers` added. Consumers would skip an old id, so it goes unless kept."""
    from k2tui.capture.saved import read_chunks

    def resent(number: int, content: bytes, own: dict[str, str]) -> Placed:
        record = Outgoing(content, own | headers)
        if not keep_ids:
            record.headers.pop(ID_HEADER, None)
            if new_ids and ID_HEADER in (stamped := with_new_id(record)).headers:
                return number, stamped  # there was room for the id, so it is within the limits
        return number, _checked(record, f"Line {number}")

    for chunk in read_chunks(path):
        yield from _until_fault(resent(n, saved.content, saved.headers) for n, saved in chunk.numbered())


def _until_fault(records: Iterable[Placed]) -> Iterator[list[Placed]]:
    good: list[Placed] = []
    try:
        good.extend(records)
    except FileError:
        yield good
        raise
    yield good


def _checked(record: Outgoing, where: str) -> Outgoing:
    try:
        check_record(record)
    except RecordRefused as error:
        raise FileError(f"{where} cannot be sent. {error.message}", error.advice) from None
    return record


def _too_long(where: str) -> FileError:
    return FileError(
        f"{where} cannot be sent. It is over K2's limit of {MAX_RECORD_BYTES:,} bytes for a record.",
        "Shorten it, split it or leave it out.",
    )
