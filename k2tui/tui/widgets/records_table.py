"""The list of records: its keys, its mouse and its scroll bar, at a cost that no number of rows changes."""

from collections.abc import Container, Sequence
from datetime import UTC, tzinfo
from typing import ClassVar

from textual import events, on
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from k2tui.capture.visible import visible_text
from k2tui.tui.themes import palette
from k2tui.tui.widgets.record_lines import SCROLL_BAR, FeedLook, LinePainter, ListLook, ShownLine, heading
from k2tui.tui.widgets.row_list import STEPS
from k2tui.workspace.columns import summary_fields
from k2tui.workspace.feed import RecordRef
from k2tui.workspace.view import MergedView, View
from k2tui.workspace.viewport import ListItem, Viewport
from k2tui.workspace.workspace import Workspace

_WHEEL_ROWS = 3


# Not a ScrollView: that holds an offset, which a scan would shift, and lays the screen out as it grows.
class RecordsTable(Widget, can_focus=True):
    DEFAULT_CSS = """
    RecordsTable {
        height: 1fr;
        &.-empty { content-align: center middle; text-align: center; padding: 0 2; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *STEPS,
        Binding("g,home", "first", "Go to the first record", show=False),
        Binding("G,end", "last", "Go to the newest record", show=False),
        Binding("enter", "open", "Open the record"),
        Binding("space", "mark", "Mark the record, or unmark it"),
    ]

    class Moved(Message):
        """The user has changed what is selected or marked."""

    class Opened(Message):
        """The user wants to read the selected record."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(classes="-empty")
        self.view: View | None = None
        self.zone: tzinfo | None = UTC
        self._workspace = workspace
        self._widths: dict[str, int] = {}
        self._painter: LinePainter | None = None
        self._lines: list[ShownLine] = []
        self._note = Content()
        self._is_reading_aside = False

    @property
    def viewport(self) -> Viewport | None:
        """The view's viewport, if there is a view. One with no records is falsy too."""
        if self.view:
            return self.view.viewport
        return None

    def attach(self, view: View | None) -> None:
        self.view = view
        self._painter = None
        self._widths = {}
        self.update()
        self.refresh()

    def say(self, note: Content) -> None:
        """Shows `note` in the list's place for as long as it has no records."""
        if note != self._note:
            self._note = note
            self.refresh()

    def update(self) -> None:
        """Draws the lines that have changed."""
        before = self._lines
        self._lines = self._lines_in_view()
        if bool(before) != bool(self._lines):
            self.set_class(not self._lines, "-empty")
        if self._prepare_painter() or len(before) != len(self._lines):
            self.refresh()
        elif changed := [y for y, line in enumerate(self._lines) if line != before[y]]:
            self.refresh(Region(0, changed[0] + 1, self.size.width, changed[-1] - changed[0] + 1))

    def render(self) -> Content:
        return self._note

    def render_lines(self, crop: Region) -> list[Strip]:
        """With no border and no padding, the painter's lines need none of Textual's work on each."""
        if not (self._lines and self._painter):
            return super().render_lines(crop)
        strips = [self._painter.heading(), *map(self._painter.line, self._lines)]
        strips += [self._painter.blank] * (crop.bottom - len(strips))
        strips = [strip.crop(crop.x, crop.right) for strip in strips[crop.y : crop.bottom]]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, self.styles.background) for strip in strips]
        return strips

    def action_move(self, rows: int) -> None:
        if self.viewport:
            self.viewport.move(rows)
            self.moved()

    def action_page(self, pages: float) -> None:
        if self.viewport:
            self.viewport.page(round(pages * self.viewport.height))
            self.moved()
            self.call_after_refresh(self._paint_ahead, below=pages > 0)

    def action_first(self) -> None:
        if self.viewport:
            self.viewport.select(0)
            self.moved()

    def action_last(self) -> None:
        if self.viewport:
            self.viewport.follow()
            self.moved()

    def action_open(self) -> None:
        if self.viewport:
            self.post_message(self.Opened())

    def action_mark(self) -> None:
        if self.view and (ref := self.view.selected):
            if ref.feed.marks.note(ref.row):
                self.notify("The note is removed. Space on that record brings it back.")
            self.view.toggle_mark()
            self.moved()

    def moved(self) -> None:
        self.update()
        self.post_message(self.Moved())

    @on(events.Resize)
    @on(events.Focus)
    @on(events.Blur)
    def _look_changed(self) -> None:
        self.call_next(self.update)  # once Textual's own handler has set `has_focus`

    def on_mouse_scroll_down(self) -> None:
        self._scroll(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-_WHEEL_ROWS)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.x >= self.size.width - SCROLL_BAR:
            self.capture_mouse()
            self.on_mouse_move(event)
            return
        if not 0 < event.y <= len(self._lines):
            return
        item = self._lines[event.y - 1].item
        if self.viewport and isinstance(item, RecordRef) and self.view and item.feed in self.view.feeds:
            self.viewport.go_to(item)
            self.moved()

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self.viewport and self.app.mouse_captured is self:
            share = (event.y - 1) / max(self.viewport.height - 1, 1)
            self._scroll(round(share * (len(self.viewport) - self.viewport.height)) - self.viewport.top)

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            self.action_open()

    def _scroll(self, rows: int) -> None:
        if self.viewport:
            self.viewport.scroll(rows)
            self.moved()

    def _lines_in_view(self) -> list[ShownLine]:
        if (viewport := self.viewport) is None:
            return []
        viewport.height = max(self.size.height - 1, 1)
        return self._shown(viewport, viewport.lines(), _thumb(viewport))

    def _shown(
        self, viewport: Viewport, items: Sequence[ListItem], thumb: Container[int] = ()
    ) -> list[ShownLine]:
        selected = viewport.selected
        steps = {}
        if self.view and self.view.shows_steps:
            steps = viewport.steps_ms(items)
        lines = []
        for y, item in enumerate(items):
            note = None
            is_neighbour = False
            if isinstance(item, RecordRef):
                note = item.feed.marks.note(item.row)
                if note:
                    note = visible_text(note, self._workspace.masking)
                is_neighbour = viewport.shows_neighbours and item not in viewport.matches
            is_selected = item == selected
            is_focused = is_selected and self.has_focus
            lines.append(
                ShownLine(item, is_selected, is_focused, note, is_neighbour, y in thumb, steps.get(item))
            )
        return lines

    def _paint_ahead(self, *, below: bool) -> None:
        """One page tends to follow another, so the next is painted while this one is read."""
        self.update()
        if (viewport := self.viewport) and self._painter:
            self._painter.paint_ahead(self._shown(viewport, viewport.page_beyond(below=below)))

    def _prepare_painter(self) -> bool:
        """Returns whether every line will look different."""
        if self.view is None:
            return False
        look = self._look(self.view)
        if not (self._painter and self._painter.look == look):
            self._painter = LinePainter(look, self._widths)
        moved = self._painter.prepare(self._lines, self._workspace.now_ms())
        if self._painter.unread is not None and not self._is_reading_aside:
            self._is_reading_aside = True
            self.run_worker(self._read_aside())
        return moved

    def _look(self, view: View) -> ListLook:
        columns = view.columns
        headings = tuple(map(heading, columns))
        feeds = {feed: FeedLook(tuple(columns), feed.decoding) for feed in view.feeds}
        if isinstance(view, MergedView):
            for feed, tab in zip(view.feeds, view.tabs, strict=True):
                feeds[feed] = FeedLook((*columns, *summary_fields(tab.columns)), feed.decoding)
        return ListLook(
            self.size.width,
            headings,
            bool(view.chosen_columns),
            feeds,
            view.filter,
            self.zone,
            palette(self.app),
            self.visual_style.rich_style,
            view.shows_steps,
        )

    async def _read_aside(self) -> None:
        while self._painter and (ref := self._painter.unread) is not None:
            await self._painter.read_aside(ref, self._workspace.workers)
            self.update()
            self.refresh()
        self._is_reading_aside = False


def _thumb(view: Viewport) -> range:
    """The lines that the scroll bar's thumb covers."""
    hidden = len(view) - view.height
    if hidden <= 0:
        return range(0)
    length = max(view.height * view.height // len(view), 1)
    start = round(view.top / hidden * (view.height - length))
    return range(start, start + length)
