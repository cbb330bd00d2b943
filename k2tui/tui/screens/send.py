"""The form that sends one record: a new one, or an edited copy of one that was read."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.widgets import Static, TextArea

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.dead_letter_streams import is_dead_letter_stream, likely_destination
from k2tui.account.draft import Draft
from k2tui.account.origins import ORIGINAL_ID_HEADER, first_id, without_dead_letter_headers
from k2tui.account.sending import Sender, client_for_sending
from k2tui.api import Outgoing, with_new_id
from k2tui.errors import UnknownOutcome, UsageError
from k2tui.model import ID_HEADER, MaskedRecord, Record
from k2tui.tui.screens.dialog import Dialog, Row
from k2tui.tui.text import safe
from k2tui.tui.widgets.controls import DestinationInput, TickBox
from k2tui.units import format_size

MAX_EDITED_BYTES = 50_000  # a text area with more than this is slow to answer keys


class SendDialog(Dialog[Target]):
    """Gives the stream that the record went to."""

    DEFAULT_CSS = """
    SendDialog #headers { height: 17vh; min-height: 2; }
    SendDialog #content { height: 33vh; min-height: 3; }
    """
    AUTO_FOCUS = "#content"

    def __init__(
        self, catalogue: Catalogue, target: Target | None, names: Sequence[str], record: Record | None = None
    ) -> None:
        if isinstance(record, MaskedRecord):
            raise UsageError(
                "This record is masked, so a copy would send pseudonyms.",
                "If masking is on, press X to stop it. A masked file does not hold the real values.",
            )
        heading = "Send an edited copy" if record else "Send a record"
        super().__init__(heading, "Send (ctrl+s)", classes="-wide")
        self._catalogue = catalogue
        self._to = target.name if target else ""
        self._names = names
        self._is_dead_letter = record is not None and _is_dead_letter(record, target)
        record = record or Record(0, b"")
        if self._is_dead_letter:
            self._to = likely_destination(target, names)
            original_id = first_id(record.headers)
            trace = {ORIGINAL_ID_HEADER: original_id} if original_id else {}
            record = Record(0, record.content, without_dead_letter_headers(record).headers | trace)
        content = record.content
        self._too_large: bytes | None = None  # content that is sent as it is, with no editor
        if len(content) > MAX_EDITED_BYTES:
            self._too_large = content
            content = b""
        headers = {name: value for name, value in record.headers.items() if name != ID_HEADER}
        self._draft = Draft.of(Outgoing(content, headers))
        self._last_try: tuple[Outgoing, Outgoing] | None = None

    def compose_body(self) -> ComposeResult:
        hint = ""
        if self._is_dead_letter:
            hint = "A dead letter goes back to the stream that it came from."
        yield Row("To", DestinationInput(self._to, self._names), hint)
        headers = TextArea(self._draft.headers, id="headers", compact=True, placeholder="NAME=VALUE")
        yield Row("Headers", headers, f"One on each line. A new {ID_HEADER} is added.")
        if self._too_large:
            note = f"{format_size(len(self._too_large))} is too much to edit here. It is sent as it is."
            yield Row("Content", Static(safe(note)))
        else:
            yield Row("Content", TextArea(self._draft.content, id="content", compact=True))
        yield Row("Escapes", TickBox(r"Read \xff, \n and \\ as escapes", self._draft.escapes))

    def on_mount(self) -> None:
        if self._is_dead_letter and not self._to:
            self.query_one(DestinationInput).focus()
        elif self._too_large:
            self.query_one("#headers").focus()

    async def submit(self) -> Target:
        record = self._identified(self._typed())
        target = await self.query_one(DestinationInput).resolve(self._catalogue)
        async with Sender(client_for_sending(self._catalogue, target)) as sender:
            await sender.add([(1, record)])
            try:
                await sender.flush()
            except UnknownOutcome as error:
                if ID_HEADER in record.headers:
                    error.advice = "It may be stored. A second try keeps its id, so consumers can skip that."
                raise
        self.app.notify(f"Sent a record of {format_size(len(record.content))} to {target.name}.")
        return target

    def _typed(self) -> Outgoing:
        content = ""
        if not self._too_large:
            content = self.query_one("#content", TextArea).text
        headers = self.query_one("#headers", TextArea).text
        record = Draft(content, headers, self.query_one(TickBox).value).record()
        return Outgoing(self._too_large or record.content, record.headers)

    def _identified(self, record: Outgoing) -> Outgoing:
        """Returns it with an id, which is the same on a second try after an unknown outcome."""
        if ID_HEADER in record.headers:
            return record
        if not self._last_try or self._last_try[0] != record:
            self._last_try = record, with_new_id(record)
        return self._last_try[1]


def _is_dead_letter(record: Record, stream: Target | None) -> bool:
    is_marked = without_dead_letter_headers(record) != record
    return is_marked or (stream is not None and is_dead_letter_stream(stream))
