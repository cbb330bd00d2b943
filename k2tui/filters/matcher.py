"""Compiles a filter into one function from a block to its matching rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, assert_never

from k2tui.capture.block import Block
from k2tui.filters import selectors
from k2tui.filters.contents import Contents, contents_of
from k2tui.filters.field import Field
from k2tui.filters.rows import Rows, union, without
from k2tui.filters.selectors import Selector
from k2tui.filters.tree import (
    And,
    Comparison,
    ExactHeader,
    Filter,
    Grep,
    Is,
    Node,
    Not,
    Or,
    Regex,
    Size,
    Text,
    terms,
)
from k2tui.model import Decoding, Window


class Matches(NamedTuple):
    rows: Sequence[int]  # in rising order
    unsearched: int = 0  # records that were looked into, but are damaged or past a limit


@lru_cache(maxsize=8)
def compile_filter(wanted: Filter, decoding: Decoding) -> Callable[[Block], Matches]:
    """The function raises SearchError if a regular expression runs away."""
    # What can be told without the content goes first, so that only the rows that are left get decoded.
    on_outside = _all(node for node in wanted.conditions if not _cost(node))
    needing_content = [node for node in wanted.conditions if _cost(node)]
    on_content = _all(needing_content)
    for_fields = any(isinstance(term, Comparison) and term.field.paths for term, _ in terms(needing_content))

    def match(block: Block) -> Matches:
        rows = _within(wanted.window, block)
        rows = on_outside(Contents(block, rows, decoding), rows)
        if not needing_content:
            return Matches(rows)
        found: Rows = []
        unsearched = 0
        for contents in contents_of(block, rows, decoding):
            found = union(found, on_content(contents, contents.rows))
            unsearched += contents.count_incomplete(for_fields=for_fields)
        return Matches(found, unsearched)

    return match


def _within(window: Window, block: Block) -> Rows:
    if window == Window() or not len(block):
        return range(len(block))
    stamps = block.timestamps
    if min(stamps) in window and max(stamps) in window:
        return range(len(block))
    inside = {stamp for stamp in set(stamps) if stamp in window}
    return [row for row, stamp in enumerate(stamps) if stamp in inside]


def _selector(node: Node) -> Selector:  # noqa: C901 - one case for each kind of node
    match node:
        case Text():
            return selectors.by_text(node)
        case Regex():
            return selectors.by_regex(node)
        case Comparison():
            return selectors.by_comparison([node])
        case Size():
            return selectors.by_size(node)
        case Is():
            return selectors.by_fact(node)
        case Grep():
            return selectors.by_grep(node)
        case ExactHeader():
            return selectors.by_exact_header(node)
        case Not():
            select = _selector(node.part)
            return lambda contents, rows: without(rows, select(contents, rows))
        case And():
            return _all(node.parts)
        case Or():
            return _any(node.parts)
    assert_never(node)


def _all(nodes: Iterable[Node]) -> Selector:
    parts = [_selector(node) for node in sorted(nodes, key=_cost)]

    def select(contents: Contents, rows: Rows) -> Rows:
        for part in parts:
            rows = rows and part(contents, rows)
        return rows

    return select


def _any(nodes: Iterable[Node]) -> Selector:
    """A pasted list, `id=1 or id=2 or ...`, reads its field once."""
    equalities: dict[Field, list[Comparison]] = {}
    others = []
    for node in sorted(nodes, key=_cost):
        if isinstance(node, Comparison) and node.operator == "=":
            equalities.setdefault(node.field, []).append(node)
        else:
            others.append(node)
    parts = [*map(selectors.by_comparison, equalities.values()), *map(_selector, others)]

    def select(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for part in parts:
            if rest := without(rows, found):
                found = union(found, part(contents, rest))
        return found

    return select


def _cost(node: Node) -> int:
    """A rank for the order of work, in which 0 is for what does not look at the content."""
    costs = [0]
    for term, _ in terms([node]):
        if isinstance(term, Text | Grep):
            costs.append(1)
        elif isinstance(term, Comparison) and term.field.paths:
            costs.append(2 if term.operator == "=" else 3)
        elif isinstance(term, Is | Regex):
            costs.append(4)
    return max(costs)
