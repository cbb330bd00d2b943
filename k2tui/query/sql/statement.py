"""Reads a query before any record is loaded: whether it may run, and which tables and columns it reads.

It runs in a worker process.
"""

import re

from msgspec import Struct

from k2tui.errors import SqlError
from k2tui.printable import printable
from k2tui.query.sql.pattern_columns import patterned_key, with_pattern_columns
from k2tui.query.sql.sandbox import NO_FILES, sandbox, text_span
from k2tui.query.sql.shapes import MAX_NESTING
from k2tui.query.sql.syntax import (
    ONLY_SELECT,
    SyntaxTree,
    is_grouped,
    json_path_keys,
    parse_tree,
    string_constant,
    table_references,
    tree_nodes,
)
from k2tui.query.sql.uses import Uses

MAX_QUERY = 100_000  # characters
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
_UNKNOWN_PARENT = ""  # starts the path of a field that is taken from an expression, as in `items[1].sku`


class SqlStatement(Struct, frozen=True):
    text: str
    tables: dict[str, tuple[int, int] | None]  # each table that it reads, and where it is named
    uses: Uses


def read_statement(text: str) -> SqlStatement:
    """Raises SqlError unless `text` is one query that only reads tables."""
    if len(text) > MAX_QUERY:
        raise SqlError(f"The query is longer than {MAX_QUERY:,} characters.", "Put long lists in a filter.")
    if odd := re.search("[\0\ud800-\udfff]", text):  # DuckDB would take a NUL for the query's end
        raise SqlError(f"A query cannot hold {printable(odd[0])}.", "Use chr() for it.", span=odd.span())
    text = with_pattern_columns(text)
    try:
        with sandbox(alone=True) as connection:
            tree = parse_tree(connection, text)
        for node in tree_nodes(tree):
            _check(node, text)
        tables = {node["table_name"]: _span(node, text) for node in table_references(tree)}
        return SqlStatement(text, tables, _uses(tree))
    except RecursionError:
        raise SqlError("The query is nested too deeply.", "Split it up with WITH.") from None


def _span(node: SyntaxTree, text: str) -> tuple[int, int] | None:
    return text_span(text, node.get("query_location", -1), node.get("query_location_length", 1))


def _check(node: SyntaxTree, text: str) -> None:
    kind = node.get("type")
    if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _QUERY_NODES:
        raise SqlError(*ONLY_SELECT)  # a WITH can hold a COPY
    if kind == "TABLE_FUNCTION" and node["function"]["function_name"].lower() not in _TABLE_FUNCTIONS:
        advice = f"After FROM, the functions are {', '.join(_TABLE_FUNCTIONS)}."
        raise SqlError(NO_FILES, advice, span=_span(node, text))
    if node.get("function_name") == "pattern":
        advice = "Write pattern(message), or pattern(event.body) for a field of an event."
        raise SqlError("pattern() takes the name of one field.", advice, span=_span(node, text))
    if kind == "COLUMN_REF" and len(node["column_names"]) > MAX_NESTING:
        raise SqlError(
            f"Fields more than {MAX_NESTING} levels deep have no columns.",
            "Read the deeper levels as JSON, and cast the value: (a.b->>'$.c.d')::bigint",
            span=_span(node, text),
        )


def _uses(tree: SyntaxTree) -> Uses:
    nodes = list(tree_nodes(tree))
    tables = {(node["alias"] or node["table_name"]).lower() for node in nodes if _is(node, "BASE_TABLE")}
    typed_paths = {path for node in nodes for path in _paths(node) if path}
    names = {name.lower() for path in typed_paths for name in path}
    names |= set(filter(None, map(patterned_key, names)))
    whole = {path[-1].lower() for path in typed_paths}
    nested = {name.lower() for path in typed_paths for name in path[1:]}
    nested |= set(filter(None, map(patterned_key, nested)))
    nested |= {key.lower() for node in nodes for key in json_path_keys(node)}

    # A filter reads both `http.status` and `"http.status"`. Both are loaded, to see if records have both.
    for path in typed_paths:
        names.add(".".join(path).lower())
        names.add(".".join(path[1:]).lower())
        first, *rest = path[-1].lower().split(".")
        names.update([first, *rest])
        nested.update(rest)

    # In the table `http`, `http.status` may be the column `status`, or a field of the column `http`.
    paths = typed_paths | {path[1:] for path in typed_paths if len(path) > 1 and path[0].lower() in tables}
    everything = _reads_everything(nodes) or bool(whole & tables)  # a table's name reads the whole row
    return Uses(frozenset(names - {""}), frozenset(whole), frozenset(nested), frozenset(paths), everything)


def _is(node: SyntaxTree, *kinds: str) -> bool:
    return node.get("type") in kinds


def _paths(node: SyntaxTree) -> list[tuple[str, ...]]:
    """The columns that one node names, each as its names from the outermost."""
    if _is(node, "COLUMN_REF"):
        return [tuple(node["column_names"])]
    if "function_name" in node:  # `customer.city.lower()`
        return [tuple(node.get("qualified_name", {}).get("path", [])[:-1])]
    if _is(node, "ARRAY_EXTRACT", "STRUCT_EXTRACT") and (key := string_constant(node["children"][-1])):
        return [(_UNKNOWN_PARENT, key)]
    if _is(node, "JOIN"):
        return [(name,) for name in node["using_columns"]]
    if _is(node, "STAR"):
        return [(name,) for name in node["exclude_list"]]
    if node.get("show_type") == "DESCRIBE":
        return [("_headers",), ("_content",)]
    return []


def _reads_everything(nodes: list[SyntaxTree]) -> bool:
    subqueries = [node["subquery"]["node"] for node in nodes if node.get("subquery_type") == "EXISTS"]
    unread = {id(item) for subquery in subqueries for item in _unread_items(subquery)}
    unread |= {id(node) for node in nodes if _is_order_by_all(node)}
    for node in nodes:
        if _is(node, "STAR", "POSITIONAL_REFERENCE", "PIVOT") and id(node) not in unread:
            return True
        if _is(node, "JOIN") and node["ref_type"] == "NATURAL":
            return True
        if _is(node, "BASE_TABLE") and node["column_name_alias"]:
            return True
    return False


def _is_order_by_all(node: SyntaxTree) -> bool:
    """ALL is parsed as a `COLUMNS(*)` that has no place in the text. It reads only the select list."""
    return _is(node, "STAR") and node["columns"] and node["query_location_length"] == 0


def _unread_items(subquery: SyntaxTree) -> list[SyntaxTree]:
    """The `*` of `exists (select * ...)`, where only the number of rows matters."""
    items: list[SyntaxTree] = subquery.get("select_list", [])
    if len(items) != 1 or subquery["modifiers"] or is_grouped(subquery) or items[0].get("exclude_list"):
        return []
    return items
