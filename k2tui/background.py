"""Helpers that wait for threads and tasks without hanging the exit or cutting a clean-up short."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


def in_thread(blocking: Callable[[], T]) -> Future[T]:
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(blocking())
        except BaseException as error:  # noqa: BLE001 - on Windows, getpass raises KeyboardInterrupt itself
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return result


def in_background(blocking: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but a read that never returns does not hold up the exit."""
    return asyncio.wrap_future(in_thread(blocking))


def wait_unless_signalled(result: Future[T], timeout: float) -> T:
    """Waits for `result` on a thread whose event loop is blocked, and so cannot handle signals.

    SIGINT and SIGTERM are handled as they would have been, and also end the wait with InterruptedError.
    """
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    undo.callback(signal.signal, number, handler)
                    signal.signal(number, partial(_interrupt, handler))
        return result.result(timeout)


def _interrupt(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
    handler(number, frame)
    raise InterruptedError


async def cancel_and_wait(*tasks: asyncio.Task[Any] | None) -> None:
    """Cancels the tasks and waits for them to end. Whatever they raise is dropped."""
    started = list(filter(None, tasks))
    for task in started:
        task.cancel()
    await asyncio.gather(*started, return_exceptions=True)


async def run_together(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Like a TaskGroup, but raises the first error itself, and not a group of errors."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(*tasks)


async def outlast_cancellation(task: asyncio.Task[object]) -> None:
    """Waits for `task` even if the caller is cancelled. Only cancelling the task itself cuts it short."""
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
    task.result()
