"""Offers a file for what is too large to copy through the terminal."""

import os
from pathlib import Path

from textual.app import ComposeResult
from textual.widgets import Input, Static

from k2tui.errors import UsageError
from k2tui.query import save_bytes
from k2tui.tui.screens.dialog import Dialog, Row
from k2tui.tui.text import safe
from k2tui.units import format_size


class SaveInstead(Dialog[Path]):
    DEFAULT_CSS = "SaveInstead #why { margin-bottom: 1; }"

    def __init__(self, data: bytes, what: str) -> None:
        super().__init__("Too large to copy", "Save")
        self._data = data
        self._what = what

    def compose_body(self) -> ComposeResult:
        size = format_size(len(self._data))
        why = f"A terminal cannot be trusted to copy {size}. Save {self._what} to a file on this machine?"
        yield Static(safe(why), id="why")
        yield Row("File", Input("k2tui-copy.txt", compact=True))

    async def submit(self) -> Path:
        name = self.query_one(Input).value.strip()
        if not name:
            raise UsageError("The file needs a name.")
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's own raises for `~nobody`
        save_bytes(self._data, path)
        self.notify(f"Saved {self._what} to {path}.")
        return path
