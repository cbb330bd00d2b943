import signal

import pytest

from tests.support.account import DAY, grow, leave_orphan
from tests.support.terminal import Terminal


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders")
    stream.subscribe("billing", age_seconds=9 * DAY)
    grow(stream, 1000)
    return stream


def test_it_watches_then_deletes_only_what_is_shown_to_be_dead(k2, orders, call, monkeypatch):
    monkeypatch.setattr("k2tui.account.cleanup.WATCH_SECONDS", 0.01)
    clicks = k2.add_stream("clicks")
    orphan = leave_orphan(k2, clicks)
    orders.subscribe("k2kit-tail-left", age_seconds=3 * DAY)
    orders.subscribe("k2kit-tail-live", "latest", age_seconds=3 * DAY)
    pruning = call("subs", "prune", "--all-streams", "--yes")
    assert (pruning.status, sorted(orders.names()), clicks.names()) == (0, ["billing", "k2kit-tail-live"], [])
    assert [line.split()[:3] for line in pruning.out.splitlines() if line.startswith(" ")] == [
        ["delete", "clicks", orphan],
        ["delete", "orders", "k2kit-tail-left"],
        ["keep", "orders", "k2kit-tail-live"],
        ["keep", "orders", "billing"],
    ]
    assert "paused on another machine" in pruning.err
    assert "Deleted k2kit-tail-left from orders." in pruning.err
    assert all(name.startswith("k2tui-tail-") for name in k2.audit.touched)  # only its own yardstick


@pytest.mark.leaves_subscriptions
@pytest.mark.parametrize(
    ("options", "permissions", "status", "said"),
    [
        (["--dry-run", "--read-only"], (), 0, "1 subscription would be deleted"),
        ([], (), 2, "--yes"),
        (["--yes", "--read-only"], (), 1, "read-only"),
        (["--yes"], ("read",), 1, "K2 Consume"),
    ],
)
def test_nothing_goes_unless_it_is_confirmed_and_allowed(k2, orders, run, options, permissions, status, said):
    orphan = leave_orphan(k2, orders)
    env = k2.env(k2.token_for(*permissions)) if permissions else None
    pruned = run("subs", "prune", "-s", "orders", *options, env=env)
    assert (pruned.status, orders.names()) == (status, ["billing", orphan])
    assert said in pruned.err


def test_consume_alone_deletes_our_dead_and_says_what_the_rest_needs(k2, orders, run):
    leave_orphan(k2, orders)
    orders.subscribe("k2kit-tail-left", age_seconds=3 * DAY)
    env = k2.env(k2.token_for("consume"))
    pruned = run("subs", "prune", "-s", orders.id, "--endpoint", k2.endpoint(orders), "--yes", env=env)
    assert (pruned.status, orders.names()) == (0, ["billing", "k2kit-tail-left"])
    assert "needs K2 Config Read" in pruned.out


def test_json_has_a_line_for_each_with_what_became_of_it(k2, call, orders):
    orphan = leave_orphan(k2, orders)
    lines = call("subs", "prune", "-s", "orders", "--yes", "--json").objects
    assert [(each["subscription"], each["verdict"], each["deleted"], each["lag"]) for each in lines] == [
        (orphan, "dead", True, 0),
        ("billing", "other", False, 1000),
    ]


def test_on_a_terminal_it_shows_the_list_and_asks(k2, orders):
    orphan = leave_orphan(k2, orders)
    with Terminal(["subs", "prune", "-s", "orders"], env=k2.env(), size=(160, 30)) as terminal:
        terminal.wait_for("Delete 1 subscription?")
        assert orphan in terminal.text
        terminal.type("y\r")
        assert (terminal.wait(), orders.names()) == (0, ["billing"])


def test_interrupting_the_watch_leaves_the_stream_as_it_was(k2, orders, spawn):
    orders.subscribe("k2kit-tail-left", age_seconds=2 * 3600)
    pruning = spawn("subs", "prune", "-s", "orders", "--older-than", "1h", "--yes")
    pruning.wait_until(lambda: len(orders.names()) == 3)
    assert pruning.signal(signal.SIGINT).finish().status == 130
    assert orders.names() == ["billing", "k2kit-tail-left"]
