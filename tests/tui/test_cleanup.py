import pytest

from k2tui.account import cleanup
from k2tui.tui.screens.cleanup import CleanUpDialog
from k2tui.tui.sidebar import Sidebar
from tests.support.account import DAY, connected, grow
from tests.tui.harness import press, show, type_text, until
from tests.tui.sidebars import sent, showing_sidebar

KEPT = ["billing", "k2kit-tail-idle", "k2kit-tail-young"]


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders")
    grow(stream, 1000)
    stream.subscribe("billing", age_seconds=9 * DAY)
    stream.subscribe("k2kit-tail-idle", "latest", age_seconds=5 * DAY)
    stream.subscribe("k2kit-tail-left", age_seconds=3 * DAY)
    stream.subscribe("k2kit-tail-young", age_seconds=7200)
    return stream


@pytest.fixture
def brief_watch(monkeypatch):
    monkeypatch.setattr(cleanup, "WATCH_SECONDS", 0.01)


async def confirm(pilot, count):
    await press(pilot, "enter")
    await until(pilot, f"Delete {count} temporary")
    await press(pilot, "ctrl+s")


async def test_a_full_stream_is_freed_of_the_abandoned_alone(k2, orders, brief_watch):
    for number in range(96):
        orders.subscribe(f"k2kit-replay-{number}", age_seconds=2 * DAY)
    async with showing_sidebar(k2) as (pilot, sidebar):
        sidebar.clean_up()
        await until(pilot, "100 subscriptions, 97 marked.")
        for expected in ("Abandoned (97)", "[x] k2kit-tail-left", "lag did not fall", "paused on another"):
            await until(pilot, expected)
        orders.unsubscribe("k2kit-tail-left")
        await confirm(pilot, 97)
        await until(pilot, "Deleted 97")
        await until(pilot, "97 deleted, 3 left.")
        await until(pilot, "already gone")
        await press(pilot, "escape")
        await until(pilot, "Subscriptions 3/100")
        freed = await until(pilot, lambda: sent(pilot, Sidebar.Freed))
        assert [each.target.name for each in freed] == ["orders"]
    assert (orders.names(), k2.audit.touched) == (KEPT, {})


async def test_the_users_marks_outlast_the_watch_and_a_failure_can_be_tried_again(k2, orders, brief_watch):
    async with showing_sidebar(k2) as (pilot, sidebar):
        hold = k2.hold("create_subscription")
        sidebar.clean_up()
        await until(pilot, "watching its lag…")
        await press(pilot, "j", "space")
        hold.release()
        await until(pilot, "2 marked.")
        await until(pilot, "[x] k2kit-tail-idle")
        k2.script("delete_subscription", 10213)
        await confirm(pilot, 2)
        await until(pilot, "1 of 2 subscriptions could not be deleted")
        await confirm(pilot, 1)
        await until(pilot, "2 deleted, 2 left.")
    assert orders.names() == ["billing", "k2kit-tail-young"]


async def test_the_whole_account_and_another_age(k2, orders, brief_watch):
    clicks = k2.add_stream("clicks")
    async with showing_sidebar(k2) as (pilot, sidebar):
        sidebar.clean_up()
        await until(pilot, "There are no subscriptions.")
        clicks.subscribe("sessions")
        await pilot.click("#scope Checkbox")
        await until(pilot, "5 subscriptions, 1 marked.")
        await press(pilot, "shift+tab")
        await type_text(pilot, "1h")
        await press(pilot, "enter")
        await until(pilot, "5 subscriptions, 2 marked.")
        await until(pilot, "Clean up the account")
        await confirm(pilot, 2)
        await until(pilot, "2 deleted")
    assert (orders.names(), clicks.names()) == (KEPT[:2], ["sessions"])


async def test_marking_a_group_spares_what_is_alive_on_this_machine(k2, orders, brief_watch):
    async with connected(k2) as (catalogue, resources), connected(k2) as (_, neighbour):
        target = await catalogue.resolve("orders")
        client = catalogue.client(target)
        async with (
            resources.subscription(client, "tail", "latest") as ours,
            neighbour.subscription(client, "tail", "latest") as theirs,
            show(CleanUpDialog(catalogue, resources, target, [target])) as pilot,
        ):
            await until(pilot, "1 marked.")
            await press(pilot, "j", "j", "space")
            await confirm(pilot, 3)
            await until(pilot, "3 deleted")
            assert orders.names() == ["billing", ours.name, theirs.name]


async def test_read_only_shows_the_evidence_and_deletes_nothing(k2, orders, brief_watch):
    async with showing_sidebar(k2, read_only=True) as (pilot, sidebar):
        sidebar.clean_up()
        await until(pilot, "1 marked.")
        await press(pilot, "enter")
        await until(pilot, "read-only mode")
    assert len(orders.names()) == 4


async def test_quitting_during_the_watch_leaves_nothing_of_ours(k2, orders):
    before = orders.names()
    async with showing_sidebar(k2) as (pilot, sidebar):
        k2.switches.latency = 0.1
        sidebar.clean_up()
        await until(pilot, lambda: len(orders.names()) == 5)
    assert orders.names() == before
