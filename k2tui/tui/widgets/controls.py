"""The controls that forms share: a tick box, a choice of options, and the name of a stream."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Checkbox, Input

from k2tui.account.catalogue import Catalogue, Target
from k2tui.errors import UsageError
from k2tui.printable import printable
from k2tui.tui.text import KEY, MUTED, safe

Value = TypeVar("Value")


class TickBox(Checkbox):
    DEFAULT_CSS = "TickBox { background: transparent; }"

    def __init__(self, label: str, value: bool = False, *, id: str | None = None) -> None:
        super().__init__(safe(label), value, id=id, compact=True)

    def render(self) -> Content:
        if self.value:
            box = safe("[x]", "bold $text-success")
        else:
            box = safe("[ ]", MUTED)
        return box + super().render()[len(box) :]


class Choice(Widget, Generic[Value], can_focus=True):
    DEFAULT_CSS = "Choice { height: auto; text-wrap: nowrap; text-overflow: ellipsis; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "Choose the next option"),
        Binding("up,k", "move(-1)", "Choose the option before"),
        Binding("enter", "screen.submit", "Confirm the dialog"),
    ]

    class Changed(Message):
        """The user has chosen another option. Setting `value` does not post it."""

    def __init__(self, labels: Mapping[Value, str]) -> None:
        super().__init__()
        self._labels = labels
        self._values = list(labels)
        self._place = 0

    @property
    def value(self) -> Value:
        return self._values[self._place]

    @value.setter
    def value(self, value: Value) -> None:
        self._place = self._values.index(value)
        self.refresh()

    def render(self) -> Content:
        chosen_style = KEY if self.has_focus else ""
        lines = []
        for value, label in self._labels.items():
            if value == self.value and not self.is_disabled:
                lines.append(safe(f"● {label}", chosen_style))
            else:
                lines.append(safe(f"○ {label}", MUTED))
        return Content("\n").join(lines)

    def action_move(self, steps: int) -> None:
        self.value = self._values[(self._place + steps) % len(self._values)]
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        self.action_move(event.y - self._place)


class DestinationInput(Input):
    """A stream's name or id. It is free text, since a token without Config Read cannot list streams."""

    def __init__(self, value: str, names: Sequence[str]) -> None:
        suggester = SuggestFromList(map(printable, names), case_sensitive=False)
        super().__init__(printable(value), "a stream's name or id", suggester=suggester, compact=True)

    async def resolve(self, catalogue: Catalogue) -> Target:
        if not self.value.strip():
            raise UsageError("No stream is chosen.", "Type the name or id of the one to send to.")
        return await catalogue.resolve(self.value)
