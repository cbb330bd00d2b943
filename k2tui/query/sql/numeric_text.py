"""Refuses a query that would order or round numbers which are held as text. It runs in a worker process.

A header, or a field such as `"9.50"`, is a text column, so that it keeps its spelling. A filter compares it
by value, but SQL would put it above `"120.00"`. The same goes for durations, and for times whose layouts
differ. To find where a query uses such a column, the column is marked with a collation, and the query's plan
is searched for the mark.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from k2tui.decoding.documents import NUMBER
from k2tui.errors import SqlError
from k2tui.query.sql import plans
from k2tui.query.sql.numerals import time_layouts
from k2tui.query.sql.plans import MARK, PlanNode, TableColumns
from k2tui.query.sql.rewriting import PERCENTILES
from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import SqlColumn, numeric_cast, walk_columns
from k2tui.query.sql.shapes import JSON, Shape, merged
from k2tui.query.sql.spelling import sql_text
from k2tui.query.sql.syntax import SyntaxTree, json_path_keys, tree_nodes, wrap_expression

_ORDERING_FUNCTIONS = {
    *("min", "max", "greatest", "least", "quantile", "quantile_disc", *PERCENTILES),
    *("list_sort", "array_sort", "list_reverse_sort", "array_reverse_sort", "list_grade_up"),
}
_ORDERING_BY_SECOND = ("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by")
_ORDER_COMPARISONS = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN", "COMPARE_NOT_BETWEEN")
_CHOICES = ("OPERATOR_COALESCE", "CASE_EXPR", "LOGICAL_UNION")


class NumericText(Struct, frozen=True):
    """Text that a query reads, and that holds numbers, durations or times: a column, or a key in JSON."""

    spelled: str
    shape: Shape
    column: SqlColumn | None = None
    json_key: str | None = None


def check_numeric_text(
    connection: SqlConnection, tree: SyntaxTree, tables: TableColumns, shapes: Sequence[Shape]
) -> None:
    """Raises SqlError, with the cast to write, if the answer could differ from the numeric one.

    `shapes` are those of the tables' streams. It leaves the tables as empty views.
    """
    texts = [*_text_columns(tables), *_json_keys(tree, shapes)]
    if not texts:
        return
    plan = _marked_plan(connection, tree, tables, texts)
    if not (any(_orderings(plan)) or _implicit_scales(plan)):
        return
    for text in texts:
        own_plan = _marked_plan(connection, tree, tables, [text])
        if any(scale < text.shape.scale for scale in _implicit_scales(own_plan)):
            raise _refusal(text, "rounded to be compared with a number")
        if any(_orderings(own_plan)) and not _sorts_by_value(text, texts, own_plan):
            example = "with 9 above 10"
            if text.shape.string_contents == "times":
                example = "and not all that are compared have the same layout and zone"
            raise _refusal(text, f"ordered letter by letter, {example}")


def _refusal(text: NumericText, harm: str) -> SqlError:
    return SqlError(
        f"{text.spelled} holds {text.shape.string_contents} as text, which would be {harm}.",
        f"Write {numeric_cast(text.spelled, text.shape)}.",
    )


def _text_columns(tables: TableColumns) -> Iterator[NumericText]:
    for columns in tables.values():
        for spelled, column in walk_columns(columns):
            if column.is_numeric_text:
                yield NumericText(spelled, column.shape, column=column)
        header_map = next((column for column in columns if column.name == "_headers"), None)
        for column in columns:
            if header_map and column.is_header and column.is_numeric_text:
                yield NumericText(f"_headers[{sql_text(str(column.key))}]", column.shape, column=header_map)


def _json_keys(tree: SyntaxTree, shapes: Sequence[Shape]) -> Iterator[NumericText]:
    """The fields of wide objects that hold numbers, and that the query takes from their JSON with `->>`."""
    keys = {found[-1] for node in tree_nodes(tree) if (found := json_path_keys(node))}
    if not keys:
        return
    waiting = [(shape, "", False) for shape in shapes]
    while waiting:
        shape, key, is_in_json = waiting.pop()
        if is_in_json and key in keys and shape.holds_amounts:
            yield NumericText(f"…->>{sql_text(key)}", shape, json_key=key)
        is_in_json = is_in_json or JSON in shape.kinds
        waiting += [(member, name, is_in_json) for name, member in shape.members.items()]
        if shape.element:
            waiting.append((shape.element, key, is_in_json))


def _marked_plan(
    connection: SqlConnection, tree: SyntaxTree, tables: TableColumns, texts: Sequence[NumericText]
) -> list[PlanNode]:
    plans.create_empty_views(connection, tables, [text.column for text in texts if text.column])
    tree = plans.with_try_casts(tree)
    json_keys = {text.json_key for text in texts}
    for node in list(tree_nodes(tree)):
        if (keys := json_path_keys(node)) and keys[-1] in json_keys:
            wrap_expression(connection, node, f"TRY_CAST($1 AS VARCHAR) COLLATE {MARK}")
    return plans.plan_nodes(connection, tree)


def _is_marked(expression: PlanNode) -> bool:
    """Whether it is marked text, or a list of that."""
    details = plans.type_details(plans.type_of(expression))
    if "child_type" in details:
        details = plans.type_details(details["child_type"])
    return bool(details.get("collation") == MARK)


def _ordered_values(node: PlanNode) -> list[PlanNode]:
    """The expressions whose values a node compares by order."""
    if "null_order" in node:  # one key of an ORDER BY
        return [node["expression"]]
    if str(node.get("comparison")).startswith(_ORDER_COMPARISONS) and "left" in node:  # a join's condition
        return [node["left"], node["right"]]
    name = plans.called_name(node)
    if name in _ORDERING_FUNCTIONS or str(node.get("type")).startswith(_ORDER_COMPARISONS):
        return list(node.get("children", []))
    if name.startswith(_ORDERING_BY_SECOND):
        return list(node["children"][1:2])
    return []


def _orderings(plan: list[PlanNode]) -> Iterator[PlanNode]:
    """The nodes that order marked text."""
    return (node for node in plan if any(map(_is_marked, _ordered_values(node))))


def _implicit_scales(plan: list[PlanNode]) -> list[int]:
    """The scale of each integer or decimal type to which DuckDB casts marked text unasked."""
    scales = [plans.exact_scale(target) for value, target in plans.implicit_casts(plan) if _is_marked(value)]
    return [scale for scale in scales if scale is not None]


def _sorts_by_value(text: NumericText, texts: Sequence[NumericText], plan: list[PlanNode]) -> bool:
    """Whether all the numbers that it is ordered among have one width, or all the times one layout."""
    compared = merged([text.shape])
    meets_other_text = any(node.get("type") in _CHOICES for node in plan)
    for node in _orderings(plan):
        if plans.called_name(node) in PERCENTILES:  # of text, these do not give a value between two others
            return False
        for value in _ordered_values(node):
            constant = plans.text_constant(value)
            if constant is not None and NUMBER.fullmatch(constant):
                compared.widths.add(len(constant.partition(".")[0]))
            elif constant is not None:
                compared.time_layouts |= time_layouts([constant])
            elif not _is_marked(value) and plans.type_of(value).get("id") == "VARCHAR":
                meets_other_text = True
    if meets_other_text:
        for other in texts:
            compared.widths |= other.shape.widths
            compared.time_layouts |= other.shape.time_layouts
    return compared.sorts_as_text
