"""Filters on records as real producers write them, through the command and the app."""

import gzip
import json
import struct
import zlib
from io import BytesIO
from pathlib import Path

import cbor2
import cramjam
import fastavro
import pytest
from google.protobuf import any_pb2, descriptor_pb2, timestamp_pb2

from k2tui.capture import encode_lines
from k2tui.model import Record
from k2tui.units import parse_time
from tests.cases.user import opened
from tests.cli.conftest import call  # noqa: F401

ORDER = '{"city":"Malmö","n":5}'
EVENTS = b'{"o":"ok"}\n{"o":"exception"}\n'
REGISTRY = b"\0\0\0\0\x2a"
SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "city", "type": "string"},
        {"name": "p", "type": ["null", "float"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "id", "type": {"type": "string", "logicalType": "uuid"}},
    ],
}
VALUE = {"city": "Malmö", "p": 19.9, "at": 0, "id": "12345678-1234-5678-1234-567812345678"}
AVRO = ("--decode", "avro", "--schema", "order.avsc")
PROTOBUF = ("--decode", "protobuf", "--schema", "shop.desc")


def avro(**changes):
    written = BytesIO()
    plain = {"city": "string", "p": ["null", "float"], "at": "long", "id": "string"}
    schema = SCHEMA | {"fields": [{"name": name, "type": kind} for name, kind in plain.items()]}
    fastavro.schemaless_writer(written, schema, VALUE | changes)
    return written.getvalue()


def container(codec):
    written = BytesIO()
    fastavro.writer(written, SCHEMA, [VALUE | {"city": "Porto"}, VALUE], codec=codec)
    return written.getvalue()


def nested(number, message):
    return bytes([number << 3 | 2, len(data := message.SerializeToString())]) + data


@pytest.fixture
def replay(call):  # noqa: F811
    """`replay(contents, *options)` runs the command on a file of them. One may be (content, headers)."""
    Path("order.avsc").write_text(json.dumps(SCHEMA))
    files, kinds = descriptor_pb2.FileDescriptorSet(), descriptor_pb2.FieldDescriptorProto
    for known in (any_pb2, timestamp_pb2):
        known.DESCRIPTOR.CopyToProto(files.file.add())
    imports = [each.name for each in files.file]
    order = files.file.add(name="shop.proto", syntax="proto3", dependency=imports).message_type.add(
        name="Order"
    )
    order.field.add(name="qty", number=1, type=kinds.TYPE_INT32)
    order.field.add(name="at", number=2, type=kinds.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    order.field.add(name="more", number=3, type=kinds.TYPE_MESSAGE, type_name=".google.protobuf.Any")
    Path("shop.desc").write_bytes(files.SerializeToString())

    def replay(contents, *options):
        pairs = [each if isinstance(each, tuple) else (each, {}) for each in contents]
        records = [
            Record(1000, data.encode() if isinstance(data, str) else data, named) for data, named in pairs
        ]
        Path("in.ndjson").write_bytes(encode_lines(records))
        return call("replay", "--file", "in.ndjson", *options)

    return replay


@pytest.mark.parametrize(
    ("contents", "counts"),
    [
        (
            [EVENTS, gzip.compress(EVENTS), EVENTS.replace(b"\n", b"\r\n\r\n"), EVENTS.replace(b"\n", b"")],
            {"o=exception": 4, "is:badjson": 0, ".[](o=ok o=exception)": 0, ".[1].o=exception": 4},
        ),
        (['{"o":"ok"}\n{"o":NaN,"x":"cut\n{"o":"exception"}'], {"o=exception is:badjson": 1}),
        (
            ['[{"t":"err","ms":5},{"t":"view","ms":900}]', "t=err ms=5\nt=view ms=900"],
            {".[](t=err ms>800)": 0, ".[](t=view ms>800)": 2, "t=err ms>800": 2},
        ),
        (['{"t":"err","ms":900}', "t=err ms=900"], {".[](t=err ms>800)": 2}),
        (
            [
                '{"at":"2026-10-11T10:00:00.500Z"}',
                '{"at":"2026-10-11 05:00:01-05:00"}',
                '{"at":1791712800001}',
            ],
            {
                "at>=2026-10-11T10:00:00Z": 3,
                'at<"2026-10-11T12:00:00+02:00"': 0,
                "at=2026-10-11T10:00:01Z": 1,
            },
        ),
        (
            ['{"took":"485ms"}', "took=1m2s", '{"took":"1600ms","wait_ms":1501}', '{"took":9000}'],
            {"took>1.5s": 2, "took=1.6s": 1, "wait_ms>1.5s": 1},
        ),
        (
            ['{"tags":["a"]}', '{"tags":["b","a"]}', '{"tags":[]}'],
            {"tags=a": 2, "tags!=a": 1, "tags in (b, c)": 1},
        ),
        (
            [
                "ok uid=1000, pid=7",
                "done (uid=1000);",
                "uid=1000.",
                "User{uid=1000, a='b c'}",
                "a=1&uid=1000",
            ],
            {"uid=1000": 5, "pid=7": 1, 'a="b c"': 1},
        ),
        (
            [
                "GET /find?id=68c1&x=1",
                '1.2.3.4 "GET /find?q=a%20b&id=68c1 HTTP/1.1" 200',
                "url=/a?id=68c1&x=1 y=2",
            ],
            {"id=68c1": 3, 'q="a b"': 1, "q=a%20b": 1, "url=/a?id=68c1&x=1": 1},
        ),
        (
            [
                '12:00 INFO {"user":"bob"}',
                '[INFO] n=1 {"user":"bob","a":{"b":2}} end',
                "\x1b[36muser\x1b[0m=bob",
            ],
            {"user=bob": 3, "n=1 .a.b=2": 1},
        ),
    ],
)
def test_a_filter_counts_what_a_person_would(replay, contents, counts):
    assert {text: int(replay(contents, "-f", text, "--count").out) for text in counts} == counts


def test_json_is_found_under_any_usual_codec_charset_or_prefix(replay):
    data = ORDER.encode()
    contents = [
        zlib.compress(data),
        (zlib.compress(data, wbits=-15), {"content-encoding": "deflate"}),
        (bytes(cramjam.brotli.compress(data)), {"Content-Encoding": "br"}),
        (bytes(cramjam.brotli.compress(gzip.compress(data))), {"content-encoding": "gzip, br"}),
        bytes(cramjam.lz4.compress(data)),
        bytes(cramjam.snappy.compress(data)),
        (bytes(cramjam.snappy.compress_raw(data)), {"content-encoding": "snappy"}),
        (data, {"content-encoding": "gzip"}),
        (data, {"content-encoding": "UTF-8", "content-type": "application/json; charset=ISO-8859-1"}),
        (ORDER.encode("latin-1"), {"content-type": "application/json; charset=ISO-8859-1"}),
        *(ORDER.encode(charset) for charset in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        gzip.compress(ORDER.encode("utf-16")),
        ("city=Malmö n=5".encode("utf-16-le"), {"content-type": 'text/plain;charset="utf-16le"'}),
        REGISTRY + data,
        *map(container, ["null", "deflate", "snappy"]),
    ]
    done = replay(contents, "-f", "city=Malmö malmö", "--count")
    assert (int(done.out), "not be fully searched" in done.err) == (len(contents), False)


def test_an_encoding_that_k2tui_lacks_counts_as_not_searched(replay):
    lacking = [
        bytes(cramjam.xz.compress(ORDER.encode())),
        (b"\x1f\x9d\x90\x7b", {"content-encoding": "compress"}),
        (b"\xff\x01", {"content-type": "text/plain; charset=klingon"}),
        b"\xc3\x01" + bytes(8) + avro(),
    ]
    done = replay([*lacking, "x^2 is text", ORDER], "-f", "n=5", "--count")
    assert (done.out, "4 records could not be fully searched" in done.err) == ("1\n", True)


def test_avro_is_read_in_its_wrappers_and_a_float_is_as_it_was_written(replay):
    assert b"\x33\x33\x9f\x41" in avro()
    done = replay([avro(), REGISTRY + avro(), b"\xc3\x01" + bytes(8) + avro()], *AVRO, "-f", "p=19.9")
    assert done.out.count('"p":19.9,') == 3


def test_a_narrow_float_in_messagepack_or_cbor_is_too(replay):
    bits = struct.pack(">f", 19.9)
    contents = [
        (b"\x81\xa1p\xca" + bits, {"content-type": "a/msgpack"}),
        (b"\xa1ap\xfa" + bits, {"content-type": "a/cbor"}),
    ]
    assert replay(contents, "-f", "p=19.9", "--count").out == "2\n"


def test_one_impossible_value_is_shown_raw_and_the_rest_is_decoded(replay):
    done = replay([avro(at=2**62, id="")], *AVRO)
    assert f'{{"city":"Malmö","p":19.9,"at":{2**62},"id":""}}' in done.out
    odd = nested(2, timestamp_pb2.Timestamp(seconds=2**50)) + nested(
        3, any_pb2.Any(type_url="a/b.C", value=b"hi")
    )
    done = replay([b"\x08\x07" + odd], *PROTOBUF)
    assert f'{{"qty":7,"at":{{"seconds":{2**50}}},"more":{{"type_url":"a/b.C","value":"aGk="}}}}' in done.out
    late = cbor2.dumps({"n": 5, "at": cbor2.CBORTag(1, 2**62)})
    assert replay([late], "--decode", "cbor", "-f", f"n=5 at.value={2**62}", "--count").out == "1\n"
    stamps = [b"\xc7\x0c\xff" + struct.pack(">Iq", 0, seconds) for seconds in (2**60, 0)]
    done = replay([b"\x93\x05" + b"".join(stamps)], "--decode", "msgpack")
    assert '[5,{"extension":-1,"data":"AAAAABAAAAAAAAAA"},"1970-01-01T00:00:00+00:00"]' in done.out


def test_protobuf_is_read_after_a_registrys_prefix_and_no_bytes_are_its_defaults(replay):
    contents = [b"", REGISTRY + b"\0", REGISTRY + b"\0\x08\x07", REGISTRY + b"\x04\x02\x00\x08\x07"]
    assert [replay(contents, *PROTOBUF, "-f", text, "--count").out for text in ("qty=0", "qty=7")] == [
        "2\n"
    ] * 2


def test_protobuf_with_no_schema_has_field_numbers(replay):
    message = b"\x08\x96\x01" + b"\x12\x02hi" + b"\x1a\x02\x08\x01" * 2 + b"\x25\0\0\x80\x3f"
    done = replay([message, b"\x08\x01"], "--decode", "protobuf", "-f", "1=150 .3.1=1")
    assert done.out.endswith('{"1":150,"2":"hi","3":[{"1":1},{"1":1}],"4":"0x3f800000"}\n')


def test_top_values_does_not_take_an_undecodable_record_for_one_without_the_field(replay):
    done = replay([avro(), b"\xff" * 9], *AVRO, "--top", "city")
    assert "1 record could not be fully searched" in done.err
    assert "missing" not in done.out + done.err


def test_top_values_counts_each_event(replay):
    found = replay([EVENTS, gzip.compress(EVENTS)], "--top", "o", "--json").objects
    assert {each["value"]: each["matches"] for each in found} == {"ok": 2, "exception": 2}


@pytest.mark.parametrize("text", ["1798886776s", "1798886776000ms"])
def test_an_epoch_with_a_unit_is_refused_and_its_right_form_named(replay, text):
    done = replay([], "--since", text)
    assert (done.status, f"digits alone: {text.rstrip('ms')}" in done.err) == (2, True)


LAST_WEEK = [
    Record(parse_time(f"2026-09-{day}T{clock}Z", 0), f"{day} {clock}".encode())
    for day, clock in [(20, "10:10"), (21, "09:59"), (21, "10:00"), (21, "10:15")]
]


def test_a_time_of_day_on_a_file_is_the_last_that_it_holds(call):  # noqa: F811
    Path("in.ndjson").write_bytes(encode_lines(LAST_WEEK))
    epoch = LAST_WEEK[2].timestamp_ms
    for options in (
        ["-f", "since:10:00 until:10:30"],
        ["--since", "10:00", "--until", "10:30"],
        ["--since", epoch // 1000],
        ["-f", f"since:{epoch}"],
    ):
        found = call("replay", "--file", "in.ndjson", "--json", *options).objects
        assert [each["content"] for each in found] == ["21 10:00", "21 10:15"], options


async def test_the_app_takes_it_so_too():
    async with opened(LAST_WEEK) as user:
        await user.filter("until:10:30 since:10:00")
        assert user.listed == LAST_WEEK[2:]


async def test_the_app_shows_several_events_as_that_and_lists_the_fields_of_text():
    async with opened([Record(0, b"GET /find?id=68c1 uid=7"), Record(1, EVENTS)]) as user:
        await user.filter("o=exception")
        assert "‹2 events›" in user.rows[0]
        await user.sees(
            lambda: [line for line in user.detail if '"' in line] == ['│ o "ok"', '│ o "exception"']
        )
        await user.filter("")
        await user.press("#")
        await user.sees("68c1")
