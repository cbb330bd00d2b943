"""Decides when K2 has nothing more to send. K2 does not say so, and one empty reply proves nothing.

*Quiet* is the time for which replies have been empty since the last record. The log has ended when:

- lag was above zero, and is now zero. This is the usual end, and needs no quiet;
- lag was zero from the start, after `quiet_at_zero_lag`;
- there is no lag, after `quiet_without_lag`, or after `quiet_despite_lag` if the last batch was full.

If lag stays above zero for `quiet_despite_lag`, the read gives up, and `unread` says what may be missing.
"""

import math
from typing import NamedTuple

from k2tui.model import Lag
from k2tui.reading.plan import Tuning

_MOST_POLLS_BETWEEN_LAGS = 8


class _LagRequest(NamedTuple):
    """How things stood when a request for the lag was sent."""

    records: int
    quiet_s: float
    is_early: bool  # it was sent because the end was expected, before any empty reply


class EndEvidence:
    """Collects the batches, empty replies and lags of one subscription, and says when to ask for the lag."""

    def __init__(self, tuning: Tuning) -> None:
        self.has_first_answer = False  # to a request for the lag, even if K2 gave no figure
        self.first_lag: int | None = None
        self.is_partitioned = False
        self.has_caught_up = False  # lag was above zero, and is now zero
        self._tuning = tuning

        self._records = 0  # acked or about to be; a skipped batch counts as full
        self._quiet_s = 0.0
        self._last_empty_at: float | None = None  # None if records have come since
        self._last_batch_ms = -math.inf  # the first timestamp of the batch that lies last
        self._was_last_batch_full = False

        self._lag: int | None = None  # the last one, less the records that it was too old to know of
        self._quiet_at_lag_s: float | None = None  # when `_lag` was asked for; None if records came since
        self._was_behind = False
        self._stated_lag: int | None = None  # K2's last figure, as it gave it
        self._records_at_stated_lag = 0  # when that figure was first given

        self._request: _LagRequest | None = None  # the one in flight
        self._records_at_last_request = 0
        self._next_request_at = 0.0
        self._request_interval_s = 0.0

    @property
    def is_reached(self) -> bool:
        """Whether to stop waiting for records. If `unread` is not zero, the read is giving up."""
        if self.is_partitioned:
            return self._quiet_s >= self._tuning.quiet_without_lag
        if self.has_caught_up:
            return True
        if self._quiet_at_lag_s is None or self._last_empty_at is None:
            return False
        if self._lag == 0:
            return self._quiet_s >= self._tuning.quiet_at_zero_lag
        # The lag must have been asked for after the whole wait, since it might by then show the truth.
        return self._quiet_at_lag_s >= self._quiet_needed_s

    @property
    def unread(self) -> int:
        """The most records that are still to come by K2's lag, although its replies are empty."""
        if self._lag and self._quiet_at_lag_s:
            return self._lag
        return 0

    @property
    def silence_alone_s(self) -> float | None:
        """The quiet that shows the end, in seconds. None if lag shows it too."""
        if self.is_partitioned:
            return self._tuning.quiet_without_lag
        if self.has_caught_up or self._lag is not None:
            return None
        return self._quiet_needed_s

    @property
    def is_end_expected(self) -> bool:
        """Whether all the records that the first lag counted have come, and no lag was asked for since."""
        if not self.first_lag:
            return False
        return self._records_at_last_request < self.first_lag <= self._records

    @property
    def least_lag(self) -> int | None:
        """How many of the records that the first lag counted have surely not come yet."""
        if self.first_lag is None:
            return None
        return max(self.first_lag - self._records, 0)

    def note_records(self, count: int) -> None:
        self._records += count
        self._quiet_s = 0
        self._last_empty_at = None
        self._quiet_at_lag_s = None

    def note_fullness(self, first_ms: int, *, is_full: bool) -> None:
        """Notes whether a batch was full. The log is unlikely to end just after one that was."""
        if first_ms >= self._last_batch_ms:
            self._last_batch_ms = first_ms
            self._was_last_batch_full = is_full

    def note_empty(self, now: float, request_s: float) -> None:
        """Takes an empty reply. Time in which K2 was not being polled, as in a pause, is not quiet."""
        if self._last_empty_at is not None:
            longest_poll_s = request_s + self._tuning.poll.longest
            self._quiet_s += min(now - self._last_empty_at, longest_poll_s)
        self._last_empty_at = now

    def wants_lag(self, now: float) -> bool:
        """Returns whether to ask for the lag. It asks ever less often, since the rate limit is low."""
        if self._request or self.is_partitioned or self.is_reached:
            return False
        if self._quiet_at_lag_s is None:
            return now >= self._next_request_at
        if self._lag == 0:
            return False
        if self._lag is None:
            return self._quiet_s >= self._quiet_needed_s
        doubled_s = 2 * (self._quiet_at_lag_s + self._tuning.poll.longest)
        return self._quiet_s >= min(doubled_s, self._quiet_needed_s)

    def note_lag_asked(self, now: float) -> None:
        is_early = self.is_end_expected and self._last_empty_at is None
        self._request = _LagRequest(self._records, self._quiet_s, is_early)
        self._records_at_last_request = self._records
        if is_early:
            return
        self._next_request_at = now + self._request_interval_s
        poll_s = self._tuning.poll.longest
        doubled_s = max(2 * self._request_interval_s, poll_s)
        self._request_interval_s = min(doubled_s, _MOST_POLLS_BETWEEN_LAGS * poll_s)

    def note_lag(self, lag: Lag) -> None:
        """Takes the answer to the request that `note_lag_asked` was told of."""
        request = self._request
        assert request
        self._request = None
        if not self.has_first_answer:
            self.has_first_answer = True
            self.first_lag = lag.count
        if lag.status == "unsupported":
            self.is_partitioned = True
        if lag.count:
            self._was_behind = True
        elif lag.count == 0 and self._was_behind:
            self.has_caught_up = True
        if request.is_early:
            return  # K2's figure may trail our last ack, so anything but zero is asked for again

        count = self._corrected_for_caching(lag.count, request.records)
        if request.records != self._records:
            return  # records came while the request was in flight, so the figure is out of date
        # If the request failed, keep the figure from earlier in the same quiet.
        keeps_last_figure = lag.count is None and self._quiet_at_lag_s is not None
        if not keeps_last_figure:
            self._lag = count
        self._quiet_at_lag_s = request.quiet_s

    def _corrected_for_caching(self, count: int | None, records: int) -> int | None:
        """A figure that our acks did not move is an old one. Returns it less the records acked since."""
        if count != self._stated_lag:
            self._stated_lag = count
            self._records_at_stated_lag = records
            return count
        if not count:
            return count
        left = count - (records - self._records_at_stated_lag)
        return left if left > 0 else None  # an old figure cannot show that the lag is now zero

    @property
    def _quiet_needed_s(self) -> float:
        """The wait before the end, unless lag is zero."""
        if self._lag or self._was_last_batch_full:
            return self._tuning.quiet_despite_lag
        return self._tuning.quiet_without_lag
