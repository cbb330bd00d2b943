"""`k2tui doctor`, on a K2 that behaves as assumed and on ones that do not."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from k2tui.account import probe
from k2tui.emulator import Hold, Late, Reply
from k2tui.reading import Tuning

SECRET = b"card 4242 "


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("k2tui.account.doctor._LAG_PAUSE_S", 0)
    monkeypatch.setattr(probe, "_PAUSE_S", 0.01)
    monkeypatch.setattr(probe, "_SLOW_BATCH_S", 100)
    monkeypatch.setattr(probe, "TUNING", Tuning(quiet_at_zero_lag=0, quiet_without_lag=0))


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders", [(stamp, SECRET * 400, {"card": "card"}) for stamp in range(800)])
    stream.subscribe("billing")
    return stream


def row(result, name):
    """The cells of the line that holds `name`."""
    return re.split(r"\s{2,}", next(line for line in result.out.splitlines() if name in line).strip())


def test_it_says_where_settings_came_from_and_what_the_token_may_do(k2, call, orders):
    token = k2.token_for("read", "consume")
    result = call("doctor", "--token", token, env={"K2_STREAM_ID": orders.id})
    assert result.status == 0
    assert token not in result.out
    assert row(result, "  token") == ["token", "(hidden)", "from --token"]
    assert row(result, "  stream") == ["stream", orders.id, "from K2_STREAM_ID"]
    assert row(result, "  keyring")[1].startswith("unavailable")
    answers = [
        row(result, f"  K2 {name}")[1] for name in ("Config Read", "Consume", "Produce", "Config Write")
    ]
    assert answers == ["yes", "yes", "no", "no"]
    assert k2.audit.requests["create_subscription"] == 0


@pytest.mark.parametrize(
    ("token", "cause"), [(None, "No API token"), ("not-a-known-token", "refused the token")]
)
def test_without_a_good_token_it_reports_the_rest_and_exits_1(call, token, cause):
    result = call("doctor", env={"CLOUDFLARE_API_TOKEN": token})
    assert (result.status, row(result, "account_id")[2]) == (1, "from CLOUDFLARE_ACCOUNT_ID")
    assert cause in result.err


def examined(call, *options, status=0, **more):
    """The outcome of each assumption that did not hold, by the first three words of its name."""
    result = call("doctor", "--json", "--stream", "orders", *options, **more)
    checks = [line for line in result.objects if line["section"] == "assumptions"]
    assert (result.status, len(checks)) == (status, 21), result.err
    outcomes = {" ".join(check["name"].split()[:3]): check["outcome"] for check in checks}
    return {name: outcome for name, outcome in outcomes.items() if outcome in ("differs", "FAILED")}


def test_with_a_stream_it_tests_each_assumption_and_changes_nothing(k2, call, orders):
    orders.fill(25_000, [(0, SECRET, {})], 800, 90_000)
    settings = dict(orders.settings)
    result = call("doctor", "--stream", "orders")
    outcomes = [line.split()[0] for line in result.out.split("assumes about K2\n")[1].splitlines()[::2]]
    assert (result.status, outcomes) == (0, ["ok"] * 5 + ["not"] + ["ok"] * 12 + ["measured"] * 3)
    assert "card" not in result.out + result.err
    assert (orders.names(), orders.log.end, orders.settings) == (["billing"], 25_800, settings)
    assert "billing" not in k2.audit.touched


def test_the_report_as_json_has_typed_values_and_no_token(k2, call, orders):
    result = call("doctor", "--json", "--token", k2.token_for("read", "analytics"))
    lines = {line["name"]: line for line in result.objects}
    assert lines["token"] == {
        "section": "settings",
        "name": "token",
        "value": "(hidden)",
        "source": "from --token",
    }
    assert (lines["profile"]["value"], lines["read_only"]["value"]) == (None, False)
    allowed = [line["allowed"] for line in result.objects if line["section"] == "permissions"]
    assert allowed == [True, False, False, False, True]


def test_replies_of_another_form_and_another_clock_are_no_failure(k2, call, orders):
    k2.switches.records_first = k2.switches.gzip = k2.switches.chunked = True
    k2.switches.metrics = False
    k2.advance(-3 * 3600)
    names = ("A reply opens", "A reply states", "Metrics answer the", "K2's clock agrees")
    assert examined(call) == dict.fromkeys(names, "differs")


def test_a_remainder_that_is_given_back_is_caught(k2, call, orders):
    orders.fill(30_000, [(0, b"", {})], 800, 900_000)
    k2.switches.reserves, k2.switches.batch_records = True, 400
    holds = [Hold() for _ in range(3)]
    with ThreadPoolExecutor() as threads:  # keeps the three side by side on however slow a machine
        k2.script("consume", *[None] * 10, *holds)
        threads.submit(
            lambda: ([hold.reached.wait(60) for hold in holds], [hold.release() for hold in holds])
        )
        assert examined(call) == {"Consumes side by": "differs"}


@pytest.mark.parametrize("seconds", [0.2, 1000])
def test_a_stall_is_caught_however_long_it_is(call, orders, monkeypatch, seconds):
    monkeypatch.setattr(probe, "TUNING", replace(probe.TUNING, quiet_despite_lag=30 if seconds < 1 else 0.05))
    orders.stall(100, seconds)
    assert examined(call) == {"Replies are empty": "differs"}


def test_a_nacked_batch_that_comes_back_in_parts_is_caught(k2, call, orders):
    k2.switches.whole_repeats = False
    assert examined(call) == {"A nacked batch": "differs"}


def test_a_late_consume_is_caught(k2, call, orders):
    k2.script("consume", Late())
    assert examined(call) == {"A consume that": "differs"}


def test_time_for_each_record_is_caught(k2, call, orders, monkeypatch):
    monkeypatch.setattr(probe, "_SLOW_BATCH_S", 0.005)
    k2.switches.record_seconds = 0.0001
    assert examined(call) == {"A full batch": "differs"}


def test_expiry_ahead_of_the_reader_is_caught(call, orders):
    orders.expire_ahead(100, 50)
    assert examined(call) == {"Records stay while": "differs"}


def test_two_sequences_are_caught(k2, call):
    k2.add_stream("orders").append_partitioned([(60_000 * minute, b"", {}) for minute in range(100)])
    assert examined(call) == dict.fromkeys(
        ("Timestamps are out", "Config Read shows", "The log is"), "differs"
    )


def test_disorder_past_the_margin_is_a_failure(call, orders):
    orders.append([(400_000, b"", {}), (0, b"", {})])
    assert examined(call, status=1) == {"Timestamps are out": "FAILED"}


def test_a_batch_that_comes_back_changed_is_a_failure(k2, call, orders):
    other = b'{"success":true,"result":{"batch_id":"other","records":[{"timestamp_ms":1,"content":""}]}}'
    k2.script("consume", *[None] * 8, Reply(200, other))  # three batches, two empty replies, three peeks
    assert examined(call, status=1) == {"A lease outlives": "FAILED", "Batches follow the": "FAILED"}


def test_an_empty_stream_proves_nothing(k2, call):
    k2.add_stream("empty")
    result = call("doctor", "--stream", "empty", "--read-only")
    assert (result.status, row(result, "Batches follow")[0]) == (0, "not tested")
    assert k2.audit.requests["produce"] == 0
