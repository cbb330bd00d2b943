"""A block's contents as filters and queries see them: decoded, and with their fields as JSON documents."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from json.encoder import encode_basestring
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Raw, Struct

from k2tui.capture.block import Block
from k2tui.capture.column import Column, PackedColumn
from k2tui.capture.encoded import encoded_rows
from k2tui.decoding.content import (
    ENCODING_HEADERS,
    classify,
    decode,
)
from k2tui.decoding.documents import each_or_else, text_document, unescaped
from k2tui.decoding.key_values import PairLists, keyed_document, may_have_pairs
from k2tui.decoding.kinds import Json, Kind, has_bracket_run, is_meant_as_json, is_utf8
from k2tui.decoding.log_lines import CODED_LEVEL_FIRST_BYTES, LAYOUT_FIELDS
from k2tui.filters.fields import Field, path_keys
from k2tui.filters.prefilter import Needle, Rows, among, exactly, passing_any, union, without
from k2tui.model import Decoding, Format, Record

_DECODED_AT_ONCE = 2_000_000
_MOST_KEPT = 8_000_000  # decoded bytes that stay in memory with their block
_MOST_PACKED = 64_000_000  # decoded bytes of one block
_FEW = 4  # with under one row in so many, it is quicker to search each than the whole column
_NOT_OBJECT = re.compile(rb"[^{]")
_check_syntax = msgspec.json.Decoder(Raw).decode


class Documents(NamedTuple):
    """Some rows of a column in which to look for fields. It is JSON, but may be bad or several events."""

    column: Column
    rows: Rows
    typed: bool  # False if it was made from plain text, where a number cannot be told from a string


class _Part(Struct, array_like=True):
    """What is known of some rows once they are decoded. Columns are packed as their sizes and their bytes."""

    rows: list[int]
    first_bytes: bytes = b""  # of the decoded column; empty if the rows are read as they are stored
    incomplete: dict[int, Kind] = {}
    problems: dict[int, str] = {}  # why each of those is incomplete
    compressed: list[int] = []
    column: tuple[memoryview, memoryview] | None = None
    text_rows: list[int] = []
    text_documents: tuple[memoryview, memoryview] | None = None
    pair_rows: list[int] = []
    pair_documents: tuple[memoryview, memoryview] | None = None


_unpack_parts = msgspec.msgpack.Decoder(list[_Part]).decode

# Each block's latest decoding, since a filter and then each field of a query ask for the same rows.
_kept = WeakKeyDictionary[Block, tuple[Decoding, Rows, list[tuple[_Part, Column]]]]()


class Contents:
    """Some `rows` of a block. `column` holds the decoded bytes of each, under its own row number."""

    def __init__(
        self,
        block: Block,
        rows: Rows,
        decoding: Decoding,
        part: _Part | None = None,
        column: Column | None = None,
        texts: Documents | None = None,
    ) -> None:
        self.block = block
        self.rows = rows
        self.column = block.content_column if column is None else column
        self.is_json = False  # every row is known to be a JSON value
        self.decoding = decoding
        self._format = decoding.format
        self._part = part or _Part([])
        self._typed = True
        self._texts = texts  # the documents of all the rows of text, if they were packed
        self._with_pairs: dict[int, bytes] = {}

    @staticmethod
    def of_json(values: Sequence[Json], *, typed: bool) -> "Contents":
        """Returns JSON values as if each were a record's content."""
        block = Block([Record(0, bytes(value)) for value in values])
        contents = Contents(block, range(len(values)), Decoding())
        contents.is_json, contents._typed = True, typed
        return contents

    @property
    def compressed(self) -> Rows:
        return self._part.compressed or self.block.was_compressed

    def unsearched(self, *, for_fields: bool = True) -> Rows:
        """Returns the rows that are damaged, withheld or past a limit. Depth matters only to fields."""
        if self._part.first_bytes:
            return among(list(self._part.incomplete), self.rows)
        withheld = among(self.block.withheld, self.rows)
        if for_fields:
            return union(withheld, self._too_deep())
        return withheld

    def _too_deep(self) -> Rows:
        rows = without(self.rows, self._texts.rows) if self._texts else self.rows
        if not (rows and has_bracket_run(self.column.joined)):
            return []
        suspects = compress(rows, map(has_bracket_run, self.column.select(rows)))
        return [row for row in suspects if not classify(self.column[row], self._format).complete]

    def kind(self, row: int) -> Kind:
        if self.block.withheld and among([row], self.block.withheld):
            return Kind.BINARY
        return self._part.incomplete.get(row) or classify(self.column[row], self._format).kind

    def is_text(self, row: int) -> bool:
        return self.kind(row) is Kind.TEXT

    def text_rows(self, rows: Rows) -> Rows:
        if self._texts:
            return among(self._texts.rows, rows)
        return list(filter(self.is_text, among(self._not_objects, rows)))

    def text(self, row: int) -> str:
        """Returns a row with JSON's escapes resolved, and a surrogate for each byte that is not UTF-8."""
        data = self.column[row]
        text = data.decode(errors="surrogateescape")
        if "\\" not in text or self._format in (Format.TEXT, Format.BINARY):
            return text
        is_json = self.is_json or is_meant_as_json(data) or self.kind(row) in (Kind.JSON, Kind.BAD_JSON)
        if is_json:
            return unescaped(text)
        return text

    def documents(self, rows: Rows) -> list[bytes]:
        """Returns for each of `rows` what `Decoded.document` would: valid JSON, or b"" for no fields.

        That is the content's own structure. `field_documents` adds the pairs' and the extracted fields.
        """
        found: dict[int, bytes] = {}
        for column, held, typed in self.sources(rows):
            cells = column.select(held)
            if typed and is_utf8(column.joined) and not has_bracket_run(column.joined):
                cells = list(map(bytes, each_or_else(_check_syntax, _document, cells)))
            elif typed:
                cells = list(map(_document, cells))
            if len(held) == len(rows):
                return cells
            found.update(zip(held, cells, strict=True))
        return [found.get(row, b"") for row in rows]

    def keyed_documents(self, rows: Rows, lists: PairLists) -> list[bytes]:
        """Returns `documents`, with key and value pairs as fields, and a batch as a list of its events."""
        documents = self.documents(rows)
        with_pairs = set(self.rows_with_pairs(rows))
        if not with_pairs:
            return documents
        return [
            keyed_document(document, lists) if row in with_pairs else document
            for row, document in zip(rows, documents, strict=True)
        ]

    def rows_with_pairs(self, rows: Rows) -> Rows:
        """Returns the rows of JSON that may hold lists of key and value pairs, or be a batch."""
        if self._texts:
            return among(self._part.pair_rows, rows)
        if not rows or self._format in (Format.TEXT, Format.BINARY):
            return []
        if len(rows) * _FEW > len(self.column) and not may_have_pairs(self.column.joined):
            return []
        marked = list(compress(rows, map(may_have_pairs, self.column.select(rows))))
        return without(marked, self.text_rows(marked))

    def documents_with_pairs(self, rows: Rows) -> list[bytes]:
        """Returns the documents in which a path finds a pair, for some of `rows_with_pairs`."""
        if self._packed_pairs is not None:
            return self._packed_pairs.select(rows)
        if new := [row for row in rows if row not in self._with_pairs]:
            for row, document in zip(new, self.documents(new), strict=True):
                self._with_pairs[row] = keyed_document(document, PairLists.OBJECTS)
        return list(map(self._with_pairs.__getitem__, rows))

    @cached_property
    def _packed_pairs(self) -> Column | None:
        if self._part.pair_documents is None:
            return None
        return PackedColumn(len(self.column), *self._part.pair_documents)

    def sources(
        self, rows: Rows, field: Field | None = None, values: Sequence[Needle] = ()
    ) -> list[Documents]:
        """Returns where the fields of `rows` are: in the content itself, or in documents made from text.

        To make a document is slow, so text may be left out unless it may have `field` and one of `values`.
        For the field `.`, a text's document is that text as a JSON string.
        """
        if self._format == Format.BINARY:
            return []
        if self.is_json:
            return [Documents(self.column, rows, self._typed)]
        is_whole = field is not None and field.path == ()
        if self._texts:
            texts = self._texts._replace(rows=among(self._texts.rows, rows))
            if is_whole:
                texts = self._documents_of(texts.rows, _as_string)
            others = [] if len(texts.rows) == len(rows) else without(rows, texts.rows)
        else:
            unknown = among(self._not_objects, rows)
            possible = unknown
            if field and unknown:
                possible = self._possible_texts(field, values, unknown)
            texts = self._documents_of(self.text_rows(possible), _as_string if is_whole else text_document)
            others = without(rows, [*without(unknown, possible), *texts.rows])
        return [source for source in (Documents(self.column, others, typed=True), texts) if source.rows]

    def _possible_texts(self, field: Field, values: Sequence[Needle], rows: Rows) -> Rows:
        last_keys = [path_keys(path)[-1] for path in field.paths if path_keys(path)]
        if last_keys and all(last_keys) and LAYOUT_FIELDS.isdisjoint(last_keys):
            rows = passing_any(list(map(exactly, last_keys)), self.column, rows)
        possible = self.rows_holding(values, rows)
        if "level" in last_keys and len(possible) < len(rows):
            # A level that is written as a letter or a number is spelled out, on any line of the record.
            starts = self._part.first_bytes or self.block.first_bytes
            coded = [row for row in rows if starts[row] in CODED_LEVEL_FIRST_BYTES]
            possible = union(possible, union(coded, exactly("\n").rows(self.column, rows)))
        return possible

    @cached_property
    def _not_objects(self) -> Rows:
        first_bytes = self._part.first_bytes or self.block.first_bytes
        if self._format == Format.TEXT or b"{" not in first_bytes:
            return range(len(first_bytes))
        return [found.start() for found in _NOT_OBJECT.finditer(first_bytes)]

    def rows_holding(self, values: Sequence[Needle], rows: Rows) -> Rows:
        """Returns the rows that may hold one of `values`, as it is or encoded in a query string."""
        if not values or not rows:
            return rows
        queries = exactly("?").rows(self.column, rows)
        encoded = queries and union(*(exactly(sign).rows(self.column, queries) for sign in "%+"))
        coloured = exactly("\x1b").rows(self.column, rows)
        return union(passing_any(values, self.column, rows), union(encoded, coloured))

    def _documents_of(self, rows: Rows, convert: Callable[[bytes], bytes]) -> Documents:
        if not rows:
            return Documents(Column([]), [], typed=False)
        cells = [b""] * len(self.column)
        for row, data in zip(rows, self.column.select(rows), strict=True):
            cells[row] = convert(data)
        return Documents(Column(cells), _as_range(rows, len(cells)), typed=False)


def _as_range(rows: Rows, count: int) -> Rows:
    """Returns a range if `rows` are all of a block's `count` rows, since that is quicker to intersect."""
    if len(rows) == count:
        return range(count)
    return rows


def _as_string(data: bytes) -> bytes:
    return encode_basestring(data.decode(errors="surrogateescape")).encode(errors="backslashreplace")


def _document(data: bytes) -> bytes:
    decoded = classify(data)
    if decoded.kind is Kind.TEXT:
        return b""
    return decoded.document


def contents_of(block: Block, rows: Rows, decoding: Decoding) -> Iterator[Contents]:
    """Yields parts of a few megabytes that between them cover `rows`, in no particular order."""
    if not rows:
        return
    if block.decoded:
        yield from _unpacked(block, rows, decoding)
        return
    encoded = encoded_rows(block, rows, decoding)
    if plain := without(rows, encoded):
        yield Contents(block, plain, decoding)
    if not encoded:
        return
    for part, column in _kept_or_decoded(block, encoded, decoding):
        if held := among(part.rows, rows):
            yield Contents(block, _as_range(held, len(block)), decoding, part, column)


def _kept_or_decoded(block: Block, rows: Rows, decoding: Decoding) -> Iterator[tuple[_Part, Column]]:
    kept_decoding, kept_rows, parts = _kept.get(block, (None, [], []))
    if decoding == kept_decoding and not without(rows, kept_rows):
        yield from parts
        return
    parts, size = [], 0
    for part, column in _decoded(block, rows, decoding):
        size += sum(column.sizes)
        parts.append((part, column))
        if size > _MOST_KEPT:
            parts.clear()
        yield part, column
    if not parts:
        rows = []
    _kept[block] = decoding, rows, parts


def _decoded(block: Block, rows: Rows, decoding: Decoding) -> Iterator[tuple[_Part, Column]]:
    needs_headers = any(map(block.spellings, ENCODING_HEADERS))
    part, cells, size = _Part([]), [b""] * len(block), 0
    for row in rows:
        headers = block.headers_at(row) if needs_headers else {}
        decoded = decode(block.content_column[row], headers, decoding)
        cells[row] = decoded.data
        part.rows.append(row)
        if decoded.compressed:
            part.compressed.append(row)
        if not decoded.complete:
            part.incomplete[row] = decoded.kind
            block.problems[row] = part.problems[row] = decoded.problem or ""
        size += len(decoded.data)
        if size > _DECODED_AT_ONCE or row == rows[-1]:
            part.first_bytes = bytes([cell[0] if cell else 0 for cell in cells])
            yield part, Column(cells)
            part, cells, size = _Part([]), [b""] * len(block), 0


def is_encoded(block: Block, decoding: Decoding) -> bool:
    """Whether any of the block's contents must be decompressed or converted before it can be searched."""
    return bool(encoded_rows(block, range(len(block)), decoding))


def pack_contents(block: Block, decoding: Decoding) -> bytes:
    """Returns the slow work of `contents_of`, done for the whole block, to be kept as `block.decoded`.

    It is empty if there is no such work, as for plain JSON, or if the block decodes to too much.
    """
    parts, size = [], 0
    for contents in contents_of(block, range(len(block)), decoding):
        part = contents._part
        part.rows = list(contents.rows)
        if part.first_bytes:
            size += len(contents.column.joined)
            if size > _MOST_PACKED:
                return b""
            part.column = _packed(contents.column)
        texts = contents._documents_of(contents.text_rows(contents.rows), text_document)
        if texts.rows:
            part.text_rows, part.text_documents = list(texts.rows), _packed(texts.column)
        if pair_rows := list(contents.rows_with_pairs(contents.rows)):
            cells = [b""] * len(block)
            for row, document in zip(pair_rows, contents.documents_with_pairs(pair_rows), strict=True):
                cells[row] = document
            part.pair_rows, part.pair_documents = pair_rows, _packed(Column(cells))
        parts.append(part)
    if any(part.column or part.text_rows or part.pair_rows for part in parts):
        return msgspec.msgpack.encode(parts)
    return b""


def _packed(column: Column) -> tuple[memoryview, memoryview]:
    sizes, cells = column.pack()
    return memoryview(sizes), memoryview(cells)


def _unpacked(block: Block, rows: Rows, decoding: Decoding) -> Iterator[Contents]:
    count = len(block)
    for part in _unpack_parts(block.decoded):
        held = among(part.rows, rows) if len(part.rows) < count else rows
        if not held:
            continue
        block.problems.update(part.problems)
        column = block.content_column
        if part.column:
            column = PackedColumn(count, *part.column)
        texts = column
        if part.text_documents:
            texts = PackedColumn(count, *part.text_documents)
        documents = Documents(texts, _as_range(part.text_rows, count), typed=False)
        yield Contents(block, held, decoding, part, column, documents)
