"""Chooses batch sizes so that one batch ends exactly where a new subscription is to start.

K2 delivers a nacked batch again whole, so a batch that reaches past the start (an *overshoot*) cannot be
undone. A first attempt estimates the distance from timestamps. A second one knows it from the first.
These are only sizes to ask for. What is acked never depends on them, since records may expire meanwhile.
"""

import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from k2tui.model import Record
from k2tui.reading.pace import Pace

_SKIP_SHARE = 0.75  # the share of the estimated distance that may be leased while skipping
_BATCH_SHARE = 0.6  # the share of the estimated distance to ask for in one batch
_DENSITY_RECORDS = 1000  # the estimate goes by so many of the last records
_MOST_SMALL_BATCHES = 20  # past this, an overshoot and a second attempt are quicker than going on
_FAR_BATCHES = 20  # a start that is further away than this is worth skipping to


class _RecordKey(NamedTuple):
    """Identifies a record from one attempt to the next."""

    timestamp_ms: int
    digest: int
    copy: int  # how many identical records came before it in its produce call


class Route:
    """What one attempt has seen before the start: the skipped batches, and then the last records."""

    def __init__(self, batch_records: int) -> None:
        self.last_records: deque[_RecordKey] = deque(maxlen=2 * batch_records)
        self._skipped: list[tuple[int, int]] = []  # each batch's first timestamp, and its count at most
        self._copies = Counter[int]()  # by digest, among the last records that share a timestamp

    def note_skipped(self, first_ms: int, count: int) -> None:
        self._skipped.append((first_ms, count))
        self.last_records.clear()  # they must be an unbroken run of the log

    def note_records(self, records: Sequence[Record]) -> None:
        for record in records:
            if not self.last_records or self.last_records[-1].timestamp_ms != record.timestamp_ms:
                self._copies.clear()
            digest = hash((record.content, *record.headers.items()))
            self.last_records.append(_RecordKey(record.timestamp_ms, digest, self._copies[digest]))
            self._copies[digest] += 1

    def skipped_after(self, time_ms: float) -> int:
        """Returns the most records that were in the skipped batches that begin after a time."""
        return sum(count for first_ms, count in self._skipped if first_ms > time_ms)


class EstimatedApproach:
    """The first attempt: takes ever smaller batches, going by the recent density of records."""

    def __init__(self, start_ms: int, batch_records: int) -> None:
        self.route = Route(batch_records)
        self._start_ms = start_ms
        self._batch_records = batch_records
        self._small_batches = 0

    @property
    def is_far(self) -> bool:
        """Whether the records that were just read show that skipping stopped too soon."""
        distance = self._distance()
        return distance is not None and distance > _FAR_BATCHES * self._batch_records

    def skip_limit(self, pace: Pace) -> float:
        """Returns how many records skipping may lease beyond its furthest batch."""
        return pace.records_until(self._start_ms, _SKIP_SHARE)

    def next_count(self) -> int:
        """Returns the size of the next batch to read."""
        if self._small_batches >= _MOST_SMALL_BATCHES:
            return self._batch_records
        count = len(self.route.last_records)  # doubles, until timestamps give a density
        distance = self._distance()
        if distance is not None:
            count = int(_BATCH_SHARE * distance)
        if count >= self._batch_records:
            return self._batch_records
        self._small_batches += 1
        return max(count, 1)

    def _distance(self) -> float | None:
        """Estimates how many records are left before the start."""
        stamps = [key.timestamp_ms for key in self.route.last_records][-_DENSITY_RECORDS:]
        if not stamps or min(stamps) == max(stamps):
            return None
        step_ms = (max(stamps) - min(stamps)) / (len(stamps) - 1)
        return (self._start_ms - max(stamps)) / step_ms


class KnownApproach:
    """The second attempt: finds its place in the route of the first, which ends exactly at the start."""

    is_far = False

    def __init__(self, known: Route, batch_records: int) -> None:
        self.route = Route(batch_records)
        self._known = known
        self._batch_records = batch_records
        self._known_from_ms = min(key.timestamp_ms for key in known.last_records)
        total = len(known.last_records)
        self._records_after = {key: total - number for number, key in enumerate(known.last_records, 1)}

    def skip_limit(self, pace: Pace) -> float:
        """Returns how many records skipping may lease beyond its furthest batch."""
        frontier_ms = -math.inf if pace.frontier_ms is None else pace.frontier_ms
        if frontier_ms >= self._known_from_ms or not self._known.skipped_after(-math.inf):
            return 0
        # Half, because a batch that was skipped may have held fewer records than were asked for.
        skipped = self._known.skipped_after(frontier_ms) / 2
        return skipped + len(self._known.last_records) - pace.frontier_count

    def next_count(self) -> int:
        """Returns the size of the next batch to read."""
        if not self.route.last_records:
            return 1  # to see where the subscription is
        # A record that is not among the known ones lies before them all.
        left = self._records_after.get(self.route.last_records[-1], len(self._known.last_records))
        return min(max(left, 1), self._batch_records)


Approach = EstimatedApproach | KnownApproach
