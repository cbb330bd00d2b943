"""`--patterns` on a million messages that all differ, in a file and on a stream.

The file's messages come from four templates, with ids and numbers that never repeat. The stream's are random
words, so nearly every one is a pattern of its own, which is the worst case. They repeat after 10,000.
"""

import json
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from k2tui.units import iso
from tests.benchmarks.costs import command_cost
from tests.benchmarks.loads import add_stream, distant_k2
from tests.benchmarks.report import Row

_MESSAGES = 1_000_000
_TEMPLATES = (
    "request {id} was served in {number} ms",
    "job {id} failed on attempt {number}, and will be retried",
    "connection from 10.0.{small}.{small} closed after {number} bytes",
    "cache miss for key {id}",
)


def _write_log(path, count):
    """Returns how many messages each template made."""
    random = Random(1)
    templates = random.choices(_TEMPLATES, weights=(8, 1, 4, 2), k=count)
    with path.open("w") as file:
        for number, template in enumerate(templates):
            message = template.format(id=random.randbytes(12).hex(), number=number, small=number % 251)
            file.write(f'{{"time":"{iso(1_790_000_000_000 + 3 * number)}","message":"{message}"}}\n')
    return Counter(templates)


def _counts(cost):
    return [json.loads(line)["count"] for line in cost.output.splitlines()]


def _row(what, cost):
    note = f"{cost.megabytes:.0f} MB"
    return Row(what, cost.seconds, "s", target=5, limit=12, cpu_seconds=cost.cpu_seconds, note=note)


def rows(scale):
    count = max(round(_MESSAGES * scale), 1000)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "messages.ndjson"
        made = _write_log(path, count)
        cost = command_cost("replay", "--file", path, "--patterns", "message", "--json")
    assert sorted(_counts(cost)) == sorted(made.values()), cost.output
    yield _row("Messages with unique ids, from a file", cost)

    with distant_k2() as (call, env):
        call(add_stream, "orders", "300 B", count)
        cost = command_cost("replay", "-s", "orders", "--patterns", "note", "--json", env=env)
    assert 0 < sum(_counts(cost)) <= count
    yield _row("Random words, from a stream", cost)
