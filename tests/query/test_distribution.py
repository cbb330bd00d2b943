"""Distributions and charts, beside the same sums done plainly."""

import json
import pickle
from collections import Counter, defaultdict
from decimal import Decimal
from random import Random
from statistics import quantiles

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.filters import Field
from k2tui.model import Record
from k2tui.query import Search
from k2tui.query.chart import ChartSpec, LiveChart
from k2tui.query.distribution import Distribution, format_number
from tests.support.captures import START_MS, add, apply, stream_of
from tests.support.waiting import caught_up, eventually

__all__ = ["stream_of"]

MS, PATH = Field.parse("ms"), Field.parse("path")


def percentiles(texts):
    numbers = list(map(Decimal, texts))
    cuts = quantiles(numbers, n=100, method="inclusive") if numbers[1:] else numbers * 99
    return [cuts[49], cuts[94], cuts[98]]


def in_parts(texts, size, most_bins=10_000):
    total = Distribution(most_bins)
    for start in range(0, len(texts), size):
        part = Distribution(most_bins)
        part.add(Counter(texts[start : start + size]))
        total.merge(part)
    return total


@given(st.lists(st.decimals(-(10**9), 10**9, places=2).map(str), min_size=1), st.integers(1, 9))
def test_a_few_numbers_give_exact_figures(texts, size):
    summary, numbers = in_parts(texts, size).summary(), list(map(Decimal, texts))

    assert [summary.p50, summary.p95, summary.p99] == percentiles(texts)
    assert (summary.min, summary.max, summary.sum, summary.error) == (
        min(numbers),
        max(numbers),
        sum(numbers),
        0,
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormvariate(4, 1.5),
        lambda random: -random.lognormvariate(4, 1.5),
        lambda random: random.choice([0, 0, random.gauss(0, 1e6)]),
        lambda random: START_MS + random.randrange(10**7),
        lambda random: random.choice([1e-150, 1e150]) ** random.random(),
    ],
)
def test_many_numbers_fit_in_bounded_memory_and_stay_within_the_stated_error(draw):
    random = Random(1)
    texts = [repr(draw(random)) for _ in range(12_000)]
    numbers = in_parts(texts, 700, most_bins=1000)
    summary = numbers.summary()

    assert len(pickle.dumps(numbers)) < 16_000
    assert summary.p95 == in_parts(sorted(texts), 5000, most_bins=1000).summary().p95
    for estimate, exact in zip((summary.p50, summary.p95, summary.p99), percentiles(texts), strict=True):
        assert abs(estimate - exact) <= abs(exact) * Decimal(summary.error)
    assert numbers.caveats[0].startswith("Percentiles marked ≈ are within")
    assert sum(numbers.counts_between(numbers.edges(60)[0])) == len(texts)


def test_sums_are_exact_and_what_is_not_a_number_is_said():
    numbers = Distribution.of(["0.1", "0.2", "9007199254740993", "null", "007", "1e400", "NaN", "1_0"])
    summary = numbers.summary()

    assert (summary.count, summary.sum, summary.max) == (3, Decimal("9007199254740993.3"), 2**53 + 1)
    assert summary.is_approximate("p95")
    assert numbers.caveats[-1] == "The figures leave out 5 non-numeric values."
    assert not numbers.is_numeric


def test_durations_count_in_milliseconds():
    numbers = Distribution.of(["485ms", "1.5s", "250µs", "soon"])

    assert (numbers.summary().min, numbers.summary().sum) == (Decimal("0.25"), Decimal("1985.25"))
    assert "Durations are in milliseconds." in numbers.caveats


def test_every_duration_that_a_filter_can_compare_is_measured():
    numbers = Distribution.of(["2min", "1h 5min", "PT1M", "3 s"])

    assert (numbers.others, numbers.summary().sum) == (0, 120_000 + 3_900_000 + 60_000 + 3000)


def test_numbers_are_written_in_full_until_they_do_not_fit():
    cases = [
        ("1200", 9),
        ("-1234567.891", 27),
        ("1234567.891", 6),
        ("0.00012346", 9),
        ("999999", 0),
        ("1e40", 9),
    ]
    shown = ["1,200", "-1,234,567.891", "1.23M", "0.0001235", "1M", "1e+40"]

    assert [format_number(Decimal(text), cells) for text, cells in cases] == shown


def requests(seed, count):
    random, paths = Random(seed), [*"abcdefg" * 9, "rare", None]
    for second in range(count):
        fields = {"path": random.choice(paths), "ms": random.choice([*range(50), "slow", [1, 2]])}
        content = json.dumps({name: value for name, value in fields.items() if value is not None})
        yield Record(START_MS + second * 1000, content.encode())


async def whole_chart(live):
    def chart():
        histogram = live.search.histogram(10)
        found = live.snapshot(histogram)
        return found.scanned == 1 and (histogram.bars, found)

    await caught_up(live.search)
    return await eventually(chart)


async def test_a_chart_of_several_streams_equals_a_plain_one_and_follows_the_search(stream_of, workers):
    records = [*requests(1, 900)], [*requests(2, 600)]
    search = Search([stream_of(each) for each in records], workers)
    live = LiveChart(search, ChartSpec("p95", MS, PATH))
    await apply(search, "-path=a")
    bars, chart = await whole_chart(live)

    named = [series.value for series in chart.series]
    assert (sorted(named[:-1]), named[-1]) == ([*"bcdefg", "rare"], None)
    numbers = defaultdict(list)
    for record in (*records[0], *records[1]):
        fields = record.json()
        [bar] = (each for each in bars if record.timestamp_ms in each.window)
        if fields.get("path") != "a" and fields["ms"] != "slow":
            for row in (fields.get("path"), "whole"):
                numbers[bar, row] += fields["ms"] if isinstance(fields["ms"], list) else [fields["ms"]]
    for row, points in [("whole", chart.whole), *((each.value, each.points) for each in chart.series)]:
        expected = [percentiles(numbers[bar, row])[1] if numbers[bar, row] else None for bar in bars]
        assert [point.value for point in points] == expected

    live.spec = ChartSpec(split=PATH)
    add(search.streams[0].capture, [Record(START_MS, b'{"path":"a"}')] * 5)
    await apply(search, "path=a")
    bars, chart = await whole_chart(live)
    assert [(each.value, [point.count for point in each.points]) for each in chart.series] == [
        ("a", [bar.matches for bar in bars])
    ]
    live.close()
    search.close()
