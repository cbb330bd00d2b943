"""The screen for what changed, and the dialog that first says what reading the whole account will cost."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import tzinfo
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType
from textual.content import Content

from k2tui.account.catalogue import Target
from k2tui.errors import K2tuiError
from k2tui.query import Search
from k2tui.query.changes import Change
from k2tui.questions.answer import Answer
from k2tui.questions.changes import USUAL_SINCE, ChangeRow, ChangesQuestion
from k2tui.tui.screens.answer import AnswerDialog
from k2tui.tui.screens.replay import ReplayDialog
from k2tui.tui.text import MUTED, Hints, safe
from k2tui.units import plural


class NextStep(Enum):
    RECORDS = auto()
    WHY = auto()
    WHOLE_ACCOUNT = auto()


class ChangeChoice(NamedTuple):
    step: NextStep
    change: Change | None = None


class ShownChanges(NamedTuple):
    answer: Answer
    row_key: str  # of the row under the cursor


class ChangesDialog(AnswerDialog):
    """Leaves what the user chose in `choice`, since that is not a term for the filter."""

    DEFAULT_CSS = "ChangesDialog.-full #dialog { width: 100%; max-width: 170; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "Go to the records, with the chart at that time"),
        Binding("W", "why", "Ask what is different about these records"),
        Binding("m", "note", "Put the change into the post-mortem, as a note on its first record"),
        Binding("a", "whole_account", "Cover every stream of the account"),
    ]

    def __init__(
        self,
        question: ChangesQuestion,
        search: Search,
        zone: tzinfo | None,
        note: Callable[[Change], Awaitable[None]],
        *,
        widen_hint: str,
        earlier: ShownChanges | None,
    ) -> None:
        """`widen_hint` is empty if there is no account to read. `earlier` stands in for a new answer."""
        super().__init__(question, search, zone, question.clock())
        self.choice: ChangeChoice | None = None
        self._note = note
        self._widen_hint = widen_hint
        self._earlier = earlier

    def on_mount(self) -> None:
        if self._earlier:
            super().show(self._earlier.answer)
            self.table.select(self._earlier.row_key)

    def show(self, answer: Answer) -> None:
        if answer.share_read == 1 or not self._earlier:
            super().show(answer)

    @property
    def shown(self) -> ShownChanges | None:
        """What is on show, if every stream has been compared."""
        if self.answer and self.answer.share_read == 1 and self.table.current:
            return ShownChanges(self.answer, self.table.current.key)
        return None

    def hints(self) -> Hints:
        hints = [("enter", "records"), ("W", "why"), ("m", "note")]
        if self._widen_hint:
            hints.append(("a", self._widen_hint))
        return [*hints, ("y", "copy")]

    @property
    def _change(self) -> Change | None:
        row = self.table.current
        return row.change if isinstance(row, ChangeRow) else None

    def action_keep(self) -> None:
        if self._change:
            self._choose(NextStep.RECORDS)

    def action_why(self) -> None:
        if self._change:
            self._choose(NextStep.WHY)

    def action_whole_account(self) -> None:
        if self._widen_hint:
            self._choose(NextStep.WHOLE_ACCOUNT)

    def action_drop(self) -> None:
        """A change's filter has times in it, and those cannot be negated."""

    def action_note(self) -> None:
        async def note(change: Change) -> None:
            try:
                await self._note(change)
            except K2tuiError as error:
                self.show_problem(error)

        if self._change:
            self.run_worker(note(self._change))

    def _choose(self, step: NextStep) -> None:
        self.choice = ChangeChoice(step, self._change)
        self.dismiss(None)


class AccountChangesDialog(ReplayDialog):
    """Says which streams must be downloaded and at what price, and asks for the window."""

    WITHOUT_METRICS = "Every record in that window is downloaded. K2 does not say how many there are."

    def usual_since(self, targets: Sequence[Target]) -> str:
        return USUAL_SINCE

    def words(self, targets: Sequence[Target]) -> tuple[str, str]:
        return "What changed in the account?", "Read"

    def introduction(self) -> Content:
        names = ", ".join(target.name for target in self._targets)
        reads = safe(f"This reads {plural(len(self._targets), 'stream')}: {names}. ")
        return reads + safe("One that is already open for that time is not read again.", MUTED)
