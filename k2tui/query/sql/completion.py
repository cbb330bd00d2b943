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
    return "struct" if column.members else column.type.partition("(")[0].lower()


def complete_sql(
    text: str, cursor: int, tables: Mapping[str, Sequence[SqlColumn]], usual_table: str
) -> SqlCompletion:
    """Columns are those of the tables that the query names, or of `usual_table` until it names one."""
    tokens = list(sql_tokens(text))
    before = [each for each in tokens if each.start < cursor]
    start = end = cursor
    typed = ""
    if before and before[-1].end >= cursor and before[-1].kind != "symbol":
        if before[-1].kind not in ("word", "quoted"):
            return SqlCompletion(cursor, cursor, [])
        current = before.pop()
        is_whole = current.kind == "word" or current.text.count('"') % 2 == 0
        start, end = current.start, current.end if is_whole else cursor
        typed = text[start:cursor].strip('"').lower()
    qualifiers: list[str] = []
    while len(before) > 1 and before[-1].text == "." and before[-2].name:
        qualifiers.insert(0, before[-2].name)
        del before[-2:]
    if before and before[-1].kind == "word" and before[-1].name in _BEFORE_TABLE:
        found = [SqlSuggestion(sql_name(name), "table") for name in tables]
    elif not before and not typed:
        found = []
    else:
        found = _columns(_in_scope(tokens, tables) or {"": tables.get(usual_table, ())}, qualifiers)
        if typed and not qualifiers:
            words = [
                *map(SqlSuggestion, _PHRASES),
                *(SqlSuggestion(f"{name}(", f"{rest})") for name, rest in _FUNCTIONS.items()),
            ]
            follows_value = not before or (
                before[-1].name not in KEYWORDS and before[-1].text not in "(,=<>+-/|"
            )
            found = words + found if follows_value else found + words
    ranked = sorted(found, key=lambda each: _rank(each.text, typed))
    return SqlCompletion(start, end, [each for each in ranked if _rank(each.text, typed) < 2])


def _rank(suggestion: str, typed: str) -> int:
    """0 if it starts as typed, 1 if one of its words does, and else 2."""
    plain = suggestion.replace('"', "").lower()
    return 0 if plain.startswith(typed) else 1 if any(mark + typed in plain for mark in "._-(") else 2


def _in_scope(
    tokens: list[SqlToken], tables: Mapping[str, Sequence[SqlColumn]]
) -> dict[str, Sequence[SqlColumn]]:
    """The columns of each table that the query names, under its name and under its alias."""
    by_name = {name.lower(): columns for name, columns in tables.items()}
    words = [each.name or each.text for each in tokens if each.name != "as"]
    scope: dict[str, Sequence[SqlColumn]] = {}
    for (previous, word), following in zip(pairwise(words), [*words[2:], ""], strict=False):
        if word in by_name and previous in {*_BEFORE_TABLE, ","}:
            scope |= dict.fromkeys((word, following) if following not in KEYWORDS else (word,), by_name[word])
    return scope


def _columns(scope: Mapping[str, Sequence[SqlColumn]], qualifiers: list[str]) -> list[SqlSuggestion]:
    columns = [column for each in scope.values() for column in each]
    if qualifiers and qualifiers[0] in scope:
        columns, qualifiers = list(scope[qualifiers[0]]), qualifiers[1:]
    for name in qualifiers:
        named = [each for each in columns if each.name.lower() == name]
        # A name that no column has is most likely given to the elements of an unnested list.
        structs = named or [each.element for each in columns if each.element]
        columns = [member for each in structs for member in each.members]
    types = {spelled: short_type(each) for spelled, each in walk_columns(columns) if each.name}
    return [SqlSuggestion(*each) for each in types.items()]
