"""How far a read has come: the reader's running counts, and the frozen picture that users are shown."""

import time
from collections import deque
from enum import StrEnum

from msgspec import Struct

from k2tui.errors import K2tuiError, ServiceError
from k2tui.model import Gap, Window
from k2tui.reading.plan import SHORTEST_RETENTION_S, Plan
from k2tui.units import plural

_RATE_OVER_S = 5.0


class Phase(StrEnum):
    STARTING = "starting"
    SKIPPING = "skipping"
    REPLAYING = "replaying"
    LIVE = "live"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"


class Progress(Struct, frozen=True):
    phase: Phase = Phase.STARTING
    trouble: ServiceError | None = None  # what is being retried
    behind: bool = False  # live, but records come faster than they are read
    records: int = 0
    bytes: int = 0  # downloaded
    billed_bytes: int = 0  # an estimate of the record data asked for, skipped batches included
    rate: float = 0  # records a second, lately
    reached_ms: int | None = None  # the newest timestamp passed, also while skipping
    newest_ms: int | None = None  # that of the newest record delivered
    fraction: float | None = None  # of the skipping, and then of the replay
    seconds_left: float | None = None
    skipped_batches: int = 0
    covered: Window | None = None  # with no end while it is live and has caught up
    gaps: tuple[Gap, ...] = ()
    ending: str = ""  # why it finished, such as "reached the end of the stream"
    error: K2tuiError | None = None

    @property
    def shortfall(self) -> str:
        """Says what the records so far may lack. It is empty only when they are all that was asked for."""
        sentences = []
        if self.gaps:
            sentences.append(
                f"The read had {plural(len(self.gaps), 'gap')}: records may be missing or repeated."
            )
        if self.phase is Phase.FAILED:
            sentences.append("The read failed, so later records are left out.")
        elif self.phase is not Phase.FINISHED and (
            self.phase is not Phase.LIVE or self.behind or self.trouble
        ):
            sentences.append("The read has not reached its end, so later records are left out.")
        return " ".join(sentences)


class Meter:
    """Counts for a whole read, over however many subscriptions it takes."""

    def __init__(self, plan: Plan, retention_seconds: int | None = None) -> None:
        self._plan = plan
        self._retention_ms = 1000 * (retention_seconds or SHORTEST_RETENTION_S)
        self.phase = Phase.STARTING
        self.trouble: ServiceError | None = None
        self.behind = False
        self.records = self.bytes = self.billed_bytes = self.skipped_batches = 0
        self.gaps: tuple[Gap, ...] = ()
        self.expected_records: int | None = None
        self.began_ms: int | None = None  # by K2's clock
        self.oldest_ms: int | None = None  # in the stream
        self.reached_ms: int | None = None
        self.newest_ms: int | None = None
        self.read_to_ms: int | None = None  # all records before this have been delivered
        self._recent: deque[tuple[float, int, float | None]] = deque()  # time, records and fraction

    def enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase = phase
            self._recent.clear()
            self._sample()

    def pass_over(self, oldest_ms: int, newest_ms: int) -> None:
        self.oldest_ms = oldest_ms if self.oldest_ms is None else min(oldest_ms, self.oldest_ms)
        self.reached_ms = _later(newest_ms, self.reached_ms)
        self._sample()

    def deliver(self, records: int, newest_ms: int | None) -> None:
        self.records += records
        self.newest_ms = newest_ms

    def read_to(self, timestamp_ms: int) -> None:
        self.read_to_ms = _later(timestamp_ms, self.read_to_ms)
        self._sample()

    def snapshot(self, *, stopped: bool, ending: str, error: K2tuiError | None) -> Progress:
        phase = Phase.STOPPED if stopped else self.phase
        if error or ending:
            phase = Phase.FAILED if error else Phase.FINISHED
        running = phase is self.phase
        fraction = self._fraction()
        rate, seconds_left = self._pace(fraction) if running else (0, None)
        return Progress(
            phase=phase,
            trouble=self.trouble if running else None,
            behind=self.behind and phase is Phase.LIVE,
            records=self.records,
            bytes=self.bytes,
            billed_bytes=self.billed_bytes,
            rate=rate,
            reached_ms=self.reached_ms,
            newest_ms=self.newest_ms,
            fraction=fraction,
            seconds_left=seconds_left,
            skipped_batches=self.skipped_batches,
            covered=self._covered(open_ended=phase is Phase.LIVE and not (self.behind or self.trouble)),
            gaps=self.gaps,
            ending=ending,
            error=error,
        )

    def _sample(self) -> None:
        now = time.monotonic()
        self._recent.append((now, self.records, self._fraction()))
        while len(self._recent) > 1 and self._recent[1][0] < now - _RATE_OVER_S:
            self._recent.popleft()

    def _pace(self, fraction: float | None) -> tuple[float, float | None]:
        """Records a second, and the seconds left."""
        if not self._recent:
            return 0, None
        then, records_then, fraction_then = self._recent[0]
        elapsed = max(time.monotonic() - then, 0.5)
        rate, done = (self.records - records_then) / elapsed, fraction or 0
        gained = done - (fraction_then or 0)
        return rate, (1 - done) * elapsed / gained if gained > 0 else None

    def _fraction(self) -> float | None:
        window = self._plan.window
        if self.phase not in (Phase.SKIPPING, Phase.REPLAYING):
            return None
        if self.expected_records and window == Window() and self.phase is Phase.REPLAYING:
            return min(self.records / self.expected_records, 1)
        if self.reached_ms is None:
            return None
        span = Window(self.oldest_ms, self.began_ms)
        span &= Window(None, window.since_ms) if self.phase is Phase.SKIPPING else window
        if span.since_ms is None or span.until_ms is None or span.until_ms <= span.since_ms:
            return None
        return min(max((self.reached_ms - span.since_ms) / (span.until_ms - span.since_ms), 0), 1)

    def _covered(self, *, open_ended: bool) -> Window | None:
        if self.read_to_ms is None or self.began_ms is None:
            return None
        start = self.began_ms
        if self._plan.replay:
            if self._plan.window.since_ms is not None:
                start -= self._retention_ms  # from here on, time with no record was quiet, not expired
            if self.oldest_ms is not None:
                start = min(start, self.oldest_ms)
        covered = Window(start, None if open_ended else self.read_to_ms) & self._plan.window
        since, until = covered.since_ms, covered.until_ms
        return None if since is not None and until is not None and until <= since else covered


def _later(timestamp_ms: int, other_ms: int | None) -> int:
    return timestamp_ms if other_ms is None else max(timestamp_ms, other_ms)
