"""The palette's action that rings when a new record matches."""

import re

import pytest

from k2tui.workspace import bell
from tests.masking.planted import EMAIL
from tests.support.terminal import Terminal
from tests.tui.harness import press, screen_text, type_text, until, until_gone
from tests.tui.running import REPLAY, context, running, settings_for, settled


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders", [(k2.now_ms() - 60_000, f"old failure of {EMAIL}".encode(), {})])


async def toggle(pilot):
    await press(pilot, "ctrl+p")
    await type_text(pilot, "ring when")
    await press(pilot, "enter")


async def test_it_rings_for_new_matches_only_and_counts_those_in_its_quiet_time(k2, orders, monkeypatch):
    rings, clock = [], [0.0]
    monkeypatch.setattr("k2tui.tui.actions.ringing.write_to_terminal", lambda _, text: rings.append(text))
    monkeypatch.setattr(bell, "monotonic", lambda: clock[0])

    def send(*texts):
        orders.append([(k2.now_ms(), text.encode(), {}) for text in texts])

    async with running(settings_for(k2, "orders"), plan=REPLAY, filter=EMAIL) as pilot:
        await settled(pilot)
        await toggle(pilot)
        await until(pilot, "bell on")
        await press(pilot, "ctrl+l", "X")
        send("fine", f"new failure of {EMAIL}")
        await until(pilot, lambda: rings)
        send(EMAIL, "fine", EMAIL)
        await until(pilot, lambda: len(context(pilot).workspace.bell.search) == 4)
        clock[0] += bell.QUIET_S
        await until(pilot, lambda: len(rings) == 2)
        assert [re.search(r"k2tui: (\d+) new", ring)[1] for ring in rings] == ["1", "2"]

        k2.delete_stream(orders)
        await until_gone(pilot, "bell on")
        assert "the read has ended or failed" in rings[2]
        await toggle(pilot)
        await until(pilot, lambda: "No new record can come" in screen_text(pilot.app))


def test_the_terminal_gets_a_bell_and_a_notification_with_no_content(k2, orders):
    with Terminal(["-s", "orders", "--replay"], env=k2.env()) as terminal:
        terminal.wait_for("newest")
        terminal.press("ctrl+p", "ring when", "enter")
        terminal.wait_for("bell on")
        orders.append([(k2.now_ms(), b"\x07\x1b]9;private", {})])
        terminal.wait_for(lambda: b"\x1b]9;" in terminal.output)
        terminal.wait_for("1 new matching")
    assert re.findall(rb"\x07?\x1b]9;.*?\x1b\\", terminal.output) == [
        b"\x07\x1b]9;k2tui: 1 new matching record in orders.\x1b\\"
    ]
