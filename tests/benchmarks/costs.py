"""What a job costs: its time, the processor time of all its processes, and a command's memory."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from threading import Event, Thread

import psutil

from tests.support.command import K2TUI

_WEIGH_EVERY_S = 0.1


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    megabytes: float = 0
    output: bytes = b""


def _cpu_seconds():
    """Of this process and all that it has started, apart from a distant K2."""
    total = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "--multiprocessing-fork" not in child.cmdline():
                total += sum(child.cpu_times()[:4])
    return total


@contextmanager
def measured():
    """Gives a cost, which is filled in when the block ends."""
    cost, cpu_before = Cost(), _cpu_seconds()
    started = time.perf_counter()
    yield cost
    cost.seconds = time.perf_counter() - started
    cost.cpu_seconds = _cpu_seconds() - cpu_before


def _megabytes(process):
    """With its workers. Where the system can tell, a page that they share is counted once."""
    sizes = [member.memory_full_info() for member in (process, *process.children())]
    return sum(getattr(size, "pss", size.rss) for size in sizes) / 1e6


def program_cost(command, env=None):
    """Runs a whole process, which writes to a file. It must succeed."""
    cost, has_ended = Cost(), Event()

    def weigh():
        while not has_ended.wait(_WEIGH_EVERY_S):
            with suppress(psutil.Error):
                cost.megabytes = max(cost.megabytes, _megabytes(psutil.Process(process.pid)))

    with TemporaryFile() as output:
        files = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.PIPE}
        started, cpu_before = time.perf_counter(), sum(os.times()[2:4])
        with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **files) as process:
            Thread(target=weigh, daemon=True).start()
            _, errors = process.communicate()
        cost.seconds = time.perf_counter() - started
        cost.cpu_seconds = sum(os.times()[2:4]) - cpu_before
        has_ended.set()
        assert process.returncode == 0, f"{command} failed:\n{errors.decode()}"
        output.seek(0)
        cost.output = output.read()
    return cost


def command_cost(*arguments, env=None):
    return program_cost([*K2TUI, *arguments], env)


def best_costs(commands, rounds, env=None):
    """Runs the named commands in turn, so that a busy moment meets them all. Returns each one's best run."""
    best = {}
    for _ in range(rounds):
        for name, command in commands.items():
            cost = program_cost(command, env)
            if name not in best or cost.seconds < best[name].seconds:
                best[name] = cost
    return best
