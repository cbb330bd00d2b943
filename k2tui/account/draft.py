"""A record as text that a person can edit, with checks for mistyped headers."""

import re

from msgspec import Struct

from k2tui.api import Outgoing, check_record
from k2tui.errors import UsageError
from k2tui.printable import printable, printable_lines

_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|u((?![dD][89a-fA-F])[0-9a-fA-F]{4})|([\\nrt]))?")
_NAMED = {b"\\": b"\\", b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def is_misspelt_header(name: str) -> bool:
    """Returns whether the text before a header's = looks mistyped, as in `type: a; b=c` or `a = b`."""
    return name != name.strip() or re.search(r":($|.*[\s;,/?])", name) is not None


class Draft(Struct, frozen=True):
    """A record as text that a person can edit, with escapes for what a text box cannot hold."""

    content: str = ""
    headers: str = ""  # a NAME=VALUE on each line
    escapes: bool = False

    @classmethod
    def of(cls, record: Outgoing) -> "Draft":
        """Returns a draft that gives the same record back if it is left as it is."""
        content = record.content.decode(errors="surrogateescape")
        lines = [f"{name}={value}" for name, value in record.headers.items()]
        plain = printable_lines(content) == content and all(printable(line) == line for line in lines)
        if plain and not any("=" in name or is_misspelt_header(name) for name in record.headers):
            return cls(content, "\n".join(lines))
        lines = []
        for name, value in record.headers.items():
            escaped_name = re.sub(r"[=:\s]", _escape, _escape_backslashes(name))
            lines.append(printable(f"{escaped_name}={_escape_backslashes(value)}"))
        return cls(printable_lines(_escape_backslashes(content)), "\n".join(lines), escapes=True)

    def record(self) -> Outgoing:
        headers: dict[str, str] = {}
        for number, line in enumerate(self.headers.split("\n"), 1):
            if not line.strip():
                continue
            name, equals, value = line.partition("=")
            if not equals:
                raise UsageError(f"Line {number} of the headers has no =.", "Write each as NAME=VALUE.")
            if is_misspelt_header(name):
                raise UsageError(
                    f"The header on line {number} would be named {name!r}.",
                    r"Write NAME=VALUE, or escape the name's colon or space as \x3a or \x20.",
                )
            name, value = (self._bytes(part).decode(errors="surrogateescape") for part in (name, value))
            if name in headers:
                raise UsageError(f"The header {name!r} is given twice.", "A record holds one of each name.")
            headers[name] = value
        record = Outgoing(self._bytes(self.content), headers)
        check_record(record)
        return record

    def _bytes(self, text: str) -> bytes:
        data = text.encode(errors="surrogateescape")
        if self.escapes:
            return _ESCAPE.sub(_unescape, data)
        return data


def _escape_backslashes(text: str) -> str:
    return text.replace("\\", "\\\\")


def _escape(found: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in found[0].encode())


def _unescape(found: re.Match[bytes]) -> bytes:
    byte, character, letter = found.groups()
    if byte:
        return bytes([int(byte, 16)])
    if character:
        return chr(int(character, 16)).encode()
    if letter:
        return _NAMED[letter]
    near = found.string[found.start() : found.start() + 6].decode(errors="replace")
    raise UsageError(
        f"There is no escape like {near}", r"Use \xff, \u00e9, \n, \r, \t, or \\ for a backslash."
    )
