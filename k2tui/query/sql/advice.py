"""Tells the user which table or column a query's wrong name was probably meant to be."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from k2tui.errors import SqlError
from k2tui.printable import printable
from k2tui.query.sql.pattern_columns import patterned_key
from k2tui.query.sql.plans import TableColumns
from k2tui.query.sql.schema import numeric_cast, walk_columns
from k2tui.query.sql.spelling import sql_name, sql_tokens, table_name
from k2tui.query.sql.statement import SqlStatement
from k2tui.query.sql.tables import ALL_RECORDS, MATCHES, SqlTable

_UNKNOWN_NAME = re.compile(
    r"""(?:Referenced (?:column|table)|column named|find key|extract field) ["'](.+?)["']"""
)
_CAST_ADVICE = "A string is not taken for a number or a time unless it is cast: x::double, x::timestamptz."


def check_tables(statement: SqlStatement, known: Sequence[str]) -> None:
    """Raises SqlError at the first table that the query names and that is not `known`."""
    for name, span in statement.tables.items():
        if name.lower() in map(str.lower, known):
            continue
        advice = f"The tables are {', '.join(map(sql_name, known))}."
        if near := get_close_matches(name, known, 1):
            advice = f"Did you mean {sql_name(near[0])}?"
        raise SqlError(f"There is no table {name!r}.", advice, span=span)


def renamed_tables(tables: dict[str, SqlTable], named: dict[str, SqlTable]) -> Iterator[str]:
    """A sentence for each stream that the user may have meant by the name of another table."""
    for name, table in tables.items():
        own = table_name(table.streams[0].name) if table.streams else name
        if name not in (ALL_RECORDS, MATCHES, own) and own.lower() in map(str.lower, named):
            yield f"The stream {printable(own)} is the table {sql_name(name)}, since its own name is taken."


def with_advice(
    error: SqlError, statement: SqlStatement, tables: TableColumns, notes: Sequence[str]
) -> SqlError:
    """The error with advice from the columns of the query's `tables`, or from the `notes` on them."""
    if found := _UNKNOWN_NAME.search(error.message):
        name = found[1].lower()
        places = ((token.start, token.end) for token in sql_tokens(statement.text) if token.name == name)
        advice = _near_columns(name, statement.text, tables) or error.advice
        return SqlError(error.message, advice, span=error.span or next(places, None))
    if "VARCHAR" in error.message or "Could not convert string" in error.message:
        notes = list(_casts(statement, tables))[:3] or notes or [_CAST_ADVICE]
    elif error.span is None and error.advice:  # one of k2tui's own refusals, which says what to write
        return error
    return SqlError(error.message, " ".join(filter(None, [error.advice, *notes])), span=error.span)


def _casts(statement: SqlStatement, tables: TableColumns) -> Iterator[str]:
    """A sentence for each column that the query names, and that holds numbers or times as text."""
    for columns in tables.values():
        for spelled, column in walk_columns(columns):
            if column.is_numeric_text and column.name.lower() in statement.uses.whole:
                cast = numeric_cast(spelled, column.shape)
                yield column.note(spelled) or f"{spelled} is text. For its values, write {cast}."


def _near_columns(name: str, text: str, tables: TableColumns) -> str:
    if patterned_key(name):
        return "pattern() takes a field of a stream's table. Call it in the query that reads that table."
    spellings: dict[str, list[str]] = {}  # by the column's own name
    for columns in tables.values():
        for spelled, column in walk_columns(columns):
            spellings.setdefault(column.name.lower(), []).append(spelled)
    # `event-type` and `http.status`, without their quotes, are read as a subtraction and a struct's member.
    unquoted = [known for known in spellings if name in re.split(r"\W", known) and known in text.lower()]
    near = unquoted or get_close_matches(name, spellings, cutoff=0.7)
    if choices := list(dict.fromkeys(spelled for known in near for spelled in spellings[known])):
        return f"Did you mean {' or '.join(choices[:3])}?"
    if f'"{name}"' in text.lower():
        return f"A string takes single quotes: '{name}'."
    if empty := [table for table, columns in tables.items() if not any(column.path for column in columns)]:
        return f"There is no record with fields in {' or '.join(empty)}, so it has only k2tui's own columns."
    return ""
