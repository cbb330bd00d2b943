"""The commands that take records elsewhere: to the clipboard, a file, a colleague or a stream."""

import shlex

from k2tui.errors import UsageError
from k2tui.model import Format, Record
from k2tui.tui.clipboard import copy
from k2tui.tui.main.commands import Group, command
from k2tui.units import iso, now_ms


class Sharing(Group):
    TITLE = "Copy and send"

    @command("y", "Copy the content, or the header or field under the cursor")
    def copy_content(self) -> None:
        self._selected_record()
        self.desk.detail.copy()

    @command("Y", "Copy the whole record as JSON")
    def copy_record(self) -> None:
        self._selected_record()
        self.desk.detail.copy_record()

    @command("c", "Copy this view as a command")
    def copy_view(self) -> None:
        search = self.feed.search
        words = ["k2tui", *self._source()]
        if not search.filter.is_empty:
            words += ["-f", search.filter.expanded]
        decoding = search.decoding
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

        view, feed, columns = self.viewport, self.feed, self.desk.records.table.columns
        dialog = ExportDialog(
            view.search, feed.shortfall, name=feed.title, columns=columns, marks=view.marks, row=view.row
        )
        self.app.push_screen(dialog)

    @command("p", "Send a new record")
    def send(self) -> None:
        self._send(None)

    @command("E", "Send an edited copy of the record")
    def send_copy(self) -> None:
        self._send(self._selected_record())

    @command("R", "Redrive records to a stream")
    def redrive(self) -> None:
        from k2tui.tui.screens.redrive import RedriveDialog

        workspace, view = self.desk.workspace, self.viewport
        workspace.catalogue.require_writable("send records")
        dialog = RedriveDialog(
            workspace.catalogue,
            workspace.run,
            view.search,
            self.feed.shortfall,
            source=self.feed.target,
            names=self._names,
            marks=view.marks,
            row=view.row,
        )
        self.app.push_screen(dialog)

    def _send(self, record: Record | None) -> None:
        from k2tui.tui.screens.send import SendDialog

        catalogue = self.desk.workspace.catalogue
        catalogue.require_writable("send records")
        self.app.push_screen(SendDialog(catalogue, self.stream, self._names, record))

    @property
    def _names(self) -> list[str]:
        return list(self.desk.sidebar.names) if self.desk.sidebar else []

    def _selected_record(self) -> Record:
        if self.desk.detail.record is None:
            raise UsageError("No record is selected.")
        return self.desk.detail.record

    def _source(self) -> list[str]:
        """The words that read the same records again, with times that will mean the same tomorrow."""
        feed, launch = self.feed, self.desk.launch
        if feed.target is None:
            return ["open", str(launch.file and launch.file.absolute())]
        window = (feed.snapshot().covered or feed.plan.window) & feed.search.filter.window
        return [
            *(["demo"] if launch.demo else []),
            *("-s", feed.target.name if feed.target.stream else feed.target.id),
            *(["--replay"] if window.since_ms is None else ["--since", iso(window.since_ms)]),
            *("--until", iso(now_ms() if window.until_ms is None else window.until_ms)),
        ]
