"""Turns blocks of records into the Parquet files that tables are made from. It runs in worker processes.

A batch here is the records that are split into columns together. An OTLP batch is one record that holds many
events. An object is wide if it has too many fields to get a column for each.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from k2tui.capture import Block, StoredBlock
from k2tui.decoding.documents import REFUSALS
from k2tui.decoding.key_values import PairLists, batch_columns, may_be_batch
from k2tui.filters import Contents, contents_of, field_documents
from k2tui.model import Decoding, Format
from k2tui.query.sql import arrow
from k2tui.query.sql.arrow import ArrowColumns
from k2tui.query.sql.pattern_columns import CONTENT_PATTERN, patterned_key, patterns_of
from k2tui.query.sql.sandbox import writing_connection
from k2tui.query.sql.schema import BULKY_COLUMNS, EVENT_LIST
from k2tui.query.sql.shapes import (
    BATCH,
    CONTENT,
    EVENTS,
    HEADERS,
    ROOTS,
    KeyPath,
    Shape,
    lacks_json_at,
    wide_paths,
)
from k2tui.query.sql.shredding import Shredder, TooWide, json_decoder
from k2tui.query.sql.uses import Uses

BATCH_BYTES = 250_000  # the values of a small batch stay in the processor's cache while they are split
_LARGEST_BATCH_BYTES = 6_000_000  # for a block that expands when it is decoded
_FILE_BYTES = 32_000_000

_NUMBER_COLUMNS: dict[str, Callable[[Contents], Iterable[int]]] = {
    "_time": lambda contents: _for_rows(contents, contents.block.timestamps),
    "_size": lambda contents: _for_rows(contents, contents.block.content_column.sizes),
}

_decode = json_decoder()


class TablePart(Struct, frozen=True):
    """A range of a capture's rows, as Parquet files."""

    rows: range
    files: list[str]
    disk_bytes: int
    undecoded: int  # records whose content could not be fully read
    shape: Shape
    uses: Uses  # what it was loaded for
    wide: frozenset[KeyPath]
    is_text: bool  # most of its records are not JSON, so its fields do not say all that they hold
    record_bytes: int  # the most that the records of a batch took on average, decoded
    row_offset: int = 0  # what its files' `_row` lacks, if they were written before its place was known

    def serves(self, uses: Uses, wide: frozenset[KeyPath]) -> bool:
        """Whether it holds every value that a query with these `uses` could read."""
        return self._has_columns(uses) and self._has_wide_fields(uses) and self._agrees_on(wide)

    def _has_columns(self, uses: Uses) -> bool:
        if uses.everything and not self.uses.everything:
            return False
        if self.uses.everything and not self.wide & {*ROOTS, EVENTS}:  # it has every field and header
            only_if_named = uses.names & BULKY_COLUMNS | set(filter(patterned_key, uses.names))
            return only_if_named <= self.uses.names
        return uses.names <= self.uses.names

    def _has_wide_fields(self, uses: Uses) -> bool:
        """Whether it has the fields that the query may name in wide objects."""
        if uses.nested <= self.uses.nested:
            return True
        top_keys = {str(path[1]) for path in self.wide if len(path) > 1}
        if self.wide - ROOTS and EVENT_LIST in uses.names:
            return False
        return not any(map(uses.names_key, top_keys))

    def _agrees_on(self, wide: frozenset[KeyPath]) -> bool:
        """Whether it is unaffected by the paths that other parts have since found to be wide."""
        newly_wide = wide - self.wide
        if self.uses.everything and newly_wide & ROOTS:
            return False
        return not any(lacks_json_at(self.shape, path) for path in newly_wide - ROOTS)


def warm_up() -> None:
    """Has this process import what loading needs."""
    with writing_connection():
        arrow.true_column("", 1)


def load_part(
    blocks: list[StoredBlock], decoding: Decoding, uses: Uses, wide: frozenset[KeyPath], prefix: str
) -> TablePart:
    """Writes the columns that `uses` asks for, to files whose paths start with `prefix`."""
    rows = range(blocks[0].first_row, blocks[-1].end_row)

    def read() -> Iterable[tuple[int, Block]]:
        return ((stored.first_row, stored.load()) for stored in blocks)

    return write_part(read, rows, decoding, uses, wide, prefix)


def write_part(
    read: Callable[[], Iterable[tuple[int, Block]]],
    rows: range,
    decoding: Decoding,
    uses: Uses,
    wide: frozenset[KeyPath],
    prefix: str,
) -> TablePart:
    """`read` gives each block of `rows` after its first row. It is called again if an object proves wide."""
    while True:
        try:
            return _PartWriter(decoding, uses, wide, prefix).write(read(), rows)
        except TooWide as found:
            wide |= found.paths
            if CONTENT in found.paths:
                wide |= {EVENTS}


class _Batch:
    """Reads values from the contents of several blocks, in the order of their rows."""

    def __init__(self, parts: list[tuple[int, Contents]]) -> None:
        self._contents = [contents for _, contents in parts]
        rows: list[int] = []
        for first_row, contents in parts:
            rows += _for_rows(contents, range(first_row, first_row + len(contents.block)))
        self.rows = sorted(rows)
        # A block's plain rows come before its encoded ones, so the rows may be out of order.
        self._order: list[int] = []
        if rows != self.rows:
            self._order = sorted(range(len(rows)), key=rows.__getitem__)

    def gather(self, read: Callable[[Contents], Iterable[Any]]) -> list[Any]:
        values: list[Any] = []
        for contents in self._contents:
            values += read(contents)
        if self._order:
            return list(map(values.__getitem__, self._order))
        return values


def _header_cells(contents: Contents) -> Iterable[bytes]:
    return contents.block.header_column.select(contents.rows)


def _content_cells(contents: Contents) -> Iterable[bytes]:
    return contents.column.select(contents.rows)


def _documents(contents: Contents) -> Iterable[bytes]:
    return [document or b"null" for document in field_documents(contents, contents.rows, PairLists.KEPT)]


def _otlp_documents(contents: Contents) -> Iterable[bytes]:
    """Returns each OTLP batch as one object, and null for any other record."""
    rows = [row for row in contents.rows_with_pairs(contents.rows) if may_be_batch(contents.column[row])]
    events = field_documents(contents, rows, PairLists.KEPT)
    batches = dict(zip(rows, map(batch_columns, contents.documents(rows), events), strict=True))
    return [batches.get(row) or b"null" for row in contents.rows]


class _PartWriter:
    def __init__(self, decoding: Decoding, uses: Uses, wide: frozenset[KeyPath], prefix: str) -> None:
        self._decoding = decoding
        self._uses = uses
        self._wide = wide
        self._prefix = prefix
        self._headers = Shredder(HEADERS, uses, wide)
        self._contents = Shredder(CONTENT, uses, wide)
        self._otlp_batches = Shredder(BATCH, uses, wide)
        shredders = {HEADERS: self._headers, CONTENT: self._contents, BATCH: self._otlp_batches}
        self._shape = Shape(members={str(root[0]): shredder.shape for root, shredder in shredders.items()})
        self._fitted_decoder: Callable[[bytes], Any] | None = None
        self._batch: list[tuple[int, Contents]] = []  # the first row of a block, and its contents
        self._batch_bytes = 0
        self._unwritten: list[ArrowColumns] = []
        self._unwritten_bytes = 0
        self._files: list[str] = []
        self._undecoded = self._record_bytes = 0

    def write(self, blocks: Iterable[tuple[int, Block]], rows: range) -> TablePart:
        is_text = None
        for first_row, block in blocks:
            for contents in contents_of(block, range(len(block)), self._decoding):
                if is_text is None:
                    is_text = _is_mostly_text(contents)
                    if is_text and self._uses.everything:
                        self._uses = self._uses.adding("_content")
                self._batch.append((first_row, contents))
                self._batch_bytes += len(contents.column.joined)
                self._undecoded += len(contents.unsearched())
                if self._batch_bytes > _LARGEST_BATCH_BYTES:
                    self._end_batch()
            self._batch_bytes += 24 * len(block)
            if self._reads_headers(block.header_names):
                self._batch_bytes += sum(block.header_column.sizes)
            if self._batch_bytes > BATCH_BYTES:
                self._end_batch()
        self._end_batch()
        self._end_file()
        return TablePart(
            rows=rows,
            files=self._files,
            disk_bytes=sum(Path(path).stat().st_size for path in self._files),
            undecoded=self._undecoded,
            shape=self._shape,
            uses=self._uses,
            wide=self._wide,
            is_text=bool(is_text),
            record_bytes=self._record_bytes,
        )

    def _end_batch(self) -> None:
        """Splits the batch into columns, which are kept until there are enough for a file."""
        if not self._batch:
            return
        batch = _Batch(self._batch)
        columns = arrow.column("_row", "int64", batch.rows)
        for name, read in _NUMBER_COLUMNS.items():
            if self._uses.everything or name in self._uses.names:
                columns |= arrow.column(name, "int64", batch.gather(read))
        header_names = {name for _, contents in self._batch for name in contents.block.header_names}
        if self._reads_headers(header_names):
            columns |= self._split_headers(batch.gather(_header_cells), header_names)
        if "_content" in self._uses.names:
            texts = [cell.decode(errors="backslashreplace") for cell in batch.gather(_content_cells)]
            columns |= arrow.column("_content", "string", texts)
            if CONTENT_PATTERN in self._uses.names:
                columns |= arrow.column(CONTENT_PATTERN, "string", patterns_of(texts))
        has_pairs = any(contents.rows_with_pairs(contents.rows) for _, contents in self._batch)
        columns |= self._split_contents(batch, adds_no_fields=not (has_pairs or self._decoding.extract))
        if has_pairs:
            otlp_values = list(map(self._decode_alone, batch.gather(_otlp_documents)))
            columns |= self._otlp_batches.split(otlp_values)
        if newly_wide := wide_paths(self._shape) - self._wide:
            raise TooWide(*newly_wide)  # `write_part` starts again, and keeps those objects as JSON

        count = len(batch.rows)
        self._unwritten.append(columns)
        self._record_bytes = max(self._record_bytes, self._batch_bytes // count)
        self._unwritten_bytes += self._batch_bytes + 4 * count * len(columns)  # a null takes room too
        self._batch, self._batch_bytes = [], 0
        if self._unwritten_bytes > _FILE_BYTES:
            self._end_file()

    def _reads_headers(self, names: Iterable[str]) -> bool:
        return "_headers" in self._uses.names or any(map(self._headers.takes, names))

    def _end_file(self) -> None:
        if self._unwritten:
            self._files.append(f"{self._prefix}-{len(self._files)}.parquet")
            arrow.write_batches(self._unwritten, self._files[-1])
        self._unwritten, self._unwritten_bytes = [], 0

    def _split_headers(self, cells: list[bytes], names: set[str]) -> ArrowColumns:
        headers = _decode(b"[%s]" % b",".join(cells))
        if any(name != name.lower() for name in names):  # filters take a header's name in any case
            headers = [{name.lower(): value for name, value in record.items()} for record in headers]
        columns = self._headers.split(headers)
        if "_headers" in self._uses.names:
            columns |= arrow.column("_headers", "string", list(map(bytes.decode, cells)))
        return columns

    def _split_contents(self, batch: _Batch, *, adds_no_fields: bool) -> ArrowColumns:
        """Tries the quickest way first: that each content is JSON, with no key that earlier ones lacked."""
        may_be_json = adds_no_fields and self._decoding.format not in (Format.TEXT, Format.BINARY)
        if self._fitted_decoder and may_be_json:
            values = _all_decoded(self._fitted_decoder, batch.gather(_content_cells))
            if values:
                return self._contents.split(values)
        documents = batch.gather(_documents)
        if self._fitted_decoder and (values := _all_decoded(self._fitted_decoder, documents)):
            return self._contents.split(values)
        values = _all_decoded(_decode, documents) or list(map(self._decode_alone, documents))
        columns = self._contents.split(values)
        self._fitted_decoder = self._contents.fitted_decoder()
        return columns

    def _decode_alone(self, document: bytes) -> Any:
        """msgspec refuses half a surrogate pair and an integer of thousands of digits, which JSON allows."""
        with suppress(*REFUSALS):
            return _decode(document)
        with suppress(*REFUSALS):
            text = document.decode(errors="backslashreplace")
            return _well_formed(json.loads(text, parse_float=Raw, parse_int=_integer))
        self._undecoded += 1
        return None


def _all_decoded(decode: Callable[[bytes], Any], documents: list[bytes]) -> list[Any] | None:
    try:
        return list(map(decode, documents))
    except REFUSALS:
        return None


def _for_rows(contents: Contents, values: Sequence[int]) -> Iterable[int]:
    """Picks the values of `contents.rows` from `values`, which has one for each row of the block."""
    if len(contents.rows) == len(values):
        return values
    return map(values.__getitem__, contents.rows)


def _is_mostly_text(contents: Contents) -> bool:
    sample = contents.column.select(contents.rows[:100])
    return sum(not data.lstrip().startswith((b"{", b"[{")) for data in sample) * 2 > len(sample)


def _integer(text: str) -> int | Raw:
    if len(text) < 20:
        return int(text)
    return Raw(text)


def _well_formed(value: Any) -> Any:
    """`value` with each half of a surrogate pair as an escape, since UTF-8 cannot hold one."""
    if isinstance(value, dict):
        return {_well_formed(key): _well_formed(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_well_formed, value))
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return value
