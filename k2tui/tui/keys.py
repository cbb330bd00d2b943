"""Lists every key from the bindings themselves, for the help, the palette and docs/keys.md."""

from textual.binding import Binding
from textual.dom import DOMNode
from textual.keys import key_to_character

_NAMES = {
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


def bindings_of(*owners: type[DOMNode]) -> list[Binding]:
    """Returns the bindings that the classes declare themselves, without inherited ones."""
    return [binding for owner in owners for binding in vars(owner)["BINDINGS"]]


def spelled(keys: str) -> list[str]:
    """Returns a binding's keys as they are labelled: `/` and `esc` for `slash,escape`."""
    return [_NAMES.get(key) or _symbol(key) for key in keys.split(",")]


def key_of(label: str) -> str:
    """Returns Textual's name for the key in a hint such as `^p`, `esc` or `/`."""
    named = {shown: key for key, shown in _NAMES.items()}.get(label, label.replace("^", "ctrl+"))
    [binding] = Binding.make_bindings([(named, "")])  # which knows that `?` is `question_mark`
    return binding.key


def _symbol(key: str) -> str:
    character = key_to_character(key)
    return character if character and character.isprintable() and not character.isspace() else key
