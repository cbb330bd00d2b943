"""Times an incident's questions over two streams, as commands and in the real app, on each shape of record.

As in `wide`, none may grow faster than its input.
`python -m tests.benchmarks.incident 0.2 gzip` is a short run on one shape.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.loads import Watched, add_stream, distant_k2
from tests.benchmarks.wide import FILTER, Cost, command_cost, compare_sizes

SHAPES = ("50 B", "300 B", "900 kB", "gzip")
MOST_MB = 1000  # SQL's limit

_STREAMS = ("-s", "orders", "-s", "payments")
_QUERY = "select city, quantile_cont(amount, 0.95) as p95 from records group by all"
_COMMANDS = {
    "merged --json": ["replay", "--json"],
    "-o decoded": ["replay", "-o", "decoded"],
    "-o content": ["replay", "-o", "content"],
    "-o csv": ["replay", "-o", "csv", "--columns", "city,amount,event-type"],
    "--top, of a number": ["replay", "--top", "amount"],
    "--describe": ["replay", "--describe"],
    "--explain": ["replay", "--explain", "-f", FILTER],
    "--patterns": ["replay", "--patterns", "note"],
    "a filter's hints": ["replay", "--count", "-f", "amuont=5"],
    "sql": ["sql", _QUERY],
}
_ESCAPE = "\x1b[27u"
_BUSY_CORES = 0.3  # an idle app, which redraws ten times a second, takes less
_LONGEST_PAUSE_S = 0.5  # between the steps of one answer, such as a sample and then a scan


def _paste(text):
    return f"\x1b[200~{text}\x1b[201~"


def _work(app, keys, shown):
    """Returns the cost from `keys` until the pattern `shown` has been drawn and the work is over."""
    app.rest(0.2)
    started, cpu = time.perf_counter(), app.cpu_seconds()
    app.seconds_for(keys, shown)
    ended, spent = time.perf_counter(), app.cpu_seconds()
    while time.perf_counter() < ended + _LONGEST_PAUSE_S:
        before = app.cpu_seconds()
        app.rest(0.1)
        if app.cpu_seconds() - before > 0.1 * _BUSY_CORES:
            ended, spent = time.perf_counter(), app.cpu_seconds()
    return Cost(ended - started, spent - cpu)


def _keys(env, count, folder):
    saved = folder / "saved.ndjson.zst"
    with Watched([*_STREAMS, "--replay"], env) as app:
        yield "app: read both", _work(app, "", f"Records ─ {count:,} ")
        yield "app: filter", _work(app, f"/{_paste(FILTER)}\r", f"[0-9] of {count:,} ")
        yield "app: #", _work(app, "#", "fields in [0-9,]+ matches")
        yield "app: distribution", _work(app, "amount\r", f"of {count:,} records")
        yield "app: chart of p95", _work(app, "i", "p95")
        app.seconds_for("#", "fields in")
        app.seconds_for("city\r", "Top values")
        yield "app: split by city", _work(app, "b", "Lisbon|Porto|Berlin|Paris|Madrid|Milan|Dublin|Warsaw")
        yield "app: W", _work(app, f"{_ESCAPE}W", "other record")
        app.seconds_for(f"{_ESCAPE}#", "fields in")
        app.seconds_for("note\r", "Top values")
        yield "app: patterns", _work(app, "p", "patterns? in")
        app.seconds_for(f"{_ESCAPE}S", "Save the investigation")
        yield "app: S", _work(app, f"\t\x15{_paste(saved)}\r", f"Saved {count:,} records")
        app.rest(0.2)
        cpu = app.cpu_seconds()  # `_work` would also wait for the fields that the query does not name
        seconds = app.seconds_for(
            f":{_paste(_QUERY)}\r", "▸(Lisbon|Porto|Berlin|Paris|Madrid|Milan|Dublin|Warsaw)"
        )
        yield "app: first SQL", Cost(seconds, app.cpu_seconds() - cpu, app.all_bytes / 1e6)
    with Watched(["open", saved], env) as app:
        yield "app: open what S saved", _work(app, "", f"[0-9] of {count:,} ")


def _costs(call, env, shape, count):
    for name in _STREAMS[1::2]:
        call(add_stream, name, shape, count // 2)
    costs = {name: command_cost(env, *arguments, *_STREAMS) for name, arguments in _COMMANDS.items()}
    with TemporaryDirectory() as folder:
        return costs | dict(_keys(env, count // 2 * 2, Path(folder)))


def run(scale=1.0, shapes=SHAPES) -> bool:
    with distant_k2() as (call, env):
        return compare_sizes(partial(_costs, call, env), scale, shapes, usual_runs=1, most_mb=MOST_MB)


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:2]), *filter(None, [sys.argv[2:]])))
