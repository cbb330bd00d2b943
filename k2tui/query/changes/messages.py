"""What is counted of a message: its pattern, the opening of that, and its numbers and labels."""

import re
from functools import lru_cache
from typing import NamedTuple

from k2tui.filters.templates import MASK, MORE

_OPENING_WORDS = 3
_LONGEST_READ = 2000
_MOST_SLOTS = 10
_FIELDS_IN_TEXT = re.compile(r"""(?<!\S)(?:[\w.-]++=(?:"[^"]*+"|\S*+)\s*+)++|\{".*\}""")
_PUNCTUATION = "()[],;:\"'"
_PHRASE = re.compile(r"(?<![^ ])[^\W\d_]+ [^\W\d_]+ [^\W\d_]+[,;:.]?(?![^ ])")
_LETTER = re.compile(r"[^\W\d_]")


class Slot(NamedTuple):
    """A masked word of a message: `distance` words after the word `anchor`, which is a pattern's."""

    anchor: str  # empty if no word comes before
    distance: int
    is_label: bool = False  # it holds a host, a version or an id, and not a number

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
    """Returns a pattern's first three words in a row, which messages share whatever comes before or after."""
    if phrase := _PHRASE.search(pattern):
        before, after = pattern[: phrase.start()], pattern[phrase.end() :]
        return " ".join(filter(None, [before and MORE, phrase[0], after and MORE]))
    words = pattern.split(" ")
    plain = [place for place, word in enumerate(words) if word.strip(_PUNCTUATION).isalpha()]
    if len(plain) < _OPENING_WORDS or plain[_OPENING_WORDS - 1] == len(words) - 1:
        return pattern
    return " ".join([*words[: plain[_OPENING_WORDS - 1] + 1], MORE])


@lru_cache(maxsize=4096)
def slots_of(pattern: str) -> tuple[tuple[Slot, int], ...]:
    """Returns the pattern's masked words, each with its index from the end of the message."""
    if MASK not in pattern:
        return ()
    words = pattern.split(" ")
    slots: dict[Slot, int] = {}
    anchor = plain_anchor = -1  # the place of the last word with letters, and of the last with no mask too
    for place, word in enumerate(words):
        has_letters = _LETTER.search(word) is not None
        # A label such as `eu-<*>` must have one slot, whichever other label comes before it.
        if has_letters:
            start = plain_anchor
        else:
            start = anchor
        anchor_word = ""
        if start >= 0:
            anchor_word = words[start]
        if MASK in word and "/" not in word and anchor_word != MORE:
            slots[Slot(anchor_word, place - start)] = place - len(words)
        is_a_path = word.lstrip(_PUNCTUATION).startswith("/")  # paths are too many to be anchors
        if word == MORE or (has_letters and not is_a_path):
            anchor = place
            if MASK not in word:
                plain_anchor = place
    return tuple(slots.items())[-_MOST_SLOTS:]


def bare_word(word: str) -> str:
    return word.strip(_PUNCTUATION).rstrip(".")


def label_regex(label: str) -> str:
    return rf"(^|[^\w.@-]){re.escape(label)}(?![\w@-]|\.\w)"


def pattern_regex(pattern: str) -> str:
    """Returns a regular expression for a pattern that has MORE in it, which `pattern()` cannot select."""
    pieces = [r"\s+".join(map(_word_regex, piece.split())) for piece in pattern.split(MORE)]
    return r"^\s*" + r"[\s\S]*?".join(pieces).removesuffix(r"[\s\S]*?")


def _word_regex(word: str) -> str:
    return r"\S*".join(map(re.escape, word.split(MASK)))
