"""The one estimate of how old a subscription's oldest unread record is, with a lower and an upper bound.

K2 gives lag only in records. A lag divided by a rate is no bound, since the rate may have been anything
earlier. The bounds come from the records' timestamps, K2's metrics, and what lag did while it was watched.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import partial
from itertools import pairwise

from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.lag import TREND_HISTORY, LagSample, LagView
from k2tui.api.metrics import BUCKET_MS, Backlog
from k2tui.model import SentRecord, Subscription
from k2tui.temporary import TempResources
from k2tui.units import format_duration

METRICS_DELAY_MS = 300_000  # how late K2's metrics are taken to be

_SAMPLING_ERROR = 0.1  # the share by which the metrics' count of records may be wrong
_OLD_BACKLOG_MS = 3_600_000
_SAMPLE_RECORDS = 20


class Basis(StrEnum):
    """What an approximate figure is worked out from."""

    METRICS = "K2's metrics"
    CAPTURE = "the records' times"
    GROWTH = "how its lag changed"


class Age(Struct, frozen=True):
    """The age of a subscription's oldest unread record, when its lag was last measured."""

    least_ms: int = 0
    most_ms: int | None = None  # None if there is no upper bound
    measured_ms: int | None = None  # a figure between the bounds, from metrics or timestamps
    basis: Basis | None = None  # of `measured_ms` or, without it, of the bounds
    guess_ms: int | None = None  # only for planning and for caution: it is never shown as the age
    lost: int = 0  # unread records that have expired
    may_have_lost: bool = False  # lag counts records that the metrics do not find

    @property
    def text(self) -> str:
        """The most that can be said in a few characters, such as `~40m`, `>3h` or `<5s`, or else nothing."""
        if self.measured_ms is not None:
            return f"~{format_duration(self.measured_ms / 1000)}"
        if self.least_ms >= 60_000:
            return f">{format_duration(self.least_ms / 1000)}"
        if self.most_ms is not None:
            return f"<{format_duration(max(self.most_ms / 1000, 1))}"
        return ""


class LogStart(Struct, frozen=True):
    """What a new subscription at the earliest record showed of a stream."""

    subscriptions: Sequence[Subscription]  # with their lags at that moment
    records: int  # that the stream held, which is the new subscription's lag
    first: Sequence[SentRecord]  # the oldest few

    def lag_of(self, subscription_id: str) -> int | None:
        return next((found.lag.count for found in self.subscriptions if found.id == subscription_id), None)


async def read_log_start(
    catalogue: Catalogue, resources: TempResources, target: Target, *, sweep: bool = True
) -> LogStart | None:
    """Looks at a stream's oldest records on a temporary subscription. Returns None if K2 gives no lag."""
    client = catalogue.client(target)
    account_id = catalogue.settings.account_id
    async with resources.subscription(client, "replay", "earliest", account_id, sweep=sweep) as own:
        # The read comes first, since a subscription's lag may count expired records until it is read.
        first = await client.retry.run(partial(own.first_records, _SAMPLE_RECORDS))
        listed = await catalogue.lags(target)
    held = next((found.lag.count for found in listed if found.id == own.id), None)
    if held is None:
        return None
    return LogStart(listed, held, first)


class AgeEvidence(Struct, frozen=True):
    """What is known of a stream besides its lag. Any of it may be missing."""

    # Takes a lag, and returns the timestamp of the record that is so far from the end of the log.
    timestamp_at: Callable[[int], int | None] = lambda lag: None
    timestamps_since_ms: int | None = None  # `timestamp_at` knows every record from this time on
    backlogs: Mapping[str, Backlog] = field(default_factory=dict)  # from metrics, by subscription id
    backlogs_ms: int | None = None  # when they were fetched, if not just now
    traffic: Mapping[int, int] = field(default_factory=dict)  # from metrics: bytes in each five minutes
    log_start: LogStart | None = None
    records_per_second: float = 0  # lately
    # By subscription id: a time before which it is known to have read everything.
    read_up_to_ms: Mapping[str, int] = field(default_factory=dict)


class AgeEstimator:
    """Estimates ages for the subscriptions of one stream."""

    def __init__(self, view: LagView, evidence: AgeEvidence) -> None:
        self._view = view
        self._evidence = evidence
        self._now_ms = view.measured_ms or 0
        self._retention_ms: int | None = None
        if view.target.stream:
            self._retention_ms = 1000 * view.target.stream.retention_seconds
        self._recent = {key: samples[-TREND_HISTORY:] for key, samples in view.samples.items()}
        self._rises = {key: _total_rise(samples) for key, samples in self._recent.items()}

    def age(self, subscription: Subscription) -> Age:
        samples = self._view.samples.get(subscription.id)
        if not samples:
            return Age()
        lag = samples[-1][1]
        if lag == 0:
            return Age(most_ms=0, measured_ms=0, guess_ms=0)
        if loss := self._loss(subscription, lag):
            return loss
        if (timestamp_ms := self._evidence.timestamp_at(lag)) is not None:
            age_ms = self._since(timestamp_ms)
            return Age(age_ms, age_ms, age_ms, Basis.CAPTURE, age_ms)

        age = self._by_metrics(subscription, lag) or self._at_least(subscription, lag)
        read_up_to_ms = self.read_up_to_ms(subscription)
        if read_up_to_ms is None and age.measured_ms is None and subscription.start_at.type == "latest":
            read_up_to_ms = subscription.created_ms
        # A bound beyond the retention is of no use: the records that it allows for would have expired.
        if read_up_to_ms is not None and self._since(read_up_to_ms) < (self._retention_ms or math.inf):
            age = _with_upper_bound(age, self._since(read_up_to_ms))
        return replace(age, guess_ms=self._guess_ms(subscription, lag, age))

    def read_up_to_ms(self, subscription: Subscription) -> int | None:
        """Returns the latest time before which lag shows it to have read everything.

        If at least as many records have arrived since some time as it has unread, all of those are newer.
        """
        samples = self._recent.get(subscription.id)
        if not samples:
            return None
        lag = samples[-1][1]
        if lag == 0:
            return self._now_ms
        times = [self._evidence.read_up_to_ms.get(subscription.id)]
        # A witness is any subscription of the stream whose lag shows how many records have arrived.
        for witness in self._view.subscriptions or ():
            witnessed = self._recent.get(witness.id)
            if not witnessed:
                continue
            # A `latest` subscription has only records that arrived after it was made.
            is_new = witness.start_at.type == "latest" and witness.id != subscription.id
            is_reached = is_new and witnessed[-1][1] >= lag
            has_risen = self._rises[witness.id] >= lag
            if not (is_reached or has_risen) or _is_out_of_step(samples, witnessed):
                continue
            if is_reached:
                times.append(witness.created_ms)
            if has_risen:
                times.append(self._now_ms - round(1000 * _seconds_to_rise(witnessed, lag)))
        return max((time for time in times if time is not None), default=None)

    def unread_for_ms(self, subscription: Subscription) -> int | None:
        """Returns for how long its lag has shown no sign of reading, or None if it shows one now.

        A sign of reading is a fall, or another subscription's lag rising by more than its own.
        """
        samples = self._view.samples.get(subscription.id, [])
        run = _last_run(samples, lambda earlier, later: 0 < earlier <= later)
        if len(run) < 2:
            return None
        recent = run[-TREND_HISTORY:]
        rise = _total_rise(recent)
        for key, other in self._recent.items():
            if self._rises[key] > rise and _total_rise(other[-len(recent) :]) > rise:
                return None
        return round(1000 * (run[-1][0] - run[0][0]))

    def _since(self, time_ms: int) -> int:
        return max(self._now_ms - time_ms, 0)

    def _loss(self, subscription: Subscription, lag: int) -> Age | None:
        """Returns the age of a subscription whose lag counts more records than the stream holds."""
        start = self._evidence.log_start
        if start is None:
            return None
        lag_then = start.lag_of(subscription.id)
        if lag_then is None or not start.records < lag_then <= lag:
            return None
        oldest_ms = self._since(start.first[0].timestamp_ms) if start.first else 0
        least_ms = max(self._retention_ms or 0, oldest_ms)
        return Age(least_ms, basis=Basis.GROWTH, guess_ms=least_ms, lost=lag_then - start.records)

    def _by_metrics(self, subscription: Subscription, lag: int) -> Age | None:
        """Returns the age by K2's metrics, corrected by the newer lag, or None if they lack one."""
        backlog = self._evidence.backlogs.get(subscription.id)
        if backlog is None or (backlog.records and backlog.age_ms is None):
            return None
        age_ms = 0
        if backlog.records and backlog.age_ms:
            age_ms = backlog.age_ms
        most_ms = age_ms + self._since(self._evidence.backlogs_ms or self._now_ms)
        if lag <= backlog.records:
            # The metrics are late, so a consumer that has since read much of that backlog is less far behind.
            share = lag / backlog.records
            measured_ms = round(age_ms * share)
            least_ms = measured_ms if share >= 1 - _SAMPLING_ERROR else 0
            return Age(least_ms, most_ms, measured_ms, Basis.METRICS)

        # The records that the metrics lack are either too new for them, or older than the retention.
        if self._has_nothing_expired(subscription, lag, backlog.records, age_ms):
            if lag <= backlog.records * (1 + _SAMPLING_ERROR):
                most_ms += round(age_ms * _SAMPLING_ERROR)
            else:
                most_ms += METRICS_DELAY_MS  # it may have stopped since
            if not backlog.records:
                return Age(age_ms, most_ms, basis=Basis.METRICS)
            return Age(age_ms, most_ms, age_ms, Basis.METRICS)
        age = self._at_least(subscription, lag)
        return replace(age, least_ms=max(age.least_ms, age_ms), basis=Basis.METRICS, may_have_lost=True)

    def _has_nothing_expired(self, subscription: Subscription, lag: int, counted: int, age_ms: int) -> bool:
        """Returns whether a lag that is over the metrics' count is explained by new records alone."""
        if age_ms >= _OLD_BACKLOG_MS and lag <= counted * (1 + _SAMPLING_ERROR):
            return True
        if self._retention_ms is None:
            return False
        retained_since_ms = self._now_ms - self._retention_ms
        # If it has read records that are still retained, it is past all that have expired.
        read_before_ms = (self._evidence.backlogs_ms or self._now_ms) - age_ms - METRICS_DELAY_MS
        for start_ms, size in self._evidence.traffic.items():
            if size and retained_since_ms <= start_ms <= read_before_ms - BUCKET_MS:
                return True
        start = self._evidence.log_start
        if start is None or not start.first or start.first[0].timestamp_ms < retained_since_ms:
            return False  # K2 deletes lazily, so a stream may hold records that the metrics leave out
        lag_then = start.lag_of(subscription.id)
        return lag_then is not None and lag_then <= start.records

    def _at_least(self, subscription: Subscription, lag: int) -> Age:
        """Returns the lower bound for a subscription whose oldest unread record has not been seen."""
        ages = [Age()]
        if self._evidence.timestamps_since_ms is not None:
            ages.append(Age(self._since(self._evidence.timestamps_since_ms), basis=Basis.CAPTURE))
        start = self._evidence.log_start
        if start and start.first and start.lag_of(subscription.id) == start.records <= lag:
            ages.append(Age(self._since(start.first[0].timestamp_ms), basis=Basis.CAPTURE))
        unchanged = _last_run(self._view.samples[subscription.id], lambda earlier, later: earlier == later)
        if len(unchanged) >= 3 and self.unread_for_ms(subscription) is not None:
            ages.append(Age(round(1000 * (unchanged[-1][0] - unchanged[0][0])), basis=Basis.GROWTH))
        return max(ages, key=lambda age: age.least_ms)

    def _guess_ms(self, subscription: Subscription, lag: int, age: Age) -> int | None:
        """Returns a figure within the bounds, taking records to arrive evenly where it must."""
        if age.measured_ms is not None:
            return age.measured_ms
        start = self._evidence.log_start
        if start and start.first and start.records:
            guess_ms = self._since(start.first[0].timestamp_ms) * lag // start.records
        elif self._evidence.records_per_second:
            guess_ms = round(1000 * lag / self._evidence.records_per_second)
        elif age.basis is Basis.METRICS:
            guess_ms = age.least_ms
        else:
            return age.most_ms
        guess_ms = max(guess_ms, age.least_ms)
        if age.most_ms is not None:
            guess_ms = min(guess_ms, age.most_ms)
        return guess_ms


def _with_upper_bound(age: Age, most_ms: int) -> Age:
    """Adds an upper bound from lag. Lag is up to date, so it replaces an older figure that contradicts it."""
    if most_ms < max(age.least_ms, age.measured_ms or 0):
        return Age(most_ms=most_ms, basis=Basis.GROWTH)
    if age.most_ms is not None and age.most_ms <= most_ms:
        return age
    basis = Basis.GROWTH if age.measured_ms is None else age.basis
    return replace(age, most_ms=most_ms, basis=basis, may_have_lost=False)


def _total_rise(samples: Sequence[LagSample]) -> int:
    """Returns the sum of a lag's rises. At least so many records arrived meanwhile."""
    return sum(max(later - earlier, 0) for (_, earlier), (_, later) in pairwise(samples))


def _seconds_to_rise(samples: Sequence[LagSample], records: int) -> float:
    """Returns the shortest time, up to the last sample, in which a lag's rises add up to `records`.

    For a subscription's own lag, that is also when its falls add up to the lag that it had then.
    """
    start = len(samples) - 1
    while start and records > 0:
        records -= max(samples[start][1] - samples[start - 1][1], 0)
        start -= 1
    return samples[-1][0] - samples[start][0]


def _is_out_of_step(samples: Sequence[LagSample], witnessed: Sequence[LagSample]) -> bool:
    """Returns whether a lag rose while the witness's stood still, as when K2 caches each separately."""
    count = min(len(samples), len(witnessed))
    lags = [(own[1], other[1]) for own, other in zip(samples[-count:], witnessed[-count:], strict=True)]
    return any(later[0] > earlier[0] and later[1] == earlier[1] for earlier, later in pairwise(lags))


def _last_run(samples: Sequence[LagSample], holds: Callable[[int, int], bool]) -> Sequence[LagSample]:
    """Returns the last samples for which `holds(earlier lag, later lag)` is true at every step."""
    start = len(samples) - 1
    while start > 0 and holds(samples[start - 1][1], samples[start][1]):
        start -= 1
    return samples[start:]
