"""Streams of the catalogue as sources to read: what the reader needs of one, and what a replay will cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.api.metrics import BUCKET_MS, LONGEST_RANGE_S
from k2tui.errors import ConfigError, ServiceError
from k2tui.model import Lag
from k2tui.reading import Plan, Source
from k2tui.temporary import TempResources
from k2tui.units import format_price, format_size


def source_of(catalogue: Catalogue, resources: TempResources, target: Target) -> Source:
    """Returns the stream as a `Source`, since the reader knows nothing of accounts."""

    async def lag(subscription_id: str) -> Lag:
        with suppress(ServiceError, ConfigError):  # a token with K2 Consume alone reads just as well
            for subscription in await catalogue.lags(target):
                if subscription.id == subscription_id:
                    return subscription.lag
        return Lag()

    retention = target.stream.retention_seconds if target.stream else None
    return Source(resources, catalogue.client(target), lag, catalogue.settings.account_id, retention)


class ReplayCost(Struct, frozen=True):
    """What some streams have taken in and still hold, from which a replay's size and price follow."""

    buckets: Mapping[int, int]  # bytes, by the start of each five minutes
    now_ms: int

    @classmethod
    async def of(cls, catalogue: Catalogue, targets: Sequence[Target]) -> Self | None:
        """Asks K2's metrics. Returns None without them, or if the reads need the requests that are left."""
        streams = [target.stream for target in targets if target.stream]
        if len(streams) < len(targets) or catalogue.budget.remaining <= 2 * len(targets):
            return None
        if any(stream.retention_seconds > LONGEST_RANGE_S for stream in streams):
            return None  # the metrics would leave the older records out
        now_ms = catalogue.clock.now_ms()
        oldest = {stream.id: now_ms - stream.retention_seconds * 1000 for stream in streams}
        try:
            taken = await catalogue.traffic(oldest, min(oldest.values()), now_ms)
        except (ServiceError, ConfigError):
            return None
        if taken.keys() != oldest.keys():
            return None
        buckets = Counter[int]()
        for stream_id, own in taken.items():
            buckets.update({at: size for at, size in own.items() if at + BUCKET_MS > oldest[stream_id]})
        return cls(buckets, now_ms)

    def describe(self, plan: Plan) -> str:
        """Says what the replay will download and cost. K2 bills the batches that are skipped too."""
        since = plan.window.since_ms
        until = plan.window.until_ms
        if until is None or not plan.skip:
            until = self.now_ms
        billed = self._bytes_before(until)
        skipped = 0
        if since is not None and plan.skip:
            skipped = self._bytes_before(since)
        price = format_price(billed)
        if skipped and price != format_price(billed - skipped):
            price += f", counting the {format_size(skipped)} that is skipped"
        return f"About {format_size(billed - skipped)} of records to download, by K2's metrics: {price}."

    def _bytes_before(self, end_ms: int) -> int:
        def share(start_ms: int) -> float:
            """Returns the part of a bucket that lies before `end_ms`. The last bucket ends now."""
            length_ms = max(min(BUCKET_MS, self.now_ms - start_ms), 1)
            return min(max((end_ms - start_ms) / length_ms, 0), 1)

        return round(sum(size * share(start_ms) for start_ms, size in self.buckets.items()))
