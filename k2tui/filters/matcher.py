"""Compiles a filter into one function from a block to its matching rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress, repeat
from typing import NamedTuple, assert_never

from k2tui.capture.block import Block
from k2tui.capture.column import Column
from k2tui.decoding.kinds import Kind, is_utf8
from k2tui.filters.ast import (
    And,
    Comparison,
    Condition,
    Element,
    ExactHeader,
    Filter,
    Grep,
    Holds,
    InStream,
    Is,
    Not,
    Or,
    Regex,
    Size,
    Text,
    cost,
)
from k2tui.filters.compare import OPERATORS, fits_wildcard, regex_needles, value_test
from k2tui.filters.contents import Contents, contents_of
from k2tui.filters.fields import Field
from k2tui.filters.holding import rows_holding
from k2tui.filters.paths import Sought, header_values
from k2tui.filters.prefilter import Needle, Rows, among, passing_any, union, without
from k2tui.filters.regex import TimedSearch
from k2tui.filters.values import content_values
from k2tui.model import Decoding, Window

_Selector = Callable[[Contents, Rows], Rows]  # returns those of the rows that meet one condition

_KINDS = {
    "json": Kind.JSON,
    "badjson": Kind.BAD_JSON,
    "text": Kind.TEXT,
    "binary": Kind.BINARY,
    "empty": Kind.EMPTY,
}


class Matches(NamedTuple):
    rows: Sequence[int]  # in rising order
    unsearched: int = 0  # records that were looked into, but are damaged or past a limit


class Matcher:
    """A filter, ready to run on blocks."""

    def __init__(self, wanted: Filter, decoding: Decoding) -> None:
        self._wanted = wanted
        self._decoding = decoding
        self._reads_content = wanted.reads_content
        self._reads_fields = wanted.reads_fields
        # What can be told without the content goes first, so that only the rows that are left get decoded.
        self._on_outside = _all(part for part in wanted.conditions if not cost(part))
        self._on_content = _all(part for part in wanted.conditions if cost(part))

    def __call__(self, block: Block, rows: Rows | None = None) -> Matches:
        """Searches `rows`, or else all. Raises SearchError if a regular expression runs away."""
        rows = rows_within(self._wanted.window, block, rows)
        rows = self._on_outside(Contents(block, rows, self._decoding), rows)
        if not self._reads_content:
            return Matches(rows)
        found: Rows = []
        unsearched = 0
        for contents in contents_of(block, rows, self._decoding):
            found = union(found, self._on_content(contents, contents.rows))
            unsearched += len(contents.unsearched(for_fields=self._reads_fields))
        return Matches(found, unsearched)


@lru_cache(maxsize=8)
def compile_filter(wanted: Filter, decoding: Decoding) -> Matcher:
    return Matcher(wanted, decoding)


def rows_within(window: Window, block: Block, rows: Rows | None = None) -> Rows:
    """Returns those of `rows`, or of all the block's, whose time is in `window`."""
    if rows is None:
        rows = range(len(block))
    if window == Window() or not rows:
        return rows
    stamps = block.timestamps
    if min(stamps) in window and max(stamps) in window:
        return rows
    inside = {stamp for stamp in set(stamps) if stamp in window}
    return [row for row in rows if stamps[row] in inside]


def _selector(node: Condition) -> _Selector:  # noqa: C901 - one case for each kind of node
    match node:
        case Text():
            return _by_text(node)
        case Holds():
            return _by_held_values(node)
        case Regex():
            return _by_regex(node)
        case Comparison():
            return _by_comparison([node])
        case Size():
            return _by_size(node)
        case Is():
            return _by_fact(node)
        case InStream():
            return _by_stream(node)
        case Element():
            return _by_element(node)
        case Grep():
            return _by_grep(node)
        case ExactHeader():
            return _by_exact_header(node)
        case Not():
            select = _selector(node.part)
            return lambda contents, rows: without(rows, select(contents, rows))
        case And():
            return _all(node.parts)
        case Or():
            return _any(node.parts)
    assert_never(node)


def _all(nodes: Iterable[Condition]) -> _Selector:
    parts = [_selector(node) for node in sorted(nodes, key=cost)]

    def select(contents: Contents, rows: Rows) -> Rows:
        for part in parts:
            rows = rows and part(contents, rows)
        return rows

    return select


def _any(nodes: Iterable[Condition]) -> _Selector:
    """Selects by any of `nodes`. A list of values, as in `id in (1, 2)`, reads its field once."""
    equalities: dict[Field, list[Comparison]] = {}
    others = []
    for node in sorted(nodes, key=cost):
        if isinstance(node, Comparison) and node.operator == "=" and not node.function:
            equalities.setdefault(node.field, []).append(node)
        else:
            others.append(node)
    parts = [*map(_by_comparison, equalities.values()), *map(_selector, others)]

    def select(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for part in parts:
            if rest := without(rows, found):
                found = union(found, part(contents, rest))
        return found

    return select


def _by_text(term: Text) -> _Selector:
    needle = Needle.typed(term.text)
    could_be_punctuation = '"' in term.text or not term.text.strip("{}:,")

    def in_headers(block: Block, rows: Rows) -> Rows:
        def holds(row: int) -> bool:
            return any(map(needle.is_in, _header_texts(block, row)))

        if could_be_punctuation:
            return list(filter(holds, needle.possible_rows(block.header_column, rows)))
        return _holding(needle, block.header_column, rows, holds)

    def select(contents: Contents, rows: Rows) -> Rows:
        found = _holding(needle, contents.column, rows, lambda row: needle.is_in(contents.text(row)))
        if len(found) * 2 > len(rows):
            rest = without(rows, found)
        else:
            rest = rows
        if rest:
            return union(found, in_headers(contents.block, rest))
        return found

    return select


def _holding(needle: Needle, column: Column, rows: Rows, holds: Callable[[int], bool]) -> Rows:
    """Returns the rows that hold the needle. Where an escape may hide or fake it, `holds` decides."""
    found = needle.rows(column, rows)
    doubtful = needle.doubtful_rows(column, rows)
    return union(without(found, doubtful), list(filter(holds, doubtful)))


def _by_held_values(term: Holds) -> _Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for value in term.values:
            found = union(found, rows_holding(value, contents, rows))
        return found

    return select


def _by_regex(term: Regex) -> _Selector:
    needles = regex_needles(term.source)

    def select(contents: Contents, rows: Rows) -> Rows:
        search = TimedSearch(term.source)

        def in_content(row: int) -> bool:
            text = contents.text(row)
            if search(text):
                return True
            # Read as one character a byte, binary content can be searched with /\xff\x00/.
            is_binary = not text.isascii() and ("\0" in text or not is_utf8(contents.column[row]))
            return is_binary and search(contents.column[row].decode("latin-1"))

        found = list(filter(in_content, passing_any(needles, contents.column, rows)))
        others = passing_any(needles, contents.block.header_column, without(rows, found))
        texts = [_header_texts(contents.block, row) for row in others]
        passing = set(filter(search, set(chain.from_iterable(texts))))
        in_headers = [row for row, held in zip(others, texts, strict=True) if not passing.isdisjoint(held)]
        return union(found, in_headers)

    return select


def _by_comparison(comparisons: Sequence[Comparison]) -> _Selector:
    """Selects by one comparison, or by several with `=` on one field, of which any will do."""
    field = comparisons[0].field
    tests = {typed: value_test(comparisons, typed=typed) for typed in (True, False)}
    sought = Sought(tests[False].needles, {typed: test.json_prefilters for typed, test in tests.items()})

    def in_content(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for holders, values, typed in content_values(field, contents, rows, sought):
            found = union(found, list(dict.fromkeys(compress(holders, tests[typed].json(values)))))
        return found

    def select(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        if field.name is not None:
            for name in contents.block.spellings(field.name):
                holders, texts = header_values(name, contents.block, rows)
                found = union(found, list(compress(holders, tests[True].texts(texts))))
        if field.paths and len(found) < len(rows):
            return union(found, in_content(contents, rows))
        return found

    return select


def _by_element(term: Element) -> _Selector:
    inner = _selector(term.part)

    def select(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for holders, values, typed in content_values(term.field, contents, rows, as_events=True):
            elements = Contents.of_json(values, typed=typed)
            passing = inner(elements, elements.rows)
            found = union(found, list(dict.fromkeys(map(holders.__getitem__, passing))))
        return found

    return select


def _by_size(term: Size) -> _Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        sizes = map(contents.block.content_column.sizes.__getitem__, rows)
        return list(compress(rows, map(OPERATORS[term.operator], sizes, repeat(term.size))))

    return select


def _by_fact(term: Is) -> _Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        if term.fact == "marked":
            return among(contents.block.marked, rows)
        if term.fact == "compressed":
            return among(contents.compressed, rows)
        return list(compress(rows, map(_KINDS[term.fact].__eq__, map(contents.kind, rows))))

    return select


def _by_stream(term: InStream) -> _Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        if fits_wildcard(contents.block.stream.lower(), term.name.lower()):
            return rows
        return []

    return select


def _by_grep(term: Grep) -> _Selector:
    needle = Needle(term.text, ignore_case=False)
    return lambda contents, rows: [
        row for row in needle.rows(contents.column, rows) if is_utf8(contents.column[row])
    ]


def _by_exact_header(term: ExactHeader) -> _Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        holders, texts = header_values(term.name, contents.block, rows)
        return list(compress(holders, map(term.value.__eq__, texts)))

    return select


def _header_texts(block: Block, row: int) -> tuple[str, ...]:
    headers = block.headers_at(row)
    return (*headers, *headers.values())
