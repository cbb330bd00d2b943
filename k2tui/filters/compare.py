"""Decides which values of a field pass a comparison: as text, numbers, instants or durations."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from itertools import compress, repeat
from typing import Any, TypeVar
from urllib.parse import unquote_plus

import msgspec

from k2tui.decoding.documents import NUMBER, value_text
from k2tui.decoding.kinds import Json
from k2tui.filters.ast import Comparison
from k2tui.filters.paths import elements
from k2tui.filters.prefilter import Digits, Needle, Prefilter, exactly, threshold
from k2tui.filters.regex import TimedSearch, ignores_case, required_texts
from k2tui.filters.templates import longest_literal, pattern_of, pattern_test
from k2tui.units import ISO_TIME, duration_ns, instant_ns

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}

_Value = TypeVar("_Value", str, bytes)
_Exact = tuple[int, Decimal, Decimal]  # a number's sign, exponent and digits

_MOST_NEEDLES = 4
_LONGEST_EXPONENT = 4  # characters; a number with a longer one is too long to write out
_read_floats = msgspec.json.Decoder(list[float]).decode
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_TYPES = {b'"': "string", b"t": "boolean", b"f": "boolean", b"n": "null", b"[": "array", b"{": "object"}
_UNIT_IN_NAME = re.compile(
    r"(?:\A|[_.-]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(?P<ms>ms|millis|milliseconds)|(?P<us>us|micros)|(?P<ns>ns|nanos)|(?P<s>s|secs?|seconds))\Z"
)


class ValueTest(ABC):
    """A comparison, ready to run. A header's value is text; a JSON value is bytes, as they were written."""

    needles: Sequence[Needle] = ()  # if there are any, a value that passes holds one of them

    @property
    def json_prefilters(self) -> Sequence[Prefilter]:
        """If there are any, one of them keeps each row of JSON that passes."""
        return self.needles

    @abstractmethod
    def passes_text(self, text: str) -> bool: ...

    def passes_json(self, value: bytes) -> bool:
        """A list passes if it does as a whole, or if one of its elements does."""
        return self._passes_whole(value) or (
            value.startswith(b"[") and any(map(self._passes_whole, map(bytes, elements(value))))
        )

    def texts(self, texts: list[str]) -> Iterable[bool]:
        return _verdicts(self.passes_text, texts)

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        return _verdicts(self.passes_json, list(map(bytes, values)))

    def _passes_whole(self, value: bytes) -> bool:
        return self.passes_text(value_text(value))


def _verdicts(passes: Callable[[_Value], bool], values: list[_Value]) -> Iterable[bool]:
    """Judges each different value once."""
    return map(set(filter(passes, set(values))).__contains__, values)


def value_test(comparisons: Sequence[Comparison], *, typed: bool = True) -> ValueTest:
    """Returns the test for one comparison, or for several with `=` of which any will do.

    Fields that were found in plain text are not `typed`: there, 7 is also the string "7".
    """
    first = comparisons[0]
    test: ValueTest
    if first.function == "type":
        test = _OfType(first.value)
    elif first.function and first.operator.endswith("~"):
        matching = _Matching(first.value)
        test = _TextTest(lambda text: matching.passes_text(pattern_of(text)))
    elif first.function and (first.quoted or first.value != "*"):
        test = _pattern_value_test(first.value)
    elif first.operator in ("=", "!="):
        test = _Equal(comparisons, typed)
    elif first.operator in ("~", "!~"):
        test = _Matching(first.value)
    elif not first.quoted and NUMBER.fullmatch(first.value):
        test = _NumberOrder(first)
    elif ISO_TIME.fullmatch(first.value) and instant_ns(first.value) is not None:
        test = _measure_order(first, instant_ns)
    elif not first.quoted and duration_ns(first.value) is not None:
        test = _measure_order(first, _duration_reader(first))
    else:
        test = _StringOrder(first, typed)
    if first.operator.startswith("!"):
        return _Opposite(test)
    return test


def regex_needles(source: str) -> list[Needle]:
    return [Needle(text, ignore_case=ignores_case(source)) for text in required_texts(source)]


def _duration_reader(comparison: Comparison) -> Callable[[str], Decimal | None]:
    """Returns what reads the field's durations. A bare number is one if the name has a unit: `took_ms`."""
    named = _UNIT_IN_NAME.search(comparison.field.last_key)
    if not named:
        return duration_ns
    unit = named.lastgroup

    def read(text: str) -> Decimal | None:
        if NUMBER.fullmatch(text):
            return duration_ns(f"{text}{unit}")
        return duration_ns(text)

    return read


def fits_wildcard(text: str, pattern: str) -> bool:
    """Whether `text` is `pattern`, with any text for each `*`. A regular expression could take for ever."""
    if "*" not in pattern:
        return text == pattern
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


class _Opposite(ValueTest):
    def __init__(self, test: ValueTest) -> None:
        self._test = test

    def passes_text(self, text: str) -> bool:
        return not self._test.passes_text(text)

    def passes_json(self, value: bytes) -> bool:
        return not self._test.passes_json(value)

    def texts(self, texts: list[str]) -> Iterable[bool]:
        return map(operator.not_, self._test.texts(texts))

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        return map(operator.not_, self._test.json(values))


class _Equal(ValueTest):
    """Passes a value that equals any of several: as text, by a wildcard, or as a number, time or duration."""

    def __init__(self, comparisons: Sequence[Comparison], typed: bool) -> None:
        bare = {comparison.value for comparison in comparisons if not comparison.quoted}
        numbers = set(filter(NUMBER.fullmatch, bare))
        self._typed = typed
        self._strings = {comparison.value for comparison in comparisons if comparison.quoted}
        self._wildcards = [value for value in bare if "*" in value]
        self._words = {value for value in bare - numbers if "*" not in value}
        if not typed:  # a query string's values are decoded, and may be asked for as they are on screen
            self._strings |= set(map(unquote_plus, self._strings | self._words))
        self._numbers = set(map(_exact, numbers))
        self._floats = set(map(float, numbers))
        self._instants = {instant_ns(word) for word in self._words if ":" in word} - {None}
        self._durations = set(map(duration_ns, self._words)) - {None}
        self._read_duration = _duration_reader(comparisons[0])
        self._needs_text = bool(self._wildcards or self._instants or self._durations)
        self.needles = self._needles(numbers)

    def _needles(self, numbers: Iterable[str]) -> list[Needle]:
        """Returns a few texts of which a passing value must hold one, or none if there are no such texts."""
        if self._instants or self._durations:
            return []  # each has too many spellings
        longest_parts = (max(wildcard.split("*"), key=len) for wildcard in self._wildcards)
        pieces = {*self._strings, *self._words, *longest_parts}
        digits = [number.lstrip("-").rstrip("0") for number in numbers]
        are_ids = all(text.isdigit() and len(text) >= 3 for text in digits)
        if not all(pieces) or not are_ids or len(pieces) + len(digits) > _MOST_NEEDLES:
            return []
        return [*map(exactly, pieces), *map(Digits, digits)]

    def passes_text(self, text: str) -> bool:
        return text in self._strings or text in self._words or self._fits(text)

    def _passes_whole(self, value: bytes) -> bool:
        text = value_text(value)
        if not self._typed:
            return self.passes_text(text)
        is_string = value.startswith(b'"')
        if text in self._strings and (is_string or value.startswith((b"[", b"{"))):
            return True
        return (text in self._words and not (is_string and text == "null")) or self._fits(text)

    def _fits(self, text: str) -> bool:
        is_near = self._floats and NUMBER.fullmatch(text) and float(text) in self._floats
        if is_near and _exact(text) in self._numbers:
            return True
        return self._needs_text and bool(
            any(fits_wildcard(text, pattern) for pattern in self._wildcards)
            or (self._instants and instant_ns(text) in self._instants)
            or (self._durations and self._read_duration(text) in self._durations)
        )

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        if self._wildcards == ["*"]:
            return repeat(True, len(values))
        if self._needs_text or (self._strings and not self._typed) or (floats := _floats(values)) is None:
            return super().json(values)
        near = list(map(self._floats.__contains__, floats))
        # Numbers that differ can round to one float, so those that seem equal are checked exactly.
        if all(super().json(list(compress(values, near)))):
            return near
        return super().json(values)


class _NumberOrder(ValueTest):
    """Compares numbers. Rounding to a float keeps order, so only those that round alike need more care."""

    def __init__(self, comparison: Comparison) -> None:
        self._holds = OPERATORS[comparison.operator]
        self._exact = _exact(comparison.value)
        self._float = float(comparison.value)
        self._threshold = threshold(comparison)

    @property
    def json_prefilters(self) -> Sequence[Prefilter]:
        return self._threshold

    def passes_text(self, text: str) -> bool:
        if not NUMBER.fullmatch(text):
            return False
        number = float(text)
        if number == self._float:
            return self._holds(_exact(text), self._exact)
        return self._holds(number, self._float)

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        floats = _floats(values)
        if floats is None:
            return super().json(values)
        if self._float in floats:
            tied = set(map(bytes, compress(values, map(self._float.__eq__, floats))))
            if any(_exact(value.decode()) != self._exact for value in tied):
                return super().json(values)
        return map(self._holds, floats, repeat(self._float))


def _floats(values: Sequence[Json]) -> list[float] | None:
    """Returns None unless they are all numbers that a float can hold."""
    try:
        return _read_floats(b"[%b]" % b",".join(values))
    except msgspec.DecodeError:
        return None


def _exact(text: str) -> _Exact | None:
    """Returns a key that orders numbers by value, or None if `text` is not a number as JSON writes them.

    The exponent is kept apart from the digits because Decimal limits it.
    """
    if not (found := NUMBER.fullmatch(text)):
        return None
    digits = Decimal(found[1])
    if not digits:
        return 0, digits, digits
    exponent = _UNROUNDED.add(Decimal(found[2] or 0), digits.adjusted())
    digits = _UNROUNDED.scaleb(digits, -digits.adjusted())
    if digits > 0:
        return (1, exponent, digits)
    return (-1, _UNROUNDED.minus(exponent), digits)


def shortest_number(text: str) -> str | None:
    """Returns one spelling for all the numbers that equal `text`: 19.9 for 19.90. None if it is not one."""
    found = NUMBER.fullmatch(text)
    if not found:
        return None
    digits, exponent = found.groups()
    if exponent:
        if len(exponent) > _LONGEST_EXPONENT:
            return text
        digits = f"{Decimal(text):f}"
    if "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    if digits == "-0":
        return "0"
    return digits


def _measure_order(comparison: Comparison, measure: Callable[[str], int | Decimal | None]) -> ValueTest:
    """Compares instants or durations. A value that is not one fails."""
    holds, bound = OPERATORS[comparison.operator], measure(comparison.value)
    return _TextTest(lambda text: (measured := measure(text)) is not None and holds(measured, bound))


class _StringOrder(ValueTest):
    def __init__(self, comparison: Comparison, typed: bool) -> None:
        self._holds = OPERATORS[comparison.operator]
        self._bound = comparison.value
        self._typed = typed

    def passes_text(self, text: str) -> bool:
        return self._holds(text, self._bound)

    def _passes_whole(self, value: bytes) -> bool:
        if self._typed:
            is_text = value.startswith(b'"')
        else:
            is_text = not value.startswith((b"[", b"{"))
        return is_text and super()._passes_whole(value)


class _OfType(ValueTest):
    def __init__(self, name: str) -> None:
        self._name = name

    def passes_text(self, text: str) -> bool:
        return self._name == "string"

    def passes_json(self, value: bytes) -> bool:
        return _TYPES.get(value[:1], "number") == self._name


class _TextTest(ValueTest):
    """Passes the values whose text a function accepts."""

    def __init__(self, passes: Callable[[str], bool], needles: Sequence[Needle] = ()) -> None:
        self._passes, self.needles = passes, needles

    def passes_text(self, text: str) -> bool:
        return self._passes(text)


def _pattern_value_test(pattern: str) -> ValueTest:
    literal = longest_literal(pattern)
    if not literal:
        return _TextTest(pattern_test(pattern))
    return _TextTest(pattern_test(pattern), [exactly(literal)])


class _Matching(ValueTest):
    """Searches values with a regular expression. Each call starts a new allowance of processor time."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.needles = regex_needles(source)

    def passes_text(self, text: str) -> bool:
        return TimedSearch(self._source)(text)

    def texts(self, texts: list[str]) -> Iterable[bool]:
        return _verdicts(TimedSearch(self._source), texts)

    def json(self, values: Sequence[Json]) -> Iterable[bool]:
        return _TextTest(TimedSearch(self._source)).json(values)
