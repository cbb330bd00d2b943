"""Times `changes`: the command beside `--describe`, and the app's answers from ten million records.

`python -m tests.benchmarks.changes_speed 0.1` is a short run, on a tenth of the records.
"""

import asyncio
import sys
import time
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from k2tui.capture import Capture
from k2tui.query import CapturedStream, Search, Workers
from k2tui.questions.changes import ChangesQuestion
from tests.benchmarks.causes import fill_capture
from tests.benchmarks.loads import add_stream, distant_k2
from tests.benchmarks.wide import command_cost

COMMAND_RECORDS, APP_RECORDS = 1_000_000, 10_000_000
MOST_RATIO, MOST_MB = 2, 300
MOST_FIRST_SECONDS, MOST_WHOLE_SECONDS = 3, 60

_STREAMS = 5


def _command(count):
    with distant_k2() as (call, env):
        for number in range(_STREAMS):
            call(add_stream, f"stream_{number}", "300 B", count // _STREAMS)
        describe = command_cost(env, "replay", "--all-streams", "--describe")
        changes = command_cost(env, "changes", "--since", "7d")
    ratio = changes.seconds / describe.seconds
    print(f"{count:,} records in {_STREAMS} streams")
    for name, cost in (("--describe", describe), ("changes", changes)):
        print(f"  {name}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.megabytes:.0f} MB")
    print(f"  {ratio:.2f} times as long (target {MOST_RATIO}, in {MOST_MB} MB)", flush=True)
    return ratio <= MOST_RATIO and changes.megabytes <= MOST_MB


async def _app(count):
    with TemporaryDirectory() as folder:
        stream = CapturedStream(Capture(Path(folder), 10**11), "edge")
        fill_capture(stream.capture, count // 1000)
        async with Workers() as workers:
            search = Search([stream], workers)
            started, first = time.perf_counter(), None
            async with aclosing(ChangesQuestion().answers(search)) as answers:
                async for answer in answers:
                    if first is None and answer.share_read > 0:
                        first = time.perf_counter() - started
                    if answer.share_read == 1:
                        break
            whole = time.perf_counter() - started
            search.close()
            stream.close()
    print(f"{count:,} captured records: {[row['summary'] for row in answer.rows]}")
    print(f"  a first answer in {first:.1f} s (target {MOST_FIRST_SECONDS})")
    print(f"  the whole in {whole:.1f} s (target {MOST_WHOLE_SECONDS})")
    return first <= MOST_FIRST_SECONDS and whole <= MOST_WHOLE_SECONDS


def run(scale=1.0) -> bool:
    met = [_command(round(COMMAND_RECORDS * scale)), asyncio.run(_app(round(APP_RECORDS * scale)))]
    return all(met)


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:2])))
