"""`k2tui doctor`, on a K2 that behaves as assumed and on ones that do not."""

import re

import pytest

from k2tui.emulator import Reply

SECRET = b"card 4242 "


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("k2tui.account.doctor._LAG_PAUSE_S", 0)
    monkeypatch.setattr("k2tui.account.probe._PAUSE_S", 0)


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


def test_with_a_stream_it_tests_each_assumption_and_changes_nothing(k2, call, orders):
    settings = dict(orders.settings)
    result = call("doctor", "--stream", "orders")
    outcomes = [line.split()[0] for line in result.out.split("assumes about K2\n")[1].splitlines()[::2]]
    assert (result.status, outcomes) == (0, ["ok"] * 8 + ["measured"] * 3)
    assert "card" not in result.out + result.err
    assert (orders.names(), len(orders.records()), orders.settings) == (["billing"], 800, settings)
    assert "billing" not in k2.audit.touched


def test_differences_that_k2tui_copes_with_are_no_failure(k2, call, orders):
    k2.switches.records_first = k2.switches.gzip = True
    k2.switches.lag = "unsupported"
    k2.advance(600)
    result = call("doctor", "--stream", env={"K2_STREAM_ID": "orders"})
    assert result.status == 0
    assert {row(result, name)[0] for name in ("A reply opens", "shows lag", "K2's clock")} == {"differs"}
    assert result.out.split()[-4:] == ["Compression", "of", "replies", "gzip"]


def test_disorder_past_the_margin_is_a_failure(call, orders):
    orders.append([(400_000, b"", {}), (0, b"", {})])
    result = call("doctor", "--stream", "orders")
    assert (result.status, row(result, "Timestamps")[0]) == (1, "FAILED")


def test_a_batch_that_comes_back_changed_is_a_failure(k2, call, orders):
    other = b'{"success":true,"result":{"batch_id":"other","records":[{"timestamp_ms":1,"content":""}]}}'
    k2.script("consume", *[None] * 8, Reply(200, other))  # one batch, three empty replies, four glimpses
    result = call("doctor", "--stream", "orders")
    assert result.status == 1
    assert row(result, "A lease outlives")[0] == row(result, "Batches follow")[0] == "FAILED"


def test_an_empty_stream_proves_nothing(k2, call):
    k2.add_stream("empty")
    result = call("doctor", "--stream", "empty", "--read-only")
    assert (result.status, row(result, "Batches follow")[0]) == (0, "not tested")
    assert k2.audit.requests["produce"] == 0
