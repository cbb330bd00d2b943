"""Owns the event loop and the signals, so that clean-up runs however a command ends."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from k2tui.cli.output import say
from k2tui.errors import K2tuiError, LeftBehind, UsageError

Command = Callable[[], Coroutine[Any, Any, int | None]]

_ENDING_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")  # no system has all five
_ENDINGS = [each for each in signal.Signals if each.name in _ENDING_NAMES]
_HURRY_EVERY_S = 0.1


class _Interruptions:
    """The first signal cancels the command, which cleans up. Only a further Ctrl+C cuts that short."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.signal: int | None = None
        self.leaving = False
        self._loop = loop

    def watch(self, task: asyncio.Task[Any]) -> None:
        def forward(number: int, _: object) -> None:
            self._loop.call_soon_threadsafe(self._receive, number, task)

        for number in _ENDINGS:
            if number != signal.SIGINT and signal.getsignal(number) is signal.SIG_IGN:
                continue  # as under nohup
            if sys.platform == "win32":
                signal.signal(number, forward)
            else:
                self._loop.add_signal_handler(number, self._receive, number, task)

    def _receive(self, number: int, task: asyncio.Task[Any]) -> None:
        self.signal = self.signal or number
        if not self.leaving:
            self.leaving = True
            task.cancel()
        elif number == signal.SIGINT:
            self._hurry(task)

    def _hurry(self, task: asyncio.Task[Any]) -> None:
        if not task.done():
            for each in asyncio.all_tasks(self._loop):
                each.cancel()
            self._loop.call_later(_HURRY_EVERY_S, self._hurry, task)


_interruptions = ContextVar[_Interruptions]("interruptions")


def run(command: Command) -> int:
    """Runs `command` to its end, reports what went wrong, and gives the exit status."""
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(_report_stray)
        interruptions = _Interruptions(loop)
        _interruptions.set(interruptions)
        task = loop.create_task(command())
        interruptions.watch(task)
        try:
            status = loop.run_until_complete(task) or 0
        except asyncio.CancelledError:
            status = 1
        except Exception as error:  # noqa: BLE001 - the last place where a crash can be made safe to print
            status = _report(error)
    return 128 + interruptions.signal if interruptions.signal else status


def leaving(is_leaving: bool = True) -> None:
    """Notes that the user has already asked to quit, so that their next Ctrl+C is the second."""
    _interruptions.get().leaving = is_leaving


def _report(error: BaseException) -> int:
    if isinstance(error, BaseExceptionGroup):
        return max(map(_report, error.exceptions))
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would complain as it flushes at exit
        return 0
    if not isinstance(error, K2tuiError):
        from k2tui.cli.crash import crash_report

        say(crash_report(error))
        return 1
    if isinstance(error, LeftBehind) and isinstance(error.__context__, Exception):
        _report(error.__context__)  # why the command was ending
    say(str(error))
    return 2 if isinstance(error, UsageError) else 1


def _report_stray(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio would log a forgotten task's error with its message, which may hold a record."""
    error = context.get("exception")
    if isinstance(error, Exception) and not isinstance(error, K2tuiError | ConnectionError):
        _report(error)
