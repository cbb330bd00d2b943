"""Shows one widget or dialog with the app's look, and reads the screen back as text or as a picture."""

import asyncio
import re
from contextlib import asynccontextmanager

from textual._context import visible_screen_stack
from textual.events import Key
from textual.keys import _character_to_key
from textual.screen import Screen

from k2tui.tui.app import BaseApp

PATIENCE_S = 30


class Host(BaseApp):
    """`results` holds what dialogs were dismissed with, and `messages` what k2tui's widgets sent up."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts
        self.results = []
        self.messages = []

    def compose(self):
        yield from (part for part in self.parts if not isinstance(part, Screen))

    def on_mount(self):
        for part in self.parts:
            if isinstance(part, Screen):
                self.push_screen(part, self.results.append)

    async def _on_message(self, message):
        if type(message).__module__.startswith("k2tui."):
            self.messages.append(message)
        await super()._on_message(message)


@asynccontextmanager
async def show(*parts, size=(80, 24), theme="k2-dark"):
    app = Host(parts)
    app.theme = theme
    async with app.run_test(size=size, notifications=True) as pilot:
        await pilot.pause()
        yield pilot


def screen_text(app):
    return "\n".join(strip.text.rstrip() for strip in _strips(app))


def reversed_text(app):
    """What stands out where there is no colour."""
    segments = (segment for strip in _strips(app) for segment in strip)
    return "".join(text for text, style, _ in segments if style and style.reverse).strip()


def _strips(app):
    with app._context():
        visible_screen_stack.set(app._background_screens)  # what shows through a dialog
        return app.screen._compositor.render_strips()


async def until(pilot, expected):
    """Waits for some text or a pattern to be on screen, or for a function to return something true.

    Each part of the screen is drawn in its own time, so a test waits for all that it expects to see.
    """
    pattern = re.compile(re.escape(expected)) if isinstance(expected, str) else expected
    met = expected if callable(expected) else lambda: pattern.search(screen_text(pilot.app))
    deadline = asyncio.get_running_loop().time() + PATIENCE_S
    while not (result := met()):
        if pilot.app._exception:
            raise pilot.app._exception
        waiting = asyncio.get_running_loop().time() < deadline
        assert waiting, f"Never saw {expected!r} in:\n{screen_text(pilot.app)}"
        await asyncio.sleep(0.02)
    return result


async def until_gone(pilot, text):
    await until(pilot, lambda: text not in screen_text(pilot.app))


async def press(pilot, *keys):
    """Far quicker than `pilot.press`, which waits for the app to fall idle after every key."""
    app, queued = pilot.app, asyncio.Event()
    for key in keys:
        app.post_message(Key(_character_to_key(key), key) if len(key) == 1 else Key(key, None))
    app.call_later(queued.set)
    await until(pilot, lambda: (queued.is_set() and not app._waiting_keys) or not app.is_running)
    if app.is_running:
        await pilot.pause(0)


async def type_text(pilot, text):
    await press(pilot, *text)


def png(app, title="k2tui", *, zoom=1):
    """The screen as a picture. It needs the font Fira Code."""
    import resvg_py

    svg = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(title=title), flags=re.DOTALL)
    svg = svg.replace("font-family: arial", "font-family: Fira Code")
    return bytes(resvg_py.svg_to_bytes(svg_string=svg, zoom=zoom))
