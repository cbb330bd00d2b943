"""Summarises any number of numbers in bounded memory: exact extremes and sum, and close percentiles."""

import math
import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Context, Decimal, localcontext
from itertools import accumulate
from operator import mul

from msgspec import Struct

from k2tui.units import duration_ns, plural

MEASURES = ("min", "p50", "p95", "p99", "max", "mean", "sum")

# JSON's numbers, as far as a float can hold them.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?(?:[eE][-+]?[01]?[0-9]{1,2})?")
_MAY_BE_DURATION = re.compile(r"[-0-9P].{0,40}[smhdnSMH]")  # the n ends `min`
_EXACT = Context(prec=60)
_MANTISSA_BITS = 52


class NumberSummary(Struct, frozen=True):
    """Percentiles are interpolated, as by SQL's `quantile_cont`. The other figures are always exact."""

    count: int
    min: Decimal
    p50: Decimal
    p95: Decimal
    p99: Decimal
    max: Decimal
    mean: Decimal
    sum: Decimal
    error: float  # the share of its size by which a percentile may be off

    def is_approximate(self, measure: str) -> bool:
        return bool(self.error) and measure.startswith("p")

    def as_json(self) -> dict[str, int | float]:
        numbers: dict[str, int | float] = {}
        for name in MEASURES:
            figure = getattr(self, name)
            if figure == int(figure):
                numbers[name] = int(figure)
            else:
                numbers[name] = float(figure)
        return {"count": self.count, **numbers, "percentile_error": self.error}


Summaries = Mapping[str, NumberSummary | None]  # by which records they are of; None if those hold no number


class Distribution:
    """Counts each distinct number. Past `most_bins` of them, it drops the low bits of each until they fit.

    As in an HDR histogram, the error is then a fixed share of a number's size, and does not depend on order.
    """

    def __init__(self, most_bins: int = 10_000) -> None:
        self.count = 0
        self.durations = 0  # of those counted, the ones written as `1.5s`, which count in milliseconds
        self.others = 0  # values that are not numbers
        self._most_bins = most_bins
        self._min, self._max, self._sum = Decimal("inf"), Decimal("-inf"), Decimal()
        self._bins: dict[int, int] = {}  # by a float's bits
        self._dropped_bits = 0
        self._summary: NumberSummary | None = None

    @classmethod
    def of(cls, values: Iterable[str]) -> "Distribution":
        numbers = cls()
        numbers.add(Counter(values))
        return numbers

    @property
    def is_numeric(self) -> bool:
        return self.count > 0 and self.count >= self.others

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the figures leave out, or only estimate."""
        summary, caveats = self.summary(), []
        if summary and summary.error:
            share = f"{math.ceil(summary.error * 10_000) / 100:g}%"
            caveats.append(f"Percentiles marked ≈ are within {share}. The other figures are exact.")
        if self.durations:
            caveats.append("Durations are in milliseconds.")
        if self.others:
            caveats.append(f"The figures leave out {plural(self.others, 'non-numeric value')}.")
        return caveats

    def add(self, counts: Mapping[str, int]) -> None:
        """Takes values, each with its count. Numbers and durations count whether or not they were quoted."""
        texts = list(filter(_NUMBER.fullmatch, counts))
        repeats = list(map(counts.__getitem__, texts))
        if len(texts) < len(counts):
            for text in filter(_MAY_BE_DURATION.fullmatch, counts):
                if (ns := duration_ns(text)) is not None:
                    texts.append(str(ns.scaleb(-6)))
                    repeats.append(counts[text])
                    self.durations += counts[text]
        self.others += sum(counts.values()) - sum(repeats)
        if texts:
            numbers = list(map(Decimal, texts))
            with localcontext(_EXACT):
                self._include(
                    sum(repeats), min(numbers), max(numbers), sum(map(mul, numbers, repeats), Decimal())
                )
            self._add_bins(zip(_bits(map(float, texts)), repeats, strict=True))
            self._shrink()

    def merge(self, other: "Distribution") -> None:
        self.durations += other.durations
        self.others += other.others
        if other.count:
            self._include(other.count, other._min, other._max, other._sum)
            if other._dropped_bits > self._dropped_bits:
                self._drop_bits(other._dropped_bits)
            self._add_bins(other._bins.items())
            self._shrink()

    def summary(self) -> NumberSummary | None:
        if self.count and not self._summary:
            p50, p95, p99 = self._percentiles(0.5, 0.95, 0.99)
            is_rounded = self._dropped_bits or max(-self._min, self._max) > 2 << _MANTISSA_BITS
            error: float = 0
            if is_rounded:
                error = 2.0 ** (self._dropped_bits - _MANTISSA_BITS)
            mean = Context(prec=20).divide(self._sum, self.count)
            self._summary = NumberSummary(
                self.count, self._min, p50, p95, p99, self._max, mean, self._sum, error
            )
        return self._summary

    def edges(self, count: int) -> tuple[list[float], bool]:
        """Returns the bounds of `count` ranges that cover the numbers, and whether they are logarithmic."""
        low, high = float(self._min), float(self._max)
        lower, upper = map(float, self._percentiles(0.25, 0.75))
        has_long_tail = 0 < 10 * (upper - lower) < high - low and high > 20 * low
        if low >= 0 and has_long_tail:
            start = math.log(low or min(filter(None, _floats(self._bins))))
            step = (math.log(high) - start) / count
            return [low, *(math.exp(start + step * place) for place in range(1, count)), high], True
        return [low + (high - low) * place / count for place in range(count + 1)], False

    def counts_between(self, edges: Sequence[float]) -> list[int]:
        counts = [0] * (len(edges) - 1)
        for value, count in zip(_floats(self._bins), self._bins.values(), strict=True):
            counts[bisect_right(edges, value, 1, len(counts)) - 1] += count
        return counts

    @property
    def _mask(self) -> int:
        return -1 << self._dropped_bits

    def _include(self, count: int, least: Decimal, most: Decimal, total: Decimal) -> None:
        self.count += count
        self._min, self._max = min(self._min, least), max(self._max, most)
        self._sum = _EXACT.add(self._sum, total)
        self._summary = None

    def _add_bins(self, bins: Iterable[tuple[int, int]]) -> None:
        mask, ours = self._mask, self._bins
        for key, count in bins:
            key &= mask
            ours[key] = ours.get(key, 0) + count

    def _drop_bits(self, bits: int) -> None:
        finer, self._bins, self._dropped_bits = self._bins, {}, bits
        self._add_bins(finer.items())

    def _shrink(self) -> None:
        """Drops as few bits as will do. The exponent always stays, and it has only 4,096 values."""
        if len(self._bins) > self._most_bins and self._dropped_bits < _MANTISSA_BITS:
            # Two neighbours stay apart as long as the highest bit in which they differ is kept.
            keys = sorted(key % (1 << 64) for key in self._bins)
            differences = sorted(map(int.__xor__, keys, keys[1:]), reverse=True)
            self._drop_bits(min(differences[self._most_bins - 1].bit_length(), _MANTISSA_BITS))

    def _percentiles(self, *shares: float) -> list[Decimal]:
        keys = sorted(self._bins)
        negatives = bisect_right(keys, -1)
        keys[:negatives] = reversed(keys[:negatives])  # their bits rise with their size
        ranks = list(accumulate(map(self._bins.__getitem__, keys)))
        percentiles = []
        for share in shares:
            rank, part = divmod(Decimal(str(share)) * (self.count - 1), 1)
            if part:
                next_rank = rank + 1
            else:
                next_rank = rank
            below = self._bounds(keys[bisect_right(ranks, rank)])
            above = self._bounds(keys[bisect_right(ranks, next_rank)])
            low, high = (start + (end - start) * part for start, end in zip(below, above, strict=True))
            percentiles.append(min(max(_roundest(low, high), self._min), self._max))
        return percentiles

    def _bounds(self, key: int) -> list[Decimal]:
        """Returns the least and the greatest number that a bin can hold."""
        near, far = _floats([key, key | ~self._mask])
        if not near:
            far = 0.0
        return sorted(Decimal(repr(end)) for end in (near, far))


def _bits(floats: Iterable[float]) -> Sequence[int]:
    return array("q", array("d", floats).tobytes())


def _floats(bits: Iterable[int]) -> Sequence[float]:
    return array("d", array("q", bits).tobytes())


def _roundest(low: Decimal, high: Decimal) -> Decimal:
    """Returns a number between them that has few digits, so that an estimate claims no more than is known."""
    if low == high:
        return low
    for digits in range(1, 18):
        rounded = Context(prec=digits).plus((low + high) / 2)
        if low <= rounded <= high:
            return rounded
    return low


def format_number(number: Decimal, cells: int = 27) -> str:
    """Returns `1,234.567`. To fit `cells`, it drops decimals as far as three digits, then writes `1.23k`."""
    size = 0
    if number:
        size = number.adjusted()
    if -7 < size < 21:
        most_decimals, fewest_decimals = max(3, 3 - size), max(0, 2 - size)
        for decimals in range(most_decimals, fewest_decimals - 1, -1):
            whole, _, fraction = f"{number:,.{decimals}f}".partition(".")
            text = f"{whole}.{fraction}".rstrip("0").rstrip(".")
            if len(text) <= cells:
                return text
    rounded = Context(prec=3).plus(number)
    thousands = 0
    if rounded:
        thousands = rounded.adjusted() // 3
    if 0 <= thousands <= 4:
        return f"{float(rounded.scaleb(-3 * thousands)):g}{' kMGT'[thousands]}".rstrip()
    return f"{float(rounded):.2g}"


def summary_table(summaries: Summaries, cells: int = 27) -> list[list[str]]:
    """Returns a heading and a row for each summary, with ≈ before each estimate."""
    rows = [["OF", "COUNT", *map(str.upper, MEASURES)]]
    for name, summary in summaries.items():
        if summary is None:
            rows.append([name, "0", *("-" for _ in MEASURES)])
            continue
        row = [name, f"{summary.count:,}"]
        for measure in MEASURES:
            mark = "≈" if summary.is_approximate(measure) else ""
            row.append(mark + format_number(getattr(summary, measure), cells))
        rows.append(row)
    return rows
