"""Reads a time as logs write it, with its zone. A time whose zone is in doubt is not read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any

from k2tui.capture.block import NO_TIME
from k2tui.errors import UsageError
from k2tui.units import instant_ns

# Zones as logs abbreviate them.
_OFFSETS = {
    "UTC": "+0", "GMT": "+0", "WET": "+0", "WEST": "+1", "BST": "+1", "CET": "+1", "CEST": "+2", "MET": "+1",
    "MEST": "+2", "EET": "+2", "EEST": "+3", "MSK": "+3", "WAT": "+1", "SAST": "+2", "CAT": "+2", "EAT": "+3",
    "IDT": "+3", "PKT": "+5", "WIB": "+7", "WITA": "+8", "WIT": "+9", "HKT": "+8", "SGT": "+8", "JST": "+9",
    "KST": "+9", "AWST": "+8", "ACST": "+9:30", "ACDT": "+10:30", "AEST": "+10", "AEDT": "+11",
    "NZST": "+12", "NZDT": "+13", "HST": "-10", "HDT": "-9", "AKST": "-9", "AKDT": "-8", "PST": "-8",
    "PDT": "-7", "MST": "-7", "MDT": "-6", "CDT": "-5", "EST": "-5", "EDT": "-4", "ADT": "-3",
    "NST": "-3:30", "NDT": "-2:30", "BRT": "-3",
}  # fmt: skip
# These name a zone too, but several zones share them, or their offset changes.
_DOUBTFUL_ZONES = (
    "CST", "IST", "AST", "SST", "GST", "ChST", "ET", "CT", "MT", "PT", "AMT", "ART", "BRST", "CLT", "CLST",
    "COT", "PET", "UYT", "VET", "TRT", "IRST", "NPT", "BDT", "MMT", "ICT", "MYT", "PHT", "MEZ", "MESZ",
    "ALMT", "ANAT", "AQTT", "AZOT", "AZOST", "AZT", "BNT", "BTT", "CHADT", "CHAST", "CVT", "FJT", "FKT",
    "GYT", "HOVT", "IRDT", "IRKT", "KGT", "KRAT", "LHDT", "LHST", "MAGT", "MVT", "NOVT", "OMST", "ORAT",
    "PETT", "PGT", "PYST", "PYT", "QYZT", "SAKT", "SAMT", "SLST", "TAHT", "TJT", "TLT", "TMT", "ULAT",
    "UZT", "VLAT", "VUT", "WGST", "WGT", "YAKT", "YEKT",
)  # fmt: skip
_ABBREVIATIONS = "|".join([*_OFFSETS, *_DOUBTFUL_ZONES])
_REGIONS = "Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Canada|Etc|Europe|Indian|Pacific|US"

DATE_AND_CLOCK = r"\d{4}[-/]\d\d[-/]\d\d[Tt ]\d\d?:\d\d"
ACCESS_LOG_TIME = r"\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [-+]\d{4}"
EPOCH = r"\d{10,19}(?:\.\d+)?"

_WRITTEN_TIME = re.compile(
    rf"""
    (?P<date>\d{{4}}[-/]\d\d[-/]\d\d) [Tt ] (?P<hour>\d\d?) (?P<minutes>:\d\d(?::\d\d)?)
    (?: (?:[.,]|:(?=\d{{3}})) (?P<fraction>\d+) )?
    (?: \ ? (?P<half>[AaPp]) \.? [Mm] \b \.? )?
    (?: (?P<utc> Z | z\b | \ Z\b )
      | (?: \ ? (?:GMT|UTC) | (?=[-+]\d\d) ) (?P<offset> [-+]\d\d? (?::?[0-5]\d)? ) (?!\d)
      # After a space, a signed number is an offset only if some zone could have it.
      | (?: \ (?:GMT|UTC) | (?=\ [-+]\d\d) )
        \ (?P<spaced> [-+](?:1[0-4]|0?\d) (?::?(?:00|30|45))? ) (?![.,]?\d)
      | \ ? [\[(]? (?P<name> (?:{_REGIONS})/[\w/+-]+ | (?:{_ABBREVIATIONS})\b ) [\])]?
      | \ \(? (?P<long_name> (?:[A-Z][\w.]*\ ){{1,3}} (?:Standard|Daylight|Summer)\ Time ) \)?
    )?
    """,
    re.ASCII | re.VERBOSE,
)
# `-12 items` may be a count, but `-03 started`, `-12:00 started` and `-12 INFO` begin with offsets.
_COUNT = re.compile(
    rf"[-+][1-9]\d* ?(?!(?:TRACE|DEBUG|INFO|NOTICE|LOG|WARN|WARNING|ERROR|FATAL|{_ABBREVIATIONS})\b)[A-Za-z%]"
)
_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])(\d\d?)(?::?([0-5]\d))?", re.ASCII)
_ACCESS_LOG_TIME = re.compile(ACCESS_LOG_TIME)
_EPOCH_NUMBER = re.compile(EPOCH)
_STRICT_ISO = re.compile(rb"0000-00-00[T ]00:00:00(?:\.0+)?(?:Z|[-+]00:00)")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")

_START = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_FIRST_EPOCH_S, _END_EPOCH_S = 10**9, 2**32  # 2001 to 2106; any other number is not taken for a time


@lru_cache(maxsize=64)
def zone_named(name: str) -> tzinfo | None:
    """Returns the zone for a name or an offset, or None for `local`. Raises UsageError."""
    from zoneinfo import ZoneInfo

    if name == "local":
        return None
    with suppress(KeyError, ValueError, OSError):
        if found := _OFFSET.fullmatch(_OFFSETS.get(name.upper(), name)):
            offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
            if found[1] == "-":
                offset = -offset
            return timezone(offset)
        return ZoneInfo(name)
    raise UsageError(
        f"{name[:80]!r} is not a time zone that is known here.",
        "Give a name such as Europe/Berlin, an offset such as +02:00, or `local`.",
    )


def time_in_text(text: str, start: int, zone: str) -> int:
    """Returns the time that begins at `start`, or NO_TIME. `zone` is for a time that gives none, or ""."""
    if found := _WRITTEN_TIME.match(text, start):
        return _written_time(found, zone)
    if found := _ACCESS_LOG_TIME.match(text, start):
        return _access_log_time(found[0])
    if found := _EPOCH_NUMBER.match(text, start):
        return _epoch_time(found[0])
    return NO_TIME


def time_in_value(value: object, zone: str) -> int:
    """Returns the time that is the whole of a JSON value, or NO_TIME. A date alone is not a time."""
    if not isinstance(value, str | int | float):
        return NO_TIME
    text = str(value)
    if found := _WRITTEN_TIME.match(text):
        # Go and Java add the zone's name to its offset. Any other ending may be a zone that is unknown here.
        is_whole = found.end() == len(text) or found.lastgroup in ("utc", "offset", "spaced")
        if is_whole:
            return _written_time(found, zone)
        return NO_TIME
    if _ACCESS_LOG_TIME.fullmatch(text):
        return _access_log_time(text)
    if _EPOCH_NUMBER.fullmatch(text):
        return _epoch_time(text)
    return NO_TIME


def times_in_values(values: Sequence[Any], zone: str) -> list[int]:
    """Returns `time_in_value` of each. Epochs of one unit, and strict ISO 8601, take a quicker way."""
    kinds = set(map(type, values))
    if kinds == {int} and (ticks := _common_ticks(values)):
        return [value * 1000 // ticks for value in values]
    if moments := _strict_moments(values, kinds):
        times = [(moment - _START) // _MILLISECOND for moment in moments]
        if _are_in_range(times):
            return times
    return [time_in_value(value, zone) for value in values]


def extreme_times_in_values(values: Sequence[Any], zone: str) -> list[int]:
    """Returns `times_in_values`, or only the oldest and the newest if all are times and that is quicker."""
    if moments := _strict_moments(values, set(map(type, values))):
        times = [(moment - _START) // _MILLISECOND for moment in (min(moments), max(moments))]
        if _are_in_range(times):
            return times
    return times_in_values(values, zone)


def _strict_moments(values: Sequence[Any], kinds: set[type]) -> list[datetime]:
    """Returns an empty list unless all the values are valid times in strict ISO 8601."""
    if kinds == {str} and _are_strict_iso(values):
        with suppress(ValueError):
            return list(map(datetime.fromisoformat, values))
    return []


def _are_in_range(times: list[int]) -> bool:
    return min(times) > 0 and max(times) < _END_EPOCH_S * 1000


def in_milliseconds(stamps: list[int]) -> list[int]:
    """Returns the timestamps, with those that are epochs in another unit converted."""
    if not stamps or _common_ticks(stamps) == 1000:
        return stamps
    return [stamp * 1000 // (_ticks_a_second(stamp) or 1000) for stamp in stamps]


def _ticks_a_second(epoch: int) -> int:
    """Tells an epoch's unit by its size: 1 for seconds, 1000 for milliseconds and so on. 0 if it has none."""
    for ticks in (1, 10**3, 10**6, 10**9):
        if _FIRST_EPOCH_S * ticks <= epoch < _END_EPOCH_S * ticks:
            return ticks
    return 0


def _common_ticks(epochs: Sequence[int]) -> int:
    """Returns the ticks a second that all the epochs have, or 0 if they differ."""
    ticks = _ticks_a_second(min(epochs))
    if ticks == _ticks_a_second(max(epochs)):
        return ticks
    return 0


def _are_strict_iso(texts: Sequence[str]) -> bool:
    joined = "\n".join([*texts, ""]).encode().translate(_DIGITS_TO_ZERO)
    first = joined[: len(texts[0]) + 1]
    if joined == first * len(texts):  # which is usual, and saves splitting them
        joined = first
    return all(map(_STRICT_ISO.fullmatch, set(joined.split(b"\n")[:-1])))


def _written_time(found: re.Match[str], default_zone: str) -> int:
    date, hour, minutes, half, fraction = found.group("date", "hour", "minutes", "half", "fraction")
    second_ms = _second_ms(date, hour, minutes, half, _zone_of(found, default_zone))
    if second_ms == NO_TIME or not fraction:
        return second_ms
    return second_ms + int(fraction[:3].ljust(3, "0"))


@lru_cache(maxsize=256)  # neighbouring lines are often of one second
def _second_ms(date: str, hour_text: str, minutes: str, half: str | None, zone: str) -> int:
    """Returns the instant, or NO_TIME. `minutes` is like `:04` or `:04:59`, and `half` is A or P."""
    if not zone:
        return NO_TIME
    hour = int(hour_text)
    if half and hour <= 12:
        hour %= 12
        if half in "Pp":
            hour += 12
    try:
        moment = datetime.fromisoformat(f"{date.replace('/', '-')}T{hour:02}{minutes}")
        seconds = int(moment.replace(tzinfo=zone_named(zone)).timestamp())
    except (ValueError, OverflowError, OSError, UsageError):
        return NO_TIME
    if not 0 < seconds < _END_EPOCH_S:
        return NO_TIME
    return seconds * 1000


def _zone_of(found: re.Match[str], default_zone: str) -> str:
    """Returns the zone's name or offset. For one that is in doubt, that is `default_zone`, even if empty."""
    if found["utc"]:
        return "UTC"
    if found["offset"]:
        return found["offset"]
    if found["spaced"]:
        if _COUNT.match(found.string, found.start("spaced")):
            return default_zone
        return found["spaced"]
    if found["name"]:
        if found["name"] in _DOUBTFUL_ZONES:
            return default_zone
        return found["name"]
    if found["long_name"]:
        return default_zone
    return default_zone or "UTC"


@lru_cache(maxsize=64)
def _access_log_time(text: str) -> int:
    try:
        return (datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z") - _START) // _MILLISECOND
    except ValueError:
        return NO_TIME


def _epoch_time(text: str) -> int:
    found = instant_ns(text)
    if found and found < _END_EPOCH_S * 10**9:
        return found // 10**6
    return NO_TIME
