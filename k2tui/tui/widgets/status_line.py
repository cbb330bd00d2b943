"""A line with something at each end, which leaves out its least important parts when it is short of room."""

from collections.abc import Sequence

from textual.content import Content
from textual.widget import Widget

_DOT = Content.styled(" · ", "$text-muted")
_LEAST_SPACE = 2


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
        left, right, width = list(self._left), list(self._right), self.size.width
        while True:
            start = _DOT.join(left)
            end = Content("  ").join([*right[1:], *right[:1]]) if self._hints else _DOT.join(right)
            space = width - start.cell_length - end.cell_length
            if space >= (_LEAST_SPACE if right else 0):
                return Content.assemble(start, " " * space, end)
            if max(len(left), len(right)) <= 1:
                return Content.assemble(start.truncate(width - end.cell_length - 1, ellipsis=True), " ", end)
            (right if len(right) > 1 and len(right) >= len(left) else left).pop()
