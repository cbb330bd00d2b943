"""Gathers the headers and fields of sampled records, each with the values that a filter on it would see."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
from operator import not_
from urllib.parse import unquote_plus

from k2tui.filters import Field
from k2tui.filters.compare import shortest_number
from k2tui.filters.editing import spelled_text
from k2tui.filters.fields import path_keys
from k2tui.query.sample import SampledRecord
from k2tui.query.walker import CONTAINERS, FieldColumn, header_columns, json_columns, scalar_text

LONGEST_VALUE = 900  # a longer one is known only by its pattern


class SampledField:
    """One header or field. Its path has no steps into lists, since a filter looks inside those anyway."""

    def __init__(self, field: Field, plain_text_rows: set[int]) -> None:
        self.field = field
        self.plain_text_rows = plain_text_rows  # the values found in these have no type, and so are all text
        self.rows_by_type: dict[str, set[int]] = defaultdict(set)
        self.rows_with_elements: set[int] = set()  # it is a list, and not an empty one
        self.rows_with_objects: set[int] = set()  # it is an object, or a list that holds one
        # These three have an item for each string, number, boolean or null, in the order of the rows.
        self.rows: list[int] = []
        self.texts: list[str] = []
        self.are_text: list[bool] = []  # False for a number, a boolean or null in JSON

    @property
    def present_rows(self) -> set[int]:
        return set[int]().union(*self.rows_by_type.values())

    def add(self, column: FieldColumn) -> None:
        if column.field.path and column.field.path[-1] is None:
            self.rows_with_elements.update(column.rows)
        else:
            self.rows_by_type[column.type].update(column.rows)
        if column.type == "object":
            self.rows_with_objects.update(column.rows)
        if column.type in CONTAINERS:
            return
        self.rows += column.rows
        if column.type == "string":
            self.texts += column.values
            self.are_text += [True] * len(column.rows)
        else:
            self.texts += map(scalar_text, column.values)
            self.are_text += map(self.plain_text_rows.__contains__, column.rows)

    def sort(self) -> None:
        order = sorted(range(len(self.rows)), key=self.rows.__getitem__)
        self.rows = list(map(self.rows.__getitem__, order))
        self.texts = list(map(self.texts.__getitem__, order))
        self.are_text = list(map(self.are_text.__getitem__, order))


def sampled_fields(records: Sequence[SampledRecord], fewest: int) -> dict[Field, SampledField]:
    """Returns the headers and fields that occur at least `fewest` times. A row is a place in `records`."""
    rows = range(len(records))
    headers = header_columns(rows, [record.headers for record in records])
    columns: Iterable[FieldColumn] = chain(
        (column for column in headers if len(column.rows) >= fewest),
        json_columns(rows, [record.document for record in records], fewest),
    )
    plain_text_rows = {row for row in rows if records[row].text}
    fields: dict[Field, SampledField] = {}
    for column in columns:
        if name := _without_list_steps(column.field):
            if name not in fields:
                fields[name] = SampledField(name, plain_text_rows)
            fields[name].add(column)
    for sampled in fields.values():
        sampled.sort()
    return fields


def _without_list_steps(field: Field) -> Field | None:
    """Returns None if keys alone do not reach the field, as in a list of lists."""
    if field.path is None:
        return field
    keys = path_keys(field.path)
    if not keys or (None, None) in pairwise(field.path):
        return None
    return Field.json(keys)


def value_keys(sampled: SampledField) -> Iterator[tuple[Sequence[str | None], Callable[[str], str]]]:
    """Yields a key for each value, which is the same for all that one term finds, and how to spell a key.

    A value that no term of the kind finds has None.
    """
    if any(sampled.are_text):
        yield _text_keys(sampled), spelled_text
    if not all(sampled.are_text):
        yield _literal_keys(sampled), str


def _text_keys(sampled: SampledField) -> list[str | None]:
    """Text is grouped by its spelling."""
    usable = {text for text in set(sampled.texts) if len(text) <= LONGEST_VALUE}
    if sampled.plain_text_rows:
        # In plain text, `q=a+b` also finds "a b", so it could not stand for one of them alone.
        usable -= {text for text in usable if (plain := unquote_plus(text)) != text and plain in usable}
    values = zip(sampled.texts, sampled.are_text, strict=True)
    return [text if is_text and text in usable else None for text, is_text in values]


def _literal_keys(sampled: SampledField) -> list[str | None]:
    """JSON's numbers are grouped by value, with any text that equals them: `x=7` finds 7, 7.0 and "7"."""
    shortest = {text: shortest_number(text) or text for text in set(sampled.texts)}
    literals = set(map(shortest.__getitem__, compress(sampled.texts, map(not_, sampled.are_text))))
    usable = {text: key for text, key in shortest.items() if key in literals and len(key) <= LONGEST_VALUE}
    keys = list(map(usable.get, sampled.texts))
    if "null" in usable:
        for place, (row, is_text) in enumerate(zip(sampled.rows, sampled.are_text, strict=True)):
            if is_text and keys[place] == "null" and row not in sampled.plain_text_rows:
                keys[place] = None  # `x=null` does not find the string in JSON
    return keys
