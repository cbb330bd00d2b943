"""Turns MessagePack, CBOR, Protobuf and Avro into JSON text, each through its library."""

import json
import math
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from typing import Any

import msgspec

from k2tui.decoding import schemas
from k2tui.decoding.kinds import MAX_DEPTH
from k2tui.model import Decoding, Format

MAX_CONVERTED = 2_000_000  # a byte can stand for an object of eighty
FORMAT_NAMES = {
    Format.MSGPACK: "MessagePack",
    Format.CBOR: "CBOR",
    Format.PROTOBUF: "Protobuf",
    Format.AVRO: "Avro",
}

# String references, fractions, patterns and MIME can cost far more to build than to send; a set has no order.
_CBOR_TAGS_LEFT_ALONE = (5, 25, 30, 35, 36, 256, 258)


class Undecodable(Exception):
    """The content is not in the format that it was said to be in."""


def format_named_by(headers: Mapping[str, str]) -> Format | None:
    """The format in `content-type`, if it is one that needs no schema."""
    for name, value in headers.items():
        if len(name) == 12 and name.lower() == "content-type":
            media_type = value.partition(";")[0].strip().lower()
            if media_type.endswith(("msgpack", "messagepack")):
                return Format.MSGPACK
            if media_type.endswith("cbor"):
                return Format.CBOR
    return None


def to_json(data: bytes, source: Format, decoding: Decoding) -> tuple[bytes, str | None]:
    """The JSON text, and a line on anything that it leaves out. Raises Undecodable."""
    try:
        if source is Format.PROTOBUF:
            value, left_out = schemas.read_protobuf(data, decoding.schema, decoding.message)
        elif source is Format.AVRO:
            value, left_out = _read_whole(partial(schemas.read_avro, decoding.schema), data), None
        elif source is Format.CBOR:
            value, left_out = _read_whole(_cbor_reader(), data), None
        else:
            value, left_out = msgspec.msgpack.decode(data, ext_hook=_msgpack_extension), None
        return _json_text(value).encode(errors="backslashreplace"), left_out
    except RecursionError:
        raise Undecodable("it is nested too deeply") from None
    except Exception as error:  # on bad bytes these libraries raise nearly anything
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise Undecodable(reason or "it ends too soon") from error


def _read_whole(read: Callable[[BytesIO], object], data: bytes) -> object:
    stream = BytesIO(data)
    value = read(stream)
    if stream.tell() < len(data):
        raise ValueError(f"the value ends at byte {stream.tell():,} of {len(data):,}")
    return value


def _msgpack_extension(code: int, data: memoryview) -> object:
    return {"extension": code, "data": bytes(data)}


@cache
def _cbor_reader() -> Callable[[BytesIO], object]:
    import cbor2

    def tagged(tag: int, value: object, _immutable: bool) -> object:
        return {"tag": tag, "value": value}

    def decimal(value: Any, _immutable: bool) -> str:
        exponent, mantissa = value
        return str(Decimal(f"{mantissa:d}e{exponent:d}"))  # text refuses a giant number at once

    def big_integer(negative: bool, digits: bytes, is_key: bool) -> int | str:
        number = ~int.from_bytes(digits) if negative else int.from_bytes(digits)
        return str(number) if is_key else number  # as keys, thousands can be made to share one hash

    numbers: dict[int, Callable[[Any, bool], object]] = {
        2: partial(big_integer, False),
        3: partial(big_integer, True),
        4: decimal,
    }
    return partial(
        cbor2.load,
        tag_hook=lambda found, immutable: tagged(found.tag, found.value, immutable),
        semantic_decoders=numbers | {tag: partial(tagged, tag) for tag in _CBOR_TAGS_LEFT_ALONE},
        value_sharing=False,
        max_depth=MAX_DEPTH,
    )


def _json_text(value: object) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):
        return _spelled_out(value)


def _spelled_out(value: object) -> str:
    """The slow way, for what the encoder refuses: NaN, and keys that are bytes or lists."""
    if isinstance(value, Mapping):
        members = [f"{_key_text(key)}:{_spelled_out(item)}" for key, item in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_spelled_out, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    return _encode(value)


def _key_text(key: object) -> str:
    if isinstance(key, Mapping | tuple):
        # Not as JSON, whose quotes would be escaped again at each level of a key within a key.
        return _encode(repr(key))
    text = _spelled_out(key)
    return text if text.startswith('"') else f'"{text}"'


def _as_string(value: object) -> str:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"), default=_as_string
).encode
