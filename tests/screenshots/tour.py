"""A walk through the app's main flows on the demo. The pictures and the snapshots are both taken on it."""

from k2tui.demo import facts
from tests.tui.harness import press, screen_text, type_text, until
from tests.tui.running import REPLAY, context, running, settings_for, settled, view

NOON_MS = 1_791_720_000_000  # 2026-10-11T12:00:00Z


def demo_app(k2, size):
    return running(settings_for(k2, facts.ORDERS), size=size, plan=REPLAY, demo=True)


async def investigation(pilot):
    """Yields the name of each scene while it is on screen."""
    await settled(pilot)
    await until(pilot, lambda: context(pilot).sidebar.subscriptions.items)
    yield "tail"
    await type_text(pilot, "/event-type=pay")
    await settled(pilot)
    await press(pilot, "tab", "tab")
    await until(pilot, "2 of")
    await settled(pilot)
    yield "completion"
    await press(pilot, "enter")
    await settled(pilot)
    yield "filter"
    await press(pilot, "i")
    await settled(pilot)
    yield "histogram"
    await press(pilot, "enter")
    await settled(pilot)
    yield "spike"
    await press(pilot, "escape", "#")
    await until(pilot, "h:producer-version")
    yield "fields"
    await press(pilot, *"/version", "enter")
    await until(
        pilot, lambda: "MATCHES" in screen_text(pilot.app) and "ounting" not in screen_text(pilot.app)
    )
    yield "top-values"
    await press(pilot, "enter")
    await settled(pilot)
    await press(pilot, "k", "k", "enter")
    await settled(pilot)
    yield "record"


async def other_flows(pilot):
    await press(pilot, "escape", "space", "d")
    await until(pilot, "headers differ")
    yield "diff"
    await press(pilot, "escape", "U", "ctrl+l")
    await settled(pilot)
    await press(pilot, "2", "j", "enter")
    await until(pilot, "billing is here")
    await settled(pilot)
    yield "consumer"
    await press(pilot, *"/is:badjson", "enter")
    await settled(pilot)
    await press(pilot, "z")
    await settled(pilot)
    yield "neighbours"
    await press(pilot, "e")
    await until(pilot, "Matching (1)")
    yield "export"
    await press(pilot, "escape", "ctrl+l", "1", "j", "r", *"6h")
    await until(pilot, f"Replay {facts.DEAD_LETTERS}")
    yield "replay"
    await press(pilot, "enter")
    await until(pilot, lambda: view(pilot).title == facts.DEAD_LETTERS)
    await settled(pilot)
    yield "dead-letters"
    await press(pilot, "R", "enter")
    await until(pilot, "will be sent to")
    yield "redrive"
    await press(pilot, "escape")
    await until(pilot, "Preview")
    await press(pilot, "escape", "?")
    await until(pilot, "Help: the records")
    yield "help"
    await press(pilot, "escape", "ctrl+p", *"copy")
    await until(pilot, "Copy this view")
    yield "palette"
    await press(pilot, "escape", "1", "k", "k", "k", "C")
    await until(pilot, f"Abandoned ({facts.ABANDONED})")
    yield "clean-up"
    await press(pilot, "escape")
    await press(pilot, "1", "O", *facts.HTTP_LOGS, "enter")
    await until(pilot, lambda: view(pilot).title == facts.HTTP_LOGS)
    await settled(pilot)
    await press(pilot, "i", "+", *"p95 lat", "enter", "b", *"path", "enter")
    await _until_done(pilot, f"▸{facts.SLOW_PATH}")
    yield "chart"
    await press(pilot, "=")
    await _until_done(pilot, f"▸{facts.SLOW_PATH}", "/api/basket")
    await settled(pilot)
    await press(pilot, "#", *"lat", "enter")
    await _until_done(pilot, "P95")
    yield "distribution"
    await press(pilot, "escape", "escape", "escape")


async def _until_done(pilot, shown, *gone):
    def is_done():
        text = screen_text(pilot.app)
        return shown in text and not any(each in text for each in ("measuring", "counting", *gone))

    await until(pilot, is_done)
