"""Turns MessagePack, CBOR, Protobuf and Avro into JSON text, each through its library."""

import json
import math
import re
import struct
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from typing import Any, cast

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
_CBOR_TAGS_OF_TIMES_AND_IDS = (0, 1, 37, 100, 1004)
_MSGPACK_TIMESTAMP = re.compile(rb"\xc7\x0c\xff.{12}|\xd7\xff.{8}", re.DOTALL)


class Undecodable(Exception):
    """The content is not in the format that it was said to be in."""


def to_json(data: bytes, source: Format, decoding: Decoding) -> tuple[bytes, str | None]:
    """Returns JSON text, a line for each value, and a sentence on what it leaves out. Raises Undecodable."""
    left_out = None
    try:
        if source is Format.PROTOBUF:
            message, left_out = schemas.read_protobuf(data, decoding)
            values = [message]
        elif source is Format.AVRO:
            values = schemas.read_avro(data, decoding, MAX_CONVERTED)
        elif source is Format.CBOR:
            values = [_with_short_floats(schemas.read_whole(_cbor_reader(), data), data, b"\xfa")]
        else:
            values = [_with_short_floats(_read_msgpack(data), data, b"\xca")]
        return ("\n".join(map(_json_text, values)) or "[]").encode(errors="backslashreplace"), left_out
    except RecursionError:
        raise Undecodable("it is nested too deeply") from None
    except Exception as error:  # on bad bytes these libraries raise nearly anything
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise Undecodable(reason or "it ends too soon") from error


def _with_short_floats(value: object, data: bytes, marker: bytes) -> object:
    """Shortens each float that `data` holds in 32 bits, after `marker`: the libraries widen them."""
    if marker not in data:
        return value
    narrow = {struct.unpack(">f", bits)[0] for bits in re.findall(b"%b(?=(....))" % marker, data, re.DOTALL)}

    def shortened(each: object) -> object:
        if isinstance(each, dict):
            return {key: shortened(member) for key, member in each.items()}
        if isinstance(each, list):
            return list(map(shortened, each))
        # A short one may be a double that the encoder found it could narrow without loss.
        is_widened = isinstance(each, float) and each in narrow and len(repr(each)) > 12
        return schemas.shortest_float(cast(float, each)) if is_widened else each

    return shortened(value)


def _read_msgpack(data: bytes) -> object:
    """msgspec has no hook for timestamps, so an impossible one is given another code to keep it raw."""
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(data, ext_hook=_msgpack_extension)
    disguised: list[bytes] = []

    def disguise(found: re.Match[bytes]) -> bytes:
        with suppress(msgspec.DecodeError):
            msgspec.msgpack.decode(found[0])
            return found[0]
        disguised.append(found[0])
        return found[0].replace(b"\xff", b"\x80", 1)

    def extension(code: int, payload: memoryview) -> object:
        if code == -128 and disguised:
            code, _ = -1, disguised.pop()
        return _msgpack_extension(code, payload)

    value = msgspec.msgpack.decode(_MSGPACK_TIMESTAMP.sub(disguise, data), ext_hook=extension)
    if disguised:  # those bytes were part of another value, which is now changed
        raise ValueError("a timestamp is out of range")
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

    def converted_if_valid(tag: int, value: object, immutable: bool) -> object:
        try:
            if isinstance(value, str | bytes | int | float):
                return cbor2.loads(cbor2.dumps(cbor2.CBORTag(tag, value)))
        except cbor2.CBORDecodeError:
            pass
        return tagged(tag, value, immutable)

    decoders: dict[int, Callable[[Any, bool], object]] = {
        2: partial(big_integer, False),
        3: partial(big_integer, True),
        4: decimal,
        **{tag: partial(tagged, tag) for tag in _CBOR_TAGS_LEFT_ALONE},
        **{tag: partial(converted_if_valid, tag) for tag in _CBOR_TAGS_OF_TIMES_AND_IDS},
    }
    return partial(
        cbor2.load,
        tag_hook=lambda found, immutable: tagged(found.tag, found.value, immutable),
        semantic_decoders=decoders,
        value_sharing=False,
        max_depth=MAX_DEPTH,
    )


def _json_text(value: object) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):
        return _spelled_out(value)


def _spelled_out(value: object) -> str:
    """Writes JSON the slow way, for what the encoder refuses: NaN, and keys that are bytes or lists."""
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
