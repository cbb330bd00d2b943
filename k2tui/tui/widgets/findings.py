"""The clean-up screen's list: subscriptions grouped by evidence, each with its mark or its result."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from rich.style import Style
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from k2tui.account.cleanup import PAUSED_READER_CAVEAT, Finding, Verdict
from k2tui.account.removal import Removal
from k2tui.temporary import Owner
from k2tui.tui.text import MUTED, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList
from k2tui.units import format_duration

_FITS_LAG = 100
_MEANINGS = {
    Verdict.DEAD: "A k2tui on this machine made these, and was killed before it could delete them.",
    Verdict.ABANDONED: f"Old, temporary by name, and not read while we watched. {PAUSED_READER_CAVEAT}",
    Verdict.UNPROVEN: "These may be in use. Their names often say whose they are.",
    Verdict.OTHER: "These hold applications' positions. To delete one, you type its name.",
}


class FindingsList(RowList[Finding | Verdict]):
    DEFAULT_CSS = "FindingsList > .note { height: 3; border-top: solid $border-blurred; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "open", "Mark the subscription, or its whole group"),
        Binding("enter", "screen.submit", "Delete the marked subscriptions"),
    ]

    class MarksChanged(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self._findings: Sequence[Finding] = ()
        self._overrides: dict[str, bool] = {}  # the user's own marks, which outlast new evidence
        self._removals: dict[str, Removal] = {}
        self._has_streams = False

    @property
    def marked(self) -> list[Finding]:
        return [finding for finding in self._findings if self._is_marked(finding)]

    def show(self, findings: Sequence[Finding]) -> None:
        self._findings = findings
        self._has_streams = len({finding.target.id for finding in findings}) > 1
        groups = groupby(findings, lambda finding: finding.verdict)
        self.set_items([item for verdict, group in groups for item in (verdict, *group)])
        self.post_message(self.MarksChanged())

    def show_removal(self, removal: Removal) -> None:
        self._removals[removal.subscription.id] = removal
        self.redraw()
        self.post_message(self.MarksChanged())

    def key(self, item: Finding | Verdict) -> str:
        # A heading has no key, so that the cursor stays at the top when a new group appears there.
        return "" if isinstance(item, Verdict) else item.subscription.id

    def columns(self, width: int) -> list[ListColumn]:
        return [
            ListColumn("", 3),
            *([ListColumn("STREAM", max(8, width // 9))] if self._has_streams else []),
            ListColumn("NAME", width // 3 - (4 if self._has_streams else 0)),
            ListColumn("AGE", 4, True),
            *([ListColumn("LAG", 11, True)] if width >= _FITS_LAG else []),
            ListColumn("EVIDENCE"),
        ]

    def cells(self, item: Finding | Verdict, width: int, colours: Palette) -> dict[str, Cell] | Cell:
        if isinstance(item, Verdict):
            return f"{item.title} ({len(self._group(item))})", colours.primary + Style(bold=True)
        removal, lag = self._removals.get(item.subscription.id), item.subscription.lag.count
        mark, ink, outcome = "[ ]", colours.text, colours.muted
        if self._is_gone(item):
            mark, ink, outcome = " ✓", colours.muted, colours.success
        elif self._is_marked(item):
            mark, ink = "[x]", colours.warning
        return {
            "": (mark if item.owner is not Owner.THIS_RUN else "", ink),
            "STREAM": (item.target.name, colours.muted),
            "NAME": (item.subscription.name, ink),
            "AGE": (format_duration(item.age_seconds), colours.muted),
            "LAG": ("unknown" if lag is None else f"{lag:,}", colours.muted),
            "EVIDENCE": (self._evidence(item), colours.error if removal and removal.error else outcome),
        }

    def note(self) -> Content:
        item = self.current
        if isinstance(item, Finding):
            name = safe(f"{item.target.name} › {item.subscription.name}", "bold")
            return Content.assemble(name, "\n", safe(self._evidence(item), MUTED))
        return safe(_MEANINGS[item], MUTED) if item else Content()

    def action_open(self) -> None:
        item = self.current
        if isinstance(item, Finding):
            self._overrides[item.subscription.id] = not self._is_marked(item)
            self.action_move(1)
        elif item:
            group = self._group(item)
            wanted = not any(map(self._is_marked, group))
            for each in group:
                self._overrides[each.subscription.id] = wanted and each.owner is not Owner.ALIVE
        self.redraw()
        self.post_message(self.MarksChanged())

    def _group(self, verdict: Verdict) -> list[Finding]:
        return [finding for finding in self._findings if finding.verdict is verdict]

    def _is_gone(self, finding: Finding) -> bool:
        removal = self._removals.get(finding.subscription.id)
        return removal is not None and removal.error is None

    def _is_marked(self, finding: Finding) -> bool:
        can_go = finding.owner is not Owner.THIS_RUN and not self._is_gone(finding)
        return can_go and self._overrides.get(finding.subscription.id, finding.chosen)

    def _evidence(self, finding: Finding) -> str:
        removal = self._removals.get(finding.subscription.id)
        if removal is None:
            return finding.evidence
        if removal.error:
            return f"not deleted: {removal.error.message}"
        return "already gone" if removal.already_gone else "deleted"
