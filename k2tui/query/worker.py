"""The program that a worker process runs: pickled calls come in on stdin, and their outcomes go out."""

import gc
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NoReturn

WorkerCall = tuple[Callable[..., Any], tuple[Any, ...]]
WorkerOutcome = tuple[Any, Exception | None, float]  # the value or the error, and the seconds taken


def _receive(calls: SimpleQueue[WorkerCall]) -> NoReturn:
    """Stdin ends when the parent does, however it dies. This thread sees that even during a call."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)


def _perform(function: Callable[..., Any], arguments: tuple[Any, ...]) -> WorkerOutcome:
    started = time.perf_counter()
    try:
        return function(*arguments), None, time.perf_counter() - started
    except Exception as error:  # noqa: BLE001 - it is raised again in the parent
        error.add_note("In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return None, error, 0


def main() -> NoReturn:
    outcomes = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library that prints must not garble them
    gc.set_threshold(100_000)  # calls make many containers and few cycles
    calls: SimpleQueue[WorkerCall] = SimpleQueue()
    threading.Thread(target=_receive, args=(calls,), daemon=True).start()
    try:
        while True:
            pickle.dump(_perform(*calls.get()), outcomes, pickle.HIGHEST_PROTOCOL)
            outcomes.flush()
    finally:
        os._exit(1)  # a normal exit would wait for the thread that holds stdin


if __name__ == "__main__":
    main()
