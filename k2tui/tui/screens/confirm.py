"""Dialogs that ask before something is done. Each gives True, or None if the user declines."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, Static

from k2tui.errors import UsageError
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import safe, safe_lines


class Confirm(Dialog[bool]):
    def __init__(self, heading: str, question: Content | str, confirm: str, *, danger: bool = False) -> None:
        super().__init__(heading, f"{confirm} (ctrl+s)" if danger else confirm, danger=danger)
        self._question = safe_lines(question) if isinstance(question, str) else question

    def compose_body(self) -> ComposeResult:
        yield Static(self._question)

    def on_mount(self) -> None:
        if self.has_class("-danger"):  # so that a stray Enter destroys nothing
            self.set_focus(self.query("Input, #cancel").first())

    async def submit(self) -> bool:
        return True


class ConfirmByName(Confirm):
    """For what cannot be undone: `loss` says what will be lost, and the user must type `name`."""

    DEFAULT_CSS = "ConfirmByName #prompt { margin-top: 1; }"

    def __init__(self, heading: str, loss: Content | str, name: str, confirm: str = "Delete") -> None:
        super().__init__(heading, loss, confirm, danger=True)
        self._expected = name

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield Static(Content.assemble("Type ", safe(self._expected, "bold"), " to confirm."), id="prompt")
        yield Input(compact=True)

    async def submit(self) -> bool:
        if self.query_one(Input).value.strip() != self._expected:
            raise UsageError("That is not its name.", "Type it exactly, or press Esc to keep it.")
        return True
