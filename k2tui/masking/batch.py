"""Many texts joined into one, because one long search is far quicker than many short ones."""

import re
import string
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from operator import itemgetter

from k2tui.decoding.kinds import is_meant_as_json

END = b"\0"  # follows each text
BLANK = b"\x01"  # fills an escaped string in `TextBatch.plain`
ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

Replacement = tuple[int, int, bytes]  # the start and end of a part of the batch, and what takes its place

# Passes over everything up to the next double-quoted string with a backslash in it, and captures its inside.
_TO_ESCAPED_STRING = re.compile(
    rb"""(?: [^"\\]++ | "[^"\\\0]*+["\0] | \\ )*+ (?: "((?:[^"\\\0]++|\\[^\0]?)*+)"? | \Z )""", re.VERBOSE
)
_SHAPES = bytes.maketrans((string.digits + string.ascii_letters).encode(), b"0" * 10 + b"a" * 26 + b"A" * 26)


class TextBatch:
    """No text may hold END or BLANK. `joined`, `plain` and `shapes` all have the same offsets."""

    def __init__(self, texts: Sequence[bytes], depth: int) -> None:
        self.texts = texts
        self.depth = depth  # how many encodings were undone to reach these texts
        self.joined = END.join(texts) + END
        self.escaped_strings = self._find_escaped_strings()
        # What the recognisers search. Escaped strings are left out, since they are searched once decoded.
        self.plain = self._blanked(self.escaped_strings)

    @cached_property
    def backwards(self) -> bytes:
        """`plain` reversed. A regular expression can then read back from a sign such as `@` or `=`."""
        return self.plain[::-1]

    @cached_property
    def shapes(self) -> bytes:
        """`plain` with 0 for each digit and a or A for each letter, so a form can be sought as a literal."""
        return self.plain.translate(_SHAPES)

    def match_before(self, backwards_pattern: re.Pattern[bytes], position: int) -> re.Match[bytes] | None:
        """Matches a pattern against the bytes before `position`, the nearest first."""
        return backwards_pattern.match(self.backwards, len(self.plain) - position)

    def text_start(self, position: int) -> int:
        return self._starts[bisect_right(self._starts, position) - 1]

    def is_in_json(self, position: int) -> bool:
        """Whether the text that holds `position` starts as JSON does."""
        start = self.text_start(position)
        head = self.plain[start : start + 64].partition(END)[0].replace(BLANK, b" ")
        return head.lstrip().startswith(b'"') or is_meant_as_json(head)

    def is_in_quotes(self, position: int) -> bool:
        quotes = bisect_left(self._quotes, position) - bisect_left(self._quotes, self.text_start(position))
        return quotes % 2 == 1

    def replaced(self, replacements: list[Replacement]) -> list[bytes]:
        """Returns the texts with the replacements made. One that lies within another is dropped."""
        replacements.sort(key=itemgetter(1), reverse=True)  # of two with one start, the longer goes first
        replacements.sort(key=itemgetter(0))
        pieces: list[bytes] = []
        copied = 0
        for start, end, new in replacements:
            if end > copied:
                pieces += (self.joined[copied:start], new)
                copied = end
        pieces.append(self.joined[copied:])
        return b"".join(pieces).split(END)[:-1]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((len(text) + 1 for text in self.texts), initial=0))

    @cached_property
    def _quotes(self) -> list[int]:
        return [quote.start() for quote in re.finditer(b'"', self.plain)]

    def _find_escaped_strings(self) -> list[tuple[int, int]]:
        if b"\\" not in self.joined:
            return []
        return [found.span(1) for found in _TO_ESCAPED_STRING.finditer(self.joined) if found[1]]

    def _blanked(self, spans: list[tuple[int, int]]) -> bytes:
        if not spans:
            return self.joined
        blanked = bytearray(self.joined)
        for start, end in spans:
            blanked[start:end] = BLANK * (end - start)
        return bytes(blanked)
