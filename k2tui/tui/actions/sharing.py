"""The keys that take records elsewhere: to the clipboard, a file, a colleague or a stream."""

from collections.abc import Sequence

from textual.notifications import SeverityLevel

from k2tui.capture import encode_lines
from k2tui.model import Record
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.clipboard import copy
from k2tui.workspace.feed import Feed
from k2tui.workspace.investigation import unsaved_work
from k2tui.workspace.report import ViewCommand, view_command

_COMMAND_NOTICE_S = 20


class ShareActions(ActionGroup):
    TITLE = "Copy and send"

    @command("y", "Copy the content, or the header or field under the cursor")
    def copy_content(self) -> None:
        if self.selected:
            self.context.detail.copy()

    @command("Y", "Copy the whole record as JSON")
    def copy_record(self) -> None:
        copy(self.app, encode_lines([self.selected.record]).decode().rstrip("\n"), "the record")

    @command("c", "Copy this view as a command")
    def copy_view(self) -> None:
        self.require_valid_filter()
        text, caveats = self._command()
        copy(self.app, text, "this view as a command")
        severity: SeverityLevel = "warning" if caveats else "information"
        self.app.notify("\n".join([text, *caveats]), severity=severity, timeout=_COMMAND_NOTICE_S)

    @command("e", "Export records, a timeline of the marks, or one record's bytes")
    def export(self) -> None:
        from k2tui.tui.screens.export import ExportDialog

        self.require_valid_filter()
        view = self.view
        if not any(feed.marks for feed in view.feeds):
            view = self.view_with_records
        self.app.push_screen(ExportDialog(self.workspace, view, self._command))

    @command("S", "Save the investigation: every tab, with its records and notes")
    async def save(self) -> bool:
        from k2tui.tui.screens.export import SaveDialog

        return bool(await self.app.push_screen_wait(SaveDialog(self.workspace, self.view)))

    @command("p", "Send a new record")
    def send(self) -> None:
        self._send(None)

    @command("E", "Send an edited copy of the record")
    def send_copy(self) -> None:
        self._send(self.selected.record)

    @command("R", "Redrive records to a stream")
    def redrive(self) -> None:
        from k2tui.tui.screens.redrive import RedriveDialog

        workspace = self.workspace
        ref = self.view_to_query.selected
        workspace.catalogue.require_writable("send records")
        row = ref.row if ref else None
        self.app.push_screen(RedriveDialog(workspace, self.feed, self._names, row))

    async def may_drop(self, feeds: Sequence[Feed], question: str) -> bool:
        """Returns whether the feeds may be closed. If that would lose work, it asks, and offers to save."""
        if not (loss := unsaved_work(feeds)):
            return True
        from k2tui.tui.screens.export import UnsavedDialog

        wants_saving = await self.app.push_screen_wait(UnsavedDialog(question, loss))
        if wants_saving is None:  # the user cancelled
            return False
        if wants_saving:
            return await self.save()
        return True

    def _send(self, record: Record | None) -> None:
        from k2tui.tui.screens.send import SendDialog

        catalogue = self.workspace.catalogue
        catalogue.require_writable("send records")
        self.app.push_screen(SendDialog(catalogue, self.stream, self._names, record))

    @property
    def _names(self) -> list[str]:
        if sidebar := self.context.sidebar:
            return sidebar.names
        return []

    def _command(self) -> ViewCommand:
        return view_command(self.view, self.workspace.now_ms(), demo=self.context.launch.demo)
