"""Copies text: to the system's clipboard on a desktop, or else through the terminal, or else to a file."""

import asyncio
import os
from typing import Any

from textual.app import App

from k2tui.units import format_size

MAX_TERMINAL_BYTES = 74_000  # many terminals silently drop an OSC 52 sequence of over 100,000 characters


def copy(app: App[Any], text: str, what: str) -> None:
    """Returns at once, and tells the user how it went. `what` completes "Copied ..."."""
    app.run_worker(_copy(app, text, what))


async def _copy(app: App[Any], text: str, what: str) -> None:
    data = text.encode(errors="backslashreplace")
    size = format_size(len(data))
    # Over SSH the system's clipboard is the far machine's, even if it has one.
    remote = "SSH_CONNECTION" in os.environ or "SSH_TTY" in os.environ
    if not remote and await asyncio.to_thread(_copy_on_desktop, data.decode()):
        app.notify(f"Copied {what} ({size}).", timeout=3)
    elif len(data) <= MAX_TERMINAL_BYTES:
        app.copy_to_clipboard(data.decode())
        app.notify(f"Copied {what} ({size}) through the terminal.", timeout=3)
    else:
        from k2tui.tui.screens.export import SaveInstead

        app.push_screen(SaveInstead(data, what))


def _copy_on_desktop(text: str) -> bool:
    import pyperclip

    try:
        pyperclip.copy(text)
    except (pyperclip.PyperclipException, OSError):
        return False
    return True
