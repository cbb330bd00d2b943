"""Notices a filter that runs without error, but that the records show to mean something else than intended.

`version=2.1` compares numbers, and so also finds the text "2.10". `before.title!=after.title` compares a
field with the text "after.title", and so finds every record.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct

from k2tui.decoding.documents import NUMBER
from k2tui.errors import FilterError
from k2tui.filters import Field, Filter, ast, read_field
from k2tui.filters.compare import shortest_number
from k2tui.filters.fields import path_keys, quote
from k2tui.filters.values import read_typed_field
from k2tui.query.base import MatchedBlock, Query
from k2tui.query.sql.spelling import sql_name

_ENOUGH_RECORDS = 5000  # for one term
_ROWS_A_BLOCK = 200
_MOST_TERMS = 8
_MOST_SPELLINGS = 5


class _Evidence(Struct):
    """What the records have shown about one term."""

    records: int = 0
    spellings: set[str] = set()  # of the term's number, in text
    is_field: bool = False  # its value names a field that could be compared with its own
    is_value: bool = False  # its value is really one that its field has


class Doubts(Struct):
    """The answer to Misreadings."""

    by_term: dict[ast.Comparison, _Evidence] = {}

    def merge(self, other: "Doubts") -> None:
        for term, theirs in other.by_term.items():
            ours = self.by_term.setdefault(term, _Evidence())
            ours.records += theirs.records
            ours.spellings |= theirs.spellings
            ours.is_field |= theirs.is_field
            ours.is_value |= theirs.is_value

    @property
    def notes(self) -> list[str]:
        spelling_notes = [
            _spellings_note(term, sorted(evidence.spellings))
            for term, evidence in self.by_term.items()
            if len(evidence.spellings) > 1
        ]
        return [*self.two_field_notes, *spelling_notes]

    @property
    def two_field_notes(self) -> list[str]:
        return [
            _two_fields_note(term)
            for term, evidence in self.by_term.items()
            if evidence.is_field and not evidence.is_value
        ]


def _spellings_note(term: ast.Comparison, spellings: list[str]) -> str:
    listed = ", ".join(map(quote, spellings[:_MOST_SPELLINGS]))
    exact = f"{term.field}{term.operator}{quote(term.value)}"
    return f"{term.value} is a number, so it equals each of {listed} in {term.field}. For one, write {exact}."


def _two_fields_note(term: ast.Comparison) -> str:
    operator = term.operator.replace("!=", "is distinct from")
    left, right = _sql_column(term.field), _sql_column(Field.parse(term.value))
    return (
        f"{term.value} is taken as text here, since a filter cannot compare two fields. "
        f"Ask in SQL: select * from records where {left} {operator} {right}"
    )


def _sql_column(field: Field) -> str:
    keys = path_keys(field.path) or [field.label]
    return ".".join(map(sql_name, keys))


class Misreadings(Query[Doubts]):
    """Looks at the matches of `wanted`. A term is dropped from later jobs once enough is known of it."""

    def __init__(self, wanted: Filter) -> None:
        terms = [
            (term, is_negated)
            for term, is_negated in ast.terms(wanted.conditions)
            if isinstance(term, ast.Comparison) and _could_be_misread(term)
        ]
        self._is_negated = {
            term: is_negated != (term.operator == "!=") for term, is_negated in terms[:_MOST_TERMS]
        }

    @property
    def is_settled(self) -> bool:
        return not self._is_negated

    def answer(self, blocks: Iterable[MatchedBlock]) -> Doubts:
        doubts = Doubts()
        for matched in blocks:
            self.add(matched, doubts)
        return doubts

    def add(self, matched: MatchedBlock, doubts: Doubts) -> None:
        if not matched.rows:
            return
        for term, is_negated in self._is_negated.items():
            evidence = doubts.by_term.setdefault(term, _Evidence())
            if _is_enough(term, evidence):
                continue
            rows = matched.rows
            if is_negated:  # its matches are the records that do not have its value
                rows = range(len(matched.block))
            evidence.records += len(rows)
            if NUMBER.fullmatch(term.value):
                evidence.spellings |= _spellings(term, matched, rows)
            else:
                _compare_fields(term, matched, rows[:_ROWS_A_BLOCK], evidence)

    def merge(self, total: Doubts, part: Doubts) -> Doubts:
        total.merge(part)
        settled = {term for term, evidence in total.by_term.items() if _is_enough(term, evidence)}
        self._is_negated = {
            term: negated for term, negated in self._is_negated.items() if term not in settled
        }
        return total


def _could_be_misread(term: ast.Comparison) -> bool:
    if term.quoted or term.function or term.operator.endswith("~"):
        return False
    if NUMBER.fullmatch(term.value):
        return term.operator in ("=", "!=")
    return _named_field(term.value) is not None


def _named_field(text: str) -> Field | None:
    with suppress(FilterError):
        return Field.parse(text)
    return None


def _is_enough(term: ast.Comparison, evidence: _Evidence) -> bool:
    """A decimal in text is watched to the end, since a new version may come at any time."""
    if evidence.is_value or len(evidence.spellings) > 1:
        return True
    may_be_version = "." in term.value and bool(evidence.spellings)
    return evidence.records >= _ENOUGH_RECORDS and not may_be_version


def _spellings(term: ast.Comparison, matched: MatchedBlock, rows: Sequence[int]) -> set[str]:
    found, has_literals = read_typed_field(term.field, matched.block, rows, matched.decoding)
    if has_literals:
        return set()  # 19.9 and 19.90 in JSON are one number
    number = shortest_number(term.value)
    return {text for text in set[str]().union(*found.values) if shortest_number(text) == number}


def _compare_fields(
    term: ast.Comparison, matched: MatchedBlock, rows: Sequence[int], evidence: _Evidence
) -> None:
    other = Field.parse(term.value)
    left_values = read_field(term.field, matched.block, rows, matched.decoding).values
    if any(term.value in values for values in left_values):
        evidence.is_value = True
        return
    right_values = read_field(other, matched.block, rows, matched.decoding).values
    # A single word may well be both a value and a name, as in `level!=error`, so it needs more evidence.
    is_path = other.name is None or len(path_keys(other.path)) > 1
    for left, right in zip(left_values, right_values, strict=True):
        if left and right:
            are_numbers = NUMBER.fullmatch(left[0]) and NUMBER.fullmatch(right[0])
            are_equal = left == right and left[0] not in ("", "null")
            evidence.is_field |= bool(is_path or are_numbers or are_equal)
