"""The filter box: the line that is typed in, its completions, and the note that says what was understood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import partial
from typing import ClassVar

from rich.cells import cell_len
from rich.highlighter import Highlighter
from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalGroup
from textual.content import Content
from textual.message import Message
from textual.reactive import var
from textual.strip import Strip
from textual.widgets import Input, OptionList, Static

from k2tui.config import Preferences
from k2tui.errors import FilterError, K2tuiError
from k2tui.filters import (
    EVERYTHING,
    Completion,
    Filter,
    complete,
    parse,
    syntax,
    with_term,
    with_window,
)
from k2tui.filters.typed import TypedFilters
from k2tui.model import Window
from k2tui.query import FieldList, SearchStatus
from k2tui.tui.text import MUTED, clipped, key_hints, safe, with_stand_ins
from k2tui.tui.themes import palette
from k2tui.tui.widgets.history import HistoryCursor
from k2tui.units import iso, now_ms, plural

_WIDEST_MENU = 60
_HINTS = key_hints(("tab", "complete"), ("↑", "history"), ("^s", "name it"), ("^o", "named"))
_ERROR = "bold $text-error"
_WARNING = "$text-warning"
_LONGEST_QUOTE = 80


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


class _FilterColours(Highlighter):
    def __init__(self, box: "FilterInput") -> None:
        self._box = box

    def highlight(self, text: Text) -> None:
        box = self._box
        text.plain = with_stand_ins(box.value)
        if box.is_attached:
            colours = palette(box.app)
            for start, end, is_name in syntax(box.value):
                style = colours.secondary if is_name else colours.accent
                text.stylize(style, start, end)
            if box.fault_at is not None:
                text.stylize(colours.error, box.fault_at)
                text.stylize("underline", box.fault_at, box.fault_at + 1)


class FilterInput(Input):
    """The text field. A completion or a recalled filter is written at once, so that its matches show."""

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
        self._history = HistoryCursor(history)
        self._complete = complete
        self._offered: tuple[str, Completion] | None = None  # the text as it was typed, and its completions
        super().__init__(placeholder="filter", compact=True, select_on_focus=False)
        self.set_reactive(Input.value, text)  # setting it needs a running app
        self.cursor_blink = False
        self.highlighter = self._colours = _FilterColours(self)

    def write(self, text: str, cursor: int | None = None) -> None:
        self.value = text
        if cursor is None:
            cursor = len(text)
        self.cursor_position = cursor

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
        elif (recalled := self._history.step(self.value, step)) is not None:
            self.write(recalled)

    async def action_accept(self) -> None:
        """Submits the filter or, if a field's name was just completed, offers that field's values."""
        completes_name = self.value[: self.cursor_position].endswith(("=", ":"))
        needs_value = self._offered is not None and completes_name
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
        self._history.reset()

    def on_paste(self, event: events.Paste) -> None:
        """Joins the pasted lines, since Textual would keep only the first."""
        self.replace(" ".join(filter(None, event.text.splitlines())), *self.selection)
        event.prevent_default().stop()

    def render_line(self, y: int) -> Strip:
        """Without the focus, shows the start of a long filter and an ellipsis."""
        if self.has_focus or not self.value:
            return super().render_line(y)
        text = self._colours(Text(end=""))
        text.truncate(self.size.width, overflow="ellipsis", pad=True)
        return Strip(text.render(self.app.console)).apply_style(self.rich_style)


class FilterBox(VerticalGroup, can_focus_children=False):
    """Parses what is typed. Tab does not move the focus to it, since Tab completes once it is there."""

    DEFAULT_CSS = """
    FilterBox {
        #prompt { width: 2; color: $text-muted; }
        #note { padding-left: 2; max-height: 4; }
        &:focus-within {
            background: $surface;
            #prompt { color: $text-primary; text-style: bold; }
            #note { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
        }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "name_filter", "Name this filter"),
        Binding("ctrl+o", "named_filters", "Choose a named filter"),
    ]

    zone: var[tzinfo | None] = var[tzinfo | None](UTC, init=False)

    @dataclass
    class Changed(Message):
        filter: Filter

    class Left(Message):
        """The user has finished typing."""

    def __init__(
        self,
        preferences: Preferences,
        text: str = "",
        clock: Callable[[], int] = now_ms,
        typed: TypedFilters | None = None,
    ) -> None:
        super().__init__()
        self._typed_filters = typed or TypedFilters(None)
        self.filter = EVERYTHING
        self._preferences = preferences
        self._clock = clock
        self.file_span: Window | None = None  # the span of the open files, which gives a time of day its date
        self.streams: Sequence[str] = ()  # to complete `stream:` with
        self._input = FilterInput(self._typed_filters.masked(text), self._history, self._completion)
        self._note = Static(id="note")
        self._fields = FieldList()
        self._status = SearchStatus(matches=0, scanned=0, total=0, unsearched=0, done=True, error=None)
        self._fault: FilterError | None = None
        self.read_at: tuple[int, tzinfo | None] = (clock(), self.zone)
        self._read_text = ""
        self._parse_text()

    @property
    def text(self) -> str:
        return self._input.value

    @property
    def error(self) -> FilterError | None:
        """Why the text is not a filter. While there is one, `filter` is the last text that was valid."""
        return self._fault

    def compose(self) -> ComposeResult:
        yield HorizontalGroup(Static("/", id="prompt"), self._input)
        yield self._input.menu
        yield self._note

    def edit(self) -> None:
        self.screen.set_focus(self._input)
        self._input.action_end()

    def apply(self, text: str) -> None:
        self.read_at = (self._clock(), self.zone)
        self._replace(text)

    def restore(self, wanted: Filter, read_at: tuple[int, tzinfo | None]) -> None:
        """Shows another tab's filter, without working out its relative times again."""
        self._input.write(wanted.text)
        self.filter = wanted
        self.read_at = read_at
        self._read_text = wanted.text
        self._fault = self._input.fault_at = None
        self._show_note()

    def set_typed(self, typed: TypedFilters) -> None:
        """Applies a change of masking to the text. The workspace has already changed valid filters."""
        if typed is not self._typed_filters:
            self._typed_filters = typed
            self._hide_real_values()

    def reread(self) -> None:
        """Works out the filter's times again, from the present moment and `file_span`."""
        self.read_at = (self._clock(), self.zone)
        self._refilter()

    def add_term(self, term: str) -> None:
        """Adds a term to the filter in force, without working out its relative times again."""
        is_new = not set(parse(term, now_ms=0).conditions) <= set(self.filter.conditions)
        text = self.filter.text
        if is_new:
            text = with_term(text, term)
        self._replace(text)

    def set_window(self, window: Window) -> None:
        self._replace(with_window(self.filter.text, window, self._preferences.filters))

    def follow(self, status: SearchStatus, fields: FieldList) -> None:
        before = self._status
        self._status = status
        self._fields = fields
        if (before.error, before.unsearched) != (status.error, status.unsearched):
            self._show_note()

    def action_name_filter(self) -> None:
        from k2tui.tui.screens.named_filters import NameFilter

        if self._fault or self.filter.is_empty:
            self.notify("Type a valid filter first, and then name it.", severity="warning")
        else:
            self.app.push_screen(NameFilter(self._preferences, self.text.strip(), self._typed_filters.masked))

    def action_named_filters(self) -> None:
        from k2tui.tui.screens.named_filters import NamedFilters

        def use(text: str | None) -> None:
            if text is None:
                self.apply(self.text)  # a named filter that it uses may have been deleted
            else:
                self.apply(text)
                self.post_message(self.Left())

        self.app.push_screen(NamedFilters(self._preferences, self._typed_filters.masked), use)

    @on(Input.Changed)
    def _typed(self, event: Input.Changed) -> None:
        event.stop()
        if self.text != self._read_text:
            self.reread()

    @on(Input.Submitted)
    def _finished(self, event: Input.Submitted) -> None:
        event.stop()
        self.post_message(self.Left())

    @on(OptionList.OptionSelected)
    async def _clicked(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self._input.choose(event.option_index)
        await self._input.action_accept()

    def on_descendant_blur(self) -> None:
        self._hide_real_values()
        self._remember()

    def on_mount(self) -> None:
        self.watch(self._input, "has_focus", self._show_note)
        self.watch(self._input, "scroll_x", self._show_note)

    def on_resize(self) -> None:
        self._show_note()

    def watch_zone(self) -> None:
        self._show_note()

    def _history(self) -> list[str]:
        return list(map(self._typed_filters.masked, self._preferences.history))

    def _hide_real_values(self) -> None:
        """Replaces real values in the box with their pseudonyms. They stay while the user types."""
        masked = self._typed_filters.masked(self.text)
        if masked != self.text:
            self._input.write(masked)
            self._refilter()

    def _completion(self, text: str, cursor: int) -> Completion:
        return complete(text, cursor, self._fields.seen, self._preferences.filters, self.streams)

    def _replace(self, text: str) -> None:
        self._remember()
        self._input.write(self._typed_filters.masked(text))
        self._refilter()

    def _remember(self) -> None:
        text = self._typed_filters.masked(self.text).strip()
        if not self._fault and [text] != self._preferences.history[-1:]:
            self._preferences.add_history(text)

    def _refilter(self) -> None:
        before = self.filter
        self._parse_text()
        if (before.expanded, before.conditions) != (self.filter.expanded, self.filter.conditions):
            self.post_message(self.Changed(self.filter))
        self._show_note()

    def _parse_text(self) -> None:
        now, zone = self.read_at
        self._read_text = self.text
        self._fault = None
        try:
            named = self._typed_filters.named(self._preferences.filters)
            parse_text = partial(parse, now_ms=now, zone=zone, named=named, file_span=self.file_span)
            self.filter = self._typed_filters.parse(self.text, parse_text)
        except FilterError as fault:
            self._fault = fault
        self._input.fault_at = None
        if self._fault:
            self._input.fault_at = self._fault.position

    def _show_note(self) -> None:
        """Updates the note. It is one line while the user types, so that the records do not move."""
        typing = self._input.has_focus
        if self._fault and typing:
            column = self._input.column_of(self._fault.position)
            note = _pointing(self._fault, column, self._input.size.width)
        elif self._fault:
            note = _not_applied(self._fault, self.filter)
        else:
            remarks = _remarks(self.filter.window, self.zone, self._status)
            separator = " · " if typing else "\n"
            note = Content(separator).join(remarks)
            if typing and not note:
                note = _HINTS
        self._note.display = bool(note)
        self._note.update(note, layout=not typing)
        self._input.refresh()


def _pointing(error: K2tuiError, column: int, width: int) -> Content:
    """One line with a pointer at `column`, and the cause on whichever side has room for it."""
    cause = safe(error.message)
    if 0 <= column <= width - cause.cell_length - 2:
        return Content(" " * column) + _cause_and_advice("▲ ", error)
    if cause.cell_length < column < width:
        return safe(f"{' ' * (column - cause.cell_length - 1)}{error.message} ▲", _ERROR)
    return _cause_and_advice("", error)


def _not_applied(error: K2tuiError, applied: Filter) -> Content:
    if applied.is_empty:
        shown = "No filter is applied."
    else:
        shown = f"Showing {quoted_filter(applied)}"
    return Content("\n").join([_cause_and_advice("", error), safe(shown, _WARNING)])


def _remarks(window: Window, zone: tzinfo | None, status: SearchStatus) -> list[Content]:
    """For a valid filter: what its times were taken to mean, and why the search may be incomplete."""
    lines = []
    if window != Window():
        lines.append(safe(_bounds(window, zone), MUTED))
    if status.error:
        lines.insert(0, _cause_and_advice("", status.error))
    elif status.unsearched:
        records = plural(status.unsearched, "record")
        lines.append(safe(f"{records} not fully searched: damaged or past a limit", _WARNING))
    return lines


def _bounds(window: Window, zone: tzinfo | None) -> str:
    """`since 2026-10-11 02:00:00Z until 03:15:00Z`: a date that would be repeated is left out."""
    words = []
    last_date = ""
    for name, moment in (("since", window.since_ms), ("until", window.until_ms)):
        if moment is not None:
            date, _, clock = iso(moment, zone).replace(".000", "").partition("T")
            words.append(name)
            if date != last_date:
                words.append(date)
            words.append(clock)
            last_date = date
    return " ".join(words)


def _cause_and_advice(pointer: str, error: K2tuiError) -> Content:
    return Content.assemble(safe(pointer + error.message, _ERROR), " ", safe(error.advice, MUTED))


def quoted_filter(wanted: Filter) -> str:
    return f"“{clipped(wanted.text.strip(), _LONGEST_QUOTE)}”"
