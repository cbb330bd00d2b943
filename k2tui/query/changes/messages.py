"""What is counted of a message: its pattern, the opening of that, and the numbers among its words."""

import re
from functools import lru_cache
from typing import NamedTuple

from k2tui.filters.templates import MASK, MORE

_OPENING_WORDS = 3
_LONGEST_READ = 2000
_MOST_SLOTS = 6
_FIELDS_IN_TEXT = re.compile(r"""(?<!\S)(?:[\w.-]++=(?:"[^"]*+"|\S*+)\s*+)++|\{".*\}""")
_PUNCTUATION = "()[],;:\"'"
_LETTER = re.compile(r"[^\W\d_]")


class Slot(NamedTuple):
    """The place of a number in a message: `distance` words after the word `anchor`, which is a pattern's."""

    anchor: str
    distance: int

    def text(self, value: str = MASK) -> str:
        return " ".join([self.anchor, *[MASK] * (self.distance - 1), value])

    def regex(self, value: str = r"\d") -> str:
        """Returns a regular expression for the messages that have `value`, itself one, in this place."""
        skipped = r"\S+\s+" * (self.distance - 1)
        return rf"(^|\s){_word_regex(self.anchor)}\s+{skipped}[^\s\w]?{value}"


def without_fields(text: str) -> str:
    """Returns `text` with MORE in place of its pairs and JSON, which are counted as fields."""
    if "=" in text or '{"' in text:
        return _FIELDS_IN_TEXT.sub(f" {MORE} ", text[:_LONGEST_READ])
    return text


@lru_cache(maxsize=4096)
def opening_of(pattern: str) -> str:
    """Returns the start of a pattern, which messages share even if they go on with a name."""
    words = pattern.split(" ")
    plain = [place for place, word in enumerate(words) if word.strip(_PUNCTUATION).isalpha()]
    if len(plain) < _OPENING_WORDS or plain[_OPENING_WORDS - 1] == len(words) - 1:
        return pattern
    return " ".join([*words[: plain[_OPENING_WORDS - 1] + 1], MORE])


@lru_cache(maxsize=4096)
def slots_of(pattern: str) -> tuple[tuple[Slot, int], ...]:
    """Returns where the pattern may have numbers, each with its word's index from the end of the message."""
    words = pattern.split(" ")
    slots: dict[Slot, int] = {}
    anchor = None
    for place, word in enumerate(words):
        if word.strip(_PUNCTUATION + "%") == MASK and anchor is not None:
            slots[Slot(words[anchor], place - anchor)] = place - len(words)
        elif word == MORE:
            anchor = None
        elif _LETTER.search(word) and not word.lstrip(_PUNCTUATION).startswith("/"):  # paths are too many
            anchor = place
    return tuple(slots.items())[-_MOST_SLOTS:]


def bare_word(word: str) -> str:
    return word.strip(_PUNCTUATION).rstrip(".")


def pattern_regex(pattern: str) -> str:
    """Returns a regular expression for a pattern that has MORE in it, which `pattern()` cannot select."""
    pieces = [r"\s+".join(map(_word_regex, piece.split())) for piece in pattern.split(MORE)]
    return r"^\s*" + r"[\s\S]*?".join(pieces).removesuffix(r"[\s\S]*?")


def _word_regex(word: str) -> str:
    return r"\S*".join(map(re.escape, word.split(MASK)))
