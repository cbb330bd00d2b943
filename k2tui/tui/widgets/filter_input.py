"""The line in which a filter is typed, with its history, its completions and its colours."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.strip import Strip
from textual.widgets import Input, OptionList

from k2tui.filters import Completion, syntax
from k2tui.printable import printable
from k2tui.tui.text import safe
from k2tui.tui.themes import palette

_WIDEST_MENU = 60


class CompletionMenu(OptionList, can_focus=False):
    DEFAULT_CSS = """
    CompletionMenu {
        display: none;
        overlay: screen;
        constrain: inside none;
        height: auto;
        max-height: 10;
        padding: 0 1;
        background: $surface;
        border: round $primary;
        border-subtitle-color: $text-muted;
        text-wrap: nowrap;
        text-overflow: ellipsis;
        & > .option-list--option-highlighted {
            background: $block-cursor-background;
            color: $block-cursor-foreground;
        }
    }
    """

    def open(self, options: Sequence[str], column: int) -> None:
        self.set_options(map(safe, options))
        self.styles.width = min(max(*map(cell_len, options), 12) + 5, _WIDEST_MENU)
        self.styles.offset = (column, 0)
        self.display = True

    def choose(self, place: int) -> None:
        self.highlighted = place
        self.border_subtitle = f"{place + 1} of {self.option_count}"


class FilterInput(Input):
    """The chosen completion or line of history is put in the text at once, so its matches are on view."""

    DEFAULT_CSS = """
    FilterInput, FilterInput:focus { width: 1fr; background: transparent; background-tint: transparent; }
    FilterInput > .input--placeholder { color: $text-muted; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "complete(1)", "Complete a name or a value"),
        Binding("shift+tab", "complete(-1)", "Choose the completion before"),
        Binding("up", "move(-1)", "Recall an earlier filter"),
        Binding("down", "move(1)", "Recall a later filter"),
        Binding("enter", "accept", "Return to the records"),
        Binding("escape", "back", "Close the completions, or return to the records"),
    ]

    def __init__(
        self, text: str, history: Callable[[], Sequence[str]], complete: Callable[[str, int], Completion]
    ) -> None:
        self.menu = CompletionMenu()
        self.fault_at: int | None = None
        self._history = history
        self._complete = complete
        self._offered: tuple[str, Completion] | None = None  # the text as it was typed, and its completions
        self._recalled: list[str] = []  # what Up and Down walk through; it ends with what was typed
        self._place = 0
        super().__init__(placeholder="filter", compact=True, select_on_focus=False)
        self.set_reactive(Input.value, text)  # setting it needs a running app
        self.cursor_blink = False

    def write(self, text: str, cursor: int | None = None) -> None:
        self.value = text
        self.cursor_position = len(text) if cursor is None else cursor

    def column_of(self, position: int) -> int:
        """Where a character of the text is drawn. It may be out of view."""
        return cell_len(self.value[:position]) - self.scroll_offset.x

    def action_complete(self, step: int) -> None:
        if self._offered:
            self.choose((self.menu.highlighted or 0) + step)
            return
        found = self._complete(self.value, self.cursor_position)
        if not found.options:
            return
        self._offered = (self.value, found)
        self.menu.open(found.options, max(self.column_of(found.start), 0))
        self.choose(min(step, 0))
        if len(found.options) == 1:
            self.close_menu()

    def choose(self, place: int) -> None:
        if offered := self._offered:
            typed, (start, end, options) = offered
            option = options[place % len(options)]
            self._offered = None  # or the cursor's move would close the menu
            self.write(typed[:start] + option + typed[end:], start + len(option))
            self._offered = offered
            self.menu.choose(place % len(options))

    def close_menu(self) -> None:
        if self._offered:
            self._offered = None
            self.menu.display = False

    def action_move(self, step: int) -> None:
        if self._offered:
            self.action_complete(step)
            return
        if not self._recalled or self._recalled[self._place] != self.value:
            self._recalled = [*(old for old in self._history() if old != self.value.strip()), self.value]
            self._place = len(self._recalled) - 1
        self._place = min(max(self._place + step, 0), len(self._recalled) - 1)
        self.write(self._recalled[self._place])

    async def action_accept(self) -> None:
        """After a name from the menu, its values come next."""
        needs_value = self._offered and self.value[: self.cursor_position].endswith(("=", ":"))
        self.close_menu()
        if needs_value:
            self.action_complete(1)
        else:
            await self.action_submit()

    async def action_back(self) -> None:
        if self._offered:
            typed, found = self._offered
            self.close_menu()
            self.write(typed, found.end)
        else:
            await self.action_submit()

    def watch_value(self) -> None:
        self.close_menu()

    def watch_selection(self) -> None:
        self.close_menu()

    def on_mount(self) -> None:
        self.mutate_reactive(Input.value)

    def on_blur(self) -> None:
        self.close_menu()
        self._recalled = []

    def on_paste(self, event: events.Paste) -> None:
        """Textual would keep only the first line."""
        self.replace(" ".join(filter(None, event.text.splitlines())), *self.selection)
        event.prevent_default().stop()

    def render_line(self, y: int) -> Strip:
        """At rest it shows the start of a long filter, and that there is more."""
        if self.has_focus or not self.value:
            return super().render_line(y)
        text = self._value
        text.truncate(self.size.width, overflow="ellipsis", pad=True)
        return Strip(text.render(self.app.console)).apply_style(self.rich_style)

    @property
    def _value(self) -> Text:
        """What Input draws. One character stands for each unsafe one, so that positions hold."""
        shown = self.value
        if printable(shown) != shown:
            shown = "".join(each if printable(each) == each else "\ufffd" for each in shown)
        text = Text(shown, no_wrap=True, overflow="ignore", end="")
        if self.is_attached:
            colours = palette(self.app)
            for start, end, is_name in syntax(self.value):
                text.stylize(colours.secondary if is_name else colours.accent, start, end)
            if self.fault_at is not None:
                text.stylize(colours.error, self.fault_at)
                text.stylize("underline", self.fault_at, self.fault_at + 1)
        return text
