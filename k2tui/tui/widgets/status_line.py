"""A line with something at each end, which leaves out its least important parts when it is short of room."""

from collections.abc import Sequence

from textual.content import Content
from textual.widget import Widget

_DOT = Content.styled(" · ", "$text-muted")
_LEAST_SPACE = 2
_LEADING_HINTS = 3


class StatusLine(Widget):
    DEFAULT_CSS = "StatusLine { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }"

    def __init__(self, *, id: str, hints: bool = False) -> None:
        """With `hints`, the right side is a row of keys, of which the first is shown last."""
        super().__init__(id=id)
        self._hints = hints
        self._left: Sequence[Content] = ()
        self._right: Sequence[Content] = ()

    def show(self, left: Sequence[Content], right: Sequence[Content] = ()) -> None:
        """Each side starts with its most important part, which always stays."""
        if (left, right) != (self._left, self._right):
            self._left, self._right = left, right
            self.refresh()

    def render(self) -> Content:
        """The sides take turns to add a part, each until one of its own does not fit."""
        head_start = _LEADING_HINTS if self._hints else 0
        turns = [(place + head_start, 0, place) for place in range(1, len(self._left))]
        turns += [(place, 1, place) for place in range(1, len(self._right))]
        counts = [1, 1]
        for _, side, place in sorted(turns):
            more = [count + (each == side) for each, count in enumerate(counts)]
            if counts[side] == place and self._space(*self._ends(*more)) >= _LEAST_SPACE:
                counts = more
        start, end = self._ends(*counts)
        room = self.size.width - (end.cell_length + 1 if end else 0)
        return Content.assemble(start.truncate(room, ellipsis=True, pad=True), " " if end else "", end)

    def _ends(self, on_left: int, on_right: int) -> tuple[Content, Content]:
        right = self._right[:on_right]
        end = Content("  ").join([*right[1:], *right[:1]]) if self._hints else _DOT.join(right)
        return _DOT.join(self._left[:on_left]), end

    def _space(self, start: Content, end: Content) -> int:
        return self.size.width - start.cell_length - end.cell_length
