"""A seek on a log that has none: reads the first bytes of each batch, and acks those that must be too old.

A batch holds nothing from `since` on if a later one starts more than the margin before `since`.
"""

import math

from k2tui.reading.lease import Lease
from k2tui.reading.ordering import Untrusted, clusters, start_of
from k2tui.reading.plan import MARGIN_MS
from k2tui.reading.progress import Meter, Phase
from k2tui.reading.waves import Waves

_FIRST_WIDTH = 12
_WIDEST = 42  # three waves, being acked, held and asked for, fit in a subscription's 128 leases


async def seek(waves: Waves, meter: Meter, since_ms: int, held: list[Lease]) -> list[list[Lease]]:
    """Goes on from the first batch. Returns those that it could not rule out, as clusters in log order."""
    cut_ms = since_ms - MARGIN_MS
    earlier: list[Lease] = []
    seen: set[int] = set()
    newest, found_nothing = -math.inf, False
    while True:
        starts = {lease: start for lease in held if (start := _usable_start(lease)) is not None}
        if not held or len(starts) < len(held):
            return clusters(earlier) + clusters(held)
        fingerprints = {lease.head.fingerprint for lease in held if lease.head}
        if min(starts.values()) < newest - MARGIN_MS / 2 or fingerprints & seen:
            raise Untrusted  # disorder near the margin, or no progress
        seen |= fingerprints
        newest = max(newest, *starts.values())

        if (witness := max((start for start in starts.values() if start < cut_ms), default=None)) is not None:
            passed = [lease for lease in held if starts[lease] < witness - MARGIN_MS]
            for lease in earlier + passed:
                lease.skip()
                # After a new start, these are batches that were delivered or counted before.
                meter.skipped_batches += not (lease.is_downloaded or meter.records)
            earlier, held = [], [lease for lease in held if lease not in passed]
            meter.enter(Phase.SKIPPING)
            meter.pass_over(min(starts.values()), witness)
        if newest >= cut_ms:
            return clusters(earlier) + clusters(held)
        width = 1 if found_nothing else _width(waves.batch_span_ms, cut_ms - newest)
        earlier = held
        held, found_nothing = await waves.lease(width, peek_before_ms=math.inf)


def _usable_start(lease: Lease) -> int | None:
    """A batch cannot be acked unread if its id comes after its records."""
    return start_of(lease) if lease.head and lease.head.batch_id else None


def _width(batch_span_ms: float | None, distance_ms: float) -> int:
    if batch_span_ms is None:
        return _FIRST_WIDTH
    batches = distance_ms / max(batch_span_ms, 1)
    # Where batches are far apart, going too far does no harm. Where they are close, it costs a new start.
    return min(math.ceil(batches + 1 if batch_span_ms > 2 * MARGIN_MS else batches / 2), _WIDEST)
