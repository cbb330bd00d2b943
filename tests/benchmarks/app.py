"""Times the real app from outside, by the keys that go into its terminal and the text that comes out.

`python -m tests.benchmarks.app 0.1` is a short run on a tenth of the records, with targets scaled to suit.
"""

import json
import shutil
import subprocess
import sys
import time
from random import Random
from statistics import median, quantiles
from typing import NamedTuple

from tests.benchmarks.loads import RARE_WORD, Watched, add_stream, distant_k2, flood, samples, store

RECORDS = 10_000_000

JSON_FILTER, _JQ_FILTER = ".amount>=990", "select(.amount >= 990)"
_AMOUNTS = [json.loads(content)["amount"] for _, content, _ in samples("300 B")]
SAMPLES = len(_AMOUNTS)
JSON_MATCHES = sum(amount >= 990 for amount in _AMOUNTS)
_NUMBER = "([0-9][0-9,]*)"
_FILTERED = f"Records ─ {_NUMBER} of {_NUMBER} "
SELECTED = "▸ ([-0-9]{10}T[0-9:.]{12}Z)"  # the time of the row under the cursor
PAGE_DOWN, _CLEAR = "\x1b[6~", "\x15"


class Row(NamedTuple):
    what: str
    figure: float
    unit: str
    target: float
    cpu_seconds: float | None = None  # of the app and its workers
    at_least: bool = False

    @property
    def met(self):
        return self.figure >= self.target if self.at_least else self.figure <= self.target

    def __str__(self):
        figure = f"{self.figure:,.{0 if self.figure >= 20 else 2}f} {self.unit}"
        target = f"{'≥' if self.at_least else '≤'} {self.target:,g}"
        cpu = "" if self.cpu_seconds is None else f"{self.cpu_seconds:.1f}"
        return f"{self.what:<44}{figure:>18}{target:>11}{cpu:>7}  {'' if self.met else 'MISSED'}"


def report(rows):
    """Prints each row as it is measured, and returns whether all met their targets."""
    met = True
    for row in rows:
        print(row, flush=True)
        met &= row.met
    return met


def _number(text):
    return int(text.replace(",", ""))


def timed_filter(app, text, accept):
    """The seconds and CPU seconds from pasting `text` until `accept(matches)`, once the app is at rest."""
    app.rest(0.2)
    app.type(_CLEAR)
    app.rest(1)
    cpu = app.cpu_seconds()
    seconds = app.seconds_for(f"\x1b[200~{text}\x1b[201~", _FILTERED, lambda found: accept(_number(found[1])))
    return seconds, app.cpu_seconds() - cpu


def _replay_and_search(call, env, count):
    """Its rows, and the app, which knows its memory."""
    call(add_stream, "orders", "300 B", count)
    rounds, share = count // SAMPLES, count / RECORDS
    with Watched(["-s", "orders", "--replay"], env) as app:
        app.until("Records")
        started, cpu = time.perf_counter(), app.cpu_seconds()
        app.until(f"Records ─ {count:,} ")
        rate, cpu = count / (time.perf_counter() - started), app.cpu_seconds() - cpu
        app.type("/")
        text, text_cpu = timed_filter(app, RARE_WORD, lambda matches: matches == rounds)
        field, field_cpu = timed_filter(app, JSON_FILTER, lambda matches: matches == rounds * JSON_MATCHES)
        first = [
            timed_filter(app, city, lambda matches: matches > 48)[0] for city in ("lisbon", "porto", "paris")
        ]
    return app, [
        Row("Replay into the capture", rate, "records/s", 400_000, cpu, at_least=True),
        Row("First screen of matches, worst of 3", max(first) * 1000, "ms", 100),
        Row("Full text scan", text, "s", 3 * share, text_cpu),
        Row("Full JSON field scan", field, "s", 5 * share, field_cpu),
        Row("The JSON filter beside jq", _jq_seconds(count) / field, "times", 15, at_least=True),
    ]


def _jq_seconds(count):
    """On the contents alone, which spares jq the envelope. Its time for a tenth is multiplied by ten."""
    if not shutil.which("jq"):
        print("jq is not installed, so its row cannot be met.")
        return 0
    rounds = max(count // SAMPLES // 10, 1)
    lines = b"".join(content + b"\n" for _, content, _ in samples("300 B")) * rounds
    started = time.perf_counter()
    output = subprocess.run(["jq", "-c", _JQ_FILTER], input=lines, capture_output=True, check=True).stdout
    seconds = time.perf_counter() - started
    assert output.count(b"\n") == rounds * JSON_MATCHES
    return seconds * count / (rounds * SAMPLES)


def _keys(env, count):
    """Pages down through the matches of a filter for as long as the replay lasts."""
    random, times, selected = Random(1), [], ""

    def has_moved(found):
        nonlocal selected
        before, selected = selected, max(selected, found[1])
        return selected > before

    with Watched(["-s", "orders", "--replay", "-f", ".amount>=500"], env) as app:
        app.until(_FILTERED, lambda found: _number(found[1]) > 1000)
        app.seconds_for("g", " 1 / ")
        app.rest(0.2)
        app.seconds_for("j", SELECTED, has_moved)
        while app.captured < count or len(times) < 20:
            times.append(1000 * app.seconds_for(PAGE_DOWN, SELECTED, has_moved))
            app.rest(random.uniform(0.02, 0.08))
    return app, [
        Row(f"Key to frame, p95 of {len(times)}", quantiles(times, n=20)[-1], "ms", 25),
        Row("Key to frame, worst", max(times), "ms", 50),
    ]


def _tail(call, env, seconds):
    """The lag is how long ago the newest match on screen was stored."""
    call(add_stream, "busy")
    random, waits, lags, rounds = Random(1), [], [], 10 * seconds
    with Watched(["-s", "busy"], env) as app:
        app.until("quiet")
        for number in range(5):
            app.rest(random.uniform(2, 2.5))  # until the polls are at their slowest
            started = time.perf_counter()
            call(store, "busy", b"knock-%d" % number)
            app.until(f"knock-{number}")
            waits.append(time.perf_counter() - started)
        app.type("/")
        timed_filter(app, JSON_FILTER, lambda matches: True)
        call(flood, "busy", rounds)
        started, cpu, shown = time.perf_counter(), app.cpu_seconds(), 0
        while shown < rounds:
            shown = _number(app.until(_FILTERED)[1]) / JSON_MATCHES
            lags.append(time.perf_counter() - started - (shown - 1) / 10)
        cpu = app.cpu_seconds() - cpu
    third = len(lags) // 3
    growth = median(lags[-third:]) - median(lags[:third])
    return [
        Row(f"Tail at 30 MB/s: growth of its lag in {seconds} s", growth, "s", 0.25, cpu),
        Row("Quiet stream, stored to on screen, worst of 5", max(waits) * 1000, "ms", 1000),
    ]


def _first_frame(env):
    with Watched(["-s", "orders"], env) as app:
        app.until("Records")
        return time.perf_counter() - app.started, app.cpu_seconds()


def _rows(scale):
    count = max(round(RECORDS * scale / SAMPLES / 10), 1) * 10 * SAMPLES
    print(f"{count:,} records of 300 bytes, in a terminal of 160x48")
    print(f"{'':<44}{'measured':>18}{'target':>11}{'CPU s':>7}")
    with distant_k2() as (call, env):
        small, _ = _replay_and_search(call, env, count // 10)
        large, rows = _replay_and_search(call, env, count)
        yield from rows
        paged, rows = _keys(env, count)
        yield from rows
        yield Row("Memory of the app", max(large.app_bytes, paged.app_bytes) / 1e6, "MB", 120)
        yield Row("Memory of all its processes", max(large.all_bytes, paged.all_bytes) / 1e6, "MB", 300)
        yield Row(
            "That memory beside a tenth of the records", large.all_bytes / small.all_bytes, "times", 1.15
        )
        yield from _tail(call, env, max(round(20 * scale), 4))
        seconds, cpu = sorted(_first_frame(env) for _ in range(5))[2]
        yield Row("Start to first frame, median of 5", seconds * 1000, "ms", 400, cpu)


def run(scale=1.0) -> bool:
    return report(_rows(scale))


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:])))
