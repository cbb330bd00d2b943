"""A read's running counts, from which its `Progress` is made. They never affect what is read."""

import time
from collections import deque
from typing import NamedTuple

from k2tui.errors import K2tuiError, ServiceError
from k2tui.model import Gap, Window
from k2tui.reading.plan import SHORTEST_RETENTION_S, Plan
from k2tui.reading.progress import Phase, Progress, unless_empty

_RATE_OVER_S = 5.0


class _Sample(NamedTuple):
    taken_at: float
    records: int
    fraction: float | None


class Meter:
    """Counts for a whole read, over however many subscriptions it takes. `Progress` explains the counts."""

    def __init__(self, plan: Plan, retention_seconds: int | None = None) -> None:
        self.phase = Phase.STARTING
        self.trouble: ServiceError | None = None
        self.behind = False
        self.caveat = ""
        self.unread = 0
        self.records = 0
        self.bytes = 0
        self.billed_bytes = 0
        self.skipped_batches = 0
        self.gaps: tuple[Gap, ...] = ()
        self.expected_records: int | None = None  # the subscription's first lag
        self.began_ms: int | None = None  # when the first subscription was created, by K2's clock
        self.created_ms: int | None = None  # when the latest one was
        self.newest_ms: int | None = None  # of the records delivered
        self.read_to_ms: int | None = None  # all records before this time have been delivered

        self._plan = plan
        self._retention_ms = 1000 * (retention_seconds or SHORTEST_RETENTION_S)
        self._oldest_ms: int | None = None  # of the batches passed, delivered or not
        self._reached_ms: int | None = None  # the newest of those
        self._samples: deque[_Sample] = deque()

    def enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase = phase
            self._samples.clear()
            self._take_sample()

    def note_created(self, created_ms: int) -> None:
        self.began_ms = self.began_ms or created_ms
        self.created_ms = created_ms

    def deliver(self, records: int, newest_ms: int | None) -> None:
        self.records += records
        self.newest_ms = newest_ms

    def advance(self, read_to_ms: int | None, passed: tuple[int, int] | None = None) -> None:
        """Takes the time up to which all is delivered, and the oldest and newest timestamps of a batch."""
        if passed:
            oldest_ms, newest_ms = passed
            if self._oldest_ms is None or oldest_ms < self._oldest_ms:
                self._oldest_ms = oldest_ms
            if self._reached_ms is None or newest_ms > self._reached_ms:
                self._reached_ms = newest_ms
            if self.began_ms is not None and newest_ms > self.began_ms:
                self.caveat = ""  # the read has come to new records, so no stall is hiding older ones
        if read_to_ms is not None and (self.read_to_ms is None or read_to_ms > self.read_to_ms):
            self.read_to_ms = read_to_ms
        self._take_sample()

    def snapshot(self, *, stopped: bool, ending: str, error: K2tuiError | None) -> Progress:
        phase = self.phase
        if error:
            phase = Phase.FAILED
        elif ending:
            phase = Phase.FINISHED
        elif stopped:
            phase = Phase.STOPPED
        is_running = phase is self.phase
        is_keeping_up = phase is Phase.LIVE and not (self.behind or self.trouble)
        fraction = self._fraction()
        rate, seconds_left = self._rate_and_time_left(fraction) if is_running else (0, None)
        return Progress(
            phase=phase,
            trouble=self.trouble if is_running else None,
            behind=self.behind and phase is Phase.LIVE,
            unread=self.unread if is_running else 0,
            records=self.records,
            bytes=self.bytes,
            billed_bytes=self.billed_bytes,
            rate=rate,
            reached_ms=self._reached_ms,
            newest_ms=self.newest_ms,
            fraction=fraction,
            seconds_left=seconds_left,
            skipped_batches=self.skipped_batches,
            covered=self._covered(is_open_ended=is_keeping_up),
            gaps=self.gaps,
            ending=ending,
            error=error,
            caveat=self.caveat,
        )

    def _take_sample(self) -> None:
        """Keeps the samples of the last few seconds, and one from before them."""
        now = time.monotonic()
        self._samples.append(_Sample(now, self.records, self._fraction()))
        while len(self._samples) > 1 and self._samples[1].taken_at < now - _RATE_OVER_S:
            self._samples.popleft()

    def _rate_and_time_left(self, fraction: float | None) -> tuple[float, float | None]:
        """Returns the records a second, and the seconds left."""
        if not self._samples:
            return 0, None
        oldest = self._samples[0]
        elapsed_s = max(time.monotonic() - oldest.taken_at, 0.5)
        rate = (self.records - oldest.records) / elapsed_s
        done = fraction or 0
        gained = done - (oldest.fraction or 0)
        if gained <= 0:
            return rate, None
        return rate, (1 - done) * elapsed_s / gained

    def _fraction(self) -> float | None:
        """Returns how much of the present phase is done: by records for a whole replay, or else by time."""
        window = self._plan.window
        if self.phase not in (Phase.SKIPPING, Phase.REPLAYING):
            return None
        if self.expected_records and window == Window() and self.phase is Phase.REPLAYING:
            return min(self.records / self.expected_records, 1)
        if self._reached_ms is None:
            return None
        phase_window = Window(None, window.since_ms) if self.phase is Phase.SKIPPING else window
        span = Window(self._oldest_ms, self.began_ms) & phase_window
        if span.since_ms is None or span.until_ms is None or span.until_ms <= span.since_ms:
            return None
        fraction = (self._reached_ms - span.since_ms) / (span.until_ms - span.since_ms)
        return min(max(fraction, 0), 1)

    def _covered(self, *, is_open_ended: bool) -> Window | None:
        """Returns the time for which every record has been delivered, apart from gaps."""
        if self.read_to_ms is None or self.began_ms is None:
            return None
        since_ms = self.began_ms
        if self._plan.replay:
            if self._plan.window.since_ms is not None:
                since_ms -= self._retention_ms  # nothing this recent has expired, even if no record is there
            if self._oldest_ms is not None:
                since_ms = min(since_ms, self._oldest_ms)
        until_ms = None if is_open_ended else self.read_to_ms
        return unless_empty(Window(since_ms, until_ms) & self._plan.window)
