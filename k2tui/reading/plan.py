"""What to read, from where, and within what limits."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from k2tui.api import MAX_BATCH_RECORDS, Backoff, StreamClient
from k2tui.files import connection_limit
from k2tui.model import Lag, Window
from k2tui.temporary import TempResources

# K2 decides the order of records after stamping them, so timestamps may be out of order by this much.
MARGIN_MS = 300_000
# A smaller margin, for batches whose every timestamp is known, and for streams too dense for MARGIN_MS.
CLOSE_MARGIN_MS = 30_000
SHORTEST_RETENTION_S = 3600  # assumed when the stream's own is unknown


class Plan(Struct, frozen=True):
    """What the user asked to read."""

    window: Window = Window()
    replay: bool = False  # start at the oldest record, and not at the next to come
    follow: bool = True  # go on to read new records as they come
    skip: bool = True  # use timestamps to skip batches, and to order batches that are fetched side by side


class Source(Struct, frozen=True):
    """The stream to read."""

    resources: TempResources
    client: StreamClient
    lag: Callable[[str], Awaitable[Lag]]  # takes a subscription's id; an unknown lag if it cannot be had
    account_id: str | None = None
    retention_seconds: int | None = None


class Tuning(Struct, frozen=True):
    """A read's limits and waits. Times are in seconds."""

    batch_records: int = MAX_BATCH_RECORDS
    leases: int = 120  # of K2's 128, which leaves room for consumes that are carried out late
    backoff: Backoff = Backoff(first=0.02, longest=3)  # between the tries of a request that fails
    patience: float = 900  # a read that does not follow gives up on a failing request after this long
    poll: Backoff = Backoff(first=0.1, longest=0.5, jitter=max)  # between consumes that find nothing
    # For how long replies must be empty before a replay ends. Delivery takes 7.5 s at p99.
    quiet_at_zero_lag: float = 2
    quiet_without_lag: float = 10
    quiet_despite_lag: float = 30  # also without lag, if the last batch was full
    clock: Callable[[], float] = time.time  # the wall clock, since it keeps running while a laptop sleeps


class MemoryBudget:
    """The most bytes of replies that all reads together may hold. Those that are replaying share it equally.

    A read may always hold one batch, whatever its share, so no read waits for another.
    They share the connections that may be in use in the same way.
    """

    def __init__(self, size: int = 150_000_000) -> None:
        self.size = size
        self._connections = connection_limit()
        self.replays: set[object] = set()

    @property
    def share(self) -> float:
        return self.size / max(len(self.replays), 1)

    @property
    def connection_share(self) -> int:
        return max(self._connections // max(len(self.replays), 1), 1)
