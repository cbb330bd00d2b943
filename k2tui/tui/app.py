"""The app: the main screen, its palette and its theme. What must be given back belongs to the inspector."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from k2tui.inspector.inspector import Inspector
from k2tui.tui.base import BaseApp
from k2tui.tui.launch import Launch, Outcome
from k2tui.tui.main.screen import MainScreen
from k2tui.tui.palette import Actions


class K2App(BaseApp[Outcome], inherit_bindings=False):
    TITLE = "k2tui"
    COMMANDS: ClassVar = {Actions}
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c,ctrl+q", "quit", "Quit", priority=True)]

    def __init__(self, inspector: Inspector, launch: Launch) -> None:
        super().__init__()
        self._inspector = inspector
        self._launch = launch
        # Without colour, what a colour meant is judged against the dark theme's page.
        if inspector.preferences.theme in self.available_themes and not self.no_color:
            self.theme = inspector.preferences.theme

    def get_default_screen(self) -> MainScreen:
        return MainScreen(self._inspector, self._launch)

    def on_mount(self) -> None:
        self._inspector.listen(lambda notice: self.notify(notice, timeout=12))
        self.watch(self, "theme", self._inspector.preferences.set_theme, init=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """The palette's actions are the main screen's, so it does not open over a dialog."""
        return action != "command_palette" or isinstance(self.screen, MainScreen)
