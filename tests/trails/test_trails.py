"""A value leads to exactly its own trail, in the engine, the command, Python and the app."""

import json
import re
from itertools import product
from random import Random

import pytest

import k2tui
from k2tui.model import Record, Window
from k2tui.query import Selection, selected_records
from k2tui.query.trails.follower import MOST_HOPS, Follower
from tests.cases.user import using
from tests.cli.conftest import call
from tests.support.captures import stream_of, workers
from tests.trails.worlds import START_MS, BriefUsers, World
from tests.tui.running import REPLAY, settings_for

__all__ = ["call", "stream_of", "workers"]


async def follow(streams, workers, value):
    """Returns the finished trail, and its records, each after its stream."""
    trails = [trail async for trail in Follower(streams, workers, Window()).trails([value])]
    selection = Selection(trails[-1].within(Window()))
    found = []
    for stream in streams:
        async for records in selected_records(stream, workers, selection):
            found += [(stream.name, record) for record in records]
    return trails[-1], found


def in_order(records):
    return sorted(records, key=lambda pair: (pair[0], pair[1].timestamp_ms, pair[1].content))


@pytest.mark.parametrize(("kind", "seed"), [*product([World], range(10)), *product([BriefUsers], range(2))])
async def test_any_id_of_a_trail_leads_to_just_its_records(kind, seed, stream_of, workers):
    world, random = kind(seed), Random(seed)
    streams = [stream_of(records, name, block_records=1000) for name, records in world.streams.items()]
    for planted in random.sample(world.trails, 4):
        trail, found = await follow(streams, workers, random.choice(planted.ids))
        assert in_order(found) == in_order(planted.records)
        assert planted.user not in [followed.value for followed in trail.followed]
        assert trail.caveats == ()


async def test_the_id_of_a_dead_letter_does_not_make_its_trail_look_shared(stream_of, workers):
    sessions, bills = [], []
    for number in range(40):
        at, session = START_MS + number * 60_000, f"ses_{number + 10}a"
        for step, state in enumerate(["started", "ended"]):
            content = json.dumps({"id": session, "state": state}).encode()
            sessions.append(Record(at + step, content, {"k2kit-id": f"{number:07x}{step}"}))
        content = json.dumps({"bill": f"bill_{number + 10}b", "session": session}).encode()
        bills.append(Record(at + 9, content, {"k2kit-id": f"{number:07x}f"}))
    streams = [stream_of(sessions, "sessions"), stream_of(bills, "bills"), stream_of([bills[7]], "bills_dlq")]
    _, found = await follow(streams, workers, "bill_17b")
    assert [record for _, record in found] == [*sessions[14:16], bills[7], bills[7]]


async def test_an_id_that_a_search_does_not_find_is_left_alone(stream_of, workers):
    """After `1.`, the search takes the number for a fraction."""
    lines = [b"request req_%dx ran on shard1.%d" % (number, 48_152_000 + number) for number in range(10, 50)]
    records = [Record(START_MS + minute * 60_000, line, {}) for minute, line in enumerate(lines)]
    trail, found = await follow([stream_of(records, "logs")], workers, "req_17x")
    assert found == [("logs", records[7])]
    assert [followed.value for followed in trail.followed] == ["req_17x"]
    assert {alone.value: alone.reason for alone in trail.left_alone}["48152017"] == "a search did not find it"


async def test_it_says_when_it_meets_a_limit(stream_of, workers):
    def link(number):
        content = {f"step{number}": f"id_{number}x7f", f"step{number + 1}": f"id_{number + 1}x7f"}
        return Record(START_MS + number, json.dumps(content).encode(), {})

    trail, _ = await follow([stream_of([link(number) for number in range(20)], "chain")], workers, "id_0x7f")
    assert trail.caveats == (f"It stopped after {MOST_HOPS} hops, so the trail may go on.",)

    crowd = [Record(START_MS, b'{"host":"web-1","id":"r_%05d"}' % number, {}) for number in range(1500)]
    trail, found = await follow([stream_of(crowd, "crowd")], workers, "web-1")
    assert len(found) == 1500
    assert trail.caveats == ("web-1 is in over 1,000 records, so their ids are not followed.",)


@pytest.fixture
def shop(k2):
    """Thirty requests of five users. Each makes a job, which a worker reports in text."""
    edge, jobs, logs = [], [], []
    for number in range(30):
        at, user = k2.now_ms() - 3_600_000 + number * 100_000, f"usr_{number % 5}"
        request, job = f"req_{number + 10}a", f"job_{number + 50}b"
        edge.append((at, json.dumps({"request": request, "user": user}).encode(), {}))
        jobs.append((at + 40, json.dumps({"id": job}).encode(), {"x-request": request}))
        logs.append((at + 2540, f"INFO finished {job} in 12ms".encode(), {}))
    for name, records in (("edge", edge), ("jobs", jobs), ("logs", logs)):
        k2.add_stream(name, records)
    return k2


def test_the_command_and_python_read_every_stream_once_and_agree(call, shop, monkeypatch):
    result = call("follow", "job_53b", "--json")
    assert [line["stream"] for line in result.objects] == ["edge", "jobs", "logs"]
    assert shop.audit.requests["create_subscription"] == 3
    assert not any(stream.names() for stream in shop.streams.values())
    assert "$0.01" in result.err
    assert re.search(r"req_13a +2 +hop 1 +jobs h:x-request\n", result.err)
    assert re.search(r"usr_3 .*no: other trails share it +edge \.user", result.err)

    for name, value in shop.env().items():
        monkeypatch.setenv(name, value)
    with k2tui.read(all_streams=True) as records:
        answer = records.follow("job_53b")
        assert (answer.rows, answer.complete) == (result.objects, True)
        assert records.count(answer.filter) == 3


def test_a_value_that_no_record_holds_is_said_to_be_so(call, shop):
    result = call("follow", "job_5", "--fail-if-empty")
    assert (result.status, result.out) == (1, "")
    assert "No record holds job_5." in result.err
    assert call("follow", " ").status == 2


async def test_the_app_shows_a_timeline_whose_ids_can_be_added_and_dropped(shop):
    async with using(settings_for(shop, "logs"), plan=REPLAY) as user:
        await user.filter("job_53b")
        await user.press("*")
        await user.sees("This reads 2 streams: edge, jobs.")
        await user.press("enter")
        await user.sees("Following 2 ids. Left alone: usr_3.")
        await user.sees(
            lambda: re.findall(r"(\+[\d.]+m?s)  (\w+)", user.screen) == [("+40ms", "jobs"), ("+2.5s", "logs")]
        )
        assert "holds(job_53b, req_13a)" in user.screen

        await user.press("*")
        await user.sees("no: other trails share it")
        await user.press("down", "minus")
        await user.sees("Following 1 id. Left alone: req_13a.")
        await user.sees("2 of 90")

        await user.press("*")
        await user.sees("you dropped it")
        await user.press("down", "enter")
        await user.sees("3 of 90")
