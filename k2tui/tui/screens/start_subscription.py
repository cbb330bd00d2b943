"""The dialogs that start a subscription at a record: the form, and the progress."""

import asyncio
import re
from collections.abc import Callable
from datetime import tzinfo
from typing import Any

from textual.app import ComposeResult
from textual.widgets import Input, Static

from k2tui.account.catalogue import Catalogue, Target
from k2tui.errors import NameTaken
from k2tui.model import Record
from k2tui.reading import Phase, Placement, Placer
from k2tui.tui.screens.dialog import Dialog, ProgressDialog, Report, Row
from k2tui.tui.text import MUTED, safe
from k2tui.tui.times import moment
from k2tui.tui.widgets.controls import Choice
from k2tui.units import format_duration, format_price, plural

_STARTS = {False: "At it: it is the first to be delivered", True: "Just after it: it is left out"}


class StartForm(Dialog[tuple[str, bool]]):
    """Asks for a free name, and whether to start after the record. `stuck` is the consumer to replace."""

    def __init__(
        self, catalogue: Catalogue, target: Target, record: Record, zone: tzinfo | None, stuck: str | None
    ) -> None:
        super().__init__(f"Begin a subscription to {target.name}", "Create")
        self._catalogue, self._target, self._stuck = catalogue, target, stuck
        self._time = moment(record.timestamp_ms, zone, dated=True)
        self._start = Choice(_STARTS)

    def compose_body(self) -> ComposeResult:
        stuck = self._stuck
        name = Input(_next_name(stuck) if stuck else "", placeholder="letters, digits, _ and -", compact=True)
        yield Row("Name", name, "It stays until someone deletes it.")
        yield Row("Record", Static(safe(self._time)))
        yield Row("Start", self._start)
        unhandled = f", even those that {stuck} has not handled" if stuck else ""
        note = f"All earlier records are left out{unhandled}. Passing them is billed as reading."
        yield Static(safe(f"{note} No other subscription is touched.", MUTED))

    def on_mount(self) -> None:
        self._start.value = bool(self._stuck)

    async def submit(self) -> tuple[str, bool]:
        name = self.query_one(Input).value.strip()
        if await self._catalogue.client(self._target).subscriptions(name):
            raise NameTaken(f"{self._target.name} already has {name}.", "Choose another name.")
        return name, self._start.value


def placing_dialog(
    name: str, placer: Placer, track: Callable[[asyncio.Task[Any]], None]
) -> Dialog[Placement]:
    """Returns a dialog that runs `placer`. `track` is given its task, which cleans up when cancelled."""

    async def job(report: Report) -> Placement:
        async def show() -> None:
            while True:
                progress = placer.snapshot()
                is_skipping = progress.phase is Phase.SKIPPING
                words = [f"{plural(progress.skipped_batches, 'batch')} skipped"]
                words.append(format_price(progress.billed_bytes))
                if progress.trouble:
                    words.append(f"retrying: {progress.trouble.message}")
                elif is_skipping and progress.seconds_left is not None:
                    words.append(f"{format_duration(progress.seconds_left)} left")
                report(round(100 * (progress.fraction or 0)), 100 if is_skipping else None, " · ".join(words))
                await asyncio.sleep(0.1)

        showing, placing = asyncio.create_task(show()), asyncio.create_task(placer.run())
        track(placing)
        try:
            return await placing
        finally:
            showing.cancel()

    return ProgressDialog(f"Placing {name}", job)


def _next_name(name: str) -> str:
    """Returns `billing-2` for `billing`, and `billing-3` for that."""
    stem, number = re.fullmatch(r"(.*?)(?:-([0-9]{1,6}))?", name).groups()  # type: ignore[union-attr]
    return f"{stem}-{int(number or 1) + 1}"
