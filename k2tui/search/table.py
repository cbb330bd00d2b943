"""Records as CSV that a spreadsheet opens as text: the time, the chosen columns and the content."""

import csv
import io
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence

from k2tui.capture import Block
from k2tui.decoding import Kind, decode
from k2tui.filters import Field, field_values
from k2tui.model import Decoding
from k2tui.printable import printable
from k2tui.units import iso

LONGEST_CELL = 32_767  # a spreadsheet's own limit

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_BETWEEN_BREAKS = re.compile(r"[^\t\r\n]+")


class Table:
    def __init__(self, columns: Sequence[Field], decoding: Decoding) -> None:
        self._columns = columns
        self._decoding = decoding
        self.cut = 0  # cells that were too long

    def heading(self) -> bytes:
        """With a byte order mark, without which Excel misreads UTF-8."""
        return self._encode([["time", *(column.label for column in self._columns), "content"]], "utf-8-sig")

    def rows(self, block: Block, rows: Sequence[int]) -> bytes:
        times = {stamp: iso(stamp) for stamp in set(block.timestamps)}
        return self._encode(
            zip(
                (times[block.timestamps[row]] for row in rows),
                *(map(", ".join, field_values(each, block, rows, self._decoding)) for each in self._columns),
                (self._content(block.contents[row], block.headers[row]) for row in rows),
                strict=True,
            ),
            "utf-8",
        )

    def _content(self, content: bytes, headers: dict[str, str]) -> str:
        decoded = decode(content, headers, self._decoding)
        if decoded.kind is Kind.BINARY or decoded.damaged:
            return "base64:" + b64encode(content).decode()
        return decoded.data[: 4 * (LONGEST_CELL + 1)].decode(errors="surrogateescape")

    def _encode(self, rows: Iterable[Sequence[str]], encoding: str) -> bytes:
        output = io.StringIO()
        # Every cell is quoted, so that a spreadsheet that splits on semicolons finds no formula after one.
        csv.writer(output, quoting=csv.QUOTE_ALL).writerows(map(self._cell, row) for row in rows)
        return output.getvalue().encode(encoding)

    def _cell(self, text: str) -> str:
        if not text.isprintable():
            text = _BETWEEN_BREAKS.sub(lambda part: printable(part[0]), text[: LONGEST_CELL + 1])
        if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
            text = "'" + text
        if len(text) > LONGEST_CELL:
            self.cut += 1
            return text[: LONGEST_CELL - 1] + "…"
        return text
