import json

import pytest

from tests.support.account import DAY, grow
from tests.tui.harness import press, screen_text, type_text, until
from tests.tui.sidebars import showing_sidebar


@pytest.fixture
def orders(k2):
    http = {"enabled": True, "authentication": False, "cors": {"origins": ["https://shop.example"]}}
    stream = k2.add_stream("orders", http=http, retention_seconds=50 * 3600)
    stream.subscribe("billing")
    grow(stream, 1204)
    return stream


async def answer(pilot, prompt, text, *keys):
    await until(pilot, lambda: prompt in screen_text(pilot.app) and pilot.app.focused)
    await press(pilot, "ctrl+u")
    await type_text(pilot, text)
    await press(pilot, *keys or ["enter"])


def patches(k2):
    return [json.loads(call.body) for call in k2.audit.calls_to("update_stream")]


async def test_a_new_streams_http_input_asks_for_a_token(k2, orders):
    async with showing_sidebar(k2) as (pilot, sidebar):
        await press(pilot, "a")
        await answer(pilot, "Create a stream", "my stream")
        await answer(pilot, "cannot name a stream", "scratch", "tab", "tab", "down", "enter")
        await until(pilot, "▸scratch")
        assert sidebar.names == ["orders", "scratch"]
    http = k2.streams["scratch"].settings["http"]
    assert (http["enabled"], http["authentication"]) == (True, True)


async def test_only_the_setting_that_was_touched_is_sent(k2, orders):
    async with showing_sidebar(k2) as (pilot, _):
        await press(pilot, "E")
        await until(pilot, "Change orders")
        await press(pilot, "enter")
        await answer(pilot, "nothing to change", "30d")
        await until(pilot, "kept 30d · public")
        await press(pilot, "E")
        await until(pilot, "Change orders")
        await press(pilot, "tab", "up", "enter")
        await until(pilot, "kept 30d · http")
    private = {"enabled": True, "authentication": True, "cors": {"origins": ["https://shop.example"]}}
    assert patches(k2) == [{"retention_seconds": 30 * DAY}, {"http": private}]


async def test_keeping_less_loses_records_so_it_needs_the_name(k2, orders):
    async with showing_sidebar(k2) as (pilot, _):
        await press(pilot, "E")
        await answer(pilot, "Change orders", "1h")
        await until(pilot, "older than 1h")
        assert not patches(k2)
        await answer(pilot, "Type orders", "orders")
        await until(pilot, "Changed orders.")
    assert orders.settings["retention_seconds"] == 3600


async def test_deleting_a_stream_shows_the_loss_and_needs_its_name(k2, orders):
    async with showing_sidebar(k2) as (pilot, sidebar):
        sidebar.reading = sidebar.selected
        await press(pilot, "ctrl+d", "D")
        await answer(pilot, "billing.", "order")
        await until(pilot, "not its name")
        assert "orders" in k2.streams
        await answer(pilot, "Type orders", "orders")
        await until(pilot, "No streams yet.")
    assert not k2.streams


async def test_a_subscription_is_created_under_a_free_name(k2, orders):
    async with showing_sidebar(k2) as (pilot, _):
        await press(pilot, "tab", "a")
        await answer(pilot, "Start at", "BILLING")
        await answer(pilot, "already has BILLING", "audit", "tab", "down", "enter")
        await until(pilot, "Subscriptions 2/100")
    assert orders.subscription("audit").start_at == "earliest"


async def test_marked_subscriptions_go_together_or_not_at_all(k2, orders):
    orders.subscribe("k2kit-tail-left")
    orders.subscribe("k2kit-tail-kept")
    async with showing_sidebar(k2) as (pilot, _):
        await press(pilot, "tab", "space", "space", "D")
        await until(pilot, "Delete 1 temporary subscription")
        await press(pilot, "ctrl+s")
        await until(pilot, "1,204 records")
        await press(pilot, "escape", "D")
        await until(pilot, "Delete 1 temporary subscription")
        assert len(orders.names()) == 3
        await press(pilot, "ctrl+s")
        await answer(pilot, "Type billing", "billing")
        await until(pilot, "Subscriptions 1/100")
    assert orders.names() == ["k2kit-tail-kept"]


async def test_read_only_opens_no_form(k2, orders):
    refusals = {
        "a": "create a stream",
        "E": "change a stream",
        "D": "delete a stream",
        "tab a": "create a subscription",
        "j D": "delete a subscription",
    }
    async with showing_sidebar(k2, read_only=True) as (pilot, sidebar):
        for keys, action in refusals.items():
            await press(pilot, *keys.split())
            await until(pilot, f"will not {action} in read-only")
            assert pilot.app.screen is sidebar.screen
    assert set(k2.audit.requests) <= {"list_streams", "lag", "metrics"}


async def test_a_missing_permission_is_named_and_the_form_keeps_what_was_typed(k2, orders):
    async with showing_sidebar(k2, "read") as (pilot, _):
        await press(pilot, "a")
        await answer(pilot, "Create a stream", "scratch")
        await until(pilot, "K2 Config Write")
        await until(pilot, "scratch")
