"""Makes one JSON document of content that is not one: several events, bad JSON, or a line of a log."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from json.encoder import encode_basestring
from typing import Any
from urllib.parse import unquote_plus

import msgspec
from msgspec import Raw

from k2tui.decoding.kinds import Json, TooDeep, count_values, split_values
from k2tui.decoding.log_lines import PARAMETER_NAMES, log_fields, request_fields

NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?)(?:[eE]([-+]?[0-9]++))?")
JSON_SCALAR = re.compile(rb'true|false|null|"(?:[^"\\]++|\\.)*+"|' + NUMBER.pattern.encode())
REFUSALS = (msgspec.DecodeError, ValueError, RecursionError)  # what msgspec and json raise on bad JSON

_DEEPEST_REPAIR = 12  # each level reads its part again

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')
_read_leniently = json.JSONDecoder(strict=False).raw_decode
_read_members = msgspec.json.Decoder(dict[str, Raw]).decode
_string = encode_basestring

_OPENER = re.compile(rb"(?:\xef\xbb\xbf)?\s*+([\[{])")
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}:,]|[^\s\[\]{}:,"]++|(".*)', re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"|[^\[\]{}"]++)*+(?:([\[{])|[\]}])', re.DOTALL)
_BETWEEN_EVENTS = re.compile(rb"(?<![,:\[\s])\s*\n(?=\{)")

_KEY = r"[\w@$][\w@$./-]*+"
# A number with an exponent stays a string, since in a log 68e1 is more often an id.
_LITERAL = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+|true|false"
_END = r"(?=[,;]?(?:\s|\Z))"
# The first three forms of value are the common ones, and can go into JSON as they are.
_PAIR = re.compile(
    rf"""(?<![\w@$./%=+-])({_KEY})=(?!=)
    (?: ({_LITERAL}){_END} | "([^"\\\x00-\x1f]*+)"{_END} | ([^\s"'\\\x00-\x1f,;&)\]}}]*+)(?<!\.){_END}
    | ( "(?:[^"\\]|\\.)*+"(?!\w) | '[^']*+'(?!\w) | (?:[^\s,;&?]++|\?\S*+|[,;&](?!{_KEY}=|\s|\Z))*+ ))
    | \?[^\s"]*+""",
    re.VERBOSE | re.DOTALL,
)
_IS_LITERAL = re.compile(_LITERAL).fullmatch
_QUERY = re.compile(r"\?([^\s\"'#?=]++=[^\s\"#]*+)")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*+m")
_JSON_START = re.compile(rb'(?:\[\s*+)?\{\s*+"(?:[^"\\\n]|\\.)*+"\s*+:')
_KEY_BEFORE = re.compile(rf"(?<![\w@$./-])({_KEY})=\Z")
_CLOSERS = {")": "(", "]": "[", "}": "{"}

_Member = tuple[str, str]  # a key without its quotes, and its value, both as JSON spells them


def each_or_else(
    quickly: Callable[[Json], Any], slowly: Callable[[bytes], Any], values: Sequence[Json]
) -> list[Any]:
    """Maps a msgspec decoder over `values`, and calls `slowly` on each one that it refuses."""
    results: list[Any] = []
    remaining = map(quickly, values)
    while len(results) < len(values):
        try:
            results += remaining
        except REFUSALS:
            results.append(slowly(bytes(values[len(results)])))
    return results


def unescaped(json_text: str) -> str:
    """Returns `json_text` with its escapes resolved. Reading it as one long string is the quick way."""
    inside = json_text.replace("\\\\", r"\u005c").replace('\\"', '"').replace('"', '\\"')
    try:
        return str(_read_leniently(f'"{inside}"')[0])
    except ValueError:
        return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), json_text)


def value_text(value: bytes) -> str:
    """Returns a JSON string without its quotes, and any other value as it is. Escapes are resolved."""
    text = value.decode(errors="surrogateescape")
    if text.startswith('"'):
        text = text[1:-1]
    if "\\" in text:
        return unescaped(text)
    return text


def split_events(data: bytes) -> Sequence[Json]:
    """Returns each of the JSON values in `data`. If some are bad, it splits before each line's `{`."""
    return split_values(data) or _BETWEEN_EVENTS.split(data)


def repaired(data: bytes) -> bytes:
    """Returns valid JSON with whatever can be made out in `data`. Several events become a list."""
    events = [_repaired(bytes(event).strip(), 0) for event in split_events(data)]
    if len(events) == 1:
        return events[0]
    return b"[%b]" % b",".join(events)


def _repaired(value: bytes, depth: int) -> bytes:
    try:
        if count_values(value) == 1:
            return value
    except TooDeep:
        pass
    opener = _OPENER.match(value)
    if not opener or depth >= _DEEPEST_REPAIR:
        return _encoded(_string(value_text(value)))
    parts = [(key, _repaired(part, depth + 1)) for key, part in loose_parts(value, opener[1])]
    if opener[1] == b"[":
        return b"[%b]" % b",".join(part for _, part in parts)
    return b"{%b}" % b",".join(_encoded(f"{_string(key)}:") + part for key, part in parts if key is not None)


def _encoded(json_text: str) -> bytes:
    """A surrogate, which stands for a stray byte, becomes its JSON escape."""
    return json_text.encode(errors="backslashreplace")


def loose_parts(value: bytes, opener: bytes) -> Iterator[tuple[str | None, bytes]]:
    """Yields the keys and values that can be made out in JSON that is bad, cut short or very deep.

    A record that breaks a consumer is often bad JSON, and it must still be found by its id.
    """
    start = _OPENER.match(value)
    if not start or start[1] != opener:
        return
    position, part = start.end(), b""
    key: str | None = None
    while (token := _TOKEN.search(value, position)) and not token[1]:
        text, position = token[0], token.end()
        if text == b":":
            key = value_text(part) if part.startswith(b'"') else None
            part = b""
        elif text in b",]}":
            if part:
                yield key, part
            if text != b",":
                return
            key, part = None, b""
        elif text in b"[{":
            position = _end_of_brackets(value, position)
            part = value[token.start() : position]
        elif JSON_SCALAR.fullmatch(text) or text.startswith(b'"'):
            part = text
        else:  # a word such as NaN, which is then found by `temp=NaN`
            part = json.dumps(text.decode(errors="surrogateescape")).encode()
    if part.startswith((b'"', b"[", b"{")):  # a number at the very end may have lost digits
        yield key, part


def _end_of_brackets(value: bytes, position: int) -> int:
    depth = 1
    while depth and (bracket := _TO_BRACKET.match(value, position)):
        depth += 1 if bracket[1] else -1
        position = bracket.end()
    if depth:
        return len(value)
    return position


def without_colour(text: bytes) -> bytes:
    if b"\x1b" in text:
        return _COLOUR.sub(b"", text)
    return text


def text_document(data: bytes) -> bytes:
    """Returns the fields of plain text as a JSON object, or b"" if it has none.

    Fields are `key=value` pairs, query strings, JSON after a prefix, and those of a log's layout. A repeated
    key has a list of its values. If each of several lines has fields they are several events, in a list.
    """
    data = without_colour(data)
    if b"\n" in data:
        events = []
        for line in filter(bytes.strip, data.split(b"\n")):
            if not (event := _object_of(line)):
                return _object_of(data)
            events.append(event)
        if len(events) > 1:
            return b"[%b]" % b",".join(events)
    return _object_of(data)


def _object_of(data: bytes) -> bytes:
    members: list[_Member] = []
    text = whole_text = data.decode(errors="surrogateescape")
    if b"{" in data:
        data, members = _take_json(data)
        text = data.decode(errors="surrogateescape")
    if "=" in text:
        members = _pair_members(text) + members
    members = _with_layout_members(whole_text, members)
    if len(dict(members)) < len(members):
        members = _with_repeats_as_lists(members)
    if not members:
        return b""
    return _encoded('{"' + ',"'.join(map('":'.join, members)) + "}")


def _pair_members(text: str) -> list[_Member]:
    members = []
    for key, literal, quoted, bare, other in _PAIR.findall(text):
        if other:
            members.append((key, _pair_value(other)))
        elif key:  # otherwise it is a query string
            members.append((key, literal or f'"{quoted}{bare}"'))
    if "?" in text:
        members += _query_members(text)
    return members


def _with_layout_members(text: str, named: list[_Member]) -> list[_Member]:
    """Returns the fields that the text has by its layout, and then the members that it names itself."""
    if request := request_fields(text):
        own = [(key, untyped_json(value)) for key, value in request.items()]
        return own + [(PARAMETER_NAMES[key] if key in request else key, value) for key, value in named]
    taken = dict(named)
    return [(key, _string(value)) for key, value in log_fields(text).items() if key not in taken] + named


def untyped_json(text: str) -> str:
    """Returns a value that was found in text as JSON: a number or a boolean if it reads as one."""
    if _IS_LITERAL(text):
        return text
    return _string(text)


def _pair_value(written: str) -> str:
    if len(written) > 1 and written[0] == written[-1] and written[0] in "\"'":
        inside = written[1:-1]
        if written[0] == '"':
            inside = unescaped(inside)
        return _string(inside)
    return untyped_json(_without_punctuation(written))


def _without_punctuation(value: str) -> str:
    """Drops what belongs to the sentence around a value: `(pid=7),` has the value 7, and `f=g(x)` g(x)."""
    value = value.rstrip(",;")
    for _ in range(4):
        last = value[-1:]
        is_unopened = last in _CLOSERS and value.count(last) > value.count(_CLOSERS[last])
        is_stray_quote = last in ("'", '"') and value.count(last) == 1
        if not (is_unopened or is_stray_quote or (last == "." and _IS_LITERAL(value[:-1].rstrip(")]}")))):
            break
        value = value[:-1].rstrip(",;")
    return value


def _query_members(text: str) -> Iterator[_Member]:
    for query in _QUERY.findall(text):
        for parameter in _without_punctuation(query.removesuffix("\\")).split("&"):
            key, equals, value = parameter.partition("=")
            if not (key and equals):
                continue
            if not _IS_LITERAL(value):
                value = _string(unquote_plus(value))
            yield _string(key)[1:-1], value


def _take_json(data: bytes) -> tuple[bytes, list[_Member]]:
    """Returns the text around any JSON that follows a prefix, and the members of that JSON."""
    around: list[bytes] = []
    members: list[_Member] = []
    position = 0
    while found := _JSON_START.search(data, position):
        end = _end_of_brackets(data, found.start() + 1)
        before = data[position : found.start()]
        if found.start():  # else it is JSON that the user has asked to see as text
            value = _repaired(data[found.start() : end], 0)
            if named := _KEY_BEFORE.search(before[-100:].decode(errors="surrogateescape")):
                members.append((named[1], value.decode()))
                before = before[: -len(named[0].encode())]
            else:
                members += _json_members(value)
        around.append(before)
        position = end
    return b" ".join([*around, data[position:]]), members


def _json_members(value: bytes) -> Iterator[_Member]:
    """Yields the members of a valid object, or of each object in a list."""
    objects = [value]
    if not value.startswith(b"{"):
        objects = [element for _, element in loose_parts(value, b"[")]
    for json_object in objects:
        parts: Iterable[tuple[str | None, Json]]
        try:
            parts = _read_members(json_object).items()
        except REFUSALS:
            parts = loose_parts(json_object, b"{")
        for key, part in parts:
            if key is not None:
                yield _string(key)[1:-1], str(part, "utf-8")


def _with_repeats_as_lists(members: list[_Member]) -> list[_Member]:
    by_key: dict[str, list[str]] = {}
    for key, value in members:
        by_key.setdefault(key, []).append(value)
    return [(key, one_or_list(values)) for key, values in by_key.items()]


def one_or_list(values: Sequence[str]) -> str:
    """Returns a lone JSON value as it is, and several as a JSON list."""
    if len(values) == 1:
        return values[0]
    return f"[{','.join(values)}]"
