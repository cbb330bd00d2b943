"""Plain input: finds the time in a line of NDJSON or of a text log, and makes lines of a JSON array."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from k2tui.capture.block import NO_TIME
from k2tui.decoding.documents import loose_parts, without_colour
from k2tui.errors import FileError
from k2tui.units import instant_ns, to_ms

# The usual names of a log's time, in order of preference. The first four are Cloudflare's.
TIME_FIELDS = (
    *("EdgeStartTimestamp", "EventTimestampMs", "eventTimestamp", "Datetime"),
    *("timestamp_ms", "@timestamp", "timestamp", "Timestamp", "time", "Time", "_time", "ts", "@t"),
    *("datetime", "date", "asctime", "event_time", "eventTime", "at", "created_at", "createdAt"),
)

# Zones as logs abbreviate them. A name that several zones share has no offset, so its time is not known.
_ZONES = {
    "PST": "-08", "PDT": "-07", "MST": "-07", "MDT": "-06", "CDT": "-05", "EST": "-05", "EDT": "-04",
    "WEST": "+01", "BST": "+01", "CET": "+01", "CEST": "+02", "EET": "+02", "EEST": "+03", "MSK": "+03",
    "HKT": "+08", "SGT": "+08", "AWST": "+08", "JST": "+09", "KST": "+09", "AEST": "+10", "AEDT": "+11",
    "NZST": "+12", "NZDT": "+13", "CST": None, "IST": None,
}  # fmt: skip
# After a space, a signed number is an offset only if some zone could have it.
_ZONE = rf"Z|[-+]\d\d(?::?\d\d)?| [-+](?:0\d|1[0-4])(?::?(?:00|30|45))?| (?:{'|'.join(_ZONES)})\b"
_ISO = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:(?:{_ZONE})(?!\d))?"
_EPOCH = r"\d{10,19}(?:\.\d+)?"
# What may stand before a line's time: syslog's priority, the name that Compose or kubectl adds, a level.
_PREFIX = r"(?:<\d+>(?:1 )?|[\w.-]+ +\| +|\[pod/\S+ )?(?:\[?[A-Z]{1,8}[\],:]? +)?"
_LEADING_TIME = re.compile(rf"{_PREFIX}\[?({_ISO})")
_LOGFMT_TIME = re.compile(rf'(?<!\S)(?:time|ts|timestamp|t)="?({_ISO}|{_EPOCH})')
_ACCESS_LOG_TIME = re.compile(r"\[(\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [-+]\d{4})\]")
_SEARCHED_BYTES = 300  # of a text line, for its time

_scan_value = json.JSONDecoder(parse_int=float).raw_decode  # `int` refuses very long numbers
_decode_times = msgspec.json.Decoder(
    msgspec.defstruct(
        "Times",
        [(f"field{index}", Any, None) for index in range(len(TIME_FIELDS))],
        rename={f"field{index}": name for index, name in enumerate(TIME_FIELDS)},
        gc=False,
    )
).decode


def time_of_line(line: bytes) -> int:
    """Returns the time that a line of a log gives, or NO_TIME."""
    return _json_time(line) if line.lstrip().startswith(b"{") else _text_time(line)


def _json_time(line: bytes) -> int:
    values: Iterable[object] = ()
    try:
        values = msgspec.structs.astuple(_decode_times(line))
    except (msgspec.DecodeError, ValueError, RecursionError):  # it is cut short, or has NaN
        members = dict(loose_parts(line.strip(), b"{"))
        values = [members[name].strip(b'" ').decode("latin-1") for name in TIME_FIELDS if name in members]
    return next(filter(None, map(_instant, filter(None, values))), NO_TIME)


def _text_time(line: bytes) -> int:
    text = without_colour(line[:_SEARCHED_BYTES]).decode("ascii", "replace")
    if found := _LEADING_TIME.match(text) or _LOGFMT_TIME.search(text):
        return _instant(found[1])
    found = _ACCESS_LOG_TIME.search(text)
    return _access_log_time(found[1]) if found else NO_TIME


@lru_cache(maxsize=64)
def _access_log_time(text: str) -> int:
    try:
        return to_ms(datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z"))
    except ValueError:
        return NO_TIME


def _instant(value: object) -> int:
    """Reads an ISO time or an epoch. A date alone, or a number beyond this century or so, is not a time."""
    text = str(value).replace("/", "-") if isinstance(value, str | int | float) else ""
    if (zone := text.rpartition(" ")[2]) in _ZONES and "+" not in text and " -" not in text:
        text = text.replace(zone, _ZONES[zone] or zone)
    found = instant_ns(text) if len(text) > len("2026-10-11") or text.isdigit() else None
    return found // 10**6 if found and found < 2**32 * 10**9 else NO_TIME


_BETWEEN = re.compile(r"(?:[ \t\r\n]|\xef\xbb\xbf)*+")
_LAYOUT = re.compile(rb'("(?:[^"\\]++|\\.)*+")|\s++', re.DOTALL)


def element_lines(pieces: Iterable[bytes], max_bytes: int, source: str) -> Iterator[bytes]:
    """Turns JSON arrays, or a series of indented values, into one line for each element or value.

    Raises FileError at a bad element, after yielding those before it.
    """

    def damaged(cause: str) -> FileError:
        return FileError(f"{source}, element {splitter.count + 1}, {cause}.", "Mend or copy it again.")

    splitter, pending, size = _ElementSplitter(), [], 0
    for piece in pieces:
        pending.append(piece)
        size += len(piece)
        if size >= len(splitter.rest):  # or an element that is long in coming would be scanned over and over
            yield splitter.feed(b"".join(pending))
            pending, size = [], 0
        if len(splitter.rest) > max_bytes:
            raise damaged("is damaged, or too long")
    yield splitter.feed(b"".join([*pending, b"\n"]))
    if splitter.rest:
        raise damaged("is not valid JSON")
    if splitter.in_array:
        raise damaged("is missing: the array does not end")


class _ElementSplitter:
    def __init__(self) -> None:
        self.rest = ""  # as Latin-1, in which every byte comes back as it was
        self.count = 0
        self.in_array = False

    def feed(self, data: bytes) -> bytes:
        """Returns a line for each element that is now whole."""
        text, place, lines = self.rest + data.decode("latin-1"), 0, []
        while (place := _skip(text, place)) < len(text):
            if text[place] in (",]" if self.in_array else "["):
                self.in_array = text[place] != "]"
                place += 1
                continue
            try:
                end = _scan_value(text, place)[1]
            except (ValueError, RecursionError):
                break
            if text[end : end + 1] in ".eE":  # or it is the end: a number may go on in the next piece
                break
            lines.append(on_one_line(text[place:end].encode("latin-1")))
            place = end
        self.rest, self.count = text[place:], self.count + len(lines)
        return b"\n".join([*lines, b""])


def _skip(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    return found.end() if found else place


def on_one_line(value: bytes) -> bytes:
    """Returns JSON without its layout if it has several lines. Strings and numbers stay as written."""
    if b"\n" not in value and b"\r" not in value:
        return value
    try:
        return msgspec.json.format(value, indent=-1)
    except (msgspec.DecodeError, RecursionError):  # NaN, or half a surrogate pair
        return _LAYOUT.sub(rb"\1", value)
