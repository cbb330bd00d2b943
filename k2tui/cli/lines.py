"""Records as lines of text: the time, perhaps the stream and the headers, and the content or some fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from k2tui.decoding import Role, tokens
from k2tui.filters import Field, Filter, highlights
from k2tui.printable import printable
from k2tui.query import MatchedBlock
from k2tui.query.formats import LineFormat, Printed, as_base64, column_texts, decode_matches, times_of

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
_NO_TIME = " " * 24

_Span = tuple[int, int, Role]


@dataclass(frozen=True, kw_only=True)
class TextLines(LineFormat):
    headers: bool = False
    columns: Sequence[Field] = ()  # in place of the content
    decode: bool = False  # content is shown as it is stored, unless this or a decoding is given
    highlight: Filter | None = None  # with one, the lines are in colour
    name_width: int = 0

    def for_streams(self, names: Sequence[str], *, keyed: bool) -> Self:
        """Lines up the columns for a person. A script gets two spaces between them."""
        width = 0
        if self.highlight:
            width = max(map(len, names), default=0)
        return replace(super().for_streams(names, keyed=keyed), name_width=width)

    def lines(self, matched: MatchedBlock) -> Printed:
        block, rows = matched.block, matched.rows
        columns = []
        for field in self.columns:
            columns.append([printable(text) or "-" for text in column_texts(field, matched)])
        if not columns:
            columns.append(list(map(_text, self._contents(matched))))
        if self.headers:  # a row at a time, since a whole block's can take 5 MB
            columns.insert(0, [_pairs(block.headers_at(row)) for row in rows])
        if self.highlight:
            columns = [list(map(self._coloured, column)) for column in columns]
        if self.named:
            columns.insert(
                0, [self._paint(printable(block.stream).ljust(self.name_width), Role.KEYWORD)] * len(rows)
            )
        times = times_of(matched)
        shown = {time: self._paint(time, Role.MUTED) or _NO_TIME for time in set(times)}
        lines = map("  ".join, zip(map(shown.__getitem__, times), *columns, strict=True))
        return Printed("\n".join([*lines, ""]).encode())

    def _contents(self, matched: MatchedBlock) -> list[bytes]:
        stored = matched.block.content_column.select(matched.rows)
        if matched.decoding.masking or (not self.decode and matched.decoding.is_automatic):
            return stored
        pairs = zip(decode_matches(matched), stored, strict=True)
        return [decoded.data if decoded.complete else content for decoded, content in pairs]

    def _paint(self, text: str, role: Role) -> str:
        if not (self.highlight and text):
            return text
        return f"\x1b[{_SGR[role]}m{text}\x1b[0m"

    def _coloured(self, text: str) -> str:
        if not self.highlight or len(text) > _LONGEST_COLOURED:
            return text
        matches = [(start, end, Role.MATCH) for start, end in highlights(self.highlight, text)]
        parts: list[_Span] = []
        if text.startswith(("{", '["', "[{")):
            parts = list(tokens(text))
        pieces, place = [], 0
        for start, end, role in sorted([*matches, *_outside(parts, matches)]):
            pieces += [text[place:start], self._paint(text[start:end], role)]
            place = end
        return "".join([*pieces, text[place:]])


def _outside(parts: list[_Span], matches: list[_Span]) -> list[_Span]:
    """Returns the parts that no match touches. Both lists are in order."""
    kept, index = [], 0
    for part in parts:
        while index < len(matches) and matches[index][1] <= part[0]:
            index += 1
        if index == len(matches) or matches[index][0] >= part[1]:
            kept.append(part)
    return kept


def _text(content: bytes) -> str:
    try:
        return printable(content.decode())
    except UnicodeDecodeError:
        return as_base64(content)


def _pairs(headers: dict[str, str]) -> str:
    return printable(" ".join(map("=".join, headers.items()))) or "-"
