"""The frame that every dialog shares: a title, a body, a place for what went wrong, and buttons."""

from typing import ClassVar, TypeVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, HorizontalGroup, Vertical, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.events import ScreenResume, ScreenSuspend
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Input, Static

from k2tui.errors import K2tuiError
from k2tui.tui.text import MUTED, Hints, explain, key_hints, safe

Result = TypeVar("Result")


class Dialog(ModalScreen[Result | None]):
    """Subclasses give `compose_body` and `submit`. It is dismissed with the result, or None on Esc."""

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
    ]
    HINTS: ClassVar[Hints] = ()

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
        """Do the dialog's job. A K2tuiError is shown, and None keeps the dialog open."""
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
        if self._confirm:
            danger = self.has_class("-danger")
            yield Button(safe(self._confirm), "error" if danger else "primary", id="confirm", compact=True)
        yield Button("Cancel" if self._confirm else "Close", id="cancel", compact=True)

    def show_problem(self, error: K2tuiError | None) -> None:
        problem = self.query_one("#problem", Static)
        problem.display = error is not None
        problem.update(explain(error) if error else "")

    @on(Button.Pressed, "#cancel")
    def action_cancel(self) -> None:
        if not self._submitting:  # a change that is under way must show how it ended
            self.dismiss(None)

    @on(Button.Pressed, "#confirm")
    @on(Input.Submitted)
    def action_submit(self) -> None:
        if self._confirm and not self._submitting:
            self._set_submitting(True)
            self.run_worker(self._submit())

    async def _submit(self) -> None:
        self.show_problem(None)
        try:
            result = await self.submit()
        except K2tuiError as error:
            self.show_problem(error)
            result = None
        self._set_submitting(False)
        if result is not None:
            self.dismiss(result)

    def _set_submitting(self, submitting: bool) -> None:
        self._submitting = submitting
        self._show_working()

    @on(ScreenSuspend)
    @on(ScreenResume)
    def _show_working(self) -> None:
        """While it waits for the answer to a question of its own, it is not working."""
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

    def __init__(
        self, label: str, control: Widget, hint: Content | str = "", *, id: str | None = None
    ) -> None:
        hints = [Static(safe(hint, MUTED) if isinstance(hint, str) else hint, classes="hint")] if hint else []
        super().__init__(Static(safe(label), classes="label"), VerticalGroup(control, *hints), id=id)
