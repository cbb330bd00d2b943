"""Races the consumer library against a plain Node loop, over the same batches of 10,000 on loopback."""

import asyncio
import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from k2tui.api import MAX_BATCH_RECORDS, StreamClient
from k2tui.consumer import Consumer, MemoryDedupe

RECORDS = 500_000
ROUNDS = 5
TARGET = 2.0

_NODE, _LIBRARY = "plain Node loop", "Consumer"
_PYTHON = [sys.executable, "-m", "tests.benchmarks.consumer"]
_READERS = {
    _NODE: ["node", str(Path(__file__).with_name("plain_loop.mjs"))],
    _LIBRARY: [*_PYTHON, "1", "all"],
    "Consumer, 4 slots": [*_PYTHON, "4", "all"],
    "Consumer, MemoryDedupe": [*_PYTHON, "1", "dedupe"],
}


def _orders():
    """300 bytes and three headers each. Every id differs."""
    random = Random(1)
    for n in range(RECORDS):
        identity = random.randbytes(16).hex()
        content = b'{"order":%d,"trace":"%b","note":"' % (n, identity.encode())
        headers = {"event-type": "order.paid", "producer": f"checkout-{n % 7}", "k2kit-id": identity}
        yield 1_800_000_000_000 + n, content.ljust(298, b"x") + b'"}', headers


def _replies(k2, stream):
    """Every batch's reply, made beforehand so that the clock times the readers and not the local K2."""
    subscription_id = stream.subscribe("race").id

    async def fetch(worker_id):
        async with (
            StreamClient(stream.id, k2.token, k2.endpoint(stream)) as client,
            client.open_batch(subscription_id, worker_id, MAX_BATCH_RECORDS) as reply,
        ):
            return bytes(await reply.read())

    bodies = [asyncio.run(fetch(f"w{n}")) for n in range(RECORDS // MAX_BATCH_RECORDS)]
    stream.expire(RECORDS)
    return bodies


def _time(command, k2, stream, replies):
    k2.script("consume", *replies)
    arguments = [k2.endpoint(stream), k2.token, stream.subscription("race").id, str(RECORDS)]
    acks = k2.audit.requests["ack"]
    output = subprocess.check_output([*command, *arguments], cwd=Path(__file__).parents[2])
    assert k2.audit.requests["ack"] - acks == len(replies)
    return tuple(map(float, output.split()))


def run() -> bool:
    from k2tui.emulator import LocalK2, Reply  # not in the readers' processes

    if not shutil.which("node"):
        print("The consumer's benchmark needs node, which is not installed.")
        return False
    with LocalK2() as k2:
        stream = k2.add_stream("orders", _orders())
        replies = [Reply(200, body) for body in _replies(k2, stream)]
        rounds = [
            [_time(command, k2, stream, replies) for command in _READERS.values()] for _ in range(ROUNDS)
        ]
    best = dict(zip(_READERS, map(min, zip(*rounds, strict=True)), strict=True))
    print(f"{RECORDS:,} records and a handler that does nothing, best of {ROUNDS}")
    print(f"{'reader':<24}{'records/s':>12}{'vs Node':>9}{'CPU s':>8}{'vs Node':>9}")
    node_seconds, node_cpu = best[_NODE]
    for name, (seconds, cpu) in best.items():
        speed = f"{RECORDS / seconds:>12,.0f}{node_seconds / seconds:>8.2f}x"
        print(f"{name:<24}{speed}{cpu:>8.2f}{node_cpu / cpu:>8.2f}x")
    print(f"target: {_LIBRARY} at {TARGET}x the records/s or more")
    return node_seconds / best[_LIBRARY][0] >= TARGET


async def _read(slots, mode, endpoint, token, subscription_id, count):
    async def handle(batch):
        pass

    def stop_at_the_end(batch):
        if consumer.stats().acks * MAX_BATCH_RECORDS == int(count):
            consumer.stop()

    async with StreamClient(endpoint[-32:], token, endpoint) as client:
        await client.subscriptions()  # loads the HTTP client
        consumer = Consumer(
            client,
            subscription_id,
            concurrency=int(slots),
            max_records=MAX_BATCH_RECORDS,
            dedupe=MemoryDedupe() if mode == "dedupe" else None,
            on_ack=stop_at_the_end,
        )
        started, cpu_before = time.perf_counter(), time.process_time()
        await consumer.run(handle)
        print(time.perf_counter() - started, time.process_time() - cpu_before)


if __name__ == "__main__":
    asyncio.run(_read(*sys.argv[1:]))
