"""Times, durations, sizes and prices, to and from the text that users see."""

import math
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from datetime import time as clock_time
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise

from k2tui.errors import UsageError
from k2tui.model import Window

USD_PER_BYTE = 0.04 / 1e9
CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?(?:[zZ]|[+-][0-9]{2}(?::?[0-9]{2})?)?"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_SECOND = timedelta(seconds=1)
_SECONDS_PER_UNIT = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}
_NS_PER_UNIT = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6}
_NS_PER_UNIT |= {unit: seconds * 10**9 for unit, seconds in _SECONDS_PER_UNIT.items()}
_DURATION_PART = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{1,20}})?) ?({'|'.join(_NS_PER_UNIT)}) ?")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern}){{1,6}}")
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,12})?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# Checked before fromisoformat, which alone would read slips such as 2026-10-10:00Z or T10.5Z as other times.
_MOMENT = re.compile(
    r"\d{4}-?\d\d-?\d\d[T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)?( ?(Z|[+-]\d\d(:?[0-5]\d)?))?", re.ASCII
)
# As logs write a time, which is more freely than a user may type one.
ISO_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[Tt ]\d\d:\d\d(?::\d\d)?)?)(?:[.,](\d+))?"
    r" ?(?:[Zz]|UTC|([+-]\d\d(?::?\d\d)?)(?: [A-Z]+)?)?",
    re.ASCII,
)
_EPOCH_NUMBER = re.compile(r"([1-9]\d{9})((?:\d{3}){0,3})(?:\.(\d+))?", re.ASCII)
_LONGEST_DURATION_MS = 365_250 * 86_400_000
# The years 1 to 9999, less a few days at each end.
_CALENDAR = range(-62_135_000_000_000, 253_401_000_000_000)
_TIME_ADVICE = (
    "Give a duration ago (30m, 2h, 7d), a time of day (03:15), a date (2026-10-11), "
    "a time (2026-10-11T10:00:00Z) or an epoch (1791712800)."
)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(moment: datetime) -> int:
    """Returns the epoch in milliseconds, rounded up so that a bound between two selects the right records."""
    return -((_EPOCH - moment) // _MILLISECOND)


def in_zone(moment: datetime, zone: tzinfo | None) -> datetime:
    """Like `astimezone`, where None and a naive moment mean the local zone, for any year on any system."""
    try:
        return moment.astimezone(zone)
    except OSError:  # Windows knows the local zone only from 1970 to 3000, so its offset today is used
        local = datetime.now(UTC).astimezone().tzinfo
        return moment.replace(tzinfo=moment.tzinfo or local).astimezone(zone or local)


def duration_ns(text: str) -> Decimal | None:
    """Returns the length of a duration such as `485ms`, `1.5h`, `1h30m` or `PT1.5S`, if it is one."""
    if text.startswith("PT"):
        text = text[2:].lower()
    if not _DURATION.fullmatch(text):
        return None
    return sum(
        (Decimal(count) * _NS_PER_UNIT[unit] for count, unit in _DURATION_PART.findall(text)), Decimal()
    )


def parse_duration(text: str) -> int:
    """Returns the milliseconds in a duration that the user gave."""
    if (length := duration_ns(text.strip())) is None:
        raise UsageError(f"{text!r} is not a duration.", "Give a number and a unit, such as 30m, 2h or 7d.")
    total = int(length) // 10**6
    if total > _LONGEST_DURATION_MS:
        raise UsageError(f"{text!r} is over 1,000 years.", "Give a shorter duration.")
    return total


def parse_time(text: str, now: int, zone: tzinfo | None = UTC, file_span: Window | None = None) -> int:
    """Returns the instant meant by a duration before `now`, a date, a zoned time, an epoch or a time of day.

    A date is midnight UTC. A time of day is in `zone`, where None is the local zone. It is the last such
    time before `now` or, for a file, the last in `file_span`.
    """
    text = text.strip()
    if is_time_of_day(text):
        return _last_time_of_day(text, now, zone, file_span)
    if re.fullmatch(r"[0-9]{10} ?s|[0-9]{13} ?ms|[0-9]{16} ?[uµμ]s|[0-9]{19} ?ns", text):
        digits = text[:13] if text[:13].isdigit() else text[:10]
        raise UsageError(
            f"{text!r} would mean {int(text[:10]) // 31_557_600} years ago.",
            f"For an epoch, give the digits alone: {digits}.",
        )
    if re.fullmatch(r"[0-9]{13}", text):  # an epoch in milliseconds
        return int(text)
    if re.fullmatch(r"[0-9]{10}(\.[0-9]{1,9})?", text):  # an epoch in seconds
        return math.ceil(Decimal(text) * 1000)
    if re.fullmatch(r"[0-9.]+", text):
        raise UsageError(
            f"The time {text[:80]!r} is a bare number, but not an epoch of 10 or 13 digits.", _TIME_ADVICE
        )
    if duration_ns(text) is None:
        moment = _written_time(text)
    else:
        moment = now - parse_duration(text)
    if moment not in _CALENDAR:
        raise UsageError(f"The time {text!r} is beyond the calendar.")
    return moment


def parse_window(
    since: str | None, until: str | None, now: int, zone: tzinfo | None = UTC, file_span: Window | None = None
) -> Window:
    """Reads two times as `parse_time` does, but at 10:15 takes 10:00 to 10:30 as both today's."""
    start = end = None
    if since is not None:
        start = parse_time(since, now, zone, file_span)
    if until is not None:
        end = parse_time(until, now, zone, file_span)
    if start is not None and end is not None and end <= start and is_time_of_day(until or ""):
        following = _times_of_day(until or "", start, zone)[1]
        if following - start <= 12 * 3_600_000:  # else the two are more likely the wrong way round
            end = following
    return Window(start, end)


def instant_ns(text: str) -> int | None:
    """Returns the instant in an ISO 8601 time, which is in UTC if it has no zone, or in an epoch."""
    if found := ISO_TIME.fullmatch(text):
        clock, fraction, offset = found.groups()
        if len(clock) == 10:  # only a date
            clock += "T00"
        try:
            moment = datetime.fromisoformat(clock + (offset or "Z"))
        except ValueError:
            return None
        nanoseconds = (moment - _EPOCH) // _SECOND * 10**9
        if fraction:
            nanoseconds += int(fraction[:9].ljust(9, "0"))
        return nanoseconds
    if found := _EPOCH_NUMBER.fullmatch(text):  # in seconds, milliseconds, microseconds or nanoseconds
        return int("".join(found.groups(""))[:19].ljust(19, "0"))
    return None


def is_time_of_day(text: str) -> bool:
    return re.fullmatch(CLOCK, text.strip()) is not None


def _written_time(text: str) -> int:
    if _DATE.fullmatch(text):
        written = f"{text}T00:00Z"
    else:
        written = text.upper()
    if not _MOMENT.fullmatch(written):
        raise UsageError(f"{text!r} is not a time.", _TIME_ADVICE)
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        raise UsageError(f"{text!r} is not a time.", _TIME_ADVICE) from None
    if moment.tzinfo is None:
        raise UsageError(f"The time {text!r} has no zone.", "End it with Z for UTC, or an offset: +02:00.")
    return to_ms(moment)


def _last_time_of_day(text: str, now: int, zone: tzinfo | None, file_span: Window | None) -> int:
    """Returns the last such time before `now` or, for a file, the last in `file_span`.

    If the span has none, it is one within three hours of the span, or else the one on the span's last day.
    """
    if (
        file_span is None
        or file_span.since_ms is None
        or file_span.until_ms is None
        or file_span.until_ms not in _CALENDAR
    ):
        return _times_of_day(text, now, zone)[0]
    last, following = _times_of_day(text, file_span.until_ms - 1, zone)
    before = file_span.since_ms - last
    after = following - file_span.until_ms
    if min(before, after) < 3 * 3_600_000:
        return last if before <= after else following
    if iso(following, zone)[:10] == iso(file_span.until_ms - 1, zone)[:10]:
        return following
    return last


def _times_of_day(text: str, moment: int, zone: tzinfo | None) -> tuple[int, int]:
    """Returns when a clock showed `text` last up to `moment`, and when it does next.

    On a day when the zone's offset changes, it may show it twice or never.
    """
    text = text.strip().upper()
    padded = f"0{text}" if text[1] == ":" else text
    try:
        clock = clock_time.fromisoformat(padded)
    except ValueError:
        raise UsageError(f"{text!r} is not a time of day.", "Write it like 03:15 or 21:04:59.250.") from None
    zone = clock.tzinfo or zone
    today = in_zone(_EPOCH + moment * _MILLISECOND, zone).date()
    candidates = [
        in_zone(datetime.combine(today + timedelta(days), clock, zone).replace(fold=fold), UTC)
        for days in range(-2, 3)
        for fold in (0, 1)
    ]
    wall_clock = clock.replace(tzinfo=None)
    shown = [to_ms(instant) for instant in candidates if in_zone(instant, zone).time() == wall_clock]
    return max(ms for ms in shown if ms <= moment), min(ms for ms in shown if ms > moment)


def parse_size(text: str) -> int:
    """Returns the bytes in `512`, `100k`, `1.5MB` or `2GiB`. Like K2's limits, k is 1,000."""
    found = _SIZE.fullmatch(text.strip())
    if not found:
        raise UsageError(f"{text!r} is not a size.", "Give bytes, or a number and a unit: 100k, 2MB.")
    number, prefix, binary = found.groups()
    if not prefix:
        return int(Decimal(number))
    power = "kmgt".index(prefix.lower()) + 1
    base = 1024 if binary else 1000
    return int(Decimal(number) * base**power)


def iso(timestamp_ms: int, zone: tzinfo | None = UTC) -> str:
    """Returns `2026-10-11T10:00:00.000Z`, or with its offset in another zone. None is the local zone."""
    try:
        if zone is UTC:
            minute, rest = divmod(timestamp_ms, 60_000)
            return f"{_utc_minute(minute)}:{rest // 1000:02}.{rest % 1000:03}Z"
        return in_zone(_EPOCH + timestamp_ms * _MILLISECOND, zone).isoformat(timespec="milliseconds")
    except (OverflowError, ValueError, OSError):
        return f"{timestamp_ms}ms"  # beyond the calendar


@lru_cache(maxsize=4096)  # every line of output needs a time, and its neighbours share the minute
def _utc_minute(minute: int) -> str:
    return (_EPOCH + timedelta(minutes=minute)).isoformat()[:16]


def format_size(size: float) -> str:
    """Returns a size such as `312 B`, `1.2 kB`, `361 MB`."""
    unit = "B"
    for larger in ("kB", "MB", "GB", "TB"):
        if size < 999.5:
            break
        size /= 1000
        unit = larger
    if size < 9.95 and unit != "B":
        return f"{size:.1f} {unit}"
    return f"{size:.0f} {unit}"


def format_count(number: float) -> str:
    """Returns a count or a rate in at most four characters: `0.4`, `12`, `1.2k`, `36M`."""
    unit = ""
    for larger in "kMGT":
        if number >= 999.5:
            number /= 1000
            unit = larger
    if number >= 9.95 or (not unit and number == int(number)):
        return f"{number:.0f}{unit}"
    return f"{number:.1f}{unit}"


def format_share(share: float) -> str:
    """Returns a share from 0 to 1 as `12.5%`. Only none is `0.0%`, and only all is `100.0%`."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def sparkline(values: Sequence[float], width: int | None = None, *, least_top: float = 0) -> str:
    """Returns a bar for each value, on a scale from zero to their maximum or `least_top`.

    Past `width`, neighbours are averaged.
    """
    if width and len(values) > width:
        edges = [len(values) * bar // width for bar in range(width + 1)]
        values = [sum(values[start:end]) / (end - start) for start, end in pairwise(edges)]
    top = max([*values, least_top]) or 1
    return "".join("▁▂▃▄▅▆▇█"[math.ceil(value / top * 7)] for value in values)


def format_duration(seconds: float) -> str:
    """Returns a span in its largest whole unit, the way users type it: `45s`, `12m`, `36h`, `7d`."""
    for unit in "dhm":
        length = _SECONDS_PER_UNIT[unit]
        if seconds >= 2 * length or seconds == length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def format_price(record_bytes: int) -> str:
    """Returns K2's list price for reading so much."""
    price = record_bytes * USD_PER_BYTE
    if price < 0.005:
        return "under $0.01"
    return f"about ${price:.2f}"


def plural(count: int, noun: str) -> str:
    """Returns a count with its noun: `1 record`, `1,204 records`, `2 matches`."""
    if count != 1:
        noun += "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}"
