"""The SQL screen's dialogs: one whole row, the choice of values to filter by, and the export of the rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from k2tui.errors import UsageError
from k2tui.query import Exported
from k2tui.query.sql.answer import SqlAnswer
from k2tui.query.sql.results import Cells
from k2tui.query.sql.values import FilterableColumn
from k2tui.tui.screens.dialog import ProgressDialog, Report, Row, TextDialog
from k2tui.tui.screens.export import FormatDialog
from k2tui.tui.screens.mask_choice import may_save_unmasked
from k2tui.tui.screens.search import PickDialog, PickOption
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


class ValuesChoice(NamedTuple):
    column: FilterableColumn
    all_rows: bool  # or only the row under the cursor


def values_dialog(
    columns: Sequence[FilterableColumn], cells: Cells, rows: int, *, row_first: bool
) -> PickDialog[ValuesChoice]:
    """Offers each column's value in the row that has these `cells`, and its values in all the rows."""
    of_row, of_all = [], []
    for column in columns:
        label, cell = column.field.label, cells[column.position]
        shown = "NULL" if cell is None else cell
        of_row.append(PickOption(f"{label}: {shown}", ValuesChoice(column, all_rows=False), "this row"))
        if rows > 1:
            choice = ValuesChoice(column, all_rows=True)
            of_all.append(PickOption(f"{label}: every value", choice, f"all {rows:,} rows"))
    options = [*of_row, *of_all] if row_first else [*of_all, *of_row]
    return PickDialog[ValuesChoice]("Show the records with these values", options)


class SqlExportDialog(FormatDialog):
    UNIT = "row"

    def __init__(self, answer: SqlAnswer, *, is_masked: bool) -> None:
        self._answer = answer
        self._is_masked = is_masked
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
        if not self._is_masked:
            pieces = (piece.splitlines() async for _, piece in answer.json_pieces(answer.count))
            if not await may_save_unmasked(self.app, pieces, answer.count):
                return None

        async def job(report: Report) -> Exported:
            def tell(rows: int) -> None:
                report(rows, answer.count, f"{plural(rows, 'row')} written")

            return await answer.export(path, _OUTPUTS[form], overwrite, tell)

        return await self.app.push_screen_wait(ProgressDialog(f"Writing {path.name}", job))
