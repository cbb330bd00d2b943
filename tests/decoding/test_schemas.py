import gzip
import json
from io import BytesIO

import fastavro
import pytest
from google.protobuf import descriptor_pb2

from k2tui.decoding import check, decode, message_names
from k2tui.errors import FileError, UsageError
from k2tui.model import Decoding, Format

ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": "id", "type": "long"}, {"name": "next", "type": ["null", "Order"]}],
}


@pytest.fixture
def descriptors(tmp_path):
    files = descriptor_pb2.FileDescriptorSet()
    file = files.file.add(name="shop.proto", package="shop", syntax="proto3")
    order, kinds = file.message_type.add(name="Order"), descriptor_pb2.FieldDescriptorProto
    order.field.add(name="order_id", number=1, type=kinds.TYPE_INT64)
    order.field.add(name="qty", number=2, type=kinds.TYPE_INT32)
    order.nested_type.add(name="Line")
    path = tmp_path / "shop.desc"
    path.write_bytes(files.SerializeToString())
    return str(path)


@pytest.fixture
def avro(tmp_path):
    path = tmp_path / "order.avsc"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(ORDER, indent=1).replace("\n", "\r\n").encode())
    return Decoding(Format.AVRO, str(path))


def test_protobuf_shows_zero_values_and_owns_up_to_unknown_fields(descriptors):
    decoding = Decoding(Format.PROTOBUF, descriptors, "shop.Order")
    decoded = decode(b"\x08\x96\x01", {}, decoding)
    assert json.loads(decoded.data) == {"order_id": 150, "qty": 0}
    assert (decoded.label, decoded.problem) == ("Protobuf", None)
    assert "schema lacks" in decode(b"\x08\x01\x78\x01", {}, decoding).problem
    assert decode(b"\x08", {}, decoding).damaged


def test_a_wrong_message_name_lists_the_right_ones(descriptors):
    assert message_names(Decoding(Format.PROTOBUF, descriptors)) == ["shop.Order", "shop.Order.Line"]
    for name in ("", "Order"):
        with pytest.raises(UsageError, match=r"shop\.Order, shop\.Order\.Line"):
            check(Decoding(Format.PROTOBUF, descriptors, name))


def test_avro_must_use_every_byte(avro):
    written = BytesIO()
    fastavro.schemaless_writer(written, ORDER, {"id": 2**53 + 1, "next": None})
    assert decode(written.getvalue(), {}, avro).data == b'{"id":9007199254740993,"next":null}'
    assert decode(written.getvalue() + b"x", {}, avro).damaged
    assert decode(written.getvalue()[:3], {}, avro).damaged


def test_avro_nested_without_end_is_refused(avro):
    assert decode(b"\x02" * 900_000, {}, avro).problem == "Not Avro: it is nested too deeply."


@pytest.mark.parametrize("chosen", [Format.PROTOBUF, Format.AVRO])
@pytest.mark.parametrize("text", [None, "", 'syntax = "proto3";', '{"type":"nothing"}'])
def test_a_bad_schema_is_named(tmp_path, chosen, text):
    path = tmp_path / "schema"
    if text is not None:
        path.write_text(text)
    with pytest.raises(FileError, match=str(path)):
        check(Decoding(chosen, str(path)))


@pytest.mark.parametrize(
    "decoding", [Decoding(Format.AVRO), Decoding(Format.PROTOBUF, message="A"), Decoding(schema="x")]
)
def test_a_schema_and_its_format_go_together(decoding):
    with pytest.raises(UsageError):
        check(decoding)


@pytest.mark.parametrize("indexes", [b"", b"\0", b"\x02\x02", b"\x04\x02\x00"])
def test_protobuf_may_be_compressed_after_confluents_prefix(descriptors, indexes):
    content = b"\0\0\0\0\7" + indexes + gzip.compress(b"\x08\x96\x01")
    decoded = decode(content, {}, Decoding(Format.PROTOBUF, descriptors, "shop.Order"))
    assert json.loads(decoded.data) == {"order_id": 150, "qty": 0}


def avro_value(schema, content):
    decoding = Decoding(Format.AVRO, "test.avsc", schema_data=json.dumps(schema).encode())
    return json.loads(decode(content, {}, decoding).data)


@pytest.mark.parametrize("prefix", [b"", b"\0\0\0\0\7"])
@pytest.mark.parametrize(("content", "pair"), [(b"\x1f\x8b\x01", [-16, -70]), (b"\x78\x01", [60, -1])])
def test_avro_that_starts_like_magic_bytes_is_avro(prefix, content, pair):
    schema = {"type": "record", "name": "Pair", "fields": [{"name": name, "type": "long"} for name in "ab"]}
    assert list(avro_value(schema, prefix + content).values()) == pair


@pytest.mark.parametrize(
    ("schema", "stored", "shown"),
    [
        ({"type": "int", "logicalType": "time-millis"}, 1500, "00:00:01.500000"),
        ({"type": "int", "logicalType": "time-millis"}, -1500, -1500),
        ({"type": "int", "logicalType": "time-millis"}, 86_400_000, 86_400_000),
        ({"type": "long", "logicalType": "time-micros"}, -1, -1),
        ({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}, b"\xf8\x3a", -19.9),
        ({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2}, b"\x30\x39", 123.45),
        ({"type": "string", "logicalType": "uuid"}, "AB" * 16, "AB" * 16),
        (
            {"type": "fixed", "name": "Span", "size": 12, "logicalType": "duration"},
            b"\2\0\0\0\1\0\0\0\5\0\0\0",
            {"months": 2, "days": 1, "milliseconds": 5},
        ),
    ],
)
def test_a_logical_type_never_changes_a_value(schema, stored, shown):
    written = BytesIO()
    fastavro.schemaless_writer(written, {key: schema[key] for key in schema.keys() - {"logicalType"}}, stored)
    assert avro_value(schema, written.getvalue()) == shown
