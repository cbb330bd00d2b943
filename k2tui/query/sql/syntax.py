"""A query as DuckDB's own syntax tree, which `json_serialize_sql` gives. It runs in a worker process."""

import json
import re
from collections.abc import Iterator
from typing import Any

from k2tui.errors import SqlError
from k2tui.query.sql.sandbox import SqlConnection, located_error
from k2tui.query.sql.spelling import RESERVED, SqlToken, quoted_name, sql_tokens

SyntaxTree = dict[str, Any]

ONLY_SELECT = ("Only a SELECT can be run.", "The tables are a view of the records, and cannot be changed.")


def parse_tree(connection: SqlConnection, text: str) -> SyntaxTree:
    """Raises SqlError unless `text` is one SELECT."""
    parsed = _parse(connection, text)
    if parsed["error"] and parsed["error_type"] == "parser":
        error = located_error(parsed["error_message"], text, parsed)
        raise SqlError(
            error.message, _quoting_advice(connection, text, error) or error.advice, span=error.span
        )
    if parsed["error"] and any(token.name == "pivot" for token in sql_tokens(text)):
        raise SqlError("A PIVOT must list its values.", "Write: pivot orders on status in ('paid', 'failed')")
    if parsed["error"]:
        raise SqlError(*ONLY_SELECT)
    if not parsed["statements"]:
        raise SqlError("The query is empty.", "Try: select count(*) from records")
    if len(parsed["statements"]) > 1:
        end = semicolons(text)[0]
        raise SqlError("Only one query can be run at a time.", "Join them with WITH.", span=(end, end + 1))
    tree: SyntaxTree = parsed["statements"][0]["node"]
    return tree


def _parse(connection: SqlConnection, text: str) -> dict[str, Any]:
    serialized = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()[0][0]
    parsed: dict[str, Any] = json.loads(serialized)
    return parsed


def _quoting_advice(connection: SqlConnection, text: str, error: SqlError) -> str:
    """Says to quote a reserved word at or just before a syntax error, if that gets the parser past it."""
    if error.span is None:
        return ""
    tokens = [token for token in sql_tokens(text) if token.start <= error.span[0]]
    for token in reversed(tokens[-2:]):
        if token.kind == "word" and token.name in RESERVED and _parses_if_quoted(connection, text, token):
            return f"{token.text} is a word of SQL. If it is a field, write {quoted_name(token.text)}."
    return ""


def _parses_if_quoted(connection: SqlConnection, text: str, word: SqlToken) -> bool:
    """Whether the query parses once `word` is quoted: in this place alone, or wherever it is."""
    everywhere = [token for token in sql_tokens(text) if token.text == word.text]
    for tokens in ([word], everywhere):
        quoted = text
        for token in reversed(tokens):
            quoted = quoted[: token.start] + quoted_name(token.text) + quoted[token.end :]
        if not _parse(connection, quoted)["error"]:
            return True
    return False


def semicolons(text: str) -> list[int]:
    """The index of each `;` that ends a statement, and so is in no string, name or comment."""
    import duckdb

    data = text.encode()
    starts = [start for start, _ in duckdb.tokenize(text) if data[start : start + 1] == b";"]
    return [len(data[:start].decode()) for start in starts]


def parse_expression(connection: SqlConnection, text: str) -> SyntaxTree:
    expression: SyntaxTree = parse_tree(connection, f"SELECT {text}")["select_list"][0]
    return expression


def tree_text(connection: SqlConnection, tree: SyntaxTree) -> str:
    statements = json.dumps({"error": False, "statements": [{"node": tree}]})
    return str(connection.execute("SELECT json_deserialize_sql(?)", [statements]).fetchall()[0][0])


def tree_nodes(tree: Any) -> Iterator[SyntaxTree]:
    """Every node of a tree, or of a list of trees, with each before its children."""
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from tree_nodes(child)


def wrap_expression(connection: SqlConnection, node: SyntaxTree, template: str) -> None:
    """Changes `node` in place to the expression `template`, in which `$1` is the node as it was."""
    wrapper = parse_expression(connection, template)
    placeholder = next(child for child in tree_nodes(wrapper) if child.get("class") == "PARAMETER")
    placeholder.clear()
    placeholder.update(node, alias="")
    alias = node["alias"]
    node.clear()
    node.update(wrapper, alias=alias)


def without_places(tree: SyntaxTree) -> str:
    """A tree as text that is the same wherever in a query it was written."""
    return re.sub(r'"query_location(_length)?": [0-9]+(, )?', "", json.dumps(tree))


def function_name(node: SyntaxTree) -> str:
    """The name that a node calls, in lower case. It is empty if the node is not a call."""
    return str(node.get("function_name", "")).lower()


def string_constant(node: SyntaxTree) -> str | None:
    literal = node.get("literal", {})
    if literal.get("kind") == "STRING":
        return str(literal["text"])
    return None


def json_path_keys(node: SyntaxTree) -> list[str]:
    """The keys that a node takes from JSON, as `x->>'a'` and `json_extract(x, '$.a.b')` do."""
    if node.get("syntax_type") == "SINGLE_ARROW":
        path = string_constant(node["expr"])
    elif function_name(node).startswith(("->>", "json_extract", "json_value")) and node["arguments"]:
        path = string_constant(node["arguments"][-1]["expression"])
    else:
        return []
    if path and path.startswith(("$", "/")):
        return re.findall(r'[^$./"\[\]]+', path)
    if path:
        return [path]
    return []


def table_references(tree: Any, defined: frozenset[str] = frozenset()) -> Iterator[SyntaxTree]:
    """The references to tables, without those to a name that a WITH has `defined`."""
    if isinstance(tree, list):
        for child in tree:
            yield from table_references(child, defined)
    elif isinstance(tree, dict):
        if tree.get("type") == "BASE_TABLE" and tree["table_name"].lower() not in defined:
            yield tree
        if tree.get("type") == "RECURSIVE_CTE_NODE":
            defined |= {tree["cte_name"].lower()}
        for entry in tree.get("cte_map", {}).get("map", []):
            yield from table_references(entry["value"], defined)
            defined |= {entry["key"].lower()}
        yield from table_references([child for key, child in tree.items() if key != "cte_map"], defined)


def is_grouped(tree: SyntaxTree) -> bool:
    return bool(tree["group_sets"] or tree["aggregate_handling"] != "STANDARD_HANDLING")
