"""The keys that move through the records, the tabs and the panes, and change how records are shown."""

from datetime import UTC
from typing import TYPE_CHECKING

from textual.screen import Screen

from k2tui.capture.visible import visible_text
from k2tui.errors import UsageError
from k2tui.model import Decoding
from k2tui.tui.actions.base import ActionGroup, command, palette_action
from k2tui.tui.actions.reading import ReadActions
from k2tui.tui.actions.sharing import ShareActions
from k2tui.tui.widgets.records_pane import record_title
from k2tui.units import plural
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.marks import Mark

if TYPE_CHECKING:
    from textual.widget import Widget

_NO_MARK = "No record is marked in that direction. Space marks one."


class ViewActions(ActionGroup):
    TITLE = "View"

    @command("f", "Go to the newest record, and stay on it")
    def follow(self) -> None:
        self.view.viewport.follow()

    @command("z", "Show or hide the neighbours of a match")
    def neighbours(self) -> None:
        if self.view.filter.is_empty:
            raise UsageError("There is no filter, so every record's neighbours are in view.")
        self.view_with_records.viewport.toggle_neighbours()

    @command("n", "Go to the next match")
    def next_match(self) -> None:
        self._go(self.view_with_records.next_match(1), "There is no later match.")

    @command("N", "Go to the previous match")
    def previous_match(self) -> None:
        self._go(self.view_with_records.next_match(-1), "There is no earlier match.")

    @command("m", "Write a note on the record, which marks it")
    async def note(self) -> None:
        from k2tui.tui.screens.dialog import NoteDialog

        view = self.view
        feed, row = self.selected
        view.viewport.hold()
        record = self.selected.record_as_sent  # a full capture may drop it while the user types
        old_note = feed.marks.note(row) or ""
        shown = visible_text(old_note, self.workspace.masking)

        def keep_draft(text: str) -> None:
            feed.marks.drafts.pop(row, None)
            if text and text != shown:
                feed.marks.drafts[row] = Mark(record, text)

        note = await self.app.push_screen_wait(
            NoteDialog(record_title(view, self.selected), shown, keep_draft)
        )
        feed.marks.drafts.pop(row, None)  # not if the app ends first, so that the draft can be resumed
        if note == shown:  # unchanged, so keep the real text and not its masked form
            note = old_note
        if note is not None:
            feed.marks.mark(row, note, record)

    @command("right_square_bracket", "Go to the next marked record")
    def next_mark(self) -> None:
        self._go(self.view_with_records.next_mark(1), _NO_MARK)

    @command("left_square_bracket", "Go to the previous marked record")
    def previous_mark(self) -> None:
        self._go(self.view_with_records.next_mark(-1), _NO_MARK)

    @command("U", "Unmark all records")
    async def unmark(self) -> None:
        from k2tui.tui.screens.dialog import Confirm

        feeds = self.view.feeds
        if notes := sum(bool(note) for feed in feeds for note in feed.marks.unsaved):
            question = Confirm("Unmark all?", f"Not saved: {plural(notes, 'note')}.", "Unmark", danger=True)
            if not await self.app.push_screen_wait(question):
                return
        for feed in feeds:
            feed.marks.clear()

    @command("A", "Reset the columns to the automatic ones")
    def reset_columns(self) -> None:
        self.workspace.set_columns(self.view, None)

    @command("v", "Show the content as pretty, raw, hex or base64")
    def cycle_view(self) -> None:
        self.context.detail.cycle_view()

    @command("w", "Wrap long lines, or stop")
    def wrap(self) -> None:
        self.context.detail.toggle_wrap()

    @command("T", "Show times in UTC or in local time")
    def switch_zone(self) -> None:
        zone = None if self.context.zone else UTC
        self.context.records.set_zone(zone)

    @command("V", "Choose how this stream's content is decoded")
    async def choose_decoding(self) -> None:
        from k2tui.tui.screens.decoding import DecodingDialog

        ref = self.view.selected
        feed = self.feed
        sample = ref.record_as_sent if ref else None
        await self._ask_for_decoding(feed, DecodingDialog(feed.title, feed.decoding, sample))

    @palette_action("Extract fields with a regular expression")
    async def extract_fields(self) -> None:
        from k2tui.tui.screens.extraction import ExtractionDialog

        ref = self.view.selected
        feed = self.feed
        sample = ref.record if ref else None
        await self._ask_for_decoding(feed, ExtractionDialog(feed.title, feed.decoding, sample))

    async def _ask_for_decoding(self, feed: Feed, dialog: Screen[Decoding | None]) -> None:
        if decoding := await self.app.push_screen_wait(dialog):
            self.workspace.set_decoding(feed, decoding)
            self.context.records.await_first_matches()

    @command("X", "Mask secrets and personal data, or stop")
    def toggle_masking(self) -> None:
        workspace = self.workspace
        self.context.records.apply_filter()  # an edit in the filter box may not have been applied yet
        workspace.set_masked(workspace.masking is None)
        # A new filter leaves the old rows on screen until its first matches come. They may be unmasked.
        self.context.records.is_refiltering = False
        self.app.clear_notifications()  # they may quote a record
        if self.app.is_screen_installed("sql"):  # it keeps its last query and answer
            screen = self.app.get_screen("sql")
            self.app.uninstall_screen(screen)
            screen.remove()

    def _go(self, ref: RecordRef | None, otherwise: str) -> None:
        if ref is None:
            self.app.notify(otherwise, timeout=2)
        else:
            self.view.viewport.reveal(ref)


class TabActions(ActionGroup):
    TITLE = "Tabs"

    @command("greater_than_sign", "Go to the next tab")
    def next_tab(self) -> None:
        self._step(1)

    @command("less_than_sign", "Go to the tab before")
    def previous_tab(self) -> None:
        self._step(-1)

    @command("ctrl+w", "Close the tab, and delete its subscription and capture")
    async def close_tab(self) -> None:
        feeds = self.view.feeds
        if len(feeds) > 1:
            raise UsageError("This tab is there while two streams are open.", "Close their own tabs.")
        if not await ShareActions(self.context).may_drop(feeds, f"Close {self.view.title}?"):
            return
        self.workspace.close(feeds)
        if self.workspace.view is None:
            ReadActions(self.context).choose_a_stream()

    def _step(self, direction: int) -> None:
        views = self.workspace.views
        if len(views) < 2:
            raise UsageError(
                "There is no other tab.", "Each stream that you open gets one. Press 1 to choose."
            )
        self.context.show(views[(views.index(self.view) + direction) % len(views)])


class PaneActions(ActionGroup):
    TITLE = "Panes"

    @command("tab", "Go to the next pane")
    def next_pane(self) -> None:
        self._step(1)

    @command("shift+tab", "Go to the previous pane")
    def previous_pane(self) -> None:
        self._step(-1)

    @command("1", "Go to the streams")
    def streams(self) -> None:
        self.context.focus_sidebar(self.sidebar.streams)

    @command("2", "Go to the subscriptions, to see where a consumer is")
    def subscriptions(self) -> None:
        self.context.focus_sidebar(self.sidebar.subscriptions)

    @command("escape", "Go back to the records, and put notices away")
    def back(self) -> None:
        screen = self.context.screen
        self.app.clear_notifications()
        if not self.context.records.table.has_focus:
            self.context.focus_records()
        elif screen.has_class("-zoomed"):
            screen.remove_class("-zoomed")
        elif view := self.workspace.view:
            if view.viewport.shows_neighbours:
                view.viewport.toggle_neighbours()
            else:
                view.viewport.place = None

    @command("x", "Give the pane the whole screen, or give it back")
    def zoom(self) -> None:
        self.context.screen.toggle_class("-zoomed")

    def _step(self, direction: int) -> None:
        """Focuses the next pane or the one before. Textual's focus chain would skip hidden panes."""
        context = self.context
        panes: list[Widget] = [context.records]
        if context.detail.record:
            panes.append(context.detail)
        if context.sidebar:
            panes += [context.sidebar.streams, context.sidebar.subscriptions]
        now = next((place for place, pane in enumerate(panes) if pane.has_focus_within), 0)
        pane = panes[(now + direction) % len(panes)]
        if pane is context.detail:
            context.detail.focus_content()
        elif pane is context.records:
            context.focus_records()
        else:
            context.focus_sidebar(pane)
