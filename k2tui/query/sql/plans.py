"""A query as DuckDB's plan, which gives the type of every expression and each cast that DuckDB adds.

A plan is made without reading any record. It runs in a worker process.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import SqlColumn
from k2tui.query.sql.spelling import quoted_name
from k2tui.query.sql.syntax import SyntaxTree, tree_nodes, tree_text
from k2tui.query.sql.views import create_view

PlanNode = dict[str, Any]
PlanType = dict[str, Any]
TableColumns = Mapping[str, Sequence[SqlColumn]]  # by the table's name

# A collation that changes nothing. DuckDB carries it from a column to all text that is made from the column.
MARK = "posix"
_SOUGHT_COLUMN = "k2tui: the sought column"


def create_empty_views(
    connection: SqlConnection, tables: TableColumns, marked: Collection[SqlColumn] = ()
) -> None:
    """Makes tables with the right types and no rows. The `marked` text columns get the collation MARK."""
    marked_ids = set(map(id, marked))
    for name, columns in tables.items():
        values = [f"{_null_of(column, marked_ids)} AS {quoted_name(column.name)}" for column in columns]
        create_view(connection, name, f"SELECT {', '.join(values)} LIMIT 0")


def _null_of(column: SqlColumn, marked_ids: set[int]) -> str:
    if column.element:
        return f"[{_null_of(column.element, marked_ids)}]"
    if column.members:
        members = [
            f"{quoted_name(member.name)} := {_null_of(member, marked_ids)}" for member in column.members
        ]
        return f"struct_pack({', '.join(members)})"
    if id(column) not in marked_ids:
        return f"NULL::{column.type}"
    text = f"(NULL::VARCHAR COLLATE {MARK})"
    if column.name == "_headers":
        return f"map([''], [{text}])"
    return text


def with_try_casts(tree: SyntaxTree) -> SyntaxTree:
    """A copy with TRY_CAST for each cast that the user wrote, so that a plan tells them from DuckDB's."""
    copy = deepcopy(tree)
    for node in tree_nodes(copy):
        if node.get("class") == "CAST":
            node["try_cast"] = True
    return copy


def reads_column(
    connection: SqlConnection, tree: SyntaxTree, tables: TableColumns, sought: SqlColumn
) -> bool:
    """Whether the query's rows may depend on a column. It replaces the tables' views.

    Each column becomes a value that DuckDB cannot foresee, so that it drops only those that nothing reads.
    """
    for name, columns in tables.items():
        values = []
        for number, column in enumerate(columns):
            label = _SOUGHT_COLUMN if column is sought else number
            values.append(f"('{label}' || range)::{column.type} AS {quoted_name(column.name)}")
        create_view(connection, name, f"SELECT {', '.join(values)} FROM range(2)")
    plan = plan_nodes(connection, tree, optimize=True)
    return not plan or any(node.get("value") == _SOUGHT_COLUMN for node in plan)


def plan_nodes(connection: SqlConnection, tree: SyntaxTree, *, optimize: bool = False) -> list[PlanNode]:
    """Every node of the query's plan. There are none if the query is wrong, which running it will report."""
    request = f"SELECT json_serialize_plan(?, optimize := {optimize})"
    serialized = connection.execute(request, [tree_text(connection, tree)]).fetchall()[0][0]
    return list(tree_nodes(json.loads(serialized).get("plans")))


def implicit_casts(plan: list[PlanNode]) -> Iterator[tuple[PlanNode, PlanType]]:
    """Each value that DuckDB converts unasked, and the type that it gets."""
    for node in plan:
        if node.get("type") == "OPERATOR_CAST" and not node["function_data"]["try_cast"]:
            yield node["children"][0], node["return_type"]


def called_name(node: PlanNode) -> str:
    """The function or aggregate that a node calls, or an empty string."""
    if "qname" in node:
        return str(node["qname"]["path"][-1])
    return ""


def type_of(expression: PlanNode) -> PlanType:
    found: PlanType = expression.get("return_type") or expression.get("value", {}).get("type", {})
    return found


def type_details(plan_type: PlanType) -> dict[str, Any]:
    return plan_type.get("type_info") or {}


def decimal_scales(plan_type: PlanType) -> list[int]:
    """The scale of a decimal, or of each decimal in a list or struct."""
    return [node["scale"] for node in tree_nodes(plan_type) if node.get("type") == "DECIMAL_TYPE_INFO"]


def exact_scale(plan_type: PlanType) -> int | None:
    """How many digits an integer or decimal type keeps after the point. None for any other type."""
    if plan_type.get("id") == "DECIMAL":
        return int(type_details(plan_type)["scale"])
    if plan_type.get("id", "").endswith(("INT", "INTEGER")):
        return 0
    return None


def text_constant(expression: PlanNode) -> str | None:
    """The value of a string in the query, whether or not it has been cast."""
    while expression.get("type") == "OPERATOR_CAST":
        expression = expression["children"][0]
    value = expression.get("value", {}).get("value")
    if isinstance(value, str):
        return value
    return None
