"""Writes records to stdout without blocking the event loop, and notices when their reader has gone."""

import asyncio
import os
import select
import stat
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from k2tui.background import in_background
from k2tui.cli.output import write_all
from k2tui.errors import FileError

T = TypeVar("T")

_LAST_WRITE_S = 1.0


def is_terminal() -> bool:
    return os.isatty(1)


def is_pipe() -> bool:
    mode = os.fstat(1).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


async def write(*pieces: bytes) -> None:
    """The bytes go out as they are on Windows too, where Python makes the descriptor binary as it starts."""

    def write_each() -> None:
        for piece in pieces:
            write_all(piece)

    writing = in_background(write_each)
    try:
        await asyncio.shield(writing)
    except asyncio.CancelledError:
        with suppress(TimeoutError, BrokenPipeError, FileError):  # so that the output ends with a whole line
            await asyncio.wait_for(writing, _LAST_WRITE_S)
        raise


async def while_open(work: Coroutine[Any, Any, T]) -> T:
    """Raises BrokenPipeError as soon as a pipe's reader goes, without waiting for a write to fail."""
    if sys.platform == "win32" or not is_pipe():
        return await work
    watch = select.poll()
    watch.register(1, select.POLLERR | select.POLLHUP)
    closed = in_background(watch.poll)

    def interrupt(_: object) -> None:
        with suppress(RuntimeError):  # the work has ended meanwhile
            scope.reschedule(0)

    closed.add_done_callback(interrupt)
    try:
        async with asyncio.timeout(None) as scope:
            return await work
    except TimeoutError:
        if scope.expired():
            raise BrokenPipeError from None
        raise
