"""The app: its themes and its main screen. The workspace, not the app, owns what needs cleaning up."""

from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.color import Color

from k2tui.tui.context import Launch, Outcome
from k2tui.tui.main_screen import MainScreen
from k2tui.tui.themes import DARK, LIGHT
from k2tui.tui.workarounds import AppResult, GuardedApp
from k2tui.workspace.workspace import Workspace


class BaseApp(GuardedApp[AppResult]):
    """The app without its main screen, in which a pane or a dialog can be tried alone."""

    ENABLE_COMMAND_PALETTE = False  # ours is a PickDialog, which answers a burst of keys in order
    CSS_PATH = Path(__file__).with_name("app.tcss")
    ALLOW_SELECT = False  # a selection would copy the screen's text, never the stored bytes

    def __init__(self) -> None:
        super().__init__(page=Color.parse(str(DARK.background)))
        self.animation_level = "none"
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        for name in ("ansi-dark", "ansi-light"):  # their colours cannot be blended
            self.unregister_theme(name)
        self.theme = DARK.name

    def get_css_variables(self) -> dict[str, str]:
        variables = super().get_css_variables()
        if self.current_theme not in (DARK, LIGHT):  # the borders of Textual's themes can hardly be seen
            page = Color.parse(variables["background"])
            ink = Color.parse(variables["foreground"])
            variables["border-blurred"] = self.theme_variables["border-blurred"] = page.blend(ink, 0.3).hex
        return variables


class K2App(BaseApp[Outcome], inherit_bindings=False):
    TITLE = "k2tui"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c,ctrl+q", "quit", "Quit", priority=True),
        Binding("ctrl+z", "suspend_process", "Suspend", priority=True),
    ]

    def __init__(self, workspace: Workspace, launch: Launch) -> None:
        super().__init__()
        self._workspace = workspace
        self._launch = launch
        # With NO_COLOR, colours become reverse or dim by comparison with the dark theme's background.
        if workspace.preferences.theme in self.available_themes and not self.no_color:
            self.theme = workspace.preferences.theme

    def get_default_screen(self) -> MainScreen:
        return MainScreen(self._workspace, self._launch)

    def on_mount(self) -> None:
        self._workspace.listen(lambda notice: self.notify(notice, timeout=12))
        self.watch(self, "theme", self._workspace.preferences.set_theme, init=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_undo = hasattr(self.focused, "undo")  # as Ctrl+Z is in a text area
        return not (action == "suspend_process" and is_undo)
