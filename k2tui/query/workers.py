"""A pool of low-priority processes, which keeps decoding and scanning out of the one that draws.

`multiprocessing` is not used: its pool cannot stop one call, and its workers can outlive their parent.
"""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Flag, auto
from pathlib import Path
from typing import Any, Self, TypeVar, TypeVarTuple

from k2tui.errors import SearchError
from k2tui.query.worker import Call, Outcome

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_GRACE_SECONDS = 0.15  # about what a new process takes to start; a cancelled call may run this much longer
_PIPE_BYTES = 1 << 20
# Or glibc hands each block's memory back and takes it again, which adds a fifth to a scan.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "16000000", "MALLOC_TRIM_THRESHOLD_": "16000000"}


class _Lane(Flag):
    INGEST = auto()
    SCAN = auto()


def _spawn() -> subprocess.Popen[bytes]:
    """In its own process group, so that Ctrl+C reaches only the parent."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
    environment = _KEEP_FREED_MEMORY | os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment.pop("CLOUDFLARE_API_TOKEN", None)
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.BELOW_NORMAL_PRIORITY_CLASS
        return subprocess.Popen(command, env=environment, creationflags=flags, **pipes)
    process = subprocess.Popen(command, env=environment, process_group=0, **pipes)
    if sys.platform == "linux":
        import fcntl

        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):  # or a batch crosses in a hundred pieces, and a replay is 3% slower
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + 10)
    return process


class _Worker:
    """One process, and the thread that waits on its pipes so that the event loop never does."""

    def __init__(self, lanes: _Lane) -> None:
        self.lanes = lanes
        self.busy = False
        self.thread = ThreadPoolExecutor(1, "k2tui-worker")
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def exchange(self, call: Call) -> Outcome:
        if self._process and self._process.poll() is not None:
            self._reap()
        try:
            process = self._process = self._process or _spawn()
        except OSError as error:
            raise SearchError(
                f"A worker process could not be started: {error.strerror}.", "Free some memory and try again."
            ) from None
        assert process.stdin
        assert process.stdout
        if self._closed:
            self.kill()
        try:
            pickle.dump(call, process.stdin, pickle.HIGHEST_PROTOCOL)  # large bytes go out uncopied
            process.stdin.flush()
            outcome: Outcome = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._reap()
            raise SearchError(
                f"A worker process died (exit status {process.returncode}).",
                "The system may have run out of memory. Try again.",
            ) from None
        except BaseException:
            self._reap()  # half a message may be in a pipe
            raise
        return outcome

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def close(self) -> None:
        self._closed = True
        self.kill()
        self.thread.shutdown()
        self._reap()

    def _reap(self) -> None:
        if process := self._process:
            with suppress(OSError), process:
                process.kill()
            self._process = None


class Workers:
    """Runs module-level functions in other processes, each started when it is first needed.

    One process only takes records in, one only scans, and the rest do either, so neither job starves.
    """

    def __init__(self, shared: int = min(max((os.cpu_count() or 1) - 1, 1), 3)) -> None:
        lanes = [_Lane.INGEST, _Lane.SCAN, *[_Lane.INGEST | _Lane.SCAN] * shared]
        self.width = 1 + shared  # how many calls of one kind can run at once
        self._workers = [_Worker(lane) for lane in lanes]
        self._waiting: list[tuple[_Lane, asyncio.Future[_Worker]]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for _lane, turn in self._waiting:
            turn.cancel()
        for worker in self._workers:
            worker.close()

    async def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """`function(*arguments)` for taking records in, which goes ahead of any scan that waits."""
        value, _ = await self._call(_Lane.INGEST, (function, arguments))
        return value  # type: ignore[no-any-return]

    async def scan(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> tuple[T, float]:
        """`function(*arguments)` for a question about records, and the seconds that it took."""
        return await self._call(_Lane.SCAN, (function, arguments))

    async def _call(self, lane: _Lane, call: Call) -> tuple[Any, float]:
        loop = asyncio.get_running_loop()
        worker = await self._take(lane)
        exchange = loop.run_in_executor(worker.thread, worker.exchange, call)
        exchange.add_done_callback(lambda _: self._give_back(worker))
        try:
            value, error, seconds = await asyncio.shield(exchange)
        except asyncio.CancelledError:
            exchange.add_done_callback(asyncio.Future.exception)  # nobody wants its error now
            self._stop_soon(worker, exchange)
            raise
        if error:
            raise error
        return value, seconds

    def _stop_soon(self, worker: _Worker, exchange: asyncio.Future[Outcome]) -> None:
        def stop() -> None:
            if not exchange.done():
                worker.kill()

        asyncio.get_running_loop().call_later(_GRACE_SECONDS, stop)

    async def _take(self, lane: _Lane) -> _Worker:
        turn: asyncio.Future[_Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append((lane, turn))
        self._deal()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self._give_back(turn.result())
            raise

    def _give_back(self, worker: _Worker) -> None:
        worker.busy = False
        self._deal()

    def _deal(self) -> None:
        for lane, turn in sorted(self._waiting, key=lambda waiter: waiter[0].value):
            worker = next((each for each in self._workers if lane in each.lanes and not each.busy), None)
            if worker and not turn.done():
                worker.busy = True
                turn.set_result(worker)
        self._waiting = [(lane, turn) for lane, turn in self._waiting if not turn.done()]
