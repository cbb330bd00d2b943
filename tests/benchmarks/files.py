"""Questions on a file of a million lines, beside DuckDB and jq.

The NDJSON is 240 MB, and DuckDB reads it with `read_json`. jq prints two fields of as many saved records.
Times are of the whole process, and the best of three runs, apart from one run on the saved records.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from statistics import quantiles
from tempfile import TemporaryDirectory

from k2tui.capture import encode_lines
from k2tui.model import Record
from k2tui.units import iso
from tests.benchmarks.costs import best_costs, command_cost, program_cost
from tests.benchmarks.loads import samples
from tests.benchmarks.report import Row
from tests.support.command import K2TUI

_LINES = 1_000_000
_ROUNDS = 3
_STATUSES = [200] * 45 + [201, 301, 404, 500, 503]
_DUCKDB = "import duckdb, json, sys; print(json.dumps(duckdb.execute(sys.argv[1], sys.argv[2:]).fetchall()))"
_PYTHON = "import k2tui, sys; print(int(k2tui.read(files=sys.argv[1:]).count('status>=500')))"
_P95 = "select {group}, quantile_cont({number}, 0.95) as p95 from {table} group by all"
_TARGETS_AND_LIMITS = {  # in times DuckDB's
    "--count": (2, 4),
    "--top": (2.5, 5),
    "sql": (3.5, 9),
    "k2tui.read": (None, 9),
}


def _write_log(path, count):
    """Returns how many lines have each status."""
    random = Random(1)
    statuses = random.choices(_STATUSES, k=count)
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


def _percentiles(cost, group):
    return {row[group]: round(row["p95"], 6) for row in map(json.loads, cost.output.splitlines())}


def _beside_duckdb(path, count):
    statuses = _write_log(path, count)
    duckdb, replay = [sys.executable, "-c", _DUCKDB], [*K2TUI, "replay", "--file", path]
    p95 = _P95.format(group="path", number="ms", table="{}")
    peer_queries = {
        "--count": "select count(*) from read_json(?) where status >= 500",
        "--top": "select status, count(*) from read_json(?) group by all",
        "sql": p95.format("read_json(?)"),
    }
    commands = {
        "--count": [*replay, "-f", "status>=500", "--count"],
        "--top": [*replay, "--top", "status", "--json"],
        "sql": [*K2TUI, "sql", p95.format("records"), "--file", path, "--json"],
        "k2tui.read": [sys.executable, "-c", _PYTHON, path],
    }
    commands |= {f"DuckDB {name}": [*duckdb, query, path] for name, query in peer_queries.items()}
    costs = best_costs(commands, _ROUNDS)
    costs["DuckDB k2tui.read"] = costs["DuckDB --count"]

    assert int(costs["--count"].output) == int(costs["k2tui.read"].output) == statuses[500] + statuses[503]
    top = map(json.loads, costs["--top"].output.splitlines())
    assert {int(row["value"]): row["total"] for row in top if "total" in row} == statuses
    expected = {group: round(p95, 6) for group, p95 in json.loads(costs["DuckDB sql"].output)}
    assert _percentiles(costs["sql"], "path") == expected

    for name, (target, limit) in _TARGETS_AND_LIMITS.items():
        ours, theirs = costs[name], costs[f"DuckDB {name}"]
        ratio, note = (
            ours.seconds / theirs.seconds,
            f"{ours.seconds:.2f} s, and DuckDB {theirs.seconds:.2f} s",
        )
        yield Row(
            f"{name}, in times DuckDB's time",
            ratio,
            "times",
            target,
            limit,
            cpu_seconds=ours.cpu_seconds,
            note=note,
        )


def _beside_jq(path, count):
    records = [Record(1_790_000_000_000, content, headers) for _, content, headers in samples("300 B")]
    lines = encode_lines(records)
    with path.open("wb") as file:
        file.writelines([lines] * max(count // len(records), 1))
    query = _P95.format(group="city", number="amount", table="records")
    ours = command_cost("sql", query, "--file", path, "--json")
    theirs = program_cost(["jq", "-c", ".content | fromjson | [.city, .amount]", path])

    amounts = defaultdict(list)
    for city, amount in map(json.loads, theirs.output.splitlines()):
        amounts[city].append(amount)
    expected = {city: round(quantiles(own, n=20, method="inclusive")[-1], 6) for city, own in amounts.items()}
    assert _percentiles(ours, "city") == expected

    yield Row(
        "sql on saved records, in times jq's speed",
        theirs.seconds / ours.seconds,
        "times",
        target=5,
        limit=1.5,
        at_least=True,
        cpu_seconds=ours.cpu_seconds,
        note=f"{ours.seconds:.2f} s, and jq {theirs.seconds:.2f} s",
    )


def rows(scale):
    count = max(round(_LINES * scale), 1000)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "requests.ndjson"
        yield from _beside_duckdb(path, count)
        yield from _beside_jq(path, count)
