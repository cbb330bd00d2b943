"""A parsed filter: what it asks of a record, with nothing about how to find out."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from k2tui.filters.field import Field
from k2tui.model import Window

FACTS = ("json", "text", "binary", "empty", "compressed", "badjson")


class Text(Struct, frozen=True):
    text: str


class Regex(Struct, frozen=True):
    source: str


class Comparison(Struct, frozen=True):
    field: Field
    operator: str
    value: str
    quoted: bool = False  # then it is a string, and a * in it is no wildcard


class Size(Struct, frozen=True):
    operator: str
    size: int


class Is(Struct, frozen=True):
    fact: str


class Grep(Struct, frozen=True):
    """k2kit's --grep: a case-sensitive part of content that is UTF-8."""

    text: str


class ExactHeader(Struct, frozen=True):
    """k2kit's --header: name and value to the letter."""

    name: str
    value: str


class Not(Struct, frozen=True):
    part: "Node"


class And(Struct, frozen=True):
    parts: "tuple[Node, ...]"


class Or(Struct, frozen=True):
    parts: "tuple[Node, ...]"


Term = Text | Regex | Comparison | Size | Is | Grep | ExactHeader
Node = Term | Not | And | Or


class Filter(Struct, frozen=True, cache_hash=True):
    text: str = ""
    conditions: tuple[Node, ...] = ()  # a record must meet them all
    window: Window = Window()
    expanded: str = ""  # the text, with instants for its times and their own text for named filters

    @property
    def is_empty(self) -> bool:
        return not self.conditions and self.window == Window()


EVERYTHING = Filter()


def combine(wanted: Filter, grep: str | None = None, headers: Iterable[tuple[str, str]] = ()) -> Filter:
    """`wanted`, narrowed by the --grep and --header options. Its text stays as it is."""
    exact = [ExactHeader(name, value) for name, value in headers]
    parts = [Grep(grep)] if grep else []
    return structs.replace(wanted, conditions=(*exact, *parts, *wanted.conditions))


def terms(nodes: Iterable[Node], negated: bool = False) -> Iterator[tuple[Term, bool]]:
    """Each term, and whether it is negated."""
    for node in nodes:
        if isinstance(node, Not):
            yield from terms([node.part], not negated)
        elif isinstance(node, And | Or):
            yield from terms(node.parts, negated)
        else:
            yield node, negated
