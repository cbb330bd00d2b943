"""Turns the real values in a typed filter into their pseudonyms, for typed.py."""

import json
import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from k2tui.errors import FilterError, UsageError
from k2tui.filters.ast import Comparison, Condition, Holds, Not, Or, Regex, Text, terms
from k2tui.filters.editing import spelled_value
from k2tui.filters.fields import Field, path_keys, quote
from k2tui.filters.holding import holds_term
from k2tui.filters.lexer import Lexeme, tokenize
from k2tui.masking import Masker, mask_text
from k2tui.model import MaskedField, Masking

_LONG_NUMBER = re.compile(r"(?<![0-9])[0-9]{13,19}(?![0-9])")
# Under a secret field's name, a pattern that spells out a word gives part of the secret away. One that is
# only a scheme, or has a pseudonym's bracket, is meant for the masked value.
_PART_OF_A_VALUE = re.compile(r"(?![^\[]*\[|\W*(?i:bearer|basic)\W*\Z).*?\w{4}")
_ESCAPED_PUNCTUATION = re.compile(r"\\([^\w\s])")


def masked_fields(spellings: Iterable[str]) -> tuple[MaskedField, ...]:
    """Parses the fields that the user chose to mask."""
    fields = []
    for spelling in dict.fromkeys(spellings):
        field = Field.parse(spelling)
        keys = tuple(path_keys(field.path))
        if field.name is None and not keys:
            raise UsageError(f"{spelling} cannot be masked.", "Name a header or a field, such as .user.name.")
        fields.append(MaskedField(str(field), field.name, keys))
    return tuple(fields)


def with_pseudonyms(text: str, masking: Masking | None) -> str:
    """Returns a filter's text with a pseudonym for each value that masking would replace in a record."""
    if masking is None:
        return text
    try:
        tokens = tokenize(text)
    except FilterError:
        return mask_text(text, masking)
    pieces, copied = [], 0
    lists: list[Field | None] = []  # for each open bracket, the list whose element it tests
    for token in tokens:
        if token.kind == "(":
            lists.append(token.field)
        elif token.kind == ")":
            del lists[-1:]
        outer_keys = [key for field in lists if field for key in path_keys(field.path)]
        if rewritten := _rewritten(token, outer_keys, masking):
            pieces += [text[copied : token.start], rewritten]
            copied = token.end
    return "".join([*pieces, text[copied:]])


def card_like_numbers(text: str, masking: Masking) -> dict[str, str]:
    """Returns the numbers in `text` that would be masked as cards, by their pseudonyms."""
    pseudonyms = {mask_text(f"card {number}", masking): number for number in _LONG_NUMBER.findall(text)}
    return {
        shown.removeprefix("card "): number for shown, number in pseudonyms.items() if number not in shown
    }


def with_numbers_too(text: str, numbers: Mapping[str, str]) -> str:
    """Returns valid `text` in which a term with a pseudonym among `numbers` also takes the number itself."""
    for token in reversed(tokenize(text)):
        written = real = text[token.start : token.end]
        for pseudonym, number in numbers.items():
            real = real.replace(f'"{pseudonym}"', number).replace(re.escape(pseudonym), number)
        if real != written:
            term = token.term
            is_negative = isinstance(term, Not) or (isinstance(term, Comparison) and term.operator[0] == "!")
            joiner = "and" if is_negative else "or"
            text = f"{text[: token.start]}({written} {joiner} {real}){text[token.end :]}"
    return text


def pseudonym_for(field: Field, value: str, masking: Masking) -> str:
    """Returns what a record would show if its `field` held `value`."""
    if field.path is not None:
        keys = path_keys(field.path)
    else:
        keys = [field.name or ""]
    document: object = value
    for key in reversed(keys):
        document = {key: document}
    written = json.dumps([document], ensure_ascii=False).encode(errors="backslashreplace")
    [masked] = Masker(masking, are_headers=field.path is None).mask([written])
    if masked == written:
        if field.name is not None and field.path is not None:  # a bare name may also mean a header
            return pseudonym_for(Field.header(field.name), value, masking)
        return value
    [shown] = json.loads(masked)
    for _ in keys:
        [shown] = shown.values()
    return str(shown)


def _rewritten(token: Lexeme, outer_keys: list[str], masking: Masking) -> str:
    """Returns a term's new text, or "" if it holds no real value."""
    if token.term is None:
        return ""
    old = [term for term, _ in terms([token.term])]
    new = [_masked_term(term, outer_keys, masking) for term in old]
    if new == old:
        return ""
    first = new[0]
    if isinstance(first, Text):
        return quote(first.text)
    if isinstance(first, Holds):
        return holds_term(first.values)
    if isinstance(first, Regex):
        return f"/{first.source}/"
    assert isinstance(first, Comparison)
    values = [_spelled(term) for term in new if isinstance(term, Comparison)]
    if isinstance(token.term, Not):
        return f"{first.field} not in ({', '.join(values)})"
    if isinstance(token.term, Or):
        return f"{first.field} in ({', '.join(values)})"
    name = str(first.field)
    if first.function:
        name = f"{first.function}({name})"
    return f"{name}{first.operator}{values[0]}"


def _masked_term(term: Condition, outer_keys: list[str], masking: Masking) -> Condition:
    if isinstance(term, Text):
        return Text(mask_text(term.text, masking))
    if isinstance(term, Holds):
        return Holds(tuple(mask_text(value, masking) for value in term.values))
    if isinstance(term, Regex):
        return Regex(_masked_regex(term.source, masking))
    if not isinstance(term, Comparison) or term.function == "type":
        return term
    field = term.field
    if outer_keys:
        field = Field.json([*outer_keys, *path_keys(term.field.path)])
    return replace(term, value=_masked_value(term, field, masking))


def _masked_value(term: Comparison, field: Field, masking: Masking) -> str:
    is_regex = term.operator.endswith("~")
    has_wildcard = "*" in term.value and not term.quoted
    if (is_regex or has_wildcard) and not term.function and _PART_OF_A_VALUE.match(term.value):
        pseudonym = pseudonym_for(field, term.value, masking)
        if pseudonym.startswith("["):
            return re.escape(pseudonym) if is_regex else pseudonym
    if is_regex:
        return _masked_regex(term.value, masking)
    if term.function or term.operator not in ("=", "!=") or has_wildcard:
        return mask_text(term.value, masking)
    return dict(masking.known).get(term.value) or pseudonym_for(field, term.value, masking)


def _masked_regex(source: str, masking: Masking) -> str:
    """Only a value that is written out, apart from its escapes, can be recognised in a regular expression."""
    literal = _ESCAPED_PUNCTUATION.sub(r"\1", source)
    masked = mask_text(literal, masking)
    if masked == literal:
        return source
    return re.sub(r"\[(\w+:[0-9a-f]{12})\]|/", lambda found: re.escape(found[0]).replace("/", r"\/"), masked)


def _spelled(comparison: Comparison) -> str:
    if comparison.operator.endswith("~"):
        return f"/{comparison.value}/"
    if comparison.quoted:
        return quote(comparison.value)
    if "*" in comparison.value:
        return comparison.value
    return spelled_value(comparison.value)
