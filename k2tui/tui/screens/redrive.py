"""The dialog that redrives chosen records: choose, see the preview, confirm, and send."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input, Select

from k2tui.account.dead_letter_streams import likely_destination
from k2tui.account.redrive import Redrive, RedriveOptions, filter_choice, window_caveat
from k2tui.errors import K2tuiError, UsageError
from k2tui.model import ID_HEADER, Window
from k2tui.query import Selection, selected_records
from k2tui.query.base import unsearched_note
from k2tui.tui import help_pages
from k2tui.tui.screens.dialog import Confirm, Dialog, ProgressDialog, Report, Row, TextDialog
from k2tui.tui.text import safe
from k2tui.tui.widgets.controls import DestinationInput, TickBox
from k2tui.units import plural
from k2tui.workspace.feed import Feed
from k2tui.workspace.marks import fingerprints
from k2tui.workspace.workspace import Workspace


class RedriveDialog(Dialog[int]):
    """Gives the number of records that are known to be stored."""

    DEFAULT_CSS = "RedriveDialog.-covered #dialog { visibility: hidden; }"
    AUTO_FOCUS = "DestinationInput"

    help_page = help_pages.REDRIVE

    def __init__(self, workspace: Workspace, feed: Feed, names: Sequence[str], row: int | None) -> None:
        """`names` are the account's streams, and `row` is the selected record's."""
        super().__init__("Redrive", "Preview")
        self._catalogue = workspace.catalogue
        self._resources = workspace.resources
        self._feed = feed
        self._ledger = workspace.paths.ledger
        self._names = names
        view = workspace.view or workspace.view_of(feed)
        self._search = search = view.search
        self._sending: asyncio.Task[Any] | None = None
        self._choices: list[tuple[str, frozenset[int] | None]] = []  # rows, or None for the filter's matches
        kind = "All" if search.filter.is_empty else "Matching"
        if len(view.feeds) == 1:
            self._choices.append((f"{kind} ({len(search):,})", None))
        else:
            self._choices.append((f"{kind} in {feed.title}", None))
        if feed.marks:
            # A note is for the post-mortem, so marks that all have one do not come before a filter.
            are_notes = not search.filter.is_empty and all(map(feed.marks.note, feed.marks))
            marked = f"Marked ({len(feed.marks):,})", frozenset(feed.marks)
            self._choices.insert(1 if are_notes else 0, marked)
        if row is not None:
            self._choices.append(("Only the selected one", frozenset([row])))

    def compose_body(self) -> ComposeResult:
        options = [(safe(label), index) for index, (label, _) in enumerate(self._choices)]
        yield Row("Records", Select(options, allow_blank=False, compact=True))
        destination = DestinationInput(likely_destination(self._feed.target, self._names), self._names)
        yield Row("To", destination, "Nothing is sent until you have seen the preview.")
        yield Row("Rate", Input(placeholder="records a second; no limit", id="rate", compact=True))
        yield Row("Drop headers", Input(placeholder="names, with commas between", id="drop", compact=True))
        yield Row("Repeats", TickBox("Also send those that went before", id="again"))
        keep = TickBox(f"Keep each {ID_HEADER}", id="keep")
        yield Row("Ids", keep, "Consumers skip an id that they have seen.")

    async def submit(self) -> int | None:
        self._catalogue.require_writable("send records")
        options = self._options()
        destination = await self.query_one(DestinationInput).resolve(self._catalogue)
        source = self._feed.target
        redrive = Redrive(
            self._catalogue, self._resources, self._ledger, source, destination, options, from_file=not source
        )
        redrive.masking = self._feed.decoding.masking
        with redrive:
            focused = self.focused
            self.add_class("-covered")  # or its buttons would show beside those of the next steps
            try:
                return await self._preview_and_send(redrive)
            except asyncio.CancelledError:  # the app is ending
                if self._sending and self._sending.cancel():
                    self.app.exit(message=Text(f"The redrive was interrupted.\n{redrive.stop_report()}"))
                raise
            finally:
                self.remove_class("-covered")
                self.set_focus(focused)

    async def _preview_and_send(self, redrive: Redrive) -> int | None:
        show = self.app.push_screen_wait
        if self._chosen_rows is None:
            self._require_complete_read()
        preview = await show(ProgressDialog("Gathering the records", partial(self._gather, redrive)))
        if preview is None:
            return None
        if redrive.sent_before and not redrive.count:
            raise UsageError(redrive.all_sent_before(), "To send them once more, tick Repeats.")
        if not redrive.count:
            raise UsageError("No record is chosen.", "Change the filter, or mark some with Space.")
        confirm = f"Send {plural(redrive.count, 'record')}"
        if not await show(Confirm(f"Redrive to {redrive.destination.name}", preview, confirm, danger=True)):
            return None
        if stopped := await show(ProgressDialog("Redriving", partial(self._send, redrive))):
            await show(TextDialog("The redrive stopped", stopped, danger=True, classes="-wide"))
        elif not redrive.has_unsent:
            self.app.notify(redrive.outcome())
        return redrive.receipt.stored.count

    @property
    def _chosen_rows(self) -> frozenset[int] | None:
        return self._choices[self.query_one(Select).selection or 0][1]

    def _options(self) -> RedriveOptions:
        rate = self.query_one("#rate", Input).value.strip()
        if rate and not re.fullmatch(r"[1-9][0-9]{0,8}", rate):
            raise UsageError("That is not a rate.", "Give a whole number of 1 or more, or leave it empty.")
        per_second = int(rate) if rate else None
        names = self.query_one("#drop", Input).value.split(",")
        return RedriveOptions(
            keep_ids=self.query_one("#keep", TickBox).value,
            again=self.query_one("#again", TickBox).value,
            rate=per_second,
            drop_headers={name.strip() for name in names if name.strip()},
        )

    def _require_complete_read(self) -> None:
        if shortfall := self._feed.snapshot().shortfall:
            raise K2tuiError(shortfall, "Let it finish, or replay it. Records that you mark can be sent now.")

    async def _gather(self, redrive: Redrive, report: Report) -> str:
        """Adds the chosen records, and returns the preview."""
        if (rows := self._chosen_rows) is not None:
            choice = "Chosen by hand, whatever the filter is."
            caveats = await self._add_rows(redrive, rows)
        else:
            choice = filter_choice(self._search.filter.expanded)
            caveats = await self._add_matches(redrive, report)
        if not redrive.count:
            return ""
        return "\n".join(filter(None, [await redrive.preview(choice), *caveats]))

    async def _add_rows(self, redrive: Redrive, rows: frozenset[int]) -> list[str]:
        capture = self._feed.capture
        copies = {row: fingerprint.copy for row, fingerprint in fingerprints(capture, rows).items()}
        await redrive.add([capture.record_as_sent(row) for row in copies], list(copies.values()))
        dropped = len(rows) - len(copies)
        if dropped:
            return [f"Left out: {dropped:,} that the full capture has dropped."]
        return []

    async def _add_matches(self, redrive: Redrive, report: Report) -> list[str]:
        feed = self._feed
        search = self._search
        matches = selected_records(feed.stream, search.workers, Selection(search.filter), as_sent=True)
        async with aclosing(matches):
            async for records in matches:
                await redrive.add(records)
                report(redrive.count, None, f"{plural(redrive.count, 'record')} so far")
        self._require_complete_read()
        caveats = list(feed.stream.saved.caveats)
        if feed.target:
            window = feed.plan.window & search.filter.window
            if feed.capture.first_row or not feed.plan.replay:  # it starts later than the stream does
                window &= Window((feed.snapshot().covered or window).since_ms)
            caveats.append(window_caveat(window, feed.target, self._catalogue.clock.now_ms()))
        if unsearched := search.snapshot().unsearched:
            caveats.append(unsearched_note(unsearched))
        return caveats

    async def _send(self, redrive: Redrive, report: Report) -> str:
        """Returns why it stopped and how far it got, or nothing if all were sent."""

        def show(stored: int) -> None:
            report(stored, redrive.count, f"{stored:,} of {redrive.count:,} stored")

        self._sending = asyncio.current_task()
        show(0)
        try:
            await redrive.send(show, partial(report, 0, None))
        except asyncio.CancelledError:
            return f"Cancelled.\n{redrive.stop_report()}"
        except K2tuiError as error:
            return str(error)
        return ""
