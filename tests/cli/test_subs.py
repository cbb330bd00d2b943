"""`k2tui subs ls`, `create` and `rm`."""

import pytest

from k2tui.units import iso
from tests.support.terminal import Terminal

DAY_S = 86_400


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders", [(1, b"", {})] * 1500)
    stream.subscribe("billing", position=300)
    return stream


def test_ls_shows_lag_and_never_takes_missing_lag_for_zero(k2, call, orders):
    assert call("subs", "ls", "-s", "orders").out.split()[-1] == "1200"
    k2.switches.lag = "unavailable"
    assert call("subs", "ls", "-s", "orders").out.split()[-1] == "unknown"


def test_a_consume_only_token_lists_without_lag_and_is_told_why(k2, call, orders):
    env = k2.env(k2.token_for("consume")) | {"CLOUDFLARE_ACCOUNT_ID": None}
    result = call("subs", "ls", "-s", orders.id, "--endpoint", k2.endpoint(orders), env=env)
    assert (result.status, result.out.split()[-1]) == (0, "unknown")
    assert "K2 Config Read" in result.err


def test_ls_warns_from_90(call, orders):
    for number in range(89):
        orders.subscribe(f"other-{number}")
    assert "k2tui subs prune" in call("subs", "ls", "-s", "orders").err


def test_create_prints_the_id_and_can_be_repeated(call, orders):
    create = ("subs", "create", "audit", "-s", "orders", "--start")
    assert call(*create, "latest").out == f"{orders.subscription('audit').id}\n"
    assert call(*create, "latest", "--json").objects[0]["id"] == orders.subscription("audit").id
    assert call(*create, "earliest").err.startswith("K2 10201: ")


def test_rm_by_name_in_any_case_needs_no_control_plane(k2, call, orders):
    result = call("subs", "rm", "BILLING", "-s", orders.id, "--endpoint", k2.endpoint(orders), "--yes")
    assert (result.status, orders.names(), k2.audit.control_requests) == (0, [], 0)


def test_lag_is_a_number_in_json(k2, call, orders):
    assert call("subs", "ls", "-s", "orders", "--json").objects[0]["lag"]["records"] == 1200
    k2.switches.lag = "unavailable"
    assert call("subs", "ls", "-s", "orders", "--json").objects[0]["lag"]["records"] is None


def test_without_a_terminal_only_a_temporary_name_is_deleted_unconfirmed(call, orders):
    left = orders.subscribe("k2kit-tail-left")
    for which in ("billing", orders.subscription("billing").id):
        result = call("subs", "rm", which, "-s", "orders", stdin="y\nbilling\n")
        assert (result.status, "--yes" in result.err) == (2, True)
    assert call("subs", "rm", left.name, "-s", "orders", "--json").objects == [
        {"stream": "orders", "subscription": left.name, "id": left.id, "deleted": True, "error": None}
    ]
    assert orders.names() == ["billing"]


@pytest.mark.parametrize("command", [("rm", "--prefix", "k2kit-"), ("prune",)])
def test_older_than_goes_by_k2s_clock(k2, call, orders, command):
    k2.advance(-3 * 3600)
    orders.subscribe("k2kit-tail-new", age_seconds=5)
    result = call("subs", *command, "--older-than", "1h", "-s", "orders", "--yes")
    assert (result.status, len(orders.names())) == (0, 2)
    assert result.err.count("clock is 3h ahead") == 1
    assert "Watching" not in result.err


def test_older_than_takes_a_date(k2, call, orders):
    for name, days in [("test-old", 9), ("test-young", 5)]:
        orders.subscribe(name, age_seconds=days * DAY_S)
    date = iso(k2.now_ms() - 7000 * DAY_S)[:10]
    result = call("subs", "rm", "--prefix", "test-", "--older-than", date, "-s", "orders", "--yes", "--json")
    assert [(each["subscription"], each["deleted"]) for each in result.objects] == [("test-old", True)]


def test_rm_of_an_unknown_name_suggests_a_near_one(call, orders):
    result = call("subs", "rm", "biling", "-s", "orders")
    assert (result.status, orders.names()) == (1, ["billing"])
    assert "Did you mean billing?" in result.err


def test_rm_by_prefix_spares_the_young_and_reports_each(k2, call, orders):
    for name, days in [("test-a", 9), ("test-b", 8), ("test-young", 6)]:
        orders.subscribe(name, age_seconds=days * DAY_S)
    k2.script("delete_subscription", 10213)
    result = call("subs", "rm", "--prefix", "test-", "--older-than", "7d", "-s", "orders", "--yes")
    assert (result.status, len(orders.names())) == (1, 3)
    assert orders.names()[1:] == ["test-young", "billing"]
    assert "Could not delete test-" in result.err
    assert "Deleted test-" in result.err


@pytest.mark.parametrize(("typed", "status", "left"), [("billing", 0, []), ("y", 1, ["billing"])])
def test_on_a_terminal_a_lasting_subscription_needs_its_name_typed(k2, orders, typed, status, left):
    with Terminal(["subs", "rm", "billing", "-s", "orders"], env=k2.env()) as terminal:
        terminal.wait_for("Type billing to delete it:")
        assert "1,200 records" in terminal.text
        terminal.press(typed, "enter")
        assert (terminal.wait(), orders.names()) == (status, left)


def test_on_a_terminal_a_prefix_deletes_nothing_until_every_answer_is_in(k2, orders):
    orders.subscribe("k2kit-tail-1")
    orders.subscribe("k2kit-worker")
    with Terminal(["subs", "rm", "--prefix", "k2kit-", "-s", "orders"], env=k2.env()) as terminal:
        terminal.wait_for("Delete 2 subscriptions? [y/N]")
        terminal.press("y", "enter")
        terminal.wait_for("Type k2kit-worker to delete it:")
        terminal.press("ctrl+c")
        assert (terminal.wait(), len(orders.names())) == (130, 3)


def test_a_wrangler_file_that_cannot_be_parsed_is_reported_once_and_names_still_work(call, orders, tmp_path):
    (tmp_path / "wrangler.toml").write_text("k2 = [[[")
    result = call("redrive", "-s", "orders", "--to", "orders", "--dry-run")
    assert (result.status, result.err.count("wrangler.toml is damaged")) == (0, 1)
    assert "1,500 records" in result.err
