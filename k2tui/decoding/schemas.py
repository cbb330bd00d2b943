"""Reads Protobuf and Avro, bare or in the usual wrappers, and loads their schemas."""

import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache, lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

from k2tui.decoding.compression import decompress
from k2tui.errors import ConfigError, FileError, UsageError, install_advice
from k2tui.model import Decoding, Format
from k2tui.units import format_size

MAX_SCHEMA_BYTES = 20_000_000
REGISTRY_PREFIX_BYTES = 5  # Confluent's: a zero, and the schema's id
AVRO_CONTAINER = b"Obj\x01"
AVRO_SINGLE_OBJECT = b"\xc3\x01"  # and then a fingerprint of 8 bytes
SINGLE_OBJECT_PREFIX_BYTES = 10

_MAKE_DESCRIPTOR_SET = "Make one with: protoc --include_imports --descriptor_set_out=FILE your.proto"
_GIVE_AVSC = "Give the .avsc file that the producer writes with."
_VARINT_TYPE, _FIXED_32_TYPE = 0, 5  # wire types of Protobuf
_DEEPEST_RAW = 10  # as in protoc
_AVRO_SYNC_BYTES = 16
_AVRO_CODECS = {"zstandard": "zstd"}
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")


def check_protobuf(decoding: Decoding) -> None:
    """Raises unless Protobuf can be read this way. The schema's file is read afresh."""
    _protobuf_messages.cache_clear()
    _protobuf_class.cache_clear()
    if decoding.schema:
        _protobuf_class(decoding)
    elif decoding.message:
        raise UsageError("A message's name needs a descriptor set as the schema.", _MAKE_DESCRIPTOR_SET)
    with _needing_libraries():
        _raw_message(b"", 0)


def check_avro(decoding: Decoding) -> None:
    """Raises unless Avro can be read this way. The schema's file is read afresh."""
    _avro_schema.cache_clear()
    if not decoding.schema:
        raise UsageError("Avro needs a schema.", f"{_GIVE_AVSC} A container is decoded without asking.")
    _avro_schema(decoding)


def schema_bytes(decoding: Decoding) -> bytes:
    """Returns the schema itself: the embedded one, or else its file's. Raises FileError."""
    if decoding.schema_data or not decoding.schema:
        return decoding.schema_data
    path = decoding.schema
    advice = _GIVE_AVSC if decoding.format == Format.AVRO else _MAKE_DESCRIPTOR_SET
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read the schema {path}: {reason}.", advice) from None
    if len(data) > MAX_SCHEMA_BYTES:
        raise FileError(f"{path} is over {format_size(MAX_SCHEMA_BYTES)}, too large for a schema.", advice)
    return data


@contextmanager
def _loading(decoding: Decoding, what: str, advice: str) -> Iterator[bytes]:
    """Gives the schema's bytes, and turns any failure to make sense of them into our own error."""
    data = schema_bytes(decoding)
    with _needing_libraries():
        try:
            yield data
        except ImportError:
            raise
        except Exception as error:  # on a bad schema these libraries raise nearly anything
            reason = str(error)[:200].rstrip(".")
            raise FileError(f"{decoding.schema} is not {what}: {reason}.", advice) from error


@contextmanager
def _needing_libraries() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ConfigError(
            "Protobuf and Avro need libraries that are not installed.", install_advice("schemas")
        ) from None


def read_whole(read: Callable[[BytesIO], object], data: bytes) -> object:
    """Returns the value that `read` takes from `data`. Bytes left over are the sign of a wrong format."""
    stream = BytesIO(data)
    value = read(stream)
    if stream.tell() < len(data):
        raise ValueError(f"the value ends at byte {stream.tell():,} of {len(data):,}")
    return value


def shortest_float(widened: float) -> float:
    """Returns the shortest decimal that is the same 32-bit float: 19.9 for 19.899999618530273."""
    bits = struct.pack("f", widened)
    for digits in range(6, 10):
        with suppress(OverflowError):
            if struct.pack("f", short := float(f"{widened:.{digits}g}")) == bits:
                return short
    return widened


# Protobuf


def message_names(decoding: Decoding) -> list[str]:
    """Returns the full name of each message in the descriptor set."""
    return sorted(_protobuf_messages(decoding))


def read_protobuf(data: bytes, decoding: Decoding) -> tuple[object, str | None]:
    """Returns the message's fields, and a sentence on any that the schema does not know."""
    if data.startswith(b"\0"):  # no field has the number 0
        data = _after_registry_prefix(data)
    if not decoding.schema:
        return _raw_message(data, 0), None
    message = _protobuf_class(decoding).FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    unknown = size - message.ByteSize()
    left_out = f"Fields that the schema lacks are left out ({format_size(unknown)})." if unknown else None
    return _message_value(message), left_out


def _after_registry_prefix(data: bytes) -> bytes:
    """For Protobuf, Confluent's prefix goes on with a list of varints: the message's place in its file."""
    position = REGISTRY_PREFIX_BYTES + 1
    if len(data) < position or data[position - 1] % 2:
        raise ValueError("it starts with a zero, but not with a schema registry's prefix")
    for _ in range(data[position - 1] // 2):
        if not (index := _VARINT.match(data, position)):
            raise ValueError("its schema registry's prefix is cut short")
        position = index.end()
    return data[position:]


def _message_value(message: Any) -> object:
    """Converts a message. A part with no JSON form, such as an unknown Any, is given as its bare fields."""
    from google.protobuf import json_format
    from google.protobuf import message as messages

    def converted(whole: Any) -> Any:
        fields = json_format.MessageToDict(
            whole,
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
            descriptor_pool=whole.DESCRIPTOR.file.pool,
        )
        return _with_integers(fields, whole.DESCRIPTOR)

    def part_value(part: Any) -> object:
        if isinstance(part, messages.Message):
            return _message_value(part)
        if isinstance(part, str | bytes | int | float):
            return part
        if hasattr(part, "items"):
            return {key: part_value(value) for key, value in part.items()}
        return list(map(part_value, part))

    with suppress(ValueError, TypeError, json_format.Error, messages.DecodeError):
        return converted(message)
    is_well_known = message.DESCRIPTOR.full_name.startswith("google.protobuf.")
    parts = {
        field.name: part_value(part)
        for field, part in message.ListFields()
        if field.message_type or is_well_known
    }
    for name in parts:
        message.ClearField(name)
    if is_well_known:
        return parts
    return converted(message) | parts


def _with_integers(value: Any, message_type: Any) -> Any:
    """Returns a message's JSON with its 64-bit integers as numbers. Protobuf writes them as strings."""
    name = message_type.full_name
    if name in ("google.protobuf.Int64Value", "google.protobuf.UInt64Value"):
        return int(value)
    if name == "google.protobuf.Any" and value:
        held = message_type.file.pool.FindMessageTypeByName(value["@type"].rpartition("/")[2])
        if held.full_name.startswith("google.protobuf.") and "value" in value:
            return value | {"value": _with_integers(value["value"], held)}
        return _with_integers(value, held)
    if name.startswith("google.protobuf."):  # times, durations and free-form values have forms of their own
        return value
    for key, field, is_map in _fields_with_integers(message_type):
        if key not in value:
            continue
        if is_map:
            value[key] = {entry: _field_with_integers(item, field) for entry, item in value[key].items()}
        else:
            value[key] = _field_with_integers(value[key], field)
    return value


def _field_with_integers(value: Any, field: Any) -> Any:
    if isinstance(value, list):
        return [_field_with_integers(item, field) for item in value]
    if field.message_type:
        return _with_integers(value, field.message_type)
    return int(value)


@lru_cache(maxsize=1024)
def _fields_with_integers(message_type: Any) -> list[tuple[str, Any, bool]]:
    """For each field that may hold a 64-bit integer: its name, its values' field, and if it is a map."""
    found = []
    for field in message_type.fields:
        is_map = bool(field.message_type and field.message_type.GetOptions().map_entry)
        values = field.message_type.fields_by_name["value"] if is_map else field
        if values.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64, field.CPPTYPE_MESSAGE):
            found.append((field.name, values, is_map))
    return found


def _raw_message(data: bytes, depth: int) -> dict[str, object]:
    """Returns a message's values by their field numbers, with no schema."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    return _raw_fields(UnknownFieldSet(Empty.FromString(data)), depth)


def _raw_fields(fields: Any, depth: int) -> dict[str, object]:
    values: dict[int, list[object]] = {}
    for field in fields:
        values.setdefault(field.field_number, []).append(_raw_value(field.wire_type, field.data, depth))
    message: dict[str, object] = {}
    for number, repeats in values.items():
        message[str(number)] = repeats[0] if len(repeats) == 1 else repeats
    return message


def _raw_value(wire_type: int, data: Any, depth: int) -> object:
    from google.protobuf.message import DecodeError

    if isinstance(data, int):  # a fixed-size one may be a float or an integer, so its bits are shown
        if wire_type == _VARINT_TYPE:
            return data
        digits = 8 if wire_type == _FIXED_32_TYPE else 16
        return f"0x{data:0{digits}x}"
    if not isinstance(data, bytes):
        return _raw_fields(data, depth + 1)
    text = data.decode(errors="surrogateescape")
    if not text.isprintable() and depth < _DEEPEST_RAW:  # protoc would take "hi" for a message
        with suppress(DecodeError):
            return _raw_message(data, depth + 1)
    if text.isprintable() or re.sub(r"\s", " ", text).isprintable():
        return text
    return data


@lru_cache(maxsize=32)
def _protobuf_messages(decoding: Decoding) -> dict[str, Any]:
    with _loading(decoding, "a Protobuf descriptor set", _MAKE_DESCRIPTOR_SET) as data:
        from google.protobuf.descriptor_pb2 import FileDescriptorSet
        from google.protobuf.descriptor_pool import DescriptorPool

        pool = DescriptorPool()
        files = [
            pool.AddSerializedFile(file.SerializeToString())
            for file in FileDescriptorSet.FromString(data).file
        ]
        messages = {
            message.full_name: message
            for file in files
            for message in _with_nested(file.message_types_by_name.values())
        }
        if not messages:
            raise ValueError("it holds no messages")
        return messages


def _with_nested(messages: Iterable[Any]) -> Iterator[Any]:
    for message in messages:
        if not message.GetOptions().map_entry:
            yield message
            yield from _with_nested(message.nested_types)


@lru_cache(maxsize=32)
def _protobuf_class(decoding: Decoding) -> Any:
    messages, path, name = _protobuf_messages(decoding), decoding.schema, decoding.message
    from google.protobuf.message_factory import GetMessageClass

    own = [known for known in sorted(messages) if not known.startswith("google.protobuf.")]
    if not name and len(own) == 1:
        name = own[0]
    if name not in messages:
        fault = f"{path} has no message named {name!r}." if name else f"{path} holds several messages."
        choices = own[:20]
        if len(own) > len(choices):
            choices.append("…")
        raise UsageError(fault, f"Name one of: {', '.join(choices)}")
    return GetMessageClass(messages[name])


# Avro


def read_avro(data: bytes, decoding: Decoding, limit: int) -> list[object]:
    """Returns the one value in `data`, or each of a container's, which may inflate to `limit` bytes."""
    if data.startswith(AVRO_CONTAINER):
        with _needing_libraries():
            return _read_container(data, limit)
    return [_read_one(data, decoding)[0]]


def assumed_schema_id(data: bytes, decoding: Decoding) -> str | None:
    """Returns the id or fingerprint in a value's wrapper, if the value is read without regard to it."""
    with suppress(Exception):  # on bad data fastavro raises nearly anything
        return _read_one(data, decoding)[1]
    return None


def _read_one(data: bytes, decoding: Decoding) -> tuple[object, str | None]:
    """Returns the value, and its wrapper's id or fingerprint, unless that chose the schema."""
    read = _avro_schema(decoding)
    registry_id = int.from_bytes(data[1:REGISTRY_PREFIX_BYTES])
    has_registry_prefix = data.startswith(b"\0") and len(data) >= REGISTRY_PREFIX_BYTES
    if isinstance(read, dict):
        if not has_registry_prefix:
            raise ValueError("it does not start with a schema's id")
        return read_whole(_listed_reader(read, registry_id), data[REGISTRY_PREFIX_BYTES:]), None
    try:
        return read_whole(read, data), None
    except Exception:
        # A bare value can start as a wrapper does, so the wrappers are tried only when it fails.
        if has_registry_prefix:
            return read_whole(read, data[REGISTRY_PREFIX_BYTES:]), str(registry_id)
        if data.startswith(AVRO_SINGLE_OBJECT) and len(data) >= SINGLE_OBJECT_PREFIX_BYTES:
            fingerprint = data[len(AVRO_SINGLE_OBJECT) : SINGLE_OBJECT_PREFIX_BYTES]
            return read_whole(read, data[SINGLE_OBJECT_PREFIX_BYTES:]), fingerprint.hex()
        raise


def _listed_reader(schemas: dict[int, bytes], registry_id: int) -> Callable[[BytesIO], object]:
    """A schema is parsed only when a record names it, since a registry also lists other formats'."""
    if registry_id not in schemas:
        raise ValueError(f"the list of schemas has none with the id {registry_id}")
    try:
        return _avro_reader(schemas[registry_id])
    except Exception as error:  # on a bad schema fastavro raises nearly anything
        raise ValueError(f"the listed schema with the id {registry_id} is not an Avro schema") from error


def _read_container(data: bytes, limit: int) -> list[object]:
    """fastavro's own reader would decompress with no limit."""
    from fastavro import schemaless_reader

    stream = BytesIO(data[len(AVRO_CONTAINER) :])
    take: Callable[[Any], Any] = partial(schemaless_reader, stream)
    metadata = take({"type": "map", "values": "bytes"})
    read, codec = _avro_reader(metadata["avro.schema"]), metadata.get("avro.codec", b"null").decode()
    sync = stream.read(_AVRO_SYNC_BYTES)
    values: list[object] = []
    room = limit
    while stream.tell() < len(data) - len(AVRO_CONTAINER):
        count, block = take("long"), take("bytes")
        if stream.read(_AVRO_SYNC_BYTES) != sync:
            raise ValueError("a block of its container is damaged")
        if codec != "null":
            packed = block[:-4] if codec == "snappy" else block  # a checksum follows
            block, problem, _ = decompress(packed, _AVRO_CODECS.get(codec, codec), limit)
            if problem:
                raise ValueError(problem)
        room -= max(len(block), count)
        if room < 0:
            raise ValueError(f"its container holds over {format_size(limit)}")
        source = BytesIO(block)
        values += [read(source) for _ in range(count)]
    return values


@lru_cache(maxsize=32)
def _avro_schema(decoding: Decoding) -> Callable[[BytesIO], object] | dict[int, bytes]:
    """Returns the schema's reader or, for a registry's list, each schema's text by its id."""
    with _loading(decoding, "an Avro schema", _GIVE_AVSC) as data:
        listed = json.loads(data)
        if isinstance(listed, list) and all(isinstance(entry, dict) and "id" in entry for entry in listed):
            _register_logical_types()  # now, so that a missing library is reported before any record
            return {int(entry["id"]): entry["schema"].encode() for entry in listed}
        return _avro_reader(data)


@lru_cache(maxsize=32)
def _avro_reader(schema_json: bytes) -> Callable[[BytesIO], object]:
    from fastavro import parse_schema, schemaless_reader

    _register_logical_types()
    schema = parse_schema(_with_our_logical_types(json.loads(schema_json)))
    return lambda stream: schemaless_reader(stream, schema, None)


def _with_our_logical_types(schema: Any) -> Any:
    """Returns `schema` with each logical type, and each float, given to a reader of ours."""
    if isinstance(schema, list):
        return list(map(_with_our_logical_types, schema))
    if schema == "float" or (isinstance(schema, dict) and schema.get("type") == "float"):
        return {"type": "float", "logicalType": "k2tui-shortest"}
    if not isinstance(schema, dict):
        return schema
    changed = {key: _with_our_logical_types(schema[key]) for key in ("items", "values") if key in schema}
    if "fields" in schema:
        changed["fields"] = [
            field | {"type": _with_our_logical_types(field["type"])} for field in schema["fields"]
        ]
    if "logicalType" in schema:
        changed["logicalType"] = f"k2tui-{schema['logicalType']}"
    return schema | changed


@cache
def _register_logical_types() -> None:
    """Adds, under our own names, readers that leave a value raw where fastavro's would lose or change it."""
    from fastavro.read import LOGICAL_READERS

    def or_raw(convert: Callable[..., object], value: object, *schemas: object) -> object:
        try:
            return convert(value, *schemas)
        except (ValueError, ArithmeticError, OSError, struct.error):
            return value

    def time_of_day(convert: Callable[..., object], value: int, *schemas: object) -> object:
        if value < 0:
            return value
        return convert(value, *schemas)

    readers: dict[str, Callable[..., object]] = {
        **LOGICAL_READERS,
        **{
            name: partial(time_of_day, LOGICAL_READERS[name])
            for name in ("int-time-millis", "long-time-micros")
        },
        **dict.fromkeys(("bytes-decimal", "fixed-decimal"), _avro_decimal),
        "fixed-duration": _avro_duration,
        "string-uuid": lambda value, *_: value,
        "float-shortest": lambda value, *_: shortest_float(value),
    }
    for name, convert in readers.items():
        LOGICAL_READERS[name.replace("-", "-k2tui-", 1)] = partial(or_raw, convert)


def _avro_decimal(value: bytes, schema: dict[str, Any], *_: object) -> Decimal:
    """Keeps every digit, where fastavro would round to the schema's precision."""
    return Decimal(f"{int.from_bytes(value, signed=True)}e{-schema.get('scale', 0)}")


def _avro_duration(value: bytes, *_: object) -> dict[str, int]:
    """Keeps the parts apart, since a month is no fixed number of days."""
    return dict(zip(("months", "days", "milliseconds"), struct.unpack("<III", value), strict=True))
