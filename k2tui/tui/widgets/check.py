"""A check box whose state can be read without colour. Textual's own shows an X whether it is on or off."""

from textual.content import Content
from textual.widgets import Checkbox

from k2tui.tui.text import MUTED, safe


class Check(Checkbox):
    DEFAULT_CSS = "Check { background: transparent; }"

    def __init__(self, label: str, value: bool = False, *, id: str | None = None) -> None:
        super().__init__(safe(label), value, id=id, compact=True)

    @property
    def _button(self) -> Content:
        return safe("[x]", "bold $text-success") if self.value else safe("[ ]", MUTED)
