"""Turns text, JSON and bytes into lines, and lays those out as rows of a given width, a few at a time."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rich.cells import cell_len

from k2tui.decoding import Node, Outline, Role, one_line, resolve_escapes
from k2tui.filters import Filter, highlights
from k2tui.printable import printable
from k2tui.tui.text import fit
from k2tui.tui.widgets.painting import Phrase

if TYPE_CHECKING:
    import regex

_NOTHING = Phrase.of("")
_STEP = 200  # nodes parsed at a time, and the most keys that are measured to line values up
_WIDEST_ALIGNED_KEY = 22
_LEAF_ROLES = {'"': Role.STRING, "t": Role.KEYWORD, "f": Role.KEYWORD, "n": Role.KEYWORD}
_LEAF_ROLES |= {"[": Role.NUMBER, "{": Role.MUTED}
_ROWS_A_STEP = 20
_NARROWEST = 8
_CHARACTERS_PER_CELL = 12  # an emoji written as two JSON escapes takes this many for two cells
_LONGEST_COLOURED = 20_000  # a row's colours depend on every quote before it on its line


class Excerpt(NamedTuple):
    """The text `source[start:end]`, which is only ever sliced a row at a time, since it may be megabytes."""

    source: str
    start: int
    end: int
    role: Role = Role.PLAIN
    resolves: bool = False  # whether JSON escapes are shown as the characters that they stand for
    key: str = ""  # its JSON key and a colon, which a filter's comparison needs to highlight it

    @classmethod
    def of(cls, text: str, role: Role = Role.PLAIN) -> "Excerpt":
        return cls(text, 0, len(text), role)

    def shown(self, text: str) -> str:
        if self.resolves:
            text = resolve_escapes(text)
        return printable(text)


class Lines:
    """Content as lines, each a label and a value. Their numbers rise, but need not be consecutive."""

    text = ""  # what the lines are parts of, if there is one such text

    def is_folded(self, line: int) -> bool:
        """Whether the line is folded, so that it takes one row and hides the lines within it."""
        return False

    def walk(self, start: int) -> Iterator[int | None]:
        """Yields the lines that no fold hides, from `start` on, and None as a pause in a long search."""
        raise NotImplementedError

    def value(self, line: int) -> Excerpt:
        raise NotImplementedError

    def indent(self, line: int, width: int) -> int:
        """Returns the number of cells before the value."""
        return 0

    def label(self, line: int, width: int, filter: Filter) -> Phrase:
        """Returns what fills the indent on the line's first row."""
        return _NOTHING

    def margin(self, line: int, width: int) -> Phrase:
        """Returns what fills the indent on the line's other rows."""
        return Phrase.of(" " * self.indent(line, width))


class PlainLines(Lines):
    """The lines of a text. A line's number is its offset in the text."""

    def __init__(self, text: str, role: Role = Role.PLAIN) -> None:
        self.text = text
        self._role = role
        self._last = Excerpt(text, -1, -1)

    def walk(self, start: int) -> Iterator[int | None]:
        while start < len(self.text):
            yield start
            start = self.value(start).end + 1

    def value(self, line: int) -> Excerpt:
        if self._last.start != line:  # cached, since each row of a long line would search for its end
            end = self.text.find("\n", line)
            if end < 0:
                end = len(self.text)
            self._last = Excerpt(self.text, line, end, self._role)
        return self._last


class TreeLines(Lines):
    """A line for each field of valid JSON, numbered as in its outline."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.outline = Outline(text)
        self.outline.grow(_STEP)
        self._first = int(self.outline.node(0).is_branch)  # the root's brackets would only waste a line
        self.all_folded = False
        self._chosen_folds: dict[int, bool] = {}
        self._key_widths: dict[int, int] = {}

    @property
    def has_folds(self) -> bool:
        return self.all_folded or any(self._chosen_folds.values())

    def is_folded(self, line: int) -> bool:
        return self._chosen_folds.get(line, self.all_folded) and self.outline.node(line).is_branch

    def set_folded(self, line: int, folded: bool) -> None:
        self._chosen_folds[line] = folded

    def fold_all(self, folded: bool) -> None:
        self.all_folded = folded
        self._chosen_folds.clear()

    def walk(self, start: int) -> Iterator[int | None]:
        outline = self.outline
        line = max(start, self._first)
        while True:
            while not outline.done and len(outline) < line + _STEP:
                outline.grow(_STEP)
            if line >= len(outline):
                return
            yield line
            if self.is_folded(line):
                while not (branch := outline.branch(line)):
                    outline.grow(_STEP)
                    yield None
                line = branch.after
            else:
                line += 1

    def value(self, line: int) -> Excerpt:
        node = self.outline.node(line)
        text = self.outline.text
        if not node.is_branch:
            role = _LEAF_ROLES.get(text[node.start], Role.NUMBER)
            key = f"{node.key[:300]}:" if node.key else ""
            return Excerpt(text, node.start, node.end, role, resolves=True, key=key)
        if self.is_folded(line):
            return Excerpt.of(one_line(text[node.start : min(node.end, node.start + 2000)]), Role.JSON)
        branch = self.outline.branch(line)
        size = f"{branch.size:,}" if branch else "…"
        if text[node.start] == "[":
            return Excerpt.of(f"[{size}]", Role.MUTED)
        return Excerpt.of(f"{{{size}}}", Role.MUTED)

    def indent(self, line: int, width: int) -> int:
        if not line:
            return 0
        node = self.outline.node(line)
        guides = _guides(node, width)
        key_width = max(cell_len(_key(node)), self._key_width(self.outline.parent(line)))
        return min(len(guides) + key_width + 4, max(width * 2 // 3, len(guides) + 5))

    def label(self, line: int, width: int, filter: Filter) -> Phrase:
        if not line:
            return _NOTHING
        node = self.outline.node(line)
        if not node.is_branch:
            fold = "  "
        elif self.is_folded(line):
            fold = "▸ "
        else:
            fold = "▾ "
        guides = _guides(node, width)
        key = fit(_key(node), self.indent(line, width) - len(guides) - 4) + "  "
        if node.key is None:
            name = Phrase.of(key, Role.MUTED)
        else:
            name = Phrase.of(key, Role.KEY).matched(filter)
        return Phrase.joined(Phrase.of(guides, Role.GUIDE), Phrase.of(fold, Role.MUTED), name)

    def margin(self, line: int, width: int) -> Phrase:
        guides = _guides(self.outline.node(line), width)
        return Phrase.of(guides.ljust(self.indent(line, width)), Role.GUIDE)

    def _key_width(self, parent: int) -> int:
        """Returns the width of key that lines up the values of a branch's first fields."""
        if parent not in self._key_widths:
            widths = (
                cell_len(_key(self.outline.node(child))) for child in self.outline.children(parent, _STEP)
            )
            self._key_widths[parent] = max((w for w in widths if w <= _WIDEST_ALIGNED_KEY), default=0)
        return self._key_widths[parent]


def _guides(node: Node, width: int) -> str:
    return "│ " * min(node.depth - 1, width // 5)


def _key(node: Node) -> str:
    if node.key is None:
        return str(node.position)
    key = printable(resolve_escapes(node.key[:300]))
    bare = key[1:-1]
    # Quotes stay on a key that would be lost without them, or be taken for an index.
    if bare and bare == bare.strip() and not bare.isdigit():
        return bare
    return key


class ContentPosition(NamedTuple):
    """A spot in the content that stays the same under any layout."""

    line: int
    offset: int


class RowLayout(Protocol):
    """Content as rows of one width. `grow` lays out a few more, until it is `done`."""

    done: bool
    overhang: int  # how far there is to scroll sideways

    @property
    def source(self) -> str: ...
    def __len__(self) -> int: ...
    def reset(self, width: int, wrap: bool) -> None: ...
    def grow(self) -> None: ...
    def place(self, row: int) -> ContentPosition: ...
    def row_at(self, place: ContentPosition) -> int: ...
    def draw(self, row: int, left: int, filter: Filter) -> Phrase: ...


class LineRows:
    """Lays out `Lines`. Of each row it keeps only the line and the offset at which it starts."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.reset(80, wrap=True)

    def __len__(self) -> int:
        return len(self._lines)

    @property
    def source(self) -> str:
        return self.lines.text

    def reset(self, width: int, wrap: bool) -> None:
        self._width = width
        self._wrap = wrap
        self._lines = array("i")
        self._starts = array("i")
        self.overhang = 0
        self.redo_from(0)

    def redo_from(self, line: int) -> None:
        """Forgets the rows from `line` on, as a fold there requires."""
        row = bisect_left(self._lines, line)
        del self._lines[row:], self._starts[row:]
        self._pending = self._lay_out(line)
        self.done = False

    def grow(self) -> None:
        self.done = len(list(islice(self._pending, _ROWS_A_STEP))) < _ROWS_A_STEP

    def place(self, row: int) -> ContentPosition:
        return ContentPosition(self._lines[row], self._starts[row])

    def row_at(self, place: ContentPosition) -> int:
        """Returns the last row so far that starts at or before `place`."""
        first = bisect_left(self._lines, place.line)
        after = bisect_right(self._lines, place.line)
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
        if offset:
            label = self.lines.margin(line, self._width)
        else:
            label = self.lines.label(line, self._width, filter)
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


def _is_tiny(value: Excerpt) -> bool:
    """Whether the value is sure to fit in a row of any width."""
    if value.end - value.start > _NARROWEST:
        return False
    text = value.source[value.start : value.end]
    return text.isascii() and text.isprintable() and "\\" not in text


def _phrase(value: Excerpt, before: int, start: int, stop: int, after: int, filter: Filter) -> Phrase:
    """Returns the text from `start` to `stop`, coloured.

    The text from `before` to `after` is searched too, so that a match may span rows.
    """
    source = value.source
    head = value.shown(source[before:start])
    body = value.shown(source[start:stop])
    text = head + body + value.shown(source[stop:after])
    if value.role is not Role.JSON:
        phrase = Phrase.of(text, value.role)
    elif before - value.start > _LONGEST_COLOURED:
        phrase = Phrase.of(text)
    else:
        unescaped = source[value.start : before].replace("\\\\", "").replace('\\"', "")
        starts_in_string = unescaped.count('"') % 2 == 1
        if starts_in_string:
            phrase = Phrase.of_json('"' + text).part(1)
        else:
            phrase = Phrase.of_json(text)
    if value.role not in (Role.MUTED, Role.NOTE):
        key = value.shown(value.key) if before == value.start else ""
        phrase = Phrase.joined(Phrase.of(key), phrase).matched(filter).part(len(key))
    return phrase.part(len(head), len(head) + len(body))


def _end_of_row(value: Excerpt, start: int, room: int) -> int:
    """Returns where the row from `start` ends: after a space if one is near, never inside a character."""
    has_escapes = value.resolves or value.role is Role.JSON
    stop = min(value.end, start + room)
    text = value.source[start : min(value.end, stop + 1)]
    if not (text.isascii() and text.isprintable()) or (has_escapes and "\\" in text):
        stop = start
        used = 0
        style = Excerpt("", 0, 0, resolves=value.resolves)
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
    space = value.source.rfind(" ", (start + stop) // 2, stop)
    if space >= 0:
        return space + 1
    return stop


@cache
def _characters(has_escapes: bool) -> "regex.Pattern[str]":
    """Returns a pattern for one character as it is drawn: a grapheme, or perhaps a JSON escape."""
    import regex

    escape = ""
    if has_escapes:
        escape = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[0-9a-fA-F]{4}|\\.|"
    # A variation selector widens a digit, even the last one of an escape.
    return regex.compile(rf"(?:{escape}\X)[\p{{M}}\u200d]*")


@lru_cache(8192)
def _cells(character: str, style: Excerpt) -> int:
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

    @property
    def source(self) -> str:
        return self._data.decode(errors="surrogateescape")

    def reset(self, width: int, wrap: bool) -> None:
        fitting = (count for count in (32, 16, 8) if self._digits + 2 + count * 4 + count // 8 <= width)
        self._per_row = next(fitting, 4)

    def grow(self) -> None:
        """Does nothing, since every row's place is known from the start."""

    def place(self, row: int) -> ContentPosition:
        return ContentPosition(0, row * self._per_row)

    def row_at(self, place: ContentPosition) -> int:
        return place.offset // self._per_row

    def draw(self, row: int, left: int, filter: Filter) -> Phrase:
        start = row * self._per_row
        data = self._data[start : start + self._per_row]
        matched = self._matched(start, filter)
        digits, letters = [], []
        for offset, byte in enumerate(data):
            is_letter = 32 <= byte < 127
            if start + offset in matched:
                role = Role.MATCH
            elif is_letter:
                role = Role.STRING
            elif byte:
                role = Role.PLAIN
            else:
                role = Role.MUTED
            space = "  " if offset % 8 == 7 else " "
            digits += [Phrase.of(f"{byte:02x}", role), Phrase.of(space)]
            if is_letter:
                letters.append(Phrase.of(chr(byte), role))
            else:
                letters.append(Phrase.of("·", Role.MUTED))
        numbers = Phrase.joined(*digits)
        padding = Phrase.of(" " * (self._per_row * 3 + self._per_row // 8 - len(numbers.text)))
        return Phrase.joined(Phrase.of(f"{start:0{self._digits}x}  ", Role.MUTED), numbers, padding, *letters)

    def _matched(self, start: int, filter: Filter) -> set[int]:
        """Returns the offsets of the bytes near `start` that the filter's text matches."""
        before = max(start - 64, 0)
        text = self._data[before : start + self._per_row + 64].decode(errors="surrogateescape")
        matched: set[int] = set()
        for span in highlights(filter, text):
            low, high = (before + len(text[:end].encode(errors="surrogateescape")) for end in span)
            matched.update(range(low, high))
        return matched
