"""Works out a table's columns from the values that its records hold.

Values are stored apart by kind: a field's integers in one Parquet column, its strings in another. So a field
that changes type needs nothing rewritten. A table is a view that joins the kinds in a type that fits all.
"""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.query.sql.spelling import column_name, quoted_name, sql_name

# The kinds of stored value. NUMBER is the text of a number that is no 64-bit integer.
INTEGER, NUMBER, TEXT, BOOLEAN, OBJECT, LIST, JSON = "intbolj"
_SCALARS = {INTEGER: "numbers", NUMBER: "numbers", TEXT: "strings", BOOLEAN: "booleans"}

KeyPath = tuple[str | None, ...]  # HEADERS or CONTENT, then keys, with None for the elements of a list
HEADERS: KeyPath = ("headers",)
CONTENT: KeyPath = ("content",)
EVENTS: KeyPath = ("events",)  # only in a set of wide paths, where it stands for content that is a list

OWN_COLUMNS = {
    "_time": "TIMESTAMPTZ",
    "_stream": "VARCHAR",
    "_row": "BIGINT",
    "_size": "BIGINT",
    "_headers": "MAP(VARCHAR, VARCHAR)",
    "_content": "VARCHAR",
}
BULKY_COLUMNS = frozenset({"_headers", "_content"})  # they repeat the others, so are loaded only if named
ORIGIN_COLUMNS = ("_stream", "_row")  # they say which record a row is
OTHER_VALUE, OTHER_LIST, EVENT_LIST = "_value", "_list", "_events"

MAX_COLUMNS = 1000
MAX_NESTED_COLUMNS = 300
MAX_NESTING = 16
_DECIMAL_DIGITS = 38
_LONGEST_FRACTION = 12  # longer ones are binary floats that were printed, and their products would overflow


class Shape(Struct):
    """The values seen at one path."""

    kinds: set[str] = field(default_factory=set)
    members: dict[str, "Shape"] = field(default_factory=dict)
    element: "Shape | None" = None
    digits: int = 0  # the most before a number's point
    scale: int = 0  # the most after it
    fits_double: bool = True  # whether a double holds each number with no digit changed

    def absorb(self, other: "Shape") -> None:
        self.kinds |= other.kinds
        self.digits, self.scale = max(self.digits, other.digits), max(self.scale, other.scale)
        self.fits_double &= other.fits_double
        for key, member in other.members.items():
            (self.members.get(key) or self.members.setdefault(key, Shape())).absorb(member)
        if other.element:
            self.element = self.element or Shape()
            self.element.absorb(other.element)

    def member(self, key: str | None) -> "Shape":
        return (self.element if key is None else self.members.get(key)) or Shape()

    def without_lists(self) -> "Shape":
        return replace(self, kinds=self.kinds - {LIST}, element=None)


def merged(shapes: Iterable[Shape]) -> Shape:
    total = Shape()
    for shape in shapes:
        total.absorb(shape)
    return total


def stored_name(kind: str, path: KeyPath) -> str:
    """The Parquet column for one kind of value at a path. Keys cannot be used: DuckDB ignores case."""
    return kind + blake2b(ascii(path).encode(), digest_size=8).hexdigest()


def keys_of(path: KeyPath) -> KeyPath:
    """The path under which a value is listed as wide. It is the same inside a list and outside one."""
    keys = tuple(step for step in path if step is not None)
    return EVENTS if keys == CONTENT and path != CONTENT else keys


def wide_paths(records: Shape) -> set[KeyPath]:
    """The paths with too many fields for a column each, as when ids are used as keys.

    A nested one is stored as JSON. Of wide HEADERS or CONTENT, only the fields that a query names are stored.
    """
    wide: set[KeyPath] = set()

    def width(shape: Shape, path: KeyPath) -> int:
        count = sum(width(member, (*path, key)) for key, member in shape.members.items())
        count += width(shape.element, (*path, None)) if shape.element else 0
        if count <= column_limit(path):
            return count or 1
        wide.add(keys_of(path))
        return 1

    for key, shape in records.members.items():
        width(shape, (key,))
    return wide


def column_limit(path: KeyPath) -> int:
    return MAX_COLUMNS if len(path) == 1 else MAX_NESTED_COLUMNS


def is_split_at(shape: Shape, keys: KeyPath) -> bool:
    """Whether a shape has values at a nested wide path that are not stored as JSON."""
    if keys == EVENTS:
        return LIST in shape.member(CONTENT[0]).kinds
    if not keys:
        return bool(shape.kinds - {JSON})
    in_list = shape.element is not None and is_split_at(shape.element, keys)
    return in_list or (keys[0] in shape.members and is_split_at(shape.member(keys[0]), keys[1:]))


class SqlColumn(Struct, frozen=True):
    """A column, a member of a struct, or the element of a list."""

    name: str
    shape: Shape
    path: KeyPath = ()  # from the column or member that holds it; () for `_value`, `_list` and elements
    members: tuple["SqlColumn", ...] = ()
    element: "SqlColumn | None" = None

    @property
    def type(self) -> str:
        if self.element:
            return f"{self.element.type}[]"
        if self.members:
            return f"STRUCT({', '.join(f'{quoted_name(each.name)} {each.type}' for each in self.members)})"
        return OWN_COLUMNS.get(self.name, "") if self.shape is _OWN else _leaf_type(self.shape)

    @property
    def is_number(self) -> bool:
        return not (self.element or self.members) and self.type.startswith(("BIGINT", "DECIMAL", "DOUBLE"))

    def note(self, spelled: str) -> str:
        """A sentence on how the column differs from what the records hold, or an empty string."""
        kinds, key = self.shape.kinds, self.path[-1] if self.path else None
        scalars = sorted({word for kind, word in _SCALARS.items() if kind in kinds})
        if self.path[:1] == HEADERS and self.name.startswith("h:"):
            return f"A header and a field are both named {self.name[2:]}, so the header is {spelled}."
        if key is not None and self.name not in (column_name(key), EVENT_LIST):
            return f"The key {quoted_name(column_name(key))} is named {spelled}, since its own name is taken."
        if self.element and self.name == EVENT_LIST:
            return (
                f"Some records are lists of events. Read those with: from TABLE, unnest({spelled}) t(event)"
            )
        if self.element:
            return f"{spelled} is not always a list; a lone value is a list of one." * (len(kinds) > 1)
        if others := [f"{spelled}.{each.name}" for each in self.members if not each.path]:
            return f"{spelled} is not always an object; its other values are in {' and '.join(others)}."
        if JSON in kinds:
            return f"{spelled} has too many keys or levels for columns, so it is JSON: {spelled}->>'key'."
        if len(scalars) > 1:
            advice = f" For sums, use try_cast({spelled} as double)." * ("numbers" in scalars)
            return f"{spelled} holds {' and '.join(scalars)}, so it is text.{advice}"
        if scalars == ["numbers"] and self.type == "VARCHAR":
            return f"{spelled} holds numbers of over {_DECIMAL_DIGITS} digits, so it is text."
        return ""


_OWN = Shape()


def _leaf_type(shape: Shape) -> str:
    if shape.kinds & {JSON, OBJECT}:  # an object is a leaf only if it is always empty
        return "JSON"
    if shape.kinds == {BOOLEAN}:
        return "BOOLEAN"
    if shape.kinds == {INTEGER}:
        return "BIGINT"
    if shape.kinds - {INTEGER} == {NUMBER}:
        fits_decimal = shape.digits + shape.scale <= _DECIMAL_DIGITS
        if shape.fits_double and not (fits_decimal and shape.scale <= _LONGEST_FRACTION):
            return "DOUBLE"
        if fits_decimal:
            return f"DECIMAL({_DECIMAL_DIGITS},{shape.scale})"
    return "VARCHAR"


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, or `name_2` and so on if that is among the lower-case names in `taken`. It is added to them."""
    unique, number = name, 1
    while unique.lower() in taken:
        number += 1
        unique = f"{name}_{number}"
    taken.add(unique.lower())
    return unique


def _members(shape: Shape, root: KeyPath, taken: set[str]) -> list[SqlColumn]:
    """Of keys that differ only in case, the first seen keeps its name. A suffix never takes another key's."""
    names: dict[str, str] = {}
    for key in shape.members:
        if column_name(key).lower() not in taken:
            names[key] = unique_name(column_name(key), taken)
    return [
        _column(names.get(key) or unique_name(column_name(key), taken), member, (*root, key))
        for key, member in shape.members.items()
    ]


def _column(name: str, shape: Shape, path: KeyPath = ()) -> SqlColumn:
    if JSON in shape.kinds:
        return SqlColumn(name, shape, path)
    if shape.element and (OBJECT not in shape.kinds or OBJECT in shape.element.kinds):
        return SqlColumn(
            name, shape, path, element=_column("", merged([shape.element, shape.without_lists()]))
        )
    if OBJECT not in shape.kinds:
        return SqlColumn(name, shape, path)
    members = _members(shape, (), {OTHER_VALUE, OTHER_LIST})
    if scalars := shape.kinds & _SCALARS.keys():
        members.append(_column(OTHER_VALUE, replace(shape, kinds=scalars, members={}, element=None)))
    if shape.element:
        members.append(_column(OTHER_LIST, Shape({LIST}, element=shape.element)))
    return SqlColumn(name, shape, path, tuple(members))


def table_columns(records: Shape) -> list[SqlColumn]:
    """The time, the fields, the headers, and then the rest of k2tui's own columns."""
    content, taken = records.member(CONTENT[0]), {*OWN_COLUMNS, EVENT_LIST}
    fields = _members(content, CONTENT, taken)
    if JSON in content.kinds:
        fields.append(SqlColumn(EVENT_LIST, Shape({JSON, LIST}), CONTENT))
    elif content.element:
        events = _column("", merged([content.element, content.without_lists()]))
        fields.append(SqlColumn(EVENT_LIST, content, CONTENT, element=events))
    for key, shape in records.member(HEADERS[0]).members.items():
        name = f"h:{column_name(key)}" if column_name(key) in taken else column_name(key)
        fields.append(SqlColumn(unique_name(name, taken), shape, (*HEADERS, key)))
    time, *others = (SqlColumn(name, _OWN) for name in OWN_COLUMNS)
    return [time, *fields, *others]


def walk_columns(columns: Iterable[SqlColumn], prefix: str = "") -> Iterator[tuple[str, SqlColumn]]:
    """Each column and each that is nested in one, with the expression that reads it."""
    for column in columns:
        spelled = prefix + sql_name(column.name)
        yield spelled, column
        inner = column
        while inner.element:
            inner, spelled = inner.element, f"unnest({spelled})"
            yield spelled, inner
        yield from walk_columns(inner.members, f"{spelled}.")


class Uses(Struct, frozen=True):
    """The columns that a query may read, by their names in lower case."""

    names: frozenset[str] = frozenset()  # every name in a reference to a column
    whole: frozenset[str] = frozenset()  # the last name of each, which is read with all that it holds
    everything: bool = False  # as `*` does

    def adding(self, *names: str) -> "Uses":
        return replace(self, names=self.names.union(names))

    def pruned(self, columns: Iterable[SqlColumn]) -> list[SqlColumn]:
        """The columns without the members that are not read. DuckDB would build whole structs."""
        return [self._pruned(each) for each in columns if self.everything or each.name.lower() in self.names]

    def _pruned(self, column: SqlColumn) -> SqlColumn:
        if self.everything or column.name.lower() in self.whole or not column.members:
            return column
        return replace(column, members=tuple(self.pruned(column.members)) or column.members)


class StoredValues(Struct, frozen=True):
    """The Parquet columns that hold one stream's values at a path."""

    shape: Shape
    path: KeyPath = ()
    scope: str = ""  # inside a list, the variable that holds an element

    def read(self, column: SqlColumn) -> str:
        """The expression for a column of the values here."""
        inner = self
        for key in column.path:
            inner = StoredValues(inner.shape.member(key), (*inner.path, key), self.scope)
        return inner._as(column)

    def _as(self, column: SqlColumn) -> str:
        kinds = self.shape.kinds & column.shape.kinds
        if not kinds:
            return f"NULL::{column.type}"
        if JSON in column.shape.kinds and JSON not in kinds:  # it is wide only in another stream
            return f"to_json({self._as(_column('', self.shape))})"
        if column.members:
            members = ", ".join(f"{quoted_name(each.name)} := {self.read(each)}" for each in column.members)
            return f"CASE WHEN {self._has(kinds)} THEN struct_pack({members}) END"
        if column.element:
            choices = []
            if LIST in kinds:
                variable = f"e{len(self.path)}"
                element = StoredValues(self.shape.member(None), (*self.path, None), f"{variable}.")
                reading = element._as(column.element)
                choices.append(f"list_transform({self._name(LIST)}, lambda {variable}: {reading})")
            if lone := kinds - {LIST}:
                reading = replace(self, shape=self.shape.without_lists())._as(column.element)
                choices.append(f"CASE WHEN {self._has(lone)} THEN [{reading}] END")
        elif kinds == {OBJECT}:
            choices = [f"CASE WHEN {self._name(OBJECT)} THEN '{{}}'::JSON END"]
        else:
            kinds = {JSON} if JSON in kinds else kinds
            choices = [f"{self._name(kind)}::{column.type}" for kind in sorted(kinds)]
        return choices[0] if len(choices) == 1 else f"coalesce({', '.join(choices)})"

    def _name(self, kind: str) -> str:
        return self.scope + stored_name(kind, self.path)

    def _has(self, kinds: set[str]) -> str:
        return " OR ".join(f"{self._name(kind)} IS NOT NULL" for kind in sorted(kinds))
