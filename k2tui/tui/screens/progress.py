"""A dialog that runs a long job, shows how far it is, and lets the user cancel it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from textual.app import ComposeResult
from textual.widgets import Button, ProgressBar, Static

from k2tui.errors import K2tuiError
from k2tui.tui.screens.dialog import Dialog, Result
from k2tui.tui.text import safe

Report = Callable[[int, int | None, str], None]  # done, total if it is known, and the same in words


class ProgressDialog(Dialog[Result]):
    """Gives the job's result. Esc cancels the job, which may catch that and return what it got done."""

    DEFAULT_CSS = """
    ProgressDialog ProgressBar { margin-top: 1; width: 100%; }
    ProgressDialog Bar { width: 1fr; }
    """

    def __init__(self, heading: str, job: Callable[[Report], Coroutine[Any, Any, Result]]) -> None:
        super().__init__(heading, None)
        self._job = job
        self._running_job: asyncio.Task[Result] | None = None
        self._reported: tuple[int, int | None, str] = (0, None, "Starting…")

    def compose_body(self) -> ComposeResult:
        yield Static(id="words")
        yield ProgressBar(show_eta=False)

    def compose_buttons(self) -> ComposeResult:
        yield Button("Cancel", id="cancel", compact=True)

    def on_mount(self) -> None:
        self._show()
        self.set_interval(0.1, self._show)
        self._running_job = asyncio.create_task(self._job(self._report))
        self.run_worker(self._finish(self._running_job))

    def action_cancel(self) -> None:
        if not (self._running_job and self._running_job.cancel()):
            self.dismiss(None)

    def on_unmount(self) -> None:
        if self._running_job:
            self._running_job.cancel()

    def _report(self, done: int, total: int | None, words: str) -> None:
        self._reported = (done, total, words)

    def _show(self) -> None:
        done, total, words = self._reported
        self.query_one("#words", Static).update(safe(words))
        self.query_one(ProgressBar).update(total=total, progress=done)

    async def _finish(self, job: asyncio.Task[Result]) -> None:
        await asyncio.wait([job])
        try:
            self.dismiss(None if job.cancelled() else job.result())
        except K2tuiError as error:
            self.show_problem(error)
            self.query_one("#cancel", Button).label = "Close"
