"""An answer that is given before the scan ends is from an even sample of every stream and time."""

import asyncio
import json
from contextlib import aclosing
from random import Random

import pytest

from k2tui.filters import Field
from k2tui.model import Record
from k2tui.query import CapturedStream, LiveQuery, Search, TopValues, captures, even_sample, explain, patterns
from k2tui.reading import Phase, Progress
from tests.support.captures import START_MS, add, filter_of

MINUTES = 20


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Makes these few records stand for millions: the scan is too slow, and a slice holds several blocks."""
    monkeypatch.setattr(captures, "_TRIAL_SECONDS", 1e-9)
    monkeypatch.setattr(captures, "_SMALLEST_SAMPLE", 2000)
    monkeypatch.setattr(even_sample, "_MOST_SLICES", 60)
    monkeypatch.setattr(explain, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(patterns, "_REFINE_SECONDS", 0)


def traffic(name, by_minute):
    """One record in five fails, in every stream. Only those on the pro plan do."""
    rng, records = Random(name), []
    for minute, count in enumerate(by_minute):
        for place in range(count):
            plan = rng.choice(["free", "pro"])
            fails = plan == "pro" and rng.random() < 0.4
            content = json.dumps({"message": f"{name} served", "plan": plan, "code": 500 if fails else 200})
            moment = START_MS + minute * 60_000 + place * 60_000 // count
            records.append(Record(moment, content.encode(), {"part": f"{name} {minute}"}))
    return records


@pytest.fixture
async def search(stream_of, workers):
    """A busy stream with a quiet spell, and two streams that fill only a few blocks."""
    rates = {"busy": [2000] * 8 + [100] * 4 + [2000] * 8, "small": [100] * MINUTES, "tiny": [40] * MINUTES}
    search = Search([stream_of(traffic(name, rate), name) for name, rate in rates.items()], workers)
    yield search
    search.close()


async def all_of(answers):
    async with aclosing(answers):
        return [answer async for answer in answers]


async def test_every_stream_and_minute_has_its_share(search):
    query = TopValues(Field.header("part"))
    (early, share), (whole, last_share) = await all_of(search.refine(query, 0))
    assert (share, last_share, whole.all.records) == (2000 / 35_200, 1, 35_200)
    assert early.all.by_value.keys() >= {part for part in whole.all.by_value if not part.startswith("tiny")}
    for name, tolerance in (("busy", 0.01), ("small", 0.02), ("tiny", 0.05)):
        sampled, total = (
            sum(count for part, count in counts.all.by_value.items() if part.startswith(name))
            for counts in (early, whole)
        )
        assert sampled / share == pytest.approx(total, rel=tolerance)


async def test_a_scan_that_is_part_done_is_never_the_answer(search):
    live = LiveQuery(TopValues(Field.header("part")), search.streams, search.workers, spread=True, patience=0)
    seen = set()
    await live.wait(lambda: seen.add((live.share, live.answer.all.records)))
    live.close()
    assert seen == {(0, 0), (2000 / 35_200, 2000)}
    assert (live.share, live.answer.all.records) == (1, 35_200)


async def test_early_findings_and_patterns_are_those_of_the_whole(search):
    (early, share), *_ = await all_of(patterns.pattern_lists(search, Field.parse("message"), 10))
    assert (share < 1, len(early.patterns)) == (True, 3)
    busy = early.patterns[0].history
    assert all(any(busy[start : start + len(busy) // 20]) for start in range(len(busy) - 5))

    search.set_filter(filter_of("code=500"))
    answers = await all_of(explain.explanations(search))
    assert answers[0][1] < 1
    assert {finding.filter for answer, _ in answers for finding in answer.all_findings} == {"plan=pro"}


async def test_streams_that_are_still_loading_are_waited_for(stream_of, workers):
    records, progress = traffic("slow", [40] * MINUTES), Progress(Phase.REPLAYING)
    slow = CapturedStream(stream_of(records[:400]).capture, "slow", progress=lambda: progress)
    search = Search([slow, stream_of(traffic("quick", [40] * MINUTES), "quick")], workers)
    search.set_filter(filter_of(f"since:{START_MS + 600_000}"))
    asking = asyncio.create_task(all_of(explain.explanations(search)))
    assert not (await asyncio.wait([asking], timeout=0.5))[0]
    add(slow.capture, records[400:])
    progress = Progress(Phase.FINISHED)
    ((answer, _),) = await asking
    search.close()
    assert (answer.matches, answer.rest) == (800, 800)
    assert not [finding for finding in answer.all_findings if "part" not in finding.filter]
