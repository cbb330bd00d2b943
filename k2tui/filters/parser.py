r"""Parses the filter language.

    filter      = [ any ]
    any         = all { ( "or" | "||" ) all }
    all         = one { [ "and" | "&&" ] one }
    one         = ( "not" | "-" | "!" ) one | "(" any ")" | "@" NAME | bound | term
    bound       = ( "since:" | "until:" ) TIME          it holds for the whole filter, wherever it stands
    term        = field operator value
                | ( "type" | "pattern" ) "(" field ")" ( "=" | "!=" ) value
                | "pattern(" field ")" ( "~" | "!~" ) value
                | ( field | "pattern(" field ")" ) [ "not" ] "in" "(" value { "," value } ")"
                | field "(" any ")"                     one element of a list: the field ends in []
                | "holds(" value { "," value } ")"      any of these, whole, under any name
                | "stream:" ( WORD | STRING )
                | "size:" [ operator ] SIZE
                | "is:" FACT
                | "/" REGEX "/"
                | STRING | WORD                         text
    field       = "h:" ( NAME | STRING )                a header
                | "." | step { step }                   a place in the content
                | NAME { step } | STRING                either
    step        = "." ( NAME | STRING ) | "[" [ INTEGER ] "]"
    operator    = "=" | "==" | "!=" | ">" | ">=" | "<" | "<=" | "~" | "!~"
    value       = STRING | WORD | "/" REGEX "/"         the last only after ~ or !~

A STRING is in double quotes, with the escapes \" \\ and \u{1b}. A WORD runs up to a space, && or ||, or
a ")" that it did not open. A word that is none of the other terms is text: /api/v1, 12:30, YQ==, -5.
"""

import re
from collections.abc import Mapping
from datetime import UTC, tzinfo
from difflib import get_close_matches
from types import MappingProxyType

from msgspec import Struct, field

from k2tui.errors import FilterError
from k2tui.filters.ast import And, Comparison, Condition, Element, Filter, Holds, Not, Or, Regex, Text, terms
from k2tui.filters.lexer import FILTER_NAME, MAX_LENGTH, QUOTE_IT, Lexeme, bracketed, faults_at, tokenize
from k2tui.model import Window
from k2tui.units import is_time_of_day, iso, parse_time, parse_window

MAX_NESTING = 50

_NO_NAMES: Mapping[str, str] = MappingProxyType({})


def parse(
    text: str,
    *,
    now_ms: int,
    zone: tzinfo | None = UTC,
    named: Mapping[str, str] = _NO_NAMES,
    file_span: Window | None = None,
) -> Filter:
    """Raises FilterError. `zone` and `file_span` place a time of day, as in `units.parse_time`."""
    context = _Context(now_ms, zone, file_span, named, length=len(text))
    parser = _Parser(text, context)
    conditions = parser.whole()
    return Filter(text, conditions, context.window, parser.expanded(), context.has_time_of_day)


def check_name(name: str) -> str:
    """Returns the name for a saved filter, without the @ that it may have been given with."""
    name = name.strip().removeprefix("@")
    if not re.fullmatch(FILTER_NAME, name):
        raise FilterError("A filter's name is made of letters, digits, _ and -.")
    return name


class _Context(Struct):
    """What a filter shares with the named filters in it."""

    now_ms: int
    zone: tzinfo | None
    file_span: Window | None
    named: Mapping[str, str]
    length: int
    window: Window = Window()
    bounds: int = 0
    has_time_of_day: bool = False
    depth: int = 0
    expanding: list[str] = field(default_factory=list)


class _Parser:
    """Each rule returns conditions that must all hold. A time bound gives none."""

    def __init__(self, text: str, context: _Context) -> None:
        self.text = text
        self.context = context
        self.tokens = tokenize(text)
        self.index = 0
        self._since = next((token for token in self.tokens if token.kind == "since"), None)
        self.rewritten: dict[Lexeme, str] = {}

    def whole(self) -> tuple[Condition, ...]:
        if self.tokens:
            conditions = self._any()
        else:
            conditions = ()
        if extra := self._next():
            raise FilterError("This bracket was never opened.", position=extra.start)
        return conditions

    def expanded(self) -> str:
        text = self.text
        for token, replacement in reversed(self.rewritten.items()):
            text = text[: token.start] + replacement + text[token.end :]
        return text.strip()

    def _any(self) -> tuple[Condition, ...]:
        branches = [self._all()]
        first_or = self._next()
        while self._accept("or"):
            branches.append(self._all())
        if not first_or or len(branches) == 1:
            return branches[0]
        if not all(branches):
            raise FilterError(
                "A time bound holds for the whole filter, so it cannot be one side of an or.",
                position=first_or.start,
            )
        return (Or(tuple(map(_joined, branches))),)

    def _all(self) -> tuple[Condition, ...]:
        conditions = list(self._one())
        while (token := self._next()) and token.kind not in ("or", ")"):
            self._accept("and")
            conditions += self._one()
        return tuple(conditions)

    def _one(self) -> tuple[Condition, ...]:
        token = self._next()
        if token is None or token.kind in ("and", "or", ")"):
            raise self._missing_term(token)
        self.index += 1
        if token.term:
            return (token.term,)
        if token.kind in ("since", "until"):
            self._bound(token)
            return ()
        self.context.depth += 1
        if self.context.depth > MAX_NESTING:
            raise FilterError(f"The filter is nested more than {MAX_NESTING} deep.", position=token.start)
        if token.kind == "not":
            conditions = self._negation(token)
        elif token.kind == "(":
            conditions = self._group(token)
        else:
            conditions = self._named(token)
        self.context.depth -= 1
        return conditions

    def _negation(self, token: Lexeme) -> tuple[Condition, ...]:
        bounds = self.context.bounds
        conditions = self._one()
        if self.context.bounds != bounds:
            raise FilterError(
                "A time bound holds for the whole filter, so it cannot be negated.",
                "The opposite of since: is until:.",
                position=token.start,
            )
        return (Not(_joined(conditions)),)

    def _group(self, token: Lexeme) -> tuple[Condition, ...]:
        bounds = self.context.bounds
        conditions = self._any()
        if not self._accept(")"):
            raise FilterError("This bracket is never closed.", position=token.end - 1)
        if not token.field:
            return conditions
        if self.context.bounds != bounds or not all(_suits_element(term) for term, _ in terms(conditions)):
            raise FilterError(
                "An element has only text and fields.",
                "Put headers, times, size:, is: and stream: outside its brackets.",
                position=token.end,
            )
        return (Element(token.field, _joined(conditions)),)

    def _bound(self, token: Lexeme) -> None:
        context = self.context
        with faults_at(token.start + len("since:")):
            moment = parse_time(token.value, context.now_ms, context.zone, context.file_span)
        context.has_time_of_day |= is_time_of_day(token.value)
        if token.kind == "until" and (start := self._since):
            with faults_at(start.start + len("since:")):
                pair = parse_window(start.value, token.value, context.now_ms, context.zone, context.file_span)
            moment = pair.until_ms or moment
        if token.kind == "since":
            context.window &= Window(since_ms=moment)
        else:
            context.window &= Window(until_ms=moment)
        context.bounds += 1
        self.rewritten[token] = f"{token.kind}:{iso(moment)}"
        since, until = context.window.since_ms, context.window.until_ms
        if since is not None and until is not None and since >= until:
            raise FilterError(
                f"No time is both since {iso(since, context.zone)} and until {iso(until, context.zone)}.",
                position=token.start,
            )

    def _named(self, token: Lexeme) -> tuple[Condition, ...]:
        context, name = self.context, token.value
        if not context.named.get(name, "").strip():
            near = get_close_matches(name, context.named, n=1)
            if near:
                advice = f"Did you mean @{near[0]}?"
            else:
                advice = QUOTE_IT
            raise FilterError(f"No filter is named @{name}.", advice, position=token.start)
        if name in context.expanding:
            raise FilterError(f"@{name} refers to itself.", position=token.start)
        context.length += len(context.named[name])
        if context.length > MAX_LENGTH:
            message = f"With its named filters, the filter is longer than {MAX_LENGTH:,} characters."
            raise FilterError(message, position=token.start)
        context.expanding.append(name)
        try:
            inner = _Parser(context.named[name], context)
            conditions = inner.whole()
        except FilterError as error:
            raise FilterError(f"In @{name}: {error.message}", error.advice, position=token.start) from None
        context.expanding.pop()
        self.rewritten[token] = bracketed(inner.expanded())
        return conditions

    def _missing_term(self, found: Lexeme | None) -> FilterError:
        if self.index == 0 and found:
            word = self.text[found.start : found.end]
            return FilterError(f"A filter cannot start with {word}.", QUOTE_IT, position=found.start)
        before = self.tokens[self.index - 1]
        if found:
            position = found.start
        else:
            position = len(self.text)
        return FilterError(f"A term must follow {self.text[before.start : before.end]}", position=position)

    def _next(self) -> Lexeme | None:
        if self.index < len(self.tokens):
            return self.tokens[self.index]
        return None

    def _accept(self, kind: str) -> bool:
        token = self._next()
        accepted = token is not None and token.kind == kind
        self.index += accepted
        return accepted


def _suits_element(term: Condition) -> bool:
    return isinstance(term, Text | Holds | Regex | Element) or (
        isinstance(term, Comparison) and bool(term.field.paths)
    )


def _joined(conditions: tuple[Condition, ...]) -> Condition:
    if len(conditions) == 1:
        return conditions[0]
    return And(conditions)
