"""Opens a file of records, and tells its kind: saved records, NDJSON, a JSON array or a text log."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from k2tui.capture.chunk import Chunk, FileBlock, FileKind
from k2tui.capture.cutting import MAX_LINE_BYTES, Cutter
from k2tui.capture.file_bytes import FileRange, read_pieces
from k2tui.capture.file_check import FileCheck
from k2tui.capture.plain import element_lines
from k2tui.capture.saved import Manifest, SavedLine, decode_line, lone_manifest
from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.decoding.documents import REFUSALS
from k2tui.decoding.kinds import is_text
from k2tui.errors import FileError
from k2tui.files import LineChunk
from k2tui.printable import printable

_CHUNK_BYTES = 1 << 20
_BULK_BYTES = 1_900_000  # from 2 MB, a command maps fresh pages for each chunk
_BULK_FILE_BYTES = 20_000_000  # a larger file is parsed by workers, and each chunk costs a trip to one
_LARGEST_RANGE_BYTES = 6_000_000  # SQL writes a file for each range, which costs as much as 1,000 records
_FEWEST_RANGES = 16  # so that the workers finish together
_TELLING_LINES = 5

_COMPRESSED = "gz|zst|lz4|sz|br|xz|bz2"
_ENDINGS = re.compile(rf"(?:\.(?:ndjson|jsonl?|log|txt|{_COMPRESSED}))+\Z", re.IGNORECASE)
_TABLE_ENDING = re.compile(rf"\.(csv|tsv)(\.(?:{_COMPRESSED}))?\Z", re.IGNORECASE)
_BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)++")
_NULS_BEFORE_LINE = re.compile(rb"\n\0+")
_NOTE_BEFORE_JSON = re.compile(rb'(?:```|//)[^\n]*\n\s*(?:\[\s*)?\{\s*"')
_INDENTED_OBJECT = re.compile(rb'\{\s*\n\s*"')
# Unlike `[2026-10-11 10:00] INFO` or `[1] started`, with which a text log may begin.
_ARRAY = re.compile(rb'\[\s*(?:[{["]|(?:-?[0-9][0-9.eE+-]*+|true|false|null)\s*(?:,|\]\s*\Z)|\]\s*\Z)')


class RecordFile:
    """A file, or stdin for `-`. Opening it reads as far as its first record, to tell what kind it is.

    With `saved_only` it must hold saved records of one stream. `copy` is read in place of `path`.
    `in_bulk` gives larger chunks, and waits on a pipe to fill each, since each costs a trip to a worker.
    It can be read once: by `blocks`, or by parsing its `chunks` and giving each result to its `check`.
    """

    def __init__(
        self,
        path: Path | str,
        *,
        saved_only: bool = False,
        copy: Path | None = None,
        in_bulk: bool = False,
        times: TimeRules = USUAL_TIMES,
    ) -> None:
        if str(path) == "-":
            self.source, self.name = "The input", "stdin"
        else:
            self.source = printable(str(path))
            self.name = _ENDINGS.sub("", Path(path).name) or Path(path).name
        self.check = FileCheck(self.source)
        self._path = copy or Path(path)
        self._saved_only = saved_only
        self._times = times
        self._in_bulk = in_bulk
        self._chunk_bytes = _BULK_BYTES if in_bulk else _CHUNK_BYTES
        self._is_live = not in_bulk and (str(self._path) == "-" or self._path.is_fifo())

        head, self._pieces = _peek(read_pieces(self._path, self.source, self._chunk_bytes, fills=in_bulk))
        _refuse_unreadable(head, self.source)
        self._unit = "line"
        if not saved_only and _is_one_document(head):
            self._unit = "element"
            head, self._pieces = _peek(element_lines(self._pieces, MAX_LINE_BYTES, self.source))
        first_lines = head.split(b"\n", _TELLING_LINES)[:_TELLING_LINES]
        self._first: SavedLine | None = None
        self._lone_manifest: Manifest | None = None
        with suppress(*REFUSALS):  # parsing its chunk reports that
            self._lone_manifest = lone_manifest(first_lines[0])
            self._first = decode_line(first_lines[0])
            if (manifest := self._first.manifest) and len(manifest.streams) == 1:
                self.name = manifest.streams[0].name or self.name
        self._is_plain = not (saved_only or self._first or any(map(_is_meant_as_saved, first_lines)))
        if not self._first and not head.startswith(b"{"):
            _refuse_table(Path(path).name, self.source)

    @property
    def manifest(self) -> Manifest | None:
        """The manifest on the first line."""
        if self._first and self._first.k2tui:
            with suppress(*REFUSALS):  # parsing its chunk reports that
                return self._first.manifest_for(self.name)
        return self._lone_manifest

    @property
    def names_streams(self) -> bool:
        return self._first is not None and isinstance(self._first.stream, str)

    @property
    def caveats(self) -> list[str]:
        """Sentences on how the times of the records that were read may mislead."""
        caveats = []
        if self.check.is_newest_first:
            caveats.append(
                "The file is newest first, so its records are listed and merged out of time order. "
                "Reverse it with `tac`, or with `jq reverse` if it is an array."
            )
        if not self._is_plain:
            if self._times != USUAL_TIMES:
                caveats.append("Saved records keep their own times, whatever the time field or zone.")
        elif self._times.field and self.check.records and not self.check.has_times:
            caveats.append(f"None of the sampled records has a time in {printable(self._times.field)}.")
        return caveats

    def blocks(self, *, any_streams: bool = False) -> Iterator[FileBlock]:
        """Yields the records, parsed in this process. Raises FileError at damage, after those before it."""
        kind = replace(self._kind(), one_stream=self._saved_only and not any_streams)
        for lines in self._cutter().cut_pieces(self._pieces):
            parsed = Chunk(kind, lines).parse()
            self.check.add(parsed)
            yield from parsed.blocks
            if parsed.damage:
                raise parsed.damage
        self.check.finish()

    def chunks(self) -> Iterator[Chunk]:
        """Yields whole records, a few megabytes at a time."""
        kind = self._kind()
        whole = None
        if self._unit == "line":
            whole = FileRange.whole(self._path, self.source)
        parts: Iterable[LineChunk | FileRange]
        if whole is not None and len(whole) > self._chunk_bytes:
            self._pieces = iter(())  # which closes the file
            if self._in_bulk:
                self._chunk_bytes = min(max(len(whole) // _FEWEST_RANGES, _BULK_BYTES), _LARGEST_RANGE_BYTES)
            elif len(whole) > _BULK_FILE_BYTES:
                self._chunk_bytes = _BULK_BYTES
            parts = self._cutter().cut_ranges(whole)
        else:
            parts = self._cutter().cut_pieces(self._pieces)
        for lines in parts:
            yield Chunk(kind, lines)

    def _kind(self) -> FileKind:
        first_stream = None
        if self._first and isinstance(self._first.stream, str):
            first_stream = self._first.stream
        return FileKind(
            source=self.source,
            name=self.name,
            is_plain=self._is_plain,
            unit=self._unit,
            times=self._times,
            one_stream=self._saved_only,
            first_stream=first_stream,
        )

    def _cutter(self) -> Cutter:
        log_times = None
        if self._is_plain and self._unit == "line":
            log_times = self._times
        return Cutter(self.source, self._chunk_bytes, log_times, self._is_live)


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Returns the input's start, from its first line that is not blank, and then the whole input again."""
    seen, head = [], bytearray()
    try:
        for piece in pieces:
            seen.append(piece)
            head += piece
            if blank := _BLANK.match(head):
                del head[: blank.end()]
            line_end = head.find(b"\n")
            may_go_on = head.startswith((b"[", b"{\n", b"{\r")) and not head[line_end:].strip()
            if (line_end >= 0 and not may_go_on) or len(head) > MAX_LINE_BYTES:
                break
    except FileError as error:
        if not head:
            raise
        pieces = _raising(error)  # once the records before it have been read
    return bytes(head), chain(seen, pieces)


def _raising(error: FileError) -> Iterator[bytes]:
    yield from ()
    raise error


def _refuse_unreadable(head: bytes, source: str) -> None:
    first = head.partition(b"\n")[0]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or re.match(rb"(?:[^\0]\0){2}", head):
        raise FileError(f"{source} is UTF-16 text.", "Save it as UTF-8.")
    if head.startswith(b"PK\3\4"):
        raise FileError(f"{source} is a zip archive.", "Unpack it, and give the files that it holds.")
    if _is_binary(head):
        raise FileError(f"{source} is not text.", "Give saved records, NDJSON, a JSON array or a text log.")
    if b"\r" in first.rstrip() and (first == head or b"}\r{" in first):
        raise FileError(f"{source} ends its lines with CR alone.", "Save it with LF or CRLF.")
    if _NOTE_BEFORE_JSON.match(head):
        raise FileError(f"{source} has a comment or a code fence before its JSON.", "Delete that line.")
    if first.startswith(b'"time",'):
        raise FileError(f"{source} is CSV, which does not hold whole records.", "Export as NDJSON.")


def _is_binary(head: bytes) -> bool:
    """A log may have NULs before a line, where a crash left them, or a stray one in a line."""
    sample = _NULS_BEFORE_LINE.sub(b"\n", head[:1000])
    nuls = sample.count(b"\0")
    if not nuls:
        return False
    return nuls > sample.count(b"\n") or not is_text(sample.replace(b"\0", b""))


def _refuse_table(file_name: str, source: str) -> None:
    if not (found := _TABLE_ENDING.search(file_name)):
        return
    kind = found[1].upper()
    dialect = ', dialect="excel-tab"' if kind == "TSV" else ""
    rows = f'csv.DictReader(open(0, encoding="utf-8-sig", newline=""){dialect})'
    command = f"python3 -c 'import csv, json; [print(json.dumps(row)) for row in {rows}]'"
    first = "Decompress it, and convert" if found[2] else "Convert"
    raise FileError(
        f"{source} is {kind}, which k2tui does not read.",
        f"{first} it to NDJSON: {command} < FILE > FILE.ndjson",
    )


def _is_one_document(head: bytes) -> bool:
    """Tells an array or indented JSON from lines, which may each be an array."""
    if not _ARRAY.match(head):
        return bool(_INDENTED_OBJECT.match(head))
    first, _, more = head.partition(b"\n")
    if not more.strip():
        return True
    # An array that goes on has a first line that ends after a bracket, a comma or an element.
    start = first.rstrip(b", \t\r")
    return not _is_json(first) and any(_is_json(start + end) for end in (b"]", b"}]", b"]]"))


def _is_json(data: bytes) -> bool:
    with suppress(*REFUSALS):
        return bool(msgspec.json.decode(data, type=msgspec.Raw))
    return False


def _is_meant_as_saved(line: bytes) -> bool:
    """A damaged or stray first line must not turn a file of saved records into a plain log."""
    if line.startswith(b'{"k2tui":{"version":'):
        return True
    if _is_json(line):
        return all(key in line for key in (b'"timestamp_ms"', b'"content"', b'"encoding"'))
    return line.startswith(b'{"timestamp_ms"') and b'"headers"' in line
