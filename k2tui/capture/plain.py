"""Makes lines of a JSON array, or of a series of indented JSON values."""

import json
import re
from collections.abc import Iterable, Iterator

import msgspec

from k2tui.errors import FileError

_scan_value = json.JSONDecoder(parse_int=float).raw_decode  # `int` refuses very long numbers
_BETWEEN = re.compile(r"(?:[ \t\r\n]|\xef\xbb\xbf)*+")
_LAYOUT = re.compile(rb'("(?:[^"\\]++|\\.)*+")|\s++', re.DOTALL)


def element_lines(pieces: Iterable[bytes], max_bytes: int, source: str) -> Iterator[bytes]:
    """Turns JSON arrays, or a series of indented values, into one line for each element or value.

    Raises FileError at a bad element, after yielding those before it.
    """

    def damaged(cause: str) -> FileError:
        return FileError(f"{source}, element {splitter.count + 1}, {cause}.", "Mend or copy it again.")

    splitter, pending, size = _ElementSplitter(), [], 0
    for piece in pieces:
        pending.append(piece)
        size += len(piece)
        if size >= len(splitter.rest):  # or an element that is long in coming would be scanned over and over
            yield splitter.feed(b"".join(pending))
            pending, size = [], 0
        if len(splitter.rest) > max_bytes:
            raise damaged("is damaged, or too long")
    yield splitter.feed(b"".join([*pending, b"\n"]))
    if splitter.rest:
        raise damaged("is not valid JSON")
    if splitter.in_array:
        raise damaged("is missing: the array does not end")


class _ElementSplitter:
    def __init__(self) -> None:
        self.rest = ""  # as Latin-1, in which every byte comes back as it was
        self.count = 0
        self.in_array = False

    @property
    def _punctuation(self) -> str:
        """The characters that may come next and are no part of an element."""
        if self.in_array:
            return ",]"
        return "["

    def feed(self, data: bytes) -> bytes:
        """Returns a line for each element that is now whole."""
        text, place, lines = self.rest + data.decode("latin-1"), 0, []
        while (place := _skip(text, place)) < len(text):
            if text[place] in self._punctuation:
                self.in_array = text[place] != "]"
                place += 1
                continue
            try:
                end = _scan_value(text, place)[1]
            except (ValueError, RecursionError):
                break
            if text[end : end + 1] in ".eE":  # or it is the end: a number may go on in the next piece
                break
            lines.append(on_one_line(text[place:end].encode("latin-1")))
            place = end
        self.rest, self.count = text[place:], self.count + len(lines)
        return b"\n".join([*lines, b""])


def _skip(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    if found:
        return found.end()
    return place


def on_one_line(value: bytes) -> bytes:
    """Returns JSON without its layout if it has several lines. Strings and numbers stay as written."""
    if b"\n" not in value and b"\r" not in value:
        return value
    try:
        return msgspec.json.format(value, indent=-1)
    except (msgspec.DecodeError, RecursionError):  # NaN, or half a surrogate pair
        return _LAYOUT.sub(rb"\1", value)
