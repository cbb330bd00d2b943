"""The dialogs that write files: an export, an investigation, and what is too large to copy."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Button, Input, Static

from k2tui.errors import UsageError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Masking
from k2tui.query import Exported, FileFormat, Selection, check_destination, export, save_bytes
from k2tui.tui import help_pages
from k2tui.tui.screens.dialog import Confirm, Dialog, ProgressDialog, Report, Row
from k2tui.tui.screens.mask_choice import MaskChoice
from k2tui.tui.text import safe
from k2tui.tui.widgets.controls import Choice
from k2tui.units import format_size, iso, now_ms, plural
from k2tui.workspace.feed import Feed
from k2tui.workspace.report import ViewCommand, timeline
from k2tui.workspace.view import View
from k2tui.workspace.workspace import Workspace

_BYTES, _MARKDOWN, _PARQUET = ".bin", ".md", ".parquet"
_FORMS: dict[str, str] = {
    FileFormat.NDJSON: "NDJSON: lossless, and k2tui opens it",
    FileFormat.GZIP: "NDJSON, gzip",
    FileFormat.ZSTD: "NDJSON, zstd",
    FileFormat.CSV: "CSV of the columns, for a spreadsheet",
    _PARQUET: "Parquet: the SQL table, for a warehouse",
    _MARKDOWN: "Markdown: a timeline of the marked records",
}
_FORM_BY_SUFFIX = {Path("_" + form).suffix: form for form in _FORMS} | {".jsonl": FileFormat.NDJSON}
_ENDINGS = re.compile(r"(\.(ndjson|jsonl|gz|zst|csv|parquet|md|bin)){1,2}$", re.IGNORECASE)
_HINT_CELLS = 48  # on one line, so that the rows under it stay in view
_MOST_UNCOMPRESSED = 100_000  # records; a smaller investigation stays text, which jq reads as it is


class _Scope(Enum):
    MARKED = auto()
    MATCHING = auto()
    ALL = auto()
    BYTES = auto()

    def filter_in(self, view: View) -> Filter | None:
        return {_Scope.MATCHING: view.filter, _Scope.ALL: EVERYTHING}.get(self)


class FileDialog(Dialog[Exported]):
    """A dialog that asks for a file's name, and asks before replacing a file. Subclasses give `write`."""

    AUTO_FOCUS = "Choice, Input"
    UNIT = "record"  # what it counts

    def __init__(self, heading: str, confirm: str, name: str) -> None:
        super().__init__(heading, confirm)
        self._first_name = name

    def name_row(self) -> Row:
        self.name_box = Input(self._first_name, compact=True)
        folder = str(Path.cwd())
        if len(folder) > _HINT_CELLS:
            folder = "…" + folder[-_HINT_CELLS:]
        return Row("File", self.name_box, f"in {folder}")

    @property
    def form_named(self) -> str | None:
        """The format that the ending of the typed name stands for, if any."""
        return _FORM_BY_SUFFIX.get(Path(self.name_box.value.strip()).suffix.lower())

    async def write(self, path: Path, overwrite: bool) -> Exported | None:
        raise NotImplementedError

    def summary(self, exported: Exported) -> str:
        count = plural(exported.records, self.UNIT)
        return f"Saved {count} ({format_size(exported.size)}) to {exported.path}"

    async def submit(self) -> Exported | None:
        typed = self.name_box.value.strip()
        if not typed:
            raise UsageError("The file has no name.", "Type one, or press Esc.")
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        check_destination(path, overwrite=True)
        overwrite = os.path.isfile(path)  # noqa: PTH113 - and this for a name that is too long
        if overwrite and not await self.app.push_screen_wait(
            Confirm("Replace the file?", f"{path} already exists.", "Replace", danger=True)
        ):
            return None
        if exported := await self.write(path, overwrite):
            notice = "\n".join([self.summary(exported), *exported.masked, *exported.caveats])
            if exported.caveats:
                self.app.notify(notice, severity="warning")
            else:
                self.app.notify(notice)
        return exported

    async def with_progress(self, path: Path, job: Callable[..., Awaitable[Exported]]) -> Exported | None:
        """Runs `job`, which takes the `report` of an export, behind a dialog that can cancel it."""

        async def run(report: Report) -> Exported:
            return await job(
                report=lambda done, total, count: report(done, total, f"{plural(count, 'record')} written")
            )

        return await self.app.push_screen_wait(ProgressDialog(f"Writing {path.name}", run))


class FormatDialog(FileDialog):
    """A file dialog with a choice of formats. The choice and the ending of the name follow each other."""

    def __init__(self, heading: str, name: str, forms: Mapping[str, str], first: str | None = None) -> None:
        """`forms` has a label for each ending, and `name` gets the time and an ending added."""
        self._forms = forms
        self.form_choice = Choice(forms)
        self.form_choice.value = first or self.form_choice.value
        super().__init__(heading, "Export", _file_stem(name) + self.form_choice.value)

    @property
    def form(self) -> str:
        return self.form_named or self.form_choice.value

    def end_name_with(self, ending: str) -> None:
        self.name_box.value = _ENDINGS.sub("", self.name_box.value.strip()) + ending

    def match_name_to_form(self) -> None:
        if self.form_named != self.form_choice.value:
            self.end_name_with(self.form_choice.value)

    @on(Choice.Changed)
    def _chosen(self) -> None:
        self.match_name_to_form()

    @on(Input.Changed)
    def _match_form_to_name(self) -> None:
        if self.form_named in self._forms:
            self.form_choice.value = self.form


def _file_stem(name: str) -> str:
    stamp = re.sub(r"[-:]", "", iso(now_ms())[:19]).replace("T", "-")
    return re.sub(r"[^\w-]", "_", name.partition(".")[0][:64]) + f"-{stamp}"


def _count_marks(feeds: Sequence[Feed]) -> int:
    return sum(len(feed.marks) for feed in feeds)


class ExportDialog(FormatDialog):
    help_page = help_pages.SHARING

    def __init__(self, workspace: Workspace, view: View, command: Callable[[], ViewCommand]) -> None:
        self._workspace = workspace
        self._view = view
        self._command = command
        self._content = view.selected.record.content if view.selected else None
        self._scope = Choice(self._scopes())
        self._secrets = MaskChoice(workspace, view.streams)
        has_notes = any(feed.marks.notes for feed in view.feeds)
        first_form = _MARKDOWN if has_notes else None
        super().__init__("Export", view.title, _FORMS, first_form)

    def compose_body(self) -> ComposeResult:
        yield Row("Records", self._scope)
        yield Row("Form", self.form_choice, id="forms")
        yield self.name_row()
        yield Row("Secrets", self._secrets, id="secrets")

    def on_mount(self) -> None:
        self._follow_choices()

    @on(Choice.Changed)
    @on(Input.Changed)
    def _follow_choices(self) -> None:
        is_bytes = self._scope.value is _Scope.BYTES
        self.query_one("#secrets").disabled = is_bytes
        if not is_bytes:
            self._secrets.follow(self._selection, prefers_masked=self.form == _MARKDOWN)

    @property
    def _selection(self) -> Selection:
        scope = self._scope.value
        return Selection(scope.filter_in(self._view), marked=scope is _Scope.MARKED)

    def _scopes(self) -> dict[_Scope, str]:
        status = self._view.search.snapshot()
        scopes = {}
        if marks := _count_marks(self._view.feeds):
            scopes[_Scope.MARKED] = f"Marked ({marks:,})"
        if not self._view.filter.is_empty:
            so_far = "" if status.done else " so far"
            scopes[_Scope.MATCHING] = f"Matching ({status.matches:,}{so_far})"
        scopes[_Scope.ALL] = f"All that are captured ({status.total:,})"
        if self._content is not None:
            what = "masked content" if self._workspace.masking else "exact bytes"
            scopes[_Scope.BYTES] = f"The selected record's {what} ({format_size(len(self._content))})"
        return scopes

    def match_name_to_form(self) -> None:
        if self.form_choice.value == _MARKDOWN and self._scope.value is not _Scope.MARKED:
            if self._scope.has_focus:
                self.form_choice.value = FileFormat.NDJSON
            elif _count_marks(self._view.feeds):
                self._scope.value = _Scope.MARKED
        self.query_one("#forms").disabled = self._scope.value is _Scope.BYTES
        if self._scope.value is _Scope.BYTES:
            self.end_name_with(_BYTES)
        else:
            super().match_name_to_form()

    async def write(self, path: Path, overwrite: bool) -> Exported | None:
        view = self._view
        scope = self._scope.value
        form = self.form
        if self._content is not None and scope is _Scope.BYTES:
            return save_bytes(self._content, path, overwrite=overwrite)
        self._follow_choices()
        if not await self._secrets.is_settled():
            return None
        selection = self._selection
        masking = self._secrets.masking
        if form == _MARKDOWN:
            return self._write_timeline(path, overwrite, masking)
        if form == _PARQUET:
            if masking and not self._workspace.masking:
                raise UsageError(
                    "Parquet is made from the SQL table, which is masked only while the screen is.",
                    "Press Esc and X, then export again. Or untick Mask.",
                )
            return await self._write_parquet(selection, path, overwrite)
        job = partial(export, view.streams, view.search.workers, selection, path, FileFormat(form))
        job = partial(job, columns=view.columns, overwrite=overwrite, masking=masking)
        exported = await self.with_progress(path, job)
        if exported and form != FileFormat.CSV and scope is not _Scope.MATCHING:
            for feed in view.feeds:
                if not feed.marks.strays:
                    feed.marks.set_saved()
        return exported

    async def _write_parquet(self, selection: Selection, path: Path, overwrite: bool) -> Exported | None:
        async def job(report: Report) -> Exported:
            def tell(done: int, total: int) -> None:
                if done < total:
                    report(done, total, "Loading the columns…")
                else:
                    report(done, None, "Writing…")

            return await self._workspace.sql.export_records(
                self._view.streams, selection, path, overwrite, tell
            )

        return await self.app.push_screen_wait(ProgressDialog(f"Writing {path.name}", job))

    def _write_timeline(self, path: Path, overwrite: bool, masking: Masking | None) -> Exported:
        view = self._view
        if self._scope.value is not _Scope.MARKED:
            raise UsageError(
                "A timeline is made of marked records.", "Mark some with Space, or with m to write a note."
            )
        tabs = list(map(self._workspace.view_of, view.feeds))  # their columns sum a record up
        page = timeline(tabs, self._command(), view.search.caveats, masking).encode(errors="backslashreplace")
        saved = save_bytes(page, path, overwrite=overwrite)
        for feed in view.feeds:
            feed.marks.set_saved()
        masked = ("It is masked.",) if masking else ()
        return Exported(path, _count_marks(view.feeds), saved.size, masked=masked)


class SaveDialog(FileDialog):
    """Saves every open stream and tab as one file, for `k2tui open`."""

    help_page = help_pages.SHARING

    def __init__(self, workspace: Workspace, view: View) -> None:
        self._workspace = workspace
        self._view = view
        feeds = workspace.feeds
        records = sum(len(feed.capture) for feed in feeds)
        marks = _count_marks(feeds)
        form = FileFormat.NDJSON if records <= _MOST_UNCOMPRESSED else FileFormat.ZSTD
        super().__init__("Save the investigation", "Save", _file_stem("investigation") + form)
        source = feeds[0].title if len(feeds) == 1 else plural(len(feeds), "stream")
        scopes = {_Scope.ALL: f"Everything: {plural(records, 'record')} from {source}"}
        if not view.filter.is_empty:
            and_marks = f" and {plural(marks, 'mark')}" if marks else ""
            scopes[_Scope.MATCHING] = f"Only the filter's matches{and_marks}"
        elif marks:
            scopes[_Scope.MARKED] = f"Only {plural(marks, 'marked record')}"
        self._scope = Choice(scopes)
        self._secrets = MaskChoice(workspace, [feed.stream for feed in feeds])

    def compose_body(self) -> ComposeResult:
        yield Row("Records", self._scope, "With the notes, filters, columns and decoding")
        yield self.name_row()
        yield Row("Secrets", self._secrets)

    def on_mount(self) -> None:
        self._follow_scope()

    @on(Choice.Changed)
    def _follow_scope(self) -> None:
        self._secrets.follow(Selection(self._scope.value.filter_in(self._view), marked=True))

    def summary(self, exported: Exported) -> str:
        return f"{super().summary(exported)}\nk2tui open brings it back."

    async def write(self, path: Path, overwrite: bool) -> Exported | None:
        form = self.form_named or FileFormat.NDJSON
        if form in (FileFormat.CSV, _PARQUET, _MARKDOWN):
            raise UsageError("An investigation is NDJSON.", "End the name with .ndjson, .gz or .zst.")
        if not await self._secrets.is_settled():
            return None
        wanted = self._scope.value.filter_in(self._view)
        job = partial(
            self._workspace.save, wanted, path, FileFormat(form), self._secrets.masking, overwrite=overwrite
        )
        return await self.with_progress(path, job)


class UnsavedDialog(Dialog[bool]):
    """Asks what to do with work that is about to be lost. It gives True to save it, and False to drop it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("d", "discard", "Go on without saving")]
    HINTS = ("d", "discard"), ("esc", "stay")

    def __init__(self, heading: str, loss: str) -> None:
        super().__init__(heading, "Save…")
        self._loss = loss

    def compose_body(self) -> ComposeResult:
        yield Static(safe(f"Not saved: {self._loss}."))

    def compose_buttons(self) -> ComposeResult:
        save, cancel = super().compose_buttons()
        yield from (save, Button("Discard", "error", id="discard", compact=True), cancel)

    async def submit(self) -> bool:
        return True

    @on(Button.Pressed, "#discard")
    def action_discard(self) -> None:
        self.dismiss(False)


class SaveInstead(FileDialog):
    """Offers a file for what is too large to copy through the terminal."""

    DEFAULT_CSS = "SaveInstead #why { margin-bottom: 1; }"

    def __init__(self, data: bytes, what: str) -> None:
        super().__init__("Too large to copy", "Save", "k2tui-copy.txt")
        self._data = data
        self._what = what

    def compose_body(self) -> ComposeResult:
        size = format_size(len(self._data))
        why = f"A terminal cannot be trusted to copy {size}. Save {self._what} to a file on this machine?"
        yield Static(safe(why), id="why")
        yield self.name_row()

    def summary(self, exported: Exported) -> str:
        return f"Saved {self._what} to {exported.path}."

    async def write(self, path: Path, overwrite: bool) -> Exported:
        return save_bytes(self._data, path, overwrite=overwrite)
