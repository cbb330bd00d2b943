"""Turns a record's stored bytes into what the user sees and filters search."""

import json
from base64 import b64decode
from collections.abc import Mapping

from msgspec import Struct

from k2tui.decoding.compression import MAGICS, MAX_DECODED, decompress
from k2tui.decoding.formats import FORMAT_NAMES, MAX_CONVERTED, Undecodable, format_named_by, to_json
from k2tui.decoding.kinds import MAX_DEPTH, Kind, TooDeep, is_meant_as_json, is_text, json_fault, may_be_json
from k2tui.decoding.outline import Outline, Path
from k2tui.model import Decoding, Format
from k2tui.units import format_size

GLANCE_BYTES = 100_000
_GLANCE_REWRITTEN = 10_000  # a binary format or a decoded field costs far more a byte than plain JSON
_UNWRAPPED = "fields decoded"

_PLAIN = Decoding()
_URL_SAFE = str.maketrans("-_", "+/", " \r\n=")


class Decoded(Struct, frozen=True, gc=False):
    data: bytes
    kind: Kind
    steps: tuple[str, ...] = ()  # what was undone, in order: ("gzip", "CBOR")
    problem: str | None = None  # a sentence for the user
    complete: bool = True  # False when damage or a limit keeps part of the content from being searched
    damaged: bool = False  # its compression or binary format is broken

    @property
    def compressed(self) -> bool:
        return bool(self.steps) and self.steps[0] in ("gzip", "zstd")

    @property
    def has_fields(self) -> bool:
        """Whether `data` is whole, valid JSON within the limits."""
        return self.kind is Kind.JSON and self.complete

    @property
    def label(self) -> str:
        """`JSON`, `JSON · gzip`, `CBOR · zstd`."""
        formats = [step for step in self.steps if step in FORMAT_NAMES.values()]
        return " · ".join([*(formats or [self.kind]), *(step for step in self.steps if step not in formats)])


def needs_decoding(content: bytes, headers: Mapping[str, str], decoding: Decoding) -> bool:
    """False means that `decode(...).data` is `content` itself."""
    if decoding.format is Format.BINARY:
        return False
    return (
        content.startswith(MAGICS) or bool(decoding.unwrap) or _binary_format(headers, decoding) is not None
    )


def decode(
    content: bytes, headers: Mapping[str, str], decoding: Decoding = _PLAIN, limit: int = MAX_DECODED
) -> Decoded:
    """Never raises: what is wrong with the content is in `problem`."""
    if not content:
        return Decoded(content, Kind.EMPTY)
    if decoding.format is Format.BINARY:
        return Decoded(content, Kind.BINARY)
    source = _binary_format(headers, decoding)
    data = content
    steps: tuple[str, ...] = ()
    if content.startswith(MAGICS):
        data, codec, problem, damaged = decompress(content, limit)
        steps = (codec,)
        if problem:
            kind = _kind_of_part(data, damaged) if data and not source else Kind.BINARY
            return Decoded(data or content, kind, steps, problem, complete=False, damaged=damaged)
    decoded = _convert(data, steps, source, decoding) if source else _classify(data, steps, decoding.format)
    if decoding.unwrap and decoded.has_fields:
        return _unwrap(decoded, decoding.unwrap, limit)
    return decoded


def glance(content: bytes, headers: Mapping[str, str], decoding: Decoding) -> Decoded:
    """Enough of `decode` for a preview, in a time that does not depend on the record's size."""
    source = _binary_format(headers, decoding)
    limit = _GLANCE_REWRITTEN if source or decoding.unwrap else GLANCE_BYTES
    if len(content) <= limit or content.startswith(MAGICS) or decoding.format is Format.BINARY:
        return decode(content, headers, decoding, limit)
    if source:
        return Decoded(content, Kind.BINARY, (FORMAT_NAMES[source],), complete=False)
    cut_short = not content[-64:].rstrip().endswith((b"}", b"]"))
    kind = Kind.TEXT if decoding.format is Format.TEXT else _kind_of_part(content[:GLANCE_BYTES], cut_short)
    return Decoded(content, kind, complete=False)


def unwrap_string(text: str, limit: int = MAX_DECODED) -> Decoded | None:
    """What a JSON string or a header holds as JSON or base64, or None if it holds neither."""
    data = text.encode(errors="backslashreplace")
    if text.lstrip().startswith(("{", "[", '"')):
        inner = _classify(data, (), Format.AUTO)
        return inner if inner.has_fields else None
    digits = text.translate(_URL_SAFE)
    try:
        content = b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None
    return decode(content, {}, limit=limit) if content else None


def _binary_format(headers: Mapping[str, str], decoding: Decoding) -> Format | None:
    if decoding.format is Format.AUTO:
        return format_named_by(headers)
    return decoding.format if decoding.format in FORMAT_NAMES else None


def _classify(data: bytes, steps: tuple[str, ...], chosen: Format) -> Decoded:
    if not data:
        return Decoded(data, Kind.EMPTY, steps)
    if chosen is Format.TEXT:
        return Decoded(data, Kind.TEXT, steps)
    if may_be_json(data) or chosen is Format.JSON or is_meant_as_json(data):
        try:
            fault = json_fault(data)
        except TooDeep:
            problem = f"Nested more than {MAX_DEPTH} levels deep, so it is shown as text."
            return Decoded(data, Kind.JSON, steps, problem, complete=False)
        if fault is None:
            return Decoded(data, Kind.JSON, steps)
        if chosen is Format.JSON or is_meant_as_json(data):
            return Decoded(data, Kind.BAD_JSON, steps, f"Bad JSON: {fault}.")
    return Decoded(data, Kind.TEXT if is_text(data) else Kind.BINARY, steps)


def _kind_of_part(data: bytes, cut_short: bool) -> Kind:
    """Judged by its start alone."""
    if is_meant_as_json(data):
        return Kind.BAD_JSON if cut_short else Kind.JSON
    return Kind.TEXT if is_text(data) else Kind.BINARY


def _convert(data: bytes, steps: tuple[str, ...], source: Format, decoding: Decoding) -> Decoded:
    name = FORMAT_NAMES[source]
    if len(data) > MAX_CONVERTED:
        problem = f"{name} of over {format_size(MAX_CONVERTED)} is shown and searched as bytes."
        return Decoded(data, Kind.BINARY, steps, problem, complete=False)
    try:
        text, left_out = to_json(data, source, decoding)
    except Undecodable as fault:
        kind = _classify(data, steps, Format.AUTO).kind
        return Decoded(data, kind, steps, f"Not {name}: {fault}.", complete=False, damaged=True)
    decoded = _classify(text, (*steps, name), Format.JSON)
    return Decoded(text, decoded.kind, decoded.steps, decoded.problem or left_out, decoded.complete)


def _unwrap(decoded: Decoded, paths: tuple[Path, ...], limit: int) -> Decoded:
    """Puts in place of each chosen string the value that it holds. Outer fields go first."""
    text = original = decoded.data.decode()
    room, problem = limit, decoded.problem
    for path in sorted(paths, key=len):
        pieces, copied = [], 0
        for node in Outline(text).find(path):
            if text[node.start] != '"' or room <= 0:
                continue
            inner = unwrap_string(json.loads(text[node.start : node.end]), room)
            if inner is None:
                continue
            room -= len(inner.data)
            if inner.compressed and not inner.complete:
                problem = f"A field is left as it was sent. {inner.problem}"
                continue
            pieces += [text[copied : node.start], _as_json(inner)]
            copied = node.end
        text = "".join([*pieces, text[copied:]])
    if room <= 0:
        problem = f"Decoding of fields stopped at {format_size(limit)}."
    result = _classify(
        text.encode(), decoded.steps if text == original else (*decoded.steps, _UNWRAPPED), Format.JSON
    )
    return Decoded(result.data, result.kind, result.steps, result.problem or problem, result.complete)


def _as_json(inner: Decoded) -> str:
    if inner.has_fields:
        return inner.data.decode().strip()
    if inner.kind is Kind.BINARY:
        return f'"hex:{inner.data.hex()}"'
    return json.dumps(inner.data.decode(errors="backslashreplace"), ensure_ascii=False)
