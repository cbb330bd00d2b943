"""The clean-up screen: gathers the evidence on one stream or the account, and deletes what is marked."""

import asyncio
import math
import time
from collections.abc import Sequence

from textual import on, work
from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Button, Input, Static

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import OLDER_THAN_MS, WATCH_SECONDS, Survey, Surveyor, crowding
from k2tui.account.removal import Removal
from k2tui.errors import K2tuiError, UsageError
from k2tui.temporary import TempResources
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.screens.subscription_forms import delete_subscriptions
from k2tui.tui.text import MUTED, key_hints, safe
from k2tui.tui.widgets.controls import TickBox
from k2tui.tui.widgets.findings import FindingsList
from k2tui.units import parse_duration, plural


class CleanUpDialog(Dialog[None]):
    """It stays open to show each result. Afterwards, `freed` has the streams that lost a subscription."""

    DEFAULT_CSS = """
    CleanUpDialog {
        #scope { padding: 0 1; }
        #scope .muted { width: auto; margin: 0 1 0 3; }
        #scope Input { width: 8; }
        #status { margin-bottom: 1; padding: 0 1; }
        FindingsList { height: 1fr; }
    }
    """
    AUTO_FOCUS = "FindingsList"

    def __init__(
        self, catalogue: Catalogue, run: TempResources, target: Target, targets: Sequence[Target]
    ) -> None:
        super().__init__(f"Clean up {target.name}", "Delete", classes="-full")
        self.freed: list[Target] = []
        self._catalogue = catalogue
        self._run = run
        self._target = target
        self._targets = targets
        self._older_than_ms = OLDER_THAN_MS
        self._everywhere = TickBox("Every stream of the account")
        self._everywhere.disabled = len(targets) < 2
        self._list = FindingsList()
        self._survey: Survey | None = None
        self._deleted: set[str] = set()
        self._watching_until: float | None = None
        self._looks: list[asyncio.Task[Survey]] = []

    def compose_body(self) -> ComposeResult:
        with HorizontalGroup(id="scope"):
            yield self._everywhere
            yield Static("Abandoned if older than", classes="muted")
            yield Input(f"{OLDER_THAN_MS // 3_600_000}h", compact=True)
        yield Static(id="status")
        yield self._list

    def compose_buttons(self) -> ComposeResult:
        yield Button("Delete", "error", id="confirm", compact=True)
        yield Button("Close", id="cancel", compact=True)

    def on_mount(self) -> None:
        self.set_interval(0.5, self._show_status)
        self._look()

    async def on_unmount(self) -> None:
        # Textual does not wait for the workers that it cancels, and a look has a subscription to give back.
        for look in self._looks:
            look.cancel()
        await asyncio.gather(*self._looks, return_exceptions=True)

    async def submit(self) -> None:
        chosen = [(finding.target, finding.subscription) for finding in self._list.marked]
        if not chosen:
            advice = (
                "Wait for the evidence." if self._watching_until else "Mark some with Space, or press Esc."
            )
            raise UsageError("Nothing is marked.", advice)
        await delete_subscriptions(self.app, self._catalogue, self._run, chosen, self._show_removal)

    @on(Input.Submitted, "#scope Input")
    def _set_age(self, submitted: Input.Submitted) -> None:
        submitted.prevent_default()  # here Enter does not mean delete
        try:
            self._older_than_ms = parse_duration(submitted.value)
        except UsageError as error:
            self.show_problem(error)
            return
        self._look()

    @on(TickBox.Changed)
    @work(exclusive=True, group="look")
    async def _look(self) -> None:
        everywhere = self._everywhere.value
        where = "the account" if everywhere else self._target.name
        self.query_one("#dialog").border_title = safe(f"Clean up {where}")
        self._show(None)
        self._list.focus()
        surveyor = Surveyor(self._catalogue, self._run)
        targets = self._targets if everywhere else [self._target]
        self._looks.append(
            asyncio.create_task(surveyor.survey(targets, self._older_than_ms, self._show_early))
        )
        try:
            self._show(await self._looks[-1])
        except K2tuiError as error:
            self._show(Survey([], [(self._target, error)]))

    def _show_early(self, survey: Survey) -> None:
        self._show(survey)
        self._watching_until = time.monotonic() + WATCH_SECONDS

    def _show(self, survey: Survey | None) -> None:
        self._survey, self._watching_until = survey, None
        self._list.show(survey.findings if survey else ())
        self.show_problem(_unlisted(survey.problems) if survey and survey.problems else None)

    def _show_removal(self, removal: Removal) -> None:
        self._list.show_removal(removal)
        if removal.error is None:
            self._deleted.add(removal.subscription.id)
            if removal.target not in self.freed:
                self.freed.append(removal.target)

    @on(FindingsList.MarksChanged)
    def _show_status(self) -> None:
        marked = len(self._list.marked)
        self.query_one("#confirm", Button).label = f"Delete {marked}" if marked else "Delete"
        self.query_one("#confirm").refresh(layout=True)
        action = ("enter", "delete") if marked else ("esc", "go back")
        self.query_one("#hints", Static).update(key_hints(action, ("space", "mark"), ("tab", "options")))
        style = "$text-warning" if self._watching_until else MUTED
        self.query_one("#status", Static).update(safe(self._status(marked), style))

    def _status(self, marked: int) -> str:
        if self._survey is None:
            return "Listing the subscriptions…"
        left = [each for each in self._survey.findings if each.subscription.id not in self._deleted]
        here = sum(each.target.id == self._target.id for each in left)
        if self._watching_until:
            seconds = max(1, math.ceil(self._watching_until - time.monotonic()))
            return f"{crowding(here) or ''} Watching lag for {seconds} s more…".strip()
        if self._deleted:
            return f"{len(self._deleted)} deleted, {len(left)} left."
        if not left:
            return "" if self._survey.problems else "There are no subscriptions."
        found = f"{marked} marked" if marked else "none shown to be dead"
        return f"{plural(len(left), 'subscription')}, {found}."


def _unlisted(problems: Sequence[tuple[Target, K2tuiError]]) -> K2tuiError:
    names, error = ", ".join(target.name for target, _ in problems), problems[0][1]
    return K2tuiError(f"Could not look at {names}. {error.message}", error.advice)
