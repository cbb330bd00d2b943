"""What to read, from where, and within what limits."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from k2tui.api import MAX_BATCH_RECORDS, Backoff, StreamClient
from k2tui.model import Lag, Window
from k2tui.temporary import TempResources

# K2 settles the order of records after stamping them. No timestamp is trusted to be closer to its place.
MARGIN_MS = 300_000
# The margin that serves where more is known, or where MARGIN_MS would stop a dense stream altogether.
CLOSE_MARGIN_MS = 30_000
SHORTEST_RETENTION_S = 3600


class Plan(Struct, frozen=True):
    window: Window = Window()
    replay: bool = False  # start at the oldest record, and not at the next to come
    follow: bool = True  # go on into the tail
    skip: bool = True  # trust timestamps to say which batches need not be read, and in what order they lie


class Source(Struct, frozen=True):
    resources: TempResources
    client: StreamClient
    lag: Callable[[str], Awaitable[Lag]]  # of the subscription with this id; unknown if it cannot be had
    account_id: str | None = None
    retention_seconds: int | None = None


class Tuning(Struct, frozen=True):
    """A read's limits and waits. Times are in seconds."""

    batch_records: int = MAX_BATCH_RECORDS
    leases: int = 120  # of K2's 128, which leaves room for consumes that are carried out late
    backoff: Backoff = Backoff(first=0.02, longest=3)
    patience: float = 900  # a read that is meant to end gives up on a request after this long
    poll: Backoff = Backoff(first=0.1, longest=0.5, jitter=max)
    # For how long replies must be empty before a replay ends. Delivery takes 7.5 s at p99.
    quiet_at_zero_lag: float = 2
    quiet_without_lag: float = 10
    quiet_despite_lag: float = 30
    clock: Callable[[], float] = time.time  # the wall clock, since it alone runs on while a laptop sleeps


class MemoryBudget:
    """The most bytes of replies that reads may hold. Those that are replaying get equal shares.

    A read takes less when less keeps it busy, and may always hold one batch, so none waits for another.
    """

    def __init__(self, size: int = 150_000_000) -> None:
        self.size = size
        self.replays: set[object] = set()

    @property
    def share(self) -> float:
        return self.size / max(len(self.replays), 1)
