"""Works out the instant that follows `since:` or `until:`."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo

from k2tui.errors import UsageError
from k2tui.units import parse_time, to_ms

CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?(?:[zZ]|[+-][0-9]{2}(?::?[0-9]{2})?)?"

_CALENDAR = range(to_ms(datetime(1, 1, 2, tzinfo=UTC)), to_ms(datetime(9999, 12, 31, tzinfo=UTC)))


def instant(text: str, now_ms: int, zone: tzinfo | None) -> int:
    """A time as --since takes it, or a time of day in `zone`, where None is the local zone."""
    moment = _latest(text, now_ms, zone) if re.fullmatch(CLOCK, text) else parse_time(text, now_ms)
    if moment not in _CALENDAR:
        raise UsageError(f"The time {text!r} is beyond the calendar.")
    return moment


def _latest(text: str, now_ms: int, zone: tzinfo | None) -> int:
    """When a clock last showed `text`. When the offset changes, a day may show it twice or never."""
    try:
        clock = time.fromisoformat(f"0{text.upper()}" if text[1] == ":" else text.upper())
    except ValueError:
        raise UsageError(f"{text!r} is not a time of day.", "Write it like 03:15 or 21:04:59.250.") from None
    zone = clock.tzinfo or zone
    today = datetime.fromtimestamp(now_ms // 1000, UTC).astimezone(zone).date()
    moments = [
        datetime.combine(today - timedelta(days), clock, zone).replace(fold=fold).astimezone(UTC)
        for days in range(3)
        for fold in (0, 1)
    ]
    shown = [to_ms(each) for each in moments if each.astimezone(zone).time() == clock.replace(tzinfo=None)]
    return max(each for each in shown if each <= now_ms)
