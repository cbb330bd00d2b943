"""Turns `produce`'s input into checked records, each with the number of its line."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path

from k2tui.account.sending import Placed
from k2tui.api import Outgoing, check_record, with_new_id
from k2tui.api.ids import new_ids
from k2tui.api.outgoing import MAX_RECORD_BYTES, all_have_room
from k2tui.errors import FileError, RecordRefused
from k2tui.model import ID_HEADER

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
        return _prepared(Outgoing(data, self._headers), "The input", ids=self._ids)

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
        if last := bytes(unfinished).removesuffix(b"\r"):
            if number == 1 and b"\r" in last:
                raise FileError(
                    "The input's lines end with CR alone.",
                    "Save it with LF or CRLF, or send it whole with --raw.",
                )
            yield from self._records([last], number)

    def _records(self, lines: list[bytes], first: int) -> Iterator[list[Placed]]:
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
) -> Iterator[list[Placed]]:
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


def _one_by_one(records: list[Placed], *, ids: bool) -> Iterator[list[Placed]]:
    return _until_fault((n, _prepared(record, f"Line {n}", ids=ids)) for n, record in records)


def _until_fault(records: Iterable[Placed]) -> Iterator[list[Placed]]:
    good: list[Placed] = []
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
