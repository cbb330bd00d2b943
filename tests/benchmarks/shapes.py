"""Each feature on small, large, gzip and 900 kB records, as a command, in the app, in Python and by MCP.

The records are in two streams. A command's time includes its start and its download, as does the first
question in Python and by MCP, whose server masks. The results are checked. A job has one limit for all
shapes, so one that is far slower on some shape stands out.
"""

import asyncio
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from mcp import Client, StdioServerParameters

import k2tui
from tests.benchmarks.costs import command_cost, measured
from tests.benchmarks.loads import (
    CITIES,
    INCIDENT,
    TRAIL,
    Watched,
    add_stream,
    distant_k2,
    length,
    matches_among,
    pasted,
    trail_id,
)
from tests.benchmarks.report import Row
from tests.benchmarks.screen_text import CLEAR_FILTER, CLEAR_LINE, ESCAPE, EXPLAINED, WHOLE, new_filter
from tests.support.command import K2TUI

USUAL_RECORDS = {"50 B": 50_000, "gzip": 30_000, "900 kB": 32, "300 B": 50_000}

_TARGET_SECONDS = 3
_LIMIT_SECONDS = 6
_LONGER_LIMITS = {"changes": 12, "app: what changed": 12, "follow": 10, "app: follow": 10}

_STREAMS = ("orders", "payments")
_SOURCE = ("-s", "orders", "-s", "payments", "--since", "7d")
_FILTER = "amount>=500"
_QUERY = "select city, count(*) as n, quantile_cont(amount, 0.95) as p95 from records group by all"
_FEWEST_TO_JUDGE = 10_000  # `changes` may call fewer too sparse
_ANY_CITY = "|".join(CITIES)


class _Expected:
    """The right answers for two streams with `count` records in all."""

    def __init__(self, shape, count):
        self.count = count
        self.matches = 2 * matches_among(count // 2, shape, lambda order: order["amount"] >= 500)
        self.has_change = count >= _FEWEST_TO_JUDGE

    def check_changes(self, rows):
        assert INCIDENT["producer"] in json.dumps(rows) or not self.has_change, rows

    def check_query(self, rows):
        assert sum(row["n"] for row in rows) == self.count, rows


def _objects(cost):
    return [json.loads(line) for line in cost.output.splitlines()]


def _commands(call, env, expected, folder):
    def replay(*options):
        return command_cost("replay", *_SOURCE, *options, env=env)

    yield "replay --json", (cost := replay("--json"))
    assert cost.output.count(b"\n") == expected.count
    yield "replay -f -o csv", (cost := replay("-f", _FILTER, "-o", "csv", "--columns", "city,amount"))
    assert cost.output.count(b"\n") == expected.matches + 1
    yield "replay --mask --json", (cost := replay("--mask", "--json"))
    assert cost.output.count(b"\n") == expected.count
    yield "changes", (cost := command_cost("changes", *_SOURCE, "--json", env=env))
    expected.check_changes(_objects(cost))
    yield "follow", (cost := command_cost("follow", trail_id("orders"), *_SOURCE, "--json", env=env))
    assert len(_objects(cost)) == len(TRAIL)
    yield "sql", (cost := command_cost("sql", _QUERY, *_SOURCE, "--json", env=env))
    expected.check_query(_objects(cost))

    (folder / "saved").write_bytes(command_cost("replay", "-s", "payments", "--json", env=env).output)
    call(add_stream, "sink")
    yield "produce --file", command_cost("produce", "-s", "sink", "--file", folder / "saved", env=env)
    yield "redrive", command_cost("redrive", "-s", "orders", "--to", "sink", "--yes", env=env)
    assert call(length, "sink") == expected.count


def _python(env, expected):
    with patch.dict(os.environ, env), measured() as cost:
        records = k2tui.read(*_STREAMS, since="7d")
        assert records.count(_FILTER) == expected.matches
    with records:
        yield "Python: first question", cost
        with measured() as cost:
            top = records.top("city")
        assert sum(row["total"] for row in top.rows) == expected.count
        yield "Python: second question", cost


async def _mcp(env, expected):
    costs = {}
    arguments = [*K2TUI[1:], "mcp", *_SOURCE[:4]]
    async with Client(
        StdioServerParameters(command=K2TUI[0], args=arguments, env=os.environ | env)
    ) as client:

        async def ask(job, tool, **arguments):
            with measured() as costs[job]:
                result = await client.call_tool(tool, {"since": "7d", **arguments})
            assert not result.is_error, result
            return json.loads(result.content[0].text)

        counted = await ask("MCP: first question", "count", filter=_FILTER)
        assert counted["rows"][0]["count"] == expected.matches
        top = await ask("MCP: second question", "top", field="city")
        assert sum(row["total"] for row in top["rows"]) == expected.count
        assert top["downloaded"].startswith("0 records")
    return costs


def _app(env, expected, folder):
    count, matches = f"{expected.count:,}", f"{expected.matches:,}"
    saved = folder / "investigation.ndjson.zst"
    with Watched([*_SOURCE[:4], "--replay"], env) as app:

        def cost_of(keys, shown):
            app.rest(0.1)
            with measured() as cost:
                app.seconds_for(keys, shown)
            return cost

        with measured() as cost:
            app.until(f"Records ─ {count} ")
        yield "app: start and read", cost
        yield "app: what changed", cost_of("W", f"changes? in 2 streams.*? records{WHOLE}|Nothing could be")
        yield "app: filter", cost_of(ESCAPE + new_filter(_FILTER), f"Records ─ {matches} of {count} ")
        yield "app: W on the filter", cost_of("W", EXPLAINED + WHOLE)
        yield "app: fields", cost_of(ESCAPE + "#", f"fields.*? in .*?{matches} matches.*?{WHOLE}")
        yield "app: top values", cost_of("note\r", f"values? in {matches} matches.*?{WHOLE}")
        yield "app: patterns", cost_of("p", f"patterns? in {matches} records{WHOLE}")
        app.seconds_for(ESCAPE, "values? in ")
        app.seconds_for(ESCAPE, "fields.*? in ")
        app.seconds_for(ESCAPE + CLEAR_FILTER, f"Records ─ {count} ")
        app.seconds_for(new_filter(trail_id("orders")), f"Records ─ 2 of {count} ")
        yield "app: follow", cost_of("*", "Following 3 ids\\. ")
        app.seconds_for(CLEAR_FILTER, f"Records ─ {count} ")
        yield "app: X, and a filter", cost_of("X" + new_filter(_FILTER), f"Records ─ {matches} of {count} ")
        app.seconds_for(CLEAR_FILTER + "S", "Save the investigation")
        yield "app: save, masked", cost_of(f"\t{CLEAR_LINE}{pasted(saved)}\r", f"Saved {count} records")
        yield "app: first SQL query", cost_of(f":{pasted(_QUERY)}\r", f"▸({_ANY_CITY})")


def _costs(call, env, shape, count):
    for name in _STREAMS:
        call(add_stream, name, shape, count // 2)
    expected = _Expected(shape, count)
    with TemporaryDirectory() as folder:
        yield from _app(env, expected, Path(folder))
    yield from _python(env, expected)
    yield from asyncio.run(_mcp(env, expected)).items()
    with TemporaryDirectory() as folder:
        yield from _commands(call, env, expected, Path(folder))


def rows(scale):
    for shape, usual_count in USUAL_RECORDS.items():
        count = 2 * max(round(usual_count * scale / 2), len(TRAIL) + 1)
        print(f"{count:,} records of {shape}")
        with distant_k2() as (call, env):
            for job, cost in _costs(call, env, shape, count):
                limit = _LONGER_LIMITS.get(job, _LIMIT_SECONDS)
                note = f"{cost.megabytes:.0f} MB" if cost.megabytes else ""
                yield Row(
                    f"{shape}, {job}",
                    cost.seconds,
                    "s",
                    _TARGET_SECONDS,
                    limit,
                    cpu_seconds=cost.cpu_seconds,
                    note=note,
                )
