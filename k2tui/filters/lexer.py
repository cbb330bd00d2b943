"""Splits a filter into its terms, keywords and brackets. The grammar is at the head of parser.py."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import structs

from k2tui.errors import FilterError, UsageError
from k2tui.filters.ast import (
    FACTS,
    JSON_TYPES,
    Comparison,
    Condition,
    Holds,
    InStream,
    Is,
    Not,
    Or,
    Regex,
    Size,
    Term,
    Text,
)
from k2tui.filters.fields import FIELD, FIELD_OR_PATTERN, QUOTED, Field, unquote
from k2tui.filters.regex import MAX_UNROLLED, compiled, unrolled_size
from k2tui.units import CLOCK, parse_size

MAX_LENGTH = 20_000
FILTER_NAME = r"\w[\w-]*"
OPERATOR = r"==|!=|>=|<=|!~|[=>~]|<(?!/?[A-Za-z][\w:-]*>)"  # `<html>` is text

LexemeKind = Literal["(", ")", "and", "or", "not", "since", "until", "named", "term"]

_END = r"(?=\s|\)|&&|\|\||\Z)"
_KEYWORDS: dict[str, LexemeKind] = {
    "(": "(",
    ")": ")",
    **dict.fromkeys(("and", "AND", "&&"), "and"),
    **dict.fromkeys(("or", "OR", "||"), "or"),
    **dict.fromkeys(("not", "NOT", "!", "-"), "not"),
}
_FUNCTION_OPERATORS = {"type": ("=", "!="), "pattern": ("=", "!=", "~", "!~")}
QUOTE_IT = "To search for it as text, put it in double quotes."


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.DOTALL)


_SPACE = _compile(r"\s*")
_AT_END = _compile(_END)
_KEYWORD = _compile(r'[()]|&&|\|\||(?:and|or|not|AND|OR|NOT)(?=[\s()"]|\Z)|!(?![=~])|-(?![-0-9])')
_PREFIX = _compile(r"(since|until|size|is|stream|SINCE|UNTIL|SIZE|IS|STREAM):")
_DATE_AND_CLOCK = _compile(rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}} {CLOCK}{_END}")
_SIZE_OPERATOR = _compile(r"\s*(==|!=|>=|<=|[=<>]|)\s*")
_COMPARISON = _compile(rf"(?P<field>{FIELD})\s*+(?P<operator>{OPERATOR})\s*+")
LIST_START = _compile(rf"(?P<field>{FIELD_OR_PATTERN})\s++(?P<negated>(?:not|NOT)\s++)?(?:in|IN)\s*+\(")
_HOLDS_START = _compile(r"holds\(")
_ELEMENT_START = _compile(rf"(?P<field>{FIELD})(?<=\[\])\(")
_FUNCTION = _compile(rf"(?P<function>type|pattern)\((?P<field>{FIELD})\)\s*+(?P<operator>{OPERATOR})\s*+")
_LIST_WORD = _compile(r"[^\s,()\"]++")
_LIST_GAP = _compile(r"[\s,]*+")
_LIST_END = _compile(r"\)")
_LONE_FIELD = _compile(rf"(?=[hH]:|\.[^\d.\s)])(?:{FIELD}|[hH]:)(?:\.|\[[-0-9]*|!)?{_END}")
_LONE_OPERATOR = _compile(rf"{OPERATOR}|[&|]{_END}")
_NAMED = _compile(rf"@({FILTER_NAME}){_END}")
_QUOTED = _compile(QUOTED)
_ESCAPE_OR_SET = r"\\.|\[\^?\]?(?:\\.|[^\]\\]){0,200}+\]"  # a slash, space or bracket in these ends nothing
_SLASHED = _compile(rf"/((?:{_ESCAPE_OR_SET}|[^/\\])++)/{_END}")
_BASE64 = _compile(rf"(?:[A-Za-z0-9+/]{{4}})*+(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{{3}}=){_END}")
_WORD_PIECE = _compile(r"&&|\|\||.")
_REGEX_PIECE = _compile(rf"{_ESCAPE_OR_SET}|&&|\|\||.")


class Lexeme(NamedTuple):
    kind: LexemeKind
    start: int
    end: int
    value: str = ""  # the time of a since or until; the name of a named filter
    term: Condition | None = None
    field: Field | None = None  # the list before a "(", as in .items[](


def tokenize(text: str) -> list[Lexeme]:
    if len(text) > MAX_LENGTH:
        raise FilterError(f"The filter is longer than {MAX_LENGTH:,} characters.", position=MAX_LENGTH)
    return list(_Lexer(text))


def bracketed(text: str) -> str:
    """Returns valid `text` as one term. A space keeps a last word such as `f(` from taking the bracket."""
    text = text.strip()
    last = tokenize(text)[-1]
    if "(" in text[last.start :]:
        return f"({text} )"
    return f"({text})"


@lru_cache(maxsize=1)
def syntax(text: str) -> list[tuple[int, int, bool]]:
    """Returns where each name or keyword starts and ends, and whether it is a name, up to any fault."""
    if len(text) > MAX_LENGTH:
        return []
    spans = []
    with suppress(FilterError):
        for token in _Lexer(text):
            if token.field:
                spans += [(token.start, token.end - 1, True), (token.end - 1, token.end, False)]
            elif isinstance(token.term, Holds):
                spans += [
                    (token.start, token.start + len("holds("), False),
                    (token.end - 1, token.end, False),
                ]
            elif found := LIST_START.match(text, token.start, token.end):
                name_end = found.end("field")
                spans += [(token.start, name_end, True), (name_end, found.end(), False)]
                spans.append((token.end - 1, token.end, False))
            elif isinstance(token.term, Comparison) and (
                found := _FUNCTION.match(text, token.start) or _COMPARISON.match(text, token.start)
            ):
                spans.append((token.start, found.end(), True))
            elif not isinstance(token.term, Text):
                spans.append((token.start, token.end, False))
    return spans


@contextmanager
def faults_at(position: int) -> Iterator[None]:
    """Moves an error about a part of the filter to where that part starts."""
    try:
        yield
    except UsageError as error:
        within = 0
        if isinstance(error, FilterError):
            within = error.position
        raise FilterError(error.message, error.advice, position=position + within) from None


class _Lexer:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.unrolled = 0

    def __iter__(self) -> Iterator[Lexeme]:
        while self._take(_SPACE) and self.position < len(self.text):
            yield self._token()

    def _token(self) -> Lexeme:
        start = self.position
        if keyword := self._take(_KEYWORD):
            return Lexeme(_KEYWORDS[keyword[0]], start, self.position)
        if prefix := self._take(_PREFIX):
            return self._prefixed(prefix[1].lower(), start)
        term: Condition
        if found := self._take(_ELEMENT_START):
            return Lexeme("(", start, self.position, field=_field(found))
        if found := self._take(_HOLDS_START):
            term = self._holds(found)
        elif found := self._take(LIST_START):
            term = self._list(found)
        elif not self._peek(_COMPARISON) and (named := self._take(_NAMED)):
            return Lexeme("named", start, self.position, named[1])
        else:
            term = self._term()
        return Lexeme("term", start, self.position, term=term)

    def _prefixed(self, name: str, start: int) -> Lexeme:
        """Reads what follows a prefix such as `since:` or `size:`."""
        if name in ("since", "until"):
            time = self._time()
            if name == "since":
                return Lexeme("since", start, self.position, time)
            return Lexeme("until", start, self.position, time)
        term: Condition
        if name == "size":
            term = self._size()
        elif name == "is":
            term = self._fact()
        else:
            term = self._stream()
        return Lexeme("term", start, self.position, term=term)

    def _time(self) -> str:
        if found := self._take(_DATE_AND_CLOCK):
            return found[0]
        if time := self._string_or_word():
            return time
        raise self._fault("A time must follow.", "Give a duration ago (2h), a time of day (03:15) or a date.")

    def _size(self) -> Size:
        found = self._take(_SIZE_OPERATOR)
        operator = ""
        if found:
            operator = found[1].replace("==", "=")
        if self._peek(_AT_END):
            raise self._fault("A size must follow.", "For example size:>100k or size:<=512.")
        start, size = self.position, self._word()
        with faults_at(start):
            return Size(operator or "=", parse_size(size))

    def _fact(self) -> Is:
        start = self.position
        if (fact := self._word().lower()) not in FACTS:
            raise FilterError(f"is: takes {', '.join(FACTS[:-1])} or {FACTS[-1]}.", position=start)
        return Is(fact)

    def _stream(self) -> InStream:
        if name := self._string_or_word():
            return InStream(name)
        raise self._fault("A stream's name must follow.", QUOTE_IT)

    def _list(self, start: re.Match[str]) -> Condition:
        """Reads `FIELD in (…)`, which is short for comparisons joined by `or`."""
        field = _field(start)
        values = self._list_values(start, "level in (WARN, ERROR)")
        function = "pattern" if field.as_pattern else ""
        parts = [Comparison(field.plain, "=", value, quoted, function) for value, quoted in values]
        any_of: Condition = parts[0]
        if len(parts) > 1:
            any_of = Or(tuple(parts))
        if start["negated"]:
            return Not(any_of)
        return any_of

    def _holds(self, start: re.Match[str]) -> Holds:
        values = [value for value, _ in self._list_values(start, "holds(ord_1001, job_77)")]
        if not all(values):
            raise FilterError("There is no text between the quotes.", position=start.end())
        return Holds(tuple(values))

    def _list_values(self, start: re.Match[str], example: str) -> list[tuple[str, bool]]:
        """Returns each value up to the closing bracket, and whether it was quoted."""
        values = []
        while self._take(_LIST_GAP) and not self._take(_LIST_END):
            if self._peek_quote():
                values.append((self._string(), True))
            elif self.text.startswith("'", self.position):
                raise self._fault("Single quotes do not group words.", "Use double quotes.")
            elif word := self._take(_LIST_WORD):
                values.append((word[0], False))
            elif self.position < len(self.text):
                raise self._fault("A value with a bracket in it needs double quotes here.")
            else:
                raise FilterError("This bracket is never closed.", position=start.end() - 1)
        if not values:
            raise FilterError("The list has no values.", f"Write {example}.", position=start.end())
        return values

    def _term(self) -> Term:
        if source := self._slashed():
            return Regex(source)
        if (base64 := self._peek(_BASE64)) and _is_meant_as_base64(base64[0]):
            return Text(self._word())
        if found := self._take(_FUNCTION):
            return self._function(found)
        if found := self._take(_COMPARISON):
            return self._comparison(_field(found), found["operator"].replace("==", "="))
        if self._take(_LONE_FIELD):
            raise self._fault(
                "A comparison must follow the name.", f"=* finds where it is present. {QUOTE_IT}"
            )
        if found := self._peek(_LONE_OPERATOR):
            if found[0] in ("&", "|"):
                raise self._fault(f"Write {found[0] * 2}, not {found[0]}.", QUOTE_IT)
            raise self._fault(f"A name must come before {found[0]}.", QUOTE_IT)
        return self._text()

    def _function(self, found: re.Match[str]) -> Comparison:
        name, operator = found["function"], found["operator"].replace("==", "=")
        *others, last = _FUNCTION_OPERATORS[name]
        if operator not in _FUNCTION_OPERATORS[name]:
            message = f"{name}() is compared with {', '.join(others)} or {last}."
            raise FilterError(message, position=found.start("operator"))
        comparison = self._comparison(_field(found), operator)
        if name == "type" and comparison.value not in JSON_TYPES:
            choices = f"{', '.join(JSON_TYPES[:-1])} or {JSON_TYPES[-1]}"
            raise FilterError(f"A type is {choices}.", position=found.end())
        return structs.replace(comparison, function=name)

    def _text(self) -> Text:
        start = self.position
        if self._peek_quote():
            text = self._string()
            if not self._peek(_AT_END):  # pasted JSON, such as "status":"paid"
                self._word()
                return Text(self.text[start : self.position])
            if not text:
                raise FilterError("There is no text between the quotes.", position=start)
            return Text(text)
        word = self._word()
        if word.startswith("/") and word.count("/") == 1 and "\\" in word:
            raise FilterError("The regular expression has no closing /.", QUOTE_IT, position=start)
        if re.match(r'(?:[hH]:|\.[^"]*\.|\.)"', word):
            raise FilterError("The name has no closing quote.", position=start)
        return Text(word)

    def _comparison(self, field: Field, operator: str) -> Comparison:
        start = self.position
        after_space = self.text[start - 1].isspace()
        keyword = self._peek(_KEYWORD)
        if self._peek(_AT_END) or (after_space and keyword and keyword[0].isalpha()):
            raise self._fault(f"A value must follow {operator}.", f'"" is the empty string. {QUOTE_IT}')
        is_regex = operator.endswith("~")
        if is_regex and (source := self._slashed()):
            return Comparison(field, operator, source)
        if quoted := self._peek_quote():
            value = self._string()
            if not self._peek(_AT_END):
                raise self._fault("A space must follow the closing quote.", r"Write \" for a quote inside.")
        elif self.text[start] in "=<>~":
            raise self._fault("There are two operators here.", "Put a value that starts so in double quotes.")
        elif is_regex:
            value = self._word(_REGEX_PIECE)
        else:
            value = self._word(_WORD_PIECE)
        if is_regex:
            self._check_regex(value, start + quoted)
        return Comparison(field, operator, value, quoted and not is_regex)

    def _slashed(self) -> str | None:
        if not (found := self._take(_SLASHED)):
            return None
        self._check_regex(found[1], found.start(1))
        return found[1]

    def _check_regex(self, source: str, start: int) -> None:
        self.unrolled += unrolled_size(source)
        if self.unrolled > MAX_UNROLLED:
            message = (
                f"With their repeats written out, the regular expressions pass {MAX_UNROLLED:,} characters."
            )
            raise FilterError(message, "Use * in place of a count.", position=start)
        with faults_at(start):
            compiled(source)

    def _string(self) -> str:
        if not (found := self._take(_QUOTED)):
            raise self._fault("This quote is never closed.")
        return unquote(found[0])

    def _string_or_word(self) -> str:
        if self._peek_quote():
            return self._string()
        return self._word()

    def _word(self, pieces: re.Pattern[str] = _WORD_PIECE) -> str:
        """Takes the text up to a space, && or ||, or a `)` that the word did not open."""
        start, depth = self.position, 0
        if self.text.startswith("'", start):
            raise self._fault("Single quotes do not group words.", "Use double quotes.")
        for piece in pieces.finditer(self.text, start):
            depth += (piece[0] == "(") - (piece[0] == ")")
            if depth < 0 or piece[0].isspace() or (piece[0] in ("&&", "||") and not depth):
                break
            self.position = piece.end()
        return self.text[start : self.position]

    def _peek_quote(self) -> bool:
        return self.text.startswith('"', self.position)

    def _peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := self._peek(pattern):
            self.position = found.end()
        return found

    def _fault(self, message: str, advice: str = "") -> FilterError:
        return FilterError(message, advice, position=self.position)


def _field(found: re.Match[str]) -> Field:
    with faults_at(found.start()):
        return Field.parse(found["field"])


def _is_meant_as_base64(word: str) -> bool:
    """`YQ==` and `YWI=` are base64, but `msg=` and the `amt=` of `amt= 5` start a comparison."""
    if word.islower():
        return False
    return word.endswith("==") or re.fullmatch(rb"[ -~]+", b64decode(word)) is not None
