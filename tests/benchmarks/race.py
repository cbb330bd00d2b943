"""Races `k2tui replay --json` against a Node reader that uses k2kit's method, and compares their output."""

import filecmp
import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from random import Random

from k2tui.emulator import LocalK2
from k2tui.units import iso
from tests.support.command import K2TUI

_WEEK_MS = 7 * 86_400_000
_TOWNS = ["Porto", "Malmö", "Łódź", "大阪", "Accra"]


@dataclass(frozen=True)
class Course:
    name: str
    records: int
    target: float
    latency: float = 0
    mbit: float = 0
    grep: str = ""
    last_ms: int = 0


COURSES = [
    Course("loopback", 1_000_000, 3.5),
    Course("loopback, --grep", 1_000_000, 2.2, grep="part-7777"),
    Course("50 ms a request", 300_000, 13, latency=0.05),
    Course("last 2 h of a week, 50 ms, 100 Mbit/s", 1_000_000, 45, latency=0.05, mbit=100, last_ms=7_200_000),
]


def week_of_orders(count, end_ms):
    """About 300 bytes and three headers each, one in a hundred binary, and some stamped seconds late."""
    random, stamp = Random(count), 0
    for number in range(count):
        if not stamp or random.random() < 0.01:
            stamp = end_ms - _WEEK_MS * (count - number) // count - random.choice([0, 0, 0, 3000])
        order = {
            "order": number,
            "total": random.randrange(99_999) / 100,
            "buyer": {"id": f"b{random.randrange(10**6)}", "town": random.choice(_TOWNS)},
            "lines": [{"part": f"part-{random.randrange(10**4)}", "count": n} for n in (1, 2, 3)],
            "session": random.randbytes(24).hex(),
            "remark": "ring twice, and then wait",
        }
        text = json.dumps(order, ensure_ascii=False, separators=(",", ":")).encode()
        headers = {
            "event-type": "order.placed",
            "shop": f"shop-{number % 9}",
            "k2kit-id": random.randbytes(16).hex(),
        }
        yield stamp, text if number % 100 else b"\xfe" + random.randbytes(200), headers


def _seconds(command, env, output):
    with output.open("wb") as file:
        started = time.perf_counter()
        subprocess.run(command, env=env, stdout=file, check=True)
        return time.perf_counter() - started


def _race(course, folder):
    with LocalK2() as k2:
        stream = k2.add_stream("orders", week_of_orders(course.records, k2.now_ms() - 60_000))
        k2.switches.latency, k2.switches.mbit = course.latency, course.mbit
        since_ms = k2.now_ms() - course.last_ms if course.last_ms else 0
        env = (
            os.environ | k2.env() | {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "STATE", "CACHE")}
        )
        ours = [*K2TUI, "replay", "-s", "orders", "--json"]
        ours += ["--grep", course.grep] * bool(course.grep) + ["--since", iso(since_ms)] * bool(since_ms)
        node = ["node", Path(__file__).with_name("baseline.mjs"), k2.endpoint(stream), k2.token]

        baseline = _seconds([*node, str(since_ms), course.grep], env, folder / "baseline")
        whole = k2.audit.bytes_sent
        median = sorted(_seconds(ours, env, folder / "ours") for _ in range(3))[1]
        share = (k2.audit.bytes_sent - whole) / 3 / whole
        is_right = filecmp.cmp(folder / "baseline", folder / "ours", shallow=False) and not stream.names()
    ratio = baseline / median
    print(
        f"{course.name:<40}{course.records:>10,}{baseline:>9.1f} s{median:>7.2f} s{ratio:>7.1f}x"
        f"{course.target:>7g}x{share:>7.0%}{'' if is_right else '  WRONG OUTPUT'}",
        flush=True,
    )
    return is_right and ratio >= course.target and (share < 0.1 or not since_ms)


def run():
    if not shutil.which("node"):
        print("The race needs node, which is not installed.")
        return False
    print(f"{'course':<40}{'records':>10}{'baseline':>11}{'k2tui':>9}{'ratio':>8}{'target':>8}{'bytes':>7}")
    with tempfile.TemporaryDirectory() as folder:
        return all([_race(course, Path(folder)) for course in COURSES])  # noqa: C419 - a miss stops no course
