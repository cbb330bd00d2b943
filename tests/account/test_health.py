"""Ages and traffic where there are no metrics, and what a replay will cost."""

from k2tui.account.age import Basis
from k2tui.account.lag import LagMonitor
from k2tui.account.monitor import HealthMonitor
from k2tui.account.source import ReplayCost
from k2tui.account.traffic import LiveCapture
from k2tui.capture import Capture
from k2tui.model import Record, Window
from k2tui.reading import Plan
from tests.support.account import Clock, catalogue_for, connected, grow, new_run, read
from tests.support.captures import pack

MINUTE_MS = 60_000


async def looked_at(catalogue, captures=dict, meanwhile=lambda: None, polls=3, seconds=10):
    """The health of `orders` after so many polls, so many seconds apart."""
    clock = Clock(meanwhile)
    monitor = HealthMonitor(catalogue, new_run(), LagMonitor(catalogue, clock), captures)
    target = await catalogue.resolve("orders")
    monitor.lag.watch([target], target)
    for _ in range(polls):
        await clock.sleep(seconds)
        await monitor.lag.poll()
        await monitor.ask_metrics()
    return monitor.snapshot().streams[target.id]


def ages(health):
    return {each.subscription.name: (each.behind, each.age.basis) for each in health.subscriptions}


async def test_without_metrics_growth_bounds_only_a_lag_that_it_reaches(k2):
    k2.switches.metrics = False
    orders = k2.add_stream("orders")
    grow(orders, 5700)
    orders.subscribe("stuck")
    orders.subscribe("slow", position=5600)

    def meanwhile():
        grow(orders, 100)
        read(orders, "slow", 100)

    async with catalogue_for(k2) as catalogue:
        health = await looked_at(catalogue, meanwhile=meanwhile)
    assert ages(health) == {"stuck": ("", None), "slow": ("<10s", Basis.GROWTH)}
    assert (health.worst.expires_in_ms, health.traffic.bars(4)) == (None, "~▄▄")
    assert k2.audit.requests["metrics"] == 1


async def test_a_live_capture_dates_what_it_holds_and_bounds_the_rest(k2):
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
        "near": ("~9m", Basis.CAPTURE),
        "far": (">30m", Basis.CAPTURE),
    }
    assert health.traffic.summary == "30 records in the last 30m"


async def test_late_metrics_do_not_condemn_a_consumer_that_has_since_caught_up(k2):
    orders = k2.add_stream("orders")
    grow(orders, 1000)
    orders.subscribe("billing")
    steps = iter([0, 900, 99])
    async with catalogue_for(k2) as catalogue:
        health = await looked_at(catalogue, meanwhile=lambda: read(orders, "billing", next(steps)))
    assert ages(health) == {"billing": ("~86s", Basis.METRICS)}  # a thousandth of their figure


async def test_without_metrics_a_lag_that_stands_still_for_38_minutes_is_stuck(k2):
    orders = k2.add_stream("orders")
    grow(orders, 55)
    orders.subscribe("mailer")
    async with catalogue_for(k2, "read") as catalogue:
        [brief] = (await looked_at(catalogue)).subscriptions
        [long] = (await looked_at(catalogue, polls=39, seconds=60)).subscriptions
    assert (brief.pace, brief.behind) == ("flat", "")
    assert (long.pace, long.behind) == ("stuck", ">38m")


async def test_a_consumer_that_holds_its_distance_on_a_busy_stream_is_not_stuck(k2):
    orders = k2.add_stream("orders")
    grow(orders, 5000)
    orders.subscribe("billing")
    orders.subscribe("archive")

    def meanwhile():
        grow(orders, 100)
        read(orders, "billing", 100)

    async with catalogue_for(k2) as catalogue:
        health = await looked_at(catalogue, meanwhile=meanwhile)
    assert [member.pace for member in health.subscriptions] == ["steady", "+10/s"]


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
        monitor = HealthMonitor(catalogue, new_run(), LagMonitor(catalogue))
        targets = await catalogue.all_targets()
        for shown in (targets[:1], targets, targets):
            monitor.lag.watch(shown, None)
            await monitor.lag.poll()
            await monitor.ask_metrics()
        rows = monitor.snapshot().rows()
    assert [(row.only.behind, row.stream.traffic.basis) for row in rows] == [("~24h", Basis.METRICS)] * 2
    assert k2.audit.requests["metrics"] == 4
