"""Asks for regular expressions that make fields, and tries them on a record as they are typed."""

import asyncio
from collections.abc import Iterator

from msgspec.structs import replace
from textual import on, work
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, Static

from k2tui.decoding import glance, preview
from k2tui.errors import K2tuiError
from k2tui.filters.extraction import MAX_EXTRACTIONS, extracted_names, parse_extractions, try_extractions
from k2tui.model import Decoding, Record
from k2tui.tui.screens.dialog import Dialog, Row
from k2tui.tui.text import MUTED, clipped, safe

_EXAMPLE = r"took (?P<ms>\d+) ms"
_HINT = "Each named group becomes a field. FIELD~ in front looks only there."
_SAMPLE_CELLS = 200
_VALUE_CELLS = 50
_TRIAL_SECONDS = 0.5


class ExtractionDialog(Dialog[Decoding]):
    DEFAULT_CSS = """
    ExtractionDialog {
        #sample { height: auto; max-height: 4; }
        #found { height: 5; }
    }
    """

    def __init__(self, stream: str, decoding: Decoding, sample: Record | None) -> None:
        """`sample` is a record as the user sees it."""
        super().__init__(f"Extract fields from {stream}", "Apply")
        self._given = decoding
        self._sample = sample

    def compose_body(self) -> ComposeResult:
        for text in self._given.extract[:MAX_EXTRACTIONS]:
            yield Row("In use", Input(text, select_on_focus=False, compact=True))
        yield Row("Expression", Input(placeholder=_EXAMPLE, id="new", compact=True), _HINT)
        if self._sample:
            decoded = glance(self._sample.content, self._sample.headers, self._given)
            text = clipped(preview(decoded, _SAMPLE_CELLS), _SAMPLE_CELLS)
            yield Row("This record", Static(safe(text), id="sample"))
        yield Row("Fields", Static(id="found"))

    def on_mount(self) -> None:
        self.query_one("#new", Input).focus()
        self._try_out()

    async def submit(self) -> Decoding:
        decoding = self._chosen()
        parse_extractions(decoding.extract)
        if self._sample:
            # This raises for an expression that is too slow.
            await asyncio.to_thread(try_extractions, self._sample, decoding, _TRIAL_SECONDS)
        return decoding

    @on(Input.Changed)
    def _try_out(self) -> None:
        self.show_problem(None)
        self._show_found(self._chosen())

    @work(exclusive=True, group="sample")
    async def _show_found(self, decoding: Decoding) -> None:
        tried = await asyncio.to_thread(_tried, self._sample, decoding)
        self.query_one("#found", Static).update(tried)

    def _chosen(self) -> Decoding:
        """An expression that was emptied is left out."""
        texts = [box.value for box in self.query(Input) if box.value.strip()]
        return replace(self._given, extract=tuple(texts))


def _tried(sample: Record | None, decoding: Decoding) -> Content:
    try:
        parse_extractions(decoding.extract)
        found = {}
        if sample:
            found = try_extractions(sample, decoding, _TRIAL_SECONDS)
    except K2tuiError as error:
        return safe(f"{error.message} {error.advice}", MUTED)
    return Content("\n").join(_lines(extracted_names(decoding.extract), found))


def _lines(names: tuple[str, ...], found: dict[str, list[str]]) -> Iterator[Content]:
    for name in names:
        if name in found:
            value = clipped(", ".join(found[name]), _VALUE_CELLS)
            yield safe(f"✓ {name}  ", "$text-success") + safe(value)
        else:
            yield safe(f"✗ {name}  no match in this record", "$text-warning")
