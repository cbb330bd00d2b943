"""Asks for the window of a replay, and shows the instants that it understood and what it will cost."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo

from textual import on, work
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, Static

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.dead_letter_streams import is_dead_letter_stream
from k2tui.account.source import ReplayCost
from k2tui.errors import UsageError
from k2tui.model import Window
from k2tui.reading import Plan
from k2tui.tui import help_pages
from k2tui.tui.screens.dialog import Dialog, Row
from k2tui.tui.text import MUTED, clipped, safe
from k2tui.tui.widgets.controls import TickBox
from k2tui.units import format_duration, is_time_of_day, iso, parse_window, plural

_USUAL_SINCE = "2h"
_FORMS = "A time is 30m, 2h, 7d, 03:15, 2026-10-11 or 2026-10-11T10:00Z."


class ReplayDialog(Dialog[Plan]):
    DEFAULT_CSS = "ReplayDialog #forms { margin-bottom: 1; }"
    WITHOUT_METRICS = ""  # what stands in place of the size and the price

    help_page = help_pages.REPLAY

    def __init__(
        self,
        catalogue: Catalogue,
        targets: Sequence[Target],
        window: Window | None,
        zone: tzinfo | None,
        loss: str = "",
    ) -> None:
        """`window` is what it starts with, and `loss` says what a new read would throw away."""
        super().__init__(*self.words(targets))
        self._clock = catalogue.clock.now_ms
        self._zone = zone
        self._loss = loss
        self._retention = 0
        if len(targets) == 1 and targets[0].stream:
            self._retention = targets[0].stream.retention_seconds
        self._targets = targets
        self._catalogue = catalogue
        self._cost: ReplayCost | None = None
        self._has_asked_cost = False
        if window:
            since = self._written(window.since_ms)
        else:
            since = self.usual_since(targets)
            window = Window()
        self._since = Input(since, "the oldest record", id="since", compact=True)
        self._until = Input(self._written(window.until_ms), "now", id="until", compact=True)
        self._skip = TickBox("Skip what is older without downloading it", True)

    def usual_since(self, targets: Sequence[Target]) -> str:
        if all(map(is_dead_letter_stream, targets)):
            return ""
        return _USUAL_SINCE

    def words(self, targets: Sequence[Target]) -> tuple[str, str]:
        """Returns the heading and the label of the button."""
        if len(targets) == 1:
            return f"Replay {targets[0].name}", "Replay"
        return f"Replay {plural(len(targets), 'stream')}", "Replay"

    def introduction(self) -> Content:
        return safe(_FORMS, MUTED)

    def compose_body(self) -> ComposeResult:
        yield Static(self.introduction(), id="forms")
        yield Row("Since", self._since, " ", id="since-row")
        yield Row("Until", self._until, " ", id="until-row")
        yield Row("Seek", self._skip)
        yield Static(id="cost")
        if self._loss:
            yield Static(safe(self._loss, "$text-warning"))

    def on_mount(self) -> None:
        self._explain()
        self._ask_cost()

    @work
    async def _ask_cost(self) -> None:
        self._cost = await ReplayCost.of(self._catalogue, self._targets)
        self._has_asked_cost = True
        self._explain()

    @on(Input.Changed)
    @on(TickBox.Changed)
    def _explain(self) -> None:
        kept = f", which is {format_duration(self._retention)}" if self._retention else ""
        blanks = {self._since: f"All that the stream holds{kept}", self._until: "Runs on into the live tail"}
        for box, if_blank in blanks.items():
            try:
                note = safe(self._understood(box) or if_blank, MUTED)
            except UsageError as error:
                note = safe(error.message, "$text-warning")
            self.query_one(f"#{box.id}-row .hint", Static).update(note)
        cost = ""
        if self._cost:
            with suppress(UsageError):
                cost = self._cost.describe(self._plan())
        elif self._has_asked_cost:
            cost = self.WITHOUT_METRICS
        self.query_one("#cost", Static).update(safe(cost))
        self.query_one("#cost").display = bool(cost)

    async def submit(self) -> Plan:
        return self._plan()

    def _plan(self) -> Plan:
        since = self._instant(self._since)
        until = self._instant(self._until)
        end = self._clock() if until is None else until
        if since is not None and since >= end:
            raise UsageError(
                "That window holds no time.", "Since must be before Until. A duration counts back from now."
            )
        return Plan(Window(since, until), replay=True, follow=until is None, skip=self._skip.value)

    def _instant(self, box: Input) -> int | None:
        """Until is read together with Since, so that 10:00 to 10:30 falls on one day."""
        since = self._since.value.strip()
        if box is self._since:
            return parse_window(since or None, None, self._clock(), self._zone).since_ms
        until = self._until.value.strip()
        if not is_time_of_day(until):
            since = ""
        return parse_window(since or None, until or None, self._clock(), self._zone).until_ms

    def _understood(self, box: Input) -> str:
        """The instant in the box or, if it is already written out there, how long ago that is."""
        instant = self._instant(box)
        now = self._clock()
        if instant is not None and instant < now and self._written(instant) == box.value.strip():
            return f"{format_duration((now - instant) / 1000)} ago"
        return self._written(instant)

    def _written(self, timestamp_ms: int | None) -> str:
        if timestamp_ms is None:
            return ""
        return iso(timestamp_ms, self._zone).replace(".000", "")


class FindDialog(ReplayDialog):
    """Says which streams must be downloaded to find a value in all of them, and asks for the window."""

    WITHOUT_METRICS = "Every record in that window is downloaded. K2 does not say how many there are."

    def __init__(
        self, catalogue: Catalogue, targets: Sequence[Target], window: Window, zone: tzinfo | None, value: str
    ) -> None:
        self._value = value
        super().__init__(catalogue, targets, window, zone)

    def words(self, targets: Sequence[Target]) -> tuple[str, str]:
        return f"Follow {clipped(self._value, 40)} through every stream", "Follow"

    def introduction(self) -> Content:
        names = ", ".join(target.name for target in self._targets)
        reads = safe(f"This reads {plural(len(self._targets), 'stream')}: {names}. ")
        return reads + safe("A wider window reads the open ones again too.", MUTED)
