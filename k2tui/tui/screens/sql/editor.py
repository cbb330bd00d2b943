"""The box that a query is typed in, with highlighting, completion and history."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar

from rich.text import Text
from textual import events, on
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.widget import Widget
from textual.widgets import TextArea

from k2tui.query.sql.completion import SqlCompletion
from k2tui.query.sql.spelling import KEYWORDS, sql_tokens
from k2tui.tui.text import KEY, MUTED, safe, with_stand_ins
from k2tui.tui.themes import palette
from k2tui.tui.widgets.history import HistoryCursor

_NOTHING = SqlCompletion(0, 0, [])
_COLOURS = {"comment": "muted", "string": "success", "number": "primary", "symbol": "muted"}


class SuggestionLine(Widget):
    """The completions that Tab cycles through, on a line of their own under the query."""

    DEFAULT_CSS = "SuggestionLine { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }"

    _completion = _NOTHING
    _chosen: int | None = None

    def show(self, completion: SqlCompletion, chosen: int | None = None) -> None:
        self._completion, self._chosen = completion, chosen
        self.refresh()

    def render(self) -> Content:
        first = max((self._chosen or 0) - 1, 0)
        parts = [safe("tab", KEY)]
        for index, suggestion in enumerate(self._completion.suggestions[first : first + 30], first):
            name = safe(suggestion.text, "bold reverse" if index == self._chosen else "$text-secondary")
            gap = "" if suggestion.text.endswith("(") or not suggestion.detail else " "
            parts.append(Content.assemble(name, safe(gap + suggestion.detail, MUTED)))
        if len(parts) > 1:
            return Content("  ").join(parts)
        return Content()


class SqlEditor(TextArea):
    DEFAULT_CSS = """
    SqlEditor, SqlEditor:focus {
        height: auto;
        padding: 0;
        background: $background;
        & .text-area--placeholder { color: $text-muted; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,ctrl+s", "screen.run", "Run the query"),
        Binding("ctrl+j,shift+enter", "break_line", "Start a new line"),
        Binding("tab", "complete(1)", "Complete a name; with none to complete, go to the rows"),
        Binding("shift+tab", "complete(-1)", "Choose the completion before"),
        Binding("up", "move(-1)", "Move up; on the first line, recall an earlier query"),
        Binding("down", "move(1)", "Move down; on the last line, recall a later query or go to the rows"),
    ]

    class Left(Message):
        """The user has moved down out of it."""

    def __init__(
        self, history: Callable[[], Sequence[str]], complete: Callable[[str, int], SqlCompletion]
    ) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self.suggestions = SuggestionLine()
        self._history = HistoryCursor(history)
        self._complete = complete
        self._fault: tuple[str, int, int] | None = None  # a query, and where its error starts and ends
        # After Tab: the query's text, the completions, and the index of the one that was put in.
        self._cycle: tuple[str, SqlCompletion, int] | None = None

    def write(self, text: str) -> None:
        """Replaces the query, in a way that can be undone."""
        self.move_cursor(self.replace(text, (0, 0), self.document.end).end_location)

    def show_fault(self, text: str, span: tuple[int, int]) -> None:
        """Marks a place in the query, and moves there, unless the query is no longer `text`."""
        if text == self.text:
            start = min(span[0], len(text.rstrip()) - 1)  # an error may be at the very end
            self._fault = (text, start, max(span[1], start + 1))
            self.move_cursor(self._location(span[1]))
            self.notify_style_update()  # which drops the lines that it has drawn
            self.refresh()

    def get_line(self, line_index: int) -> Text:
        shown = with_stand_ins(self.document.get_line(line_index), keep="\t")
        line = Text(shown, end="", no_wrap=True)
        colours, start = palette(self.app), self._offset((line_index, 0))
        spans = [(first, last, getattr(colours, colour)) for first, last, colour in _coloured(self.text)]
        if self._fault and self._fault[0] == self.text:
            spans += [(*self._fault[1:], style) for style in (colours.error, "bold underline")]
        for first, last, style in spans:
            if last > start and first < start + len(shown):
                line.stylize(style, max(first - start, 0), last - start)
        return line

    def on_mount(self) -> None:
        self.watch(self, "has_focus", self.suggest)

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":  # or TextArea would type it before the binding is tried
            event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.text = event.text.replace("\r\n", "\n").replace("\r", "\n")

    @on(TextArea.Changed)
    @on(TextArea.SelectionChanged)
    def suggest(self) -> None:
        self.suggestions.display = self.has_focus
        if self._cycle and self._cycle[0] == self.text and self.has_focus:
            self.suggestions.show(*self._cycle[1:])
        else:
            self._cycle = None
            self.suggestions.show(self._completion() if self.has_focus else _NOTHING)

    def action_break_line(self) -> None:
        self.move_cursor(self.replace("\n", *self.selection).end_location)

    def action_complete(self, step: int) -> None:
        if self._cycle and self._cycle[0] == self.text:
            _, found, place = self._cycle
            end, place = found.start + len(found.suggestions[place].text), place + step
        elif (found := self._completion()).suggestions and step > 0:
            end, place = found.end, 0
        else:
            self.post_message(self.Left())
            return
        place %= len(found.suggestions)
        edit = self.replace(found.suggestions[place].text, self._location(found.start), self._location(end))
        self.move_cursor(edit.end_location)
        self._cycle = (self.text, found, place)
        self.suggest()

    def action_move(self, step: int) -> None:
        if step < 0:
            at_edge, move = self.navigator.is_first_wrapped_line, self.action_cursor_up
        else:
            at_edge, move = self.navigator.is_last_wrapped_line, self.action_cursor_down
        is_recalled = self._history.is_on(self.text)
        # Up goes on through the history from the end of a long query, until the cursor has been moved.
        is_untouched = self.cursor_at_end_of_text and (is_recalled or not self.selection.is_empty)
        if not (at_edge(self.cursor_location) or is_untouched):
            move()
        elif (recalled := self._history.step(self.text, step)) is not None:
            self.write(recalled)
        elif step > 0:
            self.post_message(self.Left())

    def _completion(self) -> SqlCompletion:
        if not self.selection.is_empty:
            return _NOTHING
        return self._complete(self.text, self._offset(self.cursor_location))

    def _offset(self, location: tuple[int, int]) -> int:
        return sum(len(line) + 1 for line in self.document.lines[: location[0]]) + location[1]

    def _location(self, offset: int) -> tuple[int, int]:
        lines = self.text[:offset].split("\n")
        return len(lines) - 1, len(lines[-1])


@lru_cache(maxsize=2)
def _coloured(text: str) -> list[tuple[int, int, str]]:
    """The start and end of each token that has a colour, with that colour's name in the palette."""
    spans = []
    for token, following in pairwise([*sql_tokens(text), None]):
        assert token
        if token.kind == "word" and token.name in KEYWORDS and text[token.start - 1 : token.start] != ".":
            spans.append((token.start, token.end, "accent"))
        elif token.kind == "word" and following and following.text == "(":
            spans.append((token.start, token.end, "secondary"))
        elif token.kind in _COLOURS:
            spans.append((token.start, token.end, _COLOURS[token.kind]))
    return spans
