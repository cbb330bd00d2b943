"""The journal and the clean-up, in the cases that whole commands do not reach."""

import asyncio
import json
import re
import stat
import sys

import pytest

from k2tui.api import StreamClient
from k2tui.errors import FileError, LeftBehind, TooManySubscriptions
from k2tui.temporary import Owner, TempResources, is_temporary
from tests.cases.inputs import RUDE_ERROR
from tests.support.waiting import eventually

DEAD_RUN = "0123456789ab"
ORPHAN = f"k2tui-tail-ana-laptop-{DEAD_RUN}-1"


@pytest.fixture
def stream(k2):
    return k2.add_stream("orders")


@pytest.fixture
async def client(k2, stream):
    async with StreamClient(stream.id, k2.token, k2.endpoint(stream)) as opened:
        yield opened


@pytest.fixture
def notices():
    return []


@pytest.fixture
def new_run(tmp_path, notices):
    return lambda **options: TempResources(
        tmp_path / "journal", tmp_path / "captures", notices.append, **options
    )


@pytest.fixture
def orphan(k2, stream, tmp_path):
    """Leaves a subscription and its entry, as a killed run does. `changes` alter the entry."""

    def leave(encode=str.encode, **changes):
        stream.subscribe(ORPHAN)
        entry = {"version": 1, "name": ORPHAN, "stream_id": stream.id, "endpoint": k2.endpoint(stream)}
        path = tmp_path / "journal" / DEAD_RUN / f"{ORPHAN}.json"
        path.parent.mkdir(parents=True)
        path.write_bytes(encode(json.dumps(entry | changes, indent=1)))
        return path

    return leave


async def read_once(run, client, account_id=None):
    async with run, run.subscription(client, "tail", "latest", account_id):
        pass


async def test_a_name_says_whose_it_is(new_run, client, stream):
    async with new_run() as run, run.subscription(client, "replay", "earliest") as subscription:
        assert stream.names() == [subscription.name]
        assert re.fullmatch(rf"k2tui-replay-\w+-\w+-{run.id}-1", subscription.name)
        assert is_temporary(subscription.name)
        assert run.owner(subscription.name) is Owner.THIS_RUN
        assert new_run().owner(subscription.name) is Owner.ALIVE


async def test_nothing_is_created_that_could_not_be_journalled(k2, new_run, client, tmp_path):
    (tmp_path / "journal").write_text("a file in the folder's place")

    with pytest.raises(FileError, match="Cannot write the journal"):
        await read_once(new_run(), client)
    assert not k2.audit.requests["create_subscription"]


async def test_a_refused_create_leaves_nothing_in_the_journal(new_run, client, stream, tmp_path):
    for number in range(100):
        stream.subscribe(f"consumer-{number}")

    with pytest.raises(TooManySubscriptions):
        await read_once(new_run(), client)
    assert not list((tmp_path / "journal").iterdir())


async def test_a_repeated_create_that_is_on_its_way_cannot_undo_the_clean_up(
    k2, new_run, client, stream, monkeypatch
):
    create, requests = StreamClient.create_subscription, []

    async def arrive(*arguments):
        if len(requests) == 2:
            reading.cancel()
            await eventually(lambda: not stream.names())
        return await create(*arguments)

    def send(*arguments):
        requests.append(asyncio.create_task(arrive(*arguments)))
        return asyncio.shield(requests[-1])  # hanging up does not call a request back

    k2.script("create_subscription", "lost")
    monkeypatch.setattr(StreamClient, "create_subscription", send)
    reading = asyncio.create_task(read_once(new_run(), client))
    await asyncio.wait([reading])
    await asyncio.gather(*requests, return_exceptions=True)

    assert (len(requests), stream.names()) == (2, [])


async def test_a_sweep_that_is_cancelled_is_taken_up_by_the_next_read(k2, new_run, client, stream, orphan):
    orphan()
    k2.script("delete_subscription", *[10211] * 1000)
    async with new_run() as run:
        first = asyncio.create_task(run.subscription(client, "tail", "latest").__aenter__())
        await eventually(lambda: k2.audit.requests["delete_subscription"])
        first.cancel()
        await asyncio.wait([first])
        k2.switches.scripts.clear()
        async with run.subscription(client, "tail", "latest") as subscription:
            assert stream.names() == [subscription.name]


async def test_a_clean_up_that_runs_out_of_time_is_finished_by_the_next_run(k2, new_run, client, stream):
    k2.script("delete_subscription", *[10211] * 1000)
    with pytest.raises(LeftBehind) as raised:
        await read_once(new_run(clean_up_s=0.05), client)

    assert f"k2tui subs rm {stream.names()[0]} --stream {stream.id}" in raised.value.advice
    k2.switches.scripts.clear()
    await read_once(new_run(), client)
    assert stream.names() == []


async def test_a_deletion_that_failed_during_the_run_is_tried_again_at_its_end(
    k2, new_run, client, stream, tmp_path
):
    k2.script("delete_subscription", RUDE_ERROR)
    async with new_run() as run:
        async with run.subscription(client, "tail", "latest") as subscription:
            pass
        await client.aclose()
        assert stream.names() == [subscription.name]

    assert stream.names() == []
    assert not list((tmp_path / "journal").iterdir())


async def test_a_read_that_ends_while_it_is_created_leaves_nothing_though_the_listing_is_refused(
    k2, new_run, client, stream
):
    creating = k2.hold("create_subscription")
    k2.script("list_subscriptions", RUDE_ERROR)
    reading = asyncio.create_task(read_once(new_run(), client))
    await eventually(creating.reached.is_set)
    reading.cancel()
    await asyncio.wait([reading])
    creating.release()

    assert stream.names() == []
    assert reading.cancelled()


@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: f"\ufeff{text}\n\n".replace("\n", "\r\n").encode()]
)
async def test_an_orphan_is_deleted_first_so_that_a_full_stream_can_be_read(
    new_run, client, stream, orphan, encode
):
    path = orphan(encode)
    for number in range(99):
        stream.subscribe(f"consumer-{number}")
    await read_once(new_run(), client)

    assert len(stream.names()) == 99
    assert not path.parent.exists()


@pytest.mark.leaves_subscriptions
@pytest.mark.parametrize("changes", [{"endpoint": "http://127.0.0.1:1/elsewhere"}, {"account_id": "b" * 32}])
async def test_an_orphan_of_another_service_or_account_waits_for_its_own_token(
    new_run, client, stream, orphan, changes
):
    path = orphan(**changes)
    await read_once(new_run(), client, "a" * 32)

    assert (stream.names(), path.exists()) == ([ORPHAN], True)


@pytest.mark.leaves_subscriptions
@pytest.mark.parametrize("changes", [{"name": "billing"}, {"version": 2}, {"encode": lambda _: b"{\0\xff"}])
async def test_a_damaged_entry_is_named_and_kept_and_deletes_nothing(
    new_run, client, stream, orphan, notices, changes
):
    stream.subscribe("billing")
    path = orphan(**changes)
    before = path.read_bytes()
    await read_once(new_run(), client)

    assert f"{path} is damaged" in notices[0]
    assert (path.read_bytes(), stream.names()) == (before, ["billing", ORPHAN])


async def test_scratch_is_private_and_outlives_only_other_runs(new_run):
    async with new_run() as run:
        folder = run.scratch()
        async with new_run():
            pass

        assert folder.is_dir()
        assert sys.platform == "win32" or stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not folder.parent.exists()
