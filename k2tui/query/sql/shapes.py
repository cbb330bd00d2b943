"""The shape of a stream's records: which kinds of value each path holds, and which objects are wide.

Values are stored apart by kind: a field's integers in one Parquet column, its strings in another. So when a
field changes type, nothing is rewritten.

An object is *wide* if it has too many fields to give each a column, as when ids are used as keys. A nested
one is stored whole as JSON, and those of its fields that a query names are stored as columns too.
Of wide headers or wide content, only the named fields are stored.
"""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct, field
from msgspec.structs import replace

# The kinds of stored value. NUMBER is the text of a number that is not a 64-bit integer.
INTEGER, NUMBER, TEXT, BOOLEAN, OBJECT, LIST, JSON = "intbolj"
NUMBER_KINDS = frozenset({INTEGER, NUMBER})

KeyPath = tuple[str | None, ...]  # HEADERS or CONTENT, then keys, with None for the elements of a list
HEADERS: KeyPath = ("headers",)
CONTENT: KeyPath = ("content",)
BATCH: KeyPath = ("batch",)  # an OTLP batch as one object, whose events are its CONTENT
EVENTS: KeyPath = ("events",)  # only in a set of wide paths, where it stands for content that is a list
ROOTS = frozenset({HEADERS, CONTENT, BATCH})

MAX_COLUMNS = 1000
MAX_NESTED_COLUMNS = 300
MAX_NESTING = 16

UNEVEN = 0  # in `Shape.widths`, for a number whose text does not sort by value: -5, 1e3 or 1.5s


class Shape(Struct):
    """The values seen at one path. The numbers include those that are written in strings."""

    kinds: set[str] = field(default_factory=set)
    members: dict[str, "Shape"] = field(default_factory=dict)
    element: "Shape | None" = None
    digits: int = 0  # the most digits before a number's point
    scale: int = 0  # the most digits after it
    fits_double: bool = True  # whether a double holds each number with no digit changed
    widths: set[int] = field(default_factory=set)  # each count of digits before the point, or UNEVEN
    time_layouts: set[str] = field(default_factory=set)  # see `numerals.time_layouts`
    # How many different strings of each sort there are, summed over the batches that were loaded.
    quoted_numbers: int = 0
    durations: int = 0
    times: int = 0
    words: int = 0

    def absorb(self, other: "Shape") -> None:
        """Widens this shape so that it also describes the values of `other`."""
        self.kinds |= other.kinds
        self.digits = max(self.digits, other.digits)
        self.scale = max(self.scale, other.scale)
        self.fits_double &= other.fits_double
        self.widths |= other.widths
        self.time_layouts |= other.time_layouts
        self.quoted_numbers += other.quoted_numbers
        self.durations += other.durations
        self.times += other.times
        self.words += other.words
        for key, member in other.members.items():
            self.add_member(key).absorb(member)
        if other.element:
            self.element = self.element or Shape()
            self.element.absorb(other.element)

    def add_member(self, key: str) -> "Shape":
        """Returns the member for `key`, which is added if it is new."""
        if key not in self.members:
            self.members[key] = Shape()
        return self.members[key]

    def member(self, key: str | None) -> "Shape":
        """The shape one step down a path. It is empty if no record has a value there."""
        found = self.element if key is None else self.members.get(key)
        return found or Shape()

    def without_lists(self) -> "Shape":
        return replace(self, kinds=self.kinds - {LIST}, element=None)

    @property
    def holds_amounts(self) -> bool:
        """Whether it has numbers, or strings that are mostly numbers, durations or times."""
        amounts = self.quoted_numbers + self.durations + self.times
        return bool(self.kinds & NUMBER_KINDS) or amounts >= max(self.words, 1)

    @property
    def string_contents(self) -> str:
        """Whether its strings are most often "numbers", "durations" or "times"."""
        counts = {"numbers": self.quoted_numbers, "durations": self.durations, "times": self.times}
        return max(counts, key=counts.__getitem__)

    @property
    def sorts_as_text(self) -> bool:
        """Whether sorting its values as text puts them in order of value, as with HTTP statuses."""
        if self.string_contents == "times":
            return len(self.time_layouts) == 1
        return len(self.widths) == 1 and UNEVEN not in self.widths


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
    if keys == CONTENT and path != CONTENT:
        return EVENTS
    return keys


def column_limit(path: KeyPath) -> int:
    if path in ROOTS:
        return MAX_COLUMNS
    return MAX_NESTED_COLUMNS


def wide_paths(records: Shape) -> set[KeyPath]:
    """The paths whose objects have more fields, at any depth, than `column_limit` allows."""
    wide: set[KeyPath] = set()

    def count_columns(shape: Shape, path: KeyPath) -> int:
        count = sum(count_columns(member, (*path, key)) for key, member in shape.members.items())
        if shape.element:
            count += count_columns(shape.element, (*path, None))
        if count > column_limit(path):
            wide.add(keys_of(path))
            return 1
        if JSON in shape.kinds and path not in ROOTS:  # already known to be wide
            return 1
        return max(count, 1)

    for key, shape in records.members.items():
        count_columns(shape, (key,))
    return wide


def lacks_json_at(records: Shape, wide_path: KeyPath) -> bool:
    """Whether records have values at a nested wide path that were stored before it was known to be wide."""
    if wide_path == EVENTS:
        content = records.member(CONTENT[0])
        return LIST in content.kinds and JSON not in content.kinds
    if not wide_path:
        return bool(records.kinds) and JSON not in records.kinds
    if records.element and lacks_json_at(records.element, wide_path):
        return True
    key, *rest = wide_path
    return key in records.members and lacks_json_at(records.member(key), tuple(rest))
