"""Records as lines of text: the time, perhaps the headers, and the content."""

from binascii import b2a_base64
from collections.abc import Sequence

from k2tui.decoding import Role, decode, tokens
from k2tui.filters import Filter, highlights
from k2tui.model import Decoding, Record
from k2tui.printable import printable
from k2tui.units import iso

# The terminal's own sixteen colours, which suit its background whatever that is.
_SGR = {
    Role.MUTED: "2",
    Role.KEY: "34",
    Role.STRING: "32",
    Role.NUMBER: "36",
    Role.KEYWORD: "35",
    Role.FAULT: "31",
    Role.MATCH: "1;7",
}
_LONGEST_COLOURED = 20_000

Span = tuple[int, int, Role]


class TextLines:
    """With a `decoding` the content is shown decoded. With `highlight` the lines are in colour."""

    def __init__(self, *, headers: bool, decoding: Decoding | None, highlight: Filter | None) -> None:
        self._headers = headers
        self._decoding = decoding
        self._highlight = highlight

    def __call__(self, records: Sequence[Record]) -> bytes:
        stamps = [record.timestamp_ms for record in records]
        times = {stamp: self._paint(iso(stamp), Role.MUTED) for stamp in set(stamps)}
        columns = [[_text(content) for content in self._contents(records)]]
        if self._headers:
            columns.insert(0, [_pairs(record.headers) for record in records])
        if self._highlight:
            columns = [list(map(self._coloured, column)) for column in columns]
        lines = map("  ".join, zip(map(times.__getitem__, stamps), *columns, strict=True))
        return "\n".join([*lines, ""]).encode()

    def _contents(self, records: Sequence[Record]) -> list[bytes]:
        if self._decoding is None:
            return [record.content for record in records]
        return [_decoded(record, self._decoding) for record in records]

    def _paint(self, text: str, role: Role) -> str:
        return f"\x1b[{_SGR[role]}m{text}\x1b[0m" if self._highlight and text else text

    def _coloured(self, text: str) -> str:
        if not self._highlight or len(text) > _LONGEST_COLOURED:
            return text
        matches = [(start, end, Role.MATCH) for start, end in highlights(self._highlight, text)]
        parts = list(tokens(text)) if text.startswith(("{", '["', "[{")) else []
        pieces, place = [], 0
        for start, end, role in sorted([*matches, *_outside(parts, matches)]):
            pieces += [text[place:start], self._paint(text[start:end], role)]
            place = end
        return "".join([*pieces, text[place:]])


def _outside(parts: list[Span], matches: list[Span]) -> list[Span]:
    """The parts that no match touches. Both lists are in order."""
    kept, index = [], 0
    for part in parts:
        while index < len(matches) and matches[index][1] <= part[0]:
            index += 1
        if index == len(matches) or matches[index][0] >= part[1]:
            kept.append(part)
    return kept


def _decoded(record: Record, decoding: Decoding) -> bytes:
    decoded = decode(record.content, record.headers, decoding)
    return decoded.data if decoded.complete else record.content


def _text(content: bytes) -> str:
    try:
        return printable(content.decode())
    except UnicodeDecodeError:
        return "base64:" + b2a_base64(content, newline=False).decode()


def _pairs(headers: dict[str, str]) -> str:
    return printable(" ".join(map("=".join, headers.items()))) or "-"
