"""Rules rows out by their bytes, in linear time, which is far quicker than reading their JSON."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import filterfalse
from typing import Protocol

from k2tui.capture.column import Column
from k2tui.filters.ast import Comparison

Rows = Sequence[int]  # row numbers, in rising order

_FEW = 6  # with under one row in so many to search, it is quicker to gather them first
_MOST_REPLACED = 3  # beyond so many capitals, it is quicker to lower them all
_SHORT_ESCAPES = {'"': '"', "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE_ENDING = re.compile(r"[nrtu0-9a-fA-F][ -~]{0,5}")
_OTHER_CASES = {"σ": "ς", "μ": "µ"}
_FRACTION_AND_EXPONENT = re.compile(rb"\.[0-9]++[eE]")
_SAMPLE = 16
_WORTHWHILE = 5  # if it keeps more than one row in so many, it costs more than it saves


def among(found: Rows, rows: Rows) -> Rows:
    if isinstance(rows, range) and rows.step == 1:
        return found[bisect_left(found, rows.start) : bisect_left(found, rows.stop)]
    if found:
        return sorted(set(found).intersection(rows))
    return []


def union(first: Rows, second: Rows) -> Rows:
    # The sort only has to merge two runs.
    if first and second:
        return sorted([*first, *without(second, first)])
    return first or second


def without(rows: Rows, unwanted: Rows) -> Rows:
    if rows and unwanted:
        return list(filterfalse(set(unwanted).__contains__, rows))
    return rows


class Prefilter(Protocol):
    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        """Returns every one of `rows` that can pass, and perhaps some others."""


def passing_any(prefilters: Sequence[Prefilter], column: Column, rows: Rows) -> Rows:
    """Returns the rows that at least one keeps. With no prefilters, that is all of them."""
    if not prefilters:
        return rows
    return reduce(union, [prefilter.possible_rows(column, rows) for prefilter in prefilters])


class Needle:
    """Text to be found. To ignore case, its own letters replace their other cases in what is searched."""

    def __init__(self, text: str, *, ignore_case: bool) -> None:
        self._folds: dict[str, str] = {}  # from each other case of a letter to the one that is sought
        if ignore_case:
            for cases in map(_cases, set(text)):
                self._folds |= dict.fromkeys(cases[1:], cases[0])
        self._text = self._folded(text)
        # A surrogate stands for a stray byte or for half an escaped pair, and is found only in decoded text.
        self._encoded = None if re.search("[\ud800-\udfff]", text) else self._text.encode()

    @staticmethod
    def typed(text: str) -> "Needle":
        """Returns a needle that ignores case unless it holds a capital."""
        return Needle(text, ignore_case=text == text.lower())

    def is_in(self, text: str) -> bool:
        return self._text in text or self._text in self._folded(text)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        return (found.span() for found in re.finditer(re.escape(self._text), self._folded(text)))

    def rows(self, column: Column, rows: Rows) -> Rows:
        """Returns those of `rows` whose stored bytes hold it."""
        if self._encoded is None:
            return [row for row in rows if self.is_in(column[row].decode(errors="surrogateescape"))]
        if len(rows) * _FEW < len(column):
            return [rows[index] for index in self.rows(Column(column.select(rows)), range(len(rows)))]
        if not all(any(map(column.joined.__contains__, forms)) for forms in self._last_bytes):
            return []  # a character is missing, which is quick to see and common in headers
        return among(column.rows_holding(self._encoded, self._folded_bytes(column)), rows)

    def doubtful_rows(self, column: Column, rows: Rows) -> Rows:
        r"""Returns the rows in which a JSON escape may hide it (`\u00f6`) or fake it (`not` in `\nother`)."""
        return among(column.rows_escaping(self._doubtful), rows)

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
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
        forms = {character: character for character in self._text}
        for other, own in self._folds.items():
            forms[own] += other
        return {bytes(form.encode()[-1] for form in cases) for cases in forms.values()}

    @cached_property
    def _doubtful(self) -> re.Pattern[bytes]:
        characters = sorted({*self._text, *self._folds})
        codes = {character.encode("utf-16-be", "surrogatepass")[:2].hex() for character in characters}
        endings = [f"u(?:{'|'.join(codes)})", *filter(None, map(_SHORT_ESCAPES.get, characters))]
        if start := _ESCAPE_ENDING.match(self._text):
            endings.append(f"(?:u[0-9a-f]{{0,3}})?{re.escape(start[0])}")
        if "\\" in characters:
            return re.compile(rb"\\")
        return re.compile(rf"\\(?i:{'|'.join(endings)})".encode())


@lru_cache(maxsize=1024)
def exactly(text: str) -> Needle:
    return Needle(text, ignore_case=False)


def _cases(character: str) -> str:
    """Returns its forms, plain lower case first. All are of one size in UTF-8, so that offsets hold."""
    lower = character.upper().lower()
    forms = dict.fromkeys([lower, character, lower.upper(), lower.title(), _OTHER_CASES.get(lower, lower)])
    size = len(character.encode(errors="surrogatepass"))
    return "".join(
        form for form in forms if len(form) == 1 and len(form.encode(errors="surrogatepass")) == size
    )


class Digits(Needle):
    """A whole number's digits, less its last zeros. Only 1.23e2 or an escape can spell it without them."""

    def __init__(self, digits: str) -> None:
        super().__init__(digits, ignore_case=False)
        self._doubtful = re.compile(rb"\\u00[2-6]")

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        if _FRACTION_AND_EXPONENT.search(column.joined):
            return rows
        return super().possible_rows(column, rows)


class _Threshold:
    """Keeps a JSON row unless its key, wherever it stands, has a plain number whose whole part fails."""

    def __init__(self, key: str, failing: str) -> None:
        self._key = Needle(key, ignore_case=False)
        self._pattern = re.compile(rf'{key}"(?!: ?(?:{failing})(?:\.[0-9]++)?[,}}])'.encode())

    def possible_rows(self, column: Column, rows: Rows) -> Rows:
        if len(rows) * 2 < len(column):
            return rows
        kept: list[int] = []
        position = 0
        while found := self._pattern.search(column.joined, position):
            kept.append(bisect_right(column.offsets, found.start()) - 1)
            if len(kept) > _SAMPLE + kept[-1] // _WORTHWHILE:
                return rows
            position = column.offsets[kept[-1] + 1]
        return union(among(kept, rows), self._key.doubtful_rows(column, rows))


def threshold(comparison: Comparison) -> Sequence[Prefilter]:
    """Returns a prefilter for a comparison such as `ms>500`, or none if its path or number is not plain."""
    paths = comparison.field.paths
    bound = re.fullmatch(r"([0-9]{1,18})(?:\.[0-9]+)?", comparison.value)
    if not bound or len(paths) != 1 or not paths[0]:
        return ()
    key = paths[0][-1]
    if not isinstance(key, str) or not re.fullmatch(r"[\w-]{1,64}", key):
        return ()
    return [_Threshold(key, _failing_numbers(bound[1], above=comparison.operator.startswith(">")))]


def _failing_numbers(bound: str, *, above: bool) -> str:
    """Returns a pattern for the whole numbers below `bound` if `above`, and else for those over it."""
    if above:
        failing = [rf"[0-9]{{0,{len(bound) - 1}}}+|-[1-9][0-9]*+"]  # shorter, or negative
    else:
        failing = [rf"[0-9]{{{len(bound) + 1},}}+"]  # longer
    for place, digit in enumerate(bound):  # as long, and first different at this place
        lower, _, higher = "0123456789".partition(digit)
        others = lower if above else higher
        if others:
            failing.append(rf"{bound[:place]}[{others}][0-9]{{{len(bound) - place - 1}}}")
    return "|".join(failing)
