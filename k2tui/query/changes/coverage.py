"""Decides the time over which each stream is compared, from its read and from where its records lie."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from k2tui.model import Gap, Window
from k2tui.query.changes.axis import Coverage
from k2tui.query.changes.counting import StreamCounts

_SAME_START = 0.05  # of a span: streams that begin within so much of each other began together
_STRAY_SHARE = 0.01  # of a file's records, which may lie far from the rest without stretching its time


class StreamRead(NamedTuple):
    counts: StreamCounts
    covered: Window | None  # None if only its records say what time it covers, as in a plain file
    gaps: Sequence[Gap] = ()


def coverages(reads: Mapping[str, StreamRead], window: Window) -> dict[str, Coverage]:
    """Returns the coverage within `window` of each stream that has any."""
    spans = {name: _record_span(read.counts) for name, read in reads.items() if read.counts.records}
    ordinary = [span for name, span in spans.items() if not reads[name].counts.has_dead_letters]
    found = {}
    for name, (counts, covered, gaps) in reads.items():
        if covered and covered.since_ms is not None and covered.until_ms is not None:
            since_ms, until_ms = covered.since_ms, covered.until_ms
            if ordinary and not counts.has_dead_letters:
                # Time before the first record of any stream more likely lacks history than traffic.
                since_ms = max(since_ms, min(first for first, _ in ordinary))
        elif name in spans:
            since_ms, until_ms = _shared_span(spans[name], ordinary, has_dead_letters=counts.has_dead_letters)
        else:
            continue
        since_ms = max(since_ms, window.since_ms or since_ms)
        until_ms = min(until_ms, window.until_ms or until_ms)
        if since_ms < until_ms:
            found[name] = Coverage(since_ms, until_ms, tuple(_unread(gap) for gap in gaps))
    return found


def _unread(gap: Gap) -> Window:
    if gap.after_ms is not None and gap.before_ms is not None:
        return Window(*sorted([gap.after_ms, gap.before_ms]))
    return Window(gap.after_ms, gap.before_ms)


def _record_span(counts: StreamCounts) -> tuple[int, int]:
    """Returns the time of the records, without a few whose times are far from all the others."""
    starts = sorted(counts.records)
    most_strays = _STRAY_SHARE * counts.records.total()
    while len(starts) > 2:
        jumps = [later - earlier for earlier, later in pairwise(starts)]
        split = jumps.index(max(jumps)) + 1
        fewer, more = sorted([starts[:split], starts[split:]], key=len)
        if max(jumps) < 0.8 * sum(jumps) or sum(map(counts.records.__getitem__, fewer)) > most_strays:
            break
        starts = more
    return max(starts[0], counts.span[0]), min(starts[-1] + counts.width_ms, counts.span[1] + 1)


def _shared_span(
    own: tuple[int, int], others: Sequence[tuple[int, int]], *, has_dead_letters: bool
) -> tuple[int, int]:
    """Lends a stream the time of others that were plainly saved with it, so that its silence can show."""
    since_ms, until_ms = own
    for first_ms, last_ms in others:
        began_together = abs(own[0] - first_ms) <= _SAME_START * (last_ms - first_ms)
        if has_dead_letters and first_ms <= own[0] <= last_ms:
            since_ms, until_ms = min(since_ms, first_ms), max(until_ms, last_ms)
        elif began_together:
            until_ms = max(until_ms, last_ms)
    return since_ms, until_ms
