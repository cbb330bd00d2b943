"""Asks how a stream's content is to be read, and shows the effect on a record as the answer changes."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from textual import on, work
from textual.app import ComposeResult
from textual.content import Content
from textual.suggester import SuggestFromList
from textual.widgets import Input, Select, SelectionList, Static

from k2tui.capture import Block
from k2tui.capture.visible import visible
from k2tui.decoding import check, decode, decoder_named, decoder_names, in_any_element, message_names, preview
from k2tui.errors import K2tuiError
from k2tui.filters import Field
from k2tui.model import Decoding, Format, Record
from k2tui.tui.screens.dialog import Dialog, Row
from k2tui.tui.text import MUTED, clipped, safe

_CHOICES: dict[str, str] = {
    Format.AUTO: "Automatic, by the bytes and the content-type",
    Format.JSON: "JSON: anything else is marked as bad",
    Format.TEXT: "Text",
    Format.BINARY: "Binary: not even decompressed",
}
_SAMPLE_CELLS = 140


class DecodingDialog(Dialog[Decoding]):
    DEFAULT_CSS = """
    DecodingDialog {
        SelectionList { height: auto; max-height: 4; background: $panel; }
        #sample { height: 5; }
    }
    """

    def __init__(self, stream: str, decoding: Decoding, sample: Record | None) -> None:
        """`sample` is a record as it was sent."""
        super().__init__(f"Decoding of {stream}", "Apply")
        self._given = decoding
        self._sample = sample

    def compose_body(self) -> ComposeResult:
        given = self._given
        # The decoder in use is a choice even if it is no longer installed.
        names = dict.fromkeys([*_CHOICES, *decoder_names(), given.format])
        formats = [(safe(_CHOICES.get(name) or decoder_named(name).title), name) for name in names]
        yield Row("Content is", Select(formats, value=given.format, allow_blank=False, compact=True))
        yield Row("Schema file", Input(given.schema, id="schema", compact=True), " ", id="schema-row")
        message = Input(given.message, placeholder="shop.v1.Order", id="message", compact=True)
        yield Row("Message", message, "Its full name; → completes it", id="message-row")
        if given.unwrap:
            fields = [
                (safe(str(Field.json(in_any_element(path)))), index, True)
                for index, path in enumerate(given.unwrap)
            ]
            yield Row("Fields", SelectionList(*fields, compact=True), "Also decoded, as base64 or JSON")
        if self._sample:
            yield Row("This record", Static(id="sample"))

    async def submit(self) -> Decoding:
        decoding = self._chosen()
        check(decoding)
        if decoding.schema_data or not decoding.schema:
            return decoding
        # It is remembered, and the next run may start in another folder.
        return replace(decoding, schema=str(Path(decoding.schema).expanduser().resolve()))

    @on(Select.Changed)
    @on(Input.Changed)
    @on(SelectionList.SelectedChanged)
    def _try_out(self) -> None:
        decoding = self._chosen()
        self.show_problem(None)
        hint = _schema_hint(decoding.format)
        self.query_one("#schema-row").display = bool(hint)
        self.query_one("#schema-row .hint", Static).update(safe(hint, MUTED))
        self.query_one("#message-row").display = decoding.format == Format.PROTOBUF
        if decoding.format == Format.PROTOBUF and decoding.schema:
            with suppress(K2tuiError):  # the sample says what is wrong
                self.query_one("#message", Input).suggester = SuggestFromList(message_names(decoding))
        if self._sample:
            self._show_sample(self._sample, decoding)

    @work(exclusive=True, group="sample")
    async def _show_sample(self, sample: Record, decoding: Decoding) -> None:
        tried = await asyncio.to_thread(_tried, sample, decoding)
        self.query_one("#sample", Static).update(tried)

    def _chosen(self) -> Decoding:
        chosen = str(self.query_one(Select).value)
        kept = [index for fields in self.query(SelectionList) for index in sorted(fields.selected)]
        schema = ""
        if _schema_hint(chosen):
            schema = self.query_one("#schema", Input).value.strip()
        message = ""
        if chosen == Format.PROTOBUF:
            message = self.query_one("#message", Input).value.strip()
        schema_data = b""
        if schema == self._given.schema:
            schema_data = self._given.schema_data
        return Decoding(
            chosen,
            schema,
            message,
            tuple(self._given.unwrap[index] for index in kept),
            schema_data,
            self._given.masking,
            self._given.extract,
        )


def _schema_hint(name: str) -> str:
    """Returns what schema file the format takes, or nothing if it takes none."""
    if name in _CHOICES:
        return ""
    return decoder_named(name).schema_hint


def _tried(sample: Record, decoding: Decoding) -> Content:
    try:
        check(decoding)
    except K2tuiError as error:
        return safe(f"{error.message} {error.advice}", MUTED)
    block = visible(Block([sample]), decoding)
    if block.withheld:
        return safe("✗ It cannot be decoded this way, so masking withholds it.", "$text-warning")
    decoded = decode(block.contents[0], block.headers[0], decoding)
    if decoded.problem:
        verdict = safe(f"✗ {decoded.problem}", "$text-warning")
    else:
        verdict = safe(f"✓ {decoded.label}", "$text-success")
    return Content("\n").join([verdict, safe(clipped(preview(decoded, _SAMPLE_CELLS), _SAMPLE_CELLS))])
