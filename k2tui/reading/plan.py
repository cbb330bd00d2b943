"""What to read, from where, and at what pace."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from k2tui.api import MAX_BATCH_RECORDS, Backoff, StreamClient
from k2tui.model import Lag, Window
from k2tui.temporary import TempResources

# K2 settles the order of records after stamping them. We trust no timestamp to be further out of place.
MARGIN_MS = 300_000
SHORTEST_RETENTION_S = 3600


class Plan(Struct, frozen=True):
    window: Window = Window()
    replay: bool = False  # start at the oldest record, and not at the next to come
    follow: bool = True  # go on into the tail
    skip: bool = True  # trust timestamps to say which batches need not be read


class Source(Struct, frozen=True):
    resources: TempResources
    client: StreamClient
    lag: Callable[[str], Awaitable[Lag]]  # of the subscription with this id; unknown if it cannot be had
    account_id: str | None = None
    retention_seconds: int | None = None


class MemoryBudget:
    """The bytes of replies that reads may hold at once. Reads that are given the same budget share it."""

    def __init__(self, size: int = 30_000_000) -> None:
        self.size = size


class Tuning(Struct, frozen=True):
    """Times are in seconds."""

    batch_records: int = MAX_BATCH_RECORDS
    bytes_in_flight: int = 30_000_000
    backoff: Backoff = Backoff(first=0.02, longest=3)
    patience: float = 900  # a read that is meant to end gives up on K2 after this long
    poll: Backoff = Backoff(first=0.1, longest=0.5, jitter=max)
    quiet: float = 1.1  # of empty replies ends a replay
    quiet_despite_lag: float = 10
    slow_round_trip: float = 0.01  # from here on it pays to ask for batches side by side
    sifting: float = 0.025  # about what a full batch takes
    clock: Callable[[], float] = time.time  # the wall clock, since it alone runs on while a laptop sleeps
