"""What a saving dialog does about secrets: it says what masking finds, and asks whether to mask."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterable, Sequence
from contextlib import aclosing
from typing import Any

from textual import on
from textual.app import App, ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Static

from k2tui.capture.visible import visible_fields
from k2tui.errors import K2tuiError
from k2tui.model import Masking, MaskKey
from k2tui.query import CapturedStream, Selection
from k2tui.query.base import CountMasked
from k2tui.query.block_scan import BlockScan
from k2tui.query.content_report import ContentReport
from k2tui.tui.screens.dialog import Confirm, ProgressDialog, Report
from k2tui.tui.text import MUTED, safe
from k2tui.tui.widgets.controls import TickBox
from k2tui.units import plural
from k2tui.workspace.workspace import Workspace

_POLL_S = 0.05


async def may_save_unmasked(app: App[Any], pieces: AsyncIterable[list[bytes]], count: int) -> bool:
    """Asks first if an answer's `count` rows, which come as lists of JSON objects, hold secrets.

    They cannot be masked afterwards, since a query may have cut or joined the values.
    """
    from k2tui.masking import count_pseudonyms, describe_counts

    only_to_count = Masking(MaskKey(secrets.token_bytes(32)), ())

    async def search(report: Report) -> str:
        counts = Counter[str]()
        searched = 0
        async for rows in pieces:
            masked = await asyncio.to_thread(visible_fields, rows, only_to_count)
            counts += count_pseudonyms(b"\n".join(masked))
            searched += len(rows)
            report(searched, count, f"{plural(searched, 'row')} searched")
        return describe_counts(counts)

    found = await app.push_screen_wait(ProgressDialog("Looking for secrets", search))
    if found is None:
        return False
    if not found:
        return True
    question = f"These rows hold {found}.\n\nTo export them masked, press X in the records and ask again."
    return bool(await app.push_screen_wait(Confirm("Export secrets?", question, "Export", danger=True)))


class MaskChoice(HorizontalGroup):
    """Ticks itself when a secret is found, unless the user has chosen. It is locked while masking is on."""

    DEFAULT_CSS = "MaskChoice > Static { width: 1fr; height: 1; text-wrap: nowrap; text-overflow: ellipsis; }"

    def __init__(self, workspace: Workspace, streams: Sequence[CapturedStream]) -> None:
        super().__init__()
        self._workspace = workspace
        self._streams = streams
        self._box = TickBox("Mask", workspace.masking is not None)
        self._box.disabled = workspace.masking is not None
        self._found = Static()
        self._report = ContentReport()
        self._selection: Selection | None = None
        self._is_counted = False
        self._is_users_choice = False
        self._prefers_masked = False

    def compose(self) -> ComposeResult:
        yield from (self._box, self._found)

    def follow(self, selection: Selection, *, prefers_masked: bool = False) -> None:
        """Counts the secrets in `selection`. With `prefers_masked`, the box is ticked even if it has none."""
        self._prefers_masked = prefers_masked
        if selection != self._selection:
            self._selection = selection
            self._report = ContentReport()
            self._is_counted = False
            self.run_worker(self._count(selection), exclusive=True)
        self._show()

    async def is_settled(self) -> bool:
        """Waits until it is known whether there is anything to mask. Returns False if the user cancels."""

        async def wait(report: Report) -> bool:
            report(0, None, "To skip this, press Esc and tick or untick Mask yourself.")
            while not self._is_known:
                await asyncio.sleep(_POLL_S)
            return True

        if self._is_known:
            return True
        return bool(await self.app.push_screen_wait(ProgressDialog("Looking for secrets", wait)))

    @property
    def masking(self) -> Masking | None:
        return self._workspace.masking_to_share() if self._box.value else None

    @property
    def _is_known(self) -> bool:
        is_masked_anyway = self._workspace.masking or self._prefers_masked or self._report.found
        return bool(is_masked_anyway or self._is_counted or self._is_users_choice)

    @on(TickBox.Changed)
    def _chosen(self, event: TickBox.Changed) -> None:
        event.stop()
        self._is_users_choice = True

    async def _count(self, selection: Selection) -> None:
        try:
            query = CountMasked(self._workspace.masking_to_share())
            scan = BlockScan(query, self._streams, self._workspace.workers, selection)
            async with aclosing(scan.parts()) as parts:
                async for part in parts:
                    if part:
                        self._report.merge(part.answer)
                        self._show()
        except K2tuiError as error:
            # Nothing is known, so masked is the choice; saving then reports the error, if it still holds.
            self._prefers_masked = True
            self._show()
            self._found.update(safe(error.message, "$text-error"))
        else:
            self._is_counted = True
            self._show()

    def _show(self) -> None:
        found = self._report.found
        if not (self._is_users_choice or self._workspace.masking):
            with self._box.prevent(TickBox.Changed):
                self._box.value = bool(found or self._prefers_masked)
        if found:
            words = found if self._is_counted else f"so far {found}"
            self._found.update(safe(words, "$text-warning"))
        elif self._is_counted:
            self._found.update(safe("none was recognised", MUTED))
        else:
            self._found.update(safe("looking for them…", MUTED))
