"""On any server that K2's docs allow, a read gives the window of the log, or says that it may not have."""

import asyncio
import os
from bisect import bisect_left
from random import Random

import pytest

from k2tui.api import Backoff
from k2tui.model import Window
from k2tui.reading import MARGIN_MS, MemoryBudget, Phase, Plan, Reader, Tuning
from tests.reading.harness import HOUR, MINUTE
from tests.reading.simulation import NOW_MS, Behaviour, Places, SimulatedK2, simulate

SEEDS = int(os.environ.get("K2TUI_SEEDS", "240"))
BATCH = 8


def wild_log(random, disorder_ms):
    """Returns the timestamps of quiet spells, steady traffic and bursts, with some runs stamped late."""
    steps, kinds = (
        [],
        random.sample([0, 1, 100, 2000, 10_000, MINUTE, 10 * MINUTE, HOUR], random.randint(1, 4)),
    )
    for _ in range(random.randint(1, 9)):
        steps += [random.choice(kinds)] * random.choice([1, 5, 12, 30, 90])
    stamp, stamps, late, left = NOW_MS - sum(steps) - random.choice([0, MINUTE, 2 * HOUR]), [], 0, 0
    for step in steps:
        if not left:
            late, left = random.choice([0, 0, random.randint(0, disorder_ms)]), random.choice([1, 1, 12])
        stamp, left = stamp + step, left - 1
        stamps.append(stamp - late)
    return stamps


def wild_behaviour(random, records):
    def sometimes(share, value, otherwise=0):
        return value if random.random() < share else otherwise

    lag = random.choice(["available"] * 5 + ["unavailable"] * 2 + ["unsupported"])
    cache_s = sometimes(0.1, 60)
    stall_s = random.choice([1, 8, 25, 100] if lag == "available" and not cache_s else [1, 8])
    return Behaviour(
        latency=random.choice([0.002, 0.05, 0.3]),
        read_s=random.choice([0, 0.05, 0.5]),
        batch_records=sometimes(0.2, random.randint(1, BATCH), BATCH),
        leases=sometimes(0.1, 10, 128),
        reserves=sometimes(0.6, True),
        short=sometimes(0.4, random.choice([0.05, 0.5])),
        empty=sometimes(0.2, 0.05),
        faults=sometimes(0.4, random.choice([0.03, 0.2])),
        late=sometimes(0.15, 0.03),
        records_first=sometimes(0.1, True),
        stall=sometimes(0.25, (random.choice([0, random.randrange(records)]), stall_s), (0, 0)),
        lag=lag,
        lag_excess=sometimes(0.05, 7),
        lag_cache_s=cache_s,
        stamp_skew_ms=sometimes(0.3, 4000),
    )


class Trial:
    """One seeded read. `excuses` are what was done to it that may rightly end in a gap."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.disorder_ms = random.choice([0, 5000, 25_000, 25_000, 100_000, MARGIN_MS - 1])
        stamps = wild_log(random, self.disorder_ms)
        behaviour = wild_behaviour(random, len(stamps))
        if seed % 8 == 7:  # a sparse log invites requests side by side, and then a batch is stamped late
            self.disorder_ms = random.choice([25_000, 100_000])
            sparse = range(NOW_MS - 900 * HOUR, NOW_MS - HOUR, 10 * HOUR)
            turn = sparse[3 * BATCH]
            stamps = [
                *sparse[: 3 * BATCH],
                *[turn] * BATCH,
                *[turn - self.disorder_ms] * BATCH,
                *sparse[3 * BATCH + 1 :],
            ]
            behaviour = Behaviour(read_s=0.05, hitch_s=random.choice([0, 1, 1]))
        self.is_order_provable = self.disorder_ms < 30_000
        if self.disorder_ms == 100_000 and len(stamps) > 2:  # it shows itself in the first batch
            stamps[1], self.is_order_provable = stamps[0] - self.disorder_ms, behaviour.batch_records > 1
            self.is_order_provable &= not behaviour.short
        if random.random() < 0.15:  # stored just before the read, and stamped by a clock that is fast
            stamps += [NOW_MS + 4000, *[NOW_MS - 1] * 20]
        if behaviour.lag == "unsupported":
            stamps = stamps[::2] + stamps[1::2]
        self.k2 = SimulatedK2(stamps, behaviour, seed)
        since, until = sorted(random.choice(stamps) + random.choice([-1, 0, 1, MINUTE]) for _ in range(2))
        window = Window(random.choice([since, since, until, None]), random.choice([until + 2, None, None]))
        self.plan = Plan(window, replay=True, follow=random.random() < 0.25, skip=random.random() < 0.95)
        self.sink = Places(needs_order=random.random() < 0.8, seconds=random.choice([0, 0, 0.01, 2]))
        self.per_second = random.choice([0, 0, 0, 2, 15])
        self.existing, self.retention_s = len(stamps), 30 * 86_400
        self.unseen = []
        self.excuses = {
            "late": behaviour.late,
            "excess": behaviour.lag_excess,
            "stall": behaviour.stall[1] > 30,
        }
        if random.random() < 0.15:
            behaviour.on_grant[random.randint(1, 25)] = random.choice([self._delete, self._sleep])
        elif not self.disorder_ms and behaviour.lag != "unsupported" and random.random() < 0.6:
            # Once it has begun: what expires before the first batch was simply not in the stream.
            behaviour.on_grant[random.randint(2, 8)], self.retention_s = self._expire, 3600
            behaviour.empty = behaviour.faults = behaviour.late = 0
        if seed % 40 == 6:  # stored before the read, but not to be had, or counted in lag, for a second
            self.k2.stamps, self.k2.behaviour, self.unseen = [], Behaviour(), sorted(stamps)
            self.per_second = 0

    def _expire(self, _):
        stamps = self.k2.stamps
        self.k2.oldest = bisect_left(stamps, min(self.random.choice(stamps), NOW_MS - HOUR))
        self.excuses["expired"] = True

    def _delete(self, subscription):
        subscription.is_deleted = self.excuses["deleted"] = True

    def _sleep(self, _):
        self.k2.slept = self.excuses["slept"] = 400

    async def run(self):
        k2, random = self.k2, self.random
        backoff = Backoff(0.02, 3, random.uniform)
        tuning = Tuning(
            batch_records=BATCH, leases=random.choice([120, 120, 12]), backoff=backoff, clock=k2.clock
        )
        memory = MemoryBudget(random.choice([2000, 10**8, 10**8]))
        self.reader = reader = Reader(k2.source(self.retention_s), self.plan, self.sink, tuning, memory)
        reading = asyncio.create_task(reader.run())
        await asyncio.sleep(bool(self.unseen))
        k2.stamps += self.unseen
        producing = asyncio.create_task(k2.produce(self.per_second, 60))
        while not reading.done() and reader.snapshot().phase is not Phase.LIVE:
            await asyncio.wait([reading], timeout=1)
        if not reading.done():
            producing.cancel()
            self.existing = len(k2.stamps)
            await asyncio.wait([reading], timeout=20)
            for _ in range(100):
                if len(self.sink.places) < len(self.wanted()) and not reading.done():
                    await asyncio.wait([reading], timeout=10)
        if reading.done():
            reading.result()
        return reader.snapshot()

    def wanted(self):
        return [place for place, stamp in enumerate(self.k2.stamps) if stamp in self.plan.window]


def check(seed):
    trial = Trial(seed)
    progress = simulate(trial.run())
    if progress.gaps:
        assert any(trial.excuses.values()), progress.gaps
        return
    got, wanted = trial.sink.places, trial.wanted()
    required = [place for place in wanted if place < trial.existing]
    if not (trial.sink.needs_order and trial.is_order_provable):
        got = sorted(got)
    assert got[: len(required)] == required
    assert len(set(got)) == len(got)
    assert got == sorted(got)
    assert set(got) <= set(wanted)


@pytest.mark.parametrize("tenth", range(10))
def test_a_read_gives_the_window_of_the_log_or_says_that_it_may_not_have(tenth):
    for seed in range(tenth, SEEDS, 10):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
