"""Turns a block into columns of what is counted: each field's type, value and pattern.

A facet is one of those for one field, such as the type of `amount` or the pattern of `message`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from itertools import compress
from typing import Any, NamedTuple

from k2tui.filters import Field, contents_of, field_documents, function_term, term
from k2tui.filters.fields import quote
from k2tui.filters.templates import MASK, MORE, generalized, word_pattern_of
from k2tui.query.base import MatchedBlock
from k2tui.query.changes.messages import (
    Slot,
    bare_word,
    label_regex,
    opening_of,
    pattern_regex,
    slots_of,
    without_fields,
)
from k2tui.query.walker import FieldColumn, header_columns, json_columns
from k2tui.units import instant_ns

FacetValue = str | int

WHOLE_TEXT = Field.json(())
LONGEST_VALUE = 300

_BOOLEAN_TEXTS = {True: "true", False: "false"}
_DATE = re.compile(r"(?<!\d)20\d\d[-/]?[01]\d[-/]?[0-3]\d")
_NUMBER_WORD = re.compile(r"-?\d{1,15}(?:\.\d+)?[a-zA-Zµ%]{0,3}")

_LABEL = re.compile(r"(?![\d-]*\Z)[\w.@-]{2,64}")  # not a date, nor a time of day


class Aspect(IntEnum):
    TYPE = auto()
    VALUE = auto()
    PATTERN = auto()
    OPENING = auto()  # of the pattern


class Facet(NamedTuple):
    field: Field
    aspect: Aspect
    slot: Slot | None = None  # if it is a word within the field's text

    @property
    def is_label(self) -> bool:
        return self.slot is not None and self.slot.is_label

    @property
    def is_number_in_text(self) -> bool:
        return self.slot is not None and not self.slot.is_label

    def term(self, value: FacetValue | None = None) -> str:
        """Returns a filter for the records in which the facet has `value`, or any value."""
        if self.is_label and value is not None:
            return f"{self.field}~{quote(label_regex(str(value)))}"
        if self.slot:
            if value is None:
                ending = r"\d"
            else:
                ending = re.escape(str(value)) + r"(?![\w]|\.\d)"
            return f"{self.field}~{quote(self.slot.regex(ending))}"
        if value is None and self.field == WHOLE_TEXT:
            return "is:text"
        if value is None:
            return term(self.field, None)
        if self.aspect is Aspect.TYPE:
            return function_term("type", self.field, str(value))
        if self.aspect is Aspect.VALUE:
            return term(
                self.field, str(value), is_text=isinstance(value, str) and value not in ("true", "false")
            )
        if MORE in str(value):
            return f"{self.field}~{quote(pattern_regex(str(value)))}"
        return function_term("pattern", self.field, str(value))


class FacetColumn(NamedTuple):
    facet: Facet
    rows: Sequence[int]
    values: Sequence[Any]
    is_measure: bool = False  # the values are fractions, which are compared by size only


def is_a_time(value: FacetValue) -> bool:
    text = str(value)
    return instant_ns(text) is not None or _DATE.match(text) is not None


def field_columns(matched: MatchedBlock) -> tuple[list[FieldColumn], int]:
    """Returns the headers, fields and plain text of the matching rows, and how many could not be decoded."""
    block, rows = matched.block, matched.rows
    columns = list(header_columns(rows, block.headers_of(rows)))
    unsearched = 0
    for contents in contents_of(block, rows, matched.decoding):
        unsearched += len(contents.unsearched())
        columns += json_columns(contents.rows, field_documents(contents, contents.rows))
        for source in contents.sources(contents.rows, Field.json(())):
            if not source.typed:
                lines = list(map(contents.text, source.rows))
                columns.append(FieldColumn(WHOLE_TEXT, "string", source.rows, lines))
    return columns, unsearched


def facet_columns(column: FieldColumn) -> Iterator[FacetColumn]:
    field, json_type, rows, values = column
    yield FacetColumn(Facet(field, Aspect.TYPE), rows, [json_type] * len(rows))
    facet = Facet(field, Aspect.VALUE)
    if json_type == "boolean":
        yield FacetColumn(facet, rows, list(map(_BOOLEAN_TEXTS.__getitem__, values)))
    elif json_type == "string":
        yield FacetColumn(facet, rows, values)
        yield from _message_columns(field, rows, values)
    elif json_type == "number":
        yield FacetColumn(facet, rows, values, is_measure=set(map(type, values)) != {int})


def _message_columns(field: Field, rows: Sequence[int], texts: Sequence[str]) -> Iterator[FacetColumn]:
    """Yields the patterns of the texts that have words or a path. The choice never depends on other rows."""
    joined = "".join(texts)
    if " " not in joined and "/" not in joined:
        return
    prose = {text: without_fields(text) for text in set(texts) if " " in text or "/" in text}
    patterns = {text: word_pattern_of(words) for text, words in prose.items()}
    have_pattern = list(map(patterns.__contains__, texts))
    rows, texts = list(compress(rows, have_pattern)), list(compress(texts, have_pattern))
    row_patterns = list(map(patterns.__getitem__, texts))
    yield FacetColumn(Facet(field, Aspect.PATTERN), rows, list(map(_selectable, row_patterns)))
    if " " in joined:
        openings = map(opening_of, row_patterns)
        yield FacetColumn(Facet(field, Aspect.OPENING), rows, list(map(_selectable, openings)))
        if any(MASK in pattern for pattern in patterns.values()):
            yield from _slot_columns(field, rows, list(map(prose.__getitem__, texts)), row_patterns)


def _selectable(word_pattern: str) -> str:
    """Returns the form that `Facet.term` selects exactly. Its regular expression needs every word."""
    if MORE in word_pattern or MASK not in word_pattern:
        return word_pattern
    return generalized(word_pattern)


def _slot_columns(
    field: Field, rows: Sequence[int], texts: Sequence[str], patterns: Sequence[str]
) -> Iterator[FacetColumn]:
    found: dict[Slot, dict[int, str]] = defaultdict(dict)
    for row, text, slots in zip(rows, texts, map(slots_of, patterns), strict=True):
        if slots and "\n" not in text:
            words = text.split()
            for slot, place in slots:
                found[slot][row] = words[place]
    for slot, words_by_row in found.items():
        words = list(map(bare_word, words_by_row.values()))
        are_numbers = list(map(_NUMBER_WORD.fullmatch, words))
        if slot.anchor and any(are_numbers):
            yield _slot_column(field, slot, words_by_row, words, are_numbers)
        if not all(are_numbers):
            labels = map(_LABEL.fullmatch, words)
            are_labels = [label and not number for label, number in zip(labels, are_numbers, strict=True)]
            if any(are_labels):
                yield _slot_column(field, slot._replace(is_label=True), words_by_row, words, are_labels)


def _slot_column(
    field: Field, slot: Slot, rows: Iterable[int], words: Sequence[str], are_kept: Sequence[object]
) -> FacetColumn:
    kept_rows, kept_words = list(compress(rows, are_kept)), list(compress(words, are_kept))
    return FacetColumn(Facet(field, Aspect.VALUE, slot), kept_rows, kept_words)
