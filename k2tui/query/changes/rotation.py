"""Recognises values that rotate, by how they come and go."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from k2tui.query.changes.shifts import ShareSeries

_TELLING_ABSENCE = 8  # records that were expected of a value, and did not come


def rotates(shares: Iterable[ShareSeries], lasting: int) -> bool:
    """Whether values keep taking each other's place, as batch ids, pod names and dates do."""
    births, deaths = [], []
    has_passing_value = False
    changing = everything = 0.0
    for share in shares:
        seen = [cell for cell, count in enumerate(share.hits) if count]
        records = share.inside(0, len(share))[0]
        everything += records
        if records < _TELLING_ABSENCE:
            continue
        start, stop = seen[0], seen[-1] + 1
        usual = share.share(start, stop)
        # A value that comes in clumps, as a small tenant does, is often absent for a while.
        least_absence = 2 * max((later - earlier - 1 for earlier, later in pairwise(seen)), default=0)
        is_born = start > least_absence and usual * share.inside(0, start)[1] >= _TELLING_ABSENCE
        expected_later = usual * share.inside(stop, len(share))[1]
        is_dead = len(share) - stop > least_absence and expected_later >= _TELLING_ABSENCE
        births += [start] * is_born
        deaths += [stop] * is_dead
        has_passing_value |= is_born and is_dead
        changing += records * (is_born or is_dead)
    turnovers = min(_count_moments(births, lasting), _count_moments(deaths, lasting))
    fewest_turnovers = 3
    if has_passing_value:
        fewest_turnovers = 2
    return changing >= everything / 4 and turnovers >= fewest_turnovers


def _count_moments(cells: Sequence[int], lasting: int) -> int:
    """Counts the cells, taking those that are close to the last one counted as one."""
    moments: list[int] = []
    for cell in sorted(cells):
        if not moments or cell - moments[-1] > lasting:
            moments.append(cell)
    return len(moments)
