"""The consumer library beside a plain Node loop, on 500,000 records in batches of 10,000.

The Node loop consumes, decodes every record and acks. Each figure is the best of three runs.

Half of a batch's time goes to building its records, and a third to httpx reading the reply: a bare loop on a
blocking socket is 1.4 times as fast. Keeping headers as JSON until they are read would save a seventh, but
would move the cost and any error into the handler, and make one kept record hold its whole reply in memory.
"""

import asyncio
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from random import Random

from k2tui.api import MAX_BATCH_RECORDS, StreamClient
from k2tui.consumer import Consumer, MemoryDedupe
from tests.benchmarks.report import Row

RECORDS = 500_000
ROUNDS = 3

_RUN_NODE = ["node", str(Path(__file__).with_name("plain_loop.mjs"))]
_RUN_PYTHON = [sys.executable, "-m", "tests.benchmarks.consumer"]
_COURSES = (  # what is timed, its mode and handler, and the target and limit in times Node's speed
    ("A handler that does nothing", "one worker", "idle", 1.4, 1),
    ("The same, with four workers", "four workers", "idle", None, 0.75),
    ("The same, with MemoryDedupe", "dedupe", "idle", None, 0.7),
    ("A handler that reads a header and parses the JSON", "one worker", "parse", None, 1),
)


def _orders(count):
    """300 bytes and three headers each. Every id differs."""
    random = Random(1)
    for n in range(count):
        identity = random.randbytes(16).hex()
        content = b'{"order":%d,"trace":"%b","note":"' % (n, identity.encode())
        headers = {"event-type": "order.paid", "producer": f"checkout-{n % 7}", "k2kit-id": identity}
        yield 1_800_000_000_000 + n, content.ljust(298, b"x") + b'"}', headers


def _replies(k2, stream, count):
    """Every batch's reply, made beforehand so that the clock times the readers and not the local K2."""
    subscription_id = stream.subscribe("race").id

    async def fetch(worker_id):
        async with (
            StreamClient(stream.id, k2.token, k2.endpoint(stream)) as client,
            client.open_batch(subscription_id, worker_id, MAX_BATCH_RECORDS) as reply,
        ):
            return bytes(await reply.read())

    bodies = [asyncio.run(fetch(f"w{n}")) for n in range(count // MAX_BATCH_RECORDS)]
    stream.expire(count)
    return bodies


def _seconds(command, k2, stream, replies):
    count = len(replies) * MAX_BATCH_RECORDS
    k2.script("consume", *replies)
    arguments = [k2.endpoint(stream), k2.token, stream.subscription("race").id, str(count)]
    acks = k2.audit.requests["ack"]
    output = subprocess.check_output([*command, *arguments], cwd=Path(__file__).parents[2])
    assert k2.audit.requests["ack"] - acks == len(replies)
    return float(output.split()[0])


def rows(scale):
    from k2tui.emulator import LocalK2, Reply  # not in the readers' processes

    count = max(round(RECORDS * scale / MAX_BATCH_RECORDS), 1) * MAX_BATCH_RECORDS
    with LocalK2() as k2:
        stream = k2.add_stream("orders", _orders(count))
        replies = [Reply(200, body) for body in _replies(k2, stream, count)]

        def best_rate(*command):
            return count / min(_seconds(command, k2, stream, replies) for _ in range(ROUNDS))

        node_rates = {handler: best_rate(*_RUN_NODE, handler) for handler in ("idle", "parse")}
        for what, mode, handler, target, limit in _COURSES:
            rate, node_rate = best_rate(*_RUN_PYTHON, mode, handler), node_rates[handler]
            note = f"{rate:,.0f} records/s, and Node {node_rate:,.0f}"
            yield Row(what, rate / node_rate, "times", target, limit, at_least=True, note=note)


async def _idle(batch):
    pass


async def _parse(batch):
    paid = (record for record in batch.records if record.headers["event-type"] == "order.paid")
    return sum(record.json()["order"] for record in paid)


@contextmanager
def _timed():
    started, cpu_before = time.perf_counter(), time.process_time()
    yield
    print(time.perf_counter() - started, time.process_time() - cpu_before)


async def _consume(mode, handler, endpoint, token, subscription_id, count):
    def stop_at_the_end(batch):
        if consumer.stats().acks * MAX_BATCH_RECORDS == int(count):
            consumer.stop()

    async with StreamClient(endpoint[-32:], token, endpoint) as client:
        await client.subscriptions()  # loads the HTTP client
        consumer = Consumer(
            client,
            subscription_id,
            concurrency=4 if mode == "four workers" else 1,
            max_records=MAX_BATCH_RECORDS,
            dedupe=MemoryDedupe() if mode == "dedupe" else None,
            on_ack=stop_at_the_end,
        )
        with _timed():
            await consumer.run({"idle": _idle, "parse": _parse}[handler])


if __name__ == "__main__":
    asyncio.run(_consume(*sys.argv[1:]))
