"""A line with something at each end, which leaves out its least important parts when it is short of room."""

from collections.abc import Sequence

from textual.content import Content
from textual.events import Click
from textual.widget import Widget

from k2tui.tui.keys import key_of

_DOT = Content.styled(" · ", "$text-muted")
_LEAST_SPACE = 2


class StatusLine(Widget):
    DEFAULT_CSS = "StatusLine { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }"

    _RIGHT_HEAD_START = 0

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self._left: Sequence[Content] = ()
        self._right: Sequence[Content] = ()

    def show(self, left: Sequence[Content], right: Sequence[Content] = ()) -> None:
        """Each side starts with its most important part, which always stays."""
        if (left, right) != (self._left, self._right):
            self._left, self._right = left, right
            self.refresh()

    def render(self) -> Content:
        """The sides take turns to add a part, each until one of its own does not fit."""
        turns = [(place + self._RIGHT_HEAD_START, 0, place) for place in range(1, len(self._left))]
        turns += [(place, 1, place) for place in range(1, len(self._right))]
        counts = [1, 1]
        for _, side, place in sorted(turns):
            more = [count + (each == side) for each, count in enumerate(counts)]
            if counts[side] == place and self._space(*self._ends(*more)) >= _LEAST_SPACE:
                counts = more
        start, end = self._ends(*counts)
        room = self.size.width - (end.cell_length + 1 if end else 0)
        return Content.assemble(start.truncate(room, ellipsis=True, pad=True), " " if end else "", end)

    def on_click(self, event: Click) -> None:
        if label := event.style.meta.get("key"):
            self.app.simulate_key(key_of(label))

    def _ends(self, on_left: int, on_right: int) -> tuple[Content, Content]:
        return _DOT.join(self._left[:on_left]), self._joined(self._right[:on_right])

    def _joined(self, right: Sequence[Content]) -> Content:
        return _DOT.join(right)

    def _space(self, start: Content, end: Content) -> int:
        return self.size.width - start.cell_length - end.cell_length


class KeysLine(StatusLine):
    """Its right side is a row of keys, of which the first is shown last."""

    _RIGHT_HEAD_START = 3

    def _joined(self, right: Sequence[Content]) -> Content:
        return Content("  ").join([*right[1:], *right[:1]])
