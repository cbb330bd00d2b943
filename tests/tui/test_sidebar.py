import re
from datetime import UTC, datetime

import pytest

from k2tui.account.catalogue import Target
from k2tui.account.health import StreamHealth, SubscriptionHealth
from k2tui.account.lag import LagView, Trend
from k2tui.emulator import Reply
from k2tui.model import Start, Subscription
from k2tui.tui.sidebar import Sidebar
from k2tui.tui.widgets.subscriptions import SubscriptionsPane
from tests.support.account import DAY, catalogue_for, grow
from tests.tui.harness import press, screen_text, show, type_text, until, until_gone
from tests.tui.running import running, settings_for
from tests.tui.sidebars import sent, showing_sidebar


def row(pilot, name):
    """The words on the first line that holds `name`."""
    line = next((line for line in screen_text(pilot.app).splitlines() if name in line), "")
    return line.strip("│ ▸●■").split()


def pane_of(width, **histories):
    made = datetime(2026, 10, 8, tzinfo=UTC)
    subscriptions = [Subscription(name, name, Start("earliest"), made) for name in histories]
    trends = {name: Trend.of(list(zip((0, 10, 20), lags, strict=False))) for name, lags in histories.items()}
    items = [
        SubscriptionHealth(each, trends[each.id], may_be_leaked=each.name.endswith("left"))
        for each in subscriptions
    ]
    pane = SubscriptionsPane("myrun")
    pane.styles.width = width
    now_ms = int(made.timestamp() + 3 * DAY) * 1000
    return pane, StreamHealth(LagView(Target("a", "orders", ""), subscriptions), items, now_ms=now_ms)


LAGS = {
    "analytics": [0],
    "billing": [18_004, 18_104, 18_204],
    "backfill": [2_600_000, 2_500_000, 2_400_000],
    "mystery": [],
    "k2kit-tail-left": [7, 7, 7],
    "k2kit-tail-live": [7, 2, 3],
    "k2tui-tail-myrun-1": [0],
}


async def test_a_narrow_pane_shows_lag_and_marks_and_the_rest_under_the_cursor():
    pane, view = pane_of(28, **LAGS)
    async with show(pane) as pilot:
        pane.show(view)
        await until(pilot, "this k2tui")
        await until(pilot, "Subscriptions 7/100")
        await until(pilot, lambda: row(pilot, "analytics") == ["analytics", "0", "✓"])
        await until(pilot, lambda: row(pilot, "billing") == ["billing", "18,204", "▲"])
        await until(pilot, lambda: row(pilot, "mystery") == ["mystery", "unknown"])
        await until(pilot, lambda: row(pilot, "this k2tui") == ["this", "k2tui", "0", "✓"])
        await until(pilot, "1 leaked? · C clean up")
        await press(pilot, "j", "j")
        await until(pilot, "catching up, 4m left")
        await until(pilot, lambda: row(pilot, " old, ") == ["3d", "old,", "from", "earliest"])
        await until(pilot, lambda: row(pilot, "lag 2") == ["lag", "2,400,000", "█▅▁"])


async def test_a_wide_pane_has_a_column_for_each():
    pane, view = pane_of(60, **LAGS)
    async with show(pane) as pilot:
        pane.show(view)
        await until(pilot, "TREND")
        await until(
            pilot, lambda: row(pilot, "billing") == ["billing", "earliest", "3d", "18,204", "▲", "+10/s"]
        )
        await until(
            pilot, lambda: row(pilot, "backfill") == ["backfill", "earliest", "3d", "2.4M", "▼", "4m", "left"]
        )
        await until(
            pilot, lambda: row(pilot, "tail-left")[-1:] + row(pilot, "tail-live")[-1:] == ["leaked?", "✓"]
        )


async def test_the_warning_starts_at_90_and_the_cursor_holds_its_subscription():
    pane, _ = pane_of(28)
    async with show(pane) as pilot:
        for count, warning in ((89, None), (90, "10 left · C clean up"), (100, "full · C clean up")):
            pane.show(pane_of(28, **{f"s{n}": [1] for n in reversed(range(count))})[1])
            await until(pilot, f"{count}/100")
            await (until(pilot, warning) if warning else until_gone(pilot, "clean up"))
            await until(pilot, "▸s88")


async def test_a_list_that_empties_is_drawn_before_its_layout_changes():
    pane, view = pane_of(28, billing=[1])
    async with show(pane) as pilot:
        pane.show(view)
        await until(pilot, "billing")
        pane.show(pane_of(28)[1])
        assert "billing" not in screen_text(pilot.app)
        await until(pilot, "Nothing subscribes")


async def test_moving_and_clicking_create_nothing_and_enter_opens(k2):
    k2.add_stream("clicks", http={"enabled": True, "authentication": False}, retention_seconds=DAY)
    k2.add_stream("legacy", http={"enabled": True})
    orders = k2.add_stream("orders", http={"enabled": False})
    orders.subscribe("billing")
    grow(orders, 1204)
    async with showing_sidebar(k2) as (pilot, sidebar):
        await until(pilot, "Nothing subscribes")
        await until(pilot, "orders")
        await until(pilot, "Streams 3/20")
        await until(pilot, "1.2k ~24h")
        await until(pilot, lambda: row(pilot, "clicks")[1:2] == row(pilot, "legacy")[1:2] == ["!"])
        await until(pilot, "kept 1d · public")
        await pilot.click(offset=(5, 4))
        await until(pilot, "1,204")
        assert not sent(pilot, Sidebar.StreamOpened)
        await press(pilot, "enter", "tab", "enter")
        [located] = await until(pilot, lambda: sent(pilot, Sidebar.SubscriptionOpened))
        assert (located.target.id, located.subscription.name) == (orders.id, "billing")
        assert [each.target for each in sent(pilot, Sidebar.StreamOpened)] == [sidebar.selected]
    assert set(k2.audit.requests) == {"list_streams", "lag", "metrics"}


async def test_twenty_streams_scroll_to_the_one_that_is_read(k2):
    for number in range(20):
        k2.add_stream(f"s{number:02}")
    async with showing_sidebar(k2) as (pilot, sidebar):
        sidebar.reading = sidebar.streams.items[-1]
        await until(pilot, "▶s19")
        await press(pilot, "g")
        await until(pilot, "▸s00")


async def test_consume_alone_opens_a_stream_by_id_and_is_told_what_the_rest_needs(k2):
    orders = k2.add_stream("orders")
    orders.subscribe("billing")
    async with showing_sidebar(k2, "consume", endpoint=k2.endpoint(orders)) as (pilot, sidebar):
        await until(pilot, "O open by id")
        await press(pilot, "O")
        await until(pilot, "Read a stream")
        await type_text(pilot, f" {orders.id.upper()} ")
        await press(pilot, "enter")
        [opened] = await until(pilot, lambda: sent(pilot, Sidebar.StreamOpened))
        sidebar.reading = opened.target
        await until(pilot, "Lag needs")
        await until(pilot, "billing")
        await until(pilot, lambda: row(pilot, "billing") == ["billing", "unknown"])
        await until(pilot, lambda: f"▶{orders.id[:8]}" in screen_text(pilot.app))


async def test_a_servers_error_is_shown_as_text_until_a_refresh_succeeds(k2):
    k2.script(
        "list_streams", Reply(400, b'{"success":false,"errors":[{"code":1,"message":"[/x] \\u001b[2J"}]}')
    )
    async with showing_sidebar(k2) as (pilot, sidebar):
        await until(pilot, r"K2 1: [/x] \x1b[2J")
        sidebar.reload()
        await until(pilot, "No streams yet.")
        await until_gone(pilot, "K2 1")


@pytest.mark.parametrize(
    ("route", "title"), [("list_streams", "Streams 1/20"), ("lag", "Subscriptions 0/100")]
)
async def test_a_slow_list_is_loading_and_not_empty(k2, route, title):
    k2.add_stream("orders")
    hold = k2.hold(route)
    async with showing_sidebar(k2, loaded=False) as (pilot, _):
        await until(pilot, lambda: hold.reached.is_set() and "Loading…" in screen_text(pilot.app))
        assert title not in screen_text(pilot.app)
        hold.release()
        await until(pilot, title)


async def test_another_profile_leaves_nothing_of_the_last(k2):
    k2.add_stream("orders").subscribe("billing")
    async with showing_sidebar(k2) as (pilot, sidebar), catalogue_for(k2, "produce") as other:
        await until(pilot, "billing")
        sidebar.reading = sidebar.selected
        sidebar.connect(other)
        await until(pilot, "O open by id")
        await until(pilot, "Each stream's readers")
        assert (sidebar.names, sidebar.reading) == ([], None)


async def test_health_lists_the_worst_first_and_enter_goes_to_it(k2):
    k2.add_stream("clicks").subscribe("sessions")
    orders = k2.add_stream("orders")
    orders.subscribe("billing")
    grow(orders, 1204)
    async with showing_sidebar(k2) as (pilot, sidebar):
        sidebar.run_worker(sidebar.open_health())
        await until(pilot, "~24h behind, by K2's metrics · expires in ~5d")
        await until(pilot, lambda: row(pilot, "1,204")[:4] == ["orders", "billing", "1,204", "~24h"])
        await until(pilot, re.compile("billing.*sessions", re.DOTALL))
        await press(pilot, "enter")
        [located] = await until(pilot, lambda: sent(pilot, Sidebar.SubscriptionOpened))
        assert (located.subscription.name, sidebar.selected.name) == ("billing", "orders")


async def test_a_dead_letter_stream_is_read_whole_and_a_replay_says_its_size_first(k2):
    k2.add_stream("orders_dlq", [(k2.now_ms() - 5 * 3_600_000, b"old letter" + b"." * 89_990, {})])
    async with running(settings_for(k2, "orders_dlq")) as pilot:
        await until(pilot, "old letter")
        await press(pilot, "r")
        await until(pilot, "About 90 kB of records to download")
        await type_text(pilot, "1h")
        await until(pilot, "About 0 B of records to download")
