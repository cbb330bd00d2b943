"""The dialog that redrives chosen records: choose, see the preview, confirm, send, and read the account."""

import asyncio
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input, Select, Static

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.redrive import Redrive, RedriveOptions, likely_destination
from k2tui.config import Paths
from k2tui.errors import K2tuiError, UsageError
from k2tui.model import ID_HEADER
from k2tui.query import Search, Selection, selected_records
from k2tui.temporary import TempResources
from k2tui.tui.screens.dialog import Confirm, Dialog, ProgressDialog, Report, Row
from k2tui.tui.text import safe, safe_lines
from k2tui.tui.widgets.controls import DestinationInput, TickBox
from k2tui.units import plural


class RedriveDialog(Dialog[int]):
    """Gives the number of records that are known to be stored."""

    DEFAULT_CSS = "RedriveDialog.-covered #dialog { visibility: hidden; }"
    AUTO_FOCUS = "DestinationInput"

    def __init__(
        self,
        catalogue: Catalogue,
        resources: TempResources,
        search: Search,
        shortfall: Callable[[], str],
        *,
        source: Target | None,
        names: Sequence[str] = (),
        marks: Collection[int] = (),
        row: int | None = None,
    ) -> None:
        super().__init__("Redrive", "Preview")
        self._catalogue = catalogue
        self._resources = resources
        self._search = search
        self._shortfall = shortfall
        self._source = source
        self._names = names
        self._sending: asyncio.Task[Any] | None = None
        self._choices: list[tuple[str, Selection]] = []
        if marks:
            self._choices.append((f"Marked ({len(marks):,})", Selection(None, True, frozenset(marks))))
        which = "All" if search.filter.is_empty else "Matching"
        self._choices.append((f"{which} ({len(search):,})", Selection(search.filter)))
        if row is not None:
            self._choices.append(("Only the selected one", Selection(None, True, frozenset([row]))))

    def compose_body(self) -> ComposeResult:
        options = [(safe(label), index) for index, (label, _) in enumerate(self._choices)]
        yield Row("Records", Select(options, allow_blank=False, compact=True))
        destination = DestinationInput(likely_destination(self._source, self._names), self._names)
        yield Row("To", destination, "Nothing is sent until you have seen the preview.")
        yield Row(
            "Rate", Input(placeholder="no limit", id="rate", compact=True), "Records a second, at most."
        )
        keep = TickBox(f"Keep each {ID_HEADER}")
        yield Row("Ids", keep, "Consumers skip an id that they have seen.")

    async def submit(self) -> int | None:
        self._catalogue.require_writable("send records")
        rate, keep_ids = self._rate(), self.query_one(TickBox).value
        destination = await self.query_one(DestinationInput).resolve(self._catalogue)
        with Redrive(
            self._catalogue,
            self._resources,
            Paths.default().ledger,
            self._source,
            destination,
            RedriveOptions(keep_ids, rate=rate),
        ) as redrive:
            focused = self.focused
            self.add_class("-covered")  # or its buttons would show beside those of the next steps
            try:
                return await self._preview_and_send(redrive)
            except asyncio.CancelledError:  # the app is ending
                if self._sending and self._sending.cancel():
                    self.app.exit(message=Text(f"The redrive was interrupted.\n{redrive.account()}"))
                raise
            finally:
                self.remove_class("-covered")
                self.set_focus(focused)

    async def _preview_and_send(self, redrive: Redrive) -> int | None:
        show, name = self.app.push_screen_wait, redrive.destination.name
        preview = await show(ProgressDialog("Gathering the records", partial(self._gather, redrive)))
        if preview is None:
            return None
        if not redrive.count:
            raise UsageError("No record is chosen.", "Change the filter, or mark some with Space.")
        confirm = f"Send {plural(redrive.count, 'record')}"
        if not await show(Confirm(f"Redrive to {name}", preview, confirm, danger=True)):
            return None
        if stopped := await show(ProgressDialog("Redriving", partial(self._send, redrive))):
            await show(_Account(stopped))
        elif stored := redrive.receipt.stored.count:
            self.app.notify(f"Sent {plural(stored, 'record')} to {name}.")
        return redrive.receipt.stored.count

    def _rate(self) -> int | None:
        text = self.query_one("#rate", Input).value.strip()
        if text and not re.fullmatch(r"[1-9][0-9]{0,8}", text):
            raise UsageError("That is not a rate.", "Give a whole number of 1 or more, or leave it empty.")
        return int(text) if text else None

    async def _gather(self, redrive: Redrive, report: Report) -> str:
        search, capture = self._search, self._search.streams[0].capture
        _, selection = self._choices[self.query_one(Select).selection or 0]
        first_row = min(selection.rows) if selection.rows else capture.first_row
        shortfall = self._shortfall() if selection.rows is None else ""
        async with aclosing(selected_records(search.streams[0], search.workers, selection)) as batches:
            async for records in batches:
                await redrive.add(records)
                report(redrive.count, None, f"{plural(redrive.count, 'record')} so far")
        lines = [await redrive.preview()]
        if shortfall:
            lines.append(shortfall)
        if capture.first_row > first_row:
            lines.append("The capture is full and has dropped its oldest records, so some may be left out.")
        if capture.gaps:
            lines.append("The capture has a gap, where records may be missing or repeated.")
        if selection.rows is None and (unsearched := search.snapshot().unsearched):
            lines.append(f"{plural(unsearched, 'record')} could not be fully searched, and may be left out.")
        return "\n\n".join(lines)

    async def _send(self, redrive: Redrive, report: Report) -> str:
        """Why it stopped and how far it got, or nothing if all were sent."""

        def show(stored: int) -> None:
            report(stored, redrive.count, f"{stored:,} of {redrive.count:,} stored")

        self._sending = asyncio.current_task()
        show(0)
        try:
            await redrive.send(show, lambda: None)
        except asyncio.CancelledError:
            return f"Cancelled.\n{redrive.account()}"
        except K2tuiError as error:
            return str(error)
        return ""


class _Account(Dialog[None]):
    """A dialog and not a notice, because it must stay until it has been read."""

    def __init__(self, text: str) -> None:
        super().__init__("The redrive stopped", None, danger=True, classes="-wide")
        self._text = text

    def compose_body(self) -> ComposeResult:
        yield Static(safe_lines(self._text))
