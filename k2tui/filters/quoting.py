"""Writes any text between double quotes, and reads it back."""

import re

from k2tui.printable import printable

QUOTED = r'"(?:[^"\\]|\\.)*+"'

# Any other backslash stands for itself, so that "C:\new" and "\d+ ms" mean what they say.
_ESCAPE = re.compile(r'\\(["\\])|\\u\{((?:10|[0-9a-fA-F])?[0-9a-fA-F]{1,4})\}')


def quote(text: str) -> str:
    """The result is one line, safe for a terminal."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if printable(c) == c else f"\\u{{{ord(c):x}}}" for c in escaped) + '"'


def unquote(quoted: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[1] or chr(int(escape[2], 16)), quoted[1:-1])
