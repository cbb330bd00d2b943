"""Recognises what a stream does all the time, by how its values behave: bursts and scheduled jobs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import median

from k2tui.query.changes.detections import is_harmful
from k2tui.query.changes.facets import Aspect, Facet
from k2tui.query.changes.history import History

_SPIKE_SHARE, _SPIKE_RECORDS = 0.2, 5  # of a cell, which one value must have
_MOST_SET_ASIDE = 0.4  # of the cells


def runs(flags: Iterable[bool]) -> Iterator[range]:
    """Yields each run of places at which the flag is set."""
    start = 0
    for flag, run in groupby(flags):
        stop = start + len(list(run))
        if flag:
            yield range(start, stop)
        start = stop


def bursts_and_jobs(history: History) -> tuple[set[int], set[int]]:
    """Returns the starts of the cells that one user's short burst fills, and of those that a job does."""
    bursts: set[int] = set()
    jobs: set[int] = set()
    most = _MOST_SET_ASIDE * len(history.axis)
    for facet in history.facets:
        if facet.aspect is not Aspect.TYPE:
            own_bursts, own_jobs = _spiking_cells(history, facet)
            if len(bursts | own_bursts) <= most / 2:
                bursts |= own_bursts
            if len(jobs | own_jobs) <= most:
                jobs |= own_jobs
    starts = history.axis.starts
    return {starts[cell] for cell in bursts}, {starts[cell] for cell in jobs}


def _spiking_cells(history: History, facet: Facet) -> tuple[set[int], set[int]]:
    bursts: set[int] = set()
    jobs: set[int] = set()
    for value, hits in history.values(facet).items():
        if is_harmful(value):
            continue
        spikes = _spikes(history, hits)
        cells = {cell for spike in spikes for cell in spike}
        third = len(hits) / 3
        if len(spikes) >= 3 and spikes[0].start < third and spikes[-1].stop > 2 * third:
            jobs |= cells
        elif spikes and names_a_user(history, facet) and _adds_records(history, hits, cells):
            bursts |= cells
    return bursts, jobs


def _spikes(history: History, hits: Sequence[int]) -> list[range]:
    """Returns the short runs in which a value takes a good part of the stream, if it is rare otherwise."""
    if max(hits) < _SPIKE_RECORDS:
        return []
    shares = [count / (total or 1) for count, total in zip(hits, history.totals, strict=True)]
    least_share = max(_SPIKE_SHARE, 8 * median(shares))
    pairs = zip(hits, shares, strict=True)
    spikes = list(runs(count >= _SPIKE_RECORDS and share >= least_share for count, share in pairs))
    are_short = all(len(spike) < history.axis.lasting for spike in spikes)
    if median(hits) == 0:
        spikes = [_with_edges(spike, hits) for spike in spikes]
    in_spikes = sum(hits[cell] for spike in spikes for cell in spike)
    is_scattered = len(spikes) >= 3 and in_spikes < 0.8 * sum(hits)  # such runs are chance
    if are_short and not is_scattered:
        return spikes
    return []


def _with_edges(spike: range, hits: Sequence[int]) -> range:
    """Adds the cell on each side if it has the value too, since a spike seldom begins with a cell."""
    start, stop = spike.start, spike.stop
    if start > 0 and hits[start - 1]:
        start -= 1
    if stop < len(hits) and hits[stop]:
        stop += 1
    return range(start, stop)


def names_a_user(history: History, facet: Facet) -> bool:
    counted = history.counts.facets.get(facet)
    is_in_most = counted is not None and counted.records * 2 >= history.counts.counted.total()
    if facet.aspect is not Aspect.VALUE or not is_in_most or facet.is_number_in_text:
        return False
    return not history.is_message(facet) and (
        history.is_many_valued(facet) or len(history.values(facet)) >= 15
    )


def _adds_records(history: History, hits: Sequence[int], cells: set[int]) -> bool:
    """Whether the other records went on as usual. In an outage, a value takes their place."""
    others = sum(history.volumes[cell] - history.volume_of(hits[cell], cell) for cell in cells)
    nearby = history.volumes[max(min(cells) - history.axis.lasting, 0) : max(cells) + history.axis.lasting]
    return others >= 0.4 * len(cells) * median(nearby)
