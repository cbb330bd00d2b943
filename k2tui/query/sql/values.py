"""Turns the values in a column of an answer into a filter for the records that have them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from k2tui.decoding.documents import NUMBER
from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.filters.fields import quote
from k2tui.filters.lexer import MAX_LENGTH
from k2tui.query.sql.execution import ResultColumn
from k2tui.query.sql.plans import TableColumns
from k2tui.query.sql.schema import SqlColumn
from k2tui.query.sql.shapes import BOOLEAN, NUMBER_KINDS, KeyPath

MOST_VALUES = MAX_LENGTH // 3  # more could not fit in a filter, even with one digit each


class FilterableColumn(NamedTuple):
    """A column of an answer that is a field or a header of a table."""

    position: int  # among the answer's columns
    table: str
    field: Field
    kinds: set[str]


def field_columns(columns: Sequence[ResultColumn], tables: TableColumns) -> list[FilterableColumn]:
    """Those of an answer's `columns` that hold a field's values as they are. `tables` are those it read."""
    found = []
    for position, column in enumerate(columns):
        if column.source is None:
            continue
        source_table, source_names = column.source
        for table in sorted(tables, key=lambda name: name.lower() != source_table):
            if match := _find_leaf(tables[table], source_names):
                path, leaf = match
                field = Field.header(str(path[1])) if leaf.is_header else Field.json(path[1:])
                found.append(FilterableColumn(position, table, field, leaf.shape.kinds))
                break
    return found


def _find_leaf(columns: Sequence[SqlColumn], names: tuple[str, ...]) -> tuple[KeyPath, SqlColumn] | None:
    """The column with these names. Failing that, the only one with the last name, as `item.sku` needs."""
    leaves = list(_leaves(columns, (), ()))
    matches = [(path, leaf) for leaf_names, path, leaf in leaves if leaf_names == names]
    matches = matches or [(path, leaf) for leaf_names, path, leaf in leaves if leaf_names[-1] == names[-1]]
    if len(matches) == 1:
        return matches[0]
    return None


def _leaves(
    columns: Sequence[SqlColumn], names: tuple[str, ...], path: KeyPath
) -> Iterator[tuple[tuple[str, ...], KeyPath, SqlColumn]]:
    """Each field of single values, with its lower-case names in SQL and its path in the records."""
    for column in columns:
        if not column.path:
            continue
        own_names, own_path = (*names, column.name.lower()), (*path, *column.path)
        if column.is_leaf and column.type != "JSON":
            yield own_names, own_path, column
        elif column.element:
            yield from _leaves(column.element.members, own_names, (*own_path, None))
        else:
            yield from _leaves(column.members, own_names, own_path)


def values_term(column: FilterableColumn, values: Sequence[str | None]) -> str:
    """A filter term for the records whose field has one of the values. None is a missing or null value."""
    field = column.field
    spelled = [_spelled(value, column.kinds) for value in values if value is not None]
    choices = []
    if len(spelled) == 1:
        choices.append(f"{field}={spelled[0]}")
    elif spelled:
        choices.append(f"{field} in ({','.join(spelled)})")
    if None in values:
        choices.append(f"not {field}=*")
        if field.path is not None:  # a header is never null
            choices.append(f"{field}=null")
    term = choices[0] if len(choices) == 1 else f"({' or '.join(choices)})"
    if len(term) > MAX_LENGTH:
        raise UsageError(
            f"{field.label} has too many values for a filter, which holds {MAX_LENGTH:,} characters.",
            "Add a LIMIT or a WHERE to the query.",
        )
    return term


def _spelled(value: str, kinds: set[str]) -> str:
    """Text is quoted, so that "2.10" does not find "2.1"."""
    is_number = bool(kinds & NUMBER_KINDS and NUMBER.fullmatch(value))
    is_boolean = BOOLEAN in kinds and value in ("true", "false")
    if is_number or is_boolean:
        return value
    return quote(value)
