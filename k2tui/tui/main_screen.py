"""The main screen: lays out the panes, draws the workspace ten times a second, and routes keys to actions."""

from typing import ClassVar
from weakref import WeakSet

from textual import on
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen

from k2tui.errors import TooManySubscriptions
from k2tui.filters import EVERYTHING
from k2tui.model import Decoding
from k2tui.reading import Phase
from k2tui.tui import status
from k2tui.tui.actions import GROUPS
from k2tui.tui.actions.reading import ReadActions
from k2tui.tui.actions.resuming import ResumeActions
from k2tui.tui.actions.searching import SearchActions
from k2tui.tui.actions.session import SessionActions
from k2tui.tui.context import Launch, ScreenContext
from k2tui.tui.sidebar import Sidebar
from k2tui.tui.text import KEY, MUTED, Hints, key_hints, safe
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.records_pane import RecordsPane, record_title
from k2tui.tui.widgets.records_table import RecordsTable
from k2tui.tui.widgets.status_line import KeysLine, TabsLine
from k2tui.tui.workarounds import after_first_frame
from k2tui.workspace.feed import Feed
from k2tui.workspace.workspace import Workspace

_NARROW_BELOW, _SHORT_BELOW = 110, 32
_TICK_S = 0.1
_FULL_TICK_S = 0.5  # for figures, which cannot be read if they change any faster
_MOST_FOOTER_KEYS = 7  # the help starts with the rest
_NEXT_TAB = key_hints((">", "next tab"))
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
    BINDINGS: ClassVar[list[BindingType]] = [binding for group in GROUPS for binding in group.bindings()]

    def __init__(self, workspace: Workspace, launch: Launch) -> None:
        super().__init__()
        if launch.demo:
            workspace.preferences.start_trial()
        self._workspace = workspace
        self._sidebar: Sidebar | None = None
        if not launch.files:
            self._sidebar = Sidebar(workspace.catalogue, workspace.resources, lambda: workspace.feeds)
        self._records = RecordsPane(workspace, launch.filter or "")
        self._detail = DetailPane()
        panes = self._sidebar, self._records, self._detail
        self.context = ScreenContext(self, workspace, launch, *panes, redraw=self.tick)
        self._groups = {group.__name__: group(self.context) for group in GROUPS}
        self._reading = ReadActions(self.context)
        self._header = TabsLine(id="header")
        self._footer = KeysLine(id="footer")
        self._crowded_out = WeakSet[Feed]()  # those for which a clean-up has been offered

    def compose(self) -> ComposeResult:
        settings = self._workspace.settings
        has_streams = settings.stream or settings.endpoint or self.context.launch.all_streams
        self.set_class(bool(settings.token and has_streams), "-reading")
        self.on_resize()  # now, while there is nothing to style again
        yield self._header
        with Horizontal():
            if self._sidebar:
                yield self._sidebar
            yield Vertical(self._records, self._detail, id="right")
        yield self._footer

    def on_mount(self) -> None:
        session = SessionActions(self.context)
        after_first_frame(self, lambda: session.start(session.begin()))
        if not self.context.launch.resumed:
            after_first_frame(self, ResumeActions(self.context).offer)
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

    def action_ask(self, question: str) -> None:
        searching = SearchActions(self.context)
        searching.start(searching.ask(question))

    def tick(self) -> None:
        """Brings every pane up to date with the workspace."""
        self._show_records()
        self._show_status()

    def _quick_tick(self) -> None:
        """Draws the records, except during a replay, when that would slow the download and the keys."""
        view = self._workspace.view
        if not (view and view.viewport and view.progress().phase is Phase.REPLAYING):
            self._show_records()

    def on_descendant_focus(self) -> None:
        sidebar = self._sidebar
        view = self._workspace.view
        in_sidebar = bool(sidebar and sidebar.has_focus_within)
        in_detail = self._detail.has_focus_within
        self.update_classes({"-in-sidebar": in_sidebar, "-in-detail": in_detail})
        if in_detail and view:
            view.viewport.hold()  # or the next record to arrive would take this one's place
        if sidebar and not in_sidebar and sidebar.reading:
            sidebar.streams.select(sidebar.reading.id)
        self._show_status()

    @on(TabsLine.Chosen)
    def _show_tab(self, message: TabsLine.Chosen) -> None:
        if message.view in self._workspace.views:
            self.context.show(message.view)

    @on(RecordsTable.Moved)
    def _moved(self) -> None:
        self._records.show_titles()
        self.call_after_refresh(self._show_record)  # the list answers the key first

    @on(RecordsTable.Opened)
    def _open_record(self) -> None:
        self._show_record()
        self._detail.focus_content()

    @on(DetailPane.TermChosen)
    def _narrow(self, message: DetailPane.TermChosen) -> None:
        self.context.narrow(message.term)

    @on(DetailPane.ColumnChosen)
    def _toggle_column(self, message: DetailPane.ColumnChosen) -> None:
        self.context.toggle_column(message.field)

    @on(DetailPane.TopValuesChosen)
    def _top_values(self, message: DetailPane.TopValuesChosen) -> None:
        searching = SearchActions(self.context)
        searching.start(searching.ask("top", message.field))

    @on(DetailPane.DecodingChanged)
    def _decode(self, message: DetailPane.DecodingChanged) -> None:
        if (view := self._workspace.view) and view.selected:
            self._workspace.set_decoding(view.selected.feed, message.decoding)
            self._records.await_first_matches()

    @on(Sidebar.StreamOpened)
    def _open_stream(self, message: Sidebar.StreamOpened) -> None:
        self._reading.open(message.target)

    @on(Sidebar.SubscriptionOpened)
    def _locate(self, message: Sidebar.SubscriptionOpened) -> None:
        self._reading.start(self._reading.locate(message.target, message.subscription))

    @on(Sidebar.Freed)
    def _read_again(self, message: Sidebar.Freed) -> None:
        self._reading.try_again(message.target)

    def _show_records(self) -> None:
        view = self._workspace.view
        feed = None
        target = None
        if view:
            self.add_class("-reading")
            if len(view.feeds) == 1:
                feed = view.feeds[0]
                target = feed.target
        if self._sidebar and self._sidebar.reading != target:
            self._sidebar.reading = target
        self._records.update()
        self._show_record()
        if feed and isinstance(feed.snapshot().error, TooManySubscriptions):
            self._offer_clean_up(feed)

    def _offer_clean_up(self, feed: Feed) -> None:
        """Opens the clean-up, once, for a stream that is at its limit of subscriptions."""
        if self._sidebar and feed not in self._crowded_out:
            self._crowded_out.add(feed)
            self._sidebar.clean_up(feed.target)

    def _show_record(self) -> None:
        if self._records.is_refiltering:
            return
        if (view := self._workspace.view) and (ref := view.selected):
            self._detail.show(ref.record, record_title(view, ref), ref.feed.decoding, view.filter)
        else:
            self._detail.show(None, "", Decoding(), EVERYTHING)

    def _show_status(self) -> None:
        workspace = self._workspace
        view = workspace.view
        zone = self._records.zone
        now = workspace.now_ms()
        state = []
        coverage = []
        self._records.show_progress()
        if view:
            progress = view.progress()
            state = status.state(progress, now)
            failed = sum(feed.snapshot().phase is Phase.FAILED for feed in view.feeds)
            coverage = status.coverage(progress, [feed.capture for feed in view.feeds], zone, now, failed)
        keys = []
        if workspace.all:
            keys.append(_NEXT_TAB)
        if self._sidebar and not self._sidebar.display:
            keys.append(_HIDDEN_PANES)
        self._header.show_tabs(self._whereabouts(), workspace.views, view, keys, state)
        self._footer.show(coverage, [key_hints(hint) for hint in self._footer_keys()])

    def _whereabouts(self) -> Content:
        """Returns the start of the top line: the modes that are on, and where the records come from."""
        workspace = self._workspace
        modes = []
        if workspace.masking:
            modes.append(safe("masked  ", "bold $text-success"))
        if workspace.settings.read_only:
            modes.append(safe("read-only  ", "bold $text-warning"))
        if workspace.bell:
            modes.append(safe("bell on  ", "bold $text-accent"))
        if self.context.launch.demo:
            source = "demo"
        elif self.context.launch.files:
            source = "file"
        else:
            source = workspace.settings.profile or ""
        if source and workspace.tabs:
            source += " › "
        return Content.assemble(("k2tui", KEY), "  ", *modes, safe(source, MUTED))

    def _footer_keys(self) -> Hints:
        if self._records.box.has_focus_within:  # where letters are text
            return [("f1", "help"), *self.context.hints()]
        return [("?", "help"), *self.context.hints()[:_MOST_FOOTER_KEYS], ("^p", "commands"), ("q", "quit")]
