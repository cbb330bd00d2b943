"""The state of the one account: its clock, tokens and streams."""

import sys
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from threading import RLock
from typing import Any, Literal, get_args

from k2tui.emulator.log import Deferred, Entry, Input, Log, Repeated, Segment, bytes_by_bucket, encode
from k2tui.emulator.replies import OVER_QUOTA, Refusal
from k2tui.emulator.subscription import Subscription
from k2tui.emulator.switches import Throttle

MAX_STREAMS = 20
MAX_SUBSCRIPTIONS = 100
DEFAULT_RETENTION_SECONDS = 604_800
FULL_TOKEN = "local-k2-read-write-consume-produce-token"  # it has every permission, metrics too

Permission = Literal["read", "write", "consume", "produce", "analytics"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)


class Account:
    """An account in memory."""

    id = "10ca1" + "0" * 26 + "1"
    FULL = "The local K2 is full: it keeps {size} in memory. For more, start it with --data FOLDER"

    def __init__(self, clock: Callable[[], int], seed: int) -> None:
        self.lock = RLock()  # the server's thread and its owner's both change what is here
        self.streams: dict[str, Stream] = {}
        self.tokens: dict[str, frozenset[Permission]] = {}
        self.clock_offset_ms = 0
        self._clock = clock
        self._ids = Random(seed)

    def now_ms(self) -> int:
        return self._clock() + self.clock_offset_ms

    def new_id(self) -> str:
        return self._ids.randbytes(16).hex()

    def new_log(self, stream_id: str) -> Log:
        return Log()

    @contextmanager
    def change(self) -> Iterator[None]:
        """Holds the lock. An account on disk also keeps either all that the block does, or none of it."""
        with self.lock:
            yield

    def close(self) -> None:
        """Closes the account's files. One in memory has none."""

    def issue_token(self, permissions: Iterable[Permission]) -> str:
        """Returns a token that is the same on every run, so that it can stay in a developer's .env file."""
        granted = set(permissions)
        token = "-".join(["local-k2", *sorted(granted, key=PERMISSIONS.index), "token"])
        if granted >= {"read", "write", "consume", "produce"}:
            token = FULL_TOKEN
            granted = set(PERMISSIONS)
        if "write" in granted:
            granted.add("read")
        self.tokens[token] = frozenset(granted)
        return token

    def create_stream(self, name: str, settings: dict[str, Any]) -> "Stream":
        with self.change():
            if any(stream.name.lower() == name.lower() for stream in self.streams.values()):
                raise Refusal(10201, "A stream with this name already exists")
            if len(self.streams) >= MAX_STREAMS:
                raise Refusal(OVER_QUOTA, f"An account can have at most {MAX_STREAMS} streams")
            stream = Stream(self, self.new_id(), name, settings)
            self.streams[stream.id] = stream
            return stream

    def stream(self, stream_id: str) -> "Stream":
        if stream_id not in self.streams:
            raise Refusal(10200)
        stream = self.streams[stream_id]
        stream.apply_retention()
        return stream

    def require_room(self, storage_bytes: int) -> None:
        for stream in self.streams.values():
            stream.apply_retention()
        if sum(stream.log.size for stream in self.streams.values()) >= storage_bytes:
            raise Refusal(OVER_QUOTA, self.FULL.format(size=f"{storage_bytes / 1e6:,.0f} MB"))


@dataclass(order=True, slots=True)
class _Obstacle:
    """A stall or an expiry that starts when a reader reaches a position in the log."""

    position: int
    stall_ms: int = 0
    expires: int = 0
    reached_ms: int = 0


class Stream:
    """A stream, with methods that seed and steer it directly. Any thread may call these methods."""

    def __init__(self, account: Account, stream_id: str, name: str, settings: dict[str, Any]) -> None:
        self.id = stream_id
        self.name = name
        self.settings = settings  # retention_seconds, http and worker_binding, as on the wire
        self.created_ms = self.modified_ms = account.now_ms()
        self.log = account.new_log(stream_id)
        self.loaded_files: list[str] = []  # a digest of each file whose records `serve --load` has put here
        self.intake = Throttle(slack=1)
        self.subscriptions: dict[str, Subscription] = {}  # by id
        self.is_partitioned = False
        self._obstacles: list[_Obstacle] = []  # in log order
        self._account = account

    def append(self, records: Iterable[Entry], source: Input = "http") -> None:
        records = list(records)
        with self._account.change():
            self._add(encode(records))
            self.log.count_traffic(bytes_by_bucket(records, source))

    def append_lazily(
        self, count: int, make: Callable[[], Iterable[Entry]], span_ms: range = range(0), size: int = 0
    ) -> None:
        """Appends `count` records that are made when they are read. `make` must always give the same ones.

        Metrics count them as `size` bytes over `span_ms`.
        """
        self._add(Deferred(count, make))
        self.log.spread_traffic(span_ms, size)

    def append_partitioned(self, records: Sequence[Entry], partitions: int = 2) -> None:
        """Splits `records` into partitions, stored one after another. Lag is `unsupported` from then on."""
        self.is_partitioned = True
        for partition in range(partitions):
            self.append(records[partition::partitions])

    def fill(
        self,
        count: int,
        samples: Sequence[Entry],
        since_ms: int,
        until_ms: int,
        *,
        disorder_ms: int = 0,
        numbered: bool = False,
    ) -> None:
        """Appends `count` records without storing them: `samples` in turn, stamped evenly over that time.

        Each is stamped up to `disorder_ms` early. With `numbered`, a `seq` header counts them from 0.
        """
        span_ms = range(since_ms, until_ms)
        self._add(Repeated(count, samples, span_ms, disorder_ms=disorder_ms, numbered=numbered))
        sample_bytes = sum(len(content) for _, content, _ in samples)
        self.log.spread_traffic(span_ms, count * sample_bytes // len(samples))

    def _add(self, segment: Segment) -> None:
        with self._account.change():
            self.log.add(segment, self._account.now_ms())

    def records(self, start: int = 0, stop: int = sys.maxsize) -> list[Entry]:
        """Returns the records that the stream holds between two positions."""
        with self._account.lock:
            return self.log.entries(start, min(stop, self.log.end))

    def expire(self, count: int) -> None:
        """Drops the oldest records now, as retention would."""
        with self._account.change():
            self.log.expire(self.log.first + count)

    def expire_ahead(self, position: int, count: int) -> None:
        """Makes retention overtake the first reader to reach `position`, which misses `count` records."""
        with self._account.lock:
            insort(self._obstacles, _Obstacle(position, expires=count))

    def stall(self, position: int, seconds: float) -> None:
        """Makes consumes from `position` on find nothing, for `seconds` after the first one gets there."""
        with self._account.lock:
            insort(self._obstacles, _Obstacle(position, stall_ms=round(1000 * seconds)))

    def readable_end(self, position: int) -> int:
        """Returns how far a consume from `position` can read now. Reaching an obstacle triggers it."""
        now = self._account.now_ms()
        while self._obstacles:
            obstacle = self._obstacles[0]
            if position < obstacle.position:
                return min(obstacle.position, self.log.end)
            obstacle.reached_ms = obstacle.reached_ms or now
            if now < obstacle.reached_ms + obstacle.stall_ms:
                return position
            del self._obstacles[0]
            if obstacle.expires:
                self.log.expire(obstacle.position + obstacle.expires)
                position = max(position, self.log.first)
        return self.log.end

    def apply_retention(self) -> None:
        # Age counts from storing, not from the timestamp, so that seeded history of any date can be read.
        cutoff_ms = self._account.now_ms() - 1000 * self.settings["retention_seconds"]
        self.log.expire(self.log.end_at(cutoff_ms))

    def subscribe(
        self, name: str, start_at: str = "earliest", *, age_seconds: float = 0, position: int | None = None
    ) -> Subscription:
        """Creates a subscription that has acked all before `position`, or returns the one of that name."""
        with self._account.change():
            if existing := self.subscription(name):
                if existing.start_at != start_at:
                    raise Refusal(10201, "A subscription with this name exists with another start")
                return existing
            if len(self.subscriptions) >= MAX_SUBSCRIPTIONS:
                raise Refusal(10219)
            if position is None:
                position = 0 if start_at == "earliest" else self.log.end
            created_ms = self._account.now_ms() - round(1000 * age_seconds)
            subscription = Subscription(self._account.new_id(), name, start_at, created_ms, position)
            self.subscriptions[subscription.id] = subscription
            return subscription

    def unsubscribe(self, name: str) -> None:
        with self._account.change():
            del self.subscriptions[self._named(name).id]

    def subscription(self, name: str) -> Subscription | None:
        return next((found for found in self.oldest_first() if found.name.lower() == name.lower()), None)

    def oldest_first(self) -> list[Subscription]:
        with self._account.lock:
            return sorted(self.subscriptions.values(), key=lambda subscription: subscription.created_ms)

    def names(self) -> list[str]:
        """Returns the names of the subscriptions, oldest first."""
        return [subscription.name for subscription in self.oldest_first()]

    def lag(self, name: str) -> int:
        with self._account.lock:
            return self.log.end - self._named(name).committed

    def _named(self, name: str) -> Subscription:
        if subscription := self.subscription(name):
            return subscription
        raise KeyError(name)
