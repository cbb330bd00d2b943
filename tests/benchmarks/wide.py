"""Times every other job on each shape of record, at a usual size and at ten times that.

None may grow faster than its input, and no command may pass 150 MB. Growth is judged by processor time,
which a busy machine disturbs less. `python -m tests.benchmarks.wide 0.2 gzip` is a short run on one shape.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from k2tui.capture import Capture, encode_lines
from k2tui.filters import Field, parse
from k2tui.model import Record
from k2tui.query import CapturedStream, FileFormat, Search, Selection, TopValues, Workers, export, load_file
from tests.benchmarks.loads import Watched, add_stream, distant_k2, length, samples
from tests.support.command import K2TUI
from tests.support.waiting import caught_up

USUAL_RECORDS = {"50 B": 100_000, "300 B": 100_000, "900 kB": 32, "gzip": 30_000, "32 headers": 20_000}
MOST_GROWTH = 12.5  # ten, and a quarter for noise
MOST_COMMAND_MB = 150
MOST_DEMO_SECONDS = 2

FILTER = ".amount>=500"
_USUAL_RUNS = 3  # processor time is counted in hundredths of a second, and some jobs take only a few


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float = 0


def _cpu_seconds():
    """Of this process, the commands that have ended, and the workers. The local K2 is left out."""
    workers = [each for each in psutil.Process().children() if each.cmdline()[-1].endswith("worker.py")]
    return sum(os.times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in workers)


def _bytes_used(process):
    """With its worker. Where the system can tell, a page that they share is counted once."""
    sizes = [each.memory_full_info() for each in (process, *process.children())]
    return sum(getattr(size, "pss", size.rss) for size in sizes)


def command_cost(env, *arguments, stdin=os.devnull):
    started, ended_before, most = time.perf_counter(), sum(os.times()[2:4]), 0
    with Path(stdin).open("rb") as given:
        command = [*K2TUI, *map(str, arguments)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with psutil.Popen(command, env=os.environ | env, stdin=given, **quiet) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    most = max(most, _bytes_used(process))
                time.sleep(0.05)
            assert process.returncode == 0, process.stderr.read().decode()
    return Cost(time.perf_counter() - started, sum(os.times()[2:4]) - ended_before, most / 1e6)


def _commands(call, env, shape, count, folder):
    call(add_stream, "source", shape, count)
    yield "text output", command_cost(env, "replay", "-s", "source", "--headers")
    yield "-f", command_cost(env, "replay", "-s", "source", "--json", "-f", FILTER)
    yield "--top", command_cost(env, "replay", "-s", "source", "--top", ".city", "-f", FILTER)
    sending = {
        "produce": (["produce", "-s", "sink"], folder / "lines"),
        "produce --file": (["produce", "-s", "sink", "--file", folder / "saved"], os.devnull),
        "redrive": (["redrive", "-s", "source", "--to", "sink", "--yes"], os.devnull),
    }
    for name, (arguments, stdin) in sending.items():
        if name != "produce" or shape not in ("gzip", "32 headers"):  # a line cannot hold those
            call(add_stream, "sink")
            yield name, command_cost(env, *arguments, stdin=stdin)
            assert call(length, "sink") == count


async def _questions(count, folder):
    """What the app's keys set off, on its own capture and workers."""
    costs = {}

    async def measure(name, job):
        started, cpu = time.perf_counter(), _cpu_seconds()
        result = await job
        costs[name] = Cost(time.perf_counter() - started, _cpu_seconds() - cpu)
        return result

    async with Workers() as workers:
        stream = CapturedStream(Capture(folder, 10**11))
        await measure("open", load_file(folder / "saved", workers, lambda name: stream))
        search = Search([stream], workers)
        search.set_filter(parse(FILTER, now_ms=0))
        await measure("histogram", caught_up(search))
        assert sum(bar.total for bar in search.histogram(150).bars) == count
        for name in (".city", "h:k2kit-id"):
            counting = search.ask(TopValues(Field.parse(name), search.filter))
            await measure(f"top values of {name}", counting.wait())
            counting.close()
            assert counting.answer.ranking(1).total == count
        for form in FileFormat:
            columns = [Field.parse("h:event-type"), Field.parse(".city")]
            job = export(
                [stream], workers, Selection(), folder / "out", form, columns=columns, overwrite=True
            )
            assert (await measure(f"export {form}", job)).records == count
        search.close()
        stream.close()
    return costs


def _write_inputs(shape, count, folder):
    """Every id differs, which is the worst case for top values."""
    entries = samples(shape)
    with (folder / "saved").open("wb") as saved, (folder / "lines").open("wb") as lines:
        for start in range(0, count, len(entries)):
            records = [
                Record(1 + row * 500, content, headers | {"k2kit-id": f"{row:032x}"})
                for row, (_, content, headers) in zip(range(start, count), entries, strict=False)
            ]
            saved.write(encode_lines(records))
            lines.writelines(record.content + b"\n" for record in records)


def _costs(call, env, shape, count):
    with TemporaryDirectory() as name:
        _write_inputs(shape, count, Path(name))
        return dict(_commands(call, env, shape, count, Path(name))) | asyncio.run(
            _questions(count, Path(name))
        )


def _mean(runs):
    return {name: Cost(*map(mean, zip(*(run[name] for run in runs), strict=True))) for name in runs[0]}


def _demo_seconds(env):
    with Watched(["demo"], env) as app:
        app.until("Records ─ [1-9]")
        return time.perf_counter() - app.started


def compare_sizes(costs, scale, shapes, *, usual_runs, most_mb):
    """Prints `costs(shape, count)` at the usual size and ten times it. Returns whether all were in bounds."""
    met = True
    for shape in shapes:
        count = max(round(USUAL_RECORDS[shape] * scale), 1)
        usual = _mean([costs(shape, count) for _ in range(usual_runs)])
        large = costs(shape, 10 * count)
        print(f"{shape:<26}{f'{count:,}':>10}{f'{10 * count:,}':>11}{'CPU s':>8}{'growth':>8}{'MB':>6}")
        for name, cost in large.items():
            growth = cost.cpu_seconds / max(usual[name].cpu_seconds, 0.1)  # less is too coarsely counted
            fits = growth <= MOST_GROWTH and cost.megabytes <= most_mb
            met &= fits
            times = f"{usual[name].seconds:>8.2f} s{cost.seconds:>9.2f} s{cost.cpu_seconds:>8.1f}"
            memory = round(cost.megabytes) or ""
            print(f"  {name:<24}{times}{growth:>7.1f}x{memory:>6}  {'' if fits else 'MISSED'}", flush=True)
    return met


def run(scale=1.0, shapes=tuple(USUAL_RECORDS)) -> bool:
    with distant_k2() as (call, env):
        costs = partial(_costs, call, env)
        met = compare_sizes(costs, scale, shapes, usual_runs=_USUAL_RUNS, most_mb=MOST_COMMAND_MB)
        demo = sorted(_demo_seconds(env) for _ in range(3))[1]
    print(f"demo, start to records on screen, median of 3: {demo:.2f} s (target {MOST_DEMO_SECONDS} s)")
    return met and demo <= MOST_DEMO_SECONDS


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:2]), *filter(None, [sys.argv[2:]])))
