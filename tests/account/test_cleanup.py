import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.account import cleanup
from k2tui.account.cleanup import LeakFinder, LeakVerdict, crowding, judge_lag, remove_subscriptions
from k2tui.config import Paths
from k2tui.errors import K2tuiError, ReadOnly
from tests.support.account import DAY, Clock, connected, grow, leave_orphan, new_run, read

OLD = 3 * DAY


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders")
    grow(stream, 1000)
    return stream


async def find(k2, *permissions, meanwhile=lambda: None, **options):
    """Each finding by name, after a watch during which `meanwhile` runs between samples."""
    async with connected(k2, *permissions, **options) as (catalogue, resources):
        target = await catalogue.resolve(k2.streams["orders"].id)
        found = await LeakFinder(catalogue, resources, sleep=Clock(meanwhile).sleep).find([target])
    assert all(name.startswith("k2tui-") for name in k2.audit.touched)  # only its own
    return {finding.subscription.name: finding for finding in found.findings}


def chosen(findings):
    return [name for name, finding in findings.items() if finding.chosen]


@pytest.mark.leaves_subscriptions
async def test_subscriptions_are_sorted_by_evidence_and_none_is_deleted(k2, orders):
    orders.subscribe("billing", age_seconds=OLD)
    orders.subscribe("k2kit-tail-young", age_seconds=3600)
    orders.subscribe("K2KIT-replay-left", age_seconds=OLD)
    orphan = leave_orphan(k2, orders)
    before = orders.names()
    grow(orders, 1500)
    findings = await find(k2, meanwhile=lambda: grow(orders, 2))
    assert [(name, each.verdict, each.evidence) for name, each in findings.items()] == [
        (orphan, LeakVerdict.DEAD, "made here by a k2tui that has ended"),
        ("K2KIT-replay-left", LeakVerdict.ABANDONED, "unread for 15 s: lag grew by 10"),
        ("k2kit-tail-young", LeakVerdict.UNPROVEN, "younger than 1d"),
        ("billing", LeakVerdict.OTHER, "not a temporary name"),
    ]
    assert chosen(findings) == [orphan, "K2KIT-replay-left"]
    assert orders.names() == before


@pytest.mark.parametrize(
    ("start", "arriving", "acked", "excess"),
    [
        pytest.param("latest", 10, 10, 0, id="a tail that keeps up"),
        pytest.param("latest", 0, 0, 0, id="a tail of a quiet stream"),
        pytest.param("latest", 0, 0, 500, id="the same with lag overstated"),
        pytest.param("earliest", 10, 100, 0, id="a replay that gains"),
        pytest.param("earliest", 10, 10, 0, id="a replay that holds its distance"),
        pytest.param("earliest", 100, 1, 0, id="a slow replay that loses ground"),
    ],
)
async def test_a_reader_on_another_machine_is_never_chosen(k2, orders, start, arriving, acked, excess):
    k2.switches.lag_excess = excess
    orders.subscribe("k2kit-tail-theirs", start, age_seconds=OLD)

    def meanwhile():
        grow(orders, arriving)
        read(orders, "k2kit-tail-theirs", acked)

    assert (await find(k2, meanwhile=meanwhile))["k2kit-tail-theirs"].verdict is LeakVerdict.UNPROVEN


@pytest.mark.parametrize(
    ("arriving", "cache_seconds", "permissions", "evidence"),
    [
        (10, 0, ("read", "consume"), "may be paused: only 105s behind"),
        (10, 600, ("read", "consume"), "records came, but K2 did not update lag"),
        (0, 0, (), "may be paused: only 2m behind"),
        (0, 0, ("read", "consume"), "may be paused: only 2m behind"),
    ],
    ids=[
        "by its lag's growth",
        "with cached lag",
        "by metrics, on a stream that has gone quiet",
        "by its records' times, with no metrics either",
    ],
)
async def test_a_tail_suspended_a_moment_ago_is_not_chosen(
    k2, orders, arriving, cache_seconds, permissions, evidence
):
    k2.switches.lag_cache_seconds = cache_seconds
    orders.subscribe("k2kit-tail-theirs", "latest", age_seconds=OLD)
    orders.append([(k2.now_ms() - 120_000, b"", {})] * 300)
    [finding] = (await find(k2, *permissions, meanwhile=lambda: grow(orders, arriving))).values()
    assert (finding.chosen, finding.evidence) == (False, evidence)


async def test_without_metrics_the_records_tell_a_leak_from_a_pause_after_a_burst(k2, orders):
    orders.subscribe("k2kit-tail-left", "latest", age_seconds=OLD)
    grow(orders, 3000)
    orders.subscribe("k2kit-tail-paused", "latest", age_seconds=OLD)
    orders.append([(k2.now_ms(), b"", {})] * 2000)  # at the trickle that follows, these would take hours
    findings = await find(k2, "read", "consume", meanwhile=lambda: orders.append([(k2.now_ms(), b"", {})]))
    assert chosen(findings) == ["k2kit-tail-left"]
    assert findings["k2kit-tail-paused"].evidence.startswith("may be paused")
    assert orders.names() == ["k2kit-tail-left", "k2kit-tail-paused"]


@pytest.mark.parametrize(
    ("others", "is_chosen", "evidence"),
    [(0, False, "unread, but for how long is unknown"), (90, True, "behind by estimate")],
    ids=["with room to spare", "on a crowded stream"],
)
async def test_a_read_that_stops_short_shows_no_age(k2, orders, monkeypatch, others, is_chosen, evidence):
    monkeypatch.setattr(cleanup, "_MOST_READ_BYTES", 1)
    for number in range(others):
        orders.subscribe(f"consumer-{number}", age_seconds=OLD)
    grow(orders, 3000)
    orders.subscribe("k2kit-tail-theirs", "latest", age_seconds=OLD)
    grow(orders, 2000)  # the read does not reach these, so they could as well be a burst of a minute ago
    findings = await find(k2, "read", "consume", meanwhile=lambda: grow(orders, 1))
    assert findings["k2kit-tail-theirs"].chosen == is_chosen
    assert findings["k2kit-tail-theirs"].evidence.endswith(evidence)


async def test_a_leak_whose_records_have_all_expired_is_not_taken_for_a_paused_reader(k2, orders):
    orders.subscribe("k2kit-tail-left", age_seconds=OLD)
    k2.advance(8 * DAY)
    assert chosen(await find(k2)) == ["k2kit-tail-left"]


async def test_on_a_full_stream_the_leaks_are_the_yardstick(k2, orders):
    leaks = [orders.subscribe(f"k2kit-tail-{n}", age_seconds=OLD).name for n in range(99)]
    orders.subscribe("k2kit-replay-slow", age_seconds=OLD)

    grow(orders, 1500)

    def meanwhile():
        grow(orders, 2)
        read(orders, "k2kit-replay-slow", 1)

    assert sorted(chosen(await find(k2, meanwhile=meanwhile))) == sorted(leaks)


async def test_with_no_yardstick_at_all_a_slow_replay_is_still_not_chosen(k2, orders):
    orders.subscribe("k2kit-replay-slow", age_seconds=OLD)
    k2.script("create_subscription", 10219)

    def meanwhile():
        grow(orders, 100)
        read(orders, "k2kit-replay-slow", 1)

    [finding] = (await find(k2, meanwhile=meanwhile)).values()
    assert not finding.chosen
    assert "to compare" in finding.evidence


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=5), st.integers(0, 200)
)
def test_any_ack_at_all_saves_a_subscription(steps, lag):
    samples, was_read = [{"theirs": lag, "yardstick": 0}], False
    for arriving, acked in steps:
        last = samples[-1]
        acked = min(acked, last["theirs"] + arriving)
        was_read |= acked > 0
        samples.append(
            {"theirs": last["theirs"] + arriving - acked, "yardstick": last["yardstick"] + arriving}
        )
    verdict, _ = judge_lag("theirs", samples, "yardstick")
    assert (verdict is LeakVerdict.ABANDONED) == (lag > 0 and not was_read)


async def test_a_paused_k2tui_on_this_machine_is_never_chosen(k2, orders):
    async with connected(k2) as (catalogue, resources), new_run() as neighbour:
        target = await catalogue.resolve("orders")
        client = catalogue.client(target)
        async with (
            neighbour.subscription(client, "replay", "earliest"),
            resources.subscription(client, "tail", "earliest"),
        ):
            found = await LeakFinder(catalogue, resources).find([target], older_than="0s")
    assert {(each.chosen, each.evidence) for each in found.findings} == {
        (False, "its k2tui is running on this machine"),
        (False, "this k2tui is reading from it"),
    }


async def test_without_lag_nothing_is_shown_to_be_abandoned(k2, orders):
    orders.subscribe("k2kit-tail-left", age_seconds=OLD)
    [denied] = (await find(k2, "consume", endpoint=k2.endpoint(orders))).values()
    [lost] = (await find(k2, meanwhile=lambda: setattr(k2.switches, "lag", "unavailable"))).values()
    assert (denied.chosen, denied.evidence) == (False, "watching its lag needs K2 Config Read")
    assert (lost.chosen, lost.evidence) == (False, "its lag is unknown")


async def test_config_read_alone_shows_that_it_is_unread_but_not_for_how_long(k2, orders):
    orders.subscribe("k2kit-tail-left", age_seconds=OLD)
    [finding] = (await find(k2, "read")).values()
    assert (finding.chosen, finding.evidence) == (False, "unread, but for how long is unknown")


async def test_a_whole_account_fits_the_apps_budget_and_survives_a_lost_stream(k2):
    for number in range(20):
        stream = k2.add_stream(f"s{number}")
        stream.subscribe("k2kit-tail-left", age_seconds=OLD)
        grow(stream, 1)
    async with connected(k2) as (catalogue, resources):
        targets = [catalogue.target(each) for each in await catalogue.streams()]
        k2.delete_stream(stream)
        found = await LeakFinder(catalogue, resources, sleep=Clock().sleep).find(targets)
    assert [each.chosen for each in found.findings] == [True] * 19
    assert [target.name for target, _ in found.problems] == ["s19"]
    assert k2.audit.control_requests < 60


async def test_each_removal_is_reported_and_a_failure_stops_no_other(k2, orders):
    for name in "abc":
        orders.subscribe(name)
    async with connected(k2) as (catalogue, _):
        target = await catalogue.resolve("orders")
        doomed, removals = [(target, each) for each in await catalogue.subscriptions(target)], []
        k2.script("delete_subscription", 10213)
        with pytest.raises(K2tuiError, match=r"1 of 3 subscriptions could not be deleted\. K2 10213"):
            await remove_subscriptions(catalogue, doomed, removals.append)
        assert [each.subscription.name for each in removals if each.error] == orders.names()
        await remove_subscriptions(catalogue, doomed, removals.append)
    assert (orders.names(), sum(each.already_gone for each in removals)) == ([], 2)


async def test_read_only_removes_nothing(k2, orders):
    orders.subscribe("k2kit-tail-left")
    async with connected(k2, read_only=True) as (catalogue, _):
        target = await catalogue.resolve("orders")
        with pytest.raises(ReadOnly):
            await remove_subscriptions(catalogue, [(target, *await catalogue.subscriptions(target))])
    assert orders.names() == ["k2kit-tail-left"]


def test_the_warning_starts_at_90():
    assert [crowding(89), crowding(90)] == [None, "90 of 100 subscriptions are taken."]
    assert "nothing new can read" in crowding(100)


async def test_the_yardstick_is_journalled_with_its_account_so_that_a_kill_leaks_nothing(k2, orders):
    orders.subscribe("k2kit-tail-left", age_seconds=OLD)
    entries = []

    def meanwhile():
        entries.extend(path.read_text() for path in Paths.default().journal.rglob("*") if path.is_file())

    await find(k2, meanwhile=meanwhile)
    assert k2.account_id in "".join(entries)
