"""Notices when records may have expired before they were read, which K2 does not report.

An *expiry check* looks up the stream's oldest record, on a second subscription. If that is newer than the
read's place, the records in between may be lost.
"""

from k2tui.model import Gap
from k2tui.reading.plan import SHORTEST_RETENTION_S

_UNUSUAL_JUMP = 1.5  # times the longest step between records nearby


class ExpiryWatch:
    """Says when an expiry check is needed, and turns its result into a gap.

    A record's age alone is no sign of loss, since K2 deletes lazily. Among records that are past their
    retention, the signs are an unusual jump in the timestamps, and a read that has moved more slowly than
    time. If the retention is known, there is also one check when the read leaves such records.
    """

    def __init__(self, retention_seconds: int | None) -> None:
        self.place_ms: int | None = None  # all that lies before this time has been read
        self.unchecked_from_ms: int | None = None  # the first place past the retention since the last check
        self._is_retention_known = retention_seconds is not None
        self._retention_ms = 1000 * (retention_seconds or SHORTEST_RETENTION_S)
        self._last_step_ms = 0  # the longest step between records in the last batch
        self._harmless_jump_ms = 0  # the longest jump in which a check found nothing lost
        self._oldest_ms: int | None = None  # the stream's oldest timestamp, as last seen
        self._oldest_seen_at_ms = 0

    def advance(self, oldest_ms: int, newest_ms: int, longest_step_ms: int, now_ms: int) -> None:
        """Moves the place past a batch."""
        if self._oldest_ms is None:
            self._oldest_ms = oldest_ms
            self._oldest_seen_at_ms = now_ms
        if self.place_ms is None or newest_ms > self.place_ms:
            self.place_ms = newest_ms
        self._last_step_ms = longest_step_ms

    def advance_to(self, time_ms: int, now_ms: int) -> None:
        """Moves the place to a time before which no record is left to read."""
        self.advance(time_ms, time_ms, 0, now_ms)

    def reaches_retention_before(self, time_ms: int, now_ms: int) -> bool:
        """Returns whether the place is past the retention, and a later time is still within it."""
        return self.place_ms is not None and self.place_ms < now_ms - self._retention_ms <= time_ms

    def needs_check(self, next_ms: int, longest_step_ms: float, now_ms: int) -> bool:
        """Takes the oldest timestamp of the next batch, and the longest step between its records."""
        if self.place_ms is None or self._oldest_ms is None or self.place_ms >= next_ms:
            return False
        is_past_retention = self.place_ms < now_ms - self._retention_ms
        if not is_past_retention:
            return self.unchecked_from_ms is not None
        if self._is_retention_known and self.unchecked_from_ms is None:
            self.unchecked_from_ms = self.place_ms

        # Expiry moves along the log as fast as time does, so it can catch up with a slower read.
        elapsed_ms = now_ms - self._oldest_seen_at_ms
        may_be_overtaken = elapsed_ms > self.place_ms - self._oldest_ms
        usual_step_ms = max(longest_step_ms, self._last_step_ms, self._harmless_jump_ms)
        is_unusual_jump = next_ms - self.place_ms > _UNUSUAL_JUMP * usual_step_ms
        return may_be_overtaken or is_unusual_jump

    def note_check(self, next_ms: int, oldest_ms: int | None, now_ms: int) -> Gap | None:
        """Takes the stream's oldest timestamp, or None if it is empty. Returns the gap, if there is one."""
        assert self.place_ms is not None
        jump_ms = next_ms - self.place_ms
        checked_to_ms = self.place_ms if self.unchecked_from_ms is None else self.unchecked_from_ms
        self._oldest_ms = next_ms if oldest_ms is None else oldest_ms
        self._oldest_seen_at_ms = now_ms
        self.place_ms = next_ms
        self.unchecked_from_ms = None

        if oldest_ms is not None and oldest_ms <= checked_to_ms:
            self._harmless_jump_ms = max(self._harmless_jump_ms, jump_ms)
            return None
        reason = "records may have expired before they were read"
        return Gap(reason, checked_to_ms, min(self._oldest_ms, next_ms))
