"""Works out a table's columns from the shape of its records: their names, and a type that fits all values."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from k2tui.query.sql.pattern_columns import CONTENT_PATTERN, patterned_key
from k2tui.query.sql.shapes import (
    BATCH,
    BOOLEAN,
    CONTENT,
    HEADERS,
    INTEGER,
    JSON,
    LIST,
    NUMBER,
    OBJECT,
    TEXT,
    KeyPath,
    Shape,
    merged,
)
from k2tui.query.sql.spelling import column_name, quoted_name, sql_name
from k2tui.query.sql.uses import Uses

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
EVENT_LIST = "_events"
# Members that k2tui adds to a struct: for the field's values that are not objects, and for a wide object.
OTHER_VALUE, OTHER_LIST, WHOLE_JSON = "_value", "_list", "_json"

MAX_DECIMAL_DIGITS = 38
_MIN_DECIMAL_DIGITS = 19  # with fewer, DuckDB multiplies in 64 bits, which overflow
_LONGEST_FRACTION = 12  # longer ones are binary floats that were printed, and their products would overflow
_SCALAR_WORDS = {INTEGER: "numbers", NUMBER: "numbers", TEXT: "strings", BOOLEAN: "booleans"}

_OWN_SHAPE = Shape()  # marks k2tui's own columns


class SqlColumn(Struct, frozen=True):
    """A column, a member of a struct, or the element of a list."""

    name: str
    shape: Shape
    path: KeyPath = ()  # from the column or member that holds it; () for k2tui's own, and for elements
    members: tuple["SqlColumn", ...] = ()
    element: "SqlColumn | None" = None

    @property
    def type(self) -> str:
        if self.element:
            return f"{self.element.type}[]"
        if self.members:
            members = ", ".join(f"{quoted_name(member.name)} {member.type}" for member in self.members)
            return f"STRUCT({members})"
        if self.shape is _OWN_SHAPE:
            return OWN_COLUMNS[patterned_key(self.name) or self.name]
        return _leaf_type(self.shape)

    @property
    def key(self) -> str | None:
        """The key of its field or header, as the records spell it."""
        if self.path:
            return self.path[-1]
        return None

    @property
    def is_leaf(self) -> bool:
        return not (self.element or self.members)

    @property
    def is_header(self) -> bool:
        return len(self.path) > 1 and self.path[:1] == HEADERS

    @property
    def is_numeric_text(self) -> bool:
        """Whether its type is text, although its values are numbers, durations or times."""
        return self.is_leaf and self.shape.holds_amounts and self.type == "VARCHAR"

    def note(self, spelled: str) -> str:
        """A sentence on how the column differs from what the records hold, or an empty string."""
        if self.is_header and self.name.startswith("h:"):
            return f"A header and a field are both named {self.name[2:]}, so the header is {spelled}."
        if self.key is not None and self.name not in (column_name(self.key), EVENT_LIST):
            key = quoted_name(column_name(self.key))
            return f"The key {key} is named {spelled}, since its own name is taken."
        if self.element and self.path[:1] == BATCH:
            return ""  # the note on `_events` covers it
        if self.element:
            return self._list_note(spelled)
        if self.members:
            return self._struct_note(spelled)
        return self._leaf_note(spelled)

    def _list_note(self, spelled: str) -> str:
        if self.name == EVENT_LIST:
            example = f"from TABLE, unnest({spelled}) t(event)"
            return f"Some records are lists of events. Read those with: {example}"
        if self.shape.kinds - {LIST, JSON}:
            return f"{spelled} is not always a list; a lone value is a list of one."
        return ""

    def _struct_note(self, spelled: str) -> str:
        others = [member.name for member in self.members if member.name in (OTHER_VALUE, OTHER_LIST)]
        if not others:
            return ""
        places = " and ".join(f"{spelled}.{name}" for name in others)
        return f"{spelled} is not always an object; its other values are in {places}."

    def _leaf_note(self, spelled: str) -> str:
        kinds = self.shape.kinds
        if JSON in kinds and self.name != WHOLE_JSON:
            return f"{spelled} has too many keys or levels for columns, so it is JSON. Read {spelled}.KEY."
        held = sorted({word for kind, word in _SCALAR_WORDS.items() if kind in kinds})
        if len(held) > 1:
            note = f"{spelled} holds {' and '.join(held)}, so it is text."
            if "numbers" in held:
                note += f" For sums, use {numeric_cast(spelled, self.shape)}."
            return note
        if held == ["numbers"] and self.type == "VARCHAR":
            return f"{spelled} holds numbers of over {MAX_DECIMAL_DIGITS} digits, so it is text."
        return ""


def _leaf_type(shape: Shape) -> str:
    if shape.kinds & {JSON, OBJECT}:  # an object is a leaf only if it is always empty
        return "JSON"
    if shape.kinds == {BOOLEAN}:
        return "BOOLEAN"
    if shape.kinds == {INTEGER}:
        return "BIGINT"
    if shape.kinds - {INTEGER} == {NUMBER}:
        return _fraction_type(shape) or "VARCHAR"
    return "VARCHAR"


def _fraction_type(shape: Shape) -> str | None:
    """The type that holds the shape's numbers with no digit changed, if there is one."""
    digits = shape.digits + shape.scale
    fits_decimal = digits <= MAX_DECIMAL_DIGITS
    if shape.fits_double and not (fits_decimal and shape.scale <= _LONGEST_FRACTION):
        return "DOUBLE"
    if fits_decimal:
        # The digits that are not declared leave room for DuckDB to combine it with a finer decimal.
        return f"DECIMAL({max(digits, _MIN_DECIMAL_DIGITS)},{shape.scale})"
    return None


def numeric_cast(expression: str, shape: Shape) -> str:
    """Returns SQL that casts text of this shape to a number, time or interval, or to NULL if it is none."""
    if shape.string_contents == "durations":
        return f"try_cast({expression} as interval)"
    if shape.string_contents == "times":
        return f"try_cast({expression} as timestamptz)"
    if shape.scale == 0 and shape.digits < _MIN_DECIMAL_DIGITS:
        return f"try_cast({expression} as bigint)"
    return f"try_cast({expression} as {(_fraction_type(shape) or 'double').lower()})"


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, or `name_2` and so on if that is among the lower-case names in `taken`. It is added to them."""
    unique, number = name, 1
    while unique.lower() in taken:
        number += 1
        unique = f"{name}_{number}"
    taken.add(unique.lower())
    return unique


def table_columns(records: Shape, uses: Uses = Uses()) -> list[SqlColumn]:  # noqa: B008
    """The time, the fields, the headers, and then the rest of k2tui's own columns.

    `uses` decides only the type of wide objects.
    """
    records = _without_unnamed_patterns(records, uses)
    content = records.member(CONTENT[0])
    members = {key: as_used(member, key, uses) for key, member in content.members.items()}
    taken = {*OWN_COLUMNS, EVENT_LIST}
    fields = _member_columns(members, CONTENT, taken)
    batch = {key: as_used(member, key, uses) for key, member in records.member(BATCH[0]).members.items()}
    fields += _member_columns(batch, BATCH, taken)
    if events := _events_column(content, uses):
        fields.append(events)
    for key, shape in records.member(HEADERS[0]).members.items():
        name = column_name(key)
        if name in taken:
            name = f"h:{name}"
        fields.append(SqlColumn(unique_name(name, taken), shape, (*HEADERS, key)))
    time, *others = (SqlColumn(name, _OWN_SHAPE) for name in OWN_COLUMNS)
    if CONTENT_PATTERN in uses.names:
        others.append(SqlColumn(CONTENT_PATTERN, _OWN_SHAPE))
    return [time, *fields, *others]


def _without_unnamed_patterns(shape: Shape, uses: Uses) -> Shape:
    """Leaves out the patterns that were loaded for earlier queries."""
    members = {
        key: _without_unnamed_patterns(member, uses)
        for key, member in shape.members.items()
        if not patterned_key(key) or uses.names_key(key)
    }
    element = shape.element and _without_unnamed_patterns(shape.element, uses)
    return replace(shape, members=members, element=element)


def _events_column(content: Shape, uses: Uses) -> SqlColumn | None:
    """The column for records that are lists. In it, a record that is one object is a list of one."""
    if not (content.element or JSON in content.kinds):
        return None
    lone = replace(content.without_lists(), kinds=content.kinds - {LIST, JSON})
    event = as_used(merged([content.member(None), lone]), EVENT_LIST, uses)
    if JSON in content.kinds and not event.kinds >= {JSON, OBJECT}:  # wide, and none of its fields is named
        return SqlColumn(EVENT_LIST, Shape({JSON}), CONTENT)
    return SqlColumn(EVENT_LIST, content, CONTENT, element=column_of("", event))


def as_used(shape: Shape, key: str, uses: Uses) -> Shape:
    """The shape with each wide object cut down to the fields that the query names, or to JSON if none."""
    members = {name: as_used(member, name, uses) for name, member in shape.members.items()}
    element = shape.element and as_used(shape.element, key, uses)
    if JSON not in shape.kinds:
        return replace(shape, members=members, element=element)
    typed_keys = {name.lower() for path in uses.paths for name in path[1:]}
    parents = {name.lower() for path in uses.paths for name in path[:-1]}
    members = {name: member for name, member in members.items() if uses.names_nested_key(name)}
    has_typed_member = any(column_name(name).lower() in typed_keys for name in members)
    has_typed_element = element is not None and OBJECT in element.kinds
    if has_typed_element:
        return Shape(shape.kinds & {JSON, OBJECT, LIST}, members, element)
    if has_typed_member or (OBJECT in shape.kinds and column_name(key).lower() in parents):
        return Shape({JSON, OBJECT}, members)
    return Shape({JSON})


def _member_columns(members: dict[str, Shape], root: KeyPath, taken: set[str]) -> list[SqlColumn]:
    """Of keys that differ only in case, the first seen keeps its name, and the others get a suffix."""
    names: dict[str, str] = {}
    for key in members:  # in a pass of their own, so that a suffix never takes the name of another key
        if column_name(key).lower() not in taken:
            names[key] = unique_name(column_name(key), taken)
    for key in members:
        if key not in names:
            names[key] = unique_name(column_name(key), taken)
    return [column_of(names[key], member, (*root, key)) for key, member in members.items()]


def column_of(name: str, shape: Shape, path: KeyPath = ()) -> SqlColumn:
    """A list, a struct or a single value, whichever can hold all the values of `shape`."""
    if shape.element and (OBJECT not in shape.kinds or OBJECT in shape.element.kinds):
        element = merged([shape.element, shape.without_lists()])
        return SqlColumn(name, shape, path, element=column_of("", element))
    if OBJECT not in shape.kinds:
        return SqlColumn(name, shape, path)
    members = _member_columns(shape.members, (), {OTHER_VALUE, OTHER_LIST, WHOLE_JSON})
    if JSON in shape.kinds:
        members.append(SqlColumn(WHOLE_JSON, Shape({JSON})))
    if scalars := shape.kinds & _SCALAR_WORDS.keys():
        members.append(column_of(OTHER_VALUE, replace(shape, kinds=scalars, members={}, element=None)))
    if shape.element:
        members.append(column_of(OTHER_LIST, Shape({LIST}, element=shape.element)))
    return SqlColumn(name, shape, path, tuple(members))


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


def used_columns(columns: Iterable[SqlColumn], uses: Uses) -> list[SqlColumn]:
    """The columns that a query reads, without the members that it does not: DuckDB builds whole structs."""
    if uses.everything:
        return list(columns)
    used = []
    for column in columns:
        if column.name.lower() not in uses.names:
            continue
        if column.members and column.name.lower() not in uses.whole:
            members = tuple(used_columns(column.members, uses))
            used.append(replace(column, members=members or column.members))
        else:
            used.append(column)
    return used
