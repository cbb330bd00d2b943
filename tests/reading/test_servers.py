"""The real commands on local servers that stay within K2's docs, but are no kinder than those."""

import json
import os
import re
import subprocess
import sys

import pytest

from k2tui.emulator import Late
from k2tui.units import iso
from tests.reading.harness import HOUR, MINUTE, log_of
from tests.support.terminal import Terminal

# The command itself, but for its waits, which are a twentieth as long.
HASTY = """
import functools, k2tui.cli, k2tui.reading.reader as reader
from k2tui.api import Backoff
waits = {"quiet_at_zero_lag": 0.1, "quiet_without_lag": 0.5, "quiet_despite_lag": 1.5}
reader.Tuning = functools.partial(reader.Tuning, poll=Backoff(0.005, 0.025, max), **waits)
k2tui.cli.main()
"""


@pytest.fixture
def hasty(k2):
    def run(*arguments):
        command = [sys.executable, "-c", HASTY, *arguments, "-s", "orders"]
        return subprocess.run(command, env=os.environ | k2.env(), capture_output=True, text=True, check=False)

    return run


def places(done):
    return [int(json.loads(line)["content"]) for line in done.stdout.splitlines()]


def stream_of(k2, count, step_ms=MINUTE, **settings):
    k2.switches.batch_records = 10
    end = k2.now_ms() - MINUTE
    return k2.add_stream("orders", log_of(range(end - count * step_ms, end, step_ms)), **settings)


def test_remainders_that_are_given_back_are_read_in_their_place(k2, hasty):
    stream = k2.add_stream("orders")
    stream.fill(40_000, log_of([0]), k2.now_ms() - 100 * HOUR, k2.now_ms() - HOUR, numbered=True)
    k2.switches.reserves, k2.switches.batch_records, k2.switches.read_seconds = True, 4000, 0.02
    since, until = (stream.records(at, at + 1)[0][0] for at in (25_000, 29_000))
    done = hasty("replay", "--json", "--since", iso(since), "--until", iso(until))

    wanted = [
        int(headers["seq"]) for stamp, _, headers in stream.records(24_000, 30_000) if since <= stamp < until
    ]
    assert [int(json.loads(line)["headers"]["seq"]) for line in done.stdout.splitlines()] == wanted
    assert (done.returncode, len(wanted) > 3000) == (0, True)


def test_a_stall_with_lag_left_fails_a_replay_and_a_redrive_sends_nothing(k2, hasty):
    stream_of(k2, 50).stall(20, 3600)
    target = k2.add_stream("target")
    replay, redrive = hasty("replay", "--json"), hasty("redrive", "--to", "target", "--yes")

    assert (places(replay), replay.returncode) == (list(range(20)), 1)
    assert "up to 30 records are unread" in replay.stderr
    assert (redrive.returncode, target.records()) == (1, [])


def test_a_stall_with_no_lag_gets_the_long_wait_and_the_answer_says_so(k2, hasty):
    k2.switches.lag = "unavailable"
    stream_of(k2, 1100).stall(1000, 3600)  # just after the first batch, which is full
    k2.switches.batch_records = 10_000
    done = hasty("replay", "--json")

    assert places(done) == list(range(1000))
    assert "No lag confirms the end of the stream: it rests on 1.5 s of empty replies" in done.stderr


def test_a_consume_that_is_carried_out_after_its_retry_was_acked_loses_nothing(k2, hasty):
    stream_of(k2, 50, step_ms=1)
    k2.script("consume", None, Late())
    done = hasty("replay", "--json")

    assert (places(done), done.returncode) == (list(range(50)), 0)


def test_two_sequences_are_both_read_up_to_until(k2, hasty):
    k2.switches.batch_records, start = 10, k2.now_ms() - 100 * HOUR
    k2.add_stream("orders").append_partitioned(log_of(range(start, start + 80 * HOUR, HOUR)))
    done = hasty("replay", "--json", "--until", iso(start + 20 * HOUR))

    assert (sorted(places(done)), done.returncode) == (list(range(20)), 0)


def test_records_that_expire_ahead_of_a_replay_fail_it(k2, hasty):
    stream_of(k2, 100, retention_seconds=3600).expire_ahead(20, 10)
    done = hasty("replay", "--json")

    assert (len(places(done)), done.returncode) == (90, 1)
    assert "Gap: records may have expired" in done.stderr


def test_replies_with_no_length_are_priced_by_their_records(k2):
    stream = k2.add_stream(
        "orders", log_of(range(k2.now_ms() - 700 * MINUTE, k2.now_ms(), MINUTE), size=3000)
    )
    k2.switches.batch_records, k2.switches.chunked = 10, True
    with Terminal(
        ["replay", "-s", stream.name, "--count", "--since", "20m"], env=k2.env(), size=(200, 9)
    ) as terminal:
        assert terminal.wait() == 0

        assert re.search(r"\(under \$0.01\) · \d+ older batches skipped", terminal.text)


def test_a_tail_says_when_it_is_behind(k2, spawn):
    stream = k2.add_stream("orders")
    k2.switches.batch_records, k2.switches.read_seconds = 1, 0.05
    command = spawn("tail", "-s", "orders")
    command.wait_until(stream.names)
    stream.append(log_of([k2.now_ms() - MINUTE] * 5000))
    command.wait_until(lambda: "Behind: " in command.err)
    command.process.terminate()
    command.finish()
