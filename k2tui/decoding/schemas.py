"""Loads Protobuf descriptor sets and Avro schemas, and reads content with them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from k2tui.errors import ConfigError, FileError, UsageError
from k2tui.model import Decoding, Format
from k2tui.units import format_size

MAX_SCHEMA_BYTES = 20_000_000

_MAKE_DESCRIPTOR_SET = "Make one with: protoc --include_imports --descriptor_set_out=FILE your.proto"
_GIVE_AVSC = "Give the .avsc file that the producer writes with."


def check(decoding: Decoding) -> None:
    """Raises unless content can be read this way. The schema's file is read afresh."""
    for loader in (_protobuf_messages, _protobuf_class, _avro_schema):
        loader.cache_clear()
    if decoding.format is Format.PROTOBUF:
        if not decoding.schema:
            raise UsageError("Protobuf needs a descriptor set as its schema.", _MAKE_DESCRIPTOR_SET)
        _protobuf_class(decoding.schema, decoding.message)
    elif decoding.format is Format.AVRO:
        if not decoding.schema:
            raise UsageError("Avro needs a schema.", _GIVE_AVSC)
        _avro_schema(decoding.schema)
    elif decoding.schema or decoding.message:
        raise UsageError("Only Protobuf and Avro take a schema.", "Say which of the two the content is.")


def message_names(path: str) -> list[str]:
    """The full name of each message in a descriptor set."""
    return sorted(_protobuf_messages(path))


def read_protobuf(data: bytes, path: str, name: str) -> tuple[object, str | None]:
    """The message's fields, and a line on any that the schema does not know."""
    message = _protobuf_class(path, name).FromString(data)
    from google.protobuf.json_format import MessageToDict

    size = message.ByteSize()
    message.DiscardUnknownFields()
    unknown = size - message.ByteSize()
    fields = MessageToDict(
        message,
        preserving_proto_field_name=True,
        always_print_fields_with_no_presence=True,
        descriptor_pool=message.DESCRIPTOR.file.pool,
    )
    return fields, f"Fields that the schema lacks are left out ({format_size(unknown)})." if unknown else None


def read_avro(path: str, stream: BytesIO) -> object:
    schema = _avro_schema(path)
    from fastavro import schemaless_reader

    return schemaless_reader(stream, schema, None)


@cache
def _protobuf_messages(path: str) -> dict[str, Any]:
    with _loading(path, "a Protobuf descriptor set", _MAKE_DESCRIPTOR_SET) as data:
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


@cache
def _protobuf_class(path: str, name: str) -> Any:
    messages = _protobuf_messages(path)
    from google.protobuf.message_factory import GetMessageClass

    own = [known for known in sorted(messages) if not known.startswith("google.protobuf.")]
    if not name and len(own) == 1:
        name = own[0]
    if name not in messages:
        fault = f"{path} has no message named {name!r}." if name else f"{path} holds several messages."
        raise UsageError(fault, f"Name one of: {', '.join(own[:20])}{', …' if own[20:] else ''}")
    return GetMessageClass(messages[name])


@cache
def _avro_schema(path: str) -> Any:
    with _loading(path, "an Avro schema", _GIVE_AVSC) as data:
        from fastavro import parse_schema

        return parse_schema(json.loads(data))


@contextmanager
def _loading(path: str, what: str, advice: str) -> Iterator[bytes]:
    """Gives a schema file's bytes, and turns any failure to make sense of them into our own error."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read the schema {path}: {reason}.", advice) from None
    if len(data) > MAX_SCHEMA_BYTES:
        raise FileError(f"{path} is over {format_size(MAX_SCHEMA_BYTES)}, too large for {what}.", advice)
    try:
        yield data
    except ImportError:
        raise ConfigError(
            "Protobuf and Avro need libraries that are not installed.", "Run: pip install 'k2tui[schemas]'"
        ) from None
    except Exception as error:  # on a bad schema these libraries raise nearly anything
        raise FileError(f"{path} is not {what}: {str(error)[:200].rstrip('.')}.", advice) from error
