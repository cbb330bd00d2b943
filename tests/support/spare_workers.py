"""Hands a closed pool's idle worker processes to the next pool, since starting them was a sixth of the tests.

Only pools in the test's own process share. The real command, and a test marked `own_workers`, start theirs.
"""

import os
import sys
import threading
from pathlib import Path

import pytest

from k2tui.query.pool import _Job, _Process

_MOST_SPARES = 6
_UNREAD_BY_WORKERS = ("PYTEST_CURRENT_TEST", "XDG_", "CLOUDFLARE_", "K2_")

_start, _close = _Process._start, _Process.close


def _surroundings(worker):
    """What a process takes from its parent, besides its folder. A spare must have the same."""
    variables = {item for item in os.environ.items() if not item[0].startswith(_UNREAD_BY_WORKERS)}
    return frozenset(variables), tuple(sys.path), worker._low_priority


class Spares:
    def __init__(self):
        self.are_shared = False
        self._idle = []  # of _Process, the oldest first
        self._started_in = {}  # the surroundings of each process, by its id
        self._lock = threading.Lock()  # each worker is started by a thread of its own

    def start(self, worker):
        if not self.are_shared:
            return _start(worker)
        surroundings = _surroundings(worker)
        if spare := self._take(surroundings):
            spare.perform(_Job((os.chdir, (Path.cwd(),))))
            _move_process(spare, worker)
            return worker._process
        process = _start(worker)
        self._started_in[process.pid] = surroundings
        return process

    def _take(self, surroundings):
        with self._lock:
            for spare in reversed(self._idle):
                if self._started_in.get(spare._process.pid) == surroundings:
                    self._idle.remove(spare)
                    return spare
        return None

    def close(self, worker):
        if self.are_shared and worker._process and not worker.job:
            spare = _Process(worker.lanes, low_priority=worker._low_priority)
            _move_process(worker, spare)
            with self._lock:
                self._idle.append(spare)
        _close(worker)
        self.end_all_but(_MOST_SPARES)

    def end_all_but(self, count):
        with self._lock:
            while len(self._idle) > count:
                _close(self._idle.pop(0))


def _move_process(giver, taker):
    taker._process, taker._stderr = giver._process, giver._stderr
    giver._process = None


@pytest.fixture(scope="session")
def spares():
    spares = Spares()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Process, "_start", lambda worker: spares.start(worker))
        patch.setattr(_Process, "close", lambda worker: spares.close(worker))
        yield spares
    spares.end_all_but(0)


@pytest.fixture(autouse=True)
def share_workers(request, spares):
    spares.are_shared = not request.node.get_closest_marker("own_workers")
    if not spares.are_shared:
        spares.end_all_but(0)
