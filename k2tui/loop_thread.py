"""Runs async code for a caller that is not async, or whose own event loop is busy, as in a notebook."""

import asyncio
import signal
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, contextmanager
from types import FrameType
from typing import Any, TypeVar

from k2tui.background import cancel_and_wait
from k2tui.errors import LeftBehind, UsageError

T = TypeVar("T")

_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class LoopThread:
    """An event loop in a thread of its own. If the caller is interrupted, the work is cancelled."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._contexts = AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        # A daemon, because Python waits for other threads before it runs the exit handler that closes this.
        self._thread = threading.Thread(target=self._serve, name="k2tui", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._is_closed:
            work.close()
            raise UsageError("These records have been closed.", "Ask inside the `with` block, or read again.")
        result = asyncio.run_coroutine_threadsafe(self._track(work), self._loop)
        try:
            return result.result()
        finally:
            result.cancel()

    def enter(self, context: AbstractAsyncContextManager[T]) -> T:
        """Enters a context that `close` leaves. If SIGTERM comes meanwhile, the clean-up runs first."""
        with self._closing_before_signals():
            return self.run(self._contexts.enter_async_context(context))

    def iterate(self, items: AsyncGenerator[T]) -> Iterator[T]:
        """The event loop closes `items` if the caller stops early."""

        async def next_item() -> T:
            return await anext(items)

        while True:
            try:
                item = self.run(next_item())
            except StopAsyncIteration:
                return
            yield item

    def close(self) -> None:
        """Cancels the work, leaves the contexts, and waits for all their clean-up."""
        if self._is_closed:
            return
        self._is_closed = True
        closing = asyncio.run_coroutine_threadsafe(self._clean_up(), self._loop)
        closing.add_done_callback(self._stop)
        if threading.current_thread() is not self._thread:  # the garbage collector may call this from there
            self._thread.join()
            closing.result()

    def _serve(self) -> None:
        try:
            self._loop.run_forever()
        finally:
            self._loop.close()

    def _stop(self, _: Future[None]) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _track(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            return await work
        finally:
            self._tasks.discard(task)

    async def _clean_up(self) -> None:
        for task in self._tasks:
            if not task.cancelling():  # a second cancellation would cut its clean-up short
                task.cancel()
        outcomes = await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._contexts.aclose()
        await cancel_and_wait(*(asyncio.all_tasks() - {asyncio.current_task()}))
        await self._loop.shutdown_asyncgens()
        for outcome in outcomes:
            if isinstance(outcome, LeftBehind):
                raise outcome

    @contextmanager
    def _closing_before_signals(self) -> Iterator[None]:
        """Handles only the signals that the program leaves at their default, and only for the block."""
        received: list[int] = []

        def interrupt(number: int, _: FrameType | None) -> None:
            received.append(number)
            if len(received) == 1:
                raise SystemExit(128 + number)

        try:
            with ExitStack() as restore:
                if threading.current_thread() is threading.main_thread():
                    for number in _ENDING_SIGNALS:
                        if signal.getsignal(number) is signal.SIG_DFL:
                            previous = signal.signal(number, interrupt)
                            restore.callback(signal.signal, number, previous)
                try:
                    yield
                finally:
                    if received:
                        self.close()
        finally:
            if received:
                signal.raise_signal(received[0])
