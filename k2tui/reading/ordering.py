"""Proves the order of batches that were asked for side by side, which K2 does not give.

Each proof is the same: a record cannot lie after one that is stamped more than the margin later.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from k2tui.reading.lease import Lease
from k2tui.reading.plan import MARGIN_MS
from k2tui.reading.sifting import Sifted


class Unproven(Exception):
    """Nothing proves the order of batches that hold wanted records."""


class Untrusted(Exception):
    """This stream does not behave as skipping assumes."""


def start_of(lease: Lease) -> int | None:
    return lease.head.first_ms if lease.head else None


def clusters(wave: Sequence[Lease]) -> list[list[Lease]]:
    """Splits a wave into groups in log order, as far as the batches' first timestamps can."""
    starts = {lease: start for lease in wave if (start := start_of(lease)) is not None}
    if len(starts) < len(wave):
        return [list(wave)]
    groups: list[list[Lease]] = []
    for lease in sorted(wave, key=starts.__getitem__):
        if groups and starts[lease] - starts[groups[-1][-1]] <= MARGIN_MS:
            groups[-1].append(lease)
        else:
            groups.append([lease])
    return groups


def in_log_order(cluster: Sequence[Sifted[Any]]) -> list[Sifted[Any]]:
    """The batches of a cluster that hold wanted records. The order of the others does not matter."""
    wanted = [each for each in cluster if each.wanted]
    wanted.sort(key=lambda each: each.oldest_ms + each.newest_ms)
    if any(later.newest_ms - earlier.oldest_ms <= MARGIN_MS for earlier, later in pairwise(wanted)):
        raise Unproven
    return wanted
