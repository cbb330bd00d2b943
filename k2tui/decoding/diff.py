"""Compares two records: header by header, and then field by field, line by line or byte by byte."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import NamedTuple

from k2tui.decoding.content import Decoded, decode
from k2tui.decoding.kinds import Kind
from k2tui.decoding.outline import Node, Outline
from k2tui.decoding.showing import resolve_escapes
from k2tui.model import Decoding, Record

MAX_COMPARED = 50_000  # fields, lines or rows of bytes, from each record

_MOST_LINES_ALIGNED = 500  # aligning takes more than linear time
_LONGEST_NAME = 300
_BYTES_PER_ROW = 8


class Pair(NamedTuple):
    """What each record has under one name. None is nothing."""

    name: str
    left: str | None
    right: str | None

    @property
    def differs(self) -> bool:
        return self.left != self.right


class Diff(NamedTuple):
    headers: list[Pair]
    content: list[Pair]
    unit: str  # what each pair of the content is
    notes: list[str]


def compare(left: Record, right: Record, decoding: Decoding, other: Decoding | None = None) -> Diff:
    """`other` is the right record's decoding, where that is from another stream."""
    sides = [
        decode(left.content, left.headers, decoding),
        decode(right.content, right.headers, other or decoding),
    ]
    if all(side.has_fields or side.events for side in sides):
        unit, (ours, theirs) = "field", (_first(_fields(side)) for side in sides)
    elif any(side.kind is Kind.BINARY for side in sides):
        unit, (ours, theirs) = "row", (_first(_byte_rows(side.data)) for side in sides)
    else:
        unit, (ours, theirs) = "line", (_first(_lines(side.data)) for side in sides)
    notes = list(dict.fromkeys(side.problem for side in sides if side.problem))
    pair_up = _aligned if unit == "line" else _by_name
    content = list(pair_up(ours[:MAX_COMPARED], theirs[:MAX_COMPARED]))
    if unit == "field":
        content = list(map(_readable, content))
    if max(len(ours), len(theirs)) > MAX_COMPARED:
        notes.append(f"Only the first {MAX_COMPARED:,} {unit}s of each were compared.")
    if left.content != right.content and not any(pair.differs for pair in content):
        notes.append(f"These {unit}s are the same, but the stored bytes are not.")
    return Diff(list(_by_name(left.headers.items(), right.headers.items())), content, unit, notes)


def _readable(pair: Pair) -> Pair:
    """Returns `pair` with its escapes resolved, unless they are the difference."""
    resolved = Pair(
        resolve_escapes(pair.name), *(side and resolve_escapes(side) for side in (pair.left, pair.right))
    )
    if resolved.differs == pair.differs:
        return resolved
    return pair


def _first(entries: Iterator[tuple[str, str]]) -> list[tuple[str, str]]:
    return list(islice(entries, MAX_COMPARED + 1))


def _fields(decoded: Decoded) -> Iterator[tuple[str, str]]:
    """Yields the path and the written value of each leaf."""
    outline = Outline(decoded.document.decode())
    paths: list[str] = []
    index = 0
    while index < len(outline) or not outline.done:
        if index == len(outline):
            outline.grow(1000)
            continue
        node = outline.node(index)
        path = ""
        if index:
            path = paths[node.depth - 1] + _step(node)[:_LONGEST_NAME]
        paths[node.depth :] = [path]
        if not node.is_branch:
            yield paths[-1][-_LONGEST_NAME:] or ".", outline.text[node.start : node.end]
        index += 1


def _step(node: Node) -> str:
    """Returns what the node adds to its parent's path: `[2]`, `.name` or `."odd name"`."""
    if node.key is None:
        return f"[{node.position}]"
    bare = node.key[1:-1]
    if bare.replace("-", "_").isidentifier():
        return f".{bare}"
    return f".{node.key}"


def _lines(data: bytes) -> Iterator[tuple[str, str]]:
    lines = data.decode(errors="surrogateescape").split("\n", MAX_COMPARED) if data else []
    return ((str(number), line) for number, line in enumerate(lines, 1))


def _byte_rows(data: bytes) -> Iterator[tuple[str, str]]:
    for start in range(0, len(data), _BYTES_PER_ROW):
        yield f"{start:04x}", data[start : start + _BYTES_PER_ROW].hex(" ")


def _by_name(left: Iterable[tuple[str, str]], right: Iterable[tuple[str, str]]) -> Iterator[Pair]:
    """Pairs entries in the left's order. One that only the right has follows what it follows there."""
    ours, theirs = _numbered(left), _numbered(right)
    added: dict[tuple[str, int] | None, list[Pair]] = {}
    shared = None
    for key, value in theirs.items():
        if key in ours:
            shared = key
        else:
            added.setdefault(shared, []).append(Pair(key[0], None, value))
    yield from added.get(None, ())
    for key, value in ours.items():
        yield Pair(key[0], value, theirs.get(key))
        yield from added.get(key, ())


def _numbered(entries: Iterable[tuple[str, str]]) -> dict[tuple[str, int], str]:
    """Keys each entry by its name and its count, so that a repeated name is kept."""
    seen: Counter[str] = Counter()
    numbered = {}
    for name, value in entries:
        seen[name] += 1
        numbered[name, seen[name]] = value
    return numbered


def _aligned(left: list[tuple[str, str]], right: list[tuple[str, str]]) -> Iterator[Pair]:
    """Pairs lines, keeping equal ones side by side even if others were put in between."""
    if max(len(left), len(right)) > _MOST_LINES_ALIGNED:
        stretches = [(left, right)]
    else:
        matcher = SequenceMatcher(None, [line for _, line in left], [line for _, line in right])
        stretches = [(left[a:b], right[c:d]) for _, a, b, c, d in matcher.get_opcodes()]
    for stretch in stretches:
        for (number, ours), (other_number, theirs) in zip_longest(*stretch, fillvalue=("", None)):
            yield Pair(number or other_number, ours, theirs)
