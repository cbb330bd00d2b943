"""A pool of low-priority processes, which keeps decoding and scanning out of the one that draws.

No library's pool is used. That of `concurrent.futures` cannot stop one call, and breaks for good when a
worker dies. Pebble's workers outlive a parent that is killed, and take twice as long to pass a batch.
"""

import asyncio
import os
import pickle
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import Path
from typing import Any, Self, TypeVar, TypeVarTuple, cast

from k2tui.background import in_thread
from k2tui.errors import SearchError
from k2tui.query.worker import WorkerCall, WorkerOutcome
from k2tui.units import format_duration

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_GRACE_SECONDS = 0.15  # about what a new process takes to start; a cancelled call may run this much longer
_PIPE_BYTES = 1 << 20
_KEPT_STDERR_LINES = 40
# A traceback's places and the name of its error, but no message, which could hold part of a record.
_SAFE_TO_REPORT = re.compile(r'  File ".*", line \d+.*|Fatal Python error: [\w ]+|[\w.]+Error\b')
# Otherwise glibc frees each block's memory and allocates it again, which adds a fifth to a scan.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "16000000", "MALLOC_TRIM_THRESHOLD_": "16000000"}


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Lane(Flag):
    INGEST = auto()
    SCAN = auto()


class _Died(SearchError):
    pass


def _spawn(*, low_priority: bool) -> subprocess.Popen[bytes]:
    """Starts a worker in its own process group, so that Ctrl+C reaches only the parent."""
    command = [sys.executable, "-P", "-X", "faulthandler", str(Path(__file__).with_name("worker.py"))]
    environment = _KEEP_FREED_MEMORY | os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment.pop("CLOUDFLARE_API_TOKEN", None)
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        if low_priority:
            flags |= subprocess.BELOW_NORMAL_PRIORITY_CLASS
        return subprocess.Popen(command, env=environment, creationflags=flags, **pipes)
    process = subprocess.Popen(command, env=environment, process_group=0, **pipes)
    if sys.platform == "linux":
        import fcntl

        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):  # or a batch crosses in a hundred pieces, and a replay is 3% slower
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if low_priority:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + 10)
    return process


@dataclass(eq=False)
class _Job:
    call: WorkerCall
    outcome: Future[WorkerOutcome] = field(default_factory=Future)
    is_abandoned: bool = False  # it is not to be tried again


class _Process:
    """One worker process, and the thread that waits on its pipes so that the event loop never does."""

    def __init__(self, lanes: _Lane, *, low_priority: bool) -> None:
        self.lanes = lanes
        self._low_priority = low_priority
        self.job: _Job | None = None
        self.thread = ThreadPoolExecutor(1, "k2tui-worker")
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr: Future[deque[bytes]] = Future()

    def perform(self, job: _Job) -> WorkerOutcome:
        """Tries twice: the process may have been killed for the call before, or for want of memory."""
        try:
            return self._exchange(job)
        except _Died:
            if job.is_abandoned:
                raise
        return self._exchange(job)

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def close(self) -> None:
        self.kill()
        self.thread.shutdown()
        self._reap()

    def _exchange(self, job: _Job) -> WorkerOutcome:
        if self._process and self._process.poll() is not None:
            self._reap()
        process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        if job.is_abandoned:  # while there was no process to kill
            self.kill()
        try:
            pickle.dump(job.call, process.stdin, pickle.HIGHEST_PROTOCOL)  # large bytes go out uncopied
            process.stdin.flush()
            outcome: WorkerOutcome = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._reap()
            raise self._death_error(process.returncode) from None
        except BaseException:
            self._reap()  # half a message may be in a pipe
            raise
        return outcome

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            process = self._process = _spawn(low_priority=self._low_priority)
        except OSError as error:
            raise SearchError(
                f"A worker process could not be started: {error.strerror}.",
                "Free some memory, or raise the limit on open files with `ulimit -n 256`.",
            ) from None
        self._stderr = in_thread(lambda: deque(process.stderr or (), _KEPT_STDERR_LINES))
        return process

    def _death_error(self, status: int) -> _Died:
        lines = (line.decode(errors="replace") for line in self._stderr.result())
        trace = "\n".join(found[0] for found in map(_SAFE_TO_REPORT.match, lines) if found)
        advice = "The system may have run out of memory. Try again."
        if trace:
            advice = f"This is a bug: please report it with these lines.\n{trace}"
        return _Died(f"A worker process died (exit status {status}).", advice)

    def _reap(self) -> None:
        if process := self._process:
            with suppress(OSError), process:
                process.kill()
                self._stderr.result()  # to its end, before the pipe is closed
            self._process = None


class Workers:
    """Runs module-level functions in other processes, each started when it is first needed.

    One process only takes records in, one only scans, and `shared` more do either, so neither job starves.
    A call may be made twice. One that takes over `patience` seconds is taken to be stuck, and is stopped.
    The pool is tied to no event loop: its threads hand out the work.
    """

    def __init__(
        self, shared: int | None = None, patience: float | None = 120, *, low_priority: bool = True
    ) -> None:
        if shared is None:
            shared = max(usable_cores() - 1, 1)
        lanes = [_Lane.INGEST, _Lane.SCAN, *[_Lane.INGEST | _Lane.SCAN] * shared]
        self.width = 1 + shared  # how many calls of one kind can run at once
        self._patience = patience
        self._processes = [_Process(lane, low_priority=low_priority) for lane in lanes]
        self._waiting: dict[_Lane, deque[_Job]] = {_Lane.INGEST: deque(), _Lane.SCAN: deque()}
        self._lock = threading.Lock()
        self._is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._processes:
                if process.job:
                    process.job.is_abandoned = True
        self._dispatch()
        for process in self._processes:
            process.close()

    async def run(self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Returns `function(*arguments)`. It is for taking records in, and goes ahead of waiting scans."""
        return await self._call(_Lane.INGEST, function, arguments)

    async def scan(self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Returns `function(*arguments)`. It is for questions about records."""
        return await self._call(_Lane.SCAN, function, arguments)

    async def _call(self, lane: _Lane, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        job = _Job((function, arguments))
        self._waiting[lane].append(job)
        self._dispatch()
        outcome = asyncio.wrap_future(job.outcome)
        try:
            await self._wait_for(job, outcome)
        except asyncio.CancelledError:
            outcome.cancel()
            if not job.outcome.cancel():
                timer = threading.Timer(_GRACE_SECONDS, self._stop, [job])
                timer.daemon = True
                timer.start()
            raise
        value, error = outcome.result()
        if error:
            raise error
        return cast(T, value)

    async def _wait_for(self, job: _Job, outcome: asyncio.Future[WorkerOutcome]) -> None:
        """Waits in two halves, so that one long pause of this process, as for Ctrl+Z, stops nothing."""
        halves = 0
        while not (await asyncio.wait([outcome], timeout=self._patience and self._patience / 2))[0]:
            halves += job.outcome.running()
            if halves == 2:
                outcome.cancel()
                self._stop(job)
                raise SearchError(
                    f"A worker process did not answer within {format_duration(self._patience or 0)}.",
                    "It was stopped. Try again, and report this if it happens again.",
                )

    def _stop(self, job: _Job) -> None:
        with self._lock:
            job.is_abandoned = True
            for process in self._processes:
                if process.job is job:
                    process.kill()

    def _dispatch(self) -> None:
        with self._lock:
            for lane, jobs in self._waiting.items():
                while jobs and self._is_closed:
                    jobs.popleft().outcome.cancel()
                for process in self._processes:
                    while jobs and lane in process.lanes and not process.job:
                        if (job := jobs.popleft()).outcome.set_running_or_notify_cancel():
                            process.job = job
                            process.thread.submit(self._perform, process, job)

    def _perform(self, process: _Process, job: _Job) -> None:
        try:
            outcome = process.perform(job)
        except Exception as error:  # noqa: BLE001 - `_call` raises it
            outcome = None, error
        with self._lock:
            process.job = None
        self._dispatch()
        job.outcome.set_result(outcome)
