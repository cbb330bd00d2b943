"""Decides which values of a field pass a comparison."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from typing import Any, TypeVar

import msgspec

from k2tui.filters.needle import Needle
from k2tui.filters.numbers import NUMBER, exact
from k2tui.filters.paths import Json, json_text
from k2tui.filters.patterns import ignores_case, required_texts
from k2tui.filters.sieves import Digits, Sieve, threshold
from k2tui.filters.timed import TimedSearch
from k2tui.filters.tree import Comparison

Value = TypeVar("Value", str, bytes)

_read_floats = msgspec.json.Decoder(list[float]).decode

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


class Check(ABC):
    """A header or logfmt value is text with no type. A JSON value is bytes, as they were written."""

    needles: Sequence[Needle] = ()  # if there are any, a value that passes holds one of them

    @property
    def json_sieves(self) -> Sequence[Sieve]:
        """If there are any, one of them keeps each row of JSON that passes."""
        return self.needles

    @abstractmethod
    def passes_text(self, text: str) -> bool: ...

    def passes_json(self, value: bytes) -> bool:
        return self.passes_text(json_text(value))

    def texts(self, texts: list[str]) -> Iterable[bool]:
        return _verdicts(self.passes_text, texts)

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        return _verdicts(self.passes_json, list(map(bytes, values)))


def _verdicts(passes: Callable[[Value], bool], values: list[Value]) -> Iterable[bool]:
    """Each different value is judged once."""
    return map(set(filter(passes, set(values))).__contains__, values)


def check_for(comparisons: Sequence[Comparison]) -> Check:
    """One comparison, or several with `=` of which any will do."""
    first = comparisons[0]
    if first.operator in ("=", "!="):
        check: Check = _Equal(comparisons)
    elif first.operator in ("~", "!~"):
        check = _Matching(first.value)
    elif not first.quoted and NUMBER.fullmatch(first.value):
        check = _NumberOrder(first)
    else:
        check = _StringOrder(first)
    return _Opposite(check) if first.operator.startswith("!") else check


def regex_needles(source: str) -> list[Needle]:
    return [Needle(text, ignore_case=ignores_case(source)) for text in required_texts(source)]


class _Opposite(Check):
    def __init__(self, check: Check) -> None:
        self._check = check

    def passes_text(self, text: str) -> bool:
        return not self._check.passes_text(text)

    def passes_json(self, value: bytes) -> bool:
        return not self._check.passes_json(value)

    def texts(self, texts: list[str]) -> Iterable[bool]:
        return map(operator.not_, self._check.texts(texts))

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        return map(operator.not_, self._check.json(values))


class _Equal(Check):
    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        bare = {each.value for each in comparisons if not each.quoted}
        numbers = set(filter(NUMBER.fullmatch, bare))
        self._strings = {each.value for each in comparisons if each.quoted}
        self._wildcards = [value.split("*") for value in bare if "*" in value]
        self._words = {value for value in bare - numbers if "*" not in value}
        self._numbers = set(map(exact, numbers))
        self._floats = set(map(float, numbers))
        pieces = [*self._strings, *self._words, *(max(each, key=len) for each in self._wildcards)]
        digits = [number.lstrip("-").rstrip("0") for number in numbers]
        are_ids = all(each.isdigit() and len(each) >= 3 for each in digits)
        if all(pieces) and are_ids and len(pieces) + len(digits) <= 4:
            self.needles = [*(Needle(piece, ignore_case=False) for piece in pieces), *map(Digits, digits)]

    def passes_text(self, text: str) -> bool:
        return text in self._strings or text in self._words or self._fits(text)

    def passes_json(self, value: bytes) -> bool:
        text = json_text(value)
        is_string = value.startswith(b'"')
        if text in self._strings and (is_string or value.startswith((b"[", b"{"))):
            return True
        return (text in self._words and not (is_string and text == "null")) or self._fits(text)

    def _fits(self, text: str) -> bool:
        is_near = self._floats and NUMBER.fullmatch(text) and float(text) in self._floats
        if is_near and exact(text) in self._numbers:
            return True
        return any(_fits_wildcard(text, pieces) for pieces in self._wildcards)

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        if self._wildcards == [["", ""]]:
            return repeat(True, len(values))
        if self._wildcards or (floats := _floats(values)) is None:
            return super().json(values)
        near = list(map(self._floats.__contains__, floats))
        return near if all(super().json(list(compress(values, near)))) else super().json(values)


def _fits_wildcard(text: str, pieces: list[str]) -> bool:
    """Without a regular expression, which could take for ever on many stars."""
    first, *middle, last = pieces
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


class _NumberOrder(Check):
    """Rounding to a float keeps order, so only numbers that round alike need to be compared exactly."""

    def __init__(self, comparison: Comparison) -> None:
        self._holds = OPERATORS[comparison.operator]
        self._exact = exact(comparison.value)
        self._float = float(comparison.value)
        self._threshold = threshold(comparison)

    @property
    def json_sieves(self) -> Sequence[Sieve]:
        return self._threshold

    def passes_text(self, text: str) -> bool:
        if not NUMBER.fullmatch(text):
            return False
        number = float(text)
        return (
            self._holds(exact(text), self._exact)
            if number == self._float
            else self._holds(number, self._float)
        )

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        floats = _floats(values)
        if floats is None:
            return super().json(values)
        if self._float in floats:
            tied = set(map(bytes, compress(values, map(self._float.__eq__, floats))))
            if any(exact(value.decode()) != self._exact for value in tied):
                return super().json(values)
        return map(self._holds, floats, repeat(self._float))


def _floats(values: Sequence[Json]) -> list[float] | None:
    """None unless they are all numbers that a float can hold."""
    try:
        return _read_floats(b"[%b]" % b",".join(values))
    except msgspec.DecodeError:
        return None


class _StringOrder(Check):
    def __init__(self, comparison: Comparison) -> None:
        self._holds = OPERATORS[comparison.operator]
        self._bound = comparison.value

    def passes_text(self, text: str) -> bool:
        return self._holds(text, self._bound)

    def passes_json(self, value: bytes) -> bool:
        return value.startswith(b'"') and super().passes_json(value)


class _Matching(Check):
    def __init__(self, source: str) -> None:
        self._source = source
        self.needles = regex_needles(source)

    def passes_text(self, text: str) -> bool:
        return TimedSearch(self._source)(text)

    def texts(self, texts: list[str]) -> Iterable[bool]:
        return _verdicts(TimedSearch(self._source), texts)

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        search = TimedSearch(self._source)
        return _verdicts(lambda value: search(json_text(value)), list(map(bytes, values)))
