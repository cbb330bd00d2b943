"""Makes decoded content into text for the screen, and names the parts of it that get a colour."""

import json
import re
from collections.abc import Iterator
from enum import StrEnum

from k2tui.decoding.content import Decoded
from k2tui.decoding.kinds import Kind
from k2tui.printable import printable

# One cell can take this many bytes: an emoji of several joined parts, each written as JSON escapes.
_BYTES_PER_CELL = 16
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u[0-9a-f]{4}|\\.", re.IGNORECASE)
_LAYOUT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[\t\r\n]\s*')
_EDGE_SPACES = re.compile(r"\A +| +\Z")
_TOKEN = re.compile(
    r"""(?P<key>"(?:[^"\\]++|\\.)*+"(?=\s*:)) | (?P<string>"(?:[^"\\]++|\\.)*+"?)
    | (?P<number>-?[0-9][-+.0-9eE]*) | (?P<keyword>\b(?:true|false|null)\b)
    | (?P<fault>[^\s\[\]{}:,"]+)""",
    re.VERBOSE,
)


class Role(StrEnum):
    PLAIN = "plain"
    KEY = "key"
    STRING = "string"
    NUMBER = "number"
    KEYWORD = "keyword"
    MUTED = "muted"
    GUIDE = "guide"
    NOTE = "note"  # k2tui's own words among the content
    FAULT = "fault"
    JSON = "json"  # JSON text whose tokens have yet to be given roles of their own
    MATCH = "match"


def resolve_escapes(json_text: str) -> str:
    r"""Resolves escapes such as `\u00f6` and `\/`. Those of quotes, backslashes and controls stay."""
    if "\\" in json_text:
        return _ESCAPE.sub(_resolved, json_text)
    return json_text


def _resolved(escape: re.Match[str]) -> str:
    try:
        character: str = json.loads(f'"{escape[0]}"')
    except ValueError:
        return escape[0]
    if character not in '"\\' and printable(character) == character:
        return character
    return escape[0]


def one_line(json_text: str) -> str:
    """Returns the start of some JSON without its line breaks and indents, safe to show."""
    if not json_text.isprintable():
        json_text = _LAYOUT.sub(lambda found: found[1] or " ", json_text)
    return printable(resolve_escapes(json_text.strip(" ")))


def preview(decoded: Decoded, width: int) -> str:
    """Returns one safe line that fills `width` cells if the content can. The caller cuts it to fit."""
    if decoded.kind is Kind.BINARY:
        return decoded.data[: width // 3 + 2].hex(" ")
    size = width * _BYTES_PER_CELL
    text = decoded.data[:size].decode(errors="surrogateescape")
    if decoded.kind is Kind.JSON:
        line = one_line(text)
    else:
        line = _EDGE_SPACES.sub(lambda spaces: "␣" * len(spaces[0]), printable(text))
    if len(decoded.data) <= size:
        return line
    return line + "…"


def tokens(json_text: str) -> Iterator[tuple[int, int, Role]]:
    """Yields where each key and value lies in some JSON, which may be cut short or bad."""
    for token in _TOKEN.finditer(json_text):
        yield token.start(), token.end(), _ROLES[token.lastgroup]


_ROLES: dict[str | None, Role] = {role.value: role for role in Role}
