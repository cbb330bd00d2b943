import asyncio
from bisect import bisect_left

import pytest

from k2tui.account.lag import Direction, LagWatch, Trend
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
        watch = LagWatch(catalogues[-1], clock)
        watch.watch(await catalogues[-1].resolve(orders.id))
        return watch, catalogues[-1]

    yield start
    for catalogue in catalogues:
        await catalogue.__aexit__()


def lags(watch):
    view = watch.snapshot()
    return {each.name: view.trends.get(each.id, Trend()).lag for each in view.subscriptions}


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
    watch, _ = await watching()
    for _ in range(3):
        grow(orders, 100)
        read(orders, "billing", 200)
        await watch.poll()
        clock.seconds += 10
    [trend] = watch.snapshot().trends.values()
    assert (trend.lag, trend.catch_up_seconds) == (700, pytest.approx(70))


@pytest.mark.parametrize("status", ["unavailable", "unsupported", "missing"])
async def test_missing_lag_is_unknown_and_not_the_last_or_zero(k2, watching, status):
    watch, _ = await watching()
    await watch.poll()
    assert lags(watch) == {"billing": 1000}
    k2.switches.lag = status
    await watch.poll()
    assert lags(watch) == {"billing": None}


@pytest.mark.parametrize("seconds_on_a_stream", [1, 20, 10_000])
async def test_it_stays_under_60_requests_in_five_minutes_with_some_spare(
    k2, watching, clock, seconds_on_a_stream
):
    for number in range(5):
        k2.add_stream(f"other{number}")
    watch, catalogue = await watching()
    targets = [catalogue.target(stream) for stream in await catalogue.streams()]
    sent_at = []
    while clock.seconds < 400:
        watch.watch(targets[int(clock.seconds // seconds_on_a_stream) % len(targets)])
        pause = await watch.poll()
        sent_at += [clock.seconds] * (k2.audit.control_requests - len(sent_at))
        assert catalogue.budget.remaining >= 10
        assert watch.snapshot().subscriptions is not None
        assert seconds_on_a_stream < 20 or watch.snapshot().lag_problem is None
        clock.seconds += min(pause, seconds_on_a_stream)
    assert 25 < max(bisect_left(sent_at, at + 300) - index for index, at in enumerate(sent_at)) < 60


@pytest.mark.parametrize("permissions", [(), ("read",)])
async def test_it_obeys_retry_after(k2, watching, clock, permissions):
    watch, _ = await watching(*permissions)
    await watch.poll()
    k2.script("lag", rate_limited(120))
    await watch.poll()
    sent = k2.audit.control_requests
    clock.seconds += 119
    watch.refresh()
    await watch.poll()
    view = watch.snapshot()
    assert isinstance(view.problem or view.lag_problem, RateLimited)
    assert (k2.audit.control_requests, lags(watch)) == (sent, {"billing": None})
    clock.seconds += 1
    await watch.poll()
    assert lags(watch) == {"billing": 1000}


async def test_a_token_without_config_read_is_not_tried_again_and_again(k2, watching, orders):
    watch, _ = await watching("consume", endpoint=k2.endpoint(orders))
    await watch.poll()
    sent = k2.audit.control_requests
    orders.subscribe("audit")
    await watch.poll()
    assert (k2.audit.control_requests, lags(watch)) == (sent, {"billing": None, "audit": None})


async def test_a_deleted_stream_is_reported_beside_the_last_list(k2, watching, orders):
    watch, _ = await watching()
    await watch.poll()
    k2.delete_stream(orders)
    await watch.poll()
    assert isinstance(watch.snapshot().problem, StreamNotFound)
    assert list(lags(watch)) == ["billing"]


async def test_streams_that_the_cursor_passes_cost_nothing(k2, watching):
    passed, last = k2.add_stream("passed"), k2.add_stream("zebra")
    watch, catalogue = await watching()
    targets = [await catalogue.resolve(stream.id) for stream in (passed, last)]
    running = asyncio.create_task(watch.run())
    await eventually(lambda: watch.snapshot().subscriptions)
    for target in targets:
        watch.watch(target)
        await asyncio.sleep(0)
    await eventually(lambda: watch.snapshot().subscriptions == [])
    running.cancel()
    await asyncio.wait([running])
    assert passed.id not in [call.ids["stream"] for call in k2.audit.calls_to("lag")]
