"""Writes moments and spans of time for the screen, with a date only where one is needed."""

import calendar
from datetime import UTC, tzinfo

from k2tui.model import Window
from k2tui.units import format_duration, iso

_RECENT_MS = 23 * 3_600_000  # an hour short of a day, for the night on which clocks change
_HALF_A_YEAR_MS = 182 * 86_400_000


def needs_date(timestamp_ms: int, now: int) -> bool:
    """Whether a time of day alone would be read as another day's. K2's clock may be a little ahead."""
    return not -60_000 < now - timestamp_ms < _RECENT_MS


def moment(timestamp_ms: int, zone: tzinfo | None, *, dated: bool) -> str:
    """Returns the time in a form that `since:` reads back as the same instant."""
    text = iso(timestamp_ms, zone)
    if dated or "T" not in text:
        return text
    return text[11:].removesuffix("Z")


def month_and_day(timestamp_ms: int, zone: tzinfo | None) -> str:
    """Returns a date such as `Oct 9`."""
    date, _, clock = iso(timestamp_ms, zone).partition("T")
    if not clock:
        return date  # beyond the calendar
    return f"{calendar.month_abbr[int(date[5:7])]} {int(date[8:])}"


def zone_name(timestamp_ms: int, zone: tzinfo | None) -> str:
    """Returns `UTC`, or the zone's offset at that moment."""
    if zone is UTC:
        return "UTC"
    return iso(timestamp_ms, zone)[23:]


def brief(timestamp_ms: int, zone: tzinfo | None, now: int, *, dated: bool) -> str:
    """Returns `Oct 9 12:00` if it is `dated`, and else `12:00:05`."""
    date, _, clock = iso(timestamp_ms, zone).partition("T")
    if not clock:
        return date  # beyond the calendar
    if dated:
        return f"{_day(timestamp_ms, zone, now)} {clock[:5]}"
    return clock[:8]


def span(window: Window, zone: tzinfo | None, now: int) -> str:
    """Returns both ends of a window and its zone, with a date only where it is needed."""
    since, until = window.since_ms, window.until_ms
    dated = any(end is not None and needs_date(end, now) for end in (since, until))
    start = "the start"
    if since is not None:
        start = brief(since, zone, now, dated=dated)
    name = zone_name(until or since or now, zone)
    if until is None and since is None:
        return f"{start} – now"
    if until is None:
        return f"{start} {name} – now"
    end = brief(until, zone, now, dated=dated)
    if since is not None and _day(since, zone, now) == _day(until, zone, now):
        end = end.rpartition(" ")[2]
    return f"{start} – {end} {name}"


def _day(timestamp_ms: int, zone: tzinfo | None, now: int) -> str:
    """Returns `Oct 9`, or the full date if the year is not obvious."""
    if abs(now - timestamp_ms) < _HALF_A_YEAR_MS:
        return month_and_day(timestamp_ms, zone)
    return iso(timestamp_ms, zone)[:10]


def step_text(step_ms: int | None) -> str:
    """Returns the time from one record to the next, such as `+40ms` or `+2.5s`. Timestamps may go back."""
    if step_ms is None:
        return ""
    sign = "-" if step_ms < 0 else "+"
    length_ms = abs(step_ms)
    if length_ms < 1000:
        return f"{sign}{length_ms}ms"
    if length_ms < 60_000:
        return f"{sign}{length_ms / 1000:.1f}s"
    return sign + format_duration(length_ms / 1000)
