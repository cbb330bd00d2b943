"""Finds a field's values in the headers and the content of many rows at once, as they were written."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

from k2tui.capture.block import Block
from k2tui.capture.column import Column
from k2tui.decoding.documents import value_text
from k2tui.decoding.key_values import PairLists
from k2tui.filters.contents import Contents, Documents, contents_of
from k2tui.filters.extraction import field_documents, is_extracted
from k2tui.filters.fields import Field, path_keys
from k2tui.filters.paths import (
    ANYTHING,
    FoundValues,
    Sought,
    elements_or_itself,
    flattened,
    found_values,
    header_values,
    values_in,
)
from k2tui.filters.prefilter import Rows, union, without
from k2tui.filters.templates import pattern_of
from k2tui.model import Decoding

NULL_STRING = '"null"'  # shown in its quotes, to tell it from null


class FieldValues(NamedTuple):
    values: list[tuple[str, ...]]  # for each row that was asked about; () where the field is missing
    unsearched: Rows  # the rows whose content was needed, and could not be fully decoded


class TypedValues(NamedTuple):
    found: FieldValues
    has_literals: bool  # some are numbers or booleans in JSON, which a term in quotes does not find


def field_values(field: Field, block: Block, rows: Rows, decoding: Decoding) -> list[tuple[str, ...]]:
    """Returns the field's values in each of `rows`, as written; () where it is missing."""
    return read_field(field, block, rows, decoding, split_lists=False).values


def read_field(
    field: Field, block: Block, rows: Rows, decoding: Decoding, *, split_lists: bool = True
) -> FieldValues:
    """Returns the field's values in each of `rows`. With `split_lists`, a list gives its elements."""
    return read_typed_field(field, block, rows, decoding, split_lists=split_lists).found


def read_typed_field(
    field: Field, block: Block, rows: Rows, decoding: Decoding, *, split_lists: bool = True
) -> TypedValues:
    """Does what `read_field` does, and also tells whether the values are all text."""
    found: dict[int, tuple[str, ...]] = {}
    if field.name is not None:
        for name in block.spellings(field.name):
            _gather(found, *header_values(name, block, rows))
    unsearched: Rows = []
    has_literals = False
    if field.paths:
        in_headers = set(found)
        for contents in contents_of(block, rows, decoding):
            unsearched = union(unsearched, [row for row in contents.unsearched() if row not in in_headers])
            has_literals |= _gather_from_content(
                found, field, contents, split_lists=split_lists or field.as_pattern
            )
    if field.as_pattern:
        found, has_literals = _as_patterns(found), False
    values = list(map(found.get, rows, repeat(())))
    return TypedValues(FieldValues(values, unsearched), has_literals)


def _gather_from_content(
    found: dict[int, tuple[str, ...]], field: Field, contents: Contents, *, split_lists: bool
) -> bool:
    """Adds the field's values to `found`, and returns whether any is a number or a boolean in JSON."""
    has_literals = False
    for holders, written, typed in content_values(field, contents, contents.rows):
        values = list(map(bytes, written))
        distinct = set(values)
        # In plain text, a list stands for a key that is repeated.
        if (split_lists or not typed) and any(value.startswith(b"[") for value in distinct):
            holders, written = flattened(holders, list(map(elements_or_itself, values)))
            values = list(map(bytes, written))
            distinct = set(values)
        if typed and not has_literals:
            has_literals = not all(value.startswith((b'"', b"[", b"{", b"null")) for value in distinct)
        texts = {value: _shown(value) for value in distinct}
        _gather(found, holders, list(map(texts.__getitem__, values)))
    return has_literals


def _as_patterns(found: dict[int, tuple[str, ...]]) -> dict[int, tuple[str, ...]]:
    texts = set(chain.from_iterable(found.values()))
    patterns = {text: pattern_of(text) for text in texts} | {NULL_STRING: "null"}
    return {row: tuple(map(patterns.__getitem__, row_texts)) for row, row_texts in found.items()}


def _gather(found: dict[int, tuple[str, ...]], holders: Rows, texts: list[str]) -> None:
    """Adds each text to those of its row. Rows with one text each, the usual case, cost no loop."""
    added: dict[int, tuple[str, ...]] = dict(zip(holders, zip(texts), strict=True))
    if len(added) < len(holders):
        lists: dict[int, list[str]] = {row: [] for row in added}
        for row, text in zip(holders, texts, strict=True):
            lists[row].append(text)
        added = {row: tuple(row_texts) for row, row_texts in lists.items()}
    for row in found.keys() & added.keys():
        added[row] = found[row] + added[row]
    found.update(added)


def _shown(value: bytes) -> str:
    text = value_text(value)
    if text == "null" and value != b"null":
        return NULL_STRING
    return text


def content_values(
    field: Field, contents: Contents, rows: Rows, sought: Sought = ANYTHING, *, as_events: bool = False
) -> Iterator[FoundValues]:
    """Yields the values of `field` in the content, or among the fields that are extracted from it."""
    if not is_extracted(field, contents.decoding):
        return found_values(field, contents, rows, sought, as_events=as_events)
    if not contents.block.header_names:  # or else a value may come from a header
        rows = contents.rows_holding(sought.needles, rows)
    cells = [b""] * len(contents.column)
    for row, document in zip(rows, field_documents(contents, rows, PairLists.KEPT), strict=True):
        cells[row] = document
    column = Column(cells)
    texts = contents.text_rows(rows)
    sources = [Documents(column, without(rows, texts), typed=True)]
    if as_events or path_keys(field.path):
        sources.append(Documents(column, texts, typed=False))
    return values_in(field, contents, sources, sought)
