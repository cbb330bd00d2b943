"""Tells which fields are the same or lie inside each other, and which a filter names."""

from collections.abc import Iterable, Iterator

from k2tui.filters import Field, ast
from k2tui.filters.fields import path_keys


def field_keys(field: Field) -> list[str]:
    """Returns the field's keys in lower case, with `a.b` as two whether it is a path or one name."""
    if field.path is None:
        keys = [field.name or ""]
    else:
        keys = path_keys(field.path)
    return [part for key in keys for part in key.lower().split(".")]


def are_related(first: Field, second: Field) -> bool:
    """Whether they have one name, or one lies inside the other."""
    first_keys, second_keys = field_keys(first), field_keys(second)
    shared = min(len(first_keys), len(second_keys))
    if not shared:
        return first_keys == second_keys
    return first_keys[:shared] == second_keys[:shared]


def named_fields(conditions: Iterable[ast.Condition]) -> Iterator[Field]:
    for term, _ in ast.terms(conditions):
        if isinstance(term, ast.ExactHeader):
            yield Field.header(term.name)
        elif isinstance(term, ast.Comparison | ast.Element):
            yield term.field
        if isinstance(term, ast.Element) and not field_keys(term.field):
            yield from named_fields([term.part])  # inside `.[](…)`, a name is that of a top-level field
