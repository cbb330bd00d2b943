"""Completes names and values from those that were seen, and suggests the right one for a near miss."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from k2tui.decoding import in_any_element
from k2tui.errors import FilterError
from k2tui.filters.comparisons import check_for
from k2tui.filters.editing import spelled_value, term
from k2tui.filters.field import FIELD, Field
from k2tui.filters.lexer import OPERATOR
from k2tui.filters.numbers import NUMBER
from k2tui.filters.quoting import QUOTED, unquote
from k2tui.filters.tree import FACTS, Comparison, Filter, Term, Text, terms

Seen = Mapping[Field, Sequence[str]]

_MOST_HINTED = 10
_TIMES = ("15m", "1h", "2h", "24h", "7d")
_AFTER_PREFIX = {"is:": FACTS, "since:": _TIMES, "until:": _TIMES, "size:": (">10k", ">100k", "<100")}
_WORD = rf'(?:{QUOTED}|"(?:[^"\\]|\\.)*+\\?\Z|[^\s()"&|])*+'
_TERM = re.compile(
    rf"[-!]*+(?:(?P<prefix>{'|'.join(_AFTER_PREFIX)})|(?P<field>{FIELD})\s*+(?:{OPERATOR})\s*+)?(?P<word>{_WORD})",
    re.DOTALL,
)


class Completion(NamedTuple):
    """Any one of `options` can take the place of text[start:end]."""

    start: int
    end: int
    options: list[str]


def complete(text: str, cursor: int, seen: Seen, named: Iterable[str] = ()) -> Completion:
    found = next(each for each in _TERM.finditer(text[:cursor]) if each.end() == cursor)
    typed = found["word"]
    if found["prefix"]:
        options = [option for option in _AFTER_PREFIX[found["prefix"]] if option.startswith(typed.lower())]
    elif found["field"]:
        try:
            options = _values(Field.parse(found["field"]), typed, seen)
        except FilterError:
            options = []
    else:
        options = _names(typed, seen, named)
    rest = re.match(r"[\w.-]*", text[cursor:])
    return Completion(found.start("word"), cursor + (rest.end() if rest and typed else 0), options)


def _values(field: Field, typed: str, seen: Seen) -> list[str]:
    start = typed.lower()
    if typed.startswith('"'):
        start = unquote(typed if re.fullmatch(QUOTED, typed) else f'{typed}"').lower()
    values = dict.fromkeys(value for each in seen if _covers(field, each) for value in seen[each])
    first = [value for value in values if value.lower().startswith(start)]
    return [spelled_value(value) for value in first or [each for each in values if start in each.lower()]]


def _names(typed: str, seen: Seen, named: Iterable[str]) -> list[str]:
    """Those that start as typed or else, so that `city` finds `.customer.city`, those that hold it."""
    is_explicit = typed.startswith((".", "h:"))
    names = dict.fromkeys(f"{field if is_explicit else _shortest(field)}=" for field in seen)
    options = [*names, *_AFTER_PREFIX, *(f"@{name}" for name in named)]
    start = typed.lower()
    first = [option for option in options if option.lower().startswith(start)]
    return first or [option for option in options if start.removeprefix(".") in option.lower()]


def _shortest(field: Field) -> Field:
    """Its bare name, if it has one that needs no quotes."""
    is_top_level = field.path is None or len(field.path) == 1
    return Field.parse(field.label) if is_top_level and re.fullmatch(r"\w[\w-]*", field.label) else field


def _covers(field: Field, seen: Field) -> bool:
    """Whether `field` means `seen`, or one element of it, or an object that holds it."""
    if field.name is not None and seen.name is not None and field.name.lower() == seen.name.lower():
        return True
    paths = map(in_any_element, field.paths)
    return seen.path is not None and any(seen.path[: len(path)] == path for path in paths)


def suggestions(wanted: Filter, seen: Seen) -> list[str]:
    """For a filter that matches nothing: a sentence on each name or value in it that may be a slip."""
    first = list(islice(terms(wanted.conditions), _MOST_HINTED)) if seen else []
    return list(dict.fromkeys(hint for each, _ in first for hint in _hints(each, seen)))


def _hints(typed: Term, seen: Seen) -> Iterator[str]:
    if isinstance(typed, Comparison):
        yield from _comparison_hints(typed, seen)
    elif isinstance(typed, Text) and (found := re.fullmatch(r"([\w-]+):(.+)", typed.text)):
        field = Field(found[1], (found[1],))
        if any(_covers(field, each) for each in seen):
            yield f"{typed.text} is searched as text. Did you mean {term(field, found[2])}?"


def _comparison_hints(comparison: Comparison, seen: Seen) -> Iterator[str]:
    field = comparison.field
    if not (known := [each for each in seen if _covers(field, each)]):
        near = _near_fields(field, seen)
        yield f"Nothing named {field} was seen." + (f" Did you mean {' or '.join(near)}?" if near else "")
    elif comparison.operator == "=" and not NUMBER.fullmatch(comparison.value):
        values = [value for each in known for value in seen[each]]
        if not any(map(check_for([comparison]).passes_text, values)):
            lowered = {value.lower(): value for value in values}
            for value in get_close_matches(comparison.value.lower(), lowered, n=1, cutoff=0.75):
                yield f"Did you mean {term(field, lowered[value])}?"


def _near_fields(field: Field, seen: Iterable[Field]) -> list[str]:
    """By the whole name or by its last key, since a field is often deeper than one remembers."""
    by_name: dict[str, list[str]] = {}
    for each in seen:
        spelling = str(_shortest(each) if field.name is not None and field.path else each)
        for name in {each.label.lower(), each.label.lower().rpartition(".")[2]}:
            by_name.setdefault(name, []).append(spelling)
    return [
        spelling
        for name in get_close_matches(field.label.lower(), by_name, n=1)
        for spelling in by_name[name]
    ][:3]
