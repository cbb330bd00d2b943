"""Finds the fields of valid JSON by their places in its text, so that each stays as it was written.

Parsing would turn `19.90` into `19.9` and drop a repeated key. The outline is made a piece at a
time, so the first fields of a huge document are ready at once.
"""

import json
import re
from array import array
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

JsonPath = tuple[str | int, ...]

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
# A long list of numbers (samples, an embedding) reads best as one value, not as a line for each.
_NUMBERS = r"\[[-+.,0-9eE\s]{100,}+\]"
_MEMBER = re.compile(
    rf"""[\s,]*+(?:({_STRING})\s*+:\s*+)?
    (?: ({_STRING} | [^\s,\[\]{{}}]++ | \[\s*+\] | \{{\s*+\}} | {_NUMBERS}) | ([\[{{]) | ([\]}}]) )""",
    re.VERBOSE,
)
_KEY, _LEAF, _OPENER, _CLOSER = 1, 2, 3, 4
_LONG = 1000  # a member of this length is not matched again each time that it is drawn


def in_any_element(path: Iterable[str | int | None]) -> tuple[str | None, ...]:
    """Returns `path` with None in place of each index, as in a filter's `.items[].sku`."""
    return tuple(step if isinstance(step, str) else None for step in path)


class Node(NamedTuple):
    key: str | None  # as written, with its quotes; None for an element of a list, and for the root
    position: int  # among its siblings
    depth: int
    start: int
    end: int  # for a branch whose end has not been reached yet, the end of the text
    is_branch: bool


class Branch(NamedTuple):
    end: int
    after: int  # the first node that is not inside it
    size: int


class Outline:
    """Every value in `text`, numbered in order from the root, which is 0."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.done = False
        self._members = _MEMBER.finditer(text.rstrip())
        self._starts = array("i")
        self._parents = array("i")
        self._positions = array("i")
        self._depths = array("H")
        self._closed: dict[int, Branch] = {}
        self._long: dict[int, re.Match[str]] = {}
        self._open: list[int] = []
        self._parent = -1
        self._position = 0

    def __len__(self) -> int:
        return len(self._starts)

    def grow(self, steps: int) -> None:
        starts, parents, positions, depths = self._starts, self._parents, self._positions, self._depths
        parent, position, open_branches = self._parent, self._position, self._open
        for member in islice(self._members, steps):
            found = member.lastindex
            if found == _CLOSER:
                self._closed[open_branches.pop()] = Branch(member.end(), len(starts), position)
                parent, position = parents[parent], positions[parent] + 1
                continue
            start, end = member.span()
            if end - start > _LONG:
                self._long[len(starts)] = member
            starts.append(start)
            parents.append(parent)
            positions.append(position)
            depths.append(len(open_branches))
            position += 1
            if found == _OPENER:
                parent, position = len(starts) - 1, 0
                open_branches.append(parent)
        self._parent, self._position = parent, position
        self.done = not open_branches

    def node(self, index: int) -> Node:
        member = self._long.get(index) or _MEMBER.match(self.text, self._starts[index])
        assert member
        is_branch = member.lastindex == _OPENER
        start, end = member.span(_OPENER if is_branch else _LEAF)
        if is_branch:
            end = self._closed[index].end if index in self._closed else len(self.text)
        return Node(member[_KEY], self._positions[index], self._depths[index], start, end, is_branch)

    def branch(self, index: int) -> Branch | None:
        """Returns None for a leaf, and for a branch whose end has not been reached yet."""
        return self._closed.get(index)

    def children(self, index: int, within: int) -> list[int]:
        """Returns the nodes directly in a branch, as far as `within` nodes from its start."""
        branch = self._closed.get(index)
        stop = min(branch.after if branch else len(self), index + within)
        return [child for child in range(index + 1, stop) if self._parents[child] == index]

    def parent(self, index: int) -> int:
        return self._parents[index]

    def path(self, index: int) -> JsonPath:
        steps: list[str | int] = []
        while index > 0:
            node = self.node(index)
            steps.append(node.position if node.key is None else json.loads(node.key))
            index = self._parents[index]
        return tuple(reversed(steps))

    def value(self, index: int) -> str:
        """Returns a node's whole value, as written. It changes nothing, so another thread may call it."""
        depth, start = 0, self.node(index).start
        for member in _MEMBER.finditer(self.text, start):
            depth += (member.lastindex == _OPENER) - (member.lastindex == _CLOSER)
            if not depth:
                break
        return self.text[start : member.end()]

    def find(self, path: JsonPath) -> list[Node]:
        """Returns the nodes at `path`. As in a filter, a key reaches into each element of a list.

        An index stands for every element, and at the root for a lone object too.
        """
        self.grow(len(self.text))
        found = [0]
        for place, wanted in enumerate(in_any_element(path)):
            children = self._all_children(found)
            elements = [index for index in children if self._name(index) is None]
            if wanted is None:
                found = elements or found * (place == 0)
            else:
                members = sorted([*children, *self._all_children(elements)])
                found = [index for index in members if self._name(index) == wanted]
        return [self.node(index) for index in found]

    def _all_children(self, nodes: list[int]) -> list[int]:
        return [child for branch in filter(self.branch, nodes) for child in self.children(branch, len(self))]

    def _name(self, index: int) -> str | None:
        key = self.node(index).key
        if not key:
            return key
        if "\\" in key:
            return str(json.loads(key))
        return key[1:-1]
