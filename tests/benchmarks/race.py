"""`replay --json` beside a Node reader that uses k2kit's method, and beside the least time that K2 allows.

The baseline is our own program: one worker, 1,000 records a batch, and one write a record. The outputs must
be identical. Times are of the whole process: the median of three runs for k2tui, and one for the baseline. On
a slow link the baseline would take minutes, so it is timed on 100,000 records, and that time is scaled up.

On a stream that fills an account it would take hours. There, and at K2's measured times, k2tui is set beside
the least time that the link and K2's 128 leases allow.

A command runs as one process while the network limits it. Once that process is busy for three quarters of the
time, it shares the batches with one worker of 45 MB. Memory is that of both, with shared pages counted once.
A merge takes more: up to 180 MB for two streams, and about twice that for twenty.
"""

import json
import re
from base64 import b64encode
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import median

from k2tui.emulator import LocalK2
from k2tui.units import iso
from tests.benchmarks.costs import command_cost, program_cost
from tests.benchmarks.report import Row

_WEEK_MS = 7 * 86_400_000
_SEQ = re.compile(rb'"seq":"([0-9]+)"')
_TOWNS = ["Porto", "Malmö", "Łódź", "大阪", "Accra"]
_BASELINE = Path(__file__).with_name("baseline.mjs")
_SLOW_BASELINE_RECORDS = 100_000
_DIFFERENT_ORDERS = 20_000  # more than fit in a batch
_BATCH_RECORDS, _LEASES = 10_000, 128
_K2_TIMES = {"latency": 0.04, "read_seconds": 0.6, "record_seconds": 1e-4, "reserves": True, "chunked": True}
_SLOW_READS = {"latency": 0.05, "read_seconds": 0.5}


@dataclass(frozen=True)
class Course:
    """A week of records. The target and the limit are in times the baseline's speed."""

    name: str
    records: int
    target: float
    limit: float
    latency: float = 0
    mbit: float = 0
    grep: str = ""
    last_ms: int = 0


COURSES = [
    Course("Loopback", 1_000_000, target=3.5, limit=2),
    Course("Loopback, --grep", 1_000_000, target=2.2, limit=1.3, grep="part-7777"),
    Course("50 ms a request", 300_000, target=13, limit=8, latency=0.05),
    Course("The last 2 h, 100 Mbit/s", 1_000_000, 45, limit=25, latency=0.05, mbit=100, last_ms=7_200_000),
]


@dataclass(frozen=True)
class BoundCourse:
    """The target and the limit are in times the least that the link and the leases allow."""

    name: str
    records: int
    apart_ms: int
    switches: dict
    target: float
    limit: float
    most_mb: int
    last_ms: int = 0


BOUND_COURSES = [
    BoundCourse("Measured", 1_000_000, 600, _K2_TIMES | {"mbit": 100}, 1.4, 2.5, 150, last_ms=7_200_000),
    BoundCourse("Full", 30_000_000, 20, _SLOW_READS | {"mbit": 100}, 1.5, 2.2, 150, last_ms=900_000),
    BoundCourse("Busy", 2_000_000, 20, _SLOW_READS | {"mbit": 1000}, 1.5, 2.5, 250),
]


def _order(random, number):
    order = {
        "order": number,
        "total": random.randrange(99_999) / 100,
        "buyer": {"id": f"b{random.randrange(10**6)}", "town": random.choice(_TOWNS)},
        "lines": [{"part": f"part-{random.randrange(10**4)}", "count": n} for n in (1, 2, 3)],
        "session": random.randbytes(24).hex(),
        "remark": "ring twice, and then wait",
    }
    if number % 100 == 0:
        return b"\xfe" + random.randbytes(200)
    return json.dumps(order, ensure_ascii=False, separators=(",", ":")).encode()


def week_of_orders(count, end_ms):
    """About 300 bytes and three headers each, one in a hundred binary, and some stamped seconds late."""
    random, stamp = Random(count), 0
    contents = [_order(random, number) for number in range(min(count, _DIFFERENT_ORDERS))]
    for number, content in zip(range(count), cycle(contents)):
        if not stamp or random.random() < 0.01:
            stamp = end_ms - _WEEK_MS * (count - number) // count - random.choice([0, 0, 0, 3000])
        identity = random.randbytes(16).hex()
        yield (
            stamp,
            content,
            {"event-type": "order.placed", "shop": f"shop-{number % 9}", "k2kit-id": identity},
        )


def _set(k2, switches):
    for name, value in switches.items():
        setattr(k2.switches, name, value)


def _replay(k2, *options, since_ms=0):
    if since_ms:
        options += ("--since", iso(since_ms))
    return command_cost("replay", "-s", "orders", "--json", *options, env=k2.env())


def _race(course, scale):
    count = round(course.records * scale)
    with LocalK2() as k2:
        end_ms = k2.now_ms() - 60_000
        stream = k2.add_stream("orders", week_of_orders(count, end_ms))
        since_ms = k2.now_ms() - course.last_ms if course.last_ms else 0

        def run_baseline(source):
            return program_cost(["node", _BASELINE, k2.endpoint(source), k2.token, since_ms, course.grep])

        baseline = run_baseline(stream)
        baseline_seconds, all_bytes = baseline.seconds, k2.audit.bytes_sent
        if course.latency:
            fewer = min(count, _SLOW_BASELINE_RECORDS)
            shorter = k2.add_stream("shorter", week_of_orders(fewer, end_ms))
            _set(k2, {"latency": course.latency, "mbit": course.mbit})
            baseline_seconds = run_baseline(shorter).seconds * count / fewer

        bytes_before, times = k2.audit.bytes_sent, []
        for _ in range(3):
            ours = _replay(k2, *(["--grep", course.grep] if course.grep else []), since_ms=since_ms)
            assert ours.output == baseline.output, "The outputs differ."
            times.append(ours.seconds)
        assert not stream.names()
        share = (k2.audit.bytes_sent - bytes_before) / 3 / all_bytes
    yield Row(
        f"{course.name}, in times the baseline's speed",
        baseline_seconds / median(times),
        "times",
        course.target,
        course.limit,
        at_least=True,
        cpu_seconds=ours.cpu_seconds,
        note=f"{median(times):.2f} s, and the baseline {baseline_seconds:.1f} s",
    )
    if since_ms:
        yield Row("  Its share of the baseline's bytes", 100 * share, "%", target=10, limit=10)


def _least_seconds(k2, skipped, wanted, record_bytes):
    """A skipped batch holds a lease for a new connection, a consume and an ack."""
    switches = k2.switches
    consume = switches.read_seconds + _BATCH_RECORDS * switches.record_seconds
    rounds = max(skipped / _BATCH_RECORDS / _LEASES, 1) if skipped else 0
    return (
        rounds * (consume + 4 * switches.latency) + consume + wanted * record_bytes * 8 / switches.mbit / 1e6
    )


def _race_bound(course, scale):
    count = round(course.records * scale)
    with LocalK2() as k2:
        stream, end_ms = k2.add_stream("orders"), k2.now_ms() - 60_000
        samples, apart_ms = list(week_of_orders(997, end_ms)), min(course.apart_ms, _WEEK_MS // count)
        stream.fill(count, samples, end_ms - apart_ms * count, end_ms, disorder_ms=3000, numbered=True)
        _set(k2, course.switches)
        since_ms = k2.now_ms() - course.last_ms if course.last_ms else 0
        ours = _replay(k2, since_ms=since_ms)

        wanted = range(count)
        if since_ms:
            last = stream.records(max(count - course.last_ms // apart_ms - 1000, 0), count)
            wanted = [int(headers["seq"]) for stamp, _, headers in last if stamp >= since_ms]
        assert [int(found[1]) for found in _SEQ.finditer(ours.output)] == list(wanted)
        assert not stream.names()
        least = _least_seconds(k2, wanted[0], len(wanted), _wire_bytes(stream.records(0, 997)))
        what, note = (
            f"{course.name}, in times the least",
            f"{ours.seconds:.1f} s, and the least {least:.1f} s",
        )
        yield Row(what, ours.seconds / least, "times", course.target, course.limit, note=note)
        yield Row("  Its memory", ours.megabytes, "MB", course.most_mb, limit=1.5 * course.most_mb)


def _small_replay():
    with LocalK2() as k2:
        k2.add_stream("orders", week_of_orders(50, k2.now_ms()))
        _set(k2, _K2_TIMES)
        costs = [_replay(k2) for _ in range(3)]
    assert all(cost.output.count(b"\n") == 50 for cost in costs)
    return Row("50 records at K2's times", median(cost.seconds for cost in costs), "s", target=2, limit=4)


def _wire_bytes(records):
    """Returns the mean size of a record in a reply."""
    sent = [
        {"timestamp_ms": at, "content": b64encode(data).decode(), "headers": headers}
        for at, data, headers in records
    ]
    return len(json.dumps(sent, separators=(",", ":"))) / len(sent)


def rows(scale):
    for course in COURSES:
        yield from _race(course, scale)
    for course in BOUND_COURSES:
        yield from _race_bound(course, scale)
    yield _small_replay()
