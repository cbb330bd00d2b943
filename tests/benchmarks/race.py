"""Races `k2tui replay --json` against a Node reader that uses k2kit's method, and compares their output.

On a stream that fills an account that reader would take too long, so k2tui is set beside the time that the
link and K2's leases allow.
"""

import filecmp
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import psutil

from k2tui.emulator import LocalK2
from k2tui.units import iso
from tests.support.command import K2TUI

_WEEK_MS = 7 * 86_400_000
_SEQ = re.compile(rb'"seq":"([0-9]+)"')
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


@dataclass(frozen=True)
class LargeCourse:
    """50 records a second, 50 ms a request, and half a second for K2 to read a batch."""

    name: str
    records: int
    mbit: float
    most_mb: int
    last_ms: int = 0


LARGE_COURSES = [
    LargeCourse("full: the last 15 min, 100 Mbit/s", 30_000_000, 100, 150, last_ms=900_000),
    LargeCourse("busy: all of it, 1 Gbit/s", 2_000_000, 1000, 250),
]
_MOST_TIMES_THE_LIMIT = 1.5
_MOST_TIMES_THE_REPLAY = 2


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


def _seconds_and_megabytes(command, env, output):
    """The memory is the peak of all its processes, with the pages that they share counted once."""
    with output.open("wb") as file:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, env=env, stdout=file, stderr=subprocess.DEVNULL)
        while True:
            with suppress(psutil.TimeoutExpired):
                assert process.wait(0.25) == 0
                return time.perf_counter() - started, peak / 1e6
            with suppress(psutil.Error):
                sizes = [each.memory_full_info() for each in (process, *process.children())]
                peak = max(peak, sum(getattr(each, "pss", each.uss) for each in sizes))


def _env(k2, folder):
    return os.environ | k2.env() | {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "STATE", "CACHE")}


def _race_limit(course, folder):
    with LocalK2() as k2:
        stream, count, end_ms = k2.add_stream("orders"), course.records, k2.now_ms() - 60_000
        samples = list(week_of_orders(997, end_ms))
        stream.fill(count, samples, end_ms - 20 * count, end_ms, disorder_ms=3000, numbered=True)
        k2.switches.latency, k2.switches.mbit, k2.switches.read_seconds = 0.05, course.mbit, 0.5
        since_ms = k2.now_ms() - course.last_ms if course.last_ms else 0
        env, since = _env(k2, folder), ["--since", iso(since_ms)] * bool(since_ms)
        seconds, megabytes = _seconds_and_megabytes(
            [*K2TUI, "replay", "-s", "orders", "--json", *since], env, folder / "ours"
        )

        wanted = range(count)
        if since_ms:
            last = stream.records(count - course.last_ms // 20 - 1000, count)
            wanted = [int(headers["seq"]) for stamp, _, headers in last if stamp >= since_ms]
        with (folder / "ours").open("rb") as lines:
            places = [int(_SEQ.search(line)[1]) for line in lines]
        is_right = places == list(wanted) and not stream.names()
        # A skipped batch holds one of 128 leases for a new connection, a consume and an ack.
        skipping = wanted[0] / 10_000 / 128 * (0.5 + 4 * 0.05)
        limit = skipping + len(wanted) * _wire_bytes(stream.records(0, 997)) * 8 / course.mbit / 1e6 + 0.5
        print(
            f"{course.name:<40}{count:>11,}{limit:>8.1f} s{seconds:>7.1f} s{seconds / limit:>7.2f}x"
            f"{_MOST_TIMES_THE_LIMIT:>7g}x{megabytes:>5.0f} MB of {course.most_mb}"
            f"{'' if is_right else '  WRONG OUTPUT'}",
            flush=True,
        )
        is_met = is_right and seconds <= _MOST_TIMES_THE_LIMIT * limit and megabytes <= course.most_mb
        if not since_ms:
            return is_met

        create = [*K2TUI, "subs", "create", "placed", "--start", iso(since_ms), "-s", "orders"]
        placing, _ = _seconds_and_megabytes(create, env, folder / "ours")
        is_placed = stream.lag("placed") == count - wanted[0]
    print(
        f"{'  subs create --start, beside that replay':<51}{seconds:>8.1f} s{placing:>7.1f} s"
        f"{placing / seconds:>7.2f}x{_MOST_TIMES_THE_REPLAY:>7g}x{'' if is_placed else '  WRONG PLACE'}",
        flush=True,
    )
    return is_met and is_placed and placing <= _MOST_TIMES_THE_REPLAY * seconds


def _wire_bytes(records):
    """Returns the mean size of a record in a reply."""
    sent = [
        {"timestamp_ms": at, "content": b64encode(data).decode(), "headers": headers}
        for at, data, headers in records
    ]
    return len(json.dumps(sent, separators=(",", ":"))) / len(sent)


def _race(course, folder):
    with LocalK2() as k2:
        stream = k2.add_stream("orders", week_of_orders(course.records, k2.now_ms() - 60_000))
        k2.switches.latency, k2.switches.mbit = course.latency, course.mbit
        since_ms = k2.now_ms() - course.last_ms if course.last_ms else 0
        env = _env(k2, folder)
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
        results = [_race(course, Path(folder)) for course in COURSES]
        print(f"\n{'course':<40}{'records':>11}{'limit':>10}{'k2tui':>9}{'ratio':>8}{'target':>8}  memory")
        return all(results + [_race_limit(course, Path(folder)) for course in LARGE_COURSES])
