"""Records as CSV that a spreadsheet opens as text: the time, the chosen columns and the content."""

import csv
import io
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence

from k2tui.capture import Block
from k2tui.decoding import Kind, decode, needs_decoding
from k2tui.filters import Field, field_values
from k2tui.model import Decoding
from k2tui.printable import printable
from k2tui.units import iso

LONGEST_CELL = 32_767  # a spreadsheet's own limit

_PLAIN = Decoding()
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))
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
        titles = ["time", *(column.label for column in self._columns), "content"]
        return _encode([self._cells(titles)], "utf-8-sig")

    def rows(self, block: Block, rows: Sequence[int]) -> bytes:
        stamps = [block.timestamps[row] for row in rows]
        times = {stamp: iso(stamp) for stamp in set(stamps)}
        columns = [
            [times[stamp] for stamp in stamps],
            *(
                list(map(", ".join, field_values(each, block, rows, self._decoding)))
                for each in self._columns
            ),
            [self._content(block.contents[row], block.headers[row]) for row in rows],
        ]
        return _encode(zip(*map(self._cells, columns), strict=True), "utf-8")

    def _content(self, content: bytes, headers: dict[str, str]) -> str:
        as_stored = self._decoding == _PLAIN and not needs_decoding(content, headers, _PLAIN)
        if not (as_stored and _is_plain(content)):
            decoded = decode(content, headers, self._decoding)
            if decoded.kind is Kind.BINARY or decoded.damaged:
                return "base64:" + b64encode(content).decode()
            content = decoded.data
        return content[: 4 * (LONGEST_CELL + 1)].decode(errors="surrogateescape")

    def _cells(self, texts: list[str]) -> list[str]:
        """Most columns need no change, which is far quicker to tell of all their cells at once."""
        fit = max(map(len, texts), default=0) <= LONGEST_CELL
        if (
            fit
            and _is_plain("".join(texts).encode(errors="surrogatepass"))
            and not any(map(_FORMULA.match, texts))
        ):
            return texts
        return list(map(self._cell, texts))

    def _cell(self, text: str) -> str:
        if not text.isprintable():
            text = _BETWEEN_BREAKS.sub(lambda part: printable(part[0]), text[: LONGEST_CELL + 1])
        if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
            text = "'" + text
        if len(text) > LONGEST_CELL:
            self.cut += 1
            return text[: LONGEST_CELL - 1] + "…"
        return text


def _encode(rows: Iterable[Sequence[str]], encoding: str) -> bytes:
    output = io.StringIO()
    # Every cell is quoted, so that a spreadsheet that splits on semicolons finds no formula after one.
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(rows)
    return output.getvalue().encode(encoding)


def _is_plain(data: bytes) -> bool:
    return not data.translate(None, _PRINTABLE_ASCII)
