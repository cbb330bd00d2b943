"""Shows on a terminal how many records a sending command has stored so far."""

from k2tui.cli.progress import ProgressLine
from k2tui.units import plural


class StoredLine(ProgressLine):
    def show(self, stored: int, total: int | None = None) -> None:
        if self._has_bar:
            self._draw(f"Stored {plural(stored, 'record')}" + (f" of {total:,}" if total else ""))
