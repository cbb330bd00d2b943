"""Helps the user with filters: writes and edits them, completes them, and shows what they matched."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from k2tui.decoding.documents import NUMBER
from k2tui.errors import FilterError, SearchError
from k2tui.filters.ast import (
    FACTS,
    JSON_TYPES,
    Comparison,
    Condition,
    Element,
    ExactHeader,
    Filter,
    Grep,
    Holds,
    Regex,
    Text,
    terms,
)
from k2tui.filters.compare import value_test
from k2tui.filters.fields import FIELD, QUOTED, Field, path_keys, quote, unquote
from k2tui.filters.holding import whole_value
from k2tui.filters.lexer import LIST_START, OPERATOR, Lexeme, bracketed, tokenize
from k2tui.filters.prefilter import Needle
from k2tui.filters.regex import TimedSearch
from k2tui.filters.values import NULL_STRING
from k2tui.model import Window
from k2tui.units import duration_ns, instant_ns, iso

Seen = Mapping[Field, Sequence[str]]  # the fields of a sample, each with its commonest values

_Span = tuple[int, int]
_Finder = Callable[[str], Iterable[_Span]]

_BARE_VALUE = re.compile(r"[\w.:@+-]+")
_MOST_TERMS = 32
_REGEX_SECONDS = 0.002  # this runs for each line that is drawn
_TIMES = ("15m", "1h", "2h", "24h", "7d")
_AFTER_PREFIX = {
    "is:": FACTS,
    "since:": _TIMES,
    "until:": _TIMES,
    "size:": (">10k", ">100k", "<100"),
    "stream:": (),
}
_WORD = rf'(?:{QUOTED}|"(?:[^"\\]|\\.)*+\\?\Z|[^\s()"&|])*+'
_TERM = re.compile(
    rf"[-!]*+(?:(?P<prefix>{'|'.join(_AFTER_PREFIX)})|(?P<field>{FIELD})\s*+(?:{OPERATOR})\s*+)?(?P<word>{_WORD})",
    re.DOTALL,
)
_OPEN_LIST = re.compile(
    rf'(?<![\w.@$-]){LIST_START.pattern}(?:(?:{QUOTED}|[^\s,()"]++)?[\s,]++)*+(?P<word>{_WORD})\Z', re.DOTALL
)
_BRACKET = re.compile(rf"{QUOTED}|(?:(?<![\w.@$\]-])({FIELD})(?<=\[\]))?\(|\)", re.DOTALL)
_TYPE_TEST = re.compile(r"\btype\([^()]*\)\s*!?=\s*([a-z]*)\Z")
_LOOK_BACK = 1000  # characters before the cursor that are searched for the list or element that it is in


# Editing


def term(field: Field, value: str | None, *, negate: bool = False, is_text: bool = False) -> str:
    """Returns a term for the records in which `field` shows `value`, or is present if that is None.

    Set `is_text` for a string or a header. Otherwise `2.10` is taken for a number, and finds 2.1 too.
    """
    if value is None:
        spelled = "*"
    elif not is_text and (value == NULL_STRING or _is_literal(value)):
        spelled = value
    else:
        spelled = spelled_text(value)
    text = f"{field}={spelled}"
    if negate:
        return negated(text)
    return text


def spelling_term(field: Field, text: str) -> str:
    """Returns a term for the values of any type that are written as `text`: 19.90, but not 19.9."""
    if re.fullmatch(r"[0-9.-]+", text):
        return f"{field}~^{text.replace('.', '[.]')}$"
    return f"{field}~{quote(f'^(?-i:{re.escape(text)})$')}"


def negated(text: str) -> str:
    """Returns the filter for just the records that valid `text` does not match."""
    tokens = tokenize(text)
    if len(tokens) == 2 and tokens[0].kind == "not":
        return text[tokens[1].start :]
    if len(tokens) > 1:
        return f"not {bracketed(text)}"
    if text[0].isdigit():
        return f"not {text}"
    return f"-{text}"


def function_term(function: str, field: Field, value: str) -> str:
    """Returns a term such as `type(amount)=string`."""
    return f"{function}({field.plain})={spelled_value(value)}"


def spelled_value(value: str) -> str:
    """Returns `value` bare where it can be, since a number or `true` in quotes matches only a string."""
    if value == NULL_STRING or _BARE_VALUE.fullmatch(value):
        return value
    return quote(value)


def spelled_text(text: str) -> str:
    """Returns a value that finds just this text. It is bare only if it cannot be read as anything else."""
    is_measure = duration_ns(text) is not None or (":" in text and instant_ns(text) is not None)
    if _BARE_VALUE.fullmatch(text) and not is_measure and not _is_literal(text):
        return text
    return quote(text)


def _is_literal(text: str) -> bool:
    return text in ("true", "false", "null") or NUMBER.fullmatch(text) is not None


def with_term(text: str, term: str) -> str:
    """Adds `term` to valid `text`. Time bounds at its end stay there, since they are long."""
    tokens = tokenize(text)
    if _has_open_or(tokens):
        return with_term(bracketed(text), term)
    while tokens and tokens[-1].kind in ("since", "until", "and"):
        tokens.pop()
    place = 0
    if tokens:
        place = tokens[-1].end
    if "/" in text and re.search(r"/[\s)&|]", term):  # it would make a regular expression of an earlier /word
        place = 0
    return " ".join(filter(None, [text[:place].strip(), term, text[place:].strip()]))


def inlined(text: str, named: Mapping[str, str]) -> str:
    """Returns valid `text` with the named filters in it written out."""
    tokens = tokenize(text)
    for token in reversed(tokens):
        if token.kind == "named" and token.value in named:
            others = dict(named)
            inner = inlined(others.pop(token.value), others)
            if len(tokens) > 1:
                inner = bracketed(inner)
            text = text[: token.start] + inner + text[token.end :]
    return text


def with_window(text: str, window: Window, named: Mapping[str, str]) -> str:
    """Returns valid `text` with these time bounds in place of its own."""
    if _has_bounds(inlined(text, named)):
        text = inlined(text, named)
        text = _written(text, _without_bounds(tokenize(text)))
    bounds = {"since": window.since_ms, "until": window.until_ms}
    added = [
        f"{name}:{iso(bound).replace('.000Z', 'Z')}" for name, bound in bounds.items() if bound is not None
    ]
    return " ".join([text.strip(), *added]).strip()


def _has_bounds(text: str) -> bool:
    return any(token.kind in ("since", "until") for token in tokenize(text))


def _has_open_or(tokens: Iterable[Lexeme]) -> bool:
    depth = 0
    for token in tokens:
        depth += (token.kind == "(") - (token.kind == ")")
        if token.kind == "or" and not depth:
            return True
    return False


def _without_bounds(tokens: Iterable[Lexeme]) -> list[Lexeme]:
    """Drops the time bounds. Each `and` goes too, so that none is left hanging."""
    kept: list[Lexeme] = []
    for token in tokens:
        if token.kind == ")" and kept and kept[-1].kind == "(":
            kept.pop()
        elif token.kind not in ("since", "until", "and"):
            kept.append(token)
    return kept


def _written(text: str, tokens: list[Lexeme]) -> str:
    words = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        joined = before is None or before.end == token.start or before.kind == "("
        if not joined:
            words.append(" ")
        words.append(text[token.start : token.end])
    return "".join(words)


# Completion


class Completion(NamedTuple):
    """Any one of `options` can take the place of text[start:end]."""

    start: int
    end: int
    options: list[str]


def complete(
    text: str, cursor: int, seen: Seen, named: Iterable[str] = (), streams: Iterable[str] = ()
) -> Completion:
    nearby = max(cursor - _LOOK_BACK, 0)
    if found := _TYPE_TEST.search(text, nearby, cursor):
        types = [name for name in JSON_TYPES if name.startswith(found[1])]
        return Completion(found.start(1), cursor, types)
    found = _OPEN_LIST.search(text, nearby, cursor) or next(
        match for match in _TERM.finditer(text[:cursor]) if match.end() == cursor
    )
    typed, prefix = found["word"], found.groupdict().get("prefix")
    try:
        lists = _open_lists(text[nearby:cursor])
        for field in lists:
            seen = _inside(field, seen)
        if prefix:
            if prefix == "stream:":
                choices = streams
            else:
                choices = _AFTER_PREFIX[prefix]
            options = [option for option in choices if option.lower().startswith(typed.lower())]
        elif found["field"]:
            options = _values(Field.parse(found["field"]), typed, seen)
        elif lists:
            options = _names(typed, seen, [])
        else:
            options = _names(typed, seen, [*_AFTER_PREFIX, *(f"@{name}" for name in named)])
    except FilterError:
        options = []
    rest = re.match(r"[\w.-]*", text[cursor:])
    end = cursor
    if rest and typed:
        end += rest.end()
    return Completion(found.start("word"), end, options)


def _open_lists(text: str) -> list[Field]:
    """Returns the field of each `.items[](` that `text` leaves open, the outermost first."""
    opened: list[str | None] = []
    for bracket in _BRACKET.finditer(text):
        if bracket[0].endswith("("):
            opened.append(bracket[1])
        elif bracket[0] == ")":
            del opened[-1:]
    return [Field.parse(name) for name in opened if name]


def _inside(field: Field, seen: Seen) -> Seen:
    """Returns the fields of a list's elements, named from the element."""
    outer = path_keys(field.path)
    return {
        Field.json(path_keys(inner.path)[len(outer) :]): values
        for inner, values in seen.items()
        if inner.path is not None and path_keys(inner.path)[: len(outer)] == outer
    }


def _values(field: Field, typed: str, seen: Seen) -> list[str]:
    start = typed.lower()
    if typed.startswith('"'):
        if not re.fullmatch(QUOTED, typed):
            typed += '"'
        start = unquote(typed).lower()
    values = dict.fromkeys(value for known in seen if covers(field, known) for value in seen[known])
    fitting = [value for value in values if value.lower().startswith(start)]
    if not fitting:
        fitting = [value for value in values if start in value.lower()]
    return list(map(spelled_value, fitting))


def _names(typed: str, seen: Seen, others: list[str]) -> list[str]:
    """Returns the names that start as typed or else, so that `city` finds `.customer.city`, that hold it."""
    is_explicit = typed.startswith((".", "h:"))
    fields = list(seen)
    if not is_explicit:
        fields = [field.shortest() for field in fields]
    names = dict.fromkeys(f"{field}=" for field in fields)
    options = [*names, *others]
    start = typed.lower()
    first = [option for option in options if option.lower().startswith(start)]
    return first or [option for option in options if start.removeprefix(".") in option.lower()]


def covers(field: Field, seen: Field) -> bool:
    """Whether `field` means `seen`, or one element of it, or an object that holds it."""
    if field.name is not None and seen.name is not None and field.name.lower() == seen.name.lower():
        return True
    return seen.path is not None and any(
        path_keys(seen.path)[: len(keys)] == keys for keys in map(path_keys, field.paths)
    )


# Highlighting


def highlights(wanted: Filter, text: str) -> list[_Span]:
    """Returns the spans of a line on screen that show why its record matched, in order and apart."""
    merged: list[_Span] = []
    for start, end in sorted(span for find in _finders(wanted) for span in find(text)):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif end > start:
            merged.append((start, end))
    return merged


@lru_cache(maxsize=4)
def _finders(wanted: Filter) -> list[_Finder]:
    return list(filter(None, map(_finder, _sought(wanted.conditions))))[:_MOST_TERMS]


def _sought(conditions: Iterable[Condition]) -> Iterator[Condition]:
    for condition, is_negated in terms(conditions):
        if is_negated:
            continue
        if isinstance(condition, Element):
            yield from _sought([condition.part])
        else:
            yield condition


def _finder(term: Condition) -> _Finder | None:
    match term:
        case Text(text):
            return Needle.typed(text).spans
        case Holds(values):
            return lambda text: [
                found.span() for value in values for found in whole_value(value).finditer(text)
            ]
        case Grep(text):
            return Needle(text, ignore_case=False).spans
        case ExactHeader(_, value):
            return lambda text: [(0, len(text))] if text == value else []
        case Regex(source):
            return partial(_regex_spans, source)
        case Comparison(operator=operator, function="") if not operator.startswith("!"):
            return _value_finder(term)
    return None


def _regex_spans(source: str, text: str) -> list[_Span]:
    try:
        return TimedSearch(source, _REGEX_SECONDS).spans(text)
    except SearchError:
        return []


def _value_finder(comparison: Comparison) -> _Finder:
    """Finds the value after its key or, for `=`, alone: as in a column, or a line of the detail."""
    test, key = value_test([comparison]), re.escape(comparison.field.last_key)
    value = rf'{QUOTED}|[^\s,;&()\[\]{{}}"]+'
    member = re.compile(rf'(?:"{key}"\s*:\s*|(?<![\w.-]){key}=)(\[[^\[\]{{}}]*|{value})')
    may_be_alone = comparison.operator == "=" and not comparison.value.startswith("*")

    def find(text: str) -> Iterator[_Span]:
        bare = text
        if may_be_alone and re.fullmatch(QUOTED, text):
            bare = text[1:-1]
        if may_be_alone and test.passes_text(bare):
            yield 0, len(text)
        for start, end in (found.span(1) for found in member.finditer(text)):
            for found in re.compile(value).finditer(text, start, end):  # the value, or each in its list
                if comparison.operator == "~":
                    offset = found.start() + found[0].startswith('"')
                    spans = _regex_spans(comparison.value, found[0].strip('"'))
                    yield from ((offset + first, offset + last) for first, last in spans)
                elif test.passes_json(found[0].encode(errors="replace")):
                    yield found.span()

    return find


def only_value(wanted: Filter) -> str:
    """Returns the value that a filter of one term looks for, such as an id. Otherwise it is empty."""
    match wanted.conditions:
        case [Text(text) | Holds((text, *_))]:
            return text
        case [Comparison(operator="=") as term] if term.quoted or "*" not in term.value:
            return term.value
    return ""
