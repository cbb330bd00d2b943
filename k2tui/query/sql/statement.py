"""Reads a query with DuckDB's parser: whether it may run, what it reads, and the form in which it is run.

It runs in a worker process. A tree is DuckDB's own, as `json_serialize_sql` gives it.
"""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from msgspec import Struct

from k2tui.errors import SqlError
from k2tui.printable import printable
from k2tui.query.sql.sandbox import NO_FILES, SqlConnection, located_error, sandbox, text_span
from k2tui.query.sql.schema import ORIGIN_COLUMNS, Uses
from k2tui.query.sql.spelling import SqlToken, quoted_name, sql_tokens

SyntaxTree = dict[str, Any]

MAX_QUERY = 100_000  # characters
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
_INTERPOLATING = {"quantile_cont", "median", "mad"}
_AFTER_SELECT_LIST = "from where group having window qualify order limit offset ;".split()  # noqa: SIM905
_ONLY_SELECT = ("Only a SELECT can be run.", "The tables are a view of the records, and cannot be changed.")


class SqlStatement(Struct, frozen=True):
    text: str
    tables: dict[str, tuple[int, int] | None]  # each that it reads, and where it is named
    uses: Uses


def read_statement(text: str) -> SqlStatement:
    """Raises SqlError unless `text` is one query that only reads tables."""
    if len(text) > MAX_QUERY:
        raise SqlError(f"The query is longer than {MAX_QUERY:,} characters.", "Put long lists in a filter.")
    if odd := re.search("[\0\ud800-\udfff]", text):  # DuckDB would take a NUL for the query's end
        raise SqlError(f"A query cannot hold {printable(odd[0])}.", "Use chr() for it.", span=odd.span())
    try:
        with sandbox(alone=True) as connection:
            tree = parse_tree(connection, text)
        for node in tree_nodes(tree):
            _check(node, text)
        tables = {node["table_name"]: _span(node, text) for node in _tables(tree, set())}
        return SqlStatement(text, tables, _uses(tree))
    except RecursionError:
        raise SqlError("The query is nested too deeply.", "Split it up with WITH.") from None


def parse_tree(connection: SqlConnection, text: str) -> SyntaxTree:
    parsed = json.loads(connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()[0][0])
    if parsed["error"] and parsed["error_type"] == "parser":
        raise located_error(parsed["error_message"], text, parsed)
    if parsed["error"] and any(token.name == "pivot" for token in sql_tokens(text)):
        raise SqlError("A PIVOT must list its values.", "Write: pivot orders on status in ('paid', 'failed')")
    if parsed["error"]:
        raise SqlError(*_ONLY_SELECT)
    if not parsed["statements"]:
        raise SqlError("The query is empty.", "Try: select count(*) from records")
    if len(parsed["statements"]) > 1:
        end = next(token for token in sql_tokens(text) if token.text == ";")
        raise SqlError(
            "Only one query can be run at a time.", "Join them with WITH.", span=(end.start, end.end)
        )
    node: SyntaxTree = parsed["statements"][0]["node"]
    return node


def tree_text(connection: SqlConnection, tree: SyntaxTree) -> str:
    statements = json.dumps({"error": False, "statements": [{"node": tree}]})
    return str(connection.execute("SELECT json_deserialize_sql(?)", [statements]).fetchall()[0][0])


def tree_nodes(tree: Any) -> Iterator[SyntaxTree]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from tree_nodes(child)


def _span(node: SyntaxTree, text: str) -> tuple[int, int] | None:
    return text_span(text, node.get("query_location", -1), node.get("query_location_length", 1))


def _check(node: SyntaxTree, text: str) -> None:
    kind = node.get("type")
    if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _QUERY_NODES:
        raise SqlError(*_ONLY_SELECT)  # a WITH can hold a COPY
    if kind == "TABLE_FUNCTION" and node["function"]["function_name"].lower() not in _TABLE_FUNCTIONS:
        advice = f"After FROM, the functions are {', '.join(_TABLE_FUNCTIONS)}."
        raise SqlError(NO_FILES, advice, span=_span(node, text))


def _tables(tree: Any, defined: set[str]) -> Iterator[SyntaxTree]:
    """The references to tables, without those to a name that a WITH has `defined`."""
    if isinstance(tree, list):
        for child in tree:
            yield from _tables(child, defined)
    elif isinstance(tree, dict):
        if tree.get("type") == "BASE_TABLE" and tree["table_name"].lower() not in defined:
            yield tree
        if tree.get("type") == "RECURSIVE_CTE_NODE":
            defined = defined | {tree["cte_name"].lower()}
        for entry in tree.get("cte_map", {}).get("map", []):
            yield from _tables(entry["value"], defined)
            defined = defined | {entry["key"].lower()}
        yield from _tables([child for key, child in tree.items() if key != "cte_map"], defined)


def _uses(tree: SyntaxTree) -> Uses:
    paths: list[list[str]] = []
    tables: set[str] = set()
    everything = False
    unread: set[int] = set()
    for node in tree_nodes(tree):
        kind = node.get("type")
        if kind == "COLUMN_REF":
            paths.append(node["column_names"])
        elif "function_name" in node:  # `customer.city.lower()`
            paths.append(node.get("qualified_name", {}).get("path", [])[:-1])
        elif kind == "JOIN":
            paths += ([name] for name in node["using_columns"])
            everything |= node["ref_type"] == "NATURAL"
        elif kind == "BASE_TABLE":
            tables.add((node["alias"] or node["table_name"]).lower())
            everything |= bool(node["column_name_alias"])
        elif node.get("subquery_type") == "EXISTS":
            unread.update(map(id, _unread_stars(node["subquery"]["node"])))
        elif kind in ("STAR", "POSITIONAL_REFERENCE", "PIVOT") and id(node) not in unread:
            everything = True
            paths += ([name] for name in node.get("exclude_list", ()))
        elif node.get("show_type") == "DESCRIBE":
            paths += (["_headers"], ["_content"])
    whole = frozenset(path[-1].lower() for path in paths if path)
    names = frozenset(name.lower() for path in paths for name in path)
    return Uses(names, whole, everything or bool(whole & tables))  # a table's name reads the whole row


def _unread_stars(tree: SyntaxTree) -> list[SyntaxTree]:
    """The `*` of `exists (select * ...)`, where only the number of rows matters."""
    items = tree.get("select_list", [])
    is_plain = len(items) == 1 and not (
        tree["modifiers"] or _is_grouped(tree) or items[0].get("exclude_list")
    )
    return items if is_plain else []


def _is_grouped(tree: SyntaxTree) -> bool:
    return bool(tree["group_sets"] or tree["aggregate_handling"] != "STANDARD_HANDLING")


def _binds(connection: SqlConnection, tree: SyntaxTree) -> bool:
    import duckdb

    try:
        connection.sql(tree_text(connection, tree))
    except duckdb.Error:
        return False
    return True


def _expression(connection: SqlConnection, text: str) -> SyntaxTree:
    expression: SyntaxTree = parse_tree(connection, f"SELECT {text}")["select_list"][0]
    return expression


def first_table(tree: SyntaxTree) -> SyntaxTree | None:
    """The stream's table that a query's FROM starts with, if it starts with one."""
    table = tree.get("from_table", {})
    while table.get("type") == "JOIN":
        table = table["left"]
    return table if any(table is each for each in _tables(tree, set())) else None


def typed_names(connection: SqlConnection, text: str, names: list[str]) -> list[str]:
    """DuckDB's `names` for a query's columns, but an expression with no alias is named as it was typed."""
    items = parse_tree(connection, text).get("select_list", [])
    typed = _select_items(text)
    if not len(items) == len(typed) == len(names) or any(each["type"] == "STAR" for each in items):
        return names
    if typed and typed[0].lower().startswith(("on(", "on (")):  # DISTINCT ON
        typed[0] = names[0]
    is_named = (item["alias"] or item["type"] == "COLUMN_REF" for item in items)
    return [name if named else own for name, own, named in zip(names, typed, is_named, strict=True)]


def _select_items(text: str) -> list[str]:
    """The text of each item of the outermost select list, on one line."""
    items: list[list[SqlToken]] = []
    depth, previous = 0, ""
    for token in (each for each in sql_tokens(text) if each.kind != "comment"):
        word = "" if depth or previous in (".", "distinct", "within") else token.text.lower()
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        previous = token.text.lower()
        if word == "select" or (items and word == ","):
            items.append([])
        elif items and word in _AFTER_SELECT_LIST:
            break
        elif items and (items[0] or word not in ("distinct", "all")):
            items[-1].append(token)
    return [" ".join(text[each[0].start : each[-1].end].split()) for each in items if each]


def runnable_text(connection: SqlConnection, text: str, *, with_origins: bool) -> tuple[str, bool]:
    """Returns the query as it is run, and whether that has origins. It differs from `text` in two ways.

    Percentiles are taken in floating point, since DuckDB would cut one of decimals to their scale.
    With `with_origins`, if each row comes from one record, its stream and row follow the other columns.
    """
    original = parse_tree(connection, text)
    tree = deepcopy(original)
    calls = [node for node in tree_nodes(tree) if node.get("function_name", "").lower() in _INTERPOLATING]
    for call in calls:
        # In `percentile_cont(0.5) within group (order by x)`, the values are those of the ordering.
        holder = (call.get("order_bys", {}).get("orders") or call["arguments"])[0]
        values, addition = holder["expression"], _expression(connection, "0 + 0e0")
        addition["arguments"][0]["expression"], holder["expression"] = values, addition
        if not _binds(connection, tree):  # they are times or strings
            holder["expression"] = values
    table = first_table(tree)
    is_distinct = any(each["type"] == "DISTINCT_MODIFIER" for each in tree["modifiers"])
    if with_origins and table and not (_is_grouped(tree) or is_distinct):
        name = quoted_name(table["alias"] or table["table_name"])
        tree["select_list"] += [_expression(connection, f"{name}.{own} AS k2{own}") for own in ORIGIN_COLUMNS]
        if not (_binds(connection, tree) and _survives(connection, tree)):  # it has an aggregate
            del tree["select_list"][-2:]
    has_origins = len(tree.get("select_list", ())) > len(original.get("select_list", ()))
    return text if tree == original else tree_text(connection, tree), has_origins


def _survives(connection: SqlConnection, tree: SyntaxTree) -> bool:
    """Whether a tree is the same after DuckDB has written it as text and read it again."""

    def without_places(tree: SyntaxTree) -> str:
        return re.sub(r'"query_location(_length)?": [0-9]+(, )?', "", json.dumps(tree))

    return without_places(parse_tree(connection, tree_text(connection, tree))) == without_places(tree)
