"""Measures K2, the link and the stream, to say how large batches should be and how many to ask for."""

import math
from collections import deque
from typing import Any

from k2tui.reading.ordering import BatchLease
from k2tui.reading.plan import Tuning
from k2tui.reading.sink import DecodedBatch

_FIRST_RECORDS = 1000  # a slow link or a slow K2 still gives these within seconds
_FEWEST_RECORDS = 10
_CONSUME_S = 10  # the longest that K2 should take to begin a reply
_DOWNLOAD_S = 5
_REPLY_BYTES = 10_000_000
SAFE_REPLY_BYTES = 8_000_000
_PEEK_BYTES = 32_000  # what crosses the link before a hang-up takes effect
_FASTEST_BYTES_PER_S = 120_000_000  # about what decoding allows
_HEADROOM = 1.2
_RAMP = 16  # requests in flight for each batch that has been granted
_FITS_FOR = 100  # batches, after which a larger count is tried again


class Pace:
    """What one subscription has measured so far, and the counts and widths that follow from it."""

    def __init__(self, tuning: Tuning) -> None:
        self.bytes_per_record = 0.0
        self.leases: float = tuning.leases  # the most to have in use
        self.fits: int | None = None  # the count at which batches have been coming short
        self.grants = 0
        self.granted_records = 0  # at most
        self.has_skipped = False
        self.frontier_ms: int | None = None  # the start of the batch that the next ones will follow

        self._tuning = tuning
        self._count = float(min(_FIRST_RECORDS, tuning.batch_records))  # as far as K2's time goes
        self._ceiling: float = tuning.batch_records  # as far as failures go
        self._quickest = self._latency = math.inf
        self._last_short = 0
        self._fits_until = 0

        self._link_samples: deque[float] = deque(maxlen=32)  # seconds a byte

        self.frontier_count = 0
        self._starts: deque[tuple[int, int]] = deque(maxlen=256)  # records granted, and the newest start
        self._steps_ms: deque[float] = deque(maxlen=3)  # between records, in the last batches loaded

    # Measurements

    def note_grant(self, lease: BatchLease, seconds: float) -> None:
        self.grants += 1
        self.leases = min(self.leases + 1, self._tuning.leases)
        self._ceiling = min(self._ceiling * 1.5, self._tuning.batch_records)
        if lease.was_refused or lease.probes_since is not None:
            return
        seconds = max(seconds, 1e-4)
        self._latency = seconds if self._latency == math.inf else 0.8 * self._latency + 0.2 * seconds
        self._quickest = min(self._quickest, seconds)
        # Smaller batches do not help where every consume is slow.
        self._count = max(lease.count * max(_CONSUME_S, 3 * self._quickest) / seconds, _FEWEST_RECORDS)

    def note_head(self, lease: BatchLease, first_ms: int) -> None:
        if lease.is_alone or self.frontier_ms is None or first_ms > self.frontier_ms:
            self.frontier_ms, self.frontier_count = first_ms, lease.count
        newest_ms = max(first_ms, self._starts[-1][1]) if self._starts else first_ms
        self._starts.append((self.granted_records, newest_ms))
        self.granted_records += lease.count

    def note_skip(self) -> None:
        self.has_skipped = True
        self._steps_ms.clear()

    def note_download(self, size: int, seconds: float, side_by_side: int) -> None:
        self._link_samples.append(max(seconds, 0) / side_by_side / size)

    def note_batch(self, lease: BatchLease, batch: DecodedBatch[Any], *, is_at_tail: bool) -> None:
        self.granted_records -= lease.count - batch.count
        if batch.first_ms == self.frontier_ms:
            self.frontier_count = batch.count
        self.bytes_per_record = batch.size / batch.count
        if batch.count > 1:
            self._steps_ms.append((batch.newest_ms - batch.oldest_ms) / batch.count)
        is_short = batch.count < lease.count and batch.size < SAFE_REPLY_BYTES and not is_at_tail
        if is_short and (self._last_short or self.grants == 1):
            self.fits, self._fits_until = max(batch.count, self._last_short), self.grants + _FITS_FOR
        elif batch.count > (self.fits or math.inf) or self.grants > self._fits_until:
            self.fits = None
        self._last_short = batch.count if is_short else 0

    def narrow(self, in_use: int) -> None:
        """Lowers the number of leases to use, since K2 is overloaded or has none free."""
        self.leases = max(0.8 * min(self.leases, in_use), 1)

    def shrink(self, count: int) -> int:
        """Returns the count to ask for after one that K2 could not serve in time."""
        self._ceiling = min(self._ceiling, max(count / 2, _FEWEST_RECORDS))
        return min(count, int(self._ceiling))

    # Sizes and widths

    def peek_count(self) -> int:
        return int(min(self._count, self._ceiling))

    def download_count(self, memory: float) -> int:
        size = min(memory / 3, _DOWNLOAD_S / self._seconds_per_byte)
        most = size / self.bytes_per_record if self.bytes_per_record and size < _REPLY_BYTES else math.inf
        return int(max(min(self.peek_count(), most), 1))

    def fitting(self, count: int) -> int:
        """Returns a count that should come back full, since a short batch may leave a hole."""
        by_size = SAFE_REPLY_BYTES / self.bytes_per_record if self.bytes_per_record else math.inf
        return int(max(min(count, by_size, self.fits or count), 1))

    def size_of(self, count: int) -> float:
        return min(count * self.bytes_per_record, _REPLY_BYTES)

    def download_width(self, count: int) -> int:
        """Returns how many requests must be with K2 to keep the link, or the processor, busy."""
        return self._width(self.size_of(count))

    def spacing(self, count: int) -> float:
        """Returns the time between requests. In a bunch they would end together, and leave the link idle."""
        return min(self._latency, 2 * self._quickest) / self.download_width(count)

    def peek_width(self) -> int:
        return max(2 * self._width(_PEEK_BYTES), 4)

    # The stream's density

    def least_span_ms(self, count: int) -> float:
        return count * min(self._recent_steps_ms(), default=0)

    def span_ms(self, count: int) -> float:
        return count * max(self._recent_steps_ms(), default=math.inf)

    def reaches(self, records: int, horizon_ms: float, boldness: float) -> bool:
        """Says whether so many more records may pass `boldness` of the way from the frontier to a time."""
        if self.frontier_ms is None or horizon_ms <= self.frontier_ms:
            return True
        return self.span_ms(self.frontier_count + records) >= boldness * (horizon_ms - self.frontier_ms)

    def records_until(self, time_ms: float, boldness: float) -> float:
        """Estimates how many more records can be asked for within `boldness` of the way to a time."""
        if self.frontier_ms is None:
            return math.inf
        step_ms = self.span_ms(1)
        if not step_ms:
            return math.inf
        return boldness * (time_ms - self.frontier_ms) / step_ms - self.frontier_count

    def _recent_steps_ms(self) -> list[float]:
        steps = list(self._steps_ms)
        if len(self._starts) > 1 and len(steps) < 2:
            (records_then, then_ms), (records, newest_ms) = self._starts[0], self._starts[-1]
            steps.append((newest_ms - then_ms) / max(records - records_then, 1))
        return steps

    @property
    def _seconds_per_byte(self) -> float:
        """The best lately, since a download also waits whenever the processor is busy."""
        return max(min(self._link_samples, default=0), 1 / _FASTEST_BYTES_PER_S)

    def _width(self, size: float) -> int:
        if self._latency == math.inf or not size:
            return 1
        # A busy processor lengthens every reply, and more requests would only lengthen them further.
        latency = min(self._latency, 2 * self._quickest)
        return min(math.ceil(_HEADROOM * latency / (size * self._seconds_per_byte)), _RAMP * self.grants)
