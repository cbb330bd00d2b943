"""The built-in decoders: MessagePack, CBOR, Protobuf and Avro, each through its library."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from typing import Any

import msgspec

from k2tui.decoding import schemas
from k2tui.decoding.decoders import MAX_CONVERTED, Converted, Decoder, DecoderUnavailable
from k2tui.decoding.kinds import MAX_DEPTH
from k2tui.errors import install_advice
from k2tui.model import Decoding

# String references, fractions, patterns and MIME can cost far more to build than to send; a set has no order.
_CBOR_TAGS_LEFT_ALONE = (5, 25, 30, 35, 36, 256, 258)
_CBOR_TAGS_OF_TIMES_AND_IDS = (0, 1, 37, 100, 1004)
_MSGPACK_TIMESTAMP = re.compile(rb"\xc7\x0c\xff.{12}|\xd7\xff.{8}", re.DOTALL)


def _msgpack(data: bytes, _: Decoding) -> object:
    return _with_short_floats(_read_msgpack(data), data, b"\xca")


def _cbor(data: bytes, _: Decoding) -> object:
    try:
        read = _cbor_reader()
    except ImportError:
        raise DecoderUnavailable(f"CBOR needs a library. {install_advice('cbor')}") from None
    return _with_short_floats(schemas.read_whole(read, data), data, b"\xfa")


def _protobuf(data: bytes, decoding: Decoding) -> Converted:
    message, left_out = schemas.read_protobuf(data, decoding)
    return Converted([message], left_out)


def _avro(data: bytes, decoding: Decoding) -> Converted:
    return Converted(schemas.read_avro(data, decoding, MAX_CONVERTED))


def _with_short_floats(value: object, data: bytes, marker: bytes) -> object:
    """Shortens each float that `data` holds in 32 bits, after `marker`: the libraries widen them."""
    if marker not in data:
        return value
    narrow = {struct.unpack(">f", bits)[0] for bits in re.findall(b"%b(?=(....))" % marker, data, re.DOTALL)}

    def shortened(part: object) -> object:
        if isinstance(part, dict):
            return {key: shortened(member) for key, member in part.items()}
        if isinstance(part, list):
            return list(map(shortened, part))
        # A float with few digits may be a double that the encoder could narrow without loss.
        if isinstance(part, float) and part in narrow and len(repr(part)) > 12:
            return schemas.shortest_float(part)
        return part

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

    def decimal(value: Any, is_key: bool) -> Decimal | str:
        exponent, mantissa = value
        number = Decimal(f"{mantissa:d}e{exponent:d}")  # converting to text refuses a huge number quickly
        if is_key:
            return str(number)
        return number

    def big_integer(negative: bool, digits: bytes, is_key: bool) -> int | str:
        number = ~int.from_bytes(digits) if negative else int.from_bytes(digits)
        if is_key:  # integer keys can be chosen so that their hashes collide
            return str(number)
        return number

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


MSGPACK = Decoder("MessagePack", _msgpack)
CBOR = Decoder("CBOR", _cbor)
PROTOBUF = Decoder(
    "Protobuf",
    _protobuf,
    "From protoc --descriptor_set_out; blank shows field numbers",
    schemas.check_protobuf,
)
AVRO = Decoder("Avro", _avro, "The .avsc file that the producer writes with", schemas.check_avro)
