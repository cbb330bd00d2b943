"""Follows a path into many JSON documents at once. What it finds stays as it was written."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from k2tui.capture.block import member_decoder
from k2tui.filters.contents import unescaped
from k2tui.filters.field import Path
from k2tui.filters.numbers import NUMBER
from k2tui.filters.rows import Rows

Json = bytes | Raw
_REFUSED = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
_OPENER = re.compile(rb"(?:\xef\xbb\xbf)?\s*+([\[{])")
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}:,]|[^\s\[\]{}:,"]++|(".*)', re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"|[^\[\]{}"]++)*+(?:([\[{])|[\]}])', re.DOTALL)
_SCALAR = re.compile(rb'true|false|null|"(?:[^"\\]++|\\.)*+"|' + NUMBER.pattern.encode())
_split_list = msgspec.json.Decoder(list[Raw]).decode


def follow(path: Path, rows: Rows, documents: Sequence[bytes]) -> tuple[Rows, Sequence[Json]]:
    """Each value at `path`, beside its row. A row appears once for each value that it has."""
    values: Sequence[Json] = documents if path else list(map(_whole, documents))
    for step in path:
        if isinstance(step, str):
            values = _members(step, values)
        else:
            lists = _each(_split_list, _loose_elements, values)
            if step is None:
                rows = list(chain.from_iterable(map(repeat, rows, map(len, lists))))
                values = list(chain.from_iterable(lists))
            else:
                values = [each[step] if -len(each) <= step < len(each) else b"" for each in lists]
        rows, values = _present(rows, values)
    return (rows, values) if path else _present(rows, values)


def json_text(value: bytes) -> str:
    """A string without its quotes, and any other value as it is. Escapes are resolved."""
    text = value.decode(errors="surrogateescape")
    if text.startswith('"'):
        text = text[1:-1]
    return unescaped(text) if "\\" in text else text


def _present(rows: Rows, values: Sequence[Json]) -> tuple[Rows, Sequence[Json]]:
    return (rows, values) if all(values) else (list(compress(rows, values)), list(filter(None, values)))


def _whole(document: bytes) -> bytes:
    value = document.strip()
    return value if _SCALAR.fullmatch(value) or value[:1] + value[-1:] in (b"{}", b"[]") else b""


def _members(key: str, values: Sequence[Json]) -> list[Json]:
    """Of a repeated key the last, which is the one that most consumers see."""

    def loosely(value: bytes) -> bytes:
        return dict(_loose_parts(value, b"{")).get(key, b"")

    if not (decoder := member_decoder(key, Raw, b"")):
        return [loosely(bytes(value)) for value in values]
    return list(
        map(attrgetter("value"), _each(decoder.decode, lambda value: decoder.type(loosely(value)), values))
    )


def _each(
    quickly: Callable[[Json], Any], loosely: Callable[[bytes], Any], values: Sequence[Json]
) -> list[Any]:
    results: list[Any] = []
    remaining = map(quickly, values)
    while len(results) < len(values):
        try:
            results += remaining
        except _REFUSED:
            results.append(loosely(bytes(values[len(results)])))
    return results


def _loose_elements(value: bytes) -> list[bytes]:
    return [element for _, element in _loose_parts(value, b"[")]


def _loose_parts(value: bytes, opener: bytes) -> Iterator[tuple[str | None, bytes]]:
    """The keys and values that can be made out in JSON that is bad, cut short or very deep.

    The record that kills a consumer is just the one that somebody will look for by its id.
    """
    start = _OPENER.match(value)
    if not start or start[1] != opener:
        return
    position, part = start.end(), b""
    key: str | None = None
    while (token := _TOKEN.search(value, position)) and not token[1]:
        text, position = token[0], token.end()
        if text == b":":
            key, part = json_text(part) if part.startswith(b'"') else None, b""
        elif text in b",]}":
            if part:
                yield key, part
            if text != b",":
                return
            key, part = None, b""
        elif text in b"[{":
            position = _end_of_brackets(value, position)
            part = value[token.start() : position]
        else:
            part = text if _SCALAR.fullmatch(text) or text.startswith(b'"') else _as_string(text)
    if part.startswith((b'"', b"[", b"{")):  # a number at the very end may have lost digits
        yield key, part


def _end_of_brackets(value: bytes, position: int) -> int:
    depth = 1
    while depth and (bracket := _TO_BRACKET.match(value, position)):
        depth += 1 if bracket[1] else -1
        position = bracket.end()
    return len(value) if depth else position


def _as_string(word: bytes) -> bytes:
    """Such as NaN, which is then found by `temp=NaN`."""
    return json.dumps(word.decode(errors="surrogateescape")).encode()
