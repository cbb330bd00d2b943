"""Puts a record's headers and content together, and acts on the one under the cursor."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.events import DescendantBlur, DescendantFocus
from textual.message import Message
from textual.widgets import Static

from k2tui.decoding import Decoded, Role, decode, glance, needs_decoding
from k2tui.errors import UsageError
from k2tui.filters import Field, Filter
from k2tui.model import Decoding, Record
from k2tui.tui.clipboard import copy
from k2tui.tui.text import KEY, MUTED, clipped, safe
from k2tui.tui.widgets.detail.layout import ContentPosition, LineRows, PlainLines
from k2tui.tui.widgets.detail.subject import Header, Member, content_to_copy
from k2tui.tui.widgets.detail.views import ContentMode, ContentView, HeadersView, RowsView, content_rows
from k2tui.tui.workarounds import retitle
from k2tui.units import format_size, plural

_SIDE_BY_SIDE_FROM = 88
_PAUSE_S = 0.05  # a large record that is only scrolled past is never decoded


class DetailPane(Vertical):
    DEFAULT_CSS = """
    DetailPane {
        #fault { display: none; max-height: 2; padding: 0 1; }
        #halves { height: 1fr; }
        #headers { height: auto; max-height: 45%; }
        #content { height: 1fr; width: 1fr; }
        &.-tall #headers { border-bottom: solid $border-blurred; }
        &.-wide #halves { layout: horizontal; }
        &.-wide #headers {
            width: 46%; max-width: 64; height: 100%; max-height: 100%;
            border-bottom: none; border-right: solid $border-blurred;
        }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("equals_sign", "choose_term(False)", "Keep records with this value"),
        Binding("minus", "choose_term(True)", "Drop records with this value"),
        Binding("plus", "choose_column", "Make this header or field a column"),
        Binding("number_sign", "choose_top_values", "Show the top values of this header or field"),
        Binding("full_stop", "copy_path", "Copy the path of this header or field"),
        Binding("b", "unwrap", "Decode this header or field as base64 or JSON, or stop"),
    ]

    @dataclass
    class TermChosen(Message):
        term: str

    @dataclass
    class ColumnChosen(Message):
        field: Field

    @dataclass
    class TopValuesChosen(Message):
        field: Field

    @dataclass
    class DecodingChanged(Message):
        decoding: Decoding

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.record: Record | None = None
        self.mode = ContentMode.PRETTY
        self._title = ""
        self._decoding = Decoding()
        self._decoded: Decoded | None = None
        self._fault = Static(id="fault")
        self._headers = HeadersView(id="headers")
        self._content = ContentView(id="content")

    def compose(self) -> ComposeResult:
        yield self._fault
        yield Container(self._headers, self._content, id="halves")

    def on_mount(self) -> None:
        self._show_headers()
        self._show_content()

    def on_resize(self) -> None:
        self.set_class(self.size.width >= _SIDE_BY_SIDE_FROM, "-wide")
        self.set_class(self.size.height >= 10, "-tall")
        self._show_titles()

    def show(self, record: Record | None, title: str, decoding: Decoding, filter: Filter) -> None:
        """Shows `record`, redoing only what has changed."""
        if filter != self._content.filter:
            self._headers.highlight(filter)
            self._content.highlight(filter)
        same_record = record == self.record
        if not same_record or decoding != self._decoding:
            self.record = record
            self._title = title
            self._decoding = decoding
            if same_record:
                self._decode(self._content.place)
            else:
                self._show_headers()
                self._decode(None)
        elif title != self._title:
            self._title = title
            self._show_titles()

    def focus_content(self) -> None:
        self._content.focus()

    def cycle_view(self) -> None:
        modes = list(ContentMode)
        self.mode = modes[(modes.index(self.mode) + 1) % len(modes)]
        self._show_content()

    def toggle_wrap(self) -> None:
        wrap = not self._content.wrap
        for view in (self._headers, self._content):
            view.wrap = wrap
            view.show(view.rows, view.place)
        self._show_titles()

    def copy(self) -> None:
        """Copies the value under the cursor if there is one, or else the content."""
        if subject := self.subject:
            self._copy_in_thread(lambda: (subject.text, f"the value of {subject.exact_field.label}"))
        elif self.record:
            as_text = self.mode in (ContentMode.PRETTY, ContentMode.RAW)
            decoding = self._decoding if as_text else None
            self._copy_in_thread(partial(content_to_copy, self.record, decoding))

    def action_choose_term(self, negate: bool) -> None:
        self.post_message(self.TermChosen(self._required_subject().term(negate)))

    def action_choose_column(self) -> None:
        self.post_message(self.ColumnChosen(self._required_subject().field))

    def action_choose_top_values(self) -> None:
        self.post_message(self.TopValuesChosen(self._required_subject().field))

    def action_copy_path(self) -> None:
        copy(self.app, str(self._required_subject().exact_field), "the path")

    def action_unwrap(self) -> None:
        if isinstance(subject := self._required_subject(), Header):
            self._headers.toggle_unwrap(subject)
        else:
            self.post_message(self.DecodingChanged(subject.toggled_in(self._decoding)))

    @on(RowsView.RanOff)
    def _focus_other_view(self, message: RowsView.RanOff) -> None:
        if message.view is self._headers and message.direction > 0:
            self._content.focus()
        elif message.view is self._content and message.direction < 0 and self._headers.display:
            self._headers.focus()

    @work
    async def _copy_in_thread(self, text_and_name: Callable[[], tuple[str, str]]) -> None:
        copy(self.app, *await asyncio.to_thread(text_and_name))

    @property
    def subject(self) -> Header | Member | None:
        """The header or field under the cursor, while this pane has the focus."""
        return next((view.subject for view in (self._headers, self._content) if view.has_focus), None)

    def _required_subject(self) -> Header | Member:
        if subject := self.subject:
            return subject
        raise UsageError("That key acts on a header, or on a JSON field in the pretty view.")

    def _decode(self, place: ContentPosition | None) -> None:
        self.workers.cancel_group(self, "decode")
        self._decoded = None
        if record := self.record:
            stored = record.content, record.headers, self._decoding
            if not needs_decoding(*stored):
                self._decoded = decode(*stored)
            elif (seen := glance(*stored)).complete and not seen.problem:
                self._decoded = seen
            else:
                self._decode_in_thread(record, place)
        self._show_content(place)

    @work(group="decode")
    async def _decode_in_thread(self, record: Record, place: ContentPosition | None) -> None:
        await asyncio.sleep(_PAUSE_S)
        self._decoded = await asyncio.to_thread(decode, record.content, record.headers, self._decoding)
        self._show_content(place)

    def _show_headers(self) -> None:
        headers = self.record.headers if self.record else {}
        if self._headers.has_focus and not headers:
            self._content.focus()
        self._headers.show_headers(headers)

    def _show_content(self, place: ContentPosition | None = None) -> None:
        if self.record and self._decoded:
            rows = content_rows(self.record.content, self._decoded, self.mode)
        elif self.record:
            rows = LineRows(PlainLines("Decoding…", Role.NOTE))
        else:
            rows = LineRows(PlainLines("No record is selected.", Role.NOTE))
        self._content.show(rows, place)
        problem = self._decoded.problem if self._decoded else None
        if problem or self._fault.display:
            self._fault.display = bool(problem)
            self._fault.update(safe(f"✗ {problem}", "$text-error"))
        self._show_titles()

    @on(RowsView.CursorMoved)
    @on(DescendantFocus)
    @on(DescendantBlur)
    def _show_titles(self) -> None:
        if not self.record:
            retitle(self, Content("Record"), Content())
            return
        title = Content.assemble(
            safe(self._title), safe(f" ─ {_facts(self.record, self._decoded)}", "not bold")
        )
        view = str(self.mode)
        if not self._content.wrap:
            view += ", not wrapped"
        path = ""
        if subject := self.subject:
            room = self.size.width - len(view) - 12
            path = clipped(str(subject.exact_field), room) + " ─ "
        retitle(self, title, Content.assemble(safe(path), ("v ", KEY), safe(view, MUTED)))


def _facts(record: Record, decoded: Decoded | None) -> str:
    """Returns its format, size and number of headers, since a short pane shows only the first few."""
    facts = []
    if decoded and decoded.label:
        facts.append(decoded.label)
    facts.append(format_size(len(record.content)))
    if record.headers:
        facts.append(plural(len(record.headers), "header"))
    return " · ".join(facts)
