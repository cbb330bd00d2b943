"""The filter box: applies what is typed, keeps the last good filter, and says what it understood."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalGroup
from textual.content import Content
from textual.message import Message
from textual.reactive import var
from textual.widgets import Input, OptionList, Static

from k2tui.config import Preferences
from k2tui.errors import FilterError
from k2tui.filters import EVERYTHING, Completion, Filter, complete, parse, with_term, with_window
from k2tui.model import Window
from k2tui.query import SearchStatus, Survey
from k2tui.tui.screens.named_filters import NamedFilters, NameFilter
from k2tui.tui.text import key_hints
from k2tui.tui.widgets import filter_notes
from k2tui.tui.widgets.filter_input import FilterInput
from k2tui.units import now_ms

_HINTS = key_hints(("tab", "complete"), ("↑", "history"), ("^s", "name it"), ("^o", "named"))


class FilterBox(VerticalGroup, can_focus_children=False):
    """It is left out of the ring of panes, because Tab completes here and so could never leave."""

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

    def __init__(self, preferences: Preferences, text: str = "", clock: Callable[[], int] = now_ms) -> None:
        super().__init__()
        self.filter = EVERYTHING
        self._preferences = preferences
        self._clock = clock
        self._input = FilterInput(text, lambda: preferences.history, self._completion)
        self._note = Static(id="note")
        self._survey = Survey()
        self._status = SearchStatus(0, 0, 0, 0, True, None)
        self._fault: FilterError | None = None
        self._read_at: tuple[int, tzinfo | None] = (clock(), self.zone)
        self._read_text = ""
        self._read()

    @property
    def text(self) -> str:
        return self._input.value

    def compose(self) -> ComposeResult:
        yield HorizontalGroup(Static("/", id="prompt"), self._input)
        yield self._input.menu
        yield self._note

    def edit(self) -> None:
        self.screen.set_focus(self._input)
        self._input.action_end()

    def apply(self, text: str) -> None:
        self._read_at = (self._clock(), self.zone)
        self._replace(text)

    def add_term(self, term: str) -> None:
        """Narrows the filter in force, whose times stay the instants that they were."""
        is_new = not set(parse(term, now_ms=0).conditions) <= set(self.filter.conditions)
        self._replace(with_term(self.filter.text, term) if is_new else self.filter.text)

    def set_window(self, window: Window) -> None:
        self._replace(with_window(self.filter.text, window, self._preferences.filters))

    def follow(self, status: SearchStatus, survey: Survey) -> None:
        before, self._status, self._survey = self._status, status, survey
        if (before.error, before.unsearched) != (status.error, status.unsearched):
            self._show_note()

    def no_matches(self) -> Content:
        return filter_notes.no_matches(self.filter, self._status, self._survey.seen)

    def action_name_filter(self) -> None:
        if self._fault or self.filter.is_empty:
            self.notify("Type a valid filter first, and then name it.", severity="warning")
        else:
            self.app.push_screen(NameFilter(self._preferences, self.text.strip()))

    def action_named_filters(self) -> None:
        def use(text: str | None) -> None:
            self.apply(self.text if text is None else text)  # a name in it may have been forgotten
            if text is not None:
                self.post_message(self.Left())

        self.app.push_screen(NamedFilters(self._preferences), use)

    @on(Input.Changed)
    def _typed(self, event: Input.Changed) -> None:
        event.stop()
        if self.text != self._read_text:
            self._read_at = (self._clock(), self.zone)
            self._refilter()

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
        self._remember()

    def on_mount(self) -> None:
        self.watch(self._input, "has_focus", self._show_note)
        self.watch(self._input, "scroll_x", self._show_note)

    def on_resize(self) -> None:
        self._show_note()

    def watch_zone(self) -> None:
        self._show_note()

    def _completion(self, text: str, cursor: int) -> Completion:
        return complete(text, cursor, self._survey.seen, self._preferences.filters)

    def _replace(self, text: str) -> None:
        self._remember()
        self._input.write(text)
        self._refilter()

    def _remember(self) -> None:
        text = self.text.strip()
        if not self._fault and [text] != self._preferences.history[-1:]:
            self._preferences.add_history(text)

    def _refilter(self) -> None:
        before = self.filter
        self._read()
        if (before.expanded, before.conditions) != (self.filter.expanded, self.filter.conditions):
            self.post_message(self.Changed(self.filter))
        self._show_note()

    def _read(self) -> None:
        now, zone = self._read_at
        self._read_text, self._fault = self.text, None
        try:
            self.filter = parse(self.text, now_ms=now, zone=zone, named=self._preferences.filters)
        except FilterError as fault:
            self._fault = fault
        self._input.fault_at = self._fault.position if self._fault else None

    def _show_note(self) -> None:
        """It is one line while the user types, so that the records under it hold still."""
        typing = self._input.has_focus
        if self._fault and typing:
            column = self._input.column_of(self._fault.position)
            note = filter_notes.pointing(self._fault, column, self._input.size.width)
        elif self._fault:
            note = filter_notes.not_applied(self._fault, self.filter)
        else:
            remarks = filter_notes.remarks(self.filter.window, self.zone, self._status)
            note = (Content(" · ").join(remarks) or _HINTS) if typing else Content("\n").join(remarks)
        self._note.display = bool(note)
        self._note.update(note, layout=not typing)
        self._input.refresh()
