"""Finds the parts of a line on screen that show why its record matched."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial

from k2tui.errors import SearchError
from k2tui.filters.comparisons import check_for
from k2tui.filters.needle import Needle
from k2tui.filters.quoting import QUOTED
from k2tui.filters.timed import TimedSearch
from k2tui.filters.tree import Comparison, ExactHeader, Filter, Grep, Regex, Term, Text, terms

Span = tuple[int, int]
_Finder = Callable[[str], Iterable[Span]]

_MOST_TERMS = 32
_REGEX_SECONDS = 0.002  # this runs for each line that is drawn


def highlights(wanted: Filter, text: str) -> list[Span]:
    """Where each starts and ends, in order and apart."""
    merged: list[Span] = []
    for start, end in sorted(span for find in _finders(wanted) for span in find(text)):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif end > start:
            merged.append((start, end))
    return merged


@lru_cache(maxsize=4)
def _finders(wanted: Filter) -> list[_Finder]:
    finders = [_finder(term) for term, negated in terms(wanted.conditions) if not negated]
    return [finder for finder in finders if finder][:_MOST_TERMS]


def _finder(term: Term) -> _Finder | None:
    match term:
        case Text(text):
            return Needle.typed(text).spans
        case Grep(text):
            return Needle(text, ignore_case=False).spans
        case ExactHeader(_, value):
            return lambda text: [(0, len(text))] if text == value else []
        case Regex(source):
            return partial(_regex_spans, source)
        case Comparison(operator=operator) if not operator.startswith("!"):
            return _value_finder(term)
    return None


def _regex_spans(source: str, text: str) -> list[Span]:
    try:
        return TimedSearch(source, _REGEX_SECONDS).spans(text)
    except SearchError:
        return []


def _value_finder(comparison: Comparison) -> _Finder:
    """Finds the value after its key or, for `=`, alone: as in a column, or a line of the detail."""
    field, check = comparison.field, check_for([comparison])
    keys = [step for step in field.path or () if isinstance(step, str)]
    key = re.escape(keys[-1] if keys else field.name or "")
    member = re.compile(rf'(?:"{key}"\s*:\s*|(?<!\S){key}=)({QUOTED}|[^\s,\[\]{{}}"]+)')
    may_be_alone = comparison.operator == "=" and not comparison.value.startswith("*")

    def find(text: str) -> Iterator[Span]:
        if may_be_alone and check.passes_text(text[1:-1] if re.fullmatch(QUOTED, text) else text):
            yield 0, len(text)
        for found in member.finditer(text):
            if comparison.operator == "~":
                start = found.start(1) + found[1].startswith('"')
                spans = _regex_spans(comparison.value, found[1].strip('"'))
                yield from ((start + first, start + last) for first, last in spans)
            elif check.passes_json(found[1].encode(errors="replace")):
                yield found.span(1)

    return find
