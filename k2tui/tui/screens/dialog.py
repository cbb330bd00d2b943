"""The frame that every dialog shares, and the plain dialogs: a text, a note, a confirmation, progress."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, TypeVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, HorizontalGroup, Vertical, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.events import ScreenResume, ScreenSuspend
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Input, ProgressBar, Static
from textual.widgets.button import ButtonVariant

from k2tui.errors import K2tuiError, UsageError
from k2tui.tui.help_pages import HelpPage
from k2tui.tui.text import MUTED, Hints, explain, key_hints, safe, safe_lines

Result = TypeVar("Result")
Report = Callable[[int, int | None, str], None]  # done, total if it is known, and the same in words


class Dialog(ModalScreen[Result | None]):
    """A modal frame, dismissed with its result or None. Subclasses give `compose_body` and `submit`."""

    DEFAULT_CSS = """
    Dialog {
        align: center middle;
        background: $background 60%;

        #dialog {
            width: 72;
            max-width: 100%;
            height: auto;
            max-height: 100%;
            padding: 1 2 0 2;
            background: $surface;
            border: round $primary;
            border-title-color: $text-primary;
            border-title-style: bold;
            border-subtitle-color: $text-muted;
        }
        &.-danger #dialog { border: round $error; border-title-color: $text-error; }
        #dialog:nocolor, &.-danger #dialog:nocolor { border: double $primary; }  /* nothing is shaded */
        &.-wide #dialog { width: 120; }
        &.-full #dialog { width: 86%; min-width: 80; height: 76%; min-height: 24; padding: 0 1; }
        #body { height: auto; max-height: 100%; }
        &.-full #body { height: 1fr; }
        #foot { dock: bottom; }
        #problem { display: none; margin-top: 1; max-height: 8; }
        #buttons { height: 1; margin-top: 1; align-horizontal: right; }
        #hints { width: 1fr; padding-left: 1; }
        #buttons Button { min-width: 10; margin-left: 2; }
        #buttons Button:focus { text-style: bold underline; }
        #buttons #cancel { background: $panel; }
        #buttons #cancel:focus { background: $block-cursor-background; }
        /* Without colour, two filled buttons would hide which one Enter presses. */
        #buttons:focus-within #confirm:nocolor:blur { background: $surface; color: $foreground; }
        Input, Input:focus, TextArea, SelectCurrent { background: $panel; }
        Input:nocolor { text-style: underline; }
        ToastRack { dock: top; align: right top; }  /* clear of the buttons */
    }
    """
    SCOPED_CSS = False
    AUTO_FOCUS = "#body *, #buttons Button"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "cancel", "Close the dialog"),
        Binding("ctrl+s", "submit", "Confirm the dialog"),
        Binding("question_mark,f1", "help", "Show the help", show=False),
    ]
    HINTS: ClassVar[Hints] = ()

    help_page: HelpPage | None = None  # a dialog that only asks one thing has none

    def __init__(
        self, heading: str, confirm: str | None = "OK", *, danger: bool = False, classes: str = ""
    ) -> None:
        """With no `confirm` there is only Close. `classes` may be `-wide`, or `-full` for a list."""
        super().__init__(classes=classes)
        self.set_class(danger, "-danger")
        self._heading = heading
        self._confirm = confirm
        self._submitting = False

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    async def submit(self) -> Result | None:
        """Does the dialog's job and returns its result. A K2tuiError is shown, and None keeps it open."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as frame:
            frame.border_title = safe(self._heading)
            with VerticalScroll(id="body", can_focus=False):
                yield from self.compose_body()
            with VerticalGroup(id="foot"):
                yield Static(id="problem")
                with Horizontal(id="buttons"):
                    yield Static(key_hints(*self.HINTS), id="hints")
                    yield from self.compose_buttons()

    def compose_buttons(self) -> ComposeResult:
        if not self._confirm:
            yield Button("Close", id="cancel", compact=True)
            return
        variant: ButtonVariant = "error" if self.has_class("-danger") else "primary"
        yield Button(safe(self._confirm), variant, id="confirm", compact=True)
        yield Button("Cancel", id="cancel", compact=True)

    def show_problem(self, error: K2tuiError | None) -> None:
        problem = self.query_one("#problem", Static)
        problem.display = error is not None
        if error:
            problem.update(explain(error))
        else:
            problem.update("")

    def action_help(self) -> None:
        from k2tui.tui.screens.help import HelpDialog

        if self.help_page and not self._submitting:
            self.app.push_screen(HelpDialog(self.help_page, self))

    @on(Button.Pressed, "#cancel")
    def action_cancel(self) -> None:
        if not self._submitting:  # a change that is under way must show how it ended
            self.dismiss(None)

    @on(Button.Pressed, "#confirm")
    @on(Input.Submitted)
    def action_submit(self) -> None:
        # A key that was meant for the dialog before this one can arrive before this one is drawn.
        if self._confirm and self.is_active and self.is_mounted and not self._submitting:
            self._set_submitting(True)
            self.run_worker(self._submit)  # type: ignore[arg-type]

    async def _submit(self) -> None:
        self.show_problem(None)
        try:
            result = await self.submit()
        except K2tuiError as error:
            self.show_problem(error)
            result = None
        finally:
            self._set_submitting(False)
        if result is not None:
            self.dismiss(result)

    def _set_submitting(self, submitting: bool) -> None:
        self._submitting = submitting
        self._show_working()

    @on(ScreenSuspend)
    @on(ScreenResume)
    def _show_working(self) -> None:
        """Says in the border that it is working, unless it is waiting for the user in another dialog."""
        for frame in self.query("#dialog"):  # there is none once it is closing
            frame.border_subtitle = "working…" if self._submitting and self.is_active else ""


class Row(HorizontalGroup):
    """A line of a form: a label, a control, and perhaps a hint under it. Controls should be `compact`."""

    DEFAULT_CSS = """
    Row {
        margin-bottom: 1;
        &:last-child { margin-bottom: 0; }
        & > .label { width: 14; color: $text-muted; }
        &:focus-within > .label { color: $text-primary; text-style: bold; }
        & > VerticalGroup { width: 1fr; }
    }
    """

    def __init__(self, label: str, control: Widget, hint: str = "", *, id: str | None = None) -> None:
        hints = [Static(safe(hint, MUTED), classes="hint")] if hint else []
        super().__init__(Static(safe(label), classes="label"), VerticalGroup(control, *hints), id=id)


class TextDialog(Dialog[None]):
    """Shows text that, unlike a notice, stays until it has been read."""

    def __init__(self, heading: str, text: str, *, danger: bool = False, classes: str = "") -> None:
        super().__init__(heading, None, danger=danger, classes=classes)
        self._text = text

    def compose_body(self) -> ComposeResult:
        yield Static(safe_lines(self._text))


class NoteDialog(Dialog[str]):
    """Gives the note for a record. An empty one leaves just the mark. `on_typed` gets each draft of it."""

    def __init__(self, title: str, note: str, on_typed: Callable[[str], None] = lambda draft: None) -> None:
        super().__init__(f"{title}: note", "Keep")
        self._on_typed = on_typed
        self._box = Input(note, "what this record shows", compact=True, select_on_focus=False)

    def compose_body(self) -> ComposeResult:
        yield self._box

    def on_mount(self) -> None:
        self.watch(self._box, "value", lambda text: self._on_typed(text.strip()), init=False)

    async def submit(self) -> str:
        return self._box.value.strip()


class Confirm(Dialog[bool]):
    def __init__(self, heading: str, question: str, confirm: str, *, danger: bool = False) -> None:
        if danger:
            confirm += " (ctrl+s)"
        super().__init__(heading, confirm, danger=danger)
        self._question = safe_lines(question)

    def compose_body(self) -> ComposeResult:
        yield Static(self._question)

    def on_mount(self) -> None:
        if self.has_class("-danger"):  # so that a stray Enter destroys nothing
            self.set_focus(self.query("Input, #cancel").first())

    async def submit(self) -> bool:
        return True


class ConfirmByName(Confirm):
    """Confirms what cannot be undone: `loss` says what will be lost, and the user must type `name`."""

    DEFAULT_CSS = "ConfirmByName #prompt { margin-top: 1; }"

    def __init__(self, heading: str, loss: str, name: str, confirm: str = "Delete") -> None:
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


class ProgressDialog(Dialog[Result]):
    """Runs a job and returns its result. Esc cancels the job, which may still return what it got done."""

    DEFAULT_CSS = """
    ProgressDialog ProgressBar { margin-top: 1; width: 100%; }
    ProgressDialog Bar { width: 1fr; }
    """

    def __init__(self, heading: str, job: Callable[[Report], Coroutine[Any, Any, Result]]) -> None:
        super().__init__(heading, None)
        self._job = job
        self._running_job: asyncio.Task[Result] | None = None
        self._reported: tuple[int, int | None, str] = (0, None, "Starting…")

    def compose_body(self) -> ComposeResult:
        yield Static(id="words")
        yield ProgressBar(show_eta=False)

    def compose_buttons(self) -> ComposeResult:
        yield Button("Cancel", id="cancel", compact=True)

    def on_mount(self) -> None:
        self._show()
        self.set_interval(0.1, self._show)
        self._running_job = asyncio.create_task(self._job(self._report))
        self.run_worker(self._finish(self._running_job))

    def action_cancel(self) -> None:
        if not (self._running_job and self._running_job.cancel()):
            self.dismiss(None)

    def on_unmount(self) -> None:
        if self._running_job:
            self._running_job.cancel()

    def _report(self, done: int, total: int | None, words: str) -> None:
        self._reported = (done, total, words)

    def _show(self) -> None:
        done, total, words = self._reported
        self.query_one("#words", Static).update(safe(words))
        self.query_one(ProgressBar).update(total=total, progress=done)

    async def _finish(self, job: asyncio.Task[Result]) -> None:
        await asyncio.wait([job])
        if job.cancelled():
            self.dismiss(None)
            return
        try:
            self.dismiss(job.result())
        except K2tuiError as error:
            self.show_problem(error)
            self.query_one("#cancel", Button).label = "Close"
