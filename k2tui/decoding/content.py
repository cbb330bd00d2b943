"""Turns a record's stored bytes into what the user sees and filters search."""

import codecs
import json
import re
from base64 import b64decode
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from k2tui.decoding.compression import (
    MAGIC,
    MAGIC_FIRST_BYTES,
    MAX_DECODED,
    Decompressed,
    codec_of,
    decompress,
)
from k2tui.decoding.decoders import (
    MAX_CONVERTED,
    WITHOUT_DECODER,
    DecoderUnavailable,
    Undecodable,
    decoder_named,
    to_json,
)
from k2tui.decoding.documents import repaired, text_document
from k2tui.decoding.kinds import (
    MAX_DEPTH,
    Kind,
    TooDeep,
    count_values,
    is_meant_as_json,
    is_text,
    is_utf8,
    json_fault,
    may_be_json,
    split_values,
)
from k2tui.decoding.outline import JsonPath, Outline
from k2tui.decoding.schemas import AVRO_CONTAINER, AVRO_SINGLE_OBJECT, REGISTRY_PREFIX_BYTES
from k2tui.model import Decoding, Format
from k2tui.units import format_size

GLANCE_BYTES = 100_000
ENCODING_HEADERS = ("content-type", "content-encoding")  # the only ones that bear on decoding
# Without those headers, content that needs decoding starts with one of these or has a NUL in it,
# unless it is zlib with a small window.
ENCODED_FIRST_BYTES = MAGIC_FIRST_BYTES + b"\xfe" + AVRO_SINGLE_OBJECT[:1] + AVRO_CONTAINER[:1]

_GLANCE_REWRITTEN = 10_000  # a binary format or a decoded field costs far more a byte than plain JSON
_MOST_CODECS = 3
_AVRO_MAGICS = (AVRO_CONTAINER, AVRO_SINGLE_OBJECT)
_UNWRAPPED = "fields decoded"
_REGISTRY = "Confluent prefix"
_PLAIN = Decoding()
_URL_SAFE = str.maketrans("-_", "+/", " \r\n=")
_CODEC_NAMES = {"br": "brotli", "zstandard": "zstd", "snappy-framed": "snappy", "snappyframed": "snappy"}
_NO_ENCODINGS = ("", "identity", "none", "binary", "7bit", "8bit", "json", "text")
_CHARSET = re.compile(r";\s*charset\s*=\s*\"?([\w.:-]+)")
_WIDE_TEXT = re.compile(
    rb"(?P<utf_32>\xff\xfe\0\0|\0\0\xfe\xff)|(?P<utf_16>\xff\xfe|\xfe\xff)"
    rb'|(?P<utf_16_le>[{\[]\0[\s"{\[\]}]\0)|(?P<utf_16_be>\0[{\[]\0[\s"{\[\]}])'
)
_REGISTRY_JSON = re.compile(rb'\0....(?:\{\s*+["}]|\[\s*+[{"])', re.DOTALL)
# For Protobuf, the prefix goes on with the message's place in its file: a zero, or a count and its indexes.
_BEFORE_MAGIC = re.compile(rb"(?:\0....(?:|\0|\x02.|\x04..))??(?=%b)" % MAGIC.pattern, re.DOTALL)
# Content that needs decoding, though no header says so, starts like this.
ENCODED_START = re.compile(
    b"|".join([_BEFORE_MAGIC.pattern, _WIDE_TEXT.pattern, _REGISTRY_JSON.pattern, *_AVRO_MAGICS]), re.DOTALL
)


class Decoded(Struct, frozen=True, gc=False):
    data: bytes
    kind: Kind
    steps: tuple[str, ...] = ()  # what was undone, in order: ("gzip", "CBOR")
    problem: str | None = None  # a sentence for the user
    complete: bool = True  # False when damage or a limit keeps part of the content from being searched
    damaged: bool = False  # its compression or binary format is broken
    compressed: bool = False  # then the first step is the codec
    events: int = 0  # how many JSON values `data` holds, if it holds more than one
    converted_from: str = ""  # the step that is a binary format, if there is one

    @property
    def has_fields(self) -> bool:
        """Whether `data` is one whole, valid JSON value within the limits."""
        return self.kind is Kind.JSON and self.complete and not self.events

    @property
    def document(self) -> bytes:
        """The fields as one valid JSON value, or b"" if there are none. Several events are a list."""
        if self.has_fields:
            return self.data
        if self.events:
            return b"[%b]" % b",".join(split_values(self.data))
        if self.kind is Kind.TEXT:
            return text_document(self.data)
        if self.kind not in (Kind.JSON, Kind.BAD_JSON):
            return b""
        document = repaired(self.data)
        if document.startswith((b"{", b"[")):
            return document
        return b""

    @property
    def label(self) -> str:
        """The format, and then the other steps: `JSON`, `CBOR · zstd`, `JSON · 2 events · gzip`."""
        events = [f"{self.events:,} events"] if self.events else []
        others = [step for step in self.steps if step != self.converted_from]
        return " · ".join([self.converted_from or self.kind, *events, *others])


class _Declared(NamedTuple):
    """What a record's headers say of its content."""

    codecs: tuple[str, ...] = ()  # the outermost first
    charset: str | None = None  # unless it is UTF-8
    format: Format | None = None  # if it is a binary one that needs no schema


_NOTHING_DECLARED = _Declared()


def needs_decoding(content: bytes, headers: Mapping[str, str], decoding: Decoding) -> bool:
    """False means that `decode(...)` needs no headers, and that its `data` is `content` itself."""
    if decoding.masking or decoding.format == Format.BINARY:
        return False
    if decoding.unwrap or decoding.format not in WITHOUT_DECODER or _declared(headers) != _NOTHING_DECLARED:
        return True
    return ENCODED_START.match(content) is not None


def decode(
    content: bytes, headers: Mapping[str, str], decoding: Decoding = _PLAIN, limit: int = MAX_DECODED
) -> Decoded:
    """Never raises: what is wrong with the content is in `problem`."""
    if decoding.masking:  # then `capture.visible` has decoded the content already, in order to mask it
        return classify(content, decoding.format)
    if not content and decoding.format != Format.PROTOBUF:  # to which no bytes are a message of defaults
        return Decoded(content, Kind.EMPTY)
    if decoding.format == Format.BINARY:
        return Decoded(content, Kind.BINARY)
    declared = _declared(headers)
    data, undone = content, 0
    steps: tuple[str, ...] = ()
    while undone < _MOST_CODECS and (layer := _decompress(data, undone, declared, decoding, limit)):
        names, (inner, problem, damaged) = layer
        steps, undone = (*steps, *names), undone + 1
        if problem:
            kind = Kind.BINARY
            if inner and not _binary_format(inner, declared, decoding):
                kind = _kind_of_part(inner, damaged)
            return Decoded(
                inner or data, kind, steps, problem, complete=False, damaged=damaged, compressed=True
            )
        data = inner
    if source := _binary_format(data, declared, decoding):
        decoded = _convert(data, steps, source, decoding)
    else:
        decoded = _read_text(data, steps, declared.charset, decoding.format)
    if decoding.unwrap and (decoded.has_fields or decoded.events):
        decoded = _unwrap(decoded, decoding.unwrap, limit)
    if steps:
        return replace(decoded, compressed=True)
    return decoded


def glance(content: bytes, headers: Mapping[str, str], decoding: Decoding) -> Decoded:
    """Returns enough of `decode` for a preview, in a time that does not depend on the record's size."""
    if decoding.masking:
        as_text = decoding.format in (Format.TEXT, Format.BINARY)
        headers = {}
        decoding = Decoding(decoding.format) if as_text else _PLAIN
    declared = _declared(headers)
    source = _binary_format(content, declared, decoding)
    limit = _GLANCE_REWRITTEN if source or decoding.unwrap else GLANCE_BYTES
    is_compressed = declared.codecs or _codec_by_magic(content)
    if len(content) <= limit or is_compressed or decoding.format == Format.BINARY:
        return decode(content, headers, decoding, limit)
    if source:
        title = decoder_named(source).title
        return Decoded(content, Kind.BINARY, (title,), complete=False, converted_from=title)
    if needs_decoding(content, headers, _PLAIN):  # a charset or a prefix, which is quick to undo
        return decode(content, headers, replace(decoding, unwrap=()))
    cut_short = not content[-64:].rstrip().endswith((b"}", b"]"))
    if decoding.format == Format.TEXT:
        return Decoded(content, Kind.TEXT, complete=False)
    return Decoded(content, _kind_of_part(content[:GLANCE_BYTES], cut_short), complete=False)


def classify(data: bytes, chosen: str = Format.AUTO, steps: tuple[str, ...] = ()) -> Decoded:
    """Tells what kind of content `data` is, with nothing more to be undone."""
    if not data:
        return Decoded(data, Kind.EMPTY, steps)
    if chosen == Format.TEXT:
        return Decoded(data, Kind.TEXT, steps)
    if chosen == Format.BINARY:
        return Decoded(data, Kind.BINARY, steps)
    if may_be_json(data):
        try:
            if count := count_values(data):
                return Decoded(data, Kind.JSON, steps, events=count if count > 1 else 0)
        except TooDeep:
            problem = f"Nested more than {MAX_DEPTH} levels deep, so it is shown as text."
            return Decoded(data, Kind.JSON, steps, problem, complete=False)
    if chosen == Format.JSON or is_meant_as_json(data):
        return Decoded(data, Kind.BAD_JSON, steps, f"Bad JSON: {json_fault(data)}.")
    if is_text(data):
        return Decoded(data, Kind.TEXT, steps)
    return Decoded(data, Kind.BINARY, steps)


def unwrap_string(text: str, limit: int = MAX_DECODED) -> Decoded | None:
    """Returns what a JSON string or a header holds as JSON or base64, or None if it holds neither."""
    if text.lstrip().startswith(("{", "[", '"')):
        inner = classify(text.encode(errors="backslashreplace"))
        if inner.has_fields or inner.events:
            return inner
        return None
    digits = text.translate(_URL_SAFE)
    try:
        content = b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None
    if content:
        return decode(content, {}, limit=limit)
    return None


def without_encoding_headers(headers: dict[str, str]) -> dict[str, str]:
    """Drops the headers that would be false of the decoded content, such as `content-encoding: gzip`."""
    return {name: value for name, value in headers.items() if _declared({name: value}) == _NOTHING_DECLARED}


def _declared(headers: Mapping[str, str]) -> _Declared:
    content_type = encoding = ""
    for name, value in headers.items():
        if len(name) == 12 and name.lower() == "content-type":
            content_type = value
        elif len(name) == 16 and name.lower() == "content-encoding":
            encoding = value
    if content_type or encoding:
        return _read_headers(content_type, encoding)
    return _NOTHING_DECLARED


@lru_cache(maxsize=256)
def _read_headers(content_type: str, encoding: str) -> _Declared:
    media_type = content_type.partition(";")[0].strip().lower()
    source = None
    if media_type.endswith(("msgpack", "messagepack")):
        source = Format.MSGPACK
    elif media_type.endswith("cbor"):
        source = Format.CBOR
    named = _CHARSET.search(content_type.lower())
    charset = named and (_charset(named[1]) or named[1])
    layers = []
    for name in reversed([part.strip().removeprefix("x-") for part in encoding.lower().split(",")]):
        if _charset(name):  # AMQP's producers put the charset in this header
            charset = charset or _charset(name)
        elif name not in _NO_ENCODINGS:
            layers.append(_CODEC_NAMES.get(name, name))
    if charset in ("utf-8", "ascii"):
        charset = None
    return _Declared(tuple(layers), charset, source)


def _charset(name: str) -> str | None:
    """Returns Python's name for a character set. Its other codecs, such as zlib and punycode, are none."""
    try:
        known = codecs.lookup(name).name
    except (LookupError, ValueError):
        return None
    if re.match(r"utf-(8$|16|32)|ascii|iso|cp|mac|koi|euc|gb|big5|shift", known):
        return known
    return None


def _decompress(
    data: bytes, undone: int, declared: _Declared, decoding: Decoding, limit: int
) -> tuple[tuple[str, ...], Decompressed] | None:
    """Undoes the next layer of compression, and names its steps. Returns None if there is no such layer."""
    codec, start = _codec_by_magic(data) or (_declared_codec(data, declared, undone), 0)
    if not codec:
        return None
    result = decompress(data[start:], codec, limit)
    if result.damaged and not start and data.startswith(b"\0"):  # a codec with no magic, after the prefix
        after_prefix = decompress(data[REGISTRY_PREFIX_BYTES:], codec, limit)
        if not after_prefix.damaged:
            result, start = after_prefix, REGISTRY_PREFIX_BYTES
    if result.problem and _is_plain_after_all(data, start, result, declared, decoding):
        return None
    if start:
        return (codec[:40], _REGISTRY), result
    return (codec[:40],), result


def _codec_by_magic(data: bytes) -> tuple[str, int] | None:
    """Returns the codec, and where its bytes start: at once, or after a schema registry's prefix."""
    prefix = _BEFORE_MAGIC.match(data)
    codec = prefix and codec_of(data[prefix.end() : prefix.end() + 64])
    if prefix and codec:
        return (codec, prefix.end())
    return None


def _declared_codec(data: bytes, declared: _Declared, undone: int) -> str | None:
    if undone >= len(declared.codecs) or not data:
        return None
    codec = declared.codecs[undone]
    # These always have magic bytes. Without them, a proxy has decompressed the data and left the header.
    if codec in ("gzip", "zstd", "zlib") and is_text(data):
        return None
    return codec


def _is_plain_after_all(
    data: bytes, start: int, result: Decompressed, declared: _Declared, decoding: Decoding
) -> bool:
    """Whether data that could not be decompressed was never compressed, whatever suggested it."""
    magic = codec_of(data[start:])
    if result.damaged and magic:
        has_small_window = magic == "zlib" and not data.startswith(b"x", start)
        if has_small_window and not (declared.codecs or result.data.startswith(b'{"')):
            return True  # such a header begins other content far more often than damaged zlib
        source = _binary_format(data, declared, decoding)
        if source and _convert(data, (), source, decoding).complete:
            return True  # a valid value can start with the magic bytes by chance
    if result.data:
        return False
    kind = classify(data).kind
    return kind is Kind.JSON or (result.damaged and kind is Kind.TEXT and magic in ("zlib", None))


def _binary_format(data: bytes, declared: _Declared, decoding: Decoding) -> str | None:
    """Returns the name of the decoder that `data` needs, if any."""
    if decoding.format != Format.AUTO:
        if decoding.format in WITHOUT_DECODER:
            return None
        return decoding.format
    if not declared.format and data.startswith(_AVRO_MAGICS):
        return Format.AVRO
    return declared.format


def _read_text(data: bytes, steps: tuple[str, ...], charset: str | None, chosen: str) -> Decoded:
    """Classifies `data`, after dropping a schema registry's prefix or changing its charset to UTF-8."""
    if _REGISTRY_JSON.match(data):
        return classify(data[REGISTRY_PREFIX_BYTES:], chosen, (*steps, _REGISTRY))
    if wide := _WIDE_TEXT.match(data):
        charset = _charset(wide.lastgroup or "")
    plain = classify(data, chosen, steps)
    if not charset or not (wide or _differs_from_utf8(data, charset)):
        return plain  # many producers name a charset by default, and send UTF-8
    if not _charset(charset):
        return replace(plain, problem=f"k2tui does not know the charset {charset[:40]}.", complete=False)
    text = data.decode(charset, errors="replace").removeprefix("\ufeff")
    # Any binary may start like a byte order mark. Real wide text has a zero in each ASCII character.
    faults = text.count("\ufffd")
    if wide and faults and (faults * 10 > len(text) or data.count(0) * 10 < len(data)):
        return plain
    decoded = classify(text.encode(), chosen, (*steps, charset.upper()))
    if faults:
        return replace(decoded, problem=f"Some bytes are not {charset.upper()}.", complete=False)
    if wide and decoded.kind is Kind.BINARY:
        return plain
    return decoded


def _differs_from_utf8(data: bytes, charset: str) -> bool:
    if charset.startswith(("utf-16", "utf-32")):
        return b"\0" in data or not may_be_json(data)
    return not is_utf8(data) or charset.startswith("iso2022")


def _kind_of_part(data: bytes, cut_short: bool) -> Kind:
    """Judges content by its start alone."""
    if is_meant_as_json(data):
        if cut_short:
            return Kind.BAD_JSON
        return Kind.JSON
    if is_text(data):
        return Kind.TEXT
    return Kind.BINARY


def _convert(data: bytes, steps: tuple[str, ...], source: str, decoding: Decoding) -> Decoded:
    decoder = decoder_named(source)
    name = decoder.title
    if len(data) > MAX_CONVERTED:
        problem = f"{name} of over {format_size(MAX_CONVERTED)} is shown and searched as bytes."
        return Decoded(data, Kind.BINARY, steps, problem, complete=False)
    if source == Format.AVRO and not (decoding.schema or data.startswith(AVRO_CONTAINER)):
        return Decoded(data, Kind.BINARY, steps, "This Avro needs its schema.", complete=False)
    try:
        text, left_out = to_json(data, decoder, decoding)
    except DecoderUnavailable as fault:
        return Decoded(data, classify(data).kind, steps, str(fault), complete=False)
    except Undecodable as fault:
        return Decoded(
            data, classify(data).kind, steps, f"Not {name}: {fault}.", complete=False, damaged=True
        )
    decoded = classify(text, Format.JSON, (*steps, name))
    return replace(decoded, problem=decoded.problem or left_out, converted_from=name)


def _unwrap(decoded: Decoded, paths: tuple[JsonPath, ...], limit: int) -> Decoded:
    """Puts in place of each chosen string the value that it holds. Outer fields go first."""
    text = original = decoded.document.decode()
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
    if text != original:
        unwrapped = classify(text.encode(), Format.JSON, (*decoded.steps, _UNWRAPPED))
        decoded = replace(unwrapped, converted_from=decoded.converted_from)
    return replace(decoded, problem=problem or decoded.problem)


def _as_json(inner: Decoded) -> str:
    if inner.has_fields or inner.events:
        return inner.document.decode().strip()
    if inner.kind is Kind.BINARY:
        return f'"hex:{inner.data.hex()}"'
    return json.dumps(inner.data.decode(errors="backslashreplace"), ensure_ascii=False)
