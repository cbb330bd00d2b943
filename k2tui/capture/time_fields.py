"""Finds where a line of NDJSON or of a text log has its time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from k2tui.capture.block import NO_TIME
from k2tui.capture.times import (
    ACCESS_LOG_TIME,
    DATE_AND_CLOCK,
    EPOCH,
    extreme_times_in_values,
    time_in_text,
    time_in_value,
    times_in_values,
)
from k2tui.decoding.documents import REFUSALS, each_or_else, loose_parts, without_colour

TimePath = tuple[str | int, ...]  # a key reaches into the first element of a list

# The usual places of a log's time, in order of preference. The first four are Cloudflare's.
_USUAL_FIELDS = (
    *("EdgeStartTimestamp", "EventTimestampMs", "eventTimestamp", "Datetime"),
    *("timestamp_ms", "@timestamp", "timestamp", "Timestamp", "time", "Time", "_time", "ts", "@t"),
    *("datetime", "date", "asctime", "event_time", "eventTime", "at", "created_at", "createdAt"),
    *("When", "CreatedAt", "metadata.eventTimestamp", "__REALTIME_TIMESTAMP", "time_iso8601", "time_local"),
    *("timeUnixNano", "observedTimeUnixNano", "startTimeUnixNano"),
    "resourceLogs.scopeLogs.logRecords.timeUnixNano",
    "resourceLogs.scopeLogs.logRecords.observedTimeUnixNano",
    "resourceSpans.scopeSpans.spans.startTimeUnixNano",
    *(
        f"resourceMetrics.scopeMetrics.metrics.{kind}.dataPoints.timeUnixNano"
        for kind in ("sum", "gauge", "histogram")
    ),
)
_USUAL_PATHS = tuple(tuple(name.split(".")) for name in _USUAL_FIELDS)

SOURCE_PREFIX = r"[\w.-]+ +\| +|\[pod/\S+ "  # the name that Compose or kubectl puts before each line
# What may stand before a line's time: syslog's priority or the source, and then a level.
TIME_PREFIX = rf"(?:<\d+>(?:1 )?|{SOURCE_PREFIX})?(?:\[?[A-Z]{{1,8}}[\],:]? +)?"

# Each of these matches what comes before a time.
_LEADING_TIME = re.compile(rf"{TIME_PREFIX}\[?(?={DATE_AND_CLOCK})")
_ACCESS_LOG_TIME = re.compile(rf"\[(?={ACCESS_LOG_TIME}\])")
_LOGFMT_KEYS = "time|ts|timestamp|t"
_SEARCHED_BYTES = 300  # of a text line, for a time in a usual place

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class _Refused:
    """Stands for a line that the quick decoder does not take."""

    value = None


class TimeRules(Struct, frozen=True, omit_defaults=True):
    """How to find the times of a plain log. The defaults are the usual fields, and UTC."""

    field: str = ""  # as the user wrote it
    paths: tuple[TimePath, ...] = _USUAL_PATHS
    zone: str = ""  # for times that give none, or one that is in doubt

    def time_of(self, line: bytes) -> int:
        """Returns the time that a line gives, or NO_TIME."""
        if line.lstrip().startswith(b"{"):
            return self._json_time(line)[0]
        found = self.find_in_text(line)
        if not found:
            return NO_TIME
        return time_in_text(found.string, found.end(), self.zone)

    def times_of(self, lines: Sequence[bytes]) -> list[int]:
        """Returns `time_of` each line. Lines whose time is where the first's is are read together."""
        return self._times_of(lines, times_in_values)

    def extreme_times_of(self, lines: Sequence[bytes]) -> list[int]:
        """Returns `times_of`, or only the oldest and the newest if each line has a time."""
        return self._times_of(lines, extreme_times_in_values)

    def _times_of(self, lines: Sequence[bytes], convert: Callable[[list[Any], str], list[int]]) -> list[int]:
        if not lines or not lines[0].startswith(b"{"):
            return list(map(self.time_of, lines))
        first_time, rank = self._json_time(lines[0])
        decode = _quick_decoder(self.paths, rank)
        if decode is None:
            return list(map(self.time_of, lines))
        decoded = each_or_else(decode, lambda _: _Refused, lines)
        if first_time == NO_TIME:
            times = [NO_TIME] * len(lines)
            left = [row for row, fields in enumerate(decoded) if fields is _Refused]
        else:
            times = convert([fields.value for fields in decoded], self.zone)
            if all(times):
                return times
            left = [row for row, time in enumerate(times) if time == NO_TIME]
        for row in left:
            times[row] = self.time_of(lines[row])
        return times

    def find_in_text(self, line: bytes) -> re.Match[str] | None:
        """Returns a match that ends where the line's time starts."""
        if self.field:
            whole = without_colour(line).decode(errors="replace")
            if found := _logfmt_time(re.escape(self.field.removeprefix("."))).search(whole):
                return found
        text = without_colour(line[:_SEARCHED_BYTES]).decode("ascii", "replace")
        found = _LEADING_TIME.match(text)
        if not found and "=" in text:
            found = _logfmt_time(_LOGFMT_KEYS).search(text)
        return found or _ACCESS_LOG_TIME.search(text)

    def _json_time(self, line: bytes) -> tuple[int, int]:
        """Returns the time and the index of its path, or NO_TIME and the number of paths."""
        for rank, value in _values_at(self.paths, line):
            if time := time_in_value(value, self.zone):
                return time, rank
        return NO_TIME, len(self.paths)


USUAL_TIMES = TimeRules()


def _values_at(paths: Sequence[TimePath], line: bytes) -> Iterator[tuple[int, object]]:
    """Yields the index and the value of each path whose first key the line has."""
    members: dict[Any, Any]
    try:
        members = _decode_members(line)
    except REFUSALS:  # it is cut short, or has NaN
        members = dict(loose_parts(line.strip(), b"{"))
    for rank, path in enumerate(paths):
        if path[0] in members:
            with suppress(*REFUSALS, LookupError, TypeError):
                yield rank, _follow(msgspec.json.decode(members[str(path[0])]), path[1:])


def _follow(value: Any, path: TimePath) -> object:
    for step in path:
        if isinstance(value, list) and isinstance(step, str):
            value = value[0]
        value = value[step]
    if isinstance(value, list):
        return value[0]
    return value


@lru_cache(maxsize=64)
def _quick_decoder(paths: tuple[TimePath, ...], rank: int) -> Callable[[Any], Any] | None:
    """Returns a decoder of one path into `.value`, which refuses a line that has a preferred path's key.

    With a `rank` past the last path, it refuses any line that may have a time.
    """
    fields: list[tuple[str, Any, None]] = []
    keys: dict[str, Any] = {}
    for number, key in enumerate(dict.fromkeys(path[0] for path in paths[:rank])):
        fields.append((f"preferred{number}", None, None))
        keys[f"preferred{number}"] = key
    if rank < len(paths):
        if len(paths[rank]) > 1:
            return None
        fields.insert(0, ("value", Any, None))
        keys["value"] = paths[rank][0]
    try:
        return msgspec.json.Decoder(msgspec.defstruct("Times", fields, rename=keys, gc=False)).decode
    except (ValueError, TypeError):  # a key that msgspec cannot name
        return None


@lru_cache(maxsize=8)
def _logfmt_time(keys: str) -> re.Pattern[str]:
    return re.compile(rf'(?<!\S)(?:{keys})="?(?={DATE_AND_CLOCK}|{EPOCH})')
