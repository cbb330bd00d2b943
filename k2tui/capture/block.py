"""A run of records held as columns: the unit that is compressed, stored and searched."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import add
from types import MappingProxyType
from typing import Any, TypeVar

import msgspec

from k2tui.capture.column import Column, PackedColumn, compress, decompress, unpack_numbers
from k2tui.model import MaskedRecord, Record, SentRecord

T = TypeVar("T")

NO_TIME = 0  # the timestamp of a record from a plain file that gives it none

BLOCK_RECORDS = 1000
BLOCK_BYTES = 1_000_000

_encode = msgspec.json.encode
_encode_lines = msgspec.json.Encoder().encode_lines
_headers_decoder = msgspec.json.Decoder(dict[str, str])


@lru_cache(maxsize=1024)
def member_decoder(key: str, kind: type, missing: object) -> "msgspec.json.Decoder[Any] | None":
    """Returns a decoder of one member of a JSON object, into `.value`. That is five times as quick.

    Returns None for a key with a quote, a backslash or a control in it, which msgspec cannot name.
    """
    try:
        return msgspec.json.Decoder(
            msgspec.defstruct("Member", [("value", kind, missing)], rename={"value": key}, gc=False)
        )
    except ValueError:
        return None


class _Frames(msgspec.Struct, frozen=True, array_like=True):
    """A packed block. Each part is compressed apart, so that a question pays only for those that it reads."""

    count: int
    timestamps: memoryview
    first_bytes: memoryview
    content_sizes: memoryview
    contents: memoryview
    header_names: memoryview
    header_sizes: memoryview
    headers: memoryview
    masked: frozenset[int]


_decode_frames = msgspec.msgpack.Decoder(_Frames).decode


class Block:
    """Records in log order. Each column is worked out when it is first asked for."""

    # These are not stored: whoever loads a block sets them.
    stream: str = ""
    marked: Sequence[int] = ()  # rows of this block, rising
    notes: Mapping[int, str] = MappingProxyType({})  # by marked row
    decoded: bytes = b""  # what `filters.pack_contents` made of it, under the decoding in force
    has_masked_contents = False  # it is a MaskedBlock, and its content has been read

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records

    @staticmethod
    def unpack(data: bytes) -> "Block":
        return LazyBlock(lambda: data, _decode_frames(data).count)

    @property
    def as_sent(self) -> "Block":
        """The same rows as they were stored. Only sending and lossless saving may read it."""
        return self

    @cached_property
    def masked(self) -> frozenset[int]:
        """The rows that hold pseudonyms: all while masking is on, and otherwise those from a masked file."""
        return frozenset(row for row, record in enumerate(self.records) if isinstance(record, MaskedRecord))

    @property
    def withheld(self) -> Sequence[int]:
        """The rows whose content masking has left out, as when it could not be decoded."""
        return ()

    @property
    def was_compressed(self) -> Sequence[int]:
        """The rows that masking has decompressed."""
        return ()

    @cached_property
    def problems(self) -> dict[int, str]:
        """Why each row that has been decoded so far could not be decoded whole."""
        return {}

    def set_marks(self, notes: Mapping[int, str]) -> None:
        self.marked, self.notes = sorted(notes), notes

    def notes_among(self, rows: Sequence[int]) -> dict[int, str]:
        """Returns the notes of the marked records among `rows`, by their places in `rows`."""
        notes = self.notes
        if not notes:
            return {}
        return {place: notes[row] for place, row in enumerate(rows) if row in notes}

    def cached(self) -> bytes:
        """Returns work that is worth keeping for the next time that the block is loaded."""
        return b""

    def masked_among(self, rows: Sequence[int]) -> frozenset[int]:
        """Returns the places in `rows` of the masked records."""
        if not self.masked:
            return self.masked
        return frozenset(place for place, row in enumerate(rows) if row in self.masked)

    def copy_of(self, rows: Sequence[int]) -> "Block":
        """Returns a block of only `rows`, with what `pack` stores of them."""
        if len(rows) == len(self):
            return self
        copy = ColumnBlock(pick(self.timestamps, rows), pick(self.contents, rows), pick(self.headers, rows))
        copy.masked = self.masked_among(rows)
        return copy

    def pack(self) -> bytes:
        contents = compress(_encode(self.timestamps)), compress(self.first_bytes), *self.content_column.pack()
        headers = compress(_encode(self.header_names)), *self.header_column.pack()
        return msgspec.msgpack.encode([len(self), *contents, *headers, self.masked])

    def __len__(self) -> int:
        return len(self.records)

    def record(self, row: int) -> Record:
        return self.records[row]

    def records_at(self, rows: Sequence[int]) -> Sequence[Record]:
        """Returns the records of `rows`, which rise."""
        if self._are_few(rows):
            return list(map(self.record, rows))
        if len(rows) == len(self):
            return self.records
        return [self.records[row] for row in rows]

    def headers_at(self, row: int) -> dict[str, str]:
        return self.records[row].headers

    def headers_of(self, rows: Sequence[int]) -> list[dict[str, str]]:
        if self._are_few(rows):
            return list(map(self.headers_at, rows))
        return pick(self.headers, rows)

    def _are_few(self, rows: Sequence[int]) -> bool:
        """Unless rows are few, it is quicker to decode the whole block at once."""
        return len(rows) * 4 < len(self)

    def header_values(self, name: str) -> list[str | None]:
        """Returns each row's value of the header with exactly this name."""
        return [headers.get(name) for headers in self.headers]

    def spellings(self, name: str) -> list[str]:
        """Returns the header names here that are `name` in any case."""
        name = name.lower()
        return [spelling for spelling in self.header_names if spelling.lower() == name]

    @property
    def contents(self) -> list[bytes]:
        return self.content_column.cells

    @cached_property
    def timestamps(self) -> list[int]:
        return [record.timestamp_ms for record in self.records]

    @cached_property
    def span(self) -> tuple[int, int]:
        """The oldest timestamp and the newest. The block must not be empty."""
        return min(self.timestamps), max(self.timestamps)

    def extreme_times(self) -> list[int]:
        """Returns `timestamps`, or only the oldest and the newest if each record has a time."""
        return self.timestamps

    @cached_property
    def headers(self) -> list[dict[str, str]]:
        return [record.headers for record in self.records]

    @cached_property
    def header_names(self) -> list[str]:
        """Each spelling of each header name in the block."""
        return sorted(set[str]().union(*self.headers))

    @cached_property
    def first_bytes(self) -> bytes:
        """The first byte of each content, or 0 for an empty one: enough to rule out most formats."""
        return bytes([content[0] if content else 0 for content in self.contents])

    @cached_property
    def content_column(self) -> Column:
        return Column([record.content for record in self.records])

    @cached_property
    def header_column(self) -> Column:
        """Each record's headers, as a JSON object."""
        return Column(_encode_lines(self.headers).split(b"\n")[:-1])


class ColumnsFirst(Block):
    """A block that starts from its columns, and makes records only when they are asked for."""

    def record(self, row: int) -> Record:
        kind = MaskedRecord if row in self.masked else Record
        return kind(self.timestamps[row], self.content_column[row], self.headers_at(row))

    @cached_property
    def masked(self) -> frozenset[int]:
        return frozenset()

    @cached_property
    def records(self) -> Sequence[Record]:  # type: ignore[override]
        if self.masked:
            return [ColumnsFirst.record(self, row) for row in range(len(self))]
        return list(map(Record, self.timestamps, self.contents, self.headers))


class ColumnBlock(ColumnsFirst):
    """Records that were given as columns."""

    def __init__(self, timestamps: list[int], contents: list[bytes], headers: list[dict[str, str]]) -> None:
        self.timestamps = timestamps
        self.content_column = Column(contents)
        self.headers = headers

    def __len__(self) -> int:
        return len(self.timestamps)

    def headers_at(self, row: int) -> dict[str, str]:
        return self.headers[row]


class SentBlock(ColumnsFirst):
    """Records as K2 sent them. Whatever first reads a bad header raises ValueError or DecodeError."""

    def __init__(self, sent: Sequence[SentRecord]) -> None:
        self._sent = sent
        self._absent: set[bytes] = set()
        self.timestamps = [record.timestamp_ms for record in sent]
        self.content_column = Column([record.content for record in sent])

    def __len__(self) -> int:
        return len(self._sent)

    def headers_at(self, row: int) -> dict[str, str]:
        return _headers_decoder.decode(self._sent[row].headers)

    def spellings(self, name: str) -> list[str]:
        """Returns the header names that are `name` in any case, and decodes none if the JSON lacks it.

        The name's start is sought first, so that one search rules out all the `content-` headers.
        """
        text = self._plain_header_json
        if not text:
            return super().spellings(name)
        sought = name.lower().encode(errors="replace")
        for part in (sought[: len("content-")], sought):
            if part in self._absent or text.rfind(part) < 0:
                self._absent.add(part)
                return []
        return super().spellings(name)

    @cached_property
    def _plain_header_json(self) -> bytes:
        """The headers in lower case, or b"" if an escape or another script could hide a name in them."""
        text = self._header_json
        if text.isascii() and b"\\" not in text:
            return text.lower()
        return b""

    @cached_property
    def headers(self) -> list[dict[str, str]]:
        return _headers_decoder.decode_lines(self._header_json)

    @cached_property
    def _header_json(self) -> bytes:
        return b"\n".join([record.headers for record in self._sent])


class LazyBlock(ColumnsFirst):
    """A packed block, which is not read until one of its columns is needed."""

    def __init__(self, read: Callable[[], bytes], count: int) -> None:
        self._read = read
        self._count = count
        self._header_values: dict[str, list[str | None]] = {}

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _frames(self) -> _Frames:
        return _decode_frames(self._read())

    @cached_property
    def content_column(self) -> Column:
        return PackedColumn(self._count, self._frames.content_sizes, self._frames.contents)

    @cached_property
    def header_column(self) -> Column:
        return PackedColumn(self._count, self._frames.header_sizes, self._frames.headers)

    def headers_at(self, row: int) -> dict[str, str]:
        return _headers_decoder.decode(self.header_column[row])

    def header_values(self, name: str) -> list[str | None]:
        if not (decoder := member_decoder(name, str, None)):
            return super().header_values(name)
        if name not in self._header_values:
            self._header_values[name] = [
                member.value for member in decoder.decode_lines(self.header_column.joined)
            ]
        return self._header_values[name]

    @cached_property
    def timestamps(self) -> list[int]:
        return unpack_numbers(self._frames.timestamps)

    @cached_property
    def headers(self) -> list[dict[str, str]]:
        return _headers_decoder.decode_lines(self.header_column.joined)

    @cached_property
    def header_names(self) -> list[str]:
        return msgspec.json.decode(decompress(self._frames.header_names), type=list[str])

    @cached_property
    def first_bytes(self) -> bytes:
        return decompress(self._frames.first_bytes)

    @cached_property
    def masked(self) -> frozenset[int]:
        return self._frames.masked


class BlockSubset(LazyBlock):
    """A few rows of a block, numbered from 0. A search of it passes over none of the other rows' bytes."""

    def __init__(self, whole: Block, rows: Sequence[int]) -> None:
        super().__init__(bytes, len(rows))
        self._whole = whole
        self._rows = rows
        self.stream = whole.stream
        self.set_marks(whole.notes_among(rows))

    @cached_property
    def content_column(self) -> Column:
        return Column(self._whole.content_column.select_few(self._rows))

    @cached_property
    def header_column(self) -> Column:
        return Column(self._whole.header_column.select_few(self._rows))

    @cached_property
    def timestamps(self) -> list[int]:
        return list(map(self._whole.timestamps.__getitem__, self._rows))

    @cached_property
    def header_names(self) -> list[str]:
        return self._whole.header_names

    @cached_property
    def first_bytes(self) -> bytes:
        return bytes(map(self._whole.first_bytes.__getitem__, self._rows))

    @cached_property
    def masked(self) -> frozenset[int]:
        return self._whole.masked_among(self._rows)


def within_limits(block: Block, rows: Sequence[int]) -> Iterator[Block]:
    """Yields `rows` as blocks of up to BLOCK_RECORDS and BLOCK_BYTES. A larger record gets one to itself."""
    pieces = math.ceil(len(rows) / BLOCK_RECORDS)
    for piece in range(pieces):
        part = block.copy_of(rows[piece * len(rows) // pieces : (piece + 1) * len(rows) // pieces])
        contents, headers = part.content_column.sizes, part.header_column.sizes
        start = total = 0
        if sum(contents) + sum(headers) > BLOCK_BYTES:
            for row, size in enumerate(map(add, contents, headers)):
                if total + size > BLOCK_BYTES and row > start:
                    yield part.copy_of(range(start, row))
                    start, total = row, 0
                total += size
        yield part.copy_of(range(start, len(part)))


def pick(column: list[T], rows: Sequence[int]) -> list[T]:
    if isinstance(rows, range):
        return column[rows.start : rows.stop]
    return [column[row] for row in rows]
