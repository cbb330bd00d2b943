"""The look and manners that the app shares with the tests of its parts."""

from pathlib import Path

from textual.color import Color

from k2tui.tui.themes import DARK, LIGHT
from k2tui.tui.workarounds import GuardedApp, Result


class BaseApp(GuardedApp[Result]):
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
        if self.current_theme not in (DARK, LIGHT):  # the borders of Textual's own can hardly be seen
            page, ink = Color.parse(variables["background"]), Color.parse(variables["foreground"])
            variables["border-blurred"] = self.theme_variables["border-blurred"] = page.blend(ink, 0.3).hex
        return variables
