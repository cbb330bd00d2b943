"""The evidence that a read is complete, since K2 says neither where a log ends nor what a reader missed."""

import math
from dataclasses import dataclass

from k2tui.model import Gap, Lag
from k2tui.reading.plan import SHORTEST_RETENTION_S, Tuning

_LONGEST_LAG_WAIT = 8  # polls


class EndEvidence:
    """Weighs empty replies against lag, to say when K2 has nothing more. Silence alone is not the end."""

    def __init__(self, tuning: Tuning) -> None:
        self.first_lag: int | None = None
        self.is_partitioned = False
        self.has_answer = False
        self._tuning = tuning
        self._records = 0  # acked or about to be; a skipped batch counts as full
        self._quiet = 0.0  # seconds of empty replies since the last record
        self._empty_at: float | None = None
        self._last_batch = -math.inf, False  # the start of the batch that lies last, and whether it was full

        self._lag: int | None = None
        self._lag_quiet: float | None = None  # at which `_lag` was asked for; None if records came since
        self._was_behind = self._has_caught_up = False
        self._stated: tuple[int | None, int] = None, 0  # K2's last figure, and `_records` when it first came
        self._asking: tuple[int, float] | None = None  # `_records` and `_quiet` at the request
        self._next_ask_at = self._wait = 0.0

    @property
    def is_reached(self) -> bool:
        """Whether to stop waiting. If `unread` is not zero, it is only patience that has ended."""
        tuning = self._tuning
        if self.is_partitioned:
            return self._quiet >= tuning.quiet_without_lag
        if self._has_caught_up:
            return True
        if self._lag_quiet is None or self._empty_at is None:
            return False
        return (
            self._quiet >= tuning.quiet_at_zero_lag if self._lag == 0 else self._lag_quiet >= self._patience
        )

    @property
    def unread(self) -> int:
        """The most records that K2's lag says are still to come, while its replies are empty."""
        return (self._lag or 0) if self._lag_quiet else 0

    @property
    def silence_alone_s(self) -> float | None:
        """For how long replies were empty, if nothing but that shows the end."""
        if self.is_partitioned:
            return self._tuning.quiet_without_lag
        if self._has_caught_up or self._lag is not None:
            return None
        return self._patience

    @property
    def least_lag(self) -> int | None:
        """How many of the records that the first lag counted have surely not come yet."""
        return None if self.first_lag is None else max(self.first_lag - self._records, 0)

    def note_records(self, count: int) -> None:
        self._records += count
        self._quiet, self._empty_at, self._lag_quiet = 0, None, None

    def note_fullness(self, first_ms: int, *, is_full: bool) -> None:
        """Takes a batch. If the one that lies last was full, the log is unlikely to end just there."""
        if first_ms >= self._last_batch[0]:
            self._last_batch = first_ms, is_full

    def note_empty(self, now: float, seconds: float) -> None:
        """Takes an empty reply that took so long. Time in which K2 was not being asked does not count."""
        if self._empty_at is not None:
            self._quiet += min(now - self._empty_at, seconds + self._tuning.poll.longest)
        self._empty_at = now

    def wants_lag(self, now: float) -> bool:
        """Asks ever more seldom, since the allowance for such requests is small."""
        if self._asking or self.is_partitioned or self.is_reached:
            return False
        if self._lag_quiet is None:
            return now >= self._next_ask_at
        due = min(2 * self._lag_quiet + 2 * self._tuning.poll.longest, self._patience)
        return self._lag != 0 and self._quiet >= (due if self._lag else self._patience)

    def note_lag_asked(self, now: float) -> None:
        self._asking, self._next_ask_at = (self._records, self._quiet), now + self._wait
        poll = self._tuning.poll.longest
        self._wait = min(max(2 * self._wait, poll), _LONGEST_LAG_WAIT * poll)

    def note_lag(self, lag: Lag) -> None:
        assert self._asking
        (records, quiet), self._asking = self._asking, None
        count = lag.count
        if not self.has_answer:
            self.first_lag, self.has_answer = count, True
        self.is_partitioned |= lag.status == "unsupported"
        self._has_caught_up |= self._was_behind and count == 0
        self._was_behind |= bool(count)
        if count != self._stated[0]:
            self._stated = count, records
        elif count:  # a figure that our acks did not move is an old one
            count = max(count - (records - self._stated[1]), 0) or None
        if records == self._records:
            # That lag cannot be had now does not undo what it said during this same silence.
            was_told = count is None and lag.count is None and self._lag_quiet is not None
            self._lag, self._lag_quiet = self._lag if was_told else count, quiet

    @property
    def _patience(self) -> float:
        _, was_full = self._last_batch
        if self._lag or was_full:
            return self._tuning.quiet_despite_lag
        return self._tuning.quiet_without_lag


class ExpiryWatch:
    """Says when records may have expired ahead of the read, so that the stream's oldest must be looked at.

    Age alone is no sign, since K2 deletes lazily. The signs are a jump in the timestamps that the batches
    on either side do not explain, and a read that has moved more slowly than time. If the retention is
    known, it also looks once on leaving the records that are past it.
    """

    def __init__(self, retention_seconds: int | None) -> None:
        self.place_ms: int | None = None  # all that lies before this has been read
        self.unchecked_ms: int | None = None  # the first place past the known retention since the last look
        self._is_known = retention_seconds is not None
        self._retention_ms = 1000 * (retention_seconds or SHORTEST_RETENTION_S)
        self._step_ms = self._harmless_jump_ms = 0
        self._oldest: tuple[int, int] | None = None  # the stream's oldest timestamp, and when it was that

    def advance(self, oldest_ms: int, newest_ms: int, step_ms: int, now_ms: int) -> None:
        self._oldest = self._oldest or (oldest_ms, now_ms)
        self.place_ms = newest_ms if self.place_ms is None else max(self.place_ms, newest_ms)
        self._step_ms = step_ms

    def doubts(self, next_ms: int, step_ms: float, now_ms: int) -> bool:
        """Takes the timestamp that comes next, and the longest step between the records that follow it."""
        if self.place_ms is None or self._oldest is None or self.place_ms >= next_ms:
            return False
        if self.place_ms >= now_ms - self._retention_ms:
            return self.unchecked_ms is not None
        if self._is_known and self.unchecked_ms is None:
            self.unchecked_ms = self.place_ms
        oldest_ms, then_ms = self._oldest
        is_overtaken = now_ms - then_ms > self.place_ms - oldest_ms
        usual_ms = max(step_ms, self._step_ms, self._harmless_jump_ms)
        return is_overtaken or next_ms - self.place_ms > 1.5 * usual_ms

    def resolve(self, next_ms: int, oldest_ms: int | None, now_ms: int) -> Gap | None:
        """Takes the stream's oldest timestamp, if it has one, and returns the time that may be missing."""
        assert self.place_ms is not None
        place_ms, after_ms = self.place_ms, self.place_ms if self.unchecked_ms is None else self.unchecked_ms
        before_ms = next_ms if oldest_ms is None else oldest_ms
        self._oldest, self.place_ms, self.unchecked_ms = (before_ms, now_ms), next_ms, None
        if oldest_ms is None or oldest_ms > after_ms:
            return Gap("records may have expired before they were read", after_ms, min(before_ms, next_ms))
        self._harmless_jump_ms = max(self._harmless_jump_ms, next_ms - place_ms)
        return None


@dataclass(slots=True)
class _Suspect:
    failed_at: float
    freed_tick: int = 0  # since when it has held no batch that we know of
    probed_at: float | None = None


class WorkerIds:
    """Hands out worker ids, and keeps apart the *suspects*: those with a consume that got no answer.

    K2 may carry that out after the retry was acked, and lease a batch that nobody is reading. Asking again
    as that worker, which is called a probe, brings the batch.
    """

    def __init__(self) -> None:
        self._idle: list[str] = []
        self._made = 0
        self._suspects: dict[str, _Suspect] = {}
        self._free_suspects: dict[str, _Suspect] = {}

    @property
    def suspects(self) -> list[str]:
        return list(self._suspects)

    def is_suspect(self, worker: str) -> bool:
        return worker in self._suspects

    def take(self, last: str | None = None) -> str:
        """Returns a free id. `last` asked last, and alone, so any batch that it holds is simply the next."""
        if last and self._free_suspects.pop(last, None):
            return last
        if self._idle:
            return self._idle.pop()
        self._made += 1
        return f"k2tui-{self._made}"

    def note_unanswered(self, worker: str, now: float) -> None:
        self._suspects[worker] = _Suspect(now)

    def note_ack(self, worker: str, tick: int) -> None:
        """Notes that the worker holds no batch from `tick` on: its ack was sent, or its reply was empty."""
        if suspect := self._suspects.get(worker):
            suspect.freed_tick = tick

    def free(self, worker: str) -> None:
        if suspect := self._suspects.get(worker):
            self._free_suspects[worker] = suspect
        else:
            self._idle.append(worker)

    def due(self, now: float, lease_s: float, since: float = math.inf, pause: float = math.inf) -> str | None:
        """Returns a suspect to probe: one whose batch could soon expire, or was not probed `since`.

        With a `pause`, each is also probed at once, and then at intervals that double from that.
        """
        for worker, suspect in self._free_suspects.items():
            age, probed_at = now - suspect.failed_at, suspect.probed_at
            if probed_at is None:
                is_due = min(since, pause) < math.inf
            else:
                wait = max(pause, probed_at - suspect.failed_at)
                is_due = probed_at < since < math.inf or now - probed_at > wait
            if is_due or age > lease_s / 2:
                return worker
        return None

    def take_suspect(self, worker: str, now: float, lease_s: float) -> int:
        """Takes it for a probe, which is its last if it is old. Returns the tick since which it was free."""
        suspect = self._free_suspects.pop(worker)
        suspect.probed_at = now
        if now - suspect.failed_at > lease_s / 2:
            del self._suspects[worker]
        return suspect.freed_tick
