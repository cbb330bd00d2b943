"""Refuses a query in which a name would read other values than the user means. It runs in a worker."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, permutations

from k2tui.errors import SqlError
from k2tui.query.sql import plans
from k2tui.query.sql.plans import TableColumns
from k2tui.query.sql.sandbox import SqlConnection
from k2tui.query.sql.schema import EVENT_LIST, WHOLE_JSON, SqlColumn, walk_columns
from k2tui.query.sql.shapes import BATCH, CONTENT, Shape, merged
from k2tui.query.sql.spelling import column_name, quoted_name, sql_name
from k2tui.query.sql.syntax import SyntaxTree, function_name, tree_nodes
from k2tui.query.sql.uses import Uses
from k2tui.query.sql.views import StreamFiles, loaded_columns, select_records, view_columns

Names = tuple[str, ...]  # of a column and the structs that hold it, from the outermost


def check_case(columns: Sequence[SqlColumn], uses: Uses) -> None:
    """SQL ignores case, so of the keys `UserId` and `userId`, either spelling reads the first one's column.

    Raises SqlError unless the query spells such a name as the key of the column that it reads.
    """
    groups = {"": [column for column in columns if not column.is_header]}  # siblings, by their parent
    for spelled, column in walk_columns(columns):
        if column.members:
            groups[f"{spelled}."] = list(column.members)
    struct_names = {column.name.lower() for _, column in walk_columns(columns) if column.members} - {""}
    for prefix, siblings in groups.items():
        for first, later in _case_pairs(siblings):
            for name in _names_typed_under(prefix, uses, struct_names):
                if name.lower() == first.name.lower() and name != first.name:
                    raise _case_refusal(prefix, first, later)


def _case_pairs(siblings: Sequence[SqlColumn]) -> Iterator[tuple[SqlColumn, SqlColumn]]:
    """Each column that was given a suffix for its case, after the column that kept the name."""
    by_name = {column.name.lower(): column for column in siblings if column.key is not None}
    for column in siblings:
        first = by_name.get(column_name(column.key or "").lower())
        if column.key and first and first is not column and first.key != column.key:
            yield first, column


def _names_typed_under(prefix: str, uses: Uses, struct_names: set[str]) -> Iterator[str]:
    """The names in the query that may be members of the struct `prefix`, or columns if that is empty."""
    for path in uses.paths:
        if not prefix:
            yield path[0]
        for parent, name in pairwise(path):
            is_alias = parent.lower() not in struct_names
            if is_alias or f".{prefix.lower()}".endswith(f".{sql_name(parent.lower())}."):
                yield name


def _case_refusal(prefix: str, first: SqlColumn, later: SqlColumn) -> SqlError:
    first_key, later_key = quoted_name(first.name), quoted_name(column_name(str(later.key)))
    return SqlError(
        f"The records have the keys {first_key} and {later_key}, and SQL ignores case.",
        f"Write {prefix}{sql_name(first.name)} for {first_key}, "
        f"or {prefix}{sql_name(later.name)} for {later_key}.",
    )


def check_shared_names(
    connection: SqlConnection, tree: SyntaxTree, table: str, streams: Sequence[StreamFiles], uses: Uses
) -> None:
    """In a filter, `http.status` is a header, a top-level key and a path. In SQL, those are three columns.

    Raises SqlError if the query names one of them, and some record has only one that it does not name.
    It also does if the query tests a field as a filter would, and some record's header has another value.
    """
    by_filter_name: dict[str, list[Names]] = {}
    for names, filter_name in _filter_names(loaded_columns(streams, uses)):
        by_filter_name.setdefault(filter_name, []).append(names)
    typed = {tuple(name.lower() for name in path) for path in uses.paths}
    tested = set(_tested_names(tree))
    for alike in by_filter_name.values():
        for named, other in permutations(alike, 2):
            if named[0].startswith("h:") or _lowered(named) not in typed or _lowered(other) in typed:
                continue
            if f"h:{other[0].lower()}" in uses.names:
                continue
            first, second = _spelled(named), _spelled(other)
            has_row = partial(_has_row, connection, table, streams, {named, other})
            if has_row(f"{second} IS NOT NULL AND {first} IS NULL"):
                raise SqlError(
                    f"Some records have {first}, and others have {second} in its place.",
                    f"A filter reads both. Write coalesce({first}, {second}).",
                )
            if other[0].startswith("h:") and named[0].lower() in tested and has_row(_differ(first, second)):
                raise SqlError(
                    f"Some records have a field and a header named {first}, with different values.",
                    f"A filter tests both. Write {quoted_name('.' + named[0])} for the field, "
                    f"and {second} for the header.",
                )


def _tested_names(tree: SyntaxTree) -> Iterator[str]:
    """The lower-case names of the columns that the query compares with a constant."""
    for node in tree_nodes(tree):
        if str(node.get("type")).startswith("COMPARE_") or "~~" in function_name(node):  # `~~` is LIKE
            parts = list(tree_nodes(node))
            if any(part.get("class") == "CONSTANT" for part in parts):
                yield from (part["column_names"][-1].lower() for part in parts if "column_names" in part)


def _differ(field: str, header: str) -> str:
    """The condition that they differ both as text and as numbers."""
    same_number = f"try_cast({field} AS DOUBLE) = try_cast({header} AS DOUBLE)"
    return f"{field}::VARCHAR <> {header} AND ({same_number}) IS NOT TRUE"


def _filter_names(
    columns: Sequence[SqlColumn], names: Names = (), keys: Names = ()
) -> Iterator[tuple[Names, str]]:
    """Each column that holds one value, with the bare name by which a filter finds it."""
    for column in columns:
        if column.key is None:
            continue
        if column.is_leaf:
            yield (*names, column.name), ".".join([*keys, column.key])
        elif "." not in column.key:
            yield from _filter_names(column.members, (*names, column.name), (*keys, column.key))


def _has_row(
    connection: SqlConnection, table: str, streams: Sequence[StreamFiles], read: set[Names], condition: str
) -> bool:
    """Whether a record meets a condition on the columns `read`."""
    paths = frozenset(map(_lowered, read))
    names = frozenset(name for path in paths for name in path)
    columns = view_columns(streams, Uses(names, nested=names, paths=paths))
    records = select_records(connection, table, streams, columns)
    return bool(connection.execute(f"SELECT 1 FROM ({records}) WHERE {condition} LIMIT 1").fetchall())


def _lowered(names: Names) -> Names:
    return tuple(name.lower() for name in names)


def _spelled(names: Names) -> str:
    return ".".join(map(sql_name, names))


def check_events(
    connection: SqlConnection,
    tree: SyntaxTree,
    tables: TableColumns,
    shapes: dict[str, Shape],
    uses: Uses,
) -> None:
    """A filter finds a field in each event of a record that is a list, but its column is NULL there.

    Raises SqlError if the query reads such a column. `shapes` are the tables'. It replaces the tables' views.
    """
    for table, columns in tables.items():
        events = shapes[table].member(CONTENT[0]).member(None)
        for column, names in _fields_also_in(events, columns, uses):
            # The name may be only an alias, as in `select event.ms as ms`.
            if plans.reads_column(connection, tree, tables, column):
                raise SqlError(
                    f"Some records are lists of events that have {_spelled(names)}, "
                    "which its column leaves out.",
                    f"Write event.{_spelled(names)}, with: "
                    f"from {sql_name(table)}, unnest({EVENT_LIST}) t(event). That has a row for each event.",
                )


def _fields_also_in(
    events: Shape, columns: Sequence[SqlColumn], uses: Uses
) -> Iterator[tuple[SqlColumn, Names]]:
    """Each column that the query may name and that `events` have too, with the names of the field."""
    fields = {
        column.name.lower(): column
        for column in columns
        if column.key is not None and column.name != EVENT_LIST and column.path[:1] != BATCH
    }
    for first, *rest in sorted(uses.paths):
        column = fields.get(first.lower())
        if column is None or first.lower().startswith("h:"):
            continue
        shape = _with_elements(events).member(column.key)
        for name in rest:
            members = _with_elements(shape).members
            shape = merged(members[key] for key in members if column_name(key).lower() == name.lower())
        if shape.kinds:
            yield column, (column.name, *rest)


def _with_elements(shape: Shape) -> Shape:
    """Adds the values in its lists, at any depth, since a filter's path passes through lists."""
    if shape.element is None:
        return shape
    return merged([shape, _with_elements(shape.element)])


def check_wide_objects(connection: SqlConnection, tree: SyntaxTree, tables: TableColumns) -> None:
    """Raises SqlError if a query reads a wide object as JSON or text, and also names its fields.

    The object is then a struct of only the named fields, so its JSON would lack the others.
    """
    wide = [
        spelled
        for columns in tables.values()
        for spelled, column in walk_columns(columns)
        if column.name == WHOLE_JSON
    ]
    if not wide:
        return
    for node in plans.plan_nodes(connection, tree):
        if plans.called_name(node) not in ("__cast", "to_json") or plans.type_of(node)["id"] != "VARCHAR":
            continue
        if any(part.get("first") == WHOLE_JSON for part in tree_nodes(plans.type_of(node["children"][0]))):
            name = wide[0].removesuffix(f".{WHOLE_JSON}")
            raise SqlError(
                f"{name} is a struct in this query, which names some of its fields.",
                f"Write {name}.KEY for a field, or {wide[0]} for its whole JSON.",
            )
