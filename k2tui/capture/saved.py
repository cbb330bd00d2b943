"""Saved records: the lines that `--json` prints and that exports hold, which are k2kit's too.

{"timestamp_ms":1790164800000,"headers":{},"content":"...","encoding":"utf8"}

Content that is not UTF-8 is base64, and `encoding` says so. A line may also have `stream`, `marked`, `note`
and `masked`. A file's first line may have its Manifest under `k2tui`, where any other reader passes over it.
An investigation with no records is one line that has only that key.
"""

import binascii
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from pathlib import PureWindowsPath
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from k2tui.capture.block import Block, pick
from k2tui.decoding.content import ENCODING_HEADERS, without_encoding_headers
from k2tui.decoding.documents import REFUSALS, each_or_else
from k2tui.model import Decoding, Format, Gap, Record, Window
from k2tui.printable import printable, printable_json

MANIFEST_VERSION = 1


class SavedGap(Struct, frozen=True):
    gap: Gap
    row: int | None = None  # how many of its stream's lines come before it; None if only its time is known


class SavedStream(Struct, frozen=True):
    """What was known of one stream's read when its records were saved."""

    name: str
    covered: Window | None = None
    gaps: tuple[SavedGap, ...] = ()
    caveats: tuple[str, ...] = ()  # sentences on what the file lacks, such as all but a filter's matches
    decoding: Decoding = Decoding()  # with its schema embedded


class Manifest(Struct, frozen=True):
    version: int
    streams: tuple[SavedStream, ...] = ()
    view: Raw = Raw(b"null")  # an investigation's, which the app alone reads
    records: int | None = None  # from its own line up to the next manifest, if that was known


class _Line(Struct, omit_defaults=True, gc=False):
    timestamp_ms: int
    headers: dict[str, str]
    content: str | None
    encoding: str
    stream: str | None = None
    marked: bool = False
    note: str = ""
    masked: bool = False


class SavedLine(Struct, gc=False):
    """What is asked of a line that a person or another tool may have written."""

    timestamp_ms: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    content: str
    headers: dict[str, str] | None = None
    encoding: Literal["utf8", "base64"] = "utf8"
    # Earlier releases ignored these keys, so a value of another type must not make a line unreadable.
    stream: object = None
    marked: object = None
    note: object = None
    masked: object = None
    k2tui: Raw = Raw()

    @property
    def stored(self) -> bytes:
        """The record's content. Raises ValueError."""
        if self.encoding == "utf8":
            return self.content.encode()
        try:
            return binascii.a2b_base64(self.content, strict_mode=True)
        except ValueError:
            raise ValueError("its `content` is not base64") from None

    @property
    def manifest(self) -> Manifest | None:
        """Raises ValueError or DecodeError."""
        if not self.k2tui:
            return None
        return _read_manifest(self.k2tui)

    def manifest_for(self, name: str) -> Manifest:
        """Returns its manifest. If that is of one stream and the line names none, the stream is `name`."""
        manifest = _read_manifest(self.k2tui)
        if len(manifest.streams) == 1 and not isinstance(self.stream, str):
            return replace(manifest, streams=(replace(manifest.streams[0], name=name),))
        return manifest


class _LoneManifest(Struct, forbid_unknown_fields=True):
    k2tui: Raw


def lone_manifest(line: bytes) -> Manifest | None:
    """Returns the manifest of a line that has nothing else. A bad one raises ValueError or DecodeError."""
    try:
        written = msgspec.json.decode(line, type=_LoneManifest).k2tui
    except REFUSALS:
        return None
    return _read_manifest(written)


def _read_manifest(written: Raw) -> Manifest:
    """Every manifest comes in here, and loses whatever would make k2tui read a path or run code."""
    if msgspec.json.decode(written, type=_Versioned).version > MANIFEST_VERSION:
        raise ValueError("a later release of k2tui saved it")
    manifest = msgspec.json.decode(bytes(written), type=Manifest)
    streams = [_without_path(_without_plug_in(stream)) for stream in manifest.streams]
    return replace(manifest, streams=tuple(streams))


def _without_path(stream: SavedStream) -> SavedStream:
    """Only an embedded schema is used. Its name is kept as a label, without any folder."""
    decoding = stream.decoding.unmasked  # masking and its key belong to the run
    if not decoding.schema:
        return replace(stream, decoding=decoding)
    label = PureWindowsPath(decoding.schema).name or "schema"  # which splits at either kind of slash
    if decoding.schema_data:
        return replace(stream, decoding=replace(decoding, schema=label))
    caveat = (
        f"The file names the schema “{printable(label[:80])}” but does not hold it. "
        "To use a schema, give --decode and --schema, or press V."
    )
    return replace(stream, decoding=Decoding(), caveats=(*stream.caveats, caveat))


def _without_plug_in(stream: SavedStream) -> SavedStream:
    """A received file must not choose code to run, so a decoder from another package is only mentioned."""
    name = stream.decoding.format
    if name in list(Format):
        return stream
    caveat = f"It was saved with the decoder “{printable(name[:40])}”. To use that, give --decode or press V."
    return replace(stream, decoding=Decoding(), caveats=(*stream.caveats, caveat))


class _Versioned(Struct):
    version: int


_encode = msgspec.json.Encoder().encode_lines
decode_line = msgspec.json.Decoder(SavedLine, strict=False).decode  # other tools write a time as 5.0 or "5"


def encode_lines(records: Iterable[Record], stream: str | None = None) -> bytes:
    block = Block(list(records))
    return encode_rows(block, range(len(block)), stream)


def encode_rows(block: Block, rows: Sequence[int], stream: str | None = None) -> bytes:
    """Returns a line for each of `rows`, with its note, and with nothing in it that a terminal would obey."""
    contents = block.content_column.select(rows)
    texts = each_or_else(bytes.decode, lambda _: None, contents)
    stamps, headers = pick(block.timestamps, rows), block.headers_of(rows)
    lines = list(map(_Line, stamps, headers, texts, repeat("utf8"), repeat(stream)))
    if None in texts:
        for line, content in zip(lines, contents, strict=True):
            if line.content is None:
                line.content = binascii.b2a_base64(content, newline=False).decode()
                line.encoding = "base64"
    for place, note in block.notes_among(rows).items():
        lines[place].marked, lines[place].note = True, note
    masked = [lines[place] for place in block.masked_among(rows)]
    for line in masked:
        line.masked = True
    if masked and any(map(block.spellings, ENCODING_HEADERS)):
        for line in masked:  # its content is no longer compressed, or in a binary format
            line.headers = without_encoding_headers(line.headers)
    return printable_json(_encode(lines))


def with_manifest(lines: bytes, manifest: Manifest) -> bytes:
    """Returns `lines` with the manifest added to the first, or on a line of its own if there are none."""
    written = printable_json(msgspec.json.encode(manifest))
    if not lines:
        return b'{"k2tui":%s}\n' % written
    end = lines.index(b"}\n")
    return b'%s,"k2tui":%s%s' % (lines[:end], written, lines[end:])


def with_caveats(lines: bytes, caveats: Mapping[str, Sequence[str]]) -> bytes:
    """Returns `lines`, which must not be empty, with a manifest that holds only each stream's caveats."""
    names_streams = isinstance(decode_line(lines[: lines.index(b"\n")]).stream, str)
    if names_streams:
        streams = tuple(SavedStream(name, caveats=tuple(own)) for name, own in caveats.items())
    else:  # with no name, the stream is still named after its file
        streams = (SavedStream("", caveats=tuple(chain(*caveats.values()))),)
    return with_manifest(lines, Manifest(MANIFEST_VERSION, streams))
