"""What each main flow looks like, on a demo that stands still. `--snapshot-update` takes them again."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from pytest_textual_snapshot import SVGImageExtension, normalize_svg
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from k2tui import units
from k2tui.account import cleanup, lag
from k2tui.config import Settings
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from k2tui.workspace.feed import StreamFeed
from tests.screenshots.tour import NOON_MS, demo_app, investigation, other_flows
from tests.tui.harness import press, screen_text, until
from tests.tui.running import running, settings_for, settled

STORED = Path(__file__).with_name("__snapshots__") / Path(__file__).stem
SIZES = pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])


class Text(SingleFileSnapshotExtension):
    _file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def demo(monkeypatch):
    """Whatever depends on how fast this machine is has been fixed or left out."""
    progress, lag_view = StreamFeed.snapshot, lag.LagMonitor.view

    def without_our_own(monitor, target):
        view = lag_view(monitor, target)
        others = view.subscriptions and [each for each in view.subscriptions if each.name[:6] != "k2tui-"]
        return replace(view, subscriptions=others)

    monkeypatch.setattr(units, "time", SimpleNamespace(time_ns=lambda: NOON_MS * 1_000_000))
    monkeypatch.setattr(StreamFeed, "snapshot", lambda feed: replace(progress(feed), rate=3, bytes=5_000_000))
    monkeypatch.setattr(lag.LagMonitor, "view", without_our_own)
    monkeypatch.setattr(
        lag.Trend, "of", classmethod(lambda cls, samples: cls(lags=[lag for _, lag in samples[-1:]]))
    )
    monkeypatch.setattr(cleanup, "WATCH_SECONDS", 0.01)
    monkeypatch.chdir(Path.cwd().anchor)
    with LocalK2(clock=units.now_ms) as k2:
        Story(k2, scale=0.02)
        yield k2


async def drawn(pilot, request, ending, picture):
    """Parts of a screen are drawn by timers, so this gives the stored picture time to appear."""
    stored = STORED / f"{request.node.name}{ending}"
    if request.config.option.update_snapshots or not stored.exists():
        await pilot.pause(0.7)
    else:
        with suppress(AssertionError):
            await until(pilot, lambda: picture() == stored.read_text(encoding="utf-8"))


@pytest.fixture
def compare(snapshot, request):
    async def check(pilot, name, tidy=str):
        def picture():
            return tidy(screen_text(pilot.app)) + "\n"

        await drawn(pilot, request, f"[{name}].txt", picture)
        assert picture() == snapshot(name=name, extension_class=Text)

    return check


@SIZES
async def test_flows(demo, compare, size):
    async with demo_app(demo, size) as pilot:
        for flow in (investigation, other_flows):
            async for scene in flow(pilot):
                if scene != "fields":  # its examples depend on which worker finished first
                    await compare(pilot, scene)


@SIZES
async def test_health(demo, compare, size):
    async with running(settings_for(demo), size=size, demo=True) as pilot:
        await until(pilot, "See what changed")
        await press(pilot, "H")
        await until(pilot, "by K2's metrics")
        await compare(pilot, "health")


@SIZES
async def test_first_run(k2, compare, size):
    async with running(Settings(api_base_url=k2.api_base_url), size=size) as pilot:
        await until(pilot, "this run")
        await compare(pilot, "connect", lambda text: re.sub(r"(?<=127.0.0.1:)[0-9]+", "#####", text))


@pytest.mark.parametrize("look", ["k2-dark", "k2-light", "no-colour"])
async def test_colours(demo, snapshot, request, monkeypatch, look):
    if look == "no-colour":
        monkeypatch.setenv("NO_COLOR", "1")
    async with demo_app(demo, (80, 24)) as pilot:
        pilot.app.theme = "k2-light" if look == "k2-light" else "k2-dark"
        await press(pilot, *"/481516", "enter")
        await settled(pilot)
        picture = partial(pilot.app.export_screenshot, simplify=True)
        await drawn(pilot, request, ".svg", lambda: normalize_svg(picture()))
        assert picture() == snapshot(extension_class=SVGImageExtension)
