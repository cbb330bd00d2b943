"""Counts the values of one field, among the matches and among all records, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from heapq import nlargest
from itertools import chain, islice
from operator import itemgetter

from msgspec import Struct

from k2tui.capture import Block, Capture, StoredBlock
from k2tui.filters import Field, Filter, compile_filter, field_values
from k2tui.model import Decoding
from k2tui.query.question import Question
from k2tui.query.sweep import Job
from k2tui.query.workers import Workers
from k2tui.units import plural

MOST_VALUES = 100_000
LONGEST_VALUE = 1000  # a longer one is counted under its start and a digest of the whole

_MOST_CHARACTERS = 5_000_000
_COUNT = itemgetter(1)


class ValueCount(Struct, frozen=True):
    value: str
    matches: int
    total: int
    cut: bool = False  # `value` is only the start of it


class Ranking(Struct, frozen=True):
    """A record counts once under each value that it holds, so an array's shares can pass 100% in sum."""

    values: tuple[ValueCount, ...] = ()
    matches: int = 0
    total: int = 0
    matches_without: int = 0  # that lack the field
    total_without: int = 0
    distinct: int = 0  # among the matches
    forgotten: bool = False  # the matches hold more values than that
    undercount: int = 0  # above 0 once rare values had to be forgotten: any count may be this much too low
    unsearched: int = 0

    @property
    def approximate(self) -> bool:
        return self.undercount > 0

    @property
    def caveats(self) -> list[str]:
        """Sentences on how the counts may be wrong."""
        caveats = []
        if self.approximate:
            which = "a count" if self.forgotten else "a count among all records"
            caveats.append(f"Too many values to keep: {which} may be up to {self.undercount:,} too low.")
        if self.unsearched:
            caveats.append(f"{plural(self.unsearched, 'record')} could not be fully searched.")
        return caveats


class _Counts:
    """Exact until it is full; then the rarer half is forgotten, as in Misra and Gries's summary."""

    def __init__(self) -> None:
        self.by_value: dict[str, int] = {}
        self.records = self.without = self.undercount = 0
        self._characters = 0

    def add(self, rows: list[tuple[str, ...]]) -> None:
        self.records += len(rows)
        self.without += rows.count(())
        if max(map(len, rows), default=0) > 1:
            rows = list(map(tuple, map(dict.fromkeys, rows)))
        counts: dict[str, int] = Counter(chain.from_iterable(rows))
        if max(map(len, counts), default=0) > LONGEST_VALUE:
            counts = {_shortened(value): count for value, count in counts.items()}
        self._include(counts)

    def merge(self, other: "_Counts") -> None:
        self.records += other.records
        self.without += other.without
        self.undercount += other.undercount
        self._include(other.by_value)

    def _include(self, counts: dict[str, int]) -> None:
        known = self.by_value
        sums = {value: known[value] + counts[value] for value in filter(known.__contains__, counts)}
        known.update(counts)
        known.update(sums)
        self._characters += sum(map(len, counts)) - sum(map(len, sums))
        while len(self.by_value) > MOST_VALUES or self._characters > _MOST_CHARACTERS:
            self._forget_rarer_half()

    def _forget_rarer_half(self) -> None:
        """Those that tie with the median go too, bar a few, or unique ids would be sorted over and over."""
        known, counts = self.by_value, sorted(self.by_value.values(), reverse=True)
        kept = max(counts.index(counts[len(counts) // 2]), len(counts) // 20)
        most_lost = counts[kept]
        above = {value: count for value, count in known.items() if count > most_lost}
        tied = (value for value, count in known.items() if count == most_lost)
        self.by_value = above | dict.fromkeys(islice(tied, kept - len(above)), most_lost)
        self.undercount += most_lost
        self._characters = sum(map(len, self.by_value))


def _shortened(value: str) -> str:
    if len(value) <= LONGEST_VALUE:
        return value
    return value[:LONGEST_VALUE] + blake2b(value.encode(errors="surrogatepass"), digest_size=16).hexdigest()


class Tally:
    """All records here means those in the filter's window, so that like is compared with like."""

    def __init__(self, field: Field, wanted: Filter, decoding: Decoding) -> None:
        self.field = field
        self.filter = wanted
        self.decoding = decoding
        self._all = _Counts()
        self._matching = self._all if wanted.is_empty else _Counts()
        self._unsearched = 0

    def add(self, block: Block, matching_rows: Sequence[int], unsearched: int = 0) -> None:
        """Counts a block, in which the filter has found `matching_rows`."""
        values = field_values(self.field, block, range(len(block)), self.decoding)
        self._unsearched += unsearched
        if self._matching is not self._all:
            self._matching.add([values[row] for row in matching_rows])
        window = self.filter.window
        if window.since_ms is not None or window.until_ms is not None:
            values = [each for each, stamp in zip(values, block.timestamps, strict=True) if stamp in window]
        self._all.add(values)

    def merge(self, other: "Tally") -> None:
        self._unsearched += other._unsearched
        self._all.merge(other._all)
        if self._matching is not self._all:
            self._matching.merge(other._matching)

    def ranking(self, limit: int | None = None) -> Ranking:
        """The values that the matches hold most often."""
        matching, everything = self._matching, self._all
        counts = matching.by_value
        top = nlargest(len(counts) if limit is None else limit, counts.items(), key=_COUNT)
        values = tuple(
            ValueCount(
                value[:LONGEST_VALUE],
                count,
                max(everything.by_value.get(value, 0), count),
                len(value) > LONGEST_VALUE,
            )
            for value, count in sorted(top, key=lambda item: (-item[1], item[0]))
        )
        return Ranking(
            values,
            matching.records,
            everything.records,
            matching.without,
            everything.without,
            len(counts),
            matching.undercount > 0,
            max(matching.undercount, everything.undercount),
            self._unsearched,
        )


def _tally_blocks(blocks: list[StoredBlock], tally: Tally) -> Tally:
    match = compile_filter(tally.filter, tally.decoding)
    for stored in blocks:
        if stored.overlaps(tally.filter.window):
            block = stored.load()
            matches = match(block)
            tally.add(block, matches.rows, matches.unsearched)
    return tally


class TopValues(Question[Tally]):
    """A tally of a whole capture, kept up to date."""

    REST_SECONDS = 0.25

    def __init__(
        self, capture: Capture, workers: Workers, field: Field, wanted: Filter, decoding: Decoding
    ) -> None:
        super().__init__(capture, workers)
        self.tally = Tally(field, wanted, decoding)

    def _job(self, blocks: list[StoredBlock]) -> Job[Tally]:
        return partial(_tally_blocks, blocks, Tally(self.tally.field, self.tally.filter, self.tally.decoding))

    def _merge(self, answer: Tally) -> None:
        self.tally.merge(answer)
