"""A stream's recent traffic, from K2's metrics, a live capture or the growth of lag."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, Self

from msgspec import Struct

from k2tui.account.age import METRICS_DELAY_MS, Basis
from k2tui.account.lag import LagView
from k2tui.api.metrics import BUCKET_MS
from k2tui.capture import Capture
from k2tui.errors import FileError
from k2tui.units import format_count, format_duration, format_size, sparkline

BARS = 12
HOUR_MS = BARS * BUCKET_MS

_SHORTEST_SPAN_MS = 10_000
_ENOUGH_FOR_A_RATE = 20  # records
_SHORTEST_SILENCE_MS = 300_000
_BUSY_PERIODS = 4  # a stream was busy if it took records in so many periods running


class LiveCapture(NamedTuple):
    """A capture that holds every record of its stream from `since_ms` up to now."""

    capture: Capture
    since_ms: int

    def timestamp_at(self, lag: int, measured_ms: int) -> int | None:
        """Returns the timestamp of the record that was `lag` from the end at `measured_ms`, if held."""
        with suppress(FileError):
            row = self.capture.first_row_from(measured_ms) - lag
            if row >= self.capture.first_row:
                return self.capture.record(row).timestamp_ms
        return None


class Traffic(Struct, frozen=True):
    levels: Sequence[float] = ()  # oldest first
    summary: str = ""
    basis: Basis | None = None
    taken: str = ""  # how much came in the last hour, such as `993` or `1.2 MB`; empty if nothing did
    silent_ms: int | None = None  # for how long a stream that was busy has taken nothing

    @classmethod
    def from_metrics(cls, buckets: Mapping[int, int], now_ms: int) -> Self:
        """`buckets` holds the bytes in each five minutes, by their start."""
        current_ms = now_ms - now_ms % BUCKET_MS
        levels = [buckets.get(start_ms, 0) for start_ms in range(current_ms - HOUR_MS, current_ms, BUCKET_MS)]
        unfinished = buckets.get(current_ms, 0)
        size = sum(levels) + unfinished
        # The unfinished bucket would look like a drop in traffic, so it is drawn only if nothing else is.
        if not any(levels):
            levels = [*levels[1:], unfinished]
        summary = f"about {format_size(size)} in the last hour"
        taken = format_size(size) if size else ""
        return cls(levels, summary, Basis.METRICS, taken, _silence_in_metrics(buckets, now_ms))

    @classmethod
    def from_capture(cls, live: LiveCapture, now_ms: int) -> Self:
        span_ms = min(now_ms - live.since_ms, HOUR_MS)
        if span_ms < _SHORTEST_SPAN_MS:
            return cls()
        levels = _counts(live.capture, now_ms - span_ms, now_ms, BARS)
        count = format_count(sum(levels))
        summary = f"{count} records in the last {format_duration(span_ms / 1000)}"
        taken = count if any(levels) else ""
        return cls(levels, summary, Basis.CAPTURE, taken, _silence_in_capture(live, now_ms))

    @classmethod
    def from_growth(cls, view: LagView) -> Self:
        """Returns the traffic shown by the lag that grows fastest and never falls."""
        best = cls()
        best_rate = 0.0
        for history in view.samples.values():
            samples = history[-BARS - 1 :]
            if len(samples) < 2:
                continue
            levels = [(lag - before) / (at - then) for (then, before), (at, lag) in pairwise(samples)]
            rate = (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
            if min(levels) >= 0 and rate > best_rate:
                best_rate = rate
                best = cls(levels, f"at least {format_count(rate)} records a second", Basis.GROWTH)
        return best

    def bars(self, width: int) -> str:
        """Returns a sparkline, after a ~ if it is an estimate."""
        if not self.levels:
            return sparkline((), width)
        mark = "" if self.basis is Basis.METRICS else "~"
        # Steady traffic is drawn low, so that a surge stands out and the rows of a list do not touch.
        mean = sum(self.levels) / len(self.levels)
        top = max(3 * mean, 1.2 * max(self.levels))
        return mark + sparkline(self.levels, width - len(mark), least_top=top)


def _counts(capture: Capture, since_ms: int, until_ms: int, periods: int) -> list[int]:
    """Returns the number of records in each of so many equal periods."""
    span_ms = until_ms - since_ms
    edges = [capture.first_row_from(since_ms + span_ms * period // periods) for period in range(periods + 1)]
    return [end - start for start, end in pairwise(edges)]


def _silence_in_metrics(buckets: Mapping[int, int], now_ms: int) -> int | None:
    """Returns the least time for which a stream has been silent, if it took records steadily until then."""
    busy = sorted(start_ms for start_ms, size in buckets.items() if size)
    if not busy:
        return None
    silent_ms = now_ms - (busy[-1] + BUCKET_MS)
    last_hour = [start_ms for start_ms in busy if start_ms > busy[-1] - HOUR_MS]
    has_no_gap = last_hour[-1] - last_hour[0] == (len(last_hour) - 1) * BUCKET_MS
    if (
        has_no_gap
        and len(last_hour) >= _BUSY_PERIODS
        and silent_ms >= _SHORTEST_SILENCE_MS + METRICS_DELAY_MS
    ):
        return silent_ms
    return None


def _silence_in_capture(live: LiveCapture, now_ms: int) -> int | None:
    """Returns how long a stream has been silent, if its rate until then would have brought many records."""
    if live.capture.span is None:
        return None
    oldest_ms, newest_ms = live.capture.span
    silent_ms = now_ms - newest_ms
    since_ms = max(oldest_ms, newest_ms - silent_ms)
    if silent_ms < _SHORTEST_SILENCE_MS or newest_ms - since_ms < 60_000:
        return None
    counts = _counts(live.capture, since_ms, newest_ms + 1, _BUSY_PERIODS)
    expected = sum(counts) * silent_ms / (newest_ms - since_ms)
    if all(counts) and expected >= _ENOUGH_FOR_A_RATE:
        return silent_ms
    return None
