"""A block's contents as the user sees them. Rows that need it are decoded, a few megabytes at a time."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import compress

from k2tui.capture.block import Block
from k2tui.capture.column import Column
from k2tui.decoding import MAGICS, Decoded, Kind, decode, format_named_by, needs_decoding
from k2tui.decoding.kinds import has_bracket_run, is_meant_as_json
from k2tui.filters.rows import Rows, among, union, without
from k2tui.model import Decoding, Format

_DECODED_AT_ONCE = 2_000_000
_MAGIC_START = re.compile(b"[%s]" % re.escape(bytes(magic[0] for magic in MAGICS)))
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')
_read_leniently = json.JSONDecoder(strict=False).raw_decode


class Contents:
    """Some `rows` of a block. `column` holds what the user sees of each, under its own row number."""

    def __init__(
        self, block: Block, rows: Rows, decoding: Decoding, decoded: Mapping[int, Decoded] | None = None
    ) -> None:
        self.block = block
        self.rows = rows
        self.decoding = decoding
        self.transformed = decoded or {}
        self.column = block.content_column
        if decoded:
            self.column = Column([decoded[row].data if row in decoded else b"" for row in range(len(block))])

    @property
    def may_be_json(self) -> bool:
        return self.decoding.format not in (Format.TEXT, Format.BINARY)

    def count_incomplete(self, *, for_fields: bool) -> int:
        """How many rows are damaged or past a limit. Stored JSON's depth matters only to its fields."""
        if self.transformed:
            return sum(not decoded.complete for decoded in self.transformed.values())
        if not (for_fields and has_bracket_run(self.column.joined)):
            return 0
        suspects = filter(has_bracket_run, self.column.select(self.rows))
        return sum(not decode(data, {}, self.decoding).complete for data in suspects)

    def kind(self, row: int) -> Kind:
        return (self.transformed.get(row) or decode(self.column[row], {}, self.decoding)).kind

    def without_objects(self, rows: Rows) -> Rows:
        """Leaves out rows that are JSON objects, good or bad, where their first byte tells."""
        if self.transformed or not self.may_be_json or b"{" not in self.block.first_bytes:
            return rows
        return among([found.start() for found in re.finditer(rb"[^{]", self.block.first_bytes)], rows)

    def text(self, row: int) -> str:
        """With JSON's escapes resolved, and a surrogate for each byte that is not UTF-8."""
        text = self.column[row].decode(errors="surrogateescape")
        return unescaped(text) if "\\" in text and self._is_json_or_nearly(row) else text

    def _is_json_or_nearly(self, row: int) -> bool:
        if not self.transformed and self.may_be_json and is_meant_as_json(self.column[row]):
            return True  # without the cost of telling which
        return self.kind(row) in (Kind.JSON, Kind.BAD_JSON)


def unescaped(json_text: str) -> str:
    """Read as one long JSON string where it can be, which is far quicker than an escape at a time."""
    inside = json_text.replace("\\\\", r"\u005c").replace('\\"', '"').replace('"', '\\"')
    try:
        return str(_read_leniently(f'"{inside}"')[0])
    except ValueError:
        return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), json_text)


def contents_of(block: Block, rows: Rows, decoding: Decoding) -> Iterator[Contents]:
    """Between them they cover `rows`, in no particular order."""
    encoded = _encoded_rows(block, rows, decoding) if rows else []
    if plain := without(rows, encoded):
        yield Contents(block, plain, decoding)
    typed = encoded and block.spellings("content-type")
    decoded: dict[int, Decoded] = {}
    size = 0
    for row in encoded:
        decoded[row] = decode(block.contents[row], block.headers_at(row) if typed else {}, decoding)
        size += len(decoded[row].data)
        if size > _DECODED_AT_ONCE or row == encoded[-1]:
            yield Contents(block, list(decoded), decoding, decoded)
            decoded, size = {}, 0


def _encoded_rows(block: Block, rows: Rows, decoding: Decoding) -> Rows:
    """Those for which `needs_decoding` holds, found without a call for each."""
    if needs_decoding(b"", {}, decoding):
        return rows
    column = block.content_column
    suspects = among([found.start() for found in _MAGIC_START.finditer(block.first_bytes)], rows)
    encoded: Rows = [row for row in suspects if needs_decoding(column[row], {}, decoding)]
    for name in block.spellings("content-type") if decoding.format is Format.AUTO else ():
        values = block.header_values(name)
        binary = {value for value in set(values) if value and format_named_by({name: value})}
        typed = list(compress(range(len(block)), map(binary.__contains__, values))) if binary else []
        encoded = union(encoded, among(typed, rows))
    return encoded
