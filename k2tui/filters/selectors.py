"""For each kind of term, a function that picks the rows that meet it."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain, compress, repeat

from k2tui.capture.block import Block
from k2tui.capture.column import Column
from k2tui.decoding import Kind
from k2tui.filters.comparisons import OPERATORS, check_for, regex_needles
from k2tui.filters.contents import Contents
from k2tui.filters.needle import Needle
from k2tui.filters.rows import Rows, union, without
from k2tui.filters.sieves import Sieve
from k2tui.filters.timed import TimedSearch
from k2tui.filters.tree import Comparison, ExactHeader, Grep, Is, Regex, Size, Text
from k2tui.filters.values import header_values, json_values, logfmt_rows, logfmt_values, possible_paths

Selector = Callable[[Contents, Rows], Rows]

_KINDS = {
    "json": Kind.JSON,
    "badjson": Kind.BAD_JSON,
    "text": Kind.TEXT,
    "binary": Kind.BINARY,
    "empty": Kind.EMPTY,
}


def by_text(term: Text) -> Selector:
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
        rest = without(rows, found) if len(found) * 2 > len(rows) else rows
        return union(found, in_headers(contents.block, rest)) if rest else found

    return select


def _holding(needle: Needle, column: Column, rows: Rows, holds: Callable[[int], bool]) -> Rows:
    """The stored bytes decide, but `holds` does for a row in which an escape may hide or fake the text."""
    found = needle.rows(column, rows)
    doubtful = needle.doubtful_rows(column, rows)
    return union(without(found, doubtful), list(filter(holds, doubtful)))


def by_regex(term: Regex) -> Selector:
    needles = regex_needles(term.source)

    def select(contents: Contents, rows: Rows) -> Rows:
        search = TimedSearch(term.source)

        def in_content(row: int) -> bool:
            text = contents.text(row)
            if search(text):
                return True
            # Read as one character a byte, binary content can be searched with /\xff\x00/.
            is_binary = not text.isascii() and ("\0" in text or not _is_utf8(contents.column[row]))
            return is_binary and search(contents.column[row].decode("latin-1"))

        found = list(filter(in_content, _possible(needles, contents.column, rows)))
        others = _possible(needles, contents.block.header_column, without(rows, found))
        texts = [_header_texts(contents.block, row) for row in others]
        passing = set(filter(search, set(chain.from_iterable(texts))))
        return union(
            found, [row for row, each in zip(others, texts, strict=True) if not passing.isdisjoint(each)]
        )

    return select


def by_comparison(comparisons: Sequence[Comparison]) -> Selector:
    """One comparison, or several with `=` on one field, of which any will do."""
    field, check = comparisons[0].field, check_for(comparisons)

    def in_content(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for path in possible_paths(field, contents):
            holders, values = json_values(path, contents, _possible(check.json_sieves, contents.column, rows))
            passing = compress(holders, check.json(values))
            found = union(found, list(dict.fromkeys(passing) if None in path else passing))
        if field.name is not None and (rows := logfmt_rows(field.name, contents, rows)):
            holders, texts = logfmt_values(
                field.name, contents, _possible(check.needles, contents.column, rows)
            )
            found = union(found, list(dict.fromkeys(compress(holders, check.texts(texts)))))
        return found

    def select(contents: Contents, rows: Rows) -> Rows:
        found: Rows = []
        for name in contents.block.spellings(field.name) if field.name is not None else ():
            holders, texts = header_values(name, contents.block, rows)
            found = union(found, list(compress(holders, check.texts(texts))))
        return union(found, in_content(contents, rows)) if field.paths and len(found) < len(rows) else found

    return select


def by_size(term: Size) -> Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        sizes = map(contents.block.content_column.sizes.__getitem__, rows)
        return list(compress(rows, map(OPERATORS[term.operator], sizes, repeat(term.size))))

    return select


def by_fact(term: Is) -> Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        if term.fact == "compressed":
            return (
                [row for row in rows if contents.transformed[row].compressed] if contents.transformed else []
            )
        return list(compress(rows, map(_KINDS[term.fact].__eq__, map(contents.kind, rows))))

    return select


def by_grep(term: Grep) -> Selector:
    needle = Needle(term.text, ignore_case=False)
    return lambda contents, rows: [
        row for row in needle.rows(contents.column, rows) if _is_utf8(contents.column[row])
    ]


def by_exact_header(term: ExactHeader) -> Selector:
    def select(contents: Contents, rows: Rows) -> Rows:
        holders, texts = header_values(term.name, contents.block, rows)
        return list(compress(holders, map(term.value.__eq__, texts)))

    return select


def _possible(sieves: Sequence[Sieve], column: Column, rows: Rows) -> Rows:
    return reduce(union, [sieve.possible_rows(column, rows) for sieve in sieves]) if sieves else rows


def _header_texts(block: Block, row: int) -> tuple[str, ...]:
    headers = block.headers_at(row)
    return (*headers, *headers.values())


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
