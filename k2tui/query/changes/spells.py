"""Separates an outage that came two or three times, so that each spell can be judged alone.

The detectors take the rest of the window for normal. With another spell in it, a spell would look like noise.
"""

from collections.abc import Iterator, Sequence
from statistics import quantiles

from k2tui.query.changes.history import History
from k2tui.query.changes.routines import runs
from k2tui.query.changes.shifts import ShareSeries

_MOST_SPELLS = 3  # what comes more often is taken for routine
_LEAST_RATIO = 10  # of a spell's share to the usual one
_EDGE_RATIO = 3  # a spell lasts while its share is within this ratio of the peak


def silent_spells(history: History) -> list[range]:
    """Returns the long runs of empty cells."""
    return [
        run for run in runs(volume == 0 for volume in history.volumes) if len(run) >= history.axis.lasting
    ]


def raised_spells(history: History, series: ShareSeries) -> list[range]:
    """Returns the long runs of cells in which the share is far above the usual one."""
    reach = history.axis.lasting // 2  # shares are averaged over so many cells on each side
    shares = [series.share(cell - reach, cell + reach + 1) for cell in range(len(series))]
    usual_share = quantiles(shares)[0]  # the lower quartile, since the spells may take half of the time
    least_share = max(max(shares) / _EDGE_RATIO, _LEAST_RATIO * usual_share)
    return [run for run in runs(share > least_share for share in shares) if len(run) >= history.axis.lasting]


def each_alone(history: History, spells: Sequence[range]) -> Iterator[History]:
    """Yields, for each spell, the history without the others. It yields nothing unless the spell repeats."""
    if not 2 <= len(spells) <= _MOST_SPELLS or sum(map(len, spells)) > len(history.axis) / 2:
        return
    starts = history.axis.starts
    for spell in spells:
        left_out: set[int] = set()
        for other in spells:
            if other != spell:  # with the cell on each side, in which it may have begun or ended
                left_out.update(starts[max(other.start - 1, 0) : other.stop + 1])
        yield history.without(left_out)
