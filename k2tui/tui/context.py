"""What the keys and dialogs work with: how the app was started, the workspace, and the panes that show it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from textual.screen import Screen
from textual.widget import Widget

from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.filters import Field
from k2tui.filters.editing import only_value
from k2tui.model import DEAD_LETTER_PREFIX, Decoding
from k2tui.reading import Plan
from k2tui.tui.sidebar import Sidebar
from k2tui.tui.text import Hints
from k2tui.tui.widgets.detail import DetailPane
from k2tui.tui.widgets.records_pane import RecordsPane
from k2tui.units import parse_window
from k2tui.workspace.feed import RecordRef
from k2tui.workspace.resume_file import EndedRun
from k2tui.workspace.view import View
from k2tui.workspace.workspace import Workspace

_IN_RECORD = (
    ("*", "follow"),
    ("=", "keep"),
    ("-", "drop"),
    ("#", "top values"),
    ("+", "column"),
    ("esc", "back"),
)


class Launch(Struct, frozen=True):
    """What the command line asks the app to open."""

    streams: tuple[str, ...] = ()  # with none, the one in the settings, if there is one
    all_streams: bool = False
    files: tuple[Path, ...] = ()  # these are shown with no account
    file_times: TimeRules = USUAL_TIMES
    plan: Plan = Plan()  # for those streams or, failing that, for the first that the user opens
    times: tuple[str | None, str | None] = None, None  # the plan's window, as it was typed
    filter: str | None = None  # even an empty one overrides those of a saved investigation
    decoding: Decoding | None = None  # it overrides the one that is remembered or saved
    demo: bool = False
    resumed: EndedRun | None = None  # the run to reopen, in place of the streams and files

    def plan_at(self, now_ms: int) -> Plan:
        """Returns the plan with its times counted from K2's clock, which is not known at the start."""
        if not any(self.times):
            return self.plan
        return replace(self.plan, window=parse_window(*self.times, now_ms))


class Outcome(Enum):
    """What the app asks for when it ends."""

    QUIT = auto()
    DEMO = auto()  # the user has no token yet, and wants to look round
    RESUME = auto()


@dataclass(frozen=True)
class ScreenContext:
    """What actions work with: the workspace, which holds the state, and what only a pane can do."""

    screen: Screen[None]
    workspace: Workspace
    launch: Launch
    sidebar: Sidebar | None  # a file has none
    records: RecordsPane
    detail: DetailPane
    redraw: Callable[[], None]  # brings the panes up to date with the workspace

    @property
    def zone(self) -> tzinfo | None:
        """The zone in which times are shown and typed. None is the local one."""
        return self.records.zone

    def show(self, view: View) -> None:
        self.workspace.show(view)
        self.redraw()
        if not self.records.box.has_focus_within:
            self.focus_records()

    def set_filter(self, text: str) -> None:
        self.records.box.apply(text)
        self.records.apply_filter()

    def narrow(self, term: str) -> None:
        """Adds a term to the filter, and goes to its matches."""
        self.records.box.add_term(term)
        self.records.apply_filter()
        self.focus_records()

    def reveal(self, ref: RecordRef) -> None:
        """Selects a record: in its own tab unless the one on show has it, and even if the filter hides it."""
        view = self.workspace.view
        if not (view and ref.feed in view.feeds):
            view = self.workspace.view_of(ref.feed)
        self.show(view)
        view.viewport.reveal(ref)
        self.redraw()

    def toggle_column(self, field: Field) -> None:
        if view := self.workspace.view:
            columns = [column for column in view.columns if column != field]
            if field not in view.columns:
                columns.append(field)
            self.workspace.set_columns(view, columns)
            self.redraw()

    def focus_records(self) -> None:
        self.screen.set_focus(self.records.table)

    def focus_sidebar(self, pane: Widget) -> None:
        self.screen.add_class("-in-sidebar")  # a narrow window hides the sidebar until then
        self.screen.set_focus(pane)

    def hints(self) -> Hints:
        """Returns the few keys that matter at this moment, best first, for the footer."""
        sidebar = self.sidebar
        view = self.workspace.view
        if self.records.box.has_focus_within:
            return ("enter", "done"), ("^u", "clear")
        if sidebar and sidebar.streams.has_focus:
            return sidebar.streams.HINTS
        if sidebar and sidebar.has_focus_within:
            return sidebar.subscriptions.HINTS
        if self.detail.has_focus_within:
            return _IN_RECORD
        if self.records.histogram.has_focus:
            return self.records.histogram.hints
        if view is None:
            if not sidebar:
                return ()
            return ("W", "what changed"), ("1", "streams"), ("H", "health"), ("P", "profiles")
        return self._hints_in_list(view)

    def _hints_in_list(self, view: View) -> Hints:
        if view.viewport.shows_neighbours:
            return ("n", "next match"), ("N", "previous"), ("z", "only matches"), ("m", "note")
        record = self.detail.record
        sidebar = self.sidebar
        has_marks = any(feed.marks for feed in view.feeds)
        is_dead_letter = record is not None and f"{DEAD_LETTER_PREFIX}error" in record.headers
        is_filtered = not view.filter.is_empty
        has_matches = record is not None and is_filtered
        # Each is a key, its words, and the condition on which it is offered.
        offers = (
            ("B", "new subscription", record and view.viewport.place),
            ("R", "redrive", is_dead_letter and sidebar and len(view.feeds) == 1),
            ("*", "ids", view.trail),
            ("e", "share", has_marks),
            ("W", "why", has_matches),
            ("/", "filter", not has_matches),
            ("W", "what changed", record and not is_filtered),
            ("enter", "open", record),
            ("*", "follow", has_matches and not view.trail and only_value(view.filter)),
            ("m", "note", has_matches or has_marks),
            ("^l", "clear", is_filtered),
            ("r", "replay", sidebar and not has_matches),
            ("S", "save", has_marks),
            ("e", "share", has_matches),
            ("#", "fields", record),
            ("i", "histogram", record),
            (":", "sql", record),
            ("H", "health", sidebar and not record),
        )
        return list({key: words for key, words, applies in offers if applies}.items())
