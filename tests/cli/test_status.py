"""`k2tui status`, and the price that a replay states first."""

import signal

import pytest

from k2tui.emulator import Reply
from tests.support.account import DAY
from tests.support.terminal import Terminal

MINUTE_MS = 60_000


def steady(k2, minutes, size=10):
    """A record a minute, up to half a minute ago."""
    return [(k2.now_ms() - ago * MINUTE_MS + 30_000, b"x" * size, {}) for ago in range(minutes, 0, -1)]


@pytest.fixture(autouse=True)
def account(k2, monkeypatch):
    monkeypatch.setattr("k2tui.account.lag.TREND_PAUSES_S", (0.02, 0.02))
    monkeypatch.setattr("k2tui.account.lag._SAME_MOMENT_S", 0)
    monkeypatch.setattr("k2tui.account.limits.LONGEST_WATCH_S", 1.0)
    orders = k2.add_stream("orders", steady(k2, 600))
    orders.subscribe("analytics", position=600)
    orders.subscribe("billing", position=480)
    for number in range(4):
        orders.subscribe(f"k2kit-tail-{number}", age_seconds=3 * DAY)
    k2.add_stream("emails", steady(k2, 55), retention_seconds=3600).subscribe("mailer")
    k2.add_stream("clicks", http={"enabled": True, "authentication": False})
    return orders


def figures(result):
    return [(each["stream"], each["subscription"], each["lag"], each["age_ms"]) for each in result.objects]


def test_the_table_puts_the_consumer_that_is_about_to_lose_records_first(k2, call):
    result = call("status")
    assert result.status == 0
    rows = [line.split() for line in result.out.splitlines()[1:]]
    assert rows[0][:7] == ["emails", "mailer", "55", "~54m", "✗", "stuck", "~5m"]
    assert rows[0][-3:] == ["may", "lose", "records"]
    assert rows[1][:4] == ["orders", "billing", "120", "~119m"]
    assert "▄▄▄▄" in rows[1][7]
    assert (rows[2][1:3], rows[2][-2:]) == (["(4", "temporary)"], ["4", "leaked?"])
    assert (rows[3][0], rows[3][-2:]) == ("clicks", ["public", "input"])
    assert rows[4][:4] == ["orders", "analytics", "0", "✓"]
    assert set(k2.audit.requests) == {"list_streams", "lag", "metrics"}


def test_json_has_a_line_for_each_subscription_and_for_a_stream_with_none(call):
    lines = figures(call("status", "--json"))
    assert lines[1] == ("orders", "billing", 120, pytest.approx(119.5 * MINUTE_MS, abs=30_000))
    assert (len(lines), ("clicks", None, None, None) in lines, lines[-1]) == (
        8,
        True,
        ("orders", "analytics", 0, 0),
    )
    assert {line[0] for line in figures(call("status", "--json", "-s", "emails", "-s", "clicks"))} == {
        "emails",
        "clicks",
    }


@pytest.mark.parametrize(
    ("limit", "named"),
    [
        (("--max-lag", "120"), []),
        (("--max-lag", "119"), ["orders/billing"]),
        (("--max-lag", "0"), ["emails/mailer", "orders/billing"]),
        (("--max-age", "3h"), []),
        (("--max-age", "1h"), ["orders/billing"]),
    ],
)
def test_a_limit_names_each_consumer_that_is_over_and_no_temporary_one(call, limit, named):
    result = call("status", *limit)
    assert result.status == bool(named)
    assert [line.split(":")[0] for line in result.err.splitlines() if "/" in line] == named


def test_a_figure_that_is_unknown_never_passes_a_limit(k2, call):
    k2.switches.metrics = False
    assert "orders/billing: the age of its 120 unread is unknown." in call("status", "--max-age", "9d").err
    k2.switches.lag = "unavailable"
    result = call("status", "--max-lag", "9999")
    assert (result.status, result.err.count("its lag is unknown")) == (1, 3)
    k2.switches.lag = "available"
    k2.script("lag", Reply(400, b'{"success":false,"errors":[{"code":1,"message":"no"}]}'))
    k2.script("list_subscriptions", 10213)
    result = call("status", "--max-lag", "9999")
    assert (result.status, result.err.count("could not be listed")) == (1, 1)


def test_config_read_alone_gives_lag_and_one_quiet_line(k2, call):
    result = call("status", "--json", env=k2.env(k2.token_for("read")))
    assert (result.status, figures(result)[0]) == (0, ("orders", "billing", 120, None))
    assert result.err.startswith("Metrics need Account Analytics Read.")
    assert result.err.count("\n") == 1


def test_consume_alone_lists_one_streams_subscriptions_and_leaks(k2, call, account):
    env = k2.env(k2.token_for("consume")) | {"CLOUDFLARE_ACCOUNT_ID": None}
    assert "give a stream's id with -s" in call("status", env=env).err
    result = call("status", "-s", account.id, "--endpoint", k2.endpoint(account), env=env)
    assert (result.status, result.out.count("unknown"), "4 leaked?" in result.out) == (0, 2, True)
    assert result.err == "Lag needs an account and a token with K2 Config Read.\n"


def test_twenty_lagging_streams_stay_within_the_allowance(k2, call):
    for number in range(17):
        k2.add_stream(f"s{number}", steady(k2, 10)).subscribe("behind")
    result = call("status", "--json")
    assert sum(lag == 10 and age_ms > 0 for _, _, lag, age_ms in figures(result) if lag) == 17
    assert (result.status, k2.audit.control_requests < 60) == (0, True)
    assert "paused" not in result.err


def test_watch_redraws_on_a_terminal_and_ends_on_ctrl_c(k2, account):
    with Terminal(["status", "--watch", "-s", "orders"], env=k2.env(), size=(120, 20)) as terminal:
        terminal.wait_for("billing")
        account.append(steady(k2, 7))
        terminal.wait_for("127")
        assert terminal.text.count("billing") == 1
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait() == 130


def test_watch_with_a_limit_ends_when_it_is_passed(call):
    result = call("status", "--watch", "--json", "--max-lag", "100", "-s", "orders")
    assert (result.status, figures(result)[0][:3]) == (1, ("orders", "billing", 120))


def test_on_a_terminal_a_replay_says_its_size_and_price_before_its_records(k2):
    with Terminal(["replay", "-s", "emails", "--count"], env=k2.env(), size=(120, 20)) as terminal:
        assert terminal.wait() == 0
        assert terminal.text.startswith("About 550 B of records to download, by K2's metrics: under $0.01.")
