"""The SQL screen's dialogs: one whole row, and the export of all of them."""

from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from k2tui.errors import UsageError
from k2tui.query import Exported
from k2tui.query.sql.answer import SqlAnswer
from k2tui.tui.screens.dialog import ProgressDialog, Report, Row, TextDialog
from k2tui.tui.screens.export import FormatDialog
from k2tui.units import plural

_LONGEST_SHOWN = 50_000
_FORMS = {
    ".csv": "CSV, for a spreadsheet",
    ".ndjson": "NDJSON: an object a row",
    ".parquet": "Parquet, with its types",
}
_OUTPUTS = {".csv": "csv", ".ndjson": "json", ".parquet": "parquet"}


class RowDialog(TextDialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space,q", "cancel", "Close the row")]

    def __init__(self, text: str) -> None:
        if len(text) > _LONGEST_SHOWN:
            text = f"{text[:_LONGEST_SHOWN]}…\nPress y on the row to copy it all."
        super().__init__("The row", text, classes="-wide")

    def on_mount(self) -> None:
        body = self.query_one("#body")
        body.can_focus = True
        body.focus()


class SqlExportDialog(FormatDialog):
    UNIT = "row"

    def __init__(self, answer: SqlAnswer) -> None:
        self._answer = answer
        super().__init__(f"Export {plural(answer.count, 'row')}", "query", _FORMS)

    def compose_body(self) -> ComposeResult:
        yield Row("Form", self.form_choice)
        yield self.name_row()

    async def write(self, path: Path, overwrite: bool) -> Exported | None:
        answer, form = self._answer, self.form
        if form not in _FORMS:
            raise UsageError(
                "Rows cannot be saved in that form.", f"End the name with one of {' '.join(_FORMS)}"
            )

        async def job(report: Report) -> Exported:
            def tell(rows: int) -> None:
                report(rows, answer.count, f"{plural(rows, 'row')} written")

            return await answer.export(path, _OUTPUTS[form], overwrite, tell)

        return await self.app.push_screen_wait(ProgressDialog(f"Writing {path.name}", job))
