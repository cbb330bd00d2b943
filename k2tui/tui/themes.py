"""k2tui's own themes, and any theme's colours as styles for the widgets that draw their own lines."""

from functools import cache
from typing import Any

from msgspec import Struct, structs
from rich.style import Style
from textual.app import App
from textual.color import Color
from textual.theme import Theme

_HIGHLIGHTER = Color.parse("#ffc400")


def _theme(
    name: str, *, dark: bool, muted: str, rule: str, cursor: str, resting: str, **colours: Any
) -> Theme:
    roles = ("primary", "secondary", "accent", "success", "warning", "error")
    variables = {
        **{f"text-{role}": colours[role] for role in roles},
        "text-muted": muted,
        "border-blurred": rule,
        "block-cursor-background": cursor,
        "block-cursor-foreground": colours["foreground"],
        "block-cursor-blurred-background": resting,
        "button-color-foreground": colours["background"],
        "input-selection-background": cursor,
        "scrollbar": rule,
        "scrollbar-hover": muted,
        "scrollbar-background": colours["background"],
    }
    return Theme(name, dark=dark, variables=variables, **colours)


DARK = _theme(
    "k2-dark",
    dark=True,
    primary="#ff9e4a",
    secondary="#79b8ff",
    accent="#c9a5ff",
    success="#7fd8a0",
    warning="#f2cc60",
    error="#ff7b86",
    foreground="#dde2ee",
    background="#11131b",
    surface="#191c27",
    panel="#252a3a",
    muted="#8a93ab",
    rule="#394058",
    cursor="#34426b",
    resting="#222739",
)
LIGHT = _theme(
    "k2-light",
    dark=False,
    primary="#b84e00",
    secondary="#0b5fc4",
    accent="#7440c9",
    success="#14713c",
    warning="#8a6100",
    error="#c2253a",
    foreground="#22262f",
    background="#fcfbf8",
    surface="#f4f2ec",
    panel="#e5e2d9",
    muted="#646b7a",
    rule="#c3c1ba",
    cursor="#cfe0fa",
    resting="#ebe9e2",
)


class Palette(Struct, frozen=True, cache_hash=True):
    """A theme's colours as Rich styles. The last three fill the background, and the rest colour text."""

    text: Style
    muted: Style
    faint: Style
    primary: Style
    secondary: Style
    accent: Style
    success: Style
    warning: Style
    error: Style
    match: Style
    cursor: Style
    resting_cursor: Style

    def on(self, fill: Style) -> "Palette":
        """Returns the palette with `fill` behind each style, which is cheaper than filling each segment."""
        return Palette(*(fill + style for style in structs.astuple(self)))


def palette(app: App[Any]) -> Palette:
    """Returns the present theme's styles: the same object until the theme changes."""
    return _palette(app, app.theme)


@cache
def _palette(app: App[Any], theme_name: str) -> Palette:
    theme = app.available_themes[theme_name]
    ours = theme in (DARK, LIGHT)
    variables = theme.to_color_system().generate()
    if ours:
        variables |= theme.variables
    background = Color.parse(variables["background"])
    foreground = background + Color.parse(variables["foreground"])

    def colour(name: str) -> Color:
        return background + Color.parse(variables[name])

    def ink(colour: Color) -> Style:
        return Style(color=colour.rich_color)

    def fill(name: str, share: float) -> Style:
        if ours:
            return Style(bgcolor=colour(name).rich_color)
        # Other themes' cursors are too strong to read coloured text on.
        return Style(bgcolor=background.blend(colour("primary"), share).rich_color)

    roles = ("primary", "secondary", "accent", "success", "warning", "error")
    return Palette(
        text=ink(foreground),
        muted=ink(background.blend(foreground, 0.64)),
        faint=ink(background.blend(foreground, 0.3)),
        **{role: ink(colour(f"text-{role}")) for role in roles},
        match=ink(colour("text-warning"))
        + Style(bgcolor=background.blend(_HIGHLIGHTER, 0.26).rich_color, bold=True, underline=app.no_color),
        cursor=fill("block-cursor-background", 0.32),
        resting_cursor=fill("block-cursor-blurred-background", 0.12),
    )
