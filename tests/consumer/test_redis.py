"""The Redis store, on a real redis-server."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import redis.asyncio

from k2tui.consumer import RedisDedupe
from k2tui.errors import UsageError
from tests.consumer.conftest import Collector, numbered, numbers
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be shorter than pytest's are
        socket, log = Path(folder, "socket"), Path(folder, "log")
        log.touch()
        options = ["--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder, "--logfile", log]
        with subprocess.Popen(["redis-server", *options]) as process:
            try:
                wait_until(lambda: "ready to accept" in log.read_text().lower())
                yield process, f"unix://{socket}"
            finally:
                process.kill()


@pytest.fixture
async def client(server):
    async with redis.asyncio.from_url(server[1]) as connected:
        yield connected


async def test_ids_outlive_a_consumer_under_k2kits_keys_with_a_time_to_live(orders, start, client):
    handler = Collector()
    for count in (2, 3):
        orders.append(numbered(count))
        await start(handler, dedupe=RedisDedupe(client, ttl_seconds=5000)).drain(orders)
    assert numbers(handler.handled) == [0, 1, 2]
    keys = [f"k2kit:dedupe:{{{orders.subscription('billing').id}}}:id-{n}".encode() for n in range(3)]
    assert sorted(await client.keys()) == keys
    assert [4000 < await client.ttl(key) <= 5000 for key in keys] == [True] * 3


async def test_a_full_batch_takes_one_command_to_write_and_one_to_read(client):
    commands, execute = [], client.execute_command

    async def counted(*args):
        commands.append(args[0])
        return await execute(*args)

    client.execute_command = counted
    store, ids = RedisDedupe(client), [f"id {n} é}}\r\n" for n in range(10_000)]
    await store.add("billing", ids)
    assert await store.seen("billing", ["new", *ids]) == set(ids)
    assert len(commands) == 2
    assert await store.seen("shipping", ids[:5]) == set()


async def test_a_key_that_k2kit_wrote_counts_whatever_its_value(server):
    async with redis.asyncio.from_url(server[1], decode_responses=True) as client:
        await client.set("k2kit:dedupe:{billing}:a", "")
        assert await RedisDedupe(client).seen("billing", ["a", "b"]) == {"a"}


async def test_a_server_that_stalls_or_dies_is_reported_and_nothing_waits_for_it(
    orders, start, server, client
):
    handler = Collector()
    running = start(handler, dedupe=RedisDedupe(client), dedupe_timeout=0.05)
    await client.client_pause(600_000)
    orders.append(numbered(1))
    await running.until(lambda: running.stats.acks)
    server[0].kill()
    orders.append(numbered(1, 1))
    await running.drain(orders)
    assert (numbers(handler.handled), running.steps) == ([0, 1], ["dedupe"] * 4)


def test_a_blocking_client_is_refused():
    with pytest.raises(UsageError, match=r"redis\.asyncio"):
        RedisDedupe(redis.Redis(unix_socket_path="unused"))


@pytest.mark.parametrize(
    ("record_id", "in_key"),
    [
        ("a" * 128, "a" * 128),
        ("😀" * 64, "😀" * 64),
        ("a" * 200, "id-fnv:96245ce14f7a5b0d"),
        ("😀" * 65, "id-fnv:33a81dd133714888"),
    ],
    ids=["128 letters", "128 units", "200 letters", "130 units"],
)
async def test_a_long_id_is_hashed_as_k2kit_does(client, record_id, in_key):
    store = RedisDedupe(client)
    await store.add("billing", [record_id])
    assert await client.keys() == [f"k2kit:dedupe:{{billing}}:{in_key}".encode()]
    assert await store.seen("billing", [record_id, record_id + "b"]) == {record_id}


async def test_a_namespace_is_shared_between_subscriptions(client):
    store = RedisDedupe(client, namespace="billing", prefix="shop:")
    await store.add("old", ["a"])
    assert await client.keys() == [b"shop:{billing}:a"]
    assert await store.seen("new", ["a", "b"]) == {"a"}
    with pytest.raises(UsageError, match="namespace"):
        RedisDedupe(client, namespace="")
