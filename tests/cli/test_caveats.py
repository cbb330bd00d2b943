"""What a command must pass on about its input: a file's caveats, and doubt about a schema."""

import json

import pytest

from k2tui.capture import encode_lines
from k2tui.capture.saved import Manifest, SavedStream, with_manifest
from k2tui.model import Record

CAVEAT = "It holds only the matches of ann@example.com."


@pytest.mark.parametrize("stream", [None, "orders"], ids=["unnamed lines", "named lines"])
def test_a_filtered_copy_of_a_file_keeps_its_caveats(call, tmp_path, stream):
    lines = encode_lines([Record(1, b"paid"), Record(2, b"failed"), Record(3, b"failed")], stream)
    manifest = Manifest(1, (SavedStream("orders", caveats=(CAVEAT,)),), records=3)
    (tmp_path / "saved.ndjson").write_bytes(with_manifest(lines, manifest))

    def copy(*options):
        return call("replay", "--file", "saved.ndjson", "--json", *options).out

    (tmp_path / "copy.ndjson").write_text(copy("-f", "failed"))
    outcome = call("replay", "--file", "copy.ndjson", "--count")
    assert (outcome.status, outcome.out, outcome.err.strip()) == (0, "2\n", CAVEAT)
    assert copy("-f", "refunded") == ""
    assert "ann@" not in copy("--mask")


def test_records_of_two_avro_schemas_are_read_by_their_ids_or_else_doubted(call, tmp_path):
    def payment(*names):
        return {"type": "record", "name": "Payment", "fields": [{"name": n, "type": "int"} for n in names]}

    schemas = {7: payment("net", "tax"), 9: payment("tax", "net")}
    listed = [{"subject": "payments", "id": key, "schema": json.dumps(own)} for key, own in schemas.items()]
    listed.append({"subject": "users", "id": 12, "schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'})
    (tmp_path / "all.json").write_text(json.dumps(listed))
    (tmp_path / "one.avsc").write_text(json.dumps(schemas[7]))

    def count(schema, *contents):
        (tmp_path / "in.ndjson").write_bytes(encode_lines(Record(1, content) for content in contents))
        options = ("--decode", "avro", "--schema", schema, "-f", "net=10", "--count")
        outcome = call("replay", "--file", "in.ndjson", *options)
        return int(outcome.out), outcome.err

    older, newer, unlisted = b"\0\0\0\0\x07\x14\x02", b"\0\0\0\0\x09\x02\x14", b"\0\0\0\0\x0b\x02\x14"
    assert count("all.json", older, newer) == (2, "")
    assert count("one.avsc", older, older, b"\0\x02", b"\0\x04") == (2, "")
    assert "has none with the id 11" in count("all.json", older, unlisted)[1]
    assert "the id 12 is not an Avro schema" in count("all.json", b"\0\0\0\0\x0c\x02\x14")[1]
    assert "several Avro schemas, such as 7 and 9" in count("one.avsc", older, newer)[1]
