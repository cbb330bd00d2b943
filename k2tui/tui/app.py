"""The app: the main screen, its palette and its theme. What must be given back belongs to the workspace."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from k2tui.tui.base import BaseApp
from k2tui.tui.launch import Launch, Outcome
from k2tui.tui.main_screen import MainScreen
from k2tui.tui.palette import Actions
from k2tui.workspace.workspace import Workspace


class K2App(BaseApp[Outcome], inherit_bindings=False):
    TITLE = "k2tui"
    COMMANDS: ClassVar = {Actions}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c,ctrl+q", "quit", "Quit", priority=True),
        Binding("ctrl+z", "suspend_process", "Suspend", priority=True),
    ]

    def __init__(self, workspace: Workspace, launch: Launch) -> None:
        super().__init__()
        self._workspace = workspace
        self._launch = launch
        # Without colour, what a colour meant is judged against the dark theme's page.
        if workspace.preferences.theme in self.available_themes and not self.no_color:
            self.theme = workspace.preferences.theme

    def get_default_screen(self) -> MainScreen:
        return MainScreen(self._workspace, self._launch)

    def on_mount(self) -> None:
        self._workspace.listen(lambda notice: self.notify(notice, timeout=12))
        self.watch(self, "theme", self._workspace.preferences.set_theme, init=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "suspend_process":
            return not hasattr(self.focused, "undo")  # in a text area, that is what Ctrl+Z does
        # The palette's actions are the main screen's, so it does not open over a dialog.
        return action != "command_palette" or isinstance(self.screen, MainScreen)
