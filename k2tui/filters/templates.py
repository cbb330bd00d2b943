"""Reduces a message or a path to its pattern, with a placeholder for each number, id, address and time."""

import re

MASK = "<*>"
ANY_WORD = "<word>"  # in a filter's pattern, it stands for whichever word is in that place

_LONGEST_READ = 4000
_MOST_WORDS = 60
_MOST_REMEMBERED = 50_000
_MORE = "…"
_ZEROS = str.maketrans("123456789", "0" * 9)
_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_VARIABLE = re.compile(
    rf"""(?<![^\W_])(?:
      (?P<version>(?<=/)v[0-9]{{1,2}}(?=/|\Z))
    | [0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}       # a UUID
    | (?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+                        # an email address
    | (?:[0-9a-fA-F]{{0,4}}+:){{2,7}}[0-9a-fA-F]{{1,4}}(?![^\W_])        # IPv6, or a MAC address
    | [0-9]++[/-](?:{_MONTH})[/-][0-9]++
    | [^\W_0-9]*+[0-9][^\W_]*+                                           # any word with a digit
    | [a-f]{{6,}}+(?![^\W_])                                             # hex that happens to have none
    | (?P<letters>[a-zA-Z]{{10,}}+)
    )""",
    re.VERBOSE,
)
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&?]++=)[^&\"']*+")
_JOINED_MASKS = re.compile(r"(?:(?<![\w>])[-+])?<\*>(?:[-.:,+_]<\*>)*+")
_NAMED_DATE = re.compile(rf"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:<\*> )?)?(?:{_MONTH})(?= <\*>,? <\*>)")
_SEPARATOR = re.compile(r"""([ /="',:;()\[\]]+)""")


class _MaskedWords(dict[str, str]):
    """Remembers each word's masked form, since most of a log's words come again and again."""

    def __missing__(self, word: str) -> str:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        masked = _VARIABLE.sub(_mask, _QUERY_VALUE.sub(rf"\1{MASK}", word) if "?" in word else word)
        masked = _JOINED_MASKS.sub(MASK, masked) if len(masked) > len(MASK) else masked
        if len(word) < 100:
            self[word] = masked
        return masked


_masked_word = _MaskedWords().__getitem__


def _mask(found: re.Match[str]) -> str:
    if letters := found["letters"]:
        # A random id has far more capitals than a ClassName, but is not all capitals.
        is_id = sum(map(str.isupper, letters[1:])) / len(letters) >= 0.3 and not letters.isupper()
        return MASK if is_id else letters
    return found["version"] or MASK


def pattern_of(text: str) -> str:
    """Returns `took <*> for <*>` for `took 48ms for 10.0.0.7`. Of several lines, only the first counts."""
    if "\n" in text and not text.lstrip().startswith(("{", "[\n", "[\r")):
        first, _, others = text.strip().partition("\n")
        # Python says what went wrong in the last line of its traceback.
        text = f"{first} {_MORE} {others.rpartition(chr(10))[2]}" if first.startswith("Traceback") else first
    start = text[:_LONGEST_READ]
    # With one digit for all, far more words are ones that were seen before.
    words = (start if "/v" in start else start.translate(_ZEROS)).split(maxsplit=_MOST_WORDS)
    if len(words) > _MOST_WORDS:
        words[-1] = _MORE
    pattern = " ".join(map(_masked_word, words))
    return _NAMED_DATE.sub(MASK, pattern) if f"{MASK} {MASK}" in pattern else pattern


def split_pattern(pattern: str) -> list[str]:
    """Returns its words at the even places, and what separates them at the odd ones."""
    return _SEPARATOR.split(pattern)


def fits_pattern(text: str, pattern: str) -> bool:
    own = pattern_of(text)
    if own == pattern or ANY_WORD not in pattern:
        return own == pattern
    ours, theirs = split_pattern(own), split_pattern(pattern)
    return len(ours) == len(theirs) and all(b in (a, ANY_WORD) for a, b in zip(ours, theirs, strict=True))


def longest_literal(pattern: str) -> str:
    """Returns text that every value of the pattern holds."""
    return max(re.split(rf"{re.escape(MASK)}|{ANY_WORD}|{_MORE}| ", pattern), key=len)
