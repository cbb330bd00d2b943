"""Finds values by their names: JSON members, `name=value` and `name: value` in text, and XML elements."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote_to_bytes

from k2tui.masking.batch import BLANK, END, ZEROS, Replacement, TextBatch
from k2tui.masking.chosen import ChosenFields
from k2tui.masking.encodings import unescape
from k2tui.masking.forms import form_of
from k2tui.masking.names import CHOSEN_FIELD, NameRule, rule_for
from k2tui.masking.pairs import separate_names
from k2tui.masking.pseudonyms import PSEUDONYM, Pseudonyms, Secret
from k2tui.model import MaskedField

# This reads backwards from a colon or an equals sign. A name in text may end in `]`, or in `%5D`, as in
# user[password], and may follow `api ` or `phone `.
_NAME_BACKWARDS = re.compile(
    rb"""[:=](?= \s*+ ( "[^"\0]{1,200}+"
    | (?:['\]]|[dD][05]%)*+ [\w.\x80-\xff-]{1,80}+ (?i:\ ipa|\ enohp)? ))""",
    re.VERBOSE,
)
_MOST_SOUGHT_APART = 12  # names, each of which takes a pass over the batch
_ENCODED_BRACKETS = re.compile(rb"%[05][bBdD]\Z")
_XML_ELEMENT = re.compile(
    rb"""<([\w:.-]{1,80}+) (?:\s(?:[^<>"\0]|"[^<>"\0]*+"){0,200}+)? (?<!/)>
    (?: <!\[CDATA\[ (?P<data>[^"\0\x01]{1,2000}?) \]\]> | (?P<text>[^<"\0\x01]++) ) </""",
    re.VERBOSE,
)

_MEMBER_VALUE = re.compile(rb""">?\s*+(?: "([^"\0]*+) | ([\[{]) | ([^\s"\0,:\[\]{}]++) )""", re.VERBOSE)
_PAIR_VALUE = re.compile(
    rb"""(?!(?<=\w=)[ \t]++[\w.-]++=) >?[ \t]*+
    (?: "(?P<double>[^"\0]*+) | b?'(?P<single>[^'"\0]*+)' | (?P<list>[\[{])(?=\s*+["'{\]}])
    | (?P<bare>(?![=:])(?i:(?:bearer|basic|token|apikey|negotiate)\ )?
        (?:[^\s"\0\x01,;&]++ | [,;&](?![\w.%\[\]-]++[=:]|[\s"'\0]))++ ))""",
    re.VERBOSE,
)
_REST_OF_LINE = re.compile(rb"""[^"\r\n\0\x01]*+""")
# In a connection string, a value may have spaces in it: `Server=db;Password=two words;`.
_AFTER_SEMICOLON_BACKWARDS = re.compile(rb"=\w{1,80}+;")
_TO_SEMICOLON = re.compile(rb"""\ [^;="\r\n\0\x01]{1,200}+(?=;)""")
_COOKIES = re.compile(rb"""(?:;\ ?[^\s"\0\x01;]++)*+""")
_PHONE_IN_TEXT = re.compile(rb"[+(0-9][0-9 ().-]*[0-9](?![\w%])")
_SPACED_DIGITS = re.compile(rb"(?:[A-Z]{2})?[0-9]++(?: [0-9A-Z]{1,6}(?![\w=]))++")
_JSON_PART = re.compile(
    rb"""(["'])((?:(?!\1)[^\0])*+)\1?(\s*+:)? | [\[\]{}\0] | [-0-9][-+.0-9eE]*+""", re.VERBOSE
)
_SCHEME = re.compile(rb"(?i:bearer|basic|token|apikey|negotiate) ++")
_PLAIN_STRING = rb'(?:(?<=:)\s*+"(%b)?([^"\0\x01]++)(?="))?' % _SCHEME.pattern
_SCHEME_WITH_PARAMETERS = re.compile(rb"(?i:digest|oauth|hawk|signature|aws4-[\w-]++) ")
_PLAIN_WORD = re.compile(rb"[A-Za-z][a-z]{0,14}[.!]?")
_NOT_SECRET = re.compile(
    rb"(?i:true|false|null|none|nil|undefined|\*++|[\[<]?(?:redacted|filtered)[\]>]?)|" + PSEUDONYM.pattern
)
_KEYS_OF_THE_VALUE = (
    b"",
    b"value",
    b"string",
    b"data",
    b"number",
    b"raw",
    b"stringvalue",
    b"string_value",
    b"intvalue",
    b"int_value",
    b"bytesvalue",
    b"bytes_value",
    b"values",
)


class NamedValues:
    """Finds the named values of one batch. `are_headers` says that each text is a record's headers."""

    def __init__(
        self, batch: TextBatch, pseudonyms: Pseudonyms, fields: Sequence[MaskedField], *, are_headers: bool
    ) -> None:
        self._batch = batch
        self._pseudonyms = pseudonyms
        self._chosen = ChosenFields(batch, fields, are_headers=are_headers)
        self._found: list[Replacement] = []
        self._ends_by_start: dict[int, int] = {}  # of the values that were found by their form
        self._read_to = 0  # a name before this lies inside a value that is already masked
        self._passed_to: dict[NameRule, int] = {}  # likewise inside a value that the rule has turned down

    def replacements(self, already_found: Sequence[Replacement]) -> list[Replacement]:
        """Returns those for the named values, though it may leave out what is `already_found`."""
        self._ends_by_start = {start: end for start, end, _ in already_found}
        for position, name, is_member in sorted(self._names()):
            rule = self._rule(name, position)
            if rule is None or position < max(self._read_to, self._passed_to.get(rule, 0)):
                continue
            if is_member:
                self._member(position, rule)
            else:
                self._pair(position, rule)
        if b"</" in self._batch.plain:
            for element in _XML_ELEMENT.finditer(self._batch.plain):
                if rule := self._rule(element[1].rpartition(b":")[2], element.start()):
                    self._mask(*element.span(element.lastgroup or 0), rule)
        return self._found

    def _rule(self, name: bytes, position: int) -> NameRule | None:
        rule = rule_for(name)
        if self._chosen.includes(name, position):
            return CHOSEN_FIELD._replace(kind=rule.kind) if rule else CHOSEN_FIELD
        return rule

    def _names(self) -> Iterator[tuple[int, bytes, bool]]:
        """Yields each name that may matter: where its value starts, the name, and whether it is JSON's."""
        batch = self._batch
        # Records differ mostly in their digits. With those alike, few distinct parts are left to search.
        zeroed = batch.plain.translate(ZEROS)
        distinct_parts = END.join(set(zeroed.split(b",")))
        spellings = {spelling[::-1] for spelling in set(_NAME_BACKWARDS.findall(distinct_parts[::-1]))}
        wanted = [spelling for spelling in spellings if self._may_matter(_bare(spelling))]
        positions: set[int] = set()
        if len(wanted) > _MOST_SOUGHT_APART:
            positions.update(sign.end() for sign in re.finditer(b"[:=]", zeroed))
        else:
            for spelling in wanted:
                positions.update(self._mask_plain_strings(spelling, zeroed))
        for position in positions:
            if found := batch.match_before(_NAME_BACKWARDS, position):
                spelling = batch.joined[len(zeroed) - found.end(1) : len(zeroed) - found.start(1)]
                name = _bare(spelling)
                yield position, unescape(name) if b"\\" in name else name, spelling.startswith(b'"')
        yield from separate_names(batch, distinct_parts, lambda name: self._may_matter(name.translate(ZEROS)))

    def _mask_plain_strings(self, spelling: bytes, zeroed: bytes) -> list[int]:
        """Masks the usual case in one loop: a JSON member whose value is a string with no escape in it.

        Returns where the values start that it has left for `replacements`.
        """
        sign = re.escape(spelling) + rb"\s*+[:=]"
        name = _bare(spelling)
        rule = rule_for(name)
        is_exact = spelling.startswith(b'"') and b"0" not in name and BLANK not in name
        if rule is None or not is_exact or self._chosen.may_include(name):
            return [found.end() for found in re.finditer(sign, zeroed)]
        left = []
        is_suitable, pseudonym_of = rule.value.match, self._pseudonyms.of
        for member in re.finditer(sign + _PLAIN_STRING, self._batch.plain):
            scheme, value = member.groups()
            if value is None:
                left.append(member.end())
                continue
            start, end = member.span(2)
            is_new = self._ends_by_start.get(start) != end
            if is_new and (scheme or is_suitable(value)) and not _NOT_SECRET.fullmatch(value):
                self._found.append((start, end, pseudonym_of(form_of(value) or rule.kind, value)))
        return left

    def _may_matter(self, zeroed_name: bytes) -> bool:
        return (
            BLANK in zeroed_name or rule_for(zeroed_name) is not None or self._chosen.may_include(zeroed_name)
        )

    def _member(self, position: int, rule: NameRule) -> None:
        value = _MEMBER_VALUE.match(self._batch.plain, position)
        if value is None:
            return
        if value[1] is not None:
            self._mask(*value.span(1), rule)
        elif value[2]:
            self._mask_container(value.start(2), rule)
        else:
            self._mask(*value.span(3), rule, in_quotes=True)

    def _pair(self, position: int, rule: NameRule) -> None:
        batch = self._batch
        value = _PAIR_VALUE.match(batch.plain, position)
        if value is None or value.lastgroup is None or self._is_in_pseudonym(position):
            return
        start, end = value.span(value.lastgroup)
        if value.lastgroup == "bare":
            is_prose = batch.plain[position - 1 : position + 1] == b": " and not rule.whole_object
            end = self._passed_to[rule] = self._end_of_bare_value(start, end, rule)
            if not (is_prose and _PLAIN_WORD.fullmatch(batch.plain, start, end)):  # as in `token: expired`
                self._mask(start, end, rule, is_url_encoded=True)
            return
        is_in_json_string = value.lastgroup != "single" and batch.is_in_json(position)
        is_in_json_string = is_in_json_string and batch.is_in_quotes(position)
        if value.lastgroup == "list":
            self._mask_container(start, rule, within_string=is_in_json_string)
        elif not is_in_json_string:  # otherwise the quote ends the string that holds the name
            self._mask(start, end, rule)

    def _is_in_pseudonym(self, position: int) -> bool:
        """Whether the colon before `position` is the one in a pseudonym such as `[token:3f9c01d2e4b5]`."""
        start = self._batch.plain.rfind(b"[", max(position - 12, 0), position)
        if start < 0:
            return False
        pseudonym = PSEUDONYM.match(self._batch.plain, start)
        return pseudonym is not None and pseudonym.end() > position

    def _end_of_bare_value(self, start: int, end: int, rule: NameRule) -> int:
        plain = self._batch.plain
        longer = None
        if _SCHEME_WITH_PARAMETERS.match(plain, start):
            longer = _REST_OF_LINE.match(plain, start)
        elif rule.to_line_end:
            longer = _COOKIES.match(plain, end)
        elif rule.kind is Secret.PHONE:
            longer = _PHONE_IN_TEXT.match(plain, start)
        elif rule.kind in (Secret.CARD, Secret.IBAN, Secret.IDENTITY):
            longer = _SPACED_DIGITS.match(plain, start)
        elif self._batch.match_before(_AFTER_SEMICOLON_BACKWARDS, start):
            longer = _TO_SEMICOLON.match(plain, end)
        if longer:
            return longer.end()
        value = plain[start:end]
        length = len(value.rstrip(b")]}'"))  # those close something around the pair
        if value.startswith(b"]", length) and b"[" in value:
            length += 1
        return start + length

    def _mask_container(self, start: int, rule: NameRule, *, within_string: bool = False) -> None:
        """Masks the strings and numbers in a list or an object, and keeps its keys."""
        plain = self._batch.plain
        end = len(plain)
        if within_string and (closing_quote := plain.find(b'"', start)) >= 0:
            end = closing_quote
        depth, key = 0, b""
        read_to = start
        for part in _JSON_PART.finditer(plain, start, end):
            read_to = part.end()
            if part[3]:
                key = part[2].lower()
            elif part[0] in (b"[", b"{"):
                depth += 1
                if depth > 4 and not rule.whole_object:
                    break
            elif part[0] in (b"]", b"}", b"\0"):
                depth -= 1
                if not depth or part[0] == b"\0":
                    break
            elif rule.whole_object or key in _KEYS_OF_THE_VALUE:
                if part[1] is None:  # a number
                    self._mask(*part.span(), rule, in_quotes=not within_string)
                else:
                    self._mask(*part.span(2), rule)
        self._read_to = read_to if rule.whole_object else start  # other members may have telling names

    def _mask(
        self, start: int, end: int, rule: NameRule, *, in_quotes: bool = False, is_url_encoded: bool = False
    ) -> None:
        """Masks one value if it suits the rule. `in_quotes` makes a JSON string of the pseudonym."""
        value = self._batch.joined[start:end]
        suitable = rule.value
        if self._batch.plain.startswith(BLANK, start):
            value = unescape(value)
        elif scheme := _SCHEME.match(value):  # it stays, and the token is masked as it would be elsewhere
            start, value = start + scheme.end(), value[scheme.end() :]
            suitable = CHOSEN_FIELD.value  # however short it is
        if is_url_encoded and b"%" in value:
            value = unquote_to_bytes(value)
        if not suitable.match(value) or _NOT_SECRET.fullmatch(value):
            return
        pseudonym = self._pseudonyms.of(form_of(value) or rule.kind, value)
        if in_quotes:
            pseudonym = b'"%b"' % pseudonym
        self._found.append((start, end, pseudonym))
        self._read_to = max(self._read_to, end)


def _bare(spelling: bytes) -> bytes:
    """Returns a name without the quotes or brackets that `_NAME_BACKWARDS` takes with it."""
    return _ENCODED_BRACKETS.sub(b"", spelling.strip(b"\"']"))
