"""How far a read has come: the running counts, which steer nothing, and the picture that users are shown."""

import time
from collections import deque
from collections.abc import Sequence
from enum import StrEnum
from functools import reduce
from operator import and_

from msgspec import Struct

from k2tui.errors import K2tuiError, ServiceError
from k2tui.model import Gap, Window
from k2tui.reading.plan import SHORTEST_RETENTION_S, Plan
from k2tui.units import plural

# Why a read has ended.
END_OF_STREAM = "reached the end of the stream"
THE_PRESENT = "reached the moment that it began"
END_OF_WINDOW = "reached the end of the window"
END_OF_FILE = "reached the end of the file"
THE_LIMIT = "reached the limit"
THE_SILENCE = "gave up waiting for K2"

_RATE_OVER_S = 5.0


class Phase(StrEnum):
    """From the least advanced to the most."""

    FAILED = "failed"
    STOPPED = "stopped"
    STARTING = "starting"
    SKIPPING = "skipping"
    REPLAYING = "replaying"
    LIVE = "live"
    FINISHED = "finished"

    @property
    def has_ended(self) -> bool:
        """Whether the read is over for good. A stopped one can resume."""
        return self in (Phase.FINISHED, Phase.FAILED)


class Progress(Struct, frozen=True):
    phase: Phase = Phase.STARTING
    trouble: ServiceError | None = None  # what is being retried
    behind: bool = False  # live, but records come faster than they are read
    unread: int = 0  # replies are empty, although lag says that so many records may be left
    records: int = 0
    bytes: int = 0  # downloaded
    billed_bytes: int = 0  # the record data asked for. That of skipped batches is an estimate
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
    caveat: str = ""  # says so if the end rests on silence alone. Unlike a shortfall, that is no failure

    @property
    def is_loading(self) -> bool:
        """Whether it is getting on with past records. A read that is being retried may never finish."""
        return self.phase in (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING) and not self.trouble

    @property
    def shortfall(self) -> str:
        """Says what the records so far may lack. It is empty only when they are all that was asked for."""
        sentences = []
        if gaps := len(self.gaps):
            sentences.append(f"The read had {plural(gaps, 'gap')}: records may be missing or repeated.")
        has_caught_up = self.phase is Phase.LIVE and not (self.behind or self.trouble)
        if self.phase is Phase.FAILED:
            sentences.append("The read failed, so later records are left out.")
        elif self.phase is not Phase.FINISHED and not has_caught_up:
            sentences.append("The read has not reached its end, so later records are left out.")
        return " ".join(sentences)

    @classmethod
    def total(cls, reads: Sequence["Progress"]) -> "Progress":
        """Returns several reads as one, which has come as far as the least advanced of them."""
        if len(reads) <= 1:
            return reads[0] if reads else cls()
        phase = min((read.phase for read in reads), key=list(Phase).index)
        slowest = [read for read in reads if read.phase is phase]
        windows = [read.covered for read in reads if read.covered]
        reached = [read.reached_ms for read in slowest if read.reached_ms is not None]
        endings = dict.fromkeys(read.ending for read in reads)
        return cls(
            phase=phase,
            trouble=next((read.trouble for read in reads if read.trouble), None),
            behind=any(read.behind for read in reads),
            unread=sum(read.unread for read in reads),
            records=sum(read.records for read in reads),
            bytes=sum(read.bytes for read in reads),
            billed_bytes=sum(read.billed_bytes for read in reads),
            rate=sum(read.rate for read in reads),
            reached_ms=min(reached, default=None),
            newest_ms=max((read.newest_ms for read in reads if read.newest_ms is not None), default=None),
            fraction=min((read.fraction for read in slowest if read.fraction is not None), default=None),
            seconds_left=max((read.seconds_left or 0 for read in slowest), default=0) or None,
            skipped_batches=sum(read.skipped_batches for read in reads),
            covered=_unless_empty(reduce(and_, windows)) if windows else None,
            gaps=tuple(gap for read in reads for gap in read.gaps),
            ending=" or ".join(endings) if phase is Phase.FINISHED else "",
            error=next((read.error for read in reads if read.error), None),
            caveat=next((read.caveat for read in reads if read.caveat), ""),
        )


class Meter:
    """Counts for a whole read, over however many subscriptions it takes."""

    def __init__(self, plan: Plan, retention_seconds: int | None = None) -> None:
        self._plan = plan
        self._retention_ms = 1000 * (retention_seconds or SHORTEST_RETENTION_S)
        self.phase = Phase.STARTING
        self.trouble: ServiceError | None = None
        self.behind = False
        self.caveat = ""
        self.records = self.bytes = self.billed_bytes = self.skipped_batches = self.unread = 0
        self.gaps: tuple[Gap, ...] = ()
        self.expected_records: int | None = None
        self.began_ms: int | None = None  # by K2's clock
        self.created_ms: int | None = None  # of the latest subscription
        self.newest_ms: int | None = None
        self.read_to_ms: int | None = None  # all records before this have been delivered
        self._oldest_ms: int | None = None  # in the stream
        self._reached_ms: int | None = None
        self._recent: deque[tuple[float, int, float | None]] = deque()  # time, records and fraction

    def enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase = phase
            self._recent.clear()
            self._sample()

    def note_created(self, created_ms: int) -> None:
        self.began_ms, self.created_ms = self.began_ms or created_ms, created_ms

    def deliver(self, records: int, newest_ms: int | None) -> None:
        self.records += records
        self.newest_ms = newest_ms

    def advance(self, read_to_ms: int | None, passed: tuple[int, int] | None = None) -> None:
        if passed:
            oldest_ms, newest_ms = passed
            self._oldest_ms = oldest_ms if self._oldest_ms is None else min(oldest_ms, self._oldest_ms)
            self._reached_ms = _later(newest_ms, self._reached_ms)
            if self.began_ms is not None and newest_ms > self.began_ms:
                self.caveat = ""  # the tail has come to new records, so none before them was held back
        if read_to_ms is not None:
            self.read_to_ms = _later(read_to_ms, self.read_to_ms)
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
            unread=self.unread if running else 0,
            records=self.records,
            bytes=self.bytes,
            billed_bytes=self.billed_bytes,
            rate=rate,
            reached_ms=self._reached_ms,
            newest_ms=self.newest_ms,
            fraction=fraction,
            seconds_left=seconds_left,
            skipped_batches=self.skipped_batches,
            covered=self._covered(open_ended=phase is Phase.LIVE and not (self.behind or self.trouble)),
            gaps=self.gaps,
            ending=ending,
            error=error,
            caveat=self.caveat,
        )

    def _sample(self) -> None:
        now = time.monotonic()
        self._recent.append((now, self.records, self._fraction()))
        while len(self._recent) > 1 and self._recent[1][0] < now - _RATE_OVER_S:
            self._recent.popleft()

    def _pace(self, fraction: float | None) -> tuple[float, float | None]:
        """Returns the records a second, and the seconds left."""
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
        if self._reached_ms is None:
            return None
        span = Window(self._oldest_ms, self.began_ms)
        span &= Window(None, window.since_ms) if self.phase is Phase.SKIPPING else window
        if span.since_ms is None or span.until_ms is None or span.until_ms <= span.since_ms:
            return None
        return min(max((self._reached_ms - span.since_ms) / (span.until_ms - span.since_ms), 0), 1)

    def _covered(self, *, open_ended: bool) -> Window | None:
        if self.read_to_ms is None or self.began_ms is None:
            return None
        start = self.began_ms
        if self._plan.replay:
            if self._plan.window.since_ms is not None:
                start -= self._retention_ms  # from here on, time with no record was quiet, not expired
            if self._oldest_ms is not None:
                start = min(start, self._oldest_ms)
        return _unless_empty(Window(start, None if open_ended else self.read_to_ms) & self._plan.window)


def _unless_empty(window: Window) -> Window | None:
    since, until = window.since_ms, window.until_ms
    return None if since is not None and until is not None and until <= since else window


def _later(timestamp_ms: int, other_ms: int | None) -> int:
    return timestamp_ms if other_ms is None else max(timestamp_ms, other_ms)
