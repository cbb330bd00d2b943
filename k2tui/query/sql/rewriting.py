"""The changes that k2tui makes to a query before it runs, and the names of its columns.

It runs in a worker process, on a connection that has the tables.
"""

from copy import deepcopy
from typing import NamedTuple

from k2tui.query.sql.plans import TableColumns
from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import ORIGIN_COLUMNS, numeric_cast
from k2tui.query.sql.spelling import SqlToken, quoted_name, sql_tokens
from k2tui.query.sql.syntax import (
    SyntaxTree,
    function_name,
    is_grouped,
    parse_expression,
    parse_tree,
    table_references,
    tree_nodes,
    tree_text,
    without_places,
    wrap_expression,
)

PERCENTILES = {"quantile_cont", "median", "mad"}  # those that can give a value between two others
_AFTER_SELECT_LIST = set("from where group having window qualify order limit offset ;".split())  # noqa: SIM905


class ColumnSource(NamedTuple):
    """A column as a query names it, in lower case."""

    table: str  # the one that it is most likely in
    names: tuple[str, ...]  # from the outermost struct


def _binds(connection: SqlConnection, tree: SyntaxTree) -> bool:
    """Whether DuckDB accepts a query's names and types."""
    import duckdb

    try:
        connection.sql(tree_text(connection, tree))
    except duckdb.Error:
        return False
    return True


def take_percentiles_as_doubles(connection: SqlConnection, tree: SyntaxTree) -> None:
    """DuckDB would cut a percentile of decimals to their scale, so that the median of 1.1 and 1.2 is 1.1."""
    for call in [node for node in tree_nodes(tree) if function_name(node) in PERCENTILES]:
        original = deepcopy(call)
        _make_ordinary_call(connection, call)
        # In `percentile_cont(0.5) within group (order by x)`, the values are those of the ordering.
        holders = call.get("order_bys", {}).get("orders") or call["arguments"]
        if holders:
            wrap_expression(connection, holders[0]["expression"], "$1 + 0e0")
        if not _binds(connection, tree):  # the values are times or strings
            call.update(original)


def _make_ordinary_call(connection: SqlConnection, call: SyntaxTree) -> None:
    """Turns `x.median()` into `median(x)`."""
    *column, name = call["qualified_name"]["path"]
    if column and column[-1].lower() not in ("main", "system"):  # those are DuckDB's own schemas
        ordinary = parse_expression(connection, f"{name}({'.'.join(map(quoted_name, column))})")
        call["arguments"] = ordinary["arguments"] + call["arguments"]
        call.update(qualified_name=ordinary["qualified_name"], schema="", catalog="")


def summarize_as_numbers(connection: SqlConnection, tree: SyntaxTree, tables: TableColumns) -> bool:
    """Has `summarize orders` read numbers that are held as text as numbers, for a right min and max.

    Returns False, and changes nothing, if the query is not a summary of a whole table.
    """
    source = tree.get("from_table", {})
    if source.get("show_type") != "SUMMARY":
        return False
    table = source["query"].get("from_table", {}).get("table_name")
    if not table:
        return False
    whole_table = parse_tree(connection, f"FROM {quoted_name(table)}")
    if without_places(source["query"]) != without_places(whole_table):
        return False
    columns = next((columns for name, columns in tables.items() if name.lower() == table.lower()), ())
    casts = [
        f"{numeric_cast(quoted_name(column.name), column.shape)} AS {quoted_name(column.name)}"
        for column in columns
        if column.is_numeric_text and not column.shape.sorts_as_text
    ]
    if casts:
        source["query"] = parse_tree(
            connection, f"SELECT * REPLACE ({', '.join(casts)}) FROM {quoted_name(table)}"
        )
    return True


def with_origins(connection: SqlConnection, tree: SyntaxTree) -> SyntaxTree | None:
    """The query with two more columns, for each row's stream and row. None unless each row is one record."""
    table = _first_table(tree)
    is_distinct = any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in tree["modifiers"])
    if table is None or is_distinct or is_grouped(tree):
        return None
    name = quoted_name(table["alias"] or table["table_name"])
    origins = [parse_expression(connection, f"{name}.{column} AS k2{column}") for column in ORIGIN_COLUMNS]
    extended = tree | {"select_list": tree["select_list"] + origins}
    if not _binds(connection, extended):  # it has an aggregate
        return None
    reparsed = parse_tree(connection, tree_text(connection, extended))
    if without_places(reparsed) != without_places(extended):  # DuckDB cannot write this query back as it was
        return None
    return extended


def _first_table(tree: SyntaxTree) -> SyntaxTree | None:
    """The stream's table that a query's FROM starts with, if it starts with one."""
    table: SyntaxTree = tree.get("from_table", {})
    while table.get("type") == "JOIN":
        table = table["left"]
    if any(table is reference for reference in table_references(tree)):
        return table
    return None


def typed_names(tree: SyntaxTree, text: str, names: list[str]) -> list[str]:
    """DuckDB's `names` for a query's columns, but an expression with no alias is named as it was typed."""
    items = tree.get("select_list", [])
    typed = _select_items(text)
    if not len(items) == len(typed) == len(names) or any(item["type"] == "STAR" for item in items):
        return names
    if typed and typed[0].lower().startswith(("on(", "on (")):  # DISTINCT ON
        typed[0] = names[0]
    for index, item in enumerate(items):
        if item["alias"] or item["type"] == "COLUMN_REF":
            typed[index] = names[index]
    return typed


def column_sources(tree: SyntaxTree, names: list[str]) -> list[ColumnSource | None]:
    """Where each of a query's columns, which have these `names`, is read from. None if it is computed."""
    references = table_references(tree)
    tables = {
        (table["alias"] or table["table_name"]).lower(): table["table_name"].lower() for table in references
    }
    first_table = next(iter(tables.values()), "")
    items = tree.get("select_list", [])
    if len(items) != len(names) or any(item["type"] == "STAR" for item in items):  # or it is a UNION
        return [ColumnSource(first_table, (name.lower(),)) for name in names]
    sources: list[ColumnSource | None] = []
    for item in items:
        path = tuple(name.lower() for name in item.get("column_names", ()))
        if not path:
            sources.append(None)
        elif len(path) > 1 and path[0] in tables:
            sources.append(ColumnSource(tables[path[0]], path[1:]))
        else:
            sources.append(ColumnSource(first_table, path))
    return sources


def _select_items(text: str) -> list[str]:
    """The text of each item of the outermost select list, on one line."""
    items: list[list[SqlToken]] = []
    depth, previous = 0, ""
    for token in sql_tokens(text):
        if token.kind == "comment":
            continue
        # A word starts a clause only outside brackets, and not in `a.from` or `is distinct from`.
        word = token.text.lower()
        if depth or previous in (".", "distinct", "within"):
            word = ""
        previous = token.text.lower()
        if token.text in ("(", "[", "{"):
            depth += 1
        elif token.text in (")", "]", "}"):
            depth -= 1

        if word == "select" or (items and word == ","):
            items.append([])
        elif items and word in _AFTER_SELECT_LIST:
            break
        elif items and (items[0] or word not in ("distinct", "all")):
            items[-1].append(token)
    return [" ".join(text[item[0].start : item[-1].end].split()) for item in items if item]
