"""Reduces a message or a path to its pattern, with a placeholder for each number, id, address and time.

A pattern is made in three steps, each of which masks more:

    the message      db.example.com sent 12 KB
    1. numbers       db.example.com sent <*> KB
    2. names         <*> sent <*> KB
    3. phrases       <*> sent <*>
"""

import re
from collections.abc import Callable
from functools import lru_cache

from k2tui.filters.variables import ANY_WORD, MASK, MONTH, mask_names, mask_numbers

__all__ = [
    "ANY_WORD",
    "MASK",
    "MORE",
    "SEPARATORS",
    "generalized",
    "longest_literal",
    "pattern_of",
    "pattern_test",
    "split_pattern",
    "word_pattern_of",
]

MORE = "…"  # stands for text that was left out
SEPARATORS = """ /="',:;()[]"""  # between the words that ANY_WORD can stand for

_LONGEST_READ = 4000
_MOST_WORDS = 60
_MOST_REMEMBERED = 50_000
_LONGEST_REMEMBERED = 100
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

_NAMED_DATE = re.compile(rf"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:<\*> )?)?(?:{MONTH})(?= <\*>,? <\*>)")
_SIZE_UNIT = "[kKMGTP]i?B"
_UNIT = f"{_SIZE_UNIT}|B|[nuµm]?s|m?secs?|mins?"
_RESTATED_SIZE = re.compile(rf"(<\*> bytes) \(<\*>(?: {_SIZE_UNIT})?\)")
_QUANTITY = re.compile(rf"<\*> (?:{_UNIT})(?![^ ,;.)\]])")
_BOUND = re.compile(r"(?<= )[<>~]<\*>(?![^ ,;.)\]])")
_LIST = re.compile(r"(?<![^ \[({=:])((?:[^\W\d_]++[-_])?<\*>)(?:,? \1(?![^ ,;:.)\]}]))++")
# A quick search that finds every pattern in which one of those four could match.
_POSSIBLE_PHRASE = re.compile(rf"<\*>(?:,? [\w-]*+<|(?<=[<>~]<\*>)| (?:bytes|{_UNIT})\b)")

_PYTHON_ERROR = re.compile(r"^\S.*", re.MULTILINE)
_ERROR_LINE = re.compile(r"^(?:Caused by: |panic: |[\w.$]*(?:Error|Exception)\b).*", re.MULTILINE)

_SEPARATOR = re.compile(f"([{re.escape(SEPARATORS)}]+)")
_PLACEHOLDER = re.compile(rf"{re.escape(MASK)}|{ANY_WORD}")
_LITERAL = re.compile(r"\w+")


class _WordCache(dict[str, str]):
    """Remembers each word's masked form, since most of a log's words come again and again."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask

    def __missing__(self, word: str) -> str:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        masked = self._mask(word)
        if len(word) < _LONGEST_REMEMBERED:
            self[word] = masked
        return masked


def _mask_numbers_and_names(word: str) -> str:
    word = mask_numbers(word)
    if word.isalpha():
        return word
    return _without_names(word)


_without_numbers = _WordCache(mask_numbers).__getitem__
_without_names = _WordCache(mask_names).__getitem__
_without_numbers_and_names = _WordCache(_mask_numbers_and_names).__getitem__


def pattern_of(text: str) -> str:
    """Returns `took <*> for <*>` for `took 48 ms for 10.0.0.7`."""
    pattern = _masked(text, _without_numbers_and_names)
    if "\n" in text or _POSSIBLE_PHRASE.search(pattern):
        return generalized(pattern)
    return pattern


def word_pattern_of(text: str) -> str:
    """Returns the pattern before its phrases are masked, which has a word for each word of the text."""
    return _masked(text, _without_numbers_and_names)


@lru_cache(maxsize=4096)
def generalized(pattern: str) -> str:
    """Masks the names and phrases that are left in a pattern. A second call changes nothing more."""
    if _is_a_path(pattern):
        return pattern
    while True:
        masked = " ".join(map(_without_names, pattern.split(" ")))
        masked = _mask_phrases(masked)
        if masked == pattern:
            return pattern
        pattern = masked


def pattern_test(pattern: str) -> Callable[[str], bool]:
    """Returns a test of whether a text has this pattern.

    A pattern that spells out a name or a unit asks for just that one, so only numbers are masked for it.
    """
    reduce = pattern_of
    if generalized(pattern) != pattern:
        reduce = _number_pattern_of
    if ANY_WORD not in pattern:
        return lambda text: reduce(text) == pattern
    wanted = split_pattern(pattern)
    return lambda text: _fits(split_pattern(reduce(text)), wanted)


def split_pattern(pattern: str) -> list[str]:
    """Returns its words at the even places, and what separates them at the odd ones."""
    return _SEPARATOR.split(pattern)


def longest_literal(pattern: str) -> str:
    """Returns text that every value of the pattern holds."""
    words: list[str] = _LITERAL.findall(_PLACEHOLDER.sub(" ", pattern))
    return max(words, key=len, default="")


def _fits(parts: list[str], wanted_parts: list[str]) -> bool:
    if len(parts) != len(wanted_parts):
        return False
    return all(wanted in (part, ANY_WORD) for part, wanted in zip(parts, wanted_parts, strict=True))


def _number_pattern_of(text: str) -> str:
    return _masked(text, _without_numbers)


def _masked(text: str, mask_word: Callable[[str], str]) -> str:
    if "\n" in text and not text.lstrip().startswith(("{", "[\n", "[\r")):  # indented JSON is one message
        return f" {MORE} ".join([_masked(line, mask_word) for line in _telling_lines(text)])
    text = text[:_LONGEST_READ]
    if "/v" not in text:  # the digit of /v2/ is kept
        text = _with_zeros(text)
    words = text.split(maxsplit=_MOST_WORDS)
    if len(words) == 1 and _is_a_path(words[0]):
        return _without_numbers(words[0])
    if len(words) > _MOST_WORDS:
        words[-1] = MORE
    pattern = " ".join(map(mask_word, words))
    if "<*> <*>" in pattern:
        return _NAMED_DATE.sub(MASK, pattern)
    return pattern


def _with_zeros(text: str) -> str:
    """Makes every digit a 0, so that far more words are in the cache. Bytes translate faster than text."""
    return text.encode("utf-8", "surrogatepass").translate(_ZEROS).decode("utf-8", "surrogatepass")


def _is_a_path(text: str) -> bool:
    """A value that is only a path keeps its names, since nothing else would be left of it."""
    return text.startswith("/") and " " not in text


def _telling_lines(text: str) -> list[str]:
    """Returns the first line and, if a stack trace follows, the lines that name its error and root cause."""
    text = text.strip()
    first, _, others = text.partition("\n")
    _, header, traceback = f"\n{text}".rpartition("\nTraceback")
    if header:
        # In Python's, the error is the first line after the indented frames.
        error = _PYTHON_ERROR.search(traceback.partition("\n")[2])
        if error:
            return [first, error[0]]
    errors = _ERROR_LINE.findall(others)
    del errors[1:-1]
    return [first, *errors]


def _mask_phrases(pattern: str) -> str:
    pattern = _RESTATED_SIZE.sub(r"\1", pattern)  # 2048 bytes (2 KB)
    pattern = _QUANTITY.sub(MASK, pattern)  # 48 ms
    pattern = _BOUND.sub(MASK, pattern)  # <1
    return _LIST.sub(r"\1", pattern)  # 4, 8, 15
