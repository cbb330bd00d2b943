"""The workspace's feeds: switching, the capture's cap, and finding a consumer."""

import os
import re

import pytest

from k2tui.config import Paths, Settings
from k2tui.errors import CaptureFull, K2tuiError, StreamNotFound
from k2tui.model import Token, Window
from k2tui.reading import Phase, Plan
from k2tui.workspace.position import start_point
from k2tui.workspace.workspace import Workspace
from tests.reading.harness import MINUTE, log_of
from tests.support.waiting import eventually

WHOLE = Plan(replay=True)


@pytest.fixture
async def workspace(k2):
    settings = Settings(Token(k2.token), k2.account_id, api_base_url=k2.api_base_url, capture_limit=200_000)
    async with Workspace(settings, Paths.default()) as opened:
        yield opened


@pytest.fixture
def orders(k2):
    k2.switches.batch_records = 70
    return k2.add_stream("orders", log_of(range(k2.now_ms() - 500 * MINUTE, k2.now_ms() - 30_000, MINUTE)))


async def live(workspace, plan=WHOLE, name="orders"):
    feed = workspace.read(await workspace.catalogue.resolve(name), plan)
    await eventually(lambda: feed.snapshot().phase in (Phase.LIVE, Phase.FINISHED, Phase.FAILED))
    return feed


def noise(k2, count):
    return [(k2.now_ms(), os.urandom(1000), {}) for _ in range(count)]


async def test_switching_gives_back_the_last_place_on_a_stream_before_taking_it_again(workspace, orders):
    for number in range(99):
        orders.subscribe(f"consumer-{number}")
    first = await live(workspace, Plan())
    second = await live(workspace)

    assert (len(first.capture), len(second.capture), second.snapshot().error) == (0, 500, None)
    assert len(orders.names()) == 100


async def test_a_failed_read_keeps_its_capture(k2, workspace, orders):
    feed = await live(workspace)
    k2.delete_stream(orders)

    assert isinstance(await eventually(lambda: feed.snapshot().error), StreamNotFound)
    assert len(feed.capture) == 500


async def test_a_replay_stops_at_the_cap(k2, workspace):
    log = noise(k2, 400)
    k2.switches.batch_records = 10
    stream = k2.add_stream("orders", log)
    feed = await live(workspace)

    assert isinstance(feed.snapshot().error, CaptureFull)
    assert (feed.capture.record(0).content, stream.names()) == (log[0][1], [])


async def test_a_tail_drops_its_oldest_at_the_cap_and_covers_less(k2, workspace, orders):
    feed = await live(workspace)
    orders.append(noise(k2, 400))
    await eventually(lambda: feed.capture.end_row == 900)

    assert feed.capture.first_row >= 500
    assert feed.snapshot().covered.since_ms == feed.capture.record(feed.capture.first_row).timestamp_ms


@pytest.mark.parametrize("since_place", [None, 100])
async def test_a_consumer_is_found_without_being_touched(k2, workspace, orders, since_place):
    billing = orders.subscribe("billing", position=123)
    feed = await live(workspace, Plan(Window(since_place and orders.records()[since_place][0]), replay=True))
    orders.append(log_of([k2.now_ms()] * 30))
    position = await workspace.locate(feed.target, billing.id)

    assert (feed.capture.record(position.row).content, position.approximate) == (b"123 ", False)
    assert "billing" not in k2.audit.touched
    await eventually(lambda: feed.capture.record(feed.capture.end_row - 1).content == b"29 ")


async def test_the_replay_that_is_offered_reaches_a_consumer_before_the_capture(workspace, orders):
    billing = orders.subscribe("billing", position=300)
    feed = await live(workspace, Plan(Window(orders.records()[380][0]), replay=True))
    offer = await workspace.locate(feed.target, billing.id)
    assert offer.row is None

    feed = await live(workspace, offer.replay)
    assert feed.capture.record((await workspace.locate(feed.target, billing.id)).row).content == b"300 "
    assert len(feed.capture) < 500


async def test_a_place_beyond_a_gap_is_approximate(k2, workspace, orders):
    billing = orders.subscribe("billing", position=10)
    k2.script("consume", None, 10215)
    feed = await live(workspace)

    assert (await workspace.locate(feed.target, billing.id)).approximate


async def test_a_consumer_with_no_place_to_show(k2, workspace, orders):
    current = orders.subscribe("analytics", "latest")
    feed = await live(workspace)
    assert (await workspace.locate(feed.target, current.id)).message == "analytics has acked every record."

    k2.switches.lag = "unavailable"
    with pytest.raises(K2tuiError, match="no lag for analytics"):
        await workspace.locate(feed.target, current.id)


@pytest.mark.parametrize(("metrics", "quiet_minutes"), [(True, 0), (False, 0), (True, 300), (False, 300)])
async def test_with_no_read_running_it_goes_back_only_as_far_as_it_must(
    k2, workspace, metrics, quiet_minutes
):
    k2.switches.metrics, end = metrics, k2.now_ms() - quiet_minutes * MINUTE
    stream = k2.add_stream("orders", log_of(range(end - 5000 * MINUTE, end, MINUTE)))
    billing = stream.subscribe("billing", position=5000 - 36)
    target = await workspace.catalogue.resolve("orders")
    position = await workspace.locate(target, billing.id)
    assert re.search(r"36 records to go. They should lie in the last .*, about [0-9.]+ k?B", position.message)

    while position.replay:
        feed = await live(workspace, position.replay)
        position = await workspace.locate(target, billing.id)
    assert feed.capture.record(position.row).content == b"4964 "
    assert len(feed.capture) < 400
    assert "billing" not in k2.audit.touched


async def test_a_record_is_told_from_its_twins(k2, workspace):
    stamp = k2.now_ms() - MINUTE
    k2.add_stream("orders", [(stamp, content, {}) for content in (b"a", b"b", b"a", b"a")])
    feed = await live(workspace)

    assert [start_point(feed.capture, row, after=False).twins for row in range(4)] == [0, 0, 1, 2]
