"""The top and bottom lines, which leave out their least important parts when they are short of room."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.content import Content
from textual.events import Click
from textual.message import Message
from textual.style import Style
from textual.widget import Widget

from k2tui.reading import Phase
from k2tui.tui.text import MUTED, key_of, safe
from k2tui.workspace.view import View

_DOT = Content.styled(" · ", "$text-muted")
_BAR = Content.styled(" │ ", MUTED)
_LEAST_SPACE = 2
_LONGEST_TAB = 32
_TAB_SIGNS = {
    Phase.SKIPPING: ("» ", "$text-secondary"),
    Phase.REPLAYING: ("► ", "$text-secondary"),
    Phase.STOPPED: ("■ ", "$text-warning"),
    Phase.FAILED: ("✗ ", "$text-error"),
}


class StatusLine(Widget):
    DEFAULT_CSS = "StatusLine { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }"

    _RIGHT_HEAD_START = 0  # how many parts the right side may add before the left side's first turn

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
        counts = [1, 1]  # the parts shown on the left (side 0) and on the right (side 1)
        for _, side, place in sorted(turns):
            more = counts.copy()
            more[side] += 1
            if counts[side] == place and self._space(*self._ends(*more)) >= _LEAST_SPACE:
                counts = more
        start, end = self._ends(*counts)
        if end:
            end = Content.assemble(" ", end)
        room = self.size.width - end.cell_length
        return Content.assemble(start.truncate(room, ellipsis=True, pad=True), end)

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


class TabsLine(StatusLine):
    """The top line: where the user is, as many tabs as fit around the current one, and the read's state."""

    @dataclass
    class Chosen(Message):
        view: View

    _views: Sequence[View] = ()

    def show_tabs(
        self,
        lead: Content,
        views: Sequence[View],
        current: View | None,
        extras: Sequence[Content],
        state: Sequence[Content],
    ) -> None:
        self._views = list(views)
        if current is None:
            tabs = Content()
        elif len(views) == 1:
            tabs = safe(current.title, "bold")
        else:
            room = self.size.width - lead.cell_length - _LEAST_SPACE
            if state:
                room -= state[0].cell_length
            labels = [_tab(view, place, is_current=view is current) for place, view in enumerate(views)]
            tabs = _around(labels, views.index(current), room)
        self.show([lead + tabs, *extras], state)

    def on_click(self, event: Click) -> None:
        if (place := event.style.meta.get("tab", -1)) in range(len(self._views)):
            self.post_message(self.Chosen(self._views[place]))


def _tab(view: View, place: int, *, is_current: bool) -> Content:
    style = "bold underline" if is_current else MUTED
    name = safe(view.title, style).truncate(_LONGEST_TAB, ellipsis=True)
    sign: str | tuple[str, str] = ""
    if not is_current and len(view.feeds) <= 1:
        sign = _TAB_SIGNS.get(view.progress().phase, "")
    return Content.assemble(sign, name).stylize(Style.from_meta({"tab": place}))


def _around(tabs: Sequence[Content], current: int, room: int) -> Content:
    """Joins as many tabs as fit, leaving out those furthest from the current one."""
    start, stop = 0, len(tabs)
    while True:
        parts = list(tabs[start:stop])
        if start > 0:
            parts.insert(0, safe("‹ …", MUTED).stylize(Style.from_meta({"tab": start - 1})))
        if stop < len(tabs):
            parts.append(safe("… ›", MUTED).stylize(Style.from_meta({"tab": stop})))
        if stop - start == 1 or sum(part.cell_length + len(_BAR) for part in parts) - len(_BAR) <= room:
            return _BAR.join(parts)
        if current - start >= stop - current:
            start += 1
        else:
            stop -= 1
