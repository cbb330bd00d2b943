"""Makes everything in screenshots/ from the seeded demo: `python -m tests.screenshots`."""

import asyncio
import io
import os
import re
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from PIL import Image

from k2tui import units
from k2tui.config import Paths
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from tests.screenshots.tour import NOON_MS, demo_app, investigation, other_flows
from tests.tui.harness import png, press, screen_text, until
from tests.tui.running import settled

FOLDER = Path(__file__).parents[2] / "screenshots"
KEPT = ("spike", "top-values", "consumer", "diff", "dead-letters", "redrive", "palette", "clean-up")
CAPTIONS = {
    "tail": "A week of orders, and the live tail",
    "completion": "/  filters as you type, and Tab completes",
    "filter": "Payment failures have one spike",
    "histogram": "i  opens the histogram",
    "spike": "Enter  narrows the time to a bar",
    "fields": "#  lists the headers and fields",
    "top-values": "One version has most of the failures",
    "record": "Enter  opens one of them",
}
SCENE_MS = 2200
_REDRAWN_S = 0.6


async def save(pilot, name):
    await pilot.pause(_REDRAWN_S)
    Image.open(io.BytesIO(png(pilot.app))).save(FOLDER / f"{name}.png", optimize=True)


async def overview(pilot):
    await settled(pilot)
    await press(pilot, *"/payment.failed or amount>600 since:12h", "enter")
    await settled(pilot)
    await press(pilot, *"kkkk")
    while "customer" not in screen_text(pilot.app):  # a record with more to show
        await press(pilot, "k")
        await settled(pilot)
    await until(pilot, lambda: re.search("this k2tui.*✓", screen_text(pilot.app)))
    await settled(pilot)


async def take_pictures(k2):
    async with demo_app(k2, (132, 36)) as pilot:
        await overview(pilot)
        await save(pilot, "overview")
        await press(pilot, "ctrl+l", "f")
        frames = []
        async for scene in investigation(pilot):
            frames.append(Image.open(io.BytesIO(png(pilot.app, CAPTIONS[scene], zoom=0.75))))
            if scene in KEPT:
                await save(pilot, scene)
        async for scene in other_flows(pilot):
            if scene in KEPT:
                await save(pilot, scene)
    first, *rest = (frame.convert("RGB").quantize(dither=Image.Dither.NONE) for frame in frames)
    first.save(FOLDER / "investigation.gif", save_all=True, append_images=rest, duration=SCENE_MS, loop=0)
    async with demo_app(k2, (80, 24)) as pilot:
        pilot.app.theme = "k2-light"
        await settled(pilot)
        await press(pilot, *"/order_id=481516", "enter")
        await settled(pilot)
        await save(pilot, "light-80x24")


async def main():
    behind_ns = time.time_ns() - NOON_MS * 1_000_000
    with (
        patch.object(units, "time") as clock,
        TemporaryDirectory() as home,
        patch.object(Paths, "default", return_value=Paths(*[Path(home)] * 3)),
        chdir(home),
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
