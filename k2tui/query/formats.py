"""The queries that print records, a line each: as saved records, decoded JSON, content alone or CSV."""

import codecs
import csv
import io
import re
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import msgspec
from msgspec import Raw, Struct

from k2tui.capture import NO_TIME
from k2tui.capture.chunk import FileBlock
from k2tui.capture.plain import on_one_line
from k2tui.capture.saved import encode_rows
from k2tui.decoding import Decoded, Kind, decode
from k2tui.filters import Field, contents_of, field_values
from k2tui.model import Masking
from k2tui.printable import printable, printable_json, shortened
from k2tui.query.base import MatchedBlock, Query, Reach
from k2tui.query.content_report import ContentReport
from k2tui.units import iso, plural

LONGEST_CELL = 32_767  # a spreadsheet's own limit

_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_BETWEEN_BREAKS = re.compile(r"[^\t\r\n]+")
_CSV_ROW = re.compile(rb'(?:"[^"]*+",?)++\r\n')


class Printed(Struct, gc=False):
    """Some records of one input, as lines."""

    data: bytes = b""
    count: int = 0
    keys: Sequence[int] = ()  # for each line, the newest timestamp up to its record; only if asked for
    newest_ms: int = -(2**63)  # of all the records that were searched for them
    cut: int = 0  # cells that were too long
    content: ContentReport = msgspec.field(
        default_factory=ContentReport
    )  # only with the format's own `masking`


@dataclass(frozen=True, kw_only=True)
class LineFormat(Query[list[Printed]]):
    """A way to print records. Its partial answers are taken in order, and need not be merged."""

    named: bool = False  # each line names its stream
    keyed: bool = False  # lines are to be merged by time, or cut off at a limit
    masking: Masking | None = None  # for the lines, though the filter may have searched the real values

    reach = Reach.WINDOW  # a merge must learn how far a stream has come, even with no match

    @abstractmethod
    def lines(self, matched: MatchedBlock) -> Printed:
        """Returns the `data` for the block's matches, of which there is one at least."""

    def for_streams(self, names: Sequence[str], *, keyed: bool) -> Self:
        """Returns the format that names each line's stream, unless there are no `names`."""
        return replace(self, named=bool(names), keyed=keyed)

    def heading(self) -> bytes:
        return b""

    def split(self, data: bytes) -> list[bytes]:
        """Returns each record's line, with its line end."""
        return io.BytesIO(data).readlines()

    def answer(self, blocks: Iterable[MatchedBlock]) -> list[Printed]:
        parts, of_file = [], []
        for matched in blocks:
            if matched.rows:
                part = self._masked_lines(matched)
            else:
                part = Printed()
            part.count = len(matched.rows)
            if self.keyed:
                part.newest_ms = matched.block.span[1]
                if matched.rows:
                    keys = list(accumulate(matched.block.timestamps, max))
                else:
                    keys = []
                part.keys = [keys[row] for row in matched.rows]
            parts.append(part)
            if isinstance(stored := matched.block.as_sent, FileBlock):
                of_file.append((stored, matched.rows))
        if len(of_file) > 1:
            return [self._in_file_order(parts, of_file)]
        return parts

    def _masked_lines(self, matched: MatchedBlock) -> Printed:
        if self.masking is None:
            return self.lines(matched)
        masked = matched.masked_with(self.masking)
        part = self.lines(masked)
        part.content.add_masked(masked.block, masked.rows)
        return part

    def _in_file_order(self, parts: list[Printed], blocks: list[tuple[FileBlock, Sequence[int]]]) -> Printed:
        """Puts together again a chunk of a file, which was searched one stream at a time."""
        lines = sorted(
            (block.line_numbers[row], block.timestamps[row], line)
            for part, (block, rows) in zip(parts, blocks, strict=True)
            for row, line in zip(rows, self.split(part.data), strict=True)
        )
        return Printed(
            b"".join(line for _, _, line in lines),
            len(lines),
            list(accumulate((stamp for _, stamp, _ in lines), max)),
            max(part.newest_ms for part in parts),
            sum(part.cut for part in parts),
        )


class SavedLines(LineFormat):
    """Lines that are lossless unless they are masked, with the marks and notes."""

    def lines(self, matched: MatchedBlock) -> Printed:
        block, rows = matched.block, matched.rows
        named = self.named or (isinstance(block.as_sent, FileBlock) and block.as_sent.is_named)
        return Printed(encode_rows(block, rows, block.stream if named else None))


class _DecodedLine(Struct, omit_defaults=True, gc=False):
    time: str | None
    stream: str
    headers: dict[str, str]
    content: Any
    encoding: str = ""  # "base64" if the content is binary, or could not be decoded


class DecodedLines(LineFormat):
    """An object a line, for jq, in which the content is its decoded value."""

    def lines(self, matched: MatchedBlock) -> Printed:
        block, lines = matched.block, []
        for row, time, decoded in zip(matched.rows, times_of(matched), decode_matches(matched), strict=True):
            line = _DecodedLine(time or None, block.stream, block.headers[row], None)
            if value := _json_value(decoded):
                line.content = Raw(value)
            elif (text := _whole_text(decoded)) is not None:
                line.content = text
            else:
                line.content, line.encoding = b64encode(block.content_column[row]).decode(), "base64"
            lines.append(line)
        return Printed(printable_json(msgspec.json.Encoder().encode_lines(lines)))


class ContentLines(LineFormat):
    """The decoded content alone."""

    def lines(self, matched: MatchedBlock) -> Printed:
        lines = []
        for row, decoded in zip(matched.rows, decode_matches(matched), strict=True):
            if value := _json_value(decoded):
                lines.append(value)
            elif (text := _whole_text(decoded)) is not None:
                lines.append(printable(text).encode())
            else:
                lines.append(as_base64(matched.block.content_column[row]).encode())
        return Printed(printable_json(b"\n".join([*lines, b""])))


@dataclass(frozen=True, kw_only=True)
class CsvLines(LineFormat):
    """CSV that a spreadsheet opens as text: the time, perhaps the stream, the columns and the content."""

    columns: Sequence[Field] = ()
    content: bool = True
    byte_order_mark: bool = True  # without which Excel misreads UTF-8

    def heading(self) -> bytes:
        labels = [column.label for column in self.columns]
        titles = ["time"]
        if self.named:
            titles.append("stream")
        titles += labels
        if self.content:
            titles.append("content")
        heading = _csv([_cells(titles)])
        if self.byte_order_mark:
            return codecs.BOM_UTF8 + heading
        return heading

    def split(self, data: bytes) -> list[bytes]:
        return _CSV_ROW.findall(data)

    def lines(self, matched: MatchedBlock) -> Printed:
        block, rows = matched.block, matched.rows
        columns = [times_of(matched)]
        if self.named:
            columns.append([block.stream] * len(rows))
        columns += [column_texts(column, matched) for column in self.columns]
        if self.content:
            columns.append(_content_texts(matched))
        return csv_rows(columns)


def _content_texts(matched: MatchedBlock) -> list[str]:
    most_bytes = 4 * (LONGEST_CELL + 1)  # enough to tell that a cell is too long
    texts = []
    for row, decoded in zip(matched.rows, decode_matches(matched), strict=True):
        if decoded.kind is Kind.BINARY or decoded.damaged:
            texts.append(as_base64(matched.block.content_column[row]))
        else:
            texts.append(decoded.data[:most_bytes].decode(errors="surrogateescape"))
    return texts


def csv_rows(columns: Sequence[list[str]]) -> Printed:
    """Returns the rows of these columns, with no cell that a spreadsheet would run or refuse."""
    cells = list(map(_cells, columns))
    long_columns = (column for column in cells if max(map(len, column)) > LONGEST_CELL)
    cut = sum(len(cell) > LONGEST_CELL for column in long_columns for cell in column)
    if cut:
        cells = [[shortened(cell, LONGEST_CELL) for cell in column] for column in cells]
    return Printed(_csv(zip(*cells, strict=True)), cut=cut)


def cut_cells_note(count: int) -> str:
    return f"Cut {plural(count, 'cell')} to {LONGEST_CELL:,} characters. NDJSON keeps everything."


def times_of(matched: MatchedBlock) -> list[str]:
    """Returns each match's time in UTC, or "" if it has none."""
    stamps = list(map(matched.block.timestamps.__getitem__, matched.rows))
    times = {stamp: iso(stamp) for stamp in set(stamps)} | {NO_TIME: ""}
    return list(map(times.__getitem__, stamps))


def column_texts(field: Field, matched: MatchedBlock) -> list[str]:
    return list(map(", ".join, field_values(field, matched.block, matched.rows, matched.decoding)))


def as_base64(content: bytes) -> str:
    return "base64:" + b64encode(content).decode()


def decode_matches(matched: MatchedBlock) -> list[Decoded]:
    """Returns `decode` of each match. Those that come to plain JSON are done together, for speed."""
    block, found = matched.block, {}
    for contents in contents_of(block, matched.rows, matched.decoding):
        unsearched = set(contents.unsearched())
        cells, documents = contents.column.select(contents.rows), contents.documents(contents.rows)
        for row, data, document in zip(contents.rows, cells, documents, strict=True):
            if document and document == data and row not in unsearched:
                found[row] = Decoded(data, Kind.JSON)
            else:
                found[row] = decode(block.content_column[row], block.headers_at(row), matched.decoding)
    return list(map(found.__getitem__, matched.rows))


def _json_value(decoded: Decoded) -> bytes:
    """Returns whole JSON on one line, and several events as a list. Returns b"" for anything else."""
    is_json = decoded.has_fields or (decoded.events and decoded.complete)
    if is_json:
        return on_one_line(decoded.document.removeprefix(codecs.BOM_UTF8))
    return b""


def _whole_text(decoded: Decoded) -> str | None:
    try:
        if decoded.complete and decoded.kind is not Kind.BINARY:
            return decoded.data.decode()
        return None
    except UnicodeDecodeError:
        return None


def _cells(texts: list[str]) -> list[str]:
    """Makes texts safe as cells. Most columns need no change, which is quick to tell of them all at once."""
    is_plain = not "".join(texts).encode(errors="surrogatepass").translate(None, _PRINTABLE_ASCII)
    if is_plain and not any(map(_FORMULA.match, texts)):
        return texts
    return list(map(_cell, texts))


def _cell(text: str) -> str:
    if not text.isprintable():
        text = _BETWEEN_BREAKS.sub(lambda part: printable(part[0]), text[: LONGEST_CELL + 1])
    if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        return "'" + text
    return text


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    output = io.StringIO()
    # Every cell is quoted, so that a spreadsheet that splits on semicolons finds no formula after one.
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(rows)
    return output.getvalue().encode()
