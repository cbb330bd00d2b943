import asyncio
from bisect import bisect_left

import pytest

from k2tui.account.lag import Direction, LagMonitor, Trend
from k2tui.api import RequestBudget
from k2tui.emulator import rate_limited
from k2tui.errors import RateLimited, StreamNotFound
from tests.support.account import Clock, catalogue_for, grow, read
from tests.support.waiting import eventually


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders")
    stream.subscribe("billing")
    grow(stream, 1000)
    return stream


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def watching(k2, orders, clock):
    catalogues = []

    async def start(*permissions, **options):
        catalogues.append(catalogue_for(k2, *permissions, budget=RequestBudget(clock=clock), **options))
        monitor, target = LagMonitor(catalogues[-1], clock), await catalogues[-1].resolve(orders.id)
        monitor.watch([target], target)
        return monitor, catalogues[-1]

    yield start
    for catalogue in catalogues:
        await catalogue.__aexit__()


def view(monitor):
    return monitor.view(monitor.targets[0])


def lags(monitor):
    samples = view(monitor).samples
    return {each.name: Trend.of(samples.get(each.id, [])).lag for each in view(monitor).subscriptions}


async def poll_again(monitor):
    monitor.refresh(monitor.targets)
    await monitor.poll()


@pytest.mark.parametrize(
    ("history", "direction"),
    [
        ([], Direction.UNKNOWN),
        ([5, 900], Direction.UNKNOWN),
        ([90, 0], Direction.CAUGHT_UP),
        ([100, 200, 310], Direction.FALLING_BEHIND),
        ([100, 100, 101, 102, 102, 103, 104, 104], Direction.FALLING_BEHIND),
        ([1, 3, 5], Direction.UNKNOWN),
        ([1, 3, 5, 7, 9], Direction.FALLING_BEHIND),
        ([900, 800, 690], Direction.CATCHING_UP),
        ([990_000, 290_000, 200_000], Direction.CATCHING_UP),
        ([500, 500, 500], Direction.STEADY),
        ([12, 40, 3, 25, 60, 31], Direction.KEEPING_UP),
        ([0, 0, 0, 1, 1, 1], Direction.STEADY),
        ([0, 20, 40], Direction.KEEPING_UP),
        ([0, 2000, 4000], Direction.FALLING_BEHIND),
        ([9000, 9040, 8990, 9010], Direction.STEADY),
        ([9000, 8000, *range(100, 900, 100)], Direction.FALLING_BEHIND),
        ([10**20, 10**20 + 10, 10**20 + 20], Direction.FALLING_BEHIND),
    ],
)
def test_a_trend_is_told_from_noise(history, direction):
    assert Trend.of([(10 * at, lag) for at, lag in enumerate(history)]).direction is direction


async def test_the_time_to_catch_up_comes_from_the_net_rate(watching, orders, clock):
    monitor, _ = await watching()
    for _ in range(3):
        grow(orders, 100)
        read(orders, "billing", 200)
        await monitor.poll()
        clock.seconds += 10
    [trend] = map(Trend.of, view(monitor).samples.values())
    assert (trend.lag, trend.catch_up_seconds) == (700, pytest.approx(70))


@pytest.mark.parametrize("status", ["unavailable", "unsupported", "missing"])
async def test_missing_lag_is_unknown_and_not_the_last_or_zero(k2, watching, status):
    monitor, _ = await watching()
    await monitor.poll()
    assert lags(monitor) == {"billing": 1000}
    k2.switches.lag = status
    await poll_again(monitor)
    assert lags(monitor) == {"billing": None}


@pytest.mark.parametrize(("seconds_on_a_stream", "trends"), [(2, False), (10_000, False), (10_000, True)])
async def test_with_20_streams_it_polls_each_and_always_leaves_enough_to_read_them_all(
    k2, watching, clock, seconds_on_a_stream, trends
):
    for number in range(19):
        other = k2.add_stream(f"other{number}")
        other.subscribe("behind")
        grow(other, 5)
    monitor, catalogue = await watching()
    targets = await catalogue.all_targets()
    sent_at = []
    while clock.seconds < 650:
        monitor.watch(targets, targets[int(clock.seconds // seconds_on_a_stream) % 20], trends=trends)
        pause = await monitor.poll()
        sent_at += [clock.seconds] * (k2.audit.control_requests - len(sent_at))
        assert catalogue.budget.remaining >= 24
        assert all(monitor.view(target).samples for target in targets)
        clock.seconds += min(pause, seconds_on_a_stream * 3)
    assert 25 < max(bisect_left(sent_at, at + 300) - index for index, at in enumerate(sent_at)) < 60
    assert sent_at[-1] > 500
    assert all(await asyncio.gather(*map(catalogue.lags, targets)))


async def test_an_answer_that_a_read_paid_for_is_not_asked_for_again(k2, watching):
    monitor, catalogue = await watching()
    await catalogue.lags(monitor.targets[0])
    await monitor.poll()
    assert (lags(monitor), k2.audit.requests["lag"]) == ({"billing": 1000}, 1)


@pytest.mark.parametrize("permissions", [(), ("read",)])
async def test_it_obeys_retry_after_and_keeps_the_last_figure_with_its_time(
    k2, watching, orders, clock, permissions
):
    monitor, _ = await watching(*permissions)
    await monitor.poll()
    measured_ms = view(monitor).measured_ms
    grow(orders, 1)
    k2.script("lag", rate_limited(120))
    await poll_again(monitor)
    sent = k2.audit.control_requests
    clock.seconds += 119
    await poll_again(monitor)
    assert isinstance(view(monitor).problem or view(monitor).lag_problem, RateLimited)
    assert (k2.audit.control_requests, lags(monitor)) == (sent, {"billing": 1000})
    assert view(monitor).measured_ms == measured_ms
    clock.seconds += 41
    await monitor.poll()
    assert (lags(monitor), view(monitor).lag_problem) == ({"billing": 1001}, None)


async def test_a_token_without_config_read_is_not_tried_again_and_again(k2, watching, orders, clock):
    monitor, _ = await watching("consume", endpoint=k2.endpoint(orders))
    await monitor.poll()
    sent = k2.audit.control_requests
    orders.subscribe("audit")
    clock.seconds += 10
    await monitor.poll()
    assert (k2.audit.control_requests, lags(monitor)) == (sent, {"billing": None, "audit": None})


async def test_a_deleted_stream_is_reported_beside_the_last_list(k2, watching, orders):
    monitor, _ = await watching()
    await monitor.poll()
    k2.delete_stream(orders)
    await poll_again(monitor)
    assert isinstance(view(monitor).problem, StreamNotFound)
    assert list(lags(monitor)) == ["billing"]


async def test_streams_that_the_cursor_passes_cost_nothing(k2, watching, clock):
    k2.add_stream("passed"), k2.add_stream("zebra")
    monitor, catalogue = await watching()
    targets = await catalogue.all_targets()
    monitor.watch(targets, None)
    await monitor.poll()
    running = asyncio.create_task(monitor.run())
    await asyncio.sleep(0.01)
    clock.seconds += 11
    for target in targets:
        monitor.watch(targets, target)
        await asyncio.sleep(0)
    await eventually(lambda: k2.audit.requests["lag"] > 3)
    running.cancel()
    await asyncio.wait([running])
    assert [call.ids["stream"] for call in k2.audit.calls_to("lag")][3:] == [targets[2].id]
