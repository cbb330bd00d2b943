"""What could come at the cursor in an unfinished query: tables, columns, functions and keywords."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from k2tui.query.sql.schema import SqlColumn, walk_columns
from k2tui.query.sql.spelling import KEYWORDS, SqlToken, sql_name, sql_tokens

_BEFORE_TABLE = {"from", "join", "describe", "summarize"}
_PHRASES = (
    *("select", "from", "where", "group by", "group by all", "order by", "having", "limit", "distinct"),
    *("desc", "join", "left join", "anti join", "using", "not exists", "between", "interval", "is null"),
    *("is not null", "like", "ilike", "filter (where", "over (partition by", "qualify", "describe"),
    *("summarize", "union all"),
)
_FUNCTIONS = {
    "count": "*",
    "sum": "x",
    "avg": "x",
    "min": "x",
    "max": "x",
    "median": "x",
    "quantile_cont": "x, 0.95",
    "approx_quantile": "x, 0.95",
    "approx_count_distinct": "x",
    "count_if": "condition",
    "arg_max": "x, by",
    "arg_min": "x, by",
    "any_value": "x",
    "list": "x",
    "string_agg": "x, ', '",
    "time_bucket": "interval 1 minute, _time",
    "date_diff": "'second', from, to",
    "epoch_ms": "x",
    "now": "",
    "unnest": "list",
    "len": "list or text",
    "contains": "list or text, x",
    "starts_with": "text, prefix",
    "regexp_extract": "text, pattern, 1",
    "regexp_matches": "text, pattern",
    "regexp_replace": "text, pattern, with",
    "split_part": "text, '/', 1",
    "lower": "text",
    "coalesce": "x, otherwise",
    "try_cast": "x as double",
    "round": "x, 2",
    "lag": "x",
    "lead": "x",
    "row_number": "",
}


class SqlSuggestion(NamedTuple):
    text: str
    detail: str = ""  # a column's type, or the rest of a call


class SqlCompletion(NamedTuple):
    """Suggestions for the text from `start` to `end`, best first."""

    start: int
    end: int
    suggestions: list[SqlSuggestion]


def short_type(column: SqlColumn) -> str:
    if column.element:
        return "list"
    if column.members:
        return "struct"
    return column.type.partition("(")[0].lower()


def complete_sql(
    text: str, cursor: int, tables: Mapping[str, Sequence[SqlColumn]], usual_table: str
) -> SqlCompletion:
    """Columns are those of the tables that the query names, or of `usual_table` until it names one."""
    tokens = list(sql_tokens(text))
    before = [token for token in tokens if token.start < cursor]
    start = end = cursor
    if before and before[-1].end >= cursor and before[-1].kind != "symbol":
        current = before.pop()
        if current.kind not in ("word", "quoted"):
            return SqlCompletion(cursor, cursor, [])
        start = current.start
        if current.text.count('"') % 2 == 0:  # an open quote would take in the rest of the query
            end = current.end
    typed = text[start:cursor].strip('"').lower()
    qualifiers: list[str] = []  # the names before a dot
    while len(before) > 1 and before[-1].text == "." and before[-2].name:
        qualifiers.insert(0, before[-2].name)
        del before[-2:]

    if before and before[-1].kind == "word" and before[-1].name in _BEFORE_TABLE:
        found = [SqlSuggestion(sql_name(name), "table") for name in tables]
    elif not before and not typed:
        found = []
    else:
        scope = _in_scope(tokens, tables) or {"": tables.get(usual_table, ())}
        found = _columns(scope, qualifiers)
        if typed and not qualifiers:
            if _expects_value(before):
                found = found + _words()
            else:
                found = _words() + found
    matching = [suggestion for suggestion in found if _rank(suggestion.text, typed) < 2]
    return SqlCompletion(start, end, sorted(matching, key=lambda suggestion: _rank(suggestion.text, typed)))


def _words() -> list[SqlSuggestion]:
    calls = [SqlSuggestion(f"{name}(", f"{arguments})") for name, arguments in _FUNCTIONS.items()]
    return [*map(SqlSuggestion, _PHRASES), *calls]


def _expects_value(before: list[SqlToken]) -> bool:
    return bool(before) and (before[-1].name in KEYWORDS or before[-1].text in "(,=<>+-/|")


def _rank(suggestion: str, typed: str) -> int:
    """0 if it starts as typed, 1 if one of its words does, and else 2."""
    plain = suggestion.replace('"', "").lower()
    if plain.startswith(typed):
        return 0
    if any(mark + typed in plain for mark in "._-("):
        return 1
    return 2


def _in_scope(
    tokens: list[SqlToken], tables: Mapping[str, Sequence[SqlColumn]]
) -> dict[str, Sequence[SqlColumn]]:
    """The columns of each table that the query names, under its name and under its alias."""
    by_name = {name.lower(): columns for name, columns in tables.items()}
    words = [token.name or token.text for token in tokens if token.name != "as"]
    scope: dict[str, Sequence[SqlColumn]] = {}
    for (previous, word), following in zip(pairwise(words), [*words[2:], ""], strict=False):
        if word in by_name and previous in {*_BEFORE_TABLE, ","}:
            scope[word] = by_name[word]
            if following not in KEYWORDS:
                scope[following] = by_name[word]
    return scope


def _columns(scope: Mapping[str, Sequence[SqlColumn]], qualifiers: list[str]) -> list[SqlSuggestion]:
    columns = [column for table in scope.values() for column in table]
    if qualifiers and qualifiers[0] in scope:
        columns, qualifiers = list(scope[qualifiers[0]]), qualifiers[1:]
    for name in qualifiers:
        named = [column for column in columns if column.name.lower() == name]
        # A name that no column has is most likely given to the elements of an unnested list.
        structs = named or [column.element for column in columns if column.element]
        columns = [member for struct in structs for member in struct.members]
    types = {spelled: short_type(column) for spelled, column in walk_columns(columns) if column.name}
    return [SqlSuggestion(spelled, kind) for spelled, kind in types.items()]
