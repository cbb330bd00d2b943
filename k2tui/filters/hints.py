"""Says why a filter matched nothing, and which filter was probably meant.

A guess is checked against a sample of the records. One that finds nothing there is offered only if the
filter is plainly in another tool's syntax, or names a field that is not there.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain, islice
from typing import NamedTuple

from k2tui.decoding import unwrap_string
from k2tui.decoding.documents import NUMBER
from k2tui.errors import FilterError, SearchError
from k2tui.filters.ast import Comparison, Condition, Filter, Or, Regex, Text, terms
from k2tui.filters.editing import Seen, covers, spelled_value
from k2tui.filters.fields import QUOTED, Field, quote
from k2tui.filters.lexer import Lexeme, tokenize
from k2tui.filters.parser import parse
from k2tui.units import duration_ns

_MOST_TERMS = 8
_MOST_GUESSES = 25  # for one term
_LONGEST = 1000  # a longer filter was pasted, and not typed
_MOST_LISTED = 6
_FEW_VALUES = 50
_NAME = r"(?<![^\s(!-])(?!(?:since|until|size|is|stream):)([\w.@$\[\]-]++)"

# What other tools write, with what k2tui does. Each is tried on the whole filter, in turn.
_FOREIGN = [
    (r"(?i)^\s*(?:(?:select\s*\((.*)\))|\{(.*[=<>].*)\}|(?:where|filter|search)\s+(.*))\s*$", r"\1\2\3"),
    (r"(?<![^\s(])(?:\$\.|@(?=[\w.]+\s*[:=<>]))", ""),
    (rf'[{{,]?\s*"([\w.-]+)"\s*:\s*({QUOTED}|[\w.-]+)\s*}}?', r" \1=\2 "),
    (rf"{_NAME}:\s*\[(\S+) TO (\S+)\]", r"\1>=\2 \1<=\3"),
    (rf"{_NAME}:\s+(?=[\w\"])", r"\1:"),
    (rf"(?i){_NAME}\s+between\s+(\S+)\s+and\s+(\S+)", r"\1>=\2 \1<=\3"),
    (rf"(?i){_NAME}\s+is\s+not\s+null", r"\1!=null"),
    (rf"(?i){_NAME}\s+is\s+null", r"(\1=null or not \1=*)"),
    (rf"(?i){_NAME}\s+(?:eq|is|equals)\s+(?=\S)", r"\1="),
    (rf"(?i){_NAME}\s+(?:contains|matches|has)\s+(?=\S)", r"\1~"),
    (rf"(?i){_NAME}\s+like\s+\"?([^\s\"]+)\"?", lambda found: f"{found[1]}={found[2].replace('%', '*')}"),
    (rf"{_NAME}\s+in\s*\[([^\]]+)\]", r"\1 in (\2)"),
    (r",\s*(?=[\w.]+\s*[=<>!])", " "),
]


class Evidence(NamedTuple):
    """What a sample of the records that were searched shows."""

    seen: Seen
    count: Callable[[Filter], int]  # how many of them meet a filter's conditions
    is_whole: bool = False  # the sample is all the records


class _Guess(NamedTuple):
    text: str  # to stand in place of a term
    why: str = ""
    is_sure: bool = False  # it is offered even if the sample has no match for it


def suggestions(wanted: Filter, evidence: Evidence) -> list[str]:
    """Returns sentences on why `wanted` matched nothing. The last may give the filter that was meant."""
    if "@" in wanted.text:
        text = wanted.expanded
    else:
        text = wanted.text.strip()
    if len(text) > _LONGEST or not wanted.conditions:
        return []
    advisor = _Advisor(evidence)
    translated = _translated(text)
    if translated != text and advisor.count(translated) is not None:
        notes, meant = advisor.mend(translated)
        if advisor.count(meant):
            return [*notes, "Part of this is another tool's syntax, and was searched as text.", _offer(meant)]
    notes, meant = advisor.mend(text)
    if meant != text:
        return [*notes, _offer(meant)]
    return notes or advisor.why_not_together(wanted)


def _offer(text: str) -> str:
    return f"Did you mean: {text}"


def _translated(text: str) -> str:
    for pattern, replacement in _FOREIGN:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return re.sub(rf"({QUOTED})|\s+", lambda found: found[1] or " ", text).strip()


def _condition(text: str) -> Condition | None:
    with suppress(FilterError):
        conditions = parse(text, now_ms=0).conditions
        if len(conditions) == 1:
            return conditions[0]
    return None


class _Advisor:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._seen = evidence.seen
        self._where = "" if evidence.is_whole else " in a sample"

    def count(self, text: str) -> int | None:
        """Returns the sample's matches for a filter, or None if that is not valid."""
        try:
            return self._evidence.count(parse(text, now_ms=2**42))
        except (FilterError, SearchError):
            return None

    def mend(self, text: str) -> tuple[list[str], str]:
        """Returns a sentence on each term that finds nothing, and `text` with the best guesses for those."""
        notes, mended = [], text
        for token, prefix in reversed(list(islice(_sought_terms(text), _MOST_TERMS))):
            written = text[token.start : token.end]
            if token.term is None or self.count(f"{prefix}{written}{' )' * prefix.count('(')}"):
                continue
            if prefix:
                guess = None
            else:
                guess = self._best_guess(token.term, written)
            if guess and written == text and guess.text.startswith("("):
                mended = guess.text[1:-1]  # alone, it needs no brackets
            elif guess:
                mended = mended[: token.start] + guess.text + mended[token.end :]
            if guess:
                notes.append(guess.why)
            else:
                notes.append(self._what_there_is(token.term, written, bool(prefix)))
        return list(dict.fromkeys(filter(None, reversed(notes)))), mended

    def why_not_together(self, wanted: Filter) -> list[str]:
        """Explains a filter whose terms each find something."""
        conditions = wanted.conditions
        if len(conditions) < 2 or not all(
            self._evidence.count(Filter(conditions=(term,))) for term in conditions
        ):
            return []
        equalities = [term for term in conditions if isinstance(term, Comparison) and term.operator == "="]
        if len(equalities) == len(conditions) and len({term.field for term in equalities}) == 1:
            values = [term.value for term in equalities]
            return [
                "A space means and, and no record has both values.",
                _offer(_any_of(equalities[0].field, values)),
            ]
        return ["Each term matches some records, but no record matches them all."]

    def _best_guess(self, term: Condition, written: str) -> _Guess | None:
        guesses = list(islice(self._guesses(term, written, 2), _MOST_GUESSES))
        counts = []
        for guess in guesses:
            counts.append(self.count(guess.text))
            if counts[-1]:
                return guess
        return next(
            (guess for guess, count in zip(guesses, counts, strict=True) if guess.is_sure and count == 0),
            None,
        )

    def _guesses(self, term: Condition, written: str, depth: int) -> Iterator[_Guess]:
        """Yields guesses that correct one mistake, each followed by up to `depth` more corrections."""
        first: Iterable[_Guess] = ()
        if isinstance(term, Text):
            first = self._text_guesses(term.text, is_quoted=written.startswith('"'))
        elif isinstance(term, Regex) and term.source != term.source.lower() and "\\" not in term.source:
            first = [_Guess(written.lower(), "A capital makes case count.")]
        elif isinstance(term, Comparison) and not term.function:
            if self._values(term.field) is None:
                first = self._name_guesses(term)
            else:
                first = self._value_guesses(term)
        elif isinstance(term, Or) and isinstance(part := term.parts[0], Comparison):
            first = self._list_guesses(part.field, term)
        for guess in first:
            yield guess
            if depth and not guess.text.startswith('"') and (inner := _condition(guess.text)):
                for more in self._guesses(inner, guess.text, depth - 1):
                    yield _Guess(more.text, f"{guess.why} {more.why}".strip())

    def _text_guesses(self, text: str, *, is_quoted: bool) -> Iterator[_Guess]:
        if found := re.fullmatch(r"([\w.-]+):(>=|<=|>|<|)(?!//)(.+)", text):
            field = _parsed_field(found[1])
            if re.fullmatch(QUOTED, found[3]):
                value = found[3]
            else:
                value = _bare(found[3])
            if field and (self._values(field) is not None or self._near_fields(field)):
                why = f"{text} is searched as text: a field is compared with {found[2] or '='}."
                yield _Guess(f"{field}{found[2] or '='}{value}", why, self._values(field) is not None)
        words = re.split(r"\\?\||,", text)
        if len(words) > 1 and all(words) and not is_quoted:
            choices = " or ".join(
                word if isinstance(_condition(word), Text) else quote(word) for word in words
            )
            yield _Guess(f"({choices})", f"{text} is searched as one piece of text.", "|" in text)
        if re.search(r"\\[dwsb.]|\.[*+]|^\^|\$$|\[.+\]|\|", text):
            yield _Guess(f"/{text}/", "A regular expression goes between slashes.")
        if re.search(r"[*%]", text) and (pieces := [piece for piece in re.split(r"[*%]+", text) if piece]):
            if len(pieces) == 1:
                pattern = quote(pieces[0])
            else:
                pattern = f"/{'.*'.join(map(re.escape, pieces))}/"
            yield _Guess(_unquoted(pattern), "Text has no wildcards, and is found anywhere in a record.")
        if text != text.lower():
            yield _Guess(_unquoted(quote(text.lower())), "A capital makes case count.")
        if text.isalpha() and len(text) > 3:
            known = {
                word.lower()
                for values in self._seen.values()
                for value in values
                for word in re.findall(r"[^\W\d_]{3,}", value)
            }
            yield from (_Guess(word) for word in get_close_matches(text.lower(), known, n=1, cutoff=0.82))

    def _name_guesses(self, term: Comparison) -> Iterator[_Guess]:
        if self._wrapped(term.field):
            return
        why = f"Nothing named {term.field} was seen{self._where}."
        for field in self._near_fields(term.field):
            yield _Guess(_written(term, field=field), why, is_sure=True)
        if term.operator == "=" and term.field.name:
            yield _Guess(
                quote(f"{term.field.name}={term.value}"), f"{why} It is there as text, inside a value."
            )
            yield from self._elsewhere(term, why)

    def _list_guesses(self, field: Field, term: Or) -> Iterator[_Guess]:
        values = [part.value for part in term.parts if isinstance(part, Comparison)]
        if (known := self._values(field)) is None:
            for near in self._near_fields(field):
                yield _Guess(
                    _any_of(near, values), f"Nothing named {field} was seen{self._where}.", is_sure=True
                )
        else:
            yield _Guess(_any_of(field, [_near_value(value, known) or value for value in values]))

    def _value_guesses(self, term: Comparison) -> Iterator[_Guess]:
        field, value, known = term.field, term.value, self._values(term.field) or []
        if term.quoted and _bare(value) == value:
            yield _Guess(f"{field}{term.operator}{value}", "A value in quotes is a string, with no wildcard.")
        if NUMBER.fullmatch(value) and any(map(duration_ns, known)):
            yield _Guess(f"{_written(term)}ms", f"{field} holds durations, such as {known[0]}.")
        if (length := duration_ns(value)) and any(map(NUMBER.fullmatch, known)):
            why = f"{field} holds plain numbers, whose unit is not known."
            yield _Guess(f"{field}{term.operator}{float(length) / 1e6:.12g}", why)
        if term.operator == "~" and value != value.lower():
            yield _Guess(_written(term, value=value.lower()), "A capital makes case count.")
        if term.operator == "=":
            yield from self._equality_guesses(term, known)
        else:
            yield from self._elsewhere(term, f"Another field is named {field.last_key} too.")

    def _equality_guesses(self, term: Comparison, known: list[str]) -> Iterator[_Guess]:
        field, value = term.field, term.value
        unbracketed = re.sub(r"^[\[({](.*)[\])}]$", r"\1", value)
        values = [item.strip('"') for item in re.split(r"[,|]", unbracketed)]
        if len(values) > 1 and all(values) and not term.quoted:
            yield _Guess(_any_of(field, values), f"{value} is taken as one value.", is_sure=True)
        if found := re.fullmatch(r"(\d+)([xX]+)", value):
            low = int(found[1]) * 10 ** len(found[2])
            yield _Guess(f"({field}>={low} {field}<{low + 10 ** len(found[2])})", is_sure=True)
        if found := re.fullmatch(r"(\d+)(\.\.|-)(\d+)", value):
            yield _Guess(f"({field}>={found[1]} {field}<={found[3]})", is_sure=found[2] == "..")
        if "%" in value:
            yield _Guess(_written(term, value=value.replace("%", "*")), "The wildcard is *.")
        if near := _near_value(value, known):
            yield _Guess(f"{field}={spelled_value(near)}")
        if found := re.fullmatch(r"/(.+)/", value):
            yield _Guess(f"{field}~{value}", "A regular expression follows ~.")
        if len(value) > 2 and not NUMBER.fullmatch(value) and not value[-1].isdigit():
            if re.search(r"\.[*+]|^\^|\\d", value):  # it is a regular expression already
                inside = value
            else:
                inside = re.sub(r"([^\w ,:=@-])", r"\\\1", value.strip("*"))
            yield _Guess(
                f"{field}~{_bare(inside.lower())}", "= asks for the whole value, and ~ for a part of it."
            )
        yield from self._elsewhere(term, f"{value} is a value of another field.")

    def _elsewhere(self, term: Comparison, why: str) -> Iterator[_Guess]:
        """Yields the same comparison on a deeper field of the same name, or on one that has this word."""
        is_word = term.value[:1].isalpha() and term.value not in ("true", "false", "null")
        for field, values in self._seen.items():
            is_likely = field.last_key == term.field.last_key or (is_word and term.value in values)
            if is_likely and not covers(term.field, field):
                yield _Guess(_written(term, field=field.shortest()), why)

    def _what_there_is(self, term: Condition, written: str, is_in_element: bool) -> str:
        if is_in_element:
            return f"No element{self._where} matches {written}."
        if not isinstance(term, Comparison):
            return ""
        if (known := self._values(term.field)) is None:
            return self._wrapped(term.field) or f"Nothing named {term.field} was seen{self._where}."
        if not known or term.function or (len(known) >= _FEW_VALUES and term.operator == "="):
            return ""  # a list of other ids would not help
        listed = ", ".join(spelled_value(value[:40]) for value in known[:_MOST_LISTED])
        is_all = len(known) <= _MOST_LISTED and self._evidence.is_whole
        if is_all:
            return f"{term.field} is only ever {listed}."
        return f"{term.field} has values such as {listed}."

    def _wrapped(self, field: Field) -> str:
        """Returns a sentence on a string that holds JSON or base64 in which `field` seems to be."""
        key = f'"{field.last_key}"'.encode(errors="replace")
        for outer, values in self._seen.items():
            inner = None
            if values and outer.path:
                inner = unwrap_string(values[0], 100_000)
            if inner and inner.has_fields and key in inner.data:
                advice = f"Press b on that, or add --decode-field {outer}"
                return f"{field.last_key} is inside the string {outer}. {advice}"
        return ""

    def _values(self, field: Field) -> list[str] | None:
        """Returns the field's commonest values, or None if it was not seen."""
        known = [values for seen, values in self._seen.items() if covers(field, seen)]
        if known or field.path == ():
            return list(dict.fromkeys(chain.from_iterable(known)))
        return None

    def _near_fields(self, field: Field) -> list[Field]:
        """Compares whole names and their last keys, since a field is often deeper than one remembers."""

        def plain(name: str) -> str:
            return re.sub(r"[\W_]", "", name.lower())

        by_name: dict[str, list[Field]] = {}
        for seen in self._seen:
            for name in dict.fromkeys([plain(seen.label), plain(seen.last_key)]):
                by_name.setdefault(name, []).append(seen.shortest())
        names = [plain(field.label), plain(field.last_key)]
        near = [name for name in names if name in by_name]
        near += chain.from_iterable(get_close_matches(name, by_name, n=2, cutoff=0.72) for name in names)
        near += [name for name in by_name if len(names[1]) > 3 and name.startswith(names[1])]
        return list(dict.fromkeys(seen for name in near for seen in by_name[name]))[:_MOST_LISTED]


def _sought_terms(text: str) -> Iterator[tuple[Lexeme, str]]:
    """Yields each term that is not negated, with the text of any `.items[](` that it lies in."""
    opened: list[tuple[bool, str]] = [(False, "")]  # for each open bracket: whether negated, and the prefix
    is_negated = False
    for token in tokenize(text):
        outer, prefix = opened[-1]
        if token.kind == "(":
            element = ""
            if token.field:
                element = text[token.start : token.end]
            opened.append((outer != is_negated, prefix + element))
        elif token.kind == ")" and len(opened) > 1:
            opened.pop()
        elif token.term and outer == is_negated and not any(negated for _, negated in terms([token.term])):
            yield token, prefix
        is_negated = token.kind == "not" and not is_negated


def _near_value(value: str, known: list[str]) -> str | None:
    """Returns a known value like `value`. One with digits may be an id, so only its case may differ."""
    lowered = {text.lower(): text for text in known}
    if value.lower() in lowered or re.search(r"\d", value):
        return lowered.get(value.lower())
    cutoff = 0.85
    if len(known) < _FEW_VALUES:
        cutoff = 0.7
    near = get_close_matches(value.lower(), lowered, n=1, cutoff=cutoff)
    # `timeout` is a part of `gateway timeout`, and not a misspelling of it.
    if near and " " not in near[0].replace(value.lower(), ""):
        return lowered[near[0]]
    return None


def _parsed_field(text: str) -> Field | None:
    with suppress(FilterError):
        return Field.parse(text)
    return None


def _bare(value: str) -> str:
    if re.fullmatch(r"[^\s()\"'=<>~&]+", value):
        return value
    return quote(value)


def _unquoted(text: str) -> str:
    """Drops the quotes around a search for text, if it means the same without them."""
    if re.fullmatch(r'"\w[\w.-]*"', text) and isinstance(_condition(text[1:-1]), Text):
        return text[1:-1]
    return text


def _written(term: Comparison, field: Field | None = None, value: str | None = None) -> str:
    if value is None:
        value = term.value
    start = f"{field or term.field}{term.operator}"
    if term.quoted:
        return start + quote(value)
    return start + _bare(value)


def _any_of(field: Field, values: Iterable[str]) -> str:
    return f"{field} in ({', '.join(map(_list_item, values))})"


def _list_item(value: str) -> str:
    if re.fullmatch(r"[\w.*-]+", value):
        return value
    return spelled_value(value)
