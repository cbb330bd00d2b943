"""The clean-up screen: gathers the evidence on one stream or the account, and deletes what is marked."""

import asyncio
import math
import time
from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from rich.style import Style
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup
from textual.content import Content
from textual.message import Message
from textual.widgets import Button, Input, Static

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import (
    OLDER_THAN,
    PAUSED_READER_CAVEAT,
    WATCH_SECONDS,
    LeakFinder,
    LeakFinding,
    LeakReport,
    LeakVerdict,
    Removal,
    crowding,
)
from k2tui.background import cancel_and_wait
from k2tui.errors import K2tuiError, UsageError
from k2tui.temporary import Owner, TempResources
from k2tui.tui import help_pages
from k2tui.tui.screens.account_forms import delete_subscriptions
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import MUTED, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.controls import TickBox
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_duration, parse_time, plural

_FITS_LAG = 100
_MEANINGS = {
    LeakVerdict.DEAD: "A k2tui on this machine made these, and was killed before it could delete them.",
    LeakVerdict.ABANDONED: f"Old, temporary by name, and not read while we watched. {PAUSED_READER_CAVEAT}",
    LeakVerdict.UNPROVEN: "These may be in use. Their names often say whose they are.",
    LeakVerdict.OTHER: "These hold applications' positions. To delete one, you type its name.",
}


class LeakList(RowList[LeakFinding | LeakVerdict]):
    DEFAULT_CSS = "LeakList > .note { height: 3; border-top: solid $border-blurred; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "open", "Mark the subscription, or its whole group"),
        Binding("enter", "screen.submit", "Delete the marked subscriptions"),
    ]

    class MarksChanged(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self._findings: Sequence[LeakFinding] = ()
        self._overrides: dict[str, bool] = {}  # the user's own marks, which outlast new evidence
        self._removals: dict[str, Removal] = {}
        self._has_several_streams = False

    @property
    def marked(self) -> list[LeakFinding]:
        return [finding for finding in self._findings if self._is_marked(finding)]

    @property
    def deleted(self) -> list[Removal]:
        return [removal for removal in self._removals.values() if removal.error is None]

    @property
    def left(self) -> list[LeakFinding]:
        return [finding for finding in self._findings if not self._is_gone(finding)]

    def show(self, findings: Sequence[LeakFinding]) -> None:
        self._findings = findings
        self._has_several_streams = len({finding.target.id for finding in findings}) > 1
        groups = groupby(findings, lambda finding: finding.verdict)
        self.set_items([item for verdict, group in groups for item in (verdict, *group)])
        self.post_message(self.MarksChanged())

    def show_removal(self, removal: Removal) -> None:
        self._removals[removal.subscription.id] = removal
        self.redraw()
        self.post_message(self.MarksChanged())

    def key(self, item: LeakFinding | LeakVerdict) -> str:
        # A heading has no key, so that the cursor stays at the top when a new group appears there.
        return "" if isinstance(item, LeakVerdict) else item.subscription.id

    def columns(self, width: int) -> list[ListColumn]:
        columns = [ListColumn("", 3)]
        name_width = width // 3
        if self._has_several_streams:
            columns.append(ListColumn("STREAM", max(8, width // 9)))
            name_width -= 4
        columns += [ListColumn("NAME", name_width), ListColumn("AGE", 4, right=True)]
        if width >= _FITS_LAG:
            columns.append(ListColumn("LAG", 11, right=True))
        return [*columns, ListColumn("EVIDENCE")]

    def cells(self, item: LeakFinding | LeakVerdict, width: int, colours: Palette) -> dict[str, Cell] | Cell:
        if isinstance(item, LeakVerdict):
            return f"{item.title} ({len(self._group(item))})", colours.primary + Style(bold=True)
        removal = self._removals.get(item.subscription.id)
        mark = "[ ]"
        ink = colours.text
        evidence_ink = colours.muted
        if self._is_gone(item):
            mark = " ✓"
            ink = colours.muted
            evidence_ink = colours.success
        elif self._is_marked(item):
            mark = "[x]"
            ink = colours.warning
        if item.owner is Owner.THIS_RUN:
            mark = ""
        if removal and removal.error:
            evidence_ink = colours.error
        lag = item.subscription.lag.count
        lag_text = "unknown" if lag is None else f"{lag:,}"
        return {
            "": (mark, ink),
            "STREAM": (item.target.name, colours.muted),
            "NAME": (item.subscription.name, ink),
            "AGE": (format_duration(item.age_seconds), colours.muted),
            "LAG": (lag_text, colours.muted),
            "EVIDENCE": (self._evidence(item), evidence_ink),
        }

    def note(self) -> Content:
        item = self.current
        if isinstance(item, LeakFinding):
            name = safe(f"{item.target.name} › {item.subscription.name}", "bold")
            return Content.assemble(name, "\n", safe(self._evidence(item), MUTED))
        if item:
            return safe(_MEANINGS[item], MUTED)
        return Content()

    def action_open(self) -> None:
        item = self.current
        if isinstance(item, LeakFinding):
            self._overrides[item.subscription.id] = not self._is_marked(item)
            self.action_move(1)
        elif item:
            group = self._group(item)
            wanted = not any(map(self._is_marked, group))
            for finding in group:
                self._overrides[finding.subscription.id] = wanted and finding.owner is not Owner.ALIVE
        self.redraw()
        self.post_message(self.MarksChanged())

    def _group(self, verdict: LeakVerdict) -> list[LeakFinding]:
        return [finding for finding in self._findings if finding.verdict is verdict]

    def _is_gone(self, finding: LeakFinding) -> bool:
        removal = self._removals.get(finding.subscription.id)
        return removal is not None and removal.error is None

    def _is_marked(self, finding: LeakFinding) -> bool:
        can_go = finding.owner is not Owner.THIS_RUN and not self._is_gone(finding)
        return can_go and self._overrides.get(finding.subscription.id, finding.chosen)

    def _evidence(self, finding: LeakFinding) -> str:
        removal = self._removals.get(finding.subscription.id)
        if removal is None:
            return finding.evidence
        if removal.error:
            return f"not deleted: {removal.error.message}"
        return "already gone" if removal.already_gone else "deleted"


class CleanUpDialog(Dialog[None]):
    """Stays open to show each result."""

    DEFAULT_CSS = """
    CleanUpDialog {
        #scope { padding: 0 1; }
        #age-label { width: auto; margin: 0 1 0 3; }
        #scope Input { width: 12; }
        #status { margin-bottom: 1; padding: 0 1; }
    }
    """
    AUTO_FOCUS = "LeakList"

    help_page = help_pages.CLEAN_UP

    def __init__(
        self, catalogue: Catalogue, resources: TempResources, target: Target, targets: Sequence[Target]
    ) -> None:
        super().__init__(f"Clean up {target.name}", "Delete", classes="-full")
        self._catalogue = catalogue
        self._resources = resources
        self._target = target
        self._targets = targets
        self._older_than = OLDER_THAN
        self._everywhere = TickBox("Every stream of the account")
        self._everywhere.disabled = len(targets) < 2
        self._list = LeakList()
        self._report: LeakReport | None = None
        self._watching_until: float | None = None
        self._searches: list[asyncio.Task[LeakReport]] = []

    @property
    def freed(self) -> list[Target]:
        """The streams that have lost a subscription."""
        return list({removal.target.id: removal.target for removal in self._list.deleted}.values())

    def compose_body(self) -> ComposeResult:
        with HorizontalGroup(id="scope"):
            yield self._everywhere
            yield Static(safe("Abandoned if older than", MUTED), id="age-label")
            yield Input(OLDER_THAN, compact=True)
        yield Static(id="status")
        yield self._list

    def compose_buttons(self) -> ComposeResult:
        yield Button("Delete", "error", id="confirm", compact=True)
        yield Button("Close", id="cancel", compact=True)

    def on_mount(self) -> None:
        self.set_interval(0.5, self._show_status)
        self._search()

    async def on_unmount(self) -> None:
        # Textual does not wait for the workers that it cancels, and a search must delete its subscription.
        await cancel_and_wait(*self._searches)

    async def submit(self) -> None:
        chosen = [(finding.target, finding.subscription) for finding in self._list.marked]
        if not chosen:
            if self._watching_until:
                raise UsageError("Nothing is marked.", "Wait for the evidence.")
            raise UsageError("Nothing is marked.", "Mark some with Space, or press Esc.")
        await delete_subscriptions(
            self.app, self._catalogue, self._resources, chosen, self._list.show_removal
        )

    @on(Input.Submitted, "#scope Input")
    def _set_age(self, submitted: Input.Submitted) -> None:
        submitted.prevent_default()  # here Enter does not mean delete
        try:
            parse_time(submitted.value, self._catalogue.clock.now_ms())
        except UsageError as error:
            self.show_problem(error)
            return
        self._older_than = submitted.value
        self._search()

    @on(TickBox.Changed)
    @work(exclusive=True, group="look")
    async def _search(self) -> None:
        everywhere = self._everywhere.value
        where = "the account" if everywhere else self._target.name
        self.query_one("#dialog").border_title = safe(f"Clean up {where}")
        self._show(None)
        self._list.focus()
        finder = LeakFinder(self._catalogue, self._resources)
        targets = self._targets if everywhere else [self._target]
        self._searches.append(asyncio.create_task(finder.find(targets, self._older_than, self._show_early)))
        try:
            self._show(await self._searches[-1])
        except K2tuiError as error:
            self._show(LeakReport([], [(self._target, error)]))

    def _show_early(self, report: LeakReport) -> None:
        self._show(report)
        self._watching_until = time.monotonic() + WATCH_SECONDS

    def _show(self, report: LeakReport | None) -> None:
        self._report = report
        self._watching_until = None
        problem = None
        if report is None:
            self._list.show(())
        else:
            self._list.show(report.findings)
            if report.problems:
                problem = _unlisted(report.problems)
        self.show_problem(problem)

    @on(LeakList.MarksChanged)
    def _show_status(self) -> None:
        marked = len(self._list.marked)
        button = self.query_one("#confirm", Button)
        if marked:
            button.label = f"Delete {marked}"
            action = ("enter", "delete")
        else:
            button.label = "Delete"
            action = ("esc", "go back")
        button.refresh(layout=True)
        self.query_one("#hints", Static).update(key_hints(action, ("space", "mark"), ("tab", "options")))
        style = "$text-warning" if self._watching_until else MUTED
        self.query_one("#status", Static).update(safe(self._status(marked), style))

    def _status(self, marked: int) -> str:
        if self._report is None:
            return "Listing the subscriptions…"
        left = self._list.left
        deleted = self._list.deleted
        here = sum(finding.target.id == self._target.id for finding in left)
        if self._watching_until:
            seconds = max(1, math.ceil(self._watching_until - time.monotonic()))
            return f"{crowding(here) or ''} Watching lag for {seconds} s more…".strip()
        if deleted:
            return f"{len(deleted)} deleted, {len(left)} left."
        if not left:
            return "" if self._report.problems else "There are no subscriptions."
        found = f"{marked} marked" if marked else "none shown to be dead"
        return f"{plural(len(left), 'subscription')}, {found}."


def _unlisted(problems: Sequence[tuple[Target, K2tuiError]]) -> K2tuiError:
    names = ", ".join(target.name for target, _ in problems)
    _, error = problems[0]
    return K2tuiError(f"Could not look at {names}. {error.message}", error.advice)
