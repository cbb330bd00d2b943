"""Races `replay --file` against DuckDB on a million lines of NDJSON. Times are of the whole process."""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from k2tui.units import iso
from tests.support.command import K2TUI

_LINES = 1_000_000
_ROUNDS = 5
_STATUSES = [200] * 45 + [201, 301, 404, 500, 503]
_DUCKDB = """
import duckdb, sys
answer = duckdb.execute("select count(*) from read_json(?) where status >= 500", sys.argv[1:])
print(answer.fetchone()[0])
"""
_TARGETS = {"--count": 2, "--top": 2.5}  # times DuckDB's


def _write_log(path):
    """Returns how many lines have each status."""
    random = Random(1)
    statuses = random.choices(_STATUSES, k=_LINES)
    with path.open("w") as file:
        for number, status in enumerate(statuses):
            request = {
                "time": iso(1_790_000_000_000 + 3 * number),
                "level": "info",
                "method": random.choice(["GET", "POST"]),
                "path": f"/api/v1/items/{random.randrange(50)}",
                "status": status,
                "ms": round(random.expovariate(0.02), 1),
                "user": {"id": random.randrange(100_000), "country": random.choice(["DE", "PT", "US"])},
                "trace": random.randbytes(16).hex(),
                "msg": "request handled by the upstream service",
            }
            print(json.dumps(request, separators=(",", ":")), file=file)
    return Counter(statuses)


def _race(commands):
    """Runs the commands in turn, several times. Returns each one's best time and its output."""
    best, outputs = {}, {}
    for _ in range(_ROUNDS):
        for name, command in commands.items():
            started = time.perf_counter()
            outputs[name] = subprocess.run(command, capture_output=True, check=True).stdout
            seconds = time.perf_counter() - started
            best[name] = min(seconds, best.get(name, seconds))
    return best, outputs


def run():
    with TemporaryDirectory() as folder:
        path = Path(folder) / "requests.ndjson"
        statuses = _write_log(path)
        replay = [*K2TUI, "replay", "--file", path]
        seconds, outputs = _race(
            {
                "DuckDB": [sys.executable, "-c", _DUCKDB, path],
                "--count": [*replay, "-f", "status>=500", "--count"],
                "--top": [*replay, "--top", "status"],
            }
        )
    assert int(outputs["--count"]) == int(outputs["DuckDB"]) == statuses[500] + statuses[503]
    top_rows = [line.split() for line in outputs["--top"].splitlines()[1:]]
    assert {int(value): int(records) for value, records, _ in top_rows} == statuses
    print(f"DuckDB: {seconds['DuckDB']:.2f} s")
    ratios = {name: seconds[name] / seconds["DuckDB"] for name in _TARGETS}
    for name, target in _TARGETS.items():
        print(f"{name}: {seconds[name]:.2f} s, {ratios[name]:.1f}x DuckDB (target {target}x)")
    return all(ratios[name] <= target for name, target in _TARGETS.items())


if __name__ == "__main__":
    sys.exit(not run())
