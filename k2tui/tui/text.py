"""Text for the screen: the one way that untrusted text gets there, and how shares and keys are written.

Textual reads a `str` as markup and passes control characters on to the terminal. So whatever came
from a record, a server, a file or the keyboard reaches a widget only through one of these.
"""

from collections.abc import Sequence
from functools import cache
from math import ceil

from rich.cells import cell_len, set_cell_size
from textual.binding import Binding
from textual.content import Content
from textual.dom import DOMNode
from textual.keys import key_to_character
from textual.style import Style

from k2tui.errors import K2tuiError
from k2tui.printable import printable, printable_lines

Hints = Sequence[tuple[str, str]]

MUTED = "$text-muted"
KEY = "bold $text-primary"

_BAR_CELLS = 12
_KEY_LABELS = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "slash": "/",
    "minus": "-",
    "plus": "+",
    "escape": "esc",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


def safe(text: str, style: str = "") -> Content:
    """One line for a Static, a Label, an option or a border title. `style` may name theme colours."""
    if style:
        return Content.styled(printable(text), style)
    return Content(printable(text))


def safe_lines(text: str, style: str = "") -> Content:
    """Like `safe`, but line feeds stay."""
    if style:
        return Content.styled(printable_lines(text), style)
    return Content(printable_lines(text))


def fit(text: str, width: int, *, right: bool = False) -> str:
    """Exactly `width` cells for a Segment, padded or cut with an ellipsis, however long `text` is."""
    if width <= 0:
        return ""
    enough = 8 * width  # a cell can hold several code points
    shown = printable(text[:enough])
    spare = width - cell_len(shown)
    if spare < 0 or len(text) > enough:
        return set_cell_size(shown, width - 1) + "…"
    if right:
        return " " * spare + shown
    return shown + " " * spare


def clipped(text: str, width: int) -> str:
    """Like `fit`, without the padding."""
    return fit(text, width).rstrip()


def with_stand_ins(text: str, keep: str = "") -> str:
    """For a text box: one character stands for each unsafe one not in `keep`, so that positions hold."""
    if text.isprintable():
        return text
    characters = list(text)
    for index, character in enumerate(characters):
        if character not in keep and printable(character) != character:
            characters[index] = "\ufffd"
    return "".join(characters)


def share_bar(share: float, cells: int) -> str:
    """Returns a bar that fills `cells` at a share of 1, and shows any share above 0."""
    whole, half = divmod(ceil(share * cells * 2), 2)
    bar = "━" * whole
    if half:
        bar += "╸"
    return bar


def progress_bar(fraction: float) -> Content:
    """Returns a short bar that is filled so far, and the percentage."""
    done = int(fraction * _BAR_CELLS)
    return Content.assemble(
        ("━" * done, "$text-secondary"),
        ("─" * (_BAR_CELLS - done), "$border-blurred"),
        (f" {int(fraction * 100)}%", "bold"),
    )


def explain(error: K2tuiError) -> Content:
    """An error's cause, and under it what to do."""
    cause = safe_lines(error.message, "bold $text-error")
    if not error.advice:
        return cause
    return Content("\n").join([cause, safe_lines(error.advice)])


@cache
def key_hints(*hints: tuple[str, str]) -> Content:
    """`/ filter  t tail`, from pairs of a key and what it does. Each carries its key, for a click.

    A digit is put in brackets, or `1 streams` would read as a count.
    """
    parts = []
    for key, does in hints:
        label = f"[{key}]" if key.isdigit() else key
        hint = Content.assemble(safe(label, KEY), " ", safe(does, MUTED))
        parts.append(hint.stylize(Style.from_meta({"key": key})))
    return Content("  ").join(parts)


def bindings_of(*owners: type[DOMNode]) -> list[Binding]:
    """Returns the bindings that the classes declare themselves, without inherited ones."""
    return [binding for owner in owners for binding in vars(owner)["BINDINGS"]]


def spelled(keys: str) -> list[str]:
    """Returns a binding's keys as they are labelled: `/` and `esc` for `slash,escape`."""
    return [_KEY_LABELS.get(key) or _symbol(key) for key in keys.split(",")]


def key_of(label: str) -> str:
    """Returns Textual's name for the key in a hint such as `^p`, `esc` or `/`."""
    named = {shown: key for key, shown in _KEY_LABELS.items()}.get(label, label.replace("^", "ctrl+"))
    [binding] = Binding.make_bindings([(named, "")])  # which knows that `?` is `question_mark`
    return binding.key


def _symbol(key: str) -> str:
    character = key_to_character(key)
    if character and character.isprintable() and not character.isspace():
        return character
    return key
