"""Times SQL: the command beside jq on a saved file, and the app's first and later queries on a large capture.

`python -m tests.benchmarks.sql 0.1` is a short run on a tenth of the records, with targets scaled to suit.
"""

import itertools
import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import psutil

from k2tui.capture import encode_lines
from k2tui.model import Record
from tests.benchmarks.app import RECORDS, Row
from tests.benchmarks.loads import Watched, add_stream, distant_k2, samples
from tests.support.command import K2TUI

_FILE_RECORDS = 1_000_000
_PERCENTILES = "select city, quantile_cont(amount, 0.95) as p95 from records group by all"
_OTHER_SHAPES = {"50 B": 1_000_000, "gzip": 300_000, "900 kB": 400}
_LATER = (
    "select city, quantile_cont(amount, 0.95) from orders group by all",
    'select time_bucket(interval 1 hour, _time), "event-type", sum(amount) from orders group by all',
    "select customer.id, count(*) n from orders group by all order by n desc limit 5",
    "select count(*) from orders a where not exists (from orders b where b.id = a.id and b.amount > 990)",
)
_SPILLING = "select max(n) from (select row_number() over (order by trace, note) n from orders)"
_MARKERS = itertools.count()


def _saved_file(folder, shape, count):
    """The path, and what plain Python makes the percentiles."""
    records = [Record(1_790_000_000_000, content, headers) for _, content, headers in samples(shape)]
    path, lines, rounds = Path(folder) / "orders.ndjson", encode_lines(records), max(count // len(records), 1)
    with path.open("wb") as file:
        for _ in range(rounds):
            file.write(lines)
    amounts = defaultdict(list)
    for _, content, _ in samples("300 B" if shape == "gzip" else shape):
        order = json.loads(content)
        amounts[order["city"]] += [order["amount"]] * rounds
    return path, {
        city: quantiles(values * (1 + (len(values) < 2)), n=20, method="inclusive")[-1]
        for city, values in amounts.items()
    }


def _timed(command, **options):
    """The seconds that a command takes, the most memory of all its processes, and its output."""
    started, most = time.perf_counter(), 0
    with psutil.Popen(command, **options) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=0.1)
                return time.perf_counter() - started, most, output
            except subprocess.TimeoutExpired:
                most = max(most, sum(map(_resident, [process, *process.children()])))


def _resident(process):
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _command(folder, shape, count, env):
    path, expected = _saved_file(folder, shape, count)
    command = [*K2TUI, "sql", _PERCENTILES, "--file", path, "--json"]
    seconds, most, output = _timed(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    found = {row["city"]: row["p95"] for row in map(json.loads, output.splitlines())}
    assert found.keys() == expected.keys()
    assert all(abs(found[city] - expected[city]) < 1e-6 for city in found)
    return path, seconds, most


def _file_rows(scale, env):
    with TemporaryDirectory() as folder:
        path, seconds, most = _command(folder, "300 B", int(_FILE_RECORDS * scale), env)
        jq_seconds = 0
        if shutil.which("jq"):
            jq = ["jq", "-c", ".content | fromjson | [.city, .amount]", path]
            jq_seconds = _timed(jq, stdout=subprocess.DEVNULL)[0]
        print(f"A file of {int(_FILE_RECORDS * scale):,}: k2tui sql {seconds:.2f} s, jq {jq_seconds:.2f} s")
        yield Row("A grouped percentile beside jq", jq_seconds / seconds, "times", 3, at_least=True)
        for shape, count in _OTHER_SHAPES.items():
            _, seconds, its_most = _command(folder, shape, int(count * scale), env)
            print(f"The same on {int(count * scale):,} records of {shape}: {seconds:.2f} s")
            most = max(most, its_most)
        yield Row("Memory of the command's processes", most / 1e6, "MB", 1000)


def _ask(app, query):
    """The seconds from the paste of a query to its rows."""
    marker = f"answer{next(_MARKERS)}"
    keys = f":\x1b[200~select '{marker}', {query.removeprefix('select ')}\x1b[201~\r"
    return app.seconds_for(keys, f"▸{marker}")


def _seconds_until_idle(app):
    started, before = time.perf_counter(), 0
    while (spent := app.cpu_seconds()) > before + 0.25:
        before = spent
        app.rest(0.5)
    return time.perf_counter() - started - 0.5


def _app_rows(call, env, scale):
    count = max(int(RECORDS * scale) // 10_000, 1) * 10_000
    call(add_stream, "orders", "300 B", count)
    with Watched(["-s", "orders", "--replay"], env) as app:
        app.until(f"Records ─ {count:,} ")
        _seconds_until_idle(app)
        cpu = app.cpu_seconds()
        first = _ask(app, _LATER[0])
        yield Row(f"First query on {count:,} records", first, "s", 19 * scale + 1, app.cpu_seconds() - cpu)
        print(f"The other fields were loaded {_seconds_until_idle(app):.1f} s later, with the screen free")
        later = [_ask(app, query) for query in _LATER]
        print("Later queries:", ", ".join(f"{seconds:.2f} s" for seconds in later))
        yield Row(f"A later query, worst of {len(later)}", max(later), "s", 1)
        app.seconds_for(f":\x1b[200~{_SPILLING} -- \x1b[201~\r", "Running")
        keys = []
        for letter in "QWZXJKVYHUGFPBDNMOAI":
            keys.append(1000 * app.seconds_for(letter, letter))
            app.rest(0.05)
        yield Row("Key to frame while a query runs, p95", quantiles(keys, n=20)[-1], "ms", 25)
        _seconds_until_idle(app)
    yield Row("Memory of all processes, with a full sort", app.all_bytes / 1e6, "MB", 1000)


def run(scale=1.0) -> bool:
    met = True
    with distant_k2() as (call, env):
        for rows in (_file_rows(scale, env), _app_rows(call, env, scale)):
            for row in rows:
                print(row, flush=True)
                met &= row.met
    return met


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:])))
