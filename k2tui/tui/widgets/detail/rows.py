"""Lays lines out as rows of a given width, a few at a time, and draws any one row."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rich.cells import cell_len

from k2tui.decoding import Role
from k2tui.filters import Filter, highlights
from k2tui.tui.widgets.detail.lines import Lines, Value
from k2tui.tui.widgets.painting import Phrase

if TYPE_CHECKING:
    import regex

_STEP = 20
_NARROWEST = 8
_CHARACTERS_PER_CELL = 12  # an emoji written as two JSON escapes takes this many for two cells
_LONGEST_COLOURED = 20_000  # a row's colours depend on every quote before it on its line


class Place(NamedTuple):
    """A spot in the content that stays the same under any layout."""

    line: int
    offset: int


class Rows(Protocol):
    done: bool
    overhang: int  # how far there is to scroll sideways

    def __len__(self) -> int: ...
    def reset(self, width: int, wrap: bool) -> None: ...
    def grow(self) -> None: ...
    def place(self, row: int) -> Place: ...
    def row_at(self, place: Place) -> int: ...
    def draw(self, row: int, left: int, filter: Filter) -> Phrase: ...


class LineRows:
    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.reset(80, wrap=True)

    def __len__(self) -> int:
        return len(self._lines)

    def reset(self, width: int, wrap: bool) -> None:
        self._width, self._wrap = width, wrap
        self._lines, self._starts = array("i"), array("i")
        self.overhang = 0
        self.redo_from(0)

    def redo_from(self, line: int) -> None:
        """Forgets the rows from `line` on, as a fold there requires."""
        row = bisect_left(self._lines, line)
        del self._lines[row:], self._starts[row:]
        self._pending = self._lay_out(line)
        self.done = False

    def grow(self) -> None:
        self.done = len(list(islice(self._pending, _STEP))) < _STEP

    def place(self, row: int) -> Place:
        return Place(self._lines[row], self._starts[row])

    def row_at(self, place: Place) -> int:
        """The last row so far that starts at or before `place`."""
        first, after = bisect_left(self._lines, place.line), bisect_right(self._lines, place.line)
        if first == after:
            return max(first - 1, 0)
        return max(bisect_right(self._starts, place.offset, first, after) - 1, first)

    def draw(self, row: int, left: int, filter: Filter) -> Phrase:
        line, offset = self.place(row)
        value = self.lines.value(line)
        room = self._room(line)
        start = value.start + offset
        before = value.start + self._starts[row - 1] if offset else start
        if self._wraps(line):
            stop = _end_of_row(value, start, room)
            after = _end_of_row(value, stop, room)
        else:
            start = min(start + left, value.end)
            before = max(value.start, start - room)
            stop = after = min(value.end, start + room * _CHARACTERS_PER_CELL)
        label = (
            self.lines.margin(line, self._width) if offset else self.lines.label(line, self._width, filter)
        )
        return Phrase.joined(label, _phrase(value, before, start, stop, after, filter))

    def _lay_out(self, first: int) -> Iterator[None]:
        for line in self.lines.walk(first):
            if line is None:
                yield
                continue
            value = self.lines.value(line)
            start = value.start
            if not self._wrap:
                self.overhang = max(self.overhang, value.end - start - _NARROWEST)
            while True:
                self._lines.append(line)
                self._starts.append(start - value.start)
                yield
                # Most values are too short to need measuring, which is most of the work.
                if not self._wraps(line) or _is_tiny(value):
                    break
                start = _end_of_row(value, start, self._room(line))
                if start >= value.end:
                    break

    def _wraps(self, line: int) -> bool:
        return self._wrap and not self.lines.is_folded(line)

    def _room(self, line: int) -> int:
        return max(self._width - self.lines.indent(line, self._width), _NARROWEST)


def _is_tiny(value: Value) -> bool:
    if value.end - value.start > _NARROWEST:
        return False
    text = value.source[value.start : value.end]
    return text.isascii() and text.isprintable() and "\\" not in text


def _phrase(value: Value, before: int, start: int, stop: int, after: int, filter: Filter) -> Phrase:
    """`start` to `stop`, coloured with its neighbours in view, so that a match may span rows."""
    source = value.source
    head, body = value.shown(source[before:start]), value.shown(source[start:stop])
    text = head + body + value.shown(source[stop:after])
    if value.role:
        phrase = Phrase.of(text, value.role)
    elif before - value.start > _LONGEST_COLOURED:
        phrase = Phrase.of(text)
    else:
        in_string = source[value.start : before].replace("\\\\", "").replace('\\"', "").count('"') % 2
        phrase = Phrase.of_json('"' * in_string + text).part(in_string)
    if value.role not in (Role.MUTED, Role.NOTE):
        key = value.shown(value.key) if before == value.start else ""
        phrase = Phrase.joined(Phrase.of(key), phrase).matched(filter).part(len(key))
    return phrase.part(len(head), len(head) + len(body))


def _end_of_row(value: Value, start: int, room: int) -> int:
    """Where the row from `start` ends: after a space if one is near, and never inside a character."""
    has_escapes = value.resolves or value.role is None
    stop = min(value.end, start + room)
    text = value.source[start : min(value.end, stop + 1)]
    if not (text.isascii() and text.isprintable()) or (has_escapes and "\\" in text):
        stop, used = start, 0
        style = Value("", 0, 0, resolves=value.resolves)
        horizon = min(value.end, start + room * _CHARACTERS_PER_CELL)
        for character in _characters(has_escapes).findall(value.source[start:horizon]):
            used += _cells(character, style)
            if used > room and stop > start:
                break
            stop += len(character)
            if character == "\\n" and value.resolves and stop + 1 < value.end:
                return stop
    if stop == value.end:
        return stop
    return value.source.rfind(" ", (start + stop) // 2, stop) + 1 or stop


@cache
def _characters(has_escapes: bool) -> "regex.Pattern[str]":
    import regex

    escape = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[0-9a-fA-F]{4}|\\.|"
    # A variation selector widens a digit, even the last one of an escape.
    return regex.compile(rf"(?:{escape if has_escapes else ''}\X)[\p{{M}}\u200d]*")


@lru_cache(8192)
def _cells(character: str, style: Value) -> int:
    return cell_len(style.shown(character))


class HexRows:
    """Offsets, bytes and their ASCII, as many to a row as fit."""

    done = True
    overhang = 0

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._digits = max(4, len(f"{len(data):x}"))
        self._per_row = 16

    def __len__(self) -> int:
        return -(-len(self._data) // self._per_row)

    def reset(self, width: int, wrap: bool) -> None:
        fitting = (count for count in (32, 16, 8) if self._digits + 2 + count * 4 + count // 8 <= width)
        self._per_row = next(fitting, 4)

    def grow(self) -> None:
        """Every row's place is known from the start."""

    def place(self, row: int) -> Place:
        return Place(0, row * self._per_row)

    def row_at(self, place: Place) -> int:
        return place.offset // self._per_row

    def draw(self, row: int, left: int, filter: Filter) -> Phrase:
        start = row * self._per_row
        data = self._data[start : start + self._per_row]
        matched = self._matched(start, filter)
        digits, letters = [], []
        for offset, byte in enumerate(data):
            is_letter = 32 <= byte < 127
            role = Role.STRING if is_letter else Role.PLAIN if byte else Role.MUTED
            role = Role.MATCH if start + offset in matched else role
            digits += [Phrase.of(f"{byte:02x}", role), Phrase.of("  " if offset % 8 == 7 else " ")]
            letters.append(Phrase.of(chr(byte), role) if is_letter else Phrase.of("·", Role.MUTED))
        numbers = Phrase.joined(*digits)
        padding = Phrase.of(" " * (self._per_row * 3 + self._per_row // 8 - len(numbers.text)))
        return Phrase.joined(Phrase.of(f"{start:0{self._digits}x}  ", Role.MUTED), numbers, padding, *letters)

    def _matched(self, start: int, filter: Filter) -> set[int]:
        """The offsets of the bytes near `start` that the filter's text matches."""
        before = max(start - 64, 0)
        text = self._data[before : start + self._per_row + 64].decode(errors="surrogateescape")
        matched: set[int] = set()
        for span in highlights(filter, text):
            low, high = (before + len(text[:end].encode(errors="surrogateescape")) for end in span)
            matched.update(range(low, high))
        return matched
