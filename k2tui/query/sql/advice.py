"""What an answer or an error says beside DuckDB's words: the time covered, odd columns, and near names."""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches

from k2tui.errors import SqlError
from k2tui.model import Window
from k2tui.printable import printable
from k2tui.query.captures import CapturedStream
from k2tui.query.sql.schema import EVENT_LIST, SqlColumn, Uses, walk_columns
from k2tui.query.sql.spelling import sql_name, sql_tokens
from k2tui.units import iso, plural

TableColumns = Mapping[str, Sequence[SqlColumn]]  # by the table's name

_MOST_NOTES = 4
_UNKNOWN_NAME = re.compile(
    r"""(?:Referenced (?:column|table)|column named|find key|extract field) ["'](.+?)["']"""
)


def coverage(streams: Sequence[CapturedStream], records: int, span: Callable[[Window], str]) -> str:
    """A sentence on the records that an answer is from. Streams that cover different times are told apart."""
    by_time: dict[str, list[str]] = {}
    for stream in streams:
        covered, (oldest, newest) = stream.covered or Window(), stream.capture.span or (None, None)
        since = oldest if stream.capture.first_row else covered.since_ms or oldest
        until = covered.until_ms or newest
        time = "" if since is None or until is None else f", {span(Window(since, until))}"
        by_time.setdefault(time, []).append(printable(stream.name) or "records")
    parts = "; ".join(f"{' and '.join(names)}{time}" for time, names in by_time.items())
    is_whole = all(stream.covered and not stream.caveats for stream in streams)
    return f"Covers {plural(records, 'record')} of {parts}{', no known gaps' * is_whole}." if streams else ""


def utc_span(window: Window) -> str:
    since, until = (re.sub(r"\.\d{3}", "", iso(each or 0)) for each in (window.since_ms, window.until_ms))
    return f"from {since} to {until}"


def column_notes(tables: TableColumns, uses: Uses) -> list[str]:
    """Sentences on the columns that a query reads whose name or type is not simply that of their field."""
    notes: dict[str, None] = {}
    for table, columns in tables.items():
        related = uses.adding(*_other_names(columns, uses), EVENT_LIST)
        for spelled, column in walk_columns(related.pruned(columns)):
            if not (column.name == EVENT_LIST and EVENT_LIST in uses.names):
                notes[column.note(spelled).replace("from TABLE", f"from {sql_name(table)}")] = None
    found = list(filter(None, notes))
    if len(found) > _MOST_NOTES + 1:
        found[_MOST_NOTES:] = [
            f"{len(found) - _MOST_NOTES} more columns are of such kinds. DESCRIBE shows all types."
        ]
    return found


def _other_names(columns: Sequence[SqlColumn], uses: Uses) -> set[str]:
    """The columns that were renamed, and that the user may have meant by a name in the query."""
    renamed = (each for _, each in walk_columns(columns) if each.path and each.path[-1])
    return {each.name.lower() for each in renamed if str(each.path[-1]).lower() in uses.names}


def explained(error: SqlError, text: str, tables: TableColumns, notes: Sequence[str]) -> SqlError:
    """The error with advice from the columns of the query's `tables`, or from the `notes` on them."""
    found = _UNKNOWN_NAME.search(error.message)
    if not found:
        if "VARCHAR" in error.message and not notes:
            notes = [
                "A string is not taken for a number or a time unless it is cast: x::double, x::timestamptz."
            ]
        return SqlError(error.message, " ".join(filter(None, [error.advice, *notes])), span=error.span)
    name = found[1].lower()
    span = error.span or next(
        ((each.start, each.end) for each in sql_tokens(text) if each.name == name), None
    )
    return SqlError(error.message, _near_columns(name, text, tables) or error.advice, span=span)


def _near_columns(name: str, text: str, tables: TableColumns) -> str:
    by_name: dict[str, list[str]] = {}
    for columns in tables.values():
        for spelled, column in walk_columns(columns):
            by_name.setdefault(column.name.lower(), []).append(spelled)
    # `event-type` and `http.status`, without their quotes, are read as a subtraction and a struct's member.
    near = [each for each in by_name if name in re.split(r"\W", each) and each in text.lower()]
    near = near or get_close_matches(name, by_name, cutoff=0.7)
    if spellings := list(dict.fromkeys(spelled for each in near for spelled in by_name[each])):
        return f"Did you mean {' or '.join(spellings[:3])}?"
    if f'"{name}"' in text.lower():
        return f"A string takes single quotes: '{name}'."
    if empty := [table for table, columns in tables.items() if not any(each.path for each in columns)]:
        return f"There is no record with fields in {' or '.join(empty)}, so it has only k2tui's own columns."
    return ""
