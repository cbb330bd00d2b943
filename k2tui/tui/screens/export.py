"""Asks which records to save, in what form and where, and then saves them."""

import os
import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.widgets import Input

from k2tui.errors import UsageError
from k2tui.filters import EVERYTHING, Field
from k2tui.query import Exported, FileFormat, Search, Selection, check_destination, export, save_bytes
from k2tui.tui.screens.dialog import Confirm, Dialog, ProgressDialog, Report, Row
from k2tui.tui.widgets.controls import Choice
from k2tui.units import format_size, iso, now_ms, plural

_BYTES = ".bin"
_FORMS = {
    FileFormat.NDJSON: "NDJSON: lossless, and k2tui opens it",
    FileFormat.GZIP: "NDJSON, gzip",
    FileFormat.ZSTD: "NDJSON, zstd",
    FileFormat.CSV: "CSV of the columns, for a spreadsheet",
}
_FORM_BY_SUFFIX = {Path("_" + form).suffix: form for form in FileFormat} | {".jsonl": FileFormat.NDJSON}


class _Scope(Enum):
    MARKED = auto()
    MATCHING = auto()
    ALL = auto()
    BYTES = auto()


class ExportDialog(Dialog[Exported]):
    AUTO_FOCUS = "Choice"

    def __init__(
        self,
        search: Search,
        *,
        name: str,
        columns: Sequence[Field],
        marks: Collection[int],
        row: int | None,
    ) -> None:
        super().__init__("Export", "Export")
        capture = search.streams[0].capture
        self._search = search
        self._columns = tuple(columns)
        self._marks = frozenset(mark for mark in marks if mark >= capture.first_row)
        self._content = capture.record(row).content if row is not None and row >= capture.first_row else None
        stamp = re.sub(r"[-:]", "", iso(now_ms())[:19]).replace("T", "-")
        self._stem = re.sub(r"[^\w-]", "_", Path(name).name.partition(".")[0][:64]) + f"-{stamp}"
        self._scope, self._form = Choice(self._scopes()), Choice(_FORMS)

    def compose_body(self) -> ComposeResult:
        yield Row("Records", self._scope)
        yield Row("Form", self._form, id="forms")
        yield Row("File", Input(self._stem + FileFormat.NDJSON, compact=True), f"in {Path.cwd()}")

    def _scopes(self) -> dict[_Scope, str]:
        status, scopes = self._search.snapshot(), {}
        if self._marks:
            scopes[_Scope.MARKED] = f"Marked ({len(self._marks):,})"
        if not self._search.filter.is_empty:
            scopes[_Scope.MATCHING] = f"Matching ({status.matches:,}{'' if status.done else ' so far'})"
        scopes[_Scope.ALL] = f"All that are captured ({status.total:,})"
        if self._content is not None:
            scopes[_Scope.BYTES] = f"The selected record's exact bytes ({format_size(len(self._content))})"
        return scopes

    @on(Choice.Changed)
    def _match_name_to_form(self) -> None:
        one = self._scope.value is _Scope.BYTES
        self.query_one("#forms").disabled = one
        box = self.query_one(Input)
        if one or self._form_named() is not self._form.value:
            stem = re.sub(r"(\.(ndjson|jsonl|gz|zst|csv|bin)){1,2}$", "", box.value.strip(), flags=re.I)
            box.value = stem + (_BYTES if one else self._form.value)

    @on(Input.Changed)
    def _match_form_to_name(self) -> None:
        self._form.value = self._form_named() or self._form.value

    def _form_named(self) -> FileFormat | None:
        return _FORM_BY_SUFFIX.get(Path(self.query_one(Input).value.strip()).suffix.lower())

    async def submit(self) -> Exported | None:
        typed = self.query_one(Input).value.strip()
        if not typed:
            raise UsageError("The file has no name.", "Type one, or press Esc.")
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        check_destination(path, overwrite=True)
        overwrite = os.path.isfile(path)  # noqa: PTH113 - and this for a name that is too long
        if overwrite and not await self.app.push_screen_wait(
            Confirm("Replace the file?", f"{path} already exists.", "Replace", danger=True)
        ):
            return None
        if self._content is not None and self._scope.value is _Scope.BYTES:
            exported: Exported | None = save_bytes(self._content, path, overwrite=overwrite)
        else:
            exported = await self._export(path, overwrite)
        if exported:
            self.app.notify(_summary(exported), severity="warning" if exported.caveats else "information")
        return exported

    async def _export(self, path: Path, overwrite: bool) -> Exported | None:
        search, scope = self._search, self._scope.value
        selection = Selection(search.filter if scope is _Scope.MATCHING else EVERYTHING)
        if scope is _Scope.MARKED:
            selection = Selection(None, marked=True)
        form = self._form_named() or self._form.value

        async def job(report: Report) -> Exported:
            return await export(
                search.streams,
                search.workers,
                selection,
                path,
                form,
                columns=self._columns,
                overwrite=overwrite,
                report=lambda done, total, count: report(done, total, f"{plural(count, 'record')} written"),
            )

        return await self.app.push_screen_wait(ProgressDialog(f"Exporting to {path.name}", job))


def _summary(exported: Exported) -> str:
    saved = f"Saved {plural(exported.records, 'record')} ({format_size(exported.size)}) to {exported.path}"
    return "\n".join([saved, *exported.caveats])
