"""Races the consumer library against a plain Node loop, over the same batches of 10,000 on loopback."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from k2tui.api import MAX_BATCH_RECORDS, StreamClient
from k2tui.api.wire import decode_batch
from k2tui.consumer import Consumer, MemoryDedupe

RECORDS = 500_000
ROUNDS = 5
TARGET = 1.4

_NODE, _LIBRARY = "plain Node loop", "Consumer"
_RUN_NODE = ["node", str(Path(__file__).with_name("plain_loop.mjs"))]
_RUN_PYTHON = [sys.executable, "-m", "tests.benchmarks.consumer"]
_READERS = {  # by handler and name
    ("idle", _NODE): _RUN_NODE,
    ("idle", _LIBRARY): [*_RUN_PYTHON, "one worker"],
    ("idle", "Consumer, 4 workers"): [*_RUN_PYTHON, "four workers"],
    ("idle", "Consumer, MemoryDedupe"): [*_RUN_PYTHON, "dedupe"],
    ("idle", "blocking Python loop"): [*_RUN_PYTHON, "blocking"],
    ("parse", _NODE): _RUN_NODE,
    ("parse", _LIBRARY): [*_RUN_PYTHON, "one worker"],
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
        commands = [[*command, handler] for (handler, _), command in _READERS.items()]
        rounds = [[_time(command, k2, stream, replies) for command in commands] for _ in range(ROUNDS)]
    best = dict(zip(_READERS, map(min, zip(*rounds, strict=True)), strict=True))
    print(f"{RECORDS:,} records, best of {ROUNDS}")
    print(f"{'handler':<9}{'reader':<24}{'records/s':>12}{'vs Node':>9}{'CPU s':>8}{'vs Node':>9}")
    for (handler, name), (seconds, cpu) in best.items():
        node_seconds, node_cpu = best[handler, _NODE]
        speed = f"{RECORDS / seconds:>12,.0f}{node_seconds / seconds:>8.2f}x"
        print(f"{handler:<9}{name:<24}{speed}{cpu:>8.2f}{node_cpu / cpu:>8.2f}x")
    print(f"target: {_LIBRARY}, with the idle handler, at {TARGET}x the records/s or more")
    return best["idle", _NODE][0] / best["idle", _LIBRARY][0] >= TARGET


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


def _loop_on_a_blocking_socket(endpoint, token, subscription_id, count):
    """The same decoding with no event loop, httpx or leases: the most that the library could reach."""
    address = urlsplit(endpoint)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(address.netloc)) as connection:

        def post(route, **fields):
            body = json.dumps({"worker_id": "blocking", **fields}).encode()
            connection.request(
                "POST", f"{address.path}/subscriptions/{subscription_id}/{route}", body, headers
            )
            return connection.getresponse().read()

        with _timed():
            for _ in range(int(count) // MAX_BATCH_RECORDS):
                batch = decode_batch(post("consume", max_records=MAX_BATCH_RECORDS))
                post(f"batches/{batch.id}/ack")


if __name__ == "__main__":
    if sys.argv[1] == "blocking":
        _loop_on_a_blocking_socket(*sys.argv[3:])
    else:
        asyncio.run(_consume(*sys.argv[1:]))
