"""Keeps DuckDB from rounding a decimal unasked. It runs in a worker process.

To combine two decimals, as CASE, COALESCE and UNION do, DuckDB needs a type with the whole digits of one and
the fraction of the other. If that takes over 38 digits, it drops some of the fraction. A sum or a product is
declared with all 38 whatever it holds, so here those are declared narrower. A value that then does not fit
is an error.
"""

import re
from copy import deepcopy

from k2tui.errors import SqlError
from k2tui.query.sql import plans
from k2tui.query.sql.plans import PlanNode
from k2tui.query.sql.rewriting import PERCENTILES
from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import MAX_DECIMAL_DIGITS
from k2tui.query.sql.syntax import SyntaxTree, function_name, tree_nodes, without_places, wrap_expression

_WIDENING = {"sum", "*", "+", "-"}
_QUOTED_FRACTION = re.compile(r"[-+]?[0-9]*\.([0-9]+)")
_PROBE = "k2tui_probe_"
_MOST_ROUNDS = 5  # narrowing one expression can make the one around it finer, which takes another round


def with_exact_decimals(connection: SqlConnection, tree: SyntaxTree) -> SyntaxTree:
    """The query, with casts added if it would round without them. Raises SqlError if it still would."""
    checked = plans.with_try_casts(tree)
    plan = plans.plan_nodes(connection, checked)
    _refuse_other_rounding(plan)
    if not _drops_digits(plan):
        return tree
    narrower: dict[int, str] = {}
    for _ in range(_MOST_ROUNDS):
        plan = plans.plan_nodes(connection, _with_casts(connection, checked, narrower, probes=True))
        if plan and not _drops_digits(plan):
            return _with_casts(connection, tree, narrower, probes=False)
        narrower = _narrower_types(plan)
    raise SqlError(
        "The query combines decimals of different scales, and the finer ones would be rounded.",
        "Round the finer one with round(x, 6), or cast them to double.",
    )


def _drops_digits(plan: list[PlanNode]) -> bool:
    for value, target in plans.implicit_casts(plan):
        before = plans.decimal_scales(plans.type_of(value))
        after = plans.decimal_scales(target)
        if len(before) == len(after) and any(new < old for old, new in zip(before, after, strict=True)):
            return True
    return False


def _refuse_other_rounding(plan: list[PlanNode]) -> None:
    """Raises SqlError for a quoted number that is rounded to a column's scale, or a percentile that is."""
    for value, target in plans.implicit_casts(plan):
        text, scale = plans.text_constant(value), plans.exact_scale(target)
        if value.get("type") != "VALUE_CONSTANT" or text is None or scale is None:
            continue
        if (fraction := _QUOTED_FRACTION.fullmatch(text)) and len(fraction[1].rstrip("0")) > scale:
            raise SqlError(f"'{text}' would be rounded, since it is quoted.", "Write it without quotes.")
    for node in plan:
        if plans.called_name(node) in PERCENTILES and plans.decimal_scales(plans.type_of(node)):
            raise SqlError(
                "That percentile would be rounded to the scale of its values.",
                "Cast them first: x::double, or x::double[] for a list.",
            )


def _widening_nodes(tree: SyntaxTree) -> list[SyntaxTree]:
    """The expressions that may be declared wider than their values need."""
    nodes = tree_nodes(tree)
    return [node for node in nodes if function_name(node) in _WIDENING or node.get("class") == "CAST"]


def _with_casts(
    connection: SqlConnection, tree: SyntaxTree, types: dict[int, str], *, probes: bool
) -> SyntaxTree:
    """A copy of the query in which some widening expressions, by their numbers, are cast to `types`.

    With `probes`, each also passes through a struct, whose member's name and type then show in the plan.
    """
    copy = deepcopy(tree)
    nodes = _widening_nodes(copy)
    # Equal expressions share a number, so that one in the select list still matches one in GROUP BY.
    spellings = [without_places(plans.with_try_casts(node) | {"alias": ""}) for node in nodes]
    for node, spelling in zip(nodes, spellings, strict=True):
        number = spellings.index(spelling)
        if probes:
            member = f"{_PROBE}{number}"
            wrap_expression(connection, node, f"struct_extract(struct_pack({member} := $1), '{member}')")
        if number in types:
            wrap_expression(connection, node, f"CAST($1 AS {types[number]})")
    return copy


def _narrower_types(plan: list[PlanNode]) -> dict[int, str]:
    """For each probed decimal, a type that leaves room for the finest fraction in the plan."""
    finest = max((node["scale"] for node in plan if node.get("type") == "DECIMAL_TYPE_INFO"), default=0)
    whole_digits = max(MAX_DECIMAL_DIGITS - finest, 0)
    types = {}
    for node in plan:
        if str(node.get("first")).startswith(_PROBE) and node["second"]["id"] == "DECIMAL":
            details = plans.type_details(node["second"])
            width = min(details["width"], whole_digits + details["scale"])
            types[int(node["first"].removeprefix(_PROBE))] = f"DECIMAL({max(width, 1)},{details['scale']})"
    return types
