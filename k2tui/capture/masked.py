"""A block whose content is decoded and then masked, and whose headers and notes are masked."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import msgspec

from k2tui.capture.block import Block, ColumnsFirst
from k2tui.capture.column import Column
from k2tui.capture.encoded import encoded_rows
from k2tui.decoding import decode
from k2tui.decoding.kinds import is_clean_text
from k2tui.masking import Masker, mask_text
from k2tui.model import Decoding, Format, MaskedRecord, Masking, Record
from k2tui.units import format_size

LARGEST_MASKED = 4_000_000  # decoded bytes of one record
_MOST_DECODED = 64_000_000  # bytes of one block
_BATCH_BYTES = 1_000_000
_WITHHELD_FOR_EXTRACTION = MaskedRecord(0, b"[withheld: an extracted secret could not be masked in it]")

_decode_headers = msgspec.json.Decoder(dict[str, str]).decode_lines


class _MaskedContents(NamedTuple):
    column: Column
    withheld: list[int]
    compressed: list[int]
    compared_values: bool = False
    headers: Column | None = None  # only if they had to be masked together with the contents


class MaskedBlock(ColumnsFirst):
    """Content and headers are each masked when first read. `read_cache` returns what `cached` once did."""

    def __init__(self, stored: Block, decoding: Decoding, read_cache: Callable[[], bytes] = bytes) -> None:
        assert decoding.masking
        self._stored = stored
        self._decoding = decoding
        self._masking: Masking = decoding.masking
        self._read_cache = read_cache
        self.stream = stored.stream
        self.set_marks(stored.notes)

    def __len__(self) -> int:
        return len(self._stored)

    @property
    def as_sent(self) -> Block:
        return self._stored

    def set_marks(self, notes: Mapping[int, str]) -> None:
        self._stored.set_marks(notes)
        super().set_marks({row: mask_text(note, self._masking) for row, note in notes.items()})

    @cached_property
    def timestamps(self) -> list[int]:
        return self._stored.timestamps

    @cached_property
    def span(self) -> tuple[int, int]:
        return self._stored.span

    @cached_property
    def masked(self) -> frozenset[int]:
        return frozenset(range(len(self)))

    def masked_among(self, rows: Sequence[int]) -> frozenset[int]:
        return frozenset(range(len(rows)))

    @property
    def withheld(self) -> Sequence[int]:
        return self._contents.withheld

    @property
    def was_compressed(self) -> Sequence[int]:
        return self._contents.compressed

    @cached_property
    def content_column(self) -> Column:
        return self._contents.column

    @cached_property
    def header_column(self) -> Column:
        if self._from_cache:
            return self._from_cache[0].header_column
        if _extracts_secrets(self._decoding) and self._contents.headers is not None:
            return self._contents.headers
        return Column(_mask_headers(self._stored, self._masking))

    @cached_property
    def headers(self) -> list[dict[str, str]]:
        if not self._from_cache and self.header_column.cells == self._stored.header_column.cells:
            return self._stored.headers
        return _decode_headers(self.header_column.joined)

    @cached_property
    def header_names(self) -> list[str]:
        if self._from_cache:
            return self._from_cache[0].header_names
        return sorted(set[str]().union(*self.headers))

    @cached_property
    def first_bytes(self) -> bytes:
        if self._from_cache:
            return self._from_cache[0].first_bytes
        return b"".join([content[:1] or b"\0" for content in self.contents])

    def header_values(self, name: str) -> list[str | None]:
        if self._from_cache:
            return self._from_cache[0].header_values(name)
        return super().header_values(name)

    def headers_at(self, row: int) -> dict[str, str]:
        return _decode_headers(self.header_column[row])[0]

    def record(self, row: int) -> Record:
        """Masks only this row if it can, so that the screen need not wait for the whole block."""
        if not (self.has_masked_contents or self._from_cache or _extracts_secrets(self._decoding)):
            alone = Block([self._stored.record(row)])
            contents = _mask_contents(alone, self._decoding, self._masking)
            masker = Masker(self._masking, are_headers=True)
            [headers] = masker.mask(alone.header_column.cells)
            if not (contents.compared_values or masker.compared_values):
                return MaskedRecord(alone.timestamps[0], contents.column[0], _decode_headers(headers)[0])
        return super().record(row)

    def cached(self) -> bytes:
        """Returns the work of masking, to be kept. It is empty if none was done."""
        was_read = self.has_masked_contents or "header_column" in vars(self)
        if not was_read or self._from_cache:
            return b""
        return msgspec.msgpack.encode([self.pack(), self.withheld, self.was_compressed])

    @cached_property
    def _from_cache(self) -> tuple[Block, list[int], list[int]] | None:
        if not (data := self._read_cache()):
            return None
        packed, withheld, compressed = msgspec.msgpack.decode(data)
        return Block.unpack(packed), withheld, compressed

    @cached_property
    def _contents(self) -> _MaskedContents:
        self.has_masked_contents = True
        if self._from_cache:
            block, withheld, compressed = self._from_cache
            return _MaskedContents(block.content_column, withheld, compressed)
        contents = _mask_contents(self._stored, self._decoding, self._masking)
        if _extracts_secrets(self._decoding):
            return _mask_extracted(contents, _mask_headers(self._stored, self._masking), self._decoding)
        return contents


def _mask_headers(block: Block, masking: Masking) -> list[bytes]:
    return Masker(masking, are_headers=True).mask(block.header_column.cells)


def _extracts_secrets(decoding: Decoding) -> bool:
    if not decoding.extract:
        return False
    from k2tui.filters.extracted_secrets import extracts_secrets  # filters import this package

    return extracts_secrets(decoding)


def _mask_extracted(contents: _MaskedContents, headers: list[bytes], decoding: Decoding) -> _MaskedContents:
    """Also masks the text behind each secret field of `--extract`. Where it cannot, it withholds the row."""
    from k2tui.filters.extracted_secrets import without_extracted_secrets

    all_headers = _decode_headers(b"\n".join(headers))
    records = list(map(MaskedRecord, repeat(0), contents.column.cells, all_headers))
    withheld = set(contents.withheld)
    kept = []
    for row, record in enumerate(without_extracted_secrets(records, decoding)):
        kept.append(record or _WITHHELD_FOR_EXTRACTION)
        if record is None:
            withheld.add(row)
    block = Block(kept)
    return _MaskedContents(
        block.content_column, sorted(withheld), contents.compressed, headers=block.header_column
    )


def _mask_contents(block: Block, decoding: Decoding, masking: Masking) -> _MaskedContents:
    texts, compressed = _decoded_texts(block, decoding.unmasked)
    withheld = [row for row, text in enumerate(texts) if text is None]
    readable = [text or b"" for text in texts]
    for row in withheld:
        size = format_size(block.content_column.sizes[row])
        readable[row] = f"[withheld: {size} that could not be decoded]".encode()
    masker, cells = Masker(masking), []
    rows_at_once = max(len(readable) * _BATCH_BYTES // max(sum(map(len, readable)), 1), 1)
    for start in range(0, len(readable), rows_at_once):
        cells += masker.mask(readable[start : start + rows_at_once])
    return _MaskedContents(Column(cells), withheld, compressed, masker.compared_values)


def _decoded_texts(block: Block, decoding: Decoding) -> tuple[list[bytes | None], list[int]]:
    """Returns each row's text, or None if it is not wholly text, and the rows that were compressed."""
    if decoding.format == Format.BINARY:  # bytes can be masked only once they are decoded
        decoding = Decoding()
    texts: list[bytes | None] = list(block.contents)
    compressed, room = [], _MOST_DECODED
    for row in encoded_rows(block, range(len(block)), decoding):
        limit = min(LARGEST_MASKED, room)
        if row in block.masked:  # it was decoded when it was first masked
            decoded = decode(block.contents[row], {}, Decoding(unwrap=decoding.unwrap), limit)
        else:
            decoded = decode(block.contents[row], block.headers_at(row), decoding, limit)
        texts[row] = decoded.data if decoded.complete else None
        room = max(room - len(texts[row] or b""), 0)
        if decoded.compressed:
            compressed.append(row)
    if not is_clean_text(b"\n".join(filter(None, texts))):
        texts = [text if text is not None and is_clean_text(text) else None for text in texts]
    return texts, compressed
