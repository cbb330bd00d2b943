"""Writes filters for the user: to keep or drop a value, or to narrow the time."""

import re
from collections.abc import Iterable, Mapping

from k2tui.filters.field import Field
from k2tui.filters.lexer import Token, bracketed, tokenize
from k2tui.filters.quoting import quote
from k2tui.filters.values import NULL_STRING
from k2tui.model import Window
from k2tui.units import iso


def term(field: Field, value: str | None, *, negate: bool = False) -> str:
    """Matches the records for which `field_values` gives `value`, or gives anything if that is None."""
    text = f"{field}={'*' if value is None else spelled_value(value)}"
    if not negate:
        return text
    return f"not {text}" if text[0].isdigit() else f"-{text}"


def spelled_value(value: str) -> str:
    """Bare where it can be, since a number or `true` in quotes would match only a string."""
    return value if value == NULL_STRING or re.fullmatch(r"[\w.:@+-]+", value) else quote(value)


def with_term(text: str, term: str) -> str:
    """`text`, which must be valid, and `term`. Time bounds at its end stay there, since they are long."""
    tokens = tokenize(text)
    if _has_open_or(tokens):
        return with_term(bracketed(text), term)
    while tokens and tokens[-1].kind in ("since", "until", "and"):
        tokens.pop()
    place = tokens[-1].end if tokens else 0
    if "/" in text and re.search(r"/[\s)&|]", term):  # it would make a regular expression of an earlier /word
        place = 0
    return " ".join(filter(None, [text[:place].strip(), term, text[place:].strip()]))


def inlined(text: str, named: Mapping[str, str]) -> str:
    """`text`, which must be valid, with the named filters in it written out."""
    tokens = tokenize(text)
    for token in reversed(tokens):
        if token.kind == "named" and token.value in named:
            others = dict(named)
            inner = inlined(others.pop(token.value), others)
            text = text[: token.start] + (bracketed(inner) if len(tokens) > 1 else inner) + text[token.end :]
    return text


def with_window(text: str, window: Window, named: Mapping[str, str]) -> str:
    """`text`, which must be valid, with these time bounds in place of its own."""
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


def _has_open_or(tokens: Iterable[Token]) -> bool:
    depth = 0
    for token in tokens:
        depth += (token.kind == "(") - (token.kind == ")")
        if token.kind == "or" and not depth:
            return True
    return False


def _without_bounds(tokens: Iterable[Token]) -> list[Token]:
    """Each `and` goes too, so that none is left hanging. A space means the same."""
    kept: list[Token] = []
    for token in tokens:
        if token.kind == ")" and kept and kept[-1].kind == "(":
            kept.pop()
        elif token.kind not in ("since", "until", "and"):
            kept.append(token)
    return kept


def _written(text: str, tokens: list[Token]) -> str:
    words = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        joined = before is None or before.end == token.start or before.kind == "("
        words.append(("" if joined else " ") + text[token.start : token.end])
    return "".join(words)
