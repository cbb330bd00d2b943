"""The guide's walk-throughs, on the demo's story at 80x24, and what each leaves behind."""

import json
import re

import pytest
from msgspec.structs import astuple

from k2tui.account import cleanup
from k2tui.api import StreamClient
from k2tui.demo import facts
from k2tui.demo.story import Story
from tests.support.docs import examples
from tests.support.waiting import caught_up
from tests.tui.harness import press, screen_text, until
from tests.tui.running import REPLAY, listed, running, settings_for, settled, view
from tests.walkthroughs.guide import follow, walkthroughs

CHANGED, ORDER, DOUBLE_CHARGE, SPIKE, LATENCY, IN_COMMON, STUCK, REDRIVE, FULL, UNPAID, SHARE = walkthroughs()
SCALE = 0.02


@pytest.fixture
def demo(k2, tmp_path, monkeypatch):
    """The app as `k2tui demo` opens it, on a thinner story that stands still."""
    Story(k2, SCALE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cleanup, "WATCH_SECONDS", 0.01)
    yield running(settings_for(k2, facts.ORDERS), size=(80, 24), plan=REPLAY, demo=True)
    assert all(name.startswith(("k2tui-", "billing-2")) for name in k2.audit.touched)


def without_addresses(record):
    return record.timestamp_ms, record.headers, re.sub(rb'[^"]+@\w+\.example', b"", record.content)


async def test_one_key_finds_the_failing_version(demo):
    async with demo as pilot:
        await follow(pilot, CHANGED)
        services = {tuple(record.json()["service"].values()) for record in listed(pilot)}
        [mark] = view(pilot).selected.feed.marks.captured
    assert all({facts.FAILING_VERSION, facts.FAILING_REGION} <= set(service) for service in services)
    assert facts.FAILING_VERSION in mark.note


async def test_one_orders_events_are_exported(demo, tmp_path):
    async with demo as pilot:
        await follow(pilot, ORDER)
    [saved] = tmp_path.iterdir()
    records = [json.loads(line) for line in saved.read_bytes().splitlines()]
    assert tuple(record["headers"]["event-type"] for record in records) == facts.ORDER_EVENTS
    assert {json.loads(record["content"])["order_id"] for record in records} == {facts.ORDER_ID}


async def test_a_double_charge_is_followed_across_streams_and_written_up(demo, tmp_path):
    async with demo as pilot:
        await follow(pilot, DOUBLE_CHARGE)
        found = listed(pilot)
    [timeline], [saved] = tmp_path.glob("*.md"), tmp_path.glob("*.ndjson")
    page = timeline.read_text()
    assert re.findall(r"^\| \d \|.*\| (\w+) \| .* \| (.*) \|$", page, re.MULTILINE) == [
        (facts.PAYMENTS, "charged twice"),
        (facts.EMAIL_DEAD_LETTERS, "no receipt"),
    ]
    assert f"{facts.DOUBLE_CHARGED_ORDER}-2" in page  # the second charge's idempotency key
    assert f"{facts.FULL_STREAM}: The read failed" in page
    async with running(file=saved) as pilot:
        await settled(pilot)
        await until(pilot, "charged twice")
        reopened = listed(pilot)
        assert view(pilot).selected.feed.title == facts.EMAIL_DEAD_LETTERS
    # The receipt holds an address, so the form ticked Mask.
    assert "@mail.example" not in saved.read_text()
    assert list(map(without_addresses, reopened)) == list(map(without_addresses, found))


async def test_the_spike_is_traced_to_one_version(k2, demo):
    async with demo as pilot:
        await follow(pilot, SPIKE)
        await until(pilot, lambda: facts.BAD_VERSION in view(pilot).filter.text)
        await caught_up(view(pilot).search)
        found = listed(pilot)
    assert {record.json()["error"] for record in found} == {facts.SPIKE_ERROR}
    assert len(found) > 5


async def test_the_slow_hour_is_traced_to_one_path(k2, demo):
    async with demo as pilot:
        await follow(pilot, LATENCY)
        found = listed(pilot)
        slowest = max(record.json()["latency_ms"] for record in found)
        await until(pilot, lambda: re.search(rf"matches .* {slowest:,g} ", screen_text(pilot.app)))
    began, ended = (k2.now_ms() - minutes * 60_000 for minutes in facts.SLOW_MINUTES_AGO)
    assert {record.json()["request"]["path"] for record in found} == {facts.SLOW_PATH}
    assert any(began < record.timestamp_ms < ended for record in found)


async def test_the_failures_are_traced_to_one_version_in_one_region(demo):
    async with demo as pilot:
        await follow(pilot, IN_COMMON)
        await until(pilot, lambda: facts.FAILING_REGION in view(pilot).filter.text)
        await settled(pilot)
        services = [record.json()["service"] for record in listed(pilot)]
    assert {(each["version"], each["region"]) for each in services} == {
        (facts.FAILING_VERSION, facts.FAILING_REGION)
    }


async def test_the_sickest_consumer_is_got_past_its_poison_record(k2, demo, tmp_path):
    async with demo as pilot:
        await follow(pilot, STUCK)
        viewport = view(pilot).viewport
        assert viewport.selected.row - viewport.place.ref.row == facts.RECORDS_BEFORE_POISON
    [culprit], [left_out] = tmp_path.glob("*.bin"), tmp_path.glob("*.ndjson")
    assert culprit.read_bytes() == facts.POISON
    assert len(left_out.read_bytes().splitlines()) >= facts.RECORDS_BEFORE_POISON
    orders = k2.streams[facts.ORDERS]
    poison = [content for _, content, _ in orders.records()].index(facts.POISON)
    new_id, delivered = orders.subscription("billing-2").id, []
    async with StreamClient(orders.id, k2.token, k2.endpoint(orders)) as client:
        while batch := await client.consume(new_id, "billing"):
            delivered += map(astuple, batch.records)
            await client.ack(new_id, batch.id, "billing")
    assert delivered == orders.records()[poison + 1 :] != []


async def test_only_the_time_outs_are_redriven(k2, demo):
    orders, letters = k2.streams[facts.ORDERS], k2.streams[facts.DEAD_LETTERS].records()
    timed_out = [content for _, content, h in letters if h["k2kit-dlq-error"].startswith(facts.TIMEOUT_ERROR)]
    before = orders.log.end
    async with demo as pilot:
        await follow(pilot, REDRIVE)
    sent = orders.records(before)
    assert [content for _, content, _ in sent] == timed_out != []
    assert not [name for _, _, headers in sent for name in headers if name.startswith("k2kit-dlq-")]
    assert {h["k2kit-id"] for _, _, h in sent}.isdisjoint(h["k2kit-id"] for _, _, h in letters)


async def test_a_full_stream_is_freed_and_tailed(k2, demo):
    stream = k2.streams[facts.FULL_STREAM]
    async with demo as pilot:
        await follow(pilot, FULL)
        await until(pilot, lambda: len(stream.names()) == 7)
        stream.append([(k2.now_ms(), b"room at last", {})])
        await until(pilot, "room at last")
    assert set(stream.names()) == {*facts.FULL_STREAM_CONSUMERS, facts.COLLEAGUES_TAIL, *facts.RECENT_LEAKS}


async def test_the_unpaid_orders_are_found_in_sql(demo):
    async with demo as pilot:
        await follow(pilot, UNPAID)
        assert [record.json()["order_id"] for record in listed(pilot)] == list(facts.UNPAID_ORDERS)
        await press(pilot, ":")
        await until(pilot, f"{len(facts.UNPAID_ORDERS)} rows in")
        assert re.findall(r"\b48\d{4}\b", screen_text(pilot.app)) == list(map(str, facts.UNPAID_ORDERS))


async def test_an_investigation_is_shared_and_a_masked_hour_is_served(demo, run, spawn, tmp_path):
    async with demo as pilot:
        await follow(pilot, SHARE)
    [saved] = tmp_path.glob("investigation-*")
    shared = saved.read_text()
    assert "@mail.example" not in shared
    assert '"note":"sent late"' in shared

    commands = examples("walkthroughs.md", "sh")[-1].splitlines()
    (save, _, file), (serve, _, _) = (line.partition(" > ") for line in commands)
    (tmp_path / file).write_text(run(*save.split()[1:]).out)
    server = spawn(*serve.split()[1:], "--port", 0)
    [export] = server.wait_until(lambda: server.lines)
    local = dict(pair.split("=") for pair in export.split()[1:])
    served = run("replay", "-s", facts.EMAILS, "-o", "content", env=local).out
    pseudonyms = re.findall(r"\w+@masked\.example", served)
    assert "@mail.example" not in served
    assert pseudonyms
    assert all(pseudonym in shared for pseudonym in pseudonyms)
