"""A subscription can be started at any time or record, and never passes over one that it should deliver."""

import asyncio
import signal
from random import Random
from unittest import mock

import pytest

from k2tui.api import Backoff, StreamClient
from k2tui.errors import K2tuiError
from k2tui.model import Record
from k2tui.reading import MARGIN_MS, Placer, StartPoint, Tuning
from k2tui.units import iso
from tests.reading.harness import HOUR, MINUTE, log_of
from tests.reading.simulation import NOW_MS, Behaviour, SimulatedK2, SimulatedSubscription, simulate
from tests.reading.test_properties import BATCH, SEEDS, wild_behaviour, wild_log


def place(k2, start, *, kill_after=None):
    """Returns the placement or the error, and the subscription. A kill cleans nothing up."""

    async def main():
        tuning = Tuning(batch_records=BATCH, backoff=Backoff(0.02, 3, k2.random.uniform), clock=k2.clock)
        task = asyncio.create_task(Placer(k2.source(), "billing", start, tuning).run())
        await asyncio.wait([task], timeout=kill_after)
        return (task.exception() or task.result()) if task.done() else None

    return simulate(main()), k2.subscriptions[-1]


def check(seed):
    random = Random(seed)
    stamps = wild_log(random, random.choice([0, 5000, 25_000, MARGIN_MS - 1]))
    behaviour = wild_behaviour(random, len(stamps))
    behaviour.whole_repeats = seed % 4 != 0
    k2, chosen = SimulatedK2(stamps, behaviour, seed), random.randrange(len(stamps))
    if random.random() < 0.6:
        start = StartPoint(min(stamps[chosen] + random.choice([-1, 0, 1, MINUTE]), NOW_MS))
        first = next((at for at, stamp in enumerate(stamps) if stamp >= start.timestamp_ms), len(stamps))
    else:
        after = random.random() < 0.5
        start, first = (
            StartPoint(stamps[chosen], Record(stamps[chosen], b"%d" % chosen), 0, after),
            chosen + after,
        )
    outcome, subscription = place(k2, start, kill_after=random.choice([None, None, random.uniform(0.01, 5)]))

    wanted = list(range(first, len(stamps)))
    assert set(wanted) <= set(subscription.unacked())
    if isinstance(outcome, K2tuiError):
        is_unpredictable = behaviour.short == 0.5 and "exactly" in str(outcome)
        assert behaviour.stall[1] > 30 or behaviour.lag_excess or behaviour.late or is_unpredictable, outcome
        assert subscription.is_deleted or behaviour.late
    elif outcome and not behaviour.late:
        assert (subscription.unacked(), subscription.leases) == (wanted, {})
        assert outcome.first_ms in ([stamps[first]] if wanted else []) + [None] * (start.after or not wanted)
    elif outcome:
        assert not isinstance(outcome, Exception), outcome


@pytest.mark.parametrize("fifth", range(5))
def test_it_delivers_every_record_from_its_start_on_whatever_happens(fifth):
    for seed in range(fifth, SEEDS // 2, 5):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise


def test_a_record_that_has_expired_is_not_taken_for_the_next():
    stamps = list(range(NOW_MS - 50 * HOUR, NOW_MS, HOUR))
    k2 = SimulatedK2(stamps, Behaviour())
    k2.oldest = 10
    outcome, subscription = place(k2, StartPoint(stamps[5], Record(stamps[5], b"5")))

    assert "no longer in the stream" in str(outcome)
    assert subscription.is_deleted


def test_a_failure_does_not_delete_what_another_reader_has_taken_up():
    def take_up(subscription):
        subscription._cursor += 20

    stamps = [NOW_MS - HOUR] * 100
    k2 = SimulatedK2(stamps, Behaviour(stall=(60, 1000), on_grant={4: take_up}))
    outcome, subscription = place(k2, StartPoint(NOW_MS - HOUR + 1))

    assert "K2 stopped sending" in str(outcome)
    assert not subscription.is_deleted


def test_on_a_steady_stream_the_first_attempt_is_exact_and_skips_most_of_the_way():
    stamps = [NOW_MS - 50 * HOUR, *range(NOW_MS - 40 * HOUR, NOW_MS, MINUTE)]
    k2 = SimulatedK2(stamps, Behaviour(read_s=0.6, reserves=True), padding=2000)
    outcome, subscription = place(k2, StartPoint(stamps[2003]))

    assert (outcome.first_ms, subscription.unacked()[0], len(k2.subscriptions)) == (stamps[2003], 2003, 1)
    assert k2.downloaded < 2003 * 2700 / 5


@pytest.mark.parametrize(("expired", "first"), [(0, 5), (1, 5), (3, None)])
def test_after_an_overshoot_it_tries_once_more_and_never_acks_by_count(expired, first):
    def expire(_):
        k2.oldest = expired

    # The first attempt takes two grants. The third shows where the second is, and then records expire.
    stamps = [NOW_MS - HOUR] * 5 + [NOW_MS - MINUTE] * 20
    k2 = SimulatedK2(stamps, Behaviour(lag="unavailable", on_grant={3: expire}))
    outcome, subscription = place(k2, StartPoint(NOW_MS - MINUTE))

    assert [attempt.is_deleted for attempt in k2.subscriptions] == [True, first is None]
    if first is None:
        assert "could not be started exactly" in str(outcome)
    else:
        assert subscription.unacked()[0] == first


def test_another_reader_that_takes_the_first_record_is_noticed():
    stamps = [NOW_MS - HOUR + place for place in range(100)]
    k2 = SimulatedK2(stamps, Behaviour())
    nack = SimulatedSubscription.nack

    async def nack_and_lose_it(subscription, batch_id, worker):
        await nack(subscription, batch_id, worker)
        if worker == "k2tui-placing":
            await subscription.held_batch_id("consumer")

    with mock.patch.object(SimulatedSubscription, "nack", nack_and_lose_it):
        outcome, subscription = place(k2, StartPoint(stamps[0]))

    assert "Something else is reading" in str(outcome)
    assert not subscription.is_deleted


@pytest.fixture
def orders(k2):
    k2.switches.batch_records = 10
    stream = k2.add_stream(
        "orders", log_of(range(k2.now_ms() - 150 * HOUR, k2.now_ms() - MINUTE, HOUR), 3000)
    )
    stream.subscribe("billing", position=3)
    return stream


async def first_delivered(k2, stream, name):
    async with StreamClient(stream.id, k2.token, k2.endpoint(stream)) as client:
        return (await client.consume(stream.subscription(name).id, "consumer")).records[0]


async def test_the_command_places_it_and_says_where(k2, orders, run):
    stamp, content, _ = orders.records()[123]
    created = run("subs", "create", "billing-2", "--start", iso(stamp - 1), "-s", "orders", "--json")

    assert created.objects == [
        {"id": orders.subscription("billing-2").id, "name": "billing-2", "start_at": {"type": "earliest"}}
        | {"first_ms": stamp, "early_by": 0}
    ]
    assert f"Its first record is stamped {iso(stamp)}" in created.err
    assert (orders.lag("billing-2"), list(k2.audit.touched)) == (27, ["billing-2"])
    assert (await first_delivered(k2, orders, "billing-2")).content == content
    assert "half-placed" not in run("subs", "ls", "-s", "orders").err


def test_a_start_in_the_middle_of_a_large_batch_is_exact(k2, run):
    start_ms = k2.now_ms() - HOUR
    stream = k2.add_stream("orders", log_of([start_ms - 1] * 5234 + [start_ms] * 3000))

    assert run("subs", "create", "new", "--start", iso(start_ms), "-s", "orders").status == 0
    assert (stream.names(), stream.lag("new")) == (["new"], 3000)


def test_of_two_commands_that_create_one_name_at_once_only_one_succeeds(k2, orders, spawn):
    holds = [k2.hold("create_subscription") for _ in range(2)]
    places = [10, 140]
    starts = [iso(orders.records()[place][0]) for place in places]
    commands = [spawn("subs", "create", "new", "--start", start, "-s", "orders") for start in starts]
    commands[0].wait_until(lambda: all(hold.reached.is_set() for hold in holds))
    for hold in holds:
        hold.release()
    statuses = [command.finish().status for command in commands]

    assert sorted(statuses) == [0, 1]
    assert (orders.names(), orders.lag("new")) == (["billing", "new"], 150 - places[statuses.index(0)])


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["BILLING", "--start", "2h"], 1, "already has BILLING"),
        (["new", "--start", "2999-01-01"], 2, "in the future"),
        (["new", "--start", "soon"], 2, "earliest"),
        (["new", "--start", "2h", "--read-only"], 1, "read-only"),
    ],
)
def test_what_it_refuses_changes_nothing(k2, orders, run, arguments, status, words):
    refused = run("subs", "create", *arguments, "-s", "orders")

    assert (refused.status, orders.names(), list(k2.audit.touched)) == (status, ["billing"], [])
    assert words in refused.err


def test_a_failure_deletes_what_it_began(k2, orders, run):
    k2.script("nack", 10213)

    assert run("subs", "create", "new", "--start", "20h", "-s", "orders").status == 1
    assert orders.names() == ["billing"]


def test_after_a_kill_later_runs_report_it_and_leave_it(k2, orders, spawn, run):
    hold = k2.hold("nack")
    command = spawn("subs", "create", "new", "--start", "20h", "-s", "orders")
    command.wait_until(hold.reached.is_set)
    command.signal(signal.SIGKILL).finish()
    hold.release()

    replay = run("replay", "-s", "orders", "--limit", 1)
    assert "half-placed" in replay.err
    assert orders.names() == ["billing", "new"]
    removal = run("subs", "ls", "-s", "orders").err.partition("To remove it: k2tui ")[2].splitlines()[0]
    assert run(*removal.split(), "--yes").status == 0
    assert "half-placed" not in run("subs", "ls", "-s", "orders").err
