"""Finds the rows of a block whose content must be decompressed or converted, without a look at each."""

import re
from collections.abc import Sequence
from itertools import compress, islice

from k2tui.capture.block import Block
from k2tui.decoding.compression import SMALL_ZLIB_FIRST_BYTES
from k2tui.decoding.content import ENCODED_FIRST_BYTES, ENCODED_START, ENCODING_HEADERS, needs_decoding
from k2tui.decoding.schemas import (
    AVRO_SINGLE_OBJECT,
    REGISTRY_PREFIX_BYTES,
    SINGLE_OBJECT_PREFIX_BYTES,
    assumed_schema_id,
)
from k2tui.model import Decoding, Format

_MOST_SCHEMA_IDS = 8  # in one block; bare values that start with a zero all look like different ids
_ENCODED_FIRST_BYTE = re.compile(b"[%s]" % re.escape(ENCODED_FIRST_BYTES))
_SMALL_ZLIB_FIRST_BYTE = re.compile(b"[%s]" % SMALL_ZLIB_FIRST_BYTES)


def encoded_rows(block: Block, rows: Sequence[int], decoding: Decoding) -> Sequence[int]:
    """Returns those of `rows` for which `needs_decoding` holds. Both are in rising order."""
    if decoding.masking or decoding.format == Format.BINARY:
        return []
    if needs_decoding(b"", {}, decoding):
        return rows
    encoded = _encoded_by_bytes(block, rows) | _encoded_by_headers(block, decoding)
    if not encoded:
        return []
    return sorted(encoded.intersection(rows))


def _encoded_by_bytes(block: Block, rows: Sequence[int]) -> set[int]:
    column = block.content_column
    suspects = {found.start() for found in _ENCODED_FIRST_BYTE.finditer(block.first_bytes)}
    # Many lines of text start with one of zlib's rarer first bytes, so those count only in binary data.
    if _SMALL_ZLIB_FIRST_BYTE.search(block.first_bytes) and not column.joined.isascii():
        suspects.update(found.start() for found in _SMALL_ZLIB_FIRST_BYTE.finditer(block.first_bytes))
    if len(suspects) < len(block) and b"\0" in column.joined:
        suspects.update(column.rows_holding(b"\0", column.joined))
    if not suspects:
        return suspects
    candidates = sorted(suspects.intersection(rows))
    return set(compress(candidates, map(ENCODED_START.match, column.select(candidates))))


def _encoded_by_headers(block: Block, decoding: Decoding) -> set[int]:
    encoded: set[int] = set()
    for header in ENCODING_HEADERS:
        for name in block.spellings(header):
            values = block.header_values(name)
            declaring = {
                value for value in set(values) if value and needs_decoding(b"", {name: value}, decoding)
            }
            if declaring:
                encoded.update(compress(range(len(block)), map(declaring.__contains__, values)))
    return encoded


def assumed_schema_ids(block: Block, decoding: Decoding) -> set[str]:
    """Returns the ids of the writers' Avro schemas, if the one that was given is used for them all."""
    if decoding.format != Format.AVRO:
        return set()
    by_wrapper: dict[bytes, bytes] = {}
    for content in block.as_sent.contents:
        if content.startswith(b"\0"):
            by_wrapper.setdefault(content[:REGISTRY_PREFIX_BYTES], content)
        elif content.startswith(AVRO_SINGLE_OBJECT):
            by_wrapper.setdefault(content[:SINGLE_OBJECT_PREFIX_BYTES], content)
    examples = islice(by_wrapper.values(), _MOST_SCHEMA_IDS)
    return set(filter(None, (assumed_schema_id(content, decoding.unmasked) for content in examples)))
