"""Works back from a row of a grouped answer to the records that it sums up."""

import re
from collections.abc import Sequence

from msgspec import Struct

from k2tui.filters import Field, Filter, with_term, with_window
from k2tui.filters.fields import quote
from k2tui.model import Window
from k2tui.query.sql.rewriting import _first_table as first_table
from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import SqlColumn
from k2tui.query.sql.shapes import BOOLEAN, HEADERS, INTEGER, NUMBER, OBJECT, TEXT
from k2tui.query.sql.spelling import sql_text
from k2tui.query.sql.syntax import SyntaxTree, parse_tree, tree_nodes, tree_text

_PARSED_INTERVAL = re.compile(r"to_(\w+)s\((CAST\(trunc\()?CAST\('?(\d+)'? AS DOUBLE\)(?(2)\) AS \w+\))\)")


class RowGroup(Struct, frozen=True):
    query: str  # which lists the records
    table: str = ""  # if it is set, they are also just the records of that table that pass the next two
    values: list[tuple[list[str], str]] = []  # a column's names, from the outermost, and its value as text
    window: Window | None = None

    def as_filter(self, columns: Sequence[SqlColumn], table_filter: Filter) -> str | None:
        """The text of a filter for exactly these records, if there is one."""
        text = table_filter.expanded
        for names, value in self.values:
            if (term := _exact_term(names, value, columns)) is None:
                return None
            text = with_term(text, term)
        return with_window(text, self.window & table_filter.window, {}) if self.window else text


def _exact_term(names: Sequence[str], value: str, columns: Sequence[SqlColumn]) -> str | None:
    """There is none for a field of mixed types, which filters compare more loosely than SQL does."""
    if any(each.element and len(each.path) == 1 for each in columns):  # filters also look inside events
        return None
    keys: list[str | None] = []
    kinds = {OBJECT}
    for name in names:
        column = next((each for each in columns if each.name.lower() == name.lower()), None)
        if column is None or not column.path or kinds != {OBJECT}:
            return None
        keys, kinds, columns = [*keys, *column.path], column.shape.kinds, column.members
    field = Field.header(str(keys[1])) if tuple(keys[:1]) == HEADERS else Field.json(keys[1:])
    if kinds == {TEXT}:
        return f"{field}={quote(value)}"
    return f"{field}={value}" if kinds == {BOOLEAN} or kinds <= {INTEGER, NUMBER} else None


def row_group(connection: SqlConnection, text: str, values: list[str | None]) -> RowGroup | None:
    """The group behind the row of the query `text` that has these `values`, if that is well defined."""
    tree = parse_tree(connection, text)
    table = first_table(tree)
    keys = _group_keys(connection, tree, len(values)) if table else None
    if table is None or keys is None:
        return None
    conditions = [_spelled(connection, tree["where_clause"])] if tree["where_clause"] else []
    is_plain = tree["from_table"] is table and not conditions
    fields, window = [], None
    for index in keys:
        key, value = tree["select_list"][index], values[index]
        spelled = _spelled(connection, key)
        conditions.append(f"{spelled} {'IS NULL' if value is None else '= ' + sql_text(value)}")
        if value is not None and key["type"] == "COLUMN_REF":
            names, table_name = key["column_names"], table["alias"] or table["table_name"]
            fields.append(
                (names[1:] if names[1:] and names[0].lower() == table_name.lower() else names, value)
            )
        elif value is not None and not window and (width := _bucket_width(spelled)):
            start = f"{sql_text(value)}::TIMESTAMPTZ"
            bounds = connection.execute(f"SELECT epoch_ms({start}), epoch_ms({start} + {width})")
            window = Window(*bounds.fetchall()[0])
        else:
            is_plain = False
    source = {key: tree[key] for key in ("from_table", "cte_map")}
    query = tree_text(connection, parse_tree(connection, "SELECT *") | source)
    query += "\nWHERE " + "\n  AND ".join(conditions) if conditions else ""
    return RowGroup(query, table["table_name"].lower() if is_plain else "", fields, window)


def _spelled(connection: SqlConnection, expression: SyntaxTree) -> str:
    select = parse_tree(connection, "SELECT 1") | {"select_list": [expression | {"alias": ""}]}
    return _PARSED_INTERVAL.sub(r"INTERVAL \3 \1", tree_text(connection, select).removeprefix("SELECT "))


def _bucket_width(spelled: str) -> str:
    """The interval of an expression that rounds `_time` down, or an empty string."""
    if found := re.fullmatch(
        r"time_bucket\((INTERVAL \d+ \w+|CAST\('[^']*' AS INTERVAL\)), _time\)", spelled
    ):
        return found[1]
    found = re.fullmatch(r"date_trunc\('(second|minute|hour|day)', _time\)", spelled)
    return f"INTERVAL 1 {found[1]}" if found else ""


def _group_keys(connection: SqlConnection, tree: SyntaxTree, width: int) -> list[int] | None:
    """The places in the select list of all that a query groups by. None if one is not in it."""
    items = tree["select_list"]
    calls = [{node.get("function_name", "").lower() for node in tree_nodes(item)} for item in items]
    is_windowed = [any(node.get("class") == "WINDOW" for node in tree_nodes(item)) for item in items]
    has_star = any(item["type"] == "STAR" for item in items)
    if has_star or len(items) != width or len(tree["group_sets"]) > 1 or tree["sample"]:
        return None
    if any("unnest" in each for each in calls):
        return None
    if not tree["group_sets"]:  # GROUP BY ALL, DISTINCT, or one total
        listing = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
        aggregates = {name for (name,) in connection.execute(listing).fetchall()}
        return [index for index, each in enumerate(calls) if not (each & aggregates or is_windowed[index])]
    places = {str(index + 1): index for index in range(width)}
    places |= {item["alias"].lower(): index for index, item in enumerate(items)}
    places |= {_spelled(connection, item).lower().strip('"'): index for index, item in enumerate(items)}
    keys = [places.get(_spelled(connection, each).lower().strip('"')) for each in tree["group_expressions"]]
    return None if None in keys else [key for key in keys if key is not None]
