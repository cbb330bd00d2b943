"""Makes untrusted text safe for a terminal, by showing what would act on it as escapes."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# C0, DEL and C1; bidi controls; line and paragraph separators; invisible spaces; lone surrogates.
_BEYOND_C0 = "\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060\u2066-\u2069\ufeff\ud800-\udfff"
_UNSAFE = re.compile(f"[\x00-\x1f{_BEYOND_C0}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_C0}]")
_UTF8_LEADS = b"\x7f\xc2\xd8\xe2\xef"  # the first bytes of those, which are far quicker to look for
_NAMED = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_AROUND_FAULT = 60  # characters of a long line that are quoted on each side of a fault


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    if 0xDC80 <= code <= 0xDCFF:  # a byte that was not UTF-8, kept by surrogateescape
        return rf"\x{code - 0xDC00:02x}"
    if found[0] in _NAMED:
        return _NAMED[found[0]]
    if code < 0x80:
        return rf"\x{code:02x}"
    return rf"\u{code:04x}"


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(_escape, text)


def printable_lines(text: str) -> str:
    """Like `printable`, but line feeds stay."""
    return "\n".join(map(printable, text.split("\n")))


def printable_json(encoded: bytes) -> bytes:
    """The same JSON values, with escapes for the controls that JSON allows to stand bare."""
    if not any(lead in encoded for lead in _UTF8_LEADS):
        return encoded
    return _UNSAFE_IN_JSON.sub(lambda found: rf"\u{ord(found[0]):04x}", encoded.decode()).encode()


def json_line(value: object, default: Callable[[Any], object] | None = None) -> bytes:
    """`value` as one line of JSON. `default` is as for `json.dumps`."""
    line = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=default)
    # A value from a record may hold a lone surrogate, which only an escape can carry.
    return printable_json(f"{line}\n".encode(errors="backslashreplace"))


def aligned_table(rows: Iterable[Sequence[str]]) -> str:
    """Rows in columns two spaces apart."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def shortened(text: str, most: int) -> str:
    """`text` in at most `most` characters, ending with an ellipsis if it was cut."""
    if len(text) <= most:
        return text
    return text[: most - 1] + "…"


def with_pointer(message: str, text: str, start: int, end: int = 0) -> str:
    """`message`, then the line of `text` that has the fault at `start`, then carets under it up to `end`."""
    from rich.cells import cell_len

    before = printable(text[:start].rpartition("\n")[2][-_AROUND_FAULT:])
    after = text[start:].partition("\n")[0][:_AROUND_FAULT].rstrip("\r")
    carets = "^" * max(cell_len(printable(after[: max(end - start, 0)])), 1)
    return f"{message}\n  {before}{printable(after)}\n  {' ' * cell_len(before)}{carets}"
