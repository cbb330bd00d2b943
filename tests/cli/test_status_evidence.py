"""`k2tui status` passes a consumer only on evidence, and flags what a lag alone does not show."""

import pytest

from k2tui.emulator import Reply
from k2tui.emulator.control import ControlPlane
from tests.support.account import DAY, read

MINUTE_MS = 60_000
NO_METRICS = ("read", "consume")


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("k2tui.account.lag.TREND_PAUSES_S", (0.02, 0.02))
    monkeypatch.setattr("k2tui.account.lag._SAME_MOMENT_S", 0)
    monkeypatch.setattr("k2tui.account.limits.LONGEST_WATCH_S", 2.0)


@pytest.fixture
def before_each_lag(monkeypatch):
    """Takes what happens on the account between one request for lag and the next."""

    def set_step(step):
        answer = ControlPlane._lag
        monkeypatch.setattr(ControlPlane, "_lag", lambda self, call: (step(), answer(self, call))[1])

    return set_step


def records(k2, count, minutes_ago=0.0):
    return [(k2.now_ms() - round(minutes_ago * MINUTE_MS), b"x", {})] * count


def each_minute(k2, oldest, newest, count=1):
    return [record for ago in range(oldest, newest - 1, -1) for record in records(k2, count, ago)]


def monitor(k2, call, permissions, *options):
    env = k2.env(k2.token_for(*permissions)) if permissions else k2.env()
    return call("status", "--max-age", "10m", *options, env=env)


@pytest.mark.parametrize("position", [0, 3])
def test_a_consumer_stuck_for_hours_does_not_pass_when_traffic_resumes(k2, call, before_each_lag, position):
    orders = k2.add_stream("orders", records(k2, 8, minutes_ago=180))
    orders.subscribe("billing", position=position)
    before_each_lag(lambda: orders.append(records(k2, 500)))
    result = monitor(k2, call, NO_METRICS)
    assert result.status == 1
    if position:
        assert "unread is unknown. K2's metrics, which need Account Analytics Read, would tell." in result.err
    else:
        assert "orders/billing: it is >3h behind, over 10m." in result.err
    assert result.out.splitlines()[1].split()[3] == ("?" if position else ">3h")
    assert orders.names() == ["billing"]
    assert "billing" not in k2.audit.touched


def test_a_small_lag_passes_once_an_unread_subscription_has_as_much(k2, call, before_each_lag):
    orders = k2.add_stream("orders", records(k2, 100))
    orders.subscribe("billing", position=70)

    def keep_pace():
        orders.append(records(k2, 20))
        read(orders, "billing", 20)

    before_each_lag(keep_pace)
    passed = monitor(k2, call, NO_METRICS, "--json")
    assert (passed.status, passed.objects[0]["lag"], len(passed.objects)) == (0, 30, 1)
    assert passed.objects[0]["age_at_most_ms"] < MINUTE_MS
    unknown = monitor(k2, call, ["read"])
    assert (unknown.status, "So might a watch with K2 Consume." in unknown.err) == (1, True)


@pytest.mark.parametrize(("first_lag", "status"), [(60, 0), (5000, 1)])
def test_falls_in_lag_pass_only_if_they_add_up_to_the_first_lag(k2, call, before_each_lag, first_lag, status):
    orders = k2.add_stream("orders", records(k2, first_lag))
    orders.subscribe("billing")
    steps = [lambda: orders.append(records(k2, 40)), lambda: read(orders, "billing", 40)] * 20
    before_each_lag(lambda: steps.pop(0)())
    assert monitor(k2, call, ["read"]).status == status


def test_a_latest_subscription_is_no_further_behind_than_it_is_old(k2, call):
    orders = k2.add_stream("orders")
    orders.subscribe("billing", "latest", age_seconds=120)
    orders.append(records(k2, 5))
    result = monitor(k2, call, ["read"])
    assert (result.status, "<2m" in result.out) == (0, True)


@pytest.mark.parametrize("newer", [0, 10], ids=["all of them", "all but the last few"])
@pytest.mark.parametrize("permissions", [(), NO_METRICS], ids=["metrics", "no metrics"])
def test_a_consumer_whose_records_have_expired_has_lost_them(k2, call, newer, permissions):
    orders = k2.add_stream("orders", records(k2, 40, 90), retention_seconds=3600)
    orders.subscribe("billing")
    orders.expire(40)
    orders.append(records(k2, newer, 1))
    result = monitor(k2, call, permissions)
    assert result.status == 1
    assert "orders/billing: it has lost 40 records, which expired unread." in result.err
    assert "lost 40 records" in result.out


def test_a_loss_shows_without_a_limit_and_is_suspected_without_consume(k2, call):
    k2.add_stream("orders", records(k2, 40, 90), retention_seconds=3600).subscribe("billing")
    k2.streams["orders"].expire(40)
    [row] = call("status", "--json").objects
    assert (row["lost"], row["age_ms"], row["expires_in_ms"]) == (40, None, 0)
    result = monitor(k2, call, ["read", "analytics"])
    assert (result.status, "may have lost records" in result.out) == (1, True)
    assert "A watch with K2 Consume might tell." in result.err


def test_records_too_new_for_the_metrics_are_not_taken_for_lost(k2, call, before_each_lag):
    orders = k2.add_stream("orders", each_minute(k2, 60, 1))
    orders.subscribe("billing", position=60)
    orders.append(records(k2, 7))
    late = b'{"data":{"viewer":{"accounts":[{"d0":[{"s%b":{"records":0,"timeMs":0}}]}]}}}'
    k2.script("metrics", None, Reply(200, late % orders.subscription("billing").id.encode()))
    result = monitor(k2, call, ["read", "analytics"])
    assert (result.status, "<5m" in result.out, "lost" in result.out) == (0, True, False)


def test_ignore_leaves_matching_consumers_out_of_both_limits(k2, call):
    for name in ("orders", "emails"):
        stream = k2.add_stream(name, records(k2, 9, 38))
        stream.subscribe("Nightly-export")
        stream.subscribe("billing", position=9)

    def named(*patterns):
        result = monitor(k2, call, (), "--max-lag", "5", *(f"--ignore={pattern}" for pattern in patterns))
        assert result.out.count("stuck") == 2
        return result.status, {line.split(":")[0] for line in result.err.splitlines() if ": it" in line}

    assert named("nightly-*") == named("orders/*", "*/*export") == (0, set())
    assert named("orders/nightly*") == (1, {"emails/Nightly-export"})
    assert "--ignore nightly matches no subscription." in monitor(k2, call, (), "--ignore", "nightly").err


def test_new_dead_letters_and_a_busy_stream_gone_silent_come_first(k2, call):
    for name, held in {
        "audit": [*records(k2, 1, 55), *records(k2, 1, 30)],
        "clicks": each_minute(k2, 90, 0, 20),
        "emails_dlq": each_minute(k2, 200, 100),
        "orders": each_minute(k2, 90, 16, 20),
        "orders_dlq": each_minute(k2, 50, 1, 20),
    }.items():
        k2.add_stream(name, held).subscribe("reader", position=len(held))
    rows = call("status").out.splitlines()[1:]
    assert rows[0].startswith("orders ")
    assert "silent for 1" in rows[0]
    assert rows[1].startswith("orders_dlq ")
    assert rows[1].endswith("new dead letters: 1.0 kB")
    assert not any("silent" in row or "dead letters" in row for row in rows[2:])


def test_many_subscriptions_and_the_longest_retention_keep_their_ages(k2, call):
    orders = k2.add_stream("orders", records(k2, 5, 40))
    for number in range(100):
        orders.subscribe(f"reader-{number}")
    k2.add_stream("archive", records(k2, 5, 40), retention_seconds=30 * DAY).subscribe("reader")
    assert call("status").out.count("~40m") == 101
    assert k2.audit.requests["metrics"] == 2

    k2.switches.metrics_range_seconds = 7 * DAY + 1
    result = call("status")
    assert result.out.count("~40m") == 100
    assert "K2 refused the metrics of archive. K2 metrics: cannot request a time range" in result.err


def test_a_costly_query_is_reported_and_lag_is_still_asked_for(k2, call):
    k2.add_stream("orders", records(k2, 5, 40)).subscribe("billing")
    k2.script("metrics", None, Reply(429, b'{"data":null,"errors":[{"message":"query is too expensive"}]}'))
    result = call("status")
    assert "K2 did not give its metrics. K2 HTTP 429: query is too expensive." in result.err
    assert ("were fetched" in result.err, k2.audit.requests["lag"]) == (False, 3)


def test_watch_gathers_evidence_before_it_gives_up(k2, call):
    orders = k2.add_stream("orders", records(k2, 8, 180))
    orders.subscribe("billing", position=3)
    result = monitor(k2, call, NO_METRICS, "--watch", "--json")
    assert (result.status, "unread is unknown" in result.err) == (1, True)
    assert (k2.audit.requests["lag"] > 3, orders.names()) == (True, ["billing"])
