"""What is left after 1,000 runs are ended by random signals at random moments, and one more run.

The server has 10% faults, and a third of the runs get a second signal soon after the first.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import psutil

from k2tui.emulator import LocalK2
from tests.benchmarks.report import Row
from tests.support.command import K2TUI
from tests.support.terminal import Terminal

RUNS = 1000

_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
_COMMANDS = [["tail"], ["replay", "--json"], ["replay", "--since", "1h"], ["tail", "--since", "3h"]]
_APP_SHARE = 0.2


def _interrupt(process, random, longest):
    """One signal, and sometimes another soon after, to land in the clean-up."""
    time.sleep(random.uniform(0, longest))
    numbers = random.choices(_SIGNALS, k=random.choice([1, 1, 2]))
    for number in numbers:
        process.send_signal(number)
        time.sleep(random.uniform(0, 0.05))
    return numbers[0].name


def _one_run(seed, env, longest):
    random = Random(seed)
    if random.random() < _APP_SHARE:
        with Terminal(["-s", "orders", "--replay"], env=env) as terminal:
            name = _interrupt(terminal.process, random, 2 * longest)
            terminal.wait()
        return name
    command = [*K2TUI, *random.choice(_COMMANDS), "-s", "orders"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        name = _interrupt(process, random, longest)
        process.wait(60)
    return name


def _processes_left(folder):
    """Those that inherited the runs' environment: k2tui, or a worker. Each gets a moment to end."""
    ours = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("XDG_STATE_HOME") == folder
    ]
    return psutil.wait_procs(ours, timeout=5)[1]


def rows(scale):
    runs = max(round(RUNS * scale), 1)
    with LocalK2() as k2, tempfile.TemporaryDirectory() as folder:
        stream = k2.add_stream("orders")
        stream.fill(100_000, [(0, b'{"n":1}', {})], k2.now_ms() - 86_400_000, k2.now_ms())
        stream.subscribe("billing")
        k2.switches.latency, k2.switches.faults = 0.02, 0.1
        k2.switches.request_limit = 100 * max(
            runs, RUNS
        )  # or the later runs would be refused before they had read
        env = os.environ | k2.env() | {f"XDG_{kind}_HOME": folder for kind in ("CONFIG", "STATE", "CACHE")}
        last_run = [*K2TUI, "replay", "-s", "orders", "--count"]
        started = time.perf_counter()
        subprocess.run(last_run, env=env, check=True, stdout=subprocess.DEVNULL)
        longest = time.perf_counter() - started

        with ThreadPoolExecutor(3) as pool:
            endings = Counter(pool.map(lambda seed: _one_run(seed, env, longest), range(runs)))
        processes = _processes_left(folder)
        k2.switches.faults = 0
        subprocess.run(last_run, env=env, check=True, stdout=subprocess.DEVNULL)

        left = [name for name in stream.names() if name != "billing"]
        captures = list(Path(folder).glob("k2tui/captures/*/"))
        assert "billing" not in k2.audit.touched
    yield Row("Left running", len(processes), "processes", target=0, limit=0, note=str(dict(endings)))
    yield Row("Subscriptions left after one more run", len(left), "", target=0, limit=0)
    yield Row("Captures left after one more run", len(captures), "", target=0, limit=0)
    assert [*left, *captures, *processes] == []  # at any scale
