"""K2's clock, as measured from its replies."""

import pytest

from k2tui.account.catalogue import Catalogue
from k2tui.api import K2Clock
from k2tui.emulator import Reply
from tests.support.account import settings_for

HOUR_MS = 3_600_000


@pytest.mark.parametrize(("hours", "words"), [(-3, "3h ahead of K2's"), (48, "2d behind K2's")])
async def test_either_plane_corrects_the_clock_and_the_user_is_told_once(k2, orders, hours, words):
    k2.advance(hours * 3600)
    for permissions in (["read"], ["consume"]):
        notices, before = [], k2.now_ms()
        async with Catalogue(
            settings_for(k2, *permissions, endpoint=k2.endpoint(orders)), on_notice=notices.append
        ) as catalogue:
            target = await catalogue.resolve(orders.id)
            for _ in range(2):
                assert before - 5000 < await catalogue.now_ms(target) < k2.now_ms() + 1000
        assert notices == [f"This machine's clock is {words}. Times and ages are by K2's clock."]
    assert k2.audit.requests["list_subscriptions"] == 2


async def test_a_true_clock_is_left_alone_whatever_a_proxy_says(k2, client):
    k2.script(
        "list_subscriptions",
        None,
        Reply(502, b"<html>", {"Date": "Mon, 01 Jan 2001 00:00:00 GMT"}, "text/html"),
    )
    k2.script("list_subscriptions", Reply(200, b'{"result":[]}', {"Date": "soon"}))
    await client.subscriptions()
    await client.subscriptions()
    assert (client.clock.is_measured, client.clock.offset_ms) == (True, 0)


def test_a_slow_reply_is_not_a_wrong_clock():
    clock = K2Clock(local_ms=lambda: 60_000)
    clock.observe(1000, asked_ms=0, precision_ms=1000)
    assert clock.offset_ms == 0


def test_setting_this_machines_clock_is_noticed():
    local = 3 * HOUR_MS
    clock = K2Clock(local_ms=lambda: local)
    clock.observe(0, asked_ms=local)
    assert clock.now_ms() == 0
    local = 5000
    clock.observe(5000, asked_ms=local)
    assert clock.now_ms() == 5000
