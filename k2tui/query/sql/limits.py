"""Stops a query that takes too much memory or disk.

DuckDB's own memory limit leaves out the values that functions build, and it does not limit the rows that it
stores. So a thread in the worker process watches both, and ends the process when either is too large.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from k2tui.errors import SearchError
from k2tui.units import format_size

MAX_WORKER_MEMORY = 1_000_000_000
_CHECK_SECONDS = 0.02
_MEMORY, _DISK = "over-memory", "over-disk"  # the names of the files that say why a worker ended


def memory_error(limit: int) -> SearchError:
    return SearchError(
        f"The query was stopped, since it needs more than {format_size(limit)} of memory.",
        "Use approx_quantile, keep very large values out of sorts and lists, or ask about less time.",
    )


def disk_error(capture_limit: int) -> SearchError:
    return SearchError(
        "The query was stopped, since the records, their columns and its rows need more disk than"
        f" the capture limit of {format_size(capture_limit)}.",
        "Ask for fewer rows or about less time, or raise capture_limit in the profile.",
    )


def folder_bytes(folder: Path) -> int:
    """The size of the files in a folder. They may be deleted meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).stat().st_size
    return total


@contextmanager
def within_limits(folder: Path, free_bytes: int, capture_limit: int) -> Iterator[None]:
    """Ends this process if it outgrows MAX_WORKER_MEMORY, or if `folder` outgrows `free_bytes`.

    The pool repeats a call whose worker has died. That call finds the reason in `folder`, and raises it.
    """
    if (folder / _MEMORY).exists():
        raise memory_error(MAX_WORKER_MEMORY)
    if (folder / _DISK).exists():
        raise disk_error(capture_limit)
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(folder, free_bytes, finished), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
    if folder_bytes(folder) > free_bytes:  # it finished between two checks
        raise disk_error(capture_limit)


def _watch(folder: Path, free_bytes: int, finished: threading.Event) -> None:
    import psutil

    process = psutil.Process()
    while not finished.wait(_CHECK_SECONDS):
        if process.memory_info().rss > MAX_WORKER_MEMORY:
            _exit(folder / _MEMORY)
        if folder_bytes(folder) > free_bytes:
            _exit(folder / _DISK)


def _exit(reason: Path) -> None:
    """DuckDB cannot be interrupted while a function builds a value, so the whole process ends."""
    with suppress(OSError):
        reason.touch()
    os._exit(1)
