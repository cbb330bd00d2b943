"""Finds the rows of a column that hold some text, in one pass over the column's bytes."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, filterfalse, repeat
from operator import contains

from k2tui.capture.block import Column

Rows = Sequence[int]  # in rising order

_LONGEST_FOR_RFIND = 32  # it is the quickest search here, but its worst case grows with the needle
_FEW = 6  # with under one row in so many to search, it is quicker to gather them first
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE_ENDINGS = "bfnrtu0123456789abcdefABCDEF"
_OTHER_CASES = {"σ": "ς", "ß": "ẞ", "μ": "µ"}


class Needle:
    def __init__(self, text: str, *, ignore_case: bool) -> None:
        self.text = text
        self._spellings = [_cases(character) if ignore_case else character for character in text]
        self._folds = any(len(cases) > 1 for cases in self._spellings)
        # A surrogate stands for a stray byte or for half an escaped pair, and is found only in decoded text.
        self.is_utf8 = re.search("[\ud800-\udfff]", text) is None
        is_simple = self.is_utf8 and all(len(cases) == 1 or cases.isascii() for cases in self._spellings)
        encoded = text.encode() if is_simple else b""
        self._literal = encoded if len(encoded) <= _LONGEST_FOR_RFIND else b""

    @staticmethod
    def typed(text: str) -> "Needle":
        """It ignores case unless it holds a capital."""
        return Needle(text, ignore_case=text == text.lower())

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Finds it in decoded text."""
        return re.compile("".join(f"[{re.escape(cases)}]" for cases in self._spellings))

    def rows(self, column: Column, rows: Rows) -> Rows:
        """Those of `rows` whose stored bytes hold it."""
        if not self.is_utf8:
            return [row for row in rows if self.pattern.search(column[row].decode(errors="surrogateescape"))]
        if len(rows) * _FEW < len(column):
            gathered = Column(column.select(rows))
            return [rows[index] for index in self.rows(gathered, range(len(rows)))]
        data = column.lowered if self._folds else column.joined
        if self._literal:
            return among(_rows_holding(self._literal, data, column), rows)
        return among(_rows_matching(self._bytes_pattern, data, column), rows)

    def escaped_rows(self, column: Column, rows: Rows) -> Rows:
        """Those with a JSON escape for one of its characters, which may therefore hold it unseen."""
        if b"\\" not in column.joined:
            return []
        return among(_rows_matching(self._escapes, column.joined, column), rows)

    def perhaps_faked(self, column: Column, found: Rows) -> Rows:
        r"""Of the rows that hold it, those where it may be part of an escape, like `not` in `\nother`."""
        if "\\" not in self.text and self.text[0] not in _ESCAPE_ENDINGS:
            return []
        return list(compress(found, map(contains, column.select(found), repeat(ord("\\")))))

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        """Every one that holds it, with or without its escapes resolved, and perhaps some others."""
        return union(self.rows(column, rows), self.escaped_rows(column, rows))

    def may_be_in(self, column: Column) -> bool:
        if not self._literal or column.joined.rfind(self._literal) >= 0:
            return True
        return b"\\" in column.joined and self._escapes.search(column.joined) is not None

    @cached_property
    def _bytes_pattern(self) -> re.Pattern[bytes]:
        """For bytes in which ASCII is in lower case already, if case is ignored."""
        choices = [
            {case.encode().lower() if self._folds else case.encode() for case in cases}
            for cases in self._spellings
        ]
        return re.compile(b"".join(b"(?:%s)" % b"|".join(map(re.escape, sorted(each))) for each in choices))

    @cached_property
    def _escapes(self) -> re.Pattern[bytes]:
        characters = sorted(set("".join(self._spellings)))
        codes = "|".join(each.encode("utf-16-be", "surrogatepass")[:2].hex() for each in characters)
        short = [re.escape(_SHORT_ESCAPES[each]) for each in characters if each in _SHORT_ESCAPES]
        return re.compile(rf"\\(?:{'|'.join([f'u(?i:{codes})', *short])})".encode())


def _cases(character: str) -> str:
    if character.isascii():
        return character + character.upper() if character.islower() else character
    lower = character.upper().lower()
    cases = {character, character.upper(), character.title(), lower, _OTHER_CASES.get(lower, character)}
    cases.add(_OTHER_CASES.get(character, character))
    return "".join(sorted(case for case in cases if len(case) == 1))


def _rows_holding(literal: bytes, data: bytes, column: Column) -> list[int]:
    position = data.rfind(literal)
    if position < 0:
        return []
    rows: list[int] = []
    offsets, size, rfind = column.offsets, len(literal), data.rfind
    while position >= 0:
        following = bisect_right(offsets, position)
        if position + size <= offsets[following]:
            rows.append(following - 1)
            position = rfind(literal, 0, offsets[following - 1])
        else:  # it runs on into the next row
            position = rfind(literal, 0, offsets[following])
    rows.reverse()
    return rows


def _rows_matching(pattern: re.Pattern[bytes], data: bytes, column: Column) -> list[int]:
    rows: list[int] = []
    position = 0
    while found := pattern.search(data, position):
        following = bisect_right(column.offsets, found.start())
        position = column.offsets[following]
        if found.end() <= position or pattern.search(data, found.start(), position):
            rows.append(following - 1)
    return rows


def among(found: Rows, rows: Rows) -> Rows:
    if isinstance(rows, range) and rows.step == 1:
        return found[bisect_left(found, rows.start) : bisect_left(found, rows.stop)]
    return sorted(set(found).intersection(rows)) if found else []


def union(first: Rows, second: Rows) -> Rows:
    return sorted({*first, *second}) if first and second else first or second


def without(rows: Rows, unwanted: Rows) -> Rows:
    return list(filterfalse(set(unwanted).__contains__, rows)) if unwanted else rows
