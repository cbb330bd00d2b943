"""Finds some text in a column's stored bytes or in decoded text, in linear time."""

import re
from collections.abc import Iterator
from functools import cached_property

from k2tui.capture.column import Column
from k2tui.filters.rows import Rows, among, union

_FEW = 6  # with under one row in so many to search, it is quicker to gather them first
_MOST_REPLACED = 3  # beyond so many capitals, it is quicker to lower them all
_SHORT_ESCAPES = {'"': '"', "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE_ENDING = re.compile(r"[nrtu0-9a-fA-F][ -~]{0,5}")
_OTHER_CASES = {"σ": "ς", "μ": "µ"}


class Needle:
    """To ignore case, it puts its own letters in the place of their other cases in what it searches."""

    def __init__(self, text: str, *, ignore_case: bool) -> None:
        self._folds = {
            other: cases[0] for cases in map(_cases, set(text) if ignore_case else ()) for other in cases[1:]
        }
        self._text = self._folded(text)
        # A surrogate stands for a stray byte or for half an escaped pair, and is found only in decoded text.
        self._encoded = None if re.search("[\ud800-\udfff]", text) else self._text.encode()

    @staticmethod
    def typed(text: str) -> "Needle":
        """It ignores case unless it holds a capital."""
        return Needle(text, ignore_case=text == text.lower())

    def is_in(self, text: str) -> bool:
        return self._text in text or self._text in self._folded(text)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        return (found.span() for found in re.finditer(re.escape(self._text), self._folded(text)))

    def rows(self, column: Column, rows: Rows) -> Rows:
        """Those of `rows` whose stored bytes hold it."""
        if self._encoded is None:
            return [row for row in rows if self.is_in(column[row].decode(errors="surrogateescape"))]
        if len(rows) * _FEW < len(column):
            return [rows[index] for index in self.rows(Column(column.select(rows)), range(len(rows)))]
        if not all(any(map(column.joined.__contains__, forms)) for forms in self._last_bytes):
            return []  # headers have so few letters that this often spares their search
        return among(column.rows_holding(self._encoded, self._folded_bytes(column)), rows)

    def doubtful_rows(self, column: Column, rows: Rows) -> Rows:
        r"""Those in which a JSON escape may hide it, like `\u00f6`, or fake it, like `not` in `\nother`."""
        return among(column.rows_escaping(self._doubtful), rows)

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        """Every one that holds it, with or without its escapes resolved, and perhaps some others."""
        return union(self.rows(column, rows), self.doubtful_rows(column, rows))

    def may_be_in(self, column: Column) -> bool:
        if self._encoded is None or self._folded_bytes(column).rfind(self._encoded[:16]) >= 0:
            return True
        return bool(self.doubtful_rows(column, range(len(column))))

    def _folded(self, text: str) -> str:
        for other, own in self._folds.items():
            text = text.replace(other, own)
        return text

    def _folded_bytes(self, column: Column) -> bytes:
        folds = {other: own for other, own in self._folds.items() if other.encode()[-1] in column.joined}
        joined = column.joined
        if sum(map(str.isascii, folds)) > _MOST_REPLACED:
            joined, folds = column.lowered, {other: folds[other] for other in folds if not other.isascii()}
        for other, own in folds.items():
            joined = joined.replace(other.encode(), own.encode())
        return joined

    @cached_property
    def _last_bytes(self) -> set[bytes]:
        """For each of its characters, the byte that ends each of its cases."""
        forms = {each: each for each in self._text}
        for other, own in self._folds.items():
            forms[own] += other
        return {bytes(form.encode()[-1] for form in each) for each in forms.values()}

    @cached_property
    def _doubtful(self) -> re.Pattern[bytes]:
        characters = sorted({*self._text, *self._folds})
        codes = {each.encode("utf-16-be", "surrogatepass")[:2].hex() for each in characters}
        endings = [f"u(?:{'|'.join(codes)})", *filter(None, map(_SHORT_ESCAPES.get, characters))]
        if start := _ESCAPE_ENDING.match(self._text):
            endings.append(f"(?:u[0-9a-f]{{0,3}})?{re.escape(start[0])}")
        return re.compile(rb"\\" if "\\" in characters else rf"\\(?i:{'|'.join(endings)})".encode())


def _cases(character: str) -> str:
    """Its forms, with the plain lower case first. All are of one size in UTF-8, so that offsets hold."""
    lower = character.upper().lower()
    forms = dict.fromkeys([lower, character, lower.upper(), lower.title(), _OTHER_CASES.get(lower, lower)])
    size = len(character.encode(errors="surrogatepass"))
    return "".join(
        form for form in forms if len(form) == 1 and len(form.encode(errors="surrogatepass")) == size
    )
