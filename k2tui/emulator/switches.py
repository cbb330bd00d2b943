"""The ways in which the local K2 can be made slow, odd or broken while it runs."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from random import Random
from threading import Event
from typing import Literal

from k2tui.emulator.calls import Route
from k2tui.emulator.replies import Reply


class Hold:
    """A request that takes effect, and whose reply waits for `release`."""

    def __init__(self) -> None:
        self.reached = Event()
        self.released = Event()

    def release(self) -> None:
        self.released.set()


@dataclass(frozen=True, slots=True)
class Late:
    """A request that gets a proxy's 504 at once, and that K2 carries out afterwards.

    That is `seconds` later or, without them, as soon as the same worker has acked a batch.
    """

    seconds: float | None = None


# A code is refused with no effect, but 10212 stores the records first. A Reply is sent as it is.
# html: a proxy's 502.  dropped: the connection closes, with no effect.  lost: it closes after the effect.
# cut: it closes half-way through the reply.  empty, short: a consume gives none, or half, of what it could.
# silent: the connection stays open and nothing ever comes, with no effect.
Fault = int | Literal["html", "dropped", "lost", "cut", "silent", "empty", "short"] | Reply | Hold | Late

_SUBSCRIPTION_ROUTES: tuple[Route, ...] = (
    *("create_subscription", "list_subscriptions", "get_subscription", "delete_subscription"),
    *("consume", "ack", "nack", "extend"),
)
_ONLY_ON_CONSUME = (10216, 10217)


@dataclass(slots=True)
class Switches:
    random: Random

    latency: float = 0  # seconds a round trip, give or take 20%; a new connection costs two more
    mbit: float = 0  # the speed of one link that all replies share; 0 is unlimited
    delays: dict[Route, float] = field(default_factory=dict)  # seconds between the effect and the reply
    down: bool = False  # every connection is dropped

    faults: float = 0  # the share of requests to `fault_routes` that meet one of `fault_kinds`
    fault_kinds: Sequence[Fault] = (10211, 10214, 10216, 10217, "html", "dropped", "lost", "cut")
    fault_routes: Collection[Route] = _SUBSCRIPTION_ROUTES

    short_batches: float = 0  # the share of new batches that hold fewer records than they could
    empty_batches: float = 0  # the share of consumes that find nothing, although there is more
    batch_records: int = 10_000
    batch_bytes: int = 10_000_000  # of JSON
    read_seconds: float = 0  # to read a new batch from storage, give or take 50%
    record_seconds: float = 0  # and more for each record in it
    reserves: bool = False  # a consume holds all that it asked for while it reads, then gives back the rest
    whole_repeats: bool = True  # a nacked or expired batch comes again whole, whatever `max_records` is
    lease_seconds: float = 300
    delivery_delay: float = 0  # seconds from storing a record until a consume can find it
    records_first: bool = False  # a batch's id follows its records, as JSON allows
    gzip: bool = False  # replies are compressed for clients that accept it
    chunked: bool = False  # replies state no length

    lag: Literal["available", "unavailable", "unsupported", "missing"] = "available"
    lag_excess: int = 0  # added to every lag, which is only an upper bound
    lag_cache_seconds: float = 0  # a subscription's lag is measured again only when it is this old
    metrics: bool = True  # without them, the GraphQL API is not found
    metrics_delay_seconds: float = 0  # traffic newer than this is not counted yet
    metrics_range_seconds: int = 2_592_000  # the longest range that a query may ask for
    accounts: Literal["listed", "empty", "refused"] = "listed"
    page_size: int = 100  # the most rows in a page, whatever was asked for
    request_limit: int = 1200  # to the control plane, in five minutes
    storage_bytes: int = 10_000_000_000
    write_rate: float = 30_000_000  # bytes of content a second that a stream takes; 0 is unlimited

    scripts: defaultdict[Route, deque[Fault | None]] = field(default_factory=lambda: defaultdict(deque))

    def chance(self, share: float) -> bool:
        return share > 0 and self.random.random() < share

    def next_fault(self, route: Route) -> Fault | None:
        if self.down:
            return "dropped"
        if script := self.scripts.get(route):
            return script.popleft()
        if route not in self.fault_routes or not self.chance(self.faults):
            return None
        kinds = [kind for kind in self.fault_kinds if route == "consume" or kind not in _ONLY_ON_CONSUME]
        return self.random.choice(kinds) if kinds else None


class Throttle:
    """Paces the bytes of all callers to one rate. After a pause, `slack` seconds' worth may pass at once."""

    def __init__(self, slack: float) -> None:
        self._slack = slack
        self._free_at = float("-inf")

    def delay(self, size: int, bytes_a_second: float) -> float:
        """Returns the seconds until `size` more bytes have passed. A rate of 0 is unlimited."""
        if not bytes_a_second:
            return 0
        now = time.monotonic()
        self._free_at = max(self._free_at, now - self._slack) + size / bytes_a_second
        return max(self._free_at - now, 0)
