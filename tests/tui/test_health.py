"""The health screen and the status line in the whole app, when something is wrong."""

import re

import pytest

from k2tui.model import Window
from k2tui.reading import Plan
from tests.tui.harness import press, screen_text, until
from tests.tui.running import REPLAY, context, running, settings_for, settled

MINUTE_MS = 60_000


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("k2tui.account.lag.TREND_PAUSES_S", (0.02, 0.02))
    monkeypatch.setattr("k2tui.account.lag._SAME_MOMENT_S", 0)


def each_minute(k2, oldest, newest, count=20):
    now = k2.now_ms()
    return [(now - ago * MINUTE_MS, b"x", {}) for ago in range(oldest, newest - 1, -1) for _ in range(count)]


def shows(pilot, pattern):
    return lambda: re.search(pattern, screen_text(pilot.app))


async def test_health_flags_losses_stuck_consumers_dead_letters_and_silence_and_has_help(k2):
    k2.add_stream("emails", each_minute(k2, 91, 90), retention_seconds=3600).subscribe("mailer")
    k2.streams["emails"].expire(40)
    k2.add_stream("invoices", each_minute(k2, 38, 38)).subscribe("billing")
    k2.add_stream("orders", each_minute(k2, 65, 16)).subscribe("shipping", position=1000)
    k2.add_stream("orders_dlq", each_minute(k2, 50, 1))
    async with running(settings_for(k2), size=(140, 36)) as pilot:
        await until(pilot, shows(pilot, r"orders .* 0/s"))
        await until(pilot, shows(pilot, r"orders_dlq .* new"))
        await press(pilot, "H")
        rows = r"mailer .*lost 40 records.*\n.*billing .*~38m +✗ stuck.*\n.*silent for 1.*\n.*new dead"
        await until(pilot, shows(pilot, rows))
        await press(pilot, "question_mark")
        await until(pilot, "Help: health")
        await press(pilot, "escape")
        await until(pilot, "lost 40 records")


async def test_without_metrics_a_capture_shows_dead_letters_and_silence(k2):
    k2.switches.metrics = False
    k2.add_stream("orders", each_minute(k2, 50, 16))
    k2.add_stream("orders_dlq", each_minute(k2, 50, 1)[:993])
    plan = Plan(Window(k2.now_ms() - 60 * MINUTE_MS), replay=True)
    async with running(settings_for(k2, "orders"), plan=plan, size=(140, 36)) as pilot:
        await settled(pilot)
        await until(pilot, "orders_dlq")
        await press(pilot, "1", "G", "enter")
        await press(pilot, "H")
        await until(pilot, "silent for 16m")
        await until(pilot, "new dead letters: 993")


async def test_the_status_line_counts_a_failed_stream_and_keeps_its_cost(k2):
    for name in ("emails", "orders"):
        k2.add_stream(name, each_minute(k2, 50, 1))
    async with running(settings_for(k2, "orders"), plan=REPLAY, size=(160, 36)) as pilot:
        await settled(pilot)
        await until(pilot, "emails")
        await press(pilot, "1", "g", "enter")
        await until(pilot, "Records ─ 1,000 ")
        await press(pilot, ">")
        await until(pilot, "All cover")
        merged = context(pilot).workspace.all
        billed = merged.progress().billed_bytes
        k2.delete_stream(k2.streams["emails"])
        await until(pilot, shows(pilot, r"1 of 2 covers .* 1 failed"))
        assert merged.progress().billed_bytes == billed > 0
