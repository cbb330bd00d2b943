"""Dialogs that give a filter a name, and that choose or forget a named one."""

from collections.abc import Callable
from typing import ClassVar

from rich.cells import cell_len
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Input, OptionList, Static

from k2tui.config import Preferences
from k2tui.errors import UsageError
from k2tui.filters import check_name, inlined
from k2tui.tui.screens.dialog import Confirm, Dialog, Row
from k2tui.tui.text import KEY, MUTED, clipped, fit, key_hints, safe

_WIDEST_NAME = 24


class NameFilter(Dialog[str]):
    def __init__(self, preferences: Preferences, text: str, masked: Callable[[str], str] = str) -> None:
        super().__init__("Name this filter", "Save")
        self._masked = masked
        self._preferences = preferences
        # Written out, it cannot come to refer to itself, or to a name that is later forgotten.
        self._text = masked(inlined(text, preferences.filters))
        self._may_replace = ""

    def compose_body(self) -> ComposeResult:
        yield Row("Filter", Static(safe(clipped(self._text, 200))))
        yield Row("Name", Input(compact=True), "Use it as @name, here and after -f.")

    async def submit(self) -> str:
        name = check_name(self.query_one(Input).value)
        old = self._preferences.filters.get(name, self._text)
        if old != self._text and name != self._may_replace:
            self._may_replace = name
            raise UsageError(
                f"@{name} is already {clipped(self._masked(old), 120)}", "Save again to replace it."
            )
        self._preferences.name_filter(name, self._text)
        self.notify(f"Saved as @{name}.")
        return name


class NamedFilters(Dialog[str]):
    """Lists the named filters. It returns the text of one, so that the user can see and edit it."""

    DEFAULT_CSS = """
    NamedFilters OptionList, NamedFilters OptionList:focus {
        max-height: 12;
        margin-bottom: 1;
        background: $surface;
        background-tint: transparent;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("D,delete", "forget", "Forget this named filter"),
        Binding("j", "move(1)", "Choose the next filter"),
        Binding("k", "move(-1)", "Choose the filter before"),
    ]

    def __init__(self, preferences: Preferences, masked: Callable[[str], str] = str) -> None:
        confirm = "Use" if preferences.filters else None
        super().__init__("Named filters", confirm)
        self._preferences = preferences
        self._filters = sorted((name, masked(text)) for name, text in preferences.filters.items())
        self._list = OptionList(compact=True)

    def compose_body(self) -> ComposeResult:
        if self._filters:
            self._fill()
            yield self._list
            yield Static(key_hints(("enter", "use"), ("D", "forget")))
        else:
            yield Static(safe("None yet. Type a filter, then press ctrl+s to name it.", MUTED))

    @on(OptionList.OptionSelected)
    def _chosen(self) -> None:
        self.action_submit()

    async def submit(self) -> str:
        return self._filters[self._list.highlighted or 0][1]

    def action_move(self, step: int) -> None:
        self._list.highlighted = (self._list.highlighted or 0) + step

    def action_forget(self) -> None:
        def forget(confirmed: bool | None) -> None:
            if confirmed:
                self._filters.remove((name, text))
                self._preferences.forget_filter(name)
                if self._filters:
                    self._fill()
                else:
                    self.dismiss(None)

        if self._filters:
            name, text = self._filters[self._list.highlighted or 0]
            self.app.push_screen(Confirm(f"Forget @{name}?", text, "Forget", danger=True), forget)

    def _fill(self) -> None:
        width = min(max(cell_len(name) for name, _ in self._filters) + 1, _WIDEST_NAME)
        place = self._list.highlighted or 0
        self._list.set_options(
            Content.assemble(safe(fit(f"@{name}", width), KEY), "  ", safe(text))
            for name, text in self._filters
        )
        self._list.highlighted = place
