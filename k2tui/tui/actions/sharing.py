"""The keys that take records elsewhere: to the clipboard, a file, a colleague or a stream."""

import shlex

from k2tui.model import Format, Record
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.clipboard import copy
from k2tui.units import iso


class ShareActions(ActionGroup):
    TITLE = "Copy and send"

    @command("y", "Copy the content, or the header or field under the cursor")
    def copy_content(self) -> None:
        if self.selected:
            self.context.detail.copy()

    @command("Y", "Copy the whole record as JSON")
    def copy_record(self) -> None:
        if self.selected:
            self.context.detail.copy_record()

    @command("c", "Copy this view as a command")
    def copy_view(self) -> None:
        view = self.view
        words = ["k2tui", *self._source()]
        if not view.filter.is_empty:
            words += ["-f", view.filter.expanded]
        decoding = view.feeds[0].decoding
        if decoding.format is not Format.AUTO:
            options = {
                "--decode": decoding.format,
                "--schema": decoding.schema,
                "--message": decoding.message,
            }
            words += [word for option in options.items() if option[1] for word in option]
        copy(self.app, shlex.join(words), "this view as a command")

    @command("e", "Export records, or one record's bytes")
    def export(self) -> None:
        from k2tui.tui.screens.export import ExportDialog

        view = self.view_with_records
        marks, row = view.feeds[0].marks, view.selected.row if view.selected else None
        self.app.push_screen(
            ExportDialog(view.search, name=view.title, columns=view.columns, marks=marks, row=row)
        )

    @command("p", "Send a new record")
    def send(self) -> None:
        self._send(None)

    @command("E", "Send an edited copy of the record")
    def send_copy(self) -> None:
        self._send(self.selected.record)

    @command("R", "Redrive records to a stream")
    def redrive(self) -> None:
        from k2tui.tui.screens.redrive import RedriveDialog

        workspace, ref = self.workspace, self.view_with_records.selected
        feed = ref.feed if ref else self.view.feeds[0]
        workspace.catalogue.require_writable("send records")
        self.app.push_screen(RedriveDialog(workspace, feed, self._names, ref.row if ref else None))

    def _send(self, record: Record | None) -> None:
        from k2tui.tui.screens.send import SendDialog

        catalogue = self.workspace.catalogue
        catalogue.require_writable("send records")
        self.app.push_screen(SendDialog(catalogue, self.stream, self._names, record))

    @property
    def _names(self) -> list[str]:
        return list(self.context.sidebar.names) if self.context.sidebar else []

    def _source(self) -> list[str]:
        """The words that read the same records again, with times that will mean the same tomorrow."""
        feed, launch = self.view.feeds[0], self.context.launch
        if feed.target is None:
            return ["open", str(launch.file and launch.file.absolute())]
        window = (feed.snapshot().covered or feed.plan.window) & self.view.filter.window
        return [
            *(["demo"] if launch.demo else []),
            *("-s", feed.target.name if feed.target.stream else feed.target.id),
            *(["--replay"] if window.since_ms is None else ["--since", iso(window.since_ms)]),
            *("--until", iso(self.workspace.now_ms() if window.until_ms is None else window.until_ms)),
        ]
