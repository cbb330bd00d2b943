"""Puts the state of a read into words. Each function gives its parts with the most important first."""

from collections.abc import Sequence
from datetime import tzinfo

from textual.content import Content

from k2tui.capture import Capture
from k2tui.reading import Phase, Progress
from k2tui.tui.text import MUTED, progress_bar, safe
from k2tui.tui.times import brief, needs_date, span
from k2tui.units import format_duration, format_price, format_size, plural

_QUIET_AFTER_MS = 10_000
_WARNING = "$text-warning"
_COSTLY_BYTES = 2_500_000_000  # ten cents; from there on, the price is shown however narrow the window
_STATES = {
    Phase.STARTING: ("○ starting", MUTED),
    Phase.SKIPPING: ("» skipping", "$text-secondary"),
    Phase.REPLAYING: ("► replaying", "$text-secondary"),
    Phase.STOPPED: ("■ stopped", _WARNING),
    Phase.FINISHED: ("✓ finished", "$text-success"),
    Phase.FAILED: ("✗ failed", "$text-error"),
}


def state(progress: Progress, now: int) -> list[Content]:
    """Each state has a word and a sign of its own, so that colour is never needed."""
    age = None
    newest = []
    if progress.newest_ms is not None:
        age = max(now - progress.newest_ms, 0)
        newest.append(safe(f"newest {_age(age)} ago", MUTED))
    rate = [_rate(progress.rate)] if progress.rate else []
    if progress.trouble:
        return [safe("↻ reconnecting", f"bold {_WARNING}"), *newest]
    if progress.unread:
        return [
            safe("… waiting", f"bold {_WARNING}"),
            safe(f"K2 is silent, with up to {progress.unread:,} unread"),
        ]
    if progress.phase is not Phase.LIVE:
        words, colour = _STATES[progress.phase]
        return [safe(words, f"bold {colour}"), *rate]
    if progress.behind:
        return [safe("▲ behind", f"bold {_WARNING}"), *rate, *newest]
    if age is None or (age > _QUIET_AFTER_MS and not progress.rate):
        return [safe("○ quiet", "bold $text-success"), *(newest or [safe("no record yet", MUTED)])]
    return [safe("● live", "bold $text-success"), *rate, *newest]


def advance(progress: Progress, zone: tzinfo | None, now: int) -> list[Content]:
    """How far a replay has come."""
    parts = [progress_bar(progress.fraction or 0)]
    if progress.seconds_left is not None:
        parts.append(safe(f"{format_duration(progress.seconds_left)} left"))
    if progress.reached_ms is not None:
        reached = brief(progress.reached_ms, zone, now, dated=needs_date(progress.reached_ms, now))
        parts.append(safe(f"at {reached}"))
    if progress.phase is Phase.SKIPPING:
        skipped = safe(f"{plural(progress.skipped_batches, 'older batch')} skipped", MUTED)
        return [*parts[:2], safe(format_price(progress.billed_bytes)), *parts[2:], skipped]
    return [*parts, _cost(progress), safe(plural(progress.records, "record"), MUTED)]


def coverage(
    progress: Progress, captures: Sequence[Capture], zone: tzinfo | None, now: int, failed: int = 0
) -> list[Content]:
    """What the captures hold, what they lack, and what they cost. `failed` counts the reads that failed."""
    working = len(captures) - failed
    some_failed = failed > 0 and working > 0
    if progress.covered is None:
        covers = "Covers nothing yet"
        if progress.phase is Phase.FINISHED and progress.records:
            covers = "The records have no times"
    elif len(captures) == 1:
        covers = f"Covers {span(progress.covered, zone, now)}"
    elif some_failed:
        verb = "covers" if working == 1 else "cover"
        covers = f"{working} of {len(captures)} {verb} {span(progress.covered, zone, now)}"
    else:
        covers = f"All cover {span(progress.covered, zone, now)}"
    held = [safe(covers)]
    if some_failed:
        held.append(safe(f"{failed} failed", "bold $text-error"))
    if gaps := sum(len(capture.gaps) for capture in captures):
        held.append(safe(plural(gaps, "gap"), f"bold {_WARNING}"))
    if dropped := sum(capture.first_row for capture in captures):
        held.append(safe(f"{dropped:,} dropped", f"bold {_WARNING}"))
    cost = [_cost(progress)] if progress.billed_bytes else []
    if progress.billed_bytes >= _COSTLY_BYTES:
        held.append(safe(format_price(progress.billed_bytes)))
        cost = [safe(_read(progress), MUTED)]
    parts = [safe(" · ", MUTED).join(held), *cost]
    if progress.skipped_batches:
        parts.append(safe(f"{plural(progress.skipped_batches, 'older batch')} skipped", MUTED))
    return parts


def _read(progress: Progress) -> str:
    return f"{format_size(progress.bytes)} read"


def _cost(progress: Progress) -> Content:
    return safe(f"{_read(progress)} ({format_price(progress.billed_bytes)})", MUTED)


def _age(milliseconds: int) -> str:
    if milliseconds < 9950:
        return f"{milliseconds / 1000:.1f}s"
    return format_duration(milliseconds / 1000)


def _rate(rate: float) -> Content:
    if rate < 9.95:
        return safe(f"{rate:.1f}/s", MUTED)
    return safe(f"{rate:,.0f}/s", MUTED)
