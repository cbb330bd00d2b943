"""Measures K2, the link and the stream, to say how large batches should be and how many to ask for at once.

The *frontier* is the first timestamp of the furthest batch so far. A *step* is the average time between
two records. Nothing here affects which records are delivered, only how quickly.
"""

import math
from collections import deque
from typing import Any, NamedTuple

from k2tui.reading.batch import DecodedBatch
from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import Tuning

SAFE_REPLY_BYTES = 8_000_000  # a batch of about this size is not cut short by K2's limit

_MOST_REPLY_BYTES = 10_000_000
_FIRST_RECORDS = 1000  # a slow link or a slow K2 still gives these within seconds
_FEWEST_RECORDS = 10
_LONGEST_CONSUME_S = 10  # batches shrink until K2 begins a reply within this time
_LONGEST_DOWNLOAD_S = 5  # and until one crosses the link within this time
_PEEK_BYTES = 32_000  # what crosses the link before a hang-up takes effect
_FASTEST_BYTES_PER_S = 120_000_000  # about what decoding allows
_HEADROOM = 1.2  # times the concurrency that would just keep the link busy
# Concurrency ramps up by so much with each batch that K2 grants. A peek costs no memory, and little link.
_DOWNLOADS_PER_GRANT = 16
_PEEKS_PER_GRANT = 128
_CAP_LASTS_BATCHES = 100  # after so many, a count above `server_cap` is tried again


class _HeadSample(NamedTuple):
    records_before: int  # that had been granted
    newest_ms: int  # the newest first timestamp so far


class Pace:
    """What one subscription has measured so far, and the batch sizes and concurrency that follow from it."""

    def __init__(self, tuning: Tuning) -> None:
        self.max_leases: float = tuning.leases
        self.grants = 0  # batches
        self.granted_records = 0  # at most, since a batch that was not loaded counts as full
        self.has_skipped = False
        self.bytes_per_record = 0.0
        self.server_cap: int | None = None  # the count at which batches have been coming short
        self.frontier_ms: int | None = None
        self.frontier_count = 0  # the records in the frontier's batch

        self._tuning = tuning
        self._count_by_latency = float(min(_FIRST_RECORDS, tuning.batch_records))
        self._count_by_failures: float = tuning.batch_records
        self._latency_s = math.inf  # until a reply begins; a moving average
        self._least_latency_s = math.inf
        self._last_short_count = 0  # 0 if the last batch was not short
        self._cap_until_grant = 0
        self._link_samples: deque[float] = deque(maxlen=32)  # seconds a byte
        self._head_samples: deque[_HeadSample] = deque(maxlen=256)
        self._steps_ms: deque[float] = deque(maxlen=3)  # of the last batches that were loaded

    # Measurements

    def note_grant(self, lease: BatchLease, latency_s: float) -> None:
        """Takes a reply that has begun, and relaxes the limits that failures have set."""
        self.grants += 1
        self.max_leases = min(self.max_leases + 1, self._tuning.leases)
        self._count_by_failures = min(self._count_by_failures * 1.5, self._tuning.batch_records)
        if lease.was_refused or lease.is_recheck:
            return  # K2 may have read that batch earlier, so its latency means nothing
        latency_s = max(latency_s, 1e-4)
        if self._latency_s == math.inf:
            self._latency_s = latency_s
        else:
            self._latency_s = 0.8 * self._latency_s + 0.2 * latency_s
        self._least_latency_s = min(self._least_latency_s, latency_s)
        # Smaller batches do not help where every consume is slow.
        allowed_s = max(_LONGEST_CONSUME_S, 3 * self._least_latency_s)
        self._count_by_latency = max(lease.count * allowed_s / latency_s, _FEWEST_RECORDS)

    def note_head(self, lease: BatchLease, first_ms: int) -> None:
        if lease.is_alone or self.frontier_ms is None or first_ms > self.frontier_ms:
            self.frontier_ms = first_ms
            self.frontier_count = lease.count
        newest_ms = first_ms
        if self._head_samples:
            newest_ms = max(first_ms, self._head_samples[-1].newest_ms)
        self._head_samples.append(_HeadSample(self.granted_records, newest_ms))
        self.granted_records += lease.count

    def note_skip(self) -> None:
        self.has_skipped = True
        self._steps_ms.clear()  # the loaded batches are now far behind

    def note_download(self, size: int, seconds: float, concurrent_downloads: int) -> None:
        self._link_samples.append(max(seconds, 0) / concurrent_downloads / size)

    def note_batch(self, lease: BatchLease, batch: DecodedBatch[Any], *, is_at_tail: bool) -> None:
        self.granted_records -= lease.count - batch.count
        if batch.first_ms == self.frontier_ms:
            self.frontier_count = batch.count
        self.bytes_per_record = batch.size / batch.count
        if batch.count > 1:
            self._steps_ms.append((batch.newest_ms - batch.oldest_ms) / batch.count)

        # If the first batch, or two in a row, are short for no other reason, K2 has a cap of its own.
        is_short = batch.count < lease.count and batch.size < SAFE_REPLY_BYTES and not is_at_tail
        if is_short and (self._last_short_count or self.grants == 1):
            self.server_cap = max(batch.count, self._last_short_count)
            self._cap_until_grant = self.grants + _CAP_LASTS_BATCHES
        elif self.server_cap and (batch.count > self.server_cap or self.grants > self._cap_until_grant):
            self.server_cap = None
        self._last_short_count = batch.count if is_short else 0

    def use_fewer_leases(self, in_use: int) -> None:
        """Backs off, since K2 is overloaded or has no lease free."""
        self.max_leases = max(0.8 * min(self.max_leases, in_use), 1)

    def use_smaller_batches(self, count: int) -> int:
        """Backs off from a count that K2 could not serve in time, and returns the count to try next."""
        self._count_by_failures = min(self._count_by_failures, max(count / 2, _FEWEST_RECORDS))
        return min(count, int(self._count_by_failures))

    # Batch sizes

    def peek_count(self) -> int:
        """Returns the most records that K2 can serve in one batch in good time."""
        return int(min(self._count_by_latency, self._count_by_failures))

    def download_count(self, memory_bytes: float) -> int:
        """Returns the most records in a batch that is downloaded: three must fit in memory."""
        count: float = self.peek_count()
        most_bytes = min(memory_bytes / 3, _LONGEST_DOWNLOAD_S / self._seconds_per_byte)
        if self.bytes_per_record and most_bytes < _MOST_REPLY_BYTES:
            count = min(count, most_bytes / self.bytes_per_record)
        return int(max(count, 1))

    def count_that_fits(self, count: int) -> int:
        """Lowers a count to one that should come back full, since a short batch may leave a hole."""
        if self.bytes_per_record:
            count = min(count, int(SAFE_REPLY_BYTES / self.bytes_per_record))
        if self.server_cap:
            count = min(count, self.server_cap)
        return max(count, 1)

    def size_of(self, count: int) -> float:
        """Estimates the bytes in a reply."""
        return min(count * self.bytes_per_record, _MOST_REPLY_BYTES)

    # Concurrency

    def download_concurrency(self, count: int) -> int:
        """Returns how many consumes must be in flight to keep the link, or the processor, busy."""
        needed = self._concurrency(self.size_of(count))
        return min(needed, max(_DOWNLOADS_PER_GRANT * self.grants, 1))

    def peek_concurrency(self) -> int:
        needed = 2 * self._concurrency(_PEEK_BYTES)
        return max(min(needed, _PEEKS_PER_GRANT * self.grants), 4)

    def request_spacing_s(self, count: int) -> float:
        """Returns the time between requests. Sent together they would end together, and idle the link."""
        return self._server_latency_s / self.download_concurrency(count)

    def _concurrency(self, reply_bytes: float) -> int:
        if self._latency_s == math.inf or not reply_bytes:
            return 1
        transfer_s = reply_bytes * self._seconds_per_byte
        return math.ceil(_HEADROOM * self._server_latency_s / transfer_s)

    @property
    def _server_latency_s(self) -> float:
        """The latency, capped because a busy processor adds to it, and more requests would not help that."""
        return min(self._latency_s, 2 * self._least_latency_s)

    @property
    def _seconds_per_byte(self) -> float:
        """The best lately, since a download also waits whenever the processor is busy."""
        return max(min(self._link_samples, default=0), 1 / _FASTEST_BYTES_PER_S)

    # The stream's density

    def least_span_ms(self, count: int) -> float:
        """Estimates the least time that so many records span."""
        return count * min(self._recent_steps_ms(), default=0)

    def span_ms(self, count: int) -> float:
        """Estimates the most time that so many records span."""
        return count * max(self._recent_steps_ms(), default=math.inf)

    def may_reach(self, records: int, time_ms: float, share: float = 1) -> bool:
        """Returns whether so many more records may cover `share` of the way from the frontier to a time."""
        if self.frontier_ms is None or time_ms <= self.frontier_ms:
            return True
        return self.span_ms(self.frontier_count + records) >= share * (time_ms - self.frontier_ms)

    def records_until(self, time_ms: float, share: float) -> float:
        """Estimates how many more records lie within `share` of the way from the frontier to a time."""
        step_ms = self.span_ms(1)
        if self.frontier_ms is None or not step_ms:
            return math.inf
        return share * (time_ms - self.frontier_ms) / step_ms - self.frontier_count

    def _recent_steps_ms(self) -> list[float]:
        """Returns the steps of the last loaded batches and, if those are few, the step between heads."""
        steps = list(self._steps_ms)
        if len(steps) < 2 and len(self._head_samples) > 1:
            first, last = self._head_samples[0], self._head_samples[-1]
            records = max(last.records_before - first.records_before, 1)
            steps.append((last.newest_ms - first.newest_ms) / records)
        return steps
