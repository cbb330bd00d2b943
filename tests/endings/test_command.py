"""However a command ends, its subscription is deleted, or the user is told how to delete it."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.command import K2TUI
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
CRASH = """
import k2tui.cli, k2tui.query.arrivals
def fail(self, blocks):
    raise ValueError(next(blocks).contents)
k2tui.query.arrivals.FilterStage.__call__ = fail
k2tui.cli.main()
"""
STUCK = """
import asyncio, k2tui.cli, k2tui.cli.lifecycle, signal
k2tui.cli.lifecycle._STUCK_TICKS = 5
def spin():
    print("spinning", flush=True)
    while True:
        pass
signal.signal(signal.SIGUSR1, lambda *_: asyncio.get_running_loop().call_soon(spin))
k2tui.cli.main()
"""


def tailing(k2, spawn, *args, **options):
    before = k2.audit.requests["consume"]
    command = spawn("tail", "-s", "orders", *args, **options)
    command.wait_until(lambda: k2.audit.requests["consume"] > before)
    return command


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal(k2, orders, spawn, leftovers, number):
    command = tailing(k2, spawn).signal(number).finish()

    assert (command.status, command.err, orders.names(), leftovers()) == (128 + number, "", [], [])


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_the_subscription_is_being_created(k2, orders, spawn, leftovers, number):
    hold = k2.hold("create_subscription")
    command = spawn("tail", "-s", "orders")
    wait_until(hold.reached.is_set)

    assert command.signal(number).finish().status == 128 + number
    assert (orders.names(), leftovers()) == ([], [])


def test_a_signal_after_every_reply_to_the_create_was_lost(k2, orders, spawn):
    k2.script("create_subscription", *["lost"] * 100)
    command = spawn("tail", "-s", "orders")
    command.wait_until(orders.names)

    command.signal(signal.SIGTERM).finish()
    assert orders.names() == []


def test_a_lost_reply_to_the_create_makes_no_second_subscription(k2, orders, run):
    k2.script("create_subscription", "lost", "cut")
    command = run("replay", "-s", "orders")

    assert (command.status, len(command.lines), orders.names()) == (0, 1, [])


def test_a_signal_while_the_pipe_is_full(k2, orders, spawn):
    orders.append([(k2.now_ms(), b"x" * 1000, {})] * 1000)
    command = spawn("replay", "-s", "orders", stdout=subprocess.PIPE)
    command.process.stdout.read(1)

    assert command.signal(signal.SIGTERM).finish().status == 143
    assert orders.names() == []


@pytest.mark.parametrize("records", [0, 5000])
def test_a_closed_pipe_is_success_even_on_a_quiet_stream(k2, orders, spawn, records):
    command = tailing(k2, spawn, stdout=subprocess.PIPE)
    orders.append([(k2.now_ms(), b"x" * 100, {})] * records)
    command.process.stdout.close()

    assert (command.finish().status, command.err, orders.names()) == (0, "", [])


def test_a_terminal_closed_during_heavy_output(k2, orders):
    orders.fill(1_000_000, orders.records(), k2.now_ms() - 60_000, k2.now_ms())
    with Terminal(["replay", "-s", "orders"], env=k2.env()) as terminal:
        terminal.wait_for(lambda: b"old record" in terminal.output)
        terminal.hang_up()

        assert terminal.wait() == 129
    assert orders.names() == []


def test_a_crash_prints_no_token_and_no_record(k2, orders):
    with Terminal(["replay", "-s", "orders"], env=k2.env(), program=("-c", CRASH)) as terminal:
        assert terminal.wait() == 1

    assert b"crashed" in terminal.output
    assert k2.token.encode() not in terminal.output
    assert b"old record" not in terminal.output
    assert orders.names() == []


def test_a_hang_up_is_ignored_under_nohup(k2, orders, spawn):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        command = tailing(k2, spawn)
    finally:
        signal.signal(signal.SIGHUP, before)
    command.signal(signal.SIGHUP)
    orders.append([(k2.now_ms(), b"still here", {})])
    command.wait_until(lambda: command.lines)

    assert command.signal(signal.SIGINT).finish().status == 130


def test_a_second_signal_does_not_cut_the_clean_up_short_unless_it_is_ctrl_c(k2, orders, spawn):
    k2.script("delete_subscription", 10211, 10211, 10211)
    command = tailing(k2, spawn).signal(signal.SIGHUP)
    wait_until(lambda: k2.audit.requests["delete_subscription"])

    command.signal(signal.SIGTERM).finish()
    assert (command.status, orders.names()) == (129, [])


def test_a_second_ctrl_c_prints_a_command_that_removes_what_is_left(k2, orders, spawn, run):
    k2.script("delete_subscription", *[10211] * 1000)
    command = tailing(k2, spawn).signal(signal.SIGINT)
    wait_until(lambda: k2.audit.requests["delete_subscription"])

    assert command.signal(signal.SIGINT).finish().status == 130
    assert len(orders.names()) == 1
    k2.switches.scripts.clear()
    program, *arguments = shlex.split(command.err.splitlines()[-1])
    assert (program, run(*arguments).status, orders.names()) == ("k2tui", 0, [])


@pytest.mark.leaves_subscriptions
def test_a_revoked_token_gives_the_cause_and_the_command(k2, orders, spawn):
    command = tailing(k2, spawn)
    k2.revoke(k2.token)

    assert command.finish().status == 1
    assert command.err.startswith("K2 10209")
    assert f"k2tui subs rm {orders.names()[0]}" in command.err
    assert k2.token not in command.err


def test_after_sigkill_the_next_run_cleans_up_but_spares_the_living(k2, orders, spawn, run, leftovers):
    k2.add_stream("clicks")
    living = tailing(k2, spawn)
    [alive] = orders.names()
    killed = spawn("tail", "-s", "orders")
    killed.wait_until(lambda: len(orders.names()) == 2)
    killed.signal(signal.SIGKILL).finish()
    assert all(k2.token.encode() not in file.read_bytes() for each in leftovers() for file in each.glob("*"))

    assert "Deleted 1 subscription" in run("replay", "-s", "clicks").err
    assert orders.names() == [alive]
    living.signal(signal.SIGINT).finish()
    assert (orders.names(), leftovers()) == ([], [])


def test_a_replay_exits_1_after_a_gap_and_says_where_it_is(k2, orders, run):
    k2.switches.batch_records = 1
    orders.append([(k2.now_ms(), b"second", {})])
    k2.script("consume", None, 10215)
    command = run("replay", "-s", "orders")

    assert (command.status, len(command.lines)) == (1, 2)
    assert "Gap: k2tui's subscription was deleted. Records may be missing or repeated after 20" in command.err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_a_message(orders, run):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        command = run("replay", "-s", "orders", stdout=full)

    assert (command.status, command.err.splitlines()[0]) == (
        1,
        "The output cannot be written: No space left on device.",
    )


def test_a_signal_ends_a_command_whose_event_loop_is_stuck_and_says_where(k2, orders, leftovers):
    with Terminal(["tail", "-s", "orders"], env=k2.env(), program=("-c", STUCK)) as terminal:
        terminal.wait_for(lambda: k2.audit.requests["consume"])
        terminal.process.send_signal(signal.SIGUSR1)
        terminal.wait_for("spinning")
        terminal.press("ctrl+c")

        assert terminal.wait() == 130
    assert b"in spin" in terminal.output
    assert b"had stopped responding" in terminal.output
    assert (orders.names(), leftovers()) == ([], [])


@pytest.mark.parametrize(
    ("limit", "status", "said"),
    [("-n 16", 1, "k2tui may not open enough files here. Run `ulimit -n 4096` first.\n"), ("-Sn 16", 0, "")],
)
def test_few_files_allowed(k2, orders, limit, status, said):
    command = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *K2TUI, "replay", "-s", "orders"]
    ended = subprocess.run(command, env=os.environ | k2.env(), capture_output=True, text=True, check=False)

    assert (ended.returncode, ended.stderr, "old record" in ended.stdout) == (status, said, not status)


def test_with_no_home_or_one_that_cannot_be_written_it_says_what_to_set(k2, orders, tmp_path):
    homeless = "import pwd, k2tui.cli; pwd.getpwuid = {}.__getitem__; k2tui.cli.main()"
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HOME"))}
    for home in ({}, {"HOME": os.devnull}):
        command = [sys.executable, "-c", homeless, "replay", "-s", "orders"]
        ended = subprocess.run(
            command, env=env | home | k2.env(), cwd=tmp_path, capture_output=True, text=True
        )

        assert (ended.returncode, "set HOME to" in ended.stderr, "Traceback" in ended.stderr) == (
            1,
            True,
            False,
        )
    assert (orders.names(), list(tmp_path.iterdir())) == ([], [])
