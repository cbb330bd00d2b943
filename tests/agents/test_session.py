"""What a session reads and keeps between calls, and what it tells the agent of that."""

import asyncio
import json

import pytest

import k2tui
from k2tui.account.catalogue import Catalogue
from k2tui.background import cancel_and_wait
from k2tui.errors import K2tuiError, UsageError
from k2tui.model import Decoding
from k2tui.scanning import kept_streams
from k2tui.scanning.kept_read import KeptRead
from k2tui.units import iso
from tests.agents.conftest import MINUTE, event
from tests.masking.planted import EMAIL, MASKING
from tests.support.waiting import eventually


def count_of(result):
    return result["rows"][0]["count"]


async def test_a_later_question_fetches_only_what_is_new_and_nothing_is_asked_in_between(k2, orders, session):
    async with session() as ask:
        first = await ask("count")
        assert (count_of(first), first["complete"], first["caveats"]) == (1200, True, [])
        requests = k2.audit.requests.total()
        await asyncio.sleep(0.6)  # longer than a tail waits between polls
        earlier = await ask("count", since="2h", until="1h")
        assert (count_of(earlier), earlier["complete"]) == (600, True)
        assert k2.audit.requests.total() == requests

        orders.append([event(k2, 0, id=number) for number in range(5)])
        k2.script("consume", "empty")  # one empty reply is no evidence
        later = await ask("count")
        assert (count_of(later), later["complete"]) == (1205, True)
        assert later["downloaded"].startswith("5 records")
    assert k2.audit.requests["create_subscription"] == 1


async def test_a_narrower_window_gets_the_answers_of_reading_only_that(k2, orders, session, monkeypatch):
    since, last = iso(k2.now_ms() - 50 * MINUTE), f"since:{iso(k2.now_ms() - 30 * MINUTE)}"
    for name, value in k2.env().items():
        monkeypatch.setenv(name, value)

    def read_directly():
        with k2tui.read("orders", since=since) as records:
            return (
                records.explain(last),
                records.top("version", last),
                records.sql("select min(id) from orders"),
            )

    explained, top, least = await asyncio.to_thread(read_directly)
    async with session() as ask:
        await ask("count")
        result = await ask("explain", filter=last, since=since)
        assert (result["summary"], result["rows"]) == (explained.summary, explained.rows)
        assert (await ask("top", field="version", filter=last, since=since))["rows"] == top.rows
        assert (await ask("sql", query="select min(id) from orders", since=since))["rows"] == least.rows
        assert result["covers"][0]["since"] == f"{since[:19]}Z"


async def test_a_wider_window_is_read_again_and_a_filters_own_times_widen_it(k2, session):
    stream = k2.add_stream("orders", [event(k2, 600, id=1), event(k2, 5, id=2)])
    async with session() as ask:
        assert count_of(await ask("count")) == 1
        assert count_of(await ask("count", filter="since:11h until:9h")) == 1
        wider = await ask("count", since="1d")
        assert count_of(wider) == 2
        assert wider["caveats"] == [
            "orders was read again, since the time that was kept does not hold this one."
        ]
        assert len(stream.names()) == 1
        with pytest.raises(UsageError, match="outside `since` and `until`"):
            await ask("count", filter="until:9h", since="1h")


async def test_a_wide_read_that_is_cancelled_costs_a_narrow_question_nothing(k2, orders, session):
    async with session() as ask:
        await ask("count", since="1h")
        held = k2.hold("consume")
        wide = asyncio.create_task(ask("count", since="7d"))
        await eventually(held.reached.is_set)
        await cancel_and_wait(wide)
        narrow = await ask("count", since="30m")
        held.release()
    assert (narrow["complete"], narrow["downloaded"][:9]) == (True, "0 records")


async def test_an_idle_stream_is_dropped_and_the_next_call_says_so(orders, session, home, monkeypatch):
    monkeypatch.setattr(kept_streams, "IDLE_SECONDS", 0.2)
    async with session() as ask:
        await ask("sql", query="select sum(id) from orders")
        await eventually(lambda: not orders.names() and not list(home.rglob("*.blocks")))
        again = await ask("count")
    assert count_of(again) == 1200
    assert "orders was read again, since it was dropped after" in again["caveats"][0]


async def test_a_subscription_that_was_deleted_between_calls_loses_no_record(k2, orders, session):
    async with session() as ask:
        await ask("count")
        orders.subscriptions.clear()
        orders.append([event(k2, 0, id=-1)])
        result = await ask("count")
    assert (count_of(result), result["complete"]) == (1201, True)


async def test_max_read_holds_for_the_whole_session(k2, orders, session):
    other = k2.add_stream("other", [event(k2, 100 - n / 100, text="x" * 100) for n in range(5000)])
    k2.add_stream("third", [event(k2, 5, id=1)])
    k2.switches.batch_records = 200
    k2.switches.latency = 0.01
    async with session(max_read=150_000) as ask:
        assert (await ask("count", streams=["orders"]))["complete"]
        stopped = await ask("count", streams=["other"])
        assert 0 < count_of(stopped) < 5000
        assert not stopped["complete"]
        assert "--max-read stopped it at 150 kB" in stopped["caveats"][0]
        await eventually(lambda: not (orders.names() or other.names()))

        consumes = k2.audit.requests["consume"]
        assert (await ask("count", streams=["orders"], since="2h", until="1h"))["complete"]
        assert not (await ask("count", streams=["orders"]))["complete"]
        with pytest.raises(K2tuiError, match="--max-read stopped it"):
            await ask("count", streams=["third"])
        assert k2.audit.requests["consume"] == consumes


async def test_an_outage_gives_an_incomplete_answer_and_the_next_call_recovers(
    k2, orders, session, monkeypatch
):
    async with session() as ask:
        await ask("count")
        k2.switches.faults, k2.switches.fault_kinds, k2.switches.fault_routes = 1, [10211], ["consume"]
        with monkeypatch.context() as patch:
            patch.setattr(KeptRead, "patience_s", 0.3)
            failed = await ask("count")
        assert not failed["complete"]
        assert "K2 10211" in failed["caveats"][0]
        assert orders.names() == []
        k2.switches.faults = 0
        assert (await ask("count"))["complete"]


async def test_a_real_value_is_not_turned_into_its_pseudonym(k2, session):
    k2.add_stream("users", [event(k2, 5, email=EMAIL)] * 3)
    async with session(decoding=Decoding().with_masking(MASKING)) as ask:
        pseudonym = (await ask("records"))["rows"][0]["content"]["email"]
        assert count_of(await ask("count", filter=f'email="{pseudonym}"')) == 3
        for tool, arguments in [
            ("records", {"filter": "email=GUESS"}),
            ("follow", {"value": "GUESS"}),
            ("sql", {"query": "from users where email = 'GUESS'"}),
        ]:
            told = []
            for guess in (EMAIL, "wrong.gues@wonderland.org"):
                result = await ask(tool, **json.loads(json.dumps(arguments).replace("GUESS", guess)))
                assert (result["rows"], result["complete"]) == ([], False)
                assert "Use its pseudonym" in result["caveats"][0]
                told.append(json.dumps([result["summary"], result["caveats"]]).replace(guess, "GUESS"))
            assert told[0] == told[1]


async def test_records_keep_their_order_and_numbers_and_say_what_is_left_out(k2, orders, session):
    k2.add_stream("big", [(k2.now_ms() - 1000, b'{"price":19.90,"id":12345678901234567890123}', {})])
    async with session() as ask:
        newest = await ask("records", limit=3)
        assert [row["content"]["id"] for row in newest["rows"]] == [1198, 1199, 12345678901234567890123]
        assert (newest["left_out"], newest["complete"]) == (["Not shown: 1,198 older matches."], False)
        oldest = await ask("records", which="oldest", limit=2, filter="stream:orders status=500")
        assert [row["content"]["id"] for row in oldest["rows"]] == [901, 903]
        rows = await ask("sql", query="select id from orders order by id", limit=2)
        assert rows["left_out"] == ["This is the first 2 of 1,200 rows."]


async def test_status_lists_consumers_and_mistakes_get_advice(k2, orders, session):
    orders.subscribe("billing", "latest")
    async with session() as ask:
        (row,) = (await ask("status"))["rows"]
        assert (row["stream"], row["subscription"], row["lag"]) == ("orders", "billing", 0)
        for tool, arguments, advice in [
            ("count", {"stream": "orders"}, "This tool takes: streams, since, until, filter."),
            ("count", {"streams": "order"}, "Did you mean orders?"),
            ("count", {"filter": "(a"}, "^"),
            ("count", {"since": "2999-01-01"}, "in the future"),
            ("explain", {"filter": ""}, "This needs a filter"),
            ("sql", {"query": "select 1"}, "Name one after FROM"),
            ("produce", {}, "There are: status, "),
        ]:
            with pytest.raises(K2tuiError) as raised:
                await ask(tool, **arguments)
            assert advice in str(raised.value)
    assert k2.audit.requests["consume"] == 0


@pytest.mark.parametrize("streams", [[], ["orders"]])
async def test_kept_records_are_answered_when_the_budget_ends_during_a_new_listing(
    k2, orders, session, monkeypatch, streams
):
    list_streams = Catalogue.streams

    async def list_without_budget(catalogue):
        catalogue.budget.block(300)
        return await list_streams(catalogue)

    monkeypatch.setattr("k2tui.agents.session._RELIST_SECONDS", 0)
    until = iso(k2.now_ms() - 60 * MINUTE)
    async with session() as ask:
        before = count_of(await ask("count", streams=streams, since="3h", until=until))
        monkeypatch.setattr(Catalogue, "streams", list_without_budget)
        for _ in range(2):
            assert count_of(await ask("count", streams=streams, since="3h", until=until)) == before > 0
