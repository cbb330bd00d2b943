"""Ages and traffic where there are no metrics, and what a replay will cost."""

import pytest

from k2tui.account.health import Basis, HealthMonitor, LiveCapture
from k2tui.account.lag import LagMonitor
from k2tui.account.source import ReplayCost
from k2tui.capture import Capture
from k2tui.model import Record, Window
from k2tui.reading import Plan
from tests.support.account import DAY, Clock, catalogue_for, connected, grow, read
from tests.support.captures import pack

MINUTE_MS = 60_000


async def looked_at(catalogue, captures=dict, meanwhile=lambda: None):
    """The health of `orders` after three polls, ten seconds apart."""
    clock = Clock(meanwhile)
    monitor = HealthMonitor(catalogue, LagMonitor(catalogue, clock), captures)
    target = await catalogue.resolve("orders")
    monitor.lag.watch([target], target)
    for _ in range(3):
        await clock.sleep(10)
        await monitor.lag.poll()
        await monitor.ask_metrics()
    return monitor.snapshot().streams[target.id]


def ages(health):
    return {each.subscription.name: (each.age_ms, each.age_basis) for each in health.subscriptions}


async def test_without_metrics_a_stuck_consumers_growth_dates_every_lag(k2):
    k2.switches.metrics = False
    orders = k2.add_stream("orders")
    grow(orders, 5700)
    orders.subscribe("stuck")
    orders.subscribe("slow", position=5400)

    def meanwhile():
        grow(orders, 100)
        read(orders, "slow", 100)

    async with catalogue_for(k2) as catalogue:
        health = await looked_at(catalogue, meanwhile=meanwhile)
    assert ages(health) == {"stuck": (600_000, Basis.GROWTH), "slow": (30_000, Basis.GROWTH)}
    assert (health.worst.expires_in_ms, health.traffic.bars(4)) == (7000 * DAY - 600_000, "~▄▄")
    assert k2.audit.requests["metrics"] == 1


async def test_a_live_capture_dates_what_it_holds_and_its_rate_dates_the_rest(k2):
    now = k2.now_ms()
    records = [(now - ago * MINUTE_MS + 30_000, b"x", {}) for ago in range(300, 0, -1)]
    orders = k2.add_stream("orders", records)
    orders.subscribe("near", position=290)
    orders.subscribe("far", position=180)
    async with connected(k2, "read") as (catalogue, resources):
        capture = Capture(resources.scratch(), 10**8)
        capture.append(pack([Record(*each) for each in records[-30:]]))
        health = await looked_at(catalogue, lambda: {orders.id: LiveCapture(capture, now - 30 * MINUTE_MS)})
        capture.close()
    assert ages(health) == {
        "near": (pytest.approx(9.5 * MINUTE_MS, rel=0.05), Basis.CAPTURE),
        "far": (pytest.approx(120 * MINUTE_MS, rel=0.05), Basis.CAPTURE),
    }
    assert health.traffic.summary == "30 records in the last 30m"


async def test_late_metrics_do_not_condemn_a_consumer_that_has_since_caught_up(k2):
    orders = k2.add_stream("orders")
    grow(orders, 1000)
    orders.subscribe("billing")
    steps = iter([0, 900, 99])
    async with catalogue_for(k2) as catalogue:
        health = await looked_at(catalogue, meanwhile=lambda: read(orders, "billing", next(steps)))
    assert ages(health) == {"billing": (pytest.approx(DAY, rel=0.01), Basis.METRICS)}  # a thousandth of it


async def test_a_replays_size_is_its_windows_and_its_price_counts_what_is_skipped(k2):
    now = k2.now_ms()
    orders = k2.add_stream("orders")
    orders.fill(4_000_000, [(0, b"x" * 1000, {})], now - 600 * MINUTE_MS, now)
    async with catalogue_for(k2) as catalogue:
        cost = await ReplayCost.of(catalogue, [await catalogue.resolve("orders")])
    last_hour = Window(now - 60 * MINUTE_MS)
    assert cost.describe(Plan(last_hour, replay=True)) == (
        "About 400 MB of records to download, by K2's metrics: "
        "about $0.16, counting the 3.6 GB that is skipped."
    )
    assert cost.describe(Plan(last_hour, replay=True, skip=False)).startswith("About 4.0 GB")
    assert cost.describe(Plan(Window(None, now - 300 * MINUTE_MS))).endswith("about $0.08.")
    async with catalogue_for(k2, "read") as catalogue:
        assert await ReplayCost.of(catalogue, [await catalogue.resolve("orders")]) is None


async def test_a_stream_that_is_listed_later_gets_its_metrics_at_once(k2):
    for name in ("clicks", "orders"):
        k2.add_stream(name).subscribe("behind")
        grow(k2.streams[name], 5)
    async with catalogue_for(k2) as catalogue:
        monitor, targets = HealthMonitor(catalogue, LagMonitor(catalogue)), await catalogue.all_targets()
        for shown in (targets[:1], targets, targets):
            monitor.lag.watch(shown, None)
            await monitor.lag.poll()
            await monitor.ask_metrics()
        rows = monitor.snapshot().rows()
    assert [(row.only.behind, row.stream.traffic.basis) for row in rows] == [("~24h", Basis.METRICS)] * 2
    assert k2.audit.requests["metrics"] == 4
