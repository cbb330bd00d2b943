"""`pattern(FIELD)` in a query. DuckDB cannot call Python, so the patterns are loaded beside the field.

`pattern(event.body)` is then read as the column `event."pattern(body)"`.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from k2tui.filters.templates import pattern_of
from k2tui.query.sql.spelling import quoted_name, sql_tokens

CONTENT_PATTERN = "pattern(_content)"

_NAME = r'(?:[^\W\d][\w$]*+|"(?:[^"]|"")++")'
_CALL = re.compile(rf"pattern\s*+\(\s*+(?P<parents>(?:{_NAME}\.)*+)(?P<name>{_NAME})\s*+\)", re.IGNORECASE)
_COLUMN = re.compile(r"pattern\((.+)\)", re.DOTALL)


def pattern_column(key: str) -> str:
    return f"pattern({key})"


def patterned_key(name: str) -> str | None:
    """Returns `body` for `pattern(body)`, and None for any other column's name."""
    found = _COLUMN.fullmatch(name)
    if found:
        return found[1]
    return None


def with_pattern_columns(query: str) -> str:
    """Returns the query with a column in place of each call of `pattern` on a field."""
    for call, column in reversed(_calls(query)):
        query = query[: call.start()] + column + query[call.end() :]
    return query


def span_as_typed(query: str, span: tuple[int, int]) -> tuple[int, int]:
    """Returns the place in `query` of a span of `with_pattern_columns(query)`."""
    start, end = span
    for call, column in _calls(query):
        growth = len(column) - len(call[0])
        if start >= call.start() + len(column):
            start -= growth
        if end > call.start():
            end = max(end - growth, call.end())
    return start, end


def _calls(query: str) -> list[tuple[re.Match[str], str]]:
    """Returns each call with the column that replaces it."""
    if not _CALL.search(query):
        return []
    calls = []
    for token in sql_tokens(query):  # so that strings and comments are left alone
        if call := _CALL.match(query, token.start):
            name = call["name"]
            if name.startswith('"'):
                name = name[1:-1].replace('""', '"')
            calls.append((call, call["parents"] + quoted_name(pattern_column(name))))
    return calls


def patterns_of(values: Sequence[Any]) -> list[Any]:
    """Returns the pattern of each string or number. A list gives a list, and any other value None."""
    known = {text: pattern_of(text) for text in {value for value in values if type(value) is str}}
    return [known[value] if type(value) is str else _other_pattern(value) for value in values]


def _other_pattern(value: Any) -> Any:
    if type(value) is list:
        return patterns_of(value)
    if type(value) in (int, bool, Raw):
        return pattern_of(msgspec.json.encode(value).decode())
    return None
