"""Makes everything in screenshots/ from the seeded demo: `python -m tests.screenshots`."""

import asyncio
import io
import os
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from PIL import Image

from k2tui import units
from k2tui.config import Paths
from k2tui.demo import facts
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from tests.screenshots.tour import NOON_MS, demo_app, investigation, other_flows
from tests.tui.harness import png, press, until
from tests.tui.running import running, settings_for, settled, view

FOLDER = Path(__file__).parents[2] / "screenshots"
KEPT = (
    "changes",
    "timeline",
    "different",
    "sql",
    "health",
    "chart",
    "top-values",
    "diff",
    "redrive",
    "clean-up",
)
CAPTIONS = {
    "first": "Paged, with no lead",
    "changes": "W  says what changed, when and for whom",
    "records": "Enter  goes to the records, with the chart at that time",
    "different": "W  with a filter says what they have in common",
    "timeline": "*  follows one order through every stream",
    "share": "e  writes the post-mortem, with secrets masked",
}
P95_BY_PATH = """select time_bucket(interval 15 minute, _time), request.path, quantile_cont(latency_ms, 0.95)
from http_logs group by all order by all"""
SCENE_MS = 2800
_REDRAWN_S = 0.6


async def save(pilot, name):
    await pilot.pause(_REDRAWN_S)
    Image.open(io.BytesIO(png(pilot.app))).save(FOLDER / f"{name}.png", optimize=True)


async def incident(pilot):
    """Yields the name of each scene of the animation while it is on screen."""
    await until(pilot, "See what changed")
    await pilot.pause(2)  # for the metrics
    yield "first"
    await press(pilot, "W")
    await until(pilot, "latency_ms rose")
    await until(pilot, lambda: pilot.app.screen.answer.share_read == 1)
    yield "changes"
    await press(pilot, "enter")
    await settled(pilot)
    yield "records"
    await go_to_tab(pilot, facts.HTTP_LOGS)
    await press(pilot, "ctrl+l", *"/response.status>=500", "enter")
    await settled(pilot)
    await press(pilot, "W")
    await until(pilot, "other records")
    yield "different"
    await press(pilot, "escape", "ctrl+l", "/", *str(facts.DOUBLE_CHARGED_ORDER), "enter", "*")
    await until(pilot, "to download")
    await press(pilot, "enter")
    await until(pilot, "Following ")
    await settled(pilot)
    await press(pilot, *"gjjjm", *"charged twice, after a retry", "enter", *"jjj")
    await settled(pilot)
    pilot.app.clear_notifications()
    yield "timeline"
    await press(pilot, *"m", *"no receipt", "enter", "e")
    await until(pilot, "e-mail address")
    yield "share"


async def other_screens(pilot):
    await settled(pilot)
    await press(pilot, "H")
    await until(pilot, "billing")
    await pilot.pause(2)  # for the metrics
    yield "health"
    await press(pilot, "escape", "1", "O", *facts.HTTP_LOGS, "enter")
    await until(pilot, lambda: view(pilot).title == facts.HTTP_LOGS)
    await settled(pilot)
    await press(pilot, ":")
    pilot.app.screen.ask(P95_BY_PATH)
    await until(pilot, "/api/search")
    yield "sql"


async def go_to_tab(pilot, title):
    while view(pilot).title != title:
        await press(pilot, ">")


async def take_pictures(k2):
    for flows in ((investigation, other_flows), (other_screens,)):
        async with demo_app(k2, (132, 36)) as pilot:
            for flow in flows:
                async for scene in flow(pilot):
                    if scene in KEPT:
                        await save(pilot, scene)
    async with demo_app(k2, (80, 24)) as pilot:
        pilot.app.theme = "k2-light"
        await settled(pilot)
        await press(pilot, *"/order_id=481516", "enter")
        await settled(pilot)
        await save(pilot, "light-80x24")
        pilot.app.theme = "k2-dark"  # the theme is remembered
        await pilot.pause()
    # This is last, since a later run would offer to resume its notes.
    frames = []
    async with running(settings_for(k2), size=(132, 32), demo=True) as pilot:
        async for scene in incident(pilot):
            await (save(pilot, scene) if scene in KEPT else pilot.pause(_REDRAWN_S))
            frames.append(Image.open(io.BytesIO(png(pilot.app, CAPTIONS[scene], zoom=0.75))))
    first, *rest = (frame.convert("RGB").quantize(dither=Image.Dither.NONE) for frame in frames)
    first.save(FOLDER / "investigation.gif", save_all=True, append_images=rest, duration=SCENE_MS, loop=0)


async def main():
    behind_ns = time.time_ns() - NOON_MS * 1_000_000
    with (
        patch.object(units, "time") as clock,
        TemporaryDirectory() as home,
        patch.object(Paths, "default", return_value=Paths(*[Path(home)] * 3)),
        chdir(home),
        patch.object(Path, "cwd", return_value=Path("~/incidents")),
    ):
        clock.time_ns = lambda: time.time_ns() - behind_ns
        os.environ.pop("NO_COLOR", None)
        with LocalK2(clock=units.now_ms) as k2:
            playing = asyncio.create_task(Story(k2).play())
            await take_pictures(k2)
            playing.cancel()
            await asyncio.wait([playing])


FOLDER.mkdir(exist_ok=True)
asyncio.run(main())
