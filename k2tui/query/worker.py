"""The program that a worker process runs: pickled calls come in on stdin, and their outcomes go out."""

import gc
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

WorkerCall = tuple[Callable[..., Any], tuple[Any, ...]]
WorkerOutcome = tuple[Any, Exception | None]  # the value, or else the error


@contextmanager
def _until_exit() -> Iterator[None]:
    """Ends the process at once, since a normal exit would wait for the thread that holds stdin."""
    try:
        yield
    except BaseException:  # noqa: BLE001 - the parent reports it
        traceback.print_exc()
    finally:
        os._exit(1)


def _receive(calls: SimpleQueue[WorkerCall]) -> None:
    """Stdin ends when the parent does, however it dies. This thread sees that even during a call."""
    with _until_exit():
        while True:
            calls.put(pickle.load(sys.stdin.buffer))


def _perform(function: Callable[..., Any], arguments: tuple[Any, ...]) -> WorkerOutcome:
    try:
        return function(*arguments), None
    except Exception as error:  # noqa: BLE001 - it is raised again in the parent
        frames = "".join(traceback.format_tb(error.__traceback__))
        vars(error)["worker_frames"] = f"In a worker process:\n{frames}"  # for the crash report
        return None, error


def main() -> None:
    outcomes = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library that prints must not garble them
    gc.set_threshold(100_000)  # calls make many containers and few cycles
    calls: SimpleQueue[WorkerCall] = SimpleQueue()
    threading.Thread(target=_receive, args=(calls,), daemon=True).start()
    with _until_exit():
        while True:
            pickle.dump(_perform(*calls.get()), outcomes, pickle.HIGHEST_PROTOCOL)
            outcomes.flush()


if __name__ == "__main__":
    main()
