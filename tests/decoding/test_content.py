import gzip
import json
import zlib
from base64 import b64encode, urlsafe_b64encode
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import cbor2
import cramjam
import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from k2tui.capture.block import Block
from k2tui.decoding import MAX_DECODED, MAX_DEPTH, Kind, decode, glance, needs_decoding, preview
from k2tui.filters import compile_filter, parse
from k2tui.model import Decoding, Format, Record

MSGPACK = {"Content-Type": "application/x-msgpack"}
CBOR = {"content-type": "application/senml+cbor; v=1"}
ERROR = b'{"err":"stock gone"}'
PREFIX = b"\0\0\0\1\n"  # Confluent's


@pytest.mark.parametrize(
    ("kind", "contents"),
    [
        (
            Kind.JSON,
            [b"null", b'""', b"9" * 5000, b' {"a":1}\r\n', rb'{"n":"cut \ud83d"}', b"[1e400]", b"[1]"],
        ),
        (Kind.BAD_JSON, [b'{"id":7,"items":[', b"[1,2,]", b"[NaN]", b"{'a':1}", b'{"a":1}\0', b"[" * 900]),
        (
            Kind.TEXT,
            [b" ", b"paid", b"[red] alert", b"[12:30] up", b"[1] done", b"007", b"caf\xe9", b"\x1b[2J"],
        ),
        (
            Kind.BINARY,
            [b"ok\xff\xfe\0\x80", b"\0007", b"\x08\x96\x01", b"{\x81\x02\xff", b"\xff\xfe\0\0\1"],
        ),
        (Kind.EMPTY, [b""]),
    ],
)
def test_plain_content_gets_its_kind_and_is_left_untouched(kind, contents):
    for content in contents:
        decoded = decode(content, {})
        assert (decoded.kind, decoded.data, decoded.complete) == (kind, content, True)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b'{"temp":NaN}', "NaN is not a JSON value"),
        (b'{"id":7,"items":[', "it ends too soon"),
        (b'{"n":"\xe9"}', "byte 6 is not UTF-8"),
        (b'\xef\xbb\xbf{"a":1}', "it starts with a byte order mark"),
        (b'{"a":1\n"b":2}', "expecting ',' delimiter at line 2, column 1"),
    ],
)
def test_bad_json_says_why(content, fault):
    assert decode(content, {}).problem == f"Bad JSON: {fault}."


def test_the_depth_limit_is_exact_and_ignores_brackets_in_strings():
    assert decode(b"[" * MAX_DEPTH + rb'"[[\"[\\"' + b"]" * MAX_DEPTH, {}).has_fields
    deeper = decode(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), {})
    assert (deeper.kind, deeper.complete) == (Kind.JSON, False)
    assert "500 levels" in deeper.problem


@pytest.mark.parametrize(("codec", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
class TestCompression:
    def test_is_found_by_its_magic_bytes(self, codec, compress):
        decoded = decode(compress(ERROR[:5]) + compress(ERROR[5:]), {})
        assert (decoded.data, decoded.label, decoded.compressed) == (ERROR, f"JSON · {codec}", True)

    def test_any_cut_is_damage(self, codec, compress):
        whole = compress(ERROR)
        for content in [*(whole[:length] for length in range(4, len(whole))), whole + b"trailing junk"]:
            decoded = decode(content, {})
            assert (decoded.damaged, decoded.complete) == (True, False)
            assert decoded.problem.startswith(f"Damaged {codec}")

    def test_stops_at_the_limit(self, codec, compress):
        megabyte = compress(bytes(1_000_000))
        assert decode(megabyte * 20, {}).complete
        decoded = decode(megabyte * 200, {})
        assert (len(decoded.data), decoded.complete, decoded.damaged) == (MAX_DECODED, False, False)
        assert decoded.problem == "Decompression stopped at 20 MB."


def test_messagepack_and_cbor_are_found_by_content_type_under_compression_too():
    value = {"id": 2**63 + 1, "raw": b"\xff", "at": datetime(2026, 1, 2, tzinfo=UTC), 7: [None, "é"]}
    text = '{"id":9223372036854775809,"raw":"/w==","at":"2026-01-02T00:00:00+00:00","7":[null,"é"]}'.encode()
    assert decode(msgspec.msgpack.encode(value), MSGPACK).data == text
    decoded = decode(gzip.compress(cbor2.dumps(value)), CBOR)
    assert (decoded.data, decoded.label) == (text, "CBOR · gzip")


def test_values_that_json_lacks_are_spelled_out():
    value = {b"k": [float("nan"), Decimal("19.90"), cbor2.CBORTag(999, 1)]}
    assert decode(cbor2.dumps(value), CBOR).data == b'{"aw==":["NaN",19.90,{"tag":999,"value":1}]}'


def test_big_cbor_integers_keep_their_digits():
    assert json.loads(decode(cbor2.dumps({2**70: -(2**70)}), CBOR).data) == {str(2**70): -(2**70)}


def test_a_binary_format_past_its_limit_is_left_as_bytes():
    decoded = decode(gzip.compress(msgspec.msgpack.encode("x" * 2_000_000)), MSGPACK)
    assert (decoded.kind, decoded.complete, decoded.damaged) == (Kind.BINARY, False, False)
    assert "over 2.0 MB" in decoded.problem


def test_cbor_that_refers_to_itself_cannot_blow_up():
    value = ["x"]
    for _ in range(60):
        value = [value, value]
    assert decode(cbor2.dumps(value, value_sharing=True), CBOR).damaged


@pytest.mark.parametrize("headers", [MSGPACK, CBOR])
def test_content_that_belies_its_content_type_is_shown_as_it_is(headers):
    decoded = decode(b"\x01 and more", headers)
    assert (decoded.data, decoded.damaged) == (b"\x01 and more", True)
    assert decoded.problem.startswith("Not ")


def test_the_users_choice_beats_detection():
    packed = gzip.compress(ERROR)
    assert decode(packed, {}, Decoding(Format.BINARY)).data == packed
    assert decode(packed, {}, Decoding(Format.TEXT)).kind is Kind.TEXT
    assert decode(b"plain", {}, Decoding(Format.JSON)).kind is Kind.BAD_JSON
    assert decode(b"\x81\xa1a\x01", {}, Decoding(Format.MSGPACK)).data == b'{"a":1}'
    assert decode(ERROR, CBOR, Decoding(Format.JSON)).has_fields


@pytest.mark.parametrize(
    ("held", "shown"),
    [
        ('{"amt":19.90}', '{"amt":19.90}'),
        (b64encode(gzip.compress(ERROR, mtime=0)).decode(), ERROR.decode()),
        (urlsafe_b64encode(b"what?>>").decode().rstrip("="), '"what?>>"'),
        ("AP8=", '"hex:00ff"'),
        ("not base64!", '"not base64!"'),
    ],
)
def test_a_field_is_decoded_on_request_and_the_rest_stays_as_written(held, shown):
    frame = '{"n": 1e400, "items":[{"p":%s},{"p":%s}], "p":"paid"}'
    content = (frame % (json.dumps(held), json.dumps(held))).encode()
    assert decode(content, {}).data == content
    assert decode(content, {}, Decoding(unwrap=(("items", 0, "p"),))).data.decode() == frame % (shown, shown)


def test_a_field_within_a_decoded_field_is_decoded():
    content = json.dumps({"a": json.dumps({"b": "aGk="})}).encode()
    assert decode(content, {}, Decoding(unwrap=(("a", "b"), ("a",)))).data == b'{"a": {"b": "hi"}}'


def test_decoded_fields_share_one_limit():
    bomb = b64encode(gzip.compress(b"a" * 600)).decode()
    decoded = decode(json.dumps([bomb] * 3).encode(), {}, Decoding(unwrap=((0,),)), limit=1000)
    assert json.loads(decoded.data) == ["a" * 600, bomb, bomb]
    assert decoded.problem == "Decoding of fields stopped at 1.0 kB."


def test_a_glance_at_a_large_record_knows_json_and_json_cut_short():
    large = b'{"a":"' + b"x" * 200_000 + b'"}'
    assert glance(large, {}, Decoding()).kind is Kind.JSON
    assert glance(large[:-2], {}, Decoding()).kind is Kind.BAD_JSON
    part = glance(gzip.compress(large), {}, Decoding())
    assert (part.kind, len(part.data), part.damaged) == (Kind.JSON, 100_000, False)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b'{\n  "a b": "c  d"\n}', '{ "a b": "c  d" }'),
        (rb'["Malm\u00f6","a\/b","\\u00f6\n\"\u202e\ud83d"]', r'["Malmö","a/b","\\u00f6\n\"\u202e\ud83d"]'),
        (b" a\tb ", "␣a\\tb␣"),
        (b"\0007", "00 37"),
    ],
)
def test_previews(content, line):
    assert preview(decode(content, {}), 80) == line


@given(
    st.sampled_from([b"", b"{", b'["', b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"HK", PREFIX + b"\x1f\x8b"]),
    st.binary(),
    st.sampled_from([{}, MSGPACK, CBOR]),
    st.sampled_from(Format),
)
def test_no_bytes_make_it_raise(start, rest, headers, chosen):
    content, decoding = start + rest, Decoding(chosen)
    decoded = decode(content, headers, decoding)
    assert needs_decoding(content, headers, decoding) or decoded.data == content
    assert not any(ord(character) < 32 for character in preview(decoded, 40))


def test_the_fault_in_large_json_is_placed_by_its_byte_and_half_an_emoji_is_none():
    start = b'["cut \\ud83d",' + b"[]," * 100_000
    assert decode(start + b"0]", {}).has_fields
    assert decode(start, {}).problem == "Bad JSON: it ends too soon."
    assert decode(start + b"NaN]", {}).problem == f"Bad JSON: invalid character (byte {len(start)})."


def test_binary_that_starts_like_a_byte_order_mark_is_not_damaged_text():
    noise = [b"\xff\xfe" + Random(seed).randbytes(198) for seed in range(50)]
    assert all(decode(content, {}).complete for content in noise)
    assert not decode('{"a":"cut"}'.encode("utf-16")[:-1], {}).complete


def found_rows(text, contents, headers=None):
    block = Block([Record(0, content, headers or {}) for content in contents])
    rows, unsearched = compile_filter(parse(text, now_ms=0), Decoding())(block)
    return list(rows), unsearched


@pytest.mark.parametrize(
    ("codec", "compress", "headers"),
    [
        ("gzip", gzip.compress, {}),
        ("gzip", gzip.compress, {"content-encoding": "gzip"}),
        ("zstd", zstandard.compress, {}),
        ("zlib", zlib.compress, {}),
        ("lz4", cramjam.lz4.compress, {}),
        ("snappy", cramjam.snappy.compress, {}),
        ("snappy", cramjam.snappy.compress_raw, {"content-encoding": "snappy"}),
        ("brotli", cramjam.brotli.compress, {"content-encoding": "br"}),
    ],
)
def test_compression_after_confluents_prefix_is_undone(codec, compress, headers):
    content = PREFIX + bytes(compress(ERROR))
    for decoded in (decode(content, headers), glance(content, headers, Decoding())):
        assert (decoded.data, decoded.label) == (ERROR, f"JSON · {codec} · Confluent prefix")
    assert found_rows('err="stock gone"', [b"{}", content], headers) == ([1], 0)
    assert found_rows("absent", [content[:-3]], headers) == ([], 1)


def test_zlib_is_decoded_at_every_window_and_level():
    contents = [zlib.compress(ERROR, level, window) for window in range(9, 16) for level in (0, 1, 3, 6, 9)]
    assert found_rows('err="stock gone"', contents) == (list(range(len(contents))), 0)


@pytest.mark.parametrize("start", [b"HK", b"X\t", b"8O", b"(S", b"hC", b"\x08\x1d", b"\x18\x19"])
def test_content_that_only_starts_like_zlib_is_left_alone(start):
    rests = [b"", b"Y\tZ", " 香港 is up".encode(), *(Random(size).randbytes(size) for size in range(200))]
    for content in (start + rest for rest in rests):
        decoded = decode(content, {})
        assert (decoded.data, decoded.complete, decoded.steps) == (content, True, ())
