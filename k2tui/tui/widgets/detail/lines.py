"""Text and JSON as lines of any length, each a label and a stretch of some source text."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len

from k2tui.decoding import Node, Outline, Role, one_line, resolve_escapes
from k2tui.filters import Filter
from k2tui.printable import printable
from k2tui.tui.text import fit
from k2tui.tui.widgets.painting import Phrase

_NOTHING = Phrase.of("")
_STEP = 200  # nodes found at a time, and so the furthest that keys are looked at to line values up
_WIDEST_ALIGNED_KEY = 22
_LEAF_ROLES = {'"': Role.STRING, "t": Role.KEYWORD, "f": Role.KEYWORD, "n": Role.KEYWORD}
_LEAF_ROLES |= {"[": Role.NUMBER, "{": Role.MUTED}


class Value(NamedTuple):
    """`source[start:end]`. It is only ever sliced a row at a time, since it may be megabytes."""

    source: str
    start: int
    end: int
    role: Role | None = Role.PLAIN  # None: JSON, to be coloured token by token
    resolves: bool = False  # whether JSON escapes are shown as the characters that they stand for
    key: str = ""  # what comes before it in the record, by which a comparison knows it

    @classmethod
    def of(cls, text: str, role: Role | None = Role.PLAIN) -> "Value":
        return cls(text, 0, len(text), role)

    def shown(self, text: str) -> str:
        return printable(resolve_escapes(text) if self.resolves else text)


class Lines:
    """Each line has a number. Numbers rise, but need not be consecutive."""

    def is_folded(self, line: int) -> bool:
        """A folded line takes one row, and hides any lines within it."""
        return False

    def walk(self, start: int) -> Iterator[int | None]:
        """The lines that no fold hides, from `start` on. None is a pause in a long search for the next."""
        raise NotImplementedError

    def value(self, line: int) -> Value:
        raise NotImplementedError

    def indent(self, line: int, width: int) -> int:
        """The cells before the value."""
        return 0

    def label(self, line: int, width: int, filter: Filter) -> Phrase:
        """What fills the indent on the line's first row."""
        return _NOTHING

    def margin(self, line: int, width: int) -> Phrase:
        """What fills the indent on its other rows."""
        return Phrase.of(" " * self.indent(line, width))


class Note(Lines):
    """A line in k2tui's own words, where there is no content to show."""

    def __init__(self, text: str) -> None:
        self._text = text

    def walk(self, start: int) -> Iterator[int | None]:
        yield 0

    def value(self, line: int) -> Value:
        return Value.of(self._text, Role.NOTE)


class TextLines(Lines):
    """A line's number is its offset in the text."""

    def __init__(self, text: str, *, is_json: bool = False) -> None:
        self._text = text
        self._role = None if is_json else Role.PLAIN
        self._last = Value(text, -1, -1)

    def walk(self, start: int) -> Iterator[int | None]:
        while start < len(self._text):
            yield start
            start = self.value(start).end + 1

    def value(self, line: int) -> Value:
        if self._last.start != line:  # every row of a long line asks, and its end is far away
            end = self._text.find("\n", line)
            self._last = Value(self._text, line, end if end >= 0 else len(self._text), self._role)
        return self._last


class TreeLines(Lines):
    """A line for each field of valid JSON, numbered as in its outline."""

    def __init__(self, text: str) -> None:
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
        outline, line = self.outline, max(start, self._first)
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

    def value(self, line: int) -> Value:
        node, text = self.outline.node(line), self.outline.text
        if not node.is_branch:
            role = _LEAF_ROLES.get(text[node.start], Role.NUMBER)
            return Value(text, node.start, node.end, role, True, f"{node.key[:300]}:" if node.key else "")
        if self.is_folded(line):
            return Value.of(one_line(text[node.start : min(node.end, node.start + 2000)]), None)
        branch = self.outline.branch(line)
        size = f"{branch.size:,}" if branch else "…"
        return Value.of(f"[{size}]" if text[node.start] == "[" else f"{{{size}}}", Role.MUTED)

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
        fold = "  " if not node.is_branch else "▸ " if self.is_folded(line) else "▾ "
        guides = _guides(node, width)
        key = fit(_key(node), self.indent(line, width) - len(guides) - 4) + "  "
        name = Phrase.of(key, Role.MUTED) if node.key is None else Phrase.of(key, Role.KEY).matched(filter)
        return Phrase.joined(Phrase.of(guides, Role.GUIDE), Phrase.of(fold, Role.MUTED), name)

    def margin(self, line: int, width: int) -> Phrase:
        guides = _guides(self.outline.node(line), width)
        return Phrase.of(guides.ljust(self.indent(line, width)), Role.GUIDE)

    def _key_width(self, parent: int) -> int:
        """The width that lines up the values of a branch's first fields."""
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
    return bare if bare and bare == bare.strip() and not bare.isdigit() else key
