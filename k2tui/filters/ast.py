"""A parsed filter: what it asks of a record, with nothing about how to find out."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from k2tui.filters.fields import Field
from k2tui.model import Window

FACTS = ("json", "text", "binary", "empty", "compressed", "badjson", "marked")
JSON_TYPES = ("string", "number", "boolean", "null", "array", "object")


class Text(Struct, frozen=True):
    text: str


class Holds(Struct, frozen=True):
    """Any of the values stands whole in the content or in a header's value."""

    values: tuple[str, ...]


class Regex(Struct, frozen=True):
    source: str


class Comparison(Struct, frozen=True):
    field: Field
    operator: str
    value: str
    quoted: bool = False  # then it is a string, and a * in it is no wildcard
    function: str = ""  # "type" or "pattern", if that is what is compared and not the value itself


class Size(Struct, frozen=True):
    operator: str
    size: int


class Is(Struct, frozen=True):
    fact: str


class InStream(Struct, frozen=True):
    name: str  # in any case, and with * as a wildcard


class Element(Struct, frozen=True):
    """Asks that one and the same element of a list meets all of `part`."""

    field: Field  # its path ends in []
    part: "Condition"


class Grep(Struct, frozen=True):
    """k2kit's --grep: a case-sensitive part of content that is UTF-8."""

    text: str


class ExactHeader(Struct, frozen=True):
    """k2kit's --header: name and value to the letter."""

    name: str
    value: str


class Not(Struct, frozen=True):
    part: "Condition"


class And(Struct, frozen=True):
    parts: "tuple[Condition, ...]"


class Or(Struct, frozen=True):
    parts: "tuple[Condition, ...]"


Term = Text | Holds | Regex | Comparison | Size | Is | InStream | Element | Grep | ExactHeader
Condition = Term | Not | And | Or


class Filter(Struct, frozen=True, cache_hash=True):
    text: str = ""
    conditions: tuple[Condition, ...] = ()  # a record must meet them all
    window: Window = Window()
    expanded: str = ""  # the text, with instants for its times and their own text for named filters
    has_time_of_day: bool = False  # then its window depends on which day is meant

    @property
    def reads_content(self) -> bool:
        return any(map(cost, self.conditions))

    @property
    def reads_fields(self) -> bool:
        """Whether it looks for fields in the content."""
        return any(
            isinstance(term, Comparison | Element) and cost(term) for term, _ in terms(self.conditions)
        )

    @property
    def reads_marks(self) -> bool:
        return any(term == Is("marked") for term, _ in terms(self.conditions))

    @property
    def is_empty(self) -> bool:
        return not self.conditions and self.window == Window()


EVERYTHING = Filter()


def combine(wanted: Filter, grep: str | None = None, headers: Iterable[tuple[str, str]] = ()) -> Filter:
    """Returns `wanted` narrowed by the --grep and --header options. Its text stays as it is."""
    exact = [ExactHeader(name, value) for name, value in headers]
    parts = []
    if grep:
        parts.append(Grep(grep))
    return structs.replace(wanted, conditions=(*exact, *parts, *wanted.conditions))


def terms(nodes: Iterable[Condition], negated: bool = False) -> Iterator[tuple[Term, bool]]:
    """Yields each term, and whether it is negated. It does not look inside an Element."""
    for node in nodes:
        if isinstance(node, Not):
            yield from terms([node.part], not negated)
        elif isinstance(node, And | Or):
            yield from terms(node.parts, negated)
        else:
            yield node, negated


def cost(condition: Condition) -> int:
    """Returns a rank for the order of work, in which 0 is for what does not look at the content."""
    costs = [0]
    for term, _ in terms([condition]):
        if isinstance(term, Text | Holds | Grep):
            costs.append(1)
        elif isinstance(term, Comparison) and term.field.paths:
            costs.append(2 if term.operator == "=" else 3)
        elif isinstance(term, Is | Regex | Element) and term != Is("marked"):
            costs.append(4)
    return max(costs)


def narrowing(new: Filter, old: Filter) -> Filter | None:
    """If every match of `new` is one of `old`, returns what is left to test on those. Else returns None."""
    if new.window & old.window != new.window:
        return None
    own = set(new.conditions)
    for earlier in old.conditions:
        if earlier not in own and not any(_implies(condition, earlier) for condition in own):
            return None
    known = set(old.conditions)
    added = tuple(condition for condition in new.conditions if condition not in known)
    return structs.replace(new, conditions=added)


def _implies(stricter: Condition, looser: Condition) -> bool:
    match stricter, looser:
        case Text(longer), Text(shorter):
            return shorter in longer
        case Holds(fewer), Holds(more):
            return set(fewer) <= set(more)
        case Or(parts), Or(choices):
            return set(parts) <= set(choices)
        case _, Or(choices):
            return stricter in choices
    return False
