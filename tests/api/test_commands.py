"""What the client promises, seen through the real commands."""

import signal
import sys

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_a_tail_that_quits_after_a_change_of_network_leaves_nothing(k2, spawn, orders):
    tail = spawn("tail", "-s", "orders")
    tail.wait_until(lambda: k2.audit.requests["consume"] > 2)
    k2.silence()
    assert (tail.signal(signal.SIGINT).finish().status, orders.names()) == (130, [])


def test_since_goes_by_k2s_clock_when_this_machines_is_three_hours_fast(k2, run, orders):
    k2.advance(-3 * 3600)
    ages = {b"before": 150, b"within": 90, b"later": -60}  # the last tells the replay that it has ended
    orders.append([(k2.now_ms() - 60_000 * minutes, content, {}) for content, minutes in ages.items()])
    result = run("replay", "-s", "orders", "--since", "2h", "--until", "1m", "-o", "content")
    assert (result.status, result.out, result.err.count("clock is 3h ahead of K2's")) == (0, "within\n", 1)


def test_after_a_produce_in_doubt_the_user_is_told_to_wait_before_looking(k2, spawn, orders, tmp_path):
    (tmp_path / "one.ndjson").write_text('{"timestamp_ms":1,"content":"a"}\n')
    k2.script("produce", "lost")
    result = spawn("produce", "-s", "orders", "--file", "one.ndjson").finish()
    assert (result.status, len(orders.records())) == (1, 1)
    assert "wait a minute before you look" in result.err.lower()
