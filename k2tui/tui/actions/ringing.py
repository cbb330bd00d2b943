"""Rings the terminal's bell, and asks it for a notification, when a new record matches."""

import asyncio
import re

from k2tui.errors import UsageError
from k2tui.tui.actions.base import ActionGroup, palette_action
from k2tui.tui.widgets.filter_box import quoted_filter
from k2tui.tui.workarounds import write_to_terminal
from k2tui.units import plural
from k2tui.workspace.bell import Bell

_CHECK_EVERY_S = 0.2
_LONGEST_NAME = 64


class RingActions(ActionGroup):
    TITLE = "Read"

    @palette_action("Ring when a new record matches, or stop")
    def toggle_bell(self) -> None:
        workspace = self.workspace
        if workspace.bell:
            workspace.bell = None
            self.app.notify("The bell is off.")
            return
        self.require_valid_filter()
        view = self.view
        if not any(feed.target and not feed.snapshot().phase.has_ended for feed in view.feeds):
            raise UsageError("No new record can come to this tab.", "Open a stream, and press t to tail it.")
        workspace.bell = Bell(view, workspace.now_ms())
        self.start(self._watch(workspace.bell))
        which = "arrives"
        if not view.filter.is_empty:
            which = f"matches {quoted_filter(view.filter)}, even if you change the filter"
        self.app.notify(f"The bell will ring when a new record in {view.title} {which}.")

    async def _watch(self, bell: Bell) -> None:
        workspace = self.workspace
        try:
            while workspace.bell is bell and bell.view in workspace.views:
                wanted = workspace.adapted(bell.asked_filter)
                bell.follow(wanted, workspace.now_ms())
                if count := bell.take_matches():
                    self._ring(f"{plural(count, 'new matching record')} in {_name(bell)}.")
                elif reason := bell.why_it_cannot_ring(wanted, workspace.masking):
                    self._ring(f"The bell for {_name(bell)} is off, as {reason}.")
                    break
                await asyncio.sleep(_CHECK_EVERY_S)
        finally:
            bell.search.close()
            if workspace.bell is bell:
                workspace.bell = None

    def _ring(self, sentence: str) -> None:
        """OSC 9 is the desktop notification that most terminals know. Others ignore it."""
        self.app.bell()
        write_to_terminal(self.app, f"\x1b]9;k2tui: {sentence}\x1b\\")
        self.app.notify(sentence, severity="warning")


def _name(bell: Bell) -> str:
    """A stream's name is the only text in the escape sequence that is not k2tui's own."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", bell.view.title)[:_LONGEST_NAME]
