"""Dialogs in which typing searches a list, such as the command palette."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from rich.cells import cell_len
from rich.style import Style
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Button, Input

from k2tui.tui.screens.dialog import Dialog, Result
from k2tui.tui.text import MUTED, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList


class SearchBox(Input):
    """Calls `search` with its text at each change. A character that `is_command` goes to its binding."""

    def __init__(
        self,
        placeholder: str,
        search: Callable[[str], None],
        is_command: Callable[[str], bool] = lambda character: False,
    ) -> None:
        self._search = search
        self._is_command = is_command
        super().__init__(placeholder=placeholder, compact=True, select_on_focus=False, id="search")

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return super().check_consume_key(key, character) and not self._is_command(character or "")

    def watch_value(self) -> None:
        if self.is_mounted:  # at once, so that an Enter typed with the text chooses from its results
            self._search(self.value.strip())


class SearchDialog(Dialog[Result]):
    """A list under a search box. Typing searches, the arrows move, and Enter runs `action_choose`."""

    DEFAULT_CSS = "SearchDialog #search { margin: 0 1 1 1; }"
    AUTO_FOCUS = "#search"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move(1)", "Move down"),
        Binding("up", "move(-1)", "Move up"),
        Binding("pagedown", "page(1)", "Move a page down"),
        Binding("pageup", "page(-1)", "Move a page up"),
    ]

    def __init__(self, heading: str, rows: RowList[Any], placeholder: str, *, classes: str = "") -> None:
        super().__init__(heading, None, classes=classes)
        self._rows = rows
        self._rows.can_focus = False
        self.box = SearchBox(placeholder, self.search)

    def search(self, typed: str) -> None:
        """Fills the list with what `typed` finds."""
        raise NotImplementedError

    def action_choose(self) -> None:
        raise NotImplementedError

    def compose_body(self) -> ComposeResult:
        yield self.box
        yield self._rows

    def compose_buttons(self) -> ComposeResult:
        close = Button("Close", id="cancel", compact=True)
        close.can_focus = False  # so that typing always searches
        yield close

    @on(Input.Submitted)
    def _entered(self) -> None:
        self.action_choose()

    def action_move(self, rows: int) -> None:
        self._rows.action_move(rows)

    def action_page(self, pages: int) -> None:
        self._rows.action_page(pages)


class PickOption(NamedTuple):
    title: str
    value: Any
    note: str = ""  # shown at the right: a key, or some examples


class _Options(RowList[PickOption]):
    HAS_HEADING = False

    def __init__(self, note_cells: int) -> None:
        super().__init__()
        self._note_cells = note_cells

    def key(self, item: PickOption) -> str:
        return item.title

    def columns(self, width: int) -> list[ListColumn]:
        return [ListColumn("title"), ListColumn("note", min(self._note_cells + 1, width // 2), right=True)]

    def cells(self, item: PickOption, width: int, colours: Palette) -> dict[str, Cell]:
        return {"title": (item.title, colours.text), "note": (item.note, colours.primary + Style(bold=True))}

    def note(self) -> Content:
        if self.items:
            return Content()
        return safe("Nothing has those words.", MUTED)


class PickDialog(SearchDialog[Result]):
    """Returns the value of the option that the user finds by its words."""

    DEFAULT_CSS = "PickDialog #dialog { width: 76; padding: 1 1 0 1; } PickDialog RowList { max-height: 14; }"
    HINTS = ("↑↓", "move"), ("enter", "choose")

    def __init__(self, heading: str, options: Sequence[PickOption]) -> None:
        self._options = options
        self._list = _Options(max((cell_len(option.note) for option in options), default=0))
        super().__init__(heading, self._list, "type to search")

    def on_mount(self) -> None:
        self._list.styles.height = max(min(len(self._options), self.app.size.height - 9), 1)
        self.search("")

    def search(self, typed: str) -> None:
        """Lists the options that have every typed word, first those that have them earliest."""
        words = typed.lower().split()
        found = []
        for number, option in enumerate(self._options):
            offsets = [option.title.lower().find(word) for word in words]
            if -1 not in offsets:
                found.append((sum(offsets), number))
        self._list.set_items([self._options[number] for _, number in sorted(found)])
        self._list.action_first()

    def action_choose(self) -> None:
        if option := self._list.current:
            self.dismiss(option.value)
