"""Owns the event loop and the signals, so that clean-up runs however a command ends, and it does end."""

import asyncio
import errno
import os
import platform
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

from k2tui import __version__
from k2tui.background import in_thread
from k2tui.cli.output import say
from k2tui.errors import ConfigError, K2tuiError, LeftBehind, UsageError
from k2tui.files import WANTED_OPEN_FILES
from k2tui.printable import printable_lines

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")  # no system has all five
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in _SIGNAL_NAMES]

# The watchdog counts ticks, not seconds, so that time spent suspended or starved does not count.
_TICK_S = 0.1
_STUCK_TICKS = 30  # without an answer from the event loop
_HURRY_TICKS = 170  # after getting unstuck, there is still time for a delete's whole 10 s
_DEADLINE_TICKS = 200
_LEFTOVER_THREADS_S = 3

_FEWEST_FILES = 64
_TOO_FEW_FILES = ConfigError("k2tui may not open enough files here. Run `ulimit -n 4096` first.")
_GAVE_UP = (
    b"k2tui did not finish cleaning up in time. The next read from this account deletes what it left.\n"
)


class Shutdown:
    """Cancels the command on the first signal, and sees that the process ends within the deadline.

    Only a further Ctrl+C, or the deadline, cuts the clean-up short. A thread hears the signals too, since
    Python's handlers cannot run while the main thread is blocked inside a library.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.status: int | None = None  # the exit status, if a signal decides it
        self.was_quit = False
        self.stuck_at = ""
        self.restore_terminal: Callable[[], None] = lambda: None
        self._loop = loop
        self._is_cleaning_up = False
        self._loop_answered = threading.Event()
        self._loop_answered.set()
        self._called_off: threading.Event | None = None

    @contextmanager
    def watching(self, command: asyncio.Task[Any]) -> Iterator[None]:
        self._command = command
        # Under nohup, SIGHUP stays ignored.
        wanted = [n for n in _ENDING_SIGNALS if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
        handlers = dict.fromkeys(wanted, self._on_signal)
        if sys.platform != "win32":
            handlers[signal.SIGALRM] = self._break_out
        heard, wakeup = socket.socketpair()
        threading.Thread(target=self._listen, args=(heard,), daemon=True).start()
        with ExitStack() as undo:
            undo.enter_context(wakeup).setblocking(False)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wakeup.fileno()))
            undo.callback(self._stop_watchdog)
            for number, handler in handlers.items():
                undo.callback(signal.signal, number, signal.signal(number, handler))
            yield

    def quit(self) -> None:
        """Ends the command as a signal would, but with status 0. Any thread may call it."""
        self.was_quit = True
        self._start_watchdog()
        self._on_loop(self._cancel)

    def begin(self) -> None:
        """Notes that the command is cleaning up of its own accord, so that the next Ctrl+C is the second."""
        self._is_cleaning_up = True
        self._start_watchdog()

    def call_off(self) -> None:
        """Undoes `begin` for a command that goes on after all, unless it was asked to end meanwhile."""
        if self.status or self.was_quit:
            raise asyncio.CancelledError
        self._is_cleaning_up = False
        self._stop_watchdog()

    def _on_signal(self, number: int, _: FrameType | None, /) -> None:
        self.status = self.status or 128 + number
        self._on_loop(self._receive, number)

    def _listen(self, heard: socket.socket) -> None:
        with heard:
            while numbers := heard.recv(1):
                if numbers[0] in _ENDING_SIGNALS:
                    self.status = self.status or 128 + numbers[0]
                    self._start_watchdog()
                self._on_loop(lambda: None)  # wakes the main thread, which runs the handler

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # it has closed
            self._loop.call_soon_threadsafe(function, *arguments)

    def _receive(self, number: int) -> None:
        if number == signal.SIGINT and self._is_cleaning_up:
            self._hurry()
        else:
            self._cancel()

    def _cancel(self) -> None:
        if not self._is_cleaning_up:
            self._is_cleaning_up = True
            self._command.cancel()

    def _hurry(self) -> None:
        if not self._command.done():
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
            self._loop.call_later(_TICK_S, self._hurry)

    def _start_watchdog(self) -> None:
        if self._called_off is None:
            self._called_off = threading.Event()
            threading.Thread(target=self._watchdog, args=(self._called_off,), daemon=True).start()

    def _stop_watchdog(self) -> None:
        if self._called_off:
            self._called_off.set()
            self._called_off = None

    def _watchdog(self, called_off: threading.Event) -> None:
        asked_at = 0
        for tick in range(_DEADLINE_TICKS):
            if called_off.wait(_TICK_S):
                return
            if self._loop_answered.is_set():
                asked_at = tick
                self._loop_answered.clear()
                self._on_loop(self._loop_answered.set)
            elif (tick - asked_at) % _STUCK_TICKS == 0 and sys.platform != "win32":
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)
            if tick == _HURRY_TICKS:
                self._on_loop(self._hurry)
        self._force_exit()

    def _break_out(self, _: int, frame: FrameType | None, /) -> None:
        """Cancels whatever holds the event loop, from inside it, so that the clean-up can run."""
        if not self._loop_answered.is_set():
            self.stuck_at = self.stuck_at or "".join(traceback.format_stack(frame))
            raise asyncio.CancelledError

    def _force_exit(self) -> NoReturn:
        """Subscriptions stay in the journal, and workers end when their pipes close."""
        for step in (self.restore_terminal, lambda: os.write(2, _GAVE_UP)):
            wait([in_thread(step)], timeout=0.5)  # the terminal may be what is stuck
        os._exit(self.status or 1)


current_shutdown = ContextVar[Shutdown]("shutdown")


def run(command: Callable[[], Coroutine[Any, Any, int | None]]) -> int:
    """Runs `command` to its end, reports what went wrong, and returns the exit status."""
    if _raise_file_limit() < _FEWEST_FILES:
        return _report(_TOO_FEW_FILES)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(_report_stray)
        shutdown = Shutdown(loop)
        current_shutdown.set(shutdown)
        task = loop.create_task(command())
        try:
            with shutdown.watching(task):
                status = loop.run_until_complete(task) or 0
        except asyncio.CancelledError:
            status = 0 if shutdown.was_quit else 1
        except Exception as error:  # noqa: BLE001 - the last place where a crash can be made safe to print
            status = _report(error)
        if shutdown.stuck_at:
            say(_bug_report(shutdown.stuck_at, "had stopped responding"))
        status = shutdown.status or status
        _limit_exit(status)
    return status


def _limit_exit(status: int) -> None:
    """Ends the process soon in any case. Python waits for every thread, and a library's may never end."""
    timer = threading.Timer(_LEFTOVER_THREADS_S, os._exit, [status])
    timer.daemon = True
    timer.start()


def _raise_file_limit() -> int:
    """Raises the number of files that may be open, as far as is needed and allowed, and returns it."""
    if sys.platform == "win32":
        return WANTED_OPEN_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_OPEN_FILES
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted


def _report(error: BaseException) -> int:
    """Prints the error, and returns the exit status that it calls for."""
    if isinstance(error, BaseExceptionGroup):
        return max(map(_report, error.exceptions))
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would complain as it flushes at exit
        return 0
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        error = _TOO_FEW_FILES
    if not isinstance(error, K2tuiError):
        say(crash_report(error))
        return 1
    if isinstance(error, LeftBehind) and isinstance(error.__context__, Exception):
        _report(error.__context__)  # why the command was ending
    say(str(error))
    if isinstance(error, UsageError):
        return 2
    return 1


def _report_stray(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Reports a forgotten task's error, which asyncio would log with a message that may hold a record."""
    error = context.get("exception")
    if isinstance(error, Exception) and not isinstance(error, K2tuiError | ConnectionError):
        _report(error)


def crash_report(error: BaseException, what: str = "crashed") -> str:
    """Says where an error happened, without messages or variables, which may hold a token or a record."""
    return _bug_report("\n".join(_tracebacks(error, set())), what)


def _bug_report(frames: str, what: str) -> str:
    return printable_lines(
        f"{frames}\nk2tui {__version__} {what} (Python {platform.python_version()}, {platform.system()}). "
        "This is a bug: please report it with the lines above.\n"
        "They hold no token and no record, since messages and variables are left out."
    )


def _tracebacks(error: BaseException, seen: set[int]) -> Iterator[str]:
    """Yields the error's traceback, after those of the errors that led to it."""
    seen.add(id(error))
    causes = [error.__cause__ or error.__context__]
    if isinstance(error, BaseExceptionGroup):
        causes += error.exceptions
    for cause in causes:
        if cause is not None and id(cause) not in seen:
            yield from _tracebacks(cause, seen)
    frames = "".join(traceback.format_tb(error.__traceback__)) + getattr(error, "worker_frames", "")
    yield f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}\n"
