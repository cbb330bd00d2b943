"""Suggests the right name or value for a near miss."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice

from k2tui.decoding.documents import NUMBER
from k2tui.filters.ast import Comparison, Filter, Term, Text, terms
from k2tui.filters.compare import value_test
from k2tui.filters.editing import Seen, covers, term
from k2tui.filters.fields import Field

_MOST_HINTED = 10


def suggestions(wanted: Filter, seen: Seen) -> list[str]:
    """For a filter that matches nothing: a sentence on each name or value in it that may be a slip."""
    first = list(islice(terms(wanted.conditions), _MOST_HINTED)) if seen else []
    return list(dict.fromkeys(hint for each, _ in first for hint in _hints(each, seen)))


def _hints(typed: Term, seen: Seen) -> Iterator[str]:
    if isinstance(typed, Comparison):
        yield from _comparison_hints(typed, seen)
    elif isinstance(typed, Text) and (found := re.fullmatch(r"([\w-]+):(.+)", typed.text)):
        field = Field(found[1], (found[1],))
        if any(covers(field, each) for each in seen):
            yield f"{typed.text} is searched as text. Did you mean {term(field, found[2])}?"


def _comparison_hints(comparison: Comparison, seen: Seen) -> Iterator[str]:
    field = comparison.field
    if not (known := [each for each in seen if covers(field, each)]):
        near = _near_fields(field, seen)
        yield f"Nothing named {field} was seen." + (f" Did you mean {' or '.join(near)}?" if near else "")
    elif comparison.operator == "=" and not NUMBER.fullmatch(comparison.value):
        values = [value for each in known for value in seen[each]]
        if not any(map(value_test([comparison]).passes_text, values)):
            lowered = {value.lower(): value for value in values}
            for value in get_close_matches(comparison.value.lower(), lowered, n=1, cutoff=0.75):
                yield f"Did you mean {term(field, lowered[value])}?"


def _near_fields(field: Field, seen: Iterable[Field]) -> list[str]:
    """By the whole name or by its last key, since a field is often deeper than one remembers."""
    by_name: dict[str, list[str]] = {}
    for each in seen:
        spelling = str(each.shortest() if field.name is not None and field.path else each)
        for name in {each.label.lower(), each.label.lower().rpartition(".")[2]}:
            by_name.setdefault(name, []).append(spelling)
    return [
        spelling
        for name in get_close_matches(field.label.lower(), by_name, n=1)
        for spelling in by_name[name]
    ][:3]
