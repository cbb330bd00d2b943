"""Lays out the panes, pulls a snapshot into them ten times a second, and routes keys and messages."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen

from k2tui.filters import EVERYTHING
from k2tui.model import Decoding
from k2tui.reading import Phase
from k2tui.tui import status
from k2tui.tui.launch import Launch
from k2tui.tui.main.asking import Asking
from k2tui.tui.main.commands import Desk, Group
from k2tui.tui.main.hints import hints
from k2tui.tui.main.panes import Panes
from k2tui.tui.main.reading import Reading
from k2tui.tui.main.session import Session
from k2tui.tui.main.sharing import Sharing
from k2tui.tui.main.viewing import Viewing
from k2tui.tui.sidebar import Sidebar
from k2tui.tui.text import KEY, MUTED, key_hints, safe
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.records.pane import RecordsPane, record_title
from k2tui.tui.widgets.records.table import RecordsTable
from k2tui.tui.widgets.status_line import KeysLine, StatusLine
from k2tui.tui.workarounds import after_first_frame
from k2tui.units import now_ms
from k2tui.workspace.workspace import Workspace

GROUPS: tuple[type[Group], ...] = (Reading, Asking, Viewing, Sharing, Panes, Session)

_NARROW_BELOW, _SHORT_BELOW = 110, 32
_TICK_S = 0.1
_FULL_TICK_S = 0.3  # for figures, which cannot be read if they change any faster
_HIDDEN_PANES = key_hints(("1", "streams"), ("2", "lag"))


class MainScreen(Screen[None], inherit_bindings=False):
    DEFAULT_CSS = """
    MainScreen {
        Sidebar { width: 25%; min-width: 30; max-width: 52; }
        RecordsPane { height: 2fr; }
        DetailPane { height: 1fr; max-height: 24; }
        &.-short.-in-detail DetailPane { height: 4fr; }
        &.-narrow.-reading Sidebar, &.-zoomed Sidebar { display: none; }
        &.-narrow.-reading.-in-sidebar Sidebar, &.-zoomed.-in-sidebar Sidebar { display: block; }
        &.-narrow Sidebar { width: 36; }
        &.-zoomed DetailPane { display: none; }
        &.-zoomed.-in-detail DetailPane { display: block; max-height: 100%; }
        &.-zoomed.-in-detail RecordsPane, &.-zoomed.-in-sidebar #right { display: none; }
        &.-zoomed.-in-sidebar Sidebar { width: 100%; max-width: 100%; }
    }
    """
    AUTO_FOCUS = "RecordsTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(command.keys, f"run({group.TITLE!r}, {command.method!r})", command.title)
        for group in GROUPS
        for command in group.commands()
    ]

    def __init__(self, workspace: Workspace, launch: Launch) -> None:
        super().__init__()
        sidebar = None if launch.file else Sidebar(workspace.catalogue, workspace.run)
        records = RecordsPane(workspace.preferences, launch.filter)
        self.desk = Desk(self, workspace, launch, sidebar, records, DetailPane())
        self._reading, self._asking = Reading(self.desk), Asking(self.desk)
        self._session = Session(self.desk, self._reading)
        others = Viewing(self.desk), Sharing(self.desk), Panes(self.desk)
        self._groups = {group.TITLE: group for group in (self._reading, self._asking, self._session, *others)}
        self._header = StatusLine(id="header")
        self._footer = KeysLine(id="footer")

    def compose(self) -> ComposeResult:
        settings = self.desk.workspace.settings
        self.set_class(bool(settings.token and (settings.stream or settings.endpoint)), "-reading")
        self.on_resize()  # now, while there is nothing to style again
        yield self._header
        with Horizontal():
            if self.desk.sidebar:
                yield self.desk.sidebar
            yield Vertical(self.desk.records, self.desk.detail, id="right")
        yield self._footer

    def on_mount(self) -> None:
        self.desk.records.detach(Content())
        after_first_frame(self, lambda: self._session.start(self._session.begin()))
        self.set_interval(_TICK_S, self._quick_tick)
        self.set_interval(_FULL_TICK_S, self.tick)
        self._show_status()

    def on_resize(self) -> None:
        width, height = self.app.size
        self.update_classes({"-narrow": width < _NARROW_BELOW, "-short": height < _SHORT_BELOW})

    def on_screen_suspend(self) -> None:
        self.query("ToastRack").set(display=False)  # the dialog in front shows the same notices

    def action_run(self, group: str, method: str) -> None:
        self._show_record()
        self._groups[group].run(method)
        self._show_status()

    def tick(self) -> None:
        """Brings everything up to date at once."""
        self._show_records()
        self._show_status()

    def _quick_tick(self) -> None:
        """A replay flies past unread, and drawing it often would only hold up the download and the keys."""
        feed, view = self.desk.records.feed, self.desk.records.table.viewport
        if not (feed and view and feed.snapshot().phase is Phase.REPLAYING):
            self._show_records()

    def _show_records(self) -> None:
        if feed := self.desk.records.feed:
            progress = feed.snapshot()
            self.desk.records.update(progress)
            self._reading.notice(progress)
        self._show_record()

    def on_descendant_focus(self) -> None:
        desk, view = self.desk, self.desk.records.table.viewport
        in_sidebar = bool(desk.sidebar and desk.sidebar.has_focus_within)
        in_detail = desk.detail.has_focus_within
        self.update_classes({"-in-sidebar": in_sidebar, "-in-detail": in_detail})
        if in_detail and view is not None:
            view.hold()  # or the next record to arrive would take this one's place
        if desk.sidebar and not in_sidebar and desk.sidebar.reading:
            desk.sidebar.streams.select(desk.sidebar.reading.id)
        self._show_status()

    @on(RecordsTable.Moved)
    def _moved(self) -> None:
        if feed := self.desk.records.feed:
            self.desk.records.show_titles(feed.snapshot())
        self.call_after_refresh(self._show_record)  # the list answers the key first

    @on(RecordsTable.Opened)
    def _open_record(self) -> None:
        self._show_record()
        self.desk.detail.focus_content()

    @on(DetailPane.TermChosen)
    def _add_term(self, message: DetailPane.TermChosen) -> None:
        self.desk.records.box.add_term(message.term)
        self.set_focus(self.desk.records.table)

    @on(DetailPane.ColumnChosen)
    def _toggle_column(self, message: DetailPane.ColumnChosen) -> None:
        self.desk.records.toggle_column(message.field)

    @on(DetailPane.TopValuesChosen)
    def _top_values(self, message: DetailPane.TopValuesChosen) -> None:
        self._asking.start(self._asking.top_values(message.field))

    @on(DetailPane.DecodingChanged)
    def _decode(self, message: DetailPane.DecodingChanged) -> None:
        self.desk.records.set_decoding(message.decoding)

    @on(Sidebar.StreamOpened)
    def _open_stream(self, message: Sidebar.StreamOpened) -> None:
        self._reading.start(self._reading.open(message.target))

    @on(Sidebar.SubscriptionOpened)
    def _locate(self, message: Sidebar.SubscriptionOpened) -> None:
        self._reading.start(self._reading.locate(message.target, message.subscription))

    @on(Sidebar.Freed)
    def _read_again(self, message: Sidebar.Freed) -> None:
        self._reading.start(self._reading.try_again(message.target))

    def _show_record(self) -> None:
        view, detail = self.desk.records.table.viewport, self.desk.detail
        if self.desk.records.is_refiltering:
            return
        if view is None or (row := view.row) is None:
            detail.show(None, "", Decoding(), EVERYTHING)
        else:
            search = view.search
            detail.show(search.capture.record(row), record_title(row), search.decoding, search.filter)

    def _show_status(self) -> None:
        feed, zone, now = self.desk.records.feed, self.desk.records.table.zone, now_ms()
        progress = feed and feed.snapshot()
        if progress:
            self.desk.records.show_progress(progress)
        hidden = [_HIDDEN_PANES] if self.desk.sidebar and not self.desk.sidebar.display else []
        self._header.show([self._whereabouts(), *hidden], status.state(progress, now) if progress else [])
        coverage = status.coverage(progress, feed.capture, zone, now) if feed and progress else []
        self._footer.show(coverage, [key_hints(hint) for hint in hints(self.desk)])

    def _whereabouts(self) -> Content:
        settings, feed, launch = self.desk.workspace.settings, self.desk.records.feed, self.desk.launch
        source = "demo" if launch.demo else "file" if launch.file else settings.profile
        path = [*([safe(source, MUTED)] if source else []), *([safe(feed.title, "bold")] if feed else [])]
        mode = safe("read-only  " if settings.read_only else "", "bold $text-warning")
        return Content.assemble(("k2tui", KEY), "  ", mode, safe(" › ", MUTED).join(path))
